//! Every command, with its help. `docs/commands.md` is made from this table.

use super::{
    Spec, Trait, action, buffers, examine, find, info, inspecting, listing, moving, printf,
};
use super::{reporting, rerunning, script, stopping};
use warpdbg_control::{StepKind, WatchKind};
use warpdbg_report::{Report, Result};

macro_rules! commands {
    ($($names:tt $(is $first:ident $(+ $more:ident)*)?, $usage:literal, $help:literal, $parse:expr;)*) => {
        &[$(Spec {
            names: &$names,
            traits: &[$(Trait::$first $(, Trait::$more)*)?],
            usage: $usage,
            help: $help,
            parse: $parse,
        }),*]
    };
}

#[rustfmt::skip]
pub static GROUPS: [(&str, &[Spec]); 6] = [
    ("Running", commands! {
        ["run", "r"] is Moving, "run", "Start the program, or start it again.", moving::run;
        ["start"] is Latecomer + Moving, "start", "Run to the first line of `main`, or of a lone kernel.", moving::start;
        ["continue", "c"] is Repeated, "continue [COUNT]", "Run on to the next stop.", |text| moving::forwards(text, StepKind::Continue);
        ["next", "n"] is Repeated, "next [COUNT]", "Step the thread in focus to its next line, over calls.", |text| moving::forwards(text, StepKind::Next);
        ["step", "s"] is Repeated, "step [COUNT]", "Step to the next line, into calls.", |text| moving::forwards(text, StepKind::Step);
        ["stepi", "si"] is Repeated, "stepi [COUNT]", "Step one machine instruction.", |text| moving::forwards(text, StepKind::Instruction);
        ["nexti", "ni"] is Repeated, "nexti [COUNT]", "Step one instruction, over calls.", |text| moving::forwards(text, StepKind::OverInstruction);
        ["finish", "fin"] is Moving, "finish", "Run until the selected frame returns.", |text| moving::forwards(text, StepKind::Finish);
        ["until", "u", "advance"] is Moving, "until [LOCATION]", "Run this thread to a location, or past the current line.", moving::until;
        ["input"], "input [TEXT]", "Type a line into the program.", moving::input;
        ["kill"], "kill", "End the program.", |text| moving::release(text, true);
        ["detach"], "detach", "Let the program run on without the debugger.", |text| moving::release(text, false);
    }),
    ("Breakpoints", commands! {
        ["break", "b"], "break LOCATION [launch N] [block B] [thread T] [ignore N] [limit N] [if EXPR]", "Stop at FILE:LINE, a function, or `launch` (every kernel).", |text| stopping::set(text, false);
        ["tbreak"], "tbreak LOCATION [launch N] [block B] [thread T] [if EXPR]", "Stop there once.", |text| stopping::set(text, true);
        ["trace"], "trace LOCATION [launch N] [block B] [thread T] [limit N] [if EXPR] print EXPR, …", "Record values in each thread that passes, without stopping.", stopping::trace;
        ["rwatch"] is Latecomer, "rwatch PLACE", "In a rerun, stop when any thread reads a place.", |text| stopping::watch(text, WatchKind::Read);
        ["awatch"] is Latecomer, "awatch PLACE", "In a rerun, stop when any thread reads or writes a place.", |text| stopping::watch(text, WatchKind::Access);
        ["commands"], "commands [NUMBER]", "Run the lines that follow, up to `end`, at each hit of a breakpoint.", stopping::stray_commands;
        ["condition"], "condition NUMBER [EXPR]", "Set or remove a breakpoint's condition.", stopping::condition;
        ["ignore"], "ignore NUMBER COUNT", "Let a breakpoint's next hits pass.", stopping::ignore;
        ["delete", "d"], "delete [NUMBER…]", "Delete breakpoints, or all of them.", |text| stopping::each(text, |session, number| session.control.delete_breakpoint(number));
        ["clear"] is Latecomer, "clear [LOCATION]", "Delete the breakpoints at a location, or on this line.", stopping::clear;
        ["disable", "dis"], "disable [NUMBER…]", "Turn breakpoints off.", |text| stopping::each(text, |session, number| session.control.enable_breakpoint(number, false));
        ["enable"], "enable [NUMBER…]", "Turn breakpoints on.", |text| stopping::each(text, |session, number| session.control.enable_breakpoint(number, true));
        ["breakpoints"], "breakpoints [NUMBER…]", "List breakpoints, or all of them.", stopping::list;
        ["catch"], "catch api [off]", "Stop when a CUDA call returns an error.", stopping::catch;
    }),
    ("One thread", commands! {
        ["focus", "cuda"], "focus [kernel K | grid G] [block B] [thread T | warp W lane L] | focus host [N]", "Choose a thread, or show the one in focus.", moving::focus;
        ["backtrace", "bt", "where"], "backtrace [full] [COUNT]", "Show the stack. With `full`, each frame's variables too.", inspecting::backtrace;
        ["frame", "f"], "frame [LEVEL]", "Select a frame.", |text| moving::frame(text, 0);
        ["up"], "up [COUNT]", "Select the caller.", |text| moving::frame(text, 1);
        ["down"], "down [COUNT]", "Select the callee.", |text| moving::frame(text, -1);
        ["locals"], "locals", "Show each variable with its state, place and value.", inspecting::locals;
        ["print", "p"] is ReadingVariables, "print[/x] EXPR", "Show an expression, such as `l.count`, `p[0..16]` or `$R5`.", inspecting::print;
        ["printf"] is ReadingVariables, "printf \"FORMAT\", EXPR, …", "Print values as C does. A dead one prints as `<dead>`.", printf::printf;
        ["x"], "x[/COUNT FORMAT UNIT] ADDRESS", "Show memory, as in `x/8fw p`, `x/s name` or `x/4i $pc`.", examine::examine;
        ["whatis"] is Latecomer + ReadingVariables, "whatis EXPR", "Show a type.", |text| inspecting::describe_type(text, false);
        ["ptype"] is Latecomer + ReadingVariables, "ptype EXPR | ptype TYPE", "Show a type with its members and their offsets.", |text| inspecting::describe_type(text, true);
        ["why"], "why VARIABLE", "Say where a variable is, or why it has no value.", inspecting::why;
        ["set"], "set var PLACE = EXPR", "Change a live or spilled variable.", inspecting::set;
        ["display"] is Latecomer, "display EXPR", "Show an expression at every stop.", inspecting::display;
        ["watch"], "watch EXPR | watch -l PLACE", "As `display`. With -l, in a rerun, stop when any thread writes a place.", inspecting::watch;
        ["unwatch", "undisplay"], "unwatch [EXPR]", "Stop showing it, or any.", inspecting::unwatch;
        ["array"] is ReadingVariables, "array EXPR [by COLUMNS]", "Show an array or a slice as a table.", inspecting::array;
        ["ranges"], "ranges", "Chart where each variable of this function lives.", inspecting::ranges;
        ["list", "l"], "list [LOCATION[,LAST]]", "Show the source.", listing::list;
        ["disassemble", "sass"], "disassemble [COUNT]", "Show the SASS around the PC, with the variables in its registers.", inspecting::disassemble;
        ["registers"], "registers", "Show the registers.", inspecting::registers;
    }),
    ("Many threads", commands! {
        ["lanes"], "lanes EXPR", "Show an expression in every lane of the warp.", inspecting::lanes;
        ["threads"], "threads [where EXPR]", "Group the resident threads by line, or find them by value.", inspecting::threads;
        ["stats"] is ReadingVariables, "stats EXPR", "Show min, max, NaNs and a histogram over all resident threads, or over the elements of an array, a slice or a pointer's allocation.", inspecting::stats;
        ["map"] is Latecomer + ReadingVariables, "map EXPR [by COLUMNS]", "Draw a buffer as a heat map, with its NaNs and the differences of its last `diff`.", buffers::map;
        ["dump"] is Latecomer + ReadingVariables, "dump FILE.npy EXPR", "Write a buffer for NumPy.", buffers::dump;
        ["diff"] is Latecomer + ReadingVariables, "diff EXPR FILE [tolerance T] [absolute A]", "Compare a buffer with an array in a .npy, .npz or .safetensors file. A difference makes the exit status 1.", buffers::diff;
        ["check"] is Latecomer + Moving, "check [KERNEL] [launch N]", "Check this launch, or else every launch, for NaNs, races, overruns and unset memory.", buffers::check;
        ["finding"] is Latecomer + Moving, "finding [NUMBER] [other]", "Go to the moment of a finding, or of its other side.", buffers::finding;
        ["launches"] is Latecomer, "launches [COUNT]", "List the latest launches, each with its number and its host line.", inspecting::launches;
        ["explain"], "explain", "Say why the program crashed or hangs.", inspecting::explain;
    }),
    ("Going back", commands! {
        ["back"] is Repeated + UsingHistory, "back [COUNT]", "Show the stop before this one.", moving::back;
        ["reverse-next", "rn"] is Repeated + UsingHistory, "reverse-next [COUNT]", "Go to the thread's previous line, over calls.", |text| moving::backwards(text, StepKind::Next);
        ["reverse-step", "rs"] is Repeated + UsingHistory, "reverse-step [COUNT]", "Go to its previous line, into calls.", |text| moving::backwards(text, StepKind::Step);
        ["reverse-stepi", "rsi"] is Repeated + UsingHistory, "reverse-stepi [COUNT]", "Go back one instruction, or to the last recorded one.", |text| moving::backwards(text, StepKind::Instruction);
        ["reverse-finish"] is Repeated + UsingHistory, "reverse-finish", "Go back to the call of this function.", |text| moving::backwards(text, StepKind::Finish);
        ["reverse-continue", "rc"] is Repeated + UsingHistory, "reverse-continue", "Go back to the previous breakpoint hit.", |text| moving::backwards(text, StepKind::Continue);
        ["rerun"] is Latecomer + Moving, "rerun [block B] [thread T] | rerun off", "Run a block of this launch again on the CPU, or return to the GPU.", rerunning::rerun;
        ["twin"] is Latecomer, "twin FILE", "Name a -G build, or the .cu file, for a rerun's variables.", rerunning::twin;
        ["origin"] is Latecomer, "origin [EXPR]", "List the assignments and loads that made a value, or the bad address.", rerunning::origin;
        ["moment"] is Latecomer + Moving, "moment [LINE]", "Go back to that line of the last origin.", rerunning::moment;
        ["history"] is UsingHistory, "history EXPR", "List how a value or its state has changed from stop to stop.", inspecting::history;
        ["save"] is UsingHistory, "save FILE", "Write the stops so far as a recording.", moving::save;
    }),
    ("Other", commands! {
        ["expect"] is ReadingVariables, "expect EXPR", "Make the exit status 1 unless it runs, and the expression is surely true.", inspecting::expect;
        ["echo"], "echo TEXT", "Print a line.", |text| { let text = text.to_owned(); reporting(move |_| Ok(Report::message(&text))) };
        ["info", "i"], "info TOPIC", "As in gdb: `args`, `locals`, `breakpoints`, `registers`, `threads`, and `cuda` with `kernels`, `warps`, `lanes`, `threads` or `devices`.", info::info;
        ["source"] is Latecomer + Moving + UsingHistory, "source FILE", "Run the commands in a file.", script::source;
        ["gdb"], "gdb COMMAND", "Run a cuda-gdb command. Its values are not checked.", moving::gdb;
        ["help", "h", "?"], "help [COMMAND]", "List the commands, or describe one.", help;
        ["quit", "q", "exit"], "quit", "Leave. A program that was attached to runs on.", |_| action(|session| { session.commands.quitting = true; Ok(()) });
    }),
];

fn help(topic: &str) -> Result<super::Action> {
    let mut text = String::new();
    if topic.is_empty() {
        for (title, specs) in &GROUPS {
            text += &format!("{title}\n");
            text.extend(specs.iter().map(|spec| format!("  {:<17}{}\n", spec.names[0], spec.help)));
        }
        text += "`help COMMAND` gives its arguments.";
    } else {
        let spec = find(topic)?;
        text = format!("{}\n  {}\n  Names: {}", spec.usage, spec.help, spec.names.join(", "));
    }
    reporting(move |_| Ok(Report::message(&text)))
}

/// Returns the tables of `docs/commands.md`.
pub fn reference() -> String {
    let mut text = String::new();
    for (title, specs) in &GROUPS {
        text += &format!("\n## {title}\n\n| Command | Also | Does |\n|---|---|---|\n");
        for spec in *specs {
            let aliases: Vec<_> = spec.names[1..].iter().map(|name| format!("`{name}`")).collect();
            text += &format!(
                "| `{}` | {} | {} |\n",
                spec.usage.replace('|', "\\|"),
                aliases.join(" "),
                spec.help
            );
        }
    }
    text
}

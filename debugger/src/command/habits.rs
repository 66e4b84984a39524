//! What a gdb user types that is no command of ours, and what to tell them.

use super::Action;
use super::action;
use warpdbg_inspect::Expression;
use warpdbg_report::{Error, Result};

/// They change only how gdb talks, or ask for what we do anyway.
const HARMLESS_SETTINGS: [&str; 18] = [
    "auto-load",
    "breakpoint pending on",
    "confirm",
    "debuginfod",
    "editing",
    "height",
    "history",
    "language auto",
    "language c++",
    "listsize",
    "pagination",
    "print",
    "prompt",
    "style",
    "verbose",
    "width",
    "cuda break_on_launch none",
    "cuda kernel_events none",
];

const SETTINGS: [(&str, &str); 10] = [
    ("radix", "`print/x` shows a value in hexadecimal"),
    ("output-radix", "`print/x` shows a value in hexadecimal"),
    ("args", "the program's arguments go on warpdbg's own command line"),
    ("env", "set the variable before you start warpdbg; the program inherits it"),
    ("logging", "`warpdbg batch -o FILE` writes the answers to a file"),
    ("cuda break_on_launch", "`break launch` stops in every kernel"),
    ("cuda api_failures", "`catch api` stops when a CUDA call fails, and `catch api off` does not"),
    ("cuda memcheck", "`check` finds bad accesses, as does `warpdbg explain --memcheck`"),
    ("substitute-path", "--source-dir names a folder with sources that have moved"),
    ("follow-fork-mode", "children are followed, and warpdbg stops in the one that uses the GPU"),
];

const COMMANDS: [(&[&str], &str); 18] = [
    (&["attach"], "start `warpdbg --pid PID`"),
    (&["file", "exec-file", "symbol-file"], "start `warpdbg PROGRAM`; `run` notices a rebuild"),
    (&["core", "core-file", "target"], "start `warpdbg --core FILE`"),
    (&["directory", "dir"], "start warpdbg with --source-dir FOLDER"),
    (
        &["call", "output", "inspect"],
        "`print` shows an expression; the program's own GPU functions cannot be called",
    ),
    (&["jump", "return", "signal"], "only `set var` can change the way that a thread takes"),
    (&["dprintf"], "`trace LOCATION print EXPR` records values without stopping"),
    (&["hbreak", "thbreak", "rbreak"], "use `break` or `tbreak`"),
    (&["starti"], "`start` stops in main, and `break launch` in every kernel"),
    (
        &["record", "checkpoint", "restart"],
        "stops are always kept: `back` and `reverse-next` go to them, and `rerun` to any moment",
    ),
    (&["gcore", "generate-core-file"], "`gdb generate-core-file` writes a dump"),
    (
        &["if", "while", "else"],
        "put a condition on a breakpoint with `if`, or test one with `expect`",
    ),
    (
        &["define", "python", "alias"],
        "`source FILE` runs a file of commands, and `batch --json` serves other programs",
    ),
    (
        &["layout", "tui", "refresh"],
        "in a terminal warpdbg opens its own screen, where `d` shows the SASS",
    ),
    (&["interrupt"], "press Ctrl-C"),
    (&["autostep"], "`explain` names the faulting instruction and thread"),
    (&["reverse-nexti"], "use `reverse-stepi`"),
    (
        &[
            "show",
            "handle",
            "shell",
            "pwd",
            "cd",
            "find",
            "macro",
            "maintenance",
            "skip",
            "apropos",
        ],
        "put `gdb` before it, and cuda-gdb runs it",
    ),
];

pub(crate) fn instead_of(command: &str) -> Option<Error> {
    let (_, advice) = COMMANDS.iter().find(|(names, _)| names.contains(&command))?;
    Some(Error::Syntax(format!("warpdbg has no `{command}`; {advice}")))
}

/// What to type for a line that is no command, but an assignment.
pub(crate) fn assignment(line: &str) -> Option<String> {
    let (place, value) = super::inspecting::split_assignment(line)?;
    Expression::parse(place).and(Expression::parse(value)).ok().map(|_| format!("set var {line}"))
}

/// What follows `set`, when it assigns nothing.
pub(crate) fn setting(text: &str) -> Result<Action> {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let is_named = |name: &&str| {
        text.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    if HARMLESS_SETTINGS.iter().any(is_named) {
        return action(|_| Ok(()));
    }
    Err(match SETTINGS.iter().find(|(name, _)| text.starts_with(name)) {
        Some((_, advice)) => Error::Syntax(format!("warpdbg has no `set {text}`; {advice}")),
        None => Error::Syntax(
            "the '=' is missing; cuda-gdb's settings are reached with `gdb set …`".into(),
        ),
    })
}

//! What a gdb user types that is no command of ours, and what to tell them.

use super::{Action, action};
use warpdbg_inspect::Expression;
use warpdbg_report::{Advice, Error, Message, Result};

/// gdb settings that change only how gdb talks, or ask for what warpdbg does anyway.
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

const SETTINGS: [(&str, &str); 8] = [
    ("radix", "`print/x` shows a value in hexadecimal"),
    ("output-radix", "`print/x` shows a value in hexadecimal"),
    ("env", "set the variable before you start warpdbg; the program inherits it"),
    ("logging", "`warpdbg batch -o FILE` writes the answers to a file"),
    ("cuda break_on_launch", "`break launch` stops in every kernel"),
    ("cuda api_failures", "`catch api` stops when a CUDA call fails, and `catch api off` does not"),
    ("cuda memcheck", "`check` finds bad accesses, as does `warpdbg explain --memcheck`"),
    ("follow-fork-mode", "children are followed, and warpdbg stops in the one that uses the GPU"),
];

const COMMANDS: [(&[&str], &str); 15] = [
    (&["file", "exec-file", "symbol-file"], "start `warpdbg PROGRAM`; `run` notices a rebuild"),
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
    let advice = match command {
        "attach" => Message::from(Advice::Attach),
        "core" | "core-file" | "target" => Advice::OpenDump.into(),
        "directory" | "dir" => Advice::AddSourceFolder.into(),
        _ => COMMANDS.iter().find(|(names, _)| names.contains(&command))?.1.into(),
    };
    Some(no_such_command(command, advice))
}

fn no_such_command(command: &str, advice: Message) -> Error {
    Error::syntax(Message::from(format!("warpdbg has no `{command}`; ")).then(advice))
}

/// Returns what to type for a line that is no command, but an assignment.
pub(crate) fn assignment(line: &str) -> Option<String> {
    let (place, value) = super::inspecting::split_assignment(line)?;
    Expression::parse(place).and(Expression::parse(value)).ok().map(|_| format!("set var {line}"))
}

/// Handles `set` when what follows it assigns nothing.
pub(crate) fn setting(text: &str) -> Result<Action> {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let is_named = |name: &&str| {
        text.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    if HARMLESS_SETTINGS.iter().any(is_named) {
        return action(|_| Ok(()));
    }
    let advice = match SETTINGS.iter().find(|(name, _)| text.starts_with(name)) {
        Some((_, advice)) => Message::from(advice),
        None if text.starts_with("args") => Advice::WhereArgumentsGo.into(),
        None if text.starts_with("substitute-path") => Advice::WhatNamesSources.into(),
        None => {
            return Err(Error::syntax(
                "the '=' is missing; cuda-gdb's settings are reached with `gdb set …`",
            ));
        }
    };
    Err(no_such_command(&format!("set {text}"), advice))
}

//! The engine advises flags. An editor's user has launch attributes instead.

const PHRASES: [(&str, &str); 9] = [
    ("with --source-dir", "in the launch attribute `sourceDirs`"),
    ("--source-dir names", "the launch attribute `sourceDirs` names"),
    (
        "needs --core, and a recording --replay",
        "needs the launch attribute `coreFile`, and a recording `recording`",
    ),
    ("with --via-cuda-gdb", "with the launch attribute `viaCudaGdb`"),
    ("with --cuda-gdb PATH", "with the launch attribute `debuggerPath`"),
    ("with --cuda-gdb", "with the launch attribute `debuggerPath`"),
    ("check --cuda-gdb", "check the launch attribute `debuggerPath`"),
    ("given with --arg", "given in the launch attribute `args`"),
    ("go on warpdbg's own command line", "go in the launch attribute `args`"),
];

/// For errors and warnings, never for text of the user's or the program's.
pub fn for_editors(message: &str) -> String {
    PHRASES.iter().fold(message.to_owned(), |text, (flag, attribute)| text.replace(flag, attribute))
}

//! The engine advises flags. An editor's user has launch attributes instead.

const PHRASES: [(&str, &str); 15] = [
    ("start `warpdbg --pid PID`", "use an attach configuration with `processId`"),
    ("start warpdbg with --source-dir FOLDER", "use the launch attribute `sourceDirs`"),
    ("start `warpdbg --core FILE`", "use the launch attribute `coreFile`"),
    ("--twin FILE.cu adds", "The launch attribute `twin`, or the command `twin FILE.cu`, adds"),
    (
        "not an executable program;",
        "not an executable program; a .cu file needs building or `kernel`,",
    ),
    ("not a GPU core dump;", "not a GPU core dump, as `coreFile` must be;"),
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

/// For errors, warnings and explanations, never for text of the user's or the program's.
pub fn for_editors(message: &str) -> String {
    PHRASES.iter().fold(message.to_owned(), |text, (flag, attribute)| text.replace(flag, attribute))
}

#[cfg(test)]
mod tests {
    use super::for_editors;
    use warpdbg_debugger::command::Command;

    #[test]
    fn advice_for_a_gdb_command_names_the_attribute() {
        for (line, attribute) in [
            ("attach 7", "`processId`"),
            ("core-file a", "`coreFile`"),
            ("directory a", "`sourceDirs`"),
            ("set substitute-path a b", "`sourceDirs`"),
        ] {
            let advice = for_editors(&Command::parse(line).err().unwrap().to_string());
            assert!(advice.contains(attribute) && !advice.contains("--"), "{advice}");
        }
    }
}

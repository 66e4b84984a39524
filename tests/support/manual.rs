//! Runs the manual's examples, and checks the output that it shows for them.
//!
//! An example is a line of an `sh` block, or a `warpdbg` command in backquotes. A `text` block right
//! after an `sh` block shows lines that its last command prints. Any other is a script, if it begins
//! with its file name in a comment, or else what the reader types at the prompt.

use super::shell::Shell;
use super::{Run, root};

/// A command with one of these is about the reader's own program, or builds warpdbg.
const NOT_EXAMPLES: [&str; 6] = ["PID", "train.py", "./app", "FILE", "NAME", "cargo "];

/// A command with one of these needs no GPU, and nothing that another example has made.
const OFFLINE_MARKS: [&str; 4] = ["tests/fixtures/", "demo.ptx", "warpdbg demo", "completions"];

/// The tests that can run an example.
#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    Offline,
    Cpu,
    Gpu,
}

fn suite_of(command: &str) -> Suite {
    match (OFFLINE_MARKS.iter().any(|mark| command.contains(mark)), command.contains("--twin")) {
        (true, false) => Suite::Offline,
        (true, true) => Suite::Cpu,
        (false, _) => Suite::Gpu,
    }
}

/// Runs one suite's examples on these pages, each of which may use what one before it has built.
/// Returns how many commands it has run, and how many lines of their output it has checked.
pub fn run_examples(shell: &Shell, suite: Suite, pages: &[&str]) -> (usize, usize) {
    let (mut commands_run, mut lines_checked) = (0, 0);
    for page in pages {
        let text = std::fs::read_to_string(root().join(page)).unwrap();
        let text = text.replace("cargo run --release --", "warpdbg");
        // Each example is a command and the output that is shown for it.
        let (mut examples, mut typed, mut follows_command) = (Vec::new(), String::new(), false);
        for (index, part) in text.split("```").enumerate() {
            match (index % 2, part.split_once('\n').unwrap_or_default()) {
                (0, _) => {
                    let is_command =
                        |code: &&str| code.starts_with("warpdbg ") && code.matches(' ').count() > 1;
                    examples.extend(part.split('`').filter(is_command).map(|code| (code, "")));
                    follows_command &= part.trim().is_empty();
                }
                (_, ("sh", lines)) => {
                    examples.extend(lines.lines().map(|line| (line, "")));
                    follows_command = true;
                }
                (_, ("text", output)) if follows_command => examples.last_mut().unwrap().1 = output,
                (_, ("text", script)) if script.starts_with("# ") => {
                    let name = &script.lines().next().unwrap()[2..];
                    std::fs::write(shell.folder().join(name), script).unwrap();
                }
                (_, ("text", lines)) => typed += lines,
                _ => {}
            }
        }
        for (command, shown) in examples {
            if suite_of(command) == suite && !NOT_EXAMPLES.iter().any(|word| command.contains(word))
            {
                // Without a terminal, warpdbg gives a prompt.
                run_example(
                    shell,
                    command,
                    if command == "warpdbg ./net" { &typed } else { "" },
                    shown,
                );
                commands_run += 1;
                lines_checked += shown.lines().count();
            }
        }
    }
    (commands_run, lines_checked)
}

fn run_example(shell: &Shell, command: &str, input: &str, shown: &str) {
    let run = Run::of(shell.command(&format!("printf %s \"$1\" | {command}")).arg(input));
    let context = format!("{command}\n{}{}", run.stdout, run.stderr);
    let finds_a_bug = ["explain", "compare", "check "].iter().any(|word| command.contains(word));
    assert_eq!(run.status, i32::from(finds_a_bug && !command.contains("--core")), "{context}");
    assert!(!run.stderr.contains("error:"), "{context}");
    let mut printed = run.stdout.lines();
    for line in shown.lines() {
        assert!(printed.any(|printed| printed == line), "the manual shows\n{line}\nfor {context}");
    }
}

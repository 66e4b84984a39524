//! The commands that the manual shows.

use crate::support::needs::{scratch, tool};
use crate::support::{Run, binary, root};
use std::os::unix::fs::symlink;
use std::process::Command;

/// A command with one of these is about the reader's own program.
const PLACEHOLDERS: [&str; 2] = ["PID", "train.py"];

pub fn its_examples_run() {
    assert!(
        run_examples(&["tutorial", "states", "scripts", "crashes", "hangs", "recordings"]) > 20
    );
}

pub fn its_rerun_examples_run() {
    assert!(run_examples(&["reruns", "captures", "wrong-results"]) > 8);
}

/// A page may use what one before it has built. Gives the number of commands.
fn run_examples(pages: &[&str]) -> usize {
    let folder = scratch().join(pages[0]);
    std::fs::create_dir(&folder).unwrap();
    symlink(binary(), folder.join("warpdbg")).unwrap();
    for name in ["kernels", "tests"] {
        symlink(root().join(name), folder.join(name)).unwrap();
    }
    let mut count = 0;
    for &page in pages {
        let text = std::fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap();
        let (mut commands, mut typed) = (Vec::new(), String::new());
        for (index, part) in text.split("```").enumerate() {
            match (index % 2, part.split_once('\n').unwrap_or_default()) {
                (0, _) => {
                    commands.extend(part.split('`').filter(|code| {
                        code.starts_with("warpdbg ") && code.matches(' ').count() > 1
                    }))
                }
                (_, ("sh", lines)) => commands.extend(lines.lines()),
                (_, ("text", script)) if script.starts_with("# ") => {
                    std::fs::write(folder.join(&script.lines().next().unwrap()[2..]), script)
                        .unwrap();
                }
                (_, ("text", lines)) if page == "tutorial" => typed += lines,
                _ => {}
            }
        }
        commands.retain(|command| !PLACEHOLDERS.iter().any(|word| command.contains(word)));
        for command in commands {
            // Without a terminal, warpdbg gives a prompt, which reads what the page has you type.
            let input = if command == "warpdbg ./net" { &typed } else { "" };
            let line = format!("PATH=$PWD:$PATH:$1; printf %s \"$0\" | {command}");
            let done = Run::of(
                Command::new("sh")
                    .args(["-c", &line, input])
                    .arg(tool("nvcc").parent().unwrap())
                    .current_dir(&folder),
            );
            let finds_a_bug =
                ["explain", "compare", "check "].iter().any(|word| command.contains(word))
                    && !command.contains("--core");
            assert_eq!(
                done.status,
                i32::from(finds_a_bug),
                "{command}\n{}{}",
                done.stdout,
                done.stderr
            );
            assert!(!done.stderr.contains("error:"), "{command}\n{}", done.stderr);
            count += 1;
        }
    }
    count
}

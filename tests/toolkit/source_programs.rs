//! A `.cu` file is compiled wherever a program can be named.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        a_source_file_runs_and_is_rebuilt_when_it_changes,
        a_file_that_is_no_program_says_why,
        an_interrupt_stops_the_compiler,
    ]
}

/// Returns a new folder that holds these files.
fn project(files: &[(&str, &str)]) -> PathBuf {
    let folder = tempfile::tempdir_in(scratch()).unwrap().keep();
    files.iter().for_each(|(name, text)| write_file(&folder.join(name), text));
    folder
}

fn batch_in(folder: &Path, commands: &[&str], program: &[&str]) -> Command {
    let mut command = scripted(&["batch", "--json"], commands);
    command.args(program).current_dir(folder).env("XDG_CACHE_HOME", folder.join("cache"));
    command
}

fn a_source_file_runs_and_is_rebuilt_when_it_changes() {
    let code = "#include \"answer.h\"\nint main(int argc, char **) {\n  \
                int answer = ANSWER + EXTRA + argc;\n  return answer < 0;\n}\n";
    let database = json!([{"directory": ".", "file": "my app.cu", "command": "nvcc -DEXTRA=20"}]);
    let folder = project(&[
        ("my app.cu", code),
        ("answer.h", "#define ANSWER 100\n"),
        ("compile_commands.json", &database.to_string()),
    ]);
    let edit = "gdb shell echo '#define ANSWER 3000' > answer.h";
    let commands = ["break my app.cu:4", "run", "print answer", edit, "run", "print answer"];
    let run = Run::of(&mut batch_in(&folder, &commands, &["my app.cu", "one", "two"]));
    assert_eq!(run.expect_status(0).printed(), json!([123, 3023]));

    let entry = folder.join("cache/warpdbg/builds").read_dir().unwrap().next().unwrap().unwrap();
    let built = || entry.path().join("my app").metadata().unwrap().modified().unwrap();
    let before = built();
    assert_eq!(Run::of(&mut batch_in(&folder, &commands[..3], &["my app.cu"])).value(), 3021);
    assert_eq!(built(), before);
}

fn a_file_that_is_no_program_says_why() {
    for (code, complaint) in [
        ("__global__ void lone() {}\n", "warpdbg kernel FILE NAME"),
        ("int main() {\n  return missing;\n}\n", "app.cu(2): error"),
        ("int elsewhere();\nint main() { return elsewhere(); }\n", "other files or libraries"),
    ] {
        let folder = project(&[("app.cu", code)]);
        Run::of(&mut batch_in(&folder, &["run"], &["app.cu"])).expect_error(2, complaint);
    }
}

fn an_interrupt_stops_the_compiler() {
    let compiler = "#!/bin/sh\necho $$ > starting\nmv starting started\nexec sleep 60\n";
    let folder = project(&[("app.cu", "int main() {}\n"), ("g++", compiler)]);
    std::fs::set_permissions(folder.join("g++"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = batch_in(&folder, &["run"], &["app.cu"]);
    command.env("NVCC_APPEND_FLAGS", format!("-ccbin {}", text(&folder.join("g++"))));
    let warpdbg = command.stdout(Stdio::piped()).spawn().unwrap();
    let pid = eventually(|| std::fs::read_to_string(folder.join("started")).ok()).unwrap();
    kill("INT", warpdbg.id());
    assert_says(String::from_utf8_lossy(&warpdbg.wait_with_output().unwrap().stdout), "cancelled");
    // A process that has ended has no command line, even before it is reaped.
    let command_line =
        || std::fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default();
    assert!(eventually(|| command_line().is_empty().then_some(())).is_some());
}

//! A cuda-gdb that dies or falls silent, played by a shell script.

mod support;

use std::os::unix::fs::PermissionsExt;
use support::{Run, text, warpdbg};

#[test]
fn a_broken_cuda_gdb_is_reported_with_its_last_words() {
    let folder = tempfile::tempdir().unwrap();
    for (name, ending, words) in
        [("dead", "exit 1", "out of cheese"), ("silent", "exec sleep 600", "stopped answering")]
    {
        let gdb = folder.path().join(name);
        std::fs::write(&gdb, format!("#!/bin/sh\necho out of cheese >&2\n{ending}\n")).unwrap();
        std::fs::set_permissions(&gdb, PermissionsExt::from_mode(0o700)).unwrap();
        let arguments = ["batch", "--cuda-gdb", text(&gdb), "-e", "run", "/bin/true"];
        Run::of(warpdbg().env("WARPDBG_GDB_TIMEOUT", "2").args(arguments)).expect_error(3, words);
    }
}

#[test]
fn doctor_names_what_is_broken_and_the_fix() {
    let found = Run::of(warpdbg().args(["doctor", "--cuda-gdb", "/bin/true"])).expect_status(1);
    let line = |name| found.stdout.lines().find(|line| line.contains(name)).unwrap();
    assert!(line("cuda-gdb").starts_with("FAILED") && line("cuda-gdb").contains("--cuda-gdb"));
    assert!(line("kernel breakpoint").contains("not tried"), "{}", found.stdout);
}

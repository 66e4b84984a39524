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

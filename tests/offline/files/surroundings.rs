//! A terminal that closes, a stream that is full, and memory that is short.

use super::{Folder, SCORE};
use crate::support::*;
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use std::io::Read;

#[test]
fn closing_the_terminal_leaves_nothing_behind() {
    for (interface, when_ready) in [(None, "samples"), (Some("--plain"), "(warpdbg)")] {
        let (folder, temporary) = (Folder::with_demo(), tempfile::tempdir().unwrap());
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(binary());
        command.args(SCORE.into_iter().chain(interface));
        command.cwd(folder.path(""));
        command.env("TMPDIR", temporary.path());
        command.env("XDG_STATE_HOME", folder.path(""));
        command.env("TERM", "xterm");
        let mut child = pty.slave.spawn_command(command).unwrap();
        let (mut reader, mut shown) = (pty.master.try_clone_reader().unwrap(), Vec::new());
        drop(pty.slave);
        while !String::from_utf8_lossy(&shown).contains(when_ready) {
            let mut buffer = [0; 4096];
            let count = reader.read(&mut buffer).unwrap();
            assert!(count > 0, "{}", String::from_utf8_lossy(&shown));
            shown.extend(&buffer[..count]);
        }
        assert_eq!(temporary.path().read_dir().unwrap().count(), 1);
        drop((reader, pty.master));
        let status = eventually(|| child.try_wait().unwrap()).expect("it did not exit");
        assert!(status.signal().is_none() && status.exit_code() <= 3, "{status}");
        assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_full_standard_error_changes_no_result() {
    let folder = Folder::with_demo();
    let full = || std::fs::File::options().write(true).open("/dev/full").unwrap();
    succeed(folder.warpdbg(&SCORE).arg("--save=1=out.npy").stderr(full()));
    assert_eq!(read_npy(&folder.path("out.npy")).1, demo_scores(32));
    Run::of(folder.warpdbg(&SCORE).args(["-e", "print nothing"]).stderr(full())).expect_status(2);
}

#[test]
fn a_buffer_that_does_not_fit_in_memory_is_refused() {
    let (folder, temporary) = (Folder::with_demo(), tempfile::tempdir().unwrap());
    let within_two_gibibytes = |buffer: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -v 2097152 && exec \"$@\"", "sh"]).arg(binary());
        shell.args(&SCORE[..5]).args(["--arg", buffer, "-e", "print scores[5]"]);
        Run::of(shell.current_dir(folder.path("")).env("TMPDIR", temporary.path()))
    };
    within_two_gibibytes("zeros:2000000000").expect_error(2, "not enough memory");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    within_two_gibibytes("zeros:1000000").expect_status(0);
}

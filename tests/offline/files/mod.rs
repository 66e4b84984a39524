//! What users hand in is not lost, and what cannot be written is not called done.

mod arrays;
mod assertions;
mod outputs;
mod surroundings;

use crate::support::*;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

/// The command line for one block of the demo's kernel, in a [`Folder`].
const SCORE: [&str; 6] =
    ["kernel", "--cpu", "demo.ptx", "score", "--arg=count:256", "--arg=zeros:32"];

/// A temporary folder that warpdbg runs in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn with_demo() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["demo.cu", "demo.ptx"] {
            folder.write(name, std::fs::read(source(name)).unwrap());
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn warpdbg(&self, arguments: &[&str]) -> Command {
        let mut command = warpdbg();
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    /// Runs [`SCORE`] with more arguments.
    fn score(&self, arguments: &[impl AsRef<std::ffi::OsStr>]) -> Run {
        Run::of(self.warpdbg(&SCORE).args(arguments))
    }
}

#[test]
fn the_output_file_outlives_bad_input() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old.txt"), folder.path().join("new.txt"));
    std::fs::write(&old, "the last run's results, which were longer").unwrap();
    for command in [&["explain"][..], &["batch", "--csv", "-e", "locals"]] {
        for file in [&old, &new] {
            run(&[command, &["-o", text(file), "--core", "absent"]].concat())
                .expect_error(2, "absent");
        }
    }
    assert!(std::fs::read_to_string(&old).unwrap().starts_with("the last run") && !new.exists());
    run(&["batch", "-e", "echo new", "-o", text(&old), "--core", &dump("net_G.line31")])
        .expect_status(0);
    assert_eq!(std::fs::read_to_string(&old).unwrap(), "new\n");
}

#[test]
fn an_input_is_never_the_output() {
    let folder = tempfile::tempdir().unwrap();
    let (core, link) = (folder.path().join("core"), folder.path().join("link"));
    std::fs::copy(dump("crash_O3.store"), &core).unwrap();
    std::fs::hard_link(&core, &link).unwrap();
    for arguments in [
        &["explain", "-o", text(&link), "--core", text(&core)][..],
        &["explain", "-o", text(&core), "--core", text(folder.path())],
        &["batch", "-e", "locals", "--program-output", text(&core), "--core", text(&core)],
        &["record", "--at", "k", "-o", text(&core), text(&core)],
    ] {
        run(arguments).expect_error(2, "also an input");
    }
    assert_eq!(std::fs::read(&core).unwrap(), std::fs::read(dump("crash_O3.store")).unwrap());
}

#[test]
fn a_dump_leaves_standard_input_to_the_next_command() {
    let mut list = tempfile::tempfile().unwrap();
    list.write_all(b"second\nthird\n").and_then(|()| list.rewind()).unwrap();
    let arguments = ["batch", "-e", "threads", "--core", &dump("net_G.line31")];
    succeed(warpdbg().args(arguments).stdin(list.try_clone().unwrap()));
    assert_eq!(list.stream_position().unwrap(), 0);
}

#[test]
fn a_full_disk_is_an_error() {
    let core = dump("net_G.line31");
    for arguments in [
        &["ranges", &core][..],
        &["completions", "bash"],
        &["compare", "-e", "print me", &core, &core],
    ] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        Run::of(warpdbg().args(arguments).stdout(full)).expect_error(2, "cannot write");
    }
}

#[test]
fn a_zstd_dump_may_have_several_frames() {
    let bytes = crate::edits::gunzip(&std::fs::read(dump("crash_O3.store")).unwrap());
    // As pzstd writes them: each after a skippable frame, here with one stored block.
    let frame = |part: &[u8]| {
        let block = ((part.len() as u32) << 3 | 1).to_le_bytes();
        [b"\x50\x2a\x4d\x18\x04\0\0\0skip\x28\xb5\x2f\xfd\x00\x38", &block[..3], part].concat()
    };
    let frames: Vec<_> = bytes.chunks(1 << 16).flat_map(frame).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let open = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        batch(&["--core", text(file.path())], &["print stride"])
    };
    assert_eq!(open(&frames).expect_status(0).value(), 1 << 25);
    open(&frames[..frames.len() - 9]).expect_error(2, "cannot unpack");
}

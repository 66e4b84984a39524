//! No output replaces an input, and each leaves the place that it writes to as it found it.

use super::Folder;
use crate::support::*;
use std::fs::Permissions;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};

/// The two ways to write the demo's `scores` to the file `{}`.
const BUFFER_WRITERS: [&[&str]; 2] =
    [&["-e", "dump {} scores[0..32]"], &["-e", "continue", "--save=1={}"]];
const OTHER_WRITERS: [&[&str]; 2] =
    [&["-e", "echo text", "-o", "{}"], &["-e", "continue", "--program-output={}"]];

fn naming(words: &[&str], name: &str) -> Vec<String> {
    words.iter().map(|word| word.replace("{}", name)).collect()
}

#[test]
fn no_writer_replaces_what_has_been_read_or_will_be() {
    let folder = Folder::with_demo();
    folder.write("samples.npy", npy("<f4", &[0; 1024]));
    folder.write("earlier.npy", npy("<f4", &[0; 128]));
    folder.write("later.npy", npy("<f4", &[0; 128]));
    folder.write("first.wdb", "diff scores[0..32] earlier.npy\n");
    folder.write("outer.wdb", "source inner.wdb\n");
    folder.write("inner.wdb", "diff scores[0..32] later.npy\n");
    folder.write("twin.build", "not read yet");
    folder.write("unread.cuh", "// of a kernel that has not been loaded");
    std::fs::copy("/bin/sh", folder.path("libplugin.so")).unwrap();
    symlink("samples.npy", folder.path("link")).unwrap();
    std::fs::hard_link(folder.path("later.npy"), folder.path("second name")).unwrap();
    let arrays = ["samples.npy", "earlier.npy", "later.npy", "link"];
    let scripts = ["first.wdb", "outer.wdb", "inner.wdb"];
    let code = ["demo.ptx", "demo.cu", "twin.build", "unread.cuh", "libplugin.so"];
    for name in arrays.into_iter().chain(scripts).chain(code) {
        let before = folder.read(name);
        for writer in BUFFER_WRITERS.iter().chain(&OTHER_WRITERS) {
            let mut command = folder.warpdbg(&["kernel", "--cpu", "demo.ptx", "score"]);
            command.args([
                "--arg=samples.npy",
                "--arg=zeros:32",
                "--twin=twin.build",
                "-xfirst.wdb",
            ]);
            let run = Run::of(command.args(naming(writer, name)).args(["-e", "source outer.wdb"]));
            assert_eq!(folder.read(name), before, "{name} by {writer:?}");
            run.expect_error(2, "also an input");
        }
    }
    folder.score(&["-e", "source outer.wdb", "-o", "second name"]).expect_error(2, "also an input");
}

#[test]
fn a_dump_keeps_its_log_and_a_program_its_arguments() {
    let folder = Folder::with_demo();
    for name in ["format1.nvcudmp.gz", "format1.wdl", "format1.wdr"] {
        std::fs::copy(root().join("tests/fixtures").join(name), folder.path(name)).unwrap();
    }
    folder.write("data.bin", "what the program reads");
    folder.write("steps.wdb", "save steps.wdb\n");
    let cases: [(&str, &[&str]); 6] = [
        ("format1.wdl", &["explain", "-o", "format1.wdl", "--core", "format1.nvcudmp.gz"]),
        ("format1.wdl", &["explain", "-o", "format1.wdl", "--core", "."]),
        ("data.bin", &["explain", "-o", "data.bin", "--", "true", "data.bin"]),
        ("data.bin", &["capture", "-o", "data.bin", "--kernel=k", "--", "true", "--in=data.bin"]),
        ("format1.wdr", &["batch", "-e", "save format1.wdr", "--replay", "format1.wdr"]),
        ("steps.wdb", &["batch", "-e", "source steps.wdb", "--replay", "format1.wdr"]),
    ];
    for (name, arguments) in cases {
        let before = folder.read(name);
        Run::of(&mut folder.warpdbg(arguments)).expect_error(2, "also an input");
        assert_eq!(folder.read(name), before);
    }
    std::fs::copy(source("net.cu"), folder.path("net.cu")).unwrap();
    let core = dump("net_G.line31");
    let arguments = ["batch", "-e", "locals", "-o", "net.cu", "--core", &core];
    Run::of(&mut folder.warpdbg(&arguments)).expect_error(2, "also an input");
}

#[test]
fn a_report_beside_the_dumps_can_be_written_again() {
    let folder = Folder::with_demo();
    std::fs::copy(dump("crash_O3.store"), folder.path("core")).unwrap();
    folder.write("report.txt", "the last report");
    succeed(&mut folder.warpdbg(&["explain", "-o", "report.txt", "--core", "."]));
    assert!(String::from_utf8_lossy(&folder.read("report.txt")).contains("crash.cu"));
}

#[test]
fn two_outputs_cannot_share_a_file() {
    let folder = Folder::with_demo();
    let cases: [&[&str]; 4] = [
        &["-e", "continue", "-o", "both", "--program-output", "./both"],
        &["--save=0=both", "--save=1=both"],
        &["--save=1=both", "-o", "both"],
        &["-e", "dump both scores[0..32]", "-o", "both"],
    ];
    for words in cases {
        folder.score(words).expect_error(2, "another output");
    }
}

#[test]
fn a_file_that_the_run_has_made_can_be_compared_and_made_again() {
    let (dump, diff) = ("dump before.npy scores[0..32]", "diff scores[0..32] before.npy");
    let run =
        Folder::with_demo().score(&["--json", "-e", dump, "-e", diff, "-e", dump, "-e", diff]);
    assert_eq!(run.expect_status(0).all("diff").len(), 2);
}

#[test]
fn a_file_keeps_its_mode_and_its_links() {
    for writer in BUFFER_WRITERS {
        let folder = Folder::with_demo();
        let write = |name| drop(folder.score(&naming(writer, name)).expect_status(0));
        let holds_buffer = |name| read_npy(&folder.path(name)).1.len() == 32 * 4;
        folder.write("private", "old");
        std::fs::set_permissions(folder.path("private"), Permissions::from_mode(0o640)).unwrap();
        symlink("private", folder.path("link")).unwrap();
        write("link");
        assert!(holds_buffer("private") && folder.path("link").is_symlink());
        assert_eq!(folder.path("private").metadata().unwrap().mode() & 0o777, 0o640);

        symlink("absent", folder.path("dangling")).unwrap();
        write("dangling");
        assert!(holds_buffer("absent") && folder.path("dangling").is_symlink());

        folder.write("one", [b'x'; 9999]);
        std::fs::hard_link(folder.path("one"), folder.path("two")).unwrap();
        write("one");
        assert!(holds_buffer("two"));
    }
}

#[test]
fn a_pipe_is_written_into() {
    let folder = Folder::with_demo();
    let pipe = folder.path("pipe");
    succeed(std::process::Command::new("mkfifo").arg(&pipe));
    let reader = std::thread::spawn(move || std::fs::read(pipe).unwrap());
    folder.score(&["--save=1=pipe"]).expect_status(0);
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
    assert!(reader.join().unwrap().ends_with(&demo_scores(32)));
}

#[test]
fn standard_output_by_name_keeps_what_it_holds() {
    let folder = Folder::with_demo();
    folder.write("log", "earlier\n");
    let log = std::fs::File::options().append(true).open(folder.path("log")).unwrap();
    let core = dump("net_G.line31");
    let arguments = ["batch", "-e", "echo later", "-o", "/dev/stdout", "--core", &core];
    succeed(folder.warpdbg(&arguments).stdout(log));
    assert_eq!(folder.read("log"), b"earlier\nlater\n");
}

#[test]
fn a_save_that_does_not_happen_is_a_failure() {
    let folder = Folder::with_demo();
    for last in ["print me", "kill", "quit"] {
        folder.score(&["--save=1=out.npy", "-e", last]).expect_error(1, "out.npy was not written");
    }
    folder.score(&["--save=1=out.npy", "--plain"]).expect_error(1, "out.npy was not written");
    assert!(!folder.path("out.npy").exists());
    folder.score(&["--save=1=out.npy", "-e", "print me", "-e", "continue"]).expect_status(0);
    assert_eq!(read_npy(&folder.path("out.npy")).1, demo_scores(32));
}

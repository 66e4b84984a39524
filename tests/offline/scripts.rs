//! Scripts, output formats, and what bad input is told.

use crate::support::*;
use std::io::Write;

fn script(bytes: &[u8], more: &[&str]) -> Run {
    let mut file = tempfile::Builder::new().suffix(".wdb").tempfile().unwrap();
    file.write_all(bytes).unwrap();
    run(&[&["batch", "-x", text(file.path()), "--core", &dump("net_G.line31")], more].concat())
}

#[test]
fn scripts_may_come_from_any_editor() {
    let source =
        "# a comment\r\n\r\n\tfocus\tblock ( 1 , 0 )  thread 37 # another\r\nexpect me == 101\r\n";
    let utf16: Vec<_> =
        format!("\u{feff}{source}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        source.into(),
        format!("\u{feff}{source}").into_bytes(),
        source.replace("\r\n", "\r").into_bytes(),
        utf16,
    ] {
        assert_eq!(script(&bytes, &["--json"]).expect_status(0).one("expect")["holds"], true);
    }
}

#[test]
fn a_script_is_checked_whole_before_it_runs() {
    let refused = script(b"print me\nprnt me\n", &[]);
    assert_eq!(refused.stdout, "");
    refused.expect_error(
        2,
        ".wdb:2: unknown command 'prnt' (`help` lists them); did you mean 'print'?",
    );
    script(b"break a.cu:1\ncommands\n  print (me\nend\n", &[])
        .expect_error(2, ".wdb:3: expected ')'");
    script(b"\ncommands\nprint me\n", &[]).expect_error(2, ".wdb:2: this `commands` has no `end`");
    script(b"print me\nprint mee\n", &[])
        .expect_error(2, ".wdb:2: no variable 'mee' here; did you mean 'me'?");
}

#[test]
fn expect_fails_unless_surely_true() {
    on_dump("net_G.line31", &["expect me == 0"]).expect_status(0);
    on_dump("net_G.line31", &["expect me == 1", "expect me == 0"]).expect_status(1);
    on_dump("net_G.line31", &["expect late == late"]).expect_status(1);
}

#[test]
fn csv_has_a_row_for_each_number_and_no_formula() {
    let table =
        script(b"focus block 1 thread 37\nprint hist[0..2]\nprint -me\nprint late\nexpect me > 0\narray hist[2..4]\n", &["--csv"])
            .expect_status(0)
            .stdout;
    insta::assert_snapshot!(table, @r"
    kind,hit,file,line,block_x,block_y,block_z,thread_x,thread_y,thread_z,name,type,state,value,maybe_unassigned,reason
    print,,net.cu,31,1,0,0,37,0,0,(hist[0..2])[0],int,live,101,false,
    print,,net.cu,31,1,0,0,37,0,0,(hist[0..2])[1],int,live,102,false,
    print,,net.cu,31,1,0,0,37,0,0,'-me,int,live,-101,false,
    print,,net.cu,31,1,0,0,37,0,0,late,int,dead,,false,unassigned
    expect,,net.cu,31,1,0,0,37,0,0,me > 0,bool,live,true,false,
    array,,,,,,,,,,hist[2..4][0],,live,103,false,
    array,,,,,,,,,,hist[2..4][1],,live,104,false,
    ");
}

#[test]
fn the_rank_goes_into_the_file_name() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = warpdbg();
    command.current_dir(&folder).env("SLURM_PROCID", "3");
    let core = dump("net_G.line31");
    succeed(command.args(["batch", "-e", "print n", "-o", "out{rank}.txt", "--core", &core]));
    assert!(std::fs::read_to_string(folder.path().join("out3.txt")).unwrap().contains("256"));
}

#[test]
fn a_full_disk_is_an_error() {
    run(&["batch", "-e", "locals", "-o", "/dev/full", "--core", &dump("net_G.line31")])
        .expect_error(2, "No space left");
}

#[test]
fn bad_targets_name_the_cause_and_the_fix() {
    let (readme, binary) = (root().join("README.md"), binary());
    run(&["./no-such-program"]).expect_error(2, "there is no program './no-such-program'");
    run(&[text(&readme)]).expect_error(2, "not an executable program");
    run(&["--core", text(&readme)]).expect_error(2, "not a GPU core dump");
    run(&["--core", text(&binary)]).expect_error(2, "not a GPU core dump");
    run(&["--core", "/no/such/file"]).expect_error(2, "cannot open /no/such/file");
    run(&["--replay", text(&readme)]).expect_error(2, "not a warpdbg recording");
    run(&["--cuda-gdb=/no/cuda-gdb", "true"])
        .expect_error(3, "cuda-gdb at /no/cuda-gdb was not found");
    run(&["ranges", text(&binary)]).expect_error(2, "holds no GPU machine code");
    run(&["ranges", &dump("crash_O3.store")]).expect_error(2, "build it with nvcc -g -G");
    run(&["ranges", &dump("net_G.line31"), "propogate"])
        .expect_error(2, "did you mean 'propagate'?");
    on_dump("net_G.line31", &["next"]).expect_error(2, "a dump cannot be run");
    on_dump("net_G.line31", &["set var me = 1"]).expect_error(2, "a dump cannot be run or changed");
    on_dump("net_G.line31", &["set var late = 1"]).expect_error(2, "it is dead");
}

#[test]
fn a_changed_source_is_said_so_and_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("net.cu"), "\x1b]0;title\x07\n".repeat(40)).unwrap();
    let flags = ["--source-dir", text(folder.path()), "--core", &dump("net_G.line31")];
    let run = Run::of(warpdbg().args(["batch", "-e", "focus", "-e", "list"]).args(flags));
    let focus = "Focus: block (0,0,0) thread (0,0,0) in propagate at net.cu:31\n  ";
    assert!(run.stdout.starts_with(focus), "{}", run.stdout);
    assert!(run.stdout.contains("␛]0;title␇") && !run.stdout.contains('\x1b'));
    run.expect_error(0, "has changed since it was compiled");
}

#[test]
fn completions_and_help() {
    assert!(run(&["completions", "bash"]).expect_status(0).stdout.contains("--via-cuda-gdb"));
    assert!(run(&["--help"]).expect_status(0).stdout.contains("Examples:"));
}

/// `UPDATE_DOCS=1 cargo test` rewrites the table in `docs/commands.md`.
#[test]
fn the_command_reference_is_current() {
    const MARK: &str = "<!-- The rest is made from the command table. -->\n";
    let path = root().join("docs/commands.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let current = format!(
        "{}{MARK}{}",
        page.split_once(MARK).unwrap().0,
        warpdbg_debugger::command::reference()
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &current).unwrap();
    } else {
        assert_eq!(page, current);
    }
}

#[test]
fn a_source_folder_must_exist_and_may_have_any_name() {
    use std::os::unix::ffi::OsStrExt;
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    let attempt = || Run::of(warpdbg().args(["completions", "bash", "--source-dir"]).arg(&folder));
    attempt().expect_error(2, "No such file");
    std::fs::create_dir(&folder).unwrap();
    attempt().expect_status(0);
}

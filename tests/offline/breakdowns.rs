//! A cuda-gdb or compute-sanitizer that misbehaves, played by a shell script.

use crate::support::*;
use std::path::{Path, PathBuf};

const BABBLE: &str = "while sleep 0.01; do echo junk; done";

fn script(folder: &Path, name: &str, body: &str) -> PathBuf {
    let path = folder.join(name);
    // By a child, since a file that we had open could not be run while another test forks.
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod 700 "$0""#;
    succeed(std::process::Command::new("sh").args(["-c", write, text(&path), body]));
    path
}

fn batch(gdb: &Path) -> std::process::Command {
    let mut command = warpdbg();
    command.args(["batch", "--cuda-gdb", text(gdb), "-e", "run"]);
    command
}

#[test]
fn a_broken_cuda_gdb_is_reported_with_its_last_words() {
    let folder = tempfile::tempdir().unwrap();
    for (name, ending, words) in [
        ("dead", "exit 1", "out of cheese"),
        ("silent", "exec sleep 600", "stopped answering"),
        ("babbling", BABBLE, "stopped answering"),
    ] {
        let gdb = script(folder.path(), name, &format!("echo out of cheese >&2\n{ending}"));
        Run::of(batch(&gdb).env("WARPDBG_GDB_TIMEOUT", "2").arg("/bin/true"))
            .expect_error(3, words);
    }
}

#[test]
fn junk_does_not_put_off_the_timeout_or_a_signal() {
    let folder = tempfile::tempdir().unwrap();
    let started = folder.path().join("started");
    let gdb = script(folder.path(), "gdb", &format!("touch {}\n{BABBLE}", started.display()));
    let mut child = batch(&gdb).arg("/bin/true").spawn().unwrap();
    eventually(|| started.exists().then_some(())).unwrap();
    kill("TERM", child.id());
    assert!(!eventually(|| child.try_wait().unwrap()).unwrap().success());

    let patient = [("WARPDBG_GDB_TIMEOUT", "100000")];
    Run::of(batch(&gdb).envs(patient).args(["--timeout=1", "/bin/true"]))
        .expect_error(3, "stopped answering");
}

#[test]
fn an_old_cuda_gdb_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let body = r#"[ "$1" = --version ] && exec echo 'NVIDIA (R) cuda-gdb 12.4'
        read -r command; echo '~"NVIDIA (R) cuda-gdb 12.4"'; echo 1^done; read -r command"#;
    let gdb = script(folder.path(), "gdb", body);
    Run::of(batch(&gdb).arg("/bin/true")).expect_error(3, "needs 12.9");
    let found = Run::of(warpdbg().args(["doctor", "--cuda-gdb", text(&gdb)])).stdout;
    assert!(found.starts_with("FAILED") && found.contains("12.4 is too old"), "{found}");
}

/// Runs `explain --memcheck` with a sanitizer that logs these lines.
fn memcheck(log: &[&str]) -> Run {
    memcheck_after(":", log)
}

/// Does as [`memcheck`], with a shell command in place of the program.
fn memcheck_after(command: &str, log: &[&str]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let log: String = log.iter().map(|line| format!("========= {line}\n")).collect();
    let body = format!(
        "{command}\nwhile [ \"$1\" != --log-file ]; do shift; done\ncat > \"$2\" <<'END'\n{log}END"
    );
    let sanitizer = script(folder.path(), "compute-sanitizer", &body);
    run(&["explain", "--json", "--memcheck", "--cuda-gdb", text(&sanitizer), "/bin/true"])
}

#[test]
fn memcheck_passes_only_on_the_sanitizers_word() {
    memcheck(&["COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"]).expect_status(0);
    memcheck(&["COMPUTE-SANITIZER"]).expect_error(3, "without a verdict");
    memcheck(&["Error: Device not supported", "ERROR SUMMARY: 0 errors"])
        .expect_error(3, "not supported");
    let unknown =
        memcheck(&["A finding of a new kind", "", "ERROR SUMMARY: 1 error"]).expect_status(1);
    assert_says(&unknown.one("explain")["summary"], "a new kind");
}

#[test]
fn memcheck_gives_no_all_clear_once_any_child_has_loaded_a_pool() {
    let folder = tempfile::tempdir().unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let any_library = maps.split_whitespace().find(|path| path.contains("/libgcc_s")).unwrap();
    let allocator = folder.path().join("libc10_cuda.so");
    std::fs::copy(any_library, &allocator).unwrap();
    let command = format!("LD_PRELOAD='{}' /bin/true", text(&allocator));
    let run = memcheck_after(&command, &["COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"]);
    assert_says(&run.expect_status(4).one("explain")["notes"], "cuts its tensors");
}

#[test]
fn memcheck_keeps_whole_names_and_the_host_backtrace() {
    let found = memcheck(&[
        "Invalid __global__ read of size 16 bytes",
        "    at void stage<float, (int)103>(const T1 *, T1 *, Tag<T2>)+0x140 in copies.cu:14",
        "    by thread (37,0,0) in block (0,0,0)",
        "    Access to 0x7fea04800250 is out of bounds",
        "    Saved host backtrace up to driver entry point at kernel launch time",
        "        Host Frame: cudaLaunchKernel [0x70e87] in copies",
        "        Host Frame: main in copies.cu:27 [0x8f71] in copies",
        "",
        "ERROR SUMMARY: 300 errors",
        "ERROR SUMMARY: 299 errors were not printed",
    ]);
    let found = found.expect_status(1).one("explain");
    assert_eq!(found["kernel"], "stage<float, (int)103>");
    assert_eq!(found["notes"][0], "Launched from main at copies.cu:27.");
    assert_says(&found["notes"][1], "counted 300 errors");
}

#[test]
fn doctor_names_what_is_broken_and_the_fix() {
    let run = Run::of(warpdbg().args(["doctor", "--cuda-gdb", "/bin/true"])).expect_status(1);
    let line = |name| run.stdout.lines().find(|line| line.contains(name)).unwrap();
    assert!(line("cuda-gdb").starts_with("FAILED") && line("cuda-gdb").contains("--cuda-gdb"));
    assert!(line("kernel breakpoint").contains("not tried"), "{}", run.stdout);
}

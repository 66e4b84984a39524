//! A twin is compiled as the user's own build compiles it.

use crate::support::*;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = crate::trials![crate::NVCC;
        every_way_to_write_a_flag_reaches_nvcc,
        a_changed_options_file_is_noticed,
        a_damaged_cache_entry_is_built_again,
    ];
    // Only root can give a file to another user.
    let foreign =
        trial("another_users_flags_are_not_used", crate::NVCC, another_users_flags_are_not_used);
    let is_ignored = foreign.has_ignored_flag() || scratch().metadata().unwrap().uid() != 0;
    trials.push(foreign.with_ignored_flag(is_ignored));
    trials
}

/// A copy of `reruns.cu` that is the dump's kernel only if its build defines `HALF` as 0.5.
struct Project(PathBuf);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir_in(scratch()).unwrap().keep());
        let code = std::fs::read_to_string(source("reruns.cu")).unwrap();
        project.write("reruns.cu", &code.replace("me * 0.5f", "me * HALF"));
        project.write("build/objects/headers/half.h", "#define HALF 0.5f\n");
        project
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.join(name);
        write_file(&path, text);
        path
    }

    /// Writes a database whose `directory` is relative.
    fn record(&self, flags: &str) -> PathBuf {
        let command = format!("nvcc {flags} -O3 -c ../../reruns.cu -o reruns.o");
        let entry = json!({"directory": "objects", "file": "../../reruns.cu", "command": command});
        self.write("build/compile_commands.json", &json!([entry]).to_string())
    }

    fn print_gain(&self) -> Run {
        let mut command = warpdbg();
        command.args(["batch", "--json", "-e", "print gain", "--core", &dump("reruns_O3.relay")]);
        command.arg("--twin").arg(self.0.join("reruns.cu"));
        Run::of(command.env("XDG_CACHE_HOME", &self.0))
    }

    #[track_caller]
    fn assert_is_twin(&self) -> Run {
        let run = self.print_gain().expect_status(0);
        assert_eq!(run.value(), 93.5);
        run
    }
}

fn every_way_to_write_a_flag_reaches_nvcc() {
    let project = Project::new();
    project.write("build/objects/outer.rsp", "--options-file=inner.rsp,empty.rsp\r\n");
    project.write("build/objects/inner.rsp", "-I\"headers\"\r\n-include half.h\r\n");
    project.write("build/objects/empty.rsp", "");
    for flags in [
        "--define-macro HALF=0.5f --fmad true --std c++17 -Xptxas -DHALF=9",
        "--system-include headers --pre-include half.h",
        "-isystem=headers --define-macro=HALF=9 --undefine-macro=HALF --pre-include=half.h",
        "@outer.rsp",
        "-Xcompiler=-fPIC,-DHALF=0.5f",
    ] {
        let database = project.record(flags);
        let run = project.assert_is_twin();
        assert_says(&run.stdout, &format!("flags in {}", text(&database)));
    }
    assert!(!project.0.join("build/objects/reruns.o").exists());
}

fn a_changed_options_file_is_noticed() {
    let project = Project::new();
    project.record("--options-file flags.rsp");
    project.write("build/objects/flags.rsp", "-DHALF=0.7f");
    assert_says(
        &project.print_gain().expect_output("twin is refused").stdout,
        "compile_commands.json",
    );
    project.write("build/objects/flags.rsp", "-DHALF=0.5f");
    project.assert_is_twin();
}

fn a_damaged_cache_entry_is_built_again() {
    let project = Project::new();
    project.record("-DHALF=0.5f");
    project.assert_is_twin();
    let entry =
        project.0.join("warpdbg/builds").read_dir().unwrap().next().unwrap().unwrap().path();
    let entry = entry.join("reruns.ptx");
    let whole = std::fs::read(&entry).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 3]] {
        std::fs::write(&entry, damaged).unwrap();
        project.assert_is_twin();
        assert_ne!(std::fs::read(&entry).unwrap(), damaged);
    }
}

fn another_users_flags_are_not_used() {
    const NOBODY: u32 = 65534;
    let project = Project::new();
    let mark = project.0.join("the compiler ran");
    let compiler =
        project.write("g++", &format!("#!/bin/sh\ntouch '{}'\nexec g++ \"$@\"\n", text(&mark)));
    std::fs::set_permissions(&compiler, PermissionsExt::from_mode(0o755)).unwrap();
    let options = project
        .write("build/objects/flags.rsp", &format!("-DHALF=0.5f -ccbin {}", text(&compiler)));
    for file in [project.record("@flags.rsp"), options] {
        std::os::unix::fs::chown(&file, Some(NOBODY), None).unwrap();
        let refused = project.print_gain().stdout;
        assert!(refused.contains("another user owns") && !mark.exists(), "{refused}");
        std::os::unix::fs::chown(&file, Some(0), None).unwrap();
    }
    project.assert_is_twin();
    assert!(mark.exists());
}

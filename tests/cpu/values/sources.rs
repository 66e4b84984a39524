//! No value is certain on the word of a file that may have been edited since the build.

use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_copy_that_nobody_named_needs_the_recorded_time,
        an_edit_to_a_header_of_macros_is_noticed,
    ]
}

/// `x` is not read after line 4, and `STEP` leaves it alone.
const KERNEL: &str = "#include \"step.h\"\n__global__ void k(int *out) {\n  int x = out[0], y = 0;\n  out[0] = x + y;\n  STEP;\n  out[1] = 1;\n}\n";
const HEADER: &str = "#define STEP y += 5\n";

fn write(path: &Path, content: &str, modified: SystemTime) {
    write_file(path, content);
    std::fs::File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
}

fn compile(folder: &Path, kernel: &str, modified: SystemTime) -> PathBuf {
    write(&folder.join("k.cu"), kernel, modified);
    write(&folder.join("step.h"), HEADER, modified);
    let flags = ["-w", "-G", "-cubin", "-arch=sm_90", "k.cu"];
    succeed(Command::new(tool("nvcc")).current_dir(folder).args(flags));
    folder.join("k.cubin")
}

/// Whether `x` is certain on line 6, for a user who stands in `folder`.
fn is_certain(cubin: &Path, folder: &Path, flags: &[&str]) -> bool {
    let run =
        Run::of(warpdbg().current_dir(folder).args(["ranges", "--json", text(cubin)]).args(flags));
    let chart = run.expect_status(0).one("ranges");
    let lines = named(&chart["variables"], "x")["lines"].as_array().unwrap();
    let state = lines.iter().find(|state| state["line"] == 6).unwrap();
    assert_eq!(state["state"], "live");
    state["maybe_stale"] != true
}

fn a_copy_that_nobody_named_needs_the_recorded_time() {
    let (folder, copy) = (scratch().join("original"), scratch().join("copy"));
    let kernel = KERNEL.replace("STEP", "y++");
    let earlier = SystemTime::now() - Duration::from_secs(60);
    let cubin = compile(&folder, &kernel, earlier);
    std::fs::remove_file(folder.join("k.cu")).unwrap();
    write(&copy.join("k.cu"), &kernel, earlier);
    assert!(is_certain(&cubin, &copy, &[]));
    write(&copy.join("k.cu"), &kernel, SystemTime::now());
    assert!(!is_certain(&cubin, &copy, &[]));
    assert!(is_certain(&cubin, &copy, &["--source-dir=."]));
}

fn an_edit_to_a_header_of_macros_is_noticed() {
    let folder = scratch().join("macros");
    let cubin = compile(&folder, KERNEL, SystemTime::now() - Duration::from_secs(60));
    assert!(is_certain(&cubin, &folder, &[]));
    let later = SystemTime::now() + Duration::from_secs(2);
    write(&folder.join("step.h"), "#define STEP y += 6\n", later);
    assert!(!is_certain(&cubin, &folder, &[]));
    assert!(!is_certain(&cubin, &folder, &["--source-dir=."]));
}

//! Compiles the preloaded library. It has no dependencies, so one call of rustc does, and
//! `cargo install` needs no second step.

use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=src");
    let variable = |name| var_os(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "preload/lib.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=warpdbg_preload",
    ]);
    rustc.args([
        "-Copt-level=3",
        "-Clto",
        "-Cpanic=abort",
        "-Cstrip=debuginfo",
        "-Cforce-unwind-tables",
    ]);
    rustc.arg("--target").arg(variable("TARGET"));
    if let Some(linker) = var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("agent.so"));
    assert!(rustc.status().expect("rustc can be started").success(), "the agent does not compile");
}

//! Compiles the stub, which is embedded in this crate. It has no dependencies, so rustc alone does.

use std::env::var_os;
use std::process::Command;

const OPTIONS: &str = "--edition=2024 --crate-type=cdylib --crate-name=warpdbg_stub \
    -Copt-level=3 -Clto -Cpanic=abort -Cstrip=debuginfo -Cforce-unwind-tables \
    -Clink-arg=-Wl,-soname,libcuda.so.1";

fn main() {
    println!("cargo::rerun-if-changed=stub\ncargo::rerun-if-changed=src/protocol.rs");
    let [compiler, target, folder] = ["RUSTC", "TARGET", "OUT_DIR"].map(var_os).map(Option::unwrap);
    let linker = var_os("RUSTC_LINKER").map(|linker| format!("-Clinker={}", linker.display()));
    let mut rustc = Command::new(compiler);
    rustc.arg("stub/lib.rs").args(OPTIONS.split_whitespace()).args(linker);
    rustc.arg("--target").arg(target).arg("--out-dir").arg(folder);
    assert!(rustc.status().expect("rustc can be started").success(), "the stub does not compile");
}

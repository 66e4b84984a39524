//! NVIDIA's assembler takes the kernels that have checks written into them, for old and new GPUs.

use crate::support::*;
use std::process::Command;
use std::sync::Arc;
use warpdbg_dwarf::{PtxFile, PtxKernel};
use warpdbg_instrument::{ArgumentWord, Plan, Tracking, Variant, helpers, instrument};
use warpdbg_ptx::Placement;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("ptxas")];
        checked_kernels_assemble_for_each_architecture,
        checked_pipelines_and_linked_code_assemble,
        checked_parents_need_no_device_runtime,
    ]
}

fn assemble(ptx: &str, architecture: &str) {
    let path = written("checked.ptx", ptx);
    let mut ptxas = Command::new(tool("ptxas"));
    succeed(ptxas.args(["-lineinfo", "-arch", architecture, "-o", "/dev/null"]).arg(path));
}

/// Returns a program's kernel with all checks, and with each statement's number as its line.
fn checked(program: &str, name: &str) -> String {
    let file = PtxFile::read(&std::fs::read(program).unwrap()).unwrap();
    let found = file.kernel(name, &Placement::default(), "k.ptx".as_ref(), Arc::new(|_| None));
    let PtxKernel { layout, text, .. } = found.unwrap();
    let plan = Plan::new(layout, &|_| ArgumentWord::Unknown).unwrap();
    let variant = Variant { tracking: vec![Tracking::Full; plan.roots.len()], has_extents: true };
    let line_of = |statement| Some(("a \"b\".cu".into(), statement as u16 as u32 + 1));
    instrument(&plan, &text, &variant, &line_of).unwrap().ptx
}

fn checked_kernels_assemble_for_each_architecture() {
    let kernels = [
        "loaded_pointer",
        "variable",
        "constant",
        "atomic_past",
        "dynamic_shared",
        "local_past",
        "negative_root",
        "failed_assert",
    ];
    // The second build has its PTX only inside its cubin.
    for flags in ["-G -arch=sm_75", "-O3 -lineinfo -arch=compute_75 -code=sm_75"] {
        let program = build(planted::SOURCE, flags);
        for ptx in kernels
            .map(|name| checked(&program, name))
            .iter()
            .map(String::as_str)
            .chain([helpers::PTX])
        {
            ["sm_75", "sm_90", "sm_120"]
                .into_iter()
                .for_each(|architecture| assemble(ptx, architecture));
        }
    }
}

fn checked_pipelines_and_linked_code_assemble() {
    let pipelines =
        build("pipelines.cu", "-O3 -lineinfo -arch=compute_90a -code=sm_90a,compute_90a");
    for name in ["product", "reverse_in_cluster"] {
        assemble(&checked(&pipelines, name), "sm_90a");
    }
    let part = source("linked_part.cu");
    let flags = format!("-lineinfo -arch=compute_90 -code=sm_90 -rdc=true {}", text(&part));
    assemble(&checked(&build("linked.cu", &flags), "apply"), "sm_90");
}

fn checked_parents_need_no_device_runtime() {
    for flags in ["-O3 -lineinfo", "-G"] {
        let program = build("families.cu", &format!("{flags} -arch=sm_90 -rdc=true"));
        for name in ["split", "crowd"] {
            assemble(&checked(&program, name), "sm_90");
        }
    }
}

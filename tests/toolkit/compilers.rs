//! What each compiler, architecture and container makes of `net.cu` is decoded alike.

use crate::support::needs::{Need, build, named_path, scratch, tool, trial};
use crate::support::{Run, line_of, named, run, source, text};
use libtest_mimic::Trial;
use std::process::Command;
use std::sync::Arc;
use warpdbg_dwarf::{Module, VariableLocation};

const OLD_TOOLKIT: &str = "WARPDBG_OLD_TOOLKIT";

/// Where the source reads a variable, it has a value. Before its assignment, it has none.
fn assert_decodes(mut compiler: Command, name: &str, flags: &str) {
    let output = scratch().join(name.replace(' ', "_"));
    compiler.args(flags.split(' ')).args(["-w", "-o", text(&output), text(&source("net.cu"))]);
    Run::of(&mut compiler).expect_status(0);
    let ranges =
        run(&["ranges", "--json", text(&output), "propagate"]).expect_status(0).one("ranges");
    let state = |variable, words| {
        let lines = named(&ranges["variables"], variable)["lines"].as_array().unwrap();
        let found = lines.iter().find(|found| found["line"] == line_of("net.cu", words));
        found.unwrap_or_else(|| panic!("{ranges}"))["state"].as_str().unwrap()
    };
    for (variable, words) in [("me", "int early"), ("late", "out[me] = sum"), ("w", "sum += scale")]
    {
        assert!(["live", "spilled"].contains(&state(variable, words)), "{variable}: {ranges}");
    }
    for (variable, words) in [("late", "bool odd"), ("mid", "int early"), ("w", "float w =")] {
        assert_eq!(state(variable, words), "dead", "{variable}");
    }
}

fn a_step_into_a_one_line_function_finds_its_parameter() {
    let cubin = std::fs::read(build("functor.cu", "-G -cubin -rdc=true")).unwrap();
    let function =
        &Module::parse(&cubin, Arc::new(|_| None)).unwrap().functions_named("doubled")[0];
    let located = function.locate(&function.variables()[0], function.body_start());
    assert!(matches!(located.location, VariableLocation::Held { .. }), "{located:?}");
    assert!(!located.doubt.maybe_unassigned, "{located:?}");
}

pub fn trials() -> Vec<Trial> {
    let mut all = Vec::new();
    let architectures = [75, 80, 86, 89, 90, 100, 120].map(|sm| format!("-G -cubin -arch=sm_{sm}"));
    let containers = [
        "-c -rdc=true",
        "-fatbin -no-compress",
        "-fatbin -compress-mode=speed",
        "-fatbin -compress-mode=size",
    ];
    for flags in
        architectures.into_iter().chain(containers.map(|flags| format!("-G -arch=sm_90 {flags}")))
    {
        all.push(trial(format!("nvcc {flags}"), &[Need::Tool("nvcc")], move || {
            assert_decodes(Command::new(tool("nvcc")), &flags, &flags);
        }));
    }
    all.extend(
        crate::trials![&[Need::Tool("nvcc")]; a_step_into_a_one_line_function_finds_its_parameter],
    );
    all.push(trial("an older nvcc", &[Need::Named(OLD_TOOLKIT)], || {
        let folder = named_path(OLD_TOOLKIT).join("bin");
        assert_decodes(Command::new(folder.join("nvcc")), "old", "-G -fatbin -arch=sm_80");
    }));
    let needs = [Need::Named(OLD_TOOLKIT), Need::Tool("clang-19"), Need::Tool("ptxas")];
    all.push(trial("clang", &needs, || {
        let (mut clang, toolkit) = (Command::new(tool("clang-19")), named_path(OLD_TOOLKIT));
        clang.arg(format!("--cuda-path={}", toolkit.display()));
        clang.arg(format!("--ptxas-path={}", tool("ptxas").display()));
        clang.arg("-isystem").arg(toolkit.join("targets/x86_64-linux/include"));
        assert_decodes(
            clang,
            "clang",
            "-x cuda -g -O0 --cuda-gpu-arch=sm_90 --cuda-device-only -c",
        );
    }));
    all
}

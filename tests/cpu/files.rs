//! Each kind of file that holds a kernel, from each compiler.

use crate::kernel;
use crate::support::*;
use std::process::Command;

const OLD_TOOLKIT: &str = "WARPDBG_OLD_TOOLKIT";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [
        crate::trials![crate::NVCC; nvcc_builds_run_rightly, a_source_file_is_compiled_and_saved],
        crate::trials![&[Need::Tool("clang-19"), Need::Named(OLD_TOOLKIT)]; clang_and_an_older_nvcc_run_rightly],
        crate::trials![&[]; plain_ptx_is_its_own_source, bad_input_names_its_cause],
    ];
    groups.into_iter().flatten().collect()
}

fn nvcc_builds_run_rightly() {
    let cubins = ["-G -cubin", "-lineinfo -cubin"];
    let containers = ["-fatbin", "-c", "-shared -Xcompiler=-fPIC"];
    for flags in [DEBUG, OPTIMISED, "-O3 -arch=sm_75"].into_iter().chain(cubins).chain(containers) {
        features::check(&["--cpu", &build("features.cu", flags)]);
    }
    features::check_groups(&["--cpu", &build("groups.cu", DEBUG)]);
    kernel(&[&build("features.cu", "-cubin"), "features"], &["locals"])
        .expect_error(2, "holds no PTX");
}

fn clang_and_an_older_nvcc_run_rightly() {
    let (toolkit, ptx) = (named_path(OLD_TOOLKIT), scratch().join("others.ptx"));
    let path = format!("--cuda-path={}", toolkit.display());
    let headers = format!("-I{}/targets/x86_64-linux/include", toolkit.display());
    let clang = ["-S", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "-w", &path, &headers];
    let nvcc = toolkit.join("bin/nvcc");
    let builds = [
        ("clang-19", &clang[..], "-O2"),
        ("clang-19", &clang, "-g"),
        (text(&nvcc), &["-ptx", "-arch=sm_80", "-ccbin=g++"], "-G"),
    ];
    for (compiler, flags, level) in builds {
        let mut compiler = Command::new(compiler);
        succeed(compiler.args(flags).arg(level).arg(source("features.cu")).arg("-o").arg(&ptx));
        features::check(&["--cpu", text(&ptx)]);
    }
}

fn a_source_file_is_compiled_and_saved() {
    let (saved, demo) = (scratch().join("scores.npy"), source("demo.cu"));
    // The demo's bundled PTX must be that of its source.
    for file in [&demo, &demo.with_extension("ptx")] {
        let save = format!("--save=1={}", saved.display());
        let launch = [text(file), "score", "--grid=4", "--arg=count:256", "--arg=zeros:128", &save];
        kernel(&launch, &[]).expect_status(0);
        let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (128,)}".to_owned();
        assert_eq!(read_npy(&saved), (header, demo_scores(128)));
    }
}

const SCALE: &str = ".version 8.0\n.target sm_80\n.address_size 64
.visible .entry scale(.param .u64 data, .param .f32 by) {
.reg .b64 %rd<2>; .reg .f32 %f<2>; .reg .b32 %r<1>;
ld.param.u64 %rd0, [data];
mov.u32 %r0, %tid.x;
mad.wide.u32 %rd1, %r0, 4, %rd0;
ld.param.f32 %f0, [by];
ld.global.f32 %f1, [%rd1];
mul.f32 %f1, %f1, %f0;
st.global.f32 [%rd1], %f1;
}\n";

fn plain_ptx_is_its_own_source() {
    let data = written("pair.npy", npy("<f4", &floats([1.5, 2.5])));
    let saved = scratch().join("pair out.npy");
    for ptx in [SCALE.to_owned(), format!("\u{feff}{}", SCALE.replace('\n', "\r\n"))] {
        let (file, save) = (written("scale.ptx", ptx), format!("--save=0={}", saved.display()));
        let words = [text(&file), "scale", "--block=2", "--arg", text(&data), "--arg=3", &save];
        let commands = ["break scale.ptx:12 thread 1", "continue", "print $f1", "continue"];
        let run = kernel(&words, &commands).expect_status(0);
        let variable = &run.one("print")["variable"];
        assert_eq!((&variable["state"], &variable["value"]), (&json!("recomputed"), &json!(7.5)));
        assert_eq!(read_npy(&saved).1, floats([4.5, 7.5]));
    }
}

fn bad_input_names_its_cause() {
    let demo = root().join("kernels/samples/demo.ptx");
    let data = written("kept.npy", npy("<f4", &[0; 1024]));
    let cut = written("cut.ptx", SCALE.replace("%f1, [%rd1];", "%f1, [%rd1;"));
    let plain = written("untyped.ptx", SCALE);
    let onto_input = format!("--save=0={}", data.display());
    let score = [text(&demo), "score", "--arg", text(&data), "--arg=zeros:32"];
    let cases: [(&[&str], &[&str], &str); 9] = [
        (&[text(&cut), "scale"], &[], "cut.ptx: PTX line 10: expected ']'"),
        (&[text(&demo), "scor"], &[], "no kernel scor; it has score"),
        (&[text(&plain), "scale", "--arg=zeros:4", "--arg=1"], &[], "must be a .npy file"),
        (&["/bin/sh", "score"], &[], "holds no PTX"),
        (&score, &["--block=2048"], "2048 threads in a block; the limit is 1024"),
        (&score, &["--shared=999999"], "bytes of shared memory"),
        (&score, &["--save=2=out.npy"], "argument 2 is no buffer"),
        (&score, &["--save=1=/no/such/folder/out.npy"], "/no/such/folder"),
        (&score, &[&onto_input], "it is also an input"),
    ];
    for (words, more, complaint) in cases {
        kernel(&[words, more].concat(), &["continue"]).expect_error(2, complaint);
    }
}

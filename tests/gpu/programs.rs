//! Other ways to build and launch a kernel.

use crate::support::needs::{DEBUG, Need, build, scratch};
use crate::support::{Run, batch, binary, line_of, named, plain, run, source, text};
use serde_json::json;
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS; streams_graphs_and_libraries, a_kernel_runs_without_a_host_program, two_inputs_are_compared,
        host_code_reads_device_memory, a_kernel_gets_more_than_48_kib_of_shared_memory];
    all.extend(crate::trials![&[Need::Gpu, Need::Tool("mpirun")]; each_rank_has_its_file]);
    all
}

fn streams_graphs_and_libraries() {
    let trace = format!(
        "trace launches.cu:{} block 0,1 thread 1,2,3 print mark",
        line_of("launches.cu", "// stamped")
    );
    let library = build("launches.cu", "-g -G -shared -Xcompiler -fPIC");
    let load = format!("import ctypes; ctypes.CDLL('{library}').launch_all()");
    for target in
        [vec![build("launches.cu", "-g -G -rdc=true").as_str()], vec!["--", "python3", "-c", &load]]
    {
        let hits = batch(&target, &[&trace, "run"]).expect_status(0).all("trace");
        let mut marks: Vec<_> =
            hits.iter().map(|hit| hit["variables"][0]["value"].as_u64().unwrap()).collect();
        marks.sort_unstable();
        assert_eq!(marks, [1000, 2000, 3000, 3000].map(|tag| tag + (1 + 2 * 4 + 3 * 12) + 100));
    }
}

fn a_kernel_runs_without_a_host_program() {
    let samples = scratch().join("samples.npy");
    std::fs::write(
        &samples,
        crate::support::npy(
            "<f4",
            &(0..200).flat_map(|i| (i as f32 / 2.0).to_le_bytes()).collect::<Vec<_>>(),
        ),
    )
    .unwrap();
    let shape = [
        "kernel",
        text(&source("demo.cu")),
        "score",
        "--grid=2",
        "--block=64",
        "--arg",
        text(&samples),
        "--arg=zeros:128",
    ]
    .map(str::to_owned);
    let commands = [
        "--json",
        "-e",
        "focus block 1 thread 7",
        "-e",
        "next 2",
        "-e",
        "locals",
        "-e",
        "continue",
    ]
    .map(str::to_owned);
    let found = run(&[&shape[..], &commands].concat()).expect_status(0);
    assert_eq!(found.all("stopped")[0]["line"], line_of("demo.cu", "int me ="));
    assert_eq!(plain(named(&found.one("locals")["variables"], "peak")), json!(35.5));
    assert_eq!(found.one("exited")["status"], 0);
}

fn two_inputs_are_compared() {
    let (program, trace) = (
        build("net.cu", DEBUG),
        format!("trace net.cu:{} block 0 thread 0..4 print me, n", line_of("net.cu", "float sum")),
    );
    let found = run(&[
        "compare",
        "--json",
        "-e",
        &trace,
        &format!("{program} x 4"),
        &format!("{program} x 2"),
    ])
    .expect_status(1)
    .one("compare");
    assert_eq!([&found["compared"], &found["differences"]], [8, 4]);
    assert_eq!(found["first_difference"]["values"], json!([256, 128]));
}

fn each_rank_has_its_file() {
    let trace =
        format!("trace net.cu:{} block 1 thread 37 print me", line_of("net.cu", "int early"));
    let mut mpirun = Command::new("mpirun");
    mpirun
        .current_dir(scratch())
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    mpirun.args(["-n", "2"]).arg(binary()).args([
        "batch",
        "-e",
        &trace,
        "-o",
        "rank{rank}.txt",
        "--",
        &build("net.cu", DEBUG),
    ]);
    Run::of(&mut mpirun).expect_status(0);
    for rank in 0..2 {
        assert!(
            std::fs::read_to_string(scratch().join(format!("rank{rank}.txt")))
                .unwrap()
                .contains("me = 101")
        );
    }
}

fn host_code_reads_device_memory() {
    let stop = format!("break buffers.cu:{}", line_of("buffers.cu", "// filled"));
    let prints =
        ["*cells", "cells[2..4]", "*particles[3].cell + 1", "particles->id", "name[0..2]", "*gone"];
    let prints = prints.map(|expression| format!("print {expression}"));
    let mut commands =
        vec![&stop, "run", "array cells[0..n]", "stats cells[0..n]", "expect *cells == 0"];
    commands.extend(prints.iter().map(String::as_str));
    let found = batch(&[&build("buffers.cu", DEBUG)], &commands).expect_status(1);
    let values: Vec<_> = found.all("print").iter().map(|p| plain(&p["variable"])).collect();
    assert_eq!(json!(values), json!([1, [2, 2.5], 3.5, 100, "\"ke\"", null]), "{}", found.stdout);
    assert_eq!(found.one("array")["rows"][37][3]["value"], 150.5);
    assert_eq!(
        json!([found.one("stats")["first_nan"], found.one("expect")["holds"]]),
        json!([7, false])
    );
}

fn a_kernel_gets_more_than_48_kib_of_shared_memory() {
    let file = scratch().join("roomy.cu");
    let code = "__global__ void roomy(int at) {\n  extern __shared__ int cells[];\n  cells[at] = 7;\n  cells[0] = 1;\n}\n";
    std::fs::write(&file, code).unwrap();
    let commands = ["-e", "until roomy.cu:4", "-e", "expect cells[16383] == 7"];
    run(&[&["kernel", text(&file), "roomy", "--shared=65536", "--arg=16383"], &commands[..]]
        .concat())
    .expect_status(0);
}

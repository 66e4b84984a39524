//! Other ways to build and launch a kernel.

use crate::support::*;
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS; streams_graphs_and_libraries, a_kernel_runs_without_a_host_program, two_inputs_are_compared,
        host_code_reads_device_memory, a_kernel_gets_more_than_48_kib_of_shared_memory];
    all.extend(crate::trials![&[Need::Gpu, Need::Tool("mpirun")]; each_rank_has_its_file]);
    all
}

fn streams_graphs_and_libraries() {
    let trace = format!(
        "trace {} block 0,1 thread 1,2,3 print mark",
        location("launches.cu", "// stamped")
    );
    let library = build("launches.cu", "-g -G -shared -Xcompiler -fPIC");
    let load = format!("import ctypes; ctypes.CDLL('{library}').launch_all()");
    for target in
        [vec![build("launches.cu", "-g -G -rdc=true").as_str()], vec!["--", "python3", "-c", &load]]
    {
        let marks = batch(&target, &[&trace, "run"]).expect_status(0).traced();
        assert_eq!(marks, [1000, 2000, 3000, 3000].map(|tag| tag + (1 + 2 * 4 + 3 * 12) + 100));
    }
}

fn a_kernel_runs_without_a_host_program() {
    let samples = written("samples.npy", npy("<f4", &floats((0..200).map(|i| i as f32 / 2.0))));
    let (demo, launch) = (source("demo.cu"), ["score", "--grid=2", "--block=64"]);
    let arguments = ["--arg", text(&samples), "--arg=zeros:128"];
    let words = [&["kernel", "--json", text(&demo)], &launch[..], &arguments].concat();
    let commands = ["focus block 1 thread 7", "next 2", "locals", "continue"];
    let run = succeed(&mut scripted(&words, &commands));
    assert_eq!(run.all("stopped")[0]["line"], line_of("demo.cu", "int me ="));
    assert_eq!(plain(named(&run.one("locals")["variables"], "peak")), json!(35.5));
    assert_eq!(run.one("exited")["status"], 0);
}

fn two_inputs_are_compared() {
    let program = build("net.cu", DEBUG);
    let trace =
        format!("trace {} block 0 thread 0..4 print me, n", location("net.cu", "float sum"));
    let [first, second] = [4, 2].map(|blocks| format!("{program} x {blocks}"));
    let answer = report("compare", &["-e", &trace, &first, &second], 1);
    assert_eq!([&answer["compared"], &answer["differences"]], [8, 4]);
    assert_eq!(answer["first_difference"]["values"], json!([256, 128]));
}

fn each_rank_has_its_file() {
    let trace = format!("trace {} block 1 thread 37 print me", location("net.cu", "int early"));
    let mut mpirun = Command::new("mpirun");
    mpirun.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    mpirun.current_dir(scratch()).args(["-n", "2"]).arg(binary());
    succeed(mpirun.args(["batch", "-e", &trace, "-o", "rank{rank}.txt", &build("net.cu", DEBUG)]));
    for rank in 0..2 {
        let file = scratch().join(format!("rank{rank}.txt"));
        assert_says(std::fs::read_to_string(file).unwrap(), "me = 101");
    }
}

fn host_code_reads_device_memory() {
    let stop = format!("break {}", location("buffers.cu", "// filled"));
    let prints =
        ["*cells", "cells[2..4]", "*particles[3].cell + 1", "particles->id", "name[0..2]", "*gone"];
    let prints = prints.map(|expression| format!("print {expression}"));
    let mut commands =
        vec![&stop, "run", "array cells[0..n]", "stats cells[0..n]", "expect *cells == 0"];
    commands.extend(prints.iter().map(String::as_str));
    let run = batch(&[&build("buffers.cu", DEBUG)], &commands).expect_status(1);
    assert_eq!(run.printed(), json!([1, [2, 2.5], 3.5, 100, "\"ke\"", null]), "{}", run.stdout);
    assert_eq!(run.one("array")["rows"][37][3]["value"], 150.5);
    assert_eq!(run.one("stats")["first_nan"], 7);
    assert_eq!(run.one("expect")["holds"], false);
}

fn a_kernel_gets_more_than_48_kib_of_shared_memory() {
    let code = "__global__ void roomy(int at) {\n  extern __shared__ int cells[];\n  cells[at] = 7;\n  cells[0] = 1;\n}\n";
    let file = written("roomy.cu", code);
    let words = ["kernel", text(&file), "roomy", "--shared=65536", "--arg=16383"];
    succeed(&mut scripted(&words, &["until roomy.cu:4", "expect cells[16383] == 7"]));
}

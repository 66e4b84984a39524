//! Whole programs with no GPU. Each `.expected` file in `tests/programs` is what a GPU printed, and
//! the other answers follow from the programs' sources.

use crate::support::dap_client::Client;
use crate::support::*;
use std::process::Command;

const LAMBDAS: &str = "-g -G --extended-lambda";
/// The host compiler would merge equal launches, and leave them one line between them.
const RELEASE_LAMBDAS: &str =
    "-g -O3 -lineinfo --extended-lambda -Xcompiler -fno-crossjumping,-fno-tree-tail-merge";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        the_runtime_does_what_a_gpu_does,
        the_runtime_fails_as_a_gpu_does,
        a_session_goes_from_the_host_into_a_launch_and_back,
        a_program_keeps_what_the_user_has_changed_or_undone,
        the_host_stops_at_calls_and_failures,
                        a_graph_is_launched_after_a_stop_of_the_host,
                an_editor_steps_into_a_launch,
        a_check_finds_what_lies_between_launches,
        a_finding_opens_after_its_program_has_ended,
        a_mix_of_host_and_device_memory_is_named,
        what_needs_a_gpu_stops_with_its_name,
        a_hang_is_explained,
        a_system_call_works_under_a_check_and_is_judged,
    a_rare_system_call_works_under_a_check_and_gets_no_all_clear,
        a_race_that_cannot_be_seen_gets_no_all_clear,
        a_launch_is_captured_with_its_variables,
        children_and_libraries_run_on_the_cpu,
        thrust_and_cub_work,
        a_large_copy_keeps_every_byte_in_its_place,
        textures_and_grid_barriers_give_a_gpus_results,
    ];
    trials.extend(crate::trials![&[Need::Named("WARPDBG_OLD_TOOLKIT"), Need::Tool("cuda-gdb")];
        a_program_of_an_older_toolkit_runs,
    ]);
    trials.extend(
        crate::trials![&[Need::Tool("nvcc"), Need::Tool("gdb")]; plain_gdb_serves_for_the_host],
    );
    trials
}

/// Runs a program to its end, past this many faults, and returns what it has printed.
pub fn output_of(program: &[&str], faults: usize) -> String {
    let file = tempfile::NamedTempFile::new_in(scratch()).unwrap().into_temp_path();
    let commands = [&["run"][..], &["continue"].repeat(faults)].concat();
    let run = batch(&[&["--cpu", "--program-output", text(&file)], program].concat(), &commands);
    assert_eq!(run.one("exited")["status"], 0, "{}", run.stdout);
    std::fs::read_to_string(file).unwrap()
}

pub fn expected(name: &str) -> String {
    std::fs::read_to_string(source(&format!("{name}.expected"))).unwrap()
}

fn tour(commands: &[&str]) -> Run {
    batch(&["--cpu", &build("tour.cu", DEBUG)], commands)
}

fn at(text: &str) -> u64 {
    line_of("faulty.cu", text)
}

fn the_runtime_does_what_a_gpu_does() {
    for flags in [DEBUG, "-O3 -cudart shared -default-stream per-thread"] {
        let mut program = build("runtime.cu", flags);
        if flags.contains("shared") {
            let folder =
                tool("nvcc").canonicalize().unwrap().parent().unwrap().with_file_name("lib");
            program = format!("LD_LIBRARY_PATH={}:{0}64 exec {program}", text(&folder));
        }
        assert_eq!(output_of(&["sh", "-c", &program], 0), expected("runtime"), "{flags}");
    }
    // The program is correct, but it has two host threads, and registers part of a page.
    let report = check(&["--cpu", &build("runtime.cu", DEBUG)], 4);
    assert_eq!(report["findings"], json!([]));
    assert_eq!(column(&report["unchecked"], "reason"), json!(["streams", "streams"]));
    assert_says(&report["unchecked"], "different host threads");
    assert_says(&report["unchecked"], "pages that it has shared");
}

fn the_runtime_fails_as_a_gpu_does() {
    assert_eq!(output_of(&[&build("errors.cu", "")], 4), expected("errors"));
}

fn a_session_goes_from_the_host_into_a_launch_and_back() {
    let (launch, store) = (location("tour.cu", "<<<"), line_of("tour.cu", "= after"));
    let run = tour(&[
        &format!("tbreak {launch}"),
        "run",
        "print values[5]",
        "step",
        "focus block 2 thread 5",
        &format!("until {store}"),
        "print after",
        "reverse-next",
        "print before",
        "finish",
        "print values[69]",
        "next",
        "next",
        "next",
        "break scale launch 3 block 3 thread 31",
        "continue",
        "print values[127]",
        "launches",
        "continue",
    ]);
    let run = run.expect_status(0);
    assert_eq!(run.printed(), json!([5, 138, 69, 138, 127 * 6]));
    let lines = [18, 5, store, store - 1, 19, 17, 18, 19, 5];
    assert_eq!(column(&run.list("stopped"), "line"), json!(lines));
    assert_eq!(column(&run.one("launches")["launches"], "frames.0.line"), json!([18, 18, 18]));
    assert_says(&run.stderr, "the last value is 3048");
}

fn a_program_keeps_what_the_user_has_changed_or_undone() {
    let print = location("tour.cu", "printf(\"scaled");
    let run = tour(&[
        &format!("tbreak {print} launch 2 block 0 thread 0"),
        "run",
        "next",
        "reverse-next",
        "set var values[127] = 1000",
        "continue",
    ]);
    // Blocks run in order, so the last block has yet to multiply that value by 3 and by 4.
    let expected = "scaled by 2\nscaled by 3\nscaled by 4\nthe last value is 12000\n";
    assert_eq!(run.expect_status(0).stderr, expected);
}

fn the_host_stops_at_calls_and_failures() {
    let program = build("faulty.cu", LAMBDAS);
    let commands =
        ["tbreak cudaMalloc", "catch api", "run", "next", "continue", "explain", "continue"];
    let run = batch(&["--cpu", &program, "ignored"], &commands);
    let (allocation, copy) = (at("the allocation"), at("the swapped copy"));
    let stops = json!([["breakpoint", allocation], ["step", allocation + 1], ["api-error", copy]]);
    assert_eq!(rows(&run.list("stopped"), "reason line"), stops);
    assert_says(&run.one("explain")["notes"], "the destination is ordinary host memory");
    assert_eq!(run.one("exited")["status"], 0);
}

fn a_graph_is_launched_after_a_stop_of_the_host() {
    let run = batch(&["--cpu", &build("runtime.cu", DEBUG)], &["break graphs", "run", "continue"]);
    assert_eq!(run.expect_status(0).stderr, expected("runtime"));
}

fn an_editor_steps_into_a_launch() {
    let mut client = Client::launch(json!({"program": build("tour.cu", DEBUG), "cpu": true}));
    client.set_breakpoints("tour.cu", json!([{"line": line_of("tour.cu", "<<<")}]));
    client.stop_after("configurationDone", json!({}));
    assert_eq!(client.local("factor"), "2");
    for (command, line) in
        [("stepIn", 5), ("next", 6), ("stepBack", 5), ("stepOut", 19), ("continue", 18)]
    {
        client.stop_after(command, json!({}));
        assert_eq!(client.frame()["line"], line, "{command}");
    }
    assert_eq!(client.local("factor"), "3");
    client.request("disconnect", json!({}));
}

fn a_check_finds_what_lies_between_launches() {
    let (store, load) = (at("the store"), at("the load"));
    let race = |line, other| json!({"what": "stream-race", "line": line, "other.line": other});
    let launches = json!({
        "what": "stream-race", "line": load, "other.line": store,
        "launch.kernel": "consume", "launch.frames.0.line": at("the second launch"),
        "other.launch.kernel": "produce", "other.launch.frames.0.line": at("the first launch"),
    });
    let cases = [
        ("streams", launches),
        ("copy", race(at("the copy"), store)),
        ("halves", race(store, store)),
        ("graph", race(load, store)),
        ("managed", race(at("the early read"), store)),
        ("pinned", race(at("the early write"), at("the early write") - 3)),
        ("counter", race(at("the early count"), at("void count"))),
        ("unset", json!({"what": "uninitialised", "line": load, "nearest.element": 512})),
        ("unset_result", json!({"what": "uninitialised", "line": at("the useless copy")})),
        ("late_overrun", json!({"what": "out-of-bounds", "line": store, "launch.number": 45})),
        ("ignored", json!({"what": "api-error", "line": at("the swapped copy")})),
    ];
    for flags in [LAMBDAS, RELEASE_LAMBDAS] {
        let program = build("faulty.cu", flags);
        for (mode, finding) in &cases {
            let report = check(&["--cpu", &program, mode], 1);
            assert_eq!(items(&report["findings"]).len(), 1, "{mode}: {report}");
            assert_has(&report["findings"][0], finding.clone());
            check(&["--cpu", &program, &format!("{mode}_fixed")], 0);
        }
    }
    let report = check(&["--cpu", &build("faulty.cu", LAMBDAS), "unset"], 1);
    assert_says(&report["findings"][0]["summary"], &format!("faulty.cu:{}", at("the allocation")));
}

fn a_finding_opens_after_its_program_has_ended() {
    let commands =
        ["check", "finding 1", "print blockIdx.x * blockDim.x + threadIdx.x", "rerun off"];
    let run = batch(&["--cpu", &build("faulty.cu", LAMBDAS), "late_overrun"], &commands);
    assert_eq!(run.expect_status(1).value(), 2047);
}

fn a_mix_of_host_and_device_memory_is_named() {
    let program = build("faulty.cu", LAMBDAS);
    for (mode, cause, words) in [
        ("device_pointer", "host-signal", "The host used a device pointer, to byte 12"),
        ("host_pointer", "illegal-address", "a pointer into the host's stack"),
        ("this", "illegal-address", "`this` points into the host's stack"),
        ("vtable", "illegal-address", "virtual functions for Law"),
        ("freed", "illegal-address", &format!("freed at faulty.cu:{}", at("the release"))),
        ("refused", "api-error", "2048 threads"),
    ] {
        let report = explain(&["--cpu", &program, mode], 1);
        assert_eq!(report["cause"], cause, "{mode}");
        assert_says(&report["notes"], words);
    }
    let report = check(&["--cpu", &program, "device_pointer"], 1);
    assert_has(&report["findings"][0], json!({"what": "fault", "line": at("the host's read")}));
}

fn what_needs_a_gpu_stops_with_its_name() {
    let program = build("faulty.cu", LAMBDAS);
    let report = explain(&["--cpu", &program, "unsupported"], 4);
    assert_eq!(report["line"], at("the call that needs a GPU"));
    assert_says(&report["summary"], "cudaIpcGetMemHandle");
    assert_eq!(check(&["--cpu", &program, "unsupported"], 4)["findings"], json!([]));
    let run = batch(&["--cpu", &program, "unsupported"], &["run", "continue"]).expect_status(1);
    assert_eq!(run.stderr, "cudaErrorNotSupported\n");

    let without_ptx = build("tour.cu", "-arch=compute_90 -code=sm_90");
    assert_says(&explain(&["--cpu", &without_ptx], 4)["summary"], "at main: scale has no PTX");
    let stripped = build("tour.cu", "-Xlinker -s");
    run_with(&stripped).expect_error(2, "is stripped");
    let code = "int cuInit(unsigned);\nint main() { return cuInit(0); }\n";
    let driver = scratch().join("driver_user");
    let mut cc = Command::new("cc");
    cc.arg(written("driver_user.c", code)).args([
        "-Wl,--unresolved-symbols=ignore-all,-z,undefs",
        "-shared",
        "-o",
    ]);
    succeed(cc.arg(&driver));
    run_with(text(&driver)).expect_error(2, "calls cuInit of the CUDA driver API");
    let code = "int cublasCreate_v2(void *handle) { return !!handle + 41 * !handle; }\n\
                int main() { return cublasCreate_v2(0); }\n";
    let library_user = scratch().join("library_user");
    succeed(Command::new("cc").arg(written("library_user.c", code)).arg("-o").arg(&library_user));
    assert_says(&explain(&["--cpu", text(&library_user)], 4)["summary"], "belongs to cuBLAS");
}

fn run_with(program: &str) -> Run {
    run(&["batch", "--cpu", "-e", "run", program])
}

fn a_race_that_cannot_be_seen_gets_no_all_clear() {
    let program = build("unseen_races.cu", DEBUG);
    for (mode, words) in
        [("threads", "different host threads"), ("busy", "pages that it has shared")]
    {
        assert_says(&check(&["--cpu", &program, mode], 4)["unchecked"], words);
    }
    let report = check(&["--cpu", &program, "page"], 1);
    assert_eq!(report["findings"][0]["line"], line_of("unseen_races.cu", "int early"));
}

fn a_system_call_works_under_a_check_and_is_judged() {
    let program = build("system_calls.cu", DEBUG);
    let first = line_of("system_calls.cu", "the first use");
    for (mode, status) in [("beside", 0), ("pinned", 0), ("race", 1), ("pinned_race", 1)] {
        let run = run(&["check", "--json", "--cpu", &program, mode]).expect_status(status);
        assert_says(&run.stderr, "16384 16384 4 4 5 5 0\n");
        let lines = [0, 2, 3, 4, 5, 6, 7].map(|offset| first + offset);
        let expected = if status == 1 { json!(lines) } else { json!([]) };
        assert_eq!(column(&run.one("check")["findings"], "line"), expected, "{mode}");
    }
}

fn a_rare_system_call_works_under_a_check_and_gets_no_all_clear() {
    let (plain, inline) = (build("rare_calls.cu", DEBUG), build("rare_calls.cu", "-DINLINE"));
    let calls = [(&plain, "numbered"), (&plain, "vector"), (&plain, "result"), (&inline, "inline")];
    for (program, mode) in calls {
        let run = run(&["check", "--json", "--cpu", program, mode]).expect_status(4);
        assert_says(&run.stderr, "the call has worked\n");
        assert_says(&run.one("check")["unchecked"], "pages that it has shared");
    }
    check(&["--cpu", &plain, "elsewhere"], 0);
}

fn a_hang_is_explained() {
    let report = explain(&["--cpu", "--timeout", "3", &build("faulty.cu", LAMBDAS), "hang"], 1);
    assert_has(&report, json!({"cause": "hang", "kernel": "spin", "line": at("void spin")}));
    assert_says(&report["summary"], "Hang in kernel spin");
}

fn a_launch_is_captured_with_its_variables() {
    let (program, capture) = (build("runtime.cu", DEBUG), scratch().join("weigh.wdc"));
    run(&["capture", "--cpu", "-o", text(&capture), "--kernel", "weigh", "--", &program])
        .expect_status(0);
    let run = batch(&["--capture", text(&capture)], &["print weights[2]", "print managed_count"]);
    assert_eq!(run.expect_status(0).printed(), json!([30, 15]));
}

fn children_and_libraries_run_on_the_cpu() {
    let library = build("tour.cu", "-shared -Xcompiler -fPIC -Dmain=tour_main");
    let code = "#include <dlfcn.h>\nint main(int count, char **words) {\n  \
                return ((int (*)(void))dlsym(dlopen(words[1], RTLD_NOW), \"_Z9tour_mainv\"))();\n}\n";
    let loader = scratch().join("loader");
    succeed(Command::new("cc").arg(written("loader.c", code)).args(["-ldl", "-o"]).arg(&loader));
    let script =
        format!("{} {library} | tail -1 && {} | head -1", text(&loader), build("tour.cu", DEBUG));
    assert_eq!(output_of(&["sh", "-c", &script], 0), "the last value is 3048\nscaled by 2\n");
}

fn thrust_and_cub_work() {
    let program = build("libraries.cu", "-O2");
    assert_eq!(
        output_of(&[&program], 0),
        "sorted 1, sum 12497500, last prefix 12492501, evens 2500\n"
    );
    check(&["--cpu", &program], 0);
}

fn a_large_copy_keeps_every_byte_in_its_place() {
    assert_eq!(
        output_of(&[&build("large_copy.cu", "-O2")], 0),
        "0 wrong on the device, 0 wrong on the host\n"
    );
}

fn textures_and_grid_barriers_give_a_gpus_results() {
    assert_eq!(output_of(&[&build("textures.cu", "-O2")], 0), expected("textures"));
    assert_eq!(output_of(&[&build("texture_edges.cu", "-O2")], 0), expected("texture_edges"));
    let program = build("cooperative.cu", OPTIMISED);
    assert_eq!(output_of(&[&program], 0), expected("cooperative"));
    check(&["--cpu", &program], 0);
    assert_eq!(check(&["--cpu", &program, "race"], 1)["findings"][0]["what"], "race");
}

fn a_program_of_an_older_toolkit_runs() {
    let (toolkit, program) = (named_path("WARPDBG_OLD_TOOLKIT"), scratch().join("old_features"));
    let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
    succeed(nvcc.args(["-w", "-arch=sm_90", "-o"]).arg(&program).arg(source("runtime.cu")));
    assert_eq!(output_of(&[text(&program)], 0), expected("runtime"));
}

fn plain_gdb_serves_for_the_host() {
    let target = ["--cpu", "--cuda-gdb", "gdb", &build("tour.cu", DEBUG)];
    let commands = ["break tour.cu:18", "run", "step", "print factor", "finish", "print values[7]"];
    assert_eq!(batch(&target, &commands).expect_status(0).printed(), json!([2, 14]));
}

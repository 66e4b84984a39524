//! What the agent adds, on a real driver.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS;
        agent_judges_pointers,
        agent_loses_no_fault,
        agent_run_tells_a_fatal_call_from_a_survived_one,
        agent_stops_in_one_launch,
        agent_loses_no_hit_while_the_host_loads_or_spawns,
        agent_explains_a_child,
        agent_explains_a_childs_hang,
        agent_debugs_a_child,
        agent_stores_its_log_beside_a_dump,
    ];
    all.extend(crate::trials![&[Need::Gpu, Need::Tool("cuda-gdb"), Need::Python("torch")]; agent_names_pytorchs_line]);
    all.extend(crate::trials![&[Need::Gpu, Need::Tool("cuda-gdb"), Need::Python("cupy")]; agent_keeps_cupys_source]);
    all
}

#[track_caller]
fn assert_launched(report: &Value, cause: &str, file: &str, mark: &str) {
    assert_eq!(report["cause"], cause, "{report}");
    assert_has(&report["launch"]["frames"][0], json!({"file": file, "line": line_of(file, mark)}));
}

fn agent_judges_pointers() {
    let program = build("failures.cu", OPTIMISED);
    let line = |mark: &str| line_of("failures.cu", mark);
    for (case, number) in [("stale", 2), ("freed", 1)] {
        let report = explain(&[&program, case], 1);
        let pointers = items(&report["pointers"]);
        let buffer = &pointers.iter().find(|p| p["memory"] == "freed").unwrap()["allocation"];
        let (allocated, freed) = (line(&format!("@{case}_alloc")), line(&format!("@{case}_free")));
        assert_has(buffer, json!({"allocated.line": allocated, "freed.line": freed}));
        assert_has(&report["launch"], json!({"frames.0.line": freed + 1, "number": number}));
    }
    let report = explain(&[&program, "hostptr"], 1);
    assert_launched(&report, "illegal-address", "failures.cu", "(b, host, 64)");
    assert_has(&report, json!({"pointers.0.memory": "device", "pointers.1.memory": "host"}));
}

fn agent_loses_no_fault() {
    for (flags, naps) in [(DEBUG, "0"), (OPTIMISED, "20")] {
        let report = explain(&[&build("relaunch.cu", flags), "late", naps], 1);
        assert_launched(&report, "assert", "relaunch.cu", "// dozes");
        assert_eq!(report["culprits"][0]["thread"][0], 9);
    }
}

fn agent_loses_no_hit_while_the_host_loads_or_spawns() {
    let program = "#include <dlfcn.h>\n#include <stdlib.h>\n\
        __global__ void mark(int *cell, int turn) { *cell = turn; }\n\
        int main() {\n\
            int *cell; cudaMalloc(&cell, 4);\n\
            mark<<<1, 1>>>(cell, 0); cudaDeviceSynchronize();\n\
            mark<<<1, 1>>>(cell, 1); dlclose(dlopen(\"libresolv.so.2\", RTLD_NOW)); cudaDeviceSynchronize();\n\
            mark<<<1, 1>>>(cell, 2); int status = system(\"true\"); cudaDeviceSynchronize();\n\
            return status;\n}\n";
    let commands =
        ["break mark", "run", "print turn", "continue", "print turn", "continue", "print turn"];
    let run = batch(&[text(&written("loading.cu", program))], &commands);
    assert_eq!(run.printed(), json!([0, 1, 2]));
}

fn agent_run_tells_a_fatal_call_from_a_survived_one() {
    let program = build("relaunch.cu", OPTIMISED);
    let line = line_of("relaunch.cu", "// no such GPU");
    let found = explain(&[&program, "-1"], 1);
    assert!(found["api"]["call"] == "cudaSetDevice" && found["line"] == line, "{found}");
    let found = run(&["explain", &program, "0"]).expect_status(0);
    assert_says(&found.stdout, &format!("cudaSetDevice at relaunch.cu:{line}"));
}

fn agent_stops_in_one_launch() {
    let place = location("relaunch.cu", "// ticking");
    let trace = format!("trace {place} launch 7 block 1 thread 0 print turn");
    let commands = [&trace, "tbreak tick launch 4000", "run", "print turn", "launches", "continue"];
    let run = batch(&[&build("relaunch.cu", DEBUG), "9000"], &commands).expect_status(0);
    assert_eq!((run.traced(), run.value()), (vec![7], json!(4000)));
    assert_eq!(run.one("exited")["status"], 0);
}

/// Returns a command line whose shell outlives the program, and ignores its status.
fn in_shell(program: &str, arguments: &str) -> [String; 4] {
    ["--", "sh", "-c", &format!("'{program}' {arguments}; echo tidied")].map(str::to_owned)
}

fn agent_explains_a_child() {
    let shell = in_shell(&build("failures.cu", OPTIMISED), "deep");
    let report = explain(&shell.each_ref().map(String::as_str), 1);
    failures::assert_hard_case("deep", &report);
    assert_launched(&report, "illegal-address", "failures.cu", "<<<2, 64>>>({a, n");
}

fn agent_explains_a_childs_hang() {
    let shell = in_shell(&build("crash.cu", OPTIMISED), "hang");
    let report =
        explain(&[&["--timeout=6"][..], &shell.each_ref().map(String::as_str)].concat(), 1);
    failures::assert_explained("hang", &report);
}

fn agent_debugs_a_child() {
    let shell = in_shell(&build("relaunch.cu", DEBUG), "5");
    let commands = ["tbreak tick launch 3", "run", "print turn", "continue"];
    let run = batch(&shell.each_ref().map(String::as_str), &commands).expect_status(0);
    assert_eq!(run.value(), 3);
    assert_says(&run.stderr, "tidied");
}

fn agent_stores_its_log_beside_a_dump() {
    let folder = scratch().join("logged");
    let program = build("failures.cu", OPTIMISED);
    let live = explain(&["--unattended", "--dump-dir", text(&folder), &program, "hostptr"], 1);
    assert_launched(&live, "illegal-address", "failures.cu", "(b, host, 64)");
    assert_eq!(
        run(&["explain", "--json", "--core", text(&folder)]).one("explain")["launch"],
        live["launch"]
    );
}

fn agent_names_pytorchs_line() {
    for way in ["torch", "worker"] {
        let report = explain(&["--", "python3", text(&source("frameworks.py")), way], 1);
        assert_launched(&report, "assert", "frameworks.py", "# torch launches");
    }
}

fn agent_keeps_cupys_source() {
    let report = explain(&["--", "python3", text(&source("frameworks.py")), "cupy"], 1);
    assert_launched(&report, "illegal-address", "frameworks.py", "# cupy launches");
    assert_says(&report["text"], "// gathering");
    assert!(report["pointers"][0]["memory"] == "pool", "{report}");
}

//! Small programs with the bugs that people bring, run with no GPU. The comment at the top of each
//! has its right answer.

use crate::support::*;

const RELEASE: &str = "-g -O3 -lineinfo --extended-lambda";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        check_finds_the_bug_of_each_case,
        check_reaches_a_late_launch_and_a_late_thread,
        explain_names_the_cause_of_each_case,
        a_kernel_that_lost_its_body_is_noticed,
        lone_kernels_get_what_a_host_would_set_up,
    ]
}

/// Runs a subcommand on a release build, and returns its report.
fn report_on(subcommand: &str, file: &str, arguments: &str, status: i32) -> Value {
    let program = build(file, RELEASE);
    let words = ["--cpu", &program].into_iter().chain(arguments.split_whitespace());
    report(subcommand, &Vec::from_iter(words), status)
}

fn check_finds_the_bug_of_each_case() {
    for (file, arguments, what, text, words) in [
        ("stream_race.cu", "", "stream-race", "void consume", "launch 1 of produce"),
        ("stream_race.cu", "copy", "stream-race", "\"copy\"", "launch 1 of produce"),
        ("never_set.cu", "", "uninitialised", "y[i] =", "reads y[0]"),
        ("never_set.cu", "clean", "uninitialised", "y[i] =", "reads y[0]"),
        ("elements_for_bytes.cu", "", "out-of-bounds", "pos[i] +=", "[25]"),
        ("elements_for_bytes.cu", "copy", "uninitialised", "pos[i] +=", "vel[25]"),
        ("elements_for_bytes.cu", "swap", "api-error", "== \"swap\"", "cudaMemcpy"),
        ("absent_lanes.cu", "", "undefined-lane", "__shfl", "the block does not have"),
        ("absent_lanes.cu", "exit", "undefined-lane", "__shfl", "has exited"),
        ("refused_once.cu", "", "api-error", "pack<<<", "y is 75000"),
    ] {
        let report = report_on("check", file, arguments, 1);
        let finding = items(&report["findings"]).iter().find(|finding| finding["what"] == what);
        let finding = finding.unwrap_or_else(|| panic!("{file} {arguments}: {report}"));
        assert_eq!(finding["line"], line_of(file, text), "{file} {arguments}");
        assert_says(&finding["summary"], words);
    }
    report_on("check", "host_vtable.cu", "fixed", 0);
}

fn check_reaches_a_late_launch_and_a_late_thread() {
    let store = json!({"what": "out-of-bounds", "launch.number": 200, "nearest.element": 64 * 64});
    assert_has(&report_on("check", "sgemm.cu", "many 64 1", 1)["findings"][0], store);

    let stop = format!("break {} if in[me] < 0", location("one_of_a_million.cu", "out[me]"));
    let run = batch(&["--cpu", &build("one_of_a_million.cu", DEBUG)], &[&stop, "run", "print me"]);
    assert_eq!(run.expect_status(0).value(), 16384 * 64 - 100);
}

fn explain_names_the_cause_of_each_case() {
    for (file, text, words) in [
        ("captured_this.cu", "= level", "a pointer into the host's stack"),
        ("host_vtable.cu", "law->stress", "virtual functions for Elastic"),
    ] {
        let report = report_on("explain", file, "", 1);
        assert_has(&report, json!({"cause": "illegal-address", "line": line_of(file, text)}));
        assert_says(&report["notes"], words);
    }
    let report = report_on("explain", "stride_wraps.cu", "", 1);
    let wrapped = items(&report["origin"]).iter().filter(|step| step["wrapped"] == true);
    let lines = Vec::from_iter(wrapped.map(|step| &step["line"]));
    assert_eq!(json!(lines), json!([line_of("stride_wraps.cu", "row += blockDim")]));

    let commands = [&["break cudaMalloc", "run"][..], &["continue"; 6], &["explain"]].concat();
    let report = batch(&["--cpu", &build("lost.cu", RELEASE), "20"], &commands).one("explain");
    assert_has(&report, json!({"kernel": "late", "line": line_of("lost.cu", "assert(")}));
}

fn a_kernel_that_lost_its_body_is_noticed() {
    assert_says(&report_on("check", "empty_kernel.cu", "", 0)["notes"], "clip stores nothing");
    let report = check(&["--cpu", &build("empty_kernel.cu", DEBUG)], 1);
    let line = line_of("empty_kernel.cu", "return std::max");
    assert_has(&report["findings"][0], json!({"what": "fault", "line": line}));
}

fn lone_kernels_get_what_a_host_would_set_up() {
    let finish = |file: &str, words: &[&str], command: &str| {
        let path = source(file);
        let words = [&["kernel", "--json", "--cpu", text(&path)], words].concat();
        Run::of(&mut scripted(&words, &["continue", command]))
    };
    assert_eq!(finish("has_main.cu", &["twice", "--arg=count:32"], "print v[21]").value(), 42.0);
    let row = ["by_value", "--arg={4, zeros:32}"];
    assert_eq!(finish("arguments.cu", &row, "print r.cells[3] - r.cells[4]").value(), 1.0);
    let filter = ["filter", "--arg=count:32", "--symbol=taps={0.5, 2}"];
    assert_eq!(finish("arguments.cu", &filter, "print v[4]").value(), 10.0);
    assert_says(
        &finish("arguments.cu", &["staged", "--arg=count:32"], "explain").stdout,
        "--shared",
    );
}

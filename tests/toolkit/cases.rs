//! Small programs with the bugs that people bring, run with no GPU. The comment at the top of each
//! has its right answer.

use crate::support::cases::{RELEASE, assert_each_bug_is_found, report_on};
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        check_finds_the_bug_of_each_case,
        check_reaches_a_late_launch_and_a_late_thread,
        a_bad_address_has_its_origin,
        findings_are_written_as_sarif,
        explain_names_the_cause_of_each_case,
        a_kernel_that_lost_its_body_is_noticed,
        lone_kernels_get_what_a_host_would_set_up,
    ]
}

fn check_finds_the_bug_of_each_case() {
    assert_each_bug_is_found(&["check", "--cpu"]);
}

fn check_reaches_a_late_launch_and_a_late_thread() {
    let store = json!({"what": "out-of-bounds", "launch.number": 200, "nearest.element": 64 * 64});
    assert_has(&report_on(&["check", "--cpu"], "sgemm.cu", "many 64 1", 1)["findings"][0], store);

    let stop = format!("break {} if in[me] < 0", location("one_of_a_million.cu", "out[me]"));
    let run = batch(&["--cpu", &build("one_of_a_million.cu", DEBUG)], &[&stop, "run", "print me"]);
    assert_eq!(run.expect_status(0).value(), 16384 * 64 - 100);
}

fn a_bad_address_has_its_origin() {
    let report = report_on(&["check", "--cpu"], "stride_wraps.cu", "", 1);
    let wrapped = items(&report["findings"][0]["origin"]).iter().filter(|it| it["wrapped"] == true);
    let lines = Vec::from_iter(wrapped.map(|step| &step["line"]));
    assert_eq!(json!(lines), json!([line_of("stride_wraps.cu", "row += blockDim")]));
}

/// The names are those of the SARIF 2.1.0 standard, in which a bracket must be escaped.
fn findings_are_written_as_sarif() {
    let (path, program) = (scratch().join("findings.sarif"), build("stream_race.cu", RELEASE));
    let mut command = warpdbg();
    command.args(["check", "--cpu", "--json", "--sarif", text(&path), &program]);
    let report = Run::of(command.current_dir(root())).expect_status(1).one("check");
    let log: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let (result, finding) = (&log["runs"][0]["results"][0], &report["findings"][0]);
    assert_has(&log, json!({"version": "2.1.0", "runs.0.tool.driver.rules.0.id": "stream-race"}));
    let place = |line: &Value| {
        let file = json!({"uri": "tests/programs/stream_race.cu", "uriBaseId": "SRCROOT"});
        json!({"artifactLocation": file, "region": {"startLine": line}})
    };
    assert_eq!(result["locations"][0]["physicalLocation"], place(&finding["line"]));
    assert_eq!(result["relatedLocations"][0]["physicalLocation"], place(&finding["other"]["line"]));
    let escaped = finding["summary"].as_str().unwrap().replace('[', "\\[").replace(']', "\\]");
    assert_eq!(result["message"]["text"], escaped);
}

fn explain_names_the_cause_of_each_case() {
    for (file, text, words) in [
        ("captured_this.cu", "= level", "a pointer into the host's stack"),
        ("host_vtable.cu", "law->stress", "virtual functions for Elastic"),
    ] {
        let report = report_on(&["explain", "--cpu"], file, "", 1);
        assert_has(&report, json!({"cause": "illegal-address", "line": line_of(file, text)}));
        assert_says(&report["notes"], words);
    }
    let report = report_on(&["explain", "--cpu"], "stride_wraps.cu", "", 1);
    let wrapped = items(&report["origin"]).iter().filter(|step| step["wrapped"] == true);
    let lines = Vec::from_iter(wrapped.map(|step| &step["line"]));
    assert_eq!(json!(lines), json!([line_of("stride_wraps.cu", "row += blockDim")]));

    let commands = [&["break cudaMalloc", "run"][..], &["continue"; 6], &["explain"]].concat();
    let report = batch(&["--cpu", &build("lost.cu", RELEASE), "20"], &commands).one("explain");
    assert_has(&report, json!({"kernel": "late", "line": line_of("lost.cu", "assert(")}));
}

fn a_kernel_that_lost_its_body_is_noticed() {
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

//! Small programs with the bugs that people bring. The comment at the top of each has its right answer.

use super::*;

pub const RELEASE: &str = "-g -O3 -lineinfo --extended-lambda";

/// Each file and its arguments, with the right finding's kind, text on its line, and words of its summary.
const FINDINGS: [(&str, &str, &str, &str, &str); 10] = [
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
];

/// Runs a subcommand with these flags on a release build, and returns its report.
pub fn report_on(subcommand: &[&str], file: &str, arguments: &str, status: i32) -> Value {
    let program = build(file, RELEASE);
    let words =
        subcommand[1..].iter().copied().chain([&*program]).chain(arguments.split_whitespace());
    report(subcommand[0], &Vec::from_iter(words), status)
}

/// Holds `check`, with any flags, to each case's right answer.
pub fn assert_each_bug_is_found(check: &[&str]) {
    for (file, arguments, what, text, words) in FINDINGS {
        let report = report_on(check, file, arguments, 1);
        let finding = items(&report["findings"]).iter().find(|finding| finding["what"] == what);
        let finding = finding.unwrap_or_else(|| panic!("{file} {arguments}: {report}"));
        assert_eq!(finding["line"], line_of(file, text), "{file} {arguments}");
        assert_says(&finding["summary"], words);
    }
    report_on(check, "host_vtable.cu", "fixed", 0);
    assert_says(&report_on(check, "empty_kernel.cu", "", 0)["notes"], "clip stores nothing");
}

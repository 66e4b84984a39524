//! A fault is caught at its instruction, in its thread.

use crate::kernel;
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        an_overrun_of_one_element_names_its_buffer,
        each_kind_of_fault_has_its_line,
        a_fault_can_be_undone_and_saves_nothing,
        an_endless_kernel_obeys_the_timeout_and_the_keyboard,
    ]
}

fn mistake(flags: &str, words: &[&str], commands: &[&str]) -> Run {
    let program = build("mistakes.cu", flags);
    kernel(&[&[&program, words[0], "--arg=zeros:32"], &words[1..]].concat(), commands)
}

fn line(name: &str) -> u64 {
    line_of("mistakes.cu", &format!("// {name}"))
}

fn an_overrun_of_one_element_names_its_buffer() {
    for (shift, thread, element, words) in
        [("--arg=1", 31, 32, "past the end of in"), ("--arg=-1", 0, -1, "before the start of in")]
    {
        let launch = ["overrun", "--arg=zeros:32", shift];
        let report = mistake(DEBUG, &launch, &["continue"]).expect_status(1).one("explain");
        let nearest = json!({"name": "in", "offset": 4 * element, "element": element});
        assert_eq!(rows(&report["culprits"], "thread.0 nearest"), json!([[thread, nearest]]));
        assert_says(&report["notes"][0], words);
    }
}

fn each_kind_of_fault_has_its_line() {
    let cases: [(&[&str], &str, Value, &str); 7] = [
        (&["askew"], "misaligned-address", json!(0), "not aligned"),
        (&["spill"], "illegal-address", json!(30), "past the end of tile, which has 120 bytes"),
        (&["stale"], "illegal-address", json!(0), "read of 4 bytes"),
        (&["doubt"], "assert", json!(9), "Failed assertion"),
        (&["bottomless"], "stack-overflow", json!(0), "Stack overflow"),
        (&["stuck", "--block=64"], "hang", Value::Null, "none will ever move"),
        (&["sampled", "--arg=0"], "exception", json!(3), "does not support tex.1d"),
    ];
    for flags in [DEBUG, OPTIMISED, "-G -cubin", "-lineinfo -cubin"] {
        for (words, cause, thread, remark) in &cases {
            let report = mistake(flags, words, &["continue"]).expect_status(1).one("explain");
            let facts =
                json!([report["cause"], report["line"], report["culprits"][0]["thread"][0]]);
            assert_eq!(facts, json!([cause, line(words[0]), thread]), "{flags}: {report}");
            assert!(report.to_string().contains(remark), "{flags}: {report}");
        }
    }
}

fn a_fault_can_be_undone_and_saves_nothing() {
    let saved = scratch().join("never.npy");
    let words = ["overrun", "--arg=zeros:32", "--arg=1", &format!("--save=1={}", saved.display())];
    let commands = ["continue", "reverse-stepi", "stepi", "stepi", "continue"];
    let stops = mistake(DEBUG, &words, &commands).expect_status(1).list("stopped");
    assert_eq!(column(&stops, "reason"), json!(["breakpoint", "fault", "step", "fault"]));
    assert!(!saved.exists());
}

fn an_endless_kernel_obeys_the_timeout_and_the_keyboard() {
    let launch = ["endless", "--timeout=1", "--grid=100000"];
    let report = mistake(OPTIMISED, &launch, &["continue"]).expect_status(1).one("explain");
    assert_eq!((&report["cause"], &report["line"]), (&json!("hang"), &json!(line("endless"))));
    let program = build("mistakes.cu", DEBUG);
    let mut screen = Terminal::start(&["kernel", "--cpu", &program, "endless", "--arg=zeros:1"]);
    screen.shows("breakpoint 1").press("c").shows("running");
    screen.press("\x03").shows("interrupted").press("q");
    assert_eq!(screen.exit_status(), 0);
}

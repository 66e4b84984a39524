//! `check` on every launch of a program. What is expected is read off the programs' sources, or is
//! what they print without warpdbg.

use crate::support::cases::{assert_each_bug_is_found, report_on};
use crate::support::*;
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NEEDS;
        each_case_has_its_right_answer,
        a_pointer_to_the_host_or_a_wrapped_index_is_found,
        one_store_is_found_in_a_large_product_and_a_late_launch,
        a_finding_opens_in_the_debugger,
        a_session_goes_to_a_finding,
        correct_programs_print_the_same,
        kernels_print_when_the_program_waits,
        programs_that_fail_print_the_same,
        work_that_waits_for_other_work_ends,
        hazards_between_launches_are_found,
        children_are_checked,
        a_child_kernels_fault_is_a_finding,
        child_kernels_keep_their_order,
        a_kernel_without_ptx_is_no_all_clear,
        a_time_limit_ends_a_hung_kernel,
        checks_take_no_more_memory_than_the_program,
    ];
    all.extend(
        crate::trials![&[Need::Gpu, Need::Python("torch")]; libraries_alone_leave_nothing_open],
    );
    for flags in [OPTIMISED, DEBUG] {
        let name = format!("planted_bugs_are_found({flags})");
        all.push(trial(name, crate::NEEDS, || planted_bugs_are_found(flags)));
    }
    all
}

fn planted_bugs_are_found(flags: &str) {
    let program = build(planted::SOURCE, flags);
    // With -G, a pair of floats is loaded one by one, and so is not misaligned.
    let bugs = planted::bugs().into_iter().filter(|bug| flags != DEBUG || bug.name != "misaligned");
    let missed = bugs.filter_map(|bug| {
        let report = run(&["check", "--json", &program, &bug.name]).one("check");
        let is_found = rows(&report["findings"], "what line") == json!([[bug.what, bug.line]]);
        (!is_found).then(|| format!("{}: {report}\n", bug.name))
    });
    assert_eq!(String::from_iter(missed), "");
    assert_unchanged(&[&program, "none"], 0);
}

/// Demands that a check finds nothing, has this status, and leaves the program's output as it is.
#[track_caller]
fn assert_unchanged(program: &[&str], status: i32) -> Value {
    let bare = Run::of(Command::new(program[0]).args(&program[1..])).stdout;
    let checked = run(&[&["check", "--json", "--timeout=40", "--"], program].concat());
    assert_eq!(checked.stderr, bare, "{program:?}");
    let report = checked.one("check");
    assert_eq!(
        (&report["findings"], checked.status),
        (&json!([]), status),
        "{program:?}: {report}"
    );
    report
}

fn each_case_has_its_right_answer() {
    assert_each_bug_is_found(&["check"]);
}

fn a_pointer_to_the_host_or_a_wrapped_index_is_found() {
    for (file, text, words) in [
        ("captured_this.cu", "= level", "host"),
        ("host_vtable.cu", "law->stress", ""),
        ("stride_wraps.cu", "found +=", "overflows 32 bits"),
        ("lost.cu", "assert(", "ssert"),
    ] {
        let report = report_on(&["check"], file, if file == "lost.cu" { "20" } else { "" }, 1);
        assert_eq!(report["findings"][0]["line"], line_of(file, text), "{report}");
        assert_says(&report["findings"][0], words);
    }
}

fn one_store_is_found_in_a_large_product_and_a_late_launch() {
    for (arguments, launch, side) in [("big 4096 1", 1, 4096), ("many 512 1", 200, 512)] {
        let store = json!({"what": "out-of-bounds", "launch.number": launch, "nearest.element": side * side});
        assert_has(&report_on(&["check"], "sgemm.cu", arguments, 1)["findings"][0], store);
    }
    report_on(&["check"], "sgemm.cu", "many 512 0", 0);
}

fn a_finding_opens_in_the_debugger() {
    let program = build(planted::SOURCE, OPTIMISED);
    for (bug, block, thread) in
        [("write_past", 16383, 255), ("negative_root", 11111, 7), ("hole", 11111, 7)]
    {
        let printed = run(&["check", &program, bug]).expect_status(1).stdout;
        let (_, advice) = printed.split_once("To go to that moment: warpdbg ").expect(&printed);
        let words = shlex::split(advice.trim()).unwrap();
        let run = run(&[&["batch", "--json"], &as_strs(&words)[..]].concat());
        let stop = run
            .all("stopped")
            .pop()
            .unwrap_or_else(|| panic!("{advice}{}{}", run.stdout, run.stderr));
        assert_has(&stop, json!({"block.0": block, "thread.0": thread}));
    }
}

fn a_session_goes_to_a_finding() {
    let commands = ["check", "finding 1", "print i"];
    let run = batch(&[&build(planted::SOURCE, DEBUG), "late_launch"], &commands);
    assert_eq!(run.expect_status(1).value(), (1 << 22) - 1);
}

fn correct_programs_print_the_same() {
    let linked = format!("{OPTIMISED} -rdc=true {}", text(&source("linked_part.cu")));
    for (file, flags) in [
        ("cooperative.cu", OPTIMISED),
        ("textures.cu", "-O2"),
        ("libraries.cu", "-O2"),
        ("linked.cu", &linked),
        ("tour.cu", DEBUG),
        ("runtime.cu", DEBUG),
        ("runtime.cu", "-O3 -default-stream per-thread"),
    ] {
        let program = build(file, flags);
        let (bare, checked) =
            (Run::of(&mut Command::new(&program)), run(&["check", "--json", &program]));
        assert_eq!(checked.stderr, bare.stdout, "{file} {flags}");
        // Some make calls that are meant to fail.
        let findings = checked.one("check")["findings"].take();
        assert!(items(&findings).iter().all(|it| it["what"] == "api-error"), "{file}: {findings}");
    }
}

fn kernels_print_when_the_program_waits() {
    let report = assert_unchanged(&[&build("printing.cu", OPTIMISED)], 0);
    assert_says(&report["notes"], "the kernel's turn 3");
}

/// The calls of these programs are refused in every way.
fn programs_that_fail_print_the_same() {
    let checked = run(&["check", "--json", &build("errors.cu", "")]).expect_status(1).stderr;
    let expected = std::fs::read_to_string(source("errors.expected")).unwrap();
    let refusals = |printed: &str| printed.split_once("-- the rest").unwrap().1.to_owned();
    assert_eq!(refusals(&checked), refusals(&expected));
    // The last launch of this one faults, which ends it.
    let checked = run(&["check", &build("clusters.cu", ""), "all"]).expect_status(1).stderr;
    let expected = std::fs::read_to_string(source("clusters.expected")).unwrap();
    assert_says(checked, expected.split_once("leaves early").unwrap().0);
}

fn work_that_waits_for_other_work_ends() {
    let program = build("handshakes.cu", OPTIMISED);
    for mode in ["host", "query", "blocks", "server", "callback", "early", "atomics", "behind"] {
        let bare = Run::of(Command::new(&program).arg(mode)).stdout;
        let checked = run(&["check", "--json", "--timeout=20", &program, mode]);
        assert_eq!(
            (&checked.one("check")["findings"], checked.stderr),
            (&json!([]), bare),
            "{mode}"
        );
    }
}

fn hazards_between_launches_are_found() {
    let program = build("faulty.cu", "-g -G --extended-lambda");
    for (mode, what) in [
        ("streams", "stream-race"),
        ("copy", "stream-race"),
        ("halves", "stream-race"),
        ("graph", "stream-race"),
        ("unset", "uninitialised"),
        ("unset_result", "uninitialised"),
        ("ignored", "api-error"),
    ] {
        assert_eq!(
            column(&check(&[&program, mode], 1)["findings"], "what"),
            json!([what]),
            "{mode}"
        );
        check(&[&program, &format!("{mode}_fixed")], 0);
    }
}

fn children_are_checked() {
    let program = build(planted::SOURCE, OPTIMISED);
    let script = format!("{program} write_past & {program} no_barrier; wait");
    let report = check(&["--", "sh", "-c", &script], 1);
    let mut kernels =
        Vec::from_iter(items(&report["findings"]).iter().map(|it| it["kernel"].as_str()));
    kernels.sort();
    assert_eq!(kernels, [Some("no_barrier"), Some("write_past")]);
}

fn a_child_kernels_fault_is_a_finding() {
    let program = build("child_kernel.cu", &format!("{OPTIMISED} -rdc=true"));
    let checked = run(&["check", "--json", &program, "fault"]).expect_status(1);
    let line = line_of("child_kernel.cu", "marks");
    let store = json!({"what": "out-of-bounds", "kernel": "mark", "line": line});
    assert_has(&checked.one("check")["findings"][0], store);
    assert_unchanged(&[&program, "sound"], 4);
}

fn child_kernels_keep_their_order() {
    for flags in [OPTIMISED, DEBUG] {
        let program = build("families.cu", &format!("{flags} -rdc=true"));
        let report = assert_unchanged(&[&program, "tree"], 4);
        assert!(!report["unchecked"].to_string().contains("without checks"), "{report}");
        assert_says(&assert_unchanged(&[&program, "loop"], 4)["unchecked"], "in a loop");
        assert_says(&check(&[&program, "crowd"], 4)["unchecked"], "2048 that can be pending");
    }
}

fn a_kernel_without_ptx_is_no_all_clear() {
    let report = assert_unchanged(&[&build("tour.cu", "-arch=compute_90 -code=sm_90")], 4);
    assert_eq!(column(&report["unchecked"], "reason"), json!(["no-ptx"]));
}

fn a_time_limit_ends_a_hung_kernel() {
    let program = build("faulty.cu", "-g -G --extended-lambda");
    assert_says(&check(&["--timeout=3", &program, "hang"], 4)["unchecked"], "spin had not ended");
}

fn checks_take_no_more_memory_than_the_program() {
    let program = build("room.cu", OPTIMISED);
    let used = |printed: &str| printed.trim().parse::<u64>().expect(printed);
    let bare = used(&Run::of(Command::new(&program).arg("measure")).stdout);
    let checked = used(&run(&["check", &program, "measure"]).expect_status(0).stderr);
    assert!(checked <= 2 * bare + 16, "{checked} MiB against {bare}");
    for mode in ["fill_first", "fill_later"] {
        let report = assert_unchanged(&[&program, mode], 4);
        assert_eq!(report["unchecked"][0]["reason"], "too-large", "{mode}");
    }
}

fn libraries_alone_leave_nothing_open() {
    let report = assert_unchanged(&["python3", text(&source("frameworks.py")), "product"], 0);
    assert_eq!(report["unchecked"][0]["reason"], "library");
}

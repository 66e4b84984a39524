//! What a gdb user types, where it takes a build.

use crate::support::*;
use crate::{NVCC, kernel};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC; packed_fp8_prints_as_numbers, shared_arrays_need_no_debug_information, start_goes_to_a_lone_kernel, hits_that_were_all_ignored_are_said_so, breakpoints_are_named_by_ranges, a_source_is_found_beside_its_ptx]
}

fn at_end(flags: &str, commands: &[&str]) -> Run {
    let stop = format!("tbreak {} thread 3", location("layout.cu", "// last"));
    let words = [&*build("layout.cu", flags), "layout", "--shared=128", "--arg=zeros:32"];
    kernel(&words, &[&[&stop, "continue"], commands].concat())
}

fn packed_fp8_prints_as_numbers() {
    let four = plain(&at_end(DEBUG, &["print four"]).one("print")["variable"]);
    assert_eq!(json!([four["x"], four["y"], four["z"], four["w"]]), json!([3, -2, 0.5, 448]));
}

fn shared_arrays_need_no_debug_information() {
    layout::assert_printed(&at_end(OPTIMISED, &layout::PRINTS));
}

fn start_goes_to_a_lone_kernel() {
    let run = at_end(DEBUG, &["start"]);
    assert_eq!(run.one("stopped")["line"], run.all("stopped")[0]["line"]);
    assert_eq!(run.all("stopped").len(), 3);
}

/// Runs commands on the demo's kernel, whose 128 threads pass each line once.
fn in_demo(commands: &[&str]) -> Run {
    let ptx = source("demo.ptx");
    kernel(&[text(&ptx), "score", "--grid=4", "--arg=count:256", "--arg=zeros:128"], commands)
}

fn hits_that_were_all_ignored_are_said_so() {
    let run = |clauses: &str| {
        let stop = format!("break {} {clauses}", location("demo.cu", "int bucket"));
        in_demo(&[&stop, "continue"]).stdout
    };
    assert!(run("ignore 128").contains("threads that arrive together are one hit"));
    assert!(run("ignore 128 if me >= 0").contains("its ignore count, with 128 hits\""));
    assert!(!run("ignore 127 if me >= 0").contains("its ignore count"));
}

fn breakpoints_are_named_by_ranges() {
    let sets = ["break score"; 5];
    let changes = ["delete 4", "delete breakpoints 3-5", "disable 6-99", "breakpoints"];
    let left = in_demo(&[&sets[..], &changes].concat()).one("breakpoints");
    assert_eq!(rows(&left["breakpoints"], "number enabled"), json!([[2, true], [6, false]]));
    let listed = in_demo(&[&sets[..], &["info break 3"]].concat()).one("breakpoints");
    assert_eq!(column(&listed["breakpoints"], "number"), json!([3]));
    in_demo(&["delete 7-9"]).expect_error(2, "breakpoint 7");
}

fn a_source_is_found_beside_its_ptx() {
    let mut command = warpdbg();
    command.args(["kernel", "--cpu", "--arg=count:256", "--arg=zeros:128", "-e", "list"]);
    let run = succeed(command.arg(source("demo.ptx")).arg("score"));
    assert_says(&run.stdout, "double spread = ");
}

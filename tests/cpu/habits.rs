//! What a gdb user types, where it takes a build.

use crate::support::needs::{DEBUG, OPTIMISED, build};
use crate::support::{Run, layout, line_of, plain};
use crate::{NVCC, kernel};
use serde_json::json;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC; packed_fp8_prints_as_numbers, shared_arrays_need_no_debug_information, start_goes_to_a_lone_kernel, a_virtual_base_is_not_guessed]
}

fn at_end(flags: &str, commands: &[&str]) -> Run {
    let stop = format!("tbreak layout.cu:{} thread 3", line_of("layout.cu", "// last"));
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
    let found = at_end(DEBUG, &["start"]);
    assert_eq!(found.one("stopped")["line"], found.all("stopped")[0]["line"]);
    assert_eq!(found.all("stopped").len(), 3);
}

fn a_virtual_base_is_not_guessed() {
    let stop = format!("until {}", line_of("bases.cu", "// adds"));
    let words = [&*build("bases.cu", "-G -cubin"), "bases", "--arg=zeros:1"];
    kernel(&words, &[&stop, "print *(Base *)&own"]).expect_error(2, "virtual or repeated base");
}

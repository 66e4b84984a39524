//! Arrays that share a name or an address keep their own types. What is expected is read off
//! `namesakes.cu`.

use crate::kernel;
use crate::support::*;

/// A build that has only the machine code's debug information.
const CUBIN: &str = "-G -cubin";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        check_names_the_element_that_the_source_writes,
        check_gives_no_index_without_a_type,
        origin_names_the_element_that_the_source_reads,
        a_headers_shared_array_does_not_take_a_namesakes_type,
    ]
}

fn launch(name: &str, flags: &str, commands: &[&str]) -> Run {
    let words = ["--block=2", "--shared=256", "--arg=count:8", "--arg=zeros:8"];
    kernel(&[&[&*build("namesakes.cu", flags), name], &words[..]].concat(), commands)
}

fn expect_races(name: &str, flags: &str, places: &[&str]) {
    let report = launch(name, flags, &["check"]).expect_status(1).one("check");
    let summaries = items(&report["findings"]).iter().map(|finding| finding["summary"].as_str());
    let named = summaries.map(|summary| summary?.strip_prefix("Race on ")?.split(": ").next());
    assert_eq!(named.collect::<Option<Vec<_>>>().unwrap(), places, "{name} {flags}");
}

fn check_names_the_element_that_the_source_writes() {
    for flags in [DEBUG, CUBIN] {
        expect_races("callee", flags, &["tile[5][1]", "tile[1][3]"]);
        expect_races("blocks", flags, &["buf[3]", "buf[6]"]);
        expect_races("instances", flags, &["stage[2][3]"]);
        expect_races("mixed", flags, &["part[7]", "tile[3][1]"]);
    }
    for flags in [DEBUG, CUBIN, OPTIMISED] {
        expect_races("spaces", flags, &["table[1][3]", "table[5][1]"]);
        expect_races("shadowed", flags, &["counts[6]"]);
        expect_races("aliases", flags, &["ints[6]", "doubles[5]"]);
    }
}

fn check_gives_no_index_without_a_type() {
    expect_races("members", OPTIMISED, &["byte 28 of pairs"]);
    expect_races("callee", OPTIMISED, &["(part of tile)"; 2]);
}

fn origin_names_the_element_that_the_source_reads() {
    for (name, flags, places) in [
        ("spaces", DEBUG, &["table[1][3]", "table[5][1]"][..]),
        ("shadowed", DEBUG, &["counts[6]"]),
        ("instances", DEBUG, &["stage[2][3]"]),
        ("spaces", OPTIMISED, &["table[1][3]", "table[5][1]"]),
        ("members", DEBUG, &["pairs[3].value"]),
        ("members", OPTIMISED, &["byte 28 of pairs"]),
    ] {
        let report = launch(name, flags, &["origin out[0]"]).expect_status(0).one("origin");
        let told = column(&report["steps"], "text").to_string();
        assert!(places.iter().all(|place| told.contains(place)), "{name} {flags}: {told}");
    }
}

fn a_headers_shared_array_does_not_take_a_namesakes_type() {
    let (stop, typed) = ("until namesakes.h:5", "print shared::cells[1]");
    let cast = launch("included", OPTIMISED, &[stop, "print ((int *)&shared::cells)[1]"]);
    assert_eq!(cast.expect_status(0).value(), 8);
    let refused = launch("included", OPTIMISED, &[stop, typed]).expect_status(2);
    assert_says(&refused.stdout, "of unknown type");
    let typed_cells = launch("own_cells", OPTIMISED, &["next 2", typed]);
    assert_eq!(typed_cells.expect_status(0).value(), 1.0);
}

//! `check` judges races by PTX's memory model. What is expected is read off `memory_model.cu`.

use crate::NVCC;
use crate::checks::Samples;
use crate::support::*;

const KERNELS: Samples = Samples("memory_model.cu");

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        ordered_accesses_pass_without_a_remark,
        a_race_says_what_it_lacks,
        what_is_harmless_is_let_pass_with_its_reason,
    ]
}

/// Checks both builds of a kernel, and returns the report of each.
fn check(name: &str) -> [Value; 2] {
    [OPTIMISED, DEBUG].map(|flags| KERNELS.run(name, flags, &["check"]).one("check"))
}

/// Returns the place of a marked line, as a sentence gives it.
fn at(mark: &str) -> String {
    format!("memory_model.cu:{}", KERNELS.line(mark))
}

fn ordered_accesses_pass_without_a_remark() {
    let names = [
        "fenced_over",
        "system_fence",
        "lane_publishes",
        "relay",
        "many_flags",
        "rereads_its_ticket",
        "fenced_lock",
        "lanes_lock",
        "own_block_atomics",
        "relaxed_stores",
        "same_volatile",
        "fenced_in_block",
        "takes_turns",
    ];
    for (name, report) in names.iter().flat_map(|name| check(name).map(|report| (name, report))) {
        let verdict = json!([report["complete"], report["findings"], report["notes"]]);
        assert_eq!(verdict, json!([true, [], []]), "{name}");
    }
}

fn a_race_says_what_it_lacks() {
    const UNORDERED: &str = "Nothing orders the two.";
    const VOLATILE: &str = "and volatile does not.";
    const NO_RELEASE: &str = "but no fence before it releases the access.";
    const NO_ACQUIRE: &str = "but no fence or acquire follows its read at @.";
    let cases = [
        ("block_fence", "block fence", "The release at @ reaches only its own block."),
        ("cluster_fence", "cluster fence", "The release at @ reaches only its own cluster."),
        ("proxy_fence", "proxy fence", NO_RELEASE),
        ("no_acquire", "no acquire", NO_ACQUIRE),
        ("narrow_acquire", "narrow acquire", "The acquire at @ reaches only its own block."),
        ("never_waits", "not waited for", UNORDERED),
        (
            "other_flag_relaxed",
            "behind the other flag",
            &format!("at {} signals", at("only relaxed")),
        ),
        ("other_lane_acquires", "beside the waiter", UNORDERED),
        ("lane_publishes_early", "has not met", NO_RELEASE),
        ("first_does_not_acquire", "first unfenced", "no fence follows where it is taken at @."),
        ("first_acquires_narrowly", "first narrow", "The acquire at @ reaches only its own block."),
        ("last_does_not_release", "last unfenced", NO_RELEASE),
        ("block_atomics", "block atomic", "one is so only within its block."),
        ("one_block_atomic", "the narrow one", "one is so only within its block."),
        ("resets_and_counts", "reset late", VOLATILE),
        ("who_wins", "last one wins", VOLATILE),
        ("volatile_data", "either value", VOLATILE),
        ("next_serial", "may be stale", UNORDERED),
        ("exchanges_beside_a_store", "lost to the store", VOLATILE),
        ("reader_that_has_ended", "never released", ": block 0, thread "),
        ("shifts_from_registers", "read is in flight", NO_RELEASE),
        ("tests_what_was_not_released", "tested too early", "reaches only its own block."),
        ("early_maximum", "not the maximum yet", UNORDERED),
        ("reads_what_others_write", "may be either", UNORDERED),
        ("votes", "after a vote", "Only a shuffle or a vote"),
        ("relaxed_in_block", "relaxed wait", NO_ACQUIRE),
        ("one_lane_arrives", "awaited", NO_RELEASE),
        ("wrong_parity", "waited for nothing", UNORDERED),
        ("third_reader", "four readers", UNORDERED),
        ("third_lane", "read again", UNORDERED),
        ("reader_among_atomic_ones", "the plain one", UNORDERED),
        ("long_ago", "written long ago", "and block 0, thread 105 writes it"),
        ("one_of_a_vector", "whole vector", "thread 7 reads it at @, and thread 100 writes it"),
    ];
    for (name, mark, words) in cases {
        for report in check(name) {
            let found = rows(&report["findings"], "what line");
            assert_eq!(found, json!([["race", KERNELS.line(mark)]]), "{name}: {report}");
            assert_says(&report["findings"][0]["summary"], &words.replace('@', &at(mark)));
        }
    }
}

fn what_is_harmless_is_let_pass_with_its_reason() {
    let cases = [
        ("volatile_over", "past the cache", "goes past the cache"),
        ("last_block", "last block", "counts the finished blocks"),
        ("gives_up", "looks for the end", "is tested as a flag is"),
        ("tested_exchange", "set once", "makes the test again"),
        ("shifts_through_a_tile", "read is complete", "had used the value before"),
        ("tested_maximum", "tested again", "makes the test again"),
        ("reads_what_all_write", "all agree", "all write the same value"),
        ("shuffles_what_it_read", "after its shuffle", "makes it wait for that read"),
    ];
    for (name, mark, reason) in cases {
        for report in check(name) {
            assert_eq!(report["findings"], json!([]), "{name}");
            assert_says(&report["notes"], &format!("Let pass, at {}: ", at(mark)));
            assert_says(&report["notes"], reason);
        }
    }
}

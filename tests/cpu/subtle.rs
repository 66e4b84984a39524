//! `check` and its neighbours, on the kernels of `subtle.cu`. What is expected is read off the source.

use crate::NVCC;
use crate::checks::Samples;
use crate::support::*;

const SUBTLE: Samples = Samples("subtle.cu");

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        check_does_not_trust_a_lucky_order,
        check_follows_parts_of_words_and_registers,
        check_passes_the_look_alikes,
        places_are_named_by_their_declared_type,
        the_lane_that_changed_a_place_is_its_author,
        origin_ends_at_an_atomic,
    ]
}

fn check_does_not_trust_a_lucky_order() {
    let at = |block, thread, mark| SUBTLE.at(block, thread, mark);
    SUBTLE.expect_findings(&[
        ("early_total", "race", 1, at(3, 0, "total"), at(2, 0, "slot taken")),
        ("unheeded", "race", 1, at(3, 0, "unheeded"), at(0, 0, "part")),
        ("volatile_sum", "race", 2, at(0, 0, "volatile sum"), at(1, 0, "volatile sum")),
        ("reset_flag", "race", 1, at(0, 63, "lowered"), at(0, 127, "raised")),
    ]);
}

fn check_follows_parts_of_words_and_registers() {
    let (at, nobody) = (|block, thread, mark| SUBTLE.at(block, thread, mark), Samples::nobody);
    SUBTLE.expect_findings(&[
        ("odd_tail", "uninitialised", 4, at(0, 127, "odd tail"), at(0, 127, "tail used")),
        ("short_word", "uninitialised", 4, at(0, 31, "short word"), at(0, 31, "short word")),
        ("unmade_barrier", "uninitialised", 4, at(0, 0, "unmade"), at(0, 0, "unmade")),
        ("shuffled_pointer", "out-of-bounds", 4, at(0, 127, "shuffled"), nobody()),
        ("ragged_rows", "misaligned", 1, at(0, 0, "ragged"), nobody()),
    ]);
    // The optimiser puts a constant in its place.
    let unset = ("unset_sum", "uninitialised", 512, at(0, 0, "summed"), at(0, 0, "sum stored"));
    SUBTLE.expect_finding(DEBUG, &unset);
}

fn check_passes_the_look_alikes() {
    SUBTLE.expect_clean(&["shared_ticket", "half_of_a_word", "guarded_tail", "set_when_needed"]);
}

fn places_are_named_by_their_declared_type() {
    let cases = [
        ("unset_member", DEBUG, " points[50].id ".to_owned()),
        ("unset_member", OPTIMISED, format!(" byte {} of points ", 50 * 12 + 8)),
        ("next_row", DEBUG, " tile[8][0] ".to_owned()),
        ("next_row", OPTIMISED, " tile[8][0] ".to_owned()),
    ];
    for (name, flags, place) in cases {
        let report = SUBTLE.run(name, flags, &["check"]).one("check");
        assert_says(&report["findings"][0]["summary"], &place);
    }
    let run = SUBTLE.run("next_row", DEBUG, &["continue"]);
    assert_says(run.one("explain"), "thread 112 read tile[8][0],");
}

fn the_lane_that_changed_a_place_is_its_author() {
    for (element, thread) in [(0, 127), (1, 0), (2, 40)] {
        let run = SUBTLE.run("rivals", DEBUG, &[&format!("origin ((int *)out)[{element}]")]);
        let subject = run.one("origin")["subject"].as_str().unwrap().to_owned();
        assert!(subject.starts_with(&format!("Block 0, thread {thread} leaves")), "{subject}");
    }
    let hit = SUBTLE.run("rivals", DEBUG, &["watch -l ((int *)out)[0]", "continue"]).one("access");
    assert_eq!(
        json!([hit["writers"], hit["thread"][0], hit["line"], plain(&hit["new"])]),
        json!([32, 31, SUBTLE.line("all add"), 32 * 33 / 2])
    );
}

fn origin_ends_at_an_atomic() {
    let (line, total) = (SUBTLE.line("tallied"), 128 * 3);
    for (flags, out) in [(DEBUG, "out"), (OPTIMISED, "((float *)arg1)")] {
        let oldest = |element| {
            let run = SUBTLE.run("tallies", flags, &[&format!("origin {out}[{element}]")]);
            items(&run.one("origin")["steps"]).last().unwrap()["text"].clone()
        };
        assert_eq!(oldest(9), format!("total is {total} after an atomic on line {line}"));
        assert_eq!(oldest(0), "an atomic finds 0 in total");
    }
}

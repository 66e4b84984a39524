//! The device's heap, on the kernels of `heap.cu`. What is expected is read off the source.

use crate::NVCC;
use crate::checks::Samples;
use crate::support::*;

const HEAP: Samples = Samples("heap.cu");

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        check_finds_each_misuse_of_the_heap,
        check_passes_right_uses_of_the_heap,
        a_new_block_has_no_value,
    ]
}

fn check_finds_each_misuse_of_the_heap() {
    let at = |block, thread, mark| HEAP.at(block, thread, mark);
    let unset =
        |name, thread, mark| (name, "uninitialised", 4, at(0, thread, mark), at(0, thread, mark));
    HEAP.expect_findings(&[
        ("next_block", "out-of-bounds", 1, at(1, 200 - 128, "into the next"), Samples::nobody()),
        unset("never_set", 9, "never set"),
        unset("set_before_free", 0, "left over"),
        unset("never_zeroed", 3, "never zeroed"),
        ("dangling", "use-after-free", 4, at(0, 7, "dangling"), at(0, 7, "freed")),
        ("place_taken", "use-after-free", 4, at(0, 0, "another's now"), at(0, 0, "freed")),
        ("hasty_free", "race", 4 * 96, at(0, 0, "still in use"), at(0, 96, "freed")),
        ("printed", "uninitialised", 1, at(0, 100, "printed"), at(0, 100, "printed")),
    ]);
}

fn check_passes_right_uses_of_the_heap() {
    HEAP.expect_clean(&["recycled", "for_the_block", "linked"]);
}

fn a_new_block_has_no_value() {
    let place = format!("break heap.cu:{} block 0 thread 5", HEAP.line("never set"));
    let run = HEAP.run("never_set", DEBUG, &[&place, "continue", "print own[0]", "print own[1]"]);
    let [set, unset] = &run.all("print")[..] else { panic!("{}", run.stdout) };
    assert_eq!(set["variable"]["value"], 5.0);
    assert!(unset["variable"]["value"].is_null(), "{unset}");
}

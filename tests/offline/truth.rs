//! The proof that no wrong value is shown: GPU dumps against CPU runs of the same kernels.

use crate::compare;
use crate::compare::Tally;

fn sound_tally(with_sources: bool) -> Tally {
    let tally = compare::tally(&compare::warpdbg, with_sources);
    let none: [String; 0] = [];
    assert_eq!(tally.wrong, none);
    assert_eq!(tally.garbage, none);
    assert_eq!(tally.miscalled_unassigned, none);
    assert!(tally.pairs >= 10_000 && tally.unmarked > 0, "only {} pairs", tally.pairs);
    assert!(tally.share_of_assigned(tally.shown) >= 95.0, "{:#?}", tally.hidden);
    tally
}

#[test]
fn no_unmarked_value_is_wrong_and_few_are_in_doubt() {
    let tally = sound_tally(true);
    assert!(tally.share_of_assigned(tally.certain) >= 95.0);
}

#[test]
fn without_the_sources_each_stale_value_is_marked() {
    assert!(sound_tally(false).stale > 0, "the kernels have assignments that nvcc drops");
}

//! The proof that no wrong value is shown: GPU dumps against CPU runs of the same kernels.

mod answers;
mod compare;

#[test]
fn no_unmarked_value_is_wrong_and_few_are_hidden() {
    let tally = compare::tally(&compare::warpdbg, true);
    let none: [String; 0] = [];
    assert_eq!(tally.wrong, none);
    assert_eq!(tally.garbage, none);
    assert_eq!(tally.miscalled_unassigned, none);
    assert!(tally.pairs >= 10_000 && tally.unmarked > 0, "only {} pairs", tally.pairs);
    assert!(tally.share_of_assigned(tally.shown) >= 95.0, "{:#?}", tally.hidden);
    assert!(tally.share_of_assigned(tally.certain) >= 80.0);
}

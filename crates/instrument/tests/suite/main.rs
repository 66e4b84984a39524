//! Runs checked kernels on the interpreter, and holds them against its own checks of the originals.

mod children;
mod kernels;
mod machine;

use kernels::{Bug, random_kernel, with_body};
use machine::{BLOCKS, Outcome, run_checked, run_original};
use std::collections::BTreeSet;
use warpdbg_cuda::Usage;
use warpdbg_instrument::{ArgumentWord, Extent, Suspicion};
use warpdbg_interp::check::Problem;

const SEEDS: u64 = 40;

fn suspicions(outcome: &Outcome) -> BTreeSet<Suspicion> {
    outcome.suspects.iter().map(|(slot, _)| slot.suspicion).collect()
}

/// Runs a test with each seed, for arguments that are known before the launch and for unknown ones.
fn for_each_seed(test: impl Fn(u64, ArgumentWord)) {
    (0..SEEDS).for_each(|seed| {
        test(seed, [ArgumentWord::Pointer, ArgumentWord::Unknown][seed as usize % 2])
    });
}

#[test]
fn a_correct_kernel_gives_the_same_bits_and_no_suspect() {
    for_each_seed(|seed, arguments| {
        let (text, _) = random_kernel(seed, None);
        let ((findings, output), checked) = (run_original(&text), run_checked(&text, arguments));
        assert!(findings.is_empty(), "seed {seed}: {findings:?}");
        assert!(checked.suspects.is_empty(), "seed {seed}: {:?}", checked.suspects);
        assert!(checked.output == output, "seed {seed} gives another output:\n{text}");
        assert_eq!(BTreeSet::from_iter(&checked.kinds).len(), 1, "seed {seed}");
    });
}

#[test]
fn the_gpu_suspects_the_thread_that_the_interpreter_finds() {
    use Bug::*;
    for bug in [
        ReadPast,
        WritePast,
        IntoNeighbour,
        Misaligned,
        SharedPast,
        LocalPast,
        ReadUnset,
        AddToUnset,
        Nan,
        Overflow,
    ] {
        for_each_seed(|seed, arguments| {
            let (text, _) = random_kernel(seed, Some(bug));
            let ((findings, _), checked) = (run_original(&text), run_checked(&text, arguments));
            let first = findings.iter().min_by_key(|it| it.primary.time).expect("the bug is found");
            let expected = match &first.problem {
                Problem::OutOfBounds(..) | Problem::Misaligned(..) => Suspicion::BadAccess,
                Problem::Unwritten(_) => Suspicion::Unset,
                Problem::NotFinite { value, .. } if value.is_nan() => Suspicion::Nan,
                Problem::NotFinite { .. } => Suspicion::Infinity,
                other => panic!("{bug:?}, seed {seed}: {other:?}"),
            };
            let found = checked.suspects.iter().find(|(slot, _)| slot.suspicion == expected);
            let (slot, suspect) =
                found.unwrap_or_else(|| panic!("{bug:?}, seed {seed}: {:?}", checked.suspects));
            assert_eq!(
                (suspect.block, suspect.rank),
                (first.primary.thread.block, first.primary.thread.rank),
                "{bug:?}, seed {seed}"
            );
            if matches!(expected, Suspicion::BadAccess | Suspicion::Unset) {
                assert!(
                    slot.check.members.iter().any(|it| it.statement == first.primary.stack[0]),
                    "{bug:?}, seed {seed}"
                );
            }
            assert!(checked.is_input_intact, "{bug:?}, seed {seed}");
        });
    }
}

#[test]
fn a_race_between_blocks_names_both() {
    for bug in [Bug::WriteForeign, Bug::ReadForeign, Bug::AtomicOnForeign] {
        for_each_seed(|seed, arguments| {
            let (text, _) = random_kernel(seed, Some(bug));
            let ((findings, _), checked) = (run_original(&text), run_checked(&text, arguments));
            let race = findings
                .iter()
                .find(|it| matches!(it.problem, Problem::Race(..)))
                .expect("the race is found");
            let sides = [&race.primary].into_iter().chain(&race.other);
            assert!(suspicions(&checked).contains(&Suspicion::OtherBlock), "{bug:?}, seed {seed}");
            let rivals =
                checked.suspects.iter().filter(|(slot, _)| slot.suspicion == Suspicion::OtherBlock);
            let named = rivals.flat_map(|(_, suspect)| [suspect.block, suspect.detail.into()]);
            assert_eq!(
                BTreeSet::from_iter(named),
                sides.map(|it| it.thread.block).collect(),
                "{bug:?}, seed {seed}"
            );
        });
    }
}

#[test]
fn the_block_with_a_shared_race_is_of_its_own_kind() {
    for_each_seed(|seed, arguments| {
        let (text, culprit) = random_kernel(seed, Some(Bug::SharedCollision));
        let ((findings, _), Outcome { kinds, .. }) =
            (run_original(&text), run_checked(&text, arguments));
        assert!(findings.iter().any(|it| matches!(it.problem, Problem::Race(..))), "seed {seed}");
        let alone = (0..BLOCKS as usize)
            .filter(|block| kinds.iter().filter(|it| **it == kinds[*block]).count() == 1);
        assert_eq!(Vec::from_iter(alone), [culprit.block as usize], "seed {seed}");
    });
}

#[test]
fn extents_are_the_first_and_the_last_byte() {
    let text = kernels::with_body(
        "ld.global.f32 %value, [%in_cell+40]; st.global.f32 [%out_cell+8], %value;",
    );
    let bytes = u64::from(4 * BLOCKS * machine::THREADS);
    for arguments in [ArgumentWord::Pointer, ArgumentWord::Unknown] {
        let expected = [
            Extent { usage: Usage::READ, offsets: 40..bytes + 40, is_dense: false },
            Extent {
                usage: Usage::WRITE,
                offsets: 8..bytes + 8,
                is_dense: arguments == ArgumentWord::Pointer,
            },
        ];
        assert_eq!(run_checked(&text, arguments).extents, expected);
    }
}

#[test]
fn a_loop_that_only_a_fault_would_end_is_ended() {
    let body = "AGAIN: add.s64 %in_cell, %in_cell, 1048576; ld.global.u32 %place, [%in_cell];
        setp.eq.u32 %is_odd, %place, 0; @%is_odd bra AGAIN;";
    for arguments in [ArgumentWord::Pointer, ArgumentWord::Unknown] {
        let suspects = run_checked(&with_body(body), arguments).suspects;
        let found = suspects.iter().map(|(slot, suspect)| (slot.suspicion, suspect.rank));
        assert_eq!(Vec::from_iter(found), [(Suspicion::BadAccess, 0)]);
    }
}

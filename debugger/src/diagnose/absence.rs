//! The blocks that a hang waits for, and that are not on the GPU.

use crate::coordinates::{Dim3, Grid};
use crate::report::{WaitKind, Waiters};
use crate::target::Machine;
use std::collections::HashSet;

/// In words, why they are not there.
pub(super) enum Absence {
    Shown(String),
    Possible(String),
}

impl Absence {
    /// Whether the resident blocks wait for others, which have ended or cannot start.
    /// `all_poll` says that each of them has a thread that polls.
    pub fn find(
        machine: &dyn Machine,
        blocks: &HashSet<(Grid, Dim3)>,
        waits: &[Waiters],
        all_poll: bool,
    ) -> Option<Self> {
        let (grid, resident) = (blocks.iter().next()?.0, blocks.len() as u64);
        let all = Some(grid.blocks.volume())
            .filter(|&all| all > resident && blocks.iter().all(|(own, _)| *own == grid))?;
        // A recording and the interpreter have none, and hold only some of the blocks.
        let multiprocessors =
            machine.multiprocessors(grid.device).filter(|_| machine.knows_size_of(grid))?;
        let rest = format!("{} of the {all} blocks", all - resident);
        let is_missing = |index: &u64| !blocks.contains(&(grid, grid.blocks.unravel(*index)));
        let first_missing = (0..all).find(is_missing)?;
        // A grid has a barrier only if it was launched with room for all its blocks.
        if waits.iter().any(|own| own.what == WaitKind::GridBarrier) {
            let first = grid.blocks.unravel(first_missing).brief();
            return Some(Self::Shown(match all - resident {
                1 => format!("block {first} has ended, and the others wait for it"),
                _ => format!(
                    "{rest} have ended, block {first} among them, and the others wait for them"
                ),
            }));
        }
        all_poll.then_some(())?;
        let counts_them = |own: &Waiters| {
            own.polled.as_ref().and_then(|own| own.value.as_ref()?.as_integer())
                == Some(resident.into())
        };
        // Otherwise the last blocks may as well have returned early.
        let fills_the_gpu = resident.is_multiple_of(multiprocessors.into());
        let (are_first, are_counted) = (first_missing == resident, waits.iter().any(counts_them));
        if are_first && are_counted && fills_the_gpu {
            let words = format!(
                "{rest} cannot start, since the {resident} that fill the GPU wait for them"
            );
            return Some(Self::Shown(words));
        }
        let words =
            "They have ended, or cannot start until others do, so a wait for them will not end";
        (are_first || are_counted)
            .then(|| Self::Possible(format!("Not on the GPU: {rest}. {words}.")))
    }
}

//! The blocks that a hang waits for, and that are not on the GPU.

use crate::occupancy::{Footprint, Resource};
use std::collections::HashSet;
use warpdbg_cuda::{Dim3, Grid};
use warpdbg_report::{Note, WaitKind, Waiters};
use warpdbg_target::{Lane, Machine};

/// Why some blocks are not on the GPU: a clause for the summary, or a guess for a note.
pub(crate) enum MissingBlocks {
    Certain(String),
    Possible(Note),
}

/// The blocks that are on the GPU.
pub(crate) struct ResidentBlocks<'a> {
    pub blocks: &'a HashSet<(Grid, Dim3)>,
    pub waits: &'a [Waiters],
    /// Any thread of these blocks.
    pub lead: Lane,
    /// Whether each block has a thread that polls.
    pub all_poll: bool,
    /// Whether an earlier snapshot had just these blocks.
    pub have_stayed: bool,
}

fn polled_number(waiters: &Waiters) -> Option<i128> {
    waiters.polled.as_ref()?.value.as_ref()?.as_integer()
}

impl ResidentBlocks<'_> {
    /// Returns whether these blocks wait for others, which have ended or cannot start.
    pub fn missing_blocks(&self, machine: &dyn Machine) -> Option<MissingBlocks> {
        let (grid, resident) = (self.lead.thread.grid, self.blocks.len() as u64);
        let meet = self.waits.iter().any(|it| it.what == WaitKind::GridBarrier);
        let all = grid.blocks.volume();
        let is_one_grid = self.blocks.iter().all(|(other, _)| *other == grid);
        ((meet || self.all_poll) && all > resident && is_one_grid && machine.knows_size_of(grid))
            .then_some(())?;
        // A recording and the interpreter have none, and hold only some of the blocks.
        let multiprocessors = machine.multiprocessors(grid.device)?;
        let rest = format!("{} of the {all} blocks", all - resident);
        let is_missing = |index: &u64| !self.blocks.contains(&(grid, grid.blocks.unravel(*index)));
        let first_missing = (0..all).find(is_missing)?;
        // A grid has a barrier only if it was launched with room for all its blocks.
        if meet {
            let first = grid.blocks.unravel(first_missing).brief();
            let (ended, them) = match all - resident {
                1 => (format!("block {first} has ended"), "it"),
                _ => (format!("{rest} have ended, block {first} among them"), "them"),
            };
            // In one look, the others may be about to leave a last barrier.
            return Some(MissingBlocks::Certain(match self.have_stayed {
                true => format!("{ended}, and the others wait for {them}"),
                false => ended,
            }));
        }
        let are_first = first_missing == resident;
        let are_counted = self.waits.iter().any(|it| polled_number(it) == Some(resident.into()));
        // With room to spare, the last blocks may as well have returned early.
        if are_first
            && are_counted
            && let Some(resource) = self.exhausted(machine, multiprocessors)
        {
            return Some(MissingBlocks::Certain(format!(
                "{rest} cannot start, since the {resident} that fill the GPU's {resource} wait for them"
            )));
        }
        let note = Note::MissingBlocks { missing: all - resident, total: all };
        (are_first || are_counted).then_some(MissingBlocks::Possible(note))
    }

    /// Returns the resource that even the emptiest SM lacks for another block.
    fn exhausted(&self, machine: &dyn Machine, multiprocessors: u32) -> Option<Resource> {
        let (thread, resident) = (self.lead.thread, self.blocks.len() as u64);
        let each = resident.checked_div(multiprocessors.into())?;
        let block = Footprint {
            threads: thread.grid.threads.volume(),
            registers: machine.state(thread).map_or(0, |state| state.registers.words.len() as u64),
            shared_bytes: machine.shared_size(thread).unwrap_or(0),
        };
        block.exhausts(machine.image_at(self.lead.pc)?.module.arch().0, each)
    }
}

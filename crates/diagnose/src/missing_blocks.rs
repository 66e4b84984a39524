//! The blocks that a hang waits for, and that are not on the GPU.

use crate::occupancy::{Footprint, Resource};
use std::collections::HashSet;
use warpdbg_cuda::{Dim3, Grid};
use warpdbg_report::{Note, WaitKind, Waiters};
use warpdbg_target::{Lane, Machine};

/// In words, why they are not there.
pub(crate) enum MissingBlocks {
    Certain(String),
    Possible(Note),
}

/// The blocks that are on the GPU.
pub(crate) struct ResidentBlocks<'a> {
    pub blocks: &'a HashSet<(Grid, Dim3)>,
    pub waits: &'a [Waiters],
    /// Any of their threads.
    pub lead: Lane,
    /// Each of them has a thread that polls.
    pub all_poll: bool,
    /// An earlier look found just these.
    pub have_stayed: bool,
}

fn polled_number(waiters: &Waiters) -> Option<i128> {
    waiters.polled.as_ref()?.value.as_ref()?.as_integer()
}

impl ResidentBlocks<'_> {
    /// Whether they wait for others, which have ended or cannot start.
    pub fn missing_blocks(&self, machine: &dyn Machine) -> Option<MissingBlocks> {
        let (grid, resident) = (self.lead.thread.grid, self.blocks.len() as u64);
        let meet = self.waits.iter().any(|own| own.what == WaitKind::GridBarrier);
        let all = Some(grid.blocks.volume()).filter(|&all| {
            (meet || self.all_poll)
                && all > resident
                && self.blocks.iter().all(|(own, _)| *own == grid)
                && machine.knows_size_of(grid)
        })?;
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
        let are_counted = self.waits.iter().any(|own| polled_number(own) == Some(resident.into()));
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

    /// What even the emptiest SM lacks for another block.
    fn exhausted(&self, machine: &dyn Machine, multiprocessors: u32) -> Option<Resource> {
        let (thread, resident) = (self.lead.thread, self.blocks.len() as u64);
        let each = resident.checked_div(multiprocessors.into())?;
        let block = Footprint {
            threads: thread.grid.threads.volume(),
            registers: machine.state(thread).map_or(0, |own| own.registers.words.len() as u64),
            shared_bytes: machine.shared_size(thread).unwrap_or(0),
        };
        block.exhausts(machine.image_at(self.lead.pc)?.module.arch().0, each)
    }
}

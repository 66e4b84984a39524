//! The blocks that a hang waits for, and that are not on the GPU.

use super::occupancy::{Footprint, Resource};
use super::{HangSnapshot, WaitGroup};
use warpdbg_report::{Note, WaitKind, Waiters};
use warpdbg_target::Machine;

/// Why some blocks are not on the GPU: a clause for the summary, or a guess for a note.
pub(super) enum Missing {
    Certain(String),
    Possible(Box<Note>),
}

impl HangSnapshot {
    /// Returns whether these blocks wait for others, which have ended or cannot start.
    /// `have_stayed` says that an earlier snapshot had just these blocks.
    pub(super) fn missing(&self, machine: &dyn Machine, have_stayed: bool) -> Option<Missing> {
        let (grid, resident) = (self.cause().lead.thread.grid, self.blocks.len() as u64);
        let meet = self.waits.iter().any(|it| it.what == WaitKind::GridBarrier);
        let all = grid.blocks.volume();
        let is_one_grid = self.blocks.iter().all(|(other, _)| *other == grid);
        let polls = |group: &WaitGroup| group.state.kind == WaitKind::Poll;
        let all_wait = meet || self.kinds_of_block.iter().all(|groups| groups.iter().any(polls));
        if !(all_wait && all > resident && is_one_grid && machine.knows_size_of(grid)) {
            return None;
        }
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
            return Some(Missing::Certain(match have_stayed {
                true => format!("{ended}, and the others wait for {them}"),
                false => ended,
            }));
        }
        let are_first = first_missing == resident;
        let number = |waiters: &Waiters| waiters.polled.as_ref()?.value.as_ref()?.as_integer();
        let are_counted = self.waits.iter().any(|it| number(it) == Some(resident.into()));
        // With room to spare, the last blocks may as well have returned early.
        let is_full = || self.exhausted(machine, multiprocessors);
        if let Some(resource) = (are_first && are_counted).then(is_full).flatten() {
            return Some(Missing::Certain(format!(
                "{rest} cannot start, since the {resident} that fill the GPU's {resource} wait for them"
            )));
        }
        let note = Note::MissingBlocks { missing: all - resident, total: all };
        (are_first || are_counted).then_some(Missing::Possible(note.into()))
    }

    /// Returns the resource that even the emptiest SM lacks for another block.
    fn exhausted(&self, machine: &dyn Machine, multiprocessors: u32) -> Option<Resource> {
        let (thread, resident) = (self.cause().lead.thread, self.blocks.len() as u64);
        let each = resident.checked_div(multiprocessors.into())?;
        let block = Footprint {
            threads: thread.grid.threads.volume(),
            registers: machine.state(thread).map_or(0, |state| state.registers.words.len() as u64),
            shared_bytes: machine.shared_size(thread).unwrap_or(0),
        };
        block.exhausts(machine.image_at(self.cause().lead.pc)?.module.arch().0, each)
    }
}

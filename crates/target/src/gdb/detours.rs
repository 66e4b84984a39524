//! The guards that a process has in its code. None is ever taken out: it is switched off, and then
//! leads every warp to its breakpoint's address.

use crate::{GuardId, GuardRoom};
use std::collections::HashMap;
use std::ops::Range;
use warpdbg_agent::protocol::guards::MAX_GUARDS;
use warpdbg_cuda::Pc;
use warpdbg_guard::Detour;

/// The guards in one process's code, and the stores that install them.
pub struct Detours {
    /// The address of the agent's memory for guards.
    pub area: u64,
    pub spare: Range<Pc>,
    /// The address of the switches in the GPU's memory, a word for each guard.
    switches: u64,
    all: Vec<Detour>,
    /// What we have put in place of the program's instructions.
    patched: HashMap<Pc, u128>,
    /// The stores that the agent has yet to make, in its format.
    stores: Vec<u8>,
}

impl Detours {
    pub fn new(area: u64, spare: Range<Pc>, switches: u64) -> Self {
        let (all, patched, stores) = Default::default();
        Self { area, spare, switches, all, patched, stores }
    }

    pub fn room(&self) -> GuardRoom {
        let start = self.all.last().map_or(self.spare.start, Detour::end);
        GuardRoom { start, switch: self.switch(self.all.len()) }
    }

    pub fn switch(&self, index: usize) -> u64 {
        self.switches + 4 * index as u64
    }

    /// Adds a guard that was built for [`Self::room`]. Returns `None` if it does not fit.
    pub fn add(&mut self, detour: Detour) -> Option<GuardId> {
        if self.all.len() == MAX_GUARDS || detour.end() > self.spare.end {
            return None;
        }
        for (at, &word) in (detour.start.0..).step_by(size_of::<u128>()).zip(&detour.code) {
            self.store(Pc(at), None, word);
        }
        for patch in &detour.patches {
            // If anything else is there, such as a breakpoint, the code stays as it is.
            let present =
                self.patched.insert(patch.at, patch.replacement).unwrap_or(patch.original);
            self.store(patch.at, Some(present), patch.replacement);
        }
        self.all.push(detour);
        Some(GuardId(self.all.len() - 1))
    }

    fn store(&mut self, at: Pc, expected: Option<u128>, word: u128) {
        self.stores.extend([at.0, expected.is_some().into()].map(u64::to_le_bytes).as_flattened());
        self.stores.extend([expected.unwrap_or(0), word].map(u128::to_le_bytes).as_flattened());
    }

    /// Returns the stores that the agent has not been asked for yet.
    pub(crate) fn take_stores(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.stores)
    }

    /// Returns for each guard whether it is on. A wanted one is, unless something else must stop at
    /// its site.
    pub fn switches(&self, wanted: &[GuardId], is_shared: impl Fn(Pc) -> bool) -> Vec<bool> {
        let is_on = |(index, detour): (usize, &Detour)| {
            wanted.contains(&GuardId(index)) && !is_shared(detour.site)
        };
        self.all.iter().enumerate().map(is_on).collect()
    }

    /// Returns where a thread at `pc` stands in the original code. `None` outside any guard.
    pub fn origin(&self, pc: Pc) -> Option<Pc> {
        self.all.iter().find_map(|detour| detour.origin(pc))
    }

    pub fn patches(&self) -> impl Iterator<Item = Pc> {
        self.patched.keys().copied()
    }
}

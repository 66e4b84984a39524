//! Lays a guard out, and leads the paths to its breakpoint through it.
//!
//! ```text
//! in the function          in spare memory
//! before: BRA entry        entry: the instruction that was at `before`
//! site:   the breakpoint          the test
//! after:  …                       if it holds in any lane: BRA site
//!                                 a copy of the instruction at `site`
//!                                 BRA after
//! ```

use crate::emit::{Emitter, Exit};
use crate::{Filter, TraceOutput};
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc};
use warpdbg_dwarf::Function;
use warpdbg_sass::Control;
use warpdbg_sass::encode::{self, Word};

/// Why an instruction cannot have a guard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum GuardError {
    #[error("its instruction cannot be moved")]
    Immovable,
    #[error("lanes wait for each other at its instruction")]
    Gathering,
    #[error("it starts a function, or follows an instruction that cannot be moved")]
    NoEntry,
    #[error("too few registers are free there")]
    NoRegisters,
}

/// One instruction of the program that is to be replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Patch {
    pub at: Pc,
    pub original: u128,
    pub replacement: u128,
}

/// A guard's code, and the patches that lead the program through it.
#[derive(Debug, Clone)]
pub struct Detour {
    /// The breakpoint's address.
    pub site: Pc,
    /// Where `code` must be put.
    pub start: Pc,
    pub code: Vec<u128>,
    pub patches: Vec<Patch>,
    /// Whether the guard has all of the filter, and every path to the breakpoint leads through it.
    pub is_whole: bool,
    /// For each instruction, where the thread would stand without the guard.
    origins: Vec<Pc>,
}

impl Detour {
    /// Builds a guard for the sm_90 instruction at `site`, to be placed at `start`.
    ///
    /// A warp comes to the breakpoint if the filter passes in any of its lanes, or while the word at
    /// the address `switch` is 0. With `trace`, a warp that passes writes a record instead, and
    /// comes only if the buffer is full. The parts of the filter for which there are too few free
    /// registers are left out, and [`Self::is_whole`] is then false.
    pub fn build(
        function: &Function,
        site: Pc,
        filter: &Filter,
        start: Pc,
        switch: u64,
        trace: Option<TraceOutput<'_>>,
    ) -> Result<Self, GuardError> {
        let (code, offset) = (&function.code, function.offset(site));
        let can_move = |at: u32| {
            code.at(at).is_some_and(|found| found.is_movable())
                && !function.is_relocated(at)
                && !code.is_in_collective(at)
        };
        // Lanes that waited at a copy would not go on together with those at the original.
        if code.at(offset).is_some_and(|found| found.gathers_lanes()) {
            return Err(GuardError::Gathering);
        }
        if !can_move(offset) {
            return Err(GuardError::Immovable);
        }
        let mut entries = Vec::from_iter(code.predecessors(offset).iter().copied());
        entries.dedup();
        let entry_count = entries.len();
        entries.retain(|&at| at != offset && can_move(at));
        if entries.is_empty() {
            return Err(GuardError::NoEntry);
        }
        let mut emitter = Emitter::new(&function.scratch_registers(offset));
        let emitted = match trace {
            Some(trace) => emitter.record(filter, switch, trace),
            None => emitter.filter(filter, switch),
        };
        emitted.ok_or(GuardError::NoRegisters)?;

        let is_whole = emitter.is_whole && entries.len() == entry_count;
        let (code, patches, origins) = Default::default();
        let mut detour = Self { site, start, code, patches, is_whole, origins };
        // This pause gives the slowest result that has no scoreboard the time to arrive.
        detour.push(site, encode::nop());
        let first = detour.end();
        let pc_of = |index: usize| Pc(first.0 + u64::from(INSTRUCTION_BYTES) * index as u64);
        for &(index, exit) in &emitter.exits {
            let to = match exit {
                Exit::Breakpoint => site,
                Exit::Onward => pc_of(emitter.code.len()),
            };
            emitter.code[index] = emitter.code[index].retargeted(pc_of(index), to);
        }
        emitter.code.into_iter().for_each(|word| detour.push(site, word));
        detour.displace(function, offset);
        for from in entries {
            let (at, entry) = (function.pc(from), detour.end());
            let original = detour.displace(function, from);
            detour.patches.push(Patch { at, original, replacement: encode::branch(at, entry).0 });
        }
        Ok(detour)
    }

    /// Returns the address after the detour's last instruction.
    pub fn end(&self) -> Pc {
        Pc(self.start.0 + u64::from(INSTRUCTION_BYTES) * self.code.len() as u64)
    }

    /// Maps a `pc` inside this detour to the address that it stands for in the original code.
    pub fn origin(&self, pc: Pc) -> Option<Pc> {
        let index = pc.0.checked_sub(self.start.0)? / u64::from(INSTRUCTION_BYTES);
        self.origins.get(usize::try_from(index).ok()?).copied()
    }

    fn push(&mut self, origin: Pc, word: Word) {
        self.code.push(word.0);
        self.origins.push(origin);
    }

    /// Appends a copy of an instruction and a branch to its successor. Returns the original word.
    fn displace(&mut self, function: &Function, offset: u32) -> u128 {
        let Some(instruction) = function.code.at(offset) else { return 0 };
        let (site, start) = (self.site, self.start);
        let guarded = |to: Pc| if to == site { start } else { to };
        let mut copy = Word(instruction.word).with_longest_stall();
        if let Control::Jump { target, .. } = instruction.control(offset) {
            copy = copy.retargeted(self.end(), guarded(function.pc(target)));
        }
        self.push(function.pc(offset), copy);
        let next = function.pc(offset + INSTRUCTION_BYTES);
        self.push(next, encode::branch(self.end(), guarded(next)));
        instruction.word
    }
}

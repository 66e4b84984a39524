//! A function's instructions as a control-flow graph.

use crate::{Control, Instruction, Opcode};
use std::collections::{HashMap, HashSet};
use warpdbg_cuda::{Arch, INSTRUCTION_BYTES, Place, Register};

/// A function's instructions and the edges between them.
#[derive(Debug, Clone)]
pub struct Code {
    instructions: Vec<Instruction>,
    predecessors: Vec<Vec<u32>>,
    /// The targets of indirect jumps.
    jump_tables: HashMap<u32, Vec<u32>>,
    /// Whether the target of every jump is known.
    pub edges_known: bool,
}

/// An exchange of two registers by `a ^= b; b ^= a; a ^= b`, which needs no third register.
#[derive(Debug, Clone, Copy)]
pub struct Swap {
    pub start: u32,
    pub registers: [Place; 2],
}

impl Swap {
    /// Returns the swap's other register, if `place` is one of its two.
    pub fn partner(self, place: Place) -> Option<Place> {
        Some(self.registers[1 - self.registers.iter().position(|&register| register == place)?])
    }

    /// Returns the offset of the instruction that gives `place` its new value.
    pub fn last_write(self, place: Place) -> u32 {
        self.start + INSTRUCTION_BYTES * if place == self.registers[0] { 2 } else { 1 }
    }

    /// Returns which place held, before the swap, what `place` holds after the step at `offset`.
    pub fn source(self, offset: u32, place: Place) -> Option<Place> {
        match (index(offset - self.start), place == self.registers[0]) {
            (0, false) => Some(place),
            (0 | 1, true) => None,
            _ => self.partner(place),
        }
    }
}

impl Code {
    /// Decodes a function's machine code. `jump_tables` has the targets of each indirect jump.
    pub fn decode(bytes: &[u8], arch: Arch, jump_tables: HashMap<u32, Vec<u32>>) -> Self {
        let words = bytes.as_chunks().0.iter().map(|word| u128::from_le_bytes(*word));
        let code = Self::new(words.map(|word| Instruction::new(word, arch)).collect(), jump_tables);
        Self { edges_known: code.edges_known && arch >= Arch::SM_70, ..code }
    }

    /// Finds the edges between instructions. `jump_tables` has the targets of each indirect jump.
    pub fn new(instructions: Vec<Instruction>, jump_tables: HashMap<u32, Vec<u32>>) -> Self {
        let (mut predecessors, mut edges_known) = (vec![Vec::new(); instructions.len()], true);
        let code = Self { instructions, predecessors: Vec::new(), jump_tables, edges_known };
        for (offset, instruction) in code.iter() {
            edges_known &= match instruction.control(offset) {
                Control::IndirectJump => code.jump_tables.contains_key(&offset),
                Control::Jump { target, .. } => code.at(target).is_some(),
                _ => true,
            };
            for next in code.successors(offset) {
                predecessors[index(next)].push(offset);
            }
        }
        Self { predecessors, edges_known, ..code }
    }

    pub fn size(&self) -> u32 {
        self.instructions.len() as u32 * INSTRUCTION_BYTES
    }

    pub fn at(&self, offset: u32) -> Option<Instruction> {
        self.instructions.get(index(offset)).copied()
    }

    /// Returns the control flow of the instruction at `offset`, if there is one.
    pub fn control(&self, offset: u32) -> Option<Control> {
        Some(self.at(offset)?.control(offset))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.instructions.iter().flat_map(|instruction| instruction.word.to_le_bytes()).collect()
    }

    /// Returns each instruction with its offset.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Instruction)> + '_ {
        (0..self.size()).step_by(INSTRUCTION_BYTES as usize).zip(self.instructions.iter().copied())
    }

    /// Returns the offsets in this function that can run next. A call counts as having returned.
    pub fn successors(&self, offset: u32) -> impl Iterator<Item = u32> + '_ {
        let instruction = self.at(offset);
        let guarded = instruction.is_some_and(|instruction| instruction.guard().is_some());
        let (target, falls_through) = match instruction.map(|found| found.control(offset)) {
            Some(Control::Jump { target, conditional }) => (Some(target), conditional),
            Some(Control::Return | Control::Exit | Control::IndirectJump) => (None, guarded),
            _ => (None, true),
        };
        let next = offset.checked_add(INSTRUCTION_BYTES).filter(|_| falls_through);
        let listed = self.jump_tables.get(&offset).into_iter().flatten().copied();
        target.into_iter().chain(listed).chain(next).filter(|&offset| offset < self.size())
    }

    /// Returns whether a thread can come back to `offset` without leaving the function.
    pub fn is_in_loop(&self, offset: u32) -> bool {
        reachable(offset, |at| self.successors(at)).any(|at| at == offset)
    }

    /// Returns whether the previous instruction can run on into `offset` without a jump.
    pub fn falls_into(&self, offset: u32) -> bool {
        let Some(before) = offset.checked_sub(INSTRUCTION_BYTES) else { return false };
        match self.control(before) {
            Some(Control::Jump { conditional, .. }) => conditional,
            Some(Control::IndirectJump) => false,
            _ => self.predecessors(offset).contains(&before),
        }
    }

    /// Returns the instructions that must have run just before `offset`, latest first.
    pub fn straight_line_before(
        &self,
        offset: u32,
    ) -> impl Iterator<Item = (u32, Instruction)> + '_ {
        self.walk_back(offset, |_| true)
    }

    /// Walks back from `offset` to the first join of predecessors that `counts` accepts.
    fn walk_back(
        &self,
        offset: u32,
        counts: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = (u32, Instruction)> {
        let earlier = move |&at: &u32| {
            let before = at.checked_sub(INSTRUCTION_BYTES)?;
            self.predecessors(at)
                .iter()
                .filter(|&&from| counts(from))
                .eq([&before])
                .then_some(before)
        };
        std::iter::successors(earlier(&offset), earlier).filter_map(|at| Some((at, self.at(at)?)))
    }

    /// Returns the barrier that a warp at `offset` may be waiting for. The hardware lets a warp run
    /// on past a barrier as far as its next memory access.
    pub fn pending_barrier(&self, offset: u32) -> Option<u32> {
        // The interpreter waits at the barrier itself.
        if let Some(control) = self.at(offset).and_then(|found| found.statement) {
            return (control == Control::Barrier).then_some(offset);
        }
        let mut before = self.walk_back(offset, |from| !self.ends_diverged_barrier(from));
        let (at, instruction) = before.find(may_stall)?;
        (instruction.control(at) == Control::Barrier).then_some(at)
    }

    /// Returns whether `offset` holds the jump back from a barrier's out-of-line copy, which the
    /// compiler makes for diverged warps.
    fn ends_diverged_barrier(&self, offset: u32) -> bool {
        let mut before =
            self.straight_line_before(offset).map(|(at, found)| (at, found.control(at)));
        matches!(self.control(offset), Some(Control::Jump { conditional: false, .. }))
            && before.find(|(_, control)| *control != Control::Next).is_some_and(|(at, control)| {
                control == Control::Barrier && self.is_in_collective(at)
            })
    }

    /// Returns where the original code starts, if `start` begins a copy of it for diverged warps.
    pub fn original_of_copy(&self, start: u32) -> Option<u32> {
        let [branch] = *self.predecessors(start) else { return None };
        let original = branch + INSTRUCTION_BYTES;
        (self.at(branch)?.branches_if_diverged() && original != start).then_some(original)
    }

    /// Returns whether `offset` is inside a `WARPSYNC.COLLECTIVE` region, which allows no branch.
    pub fn is_in_collective(&self, offset: u32) -> bool {
        let mut before = self.straight_line_before(offset).map(|(_, earlier)| earlier);
        before
            .find(|earlier| earlier.opens_collective() || earlier.opcode == Opcode::Endcollective)
            .is_some_and(Instruction::opens_collective)
    }

    /// Returns the swap of two registers that the instruction at `offset` is part of.
    pub fn swap_at(&self, offset: u32) -> Option<Swap> {
        self.at(offset)?.xor_in_place()?;
        (0..3).find_map(|index| {
            let start = offset.checked_sub(index * INSTRUCTION_BYTES)?;
            let step = |index: u32| self.at(start + index * INSTRUCTION_BYTES)?.xor_in_place();
            let [a, b] = step(0)?;
            (step(1)? == [b, a] && step(2)? == [a, b]).then_some(Swap { start, registers: [a, b] })
        })
    }

    /// Returns the registers that `register` was copied from, and that still equal it at `offset`.
    pub fn copies_of(&self, register: Register, offset: u32) -> Vec<Register> {
        let (mut place, mut copies, mut passed) =
            (Place::Register(register), Vec::new(), Vec::<Instruction>::new());
        for (at, instruction) in self.straight_line_before(offset) {
            if let Some(source) = instruction.copied_into(place, 4) {
                place = source;
            } else if instruction.may_write(place) || instruction.control(at) == Control::Call {
                break;
            }
            if let Place::Register(source) = place
                && source != register
                && passed.iter().all(|later| later.preserves(place))
            {
                copies.push(source);
            }
            passed.push(instruction);
        }
        copies
    }

    pub fn predecessors(&self, offset: u32) -> &[u32] {
        self.predecessors.get(index(offset)).map_or(&[], Vec::as_slice)
    }
}

/// Returns whether a warp can stall at an instruction: it branches, waits or accesses memory.
pub(crate) fn may_stall(&(offset, instruction): &(u32, Instruction)) -> bool {
    instruction.control(offset) != Control::Next || instruction.uses_memory()
}

/// Returns each offset that one or more steps of `next` lead to from `start`, once.
pub fn reachable<I: IntoIterator<Item = u32>>(
    start: u32,
    next: impl Fn(u32) -> I,
) -> impl Iterator<Item = u32> {
    let mut pending = Vec::from_iter(next(start));
    let mut seen = HashSet::new();
    std::iter::from_fn(move || {
        let at = std::iter::from_fn(|| pending.pop()).find(|&at| seen.insert(at))?;
        pending.extend(next(at));
        Some(at)
    })
}

/// Returns the index of the instruction at a byte offset.
pub fn index(offset: u32) -> usize {
    (offset / INSTRUCTION_BYTES) as usize
}

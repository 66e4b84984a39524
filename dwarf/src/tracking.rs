//! Which hardware places hold a PTX register at an instruction.
//!
//! The register map only proposes places; the machine code must bear each one out. The map lists
//! spill slots that are never stored to or that lie elsewhere, and it ends at a value's last use
//! although a register usually keeps the value for longer.

use crate::ptx::{Phase, RegisterId};
use crate::register_map::LiveRange;
use crate::sass::{Control, Instruction, Swap, reachable};
use crate::{Function, INSTRUCTION_BYTES, Place, Register, Saved};
use std::collections::{HashMap, HashSet};

/// One 32-bit word of one PTX register, which is tracked through the machine code.
pub(crate) struct RegisterWord<'a> {
    function: &'a Function,
    live_ranges: Vec<LiveRange>,
    /// The live ranges of the register's other words.
    siblings: Vec<LiveRange>,
    /// The PTX register, or `None` if the code cannot be followed and the map must be trusted.
    register: Option<RegisterId>,
    /// How many of the word's low bytes matter.
    size: u32,
    /// Whether some paths give the register no value. What a place holds on those does not count.
    may_be_unset: bool,
}

/// What one instruction does to the place that a backward search follows.
enum Effect {
    /// The instruction puts the value there.
    Origin,
    /// Before the instruction or swap at this offset, the value would have to be in this place.
    Earlier(u32, Place),
    Overwrites,
    /// The instruction gives the PTX register a new value, which has not reached the place.
    Outdates,
}

impl<'a> RegisterWord<'a> {
    pub fn new(
        function: &'a Function,
        name: &str,
        word: u32,
        size: u32,
        may_be_unset: bool,
    ) -> Self {
        let (live_ranges, siblings) =
            function.live_ranges(name).iter().partition(|found| found.word == word);
        let flow = function.flow().filter(|_| function.code.edges_known);
        let register = flow.and_then(|flow| flow.body.register(name));
        Self { function, live_ranges, siblings, register, size, may_be_unset }
            .with_slots_as_stored()
    }

    /// Corrects the offsets of spill slots, which the map can have in another order than the code.
    /// A slot's range starts at its store, and that instruction has the true offset.
    fn with_slots_as_stored(mut self) -> Self {
        let moved = |range: &LiveRange| {
            let store = self.function.code.at(range.start)?;
            let stored = store.stored_slot_like(range.place)?;
            let source = store.copied_into(stored, self.size)?;
            // A parameter can be stored straight from a register that the map does not list.
            let is_defined_here = self.is_loaded_as_parameter(range.start)
                && self.siblings.iter().all(|other| other.start != range.start);
            let is_this_word = is_defined_here
                || self.is_mapped(range.start, source)
                || self.trace(range.start, source).is_ok();
            is_this_word.then_some((range.place, stored))
        };
        let moves = HashMap::<_, _>::from_iter(self.live_ranges.iter().filter_map(moved));
        for range in &mut self.live_ranges {
            range.place = moves.get(&range.place).copied().unwrap_or(range.place);
        }
        self
    }

    /// Returns the places that hold this word at an instruction. Mapped registers come first, then
    /// spill slots, and then registers that have merely kept the value.
    pub fn places(&self, offset: u32) -> Vec<Place> {
        let mut proposed = Vec::new();
        for LiveRange { place, start, .. } in &self.live_ranges {
            let is_general = matches!(place, Place::Register(Register::General(_)));
            let is_mapped = self.is_mapped(offset, *place);
            // A slot's last reload may let the cache discard it, so slots end with their range.
            if is_mapped
                || (self.register.is_some()
                    && (is_general || (place.is_slot() && *start == offset)))
            {
                proposed.push((!is_mapped, place.is_slot(), *place));
            }
        }
        // The map can go on naming the register from before an exchange.
        let swapped =
            |live: &LiveRange| self.function.code.swap_at(live.start)?.partner(live.place);
        let swapped =
            self.live_ranges.iter().filter_map(swapped).filter(|_| self.register.is_some());
        proposed.extend(swapped.map(|place| (!self.is_mapped(offset, place), false, place)));
        proposed.sort_unstable();
        proposed.dedup();
        let holds = |&place: &Place| {
            let can_follow = self.register.is_some() && place.general_register().is_some();
            let rejected =
                |overwriter: &_| tracing::debug!(%place, ?overwriter, "does not hold it");
            !can_follow || self.trace(offset, place).inspect_err(rejected).is_ok()
        };
        proposed.into_iter().map(|(_, _, place)| place).filter(holds).collect()
    }

    /// Returns the instruction that destroyed this word's value, as far as that can be told.
    pub fn overwriter(&self, offset: u32) -> Option<u32> {
        let ended = self.live_ranges.iter().filter(|range| range.end < offset);
        let last = ended.max_by_key(|range| range.end)?;
        Some(self.trace(offset, last.place).err().flatten().unwrap_or(last.end))
    }

    pub fn was_ever_kept(&self) -> bool {
        !self.live_ranges.is_empty()
    }

    fn is_mapped(&self, offset: u32, place: Place) -> bool {
        self.live_ranges.iter().any(|range| range.place == place && range.covers(offset))
    }

    fn phase_if_defining(&self, offset: u32) -> Option<Phase> {
        let (flow, register) = (self.function.flow()?, self.register?);
        let position = flow.positions.at(offset).filter(|at| at.phase != Phase::Approaching)?;
        let mut statements = flow.body.statements[position.statements.clone()].iter();
        statements.any(|statement| statement.defines.contains(&register)).then_some(position.phase)
    }

    fn is_loaded_as_parameter(&self, offset: u32) -> bool {
        let Some(flow) = self.function.flow() else { return false };
        let statement =
            flow.positions.at(offset).and_then(|at| flow.body.statements.get(at.statements.start));
        statement.is_some_and(|load| load.has("param")) && self.phase_if_defining(offset).is_some()
    }

    /// Proves that `place` holds this word at `offset`.
    ///
    /// The place is followed backwards along every path, through moves, spills and swaps, to where
    /// the value is put there. The error has the instruction that overwrites it on some path, and
    /// is `None` if a path reaches the entry or a newer value.
    fn trace(&self, offset: u32, place: Place) -> Result<(), Option<u32>> {
        let (code, claimed) = (&self.function.code, self.is_mapped(offset, place));
        let (mut pending, mut seen, mut has_origin) =
            (vec![(offset, place)], HashSet::new(), false);
        while let Some((at, place)) = pending.pop() {
            if at == 0 && !self.may_be_unset {
                return Err(None);
            }
            for &before in code.predecessors(at) {
                match self.examine(before, code.at(before).ok_or(None)?, (at, place), claimed) {
                    Effect::Origin => has_origin = true,
                    Effect::Earlier(at, source) => {
                        pending.extend(seen.insert((at, source)).then_some((at, source)))
                    }
                    Effect::Overwrites if self.may_be_unset && !self.is_set_by(before) => {}
                    Effect::Overwrites => return Err(Some(before)),
                    Effect::Outdates => return Err(None),
                }
            }
        }
        if has_origin { Ok(()) } else { Err(None) }
    }

    /// Classifies one instruction. `claimed` says that the search began at a mapped place.
    fn examine(
        &self,
        offset: u32,
        instruction: Instruction,
        (next, place): (u32, Place),
        claimed: bool,
    ) -> Effect {
        let swap = self.function.code.swap_at(offset);
        if let Some(swap) = swap.filter(|swap| swap.partner(place).is_some()) {
            return self.examine_swap(swap, offset, place);
        }
        let (is_mapped, phase) = (self.is_mapped(next, place), self.phase_if_defining(offset));
        let is_known = instruction.written_registers().is_some();
        let starts_range = |range: &LiveRange| range.place == place && range.start == offset;
        // The instruction may write only the other half of the register, or of the slot's word.
        let leaves_alone = instruction.stores_beside(place, self.size)
            || instruction.is_permute() && instruction.copied_into(place, self.size) == Some(place);
        let is_started = || self.live_ranges.iter().any(starts_range);
        // An unknown instruction is taken not to write a place that the map says is live across it.
        let is_trusted = || !is_known && phase.is_none() && is_mapped && !is_started();
        if instruction.may_write(place) && !leaves_alone && !is_trusted() {
            // A slot's range may start long before anything is stored to it.
            let is_started = is_started();
            let by_map = !place.is_slot() && (is_started || (is_mapped && phase.is_some()));
            let is_for_sibling =
                !place.is_slot() && !is_started && self.siblings.iter().any(starts_range);
            return match instruction.copied_into(place, self.size) {
                _ if is_for_sibling => Effect::Overwrites,
                _ if by_map => Effect::Origin,
                Some(source) if phase != Some(Phase::First) => Effect::Earlier(offset, source),
                _ if claimed && phase.is_some() => Effect::Origin,
                _ => Effect::Overwrites,
            };
        }
        let has_one_place = self.live_ranges.iter().all(|range| range.place == place);
        let is_call = instruction.control(offset) == Control::Call;
        match phase {
            Some(Phase::First) if is_mapped && has_one_place && !place.is_slot() => Effect::Origin,
            Some(Phase::First) => Effect::Outdates,
            _ if is_call && !is_mapped && !self.survives_calls(place) => Effect::Overwrites,
            _ => Effect::Earlier(offset, place),
        }
    }

    /// Classifies a step of a swap. The map ignores swaps, unless one defines the register.
    fn examine_swap(&self, swap: Swap, offset: u32, place: Place) -> Effect {
        let mut passed = (swap.start..=offset).step_by(INSTRUCTION_BYTES as usize);
        let defines = passed.any(|at| self.phase_if_defining(at) == Some(Phase::First));
        let is_result =
            |live: &LiveRange| live.place == place && live.start == swap.last_write(place);
        match swap.source(offset, place) {
            None => Effect::Overwrites,
            Some(source) if !defines => Effect::Earlier(swap.start, source),
            Some(source) if source != place && self.live_ranges.iter().any(is_result) => {
                Effect::Origin
            }
            Some(_) => Effect::Outdates,
        }
    }

    fn survives_calls(&self, place: Place) -> bool {
        let Place::Register(register) = place else { return true };
        self.function.unwind_row(0).is_some_and(|row| row.saved(register) == Saved::In(register))
    }

    /// Returns whether some path to this instruction has given the register a value.
    fn is_set_by(&self, offset: u32) -> bool {
        let defines = |at| self.phase_if_defining(at).is_some();
        defines(offset)
            || reachable(offset, |at| self.function.code.predecessors(at).iter().copied())
                .any(defines)
    }
}

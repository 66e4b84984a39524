//! Which hardware places hold a PTX register at an instruction.
//!
//! The register map only proposes places; the machine code must bear each one out. The map lists
//! spill slots that are never stored to or that lie elsewhere, and it ends at a value's last use
//! although a register usually keeps the value for longer.

use crate::ptx::{Phase, RegisterId};
use crate::register_map::LiveRange;
use crate::sass::{Control, Instruction, Swap};
use crate::{Function, INSTRUCTION_BYTES, Place, Register, Saved};
use std::collections::{HashMap, HashSet};

/// One 32-bit word of one PTX register.
pub(crate) struct RegisterWord<'a> {
    function: &'a Function,
    live_ranges: Vec<LiveRange>,
    /// Those of the register's other words.
    siblings: Vec<LiveRange>,
    /// `None` if the code cannot be followed, and the map must be taken at its word.
    register: Option<RegisterId>,
    /// How many of its low bytes matter.
    size: u32,
    /// Some paths give it no value. What its place holds on those does not count.
    may_be_unset: bool,
}

/// What one instruction means for a search backwards.
enum Effect {
    /// It puts the value there.
    Origin,
    /// Before it, the value would have to be in this place.
    Earlier(Place),
    /// The same, before the exchange of registers that starts at this offset.
    Swapped(u32, Place),
    Overwrites,
    /// It gives the register a new value, which has not reached this place.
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
        let register = function
            .flow()
            .filter(|_| function.code.edges_known)
            .and_then(|flow| flow.body.register(name));
        Self { function, live_ranges, siblings, register, size, may_be_unset }
            .with_slots_as_stored()
    }

    /// The map can have a function's slots in another order than its code. A slot's range starts at
    /// its store, though, and that has the true offset.
    fn with_slots_as_stored(mut self) -> Self {
        let moved = |own: &LiveRange| {
            let store = self.function.code.at(own.start)?;
            let stored = store.stored_slot_like(own.place)?;
            let source = store.copied_into(stored, self.size)?;
            // A parameter can be stored straight from a register that the map does not list.
            let is_defined_here = self.is_loaded_as_parameter(own.start)
                && self.siblings.iter().all(|other| other.start != own.start);
            let is_ours = is_defined_here
                || self.is_mapped(own.start, source)
                || self.trace(own.start, source).is_ok();
            is_ours.then_some((own.place, stored))
        };
        let moves = HashMap::<_, _>::from_iter(self.live_ranges.iter().filter_map(moved));
        for own in &mut self.live_ranges {
            own.place = moves.get(&own.place).copied().unwrap_or(own.place);
        }
        self
    }

    /// Best first: mapped registers, then spill slots, then registers that merely kept the value.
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
        let swapped = |own: &LiveRange| self.function.code.swap_at(own.start)?.partner(own.place);
        let swapped =
            self.live_ranges.iter().filter_map(swapped).filter(|_| self.register.is_some());
        proposed.extend(swapped.map(|place| (!self.is_mapped(offset, place), false, place)));
        proposed.sort_unstable();
        proposed.dedup();
        let can_follow = |place: Place| {
            place.is_slot()
                || matches!(
                    place,
                    Place::Register(Register::General(_)) | Place::UpperHalf(Register::General(_))
                )
        };
        let holds = |&place: &Place| {
            self.register.is_none() || !can_follow(place) || self.trace(offset, place).is_ok()
        };
        proposed.into_iter().map(|(_, _, place)| place).filter(holds).collect()
    }

    /// The instruction that destroyed the value, as far as we can tell.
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
        let statement = self
            .function
            .flow()
            .and_then(|flow| flow.body.statements.get(flow.positions.at(offset)?.statements.start));
        statement.is_some_and(|own| own.has("param")) && self.phase_if_defining(offset).is_some()
    }

    /// Follows `place` backwards, through copies, to where the value is put there on every path.
    /// The error is the instruction that overwrites it, if there is one.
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
                    Effect::Earlier(source) if seen.insert((before, source)) => {
                        pending.push((before, source))
                    }
                    Effect::Swapped(start, source) if seen.insert((start, source)) => {
                        pending.push((start, source))
                    }
                    Effect::Earlier(_) | Effect::Swapped(..) => {}
                    Effect::Overwrites if self.may_be_unset && !self.is_set_by(before) => {}
                    Effect::Overwrites => return Err(Some(before)),
                    Effect::Outdates => return Err(None),
                }
            }
        }
        if has_origin { Ok(()) } else { Err(None) }
    }

    /// `claimed` says that the search began at a place which the map names.
    fn examine(
        &self,
        offset: u32,
        instruction: Instruction,
        (next, place): (u32, Place),
        claimed: bool,
    ) -> Effect {
        if let Some(swap) =
            self.function.code.swap_at(offset).filter(|own| own.partner(place).is_some())
        {
            return self.examine_swap(swap, offset, place);
        }
        let (is_mapped, phase) = (self.is_mapped(next, place), self.phase_if_defining(offset));
        let is_known = instruction.written_registers().is_some();
        let starts_range = |range: &LiveRange| range.place == place && range.start == offset;
        // It writes the other half of the register, or of the slot's word.
        let leaves_alone = instruction.stores_beside(place, self.size)
            || instruction.is_permute() && instruction.copied_into(place, self.size) == Some(place);
        if instruction.may_write(place)
            && !leaves_alone
            && (is_known
                || phase.is_some()
                || !is_mapped
                || self.live_ranges.iter().any(starts_range))
        {
            // A slot's range may start long before anything is stored to it.
            let is_started = self.live_ranges.iter().any(starts_range);
            let by_map = !place.is_slot() && (is_started || (is_mapped && phase.is_some()));
            let is_siblings =
                !place.is_slot() && !is_started && self.siblings.iter().any(starts_range);
            return match instruction.copied_into(place, self.size) {
                _ if is_siblings => Effect::Overwrites,
                _ if by_map => Effect::Origin,
                Some(source) if phase != Some(Phase::First) => Effect::Earlier(source),
                _ if claimed && phase.is_some() => Effect::Origin,
                _ => Effect::Overwrites,
            };
        }
        let has_one_place = self.live_ranges.iter().all(|range| range.place == place);
        match phase {
            Some(Phase::First) if is_mapped && has_one_place && !place.is_slot() => Effect::Origin,
            Some(Phase::First) => Effect::Outdates,
            _ if instruction.control(offset) == Control::Call
                && !is_mapped
                && !self.survives_calls(place) =>
            {
                Effect::Overwrites
            }
            _ => Effect::Earlier(place),
        }
    }

    /// Unless the exchange is what defines the register, the map takes no notice of it.
    fn examine_swap(&self, swap: Swap, offset: u32, place: Place) -> Effect {
        let mut passed = (swap.start..=offset).step_by(INSTRUCTION_BYTES as usize);
        let defines = passed.any(|at| self.phase_if_defining(at) == Some(Phase::First));
        let is_result = |own: &LiveRange| own.place == place && own.start == swap.last_write(place);
        match swap.source(offset, place) {
            None => Effect::Overwrites,
            Some(source) if !defines => Effect::Swapped(swap.start, source),
            Some(source) if source != place && self.live_ranges.iter().any(is_result) => {
                Effect::Origin
            }
            Some(_) => Effect::Outdates,
        }
    }

    fn survives_calls(&self, place: Place) -> bool {
        let Place::Register(register) = place else { return true };
        self.function
            .unwind_row(0)
            .is_some_and(|entry| entry.saved(register) == Saved::In(register))
    }

    /// Whether some path to this instruction has given the register a value.
    fn is_set_by(&self, offset: u32) -> bool {
        let (mut pending, mut seen) = (vec![offset], HashSet::new());
        while let Some(at) = pending.pop() {
            if self.phase_if_defining(at).is_some() {
                return true;
            }
            pending.extend(
                self.function.code.predecessors(at).iter().filter(|&&before| seen.insert(before)),
            );
        }
        false
    }
}

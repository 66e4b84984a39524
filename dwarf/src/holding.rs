//! Which hardware places hold a PTX register at an instruction.
//!
//! The register map ends at a value's last use. A register usually keeps the value for a while
//! after that, which the machine code can prove.

use crate::flow::Flow;
use crate::ptx::{Phase, Virtual};
use crate::regmap::{RegisterMap, Residence};
use crate::sass::{Code, Control};
use crate::{Place, Register};
use std::collections::HashSet;

/// One 32-bit word of one PTX register.
pub(crate) struct Word<'a> {
    code: &'a Code,
    residences: Vec<Residence>,
    ptx: Option<(&'a Flow, Virtual)>,
}

impl<'a> Word<'a> {
    pub fn new(
        code: &'a Code,
        map: &RegisterMap,
        flow: Option<&'a Flow>,
        name: &str,
        word: u32,
    ) -> Self {
        let residences = map.residences(name).iter().filter(|found| found.word == word);
        let ptx = flow.filter(|_| code.edges_known).and_then(|f| Some((f, f.body.register(name)?)));
        Self { code, residences: residences.copied().collect(), ptx }
    }

    /// Best first: mapped registers, then spill slots, then registers that merely kept the value.
    pub fn places(&self, offset: u32) -> Vec<Place> {
        let mapped = self.residences.iter().filter(|residence| residence.covers(offset));
        let mut places: Vec<_> = mapped.map(|residence| residence.place).collect();
        places.retain(|&place| !self.is_stale(offset, place));
        places.sort_by_key(|place| place.is_slot());
        for Residence { place, start, .. } in &self.residences {
            // A slot's last reload may let the cache discard it, so slots end with their range.
            let can_outlive = matches!(place, Place::Register(Register::General(_)));
            if (can_outlive || *start == offset)
                && !places.contains(place)
                && self.ptx.is_some()
                && self.trace(offset, *place).is_ok()
            {
                places.push(*place);
            }
        }
        places.dedup();
        places
    }

    /// The instruction that destroyed the value, as far as we can tell.
    pub fn destroyer(&self, offset: u32) -> Option<u32> {
        let ended = self.residences.iter().filter(|residence| residence.end < offset);
        let last = ended.max_by_key(|residence| residence.end)?;
        Some(self.trace(offset, last.place).err().flatten().unwrap_or(last.end))
    }

    pub fn was_ever_kept(&self) -> bool {
        !self.residences.is_empty()
    }

    fn phase_if_defining(&self, offset: u32) -> Option<Phase> {
        let (flow, register) = self.ptx?;
        let position = flow.positions.at(offset).filter(|at| at.phase != Phase::Approaching)?;
        let mut statements = flow.body.statements[position.statements.clone()].iter();
        statements.any(|statement| statement.defines.contains(&register)).then_some(position.phase)
    }

    /// Whether some path gives the register a new value and has not yet brought it to `place`.
    fn is_stale(&self, offset: u32, place: Place) -> bool {
        let elsewhere = self.residences.iter().any(|residence| residence.place != place);
        let (mut pending, mut seen) = (vec![offset], HashSet::new());
        while let Some(at) = pending.pop().filter(|_| elsewhere && self.ptx.is_some()) {
            for &before in self.code.predecessors(at) {
                let writes = self.code.at(before).is_none_or(|found| found.may_write(place));
                if writes || !seen.insert(before) {
                    continue;
                }
                if self.phase_if_defining(before) == Some(Phase::First) {
                    return true;
                }
                pending.push(before);
            }
        }
        false
    }

    /// Follows `place` backwards, through copies, until every path meets the register map.
    /// The error is the instruction that overwrites it, if there is one.
    fn trace(&self, offset: u32, place: Place) -> Result<(), Option<u32>> {
        let (mut pending, mut seen) = (vec![(offset, place)], HashSet::new());
        while let Some((at, place)) = pending.pop() {
            let mapped = self.residences.iter().any(|r| r.place == place && r.covers(at));
            if mapped && !self.is_stale(at, place) {
                continue;
            }
            let predecessors = self.code.predecessors(at);
            if at == 0 || mapped || (at == offset && predecessors.is_empty()) {
                return Err(None);
            }
            for &before in predecessors {
                let instruction = self.code.at(before).ok_or(None)?;
                let source = instruction.copied_into(place);
                let is_call = instruction.control(before) == Control::Call;
                if source.is_none()
                    && (instruction.may_write(place) || (is_call && !place.is_slot()))
                {
                    return Err(Some(before));
                }
                if self.phase_if_defining(before) == Some(Phase::First) {
                    return Err(None);
                }
                let earlier = (before, source.unwrap_or(place));
                if seen.insert(earlier) {
                    pending.push(earlier);
                }
            }
        }
        Ok(())
    }
}

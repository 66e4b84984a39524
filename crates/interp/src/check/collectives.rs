//! Checks what the lanes of a warp do together: shuffles, votes and `__syncwarp`.

use super::checker::Checker;
use super::log::Kind;
use super::tags::{Event, Tag};
use super::{LaneAbsence, Problem};
use crate::machine::{LANES, lanes};
use crate::run::LaneShare;
use warpdbg_ptx::syntax::Opcode;

impl Checker {
    /// Orders the lanes that have met, and gives each result the tag of what it was read from.
    pub(super) fn note_collective(&mut self, shares: &[LaneShare]) {
        let Some(lead) = shares.first().map(|share| share.step.first) else { return };
        let (warp, mut met) = (lead.warp(), 0);
        let (mut given, mut masks) = ([Tag::None; LANES], [None; LANES]);
        let mut rows = Vec::with_capacity(shares.len());
        for LaneShare { lane, step, members, mask, .. } in shares {
            let plan = &self.plans(step.function)[step.statement];
            let block = self.block(lead.block);
            if let Some(row) = plan.input_row(0).filter(|_| plan.opcode == Opcode::Shfl) {
                given[*lane] = block.tags[warp].get(step.first_row + row, *lane);
            }
            masks[*lane] = Some((*mask, *members));
            let result = plan.outputs.first().copied().flatten();
            rows.push(result.map(|output| step.first_row + output.place.low as usize));
            if met >> lane & 1 == 0 {
                let meeting = if *members == block.alive[warp] { u32::MAX } else { *members };
                match plan.opcode {
                    Opcode::Bar => block.order.synchronise(warp, meeting, step.time as u32 + 1),
                    _ => block.order.exchange(warp, meeting, step.time as u32 + 1),
                }
            }
            met |= members;
        }
        let are_alike = shares.iter().all(|share| share.members == shares[0].members);
        for (share, row) in shares.iter().zip(rows) {
            if !are_alike {
                self.compare_masks(share, &masks);
            }
            let tag = match lanes(share.from).next() {
                Some(source) if share.members >> source & 1 == 0 => self.undefined(share, source),
                Some(source) => given[source],
                None => Tag::None,
            };
            let tags = &mut self.block(lead.block).tags[warp];
            row.into_iter().for_each(|row| tags.set(row, share.lane, tag));
        }
    }

    /// Checks that every lane that a mask names gave that same mask. `masks` has each lane's mask
    /// as it was given, and without the lanes that have exited.
    fn compare_masks(&mut self, share: &LaneShare, masks: &[Option<(u32, u32)>; LANES]) {
        let differs = |lane: usize| masks[lane].filter(|(_, members)| *members != share.members);
        if let Some((other, _)) = lanes(share.members).find_map(differs) {
            let primary = self.log.moment(&share.step, share.lane);
            self.log
                .add(Kind::Barrier, (primary, None), || Problem::MixedMasks([share.mask, other]));
        }
    }

    /// Returns the tag of a value that was shuffled from a lane that took no part.
    fn undefined(&mut self, share: &LaneShare, source: usize) -> Tag {
        let is_outside =
            u64::from(share.step.thread(source).rank) >= self.launch.geometry().threads();
        let absence = match share.mask >> source & 1 {
            _ if is_outside => LaneAbsence::OutsideBlock,
            1 => LaneAbsence::Exited,
            _ => LaneAbsence::NotInMask,
        };
        let moment = self.log.moment(&share.step, share.lane);
        Tag::Unwritten(self.causes.add(moment, Event::UndefinedLane(source as u32, absence)))
    }
}

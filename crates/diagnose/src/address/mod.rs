//! Finds the lanes behind a bad access. The GPU blames a whole warp, and only the first, but each
//! lane's address is still in its registers, unless the warp has overwritten them since.

mod later_instructions;
mod validity;

use crate::attribution::Attribution;
use itertools::Itertools;
use later_instructions::LaterInstructions;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use tracing::debug;
use validity::Validity;
use warpdbg_cuda::{Arch, Register, Space};
use warpdbg_inspect::{MemoryMap, Region};
use warpdbg_report::{AccessNote, Culprit, Nearest};
use warpdbg_sass::{Access, AccessKind, Guard, Instruction};
use warpdbg_target::{Code, Exception, Lane, Machine, WINDOW_BYTES};

/// The GPU maps memory in pages of this size.
const PAGE_BYTES: u64 = 2 << 20;
/// Without a memory map, an address this far from every pointer stands out.
const FAR_BYTES: u64 = 64 << 20;

/// Works out and judges the addresses with which lanes ran one faulting instruction.
pub(super) struct AddressAnalysis<'a> {
    pub machine: &'a dyn Machine,
    pub exception: Exception,
    /// The faulting instruction.
    pub code: &'a Code,
    pub pointers: &'a MemoryMap,
    /// Every allocation in the agent's log, live or freed, if there is a whole log.
    pub allocations: Option<Vec<Range<u64>>>,
    /// The pinned host memory in that log. A dump lacks it, though the GPU can use it.
    pub pinned: Vec<Range<u64>>,
    pub probed: RefCell<HashMap<u64, bool>>,
}

/// One lane's address, as its registers give it now.
struct LaneAccess {
    lane: Lane,
    space: Space,
    address: u64,
    size: u32,
    lost: LostBits,
    /// Whether the lane surely ran the instruction.
    took_part: bool,
}

/// What the registers still hold of one lane's address.
pub(super) struct AddressBits {
    pub lane: u32,
    pub space: Space,
    pub address: u64,
    pub size: u32,
    pub mask: u64,
}

/// What has been overwritten of a 64-bit address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LostBits {
    Nothing,
    LowHalf,
    HighHalf,
    All,
}

/// Returns how much of a block's shared memory the driver keeps, as it does from sm_90 on.
pub(super) fn reserved_shared_bytes(code: &Code) -> u64 {
    if code.image.module.arch() >= Arch::SM_90 { 1024 } else { 0 }
}

impl AddressAnalysis<'_> {
    /// Finds the guilty among lanes of one warp that stand together.
    ///
    /// A lane is guilty if it surely ran the instruction with a bad address. If the GPU blames this
    /// warp, so is the only lane that cannot be cleared. Several such lanes are suspects.
    pub fn examine(&self, lanes: &[Lane], is_blamed: bool) -> Attribution {
        let judged = match self.judge_all(lanes, is_blamed) {
            Ok(judged) => judged,
            Err(why) if is_blamed => return Attribution::among(lanes, why),
            Err(why) => {
                debug!(why, "a warp that the GPU does not blame is passed over");
                return Attribution::default();
            }
        };
        let at_least = |least: Validity| {
            let worse = judged.iter().filter(|(_, validity)| *validity >= least);
            Vec::from_iter(worse.map(|(attempt, _)| attempt))
        };
        let (mut guilty, odd, open) =
            (at_least(Validity::Bad), at_least(Validity::Odd), at_least(Validity::Unknown));
        guilty.retain(|attempt| attempt.took_part);
        if is_blamed && guilty.is_empty() {
            guilty =
                [&odd, &open].into_iter().find(|few| few.len() == 1).cloned().unwrap_or_default();
        }
        let lanes_of =
            |attempts: &[&LaneAccess]| attempts.iter().map(|a| a.lane).collect::<Vec<_>>();
        if is_blamed && guilty.is_empty() {
            let (suspects, why) = match open.first().map(|attempt| attempt.lost) {
                _ if !odd.is_empty() => {
                    (lanes_of(&odd), "several addresses look bad, and none is sure")
                }
                Some(LostBits::Nothing) => (lanes_of(&open), "the memory map is not known"),
                Some(_) => (lanes_of(&open), "its address has been overwritten"),
                None => (lanes.to_vec(), "none of their addresses can be shown to be bad"),
            };
            return Attribution::among(&suspects, why);
        }
        let is_guilty = |lane: &Lane| guilty.iter().any(|attempt| attempt.lane == *lane);
        let mut blame = Attribution {
            culprits: guilty.iter().map(|found| (found.lane.thread, self.culprit(found))).collect(),
            judged: (lanes.len() - open.len() + guilty.len()) as u64,
            suspects: lanes_of(&odd).into_iter().filter(|lane| !is_guilty(lane)).collect(),
            ..Attribution::default()
        };
        if let Some(first) = guilty.first() {
            blame
                .doubts
                .extend((first.lost == LostBits::LowHalf).then_some(AccessNote::LowHalfLost));
            blame
                .doubts
                .extend((first.lost == LostBits::HighHalf).then_some(AccessNote::HighHalfLost));
            match first.space {
                Space::Shared | Space::Local => blame.remarks.extend(self.space_note(first)),
                _ => blame.doubts.extend(self.space_note(first)),
            }
        }
        blame
    }

    /// Returns what is left of the addresses of the blamed lanes that surely ran the instruction.
    pub fn address_bits(&self, lanes: &[Lane]) -> Vec<AddressBits> {
        let attempts = self.judge_all(lanes, true).unwrap_or_default().into_iter();
        let bits = |LaneAccess { lane, space, address, size, lost, .. }| {
            let mask = match lost {
                LostBits::Nothing => u64::MAX,
                LostBits::HighHalf => u32::MAX.into(),
                // The offset may have carried into it.
                LostBits::LowHalf if self.has_offset() => 0,
                LostBits::LowHalf => u64::MAX << 32,
                LostBits::All => 0,
            };
            AddressBits { lane: lane.thread.lane(), space, address, size, mask }
        };
        attempts.map(|(attempt, _)| attempt).filter(|attempt| attempt.took_part).map(bits).collect()
    }

    fn has_offset(&self) -> bool {
        let instruction = self.code.function.code.at(self.code.offset);
        instruction.is_some_and(|instruction| {
            instruction
                .accesses()
                .iter()
                .any(|access| access.offset != 0 || !access.uniform.is_empty())
        })
    }

    /// Returns what the user should know of the memory space of a guilty access.
    fn space_note(&self, attempt: &LaneAccess) -> Option<AccessNote> {
        match attempt.space {
            Space::Local => Some(AccessNote::OutsideStack),
            Space::Shared if self.exception == Exception::Misaligned => None,
            Space::Shared => {
                let size = self.machine.shared_size(attempt.lane.thread)?;
                let total = size.saturating_sub(reserved_shared_bytes(self.code));
                let start = self.code.function.dynamic_shared_start;
                // Fewer than 128 bytes can be mere rounding.
                Some(match start.and_then(|start| size.checked_sub(start)) {
                    Some(dynamic @ 128..) if dynamic == total => AccessNote::DynamicShared(total),
                    Some(dynamic @ 128..) => AccessNote::MixedShared { total, dynamic },
                    _ => AccessNote::StaticShared(total),
                })
            }
            _ => {
                let (pointer, distance) = self.nearest(attempt.address)?;
                let is_near = distance < 1 << 32 && attempt.lost == LostBits::LowHalf;
                (self.has_unclear_origin(distance) && !is_near && attempt.address >= PAGE_BYTES)
                    .then(|| AccessNote::OnlyNearest { pointer: pointer.name.clone() })
            }
        }
    }

    /// Returns whether an address this far from the nearest pointer may come from another.
    fn has_unclear_origin(&self, distance: u64) -> bool {
        distance > FAR_BYTES && !self.pointers.0.iter().map(|it| it.address).all_equal()
    }

    /// Returns the worst address of each lane that may have run the instruction, or why it cannot.
    fn judge_all(
        &self,
        lanes: &[Lane],
        is_blamed: bool,
    ) -> Result<Vec<(LaneAccess, Validity)>, &'static str> {
        let (first, code) = (lanes.first().ok_or("no lane is left")?, &self.code.function.code);
        let instruction =
            code.at(self.code.offset).ok_or("the GPU did not record the instruction")?;
        let accesses = Some(instruction.accesses()).filter(|all| !all.is_empty());
        let accesses = accesses.ok_or("we cannot decode this instruction's address")?;
        let since = LaterInstructions::of(self.code, self.code.function.offset(first.pc))
            .ok_or("the warp has run on too far")?;
        self.machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect::<Vec<_>>());
        let mut worst = Vec::<(LaneAccess, Validity)>::new();
        for access in accesses {
            let attempts = self.attempts(lanes, instruction, access, &since, is_blamed);
            for attempt in attempts.ok_or("its registers cannot be read")? {
                let validity = self.judge(&attempt);
                match worst.iter_mut().find(|(known, _)| known.lane == attempt.lane) {
                    Some(known) if known.1 < validity => *known = (attempt, validity),
                    Some(_) => {}
                    None => worst.push((attempt, validity)),
                }
            }
        }
        Ok(worst)
    }

    fn attempts(
        &self,
        lanes: &[Lane],
        instruction: Instruction,
        mut access: Access,
        since: &LaterInstructions,
        is_blamed: bool,
    ) -> Option<Vec<LaneAccess>> {
        // Debug code often copies an address from registers that outlive the access.
        let survives =
            |register: &Register| !since.writes(*register) && !access.results.contains(register);
        let stand_in = |&register: &Register| {
            let copies = self.code.function.code.copies_of(register, self.code.offset);
            [register].into_iter().chain(copies).find(survives).unwrap_or(register)
        };
        access.base = access.base.iter().map(stand_in).collect();
        let second = instruction.second_guard().filter(|_| access.kind == AccessKind::Load);
        let mut guards: Vec<_> = instruction.guard().into_iter().chain(second).collect();
        let all_guards = guards.len();
        guards.retain(|guard| {
            !since.instructions.iter().any(|later| later.may_write_predicate(guard.predicate))
        });
        let took_part =
            guards.len() == all_guards && !since.has_join && (is_blamed || since.has_run);
        let mut attempts = Vec::new();
        for lane in lanes.iter().filter(|lane| access.lanes >> lane.thread.lane() & 1 == 1) {
            let registers = &self.machine.state(lane.thread).ok()?.registers;
            let is_off =
                |guard: &Guard| registers.get(guard.predicate) == Some((!guard.wanted).into());
            if !guards.iter().any(is_off) {
                let ((space, address), lost) = (self.address(lane, &access)?, LostBits::Nothing);
                let size = access.size;
                attempts.push(LaneAccess { lane: *lane, space, address, size, lost, took_part });
            }
        }
        // A fault can be found so late that the load has already delivered.
        let delivered =
            !is_blamed || !attempts.iter().all(|found| self.is_plausible(found.address));
        let is_lost = |register: &Register| {
            since.writes(*register) || (delivered && access.results.contains(register))
        };
        let lost = match access.base.iter().map(is_lost).collect::<Vec<_>>()[..] {
            _ if since.writes_uniform(&access.uniform) => LostBits::All,
            [true, false] => LostBits::LowHalf,
            [false, true] => LostBits::HighHalf,
            [true, ..] => LostBits::All,
            _ => LostBits::Nothing,
        };
        attempts.iter_mut().for_each(|attempt| attempt.lost = lost);
        Some(attempts)
    }

    fn address(&self, lane: &Lane, access: &Access) -> Option<(Space, u64)> {
        let join = |words: Option<Vec<u32>>| {
            Some(words?.iter().rev().fold(0, |sum, &word| sum << 32 | u64::from(word)))
        };
        let state = self.machine.state(lane.thread).ok()?;
        let base =
            join(access.base.iter().map(|&register| state.registers.get(register)).collect())?;
        let uniform = |&register| self.machine.uniform_registers(lane.thread).ok()?.get(register);
        let uniform = join(access.uniform.iter().map(uniform).collect())?;
        let address = base.wrapping_mul(access.scale).wrapping_add(uniform);
        let address = address.wrapping_add_signed(access.offset);
        let windows = self.machine.windows(lane.thread);
        Some(match access.space {
            Space::Generic => windows.classify(address),
            // In a cluster, the top byte is the number of the block.
            Space::Shared
                if self.machine.cluster_size(lane.thread).is_none()
                    && self.code.image.module.arch() >= Arch::SM_90 =>
            {
                (Space::Shared, address as u32 as u64)
            }
            Space::Shared | Space::Local => (access.space, address % WINDOW_BYTES),
            space => (space, address),
        })
    }

    /// Returns whether an address is so near a pointer that no loaded value can be half of it.
    fn is_plausible(&self, address: u64) -> bool {
        self.nearest(address).is_some_and(|(_, distance)| distance < 4 * PAGE_BYTES)
    }

    /// Returns the pointer or allocation nearest to a global address, and the distance in bytes.
    fn nearest(&self, address: u64) -> Option<(&Region, u64)> {
        let region = self.pointers.nearest(Space::Global, address)?;
        Some((region, region.gap(Space::Global, address)))
    }

    fn culprit(&self, attempt: &LaneAccess) -> Culprit {
        let with_high_half =
            |pointer: &Region| pointer.address >> 32 << 32 | attempt.address << 32 >> 32;
        let address = match attempt.lost {
            LostBits::Nothing => Some(attempt.address),
            LostBits::LowHalf => Some(attempt.address >> 32 << 32),
            LostBits::HighHalf => {
                self.pointers.0.iter().map(with_high_half).find(|&at| self.is_plausible(at))
            }
            LostBits::All => None,
        };
        let partial_address = attempt.lost != LostBits::Nothing && address.is_some();
        let nearest = address.and_then(|address| match attempt.space {
            Space::Local => None,
            Space::Shared => {
                let offset = i64::from(address as i32) - reserved_shared_bytes(self.code) as i64;
                Some(Nearest { name: "shared memory".to_owned(), offset, element: None })
            }
            _ => {
                let (pointer, distance) =
                    self.nearest(address).filter(|_| address >= PAGE_BYTES)?;
                let mut nearest = pointer.locate(Space::Global, address);
                nearest.element.take_if(|_| partial_address || self.has_unclear_origin(distance));
                Some(nearest)
            }
        });
        let culprit = Culprit::new(attempt.lane.thread.coordinates(), address, nearest);
        Culprit { partial_address, ..culprit }
    }
}

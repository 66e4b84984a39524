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

use validity::Validity;
use warpdbg_cuda::{Arch, Register, Space};
use warpdbg_inspect::{MemoryMap, Region, address_of};
use warpdbg_report::{AccessNote, Culprit, Nearest};
use warpdbg_sass::{Access, AccessKind, Guard, Instruction};
use warpdbg_target::{Code, Exception, Lane, Machine, WINDOW_BYTES};

/// The GPU maps memory in pages of this size.
const PAGE_BYTES: u64 = 2 << 20;
/// Without a memory map, an address this far from every pointer stands out.
const FAR_BYTES: u64 = 64 << 20;

pub(crate) const NO_INSTRUCTION: &str = "the GPU did not record the instruction";
const NONE_IS_BAD: &str = "none of their addresses can be shown to be bad";

/// Works out and judges the addresses with which lanes ran one faulting instruction.
pub(super) struct AddressAnalysis<'a> {
    pub machine: &'a dyn Machine,
    pub exception: Exception,
    /// The faulting instruction.
    pub code: Code,
    pub pointers: MemoryMap,
    /// Every allocation in the agent's log, live or freed, if there is a whole log.
    pub allocations: Option<Vec<Range<u64>>>,
    /// The pinned host memory in that log. A dump lacks it, though the GPU can use it.
    pub pinned: Vec<Range<u64>>,
    pub probed: RefCell<HashMap<u64, bool>>,
}

/// One lane's address, as its registers give it now.
pub(crate) struct LaneAccess {
    pub lane: Lane,
    pub space: Space,
    pub address: u64,
    pub size: u32,
    lost: LostBits,
    /// The mask of the bits of `address` that are still exact.
    pub known_bits: u64,
    /// Whether the lane surely ran the instruction.
    took_part: bool,
    validity: Validity,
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
        let judged = self.judge_all(lanes, is_blamed);
        let judged = match judged.inspect_err(|why| tracing::debug!(why, "a warp is not judged")) {
            Ok(judged) => judged,
            Err(why) if is_blamed => return Attribution::among(lanes, why),
            Err(_) => return Attribution::default(),
        };
        let at_least = |least| judged.iter().filter(|it| it.validity >= least).collect_vec();
        let (mut guilty, odd, open) =
            (at_least(Validity::Bad), at_least(Validity::Odd), at_least(Validity::Unknown));
        guilty.retain(|attempt| attempt.took_part);
        let lanes_of = |accesses: &[&LaneAccess]| accesses.iter().map(|it| it.lane).collect_vec();
        if is_blamed && guilty.is_empty() {
            let among = |suspects, why| Attribution::among(&lanes_of(suspects), why);
            guilty = match (&odd[..], &open[..]) {
                (&[only], _) | (_, &[only]) => vec![only],
                ([_, ..], _) => return among(&odd, "several addresses look bad, and none is sure"),
                (_, [first, ..]) if first.lost == LostBits::Nothing => {
                    return among(&open, "the memory map is not known");
                }
                (_, [_, ..]) => return among(&open, "its address has been overwritten"),
                _ => return Attribution::among(lanes, NONE_IS_BAD),
            };
        }
        let is_guilty = |lane: &Lane| guilty.iter().any(|attempt| attempt.lane == *lane);
        let mut blame = Attribution {
            culprits: guilty.iter().map(|found| (found.lane.thread, self.culprit(found))).collect(),
            judged: (lanes.len() - open.len() + guilty.len()) as u64,
            suspects: lanes_of(&odd).into_iter().filter(|lane| !is_guilty(lane)).collect(),
            ..Attribution::default()
        };
        if let Some(first) = guilty.first() {
            match first.lost {
                LostBits::LowHalf => blame.doubts.push(AccessNote::LowHalfLost),
                LostBits::HighHalf => blame.doubts.push(AccessNote::HighHalfLost),
                LostBits::Nothing | LostBits::All => {}
            }
            match first.space {
                Space::Shared | Space::Local => blame.remarks.extend(self.space_note(first)),
                _ => blame.doubts.extend(self.space_note(first)),
            }
        }
        blame
    }

    /// Returns what is left of the addresses of the blamed lanes that surely ran the instruction.
    pub fn sure_accesses(&self, lanes: &[Lane]) -> Vec<LaneAccess> {
        self.judge_all(lanes, true).into_iter().flatten().filter(|it| it.took_part).collect()
    }

    /// Returns what the user should know of the memory space of a guilty access.
    fn space_note(&self, attempt: &LaneAccess) -> Option<AccessNote> {
        match attempt.space {
            Space::Local => Some(AccessNote::OutsideStack),
            Space::Shared if self.exception == Exception::Misaligned => None,
            Space::Shared => {
                let size = self.machine.shared_size(attempt.lane.thread)?;
                let total = size.saturating_sub(reserved_shared_bytes(&self.code));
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
    fn judge_all(&self, lanes: &[Lane], is_blamed: bool) -> Result<Vec<LaneAccess>, &'static str> {
        let Code { function, offset, .. } = &self.code;
        let first = lanes.first().ok_or("no lane is left")?;
        let instruction = function.code.at(*offset).ok_or(NO_INSTRUCTION)?;
        let accesses = Some(instruction.accesses()).filter(|all| !all.is_empty());
        let accesses = accesses.ok_or("we cannot decode this instruction's address")?;
        let later = LaterInstructions::of(&self.code, function.offset(first.pc));
        let later = later.ok_or("the warp has run on too far")?;
        self.machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect_vec());
        let mut worst = Vec::<LaneAccess>::new();
        for access in accesses {
            let attempts = self.attempts(lanes, instruction, access, &later, is_blamed);
            for mut attempt in attempts.ok_or("its registers cannot be read")? {
                attempt.validity = self.judge(&attempt);
                match worst.iter_mut().find(|known| known.lane == attempt.lane) {
                    Some(known) if known.validity < attempt.validity => *known = attempt,
                    Some(_) => {}
                    None => worst.push(attempt),
                }
            }
        }
        Ok(worst)
    }

    /// Returns the address of each lane that may have made an access, or `None` if registers cannot
    /// be read. Registers that the load or later instructions may have overwritten count as lost.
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
        let mut addresses = Vec::new();
        for lane in lanes.iter().filter(|lane| access.lanes >> lane.thread.lane() & 1 == 1) {
            let registers = &self.machine.state(lane.thread).ok()?.registers;
            let is_off =
                |guard: &Guard| registers.get(guard.predicate) == Some((!guard.wanted).into());
            if !guards.iter().any(is_off) {
                addresses.push((*lane, self.address(lane, &access)?));
            }
        }
        // A fault can be found so late that the load has already delivered.
        let delivered = !is_blamed || !addresses.iter().all(|(_, (_, at))| self.is_plausible(*at));
        let is_lost = |register: &Register| {
            since.writes(*register) || (delivered && access.results.contains(register))
        };
        let is_exact = |access: &Access| access.offset == 0 && access.uniform.is_empty();
        let (lost, known_bits) = match access.base.iter().map(is_lost).collect_vec()[..] {
            _ if since.writes_uniform(&access.uniform) => (LostBits::All, 0),
            // An offset may have carried into the high half.
            [true, false] if !instruction.accesses().iter().all(is_exact) => (LostBits::LowHalf, 0),
            [true, false] => (LostBits::LowHalf, u64::MAX << 32),
            [false, true] => (LostBits::HighHalf, u32::MAX.into()),
            [true, ..] => (LostBits::All, 0),
            _ => (LostBits::Nothing, u64::MAX),
        };
        let (size, validity) = (access.size, Validity::Unknown);
        let attempts = addresses.into_iter().map(|(lane, (space, address))| LaneAccess {
            lane,
            space,
            address,
            size,
            lost,
            known_bits,
            took_part,
            validity,
        });
        Some(attempts.collect())
    }

    fn address(&self, lane: &Lane, access: &Access) -> Option<(Space, u64)> {
        let state = self.machine.state(lane.thread).ok()?;
        let uniform = |register| self.machine.uniform_registers(lane.thread).ok()?.get(register);
        let address = address_of(access, &|register| state.registers.get(register), &uniform)?;
        let has_whole_word = || {
            self.machine.cluster_size(lane.thread).is_none()
                && self.code.image.module.arch() >= Arch::SM_90
        };
        let windows = self.machine.windows(lane.thread);
        Some(match access.space {
            Space::Generic => windows.classify(address),
            // In a cluster, the top byte is the number of the block.
            Space::Shared if has_whole_word() => (Space::Shared, address as u32 as u64),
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
        let with_high_half = |it: &Region| it.address >> 32 << 32 | attempt.address << 32 >> 32;
        let mut guesses = self.pointers.0.iter().map(with_high_half);
        let address = match attempt.lost {
            LostBits::Nothing => Some(attempt.address),
            LostBits::LowHalf => Some(attempt.address >> 32 << 32),
            LostBits::HighHalf => guesses.find(|&at| self.is_plausible(at)),
            LostBits::All => None,
        };
        let partial_address = attempt.lost != LostBits::Nothing && address.is_some();
        let nearest = address.and_then(|address| match attempt.space {
            Space::Local => None,
            Space::Shared => {
                let offset = i64::from(address as i32) - reserved_shared_bytes(&self.code) as i64;
                Some(Nearest::byte("shared memory", offset))
            }
            _ if address < PAGE_BYTES => None,
            _ => {
                let (pointer, distance) = self.nearest(address)?;
                let mut nearest = pointer.locate(Space::Global, address);
                nearest.element.take_if(|_| partial_address || self.has_unclear_origin(distance));
                Some(nearest)
            }
        });
        let culprit = Culprit::new(attempt.lane.thread.coordinates(), address, nearest);
        Culprit { partial_address, ..culprit }
    }
}

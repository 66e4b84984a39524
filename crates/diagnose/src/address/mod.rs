//! Finds the lanes behind a bad access. The GPU blames a whole warp, and only the first, but each
//! lane's address is still in its registers, unless the warp has overwritten them since.

mod validity;

use crate::guilt::Findings;
use crate::since::Since;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use validity::Judgement;
use warpdbg_cuda::{Arch, Register, Space};
use warpdbg_inspect::PointerArgument;
use warpdbg_report::{Culprit, Nearest, Scalar};
use warpdbg_sass::{Access, AccessKind, Instruction};
use warpdbg_target::{Code, Exception, Lane, Machine, WINDOW_BYTES};

/// The GPU maps memory in pages of this size.
const PAGE_BYTES: u64 = 2 << 20;
/// Without a memory map, an address this far from every pointer stands out.
const FAR_BYTES: u64 = 64 << 20;

pub(super) struct Inquiry<'a> {
    pub machine: &'a dyn Machine,
    pub exception: Exception,
    /// The faulting instruction.
    pub code: &'a Code,
    pub pointers: &'a [PointerArgument],
    /// Every allocation in the agent's log, live or freed, if there is a whole log.
    pub allocations: Option<Vec<Range<u64>>>,
    /// The pinned host memory in that log. A dump lacks it, though the GPU can use it.
    pub pinned: Vec<Range<u64>>,
    pub probed: RefCell<HashMap<u64, bool>>,
}

/// One lane's address, as its registers give it now.
struct Attempt {
    lane: Lane,
    space: Space,
    address: u64,
    size: u32,
    lost: Lost,
    /// It surely ran the instruction.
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
enum Lost {
    Nothing,
    LowHalf,
    HighHalf,
    All,
}

impl Lost {
    fn note(self) -> Option<&'static str> {
        match self {
            Self::Nothing | Self::All => None,
            Self::LowHalf => Some(
                "The load overwrote the low 32 bits of its own address, so distances hold to within \
                 4 GiB.",
            ),
            Self::HighHalf => Some(
                "The load overwrote the high 32 bits of its own address. They are taken from a \
                 pointer that is near in the low ones, if there is one.",
            ),
        }
    }
}

/// From sm_90 on, the driver keeps the start of each block's shared memory for itself.
pub(super) fn reserved_shared_bytes(code: &Code) -> u64 {
    if code.image.module.arch() >= Arch::SM_90 { 1024 } else { 0 }
}

impl Inquiry<'_> {
    /// `lanes` are of one warp, and stand together. `is_blamed` says that the GPU has found at
    /// least one of them guilty.
    pub fn examine(&self, lanes: &[Lane], is_blamed: bool) -> Findings {
        let judged = match self.judge_all(lanes, is_blamed) {
            Ok(judged) => judged,
            Err(why) if is_blamed => return Findings::among(lanes, why),
            Err(_) => return Findings::default(),
        };
        let those = |least: Judgement| -> Vec<_> {
            judged
                .iter()
                .filter(|(_, judgement)| *judgement >= least)
                .map(|(found, _)| found)
                .collect()
        };
        let (mut guilty, odd, open) =
            (those(Judgement::Bad), those(Judgement::Odd), those(Judgement::Unknown));
        guilty.retain(|attempt| attempt.took_part);
        if is_blamed && guilty.is_empty() {
            guilty =
                [&odd, &open].into_iter().find(|few| few.len() == 1).cloned().unwrap_or_default();
        }
        let lanes_of = |attempts: &[&Attempt]| attempts.iter().map(|a| a.lane).collect::<Vec<_>>();
        if is_blamed && guilty.is_empty() {
            return match (odd.as_slice(), open.first().map(|attempt| attempt.lost)) {
                ([_, ..], _) => {
                    Findings::among(&lanes_of(&odd), "several addresses look bad, and none is sure")
                }
                (_, Some(Lost::Nothing)) => {
                    Findings::among(&lanes_of(&open), "the memory map is not known")
                }
                (_, Some(_)) => {
                    Findings::among(&lanes_of(&open), "its address has been overwritten")
                }
                _ => Findings::among(lanes, "none of their addresses can be shown to be bad"),
            };
        }
        let is_guilty = |lane: &Lane| guilty.iter().any(|attempt| attempt.lane == *lane);
        let mut findings = Findings {
            culprits: guilty.iter().map(|found| (found.lane.thread, self.culprit(found))).collect(),
            judged: (lanes.len() - open.len() + guilty.len()) as u64,
            suspects: lanes_of(&odd).into_iter().filter(|lane| !is_guilty(lane)).collect(),
            ..Findings::default()
        };
        if let Some(first) = guilty.first() {
            findings.doubts.extend(first.lost.note().map(str::to_owned));
            let is_private = matches!(first.space, Space::Shared | Space::Local);
            if is_private { &mut findings.notes } else { &mut findings.doubts }
                .extend(self.space_note(first));
        }
        findings
    }

    /// Of the lanes of the blamed warp that surely ran the instruction.
    pub fn address_bits(&self, lanes: &[Lane]) -> Vec<AddressBits> {
        let attempts = self.judge_all(lanes, true).unwrap_or_default().into_iter();
        let bits = |Attempt { lane, space, address, size, lost, .. }| {
            let mask = match lost {
                Lost::Nothing => u64::MAX,
                Lost::HighHalf => u32::MAX.into(),
                // The offset may have carried into it.
                Lost::LowHalf if self.has_offset() => 0,
                Lost::LowHalf => u64::MAX << 32,
                Lost::All => 0,
            };
            AddressBits { lane: lane.thread.lane(), space, address, size, mask }
        };
        attempts.map(|(attempt, _)| attempt).filter(|own| own.took_part).map(bits).collect()
    }

    fn has_offset(&self) -> bool {
        let instruction = self.code.function.code.at(self.code.offset);
        instruction.is_some_and(|own| {
            own.accesses().iter().any(|access| access.offset != 0 || !access.uniform.is_empty())
        })
    }

    fn space_note(&self, attempt: &Attempt) -> Option<String> {
        match attempt.space {
            Space::Local => {
                Some("The address is in local memory, outside the thread's stack.".into())
            }
            Space::Shared if self.exception == Exception::Misaligned => None,
            Space::Shared => {
                let size = self.machine.shared_size(attempt.lane.thread)?;
                let own = size.saturating_sub(reserved_shared_bytes(self.code));
                let start = self.code.function.dynamic_shared_start;
                // Less than that can be mere rounding.
                let given = match start
                    .and_then(|start| size.checked_sub(start))
                    .filter(|&bytes| bytes >= 128)
                {
                    Some(given) if given == own => ", all given by its launch".to_owned(),
                    Some(given) => format!(", of which its launch gave {given}"),
                    None => String::new(),
                };
                Some(format!(
                    "The block has {own} bytes of shared memory{given}. The driver may have rounded that up."
                ))
            }
            _ => {
                let (pointer, distance) = self.nearest(attempt.address)?;
                let is_near = distance.unsigned_abs() < 1 << 32 && attempt.lost == Lost::LowHalf;
                (self.has_unclear_origin(distance) && !is_near && attempt.address >= PAGE_BYTES)
                    .then(|| {
                        format!(
                            "{} is only the nearest pointer; the address may come from another.",
                            pointer.name
                        )
                    })
            }
        }
    }

    /// So far from the nearest pointer, an address may as well have come from another.
    fn has_unclear_origin(&self, distance: i64) -> bool {
        self.pointers.iter().any(|other| other.address != self.pointers[0].address)
            && distance.unsigned_abs() > FAR_BYTES
    }

    /// The worst address of each lane that may have run the instruction.
    fn judge_all(
        &self,
        lanes: &[Lane],
        is_blamed: bool,
    ) -> Result<Vec<(Attempt, Judgement)>, &'static str> {
        let (first, code) = (lanes.first().ok_or("no lane is left")?, &self.code.function.code);
        let instruction =
            code.at(self.code.offset).ok_or("the GPU did not record the instruction")?;
        let accesses = Some(instruction.accesses()).filter(|all| !all.is_empty());
        let accesses = accesses.ok_or("we cannot decode this instruction's address")?;
        let since = Since::of(self.code, self.code.function.offset(first.pc))
            .ok_or("the warp has run on too far")?;
        self.machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect::<Vec<_>>());
        let mut worst = Vec::<(Attempt, Judgement)>::new();
        for access in accesses {
            let attempts = self.attempts(lanes, instruction, access, &since, is_blamed);
            for attempt in attempts.ok_or("its registers cannot be read")? {
                let judgement = self.judge(&attempt);
                match worst.iter_mut().find(|(known, _)| known.lane == attempt.lane) {
                    Some(known) if known.1 < judgement => *known = (attempt, judgement),
                    Some(_) => {}
                    None => worst.push((attempt, judgement)),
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
        since: &Since,
        is_blamed: bool,
    ) -> Option<Vec<Attempt>> {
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
        let mut attempts = Vec::new();
        for lane in lanes.iter().filter(|lane| access.lanes >> lane.thread.lane() & 1 == 1) {
            let registers = &self.machine.state(lane.thread).ok()?.registers;
            if guards
                .iter()
                .all(|guard| registers.get(guard.predicate) != Some((!guard.wanted).into()))
            {
                let (space, address) = self.address(lane, &access)?;
                let took_part =
                    guards.len() == all_guards && !since.has_join && (is_blamed || since.has_run);
                attempts.push(Attempt {
                    lane: *lane,
                    space,
                    address,
                    size: access.size,
                    lost: Lost::Nothing,
                    took_part,
                });
            }
        }
        // A fault can be found so late that the load has already delivered.
        let delivered =
            !is_blamed || !attempts.iter().all(|found| self.is_plausible(found.address));
        let is_lost = |register: &Register| {
            since.writes(*register) || (delivered && access.results.contains(register))
        };
        let lost = match access.base.iter().map(is_lost).collect::<Vec<_>>()[..] {
            _ if since.writes_uniform(&access.uniform) => Lost::All,
            [true, false] => Lost::LowHalf,
            [false, true] => Lost::HighHalf,
            [true, ..] => Lost::All,
            _ => Lost::Nothing,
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
        let uniform = access
            .uniform
            .iter()
            .map(|&register| self.machine.uniform_registers(lane.thread).ok()?.get(register));
        let address = base
            .wrapping_mul(access.scale)
            .wrapping_add(join(uniform.collect())?)
            .wrapping_add_signed(access.offset);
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

    /// A loaded value would hardly pass for half of such an address.
    fn is_plausible(&self, address: u64) -> bool {
        self.nearest(address).is_some_and(|(_, distance)| distance.unsigned_abs() < 4 * PAGE_BYTES)
    }

    fn nearest(&self, address: u64) -> Option<(&PointerArgument, i64)> {
        let distances =
            self.pointers.iter().map(|to| (to, address.wrapping_sub(to.address) as i64));
        distances.min_by_key(|(_, distance)| distance.unsigned_abs())
    }

    fn culprit(&self, attempt: &Attempt) -> Culprit {
        let with_high_half =
            |pointer: &PointerArgument| pointer.address >> 32 << 32 | attempt.address << 32 >> 32;
        let address = match attempt.lost {
            Lost::Nothing => Some(attempt.address),
            Lost::LowHalf => Some(attempt.address >> 32 << 32),
            Lost::HighHalf => {
                self.pointers.iter().map(with_high_half).find(|&at| self.is_plausible(at))
            }
            Lost::All => None,
        };
        let partial = attempt.lost != Lost::Nothing && address.is_some();
        let nearest = address.and_then(|address| match attempt.space {
            Space::Local => None,
            Space::Shared => Some(Nearest {
                name: "shared memory".to_owned(),
                offset: i64::from(address as i32) - reserved_shared_bytes(self.code) as i64,
                element: None,
            }),
            _ => {
                let (pointer, offset) = self.nearest(address).filter(|_| address >= PAGE_BYTES)?;
                let whole = offset.checked_rem(pointer.stride() as i64) == Some(0)
                    && !partial
                    && !self.has_unclear_origin(offset);
                let element = whole.then(|| offset / pointer.stride() as i64);
                Some(Nearest { name: pointer.name.clone(), offset, element })
            }
        });
        let coordinates = attempt.lane.thread.coordinates();
        Culprit {
            coordinates,
            address: address.map(Scalar::Address),
            partial_address: partial,
            nearest,
        }
    }
}

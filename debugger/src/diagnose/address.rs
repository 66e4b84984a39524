//! Finds the lane behind a bad access. The GPU blames the whole warp, but each lane's address is
//! still in its registers, unless the warp has overwritten them since.

use super::fault::Findings;
use crate::inspect::{Call, Code};
use crate::report::{Culprit, Nearest, Scalar};
use crate::target::{Exception, Lane, Machine, WINDOW_BYTES};
use warpdbg_dwarf::sass::{Access, Control};
use warpdbg_dwarf::{INSTRUCTION_BYTES, Register, Space};

/// The GPU maps memory in pages of this size.
const PAGE_BYTES: u64 = 2 << 20;
/// Without a memory map, an address this far from every pointer stands out.
const FAR_BYTES: u64 = 64 << 20;

/// An address that is known to be good.
pub(super) struct Landmark {
    pub name: String,
    pub address: u64,
    /// The size of what it points to, or 0.
    pub stride: u64,
}

pub(super) struct Inquiry<'a> {
    pub machine: &'a dyn Machine,
    pub exception: Exception,
    pub landmarks: &'a [Landmark],
}

/// One lane's address, as its registers give it now.
struct Suspect {
    lane: Lane,
    space: Space,
    address: u64,
}

/// What has been overwritten of a 64-bit address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lost {
    Nothing,
    LowHalf,
    HighHalf,
}

impl Lost {
    fn note(self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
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

impl Inquiry<'_> {
    pub fn examine(&self, lanes: &[Lane]) -> Findings {
        let findings = self.by_address(lanes).unwrap_or_else(|why| {
            let warp = lanes
                .first()
                .map(|lane| format!("warp {} of block {}", lane.thread.warp(), lane.thread.block));
            let warp = warp.unwrap_or_default();
            Findings::none(format!(
                "The guilty lane of {warp} cannot be told: {why}. `explain --memcheck` can tell it."
            ))
        });
        if findings.culprits.is_empty() && lanes.len() == 1 {
            Findings::accusing(lanes)
        } else {
            findings
        }
    }

    fn by_address(&self, lanes: &[Lane]) -> Result<Findings, &'static str> {
        let first = lanes.first().ok_or("no lane is left")?;
        let code =
            self.machine.error_pc(first.thread).and_then(|pc| Call::at(self.machine, pc).code);
        let code = code.ok_or("the GPU did not record the instruction")?;
        let instruction =
            code.function.code.at(code.offset).ok_or("the GPU did not record the instruction")?;
        let mut access =
            instruction.access().ok_or("we cannot decode this instruction's address")?;
        let later = written_since(&code, code.function.offset(first.pc))
            .ok_or("the warp has run on too far")?;
        // Debug code often copies an address from registers that outlive the access.
        let survives =
            |register: &Register| !later.contains(register) && !access.results.contains(register);
        let stand_in = |&register: &Register| {
            let copies = code.function.code.copies_of(register, code.offset);
            [register].into_iter().chain(copies).find(survives).unwrap_or(register)
        };
        access.base = access.base.iter().map(stand_in).collect();
        self.machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect::<Vec<_>>());
        let took_part = |lane: &&Lane| {
            let guard = instruction.guard().filter(|_| later.is_empty());
            let value = |register| self.machine.state(lane.thread).ok()?.registers.get(register);
            guard.is_none_or(|guard| value(guard.predicate) != Some((!guard.wanted).into()))
        };
        let suspects: Option<Vec<_>> =
            lanes.iter().filter(took_part).map(|lane| self.suspect(*lane, &access)).collect();
        let suspects = suspects.ok_or("its registers cannot be read")?;

        // A fault can be found so late that the load has already delivered.
        let delivered = !suspects.iter().all(|suspect| self.is_plausible(suspect.address));
        let is_lost = |register: &Register| {
            later.contains(register) || (delivered && access.results.contains(register))
        };
        let lost: Vec<_> = access.base.iter().map(is_lost).collect();
        let (lost, guilty): (_, Vec<_>) = match (lost.as_slice(), self.exception) {
            ([true, false], Exception::IllegalAddress) => (
                Lost::LowHalf,
                suspects.iter().filter(|suspect| !self.has_good_upper_half(suspect)).collect(),
            ),
            // Alignment shows in the low half alone.
            ([false, true], Exception::Misaligned) => {
                (Lost::HighHalf, self.judge(&suspects, &access))
            }
            (lost, _) if lost.contains(&true) => {
                return Err("its address registers have been overwritten");
            }
            _ => (Lost::Nothing, self.judge(&suspects, &access)),
        };
        if guilty.is_empty() {
            return Err(if lost == Lost::LowHalf {
                "the load overwrote the low half of its address"
            } else {
                "every address looks valid"
            });
        }
        let mut notes = Vec::from_iter(lost.note().map(str::to_owned));
        if let Some(size) =
            self.machine.shared_size(first.thread).filter(|_| guilty[0].space == Space::Shared)
        {
            notes.push(format!("The address is in shared memory, of which the block has {size} bytes, the driver's own included."));
        }
        if guilty[0].space == Space::Local {
            notes.push("The address is in local memory, outside the thread's stack.".to_owned());
        }
        Ok(Findings {
            culprits: guilty.iter().map(|s| (s.lane.thread, self.culprit(s, lost))).collect(),
            notes,
            overflowed: false,
        })
    }

    fn suspect(&self, lane: Lane, access: &Access) -> Option<Suspect> {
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
        let (space, address) = match access.space {
            Space::Generic => self.machine.windows(lane.thread).classify(address),
            Space::Shared | Space::Local => (access.space, address % WINDOW_BYTES),
            space => (space, address),
        };
        Some(Suspect { lane, space, address })
    }

    fn judge<'s>(&self, suspects: &'s [Suspect], access: &Access) -> Vec<&'s Suspect> {
        let is_guilty = |suspect: &&Suspect| match (self.exception, suspect.space) {
            (Exception::Misaligned, _) => !suspect.address.is_multiple_of(access.size.into()),
            (Exception::InvalidAddressSpace, Space::Local | Space::Shared) => true,
            // After a fault, cuda-gdb can no longer read these, so go by their bounds.
            (_, Space::Shared) => self
                .machine
                .shared_size(suspect.lane.thread)
                .is_some_and(|size| suspect.address + u64::from(access.size) > size),
            (_, Space::Local) => {
                let state = self.machine.state(suspect.lane.thread).ok();
                let top = state.and_then(|state| state.registers.get(Register::STACK_POINTER));
                top.is_some_and(|top| suspect.address < top.into())
            }
            _ if self.sees_global_memory(suspect) => !self.is_readable(suspect, suspect.address),
            // The dump has no global memory, so only an address that stands out can be blamed.
            _ => {
                let distance = |suspect: &Suspect| {
                    self.nearest(suspect.address).map_or(0, |(_, by)| by.unsigned_abs())
                };
                let others_are_near = suspects.iter().any(|other| distance(other) < FAR_BYTES);
                suspect.address < PAGE_BYTES || (distance(suspect) > FAR_BYTES && others_are_near)
            }
        };
        suspects.iter().filter(is_guilty).collect()
    }

    fn is_readable(&self, suspect: &Suspect, address: u64) -> bool {
        self.machine.memory(suspect.lane.thread, suspect.space, address, 1).is_ok()
    }

    fn sees_global_memory(&self, suspect: &Suspect) -> bool {
        self.landmarks.iter().any(|landmark| self.is_readable(suspect, landmark.address))
    }

    /// A loaded value would hardly pass for half of such an address.
    fn is_plausible(&self, address: u64) -> bool {
        self.nearest(address).is_some_and(|(_, distance)| distance.unsigned_abs() < 4 * PAGE_BYTES)
    }

    fn has_good_upper_half(&self, suspect: &Suspect) -> bool {
        let start = suspect.address >> 32 << 32;
        matches!(suspect.space, Space::Shared | Space::Local)
            || self.landmarks.iter().any(|landmark| landmark.address >> 32 == start >> 32)
            || (start..=start + u64::from(u32::MAX))
                .step_by(FAR_BYTES as usize)
                .any(|at| self.is_readable(suspect, at))
    }

    fn nearest(&self, address: u64) -> Option<(&Landmark, i64)> {
        let distances = self
            .landmarks
            .iter()
            .map(|landmark| (landmark, address.wrapping_sub(landmark.address) as i64));
        distances.min_by_key(|(_, distance)| distance.unsigned_abs())
    }

    fn culprit(&self, suspect: &Suspect, lost: Lost) -> Culprit {
        let with_high_half =
            |landmark: &Landmark| landmark.address >> 32 << 32 | suspect.address << 32 >> 32;
        let address = match lost {
            Lost::Nothing => Some(suspect.address),
            Lost::LowHalf => Some(suspect.address >> 32 << 32),
            Lost::HighHalf => {
                self.landmarks.iter().map(with_high_half).find(|&at| self.is_plausible(at))
            }
        };
        let partial = lost != Lost::Nothing;
        let is_global = !matches!(suspect.space, Space::Shared | Space::Local);
        let nearest =
            address.filter(|&at| is_global && at >= PAGE_BYTES).and_then(|at| self.nearest(at));
        let nearest = nearest.map(|(Landmark { name, stride, .. }, offset)| {
            let whole = offset.checked_rem(*stride as i64) == Some(0) && !partial;
            Nearest { name: name.clone(), offset, element: whole.then(|| offset / *stride as i64) }
        });
        let coordinates = suspect.lane.thread.coordinates();
        Culprit {
            coordinates,
            address: address.map(Scalar::Address),
            partial_address: partial,
            nearest,
        }
    }
}

/// The registers written after the faulting instruction, up to where the warp stands. `None` if
/// the way there is not a straight line of known instructions.
fn written_since(fault: &Code, now: u32) -> Option<Vec<Register>> {
    let mut written = Vec::new();
    let between = fault.offset + INSTRUCTION_BYTES..Some(now).filter(|&now| now >= fault.offset)?;
    for offset in between.step_by(INSTRUCTION_BYTES as usize) {
        let instruction = fault.function.code.at(offset)?;
        if matches!(instruction.control(offset), Control::Call | Control::IndirectJump) {
            return None;
        }
        written
            .extend(instruction.written_registers()?.map(|number| Register::General(number as u8)));
    }
    Some(written)
}

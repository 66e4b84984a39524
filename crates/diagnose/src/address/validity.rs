//! Decides whether the GPU could have used one lane's address.

use super::{AddressAnalysis, FAR_BYTES, LaneAccess, LostBits, PAGE_BYTES};
use std::ops::Range;
use warpdbg_cuda::{Register, Space};
use warpdbg_target::Exception;

/// No two bytes within a stretch of this size differ in whether they can be read.
const PROBE_BYTES: u64 = 4096;

/// How sure we are that an address is bad, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Validity {
    Good,
    Unknown,
    /// The address looks bad, but that cannot be checked.
    Odd,
    Bad,
}

impl AddressAnalysis<'_> {
    pub(super) fn judge(&self, attempt: &LaneAccess) -> Validity {
        let bad_if = |is_bad: Option<bool>| match is_bad {
            Some(true) => Validity::Bad,
            Some(false) => Validity::Good,
            None => Validity::Unknown,
        };
        let (id, is_misaligned) =
            (attempt.lane.thread, !attempt.address.is_multiple_of(attempt.size.into()));
        let is_private = matches!(attempt.space, Space::Shared | Space::Local);
        let is_in_window = || {
            let (space, _) = self.machine.windows(id).classify(attempt.address);
            matches!(space, Space::Shared | Space::Local)
        };
        match (self.exception, attempt.lost, attempt.space) {
            // Alignment shows in the low half alone.
            (Exception::Misaligned, LostBits::Nothing | LostBits::HighHalf, _) => {
                bad_if(Some(is_misaligned))
            }
            (Exception::IllegalAddress, LostBits::LowHalf, _) if !is_private => {
                self.judge_upper_half(attempt)
            }
            (_, LostBits::LowHalf | LostBits::HighHalf | LostBits::All, _) => Validity::Unknown,
            // A global access that strays into the window of shared or local memory raises it too.
            (Exception::InvalidAddressSpace, ..) if is_private || is_in_window() => Validity::Bad,
            (Exception::IllegalInstruction, ..) if is_misaligned => Validity::Bad,
            // After a fault, cuda-gdb can no longer read these, so go by their bounds.
            (.., Space::Shared) => bad_if(
                self.machine
                    .shared_size(id)
                    .map(|size| attempt.address + u64::from(attempt.size) > size),
            ),
            (.., Space::Local) => {
                let state = self.machine.state(id).ok();
                let top = state.and_then(|state| state.registers.get(Register::STACK_POINTER));
                bad_if(top.map(|top| attempt.address < top.into()))
            }
            (Exception::OutOfRange, _, Space::Global) => Validity::Good,
            _ if self.pinned.iter().any(|bytes| bytes.contains(&attempt.address)) => Validity::Good,
            // It may lie in a window that we do not know.
            (.., Space::Generic) if !self.is_readable(attempt, attempt.address) => Validity::Odd,
            _ if attempt.address < PAGE_BYTES => Validity::Bad,
            _ if self.sees_global_memory(attempt) => {
                match self.is_readable(attempt, attempt.address) {
                    true => self.judge_readable(attempt),
                    false => Validity::Bad,
                }
            }
            _ => self.judge_by_distance(attempt.address, FAR_BYTES),
        }
    }

    /// Judges an address that can be read. A live cuda-gdb reads zeros where the driver has only
    /// reserved addresses, so a blank page far from every logged allocation is still bad.
    fn judge_readable(&self, attempt: &LaneAccess) -> Validity {
        let address = attempt.address;
        let is_live = self.machine.has_global_memory(address..=address).is_none();
        let is_variable = self.code.image.module.global_symbol_at(address).is_some();
        let Some(allocations) = self.allocations.as_ref().filter(|_| is_live && !is_variable)
        else {
            return Validity::Good;
        };
        let page = |address: u64| address / PAGE_BYTES;
        let pages_away = |bytes: &Range<u64>| {
            let (first, last) = (page(bytes.start), page(bytes.end));
            first.saturating_sub(page(address)).max(page(address).saturating_sub(last))
        };
        let pointers = self.pointers.0.iter().map(|pointer| pointer.address..pointer.address);
        let nearest =
            allocations.iter().cloned().chain(pointers).map(|bytes| pages_away(&bytes)).min();
        let is_blank = || {
            let start = address - address % PROBE_BYTES;
            let bytes =
                self.machine.memory(attempt.lane.thread, Space::Global, start, PROBE_BYTES as _);
            bytes.is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0))
        };
        match nearest.map(|pages| pages * PAGE_BYTES) {
            Some(FAR_BYTES..) if is_blank() => Validity::Bad,
            Some(1..) if is_blank() => Validity::Odd,
            _ => Validity::Good,
        }
    }

    fn judge_upper_half(&self, attempt: &LaneAccess) -> Validity {
        let start = attempt.address >> 32 << 32;
        match self.machine.has_global_memory(start..=start + u64::from(u32::MAX)) {
            _ if start == 0 => Validity::Bad,
            Some(false) => Validity::Bad,
            _ if self.pointers.0.iter().any(|pointer| pointer.address >> 32 == start >> 32) => {
                Validity::Unknown
            }
            Some(true) => Validity::Unknown,
            None => self.judge_by_distance(start, 0),
        }
    }

    fn judge_by_distance(&self, address: u64, far: u64) -> Validity {
        match self.nearest(address) {
            Some((_, distance)) if distance > far => Validity::Odd,
            _ => Validity::Unknown,
        }
    }

    fn is_readable(&self, attempt: &LaneAccess, address: u64) -> bool {
        let probe = || self.machine.memory(attempt.lane.thread, Space::Global, address, 1).is_ok();
        let known = self.machine.has_global_memory(address..=address);
        known.unwrap_or_else(|| {
            *self.probed.borrow_mut().entry(address / PROBE_BYTES).or_insert_with(probe)
        })
    }

    fn sees_global_memory(&self, attempt: &LaneAccess) -> bool {
        self.machine.has_global_memory(0..=u64::MAX) == Some(true)
            || self.pointers.0.iter().any(|pointer| self.is_readable(attempt, pointer.address))
    }
}

//! Decides whether the GPU could have used one lane's address.

use super::LostBits::{All, HighHalf, LowHalf, Nothing};
use super::{AddressAnalysis, FAR_BYTES, LaneAccess, PAGE_BYTES};
use std::ops::Range;
use warpdbg_cuda::{Register, Space};
use warpdbg_target::{Exception, Lane};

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
        let bad_if = |is_bad: bool| if is_bad { Validity::Bad } else { Validity::Good };
        let &LaneAccess { lane: Lane { thread: id, .. }, space, address, size, lost, .. } = attempt;
        let is_misaligned = !address.is_multiple_of(size.into());
        let is_private = |space| matches!(space, Space::Shared | Space::Local);
        let is_in_window =
            || is_private(space) || is_private(self.machine.windows(id).classify(address).0);
        match (self.exception, lost, space) {
            // Alignment shows in the low half alone.
            (Exception::Misaligned, Nothing | HighHalf, _) => bad_if(is_misaligned),
            (Exception::IllegalAddress, LowHalf, _) if !is_private(space) => {
                self.judge_high(address)
            }
            (_, LowHalf | HighHalf | All, _) => Validity::Unknown,
            // A global access that strays into the window of shared or local memory raises it too.
            (Exception::InvalidAddressSpace, ..) if is_in_window() => Validity::Bad,
            (Exception::IllegalInstruction, ..) if is_misaligned => Validity::Bad,
            // After a fault, cuda-gdb can no longer read these, so go by their bounds.
            (.., Space::Shared) => {
                let end = self.machine.shared_size(id);
                end.map_or(Validity::Unknown, |end| bad_if(address + u64::from(size) > end))
            }
            (.., Space::Local) => {
                let state = self.machine.state(id).ok();
                let top = state.and_then(|state| state.registers.get(Register::STACK_POINTER));
                top.map_or(Validity::Unknown, |top| bad_if(address < top.into()))
            }
            (Exception::OutOfRange, _, Space::Global) => Validity::Good,
            _ if self.pinned.iter().any(|bytes| bytes.contains(&address)) => Validity::Good,
            // It may lie in a window that we do not know.
            (.., Space::Generic) if !self.is_readable(attempt, address) => Validity::Odd,
            _ if address < PAGE_BYTES => Validity::Bad,
            _ if !self.sees_global_memory(attempt) => self.judge_by_distance(address, FAR_BYTES),
            _ if self.is_readable(attempt, address) => self.judge_readable(attempt),
            _ => Validity::Bad,
        }
    }

    /// Judges an address that can be read. A live cuda-gdb reads zeros where the driver has only
    /// reserved addresses, so a blank page far from every logged allocation is still bad.
    fn judge_readable(&self, attempt: &LaneAccess) -> Validity {
        let address = attempt.address;
        let is_live = self.machine.has_global_memory(address..=address).is_none();
        let is_variable = self.code.image.module.global_symbol_at(address).is_some();
        let allocations = self.allocations.as_ref().filter(|_| is_live && !is_variable);
        let Some(allocations) = allocations else { return Validity::Good };
        let page = |address: u64| address / PAGE_BYTES;
        let pages_away = |bytes: Range<u64>| {
            let (first, last) = (page(bytes.start), page(bytes.end));
            first.saturating_sub(page(address)).max(page(address).saturating_sub(last))
        };
        let pointers = self.pointers.0.iter().map(|pointer| pointer.address..pointer.address);
        let nearest = allocations.iter().cloned().chain(pointers).map(pages_away).min();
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

    /// Judges an address of which only the high half is left.
    fn judge_high(&self, address: u64) -> Validity {
        let start = address >> 32 << 32;
        let has_pointer = self.pointers.0.iter().any(|it| it.address >> 32 == start >> 32);
        match self.machine.has_global_memory(start..=start + u64::from(u32::MAX)) {
            has_memory if start == 0 || has_memory == Some(false) => Validity::Bad,
            None if !has_pointer => self.judge_by_distance(start, 0),
            _ => Validity::Unknown,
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

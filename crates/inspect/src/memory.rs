//! Raw bytes and addresses, for a memory or disassembly view. They carry no state.

use crate::value::Storage;
use crate::{Expression, Inspector, Viewpoint, site_of};
use warpdbg_cuda::{Pc, Space};
use warpdbg_report::{Result, Site};
use warpdbg_target::{Code, Focus, HostScope};

impl Inspector<'_> {
    /// Where a GPU pointer leads, or where any other value lies if it is in memory.
    pub fn memory_behind(&self, at: Viewpoint, expression: &Expression) -> Option<(Space, u64)> {
        let found = self.in_frame(at, |frame| {
            let value = frame.value(expression)?;
            Ok(match frame.follow(&value).unwrap_or(value).storage {
                Storage::Memory(space, address) => Some(frame.thread.resolve(space, address)),
                _ => None,
            })
        });
        found.ok().flatten()
    }

    /// As many of `size` bytes as can be read, from `address` on. The host has only one space.
    pub fn read_memory(
        &self,
        of: Focus,
        space: Space,
        address: u64,
        size: usize,
    ) -> Result<Vec<u8>> {
        match of {
            Focus::Gpu(id) => {
                let thread = self.thread(id)?;
                Ok(longest_read(size, |size| thread.memory(space, address, size).ok()))
            }
            Focus::Host(thread) => {
                let host = self.live_host()?;
                host.select_frame(HostScope { thread, frame: 0 })?;
                Ok(longest_read(size, |size| host.read_bytes(address, size)))
            }
        }
    }

    /// The instruction that faulted, where the GPU has told it.
    pub fn faulting_pc(&self) -> Option<Pc> {
        let fault = self.fault.filter(|_| !self.is_past())?;
        fault.pc.or_else(|| self.machine().ok()?.error_pc(fault.thread?))
    }

    /// The source line of a GPU instruction.
    pub fn site_at(&self, pc: Pc) -> Option<Site> {
        let code = Code::at(self.machine().ok()?, pc)?;
        code.function.frames(code.offset).last().map(site_of)
    }
}

/// Targets read all or nothing, so the end of what they have is found by halving.
fn longest_read(size: usize, read: impl Fn(usize) -> Option<Vec<u8>>) -> Vec<u8> {
    let (mut best, mut readable, mut limit, mut attempt) = (Vec::new(), 0, size, size);
    while readable < limit {
        match read(attempt) {
            Some(bytes) => (best, readable) = (bytes, attempt),
            None => limit = attempt - 1,
        }
        attempt = readable + (limit - readable).div_ceil(2);
    }
    best
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_read_ends_where_memory_does() {
        for available in 0..12 {
            let read = |size| (size <= available).then(|| vec![7; size]);
            assert_eq!(super::longest_read(10, read).len(), available.min(10));
        }
    }
}

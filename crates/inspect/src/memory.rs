//! Raw bytes and addresses, for a memory or disassembly view. They carry no state.

use crate::{Expression, Inspector, OrLog, Viewpoint, site_of};
use warpdbg_cuda::{Pc, Space};
use warpdbg_report::{Result, Site};
use warpdbg_target::{Code, Focus, HostScope};

impl Inspector<'_> {
    /// Returns where a GPU pointer leads, or where any other value lies if it is in memory.
    pub(crate) fn memory_behind(&self, at: Viewpoint, value: &Expression) -> Option<(Space, u64)> {
        let address = self.in_frame(at, |frame| {
            let value = frame.value(value)?;
            Ok(frame.memory_address(&frame.follow(&value).unwrap_or(value)))
        });
        address.or_log("a value gets no memory reference")?
    }

    /// Reads as many of `size` bytes as can be read. On the host, `space` is ignored.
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

    /// Returns the instruction that faulted, if the GPU has told it.
    pub fn faulting_pc(&self) -> Option<Pc> {
        let fault = self.fault.filter(|_| !self.is_past())?;
        fault.pc.or_else(|| self.machine().ok()?.error_pc(fault.thread?))
    }

    /// Returns the source line of a GPU instruction.
    pub fn site_at(&self, pc: Pc) -> Option<Site> {
        let code = Code::at(self.machine().ok()?, pc)?;
        code.function.frames(code.offset).last().map(site_of)
    }
}

/// Finds the longest read that succeeds by bisection, since a target reads all or nothing.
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

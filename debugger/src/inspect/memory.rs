//! Raw bytes and addresses, for a memory or disassembly view. They carry no state.

use super::expression::Expression;
use super::value::Storage;
use super::{Call, Viewpoint, site_of};
use crate::report::Site;
use crate::{Focus, Result, Session};
pub use warpdbg_cuda::{INSTRUCTION_BYTES, Pc, Space};

impl Session {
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
                let gdb = self.live()?;
                gdb.select_host(crate::target::gdb::host::HostScope { thread, frame: 0 })?;
                Ok(longest_read(size, |size| {
                    let answer =
                        gdb.ask(format!("-data-read-memory-bytes {address:#x} {size}")).ok()?;
                    let block = answer.fields.get("memory").items().next()?;
                    from_hex(block.text("contents")?).filter(|bytes| bytes.len() == size)
                }))
            }
        }
    }

    /// The instruction that faulted, where the GPU has told it.
    pub fn faulting_pc(&self) -> Option<Pc> {
        let fault = self.run.fault.as_ref().filter(|_| self.history.shown().is_none())?;
        fault.pc.or_else(|| self.machine().ok()?.error_pc(fault.thread?))
    }

    /// The source line of a GPU instruction.
    pub fn site_at(&self, pc: Pc) -> Option<Site> {
        let code = Call::at(self.machine().ok()?, pc).code?;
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

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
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

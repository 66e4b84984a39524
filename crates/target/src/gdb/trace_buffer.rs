//! The trace buffer, which we share with the program. It can be read while that runs, and after its end.

use super::Gdb;
use memmap2::MmapRaw;
use std::fs::File;
use std::sync::atomic::AtomicU32;
use warpdbg_agent::protocol::guards::TRACE_BYTES;
use warpdbg_guard::{BUFFER_BYTES, BufferReader};

const _: () = assert!(TRACE_BYTES == BUFFER_BYTES);

pub(super) struct TraceBuffer {
    /// The buffer's address in the program, and on its GPU.
    pub address: u64,
    pub map: MmapRaw,
    pub reader: BufferReader,
    /// Some guard writes to the buffer. Until then it takes no memory.
    pub is_used: bool,
}

impl TraceBuffer {
    pub fn open(pid: u32, descriptor: u64, address: u64) -> Option<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        let file = File::options().read(true).write(true).open(path).ok()?;
        let map = MmapRaw::map_raw(&file).ok().filter(|map| map.len() == BUFFER_BYTES)?;
        Some(Self { address, map, reader: BufferReader::default(), is_used: false })
    }
}

pub(super) fn words(map: &MmapRaw) -> &[AtomicU32] {
    // SAFETY: a mapping is aligned, and atomics may be changed by others.
    unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), map.len() / size_of::<u32>()) }
}

impl Gdb {
    pub(super) fn has_records(&self) -> bool {
        let buffer = self.guards.buffer.borrow();
        buffer
            .as_ref()
            .is_some_and(|buffer| buffer.is_used && buffer.reader.has_news(words(&buffer.map)))
    }
}

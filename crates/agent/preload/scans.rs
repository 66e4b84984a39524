//! Launches `scan.ptx` for the Python code that watches PyTorch's operators. Those launches are not
//! the program's, so they are neither logged nor checked.

use crate::driver::{self, address_of, ask};
use crate::orders::NOT_FOUND;
use crate::protocol::scan::{ENTRIES_IN_LAUNCH, Entry, KERNEL, PTX, SLOT_BYTES};
use crate::{captures, fork};
use std::ffi::CString;
use std::sync::OnceLock;

const THREADS: u64 = 256;
const BYTES_PER_BLOCK: u64 = 16 << 10;
/// This many blocks fill any GPU.
const MOST_BLOCKS: u64 = 2048;

/// Returns the kernel in a form that serves every context.
fn load() -> Option<usize> {
    let (text, name) = (CString::new(PTX).ok()?, CString::new(KERNEL).ok()?);
    let (mut library, mut kernel) = (0_usize, 0_usize);
    ask!(c"cuLibraryLoadData", &raw mut library, text.as_ptr(), 0, 0, 0, 0, 0, 0)?;
    ask!(c"cuLibraryGetKernel", &raw mut kernel, library, name.as_ptr()).map(|()| kernel)
}

/// Scans arrays in a stream, each into the next slot. Returns the driver's error code.
///
/// # Safety
/// There must be `count` entries, and as many slots in the GPU's memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpdbg_scan(
    entries: *const Entry,
    count: usize,
    slots: usize,
    stream: usize,
) -> u32 {
    static LOADED: OnceLock<Option<usize>> = OnceLock::new();
    let kernel = *LOADED.get_or_init(|| fork::excluded(|| captures::relaxed(load)));
    let Some((kernel, launch)) = kernel.zip(address_of!(c"cuLaunchKernel")) else {
        return NOT_FOUND;
    };
    // SAFETY: as the caller promises.
    let parts = unsafe { std::slice::from_raw_parts(entries, count) }.chunks(ENTRIES_IN_LAUNCH);
    for (part, slots) in parts.zip((slots..).step_by(ENTRIES_IN_LAUNCH * SLOT_BYTES)) {
        let mut padded = [Entry::default(); ENTRIES_IN_LAUNCH];
        padded[..part.len()].copy_from_slice(part);
        let largest = part.iter().map(|entry| entry.bytes).max().unwrap_or(0);
        let most = MOST_BLOCKS / part.len().min(8) as u64;
        let blocks = largest.div_ceil(BYTES_PER_BLOCK).clamp(1, most) as usize;
        let parameters = [&raw const padded as usize, &raw const slots as usize];
        let (threads, parameters) = (THREADS as usize, parameters.as_ptr() as usize);
        let arguments = [kernel, blocks, part.len(), 1, threads, 1, 1, 0, stream, parameters, 0];
        // SAFETY: these are the arguments of `cuLaunchKernel`.
        if let code @ 1.. = unsafe { driver::invoke(launch, &arguments) } {
            return code;
        }
    }
    0
}

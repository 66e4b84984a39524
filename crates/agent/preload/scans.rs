//! Looks for NaNs in arrays, for the Python code that watches PyTorch's operators. The launches of
//! `scan.ptx` are not the program's, so they are neither logged nor checked.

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

/// Returns the offset of the first byte that gets a sign bit, when `addend` is added to the magnitudes.
fn first_flagged(bytes: &[u8], signs: u64, addend: u64) -> Option<usize> {
    /// So many words are tested at once, with vector instructions.
    const WORDS_IN_RUN: usize = 64;
    let flags = |word: &[u8; 8]| (u64::from_le_bytes(*word) & !signs).wrapping_add(addend) & signs;
    let ((words, tail), mut last) = (bytes.as_chunks(), [0; 8]);
    last[..tail.len()].copy_from_slice(tail);
    let is_clean = |run: &&[[u8; 8]]| run.iter().fold(0, |all, word| all | flags(word)) == 0;
    let clean: usize = words.chunks(WORDS_IN_RUN).take_while(is_clean).map(<[_]>::len).sum();
    let mut rest = (clean..).zip(words[clean..].iter().chain([&last]).map(flags));
    let (index, found) = rest.find(|(_, found)| *found != 0)?;
    Some(8 * index + found.trailing_zeros() as usize / 8)
}

/// Scans an array in the host's memory into a slot, and returns 1 if it has found anything.
///
/// # Safety
/// The entry must describe memory that can be read.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpdbg_scan_on_host(entry: *const Entry, slot: &mut [usize; 2]) -> u32 {
    // SAFETY: as the caller promises.
    let (bytes, [signs, from_infinity, from_nan]) = unsafe {
        let Entry { address, bytes, patterns } = entry.read_unaligned();
        (std::slice::from_raw_parts(address as *const u8, bytes as usize), patterns)
    };
    let Some(first) = first_flagged(bytes, signs, from_infinity) else { return 0 };
    *slot = [!first, first_flagged(bytes, signs, from_nan).map_or(0, |nan| !nan)];
    1
}

//! Looks for the launch after which a buffer first has more NaNs. Buffers have no types, so this
//! only gives suspects.

use crate::captures::{self, IdleGpu};
use crate::driver::ask;
use crate::log::{Launch, Omission, Record, ScanObstacle, Unscanned};
use crate::protocol::SCAN_VARIABLE;
use crate::recorder;
use std::sync::OnceLock;

const CHUNK_WORDS: usize = 1 << 20;

pub fn is_wanted() -> bool {
    static IS_WANTED: OnceLock<bool> = OnceLock::new();
    *IS_WANTED.get_or_init(|| std::env::var_os(SCAN_VARIABLE).is_some())
}

/// Returns whether a word is a NaN as GPUs and hosts make them. A wider test would match integers.
fn is_nan(word: u32) -> bool {
    // A float, a half or a bfloat16 from a GPU; a float or a double's upper half from anywhere;
    // and two halves or bfloat16s from a host.
    (word >> 16 == 0x7fff)
        | (word & 0x7fff_ffff == 0x7fc0_0000)
        | (word & 0x7fff_ffff == 0x7ff8_0000)
        | (word == 0x7e00_7e00)
        | (word == 0x7fc0_7fc0)
}

/// Counts the NaNs in device memory, and returns the count and the address of the first.
fn count(start: u64, end: u64) -> Option<(u64, u64)> {
    let total = (end - start) as usize / 4;
    let (mut words, mut count, mut first) = (vec![0_u32; total.min(CHUNK_WORDS)], 0, None);
    for done in (0..total).step_by(CHUNK_WORDS) {
        let (words, at) = (&mut words[..CHUNK_WORDS.min(total - done)], start + 4 * done as u64);
        ask!(c"cuMemcpyDtoH_v2", words.as_mut_ptr(), at, 4 * words.len())?;
        count += words.iter().filter(|word| is_nan(**word)).count() as u64;
        if count > 0 && first.is_none() {
            first = words.iter().position(|word| is_nan(*word)).map(|index| at + 4 * index as u64);
        }
    }
    Some((count, first.unwrap_or(start)))
}

/// Looks at the buffers of a launch that has just been made, or logs why it cannot.
pub fn scan(launch: &Launch) {
    if let Err(obstacle) = scan_buffers(launch) {
        skip(launch, obstacle);
    }
}

/// Logs that a launch's buffers are not looked at.
pub fn skip(launch: &Launch, obstacle: ScanObstacle) {
    let unscanned =
        Unscanned { kernel: launch.kernel, first_launch: launch.number, count: 1, obstacle };
    recorder::with(|recorder| recorder.append_alone(&Record::Unscanned(unscanned)));
}

fn scan_buffers(launch: &Launch) -> Result<(), ScanObstacle> {
    if recorder::with(|recorder| recorder.has_omission(Omission::Arguments)) != Some(false) {
        return Err(ScanObstacle::Unreadable);
    }
    let obstacle = || if captures::is_open() { ScanObstacle::Capture } else { ScanObstacle::Busy };
    let _gpu = IdleGpu::acquire().ok_or_else(obstacle)?;
    let mut result = Ok(());
    for (offset, word) in (0..).step_by(8).zip(launch.arguments.as_chunks().0) {
        let pointer = u64::from_le_bytes(*word);
        let Some((start, end)) =
            recorder::with(|recorder| recorder.memory.allocation(pointer)).flatten()
        else {
            continue;
        };
        let Some((count, first)) = count(start, end) else {
            result = Err(ScanObstacle::Unreadable);
            continue;
        };
        recorder::with(|recorder| {
            if recorder.memory.nans.insert(start, count).unwrap_or(0) < count {
                let (kernel, number, distance) =
                    (launch.kernel, launch.number, first.wrapping_sub(pointer));
                recorder.note_nans(&format!("{kernel} {number} {offset} {distance} {count}\n"));
            }
        });
    }
    result
}

//! Finds the words among a launch's arguments that lead to freed memory, or to the host's own.

use crate::log::{Launch, Omission, Record, StrayPointer};
use crate::memory::Region;
use crate::recorder::{self, Recorder};
use crate::{driver, system};

/// How often the driver is asked about each unknown word of a kernel's arguments, as that is slow.
const MAX_PROBES: u8 = 8;
/// The range that all valid pointers lie in.
const ADDRESSES: std::ops::Range<u64> = 0x40_0000..1 << 48;

/// Adds to `found` each argument word that points to no live memory, for [`confirm`] to check.
pub fn find_suspects(
    recorder: &mut Recorder,
    launch: &Launch,
    found: &mut Vec<(StrayPointer, Region)>,
) {
    let counts = &mut recorder.kernels.counters[launch.kernel as usize];
    for (offset, word) in (0..).step_by(8).zip(launch.arguments.as_chunks().0) {
        let address = u64::from_le_bytes(*word);
        let region = if ADDRESSES.contains(&address) {
            recorder.memory.region(address)
        } else {
            Region::Live
        };
        if region != Region::Live && !counts.reported.contains(&offset) {
            let probes = counts.probes.entry(offset).or_default();
            if *probes < MAX_PROBES || region == Region::Freed {
                *probes = probes.saturating_add(1);
                found.push((
                    StrayPointer {
                        launch: launch.clone(),
                        offset,
                        address,
                        ..StrayPointer::default()
                    },
                    region,
                ));
            }
        }
    }
}

/// Logs a stray pointer if the driver agrees, since memory can come by calls that are not watched.
pub fn confirm(mut stray: StrayPointer, region: Region) {
    const READS_HOST_MEMORY: u32 = 88;
    let is_on_host = || system::copy_from(stray.address as usize, &mut [0]);
    let sees_all_memory =
        || recorder::with(|recorder| !recorder.has_omission(Omission::Memory)) == Some(true);
    let is_stray = match (driver::knows_address(stray.address), is_on_host()) {
        (Some(false), true) => driver::device_attribute(READS_HOST_MEMORY) == Some(0),
        (Some(false), false) => region == Region::Freed,
        // A kernel is loaded for its first launch, and its code can take the freed place.
        (Some(true), false) => {
            region == Region::Freed && stray.launch.number == 1 && sees_all_memory()
        }
        _ => false,
    };
    if is_stray {
        stray.is_freed = !is_on_host();
        recorder::with(|recorder| {
            recorder.kernels.counters[stray.launch.kernel as usize].reported.push(stray.offset);
            recorder.append(&Record::StrayPointer(stray));
        });
    }
}

//! The functions that the driver gives a kernel.

use super::observer::{LibraryEvent, ObserverRef, Step};
use super::printf;
use crate::decode::Call;
use crate::machine::{Access, Core, FaultKind, Outcome, Place, Plane, Unsupported, lanes};
use std::ops::Range;
use warpdbg_ptx::syntax::Space;

/// The length at which a string that a kernel prints is cut off.
const MAX_STRING_BYTES: u64 = 1 << 16;

/// One lane's view of memory.
pub(super) struct Reader<'a, 'b> {
    core: &'a mut Core<'b>,
    lane: usize,
    observed: Option<(ObserverRef<'a>, Step)>,
}

impl Reader<'_, '_> {
    fn notify(&self, event: LibraryEvent) {
        if let Some((observer, step)) = &self.observed {
            observer.borrow_mut().library_event(self.core, step, self.lane, event);
        }
    }

    fn bits_at(&mut self, place: Place, size: usize) -> u64 {
        if let Place::Local(at) = place {
            self.notify(LibraryEvent::Use(at..at + size));
        }
        self.core.read_bits(place, self.lane, size)
    }

    pub fn bits(&mut self, address: u64, size: u64) -> Outcome<u64> {
        let place =
            self.core.locate(Space::Generic, Access::Read, size, |_| (address, size))?[self.lane];
        Ok(self.bits_at(place, size as usize))
    }

    pub fn string(&mut self, address: u64, limit: Option<u64>) -> Outcome<Vec<u8>> {
        let offsets = 0..limit.unwrap_or(u64::MAX).min(MAX_STRING_BYTES);
        let bytes = offsets.map(|at| self.bits(address.wrapping_add(at), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }

    /// Allocates a block for `malloc`. Returns `None` if the heap is full.
    fn allocate(&mut self, size: u64) -> Outcome<Option<Range<u64>>> {
        let (is_tracking, memory) = (!self.core.shared.unset.is_empty(), &mut *self.core.memory);
        match memory.allocate(size) {
            Some(address) => {
                if is_tracking {
                    memory.overlay.write(address, Plane::Unset, &vec![0xff; size as usize]);
                }
                Ok(Some(address..address + size))
            }
            // The program may have asked for a larger heap.
            None if memory.has_earlier_heap => Err(Unsupported::LargerHeap.into()),
            None => Ok(None),
        }
    }

    fn free(&mut self, address: u64) -> Outcome {
        if self.core.memory.may_be_in_earlier_heap(address) {
            return Err(Unsupported::EarlierHeap.into());
        }
        self.core.memory.free(address).ok_or(FaultKind::BadFree(address))?;
        self.notify(LibraryEvent::Free(address));
        Ok(())
    }
}

pub(super) fn call(
    (name, call): (&str, &Call),
    core: &mut Core<'_>,
    observed: Option<(ObserverRef<'_>, Step)>,
    output: &mut Vec<u8>,
) -> Outcome {
    let (all, frame) = (core.mask, core.frame.start);
    let place = |bytes: &Range<u32>| ((frame + bytes.start) as usize, bytes.len().min(8));
    for lane in lanes(all) {
        core.mask = 1 << lane;
        let (mut reader, mut block) = (Reader { core, lane, observed }, None);
        let arguments = call.arguments.iter().map(place);
        let arguments =
            Vec::from_iter(arguments.map(|(at, size)| reader.bits_at(Place::Local(at), size)));
        let result = match (name, &arguments[..]) {
            // The GPU has printed it already.
            ("vprintf", _) if reader.core.memory.overlay.device.is_some() => 0,
            ("malloc" | "free", _) if reader.core.memory.overlay.device.is_some() => {
                return Err(FaultKind::UnknownValue.into());
            }
            ("vprintf", &[format, values]) => printf::print(&mut reader, format, values, output)?,
            ("malloc", &[size]) => {
                block = reader.allocate(size)?;
                block.as_ref().map_or(0, |block| block.start)
            }
            ("free", &[0]) => 0,
            ("free", &[address]) => reader.free(address).map(|()| 0)?,
            ("__assertfail", &[test, file, line, function, _]) => {
                let texts =
                    [test, file, function].map(|at| reader.string(at, None).unwrap_or_default());
                let [test, file, function] = texts.each_ref().map(|it| String::from_utf8_lossy(it));
                let core = &reader.core;
                let [a, b, c] = core.geometry.block_index(core.block);
                let [x, y, z] =
                    [0, 1, 2].map(|axis| core.geometry.thread_indices(core.warp, axis)[lane]);
                let who = format!("block: [{a},{b},{c}], thread: [{x},{y},{z}]");
                let text = format!("{file}:{line}: {function}: {who} Assertion `{test}` failed.\n");
                output.extend(text.bytes());
                0
            }
            _ => return Err(Unsupported::Function(name.to_owned()).into()),
        };
        for (at, size) in call.results.iter().map(place) {
            reader.core.assign(Place::Local(at), lane, &result.to_le_bytes()[..size]);
            reader.notify(LibraryEvent::Result(at..at + size, block.take()));
        }
    }
    if name == "__assertfail" { Err(FaultKind::Assert.into()) } else { Ok(()) }
}

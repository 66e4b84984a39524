//! The functions that the driver gives a kernel.

use super::printf;
use crate::decode::Call;
use crate::machine::{Access, Core, FaultKind, Outcome, Place, lanes};
use crate::syntax::Space;

/// A string that a kernel prints is cut here.
const MAX_STRING_BYTES: u64 = 1 << 16;

/// One lane's view of memory.
pub(super) struct Reader<'a, 'b> {
    core: &'a mut Core<'b>,
    lane: usize,
}

impl Reader<'_, '_> {
    pub fn bits(&mut self, address: u64, size: u64) -> Outcome<u64> {
        let place =
            self.core.locate(Space::Generic, Access::Read, size, |_| (address, size))?[self.lane];
        Ok(self.core.read_bits(place, self.lane, size as usize))
    }

    pub fn string(&mut self, address: u64, limit: Option<u64>) -> Outcome<Vec<u8>> {
        let offsets = 0..limit.unwrap_or(u64::MAX).min(MAX_STRING_BYTES);
        let bytes = offsets.map(|at| self.bits(address.wrapping_add(at), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }
}

pub(super) fn call(name: &str, call: &Call, core: &mut Core<'_>, output: &mut Vec<u8>) -> Outcome {
    let (all, frame) = (core.mask, core.frame.start);
    let place = |bytes: &std::ops::Range<u32>| {
        (Place::Local((frame + bytes.start) as usize), bytes.len().min(8))
    };
    for lane in lanes(all) {
        core.mask = 1 << lane;
        let arguments =
            call.arguments.iter().map(place).map(|(place, size)| core.read_bits(place, lane, size));
        let arguments: Vec<_> = arguments.collect();
        let mut reader = Reader { core, lane };
        let result = match (name, &arguments[..]) {
            // The GPU has printed it already.
            ("vprintf", _) if reader.core.memory.overlay.foreign.is_some() => 0,
            ("malloc" | "free", _) if reader.core.memory.overlay.foreign.is_some() => {
                return Err(FaultKind::Unknown.into());
            }
            ("vprintf", &[format, values]) => printf::print(&mut reader, format, values, output)?,
            ("malloc", &[size]) => core.memory.allocate(size).unwrap_or(0),
            ("free", &[0]) => 0,
            ("free", &[address]) => {
                core.memory.free(address).map(|()| 0).ok_or(FaultKind::BadFree(address))?
            }
            ("__assertfail", &[test, file, line, function, _]) => {
                let [test, file, function] = [test, file, function].map(|address| {
                    String::from_utf8_lossy(&reader.string(address, None).unwrap_or_default())
                        .into_owned()
                });
                let [a, b, c] = core.geometry.block_index(core.block);
                let [x, y, z] =
                    [0, 1, 2].map(|axis| core.geometry.thread_indices(core.warp, axis)[lane]);
                let who = format!("block: [{a},{b},{c}], thread: [{x},{y},{z}]");
                output.extend(
                    format!("{file}:{line}: {function}: {who} Assertion `{test}` failed.\n")
                        .bytes(),
                );
                0
            }
            _ => {
                return Err(
                    FaultKind::Unsupported(format!("{name}, which is not in this PTX")).into()
                );
            }
        };
        for (place, size) in call.results.iter().map(place) {
            core.assign(place, lane, &result.to_le_bytes()[..size]);
        }
    }
    if name == "__assertfail" { Err(FaultKind::Assert.into()) } else { Ok(()) }
}

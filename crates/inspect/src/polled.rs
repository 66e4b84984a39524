//! The place that a waiting thread keeps reading: its name and its value.

use crate::number::decode;
use crate::parts::Part;
use crate::value::Storage;
use crate::waits::Awaited;
use crate::{Expression, Inspector, Region, Thread, WaitState, pointer_arguments};
use std::ops::Range;
use warpdbg_sass::Access;

use warpdbg_cuda::{Arch, Register, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_report::{Mbarrier, Polled, Scalar, WaitKind};
use warpdbg_source::types::Type;
use warpdbg_target::{Focus, Log};

/// A place further behind a pointer than this is not named by it.
const POINTER_REACH: u64 = 1 << 24;

/// The driver and the frameworks' pools start each buffer at a multiple of this.
const BUFFER_ALIGNMENT: u64 = 256;

/// An untyped word from this size on could also be an ordinary float.
const LARGEST_UNTYPED: u64 = 1 << 23;

type ReadRegister<'a> = &'a dyn Fn(Register) -> Option<u32>;

/// Computes the address of an access from a thread's general registers and its warp's uniform ones.
pub fn address_of(access: &Access, general: ReadRegister, uniform: ReadRegister) -> Option<u64> {
    let join = |registers: &[Register], read: ReadRegister| {
        registers.iter().try_rfold(0_u64, |bits, it| Some(bits << 32 | u64::from(read(*it)?)))
    };
    let base = join(&access.base, general)?.wrapping_mul(access.scale);
    Some(base.wrapping_add(join(&access.uniform, uniform)?).wrapping_add_signed(access.offset))
}

impl Thread<'_> {
    fn polled_address(&self, wait_state: &WaitState) -> Option<(Space, u64)> {
        let (depth, access) = match wait_state.awaited.as_ref()? {
            Awaited::Poll(depth, poll) => (depth, &poll.access),
            Awaited::Barrier(address) => return Some((Space::Shared, *address)),
        };
        let read = |register| self.register(*depth, register).ok();
        let address = address_of(access, &read, &read)?;
        // Above these bits, a shared address names its block within the cluster.
        let mask = if access.space == Space::Shared { 0xff_ffff } else { u64::MAX };
        Some(self.resolve(access.space, address & mask))
    }

    /// Returns the name and value of what a thread polls. The log tells how far a buffer reaches.
    pub fn polled(&self, wait_state: &WaitState, log: Option<&Log>) -> Option<Polled> {
        let (space, address) = self.polled_address(wait_state)?;
        let (size, is_mbarrier) = match wait_state.awaited.as_ref()? {
            Awaited::Poll(_, poll) => (poll.access.size.min(8).into(), poll.is_mbarrier),
            Awaited::Barrier(_) => (8, true),
        };
        let behind = || self.behind_argument(address, size, log).filter(|_| space == Space::Global);
        let named = self.part_at(space, address, size).or_else(behind);
        let (name, ty) = named.unwrap_or((format!("{space}[{address:#x}]"), None));
        // The library's own members add nothing to a barrier's name.
        let name = name.split_once(".__barrier").map_or(&*name, |(outer, _)| outer).to_owned();
        let bytes = self.memory(space, address, size as usize);
        let bytes = bytes.inspect_err(|why| tracing::debug!(?why, name, "unreadable")).ok();
        let (mbarrier, value) = if is_mbarrier { (bytes, None) } else { (None, bytes) };
        // An mbarrier's layout is not documented, and has been seen only on sm_90.
        let mbarrier = mbarrier
            .filter(|_| self.kernel().is_some_and(|code| code.image.module.arch() == Arch::SM_90));
        Some(Polled {
            name,
            value: value.and_then(|bytes| polled_value(ty.as_deref(), &bytes)),
            mbarrier: mbarrier.map(|bytes| Mbarrier::from_bits(little_endian(&bytes))),
        })
    }

    /// Names some bytes by the variable that holds them.
    fn part_at(&self, space: Space, address: u64, size: u64) -> Option<Part> {
        let declared = self.frames().find_map(|frame| {
            frame.source().variables.iter().chain(frame.globals()).find_map(|variable| {
                let value = frame.value_of(variable);
                let Storage::Memory(home, start) = value.storage else { return None };
                let (home, start) = self.resolve(home, start);
                let region = Region::variable(variable.name.clone(), start, None, Some(value.ty));
                region.part(address.checked_sub(start).filter(|_| home == space)? as i64, size)
            })
        });
        let release = self.frames().next().filter(|frame| !frame.has_debug_info());
        declared.or_else(|| match space {
            Space::Shared => release?.shared_part(address, size),
            Space::Global => {
                let (frame, module) = (release?, &self.kernel()?.image.module);
                let (symbol, Range { start, end }) = module.global_symbol_at(address)?;
                frame.declarations()?.part_at(symbol, end - start, address - start, size)
            }
            _ => None,
        })
    }

    /// Names some bytes by the nearest pointer argument before them, unless that has another
    /// buffer.
    fn behind_argument(&self, address: u64, size: u64, log: Option<&Log>) -> Option<Part> {
        let mut pointers = pointer_arguments(self);
        pointers.0.retain(|pointer| pointer.address <= address);
        // Of several pointers to one place, the last names it.
        pointers.0.reverse();
        let near = pointers.nearest(Space::Global, address)?;
        let offset = Some(address - near.address).filter(|&at| at < POINTER_REACH)?;
        let (name, ty) = near.part(offset as i64, size)?;
        let is_close = address / BUFFER_ALIGNMENT == near.address / BUFFER_ALIGNMENT;
        match is_close.then_some(true).or_else(|| log?.is_one_buffer(near.address, address)) {
            Some(is_inside) => is_inside.then_some((name, ty)),
            None => Some((format!("global[{address:#x}] ({name}, if that reaches so far)"), None)),
        }
    }
}

/// Decodes a polled word. Without a type, anything but a small count is shown as its bits.
fn polled_value(ty: Option<&Type>, bytes: &[u8]) -> Option<Scalar> {
    if let Some(ty) = ty {
        return decode(ty, bytes.get(..ty.size as usize)?);
    }
    let bits = little_endian(bytes);
    let is_small = bits < LARGEST_UNTYPED.min(1 << (8 * bytes.len()).saturating_sub(1));
    Some(if is_small { Scalar::Unsigned(bits.into()) } else { Scalar::Address(bits) })
}

impl Inspector<'_> {
    /// Decodes a place as an mbarrier. Its bits cannot show that it is one, so a warp must wait for
    /// it.
    pub fn as_mbarrier(&self, place: &Expression) -> Option<Mbarrier> {
        let at = self.viewpoint().ok()?;
        let Focus::Gpu(id) = at.focus else { return None };
        let wanted = self.memory_behind(at, place).filter(|(space, _)| *space == Space::Shared)?;
        // An array of them starts where its first does.
        self.in_frame(at, |frame| frame.type_of(place)).ok().filter(|ty| ty.size == 8)?;
        let machine = self.machine().ok()?;
        machine.warps(Some(id.block)).ok()?.iter().find_map(|warp| {
            let thread = self.thread_on(machine, warp.active_lanes().next()?);
            let state = thread.wait_state(false);
            let is_it =
                state.kind == WaitKind::Mbarrier && thread.polled_address(&state)? == wanted;
            is_it.then(|| thread.polled(&state, None)?.mbarrier)?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_polled_word_is_read_as_its_type() {
        let (half, top) = (0.5_f32.to_le_bytes(), 0x8000_0001_u32.to_le_bytes());
        assert_eq!(polled_value(Some(&Type::float()), &half), Some(Scalar::Single(0.5)));
        let unsigned = Type::integer(4, false);
        assert_eq!(polled_value(Some(&unsigned), &top), Some(Scalar::Unsigned(0x8000_0001)));
        assert_eq!(polled_value(None, &half), Some(Scalar::Address(0x3f00_0000)));
        assert_eq!(polled_value(None, &[0xff]), Some(Scalar::Address(0xff)));
        assert_eq!(polled_value(None, &[7, 0, 0, 0]), Some(Scalar::Unsigned(7)));
    }
}

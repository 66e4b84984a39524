//! What a thread waits for, and on which of the user's lines.

use super::arguments::pointer_arguments;
use super::number::decode;
use super::parts::part_at;
use super::value::Storage;
use super::{Code, Thread, site_of};
use crate::report::{Mbarrier, Polled, Scalar, Site, WaitKind, is_users};
use std::sync::Arc;
use warpdbg_dwarf::Space;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::sass::{Poll, Wait};
use warpdbg_dwarf::types::Type;

/// Further behind a pointer, a place is not named by it.
const POINTER_REACH: u64 = 1 << 24;

/// From here on, the bits could also be those of an ordinary float.
const LARGEST_UNTYPED: u64 = 1 << 23;

#[derive(Clone)]
pub(crate) struct Situation {
    pub kind: WaitKind,
    pub site: Site,
    /// Where it waits, and the callers of that, innermost first.
    pub frames: Vec<Site>,
    /// With the depth of its call.
    poll: Option<(usize, Poll)>,
}

/// Innermost first.
fn sites(code: &Code, offset: u32) -> Vec<Site> {
    code.function.frames(offset).iter().rev().map(site_of).collect()
}

impl Thread<'_> {
    /// `is_apart` says that other lanes of its warp are elsewhere.
    pub fn situation(&self, is_apart: bool) -> Situation {
        let wait_of = |depth: usize| {
            let code = self.call(depth)?.code.as_ref()?;
            // A warp that waits at a barrier shows a PC after it, which is often on the next line.
            let passed = code
                .function
                .code
                .pending_barrier(code.offset)
                .filter(|_| depth == 0 && !self.lane.halted);
            match passed.map(Wait::Barrier).or_else(|| code.function.code.wait_at(code.offset))? {
                own @ Wait::Loop(..) => Some((depth, code, own)),
                Wait::Lanes(_) | Wait::Barrier(_) if passed.is_none() && !is_apart => None,
                own => (depth == 0).then_some((depth, code, own)),
            }
        };
        // Reading its callers takes time, and a kernel has none.
        let is_outermost = self.innermost.code.as_ref().is_some_and(|own| own.function.is_kernel);
        let count = if is_outermost { 1 } else { self.calls().count() };
        let (kind, depth, offset, poll) = match (0..count).find_map(wait_of) {
            Some((_, _, Wait::Barrier(at))) => (WaitKind::Barrier, 0, Some(at), None),
            Some((_, _, Wait::ClusterBarrier(at))) => (WaitKind::ClusterBarrier, 0, Some(at), None),
            Some((_, _, Wait::Lanes(at))) => (WaitKind::Warp, 0, Some(at), None),
            Some((depth, _, Wait::Loop(at, poll))) => {
                let kind = poll
                    .as_ref()
                    .map(|own| if own.is_mbarrier { WaitKind::Mbarrier } else { WaitKind::Poll });
                (kind.unwrap_or(WaitKind::Running), depth, Some(at), poll)
            }
            _ => (WaitKind::Running, 0, None, None),
        };
        let chain = |offset: Option<u32>| {
            let calls = (depth..count).filter_map(|at| Some((at, self.call(at)?.code.as_ref()?)));
            let of = |(at, code): (usize, &Code)| {
                sites(code, offset.filter(|_| at == depth).unwrap_or(code.offset))
            };
            Vec::from_iter(calls.flat_map(of))
        };
        let (own, mut frames) =
            (chain(offset), chain(poll.as_ref().map(|own| own.offset).or(offset)));
        let unknown = || Site { function: self.lane.pc.to_string(), ..Site::default() };
        let site =
            own.iter().find(|own| is_users(own)).or(own.first()).cloned().unwrap_or_else(unknown);
        let is_grid_sync = |own: &Site| !is_users(own) && own.function.contains("sync_grids");
        let kind = if kind != WaitKind::Barrier && frames.iter().any(is_grid_sync) {
            WaitKind::GridBarrier
        } else {
            kind
        };
        frames.drain(..frames.iter().position(is_users).unwrap_or(0));
        Situation { kind, site, frames, poll: poll.map(|own| (depth, own)) }
    }

    pub fn polled_address(&self, situation: &Situation) -> Option<(Space, u64)> {
        let (depth, Poll { access, .. }) = situation.poll.as_ref()?;
        let sum = |all: &[_]| {
            all.iter().rev().try_fold(0, |bits, own| {
                Some(bits << 32 | u64::from(self.register(*depth, *own).ok()?))
            })
        };
        let address =
            sum(&access.base)?.wrapping_mul(access.scale).wrapping_add(sum(&access.uniform)?);
        let address = address.wrapping_add_signed(access.offset);
        // Above these bits, a shared address names its block within the cluster.
        Some(self.resolve(
            access.space,
            if access.space == Space::Shared { address & 0xff_ffff } else { address },
        ))
    }

    pub fn polled(&self, situation: &Situation) -> Option<Polled> {
        let ((space, address), (_, poll)) =
            (self.polled_address(situation)?, situation.poll.as_ref()?);
        let size = poll.access.size.min(8).into();
        let (name, ty) =
            self.part_at(space, address, size).unwrap_or((format!("{space}[{address:#x}]"), None));
        let bytes = self.memory(space, address, size as usize).ok();
        let (mbarrier, value) = if poll.is_mbarrier { (bytes, None) } else { (None, bytes) };
        Some(Polled {
            name,
            value: value.and_then(|bytes| polled_value(ty.as_deref(), &bytes)),
            mbarrier: mbarrier.map(|bytes| Mbarrier::from_bits(little_endian(&bytes))),
        })
    }

    /// By a variable that holds it, or by the nearest argument that points before it.
    fn part_at(
        &self,
        space: Space,
        address: u64,
        size: u64,
    ) -> Option<(String, Option<Arc<Type>>)> {
        let declared = self.frames().find_map(|frame| {
            frame.source().variables.iter().chain(frame.globals()).find_map(|variable| {
                let value = frame.value_of(variable);
                let Storage::Memory(own, start) = value.storage else { return None };
                let (own, start) = self.resolve(own, start);
                let offset = address.checked_sub(start).filter(|_| own == space)?;
                part_at(variable.name.clone(), &value.ty, offset, size)
            })
        });
        let release =
            self.frames().next().filter(|own| space == Space::Shared && !own.has_debug_info());
        let shared = || release?.shared_part(address, size);
        declared.or_else(shared).or_else(|| {
            let all = pointer_arguments(self).into_iter().filter(|_| space == Space::Global);
            let near = all.filter(|own| own.address <= address).max_by_key(|own| own.address)?;
            let offset = Some(address - near.address).filter(|&at| at < POINTER_REACH)?;
            let Some(index) = offset.checked_div(near.stride()) else {
                return Some((format!("byte {offset} of {}", near.name), None));
            };
            part_at(format!("{}[{index}]", near.name), &near.target, offset % near.stride(), size)
        })
    }
}

/// Without a type, only a small count means one thing. Anything else is shown as its bits.
fn polled_value(ty: Option<&Type>, bytes: &[u8]) -> Option<Scalar> {
    if let Some(ty) = ty {
        return decode(ty, bytes.get(..ty.size as usize)?);
    }
    let bits = little_endian(bytes);
    let is_small = bits < LARGEST_UNTYPED.min(1 << (8 * bytes.len()).saturating_sub(1));
    Some(if is_small { Scalar::Unsigned(bits.into()) } else { Scalar::Address(bits) })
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

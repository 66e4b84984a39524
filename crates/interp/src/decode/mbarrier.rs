//! Barriers in shared memory. Their bits are opaque to programs, and this layout is ours.

use super::decoder::{Address, Decoded, Decoder};
use super::lanewise::each;
use super::memory::{is_ordering_or_cache, note_poll};
use crate::machine::{Access, Core, LANES, Outcome, Plane, Source, WarpOp, lanes};
use warpdbg_ptx::syntax::Type;

const COUNT: u64 = (1 << 20) - 1;

#[derive(Clone, Copy)]
struct Barrier {
    pending: u64,
    expected: u64,
    /// The bytes of asynchronous copies that are still to arrive.
    bytes: i64,
    parity: u64,
}

impl Barrier {
    fn from_bits(bits: u64) -> Self {
        Self {
            pending: bits & COUNT,
            expected: bits >> 20 & COUNT,
            bytes: (bits << 1) as i64 >> 41,
            parity: bits >> 63,
        }
    }

    fn bits(self) -> u64 {
        self.pending & COUNT
            | (self.expected & COUNT) << 20
            | (self.bytes as u64) << 41 >> 1
            | self.parity << 63
    }
}

/// Returns the parity of an mbarrier's phase, and whether nothing has arrived in that phase yet.
pub(crate) fn mbarrier_phase(bits: u64) -> (bool, bool) {
    let barrier = Barrier::from_bits(bits);
    (barrier.parity == 1, barrier.pending == barrier.expected && barrier.bytes == 0)
}

#[derive(Default)]
pub(super) struct Change {
    pub arrivals: u64,
    /// Whether the arriving threads are no longer expected in later phases.
    pub drops: bool,
    pub bytes: i64,
}

/// Applies each lane's change to an mbarrier, and returns the state that each lane found.
pub(super) fn change(
    core: &mut Core<'_>,
    address: &Address,
    of_lane: impl Fn(&Core<'_>, usize) -> Change,
) -> Outcome<[u64; LANES]> {
    let (addresses, mut found) = (address.get(core), [0; LANES]);
    let places = core.locate(address.space, Access::Write, 8, |lane| (addresses[lane], 8))?;
    for lane in lanes(core.mask) {
        found[lane] = core.read_bits(places[lane], lane, 8);
        let (mut barrier, change) = (Barrier::from_bits(found[lane]), of_lane(core, lane));
        barrier.expected =
            barrier.expected.wrapping_sub(if change.drops { change.arrivals } else { 0 });
        barrier.pending = barrier.pending.wrapping_sub(change.arrivals);
        barrier.bytes += change.bytes;
        if barrier.pending == 0 && barrier.bytes == 0 {
            (barrier.pending, barrier.parity) = (barrier.expected, barrier.parity ^ 1);
        }
        // The barrier's bits are not those that a GPU would have, so they stay unset.
        core.write(places[lane], lane, Plane::Values, &barrier.bits().to_le_bytes());
    }
    Ok(found)
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let updates = ["init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx"];
    let queries = ["test_wait", "try_wait", "pending_count"];
    let (name, space, _) = (d.choice(&[&updates[..], &queries].concat())?, d.space(), d.ty()?);
    d.ignore(is_ordering_or_cache);
    let has_result =
        name.starts_with("arrive") || name.ends_with("wait") || name == "pending_count";
    let to = if has_result { d.destination()? } else { d.frame.sink() };
    if name == "pending_count" {
        return Ok(each(to, d.sources(Type::B64)?, |[state]| Barrier::from_bits(state).pending));
    }
    let (address, by_parity) = (d.address(space)?, d.flag("parity"));
    let ty = if name.ends_with("wait") && !by_parity { Type::B64 } else { Type::B32 };
    let operand = if d.left() > 0 { d.source(ty)? } else { Source::constant(1) };
    let expects = name.starts_with("arrive") && d.flag("expect_tx");
    d.flag("noComplete");
    if name == "try_wait" {
        d.operand().ok();
    }
    // A state is as opaque as the barrier, but that is no reason to doubt what a wait answers.
    d.tracking.operands.clear();
    d.tracking.is_unknowable = name.starts_with("arrive");
    Ok(match name {
        "init" | "inval" | "test_wait" | "try_wait" => Box::new(move |core| {
            let (addresses, mut found) = (address.get(core), [0; LANES]);
            let places =
                core.locate(address.space, Access::Write, 8, |lane| (addresses[lane], 8))?;
            for lane in lanes(core.mask) {
                let given = core.get(&operand, lane);
                if name == "init" {
                    let barrier = Barrier { pending: given, expected: given, bytes: 0, parity: 0 };
                    core.write(places[lane], lane, Plane::Values, &barrier.bits().to_le_bytes());
                }
                found[lane] = Barrier::from_bits(core.read_bits(places[lane], lane, 8)).parity;
                let awaited = if by_parity { given & 1 } else { Barrier::from_bits(given).parity };
                to.set(core.rows, lane, (found[lane] != awaited).into());
            }
            note_poll(core, &addresses, &found);
            Ok(())
        }),
        _ => Box::new(move |core| {
            let found = change(core, &address, |core, lane| {
                let (given, drops) =
                    (core.get(&operand, lane) & 0xffff_ffff, name == "arrive_drop");
                match name {
                    "expect_tx" => Change { bytes: given as i64, ..Change::default() },
                    "complete_tx" => Change { bytes: -(given as i64), ..Change::default() },
                    _ if expects => Change { arrivals: 1, drops, bytes: given as i64 },
                    _ => Change { arrivals: given, drops, bytes: 0 },
                }
            })?;
            lanes(core.mask).for_each(|lane| to.set(core.rows, lane, found[lane]));
            Ok(())
        }),
    })
}

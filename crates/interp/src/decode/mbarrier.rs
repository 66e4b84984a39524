//! The instructions that set up an mbarrier, arrive at it, and wait for it.

use super::decoder::{Address, Decoded, Decoder};
use super::lanewise::each;
use super::memory::is_ordering_or_cache;
use crate::machine::{Access, BadAccess, Core, Destination, FaultKind, LANES, Mbarrier};
use crate::machine::{MbarrierChange, MbarrierEvent, Outcome, Place, Purpose, Request, Source};
use crate::machine::{Undefined, WarpOp, lanes, lanes_where};
use warpdbg_ptx::syntax::Type;

/// Returns the offset, in the cluster's shared memory, of the mbarrier that one lane names.
pub(super) fn find(
    core: &Core<'_>,
    lane: usize,
    (space, address): (warpdbg_ptx::syntax::Space, u64),
) -> Outcome<usize> {
    let (size, alignment, access, purpose) = (8, 8, Access::Write, Purpose::Mbarrier);
    let request = Request { lane, space, address, size, alignment, access, purpose };
    match core.place(request).map_err(BadAccess::into_fault)? {
        Place::Shared(offset) => Ok(offset),
        _ => Err(FaultKind::Undefined(Undefined::MbarrierSpace).into()),
    }
}

/// Returns the offset of each running lane's mbarrier.
pub(super) fn find_all(core: &Core<'_>, address: &Address) -> Outcome<[usize; LANES]> {
    let (addresses, mut offsets) = (address.get(core), [0; LANES]);
    for lane in lanes(core.mask) {
        offsets[lane] = find(core, lane, (address.space, addresses[lane]))?;
    }
    Ok(offsets)
}

/// Returns each mbarrier that the running lanes name, with the lanes that name it.
fn by_barrier(offsets: [usize; LANES], mut left: u32) -> impl Iterator<Item = (usize, u32)> {
    std::iter::from_fn(move || {
        let offset = offsets[lanes(left).next()?];
        let naming = lanes_where(left, |lane| offsets[lane] == offset);
        left &= !naming;
        Some((offset, naming))
    })
}

/// Builds a wait. `awaited` gives the parity of the phase whose end is awaited, from the operand.
fn wait(to: Destination, address: Address, operand: Source, awaited: fn(u64) -> u32) -> WarpOp {
    Box::new(move |core| {
        for (barrier, waiting) in by_barrier(find_all(core, &address)?, core.mask) {
            let odd = lanes_where(waiting, |lane| awaited(core.get(&operand, lane)) == 1);
            let passing = |state: Mbarrier| if state.parity == 1 { waiting & !odd } else { odd };
            let receiver = &mut core.receiver();
            if passing(receiver.mbarrier(barrier)) != waiting {
                receiver.advance_mbarrier(barrier);
            }
            let passed = passing(receiver.mbarrier(barrier));
            if passed != 0 {
                receiver.note(MbarrierEvent::Passed { lanes: passed, barrier });
            }
            lanes(waiting).for_each(|lane| to.set(core.rows, lane, (passed >> lane & 1).into()));
            core.polls.note_wait(barrier, waiting, waiting & !passed);
        }
        Ok(())
    })
}

/// Builds an arrival or a change of the expected bytes. Each lane gets the state that it found.
fn update(
    to: Destination,
    address: Address,
    operand: Source,
    change: impl Fn(i64) -> MbarrierChange + Send + Sync + 'static,
) -> WarpOp {
    Box::new(move |core| {
        let offsets = find_all(core, &address)?;
        for lane in lanes(core.mask) {
            let change = change((core.get(&operand, lane) as u32).into());
            let (receiver, barrier) = (&mut core.receiver(), offsets[lane]);
            // An arrival that the phase has no room for can be in time for the next one.
            if change.arrivals > receiver.mbarrier(barrier).pending.into() {
                receiver.advance_mbarrier(barrier);
            }
            let found = receiver.mbarrier(barrier);
            // An mbarrier that expects nothing was never initialised, which a check reports.
            if change.arrivals > found.pending.into() && found.expected != 0 {
                return Err(FaultKind::Undefined(Undefined::ExtraArrival).into());
            }
            receiver.change_mbarrier(barrier, change);
            to.set(core.rows, lane, found.bits());
        }
        Ok(())
    })
}

fn initialise(address: Address, count: Source) -> WarpOp {
    Box::new(move |core| {
        let offsets = find_all(core, &address)?;
        for lane in lanes(core.mask) {
            let barrier = Mbarrier::new(core.get(&count, lane) as u32);
            let receiver = &mut core.receiver();
            receiver.set_mbarrier(offsets[lane], barrier);
            receiver.note(MbarrierEvent::Initialised(offsets[lane]));
        }
        Ok(())
    })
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
        let pending = |[state]: [u64; 1]| Mbarrier::from_bits(state).pending.into();
        return Ok(each(to, d.sources(Type::B64)?, pending));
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
    let (none, drops) = (MbarrierChange::default(), name == "arrive_drop");
    Ok(match name {
        "init" => initialise(address, operand),
        "inval" => Box::new(move |core| find_all(core, &address).map(drop)),
        "test_wait" | "try_wait" if by_parity => wait(to, address, operand, |bits| bits as u32 & 1),
        "test_wait" | "try_wait" => {
            wait(to, address, operand, |state| Mbarrier::from_bits(state).parity)
        }
        _ => update(to, address, operand, move |given| match name {
            "expect_tx" => MbarrierChange { bytes: given, ..none },
            "complete_tx" => MbarrierChange { bytes: -given, ..none },
            _ if expects => MbarrierChange { arrivals: 1, drops, bytes: given },
            _ => MbarrierChange { arrivals: given, drops, bytes: 0 },
        }),
    })
}

//! Asynchronous copies of plain bytes, and the commits and waits for all copies: `cp.async` and its
//! bulk forms, `st.async` and `red.async`. Copies through a tensor map are in `tensor_copies`.

use super::atomic::reduction;
use super::decoder::{Address, Decoded, Decoder, require};
use super::memory::{is_ordering_or_cache, shape, skip_cache_policy};
use super::{mbarrier, tensor_copies};
use crate::machine::{Access, BadAccess, Core, FaultKind, GroupKind, MbarrierChange, Outcome};
use crate::machine::{Payload, Place, Plane, Prerequisite, Purpose, Reduce, Request, Source};
use crate::machine::{Undefined, WarpOp, lanes, member_start, resolve, split_shared};
use warpdbg_ptx::syntax::{Class, Opcode, Operand, Space, Type};

const BULK_ALIGNMENT: u64 = 16;
const SIGNALS: &str = "mbarrier::complete_tx::bytes";

/// How a program learns that a bulk copy has landed.
pub(super) enum Completion {
    Group,
    /// The copy signals an mbarrier. A multicast goes to the blocks in a mask, and signals in each.
    Signal {
        barrier: Address,
        multicast: Option<Source>,
    },
}

/// One lane's bulk copy, ready to be issued.
pub(super) struct BulkCopy {
    pub payload: Payload,
    /// The number of bytes that the copy reports to its mbarrier.
    pub bytes: u64,
    /// The target, if it is in shared memory.
    pub target: Option<Request>,
}

impl Completion {
    /// Decodes the operands that follow a copy's source and size.
    pub fn decode(d: &mut Decoder<'_>) -> Decoded<Self> {
        if !d.flag(SIGNALS) {
            return require(d.flag("bulk_group")).map(|()| Self::Group);
        }
        let barrier = d.address(Space::Shared)?;
        let multicast = d.flag("multicast::cluster").then(|| d.source(Type::B32)).transpose()?;
        Ok(Self::Signal { barrier, multicast })
    }

    /// Returns the shared addresses at which a lane's copy to `address` lands: one for each receiver.
    pub fn receivers(&self, core: &Core<'_>, lane: usize, address: u64) -> Vec<u64> {
        let Self::Signal { multicast: Some(mask), .. } = self else { return vec![address] };
        let members = lanes(core.get(mask, lane) as u32 & 0xffff);
        members.map(|member| member_start(member as u64) + split_shared(address).1).collect()
    }

    /// Builds the operation that issues what `prepare` makes of each lane's operands.
    pub fn issue(
        self,
        prepare: impl Fn(&mut Core<'_>, usize, &Self) -> Outcome<Option<BulkCopy>>
        + Send
        + Sync
        + 'static,
    ) -> WarpOp {
        Box::new(move |core| {
            // No lane issues anything unless all can.
            let (mut grouped, mut signalling) = (Vec::new(), Vec::new());
            for lane in lanes(core.mask) {
                let Some(copy) = prepare(core, lane, &self)? else { continue };
                match &self {
                    Self::Group => grouped.push((lane, copy.payload)),
                    Self::Signal { barrier, .. } => {
                        let change =
                            MbarrierChange { bytes: -(copy.bytes as i64), ..Default::default() };
                        let signals = self.signals(core, lane, barrier, copy)?.into_iter();
                        signalling.extend(signals.map(|(at, copy)| (lane, (at, change), copy)));
                    }
                }
            }
            let (key, receiver) = (core.group_key(GroupKind::Bulk), &mut core.receiver());
            for (lane, payload) in grouped {
                receiver.issue_grouped(key, 1 << lane, payload);
            }
            for (lane, signal, payload) in signalling {
                receiver.issue_signal(lane, signal, Prerequisite::Copy(payload.into()));
            }
            Ok(())
        })
    }

    /// Returns the mbarrier and the payload for each receiver. The copy was made for the first.
    fn signals(
        &self,
        core: &Core<'_>,
        lane: usize,
        barrier: &Address,
        BulkCopy { payload, target, .. }: BulkCopy,
    ) -> Outcome<Vec<(usize, Payload)>> {
        let target = target.ok_or(FaultKind::Undefined(Undefined::MbarrierSpace))?;
        let barrier = resolve(barrier.space, barrier.get(core)[lane]).1;
        let targets = self.receivers(core, lane, target.address);
        let mut all = Vec::<(usize, Payload)>::new();
        for (address, barrier) in targets.into_iter().zip(self.receivers(core, lane, barrier)) {
            let barrier = mbarrier::find(core, lane, (Space::Shared, barrier))?;
            let Some((first, payload)) = all.first() else {
                all.push((barrier, payload.clone()));
                continue;
            };
            core.place(Request { address, ..target }).map_err(BadAccess::into_fault)?;
            all.push((barrier, payload.moved(barrier as isize - *first as isize)));
        }
        Ok(all)
    }
}

impl Core<'_> {
    /// Reads both planes of some bytes into a payload, from an offset on.
    pub(super) fn gather(
        &mut self,
        from: Place,
        lane: usize,
        into: &mut Payload,
        at: usize,
        size: usize,
    ) {
        for plane in [Plane::Values, Plane::Unset] {
            if let Some(bytes) = into.bytes.get_mut(plane).get_mut(at..at + size) {
                self.read(from, lane, plane, bytes);
            }
        }
    }
}

/// Decodes the operation of a `cp.reduce`, which is applied to elements of its type.
fn reduction_of(d: &mut Decoder<'_>, target: Space) -> Decoded<Reduce> {
    d.flag("noftz");
    let (operation, ty) = (d.choice(&super::atomic::OPERATIONS)?, d.ty()?);
    Ok(reduction(operation, ty, target == Space::Global, false))
}

fn bulk(d: &mut Decoder<'_>, reduces: bool) -> Decoded<WarpOp> {
    let (to, from) = (d.space(), d.space());
    let reduce = reduces.then(|| reduction_of(d, to)).transpose()?;
    let (to, from, size) = (d.address(to)?, d.address(from)?, d.source(Type::B32)?);
    let completion = Completion::decode(d)?;
    skip_cache_policy(d)?;
    Ok(completion.issue(move |core, lane, completion| {
        let size = core.get(&size, lane) & 0xffff_ffff;
        if size % BULK_ALIGNMENT != 0 {
            return Err(FaultKind::Undefined(Undefined::CopySize).into());
        }
        let Some(&address) = completion.receivers(core, lane, to.get(core)[lane]).first() else {
            return Ok(None);
        };
        let (alignment, purpose) = (BULK_ALIGNMENT, Purpose::Data);
        let target = Request {
            lane,
            space: to.space,
            address,
            size,
            alignment,
            access: Access::Write,
            purpose,
        };
        let source = Request {
            space: from.space,
            address: from.get(core)[lane],
            access: Access::Read,
            ..target
        };
        let source = core.place(source).map_err(BadAccess::into_fault)?;
        let place = core.place(target).map_err(BadAccess::into_fault)?;
        let mut payload = Payload::reducing(reduce.clone());
        let at = payload.add(lane, core.landing(place)?, size as usize, core.is_tracking());
        core.gather(source, lane, &mut payload, at, size as usize);
        Ok(Some(BulkCopy { payload, bytes: size, target: Some(target) }))
    }))
}

/// Decodes `st.async` and `red.async`, which send registers to another block of the cluster.
pub(super) fn send(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    require(d.flag("async") && d.statement.has("complete_tx"))?;
    let operation =
        (d.opcode == Opcode::Red).then(|| d.choice(&super::atomic::OPERATIONS)).transpose()?;
    let (space, (ty, count)) = (d.space(), shape(d)?);
    let reduce = operation.map(|operation| reduction(operation, ty, false, false));
    let to = d.address(space)?;
    let values = d.operand()?.items().iter().map(|item| d.source_of(item, ty));
    let values = values.collect::<Decoded<Vec<_>>>()?;
    require(values.len() == count && d.flag(SIGNALS))?;
    let (unset, barrier) = (d.tracking.value_bits(&values), d.address(space)?);
    Ok(Completion::Signal { barrier, multicast: None }.issue(move |core, lane, _| {
        let (size, address) = (ty.bytes() * count as u64, to.get(core)[lane]);
        let (access, purpose) = (Access::Write, Purpose::Data);
        let target = Request { lane, space, address, size, alignment: size, access, purpose };
        let place = core.place(target).map_err(BadAccess::into_fault)?;
        let mut payload = Payload::reducing(reduce.clone());
        payload.add(lane, core.landing(place)?, size as usize, core.is_tracking());
        for (plane, sources) in [(Plane::Values, &values), (Plane::Unset, &unset)] {
            let elements = payload.bytes.get_mut(plane).chunks_mut(ty.bytes() as usize);
            for (bytes, source) in elements.zip(sources) {
                bytes.copy_from_slice(&core.get(source, lane).to_le_bytes()[..bytes.len()]);
            }
        }
        Ok(Some(BulkCopy { payload, bytes: size, target: Some(target) }))
    }))
}

/// Decodes the plain `cp.async`, in which each lane copies up to 16 bytes.
fn small(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (to, from) = (d.space(), d.space());
    let (to, from, size) = (d.address(to)?, d.address(from)?, d.integer()?);
    require([4, 8, 16].contains(&size))?;
    // How much is read, or a predicate that says that nothing is. Zeros fill the rest.
    let (mut read, mut skips) = (Source::constant(size), Source::constant(0));
    if d.left() > usize::from(d.statement.has("cache_hint")) {
        let register = d.peek().and_then(Operand::register).map(|r| d.body.registers[r.0].ty);
        match register.filter(|ty| ty.class == Class::Predicate) {
            Some(ty) => skips = d.source(ty)?,
            None => read = d.source(Type::B32)?,
        }
    }
    skip_cache_policy(d)?;
    Ok(Box::new(move |core| {
        let (targets, sources) = (to.get(core), from.get(core));
        let read: [_; 32] = std::array::from_fn(|lane| match core.get(&skips, lane) {
            1 => 0,
            _ => core.get(&read, lane) & 0xffff_ffff,
        });
        if lanes(core.mask).any(|lane| read[lane] > size) {
            return Err(FaultKind::Undefined(Undefined::CopySize).into());
        }
        let sources = core.locate(from.space, Access::Read, size, |l| (sources[l], read[l]))?;
        let targets = core.locate(to.space, Access::Write, size, |l| (targets[l], size))?;
        let mut payload = Payload::default();
        for lane in lanes(core.mask) {
            let at =
                payload.add(lane, core.landing(targets[lane])?, size as usize, core.is_tracking());
            if read[lane] > 0 {
                core.gather(sources[lane], lane, &mut payload, at, read[lane] as usize);
            }
        }
        let (key, issuing) = (core.group_key(GroupKind::Plain), core.mask);
        core.receiver().issue_grouped(key, issuing, payload);
        Ok(())
    }))
}

/// Decodes `cp.async.mbarrier.arrive`, which arrives once the lane's earlier copies have landed.
fn arrive_later(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (is_counted, space, _) = (d.flag("noinc"), d.space(), d.ty()?);
    let address = d.address(space)?;
    Ok(Box::new(move |core| {
        let (barriers, arriving) = (mbarrier::find_all(core, &address)?, core.mask);
        let (key, receiver) = (core.group_key(GroupKind::Plain), &mut core.receiver());
        let arrival = |arrivals| MbarrierChange { arrivals, ..MbarrierChange::default() };
        for lane in lanes(arriving) {
            if !is_counted {
                receiver.change_mbarrier(barriers[lane], arrival(-1));
            }
            let after = Prerequisite::EarlierCopies(key, lane);
            receiver.issue_signal(lane, (barriers[lane], arrival(1)), after);
        }
        Ok(())
    }))
}

/// Decodes a commit or a wait. A copy has read its source by its issue, so `.read` waits for nothing.
fn group(d: &mut Decoder<'_>, name: &str, kind: GroupKind) -> Decoded<WarpOp> {
    let newest = if name == "wait_group" { d.integer()? as u32 } else { 0 };
    let (commits, waits) = (name != "wait_group", name != "commit_group" && !d.flag("read"));
    Ok(Box::new(move |core| {
        let (key, running) = (core.group_key(kind), core.mask);
        if commits {
            core.cluster.in_flight.commit(key, running);
        }
        if waits {
            core.receiver().wait_for_groups(key, running, newest);
        }
        Ok(())
    }))
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let reduces = d.flag("reduce");
    require(d.flag("async"))?;
    let kind = if d.flag("bulk") { GroupKind::Bulk } else { GroupKind::Plain };
    d.ignore(is_ordering_or_cache);
    match d.one_of(&["commit_group", "wait_group", "wait_all", "prefetch", "tensor", "mbarrier"]) {
        Some("prefetch") => super::memory::hint(d),
        Some("tensor") => tensor_copies::decode(d, reduces),
        Some("mbarrier") => require(d.flag("arrive")).and_then(|()| arrive_later(d)),
        Some(name) => group(d, name, kind),
        None if kind == GroupKind::Bulk => bulk(d, reduces),
        None => small(d),
    }
}

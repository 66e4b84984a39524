//! Finds the threads that read or write a watched place.

use super::{Bits, Goal, Launch, Observer, State, Step, ThreadIndex, Time};
use crate::machine::{Access, AddressSet, Core, Geometry, PageReader, Touch};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_ptx::syntax::{Opcode, RegisterId, Space};

/// A place whose reads or writes stop a run.
#[derive(Debug, Clone)]
pub struct Watchpoint {
    pub place: WatchTarget,
    pub reads: bool,
    pub writes: bool,
}

/// The place that a [`Watchpoint`] watches. Shared memory comes with the rank of its block.
#[derive(Debug, Clone)]
pub enum WatchTarget {
    Global(Range<u64>),
    Shared(u64, Range<u64>),
    Local(ThreadIndex, Range<u64>),
    /// A variable that probes save. It counts as written when its value changes.
    Slot {
        thread: ThreadIndex,
        function: usize,
        /// The call, as [`super::CallView::frame`] identifies it.
        frame: usize,
        slot: u32,
        /// The register that each tag stands for.
        register: fn(u32) -> Option<RegisterId>,
    },
}

/// An access that has triggered a [`Watchpoint`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WatchHit {
    /// The index of the watchpoint.
    pub index: usize,
    /// The first of the warp's lanes that made the access, or the last that wrote that address.
    pub thread: ThreadIndex,
    /// How many lanes wrote that address.
    pub writers: u32,
    pub access: Access,
    /// The address at which the access begins, if it is in memory.
    pub touched: u64,
    /// The address of the statement.
    pub address: u64,
    /// The time just before the statement.
    pub time: Time,
}

/// A slot's value, and the statement that was about to run when it was last looked at.
type LastSeen = (Option<u64>, Step);

pub(super) struct WatchObserver {
    launch: Arc<Launch>,
    watchpoints: Rc<[Watchpoint]>,
    last_seen: Vec<Option<LastSeen>>,
    /// Whether to look for the last hit. Otherwise the run ends at the first.
    keeps_last: bool,
    hit: Option<WatchHit>,
}

/// Returns whether an access wrote. An atomic that changes nothing has only read.
fn writes(core: &Core<'_>, touch: &Touch) -> bool {
    touch.access == Access::Write && core.unchanged >> touch.lane & 1 == 0
}

impl WatchTarget {
    fn is_touched(&self, geometry: &Geometry, thread: ThreadIndex, touch: &Touch) -> bool {
        let owner = || geometry.member(geometry.cluster_of(thread.block), touch.member.into());
        let bytes = match (self, touch.space) {
            (Self::Global(bytes), Space::Global) => bytes,
            (Self::Shared(block, bytes), Space::Shared) if *block == owner() => bytes,
            (Self::Local(owner, bytes), Space::Local) if *owner == thread => bytes,
            _ => return false,
        };
        touch.address < bytes.end && bytes.start < touch.address + touch.size
    }
}

impl WatchObserver {
    pub fn new(state: &State, watchpoints: &[Watchpoint], keeps_last: bool) -> Self {
        let (launch, last_seen) = (state.launch.clone(), vec![None; watchpoints.len()]);
        Self { launch, watchpoints: watchpoints.into(), last_seen, keeps_last, hit: None }
    }

    fn note(
        &mut self,
        index: usize,
        thread: ThreadIndex,
        (access, touched, writers): (Access, u64, u32),
        step: &Step,
    ) {
        let is_better = |old: WatchHit| (step.time < old.time) != self.keeps_last;
        if self.hit.is_none_or(is_better) {
            let (address, time) = (step.address, step.time);
            self.hit = Some(WatchHit { index, thread, writers, access, touched, address, time });
        }
    }

    /// Returns the register and the value in a watched slot, unless the slot has no value.
    fn kept(&self, index: usize, (tag, bits): (u32, Bits<u64>)) -> Option<(RegisterId, u64)> {
        let WatchTarget::Slot { function, register, .. } = self.watchpoints[index].place else {
            return None;
        };
        let body = self.launch.layout().body(function)?;
        let holder = register(tag)?;
        let mask = u64::MAX >> 64_u32.saturating_sub(body.registers.get(holder.0)?.ty.width());
        (bits.unset & mask == 0).then_some((holder, bits.value & mask))
    }

    fn note_change(&mut self, index: usize, thread: ThreadIndex, value: Option<u64>) {
        if let Some((old, at)) = self.last_seen[index]
            && self.watchpoints[index].writes
            && value.is_some_and(|new| old != Some(new))
        {
            self.note(index, thread, (Access::Write, 0, 1), &at);
        }
    }

    /// Returns the hit, after looking in the final state for a change that no statement has
    /// followed.
    pub fn finish(mut self, end: &State) -> Option<WatchHit> {
        for (index, watchpoint) in self.watchpoints.clone().iter().enumerate() {
            if let WatchTarget::Slot { thread, function, frame, slot, .. } = watchpoint.place {
                let mut calls = end.thread(thread).into_iter().flat_map(|view| view.calls());
                let call = calls.find(|it| (it.function(), it.frame()) == (function, frame));
                let kept = call.and_then(|call| self.kept(index, call.slot(slot)?));
                self.note_change(index, thread, kept.map(|(_, value)| value));
            }
        }
        self.hit
    }
}

impl Observer for WatchObserver {
    fn before(&mut self, core: &Core<'_>, step: &Step) {
        for (index, watchpoint) in self.watchpoints.clone().iter().enumerate() {
            let WatchTarget::Slot { thread, function, frame, slot, .. } = watchpoint.place else {
                continue;
            };
            let (lane, launch) = (thread.lane(), self.launch.clone());
            let is_there = step.lanes >> lane & 1 == 1
                && (step.thread(lane), step.function, step.first_row) == (thread, function, frame);
            let Some((tag, place)) =
                is_there.then(|| launch.code(function).frame.slot(slot)).flatten()
            else {
                continue;
            };
            let [value, unset] = [place, place.unset()].map(|it| core.get(&it.source(), lane));
            let (holder, value) =
                self.kept(index, (core.rows[tag as usize][lane], Bits { value, unset })).unzip();
            self.note_change(index, thread, value);
            self.last_seen[index] = Some((value, *step));
            let is_read = holder.is_some_and(|holder| launch.statement(step).reads(holder));
            if watchpoint.reads && is_read && core.mask >> lane & 1 == 1 {
                self.note(index, thread, (Access::Read, 0, 0), step);
            }
        }
    }

    fn after(&mut self, core: &Core<'_>, step: &Step) {
        let Some(touches) = core.touches.as_ref().map(RefCell::borrow) else { return };
        for (index, watchpoint) in
            self.watchpoints.clone().iter().enumerate().filter(|_| !touches.is_empty())
        {
            let is_atomic = || self.launch.statement(step).opcode() == Opcode::Atom;
            let watched = touches
                .iter()
                .filter(|it| watchpoint.place.is_touched(core.geometry, step.thread(it.lane), it));
            let reads = |touch: &&Touch| touch.access == Access::Read || is_atomic();
            let mut writes = watched.clone().filter(|touch| writes(core, touch));
            if let Some(first) = writes
                .next()
                .filter(|first| watchpoint.writes || (watchpoint.reads && reads(first)))
            {
                let rivals = writes.filter(|touch| touch.address == first.address);
                let (last, count) = rivals.fold((first, 1), |(_, count), it| (it, count + 1));
                let access = (Access::Write, last.address, count);
                self.note(index, step.thread(last.lane), access, step);
            } else if let Some(first) = { watched }.find(reads).filter(|_| watchpoint.reads) {
                self.note(index, step.thread(first.lane), (Access::Read, first.address, 0), step);
            }
        }
    }

    fn must_pause(&self) -> bool {
        !self.keeps_last && self.hit.is_some()
    }
}

#[derive(Default)]
struct StoreObserver(BTreeMap<u64, Vec<Range<u64>>>);

impl Observer for StoreObserver {
    fn after(&mut self, core: &Core<'_>, step: &Step) {
        for touch in core.touches.iter().flat_map(|all| all.borrow().clone()) {
            if touch.space == Space::Global && writes(core, &touch) {
                let all = self.0.entry(step.address).or_default();
                match all.last_mut() {
                    Some(last) if last.end == touch.address => last.end += touch.size,
                    _ => all.push(touch.address..touch.address + touch.size),
                }
            }
        }
    }
}

impl State {
    /// Runs a block alone from this state. Returns the global addresses that each statement stores
    /// to, and whether the block ran to its end.
    pub fn stores_of(
        &self,
        block: u64,
        page_reader: Option<PageReader<'_>>,
        interrupted: &dyn Fn() -> bool,
    ) -> (Vec<(u64, AddressSet)>, bool) {
        let (mut state, stores) = (self.clone(), RefCell::new(StoreObserver::default()));
        state.observe(Goal::Block(block), (&stores, page_reader), &mut |_| interrupted());
        let by_statement = stores.into_inner().0.into_iter();
        let all = by_statement.map(|(at, ranges)| (at, ranges.into_iter().collect()));
        (all.collect(), state.has_started(block) && state.position(block).is_none())
    }
}

//! Who reads or writes a place.

use super::{Bits, Goal, Launch, Observer, State, Step, ThreadIndex, Time};
use crate::machine::{Access, Addresses, Core, Supply, Touch};
use crate::syntax::{Space, Virtual};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Watchpoint {
    pub place: Watched,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Watched {
    Global(Range<u64>),
    Shared(u64, Range<u64>),
    Local(ThreadIndex, Range<u64>),
    /// A variable that probes keep. It counts as written when its value changes.
    Slot {
        thread: ThreadIndex,
        function: usize,
        /// As [`super::CallView::frame`].
        frame: usize,
        slot: u32,
        /// The register that each tag stands for.
        register: fn(u32) -> Option<Virtual>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchHit {
    /// Among the watchpoints.
    pub index: usize,
    /// The first of the warp's lanes that made the access, or the last that wrote that address.
    pub thread: ThreadIndex,
    /// How many lanes wrote that address.
    pub writers: u32,
    pub access: Access,
    /// Where the access begins, if it is in memory.
    pub touched: u64,
    /// Of the statement.
    pub address: u64,
    /// Just before it.
    pub time: Time,
}

/// A slot's value, and the statement that was about to run when it was last looked at.
type Sighting = (Option<u64>, Step);

pub(super) struct Spy {
    launch: Arc<Launch>,
    watchpoints: Rc<[Watchpoint]>,
    sightings: Vec<Option<Sighting>>,
    /// Otherwise the run ends at the first.
    keeps_last: bool,
    hit: Option<WatchHit>,
}

/// An atomic that changes nothing, such as a swap that fails, has only read.
fn writes(core: &Core<'_>, touch: &Touch) -> bool {
    touch.access == Access::Write && core.unchanged >> touch.lane & 1 == 0
}

impl Watched {
    fn is_touched(&self, thread: ThreadIndex, touch: &Touch) -> bool {
        let bytes = match (self, touch.space) {
            (Self::Global(bytes), Space::Global) => bytes,
            (Self::Shared(block, bytes), Space::Shared) if *block == thread.block => bytes,
            (Self::Local(owner, bytes), Space::Local) if *owner == thread => bytes,
            _ => return false,
        };
        touch.address < bytes.end && bytes.start < touch.address + touch.size
    }
}

impl Spy {
    pub fn new(state: &State, watchpoints: &[Watchpoint], keeps_last: bool) -> Self {
        let sightings = vec![None; watchpoints.len()];
        Self {
            launch: state.launch.clone(),
            watchpoints: watchpoints.into(),
            sightings,
            keeps_last,
            hit: None,
        }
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
}

impl Spy {
    /// A slot's register and value, unless it has none.
    fn kept(&self, index: usize, (tag, bits): (u32, Bits<u64>)) -> Option<(Virtual, u64)> {
        let Watched::Slot { function, register, .. } = self.watchpoints[index].place else {
            return None;
        };
        let body = self.launch.program.layout().module().functions[function].body.as_ref()?;
        let holder = register(tag)?;
        let mask = u64::MAX >> 64_u32.saturating_sub(body.registers.get(holder.0)?.ty.width());
        (bits.unset & mask == 0).then_some((holder, bits.value & mask))
    }

    fn note_change(&mut self, index: usize, thread: ThreadIndex, value: Option<u64>) {
        if let Some((old, at)) = self.sightings[index]
            && self.watchpoints[index].writes
            && value.is_some_and(|own| old != Some(own))
        {
            self.note(index, thread, (Access::Write, 0, 1), &at);
        }
    }

    /// A variable's change shows only at its thread's next statement, or in the last state.
    pub fn finish(mut self, end: &State) -> Option<WatchHit> {
        for (index, own) in self.watchpoints.clone().iter().enumerate() {
            if let Watched::Slot { thread, function, frame, slot, .. } = own.place {
                let mut calls = end.thread(thread).into_iter().flat_map(|own| own.calls());
                let call = calls.find(|own| (own.function(), own.frame()) == (function, frame));
                let kept = call.and_then(|own| self.kept(index, own.slot(slot)?));
                self.note_change(index, thread, kept.map(|(_, value)| value));
            }
        }
        self.hit
    }
}

impl Observer for Spy {
    fn before(&mut self, core: &Core<'_>, step: &Step) {
        for (index, own) in self.watchpoints.clone().iter().enumerate() {
            let Watched::Slot { thread, function, frame, slot, .. } = own.place else { continue };
            let (lane, launch) = (thread.lane(), self.launch.clone());
            let is_there = step.lanes >> lane & 1 == 1
                && (step.thread(lane), step.function, step.first_row) == (thread, function, frame);
            let Some((tag, place)) =
                is_there.then(|| launch.code(function).frame.slot(slot)).flatten()
            else {
                continue;
            };
            let [value, unset] = [place, place.unset()].map(|own| core.get(&own.source(), lane));
            let (holder, value) =
                self.kept(index, (core.rows[tag as usize][lane], Bits { value, unset })).unzip();
            self.note_change(index, thread, value);
            self.sightings[index] = Some((value, *step));
            let body = launch.program.layout().module().functions[function].body.as_ref();
            let is_read = body
                .zip(holder)
                .is_some_and(|(body, own)| body.statements[step.statement].reads(own));
            if own.reads && is_read && core.mask >> lane & 1 == 1 {
                self.note(index, thread, (Access::Read, 0, 0), step);
            }
        }
    }

    fn after(&mut self, core: &Core<'_>, step: &Step) {
        let Some(touches) = core.touches.as_ref().map(RefCell::borrow) else { return };
        for (index, own) in
            self.watchpoints.clone().iter().enumerate().filter(|_| !touches.is_empty())
        {
            let module = self.launch.program.layout().module();
            let is_atomic = || {
                let body = module.functions[step.function].body.as_ref();
                body.is_some_and(|body| body.statements[step.statement].operation() == "atom")
            };
            let watched =
                touches.iter().filter(|touch| own.place.is_touched(step.thread(touch.lane), touch));
            let reads = |touch: &&Touch| touch.access == Access::Read || is_atomic();
            let mut writes = watched.clone().filter(|touch| writes(core, touch));
            if let Some(first) =
                writes.next().filter(|first| own.writes || (own.reads && reads(first)))
            {
                let rivals = writes.filter(|touch| touch.address == first.address);
                let (last, count) = rivals.fold((first, 1), |(_, count), own| (own, count + 1));
                self.note(
                    index,
                    step.thread(last.lane),
                    (Access::Write, last.address, count),
                    step,
                );
            } else if let Some(first) = { watched }.find(reads).filter(|_| own.reads) {
                self.note(index, step.thread(first.lane), (Access::Read, first.address, 0), step);
            }
        }
    }

    fn has_enough(&self) -> bool {
        !self.keeps_last && self.hit.is_some()
    }
}

#[derive(Default)]
struct Stores(BTreeMap<u64, Vec<Range<u64>>>);

impl Observer for Stores {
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
    /// What each statement stores to global memory when a block runs alone from here, and whether
    /// the block came to its end.
    pub fn stores_of(
        &self,
        block: u64,
        supply: Option<Supply<'_>>,
        interrupted: &dyn Fn() -> bool,
    ) -> (Vec<(u64, Addresses)>, bool) {
        let (mut state, stores) = (self.clone(), RefCell::new(Stores::default()));
        state.observe(Goal::Block(block), (&stores, supply), &mut || interrupted());
        let all =
            stores.into_inner().0.into_iter().map(|(at, own)| (at, own.into_iter().collect()));
        (all.collect(), state.has_started(block) && state.position(block).is_none())
    }
}

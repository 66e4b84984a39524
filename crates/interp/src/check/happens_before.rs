//! Happens-before. A warp knows, for each warp of its block, the time before which that one's
//! accesses are ordered before its own. Flags carry such knowledge between blocks.

use crate::ThreadIndex;
use crate::machine::{LANES, lanes};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// The most flags that one search for an ordering looks at.
const MAX_SEARCH: usize = 4096;

/// A thread, and the time at which it made an access.
type Epoch = (ThreadIndex, u32);
type Times = [u32; 32];
/// By flag, how many of its releases have been seen.
type Acquired = Rc<FxHashMap<usize, usize>>;
/// An address, with the block if it is in shared memory.
pub(super) type FlagAddress = (Option<u64>, u64);

/// The first so many releases of a flag.
#[derive(Clone, Copy)]
pub(super) struct Releases {
    flag: usize,
    count: usize,
}

/// The threads that a fence or an atomic has an effect on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Block,
    #[default]
    Device,
}

impl Scope {
    const ALL: [Self; 2] = [Self::Block, Self::Device];

    /// Returns the narrowest scope that holds both blocks.
    fn between(first: u64, second: u64) -> Self {
        if first == second { Self::Block } else { Self::Device }
    }

    /// Returns the indices of this scope and of the narrower ones.
    fn and_narrower(self) -> std::ops::RangeInclusive<usize> {
        0..=self as usize
    }
}

/// Why an order between two accesses holds in practice, but not by the memory model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Weakness {
    /// Only a shuffle or a vote lies between the accesses.
    NoSyncwarp,
    /// A flag lies between the accesses, but no fence follows the reading of that flag.
    NoAcquireFence,
}

/// The accesses of one block that fences have made fit to be published. Each array is by warp.
#[derive(Clone, Default, PartialEq)]
struct Fenced {
    /// The time before which all of a warp's accesses are fenced.
    whole_warps: Times,
    /// The time before which the accesses of `lanes` are fenced.
    some_lanes: Times,
    lanes: [u32; 32],
}

impl Fenced {
    fn join(&mut self, other: &Self) {
        raise(&mut self.whole_warps, &other.whole_warps);
        raise(&mut self.some_lanes, &other.some_lanes);
        self.lanes.iter_mut().zip(other.lanes).for_each(|(lanes, more)| *lanes |= more);
    }

    fn covers(&self, thread: ThreadIndex, time: u32) -> bool {
        let warp = thread.warp();
        time < self.whole_warps[warp]
            || (time < self.some_lanes[warp] && self.lanes[warp] >> thread.lane() & 1 == 1)
    }
}

/// What has been fenced, by [`Scope`].
type FencedByScope = Rc<[Fenced; 2]>;

fn join_fenced(into: &mut FencedByScope, other: &FencedByScope) {
    if !Rc::ptr_eq(into, other) {
        Rc::make_mut(into).iter_mut().zip(other.iter()).for_each(|(into, other)| into.join(other));
    }
}

#[derive(Clone, Default)]
struct Knowledge {
    seen: Times,
    fenced: Option<FencedByScope>,
    /// The releases that the warp has read and acted on.
    acted_on: Acquired,
    /// By [`Scope`], those releases that a fence has followed.
    acquired: [Acquired; 2],
    /// By [`Scope`], the time of the last fence that acquires.
    last_acquiring_fence: [u32; 2],
}

fn raise(times: &mut Times, other: &Times) {
    times.iter_mut().zip(other).for_each(|(time, other)| *time = (*time).max(*other));
}

fn add_releases(acquired: &mut Acquired, Releases { flag, count }: Releases) {
    if acquired.get(&flag).is_none_or(|known| *known < count) {
        Rc::make_mut(acquired).insert(flag, count);
    }
}

fn join_acquired(into: &mut Acquired, other: &Acquired) {
    if into.is_empty() {
        *into = other.clone();
    } else if !Rc::ptr_eq(into, other) {
        other.iter().for_each(|(&flag, &count)| add_releases(into, Releases { flag, count }));
    }
}

impl Knowledge {
    fn join(&mut self, other: &Self) {
        raise(&mut self.seen, &other.seen);
        if let Some(fenced) = &other.fenced {
            join_fenced(self.fenced.get_or_insert_with(|| fenced.clone()), fenced);
        }
        join_acquired(&mut self.acted_on, &other.acted_on);
        for (into, other) in self.acquired.iter_mut().zip(&other.acquired) {
            join_acquired(into, other);
        }
    }
}

/// The happens-before relation within one block, as a vector clock for each warp.
#[derive(Default)]
pub(super) struct BlockOrder {
    warps: Vec<Knowledge>,
    /// For a warp of which only some lanes have met: what each lane knows of each other.
    lanes: FxHashMap<usize, Box<[Times; LANES]>>,
    /// By warp and lane, the time of the last meeting that orders memory, as a shuffle does not.
    synchronised: Vec<Times>,
    barriers: [Knowledge; 16],
}

impl BlockOrder {
    pub fn new(warps: usize) -> Self {
        let synchronised = vec![Times::default(); warps];
        Self { warps: vec![Knowledge::default(); warps], synchronised, ..Self::default() }
    }

    /// Orders the lanes in `members`, which meet at `time`. `u32::MAX` stands for the whole warp.
    pub fn meet(&mut self, warp: usize, members: u32, time: u32) {
        if members == u32::MAX {
            self.warps[warp].seen[warp] = time;
            return;
        }
        let (all, mut joined) = (self.lanes.entry(warp).or_default(), Times::default());
        lanes(members).for_each(|lane| raise(&mut joined, &all[lane]));
        lanes(members).for_each(|lane| joined[lane] = time);
        lanes(members).for_each(|lane| all[lane] = joined);
    }

    /// Orders lanes that meet at an instruction that also orders memory, such as `__syncwarp`.
    pub fn synchronise(&mut self, warp: usize, members: u32, time: u32) {
        self.meet(warp, members, time);
        lanes(members).for_each(|lane| self.synchronised[warp][lane] = time);
    }

    /// Makes what these lanes have done, or know of, fit to be published within `scope`.
    pub fn release_fence(&mut self, warp: usize, fencing: u32, scope: Scope, time: u32) {
        let Knowledge { seen, fenced, .. } = &mut self.warps[warp];
        let known = self.lanes.get(&warp).into_iter().flat_map(|all| {
            lanes(fencing)
                .flat_map(move |lane| (0..LANES).filter(move |&other| all[lane][other] > 0))
        });
        let covered = known.fold(fencing, |all, lane| all | 1 << lane);
        for fenced in &mut Rc::make_mut(fenced.get_or_insert_default())[scope.and_narrower()] {
            raise(&mut fenced.whole_warps, seen);
            fenced.some_lanes[warp] = time;
            fenced.lanes[warp] |= covered;
        }
    }

    /// Orders what a warp does next after all the releases that it has read within `scope`.
    pub fn acquire_fence(&mut self, warp: usize, scope: Scope, time: u32) {
        let knowledge = &mut self.warps[warp];
        knowledge.acquired[scope.and_narrower()].fill(knowledge.acted_on.clone());
        knowledge.last_acquiring_fence[scope.and_narrower()].fill(time);
    }

    /// Notes that a warp acts on the releases that it read at `read_at`. `acquires` is the scope of
    /// that read, if it was an acquiring one.
    pub fn act_on(&mut self, warp: usize, seen: Releases, read_at: u32, acquires: Option<Scope>) {
        let knowledge = &mut self.warps[warp];
        add_releases(&mut knowledge.acted_on, seen);
        for scope in Scope::ALL {
            if acquires >= Some(scope) || knowledge.last_acquiring_fence[scope as usize] > read_at {
                add_releases(&mut knowledge.acquired[scope as usize], seen);
            }
        }
    }

    pub fn arrive(&mut self, warp: usize, barrier: usize, time: u32) {
        self.synchronise(warp, u32::MAX, time);
        self.barriers[barrier].join(&self.warps[warp]);
    }

    /// Orders the warps that leave a barrier. For one of the whole block, exited warps count too.
    pub fn open(&mut self, barrier: usize, (waiting, is_whole): (u32, bool), time: u32) {
        let mut joined = std::mem::take(&mut self.barriers[barrier]);
        if is_whole {
            joined.seen = [time; 32];
        }
        for warp in lanes(waiting) {
            let last_acquiring_fence = self.warps[warp].last_acquiring_fence;
            self.warps[warp] = Knowledge { last_acquiring_fence, ..joined.clone() };
        }
    }

    /// Returns whether a barrier or a meeting of lanes orders an earlier access before `thread`.
    #[inline]
    fn has_met(&self, (earlier, time): Epoch, thread: ThreadIndex) -> bool {
        let warp = earlier.warp();
        let lanes_have_met =
            || self.lanes.get(&warp).is_some_and(|all| time < all[thread.lane()][earlier.lane()]);
        earlier.block == thread.block
            && (earlier == thread
                || time < self.warps[thread.warp()].seen[warp]
                || (warp == thread.warp() && lanes_have_met()))
    }
}

/// The releases of other flags that a warp had read when it released one itself.
struct Inherited {
    release: usize,
    block: u64,
    /// The widest scope that the warp had fenced for.
    scope: Scope,
    acted_on: Acquired,
}

#[derive(Default)]
struct Flag {
    releases: usize,
    /// What each block had published by each of its releases.
    published: FxHashMap<u64, Vec<(usize, FencedByScope)>>,
    inherited: Vec<Inherited>,
    /// For a barrier: the parity of its phase, and how many releases the earlier phases have had.
    phase: (bool, usize),
}

/// The addresses through which threads synchronise, with what was released at each.
#[derive(Default)]
pub(super) struct Flags {
    all: Vec<Flag>,
    numbers: FxHashMap<FlagAddress, usize>,
}

impl Flags {
    pub fn releases(&self, address: FlagAddress) -> Option<Releases> {
        self.numbers.get(&address).map(|&flag| Releases { flag, count: self.all[flag].releases })
    }

    /// Returns the releases of a barrier's completed phases, which a wait can acquire.
    pub fn completed_releases(&self, address: FlagAddress) -> Option<Releases> {
        self.numbers.get(&address).map(|&flag| Releases { flag, count: self.all[flag].phase.1 })
    }

    /// Takes note of a barrier's state after an arrival.
    pub fn note_phase(&mut self, address: FlagAddress, parity: bool, has_just_begun: bool) {
        let flag = self.flag(address).1;
        if has_just_begun || parity != flag.phase.0 {
            flag.phase = (parity, flag.releases);
        }
    }

    fn flag(&mut self, address: FlagAddress) -> (usize, &mut Flag) {
        let number = *self.numbers.entry(address).or_insert(self.all.len());
        self.all.resize_with(self.all.len().max(number + 1), Flag::default);
        (number, &mut self.all[number])
    }

    /// Publishes a thread's fenced accesses at an address. Without a fence, it publishes nothing.
    pub fn release(&mut self, order: &BlockOrder, thread: ThreadIndex, address: FlagAddress) {
        let Knowledge { fenced: Some(fenced), acted_on, .. } = &order.warps[thread.warp()] else {
            return;
        };
        let (number, flag) = self.flag(address);
        let published = flag.published.entry(thread.block).or_default();
        let mut joined = fenced.clone();
        published.last().into_iter().for_each(|(_, earlier)| join_fenced(&mut joined, earlier));
        if published.last().is_none_or(|(_, earlier)| *earlier != joined) {
            published.push((flag.releases, joined));
            if acted_on.keys().any(|other| *other != number) {
                let is_wide = fenced[Scope::Device as usize] != Fenced::default();
                flag.inherited.push(Inherited {
                    release: flag.releases,
                    block: thread.block,
                    scope: if is_wide { Scope::Device } else { Scope::Block },
                    acted_on: acted_on.clone(),
                });
            }
            flag.releases += 1;
        }
    }

    /// Returns whether the access `old` happens before what `thread` does now, or
    /// `None` if that would take too long to tell.
    #[inline]
    pub fn is_ordered(&self, order: &BlockOrder, old: Epoch, thread: ThreadIndex) -> Option<bool> {
        let acted_on = &order.warps[thread.warp()].acted_on;
        match order.has_met(old, thread) {
            false if !acted_on.is_empty() => self.search((thread.block, acted_on), old),
            has_met => Some(has_met),
        }
    }

    /// Returns what the memory model would find lacking between two accesses that are ordered.
    #[inline]
    pub fn weakness(
        &self,
        order: &BlockOrder,
        old: Epoch,
        thread: ThreadIndex,
    ) -> Option<Weakness> {
        let ((earlier, time), warp) = (old, thread.warp());
        if earlier.warp() != warp && order.warps[warp].acted_on.is_empty() {
            return None;
        }
        let weakness = if order.has_met(old, thread) {
            let last = |lane: usize| order.synchronised[warp][lane];
            let is_synchronised = earlier == thread
                || earlier.warp() != warp
                || time < last(earlier.lane()).min(last(thread.lane()));
            (!is_synchronised).then_some(Weakness::NoSyncwarp)?
        } else {
            Weakness::NoAcquireFence
        };
        let scope = Scope::between(earlier.block, thread.block);
        let acquired = &order.warps[warp].acquired[scope as usize];
        (self.search((thread.block, acquired), old) != Some(true)).then_some(weakness)
    }

    /// Returns whether the releases that a warp has read lead back to an access, directly or
    /// through other flags. Returns `None` after [`MAX_SEARCH`] steps.
    fn search(&self, reader: (u64, &Acquired), (earlier, time): Epoch) -> Option<bool> {
        let has_it = |(block, acquired): (u64, &Acquired)| {
            let scope = Scope::between(earlier.block, block);
            acquired.iter().any(|(&flag, &count)| {
                self.all[flag].published.get(&earlier.block).is_some_and(|all| {
                    let seen = &all[..all.partition_point(|(release, _)| *release < count)];
                    seen.last().is_some_and(|(_, last)| last[scope as usize].covers(earlier, time))
                })
            })
        };
        if has_it(reader) {
            return Some(true);
        }
        let (mut pending, mut visited) = (vec![reader], FxHashSet::default());
        while let Some((block, acquired)) = pending.pop() {
            if has_it((block, acquired)) {
                return Some(true);
            }
            for (&flag, &count) in acquired.iter() {
                let seen = self.all[flag].inherited.iter().take_while(|from| from.release < count);
                let reaching = seen.filter(|from| from.scope >= Scope::between(from.block, block));
                let new = reaching.filter(|from| visited.insert(Rc::as_ptr(&from.acted_on)));
                pending.extend(new.map(|from| (from.block, &from.acted_on)));
            }
            if visited.len() > MAX_SEARCH {
                return None;
            }
        }
        Some(false)
    }
}

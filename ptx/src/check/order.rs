//! Happens-before. A warp knows, for each warp of its block, the time before which that one's
//! accesses are ordered before its own. Flags carry such knowledge between blocks.

use crate::ThreadIndex;
use crate::machine::{LANES, lanes};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// How many flags are looked at for one question.
const MAX_SEARCH: usize = 4096;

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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Strength {
    #[default]
    Plain,
    /// A volatile load that waits for nothing.
    Glance,
    Atomic,
    /// An atomic that programs often test for first, such as a maximum.
    Idempotent,
    Swap,
}

#[derive(Clone, Default)]
struct Knowledge {
    seen: Times,
    /// The part of that which a fence has made fit to be published.
    fenced: Times,
    acquired: Acquired,
}

fn raise(own: &mut Times, other: &Times) {
    own.iter_mut().zip(other).for_each(|(own, other)| *own = (*own).max(*other));
}

impl Knowledge {
    fn join(&mut self, other: &Self) {
        raise(&mut self.seen, &other.seen);
        raise(&mut self.fenced, &other.fenced);
        if self.acquired.is_empty() {
            self.acquired = other.acquired.clone();
        } else if !Rc::ptr_eq(&self.acquired, &other.acquired) {
            for (flag, count) in other.acquired.iter() {
                let own = Rc::make_mut(&mut self.acquired).entry(*flag).or_default();
                *own = (*own).max(*count);
            }
        }
    }
}

pub(super) struct BlockOrder {
    warps: Vec<Knowledge>,
    /// For a warp of which only some lanes have met: what each lane knows of each other.
    lanes: FxHashMap<usize, Box<[Times; LANES]>>,
    barriers: [Knowledge; 16],
}

impl BlockOrder {
    pub fn new(warps: usize) -> Self {
        let (lanes, barriers) = Default::default();
        Self { warps: vec![Knowledge::default(); warps], lanes, barriers }
    }

    pub fn meet_all(&mut self, warp: usize, time: u32) {
        self.warps[warp].seen[warp] = time;
    }

    pub fn meet(&mut self, warp: usize, members: u32, time: u32) {
        let (all, mut joined) = (self.lanes.entry(warp).or_default(), Times::default());
        lanes(members).for_each(|lane| raise(&mut joined, &all[lane]));
        lanes(members).for_each(|lane| joined[lane] = time);
        lanes(members).for_each(|lane| all[lane] = joined);
    }

    pub fn fence(&mut self, warp: usize, time: u32) {
        let Knowledge { seen, fenced, .. } = &mut self.warps[warp];
        raise(fenced, seen);
        fenced[warp] = time;
    }

    pub fn acquire(&mut self, warp: usize, Releases { flag, count }: Releases) {
        let acquired = &mut self.warps[warp].acquired;
        if acquired.get(&flag).is_none_or(|own| *own < count) {
            Rc::make_mut(acquired).insert(flag, count);
        }
    }

    pub fn arrive(&mut self, warp: usize, barrier: usize, time: u32) {
        self.meet_all(warp, time);
        self.barriers[barrier].join(&self.warps[warp]);
    }

    /// A warp that has exited counts as having come to a barrier of the whole block.
    pub fn open(&mut self, barrier: usize, (waiting, is_whole): (u32, bool), time: u32) {
        let mut joined = std::mem::take(&mut self.barriers[barrier]);
        if is_whole {
            joined.seen = [time; 32];
        }
        lanes(waiting).for_each(|warp| self.warps[warp] = joined.clone());
    }
}

#[derive(Default)]
struct Flag {
    releases: usize,
    /// By block, what it had published by each of its releases.
    published: FxHashMap<u64, Vec<(usize, Times)>>,
    /// What each releasing warp had had from other flags.
    inherited: Vec<(usize, Acquired)>,
}

#[derive(Default)]
pub(super) struct Flags {
    all: Vec<Flag>,
    numbers: FxHashMap<FlagAddress, usize>,
}

impl Flags {
    pub fn releases(&self, address: FlagAddress) -> Option<Releases> {
        self.numbers.get(&address).map(|&flag| Releases { flag, count: self.all[flag].releases })
    }

    /// Without a fence before it, it publishes nothing.
    pub fn release(&mut self, order: &BlockOrder, thread: ThreadIndex, address: FlagAddress) {
        let Knowledge { fenced, acquired, .. } = &order.warps[thread.warp()];
        if *fenced == Times::default() {
            return;
        }
        let number = *self.numbers.entry(address).or_insert(self.all.len());
        self.all.resize_with(self.all.len().max(number + 1), Flag::default);
        let flag = &mut self.all[number];
        let published = flag.published.entry(thread.block).or_default();
        let mut joined = published.last().map(|(_, times)| *times).unwrap_or_default();
        raise(&mut joined, fenced);
        if published.last().is_none_or(|(_, times)| *times != joined) {
            published.push((flag.releases, joined));
            if acquired.keys().any(|other| *other != number) {
                flag.inherited.push((flag.releases, acquired.clone()));
            }
            flag.releases += 1;
        }
    }

    /// Whether what `earlier` did at a time happens before what `thread` does now. `None` if that
    /// would take too long to tell.
    #[inline]
    pub fn is_ordered(
        &self,
        order: &BlockOrder,
        (earlier, time): (ThreadIndex, u32),
        thread: ThreadIndex,
    ) -> Option<bool> {
        let (warp, own) = (earlier.warp(), &order.warps[thread.warp()]);
        let have_met =
            || order.lanes.get(&warp).is_some_and(|all| time < all[thread.lane()][earlier.lane()]);
        if earlier.block == thread.block
            && (earlier == thread || time < own.seen[warp] || (warp == thread.warp() && have_met()))
        {
            return Some(true);
        }
        if own.acquired.is_empty() {
            Some(false)
        } else {
            self.search(&own.acquired, earlier, time)
        }
    }

    fn search(&self, acquired: &Acquired, earlier: ThreadIndex, time: u32) -> Option<bool> {
        let has_it = |(&flag, &count): (&usize, &usize)| {
            self.all[flag].published.get(&earlier.block).is_some_and(|all| {
                let seen = &all[..all.partition_point(|(release, _)| *release < count)];
                seen.last().is_some_and(|(_, times)| time < times[earlier.warp()])
            })
        };
        if acquired.iter().any(has_it) {
            return Some(true);
        }
        let (mut pending, mut visited) = (vec![acquired], FxHashSet::default());
        while let Some(acquired) = pending.pop() {
            if acquired.iter().any(has_it) {
                return Some(true);
            }
            for (&flag, &count) in acquired.iter() {
                let seen = self.all[flag].inherited.iter().take_while(|(own, _)| *own < count);
                pending
                    .extend(seen.map(|(_, own)| own).filter(|own| visited.insert(Rc::as_ptr(own))));
            }
            if visited.len() > MAX_SEARCH {
                return None;
            }
        }
        Some(false)
    }
}

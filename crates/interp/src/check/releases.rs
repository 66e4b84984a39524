//! What threads have released at each flag, and the search for an access among that.
//!
//! A flag is any address that a thread writes atomically after a fence, or with release semantics.
//! A clock over a whole grid would be too large, so a thread remembers only how many releases of
//! each flag it has acquired. Whether those lead back to another block's access is searched for
//! when a conflict makes it matter.

mod search;

use super::Scope;
use super::clock::{Clock, Epoch};
use super::log::Site;
use crate::Geometry;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The most flags in one [`ReleaseSet`]. Beyond that, they are bundled into one.
const MAX_SET: usize = 64;
/// About how much memory a flag or a publication takes, without its clock's parts.
const ENTRY_BYTES: usize = 384;

/// The place through which threads synchronise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum FlagAddress {
    Global(u64),
    /// The relaxed stores to a global address, which tell of their blocks' progress with no fence.
    Progress(u64),
    /// An address in the shared memory of `block`, which need not be the block that uses it.
    Shared {
        block: u64,
        address: u64,
    },
}

/// The first so many releases of a flag.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Releases {
    flag: usize,
    count: usize,
}

/// The releases that a thread has read, each with the scope within which it counts them.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ReleaseSet(Option<Rc<Vec<(Releases, Scope)>>>);

impl ReleaseSet {
    /// Returns the set's entries, in the order of their flags' first releases.
    pub fn entries(&self) -> &[(Releases, Scope)] {
        self.0.as_deref().map_or(&[], |all| all)
    }

    fn insert(&mut self, new: Releases, scope: Scope) {
        let key = |(releases, scope): &(Releases, Scope)| (releases.flag, *scope);
        let found = self.entries().binary_search_by_key(&(new.flag, scope), key);
        if found.is_ok_and(|at| self.entries()[at].0.count >= new.count) {
            return;
        }
        let entries = Rc::make_mut(self.0.get_or_insert_default());
        match found {
            Ok(at) => entries[at].0 = new,
            Err(at) => entries.insert(at, (new, scope)),
        }
    }

    fn join(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (None, _) => *self = other.clone(),
            (Some(these), Some(those)) if Rc::ptr_eq(these, those) => {}
            _ => other.entries().iter().for_each(|&(new, scope)| self.insert(new, scope)),
        }
    }
}

/// Everything that comes before one point in the run of a thread.
#[derive(Clone, Default, PartialEq)]
pub(super) struct History {
    /// The accesses of the thread's own block.
    pub clock: Clock,
    /// The releases that have been acquired, if other blocks have a part in them.
    pub acquired: ReleaseSet,
    /// The releases that have been read, and that no acquire of the whole device has followed.
    pub observed: ReleaseSet,
    /// The releases in `observed` that were read by taking a number from a counter.
    pub counted: ReleaseSet,
    /// The [progress](FlagAddress::Progress) of other blocks that the thread has waited for.
    pub awaited: ReleaseSet,
    /// The fence or the releasing access that published this history, if one has.
    pub fence: Option<Site>,
}

impl History {
    pub fn join(&mut self, other: &Self) {
        self.clock.join(&other.clock);
        self.acquired.join(&other.acquired);
        self.observed.join(&other.observed);
        self.counted.join(&other.counted);
        self.awaited.join(&other.awaited);
        self.fence = other.fence.or(self.fence);
    }
}

/// For each [`Scope`], the history that has been released to the threads within that scope.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Released([Option<Rc<History>>; 3]);

impl Released {
    pub fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    fn within(&self, scope: Scope) -> Option<&History> {
        self.0[scope as usize].as_deref()
    }

    /// Changes the history of `scope`, and those of the narrower scopes.
    pub fn change(&mut self, scope: Scope, change: impl Fn(&mut History)) {
        let last = scope as usize;
        let repeats = [false, self.0[0] == self.0[1], self.0[1] == self.0[2]];
        (1..=last).filter(|&at| repeats[at]).for_each(|at| self.0[at] = None);
        for (at, repeats) in repeats.into_iter().enumerate().take(last + 1) {
            match repeats {
                true => self.0[at] = self.0[at - 1].clone(),
                false => change(Rc::make_mut(self.0[at].get_or_insert_default())),
            }
        }
    }

    pub fn join(&mut self, other: &Self) {
        let repeats = |all: &Self, at: usize| all.0[at - 1] == all.0[at];
        let repeats =
            [false, repeats(self, 1) && repeats(other, 1), repeats(self, 2) && repeats(other, 2)];
        (1..3).filter(|&at| repeats[at]).for_each(|at| self.0[at] = None);
        for (at, repeats) in repeats.into_iter().enumerate() {
            match (&mut self.0[at], &other.0[at]) {
                _ if repeats => self.0[at] = self.0[at - 1].clone(),
                (slot @ None, more) => *slot = more.clone(),
                (Some(into), Some(more)) if into != more => Rc::make_mut(into).join(more),
                _ => {}
            }
        }
    }
}

#[derive(Default)]
struct Flag {
    releases: usize,
    /// By block, everything that it had released by each of its releases, with that one's number.
    published: FxHashMap<u64, Vec<(usize, Released)>>,
    /// The blocks whose releases pass on what they had acquired from other blocks.
    relays: Vec<u64>,
    /// The most releases that any reader has been given. Later ones need not be told apart.
    handed_out: Cell<usize>,
    /// For a barrier: the parity of its phase, and how many releases the earlier phases have had.
    phase: (bool, usize),
    has_cluster_release: bool,
    /// Whether any [`ReleaseSet`] names the flag.
    is_named: bool,
    /// The releases that the flag stands for, if it is a bundle and no address.
    bundle: ReleaseSet,
    bytes: usize,
}

impl Flag {
    /// Returns what a block has released within the flag's first `count` releases.
    fn published_by(&self, block: u64, count: usize) -> Option<&Released> {
        let all = self.published.get(&block)?;
        all[..all.partition_point(|(number, _)| *number < count)].last().map(|(_, last)| last)
    }
}

/// The flags of a launch, with what was released at each.
pub(super) struct Flags {
    geometry: Geometry,
    all: Vec<Flag>,
    numbers: FxHashMap<FlagAddress, usize>,
    /// The flags in each resident block's shared memory.
    shared: FxHashMap<u64, Vec<FlagAddress>>,
    /// The time of each block's last release.
    last_release: FxHashMap<u64, u32>,
    /// A bit for each block that has ended, in words of 64.
    ended: FxHashMap<u64, u64>,
    results: RefCell<search::SearchResults>,
    /// Whether any block has told of its [progress](FlagAddress::Progress).
    pub has_progress: bool,
    pub bytes: usize,
}

impl Flags {
    pub fn new(geometry: Geometry) -> Self {
        let (all, numbers, shared, last_release, ended, results, bytes) = Default::default();
        Self {
            geometry,
            all,
            numbers,
            shared,
            last_release,
            ended,
            results,
            has_progress: false,
            bytes,
        }
    }

    /// Returns the narrowest scope that holds two blocks.
    #[inline]
    pub fn scope_between(&self, first: u64, second: u64) -> Scope {
        let cluster = |block| self.geometry.cluster_of(block);
        match first == second {
            true => Scope::Block,
            false if cluster(first) == cluster(second) => Scope::Cluster,
            false => Scope::Device,
        }
    }

    /// Returns the releases that a read of an address sees now.
    pub fn releases(&self, address: FlagAddress) -> Option<Releases> {
        let flag = *self.numbers.get(&address)?;
        self.all[flag].handed_out.set(self.all[flag].releases);
        Some(Releases { flag, count: self.all[flag].releases })
    }

    /// Returns the releases of a barrier's completed phases, which a wait can acquire.
    pub fn completed_releases(&self, address: FlagAddress) -> Option<Releases> {
        self.numbers.get(&address).map(|&flag| Releases { flag, count: self.all[flag].phase.1 })
    }

    /// Ends the current phase of a barrier.
    pub fn complete_phase(&mut self, address: FlagAddress) {
        let number = self.number(address);
        let flag = &mut self.all[number];
        flag.phase = (!flag.phase.0, flag.releases);
        flag.handed_out.set(flag.releases);
    }

    /// Takes note of a barrier's parity after an arrival. A phase is complete if that has changed.
    pub fn note_parity(&mut self, address: FlagAddress, parity: bool) {
        let number = self.number(address);
        if parity != self.all[number].phase.0 {
            self.complete_phase(address);
        }
    }

    fn number(&mut self, address: FlagAddress) -> usize {
        *self.numbers.entry(address).or_insert_with(|| {
            if let FlagAddress::Shared { block, .. } = address {
                self.shared.entry(block).or_default().push(address);
            }
            self.bytes += ENTRY_BYTES;
            self.all.push(Flag::default());
            self.all.len() - 1
        })
    }

    /// Records that a thread of `block` releases something at a flag, at `time`.
    pub fn publish(&mut self, address: FlagAddress, block: u64, released: &Released, time: u32) {
        let Some(widest) = released.within(Scope::Block) else { return };
        let number = self.number(address);
        let flag = &mut self.all[number];
        self.last_release.insert(block, time);
        self.has_progress |= matches!(address, FlagAddress::Progress(_));
        flag.has_cluster_release |= released.0[1] != released.0[2];
        let published = flag.published.entry(block).or_insert_with(|| Vec::with_capacity(1));
        let passes_on = |history: &History| {
            let is_news =
                |(read, _): &(Releases, _)| read.flag != number || flag.has_cluster_release;
            history.acquired.entries().iter().any(is_news)
        };
        let was_relay = published.last().and_then(|(_, last)| last.within(Scope::Block));
        if passes_on(widest)
            && (!was_relay.is_some_and(passes_on)
                || flag.has_cluster_release && !flag.relays.contains(&block))
        {
            flag.relays.push(block);
        }
        match published.last_mut() {
            Some((last, all)) if *last >= flag.handed_out.get() => all.join(released),
            earlier => {
                let mut all = earlier.as_ref().map(|(_, all)| all.clone()).unwrap_or_default();
                all.join(released);
                if earlier.is_none_or(|(_, earlier)| *earlier != all) {
                    let bytes =
                        ENTRY_BYTES + all.within(Scope::Block).map_or(0, |it| it.clock.bytes());
                    (self.bytes, flag.bytes) = (self.bytes + bytes, flag.bytes + bytes);
                    published.push((flag.releases, all));
                    flag.releases += 1;
                }
            }
        }
    }

    /// Adds releases to a set, and bundles the set first if it is full.
    pub fn add_to(&mut self, set: &mut ReleaseSet, releases: Releases, scope: Scope) {
        if set.entries().len() >= MAX_SET {
            let bundle = std::mem::take(set);
            self.bytes += ENTRY_BYTES + size_of_val(bundle.entries());
            set.insert(Releases { flag: self.all.len(), count: 1 }, Scope::Device);
            self.all.push(Flag { bundle, ..Flag::default() });
        }
        self.all[releases.flag].is_named = true;
        set.insert(releases, scope);
    }

    /// Adds what a thread of `block` learns from releases to its history. `acquires` is the scope
    /// within which it acquires them, if it does. Returns whether an acquire is still lacking.
    pub fn read(
        &mut self,
        (history, block): (&mut History, u64),
        releases: Releases,
        acquires: Option<Scope>,
        is_counter: bool,
    ) -> bool {
        let flag = &self.all[releases.flag];
        let has_others = flag.published.len() != usize::from(flag.published.contains_key(&block))
            || flag.bundle.0.is_some();
        if let Some(scope) = acquires {
            let own_block = flag.published_by(block, releases.count);
            own_block.and_then(|all| all.within(Scope::Block)).inspect(|all| history.join(all));
            if has_others && (scope > Scope::Block || flag.bundle.0.is_some()) {
                self.add_to(&mut history.acquired, releases, scope);
            }
        }
        let is_lacking =
            releases.count > 0 && acquires.is_none_or(|scope| has_others && scope < Scope::Device);
        if is_lacking {
            self.add_to(&mut history.observed, releases, Scope::Device);
        }
        if is_lacking && is_counter {
            self.add_to(&mut history.counted, releases, Scope::Device);
        }
        is_lacking
    }

    /// Forgets the flags in a finished block's shared memory, unless they order other blocks.
    pub fn end_block(&mut self, block: u64) {
        *self.ended.entry(block / 64).or_default() |= 1 << (block % 64);
        for address in self.shared.remove(&block).unwrap_or_default() {
            let Some(number) = self.numbers.remove(&address) else { continue };
            let flag = &mut self.all[number];
            if !flag.is_named && flag.published.keys().all(|publisher| *publisher == block) {
                self.bytes -= std::mem::take(flag).bytes;
            }
        }
    }

    fn may_have_released(&self, earlier: Epoch) -> bool {
        self.last_release.get(&earlier.first.block).is_some_and(|last| *last >= earlier.time)
    }

    /// Returns whether an epoch's block has ended without releasing it, so that it can never be
    /// ordered before another block's accesses.
    pub fn is_never_released(&self, earlier: Epoch) -> bool {
        let block = earlier.first.block;
        self.ended.get(&(block / 64)).is_some_and(|bits| bits >> (block % 64) & 1 == 1)
            && !self.may_have_released(earlier)
    }
}

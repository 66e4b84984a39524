//! Happens-before, as PTX's memory model defines it.
//!
//! Each thread has a [`History`] of what comes before its present point. Barriers join the histories
//! of their threads. A fence sets a history aside, a later atomic write publishes that at a flag,
//! and a thread that reads the flag and then acquires adds it to its own.

use super::Scope;
use super::clock::Epoch;
use super::log::Site;
use super::releases::{FlagAddress, Flags, History, Released, Releases};
use crate::ThreadIndex;
use crate::machine::{LANES, lanes};
use crate::run::BARRIERS;

const SCOPES: [Scope; 3] = [Scope::Block, Scope::Cluster, Scope::Device];

/// How an earlier access stands to a thread's present point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Ordered,
    /// The access was released at a flag that the thread has read, but has not acquired.
    Observed,
    /// The access was released at a counter that the thread has taken a number from, without
    /// acquiring it.
    Counted,
    Concurrent,
    /// The search for an order gave up.
    Unknown,
}

/// The side that a fence or an access takes in synchronising, with its scope and its site.
pub(super) type Fence = (Scope, Site);

/// A read of a flag that a thread acts on.
#[derive(Clone, Copy)]
pub(super) struct FlagRead {
    pub releases: Releases,
    pub time: u32,
    /// The scope and the site of the read, if it acquires by itself.
    pub acquires: Option<Fence>,
    /// Whether the read is an atomic that takes a number from a counter.
    pub is_counter: bool,
}

/// What each of a group of lanes knows. A lane also knows its own accesses, which are not listed.
#[derive(Clone, Default)]
pub(super) struct Knowledge {
    pub history: History,
    /// What the lanes' next atomic write will publish.
    fenced: Released,
    /// By [`Scope`], the time before which each lane has fenced its own accesses.
    own_fence: [u32; 3],
    /// By [`Scope`], the time of the last fence that acquires.
    last_acquire: [u32; 3],
    /// The acquire that followed the last read of a flag, if its scope left some releases out.
    pub narrow_acquire: Option<Fence>,
}

impl Knowledge {
    /// Returns what some lanes of a warp have fenced, with their own accesses.
    fn fenced_by(&self, warp: usize, lanes: u32) -> Released {
        let mut fenced = self.fenced.clone();
        for (scope, time) in SCOPES.into_iter().zip(self.own_fence).rev() {
            if time > self.own_fence.get(scope as usize + 1).copied().unwrap_or(0) {
                fenced.change(scope, |history| history.clock.advance(warp, lanes, time));
            }
        }
        fenced
    }

    /// Lists the own accesses that these lanes have fenced, so that other threads can learn of them.
    fn share_fences(&mut self, warp: usize, lanes: u32) {
        if self.own_fence[0] != 0 {
            (self.fenced, self.own_fence) = (self.fenced_by(warp, lanes), [0; 3]);
        }
    }

    fn join(&mut self, other: &Self) {
        self.history.join(&other.history);
        if !other.fenced.is_empty() {
            self.fenced.join(&other.fenced);
        }
        self.last_acquire =
            std::array::from_fn(|at| self.last_acquire[at].max(other.last_acquire[at]));
        self.narrow_acquire = self.narrow_acquire.or(other.narrow_acquire);
    }

    /// Returns the lanes of an epoch that come before `thread` by what its own block has done.
    #[inline]
    pub fn known_in_block(&self, earlier: Epoch, thread: ThreadIndex) -> u32 {
        if earlier.first.block != thread.block {
            return 0;
        }
        let itself = u32::from(earlier.first.warp() == thread.warp()) << thread.lane();
        earlier.lanes
            & (itself | self.history.clock.known_lanes(earlier.first.warp(), earlier.time))
    }

    /// Returns the lanes of an epoch that happen before the present point of `thread`, or `None`
    /// if that would take too long to tell.
    pub fn known_lanes(&self, flags: &Flags, earlier: Epoch, thread: ThreadIndex) -> Option<u32> {
        let known = self.known_in_block(earlier, thread);
        let rest = Epoch { lanes: earlier.lanes & !known, ..earlier };
        match rest.lanes {
            0 => Some(known),
            _ => Some(known | flags.search(&self.history.acquired, thread.block, rest)?),
        }
    }

    /// Returns how all the lanes of an epoch stand to the present point of `thread`.
    pub fn relation(&self, flags: &Flags, earlier: Epoch, thread: ThreadIndex) -> Relation {
        let Some(known) = self.known_lanes(flags, earlier, thread) else {
            return Relation::Unknown;
        };
        let rest = Epoch { lanes: earlier.lanes & !known, ..earlier };
        let has_rest = |set| flags.search(set, thread.block, rest) == Some(rest.lanes);
        match rest.lanes {
            0 => Relation::Ordered,
            _ if has_rest(&self.history.counted) => Relation::Counted,
            _ if has_rest(&self.history.observed) => Relation::Observed,
            _ => Relation::Concurrent,
        }
    }
}

/// The knowledge of one warp's lanes.
#[derive(Clone)]
struct WarpOrder {
    /// The lanes that know the same, with what they know. Mostly one group has all lanes.
    groups: Vec<(u32, Knowledge)>,
    /// The time of the last shuffle or vote of the whole warp.
    last_exchange: u32,
    /// By lane, the time and the members of its last shuffle or vote with a part of the warp.
    last_partial_exchange: [(u32, u32); LANES],
}

impl WarpOrder {
    /// Returns the groups that hold `lanes`, after splitting off their other lanes.
    fn split(&mut self, lanes: u32) -> impl Iterator<Item = &mut (u32, Knowledge)> {
        for index in 0..self.groups.len() {
            let (members, knowledge) = &mut self.groups[index];
            if *members & lanes != 0 && *members & !lanes != 0 {
                let others = (*members & !lanes, knowledge.clone());
                *members &= lanes;
                self.groups.push(others);
            }
        }
        self.groups.iter_mut().filter(move |(members, _)| *members & lanes != 0)
    }

    /// Makes one group of `lanes`, which knows what any of them knew.
    fn merge(&mut self, warp: usize, lanes: u32) -> &mut Knowledge {
        self.split(lanes).for_each(|(members, knowledge)| knowledge.share_fences(warp, *members));
        let first = self.groups.iter().position(|(members, _)| members & lanes != 0).unwrap_or(0);
        for index in (first + 1..self.groups.len()).rev() {
            if self.groups[index].0 & lanes != 0 {
                let (members, knowledge) = self.groups.swap_remove(index);
                self.groups[first].0 |= members;
                self.groups[first].1.join(&knowledge);
            }
        }
        &mut self.groups[first].1
    }
}

/// What happens before the present point of each thread of one block.
///
/// Lanes are given as an [`Epoch`], whose time is that of the statement that they run. Threads of
/// other blocks, in the same cluster or not, are reached only through [`Flags`]: a barrier among
/// blocks is a flag at which each arrival [releases](Self::release) and each wait [reads](Self::read).
#[derive(Default)]
pub(super) struct BlockOrder {
    warps: Vec<WarpOrder>,
    barriers: [Knowledge; BARRIERS],
}

impl BlockOrder {
    pub fn new(warps: usize) -> Self {
        let groups = vec![(u32::MAX, Knowledge::default())];
        let warp = WarpOrder { groups, last_exchange: 0, last_partial_exchange: [(0, 0); LANES] };
        Self { warps: vec![warp; warps], ..Self::default() }
    }

    /// Returns what a thread of this block knows.
    #[inline]
    pub fn knowledge(&self, thread: ThreadIndex) -> &Knowledge {
        let groups = &self.warps[thread.warp()].groups;
        &groups.iter().find(|(lanes, _)| lanes >> thread.lane() & 1 == 1).unwrap_or(&groups[0]).1
    }

    /// Returns the times before which every lane of a warp knows all accesses of its block, and all
    /// of the warp itself.
    #[inline]
    pub fn common_times(&self, warp: usize) -> [u32; 2] {
        let clocks = self.warps[warp].groups.iter().map(|(_, knowledge)| &knowledge.history.clock);
        clocks.fold([u32::MAX; 2], |[block, own_warp], clock| {
            [block.min(clock.floor()), own_warp.min(clock.whole_warp(warp))]
        })
    }

    /// Returns whether any thread of this block, which has the rank `block`, may come after an epoch.
    pub fn anyone_follows(&self, flags: &Flags, earlier: Epoch, block: u64) -> bool {
        let mut groups = self.warps.iter().flat_map(|warp| &warp.groups);
        groups.any(|(_, it)| flags.search(&it.history.acquired, block, earlier) != Some(0))
    }

    /// Orders the lanes in `members`, which meet at `time` at an instruction that orders memory,
    /// such as `__syncwarp`. `u32::MAX` stands for the whole warp.
    pub fn synchronise(&mut self, warp: usize, members: u32, time: u32) {
        if members != 0 {
            self.warps[warp].merge(warp, members).history.clock.advance(warp, members, time);
        }
    }

    /// Notes a shuffle or a vote. Its lanes learn what the others have fenced and acquired, which
    /// is over by then, but their other accesses stay unordered.
    pub fn exchange(&mut self, warp: usize, members: u32, time: u32) {
        let order = &mut self.warps[warp];
        let is_shared =
            |(lanes, it): &(u32, Knowledge)| members & !lanes == 0 && it.own_fence[0] == 0;
        if !order.groups.iter().any(is_shared) {
            order.merge(warp, members);
        }
        match members {
            u32::MAX => order.last_exchange = time,
            _ => {
                lanes(members).for_each(|lane| order.last_partial_exchange[lane] = (time, members))
            }
        }
    }

    /// Returns whether `thread` has been in a shuffle or a vote with an epoch's lanes since then.
    pub fn has_exchanged(&self, earlier: Epoch, thread: ThreadIndex) -> bool {
        let order = &self.warps[thread.warp()];
        let (time, members) = order.last_partial_exchange[thread.lane()];
        earlier.first == thread.in_lane(0)
            && (earlier.time < order.last_exchange
                || (earlier.time < time && earlier.lanes & !members == 0))
    }

    /// Makes what some lanes have done, or know of, fit to be published by their later atomics.
    pub fn release_fence(&mut self, now: Epoch, (scope, site): Fence) {
        for (_, knowledge) in self.warps[now.first.warp()].split(now.lanes) {
            knowledge.fenced.change(scope, |fenced| {
                fenced.join(&knowledge.history);
                fenced.fence = Some(site);
            });
            knowledge.own_fence[..=scope as usize].fill(now.time);
        }
    }

    /// Orders what some lanes do next after all the releases that they have read within a scope.
    pub fn acquire_fence(&mut self, flags: &mut Flags, now: Epoch, fence @ (scope, _): Fence) {
        for (_, knowledge) in self.warps[now.first.warp()].split(now.lanes) {
            let (history, mut is_lacking) = (&mut knowledge.history, false);
            let observed = std::mem::take(&mut history.observed);
            for &(releases, _) in observed.entries() {
                is_lacking |= flags.read((history, now.first.block), releases, Some(scope), false);
            }
            if !is_lacking {
                history.counted = Default::default();
            }
            knowledge.narrow_acquire = is_lacking.then_some(fence);
            knowledge.last_acquire[..=scope as usize].fill(now.time);
        }
    }

    /// Publishes at a flag what some lanes have fenced. If their write `releases` by itself, it
    /// also publishes all that they have done or know of, but only at this flag.
    pub fn release(
        &self,
        flags: &mut Flags,
        now: Epoch,
        flag: FlagAddress,
        releases: Option<Fence>,
    ) {
        let warp = now.first.warp();
        for (members, knowledge) in &self.warps[warp].groups {
            let lanes = members & now.lanes;
            if lanes == 0 || (releases.is_none() && knowledge.fenced.is_empty()) {
                continue;
            }
            let mut released = knowledge.fenced_by(warp, lanes);
            if let Some((scope, site)) = releases {
                released.change(scope, |history| {
                    history.join(&knowledge.history);
                    history.clock.advance(warp, lanes, now.time + 1);
                    history.fence = Some(site);
                });
            }
            flags.publish(flag, now.first.block, &released, now.time);
        }
    }

    /// Notes that some lanes act on a read of a flag. They acquire its releases if the read does,
    /// or if a fence has followed the read.
    pub fn read(&mut self, flags: &mut Flags, now: Epoch, read: FlagRead) {
        for (_, knowledge) in self.warps[now.first.warp()].split(now.lanes) {
            let fenced =
                SCOPES.into_iter().rfind(|it| knowledge.last_acquire[*it as usize] > read.time);
            let scope = read.acquires.map(|(scope, _)| scope).max(fenced);
            let reader = (&mut knowledge.history, now.first.block);
            if flags.read(reader, read.releases, scope, read.is_counter) && fenced.is_none() {
                knowledge.narrow_acquire = read.acquires;
            }
        }
    }

    /// Notes a relaxed store to a global address, which shows how far its block has come. That
    /// orders nothing, but a read whose value has arrived by then can no longer be disturbed.
    pub fn tell_progress(&self, flags: &mut Flags, thread: ThreadIndex, address: u64, time: u32) {
        let (known, mut released) = (&self.knowledge(thread).history, Released::default());
        released.change(Scope::Device, |history| {
            (history.clock, history.acquired) = (known.clock.clone(), known.awaited.clone());
        });
        flags.publish(FlagAddress::Progress(address), thread.block, &released, time);
    }

    /// Notes that some lanes act on what [`Self::tell_progress`] has told at an address.
    pub fn await_progress(&mut self, flags: &mut Flags, now: Epoch, address: u64) {
        let Some(releases) = flags.releases(FlagAddress::Progress(address)) else { return };
        for (_, knowledge) in self.warps[now.first.warp()].split(now.lanes) {
            flags.add_to(&mut knowledge.history.awaited, releases, Scope::Device);
        }
    }

    /// Counts a warp at one of the block's barriers.
    pub fn arrive(&mut self, warp: usize, barrier: usize, time: u32) {
        self.synchronise(warp, u32::MAX, time);
        self.barriers[barrier].join(&self.warps[warp].groups[0].1);
    }

    /// Orders the warps that leave a barrier. For one of the whole block, exited warps count too.
    pub fn open(&mut self, barrier: usize, (waiting, is_whole): (u32, bool), time: u32) {
        let mut joined = std::mem::take(&mut self.barriers[barrier]);
        if is_whole {
            joined.history.clock.advance_block(time);
        }
        for warp in lanes(waiting) {
            self.warps[warp].groups.truncate(1);
            self.warps[warp].groups[0] = (u32::MAX, joined.clone());
        }
    }
}

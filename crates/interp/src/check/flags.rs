//! The ordering that fences, atomics, volatile accesses and mbarriers create.
//!
//! That one atomic came after another in this run is luck, until the program acts on its result.
//! That result is called a ticket.

use super::StatementCheck;
use super::clock::Epoch;
use super::happens_before::{Fence, FlagRead, Knowledge};
use super::log::{Moment, Site};
use super::releases::{FlagAddress, Releases};
use super::strength::Strength;
use super::tags::{Cause, Event, Tag};
use crate::ThreadIndex;
use crate::machine::{GRID_WORKSPACE_BYTES, LANES, Touch, lanes_where};
use rustc_hash::FxHashMap;
use warpdbg_ptx::syntax::Space;

/// The most strong writes that are remembered, so that a finding can name one.
const MAX_SIGNALS: usize = 1 << 14;

/// Returns the flag that an access is to. `owner` is the block that has it, if it is shared.
pub(super) fn flag_address(touch: &Touch, owner: u64) -> FlagAddress {
    match touch.space {
        Space::Shared => FlagAddress::Shared { block: owner, address: touch.address },
        _ => FlagAddress::Global(touch.address),
    }
}

/// The strong reads of one block whose values may decide something.
#[derive(Default)]
pub(super) struct FlagReads {
    /// By flag and warp, the time of the last read, and that of the last one that was a load.
    times: FxHashMap<(FlagAddress, usize), [u32; 2]>,
    /// The last read of each warp.
    last: [Option<(FlagAddress, Moment)>; LANES],
}

impl FlagReads {
    fn add(&mut self, flag: FlagAddress, read: Moment, is_load: bool) {
        let times = self.times.entry((flag, read.thread.warp())).or_default();
        times[..=usize::from(is_load)].fill(read.time as u32);
        self.last[read.thread.warp()] = Some((flag, read));
    }

    fn is_known(warp: usize, time: u32, knowledge: &Knowledge, thread: ThreadIndex) -> bool {
        warp == thread.warp() || knowledge.history.clock.known_lanes(warp, time) != 0
    }

    /// Returns whether a thread's warp, or a warp that comes before it, has read a flag since a
    /// time. If `needs_load` is set, atomic updates do not count as reads.
    pub fn has_seen(
        &self,
        flag: FlagAddress,
        (since, needs_load): (u32, bool),
        knowledge: &Knowledge,
        thread: ThreadIndex,
    ) -> bool {
        (0..LANES).filter(|warp| self.last[*warp].is_some()).any(|warp| {
            let time =
                self.times.get(&(flag, warp)).map_or(0, |times| times[usize::from(needs_load)]);
            time > since && Self::is_known(warp, time, knowledge, thread)
        })
    }

    /// Returns the latest read of a flag that comes before a thread's present point.
    pub fn last_before(
        &self,
        knowledge: &Knowledge,
        thread: ThreadIndex,
    ) -> Option<(FlagAddress, Moment)> {
        let all = self.last.iter().flatten().copied();
        all.filter(|(_, read)| {
            Self::is_known(read.thread.warp(), read.time as u32, knowledge, thread)
        })
        .max_by_key(|(_, read)| read.time)
    }
}

/// The last strong write of each warp to each flag, as long as there is room for it.
#[derive(Default)]
pub(super) struct Signals(FxHashMap<(FlagAddress, ThreadIndex), (u32, Site)>);

impl Signals {
    /// Returns the site at which the block of an access has since written a flag, before a read of
    /// that flag. Such a write was probably meant to publish the access.
    pub fn between(&self, access: Moment, (flag, read): (FlagAddress, Moment)) -> Option<Site> {
        let others = (0..LANES as u32).filter(|_| access.thread.block != read.thread.block);
        let firsts = others.map(|warp| ThreadIndex { rank: warp * LANES as u32, ..access.thread });
        let mut writes = [access.thread.in_lane(0)]
            .into_iter()
            .chain(firsts)
            .filter_map(|first| self.0.get(&(flag, first)));
        writes
            .find(|(time, _)| (access.time + 1..read.time).contains(&u64::from(*time)))
            .map(|(_, site)| *site)
    }
}

impl StatementCheck<'_> {
    /// Returns the present point of some of the statement's lanes.
    pub fn epoch(&self, lanes: u32) -> Epoch {
        Epoch::of_step(self.step, lanes)
    }

    /// Returns the lanes of an epoch that happen before the present point of one of the statement's
    /// lanes, or `None` if that would take too long to tell. The epoch may be another block's.
    pub fn lanes_before(&self, earlier: Epoch, lane: usize) -> Option<u32> {
        let thread = self.step.thread(lane);
        self.block.order.knowledge(thread).known_lanes(self.flags, earlier, thread)
    }

    /// Returns the block whose shared memory an access is to, if it is to shared memory.
    #[inline]
    pub fn owner(&self, touch: &Touch) -> u64 {
        let (geometry, block) = (self.core.geometry, self.step.first.block);
        match usize::from(touch.member) {
            member if member == self.core.member => block,
            member => geometry.member(geometry.cluster_of(block), member),
        }
    }

    fn flag(&self, touch: &Touch) -> FlagAddress {
        flag_address(touch, self.owner(touch))
    }

    /// Returns the statement's scope and site, if it `has_side` in synchronising.
    fn as_fence(&mut self, has_side: bool) -> Option<Fence> {
        has_side.then(|| (self.plan.mode.scope, self.log.site(self.step)))
    }

    pub fn fence(&mut self) {
        let (now, plan) = (self.epoch(self.core.mask), self.plan);
        let Some(fence) = self.as_fence(plan.releases || plan.acquires) else { return };
        if plan.acquires {
            self.block.order.acquire_fence(self.flags, now, fence);
        }
        if plan.releases {
            self.block.order.release_fence(now, fence);
        }
        self.protocols.locks.fence(now, fence, (plan.releases, plan.acquires));
    }

    /// Returns whether an access is to the barrier of a cooperative launch's grid.
    pub fn is_grid_barrier(&self, touch: &Touch) -> bool {
        let workspace = self.core.memory.grid_workspace.filter(|_| touch.space == Space::Global);
        workspace
            .is_some_and(|start| touch.address.wrapping_sub(start) < GRID_WORKSPACE_BYTES.into())
    }

    /// Returns the releases that a read sees. At a barrier, those are only the ones of completed
    /// phases: a slow block may also see a fast one's next arrival, but that is luck.
    fn visible_releases(&self, touch: &Touch) -> Option<Releases> {
        match self.plan.waits || self.is_grid_barrier(touch) {
            true => self.flags.completed_releases(self.flag(touch)),
            false => self.flags.releases(self.flag(touch)),
        }
    }

    /// Returns the read of a flag that an access makes, if anything has been released there.
    fn flag_read(&mut self, touch: &Touch) -> Option<FlagRead> {
        let (releases, time) = (self.visible_releases(touch)?, self.step.time as u32);
        let has_changed = self.core.unchanged >> touch.lane & 1 == 0;
        let is_counter = self.plan.mode.strength == Strength::Update && has_changed;
        Some(FlagRead { releases, time, acquires: self.as_fence(self.plan.acquires), is_counter })
    }

    /// Returns the statement's lanes that access the same place as one of them, if that is the
    /// lowest. They are then taken together, and the others need no more work.
    fn lanes_led_by(&self, touch: &Touch) -> Option<u32> {
        let (touches, mut lanes) = (self.core.touches.as_ref()?.borrow(), 1 << touch.lane);
        for other in touches.iter().filter(|other| {
            (other.space, other.address, other.member) == (touch.space, touch.address, touch.member)
        }) {
            if other.lane < touch.lane {
                return None;
            }
            lanes |= 1 << other.lane;
        }
        Some(lanes)
    }

    /// Orders what follows a strong load, or a successful wait for an mbarrier, after the releases
    /// that it has seen.
    pub fn acquire(&mut self, touch: &Touch) {
        let (plan, site) = (self.plan, self.log.site(self.step));
        let is_data = !(plan.mode.decides || plan.acquires || plan.waits);
        let Some(mut lanes) = self.lanes_led_by(touch).filter(|_| !is_data) else { return };
        if let (true, Some(Some(result))) = (plan.waits, plan.outputs.first()) {
            lanes = lanes_where(lanes, |lane| self.core.get(&result.place.source(), lane) & 1 == 1);
        }
        if lanes != 0 {
            self.block.flag_reads.add(self.flag(touch), self.moment(site, touch.lane), true);
        }
        if touch.space == Space::Global && plan.mode.decides && self.flags.has_progress {
            let now = self.epoch(lanes);
            self.block.order.await_progress(self.flags, now, touch.address);
        }
        if let Some(read) = self.flag_read(touch).filter(|_| lanes != 0) {
            let now = self.epoch(lanes);
            self.block.order.read(self.flags, now, read);
        }
    }

    fn publish_at(&mut self, touch: &Touch, lanes: u32, site: Site) {
        let (now, flag) = (self.epoch(lanes), self.flag(touch));
        let releases = self.plan.releases.then_some((self.plan.mode.scope, site));
        self.block.order.release(self.flags, now, flag, releases);
        let signals = &mut self.protocols.signals.0;
        if signals.len() < MAX_SIGNALS {
            signals.insert((flag, now.first), (now.time, site));
        }
    }

    /// Publishes at a strong write what its thread has fenced, or all if the write releases.
    pub fn release(&mut self, touch: &Touch, site: Site) {
        // A swap that fails writes nothing.
        if self.plan.mode.strength == Strength::Swap && self.core.unchanged >> touch.lane & 1 == 1 {
            return;
        }
        self.publish_at(touch, 1 << touch.lane, site);
        self.follow_lock(touch, self.flag(touch), site);
        // One thread tells of its block's progress. What many lanes store is data.
        if (self.plan.mode.strength, touch.space) == (Strength::Atomic, Space::Global)
            && !self.plan.releases
            && self.core.mask.is_power_of_two()
        {
            let (thread, time) = (self.step.thread(touch.lane), self.step.time as u32);
            self.block.order.tell_progress(self.flags, thread, touch.address, time);
        }
        // The last block to arrive flips the top bit of the barrier's word.
        if self.is_grid_barrier(touch)
            && let Some([.., top]) = self.core.memory.read(touch.address, 4).as_deref()
        {
            self.flags.note_parity(self.flag(touch), top >> 7 == 1);
        }
    }

    /// Arrives at an mbarrier. Its waiters learn of that once the phase is complete.
    pub fn arrive(&mut self, touch: &Touch) {
        let (Some(lanes), site) = (self.lanes_led_by(touch), self.log.site(self.step)) else {
            return;
        };
        self.publish_at(touch, lanes, site);
    }

    /// Returns the tag of an atomic's result, given the tag of what it found in memory.
    pub fn ticket(&mut self, touch: &Touch, site: Site, found: Tag) -> Tag {
        if !self.plan.mode.decides {
            return found;
        }
        let (moment, read) = (self.moment(site, touch.lane), self.flag_read(touch));
        self.block.flag_reads.add(self.flag(touch), moment, false);
        if matches!(found, Tag::None | Tag::Ticket(_)) && !self.causes.is_full() {
            return Tag::Ticket(self.causes.add(moment, Event::Update(*touch, read)));
        }
        // The result cannot be followed, so the program is assumed to act on it.
        let now = self.epoch(1 << touch.lane);
        read.into_iter().for_each(|read| self.block.order.read(self.flags, now, read));
        self.shadow_of(touch).settle(touch, moment);
        found
    }

    /// Orders what a lane does next after the releases that the atomic behind a ticket saw.
    pub fn act_on(&mut self, ticket: u32, lane: usize) {
        if let Event::Update(_, Some(read)) = self.causes.get(ticket).event {
            self.settle_deferred_loads();
            let now = self.epoch(1 << lane);
            self.block.order.read(self.flags, now, read);
        }
    }

    /// Notes a comparison of a ticket. One that tells a ticket from its neighbour, as the test for
    /// the last one does, also tells the program that the earlier atomics are over.
    pub fn test_ticket(&mut self, ticket: u32, lane: usize) {
        let (ty, [a, b, ..]) = (self.plan.ty, &self.plan.inputs[..]) else { return };
        let [a, b] = [a, b].map(|input| ty.integer(self.core.get(&input.value, lane)));
        if let &Cause { moment, event: Event::Update(touch, ..) } = self.causes.get(ticket)
            && a.abs_diff(b) <= 1
            && ty.format().is_none()
        {
            self.shadow_of(&touch).settle(&touch, moment);
        }
    }
}

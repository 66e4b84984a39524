//! Holds each access against the operations that have used the same words.

use super::cells::{Cell, Links, User};
use super::ledger::{Ledger, Operation, OperationId, TrackKey};
use crate::check::clock::Epoch;
use crate::check::happens_before::Knowledge;
use crate::check::log::{FindingLog, Kind, Moment, Site};
use crate::check::regions::Regions;
use crate::check::releases::Flags;
use crate::check::{
    AsyncWork, CoverageGap, Hazard, Location, Problem, Remark, StatementCheck, WaitFault,
};
use crate::machine::{Purpose, Touch};
use crate::{Access, ThreadIndex};
use warpdbg_cuda::Swizzle;
use warpdbg_ptx::syntax::Space;

/// A `fence.proxy.async`, with what its lanes knew.
pub(super) struct ProxyFence {
    epoch: Epoch,
    knowledge: Knowledge,
}

/// One access, with everything needed to hold it against earlier operations.
struct HazardCheck<'a> {
    moment: Moment,
    /// The operation that makes the access, unless it is a plain one.
    operation: Option<Operation>,
    pointer: Option<u32>,
    knowledge: &'a Knowledge,
    ledger: &'a mut Ledger,
    proxy_fences: &'a [ProxyFence],
    flags: &'a Flags,
    regions: &'a Regions,
    log: &'a mut FindingLog,
}

/// Returns why no wait keeps an access from one lane's operation. `reader` is the access's thread
/// if it reads. A writer would wait for the readers, at another mbarrier.
pub(super) fn wait_fault(
    ledger: &Ledger,
    log: &FindingLog,
    user: User,
    reader: Option<ThreadIndex>,
) -> WaitFault {
    let (lane, id) = (user.lane(), ledger.delegate_of(user.operation(), user.lane()));
    let Some((_, number)) = ledger.operation(id).work else { return WaitFault::Missing };
    let key = ledger.track(number).key;
    let covering =
        ledger.later_waits(id, lane).find(|(_, covers)| *covers).map(|(wait, _)| wait.site);
    let last = ledger
        .later_waits(id, lane)
        .rfind(|(wait, _)| wait.epoch.first == ledger.operation(id).issue.thread.in_lane(0));
    let last = last.map(|(wait, _)| log.stack(wait.site));
    let own_wait = reader.and_then(|reader| ledger.last_mbarrier_waits.get(&reader.in_lane(0)));
    let own_wait = own_wait.map(|(track, site)| (ledger.track(*track).key, log.stack(*site)));
    match (key, own_wait, covering, last) {
        (_, Some((waited, wait)), ..) if waited == key => WaitFault::OtherPhase(wait),
        (
            TrackKey::Mbarrier { address, .. },
            Some((TrackKey::Mbarrier { address: waited, .. }, wait)),
            ..,
        ) => WaitFault::OtherMbarrier { wait, waited, signalled: address },
        (.., Some(site), _) => WaitFault::OtherThread(log.stack(site)),
        (TrackKey::Mbarrier { .. }, ..) => WaitFault::Missing,
        (.., Some(wait)) if ledger.is_committed(id, lane) => WaitFault::LeftPending(wait),
        (.., Some(wait)) => WaitFault::Uncommitted(wait),
        // A bulk copy's read is the operation before its write.
        (TrackKey::BulkWrites(_), ..)
            if let Some((wait, _)) = ledger.later_waits(id - 1, lane).find(|it| it.1) =>
        {
            WaitFault::OnlyForSource(log.stack(wait.site))
        }
        _ => WaitFault::Missing,
    }
}

impl HazardCheck<'_> {
    /// Returns whether any lane of an epoch happens before the access, or `None` if that is unknown.
    fn follows(&self, earlier: Epoch) -> Option<bool> {
        match u64::from(earlier.time) < self.moment.time {
            true => Some(self.knowledge.known_lanes(self.flags, earlier, self.moment.thread)? != 0),
            false => Some(false),
        }
    }

    /// Returns whether any lane of an epoch happens before the access, through no third block.
    fn follows_directly(&self, earlier: Epoch) -> bool {
        let (thread, acquired) = (self.moment.thread, &self.knowledge.history.acquired);
        u64::from(earlier.time) < self.moment.time
            && (self.knowledge.known_in_block(earlier, thread) != 0
                || self.flags.has_any_directly(acquired, thread.block, earlier))
    }

    fn report(&mut self, earlier: Moment, touch: &Touch, hazard: impl Fn(Location) -> Hazard) {
        let problem = || Problem::Async(hazard(self.regions.locate(touch, self.pointer)).into());
        self.log.add(Kind::Async, (self.moment, Some(earlier)), problem);
    }

    /// Checks the access against one earlier user of its bytes, unless that has just been done.
    #[inline]
    fn check(&mut self, user: User, touch: &Touch) {
        let (time, lane) = (self.moment.time as u32, self.moment.thread.lane() as u8);
        let (last_time, last_lane, tested) =
            &mut self.ledger.operation_mut(user.operation()).last_test;
        if (*last_time, *last_lane) != (time, lane) {
            (*last_time, *last_lane, *tested) = (time, lane, 0);
        }
        if std::mem::replace(tested, *tested | 1 << user.lane()) >> user.lane() & 1 == 0 {
            self.check_anew(user, touch);
        }
    }

    fn check_anew(&mut self, user: User, touch: &Touch) {
        let earlier = *self.ledger.operation(user.operation());
        let issue = Moment { thread: earlier.issue.thread.in_lane(user.lane()), ..earlier.issue };
        if earlier.makes_mbarrier {
            if touch.access == Access::Write && touch.purpose != Purpose::Mbarrier {
                self.report(issue, touch, Hazard::OverwrittenMbarrier);
            }
            return;
        }
        let this_work = self.operation.and_then(|it| it.work).map(|(work, _)| work);
        let Some((work, _)) = earlier.work else {
            // Shadow memory has the other conflicts with plain stores.
            return this_work
                .filter(|_| touch.access == Access::Read)
                .map_or((), |work| self.check_store(issue, work, touch));
        };
        if issue.time >= self.moment.time
            || (earlier.is_reduction && self.operation.is_some_and(|it| it.is_reduction))
        {
            return;
        }
        let is_uncertain = std::cell::Cell::new(false);
        let is_known = |wait| self.follows(wait).unwrap_or_else(|| !is_uncertain.replace(true));
        // Most waits are known first hand, and a search for one that is not known takes long.
        let is_over = |test: &dyn Fn(Epoch) -> bool| {
            self.ledger.is_over(user.operation(), user.lane(), &test)
        };
        if !is_over(&|wait| self.follows_directly(wait)) && !is_over(&is_known) {
            let wait = wait_fault(
                self.ledger,
                self.log,
                user,
                (touch.access == Access::Read).then_some(self.moment.thread),
            );
            if wait == WaitFault::Missing {
                self.ledger.used_early.entry(issue.site).or_insert(user);
            }
            let (accesses, by) = ([touch.access, earlier.access], this_work);
            self.report(issue, touch, |place| Hazard::InFlight {
                place,
                accesses,
                by,
                work,
                wait: wait.clone(),
            });
        } else if is_uncertain.get() {
            self.log.gaps.insert((CoverageGap::ComplexOrdering, self.moment.site));
        }
        match (touch.purpose, earlier.swizzle) {
            (Purpose::Factor(read), Some(written)) if read == written => {}
            // A kernel may have swizzled the data before it was copied.
            (Purpose::Factor(_), Some(Swizzle::None)) => {
                self.log.remarks.insert((Remark::UnswizzledTile, self.moment.site));
            }
            (Purpose::Factor(read), Some(written)) => {
                self.report(issue, touch, |place| Hazard::Swizzle { place, read, written });
            }
            _ => {}
        }
    }

    /// Checks an asynchronous read against the plain store that wrote its bytes. A proxy fence
    /// must lie between the two, in the writer's warp or in a thread that comes after the store.
    fn check_store(&mut self, store: Moment, work: AsyncWork, touch: &Touch) {
        let stored = Epoch::of_thread(store.thread, store.time as u32);
        if self.follows(stored) == Some(false) {
            return self.report(store, touch, |place| Hazard::UnorderedStore { place, work });
        }
        let later = self.proxy_fences.partition_point(|fence| fence.epoch.time < stored.time);
        let covers = |ProxyFence { epoch, knowledge }: &ProxyFence| {
            let fencer = epoch.first.in_lane(epoch.lanes.trailing_zeros() as usize);
            (epoch.first == stored.first
                || knowledge.known_lanes(self.flags, stored, fencer) != Some(0))
                && (epoch.first == self.moment.thread.in_lane(0)
                    || self.follows(*epoch) != Some(false))
        };
        if !self.proxy_fences[later..].iter().any(covers) {
            self.report(store, touch, |place| Hazard::NoProxyFence { place, work });
        }
    }

    /// Checks an access to some words that have the same users, and returns their users after it.
    #[inline]
    fn access(&mut self, cell: Cell, touch: &Touch, new: Option<User>, links: &mut Links) -> Cell {
        cell.writer.inspect(|writer| self.check(*writer, touch));
        if touch.access == Access::Write {
            links.users(cell.readers).for_each(|reader| self.check(reader, touch));
            return Cell { writer: new, readers: None };
        }
        let Some(new) = new else { return cell };
        // On one track, operations end in the order of their issue.
        let track = |user: User| self.ledger.operation(user.operation()).work;
        let replaces = |old: User| track(old) == track(new) && old.lane() == new.lane();
        Cell { readers: links.with(cell.readers, new, replaces), ..cell }
    }
}

impl StatementCheck<'_> {
    /// Checks and records accesses that lanes of the warp made at the time and site of `moment`.
    /// They are plain ones, unless they belong to an asynchronous operation.
    pub fn check_hazards(
        &mut self,
        touches: &[Touch],
        moment: Moment,
        operation: Option<OperationId>,
        pointer: Option<u32>,
    ) {
        let pipelines = &mut self.cluster.pipelines;
        let is_kept = |touch: &Touch| {
            pipelines.keeps_stores && (touch.space, touch.access) == (Space::Shared, Access::Write)
        };
        let store =
            || touches.first().is_some_and(is_kept).then(|| pipelines.ledger.add_store(moment));
        let id = operation.or_else(store);
        let mut check = HazardCheck {
            moment,
            operation: operation.map(|id| *pipelines.ledger.operation(id)),
            pointer,
            knowledge: self.block.order.knowledge(moment.thread),
            ledger: &mut pipelines.ledger,
            proxy_fences: &pipelines.proxy_fences,
            flags: self.flags,
            regions: self.regions,
            log: self.log,
        };
        for touch in touches {
            if touch.lane != check.moment.thread.lane() {
                check.moment.thread = moment.thread.in_lane(touch.lane);
                check.knowledge = self.block.order.knowledge(check.moment.thread);
            }
            let new = id.and_then(|id| User::new(id, touch.lane));
            pipelines.cells.update(touch, new.is_some(), |cell, part, links| {
                check.access(cell, &part, new, links)
            });
        }
    }

    pub fn proxy_fence(&mut self) {
        let epoch = self.epoch(self.core.mask);
        let knowledge =
            self.block.order.knowledge(self.step.thread(epoch.lanes.trailing_zeros() as usize));
        self.cluster
            .pipelines
            .proxy_fences
            .push(ProxyFence { epoch, knowledge: knowledge.clone() });
    }

    /// Tells the log if the wait at `site` covers an operation whose bytes were used too early.
    pub(super) fn note_late_wait(&mut self, site: Site) {
        let ledger = &mut self.cluster.pipelines.ledger;
        for (issue, user) in std::mem::take(&mut ledger.used_early) {
            if ledger.is_over(user.operation(), user.lane(), &|_| true) {
                self.log.late_waits.entry(issue).or_insert(site);
            } else {
                ledger.used_early.insert(issue, user);
            }
        }
    }
}

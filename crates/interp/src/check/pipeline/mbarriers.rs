//! Follows the phases of mbarriers, and who waits for them.

use super::ledger::{OperationId, TrackKey};
use crate::check::clusters::ClusterMemory;
use crate::check::log::Site;
use crate::check::releases::{FlagAddress, Flags};
use crate::check::tags::Tag;
use crate::check::{AsyncWork, StatementCheck};
use crate::machine::{MbarrierEvent, Touch};
use crate::{Access, Launch};
use warpdbg_ptx::syntax::Type;

/// Returns the block and the address of the mbarrier at an offset in a cluster's shared memory.
fn locate(launch: &Launch, neighbour: u64, offset: usize) -> (u64, u64) {
    let (geometry, bytes) = (launch.geometry(), launch.shared_bytes() as usize);
    (geometry.member(geometry.cluster_of(neighbour), offset / bytes), (offset % bytes) as u64)
}

impl ClusterMemory {
    /// Notes what landing copies and arrivals have done to the mbarriers of `neighbour`'s cluster.
    pub fn note_phases(
        &mut self,
        launch: &Launch,
        flags: &mut Flags,
        neighbour: u64,
        events: &[MbarrierEvent],
    ) {
        let ledger = &mut self.pipelines.ledger;
        for event in events {
            match *event {
                MbarrierEvent::Signalled(number) => {
                    ledger
                        .promises
                        .remove(&number)
                        .into_iter()
                        .flatten()
                        .for_each(|id| ledger.signal(id));
                }
                MbarrierEvent::Completed(offset) => {
                    let (block, address) = locate(launch, neighbour, offset);
                    let track = ledger.track_number(TrackKey::Mbarrier { block, address });
                    ledger.track_mut(track).phases += 1;
                    flags.complete_phase(FlagAddress::Shared { block, address });
                }
                _ => {}
            }
        }
    }
}

impl StatementCheck<'_> {
    pub(super) fn mbarrier_key(&self, touch: &Touch) -> TrackKey {
        TrackKey::Mbarrier { block: self.owner(touch), address: touch.address }
    }

    fn mbarrier_at(&self, offset: usize) -> TrackKey {
        let (block, address) = locate(self.launch, self.step.first.block, offset);
        TrackKey::Mbarrier { block, address }
    }

    /// Checks that an mbarrier that the statement uses has been initialised.
    pub(super) fn use_mbarrier(&mut self, touch: &Touch, site: Site) {
        if !self.plan.overwrites {
            let found = self.read_tags(touch, site, Type::B64);
            self.depend_on(found, touch.lane);
            self.check_initialisation(touch, site);
        }
        self.fill_tags(touch, if self.plan.invalidates { Tag::Blank } else { Tag::None });
    }

    /// Checks an `mbarrier` instruction.
    pub fn signal(&mut self, touches: &[Touch], site: Site) {
        let (events, block) = (&self.core.events[..], self.step.first.block);
        touches.iter().for_each(|touch| self.use_mbarrier(touch, site));
        if self.plan.overwrites || self.plan.invalidates {
            let (issue, ledger) = (self.moment(site, 0), &mut self.cluster.pipelines.ledger);
            let store = ledger.add_store(issue);
            ledger.operation_mut(store).makes_mbarrier = self.plan.overwrites;
            self.check_hazards(touches, issue, Some(store), None);
        }
        if !self.plan.waits {
            touches.iter().for_each(|touch| self.arrive(touch));
        }
        self.cluster.note_phases(self.launch, self.flags, block, events);
        for event in events {
            match *event {
                MbarrierEvent::Initialised(offset) => {
                    let key = self.mbarrier_at(offset);
                    let track = self.cluster.pipelines.ledger.restart(key);
                    self.note_initialisation(track, site);
                }
                MbarrierEvent::Passed { lanes, barrier } => {
                    let (key, epoch) = (self.mbarrier_at(barrier), self.epoch(lanes));
                    let track = self.cluster.pipelines.ledger.track_number(key);
                    self.cluster.pipelines.ledger.wait_for_phase(track, epoch, site);
                    self.note_late_wait(site);
                }
                _ => {}
            }
        }
        if self.plan.waits {
            touches.iter().for_each(|touch| self.acquire(touch));
        }
    }

    /// Makes an operation of one lane signal its mbarrier when the interpreter says so.
    pub(super) fn promise(&mut self, id: OperationId, key: TrackKey, promiser: usize) {
        let number = self.core.events.iter().find_map(|event| match *event {
            MbarrierEvent::Promised { number, lane, barrier } => {
                (lane == promiser && self.mbarrier_at(barrier) == key).then_some(number)
            }
            _ => None,
        });
        if let Some(number) = number {
            self.cluster.pipelines.ledger.promises.entry(number).or_default().push(id);
        }
    }

    /// Checks a `cp.async.mbarrier.arrive`.
    pub fn arrive_later(&mut self, touches: &[Touch], site: Site) {
        for touch in touches {
            self.use_mbarrier(touch, site);
            self.arrive(touch);
            let (key, issue, epoch) = (
                self.mbarrier_key(touch),
                self.moment(site, touch.lane),
                self.epoch(1 << touch.lane),
            );
            let ledger = &mut self.cluster.pipelines.ledger;
            let arrival = ledger.issue(AsyncWork::Copy, key, Access::Write, issue);
            ledger.delegate(TrackKey::Copies(epoch.first), epoch, arrival);
            self.promise(arrival, key, touch.lane);
        }
    }
}

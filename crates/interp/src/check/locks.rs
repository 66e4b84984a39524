//! Locks, whose holders could have come in either order.
//!
//! One run shows one order, in which the first holder needs no acquire and the last no release. A
//! lock is recognised by its use: an atomic swap or exchange changes a word, and the same thread
//! later puts the old value back. Where two holders use the same data, both need both fences.

use super::clock::Epoch;
use super::happens_before::{Fence, Relation};
use super::log::{Kind, Moment, Site};
use super::races::RaceCheck;
use super::releases::FlagAddress;
use super::verdicts::{Side, in_order_of_report};
use super::{Problem, RaceCause, Scope, StatementCheck};
use crate::ThreadIndex;
use crate::machine::Touch;
use rustc_hash::FxHashMap;

/// How many locks a thread is followed into at once, and how many of its sections are remembered.
const MAX_SECTIONS: usize = 4;
/// The most threads whose finished sections are remembered.
const MAX_HOLDERS: usize = 1 << 18;

/// One thread's time with a lock.
#[derive(Clone)]
struct Section {
    /// The lock's address, and the value that it has when it is free.
    lock: (FlagAddress, u64),
    taken: Moment,
    /// By [`Scope`], the time and the site of the first acquire since the lock was taken.
    acquires: [Option<(u32, Site)>; 3],
    /// By [`Scope`], the time and the site of the last fence that releases.
    releases: [Option<(u32, Site)>; 3],
    /// The time at which the lock was freed.
    freed: u32,
    /// The last access in the section that conflicts with one of an earlier holder.
    conflict: Option<([Side; 2], Touch, Option<u32>)>,
}

/// Returns the widest of the fences, by [`Scope`], whose time passes a test.
fn widest(fences: &[Option<(u32, Site)>; 3], test: impl Fn(u32) -> bool) -> Option<Fence> {
    [Scope::Device, Scope::Cluster, Scope::Block].into_iter().find_map(|scope| {
        fences[scope as usize].filter(|(time, _)| test(*time)).map(|(_, site)| (scope, site))
    })
}

/// The critical sections of a launch.
#[derive(Default)]
pub(super) struct Locks {
    /// By block and rank, the words that a thread has changed as if to take a lock.
    open: FxHashMap<u64, FxHashMap<u32, Vec<Section>>>,
    finished: FxHashMap<ThreadIndex, Vec<Section>>,
}

fn push_bounded(sections: &mut Vec<Section>, new: Section) {
    sections.drain(..sections.len().saturating_sub(MAX_SECTIONS - 1));
    sections.reserve_exact(1);
    sections.push(new);
}

impl Locks {
    /// Returns whether no thread has taken and freed a lock yet.
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.finished.is_empty()
    }

    fn open_sections(&mut self, thread: ThreadIndex) -> Option<&mut Vec<Section>> {
        self.open.get_mut(&thread.block)?.get_mut(&thread.rank)
    }

    /// Notes a fence of some lanes, or an access that acquires or releases by itself.
    pub fn fence(&mut self, now: Epoch, (scope, site): Fence, (releases, acquires): (bool, bool)) {
        for lane in crate::machine::lanes(now.lanes) {
            for section in self.open_sections(now.first.in_lane(lane)).into_iter().flatten() {
                for at in 0..=scope as usize {
                    let fence = Some((now.time, site));
                    section.acquires[at] = section.acquires[at].or(fence.filter(|_| acquires));
                    section.releases[at] = fence.filter(|_| releases).or(section.releases[at]);
                }
            }
        }
    }

    pub fn end_block(&mut self, block: u64) {
        self.open.remove(&block);
    }
}

impl StatementCheck<'_> {
    /// Follows a strong write of one lane, which may take a lock or free one.
    pub fn follow_lock(&mut self, touch: &Touch, flag: FlagAddress, site: Site) {
        let may_take = self.plan.may_take_lock;
        if !may_take && self.protocols.locks.open.is_empty() {
            return;
        }
        let Some([found, left]) = self.core.overwrite.values(touch) else { return };
        let (moment, now) = (self.moment(site, touch.lane), self.epoch(1 << touch.lane));
        let (fence, locks) = ((self.plan.mode.scope, site), &mut self.protocols.locks);
        locks.fence(now, fence, (self.plan.releases, false));
        let held = locks.open_sections(moment.thread).filter(|_| found != left).and_then(|open| {
            Some(open.remove(open.iter().position(|section| section.lock.0 == flag)?))
        });
        match held {
            Some(section) if section.lock.1 == left => self.free_lock(section, moment),
            _ if may_take && found != left => {
                let (acquires, releases, freed, conflict) = Default::default();
                let section = Section {
                    lock: (flag, found),
                    taken: moment,
                    acquires,
                    releases,
                    freed,
                    conflict,
                };
                let block = locks.open.entry(moment.thread.block).or_default();
                push_bounded(block.entry(moment.thread.rank).or_default(), section);
                locks.fence(now, fence, (false, self.plan.acquires));
            }
            _ => {}
        }
    }

    /// Ends a section, and reports it if an earlier holder could not have come after it.
    fn free_lock(&mut self, mut section: Section, moment: Moment) {
        if let Some((sides @ [(old, _), (new, _)], touch, pointer)) = section.conflict.take() {
            let needed = self.flags.scope_between(old.block.into(), new.block.into());
            let cause = match widest(&section.releases, |time| time > new.time) {
                Some((scope, _)) if scope >= needed => None,
                Some((scope, site)) => Some(RaceCause::NarrowRelease(scope, self.log.stack(site))),
                None => Some(RaceCause::NoRelease(self.log.stack(moment.site))),
            };
            if let Some(cause) = cause {
                let (parties, accesses) = in_order_of_report(sides);
                let problem =
                    || Problem::Race(self.regions.locate(&touch, pointer), accesses, cause.clone());
                self.log.add(Kind::Race, parties, problem);
            }
        }
        let finished = &mut self.protocols.locks.finished;
        if finished.len() >= MAX_HOLDERS {
            tracing::debug!("forgetting the earlier holders of locks");
            finished.clear();
        }
        push_bounded(
            finished.entry(moment.thread).or_default(),
            Section { freed: moment.time as u32, ..section },
        );
    }
}

impl RaceCheck<'_> {
    /// Checks two accesses that a flag lies between, if both were made under the same lock.
    /// Reports them, and returns true, if either holder did not acquire the lock widely enough.
    pub fn check_lock(
        &mut self,
        sides @ [(old, _), (new, _)]: [Side; 2],
        relation: Relation,
    ) -> bool {
        let Locks { open, finished } = &mut self.protocols.locks;
        let held = open.get_mut(&new.thread().block).and_then(|block| block.get_mut(&new.rank()));
        let (Some(held), Some(earlier)) = (held, finished.get(&old.thread())) else { return false };
        let is_during =
            |section: &&Section| (section.taken.time as u32 + 1..section.freed).contains(&old.time);
        let Some((earlier, present)) = earlier.iter().filter(is_during).find_map(|earlier| {
            Some((earlier, held.iter().position(|section| section.lock == earlier.lock)?))
        }) else {
            return false;
        };
        held[present].conflict = Some((sides, self.touch, self.pointer));
        let needed = self.flags.scope_between(old.block.into(), new.block.into());
        let (section, time) = match relation {
            Relation::Ordered => (earlier, old.time),
            _ => (&held[present], new.time),
        };
        let cause = match widest(&section.acquires, |fenced| fenced < time) {
            Some((scope, _)) if scope >= needed => return false,
            Some((scope, site)) => RaceCause::NarrowAcquire(scope, self.log.stack(site)),
            None => RaceCause::UnfencedLock(self.log.stack(section.taken.site)),
        };
        self.report(sides, |_| cause);
        true
    }
}

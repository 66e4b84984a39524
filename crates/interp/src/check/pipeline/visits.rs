//! Checks that a block is there while others use its shared memory, and its mbarriers are set up.

use super::cells::User;
use super::hazards::wait_fault;
use super::ledger::TrackKey;
use crate::check::checker::Checker;
use crate::check::clock::Epoch;
use crate::check::clusters::Cluster;
use crate::check::happens_before::FlagRead;
use crate::check::log::{FindingLog, Kind, Moment, Site};
use crate::check::regions::Regions;
use crate::check::releases::{FlagAddress, Flags};
use crate::check::{Hazard, Problem, RaceCause, Scope, StatementCheck, WaitFault};
use crate::machine::{MAX_CLUSTER_BLOCKS, Purpose, Touch};
use crate::run::Step;
use crate::{Access, FaultKind, Geometry, ThreadIndex, Time, Undefined};
use rustc_hash::FxHashMap;
use warpdbg_ptx::syntax::Space;

/// An access to another block's shared memory, by an instruction that is no asynchronous copy.
struct Visit {
    moment: Moment,
    touch: Touch,
    /// How often the visitor's warp had arrived at the cluster's barrier.
    arrivals: u32,
    /// For an arrival at an mbarrier, its track and phase.
    phase: Option<(usize, u32)>,
}

/// How often one warp has arrived at the cluster's barrier, and how many openings it has waited for.
#[derive(Clone, Copy, Default)]
struct Meetings {
    arrived: u32,
    left: u32,
}

#[derive(Default)]
pub(super) struct Visits {
    /// By member, the last visit to it by each thread from each site.
    last: [FxHashMap<(ThreadIndex, Site), Visit>; MAX_CLUSTER_BLOCKS],
    meetings: FxHashMap<ThreadIndex, Meetings>,
    openings: u32,
    /// By track, who initialised an mbarrier, and how often that warp had arrived by then.
    initialisers: FxHashMap<usize, (Moment, u32)>,
}

impl Visits {
    fn of(&self, warp: ThreadIndex) -> Meetings {
        self.meetings.get(&warp).copied().unwrap_or_default()
    }
}

/// Returns the flag that stands for the barrier of a block's cluster.
fn barrier_flag(geometry: &Geometry, block: u64) -> FlagAddress {
    FlagAddress::Shared { block: geometry.member(geometry.cluster_of(block), 0), address: u64::MAX }
}

impl Checker {
    pub fn arrive_at_cluster_barrier(&mut self, step: &Step) {
        let (flag, site) =
            (barrier_flag(&self.launch.geometry(), step.first.block), self.log.site(step));
        let releases =
            (!self.launch.statement(step).has("relaxed")).then_some((Scope::Cluster, site));
        let (block, cluster) = self.clusters.find(step.first.block, &self.launch);
        block.order.release(&mut self.flags, Epoch::of_step(step, u32::MAX), flag, releases);
        cluster.pipelines.visits.meetings.entry(step.first).or_default().arrived += 1;
    }

    pub fn open_cluster_barrier(&mut self, block: u64) {
        self.flags.complete_phase(barrier_flag(&self.launch.geometry(), block));
        self.clusters.find(block, &self.launch).1.pipelines.visits.openings += 1;
    }

    pub fn leave_cluster_barrier(&mut self, warp: ThreadIndex, time: Time) {
        let (block, cluster) = self.clusters.find(warp.block, &self.launch);
        let visits = &mut cluster.pipelines.visits;
        visits.meetings.entry(warp).or_default().left = visits.openings;
        if let Some(releases) =
            self.flags.completed_releases(barrier_flag(&self.launch.geometry(), warp.block))
        {
            let (time, acquires) = (time as u32, Some((Scope::Cluster, Site::default())));
            let read = FlagRead { releases, time, acquires, is_counter: false };
            block.order.read(&mut self.flags, Epoch { first: warp, lanes: u32::MAX, time }, read);
        }
    }
}

impl Cluster {
    /// Reports the uses of a block's shared memory that nothing has kept the block alive for.
    pub fn check_exit(
        &self,
        (block, member): (u64, usize),
        flags: &Flags,
        regions: &Regions,
        log: &mut FindingLog,
    ) {
        let (ledger, visits) = (&self.memory.pipelines.ledger, &self.memory.pipelines.visits);
        let own_warps = visits.meetings.iter().filter(|(warp, _)| warp.block == block);
        let left = own_warps.map(|(_, meetings)| meetings.left).max().unwrap_or(0);
        for Visit { moment, touch, arrivals, phase } in visits.last[member].values() {
            let epoch = Epoch::of_thread(moment.thread, moment.time as u32);
            if left <= *arrivals
                && !phase.is_some_and(|(track, phase)| ledger.has_awaited_phase(track, phase))
                && !self.blocks[member].order.anyone_follows(flags, epoch, block)
            {
                let hazard = || Hazard::OwnerMayExit {
                    place: regions.locate(touch, None),
                    access: touch.access,
                    owner: block,
                };
                log.add(Kind::Async, (*moment, None), || Problem::Async(hazard().into()));
            }
        }
        let is_own = |key: TrackKey| match key {
            TrackKey::Mbarrier { block: owner, .. } => owner == block,
            TrackKey::BulkReads(warp) => warp.block == block,
            _ => false,
        };
        for (id, touch) in
            ledger.tracks().filter(|track| is_own(track.key)).flat_map(|track| &track.unfinished)
        {
            let (issue, Some(user)) = (ledger.operation(*id).issue, User::new(*id, touch.lane))
            else {
                continue;
            };
            let wait = match touch.access {
                Access::Read => wait_fault(ledger, log, user, None),
                Access::Write => WaitFault::Missing,
            };
            let hazard = || Hazard::OutlivesBlock {
                place: regions.locate(touch, None),
                access: touch.access,
                wait: wait.clone(),
            };
            log.add(Kind::Async, (issue, None), || Problem::Async(hazard().into()));
        }
    }
}

impl StatementCheck<'_> {
    /// Notes the statement's accesses to the shared memory of other blocks.
    pub fn note_visits(&mut self, touches: &[Touch], site: Site) {
        let member = self.core.member as u8;
        for touch in
            touches.iter().filter(|touch| touch.space == Space::Shared && touch.member != member)
        {
            let (moment, key) = (self.moment(site, touch.lane), self.mbarrier_key(touch));
            if self.plan.is_for_own_block {
                let problem = || Problem::Fault(FaultKind::Undefined(Undefined::OtherBlock));
                self.log.add(Kind::Fault, (moment, None), problem);
            }
            let (ledger, visits) =
                (&mut self.cluster.pipelines.ledger, &mut self.cluster.pipelines.visits);
            let track = (touch.purpose == Purpose::Mbarrier).then(|| ledger.track_number(key));
            let phase = track.map(|track| (track, ledger.track(track).phases));
            let visit = Visit {
                moment,
                touch: *touch,
                arrivals: visits.of(self.step.first).arrived,
                phase,
            };
            visits.last[usize::from(touch.member)].insert((moment.thread, site), visit);
        }
    }

    pub(super) fn note_initialisation(&mut self, track: usize, site: Site) {
        let moment = self.moment(site, self.core.mask.trailing_zeros() as usize);
        let visits = &mut self.cluster.pipelines.visits;
        visits.initialisers.insert(track, (moment, visits.of(self.step.first).arrived));
    }

    /// Checks that the initialisation of an mbarrier comes before a use. Even a relaxed barrier of
    /// the cluster is enough for that, since libraries pair it with a fence for mbarriers alone.
    pub(super) fn check_initialisation(&mut self, touch: &Touch, site: Site) {
        let key = self.mbarrier_key(touch);
        let (ledger, visits) = (&mut self.cluster.pipelines.ledger, &self.cluster.pipelines.visits);
        let Some(&(setup, arrivals)) = visits.initialisers.get(&ledger.track_number(key)) else {
            return;
        };
        let warp = setup.thread.in_lane(0);
        if warp != self.step.first
            && visits.of(self.step.first).left <= arrivals
            && self.lanes_before(Epoch::of_thread(setup.thread, setup.time as u32), touch.lane)
                == Some(0)
        {
            let accesses =
                [if self.plan.waits { Access::Read } else { Access::Write }, Access::Write];
            let problem =
                || Problem::Race(self.regions.locate(touch, None), accesses, RaceCause::Unordered);
            self.log.add(
                Kind::Race,
                (
                    Moment { thread: self.step.thread(touch.lane), time: self.step.time, site },
                    Some(setup),
                ),
                problem,
            );
        }
    }
}

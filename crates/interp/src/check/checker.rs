//! Keeps a check's state, and hands each event of the run to the part that checks it.

use super::callers::Caller;
use super::clusters::{Block, ClusterMemory, Clusters};
use super::footprint::ProgramMemory;
use super::log::{FindingLog, Kind};
use super::pipeline::AsyncRole;
use super::plan::TagRule::{
    Atomic, Fence, Float, Load, Logarithm, Mask, Sample, Select, Signal, Store, Transfer,
};
use super::plan::{Plan, TagRule, plans};
use super::races::Protocols;
use super::regions::Regions;
use super::releases::Flags;
use super::shadow::Shadow;
use super::strength::{has_retesting_atomic, orders_threads_apart};
use super::tags::{Causes, Tag, WarpTags};
use super::undefined_branches::Arms;
use super::values::number;
use super::{LineLookup, MAX_SHADOW_BYTES, MAX_TIME, Problem, Region};
use crate::decode::Action;
use crate::machine::{Core, LANES, MbarrierEvent, Value, lanes, vectorised};
use crate::run::{LaneShare, LibraryEvent, NUMBERED_BARRIERS, Observer, Step};
use crate::{BadAccess, FaultKind, Launch, State, ThreadIndex, Time, Undefined};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_ptx::syntax::Opcode;

/// The most statements of a function that only wraps an atomic.
const WRAPPER_STATEMENTS: usize = 16;

/// The first inputs of a statement as they were before it, since its result may replace one.
type Saved = [[u64; LANES]; 3];

pub(super) struct Checker {
    pub launch: Arc<Launch>,
    lines: LineLookup,
    plans: Vec<Option<Rc<[Plan]>>>,
    /// The plans of short functions with an atomic, by function and chain of calls.
    wrapper_plans: FxHashMap<(usize, u32), Rc<[Plan]>>,
    pub clusters: Clusters,
    pub regions: Regions,
    shadow: Shadow,
    pub flags: Flags,
    protocols: Protocols,
    pub causes: Causes,
    saved: Saved,
    /// By a statement's address and a row, whether any later statement reads that row.
    read_later: FxHashMap<(u64, usize), bool>,
    keeps_displaced: bool,
    has_retesting_atomic: bool,
    /// The arms of each guarded statement, by its address.
    arms: FxHashMap<u64, Option<Rc<Arms>>>,
    /// Whether any load may have been deferred. Until then, no statement looks for one.
    may_have_deferred: bool,
    pub log: FindingLog,
    pub program: Option<ProgramMemory>,
    pub ended: u64,
    time: Time,
}

/// One statement of one warp, with everything that checking it needs.
pub(super) struct StatementCheck<'a> {
    pub launch: &'a Launch,
    pub core: &'a Core<'a>,
    pub step: &'a Step,
    pub plan: &'a Plan,
    /// The plans of all statements of the function.
    pub plans: &'a [Plan],
    pub read_later: &'a mut FxHashMap<(u64, usize), bool>,
    pub arms: &'a mut FxHashMap<u64, Option<Rc<Arms>>>,
    pub keeps_displaced: bool,
    pub saved: &'a Saved,
    pub block: &'a mut Block,
    pub cluster: &'a mut ClusterMemory,
    pub regions: &'a mut Regions,
    /// The earlier accesses to global memory.
    pub shadow: &'a mut Shadow,
    pub flags: &'a mut Flags,
    pub protocols: &'a mut Protocols,
    pub causes: &'a mut Causes,
    pub log: &'a mut FindingLog,
    pub program: &'a mut Option<ProgramMemory>,
}

impl StatementCheck<'_> {
    pub fn tags(&self) -> &WarpTags {
        &self.block.tags[self.step.first.warp()]
    }

    /// Reports a barrier that the statement names with a number or a count that a GPU does not have.
    fn check_barrier_operands(&mut self) {
        let instruction = &self.launch.code(self.step.function).instructions[self.step.statement];
        let Action::Barrier(barrier) = &instruction.action else { return };
        for lane in lanes(self.core.mask).take(1) {
            let operand = |source| self.core.get(source, lane) as u32;
            let what = match (operand(&barrier.number), barrier.threads.as_ref().map(operand)) {
                (16.., _) => Undefined::BarrierNumber,
                (_, Some(threads)) if threads % LANES as u32 != 0 => Undefined::BarrierCount,
                _ => return,
            };
            let primary = self.log.moment(self.step, lane);
            self.log
                .add(Kind::Fault, (primary, None), || Problem::Fault(FaultKind::Undefined(what)));
        }
    }
}

impl Checker {
    pub fn new(start: &State, allocations: Vec<Region>, lines: LineLookup) -> Self {
        let (launch, regions) = (start.launch.clone(), Regions::new(start, allocations));
        let plans = vec![None; launch.layout().module().functions.len()];
        let flags = Flags::new(launch.geometry());
        let (shadow, causes, saved, log, ended, time) = Default::default();
        Self {
            keeps_displaced: orders_threads_apart(launch.layout()),
            has_retesting_atomic: has_retesting_atomic(launch.layout()),
            wrapper_plans: FxHashMap::default(),
            read_later: FxHashMap::default(),
            arms: FxHashMap::default(),
            may_have_deferred: false,
            program: None,
            protocols: Protocols::default(),
            clusters: Clusters::new(&launch),
            launch,
            lines,
            plans,
            regions,
            shadow,
            flags,
            causes,
            saved,
            log,
            ended,
            time,
        }
    }

    pub fn begin(&mut self, start: &State) {
        (self.launch, self.clusters.resident, self.causes) =
            (start.launch.clone(), Default::default(), Default::default());
    }

    pub fn is_full(&self) -> bool {
        self.shadow.bytes + self.flags.bytes + self.regions.bytes() + self.clusters.bytes()
            > MAX_SHADOW_BYTES
            || self.time > MAX_TIME
    }

    pub fn block(&mut self, rank: u64) -> &mut Block {
        self.clusters.find(rank, &self.launch).0
    }

    #[inline]
    pub fn plans(&mut self, function: usize) -> Rc<[Plan]> {
        match &self.plans[function] {
            Some(known) => known.clone(),
            None => {
                let plans = self.make_plans(function, &Caller::default());
                self.plans[function].insert(plans).clone()
            }
        }
    }

    #[cold]
    fn make_plans(&mut self, function: usize, caller: &Caller) -> Rc<[Plan]> {
        let Self { launch, regions, lines, has_retesting_atomic, .. } = self;
        plans(launch, function, regions, lines, *has_retesting_atomic, caller).into()
    }

    /// Returns the plans of a function that may only wrap the atomic at `step`, for its calls there.
    fn wrapper_plans(&mut self, step: &Step) -> Rc<[Plan]> {
        if let Some(known) = self.wrapper_plans.get(&(step.function, step.stack)) {
            return known.clone();
        }
        let site = self.log.site(step);
        let caller = Caller::of(self.launch.layout(), &self.log.stack(site)[1..]);
        let plans = self.make_plans(step.function, &caller);
        self.wrapper_plans.insert((step.function, step.stack), plans.clone());
        plans
    }

    #[inline(always)]
    fn check<'a>(
        &'a mut self,
        core: &'a Core<'a>,
        step: &'a Step,
        plans: &'a [Plan],
    ) -> StatementCheck<'a> {
        let (plan, keeps_displaced) = (&plans[step.statement], self.keeps_displaced);
        let Self { launch, clusters, regions, shadow, flags, causes, saved, log, .. } = self;
        let (read_later, arms) = (&mut self.read_later, &mut self.arms);
        let (block, cluster) = clusters.find(step.first.block, launch);
        StatementCheck {
            launch,
            core,
            step,
            plan,
            plans,
            read_later,
            arms,
            keeps_displaced,
            saved,
            block,
            cluster,
            regions,
            shadow,
            flags,
            causes,
            log,
            program: &mut self.program,
            protocols: &mut self.protocols,
        }
    }
}

impl Observer for Checker {
    fn stack(&mut self, callers: &mut dyn Iterator<Item = u64>) -> u32 {
        self.log.stack_number(callers.collect())
    }

    fn before(&mut self, core: &Core<'_>, step: &Step) {
        let plans = &self.plans(step.function);
        let plan = &plans[step.statement];
        self.time = step.time;
        if self.may_have_deferred || !self.arms.is_empty() {
            let (check, warp) = (&mut self.check(core, step, plans), step.first.warp());
            if !check.block.deferred[warp].is_empty() {
                check.follow_deferred_loads();
            }
            check.close_branches();
        }
        self.may_have_deferred |= plan.may_be_discarded;
        match plan.rule {
            Float { .. } | Select | Logarithm | Mask(_) | Atomic(_) => {
                vectorised(
                    #[inline(always)]
                    || {
                        for (saved, input) in self.saved.iter_mut().zip(&plan.inputs) {
                            *saved = u64::read(core, &input.value);
                        }
                    },
                );
            }
            _ if let Some(AsyncRole::Product(form)) = &plan.async_role => {
                let (check, ty) = (self.check(core, step, plans), form.register_type());
                let special =
                    (0..plan.outputs.len()).fold(0, |all, at| all | check.special_lanes(at, ty));
                self.saved[0] = std::array::from_fn(|lane| (special >> lane & 1).into());
            }
            // A matrix product needs to know only whether its sum so far is infinite.
            TagRule::Matrix(ty) => {
                let sums = plan.inputs.iter().rev().take(plan.outputs.len());
                let is_infinite = |lane| {
                    sums.clone().any(|sum| number(ty, core.get(&sum.value, lane)).is_infinite())
                };
                self.saved[0] = std::array::from_fn(|lane| is_infinite(lane).into());
            }
            _ => {}
        }
        if !plan.assignments.is_empty() {
            self.check(core, step, plans).note_assignments();
        }
        if plan.ends_thread && core.mask != 0 {
            self.check(core, step, plans).land_global_writes(true);
        }
        if plan.guard.is_none() && !plan.is_collective && plan.rule != TagRule::Control {
            return;
        }
        let check = &mut self.check(core, step, plans);
        check.block.alive[step.first.warp()] = core.alive;
        if let Some(row) = plan.guard.map(|row| step.first_row + row) {
            check.block.interval.work(check.log.site(step), step, step.lanes);
            for lane in lanes(check.tags().lanes(row) & step.lanes) {
                check.branch_on(check.tags().get(row, lane), lane);
            }
        }
        if plan.rule == TagRule::Control || (plan.is_collective && plan.opcode != Opcode::Shfl) {
            for lane in lanes(check.tagged(&plan.inputs) & core.mask) {
                plan.inputs.iter().for_each(|it| check.depend_on(check.tag(it, lane), lane));
            }
        }
        if plan.rule == TagRule::Control {
            check.check_barrier_operands();
        }
        if plan.is_collective {
            check.follow_accumulators(&[]);
        }
        let Some(mask) = plan.inputs.last().filter(|_| plan.is_collective) else { return };
        for lane in lanes(core.mask) {
            let members = core.get(&mask.value, lane) as u32;
            if members >> lane & 1 == 0 {
                let primary = check.log.moment(step, lane);
                check.log.add(Kind::Barrier, (primary, None), || Problem::LaneNotInMask(members));
            }
        }
    }

    fn after(&mut self, core: &Core<'_>, step: &Step) {
        let (mut plans, warp) = (self.plans(step.function), step.first.warp());
        if matches!(plans[step.statement].rule, Atomic(_)) && plans.len() <= WRAPPER_STATEMENTS {
            plans = self.wrapper_plans(step);
        }
        let plans = &plans;
        let (plan, check) = (&plans[step.statement], &mut self.check(core, step, plans));
        let Some(touches) = core.touches.as_ref().map(RefCell::borrow) else { return };
        if check.cluster.pipelines.is_used() {
            let is_access = matches!(plan.rule, Load(_) | Store(_));
            check.follow_accumulators(if is_access { &touches } else { &[] });
        }
        match (&plan.async_role, plan.rule) {
            (Some(AsyncRole::Group(step)), _) => check.step_groups(*step),
            (Some(AsyncRole::ProductWait(newest)), _) => check.wait_for_products(*newest),
            (Some(AsyncRole::ProxyFence), _) => check.proxy_fence(),
            (Some(AsyncRole::MapFence), _) => check.acquire_maps(),
            (_, Load(_) | Store(_) | Atomic(_) | Sample | Transfer | Signal) => {
                check.access(&touches)
            }
            (_, Fence) => check.fence(),
            _ => check.compute(),
        }
        if plan.is_together {
            check.block.order.synchronise(warp, u32::MAX, step.time as u32 + 1);
        }
    }

    fn converge(&mut self, warp: ThreadIndex, time: Time) {
        self.block(warp.block).order.synchronise(warp.warp(), u32::MAX, time as u32);
    }

    fn bad_accesses(&mut self, core: &Core<'_>, step: &Step, bad: &[BadAccess]) {
        let plans = &self.plans(step.function);
        self.check(core, step, plans).refuse(bad);
    }

    fn collective(&mut self, shares: &[LaneShare]) {
        self.note_collective(shares);
    }

    fn enter(&mut self, warp: ThreadIndex, active: u32, frame: Range<u32>, depot: Range<u32>) {
        let tags = &mut self.block(warp.block).tags[warp.warp()];
        for lane in lanes(active).filter(|_| !frame.is_empty()) {
            tags.local[lane].truncate(frame.start as usize);
            tags.local[lane].resize(frame.end as usize, Tag::None);
            tags.local[lane][depot.start as usize..depot.end as usize].fill(Tag::Blank);
        }
    }

    fn copy(&mut self, warp: ThreadIndex, active: u32, from: Range<u32>, to: u32) {
        let (block, cluster) = self.clusters.find(warp.block, &self.launch);
        cluster.pipelines.copy_accumulators(warp, from.clone(), to);
        let tags = &mut block.tags[warp.warp()];
        for lane in lanes(active).filter(|_| !from.is_empty()) {
            tags.local[lane].copy_within(from.start as usize..from.end as usize, to as usize);
        }
    }

    fn library_event(&mut self, core: &Core<'_>, step: &Step, lane: usize, event: LibraryEvent) {
        let plans = &self.plans(step.function);
        self.check(core, step, plans).library_event(lane, event);
    }

    fn arrive(&mut self, step: &Step, barrier: usize) {
        let block = self.block(step.first.block);
        block.order.arrive(step.first.warp(), barrier, step.time as u32 + 1);
        block.interval.arrive(step, barrier);
    }

    fn open(&mut self, rank: u64, barrier: usize, who: (u32, bool), time: Time) {
        let (block, cluster) = self.clusters.find(rank, &self.launch);
        block.order.open(barrier, who, time as u32);
        if let (true, [only]) = (who.1, &mut cluster.shared[..]) {
            only.shadow.forget_displaced(rank);
            block.unrecorded.clear();
        }
        if barrier >= NUMBERED_BARRIERS {
            let warp = ThreadIndex { block: rank, rank: who.0.trailing_zeros() * LANES as u32 };
            cluster.pipelines.commit_products(warp);
        }
        block.interval.open(barrier, who.1, &self.launch, &mut self.log);
    }

    fn arrive_in_cluster(&mut self, step: &Step) {
        self.arrive_at_cluster_barrier(step);
    }

    fn open_in_cluster(&mut self, block: u64) {
        self.open_cluster_barrier(block);
    }

    fn leave_in_cluster(&mut self, warp: ThreadIndex, time: Time) {
        self.leave_cluster_barrier(warp, time);
    }

    fn landed(&mut self, block: u64, events: &[MbarrierEvent]) {
        let (_, cluster) = self.clusters.find(block, &self.launch);
        cluster.note_phases(&self.launch, &mut self.flags, block, events);
    }

    fn end_block(&mut self, rank: u64) {
        let (geometry, cluster) =
            (self.launch.geometry(), self.clusters.of_block(rank, &self.launch));
        cluster.check_exit(
            (rank, geometry.member_of(rank)),
            &self.flags,
            &self.regions,
            &mut self.log,
        );
        self.protocols.locks.end_block(rank);
        (self.ended, cluster.ended) = (self.ended + 1, cluster.ended + 1);
        if cluster.ended == cluster.blocks.len() {
            self.clusters.resident.remove(&geometry.cluster_of(rank));
            geometry
                .members(geometry.cluster_of(rank))
                .for_each(|block| self.flags.end_block(block));
        }
        if self.clusters.resident.is_empty() {
            self.causes = Causes::default();
        }
    }
}

//! Keeps a check's state, and hands each event of the run to the part that judges it.

use super::barriers::Interval;
use super::log::{Kind, Log};
use super::order::{BlockOrder, Flags};
use super::plan::{Flow, Plan, plans};
use super::races::Shadow;
use super::regions::Regions;
use super::tags::{BlockTags, Causes, Tag, WarpTags};
use super::values::number;
use super::{Lines, MAX_SHADOW_BYTES, MAX_TIME, Problem, Region};
use crate::machine::{Core, LANES, Value, lanes};
use crate::run::{Observer, Service, Share, Step};
use crate::{BadAccess, Launch, State, ThreadIndex, Time};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// The first inputs of a statement as they were before it, since its result may replace one.
type Saved = [[u64; LANES]; 3];

pub(super) struct Block {
    pub tags: BlockTags,
    pub order: BlockOrder,
    /// Of shared memory.
    pub shadow: Shadow,
    pub interval: Interval,
    alive: [u32; 32],
}

pub(super) struct Checker {
    launch: Arc<Launch>,
    lines: Lines,
    plans: Vec<Option<Rc<[Plan]>>>,
    blocks: FxHashMap<u64, Block>,
    pub regions: Regions,
    shadow: Shadow,
    flags: Flags,
    causes: Causes,
    saved: Saved,
    pub log: Log,
    pub ended: u64,
    time: Time,
}

/// One statement of one warp, with all that judging it needs.
pub(super) struct Scene<'a> {
    pub launch: &'a Launch,
    pub core: &'a Core<'a>,
    pub step: &'a Step,
    pub plan: &'a Plan,
    pub saved: &'a Saved,
    pub block: &'a mut Block,
    pub regions: &'a mut Regions,
    /// Of global memory.
    pub shadow: &'a mut Shadow,
    pub flags: &'a mut Flags,
    pub causes: &'a mut Causes,
    pub log: &'a mut Log,
}

impl Scene<'_> {
    pub fn tags(&self) -> &WarpTags {
        &self.block.tags.warps[self.step.first.warp()]
    }
}

fn block<'a>(all: &'a mut FxHashMap<u64, Block>, rank: u64, launch: &Launch) -> &'a mut Block {
    all.entry(rank).or_insert_with(|| {
        let warps = (launch.geometry().threads() as usize).div_ceil(LANES);
        let mut shared = vec![Tag::Blank; launch.shared_bytes() as usize];
        // What lies before the first variable is the driver's.
        shared
            .iter_mut()
            .take(crate::layout::SHARED_START as usize)
            .for_each(|own| *own = Tag::None);
        Block {
            tags: BlockTags { warps: vec![WarpTags::default(); warps], shared },
            order: BlockOrder::new(warps),
            shadow: Shadow::default(),
            interval: Interval::default(),
            alive: [u32::MAX; 32],
        }
    })
}

impl Checker {
    pub fn new(start: &State, allocations: Vec<Region>, lines: Lines) -> Self {
        let (launch, regions) = (start.launch.clone(), Regions::new(start, allocations));
        let plans = vec![None; launch.program().layout().module().functions.len()];
        let (blocks, shadow, flags, causes, saved, log, ended, time) = Default::default();
        Self {
            launch,
            lines,
            plans,
            regions,
            blocks,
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
        (self.launch, self.blocks, self.causes) =
            (start.launch.clone(), Default::default(), Default::default());
    }

    pub fn is_full(&self) -> bool {
        self.shadow.bytes + self.regions.bytes() > MAX_SHADOW_BYTES || self.time > MAX_TIME
    }

    fn block(&mut self, rank: u64) -> &mut Block {
        block(&mut self.blocks, rank, &self.launch)
    }

    fn plans(&mut self, function: usize) -> Rc<[Plan]> {
        let make = || plans(&self.launch, function, &mut self.regions, &self.lines).into();
        self.plans[function].get_or_insert_with(make).clone()
    }

    fn scene<'a>(&'a mut self, core: &'a Core<'a>, step: &'a Step, plan: &'a Plan) -> Scene<'a> {
        let Self { launch, blocks, regions, shadow, flags, causes, saved, log, .. } = self;
        let block = block(blocks, step.first.block, launch);
        Scene { launch, core, step, plan, saved, block, regions, shadow, flags, causes, log }
    }
}

impl Observer for Checker {
    fn stack(&mut self, callers: &mut dyn Iterator<Item = u64>) -> u32 {
        self.log.stack_number(callers.collect())
    }

    fn before(&mut self, core: &Core<'_>, step: &Step) {
        let plan = &self.plans(step.function)[step.statement];
        self.time = step.time;
        match plan.flow {
            Flow::Float { .. }
            | Flow::Select
            | Flow::Logarithm
            | Flow::Mask(_)
            | Flow::Atomic(_) => {
                for (saved, input) in self.saved.iter_mut().zip(&plan.inputs) {
                    *saved = u64::read(core, &input.value);
                }
            }
            // Only whether the sum so far is infinite.
            Flow::Matrix(ty) => {
                let sums = plan.inputs.iter().rev().take(plan.outputs.len());
                let is_infinite = |lane| {
                    sums.clone().any(|own| number(ty, core.get(&own.value, lane)).is_infinite())
                };
                self.saved[0] = std::array::from_fn(|lane| is_infinite(lane).into());
            }
            _ => {}
        }
        if !plan.assignments.is_empty() {
            self.scene(core, step, plan).note_assignments();
        }
        if plan.guard.is_none() && !plan.is_collective && plan.flow != Flow::Control {
            return;
        }
        let scene = &mut self.scene(core, step, plan);
        scene.block.alive[step.first.warp()] = core.alive;
        if let Some(row) = plan.guard.map(|row| step.first_row + row) {
            scene.block.interval.work(scene.log.site(step), step, step.lanes);
            for lane in lanes(scene.tags().lanes(row) & step.lanes) {
                scene.depend_on(scene.tags().get(row, lane), lane);
            }
        }
        if plan.flow == Flow::Control || (plan.is_collective && plan.operation != "shfl") {
            for lane in lanes(scene.tagged(&plan.inputs) & core.mask) {
                plan.inputs.iter().for_each(|own| scene.depend_on(scene.tag(own, lane), lane));
            }
        }
        let Some(mask) = plan.inputs.last().filter(|_| plan.is_collective) else { return };
        for lane in lanes(core.mask) {
            let members = core.get(&mask.value, lane) as u32;
            if members >> lane & 1 == 0 {
                let party = scene.log.moment(step, lane);
                scene.log.add(Kind::Barrier, (party, None), || Problem::ForeignMask(members));
            }
        }
    }

    fn after(&mut self, core: &Core<'_>, step: &Step) {
        let (plan, warp) = (&self.plans(step.function)[step.statement], step.first.warp());
        let scene = &mut self.scene(core, step, plan);
        match plan.flow {
            Flow::Load(_) | Flow::Store(_) | Flow::Atomic(_) | Flow::Transfer | Flow::Signal => {
                core.touches.iter().for_each(|all| scene.access(&all.borrow()))
            }
            Flow::Fence => scene.block.order.fence(warp, step.time as u32),
            _ => scene.compute(),
        }
        if plan.is_together {
            scene.block.order.meet_all(warp, step.time as u32 + 1);
        }
    }

    fn converge(&mut self, warp: ThreadIndex, time: Time) {
        self.block(warp.block).order.meet_all(warp.warp(), time as u32);
    }

    fn bad_accesses(&mut self, core: &Core<'_>, step: &Step, bad: &[BadAccess]) {
        let plan = &self.plans(step.function)[step.statement];
        self.scene(core, step, plan).refuse(bad);
    }

    fn collective(&mut self, shares: &[Share]) {
        let (Some(Share { step: lead, .. }), mut given) = (shares.first(), [Tag::None; LANES])
        else {
            return;
        };
        let (warp, mut met) = (lead.first.warp(), 0);
        let mut rows = Vec::with_capacity(shares.len());
        for Share { lane, step, members, .. } in shares {
            let plan = &self.plans(step.function)[step.statement];
            let Block { tags, order, alive, .. } = self.block(lead.first.block);
            let source =
                plan.inputs.first().filter(|_| plan.operation == "shfl").and_then(|own| own.row);
            given[*lane] =
                source.map_or(Tag::None, |row| tags.warps[warp].get(step.first_row + row, *lane));
            rows.push(
                plan.outputs
                    .first()
                    .copied()
                    .flatten()
                    .map(|own| step.first_row + own.place.low as usize),
            );
            match *members {
                _ if met >> lane & 1 == 1 => {}
                all if all == alive[warp] => order.meet_all(warp, step.time as u32 + 1),
                some => order.meet(warp, some, step.time as u32 + 1),
            }
            met |= members;
        }
        let tags = &mut self.block(lead.first.block).tags.warps[warp];
        for (share, row) in shares.iter().zip(rows) {
            let tag = lanes(share.from).next().map_or(Tag::None, |lane| given[lane]);
            row.into_iter().for_each(|row| tags.set(row, share.lane, tag));
        }
    }

    fn enter(&mut self, warp: ThreadIndex, those: u32, frame: Range<u32>, depot: Range<u32>) {
        let tags = &mut self.block(warp.block).tags.warps[warp.warp()];
        for lane in lanes(those).filter(|_| !frame.is_empty()) {
            tags.local[lane].truncate(frame.start as usize);
            tags.local[lane].resize(frame.end as usize, Tag::None);
            tags.local[lane][depot.start as usize..depot.end as usize].fill(Tag::Blank);
        }
    }

    fn copy(&mut self, warp: ThreadIndex, those: u32, from: Range<u32>, to: u32) {
        let tags = &mut self.block(warp.block).tags.warps[warp.warp()];
        for lane in lanes(those).filter(|_| !from.is_empty()) {
            tags.local[lane].copy_within(from.start as usize..from.end as usize, to as usize);
        }
    }

    fn serve(&mut self, core: &Core<'_>, step: &Step, lane: usize, service: Service) {
        let plan = &self.plans(step.function)[step.statement];
        self.scene(core, step, plan).serve(lane, service);
    }

    fn arrive(&mut self, step: &Step, barrier: usize) {
        let block = self.block(step.first.block);
        block.order.arrive(step.first.warp(), barrier, step.time as u32 + 1);
        block.interval.arrive(step, barrier);
    }

    fn open(&mut self, rank: u64, barrier: usize, who: (u32, bool), time: Time) {
        let block = block(&mut self.blocks, rank, &self.launch);
        block.order.open(barrier, who, time as u32);
        block.interval.open(barrier, who.1, self.launch.program().layout(), &mut self.log);
    }

    fn end_block(&mut self, rank: u64) {
        self.blocks.remove(&rank);
        self.ended += 1;
        if self.blocks.is_empty() {
            self.causes = Causes::default();
        }
    }
}

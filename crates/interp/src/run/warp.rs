//! One warp. Its lanes are split into paths, each at one place in one chain of calls.

use super::condition::Arrived;
use super::run_request::is_among;
use super::{Arrival, Context, Fault, Launch, Step, ThreadIndex, Turn};
use crate::decode::{Action, Code, Instruction};
use crate::machine::{Core, FaultKind, Outcome, Planes, Polls, Row, Stacks, lanes, lanes_where};
use std::ops::Range;
use warpdbg_ptx::STATEMENT_BYTES;

/// The number of instructions that a warp runs before another has a turn.
const SLICE: u64 = 1 << 14;
/// After so many slices, lanes that wait for the running ones go on without them.
const PATIENCE: u64 = 16;

/// One call of a function, in the lanes of a [`Path`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Activation {
    pub function: usize,
    /// The next statement or, in a caller, the call.
    pub statement: usize,
    pub first_row: usize,
    /// The local addresses of the call's frame.
    pub frame: Range<u32>,
}

impl Activation {
    pub fn address(&self, launch: &Launch) -> u64 {
        launch.code(self.function).address + self.statement as u64 * STATEMENT_BYTES
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Ready,
    /// The path has halted at its statement, and will not halt there again.
    Halted,
    /// The path lets the other paths go first.
    Yielding,
    AtBarrier,
    /// The path waits for other lanes of the warp.
    Gathering,
}

/// Lanes of a warp that stand at one statement, in one chain of calls.
#[derive(Debug, Clone)]
pub(super) struct Path {
    pub lanes: u32,
    pub call: Activation,
    /// The calls around `call`, outermost first.
    pub callers: Vec<Activation>,
    pub status: Status,
}

impl Path {
    pub fn is_waiting(&self) -> bool {
        matches!(self.status, Status::AtBarrier | Status::Gathering)
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Activation> {
        self.callers.iter().chain([&self.call])
    }

    pub fn instruction<'a>(&self, launch: &'a Launch) -> &'a Instruction {
        &launch.code(self.call.function).instructions[self.call.statement]
    }
}

/// The registers, stacks and paths of up to 32 threads.
#[derive(Clone, Default)]
pub(super) struct Warp {
    /// The thread in lane 0.
    pub first: ThreadIndex,
    /// The rank of the warp's block within its cluster.
    pub member: usize,
    /// The warp's paths. The first is the one that runs, unless [`Self::must_choose`] is set.
    pub paths: Vec<Path>,
    pub alive: u32,
    /// The registers. Paths in different calls use the same rows, each in its own lanes.
    pub rows: Vec<Row>,
    pub stacks: Stacks,
    pub executed: u64,
    pub polls: Polls,
    pub must_choose: bool,
    /// The lanes whose path has depended on something unset, and where that first was.
    pub unset_branch: Option<(u32, u64)>,
    /// In a rerun, how many bad accesses the warp has skipped.
    skipped_faults: u32,
}

/// Why a straight run of instructions has ended.
enum Break {
    Turn(Turn),
    /// These lanes are to run an instruction that changes the paths.
    Control(u32),
    Fault(u32, Box<FaultKind>),
    Join,
    Spin,
}

impl Warp {
    pub fn new(first: ThreadIndex, member: usize, alive: u32) -> Self {
        Self { first, member, alive, ..Self::default() }
    }

    /// Returns whether every lane waits at a barrier, or has failed its last wait for an mbarrier.
    pub fn awaits_mbarriers(&self) -> bool {
        self.paths
            .iter()
            .all(|path| path.is_waiting() || path.lanes & !self.polls.failed_lanes == 0)
    }

    /// Returns whether the warp is as it was before, and has polled nothing but mbarriers since.
    pub fn repeats(&self, before: &Self) -> bool {
        let is_old = |path: &Path| {
            let is_same = |old: &Path| {
                (old.lanes, &old.call, &old.callers) == (path.lanes, &path.call, &path.callers)
            };
            before.paths.iter().any(is_same)
        };
        self.polls.count == before.polls.count
            && self.paths.iter().all(is_old)
            && self.rows == before.rows
            && self.stacks.bytes.values == before.stacks.bytes.values
    }

    /// Builds a fault for the lanes that have just failed a wait for an mbarrier.
    pub fn fault_at_wait(&mut self, launch: &Launch, kind: FaultKind) -> Box<Fault> {
        let polling = self.paths.iter().find(|path| !path.is_waiting());
        self.fault(launch, polling.map_or(u32::MAX, |path| path.lanes), kind)
    }

    /// Returns the registers and memories that the lanes of a path work on.
    pub fn core<'a>(
        &'a mut self,
        path: usize,
        shared: &'a mut Planes,
        context: &'a mut Context<'_>,
    ) -> Core<'a> {
        let path = &self.paths[path];
        Core {
            rows: &mut self.rows[path.call.first_row..],
            mask: path.lanes,
            alive: self.alive,
            stacks: &mut self.stacks,
            frame: path.call.frame.clone(),
            shared,
            shared_addresses: context.launch.layout().shared_start..context.launch.shared_bytes(),
            cluster: context.cluster,
            member: self.member,
            memory: context.memory,
            page_reader: context.page_reader,
            geometry: &context.launch.geometry,
            block: self.first.block,
            warp: self.first.warp() as u32,
            executed: self.executed,
            polls: &mut self.polls,
            touches: context.observer.map(|_| Default::default()),
            events: Vec::new(),
            sums: Vec::new(),
            unchanged: 0,
            overwrite: Default::default(),
        }
    }

    /// Describes where a path stands, if the run has an observer.
    pub fn step(&self, path: usize, context: &Context<'_>) -> Option<Step> {
        let (observer, Path { lanes, call, callers, .. }) = (context.observer?, &self.paths[path]);
        let mut callers = callers.iter().map(|caller| caller.address(context.launch));
        Some(Step {
            first: self.first,
            lanes: *lanes,
            function: call.function,
            statement: call.statement,
            address: call.address(context.launch),
            first_row: call.first_row,
            stack: observer.borrow_mut().stack(&mut callers),
            time: context.clock.saturating_sub(1),
        })
    }

    pub fn run(&mut self, shared: &mut Planes, context: &mut Context<'_>) -> Turn {
        loop {
            if std::mem::take(&mut self.must_choose) && !self.choose(context.launch) {
                return Turn::Blocked;
            }
            let lived = self.alive;
            let end = match context.observer {
                Some(_) => self.run_straight::<true>(shared, context),
                None => self.run_straight::<false>(shared, context),
            };
            let spins = matches!(end, Break::Spin);
            let failure = match end {
                Break::Turn(turn) => return turn,
                Break::Fault(lanes, kind) => Some((lanes, kind)),
                Break::Control(lanes) => {
                    self.must_choose = true;
                    self.control(lanes, shared, context).err().map(|kind| (lanes, kind))
                }
                Break::Join | Break::Spin => None,
            };
            if let Some((lanes, kind)) = failure {
                let fault = self.fault(context.launch, lanes, *kind);
                return self.fail(fault, shared, context);
            }
            if self.alive == 0 {
                (self.rows, self.stacks) = Default::default();
                return Turn::Finished;
            }
            if is_among(context.triggers.goal_thread, self.first.warp(), lived & !self.alive) {
                return Turn::GoalExited;
            }
            if spins || self.executed.is_multiple_of(SLICE) {
                let gives_way = spins || self.executed.is_multiple_of(SLICE * PATIENCE);
                if gives_way && self.paths.len() > 1 && self.paths[0].status == Status::Ready {
                    (self.paths[0].status, self.must_choose) = (Status::Yielding, true);
                }
                return Turn::Yielded { is_stuck: spins && self.polls.repeats > Polls::SPIN };
            }
        }
    }

    /// Runs the first path until it must fault, pause, split, or let another path run. This is the
    /// interpreter's inner loop, so it keeps the path's state in locals and writes it back at the
    /// end.
    fn run_straight<const IS_OBSERVED: bool>(
        &mut self,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) -> Break {
        let mut observed = context.observer.zip(self.step(0, context)).filter(|_| IS_OBSERVED);
        let skip_faults_until = context.skip_faults_until;
        let (first, is_diverged, path) = (self.first, self.paths.len() > 1, &self.paths[0]);
        let (lanes, mut at, mut status) = (path.lanes, path.call.statement, path.status);
        let (code, triggers) = (context.launch.code(path.call.function), context.triggers);
        let (mut clock, until, has_triggers) =
            (*context.clock, context.until, !triggers.is_empty());
        let (rerun, summary) = (context.launch.rerun.as_ref(), context.summary);
        let (mut unset_branch, mut passed) = (self.unset_branch, self.skipped_faults);
        let core = &mut self.core(0, shared, context);
        let (mut polled, mut must_choose) = (core.polls.repeats, false);
        let end = loop {
            if clock >= until || observed.is_some_and(|(it, _)| it.borrow().must_pause()) {
                break Break::Turn(Turn::Paused);
            }
            let arrival =
                Arrival { first, lanes, address: code.address + at as u64 * STATEMENT_BYTES };
            if has_triggers {
                let doubtful = unset_branch.map_or(0, |(lanes, _)| lanes);
                let warp = &mut Arrived { core, frame: &code.frame, lanes, doubtful };
                if status != Status::Halted
                    && let Some(turn) = triggers.halts(arrival, warp)
                {
                    (status, clock) = (Status::Halted, clock + 1);
                    break Break::Turn(turn);
                }
                if triggers.seen != Some(clock) && triggers.watches(arrival, warp) {
                    break Break::Turn(Turn::Watched(arrival));
                }
            }
            (status, clock, core.executed) = (Status::Ready, clock + 1, core.executed + 1);
            let instruction = &code.instructions[at];
            core.mask = match instruction.guard {
                Some((row, false)) => lanes & core.lanes_with(row, 1),
                Some((row, true)) => lanes & !core.lanes_with(row, 1),
                None => lanes,
            };
            if let Some((observer, step)) = &mut observed {
                (step.statement, step.address, step.time) = (at, arrival.address, clock - 1);
                observer.borrow_mut().before(core, step);
            }
            let tracking = instruction.tracking.as_ref();
            match (tracking.map_or(0, |it| it.undecided(core, lanes)), rerun) {
                (0, _) => {}
                (undecided, Some(_)) => {
                    break Break::Fault(undecided, FaultKind::UnknownValue.into());
                }
                (undecided, None) => {
                    unset_branch.get_or_insert((0, arrival.address)).0 |= undecided
                }
            }
            let next = match &instruction.action {
                _ if core.mask == 0 => at + 1,
                Action::Compute(_) => {
                    let outcome = loop {
                        let outcome = match rerun {
                            Some(rerun) => {
                                rerun.compute(core, (instruction, arrival), summary, &mut passed)
                            }
                            None => instruction.compute(core),
                        };
                        let Err(kind) = &outcome else { break outcome };
                        let (FaultKind::BadAccess(bad), true) =
                            (&**kind, clock <= skip_faults_until)
                        else {
                            break outcome;
                        };
                        observed
                            .inspect(|(it, step)| it.borrow_mut().bad_accesses(core, step, bad));
                        core.mask = bad.iter().fold(core.mask, |left, bad| left & !(1 << bad.lane));
                        if core.mask == 0 {
                            break Ok(());
                        }
                    };
                    if let Err(kind) = outcome {
                        break Break::Fault(core.mask, kind);
                    }
                    if let Some((observer, step)) = observed.as_ref().filter(|_| core.mask != 0) {
                        observer.borrow_mut().after(core, step);
                    }
                    at + 1
                }
                Action::Refused(_)
                    if let Some(tracking) = rerun.and(tracking)
                        && tracking.is_skippable =>
                {
                    tracking.poison(core);
                    at + 1
                }
                Action::Jump(target) if core.mask == lanes => *target,
                _ => break Break::Control(core.mask),
            };
            if let Some(probes) = &code.probes {
                core.mask = lanes;
                probes.run(core, &code.frame, Some(at), next);
            }
            at = next;
            must_choose = is_diverged && code.instructions[at].is_join;
            let has_polled = std::mem::replace(&mut polled, core.polls.repeats) != polled;
            if has_polled && core.polls.is_due(Polls::SPIN) {
                break Break::Spin;
            }
            if must_choose || core.executed.is_multiple_of(SLICE) {
                break Break::Join;
            }
        };
        (self.executed, *context.clock, self.must_choose) = (core.executed, clock, must_choose);
        (self.paths[0].call.statement, self.paths[0].status) = (at, status);
        (self.unset_branch, self.skipped_faults) = (unset_branch, passed);
        end
    }

    fn control(&mut self, lanes: u32, shared: &mut Planes, context: &mut Context<'_>) -> Outcome {
        let (launch, call) = (context.launch, self.paths[0].call.clone());
        if let Some(skipping) = self.split(0, !lanes) {
            self.go_to(skipping, call.statement + 1, shared, context);
        }
        match &self.paths[0].instruction(launch).action {
            Action::Jump(target) => self.go_to(0, *target, shared, context),
            Action::Table(index, targets) => {
                let target = |rows: &[Row], lane| {
                    targets.get(index.get(&rows[call.first_row..], lane) as u32 as usize)
                };
                for (path, target) in self.split_by(|rows, lane| target(rows, lane).copied())? {
                    self.go_to(path, target, shared, context);
                }
            }
            Action::Call(call) => self.call(call, shared, context)?,
            Action::Return if !self.paths[0].callers.is_empty() => self.leave(shared, context),
            Action::Return | Action::Exit => {
                self.alive &= !self.paths.remove(0).lanes;
                return self.gather(shared, context);
            }
            Action::Barrier(_) => self.paths[0].status = Status::AtBarrier,
            Action::Collective(_) | Action::Together(_) | Action::Compute(_) => {
                self.paths[0].status = Status::Gathering;
                return self.gather(shared, context);
            }
            Action::Trap => return Err(FaultKind::Trap.into()),
            Action::Refused(what) => return Err((**what).clone().into()),
        }
        Ok(())
    }

    /// Moves a path's share of `lanes` to a new path, and returns its index unless it is empty.
    pub fn split(&mut self, path: usize, lanes: u32) -> Option<usize> {
        let lanes = Some(self.paths[path].lanes & lanes).filter(|&lanes| lanes != 0)?;
        self.paths[path].lanes &= !lanes;
        self.paths.push(Path { lanes, ..self.paths[path].clone() });
        Some(self.paths.len() - 1)
    }

    /// Splits the first path by each lane's target. Returns the index and target of each new path.
    pub fn split_by(
        &mut self,
        target: impl Fn(&[Row], usize) -> Option<usize>,
    ) -> Outcome<Vec<(usize, usize)>> {
        let (mut groups, mut left) = (Vec::new(), self.paths[0].lanes);
        while let Some(leader) = lanes(left).next() {
            let next = target(&self.rows, leader).ok_or(FaultKind::BadJump)?;
            let alike = lanes_where(left, |lane| target(&self.rows, lane) == Some(next));
            groups.push((alike, next));
            left &= !alike;
        }
        let path = |(index, (lanes, target))| {
            (if index == 0 { 0 } else { self.split(0, lanes).unwrap_or(0) }, target)
        };
        Ok(groups.into_iter().enumerate().map(path).collect())
    }

    pub fn go_to(
        &mut self,
        path: usize,
        to: usize,
        shared: &mut Planes,
        context: &mut Context<'_>,
    ) {
        let Path { call, status, .. } = &mut self.paths[path];
        let (from, code) =
            (std::mem::replace(&mut call.statement, to), context.launch.code(call.function));
        *status = Status::Ready;
        if let Code { probes: Some(probes), frame, .. } = code {
            probes.run(&mut self.core(path, shared, context), frame, Some(from), to);
        }
    }

    pub fn merge(&mut self) {
        for index in (1..self.paths.len()).rev() {
            let (earlier, rest) = self.paths.split_at_mut(index);
            let late = &rest[0];
            let class = |path: &Path| {
                if path.status == Status::Yielding { Status::Ready } else { path.status }
            };
            let is_with = |path: &&mut Path| {
                path.call == late.call && path.callers == late.callers && class(path) == class(late)
            };
            if let Some(path) = earlier.iter_mut().find(is_with) {
                path.lanes |= late.lanes;
                path.status = if path.status == late.status { path.status } else { Status::Ready };
                self.paths.remove(index);
            }
        }
    }

    /// Puts the path that is furthest behind first. Returns false if every path waits.
    fn choose(&mut self, launch: &Launch) -> bool {
        if let [only] = &self.paths[..]
            && only.status != Status::Yielding
        {
            return !only.is_waiting();
        }
        self.merge();
        if self.paths.iter().all(|path| path.is_waiting() || path.status == Status::Yielding) {
            let yielding = self.paths.iter_mut().filter(|path| path.status == Status::Yielding);
            yielding.for_each(|path| path.status = Status::Ready);
        }
        let rank = |call: &Activation| {
            (call.function, launch.code(call.function).instructions[call.statement].rank)
        };
        let is_ready = |path: &Path| matches!(path.status, Status::Ready | Status::Halted);
        let ready = self.paths.iter().enumerate().filter(|(_, path)| is_ready(path));
        let best = ready.min_by(|(_, a), (_, b)| a.calls().map(rank).cmp(b.calls().map(rank)));
        best.map(|(index, _)| index).inspect(|&index| self.paths.swap(0, index)).is_some()
    }

    /// Builds a fault at the statement of the first path that has any of these lanes.
    pub fn fault(&mut self, launch: &Launch, mut lanes: u32, kind: FaultKind) -> Box<Fault> {
        if let FaultKind::BadAccess(all) = &kind {
            lanes = all.iter().fold(0, |lanes, bad| lanes | 1 << bad.lane);
        }
        let index = self.paths.iter().position(|path| path.lanes & lanes != 0).unwrap_or(0);
        self.paths.swap(0, index);
        let Path { call, lanes: present, .. } = &self.paths[0];
        let body = launch.layout().body(call.function);
        let statement = body.map(|body| (body, &body.statements[call.statement]));
        let (instruction, line) =
            statement.map(|(body, s)| (body.text(s), s.line)).unwrap_or_default();
        let at =
            Arrival { first: self.first, lanes: lanes & present, address: call.address(launch) };
        Box::new(Fault { at, kind, instruction, line })
    }
}

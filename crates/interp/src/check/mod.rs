//! Looks for the bugs that do not crash, as an observer of a run.
//!
//! `plan` analyses each statement once. `values` and `accesses` carry `tags` along with the data,
//! `races` finds the pairs of accesses that conflict in `shadow` memory, `happens_before` says whether
//! they are ordered, `verdicts` decides which are races, `pipeline` follows asynchronous work, and
//! `log` merges the findings.

mod accesses;
mod barriers;
mod bounds;
mod callers;
mod checker;
mod clock;
mod clusters;
mod collectives;
mod deferred;
mod displaced;
mod finding;
mod flags;
mod footprint;
mod frozen;
mod happens_before;
mod idioms;
mod library;
mod locks;
mod log;
mod pipeline;
mod plan;
mod races;
mod regions;
mod releases;
mod shadow;
mod shortcut;
mod strength;
mod tags;
mod unassigned;
mod undefined_branches;
mod unrecorded;
mod unwritten;
mod values;
mod verdicts;
mod whole_warp;

use crate::machine::Touch;
use crate::{BadAccess, FaultKind, Goal, PageReader, Patience, State, Stop, Time};
use checker::{Checker, StatementCheck};
pub use finding::{
    AsyncWork, CheckResult, CoverageGap, Finding, Hazard, LaneAbsence, Location, MathOperation,
    Occurrence, Problem, RaceCause, Region, Remark, Scope, Stack, WaitFault,
};
pub use footprint::StatementFootprint;
use log::{Kind, Moment};
use std::cell::RefCell;
use std::hash::Hash;
use std::sync::Arc;
use warpdbg_cuda::ByteSet;
use warpdbg_ptx::syntax::Space;

/// The most memory that a check spends on remembering accesses.
const MAX_SHADOW_BYTES: usize = 2 << 30;
/// The latest time that a check can reach, since it keeps times in 32 bits.
const MAX_TIME: Time = u32::MAX as Time - (1 << 20);

/// Returns the source line of the statement at an address, which the PTX in a cubin lacks.
pub type LineLookup = Box<dyn Fn(u64) -> Option<u32>>;

/// The check of one launch. Its blocks may come in one run or in many.
pub struct Check(RefCell<Checker>);

/// Returns false only if no store in the kernel can reach the buffer that holds an address.
pub fn may_store_to(start: &State, allocations: Vec<Region>, address: u64) -> bool {
    let regions = regions::Regions::new(start, allocations);
    regions.find(Space::Global, address).is_none_or(|it| !regions.is_constant(it))
}

impl Check {
    /// Creates a check. `allocations` gives the bounds for a rerun, which has no buffers.
    pub fn new(start: &State, allocations: Vec<Region>, lines: LineLookup) -> Self {
        Self(Checker::new(start, allocations, lines).into())
    }

    /// Makes this the check of one launch among a program's. Nothing has set the addresses in
    /// `unset`, and the result has the launch's [footprint](Self::take_footprint).
    pub fn follow_program(&mut self, unset: Arc<ByteSet>) {
        self.0.get_mut().program = Some(footprint::ProgramMemory { unset, ..Default::default() });
    }

    /// Returns the global memory that each statement has used, in the order of their first runs.
    pub fn take_footprint(&mut self) -> Vec<StatementFootprint> {
        let Checker { program, log, .. } = self.0.get_mut();
        let statements = program.take().into_iter().flat_map(|program| program.footprint);
        let mut all = Vec::from_iter(statements.map(|((_, usage), (moment, bytes))| {
            StatementFootprint { first: log.occurrence(moment), usage, bytes }
        }));
        all.sort_by_key(|statement| (statement.first.time, statement.usage.is_write));
        all
    }

    /// Runs from a launch's start, with block `first` out of its turn. `is_over` is told how many
    /// blocks have ended, and whether anything was found. Returns the state that it ends in.
    pub fn run(
        &mut self,
        start: (State, Option<u64>),
        page_reader: Option<PageReader<'_>>,
        is_over: &mut dyn FnMut(u64, bool) -> bool,
    ) -> State {
        self.run_turn(start, (page_reader, None), is_over)
    }

    /// Runs as [`Self::run`] does, but also ends once the patience is spent. The check goes on if
    /// it is then given the state that it ended in, with an [input](State::take_input).
    pub fn run_turn(
        &mut self,
        (state, first): (State, Option<u64>),
        (page_reader, mut patience): (Option<PageReader<'_>>, Option<&mut Patience>),
        is_over: &mut dyn FnMut(u64, bool) -> bool,
    ) -> State {
        let goals = first.map(Goal::Block).into_iter().chain([Goal::Free]);
        self.pursue(state, goals, page_reader, &mut |check, state| {
            check.has_ended(is_over) || patience.as_mut().is_some_and(|it| it.observe(state))
        })
    }

    /// Runs only these blocks of a launch, one after another, or all of them if there are none. It
    /// ends early at the time `until`, or once `is_over`. Returns the state that it ends in.
    pub fn run_blocks(
        &mut self,
        (state, blocks): (State, &[u64]),
        (page_reader, until): (Option<PageReader<'_>>, Time),
        is_over: &dyn Fn() -> bool,
    ) -> State {
        let goals =
            blocks.iter().copied().map(Goal::Block).chain(blocks.is_empty().then_some(Goal::Free));
        self.pursue(state, goals, page_reader, &mut |check, state| {
            state.time() >= until || check.has_ended(&mut |_, _| is_over())
        })
    }

    fn pursue(
        &mut self,
        mut state: State,
        goals: impl Iterator<Item = Goal>,
        page_reader: Option<PageReader<'_>>,
        is_over: &mut dyn FnMut(&Self, &State) -> bool,
    ) -> State {
        if !state.is_resuming() {
            state.launch = state.launch.untracked().into();
            self.0.get_mut().begin(&state);
        }
        state.skip_faults_until = Time::MAX;
        let mut stop = Stop::Halted;
        for goal in goals {
            if stop == Stop::Halted {
                stop =
                    state.observe(goal, (&self.0, page_reader), &mut |state| is_over(self, state));
            }
        }
        let checker = self.0.get_mut();
        if checker.is_full() {
            tracing::debug!(checker.ended, "the check has reached its memory or time limit");
            let layout = state.launch().layout();
            let stack = checker.log.stack_number(Stack::new());
            let site = checker.log.site_at(stack, layout.function_address(layout.kernel()));
            checker.log.gaps.insert((CoverageGap::OutOfMemory, site));
        }
        self.note_fault(&state);
        state.skip_faults_until = 0;
        state
    }

    /// Returns whether `is_over` says so, or the check has reached its memory or time limit.
    pub fn has_ended(&self, is_over: &mut dyn FnMut(u64, bool) -> bool) -> bool {
        let checker = self.0.borrow();
        is_over(checker.ended, checker.log.has_findings()) || checker.is_full()
    }

    fn note_fault(&mut self, state: &State) {
        let (Checker { log, regions, .. }, Some(fault)) = (self.0.get_mut(), state.fault()) else {
            return;
        };
        let thread = fault.at.threads().next().unwrap_or(fault.at.first);
        let calls = state.thread(thread).into_iter().flat_map(|view| view.calls().skip(1));
        let mut callers: Stack = calls.map(|call| call.address()).collect();
        callers.reverse();
        let stack = log.stack_number(callers);
        let site = log.site_at(stack, fault.at.address);
        match &fault.kind {
            FaultKind::Unsupported(what) => {
                log.gaps.extend([(CoverageGap::Unsupported(what.clone()), site)])
            }
            FaultKind::UnknownValue => log.gaps.extend([(CoverageGap::UnknownValue, site)]),
            // The copy that the wait is for was left out, and is a finding already.
            FaultKind::EndlessWait(_) if log.has_skipped_copy => {}
            FaultKind::BadAccess(all)
                if let [bad @ BadAccess { through: Some(_), .. }] = &all[..] =>
            {
                let touch = Touch::new(thread.lane(), bad.space, bad.address, bad.size, bad.access);
                let problem =
                    || Problem::Indirect(regions.locate(&touch, None), bad.clone().into());
                log.add(
                    Kind::OutOfBounds,
                    (Moment { thread, time: state.time() - 1, site }, None),
                    problem,
                );
            }
            kind => fault.at.threads().for_each(|thread| {
                let primary = Moment { thread, time: state.time() - 1, site };
                log.add(Kind::Fault, (primary, None), || Problem::Fault(kind.clone()));
            }),
        }
    }

    /// Returns what the check has found. Findings merge if `line` gives the same for their stacks.
    pub fn result<Line: Clone + Ord + Hash>(&self, line: impl Fn(&[u64]) -> Line) -> CheckResult {
        let checker = self.0.borrow();
        let is_end = |pointer: u32| !checker.regions.pointers[pointer as usize].is_used;
        CheckResult {
            blocks: checker.ended,
            has_output: checker.log.has_output,
            has_used_pool: checker.regions.has_used_pool(),
            ..checker.log.result(line, is_end)
        }
    }
}

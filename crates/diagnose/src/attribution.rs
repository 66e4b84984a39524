//! Which threads caused a fault. A thread is guilty only on evidence; the rest are suspects.

use crate::address::{AddressAnalysis, NO_INSTRUCTION};
use crate::investigator::Investigator;
use tracing::debug;
use warpdbg_agent::log::{Allocation, Omission};
use warpdbg_control::has_trapped;
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::pointer_arguments;
use warpdbg_report::{AccessNote, Culprit, Note, Result};
use warpdbg_target::{Code, Exception, Fault, Lane, Warp};

/// A live warp takes some hundredths of a second to read. A dump has no such limit.
pub(crate) const MAX_LIVE_WARPS: usize = 64;

/// The threads that have caused a fault, those that may have, and the limits of that knowledge.
#[derive(Default)]
pub(crate) struct Attribution {
    /// The guilty threads, with those of the warp that the GPU blames first.
    pub culprits: Vec<(ThreadId, Culprit)>,
    pub suspects: Vec<Lane>,
    /// The notes that hold whatever a rerun finds.
    pub remarks: Vec<AccessNote>,
    /// What the registers leave open, and a rerun would settle.
    pub doubts: Vec<AccessNote>,
    pub rerun_notes: Vec<Note>,
    /// Whether a rerun has said if there may be more culprits.
    pub is_counted: bool,
    /// Whether the bad address came from a stack that has run out.
    pub overflowed: bool,
    /// How many threads were found guilty or innocent.
    pub judged: u64,
    /// How many warps were not examined, for lack of time.
    pub skipped_warps: usize,
}

impl Attribution {
    fn accusing(lanes: &[Lane]) -> Self {
        let culprit = |lane: &Lane| Culprit::new(lane.thread.coordinates(), None, None);
        let culprits = lanes.iter().map(|lane| (lane.thread, culprit(lane))).collect();
        Self { culprits, judged: lanes.len() as u64, ..Self::default() }
    }

    /// Blames one of some lanes. If there are several, they are suspects for the reason given.
    pub fn among(lanes: &[Lane], why: &'static str) -> Self {
        if lanes.len() == 1 {
            return Self::accusing(lanes);
        }
        debug!(why, "the guilty lanes cannot be told");
        let doubts = vec![AccessNote::LanesUnknown(why)];
        Self { suspects: lanes.to_vec(), doubts, ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.judged += other.judged;
        self.culprits.extend(other.culprits);
        self.suspects.extend(other.suspects);
        self.remarks.extend(other.remarks);
        self.doubts.extend(other.doubts);
    }
}

impl Investigator<'_> {
    /// Returns the guilty thread that the focus should go to.
    pub(crate) fn guilty_thread(&self) -> Result<Option<ThreadId>> {
        let Some(fault) = &self.run.fault else { return Ok(None) };
        if self.inspector.target.interpreter().is_some() {
            return Ok(fault.thread);
        }
        // The blamed warp comes first, so the others need no reading.
        let blame = self.attribute(fault, 1)?;
        let rerun = if blame.overflowed { None } else { self.fault_rerun() };
        let lead = rerun.and_then(|rerun| Some(rerun.ok()?.lead));
        Ok(lead.or(blame.culprits.first().map(|(id, _)| *id)))
    }

    /// Returns the instruction that faulted, except for an assert, which faults inside the driver.
    pub(crate) fn faulting_code(&self, fault: &Fault) -> Option<Code> {
        let machine = self.inspector.machine().ok().filter(|_| !fault.is_assert())?;
        Code::at(machine, fault.pc.or_else(|| machine.error_pc(fault.thread?))?)
    }

    /// Returns a thread that shows the arguments of the launch that faulted.
    pub(crate) fn thread_in_launch(&self, fault: &Fault) -> Option<ThreadId> {
        fault.thread.or_else(|| {
            let function = self.faulting_code(fault)?.function;
            let warps = self.inspector.warps().inspect_err(|error| debug!(%error)).ok()?;
            let mut inside =
                warps.iter().filter(|it| function.offset(it.pc) < function.code.size());
            let first = inside.next()?.active_lanes().next()?.thread;
            // Another launch of the same kernel would have other arguments.
            inside.all(|warp| warp.first.grid == first.grid).then_some(first)
        })
    }

    /// Prepares to judge the addresses of a faulting instruction in a thread's launch. They are
    /// measured from its pointer arguments and from the known allocations.
    pub fn analysis(&self, fault: &Fault, code: Code, id: ThreadId) -> Result<AddressAnalysis<'_>> {
        let (machine, exception) = (self.inspector.machine()?, fault.exception.kind());
        let (mut pointers, log) =
            (pointer_arguments(&self.inspector.thread(id)?), self.inspector.log());
        pointers.0.extend(self.state.evidence.borrow().calls.allocations());
        pointers.0.extend(log.iter().flat_map(|log| crate::launch::allocations(log)));
        let journal = log.as_ref().map(|log| &log.journal);
        let whole = journal
            .filter(|it| !it.process.is_incomplete && !it.omissions.contains(&Omission::Memory));
        let allocations =
            whole.map(|it| it.live.values().chain(&it.freed).map(Allocation::bytes).collect());
        let live = journal.iter().flat_map(|journal| journal.live.values());
        let pinned =
            live.filter(|allocation| allocation.is_on_host).map(Allocation::bytes).collect();
        let probed = Default::default();
        Ok(AddressAnalysis { machine, exception, code, pointers, allocations, pinned, probed })
    }

    /// Finds the guilty threads in at most `max_warps` warps of the launch that faulted.
    ///
    /// The GPU blames one warp. Others may have run the same instruction with bad addresses, so
    /// those that stand at or after it are examined too. An assert or a trap needs no address.
    pub(crate) fn attribute(&self, fault: &Fault, max_warps: usize) -> Result<Attribution> {
        let (machine, mut all) = (self.inspector.machine()?, Attribution::default());
        let Some(thread) = self.thread_in_launch(fault) else { return Ok(all) };
        let code = self.faulting_code(fault);
        let analysis = code.clone().map(|code| self.analysis(fault, code, thread)).transpose()?;
        let (blamed, blamed_pc) = (thread.with_lane(0), self.inspector.thread(thread)?.lane.pc);
        let rest = code.as_ref().map_or(0..0, |code| code.offset..code.function.code.size());
        let is_past = |pc| code.as_ref().is_some_and(|it| rest.contains(&it.function.offset(pc)));
        let mut warps = machine.warps(None)?;
        warps.retain(|warp| {
            let may_have_faulted =
                machine.is_whole_copy() || warp.pc == blamed_pc || is_past(warp.pc);
            warp.first == blamed || (warp.first.grid == blamed.grid && may_have_faulted)
        });
        warps.sort_by_key(|warp| warp.first != blamed);
        all.skipped_warps = warps.len().saturating_sub(max_warps);
        let kinds = [Exception::Assert, Exception::StackOverflow, Exception::InvalidPc];
        let concerns_all = fault.trap().is_some() || kinds.contains(&fault.exception.kind());
        for (done, warp) in warps.iter().take(max_warps).enumerate() {
            self.inspector.show_progress(done, warps.len(), "warps")?;
            let (lanes, is_blamed) = self.lanes_at_fault(fault, warp, code.as_ref())?;
            let may_overflow = is_blamed && fault.exception.kind() == Exception::OutOfRange;
            let past_stack = if may_overflow { self.past_their_stack(&lanes) } else { Vec::new() };
            all.overflowed |= !past_stack.is_empty();
            all.add(match &analysis {
                _ if !past_stack.is_empty() => Attribution::accusing(&past_stack),
                _ if concerns_all => Attribution::accusing(if is_blamed { &lanes } else { &[] }),
                Some(it) if is_blamed || is_past(warp.pc) => it.examine(&lanes, is_blamed),
                None if is_blamed => Attribution::among(&lanes, NO_INSTRUCTION),
                _ => continue,
            });
        }
        Ok(all)
    }

    /// Returns the lanes of a warp that may have had a part in a fault, and whether one surely had.
    pub(crate) fn lanes_at_fault(
        &self,
        fault: &Fault,
        warp: &Warp,
        code: Option<&Code>,
    ) -> Result<(Vec<Lane>, bool)> {
        let machine = self.inspector.machine()?;
        let mut lanes = machine.lanes(warp.first.with_lane(warp.active.trailing_zeros()))?;
        let is_marked = |lane: &Lane| lane.exception == Some(fault.exception.kind());
        let is_reported = fault.thread.is_some_and(|thread| thread.with_lane(0) == warp.first);
        // Every assert is raised from one place, and told apart by its caller.
        let calls = |id| {
            let thread = self.inspector.thread(id).ok()?;
            Some(Vec::from_iter(thread.calls().take(2).map(|call| call.pc)))
        };
        let stands_with_reported = |lane: &Lane| calls(lane.thread) == fault.thread.and_then(calls);
        if let Some(marked) = lanes.iter().copied().find(is_marked) {
            let pc = code.map(|code| code.function.pc(code.offset));
            let is_same = match pc {
                _ if is_reported => true,
                Some(_) => machine.error_pc(marked.thread) == pc,
                None => stands_with_reported(&marked),
            };
            lanes.retain(|lane| is_same && is_marked(lane));
            return Ok((lanes, is_same));
        }
        // A trap marks no lane, and nor does our stop at the entry of `__assert_fail`.
        lanes.retain(|lane| lane.active);
        let reported_lane = || machine.lane(fault.thread?).ok()?;
        let is_at_assert =
            || fault.is_assert() && reported_lane().is_some_and(|lane| lane.exception.is_none());
        let is_blamed = lanes.first().is_some_and(|lane| match fault.trap() {
            Some(trap) => is_reported || (lane.pc.previous() == trap && has_trapped(machine, lane)),
            None => is_at_assert() && stands_with_reported(lane),
        });
        Ok((lanes, is_blamed))
    }

    /// Returns the lanes whose stack has overflowed. Optimised code does not check its stack, so
    /// the GPU reports only a bad local address, but a dump shows where each stack ends.
    fn past_their_stack(&self, lanes: &[Lane]) -> Vec<Lane> {
        let is_called = |lane: &Lane| {
            self.inspector.thread(lane.thread).is_ok_and(|thread| thread.call(1).is_some())
        };
        let Ok(machine) = self.inspector.machine() else { return Vec::new() };
        let is_past = |lane: &Lane| is_called(lane) && machine.has_overflowed_stack(lane.thread);
        lanes.iter().copied().filter(is_past).collect()
    }
}

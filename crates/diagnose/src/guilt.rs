//! Which threads caused a fault. A thread is guilty only on evidence; the rest are suspects.

use crate::address::Inquiry;
use crate::investigator::Investigator;
use warpdbg_agent::log::{Allocation, Journal, Omission};
use warpdbg_control::has_trapped;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_inspect::{PointerArgument, pointer_arguments};
use warpdbg_report::{Culprit, Result};
use warpdbg_target::{Code, Exception, Fault, Lane, Machine, Warp};

/// A live warp takes some hundredths of a second to read. A dump has no such limit.
pub(crate) const MAX_LIVE_WARPS: usize = 64;

#[derive(Default)]
pub(crate) struct Findings {
    /// In order, but for those of the blamed warp, which come first.
    pub culprits: Vec<(ThreadId, Culprit)>,
    pub suspects: Vec<Lane>,
    pub notes: Vec<String>,
    /// What the registers leave open.
    pub doubts: Vec<String>,
    /// A rerun has said whether there may be more culprits.
    pub is_counted: bool,
    /// The bad address came from a stack that has run out.
    pub overflowed: bool,
    /// How many threads were found guilty or innocent.
    pub judged: u64,
    /// How many warps were not, for lack of time.
    pub skipped_warps: usize,
}

impl Findings {
    fn accusing(lanes: &[Lane]) -> Self {
        let culprit = |lane: &Lane| {
            let coordinates = lane.thread.coordinates();
            (
                lane.thread,
                Culprit { coordinates, address: None, partial_address: false, nearest: None },
            )
        };
        Self {
            culprits: lanes.iter().map(culprit).collect(),
            judged: lanes.len() as u64,
            ..Self::default()
        }
    }

    /// At least one of these lanes is guilty, and `why` says why we cannot tell which.
    pub fn among(lanes: &[Lane], why: &str) -> Self {
        if lanes.len() == 1 {
            return Self::accusing(lanes);
        }
        let note = format!(
            "The guilty lanes of the warp that the GPU blames cannot be told: {why}. `explain --memcheck` may tell them."
        );
        Self { suspects: lanes.to_vec(), doubts: vec![note], ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.overflowed |= other.overflowed;
        self.judged += other.judged;
        self.culprits.extend(other.culprits);
        self.suspects.extend(other.suspects);
        for (own, theirs) in [(&mut self.notes, other.notes), (&mut self.doubts, other.doubts)] {
            let new = Vec::from_iter(theirs.into_iter().filter(|note| !own.contains(note)));
            own.extend(new);
        }
    }
}

impl Investigator<'_> {
    /// The thread that focus should go to.
    pub(crate) fn guilty_thread(&self) -> Result<Option<ThreadId>> {
        let Some(fault) = &self.run.fault else { return Ok(None) };
        if self.inspector.target.interpreter().is_some() {
            return Ok(fault.thread);
        }
        // The blamed warp comes first, so the others need no reading.
        let findings = self.findings(fault, 1)?;
        let rerun = if findings.overflowed { None } else { self.fault_rerun() };
        let lead = rerun.and_then(|own| Some(own.ok()?.lead));
        Ok(lead.or(findings.culprits.first().map(|(id, _)| *id)))
    }

    /// An assert's own lies in the driver.
    pub(crate) fn faulting_code(&self, fault: &Fault) -> Option<Code> {
        let machine =
            self.inspector.machine().ok().filter(|_| fault.exception.kind != Exception::Assert)?;
        Code::at(machine, fault.pc.or_else(|| machine.error_pc(fault.thread?))?)
    }

    /// A thread that shows the arguments of the launch that faulted.
    pub(crate) fn witness(&self, fault: &Fault) -> Option<ThreadId> {
        fault.thread.or_else(|| {
            let (function, warps) =
                (self.faulting_code(fault)?.function, self.inspector.warps().ok()?);
            let mut inside =
                warps.iter().filter(|warp| function.offset(warp.pc) < function.code.size());
            let first = inside.next()?.active_lanes().next()?.thread;
            // Another launch of the same kernel would have other arguments.
            inside.all(|warp| warp.first.grid == first.grid).then_some(first)
        })
    }

    pub(crate) fn pointers_of(&self, thread: ThreadId) -> Result<Vec<PointerArgument>> {
        let mut pointers = pointer_arguments(&self.inspector.thread(thread)?);
        pointers.extend(self.state.evidence.borrow().calls.allocations());
        pointers
            .extend(self.inspector.log().iter().flat_map(|log| super::launch::allocations(log)));
        Ok(pointers)
    }

    pub(crate) fn inquiry<'a>(
        &'a self,
        fault: &Fault,
        code: &'a Code,
        pointers: &'a [PointerArgument],
    ) -> Result<Inquiry<'a>> {
        let (machine, exception) = (self.inspector.machine()?, fault.exception.kind);
        let log = self.inspector.log();
        let journal = log.as_ref().map(|log| &log.journal);
        let is_whole = |journal: &&Journal| {
            !journal.process.is_incomplete && !journal.omissions.contains(&Omission::Memory)
        };
        let allocations = journal.filter(is_whole).map(|journal| {
            journal.live.values().chain(&journal.freed).map(Allocation::bytes).collect()
        });
        let live = journal.iter().flat_map(|journal| journal.live.values());
        let pinned = live.filter(|found| found.is_on_host).map(Allocation::bytes).collect();
        Ok(Inquiry {
            machine,
            exception,
            code,
            pointers,
            allocations,
            pinned,
            probed: Default::default(),
        })
    }

    pub(crate) fn findings(&self, fault: &Fault, most_warps: usize) -> Result<Findings> {
        let (machine, mut all) = (self.inspector.machine()?, Findings::default());
        let Some(witness) = self.witness(fault) else { return Ok(all) };
        let (code, pointers) = (self.faulting_code(fault), self.pointers_of(witness)?);
        let inquiry = code.as_ref().map(|code| self.inquiry(fault, code, &pointers)).transpose()?;
        let (own, own_pc) = (witness.with_lane(0), self.inspector.thread(witness)?.lane.pc);
        let is_past = |pc: Pc| {
            code.as_ref().is_some_and(|code| {
                (code.offset..code.function.code.size()).contains(&code.function.offset(pc))
            })
        };
        let mut warps = machine.warps(None)?;
        warps.retain(|warp| {
            let may_have_faulted = machine.is_whole_copy() || warp.pc == own_pc || is_past(warp.pc);
            warp.first == own || (warp.first.grid == own.grid && may_have_faulted)
        });
        warps.sort_by_key(|warp| warp.first != own);
        all.skipped_warps = warps.len().saturating_sub(most_warps);
        for (done, warp) in warps.iter().take(most_warps).enumerate() {
            self.inspector.show_progress(done, warps.len(), "warps")?;
            let (lanes, is_blamed) = self.lanes_at_fault(fault, warp, code.as_ref())?;
            let past_stack = match fault.exception.kind {
                Exception::OutOfRange if is_blamed => self.past_their_stack(&lanes),
                _ => Vec::new(),
            };
            let concerns_all = fault.trap().is_some()
                || matches!(
                    fault.exception.kind,
                    Exception::Assert | Exception::StackOverflow | Exception::InvalidPc
                );
            all.add(match &inquiry {
                _ if !past_stack.is_empty() => {
                    Findings { overflowed: true, ..Findings::accusing(&past_stack) }
                }
                _ if concerns_all => Findings::accusing(if is_blamed { &lanes } else { &[] }),
                Some(inquiry) if is_blamed || is_past(warp.pc) => {
                    inquiry.examine(&lanes, is_blamed)
                }
                None if is_blamed => {
                    Findings::among(&lanes, "the GPU did not record the instruction")
                }
                _ => Findings::default(),
            });
        }
        Ok(all)
    }

    /// The lanes of a warp that may have had a part in the fault, and whether one surely had.
    pub(crate) fn lanes_at_fault(
        &self,
        fault: &Fault,
        warp: &Warp,
        code: Option<&Code>,
    ) -> Result<(Vec<Lane>, bool)> {
        let machine = self.inspector.machine()?;
        let mut lanes = machine.lanes(warp.first.with_lane(warp.active.trailing_zeros()))?;
        let is_marked = |lane: &Lane| lane.exception == Some(fault.exception.kind);
        let is_reported = fault.thread.is_some_and(|thread| thread.with_lane(0) == warp.first);
        // Every assert is raised from one place, and told apart by its caller.
        let stands_with_reported = |lane: &Lane| {
            let calls = |id| {
                Some(
                    self.inspector
                        .thread(id)
                        .ok()?
                        .calls()
                        .take(2)
                        .map(|call| call.pc)
                        .collect::<Vec<_>>(),
                )
            };
            calls(lane.thread) == fault.thread.and_then(calls)
        };
        if let Some(marked) = lanes.iter().copied().find(is_marked) {
            let is_same = is_reported
                || match code {
                    Some(code) => {
                        machine.error_pc(marked.thread) == Some(code.function.pc(code.offset))
                    }
                    None => stands_with_reported(&marked),
                };
            lanes.retain(|lane| is_same && is_marked(lane));
            return Ok((lanes, is_same));
        }
        // A trap marks no lane, and nor does our stop at the entry of `__assert_fail`.
        lanes.retain(|lane| lane.active);
        let is_blamed = lanes.first().is_some_and(|lane| match fault.trap() {
            Some(trap) => is_reported || (lane.pc.previous() == trap && has_trapped(machine, lane)),
            None => {
                let is_at_entry = || {
                    fault
                        .thread
                        .and_then(|id| machine.lane(id).ok()?)
                        .is_some_and(|own| own.exception.is_none())
                };
                fault.exception.kind == Exception::Assert
                    && is_at_entry()
                    && stands_with_reported(lane)
            }
        });
        Ok((lanes, is_blamed))
    }

    /// Optimised code does not check its stack, so the GPU reports only a bad local address. A dump
    /// shows where each stack ends.
    fn past_their_stack(&self, lanes: &[Lane]) -> Vec<Lane> {
        let is_called = |lane: &Lane| {
            self.inspector.thread(lane.thread).is_ok_and(|thread| thread.call(1).is_some())
        };
        let Ok(machine) = self.inspector.machine() else { return Vec::new() };
        lanes
            .iter()
            .copied()
            .filter(|lane| is_called(lane) && machine.has_overflowed_stack(lane.thread))
            .collect()
    }
}

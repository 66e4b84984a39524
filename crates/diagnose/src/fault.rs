//! A GPU exception: the instruction, its line, and the guilty threads.

use crate::attribution::{Attribution, MAX_LIVE_WARPS};
use crate::fault_report::{FaultReport, add_values};
use crate::investigator::Investigator;
use itertools::Itertools;
use tracing::debug;
use warpdbg_cuda::{Dim3, Space, ThreadId};
use warpdbg_inspect::{Thread, group_by_line, pointer_arguments, sites_at};
use warpdbg_report::{
    Cause, Diagnosis, Group, Note, RerunVerdict, Result, Site, Uncounted, plural,
};
use warpdbg_target::{Code, Exception, Fault};

impl Investigator<'_> {
    /// Explains a GPU's exception.
    ///
    /// The guilty threads are first worked out from the registers. If a rerun of the block agrees
    /// with the GPU, it corrects them and adds the origin of the address. If it is refused, a note
    /// says why, and the answer rests on the registers alone.
    pub(crate) fn explain_fault(&self, fault: &Fault) -> Result<Diagnosis> {
        let machine = self.inspector.machine()?;
        let max_warps = if machine.is_whole_copy() { usize::MAX } else { MAX_LIVE_WARPS };
        let (mut blame, exact) = (self.attribute(fault, max_warps)?, self.faulting_code(fault));
        let rerun = if blame.overflowed { None } else { self.fault_rerun() };
        let origin = rerun.iter().flatten().find_map(|it| it.correct(self.inspector, &mut blame));
        let guilty = blame.culprits.first().map(|(id, _)| *id);
        let thread = guilty.or(self.thread_in_launch(fault)).map(|id| self.inspector.thread(id));
        let thread = thread.transpose()?;
        // A thread that only ran the same kernel says nothing of the way to the fault.
        let involved = thread.as_ref().filter(|_| guilty.or(fault.thread).is_some());
        let code = exact.clone().or_else(|| involved?.call(0)?.code.clone());
        let (frames, has_code) = (backtrace(code.as_ref(), involved), code.is_some());
        let kernel = thread.as_ref().and_then(|thread| thread.kernel());
        let kernel = kernel.or(code.as_ref().filter(|code| code.function.is_kernel));
        let kernel = kernel.map(|code| code.function.name.to_string());
        let (cause, title) = cause_and_title(fault, &blame, code.as_ref());
        let report = FaultReport { cause, title, kernel, frames, has_code };
        let mut report = report.assemble(|site| self.inspector.line_text(site));

        let notes = &mut report.notes;
        notes.extend(blame.doubts.iter().chain(&blame.remarks).unique().cloned().map(Note::Access));
        notes.append(&mut blame.rerun_notes);
        let uncounted = thread.as_ref().and_then(|thread| uncounted(&blame, thread.lane.thread));
        notes.extend(uncounted.map(Note::MoreMayBeGuilty));
        if fault.thread.is_none() {
            notes.push(Note::WarpHasExited);
        } else if exact.is_none() && !matches!(cause, Cause::Assert | Cause::StackOverflow) {
            notes.push(Note::InexactLine);
        }
        notes.extend((has_code && report.line.is_none()).then_some(Note::NoLineInformation));
        notes.extend(thread.iter().flat_map(|thread| match fault.exception.kind() {
            _ if cause == Cause::StackOverflow => vec![Note::CallDepth(thread.calls().count())],
            Exception::IllegalAddress => stray_pointers(thread),
            Exception::OutOfRange | Exception::Other => Vec::from_iter(exited_neighbours(thread)),
            _ => Vec::new(),
        }));
        blame.suspects.sort_by_key(|lane| lane.thread.order());
        // The suspects are shown at the fault, wherever they stand now.
        if let Some(code) = &code {
            blame.suspects.iter_mut().for_each(|lane| lane.pc = code.function.pc(code.offset));
        }
        let suspects = group_by_line(machine, &blame.suspects).into_iter();
        report.groups = suspects.map(|group| Group { waiting: None, ..group }).collect();
        let exact = exact.filter(|_| fault.trap().is_none());
        report.instruction = exact.and_then(|code| self.instruction_text(&code));
        report.culprits = blame.culprits.into_iter().map(|(_, culprit)| culprit).collect();
        thread.iter().for_each(|thread| add_values(&mut report, thread, guilty.is_some()));
        origin.into_iter().for_each(|origin| report.set_origin(origin));
        match rerun {
            Some(Ok(agreed)) => agreed.complete(self.inspector, &mut report),
            Some(Err(refusal)) => {
                report.notes.push(Note::RerunRefused(refusal.clone()));
                report.rerun = Some(RerunVerdict { agrees: false, reason: Some(refusal) });
            }
            None => {}
        }
        Ok(report)
    }

    /// Returns nvdisasm's text of an instruction, if that is installed, and describes its accesses.
    fn instruction_text(&self, code: &Code) -> Option<String> {
        let accesses = code.function.code.at(code.offset)?.accesses();
        let access = accesses.iter().map(ToString::to_string);
        let listing =
            self.inspector.listing(code).inspect_err(|error| debug!(%error, "no listing"));
        let text = listing.ok().and_then(|listing| listing.get(&code.offset).cloned());
        let parts: Vec<_> = text.into_iter().chain(access).collect();
        (!parts.is_empty())
            .then(|| format!("{}+{:#x}: {}", code.function.name, code.offset, parts.join(", a ")))
    }
}

/// Returns the lines of the faulting code, and then the thread's callers of that function.
fn backtrace(code: Option<&Code>, thread: Option<&Thread<'_>>) -> Vec<Site> {
    let mut frames = code.map_or(Vec::new(), |code| sites_at(&code.function, code.offset));
    if let Some(thread) = thread {
        let is_faulting =
            |call: &Code| code.is_some_and(|code| code.function.start == call.function.start);
        let depth = thread.calls().position(|call| call.code.as_ref().is_some_and(is_faulting));
        let callers = thread.frames().filter(|frame| frame.depth > depth.unwrap_or(0));
        frames.extend(callers.map(|frame| frame.site()));
    }
    frames
}

/// Returns why the culprits are likely to be only some of the guilty threads, if they are.
fn uncounted(blame: &Attribution, thread: ThreadId) -> Option<Uncounted> {
    let launched = thread.grid.blocks.volume().saturating_mul(thread.grid.threads.volume());
    let (guilty, unseen) = (blame.culprits.len(), launched.saturating_sub(blame.judged));
    match blame.skipped_warps as u64 {
        _ if guilty == 0 || blame.is_counted => None,
        skipped @ 1.. => Some(Uncounted::Skipped { warps: plural(skipped, "other warp") }),
        _ if !blame.suspects.is_empty() => Some(Uncounted::Suspects),
        _ if guilty > 1 && unseen > 0 => {
            Some(Uncounted::Unseen { threads: plural(unseen, "other thread") })
        }
        _ => None,
    }
}

/// Names the pointer arguments at which the GPU has no memory, if any memory can be read.
fn stray_pointers(thread: &Thread<'_>) -> Vec<Note> {
    let (machine, pointers) = (thread.machine, pointer_arguments(thread).0);
    // A pointer to the end of a buffer points just past it.
    let is_mapped = |address: u64| {
        [address, address - 1].iter().any(|&at| thread.memory(Space::Global, at, 1).is_ok())
    };
    let can_tell = machine.has_global_memory(0..=u64::MAX) == Some(true)
        || pointers.iter().any(|p| is_mapped(p.address));
    let stray = pointers.into_iter().filter(|pointer| can_tell && !is_mapped(pointer.address));
    stray.map(|pointer| Note::NoMemoryAt { pointer: pointer.name }).collect()
}

/// Returns a fault's cause and the first words of its summary, which mend two misleading reports.
fn cause_and_title(fault: &Fault, blame: &Attribution, code: Option<&Code>) -> (Cause, String) {
    // With -G, each prologue checks the stack and traps.
    let is_prologue = |Code { function, offset, .. }: &Code| {
        function.has_variables() && *offset < function.body_start() && function.has_lines()
    };
    let has_address = blame.culprits.iter().any(|(_, culprit)| culprit.address.is_some());
    if blame.overflowed || (fault.trap().is_some() && code.is_some_and(is_prologue)) {
        (Cause::StackOverflow, Exception::StackOverflow.to_string())
    } else if fault.exception.kind() == Exception::IllegalInstruction && has_address {
        (Cause::IllegalAddress, "Illegal address (reported as an illegal instruction)".into())
    } else {
        (fault.exception.cause(), fault.exception.to_string())
    }
}

/// Names the blocks of a thread's cluster that have exited. A cluster's blocks start together,
/// so one that is missing cannot be waiting to start.
fn exited_neighbours(thread: &Thread<'_>) -> Option<Note> {
    let (machine, thread) = (thread.machine, thread.lane.thread);
    let size = machine.cluster_size(thread).filter(|size| size.volume() <= 64)?;
    let first = |axis: usize| thread.block.0[axis] / size.0[axis] * size.0[axis];
    let member =
        |rank| Dim3([0, 1, 2].map(|axis| first(axis).saturating_add(size.unravel(rank).0[axis])));
    let has_exited = |block: &Dim3| {
        let warps = machine.warps(Some(*block));
        warps.is_ok_and(|warps| warps.iter().all(|warp| warp.first.grid != thread.grid))
    };
    let exited = (0..size.volume()).map(member).filter(has_exited).join(" and block ");
    (!exited.is_empty()).then_some(Note::ClusterMemberExited { block: thread.block, exited })
}

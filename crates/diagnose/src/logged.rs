//! What a process's log says went wrong, where no debugger saw a fault.

use crate::launch::{stray_launches, use_after_free};
use itertools::{Itertools, izip};
use warpdbg_agent::log::{Failure, Omission, RefusedLaunch, Subject};
use warpdbg_report::{ApiFailure, CallError, Cause, Diagnosis, FailedCall, Note, plural};
use warpdbg_source::names;
use warpdbg_target::{Log, is_cuda_call};

pub(crate) const SHOWN_NOTES: usize = 4;

/// The runtime's names for the errors that programs meet most, by the driver's code.
const RUNTIME_ERRORS: [(u32, &str); 8] = [
    (1, "cudaErrorInvalidValue"),
    (2, "cudaErrorMemoryAllocation"),
    (100, "cudaErrorNoDevice"),
    (101, "cudaErrorInvalidDevice"),
    (209, "cudaErrorNoKernelImageForDevice"),
    (400, "cudaErrorInvalidResourceHandle"),
    (701, "cudaErrorLaunchOutOfResources"),
    (720, "cudaErrorCooperativeLaunchTooLarge"),
];

/// Returns the function of the runtime's that the program has called on a stack, if there is one.
pub(crate) fn runtime_function(log: &Log, stack: u64) -> Option<String> {
    let called = log.native_frames(stack).map(|site| names::last_word(&site.function).to_owned());
    let outermost =
        called.skip_while(|name| !is_cuda_call(name)).take_while(|name| is_cuda_call(name)).last();
    outermost?.trim_start_matches('_').split('_').next().map(str::to_owned)
}

/// Describes a failed call, by the runtime's names if the program called the runtime.
fn api_failure(log: &Log, failure: &Failure) -> ApiFailure {
    let call = runtime_function(log, failure.stack);
    let error = RUNTIME_ERRORS.iter().find(|(code, _)| call.is_some() && *code == failure.code);
    ApiFailure {
        call: call.unwrap_or_else(|| failure.call.clone()),
        error: CallError::Returned(error.map_or(&*failure.error, |(_, name)| name).to_owned()),
        description: failure.description.clone(),
    }
}

/// Returns the limit that a refused launch has broken, if that can be told.
fn broken_limit(refused: &RefusedLaunch) -> Option<Note> {
    let (launch, registers) = (&refused.launch, refused.kernel_registers);
    let threads = launch.block.iter().fold(1_u64, |all, &side| all.saturating_mul(side.into()));
    let exceeds = |value: u64, limit: u32| limit > 0 && value > limit.into();
    let bad_side = |shape, sides: [u32; 3], limits: [u32; 3]| {
        let is_bad =
            |&(_, size, limit): &(char, u32, u32)| size == 0 || exceeds(size.into(), limit);
        let (axis, size, limit) = izip!(['x', 'y', 'z'], sides, limits).find(is_bad)?;
        Some(Note::BadDimension { shape, axis, size, limit })
    };
    let bad_block = bad_side("block", launch.block, refused.max_block);
    let (needed, fitting) = (threads.saturating_mul(registers.into()), refused.kernel_max_threads);
    Some(if exceeds(threads, refused.max_threads) {
        Note::TooManyThreads { threads, limit: refused.max_threads }
    } else if let Some(note) = bad_block.or(bad_side("grid", launch.grid, refused.max_grid)) {
        note
    } else if exceeds(needed, refused.max_registers) {
        Note::TooManyRegisters { registers, threads, needed, limit: refused.max_registers, fitting }
    } else if exceeds(threads, fitting) {
        Note::TooManyThreadsForKernel { threads, limit: fitting, registers }
    } else {
        let (bytes, limit) = (launch.shared_bytes, refused.kernel_max_shared_bytes);
        exceeds(bytes.into(), limit).then_some(Note::TooMuchSharedMemory { bytes, limit })?
    })
}

/// Explains a failed call, with the limit that it broke or the memory that was held.
pub(crate) fn explain_failure(log: &Log, failure: &Failure) -> Diagnosis {
    let (mut report, mut symbol) = (Diagnosis::new(Cause::ApiError, ""), None);
    // Only our own runtime logs the runtime's functions. The agent logs the driver's.
    let detail = if is_cuda_call(&failure.call) { Note::RuntimeSays } else { Note::DriverSays };
    report.notes.extend(failure.details.iter().dedup().cloned().map(detail));
    match &failure.subject {
        Some(Subject::Launch(refused)) => {
            symbol = Some(log.symbol(&refused.launch));
            report.notes.splice(..0, broken_limit(refused));
        }
        Some(Subject::Memory(shortage)) => {
            let held = shortage.held.iter().map(|it| (log.caller(it.stack), it.count, it.bytes));
            report.allocations = crate::api::by_site(held);
            report.notes.push(Note::RequestedBytes(shortage.wanted_bytes));
        }
        _ => {}
    }
    report.api = Some(api_failure(log, failure));
    (report.kernel, report.frames) =
        (symbol.map(names::short_name), log.callers(failure.stack, symbol));
    report.summary.extend(failed_call(&report).map(|call| call.to_string()));
    report
}

/// Returns whether the program never went on to do what a call had failed to do.
pub(crate) fn was_left_undone(log: &Log, failure: &Failure, has_failed: bool) -> bool {
    let has_launched = log.journal.launches.iter().any(|launch| launch.clock > failure.clock);
    let has_allocated = log.journal.process.last_allocation >= failure.clock;
    match &failure.subject {
        Some(Subject::Launch(_)) => log.journal.is_launch_left_undone(failure),
        Some(Subject::Memory(_)) => !has_allocated && (has_failed || !has_launched),
        _ => has_failed && !has_launched && !has_allocated,
    }
}

/// Explains a kernel's fault that only the program was told of. No thread or line is known.
pub(crate) fn unseen_fault(log: &Log) -> Option<Diagnosis> {
    let failure = log.journal.failures.iter().find(|failure| failure.is_kernel_fault())?;
    let suspects = Vec::from_iter(log.unfinished().filter(|launch| launch.clock < failure.clock));
    let mut notes = vec![Note::LearntOfFault { at: log.caller(failure.stack).location() }];
    let shown = suspects.iter().rev().take(SHOWN_NOTES);
    notes.extend(shown.map(|launch| Note::UnfinishedLaunch(log.describe(launch))));
    notes.extend(more(suspects.len(), "such launch"));
    let (error, process) = (&failure.error, log.process());
    let summary = format!(
        "A kernel faulted ({error}) in {process}, and neither a debugger nor a dump shows where."
    );
    Some(Diagnosis { notes, ..Diagnosis::new(Cause::Exception, summary) })
}

/// Says how many of `total` things go beyond those that are shown.
fn more(total: usize, noun: &str) -> Option<Note> {
    let count = total.checked_sub(SHOWN_NOTES).filter(|&count| count > 0)?;
    Some(Note::NotShown { count, total: plural(total as u64, noun) })
}

/// Explains the call or the pointer that spoilt the run, if there is one. `has_failed` says that
/// the run has ended badly in any case.
pub(crate) fn cause(log: &Log, has_failed: bool) -> Option<Diagnosis> {
    let undone =
        || log.journal.failures.iter().filter(|failure| was_left_undone(log, failure, has_failed));
    // One failed call drags others after it, and a plain one may only have been a question.
    let failure = undone().find(|failure| failure.subject.is_some()).or(undone().next_back());

    failure.map(|failure| explain_failure(log, failure)).or_else(|| use_after_free(log))
}

/// Returns the failed call that a diagnosis is about, with the location of its caller.
pub(crate) fn failed_call(report: &Diagnosis) -> Option<FailedCall> {
    let at = report.frames.first().cloned().unwrap_or_default().location();
    Some(FailedCall { failure: report.api.clone()?, at })
}

/// Returns what went wrong without ending the run, and what the log lacks.
pub(crate) fn notes(log: &Log) -> Vec<Note> {
    let mut failures = log.journal.failures.iter().filter(|it| !it.is_kernel_fault()).collect_vec();
    failures.dedup_by_key(|failure| (failure.stack, failure.code));
    let latest = failures.iter().rev().take(SHOWN_NOTES);
    let calls = latest.filter_map(|failure| failed_call(&explain_failure(log, failure)));
    let mut notes = calls.dedup().map(Note::Survived).collect_vec();
    notes.extend(more(failures.len(), "failed call"));
    let strays = stray_launches(log).take(SHOWN_NOTES);
    notes.extend(
        strays.map(|(launch, pointer)| Note::StrayPointer { kernel: launch.kernel, pointer }),
    );
    let lacks_arguments = log.journal.omissions.contains(&Omission::Arguments);
    notes.extend(lacks_arguments.then_some(Note::ArgumentsNotLogged));
    notes.extend(log.journal.process.is_incomplete.then_some(Note::IncompleteLog));
    notes
}

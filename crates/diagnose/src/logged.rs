//! What a process's log says went wrong, where no debugger saw a fault.

use crate::launch::stray_launches;
use warpdbg_agent::log::{Failure, Omission, RefusedLaunch, Shortage, Subject};
use warpdbg_report::{Allocation, ApiFailure, Cause, Diagnosis, plural};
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

/// In the runtime's words, if the program called that.
fn api_failure(log: &Log, failure: &Failure) -> ApiFailure {
    let called =
        log.native_frames(failure.stack).map(|site| names::last_word(&site.function).to_owned());
    let outermost =
        called.skip_while(|name| !is_cuda_call(name)).take_while(|name| is_cuda_call(name)).last();
    let call = outermost.as_ref().and_then(|name| name.trim_start_matches('_').split('_').next());
    let error = RUNTIME_ERRORS.iter().find(|(code, _)| call.is_some() && *code == failure.code);
    ApiFailure {
        call: call.unwrap_or(&failure.call).to_owned(),
        error: error.map_or(&*failure.error, |(_, name)| name).to_owned(),
        description: failure.description.clone(),
    }
}

/// The limit that the launch broke, if we can tell.
fn broken_limit(refused: &RefusedLaunch) -> Option<String> {
    let RefusedLaunch { launch, kernel_registers: registers, .. } = refused;
    let threads = launch.block.iter().fold(1_u64, |all, &side| all.saturating_mul(side.into()));
    let exceeds = |value: u64, limit: u32| limit > 0 && value > limit.into();
    let side = |what: &str, sides: [u32; 3], limits: [u32; 3]| {
        let axis =
            (0..3).find(|&axis| sides[axis] == 0 || exceeds(sides[axis].into(), limits[axis]))?;
        let (name, size, limit) = (["x", "y", "z"][axis], sides[axis], limits[axis]);
        Some(format!("The {what}'s {name} is {size}, and must be from 1 to {limit}."))
    };
    let needed = threads.saturating_mul((*registers).into());
    if exceeds(threads, refused.max_threads) {
        return Some(format!(
            "The block has {threads} threads, and the GPU allows {}.",
            refused.max_threads
        ));
    }
    let shape = side("block", launch.block, refused.max_block).or(side(
        "grid",
        launch.grid,
        refused.max_grid,
    ));
    shape.or(match () {
        _ if exceeds(needed, refused.max_registers) => Some(format!(
            "The block needs {registers} registers × {threads} threads = {needed}, and the GPU allows {}. At most {} threads fit.",
            refused.max_registers, refused.kernel_max_threads
        )),
        _ if exceeds(threads, refused.kernel_max_threads) => Some(format!(
            "The block has {threads} threads, and this kernel allows {}, by its launch bounds or its {registers} registers.",
            refused.kernel_max_threads
        )),
        _ if exceeds(launch.shared_bytes.into(), refused.kernel_max_shared_bytes) => Some(format!(
            "The launch asks for {} bytes of shared memory, and this kernel allows {}. cudaFuncAttributeMaxDynamicSharedMemorySize raises that.",
            launch.shared_bytes, refused.kernel_max_shared_bytes
        )),
        _ => None,
    })
}

fn by_line(log: &Log, shortage: &Shortage) -> Vec<Allocation> {
    let held = shortage.held.iter();
    super::api::by_site(held.map(|held| Allocation {
        site: log.caller(held.stack),
        count: held.count,
        bytes: held.bytes,
    }))
}

pub(crate) fn explain_failure(log: &Log, failure: &Failure) -> Diagnosis {
    let api = api_failure(log, failure);
    let mut notes: Vec<_> =
        failure.details.iter().map(|detail| format!("The driver says: {detail}")).collect();
    notes.dedup();
    let (mut symbol, mut allocations) = (None, Vec::new());
    match &failure.subject {
        Some(Subject::Launch(refused)) => {
            symbol = Some(log.symbol(&refused.launch));
            notes.splice(..0, broken_limit(refused));
        }
        Some(Subject::Memory(shortage)) => {
            allocations = by_line(log, shortage);
            notes.push(format!("The call asked for {} bytes.", shortage.wanted_bytes));
        }
        _ => {}
    }
    let frames = log.callers(failure.stack, symbol);
    Diagnosis {
        cause: Cause::ApiError,
        summary: super::api::summary(&api, &frames.first().cloned().unwrap_or_default()),
        kernel: symbol.map(names::short_name),
        frames,
        api: Some(api),
        allocations,
        notes,
        ..Diagnosis::default()
    }
}

/// Whether the program did not go on to do what the call had failed to.
pub(crate) fn was_left_undone(log: &Log, failure: &Failure, has_failed: bool) -> bool {
    let later = log.journal.launches.iter().filter(|launch| launch.clock > failure.clock);
    match &failure.subject {
        Some(Subject::Launch(_)) => log.journal.is_launch_left_undone(failure),
        Some(Subject::Memory(_)) => {
            log.journal.process.last_allocation < failure.clock
                && (has_failed || later.count() == 0)
        }
        _ => {
            has_failed && later.count() == 0 && log.journal.process.last_allocation < failure.clock
        }
    }
}

/// A kernel's fault that the program was told of. No thread or line is known.
pub(crate) fn unseen_fault(log: &Log) -> Option<Diagnosis> {
    let failure = log.journal.failures.iter().find(|failure| failure.is_kernel_fault())?;
    let suspects = Vec::from_iter(log.unfinished().filter(|launch| launch.clock < failure.clock));
    let mut notes =
        vec![format!("The program learnt of it at {}.", log.caller(failure.stack).location())];
    let shown = suspects.iter().rev().take(SHOWN_NOTES);
    notes.extend(
        shown.map(|launch| format!("Not known to have finished: {}.", log.describe(launch))),
    );
    notes.extend(more(suspects.len(), "such launch"));
    Some(Diagnosis {
        cause: Cause::Exception,
        summary: format!(
            "A kernel faulted ({}) in {}, and neither a debugger nor a dump shows where.",
            failure.error,
            log.process()
        ),
        notes,
        ..Diagnosis::default()
    })
}

fn more(count: usize, what: &str) -> Option<String> {
    let left = count.checked_sub(SHOWN_NOTES).filter(|&left| left > 0)?;
    Some(format!("Not shown: {left} more of {}.", plural(count as u64, what)))
}

/// The call or the pointer that spoilt the run, if there is one. `has_failed` says that the run
/// has ended badly in any case.
pub(crate) fn cause(log: &Log, has_failed: bool) -> Option<Diagnosis> {
    let undone =
        || log.journal.failures.iter().filter(|failure| was_left_undone(log, failure, has_failed));
    // One failed call drags others after it, and a plain one may only have been a question.
    let failure = undone().find(|failure| failure.subject.is_some()).or(undone().next_back());
    let freed = || stray_launches(log).find(|found| found.cause != Cause::None);
    failure.map(|failure| explain_failure(log, failure)).or_else(freed)
}

pub(crate) fn survived(failure: &Diagnosis) -> String {
    format!("The program went on after this: {}", failure.summary)
}

/// What went wrong without ending the run, and what the log lacks.
pub(crate) fn notes(log: &Log) -> Vec<String> {
    let mut failures: Vec<_> =
        log.journal.failures.iter().filter(|f| !f.is_kernel_fault()).collect();
    failures.dedup_by_key(|failure| (failure.stack, failure.code));
    let latest = failures.iter().rev().take(SHOWN_NOTES);
    let mut notes: Vec<_> =
        latest.map(|failure| survived(&explain_failure(log, failure))).collect();
    notes.dedup();
    notes.extend(more(failures.len(), "failed call"));
    notes.extend(stray_launches(log).take(SHOWN_NOTES).map(|found| found.summary));
    let no_arguments = "The driver is older than CUDA 12.4, so no launch's pointers were judged.";
    notes.extend(
        log.journal.omissions.contains(&Omission::Arguments).then(|| no_arguments.to_owned()),
    );
    let gap = "The agent could not write its log to the end, so later calls were not watched.";
    notes.extend(log.journal.process.is_incomplete.then(|| gap.to_owned()));
    notes
}

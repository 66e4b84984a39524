//! Says how much of a program the GPU has checked, and why it has left out the rest.

use super::examined::describe;
use super::findings::POOL_NOTE;
use super::{LISTED_LAUNCHES, count_launch};
use itertools::Itertools;
use warpdbg_instrument::Suspicion;
use warpdbg_monitor::{KernelReport, ListedLaunch, Omission, ProcessReport};
use warpdbg_report::{CheckReport, CheckedLaunch, UncheckedReason, plural};
use warpdbg_source::names;
use warpdbg_target::Log;

/// Returns what a kernel does that makes the GPU suspect it.
fn deed(suspicion: Suspicion) -> &'static str {
    match suspicion {
        Suspicion::UnknownMemory | Suspicion::BadAccess => {
            "uses memory whose bounds are not known, such as a block from malloc"
        }
        Suspicion::Unset => "reads memory that nothing has set",
        Suspicion::OtherBlock => "uses a word that another block uses",
        Suspicion::OtherThread => "uses a word that another thread of its block uses",
        Suspicion::Nan => "stores a NaN",
        Suspicion::Infinity => "stores an infinity",
    }
}

pub(super) fn report_omission(omission: &Omission, kernel: &str, report: &mut CheckReport) {
    use UncheckedReason::*;
    let (reason, summary) = match omission {
        Omission::Library => {
            (Library, format!("{kernel} is a library's, and is not checked inside."))
        }
        Omission::NoPtx => (
            NoPtx,
            format!(
                "{kernel} has no PTX for the code that the GPU runs, and is not checked inside. Build it with -lineinfo or -arch=sm_XX."
            ),
        ),
        Omission::NotRewritten(why) => {
            (NotRewritten, format!("{kernel} has run without checks, since it {why}."))
        }
        Omission::NotRerun => (NoRerun, format!("The CPU cannot run the blocks of {kernel}.")),
        Omission::Overlap => (
            Overlap,
            format!(
                "{kernel} has run without checks while earlier work may have been waiting for it."
            ),
        ),
        Omission::NoShadow => (
            TooLarge,
            format!(
                "The GPU has no room to check {kernel} for races between blocks, or for unset memory."
            ),
        ),
        Omission::Pool => (PoolBounds, POOL_NOTE.to_owned()),
        Omission::ChildRaces => (
            NotFollowed,
            format!(
                "The kernels that {kernel} launches are checked one at a time after it. Races among them, or with {kernel}, are not looked for."
            ),
        ),
        Omission::TooManyChildren(limit) => (
            NotFollowed,
            format!(
                "One launch of {kernel} makes more launches than the {limit} that can be pending. The check has made them all, but without it the rest can fail unseen. Raise cudaLimitDevRuntimePendingLaunchCount."
            ),
        ),
        Omission::RefusedChild(error) => (
            NotFollowed,
            format!("A kernel has asked for a launch of {kernel} that cannot be made: {error}."),
        ),
        Omission::Unfollowed(site) => {
            let at = site.location();
            (
                NotFollowed,
                format!(
                    "The GPU's checks do not follow the bulk copy or the tile at {at}, so only some blocks of {kernel} are checked there."
                ),
            )
        }
        Omission::Unjudged(it @ (Suspicion::UnknownMemory | Suspicion::BadAccess), site) => {
            (UnknownBounds, format!("At {}, {kernel} {}.", site.location(), deed(*it)))
        }
        Omission::Unjudged(suspicion, site) => {
            let (at, deed) = (site.location(), deed(*suspicion));
            (
                Unjudged,
                format!("At {at}, {kernel} {deed}. Whether that does harm could not be told."),
            )
        }
        Omission::Sampled(suspicion, site) => {
            let (at, deed) = (site.location(), deed(*suspicion));
            return report.note(format!(
                "Let pass: at {at}, {kernel} {deed}. That does no harm in the first block that does it, and the others are not judged."
            ));
        }
    };
    report.leave_out(reason, Some(kernel), summary);
}

/// Lists the checked launches in their order if they are few, and else adds up each kernel's.
fn report_launches(kernels: &[(String, &KernelReport)], report: &mut CheckReport) {
    let whole = |kernel: &str, blocks, launch, count| CheckedLaunch {
        kernel: kernel.to_owned(),
        launch,
        blocks,
        checked_blocks: blocks,
        count,
    };
    if kernels.iter().map(|(_, it)| it.checked.launches).sum::<u64>() > LISTED_LAUNCHES as u64 {
        let checked = kernels.iter().filter(|(_, it)| it.checked.launches > 0);
        return report
            .launches
            .extend(checked.map(|(name, it)| {
                whole(name, it.checked.blocks, None, Some(it.checked.launches))
            }));
    }
    let listed =
        kernels.iter().flat_map(|(name, it)| it.listed.iter().map(move |launch| (launch, name)));
    for (ListedLaunch { number, blocks, .. }, name) in listed.sorted_by_key(|(it, _)| it.clock) {
        count_launch(report, whole(name, *blocks, Some(*number), None));
    }
}

fn report_kernel(name: &str, kernel: &KernelReport, report: &mut CheckReport) {
    let KernelReport { kinds, examined_kinds, .. } = kernel;
    report.has_optimised_code |= kernel.is_optimised;
    if kernel.checked.launches > 0 && !kernel.can_store {
        report.note(format!("{name} stores nothing to global memory in this launch."));
    }
    if examined_kinds < kinds {
        let summary = format!(
            "The blocks of {name} use shared memory in at least {kinds} ways, and {examined_kinds} of those are checked for races."
        );
        report.leave_out(UncheckedReason::TooManyKinds, Some(name), summary);
    }
    kernel.omissions.iter().for_each(|omission| report_omission(omission, name, report));
}

pub(super) fn report(process: &ProcessReport, stacks: &Log, report: &mut CheckReport) {
    let kernels = Vec::from_iter(
        process.kernels.iter().map(|(symbol, kernel)| (names::short_name(symbol), kernel)),
    );
    report_launches(&kernels, report);
    kernels.iter().for_each(|(name, kernel)| report_kernel(name, kernel, report));
    let libraries = kernels.iter().filter(|(_, it)| it.omissions.contains(&Omission::Library));
    if let count @ 1.. = libraries.count() as u64 {
        report.note(format!("Not checked inside: {} from libraries.", plural(count, "kernel")));
    }
    for stack in &process.unchecked_graphs {
        let summary = format!(
            "The graph that is launched at {} has nodes that cannot run alone, such as conditional ones, and its kernels are not checked.",
            stacks.caller(*stack).location()
        );
        report.leave_out(UncheckedReason::ConditionalGraph, None, summary);
    }
    if process.has_dropped_shadows {
        report.leave_out(
            UncheckedReason::TooLarge,
            None,
            "The program has needed the GPU memory in which its unset memory was followed.",
        );
    }
    if !process.held_output.is_empty() {
        let text = String::from_utf8_lossy(&process.held_output);
        report.note(format!(
            "Kernels have printed this, which the program has not waited for:\n{}",
            text.trim_end()
        ));
    }
    if let Some(launch) = process.unfinished.as_ref().map(|named| describe(named, stacks)) {
        let summary = format!("Launch {} of {} had not ended.", launch.number, launch.kernel);
        report.leave_out(UncheckedReason::CutShort, Some(&launch.kernel), summary);
    }
}

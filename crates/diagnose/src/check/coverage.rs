//! Says how much of a program the GPU has checked, and words what lies between its launches.

use super::examined::{allocation_in_words, describe};
use super::{LISTED_LAUNCHES, count_launch};
use crate::Diagnoser;
use crate::rerun::site_at;
use itertools::Itertools;
use std::sync::Arc;
use warpdbg_events::{Gap, Hazard};
use warpdbg_instrument::Suspicion;
use warpdbg_monitor::{KernelReport, Omission, ProcessReport, ProgramHazard, Source};
use warpdbg_report::{
    CheckReport, CheckedLaunch, Participant, Result, Site, UncheckedReason, plural, users_site,
};
use warpdbg_source::names;
use warpdbg_target::Log;

/// Returns why an omission leaves the check open, or else only a note.
fn omission_in_words(
    omission: &Omission,
    kernel: &str,
) -> std::result::Result<(UncheckedReason, String), String> {
    use UncheckedReason::{
        Library, NoPtx, NotFollowed, NotRewritten, Overlap, PoolBounds, TooLarge, Unjudged,
        UnknownBounds,
    };
    Ok(match omission {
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
        Omission::NotRerun => {
            (UncheckedReason::NoRerun, format!("The CPU cannot run the blocks of {kernel}."))
        }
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
        Omission::Pool => (PoolBounds, super::findings::POOL_NOTE.to_owned()),
        Omission::Unfollowed(site) => (
            NotFollowed,
            format!(
                "The GPU's checks do not follow the bulk copy or the tile at {}, so only some blocks of {kernel} are checked there.",
                site.location()
            ),
        ),
        Omission::Unjudged(Suspicion::UnknownMemory | Suspicion::BadAccess, site) => (
            UnknownBounds,
            format!("At {}, {kernel} {}.", site.location(), deed(Suspicion::UnknownMemory)),
        ),
        Omission::Unjudged(suspicion, site) => (
            Unjudged,
            format!(
                "At {}, {kernel} {}. Whether that does harm could not be told.",
                site.location(),
                deed(*suspicion)
            ),
        ),
        Omission::Sampled(suspicion, site) => {
            return Err(format!(
                "Let pass: at {}, {kernel} {}. That does no harm in the first block that does it, and the others are not judged.",
                site.location(),
                deed(*suspicion)
            ));
        }
    })
}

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

impl Diagnoser<'_> {
    pub(super) fn report_coverage(
        &self,
        process: &ProcessReport,
        stacks: &Log,
        report: &mut CheckReport,
    ) {
        let kernels = Vec::from_iter(
            process.kernels.iter().map(|(symbol, kernel)| (names::short_name(symbol), kernel)),
        );
        let are_few = kernels.iter().map(|(_, it)| it.checked.launches).sum::<u64>()
            <= LISTED_LAUNCHES as u64;
        let listed = kernels
            .iter()
            .filter(|_| are_few)
            .flat_map(|(name, it)| it.listed.iter().map(move |launch| (launch, name)));
        for (&(_, number, blocks), name) in listed.sorted() {
            count_launch(
                report,
                CheckedLaunch {
                    kernel: name.clone(),
                    launch: Some(number),
                    blocks,
                    checked_blocks: blocks,
                    count: None,
                },
            );
        }
        let mut libraries = 0;
        for (
            name,
            KernelReport {
                checked, kinds, examined_kinds, omissions, is_optimised, can_store, ..
            },
        ) in &kernels
        {
            if !are_few && checked.launches > 0 {
                let (blocks, count) = (checked.blocks, Some(checked.launches));
                report.launches.push(CheckedLaunch {
                    kernel: name.clone(),
                    launch: None,
                    blocks,
                    checked_blocks: blocks,
                    count,
                });
            }
            report.has_optimised_code |= is_optimised;
            if checked.launches > 0 && !can_store {
                report.note(format!("{name} stores nothing to global memory in this launch."));
            }
            if examined_kinds < kinds {
                let summary = format!(
                    "The blocks of {name} use shared memory in at least {kinds} ways, and {examined_kinds} of those are checked for races."
                );
                report.leave_out(UncheckedReason::TooManyKinds, Some(name), summary);
            }
            libraries += u64::from(omissions.contains(&Omission::Library));
            for omission in omissions {
                match omission_in_words(omission, name) {
                    Ok((reason, summary)) => report.leave_out(reason, Some(name), summary),
                    Err(note) => report.note(note),
                }
            }
        }
        if libraries > 0 {
            report.note(format!(
                "Not checked inside: {} from libraries.",
                plural(libraries, "kernel")
            ));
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

    /// Returns one side of a hazard, with the words that name it.
    fn side_on_gpu(&self, source: &Source, stacks: &Log) -> (Participant, String) {
        let party = |site: Site| Participant {
            text: self.inspect().line_text(&site),
            site,
            ..Participant::default()
        };
        match source {
            Source::Call { function, stack } => {
                let (name, caller) = (
                    crate::logged::runtime_function(stacks, *stack).unwrap_or(function.clone()),
                    stacks.caller(*stack),
                );
                (party(caller.clone()), format!("{name} at {}", caller.location()))
            }
            Source::Launch { named, code, statements } => {
                let (info, sites) = (
                    describe(named, stacks),
                    statements.iter().map(|address| site_at(code, *address)),
                );
                let (site, caller) = (sites.dedup().exactly_one().ok(), users_site(&info.frames));
                let line = site
                    .as_ref()
                    .map_or(String::new(), |site| format!(", at {},", site.location()));
                let words = format!(
                    "launch {} of {} from {}{line}",
                    info.number,
                    info.kernel,
                    caller.location()
                );
                (Participant { launch: Some(info), ..party(site.unwrap_or(caller)) }, words)
            }
        }
    }

    /// Reports the races between streams, and the copies of unset memory to the host.
    pub(super) fn report_order(
        &self,
        process: &ProcessReport,
        stacks: &Log,
        report: &mut CheckReport,
    ) -> Result<()> {
        let side = |source: &Arc<Source>| Ok(self.side_on_gpu(source, stacks));
        let place = |ProgramHazard { hazard, memory, .. }: &ProgramHazard| match (hazard, memory) {
            (Hazard::Race { address, .. } | Hazard::UnsetCopy { address, .. }, Some(about)) => {
                format!(
                    "byte {} of {}",
                    address - about.bytes.start,
                    allocation_in_words(about, stacks)
                )
            }
            _ => "memory".to_owned(),
        };
        for found in &process.hazards {
            super::hazards::report(
                &found.hazard,
                (&place(found), found.count),
                &side,
                &|_| false,
                report,
            )?;
        }
        for (found, bytes) in &process.partial_copies {
            let Hazard::UnsetCopy { copy, .. } = &found.hazard else { continue };
            let (who, unset) = (side(copy)?.1, plural(*bytes, "byte"));
            report.note(format!("Let pass: {who} copies {unset} to the host that nothing has set, from {} on. They may be padding or spare room.", place(found)));
        }
        for gap in &process.gaps {
            let races = match gap {
                Gap::Flags => "between streams that a flag in memory or a callback may order",
                Gap::OverlappingSpans | Gap::UnwatchedMemory => {
                    "between streams that use interleaved parts of one buffer in no order"
                }
            };
            report.leave_out(
                UncheckedReason::Streams,
                None,
                format!("Races {races} are not checked."),
            );
        }
        Ok(())
    }
}

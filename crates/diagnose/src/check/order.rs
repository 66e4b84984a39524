//! Words what a GPU's check has found between a program's launches and copies.

use super::examined::{allocation_in_words, describe};
use crate::Diagnoser;
use crate::rerun::site_at;
use itertools::Itertools;
use std::sync::Arc;
use warpdbg_events::{Gap, Hazard};
use warpdbg_monitor::{ProcessReport, ProgramHazard, Source};
use warpdbg_report::{CheckReport, Participant, Result, Site, UncheckedReason, plural, users_site};
use warpdbg_target::Log;

impl Diagnoser<'_> {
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

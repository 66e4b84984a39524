//! Words the hazards that lie between a program's launches.

use crate::Diagnoser;
use crate::rerun::site_at;
use warpdbg_cuda::{Coordinates, Dim3, Usage};
use warpdbg_events::Hazard;
use warpdbg_report::{
    CheckReport, Finding, FindingKind, LaunchInfo, Participant, Result, Scalar, Site,
};
use warpdbg_report::{is_users, users_site};
use warpdbg_runtime::{Origin, ProgramHazard};
use warpdbg_source::names;
use warpdbg_target::{Log, Simulator};

fn verb(usage: Usage) -> &'static str {
    if usage.is_write { "writes" } else { "reads" }
}

impl Diagnoser<'_> {
    /// Returns one side of a hazard, with the words that name it.
    fn side(
        &self,
        simulator: &dyn Simulator,
        log: &Log,
        origin: &Origin,
    ) -> Result<(Participant, String)> {
        let party = |site: Site| Participant {
            text: self.inspect().line_text(&site),
            site,
            ..Participant::default()
        };
        let caller = log.caller(origin.stack());
        Ok(match origin {
            Origin::Host { .. } => {
                (party(caller.clone()), format!("the host at {}", caller.location()))
            }
            Origin::Call { function, .. } => {
                (party(caller.clone()), format!("{function} at {}", caller.location()))
            }
            Origin::Kernel { kernel, launch, statement } => {
                let (code, info) = (simulator.code_of(kernel)?, log.describe(launch));
                let mut sites = statement.stack.iter().map(|address| site_at(&code, *address));
                let site = sites.clone().find(is_users).or(sites.next()).unwrap_or_default();
                let LaunchInfo { number, grid_dim, block_dim, frames, .. } = &info;
                let (name, from) =
                    (names::short_name(&kernel.symbol), users_site(frames).location());
                let words =
                    format!("launch {number} of {name} from {from}, at {},", site.location());
                let (block, thread): (Dim3, _) = (
                    grid_dim.unravel(statement.thread.block),
                    block_dim.unravel(statement.thread.rank.into()),
                );
                let coordinates = Some(Coordinates { block, thread });
                (Participant { coordinates, launch: Some(info), ..party(site) }, words)
            }
        })
    }

    /// Adds a hazard to a report, as a finding or as something that is let pass.
    pub(super) fn report_hazard(
        &self,
        simulator: &dyn Simulator,
        log: &Log,
        ProgramHazard { hazard, memory, count }: &ProgramHazard,
        report: &mut CheckReport,
    ) -> Result<()> {
        let place = match memory {
            Some((name, offset)) if name.contains(' ') => format!("byte {offset} of {name}"),
            Some((symbol, offset)) => format!("byte {offset} of {}", names::short_name(symbol)),
            None => "memory".to_owned(),
        };
        self::report(
            hazard,
            (&place, *count),
            &|origin| self.side(simulator, log, origin),
            &|origin| matches!(**origin, Origin::Host { .. }),
            report,
        )
    }
}

/// Adds a hazard at a place to a report, as a finding or as something that is let pass. `side` names
/// one of its sources, and `is_host` tells the host's own instructions.
pub(super) fn report<S>(
    hazard: &Hazard<S>,
    (place, count): (&str, u64),
    side: &dyn Fn(&S) -> Result<(Participant, String)>,
    is_host: &dyn Fn(&S) -> bool,
    report: &mut CheckReport,
) -> Result<()> {
    let (what, party, other, address, summary) = match hazard {
        Hazard::SameValue { earlier, later } => {
            let [first, second] = [side(earlier)?.1, side(later)?.1];
            report
                .note(format!("Let pass: {first} and {second} write the same values in no order."));
            return Ok(());
        }
        Hazard::UnsetCopy { copy, address } => {
            let (party, who) = side(copy)?;
            let summary = format!(
                "Uninitialised: {who} copies from {place} to the host, and nothing has set any of those bytes."
            );
            (FindingKind::Uninitialised, party, None, address, summary)
        }
        Hazard::Race { earlier: (earlier, how), later: (later, usage), address } => {
            let ((party, who), (other, rival)) = (side(later)?, side(earlier)?);
            let (heading, lack) = match is_host(later) {
                true => ("Race with the host", "The host has not waited for that."),
                _ => ("Race between streams", "No event or wait orders the two."),
            };
            let summary = format!(
                "{heading}: {who} {} {place}, which {rival} {}. {lack}",
                verb(*usage),
                verb(*how)
            );
            (FindingKind::StreamRace, party, Some(other), address, summary)
        }
    };
    let lines = |it: &Finding| {
        (it.what, it.party.site.clone(), it.other.as_ref().map(|other| other.site.clone()))
    };
    let kernel = party.launch.as_ref().map(|launch| launch.kernel.clone()).unwrap_or_default();
    let address = Some(Scalar::Address(*address));
    let finding = Finding { summary, other, address, count, ..Finding::new(what, &kernel, party) };
    // An unrolled loop has many statements on one line.
    match report.findings.iter_mut().find(|known| lines(known) == lines(&finding)) {
        Some(known) => known.count = known.count.max(finding.count),
        None => report.findings.push(finding),
    }
    Ok(())
}

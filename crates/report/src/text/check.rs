//! The answer of `check`.

use crate::{CheckReport, CheckedLaunch, FindingKind, Origin, Participant, plural};
use std::fmt;

impl fmt::Display for CheckedLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.checked_blocks {
            all if all == self.blocks => write!(f, "{} of ", plural(all, "block"))?,
            0 => f.write_str("no whole block of ")?,
            some => write!(f, "only {some} of the {} of ", plural(self.blocks, "block"))?,
        }
        f.write_str(&super::abridged(&self.kernel))?;
        self.count.iter().try_for_each(|count| write!(f, ", in {count} launches"))?;
        self.launch.iter().try_for_each(|number| write!(f, ", launch {number}"))
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, finding) in (1..).zip(&self.findings) {
            writeln!(f, "{number}. {}", finding.summary)?;
            let other = finding.other.iter().filter(|other| other.site != finding.party.site);
            for Participant { site, text, .. } in [&finding.party].into_iter().chain(other) {
                text.iter().try_for_each(|text| {
                    writeln!(f, "     {}  {}", site.location(), text.trim())
                })?;
            }
            let origin = Origin { subject: String::new(), steps: finding.origin.clone() };
            if !origin.lines().is_empty() {
                writeln!(f, "   The address comes from:")?;
            }
            origin.lines().iter().try_for_each(|(line, _)| writeln!(f, "     {line}"))?;
            match finding.count {
                ..2 => {}
                count if finding.api.is_some() => {
                    writeln!(f, "   It is the first of {count} such calls.")?
                }
                count
                    if finding.party.coordinates.is_none()
                        || finding.what == FindingKind::StreamRace =>
                {
                    writeln!(f, "   It happens {count} times.")?
                }
                count if finding.is_count_partial => {
                    writeln!(f, "   It is one of at least {count} threads.")?
                }
                count => writeln!(f, "   It is the first of {count} threads.")?,
            }
        }
        let blocks =
            |count: fn(&CheckedLaunch) -> u64| self.launches.iter().map(count).sum::<u64>();
        f.write_str("Checked ")?;
        if self.operator_calls > 0 {
            let joiner = if self.launches.is_empty() { "" } else { ", and " };
            write!(f, "{} of PyTorch's operators{joiner}", plural(self.operator_calls, "call"))?;
        }
        match &self.launches[..] {
            [] if self.operator_calls > 0 => {}
            [] => f.write_str("no launch")?,
            [only] => write!(f, "{only}")?,
            all => write!(
                f,
                "{} of the {} blocks of {} launches",
                blocks(|launch| launch.checked_blocks),
                blocks(|launch| launch.blocks),
                all.iter().map(|launch| launch.count.unwrap_or(1)).sum::<u64>()
            )?,
        }
        match (self.findings.len() as u64, self.complete) {
            (0, true) if self.launches.is_empty() && self.operator_calls > 0 => {
                f.write_str(", and found no NaN and no failed call.")?
            }
            (0, true) if self.launches.is_empty() => f.write_str(
                ", since all are of libraries. Found no failed call, and no race between copies.",
            )?,
            (0, true) => write!(f, ", and found nothing.\n{}", self.scope())?,
            (0, false) => f.write_str(". That is no all-clear, since the check is incomplete.")?,
            (count, _) => write!(f, ": {}.", plural(count, "finding"))?,
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

impl CheckReport {
    /// Says what a clean answer covers.
    fn scope(&self) -> String {
        let calls =
            if self.looked_for.contains(&FindingKind::ApiError) { ", failed calls" } else { "" };
        if self.looked_for.contains(&FindingKind::StreamRace) {
            let variables = match (self.is_from_gpu, self.has_optimised_code) {
                (true, true) => {
                    " (variables only in sample blocks, and not in registers without -G)"
                }
                (true, false) => " (variables only in sample blocks)",
                (false, true) => " (not in registers without -G)",
                (false, false) => "",
            };
            let races = if self.is_from_gpu {
                " and between streams (not with the host)"
            } else {
                ", between streams and with the host"
            };
            return format!(
                "Looked for races within launches{races}, missing waits, accesses outside a buffer, NaNs, bad barriers, bad shuffles{calls} and uninitialised values{variables}."
            );
        }
        let variables = if self.has_optimised_code { ", or in registers without -G" } else { "" };
        format!(
            "Looked for races within a launch, missing waits, accesses outside a buffer, NaNs, bad barriers, bad shuffles{calls} and uninitialised values (not in the host's allocations{variables})."
        )
    }
}

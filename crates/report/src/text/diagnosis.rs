//! The answer of `explain`, on one screen.

use super::{abridged, plural, threads, variables};
use crate::{ApiFailure, CallError, FailedCall, Note};
use crate::{Cause, Comparison, Culprit, Diagnosis, Scalar, Wording};
use std::fmt;
use std::fmt::Write;

const SHOWN_FRAMES: usize = 8;
const SHOWN_CULPRITS: usize = 4;
const SHOWN_VARIABLES: usize = 10;

pub(super) fn write(out: &mut String, found: &Diagnosis, wording: Wording) -> fmt::Result {
    if !found.dumps.is_empty() {
        writeln!(out, "{}: {}", plural(found.dumps.len() as u64, "dump"), found.dumps.join(", "))?;
    }
    let kernel = found.kernel.as_deref().unwrap_or("??");
    let brief = |text: &str| text.replace(kernel, &abridged(kernel));
    writeln!(out, "{}", brief(&found.summary))?;
    if let (Some(line), Some(text)) = (found.line, &found.text) {
        writeln!(out, "{line:>6}  {}", text.trim())?;
    }
    found.traced_origin().iter().try_for_each(|origin| writeln!(out, "{origin}"))?;
    for (index, frame) in found.frames.iter().enumerate().take(SHOWN_FRAMES) {
        writeln!(out, "  {} {frame}", if index == 0 { "in" } else { "called from" })?;
    }
    more(out, found.frames.len(), SHOWN_FRAMES)?;
    found.instruction.iter().try_for_each(|text| writeln!(out, "Instruction: {}", brief(text)))?;
    if !found.culprits.is_empty() {
        let is_open = found.notes.iter().any(|note| matches!(note, Note::MoreMayBeGuilty(_)));
        let bound = if is_open { "at least " } else { "" };
        writeln!(out, "Guilty: {bound}{}", plural(found.culprits.len() as u64, "thread"))?;
        found.culprits.iter().take(SHOWN_CULPRITS).try_for_each(|guilty| culprit(out, guilty))?;
        more(out, found.culprits.len(), SHOWN_CULPRITS)?;
    }
    if found.cause != Cause::Hang && !found.groups.is_empty() {
        writeln!(out, "Suspects:")?;
    }
    threads::groups(out, &found.groups)?;
    for (title, list) in [("Arguments", &found.arguments), ("Variables", &found.variables)] {
        if !list.is_empty() {
            writeln!(out, "{title}:")?;
            variables(out, &list[..list.len().min(SHOWN_VARIABLES)], "  ")?;
            more(out, list.len(), SHOWN_VARIABLES)?;
        }
    }
    if !found.allocations.is_empty() {
        writeln!(out, "Allocated and not freed:")?;
    }
    for allocation in found.allocations.iter().take(SHOWN_VARIABLES) {
        let (mebibytes, count) =
            (allocation.bytes as f64 / f64::from(1 << 20), plural(allocation.count, "allocation"));
        writeln!(out, "  {mebibytes:>10.1} MiB in {count} by {}", allocation.site)?;
    }
    found.notes.iter().try_for_each(|note| match note {
        Note::Origin(_) => Ok(()),
        Note::Advice(advice) => writeln!(out, "Note: {}", advice.worded(wording)),
        _ => writeln!(out, "Note: {}", brief(&note.to_string())),
    })
}

fn more(out: &mut String, count: usize, shown: usize) -> fmt::Result {
    if count > shown { writeln!(out, "  … and {} more", count - shown) } else { Ok(()) }
}

fn culprit(out: &mut String, guilty: &Culprit) -> fmt::Result {
    write!(out, "  {}", guilty.coordinates)?;
    let about = if guilty.partial_address { "about " } else { "" };
    guilty.address.iter().try_for_each(|address| write!(out, " at {about}{address}"))?;
    if let Some(nearest) = &guilty.nearest {
        // The zeros that stand for a lost half are no place to measure from.
        if guilty.partial_address
            && nearest.offset.unsigned_abs() < 1 << 32
            && guilty.address.as_ref().and_then(Scalar::as_integer).is_some_and(|at| at as u32 == 0)
        {
            return writeln!(out, ", within 4 GiB of {}", nearest.name);
        }
        let side = if nearest.offset < 0 { "before" } else { "after the start of" };
        let distance = plural(nearest.offset.unsigned_abs(), "byte");
        write!(out, ", {about}{distance} {side} {}", nearest.name)?;
        nearest.element.iter().try_for_each(|element| write!(out, " (element {element})"))?;
    }
    writeln!(out)
}

pub(super) fn comparison(out: &mut String, result: &Comparison) -> fmt::Result {
    if let Some(found) = &result.first_difference {
        let [first, second] = &found.values;
        write!(out, "First difference: {} is {first} in the first run", found.expression)?;
        write!(out, " and {second} in the second")?;
        found.coordinates.iter().try_for_each(|at| write!(out, ", in {at}"))?;
        if !found.site.function.is_empty() {
            write!(out, " at {}", found.site.location())?;
        }
        writeln!(out, ".")?;
    }
    let Comparison { compared, differences, skipped, unpaired, .. } = result;
    write!(out, "{} compared, {differences} differ; ", plural(*compared, "value"))?;
    write!(out, "{skipped} could not be compared, and {unpaired} are in one run only.")
}

impl fmt::Display for FailedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApiFailure { call, error, description } = &self.failure;
        write!(f, "{call} at {} ", self.at)?;
        match error {
            CallError::Overrun => f.write_str("overruns its symbol")?,
            CallError::Returned(name) => write!(f, "returned {name}")?,
        }
        if description.is_empty() { f.write_str(".") } else { write!(f, ": {description}.") }
    }
}

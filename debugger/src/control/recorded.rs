//! Who has arrived at a breakpoint at a recorded stop.
//!
//! Such stops lie a line or more apart and bind no addresses, so it goes by the source lines of
//! this stop and of the one before.

use super::{BreakRequest, History, Location};
use crate::Result;
use crate::coordinates::ThreadId;
use crate::inspect::Thread;
use crate::sources::Sources;
use crate::target::snapshot::Snapshot;
use crate::target::{Lane, Machine};
use warpdbg_source::{SourceLine, names};

/// At the step that is shown.
pub(super) fn arrivals(
    history: &History,
    request: &BreakRequest,
    sources: &Sources,
) -> Result<Vec<Lane>> {
    let arrived = |step| arrivals_at(step, history.before_shown(), request, sources);
    history.shown().map_or(Ok(Vec::new()), arrived)
}

/// Whether any thread that it applies to ever comes there.
pub(super) fn is_reached(history: &History, request: &BreakRequest, sources: &Sources) -> bool {
    let befores = [None].into_iter().chain(history.steps().iter().map(Some));
    let mut steps = history.steps().iter().zip(befores);
    steps.any(|(step, before)| {
        arrivals_at(step, before, request, sources).is_ok_and(|lanes| !lanes.is_empty())
    })
}

fn arrivals_at(
    step: &Snapshot,
    before: Option<&Snapshot>,
    request: &BreakRequest,
    sources: &Sources,
) -> Result<Vec<Lane>> {
    let has_arrived = |lane: &Lane| {
        let now = lines(step, lane.thread);
        let then = before.map(|before| lines(before, lane.thread));
        let then = then.unwrap_or_default();
        match &request.location {
            Location::Line { .. } => {
                let line = now.first().and_then(Option::as_ref);
                now != then && line.is_some_and(|line| request.location.is_line(line, sources))
            }
            Location::Function(name) => {
                let thread = Thread::new(step, *lane);
                let innermost = thread.frames().next();
                now.len() > then.len()
                    && innermost.is_some_and(|f| names::is_named(&f.source().function, name))
            }
            Location::Address(pc) => now != then && lane.pc == *pc,
            Location::Launch => then.is_empty(),
        }
    };
    let mut lanes = step.lanes(step.saved.focus)?;
    lanes.retain(|lane| request.selection.contains(lane.thread) && has_arrived(lane));
    Ok(lanes)
}

/// The line of each frame, innermost first. None if the thread is not there.
fn lines(machine: &dyn Machine, id: ThreadId) -> Vec<Option<SourceLine>> {
    let Ok(Some(lane)) = machine.lane(id) else { return Vec::new() };
    Thread::new(machine, lane).frames().map(|frame| frame.source().line.clone()).collect()
}

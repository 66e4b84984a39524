//! Evaluates a breakpoint's condition and traced values, in the threads that have arrived at it.

use crate::BreakRequest;
use warpdbg_cuda::{ThreadId, WARP_SIZE};
use warpdbg_inspect::{Bindings, Inspector, Thread};
use warpdbg_report::{Result, Site, Variable};
use warpdbg_target::{Focus, HostScope, Lane};

/// A thread that a breakpoint may act on.
#[derive(Clone)]
pub(crate) struct Hit {
    pub focus: Focus,
    /// Why the condition could not be decided in this thread, or why it is in doubt.
    pub problem: Option<String>,
    pub site: Site,
    pub values: Vec<Variable>,
    /// How many other blocks have threads at the breakpoint. One stop stands for all of them.
    pub other_blocks: u64,
    /// How many threads at the breakpoint were not evaluated, since this one was found first.
    pub unevaluated: u64,
}

/// Threads are evaluated in batches of this size. A breakpoint that stops gives up after the first
/// batch with a certain hit.
const BATCH: usize = 1024;

impl Hit {
    fn is_certain(&self) -> bool {
        self.problem.is_none()
    }

    pub fn warp(&self) -> Option<ThreadId> {
        self.focus.gpu().map(|id| id.with_lane(0))
    }
}

/// Decides in which threads a breakpoint's condition holds, and reads a trace's values there.
pub(crate) struct ConditionEvaluator<'a> {
    inspector: Inspector<'a>,
    request: &'a BreakRequest,
    condition: Option<Bindings<'a>>,
    traced: Vec<Bindings<'a>>,
}

impl<'a> ConditionEvaluator<'a> {
    pub fn new(inspector: Inspector<'a>, request: &'a BreakRequest) -> Self {
        let condition = request.condition.as_ref().map(Bindings::new);
        let traced = request.traced().iter().map(Bindings::new).collect();
        Self { inspector, request, condition, traced }
    }

    /// Returns a hit for each lane in which the condition holds, or cannot be decided.
    ///
    /// Lanes are first ruled out by their coordinates alone, which needs no reading. Of many lanes,
    /// one warp is then tried before the bulk read that all would need.
    pub fn lanes(&self, mut lanes: Vec<Lane>) -> Result<Vec<Hit>> {
        let Self { inspector, request, .. } = self;
        if let Some(condition) = &self.condition {
            let is_false = |thread: &Thread<'_>| {
                let known =
                    thread.frames().next().and_then(|frame| condition.number(&frame).ok()?);
                known.is_some_and(|(value, doubt)| !value.is_true() && !doubt)
            };
            lanes.retain(|lane| !inspector.without_reading(*lane, is_false).unwrap_or(false));
        }
        let mut other_blocks = 0;
        if request.stops() && request.condition.is_none() && request.ignore == 0 {
            let blocks = std::collections::HashSet::<_>::from_iter(
                lanes.iter().map(|lane| lane.thread.block),
            );
            other_blocks = blocks.len().saturating_sub(1) as u64;
            lanes.truncate(1);
        }
        let stops_at_first = request.stops() && request.ignore == 0 && lanes.len() > BATCH;
        let mut hits = Vec::new();
        let (first, rest) = lanes.split_at(if stops_at_first { WARP_SIZE as usize } else { 0 });
        let mut unevaluated = lanes.len();
        for lanes in [first, rest].into_iter().filter(|part| !part.is_empty()) {
            if hits.iter().any(Hit::is_certain) {
                break;
            }
            let sample = |thread: &Thread<'_>| drop(self.thread(thread));
            unevaluated -= inspector.reading_many(lanes, sample, |machine| {
                let evaluate = |lane: &Lane| self.thread(&inspector.thread_on(machine, *lane));
                Ok(evaluate_in_batches(lanes, stops_at_first, evaluate, &mut hits))
            })?;
        }
        hits.iter_mut().for_each(|hit| {
            (hit.other_blocks, hit.unevaluated) = (other_blocks, unevaluated as u64)
        });
        // A thread in which the condition surely holds is the better one to stop at.
        hits.sort_by_key(|hit| !hit.is_certain());
        Ok(hits)
    }

    pub fn host(&self, scope: HostScope, site: Site) -> Option<Hit> {
        let read = |expression| self.inspector.host_evaluate(scope, expression);
        let condition = self.request.condition.as_ref().map(read).transpose();
        let values = self.request.traced().iter().map(read).collect();
        self.conclude(Focus::Host(scope.thread), site, condition, values)
    }

    pub fn thread(&self, thread: &Thread<'_>) -> Option<Hit> {
        let frame = thread.frames().next()?;
        let condition = self.condition.as_ref().map(|condition| condition.read(&frame)).transpose();
        let values = self.traced.iter().map(|traced| traced.read(&frame)).collect();
        self.conclude(Focus::Gpu(thread.lane.thread), frame.site(), condition, values)
    }

    /// Turns a thread's condition and values into a hit, unless the condition is false. A condition
    /// without a value is reported as a problem, and never compared as garbage.
    fn conclude(
        &self,
        focus: Focus,
        site: Site,
        condition: Result<Option<Variable>>,
        values: Result<Vec<Variable>>,
    ) -> Option<Hit> {
        let problem = match condition {
            Ok(None) => None,
            Ok(Some(Variable { name, reading, .. })) => match reading.value() {
                Some(value) if !value.is_true() => {
                    if let Some(doubt) = reading.doubt() {
                        self.inspector.context.warn_once(format!(
                            "{name} was taken as false, but is {doubt}; a hit may be missed"
                        ));
                    }
                    return None;
                }
                Some(_) => reading.doubt().map(|doubt| format!("{name} holds, but is {doubt}")),
                None => {
                    Some(format!("the condition {name} cannot be decided: {}", reading.labelled()))
                }
            },
            Err(error) => Some(format!("the condition cannot be decided: {error}")),
        };
        let problem = problem.or_else(|| values.as_ref().err().map(ToString::to_string));
        let values = values.unwrap_or_default();
        Some(Hit { focus, problem, site, values, other_blocks: 0, unevaluated: 0 })
    }
}

/// Adds the hits among `lanes` to `hits`, and returns how many lanes were evaluated.
fn evaluate_in_batches<T>(
    lanes: &[T],
    stops_at_first: bool,
    evaluate: impl Fn(&T) -> Option<Hit>,
    hits: &mut Vec<Hit>,
) -> usize {
    let mut evaluated = 0;
    for batch in lanes.chunks(BATCH) {
        let known = hits.len();
        hits.extend(batch.iter().filter_map(&evaluate));
        evaluated += batch.len();
        if stops_at_first && hits[known..].iter().any(Hit::is_certain) {
            break;
        }
    }
    evaluated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_certain_hit_ends_the_search() {
        let evaluate = |rank: &u32| {
            let problem = (*rank == 5).then(String::new);
            let (site, values, other_blocks, unevaluated) = Default::default();
            let hit =
                Hit { focus: Focus::Host(*rank), problem, site, values, other_blocks, unevaluated };
            [5, 1500, 4000].contains(rank).then_some(hit)
        };
        let counts = |stops_at_first| {
            let mut hits = Vec::new();
            (
                evaluate_in_batches(&Vec::from_iter(0..5000), stops_at_first, evaluate, &mut hits),
                hits.len(),
            )
        };
        assert_eq!([counts(true), counts(false)], [(2048, 2), (5000, 3)]);
    }
}

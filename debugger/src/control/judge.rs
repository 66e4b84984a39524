//! Evaluates a breakpoint's condition and traced values, in the threads that have arrived at it.

use super::BreakRequest;
use crate::coordinates::ThreadId;
use crate::inspect::Thread;
use crate::report::{Site, Variable};
use crate::target::Lane;
use crate::target::gdb::host::HostScope;
use crate::{Focus, Result, Session};

/// A thread that a breakpoint may act on.
pub(super) struct Hit {
    pub focus: Focus,
    /// Why its condition could not be decided.
    pub problem: Option<String>,
    pub site: Site,
    pub values: Vec<Variable>,
    /// How many have threads there that are not judged, since one stop stands for all.
    pub other_blocks: u64,
}

impl Hit {
    pub fn warp(&self) -> Option<ThreadId> {
        if let Focus::Gpu(id) = self.focus { Some(id.with_lane(0)) } else { None }
    }
}

pub(super) struct Judge<'a> {
    session: &'a Session,
    request: &'a BreakRequest,
}

impl<'a> Judge<'a> {
    pub fn new(session: &'a Session, request: &'a BreakRequest) -> Self {
        Self { session, request }
    }

    /// The lanes in which the condition holds, or cannot be decided.
    pub fn lanes(&self, mut lanes: Vec<Lane>) -> Result<Vec<Hit>> {
        let Self { session, request } = self;
        if let Some(condition) = &request.condition {
            let is_false = |thread: &Thread<'_>| {
                let known =
                    thread.frames().next().and_then(|frame| frame.number(condition).ok()?);
                known.is_some_and(|(value, doubt)| !value.is_true() && !doubt)
            };
            lanes.retain(|lane| !session.without_reading(*lane, is_false).unwrap_or(false));
        }
        let mut other_blocks = 0;
        if request.stops() && request.condition.is_none() && request.ignore == 0 {
            let blocks = std::collections::HashSet::<_>::from_iter(
                lanes.iter().map(|lane| lane.thread.block),
            );
            other_blocks = blocks.len().saturating_sub(1) as u64;
            lanes.truncate(1);
        }
        let extent = || session.extent_for(&lanes, |thread| drop(self.thread(thread)));
        session.reading_many(&lanes, extent, |machine| {
            let judge = |lane: &Lane| self.thread(&session.thread_on(machine, *lane));
            let mut hits: Vec<_> =
                lanes.iter().filter_map(judge).map(|hit| Hit { other_blocks, ..hit }).collect();
            // A thread in which the condition surely holds is the better one to stop at.
            hits.sort_by_key(|hit| hit.problem.is_some());
            Ok(hits)
        })
    }

    pub fn host(&self, scope: HostScope, site: Site) -> Option<Hit> {
        let read = |expression| self.session.host_evaluate(scope, expression);
        let condition = self.request.condition.as_ref().map(read).transpose();
        let values = self.request.traced().iter().map(read).collect();
        self.conclude(Focus::Host(scope.thread), site, condition, values)
    }

    fn thread(&self, thread: &Thread<'_>) -> Option<Hit> {
        let (frame, request) = (thread.frames().next()?, self.request);
        let condition =
            request.condition.as_ref().map(|condition| frame.read(condition)).transpose();
        let values = request.traced().iter().map(|expression| frame.read(expression)).collect();
        self.conclude(Focus::Gpu(thread.lane.thread), frame.site(), condition, values)
    }

    /// A condition without a value is reported, never compared as garbage.
    fn conclude(
        &self,
        focus: Focus,
        site: Site,
        condition: Result<Option<Variable>>,
        values: Result<Vec<Variable>>,
    ) -> Option<Hit> {
        let problem = match condition {
            Ok(None) => None,
            Ok(Some(Variable { name, reading, .. })) => match &reading.value {
                Some(value) if !value.is_true() => {
                    if let Some(doubt) = reading.doubt() {
                        self.session.warn_once(format!(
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
        Some(Hit { focus, problem, site, values: values.unwrap_or_default(), other_blocks: 0 })
    }
}

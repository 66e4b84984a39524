//! The user's breakpoints and traces. Where they lie in a process is in `sites`.

use crate::BreakRequest;
use crate::conditions::Hit;
use crate::launches::LaunchWait;
use crate::stops::StopEvent;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpdbg_cuda::ThreadId;
use warpdbg_report::{BreakpointInfo, Error, Report, Result, StopReason, Trace, plural};
use warpdbg_target::{Binding, Context, Location, ResumeMode};

/// A breakpoint or a trace as the user has set it, which holds for every inferior.
pub(crate) struct Breakpoint {
    pub number: u32,
    pub request: BreakRequest,
    pub enabled: bool,
    pub hits: u64,
    /// How far the wait for its one launch has got, if it is for one.
    pub launch: Option<LaunchWait>,
    /// The program has not moved since it was set.
    pub is_new: bool,
    /// Counts up whenever its guards must be compiled again.
    pub guard_revision: u32,
    pub traffic: Traffic,
}

/// What has come to a breakpoint in this run. It tells why one was never hit.
#[derive(Default)]
pub(crate) struct Traffic {
    /// Some thread came there, whether or not it matched.
    pub reached: bool,
    /// A thread of the selection came there, whatever the condition said.
    pub selected: bool,
    /// Threads that it applies to stood there when it was set.
    pub was_set_on_threads: bool,
    /// A GPU thread has been stepped while it was set. Other threads pass it unseen then.
    pub has_met_step: bool,
    /// A guard may have kept threads from it.
    pub was_guarded: bool,
    pub unvisited: Unvisited,
    /// The interpreter has itself tested the condition, in a thread of the selection.
    pub was_tested: Arc<AtomicBool>,
}

/// The GPU's threads that cannot have come to a place, in the launches that are running.
#[derive(Default, Clone, Copy, PartialEq)]
pub(crate) enum Unvisited {
    #[default]
    All,
    Only(ThreadId),
    Unknown,
}

impl Breakpoint {
    pub fn should_be_inserted(&self) -> bool {
        self.enabled && self.launch.as_ref().is_none_or(|wait| !wait.open.is_empty())
    }

    /// `binding` is where it lies in the selected inferior, unless it is not inserted there.
    pub fn describe(&self, binding: Option<Binding>) -> BreakpointInfo {
        let given = match &self.request.location {
            Location::Line { file, line } => Some((file.clone(), *line)),
            _ => None,
        };
        let (file, line) = given.unzip();
        let pending = binding.as_ref().is_some_and(|bound| bound.addresses.is_empty());
        BreakpointInfo {
            number: self.number,
            command: self.request.to_string(),
            file,
            line: binding.filter(|_| !pending).and_then(|bound| bound.line).or(line),
            pending,
            enabled: self.enabled,
            hits: self.hits,
        }
    }

    /// Returns whether the hit that has just been counted is a thread's first visit.
    pub fn is_first_visit(&self, thread: ThreadId) -> bool {
        let was_unvisited =
            [Unvisited::All, Unvisited::Only(thread)].contains(&self.traffic.unvisited);
        was_unvisited
            && self.hits == 1
            && self.request.condition.is_none()
            && !self.traffic.has_met_step
    }

    /// Counts a hit, and says whether to act on it.
    fn count_hit(&mut self) -> bool {
        self.hits += 1;
        let acted_on = self.hits.saturating_sub(self.request.ignore);
        self.enabled = self.request.limit.is_none_or(|limit| acted_on < limit);
        acted_on > 0
    }

    /// Counts the hits. A trace reports each, and a breakpoint returns the stop for the first.
    pub fn act_on(&mut self, hits: Vec<Hit>, context: &Context) -> Option<StopEvent> {
        let (number, others) = (self.number, hits.len().saturating_sub(1) as u64);
        let mut hits = hits.into_iter();
        while let Some(hit) = hits.next() {
            if !self.enabled || !(self.count_hit() || hit.problem.is_some()) {
                continue;
            }
            if self.request.stops() {
                let event = StopEvent::new(StopReason::Breakpoint, hit.focus);
                let detail = hit.problem.clone().or_else(|| self.other_threads(&hit, others));
                let matching =
                    hits.filter(|it| it.problem.is_none() && self.request.condition.is_some());
                let other_hits = matching.filter_map(|it| it.focus.gpu()).collect();
                return Some(StopEvent { breakpoint: Some(number), detail, other_hits, ..event });
            }
            let coordinates = hit.focus.gpu().map(ThreadId::coordinates);
            context.report(match hit.problem {
                Some(problem) => {
                    let who =
                        coordinates.map_or_else(|| "the host".to_owned(), |at| at.to_string());
                    Report::warning(format!("trace {number} in {who}: {problem}"))
                }
                None => Report::Trace(Trace {
                    breakpoint: number,
                    hit: self.hits,
                    coordinates,
                    site: hit.site,
                    variables: hit.values,
                }),
            });
        }
        None
    }

    /// Says which threads a stop stands for, besides the one that it names.
    fn other_threads(&self, hit: &Hit, other_hits: u64) -> Option<String> {
        let matching =
            (other_hits > 0 && self.request.condition.is_some()).then(|| also_holds_in(other_hits));
        let unevaluated = (hit.unevaluated > 0).then(|| {
            format!("it was not judged in {} there", plural(hit.unevaluated, "further thread"))
        });
        let blocks = (hit.other_blocks > 0).then(|| plural(hit.other_blocks, "other block"));
        let threads = matching
            .into_iter()
            .chain(unevaluated)
            .reduce(|first, second| format!("{first}; {second}"));
        threads
            .or(blocks.map(|blocks| format!("it is also hit in {blocks}, which will move on too")))
    }
}

pub(crate) fn also_holds_in(threads: u64) -> String {
    format!("the condition also holds in {}", plural(threads, "other thread"))
}

/// All the user's breakpoints and traces, in the order of their numbers.
#[derive(Default)]
pub(crate) struct Breakpoints {
    all: Vec<Breakpoint>,
    /// The last number that was given out, to a watchpoint too.
    pub last_number: u32,
    /// Stop when a CUDA call returns an error.
    pub catch_api_errors: bool,
}

impl Breakpoints {
    pub fn iter(&self) -> impl Iterator<Item = &Breakpoint> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Breakpoint> {
        self.all.iter_mut()
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Breakpoint> {
        self.iter().filter(|breakpoint| breakpoint.enabled)
    }

    pub fn has_enabled(&self) -> bool {
        self.enabled().next().is_some()
    }

    /// Returns whether `break launch` is on.
    pub fn stops_at_every_launch(&self) -> bool {
        self.enabled().any(|breakpoint| breakpoint.request.location == Location::Launch)
    }

    pub fn get(&self, number: u32) -> Result<&Breakpoint> {
        let found = self.iter().find(|breakpoint| breakpoint.number == number);
        found.ok_or_else(|| Error::no_such("breakpoint", number))
    }

    pub fn get_mut(&mut self, number: u32) -> Result<&mut Breakpoint> {
        let found = self.iter_mut().find(|breakpoint| breakpoint.number == number);
        found.ok_or_else(|| Error::no_such("breakpoint", number))
    }

    pub fn add(&mut self, request: BreakRequest) -> u32 {
        let launch = request.launch.map(|number| LaunchWait::new(number.get()));
        self.last_number += 1;
        self.all.push(Breakpoint {
            number: self.last_number,
            request,
            enabled: true,
            hits: 0,
            launch,
            is_new: true,
            guard_revision: 0,
            traffic: Traffic::default(),
        });
        self.last_number
    }

    pub fn remove(&mut self, number: u32) {
        self.all.retain(|breakpoint| breakpoint.number != number);
    }

    /// Empties the table until [`Self::restore`]. New breakpoints get new numbers all the same.
    pub fn set_aside(&mut self) -> Vec<Breakpoint> {
        std::mem::take(&mut self.all)
    }

    /// Puts breakpoints that were set aside in place of the present ones, ready for a new run.
    pub fn restore(&mut self, all: Vec<Breakpoint>) {
        self.all = all;
        self.reset();
    }

    /// Returns the numbers of those whose visits must be told apart during this resumption.
    pub fn counted(&self, mode: ResumeMode) -> Vec<u32> {
        let counted = self.enabled().filter(|breakpoint| match mode {
            ResumeMode::ContinueStep => true,
            ResumeMode::Continue => !breakpoint.request.is_plain(),
            // gdb would give up a step of the host at a breakpoint that tells visits apart.
            _ => false,
        });
        counted.map(|breakpoint| breakpoint.number).collect()
    }

    /// Forgets the last run's hits, and enables those again that have reached their limit.
    pub fn reset(&mut self) {
        for breakpoint in &mut self.all {
            breakpoint.launch = breakpoint.launch.take().map(|wait| LaunchWait::new(wait.number));
            breakpoint.enabled |=
                breakpoint.request.limit.is_some_and(|limit| breakpoint.hits >= limit);
            (breakpoint.hits, breakpoint.traffic) = Default::default();
        }
    }
}

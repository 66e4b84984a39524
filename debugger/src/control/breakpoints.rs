//! The table of the user's breakpoints and traces.

use super::guards::Guarding;
use super::judge::Hit;
use super::launches::LaunchWait;
use super::state::StopEvent;
use super::traces::Recorder;
use super::{BreakRequest, Location};
use crate::report::{BreakpointInfo, Report, StopReason, Trace, plural};
use crate::reporter::Reporter;
use crate::target::{Binding, BreakpointId, BreakpointIds, Motion, Process};
use crate::{Error, Focus, Result};
use warpdbg_cuda::Pc;

pub(super) struct Breakpoint {
    pub number: u32,
    pub request: BreakRequest,
    pub enabled: bool,
    pub hits: u64,
    /// While it is inserted in the process.
    pub id: Option<BreakpointId>,
    /// The one launch that it is for.
    pub launch: Option<LaunchWait>,
    /// Some thread came here, whether or not it matched.
    pub reached: bool,
    /// A thread of the selection came here, whatever the condition said.
    pub selected: bool,
    /// The program has not moved since it was set.
    pub is_new: bool,
    /// Threads that it applies to stood there then.
    pub was_set_on_threads: bool,
    /// A GPU thread has been stepped while it was set. Other threads pass it unjudged then.
    pub has_met_step: bool,
    pub guarding: Guarding,
}

impl Breakpoint {
    pub fn should_be_inserted(&self) -> bool {
        self.enabled && self.launch.as_ref().is_none_or(|wait| !wait.open.is_empty())
    }

    pub fn binding(&self, process: Option<&dyn Process>) -> Binding {
        process.zip(self.id).map(|(process, id)| process.binding(id)).unwrap_or_default()
    }

    pub fn describe(&self, binding: &Binding) -> BreakpointInfo {
        let given = match &self.request.location {
            Location::Line { file, line } => Some((file.clone(), *line)),
            _ => None,
        };
        let (file, line) = given.unzip();
        BreakpointInfo {
            number: self.number,
            command: self.command(),
            file,
            line: binding.line.filter(|_| !binding.addresses.is_empty()).or(line),
            pending: self.id.is_some() && binding.addresses.is_empty(),
            enabled: self.enabled,
            hits: self.hits,
        }
    }

    /// The command that would set it.
    fn command(&self) -> String {
        let (text, location) = (self.request.to_string(), self.request.location.to_string());
        let Some(wait) = &self.launch else { return text };
        let (verb, rest) = text.split_once(' ').unwrap_or_default();
        format!("{verb} {location} launch {}{}", wait.number, &rest[location.len()..])
    }

    /// Counts a hit, and says whether to act on it.
    fn count_hit(&mut self) -> bool {
        self.hits += 1;
        let acted_on = self.hits.saturating_sub(self.request.ignore);
        self.enabled = self.request.limit.is_none_or(|limit| acted_on < limit);
        acted_on > 0
    }

    /// Counts the hits and reports them if it is a trace. Otherwise, gives the stop.
    pub fn act_on(&mut self, hits: Vec<Hit>, reporter: &Reporter) -> Option<StopEvent> {
        let (number, others) = (self.number, hits.len().saturating_sub(1) as u64);
        for hit in hits {
            if !self.enabled || !(self.count_hit() || hit.problem.is_some()) {
                continue;
            }
            if self.request.stops() {
                let crowd = (others > 0 && self.request.condition.is_some()).then(|| {
                    format!("the condition also holds in {}", plural(others, "other thread"))
                });
                let rest = (hit.unjudged > 0).then(|| {
                    format!("it was not judged in {} there", plural(hit.unjudged, "further thread"))
                });
                let crowd =
                    crowd.into_iter().chain(rest).reduce(|crowd, rest| format!("{crowd}; {rest}"));
                let company = (hit.other_blocks > 0).then(|| {
                    format!(
                        "it is also hit in {}, which will move on too",
                        plural(hit.other_blocks, "other block")
                    )
                });
                let event = StopEvent::new(StopReason::Breakpoint, hit.focus);
                let detail = hit.problem.or(crowd).or(company);
                return Some(StopEvent { breakpoint: Some(number), detail, ..event });
            }
            let coordinates =
                if let Focus::Gpu(id) = hit.focus { Some(id.coordinates()) } else { None };
            reporter.report(match hit.problem {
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
}

#[derive(Default)]
pub(crate) struct Breakpoints {
    all: Vec<Breakpoint>,
    last_number: u32,
    /// Stop when a CUDA call returns an error.
    pub(super) catch_api_errors: bool,
    /// The present motion is a step of the host, which gdb would give up at a stop for guards.
    pub(super) is_stepping_host: bool,
    /// The child that is followed. Its parent must not stop in the agent, since nobody would resume it.
    pub(super) child: Option<u32>,
    /// By the tag of their records.
    pub(super) recorders: Vec<Recorder>,
}

impl Breakpoints {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Breakpoint> {
        self.all.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Breakpoint> {
        self.all.iter_mut()
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = &Breakpoint> {
        self.iter().filter(|found| found.enabled)
    }

    pub(super) fn has_enabled(&self) -> bool {
        self.enabled().next().is_some()
    }

    /// Whether one has reached its limit, and is still inserted.
    pub(super) fn has_spent(&self) -> bool {
        self.iter().any(|found| !found.enabled && found.id.is_some())
    }

    pub(super) fn get(&self, number: u32) -> Result<&Breakpoint> {
        let found = self.iter().find(|found| found.number == number);
        found.ok_or_else(|| Error::no_such("breakpoint", number))
    }

    pub(super) fn get_mut(&mut self, number: u32) -> Result<&mut Breakpoint> {
        let found = self.iter_mut().find(|found| found.number == number);
        found.ok_or_else(|| Error::no_such("breakpoint", number))
    }

    /// This number or else the newest, if there is such a breakpoint.
    pub fn number_or_newest(&self, number: Option<u32>) -> Result<u32> {
        Ok(self.get(number.unwrap_or(self.last_number))?.number)
    }

    /// Lets its next `count` hits pass.
    pub fn ignore(&mut self, number: u32, count: u64) -> Result<()> {
        let breakpoint = self.get_mut(number)?;
        breakpoint.request.ignore = breakpoint.hits.saturating_add(count);
        Ok(())
    }

    pub(super) fn add(&mut self, request: BreakRequest, launch: Option<LaunchWait>) -> u32 {
        self.last_number += 1;
        self.all.push(Breakpoint {
            number: self.last_number,
            request,
            enabled: true,
            hits: 0,
            id: None,
            launch,
            reached: false,
            selected: false,
            is_new: true,
            was_set_on_threads: false,
            has_met_step: false,
            guarding: Guarding::default(),
        });
        self.last_number
    }

    /// For a watchpoint.
    pub(super) fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// Takes back the one just added, and frees its number.
    pub(super) fn undo_add(&mut self) {
        self.all.pop();
        self.last_number -= 1;
    }

    pub(super) fn remove(&mut self, number: u32) {
        self.all.retain(|found| found.number != number);
    }

    pub(super) fn is_traced(&self, process: &dyn Process, pc: Pc) -> bool {
        let mut traces = self.iter().filter(|found| !found.request.stops());
        traces.any(|trace| trace.binding(Some(process)).addresses.contains(&pc))
    }

    /// Those whose visits must be told apart during this motion.
    pub(super) fn counted(&self, motion: Motion) -> Vec<u32> {
        let counted = self.enabled().filter(|found| match motion {
            Motion::ContinueStep => true,
            Motion::Continue => !found.request.is_plain(),
            // gdb would give up a step of the host at a breakpoint that tells visits apart.
            _ => false,
        });
        counted.map(|found| found.number).collect()
    }

    /// Makes the process's breakpoints those of ours that are enabled.
    pub(super) fn sync(&mut self, process: &dyn Process) -> Result<()> {
        let unwanted = self.iter_mut().filter(|found| !found.should_be_inserted());
        process
            .delete_breakpoints(&Vec::from_iter(unwanted.filter_map(|found| found.id.take())))?;
        for missing in
            self.iter_mut().filter(|found| found.should_be_inserted() && found.id.is_none())
        {
            let BreakRequest { location, selection, .. } = &missing.request;
            missing.id = process.insert_breakpoint(location, selection)?;
        }
        process.stop_at_launches(
            self.enabled().any(|found| found.request.location == Location::Launch),
        )
    }

    /// For as long as another process is debugged.
    pub(super) fn take_ids(&mut self) -> BreakpointIds {
        self.iter_mut().for_each(|found| found.guarding.retire());
        self.iter_mut().filter_map(|found| Some((found.number, found.id.take()?))).collect()
    }

    pub(super) fn restore_ids(&mut self, ids: &BreakpointIds) {
        for found in self.iter_mut() {
            found.id = ids.get(&found.number).copied();
            found.guarding.retire();
        }
    }

    /// For a new run, in a process that has none of them.
    pub(super) fn reset(&mut self) {
        (self.recorders, self.child) = Default::default();
        for breakpoint in &mut self.all {
            breakpoint.launch = breakpoint.launch.take().map(|wait| LaunchWait::new(wait.number));
            breakpoint.enabled |=
                breakpoint.request.limit.is_some_and(|limit| breakpoint.hits >= limit);
            (breakpoint.id, breakpoint.hits, breakpoint.guarding) = Default::default();
            (breakpoint.reached, breakpoint.selected, breakpoint.has_met_step) = Default::default();
        }
    }
}

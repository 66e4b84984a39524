//! Completes a diagnosis from the agent's logs, of the program and of its children.

use crate::investigator::Investigator;
use crate::{device_launches, logged, unattended};
use itertools::Itertools;
use std::rc::Rc;
use tracing::debug;
use warpdbg_report::{Cause, Diagnosis, Note, Result, StopReason};
use warpdbg_system::files;
use warpdbg_target::{Agent, Context, DUMP_EXTENSION, Debuggee, Log, Options, Sources, is_alive};

pub(crate) const WITHOUT_AGENT: &str = "the program ran without the agent.";
const LOST_FAULT: &str = "the host stopped while a long kernel was running, and cuda-gdb can lose a fault then. `explain` on a run without breakpoints loses none.";

/// Takes back an all-clear, for the reason given.
pub(crate) fn doubt(report: &mut Diagnosis, why: &str) {
    (report.summary, report.incomplete) = (format!("Nothing was seen to fail, but {why}"), true);
}

/// Explains the dumps that children have left in the agent's folder, which the session removes.
fn explain_children(agent: &Agent, options: &Options) -> Result<Option<Diagnosis>> {
    let mut dumps = files::elf_files_in(agent.folder())?;
    dumps.retain(|path| path.extension().is_some_and(|end| end == DUMP_EXTENSION));
    let mut all = unattended::fold(&dumps, options)?.into_iter();
    let Some(mut first) = all.find(|it| it.cause != Cause::None) else { return Ok(None) };
    let log = |dump: &str| Log::of_dump(dump.as_ref()).inspect_err(|error| debug!(%error)).ok();
    let process = |dump: &String| Some(log(dump)??.process());
    let names = |report: &Diagnosis| report.dumps.iter().filter_map(process).join(", and ");
    first.notes.insert(0, Note::InChild(names(&first)));
    let others = all.map(|it| Note::OtherDump { processes: names(&it), summary: it.summary });
    first.notes.extend(others);
    first.dumps.clear();
    Ok(Some(first))
}

/// Revises the diagnosis of a run in which no fault was seen, by the logs of all its processes. A
/// logged cause replaces it, and a process that was not watched to its end bars an all-clear.
fn review_logs(
    logs: &[Rc<Log>],
    first_pid: Option<u32>,
    mut found: Diagnosis,
    sources: &Sources,
) -> Diagnosis {
    let (logs, ending) = (|| logs.iter().map(|log| &**log), found.cause);
    if let Some(fault) = logs().find_map(logged::unseen_fault) {
        return fault;
    }
    let pid = |log: &Log| log.journal.process.pid;
    let is_child = |log: &Log| Some(pid(log)) != first_pid;
    let notes_of = |log: &Log| {
        let child = is_child(log).then(|| log.process());
        logged::notes(log).into_iter().map(move |note| match &child {
            Some(child) => Note::InProcess(child.clone(), Box::new(note)),
            None => note,
        })
    };
    let has_ended = matches!(ending, Cause::None | Cause::ExitStatus | Cause::HostSignal);
    let cause_in = |log| Some((log, logged::cause(log, ending == Cause::ExitStatus)?));
    if let Some((log, mut cause)) = logs().filter(|_| has_ended).find_map(cause_in) {
        let notes = &mut cause.notes;
        notes.extend(is_child(log).then(|| Note::InChild(log.process())));
        let later = Note::Later { summary: found.summary };
        notes.extend((ending == Cause::HostSignal).then_some(later));
        notes.extend(logs().filter(|it| pid(it) != pid(log)).flat_map(notes_of));
        let launch = cause.launch.iter().flat_map(|launch| &launch.frames);
        let site = cause.frames.iter().chain(launch).next().cloned().unwrap_or_default();
        let text =
            site.source.zip(site.line).and_then(|(file, line)| sources.line_text(&file, line));
        return Diagnosis { file: site.file, line: site.line, text, ..cause };
    }
    found.notes.extend(logs().flat_map(notes_of));
    let is_running = |log: &&Log| is_child(log) && is_alive(pid(log));
    found.notes.extend(logs().filter(is_running).map(|log| Note::StillRunning(log.process())));
    let unwatched = logs().find(|log| is_running(log) || log.journal.process.is_incomplete);
    if let Some(log) = unwatched.filter(|_| ending == Cause::None) {
        doubt(&mut found, &format!("{} was not watched to its end.", log.process()));
    }
    found
}

/// Revises a diagnosis by the agent's logs, and says what the agent cannot have seen.
pub(crate) fn review(
    agent: &Agent,
    first_pid: Option<u32>,
    found: Diagnosis,
    sources: &Sources,
) -> Result<Diagnosis> {
    let logs = agent.processes().into_iter().map(|pid| agent.log(pid));
    let logs = logs.flatten_ok().collect::<Result<Vec<_>>>()?;
    let mut found = review_logs(&logs, first_pid, found, sources);
    if !logs.is_empty() && matches!(found.cause, Cause::None | Cause::ExitStatus) {
        found.notes.push(Note::RuntimeErrorsUnseen);
    } else if found.cause == Cause::None {
        doubt(&mut found, "the agent saw no process use CUDA.");
        found.notes.push(Note::AgentSawNothing);
    }
    Ok(found)
}

impl Investigator<'_> {
    /// Explains the program from what the debugger has seen, completed by the agent's logs.
    pub(crate) fn explanation(&self) -> Result<Diagnosis> {
        let Context { options, sources, .. } = &**self.inspector.context;
        let log = self.inspector.target.log();
        if let (Ok(Some(log)), Debuggee::Dump(_), None) =
            (&log, self.controller.debuggee(), &options.executable)
        {
            let latest = log.journal.launches.back().map(|launch| log.objects(launch.stack));
            self.inspector.caches.argument_names.look_in(latest.unwrap_or_default());
        }
        let mut found = self.diagnose()?;
        if self.inspector.is_past() {
            return Ok(found);
        }
        let is_in_kernel = self.inspector.gpu_focus().is_ok() && found.cause != Cause::None;
        match log {
            Ok(Some(log)) if is_in_kernel => self.add_launch(&mut found, &log)?,
            Err(error) => found.notes.push(Note::UnreadableLog { error: error.to_string() }),
            Ok(_) => {}
        }
        let is_settled = is_in_kernel || self.run.fault.is_some();
        let reason = self.run.stop.as_ref().map(|stop| stop.reason);
        let is_over = matches!(reason, None | Some(StopReason::Signal | StopReason::Timeout));
        match self.inspector.target.agent() {
            Some(agent) if !is_settled && is_over => {
                found = match explain_children(agent, options)? {
                    Some(child) => child,
                    None => review(agent, agent.first_pid(), found, sources)?,
                };
                self.add_setup_failures(&mut found);
            }
            None if let Some(simulator) = self.inspector.target.simulator() => {
                if !is_settled && is_over && self.state.evidence.borrow().earlier_failure.is_none()
                {
                    let logs =
                        Vec::from_iter(simulator.processes().into_iter().map(|(log, _)| log));
                    found = review_logs(&logs, simulator.first_pid(), found, sources);
                    if logs.is_empty() && found.cause == Cause::None {
                        doubt(&mut found, "no process has used the CUDA runtime.");
                    }
                }
                return Ok(found);
            }
            None if !is_settled && self.inspector.target.program().is_some() => {
                found.notes.push(Note::NoAgent);
                if found.cause == Cause::None && self.run.exit.is_some() {
                    doubt(&mut found, WITHOUT_AGENT);
                }
            }
            _ => {}
        }
        let has_ended_well = found.cause == Cause::None && self.run.exit.is_some();
        if let Some(why) = has_ended_well.then(|| self.why_fault_may_be_lost()).flatten() {
            doubt(&mut found, why);
        }
        Ok(found)
    }

    /// Returns why cuda-gdb may have kept a fault from both us and the program.
    fn why_fault_may_be_lost(&self) -> Option<&'static str> {
        if self.controller.may_have_lost_fault() {
            return Some(LOST_FAULT);
        }
        let log = self.inspector.log()?;
        // A run that only looks for a failure leaves its children without a debugger.
        let first_pid = self.inspector.target.agent().and_then(Agent::first_pid);
        let was_debugged = !self.run.seeks_failure || first_pid == Some(log.journal.process.pid);
        (was_debugged && device_launches::are_possible_in(&log))
            .then_some(device_launches::MAY_BE_SWALLOWED)
    }
}

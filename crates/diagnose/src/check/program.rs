//! Checks a whole program on a GPU: runs it once under a monitor, and reports what that has seen.

use super::{CheckRequest, PROGRESS_EVERY, ProgramFindings};
use crate::rerun::site_at;
use crate::unattended::fold;
use crate::{Diagnoser, device_launches};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use warpdbg_monitor::{Monitor, ProcessReport, Settings};
use warpdbg_report::{CheckReport, Error, Finding, FindingKind, Participant, Refusal, Result};
use warpdbg_report::{UncheckedReason, plural, users_site};
use warpdbg_system::files;
use warpdbg_target::{
    Agent, DUMP_EXTENSION, Launch, Log, LoggedSources, Options, Terminal, dump_variables, is_alive,
};

const POLL: Duration = Duration::from_millis(2);

/// How a checked program has ended.
enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Interrupted,
}

impl Diagnoser<'_> {
    pub(super) fn check_program(
        &mut self,
        mut launch: Launch,
        request: &CheckRequest,
    ) -> Result<CheckReport> {
        let context = self.controller.context().clone();
        let agent = Agent::install(&launch, &context.options, |why| context.warn_once(why))?;
        let (agent, dumps) = (agent.ok_or(Refusal::NoAgent)?, files::private_folder()?);
        agent.add_to(&mut launch);
        let settings = Settings {
            kernel: request.kernel.clone(),
            launch: request.launch,
            has_no_caching: launch.has_no_caching(),
            sources: context.sources.clone(),
            locate: site_at,
        };
        let (monitor, mut command) = (Monitor::start(agent.folder(), settings)?, launch.command());
        // A driver that is to write dumps can swallow a child kernel's fault, or crash at it.
        if !device_launches::are_possible(&launch) {
            let pattern = dumps.path().join(format!("%p.{DUMP_EXTENSION}"));
            command.envs(dump_variables(&pattern, &agent.pipes()));
        }
        let terminal = self.connect(&launch, &mut command)?;
        let ending = self.supervise(&mut command, &monitor, &agent)?;
        terminal.inspect(Terminal::flush);
        let (mut found, processes) = (ProgramFindings::default(), monitor.finish());
        let is_whole = request.kernel.is_none() && request.launch.is_none();
        found.report.look_for(
            FindingKind::IN_LAUNCH.into_iter().chain(is_whole.then_some(FindingKind::StreamRace)),
        );
        found.report.is_from_gpu = true;
        let mut has_faulted = false;
        for mut process in processes {
            let stacks = Log::of_stacks(std::mem::take(&mut process.stacks));
            let log = agent.log(process.pid)?;
            let nvrtc_sources = log.as_deref().map(LoggedSources::of).unwrap_or_default();
            for examination in std::mem::take(&mut process.examinations) {
                nvrtc_sources.show(Some(&examination.code.kernel.name), &context.sources);
                self.report_examination(examination, &stacks, &mut found)?;
            }
            if self.report_fault(
                &process,
                (&stacks, log.as_deref()),
                &launch,
                dumps.path(),
                &mut found.report,
            ) {
                (has_faulted, process.unfinished) = (true, None);
            }
            super::coverage::report(&process, &stacks, &mut found.report);
            if is_whole {
                self.report_order(&process, &stacks, &mut found.report)?;
                log.iter().for_each(|log| self.report_failed_calls(log, &mut found.report));
            }
            if log.is_some_and(|log| log.journal.process.is_incomplete) || is_alive(process.pid) {
                let summary = format!("Process {} could not be followed to its end.", process.pid);
                found.report.leave_out(UncheckedReason::OtherProcesses, None, summary);
            }
        }
        if is_whole {
            let stands = self.report_operators(&agent, &mut found.report)?;
            found.retain(stands);
        }
        note_ending(&ending, has_faulted, &mut found.report);
        Ok(self.conclude(found, request))
    }

    /// Gives the program its input and output: ours, if the session is only for this check.
    fn connect(&self, launch: &Launch, command: &mut Command) -> Result<Option<Terminal>> {
        let context = self.controller.context();
        if context.options.only_checks {
            command.stdout(std::io::stderr());
            return Ok(None);
        }
        let terminal = launch.terminal.is_none().then(|| Terminal::open(context)).transpose()?;
        terminal.iter().for_each(Terminal::connect_input);
        if let Some(path) = launch.terminal.as_ref().or(terminal.as_ref().map(|it| &it.path)) {
            let open = || {
                File::options().read(true).write(true).open(path).map_err(Error::file("open", path))
            };
            command.stdin(open()?).stdout(open()?).stderr(open()?).process_group(0);
        }
        Ok(terminal)
    }

    /// Runs the program until it and the interpreter have ended, or must be stopped.
    fn supervise(&self, command: &mut Command, monitor: &Monitor, agent: &Agent) -> Result<Ending> {
        let (context, program) = (self.controller.context(), command.get_program().to_owned());
        let mut child = command.spawn().map_err(Error::file("start", &program))?;
        let (mut stopped, mut last_news) = (None, Instant::now());
        loop {
            let status = child.try_wait().map_err(Error::file("wait for", &program))?;
            let is_late =
                context.options.deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if stopped.is_none() && (context.interrupt.take() || is_late) {
                stopped = Some(if is_late { Ending::TimedOut } else { Ending::Interrupted });
                monitor.cancel();
                child.kill().ok();
                agent
                    .processes()
                    .into_iter()
                    .for_each(|pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL));
            }
            if let Some(status) = status.filter(|_| !monitor.is_busy()) {
                return Ok(stopped.unwrap_or(Ending::Exited(status)));
            } else if last_news.elapsed() > PROGRESS_EVERY {
                last_news = Instant::now();
                context.progress(match status {
                    Some(_) => "checking blocks on the CPU".to_owned(),
                    None => format!("checked {} on the GPU", plural(monitor.launches(), "launch")),
                });
            }
            std::thread::sleep(POLL);
        }
    }

    /// Adds a finding if the GPU has faulted in a process, and returns whether it has. The driver's
    /// dump has the thread and the line.
    fn report_fault(
        &self,
        process: &ProcessReport,
        (stacks, log): (&Log, Option<&Log>),
        launch: &Launch,
        dumps: &Path,
        report: &mut CheckReport,
    ) -> bool {
        let dump = dumps.join(format!("{}.{DUMP_EXTENSION}", process.pid));
        let options = Options {
            executable: Some(launch.program.clone()),
            ..self.controller.context().options.clone()
        };
        let explained = dump.exists().then(|| fold(&[dump], &options).ok()?.pop()).flatten();
        let has_dump = explained.is_some();
        let Some(diagnosis) = explained.or_else(|| crate::logged::unseen_fault(log?)) else {
            return false;
        };
        let (site, coordinates) =
            (users_site(&diagnosis.frames), diagnosis.culprits.first().map(|it| it.coordinates));
        let launch =
            process.unfinished.as_ref().map(|named| super::examined::describe(named, stacks));
        let mut summary = diagnosis.summary.clone();
        summary.extend(launch.iter().map(super::launch_in_words));
        if !has_dump {
            summary += " `warpdbg explain --memcheck` can find the place.";
        }
        let party =
            Participant { coordinates, text: self.inspect().line_text(&site), site, launch };
        let finding =
            Finding::new(FindingKind::Fault, &diagnosis.kernel.unwrap_or_default(), party);
        report.findings.push(Finding { summary, is_lost: true, ..finding });
        true
    }
}

/// Says how the checked program has ended, unless that was well.
fn note_ending(ending: &Ending, has_faulted: bool, report: &mut CheckReport) {
    let (reason, summary) = match ending {
        _ if has_faulted => {
            (UncheckedReason::CutShort, "The fault ended the GPU's work.".to_owned())
        }
        Ending::TimedOut => {
            (UncheckedReason::TimeLimit, "The time ran out before the program ended.".to_owned())
        }
        Ending::Interrupted => (UncheckedReason::CutShort, "The check was interrupted.".to_owned()),
        Ending::Exited(status) if status.success() => return,
        Ending::Exited(status) if status.code().is_some() => {
            return report.note(format!("The program itself has failed ({status})."));
        }
        Ending::Exited(status) => (
            UncheckedReason::CutShort,
            format!("The program ended early ({status}); `explain` says why."),
        ),
    };
    report.leave_out(reason, None, summary);
}

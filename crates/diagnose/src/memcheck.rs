//! `explain --memcheck`: overruns too small to fault, found by compute-sanitizer.

use crate::fault_report::{FaultReport, is_assert_handler};
use crate::sanitizer::{self, Record, SANITIZER, SanitizerLog};
use crate::spawn::run_program;
use itertools::Itertools;
use std::collections::HashSet;
use std::fs::DirEntry;
use std::path::Path;
use std::process::ExitStatus;
use warpdbg_report::{Cause, Culprit, Diagnosis, Error, Note, Result, Uncounted, plural};
use warpdbg_system::{files, tools};
use warpdbg_target::{Interrupt, Launch, Options, is_pooling_library};

const MAX_HOST_FRAMES: usize = 8;

/// Runs a program under memcheck, and returns a diagnosis for each line with findings, or one that
/// says that there are none.
pub fn run(launch: &Launch, options: &Options, interrupt: &Interrupt) -> Result<Vec<Diagnosis>> {
    let (program, folder) = (tools::program(launch.program.as_os_str())?, files::private_folder()?);
    let path = folder.path().join("memcheck.log");
    let tool = tools::toolkit_program(SANITIZER, options.cuda_gdb.as_deref())?;
    let launch = Launch { program, ..launch.clone() };
    let mut command = sanitizer::wrap(&launch, &tool, &path).command();
    // The dynamic loader lists the libraries of each process in a file of its own.
    let lists = files::private_folder()?;
    command.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", lists.path().join("libraries"));
    let (status, was_stopped) = run_program(&mut command, options, interrupt, || false)?;
    let log = SanitizerLog::parse(&std::fs::read(&path).map_err(Error::file("read", &path))?);
    let faults = faults_in(&log);
    if !faults.is_empty() {
        return Ok(faults);
    }
    let mut verdict = verdict(&log, status, was_stopped)?;
    let has_pools = has_loaded_pools(lists.path(), &launch);
    let has_pools = has_pools.map_err(Error::file("read", lists.path()))?;
    verdict.notes.extend(has_pools.then_some(Note::SanitizerSeesPools));
    Ok(vec![Diagnosis { incomplete: has_pools, ..verdict }])
}

/// Returns whether the loader's lists in a folder name a library that cuts arrays from pools.
fn has_loaded_pools(lists: &Path, launch: &Launch) -> std::io::Result<bool> {
    let has_no_caching = launch.has_no_caching();
    let names_pools = |list: std::io::Result<DirEntry>| {
        let bytes = std::fs::read(list?.path())?;
        Ok(is_pooling_library(&String::from_utf8_lossy(&bytes), has_no_caching))
    };
    std::fs::read_dir(lists)?.map(names_pools).process_results(|mut all| all.any(|found| found))
}

/// Returns the faults in a log, with the threads that fail alike on one line folded together.
fn faults_in(log: &SanitizerLog) -> Vec<Diagnosis> {
    let (mut faults, mut shown) = (Vec::<(_, Diagnosis)>::new(), 0);
    for (title, fault) in log.records().filter_map(|it| Some((it.title(), explain(&it)?))) {
        let key = (title, fault.kernel.clone(), fault.frames.first().map(|site| site.location()));
        match faults.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) => known.culprits.extend(fault.culprits),
            None => faults.push((key, fault)),
        }
        shown += 1;
    }
    let uncounted = match log.error_count() {
        Some(errors) => (errors > shown).then_some(Uncounted::SanitizerLimit { errors, shown }),
        None => Some(Uncounted::SanitizerUnfinished),
    };
    for (_, fault) in &mut faults {
        let mut seen = HashSet::new();
        fault.culprits.retain(|culprit| seen.insert(culprit.coordinates));
        fault.notes.extend(uncounted.clone().map(Note::MoreMayBeGuilty));
    }
    faults.into_iter().map(|(_, fault)| fault).collect()
}

/// Judges a log in which no fault is understood. Only its own summary can say that all is well.
fn verdict(log: &SanitizerLog, status: ExitStatus, was_stopped: bool) -> Result<Diagnosis> {
    let failure = |text: String| Err(Error::ToolFailed { tool: SANITIZER, message: text.into() });
    let (errors, excerpt) = (log.error_count(), log.excerpt());
    let (cause, summary) = match errors {
        _ if was_stopped => (Cause::Hang, "The program was stopped before compute-sanitizer had a verdict. It runs far slower there.".to_owned()),
        None if excerpt.is_empty() => return failure(format!("it ended without a verdict ({status})")),
        None => return failure(excerpt),
        Some(_) if log.has_failed() => return failure(excerpt),
        Some(errors @ 1..) => (Cause::Exception, format!("compute-sanitizer found {}: {excerpt}", plural(errors, "error"))),
        Some(0) if status.success() => (Cause::None, "compute-sanitizer found no bad access.".to_owned()),
        Some(0) => (Cause::ExitStatus, format!("compute-sanitizer found no bad access. The program failed ({status}).")),
    };
    let notes =
        Vec::from_iter((errors == Some(0) && !was_stopped).then_some(Note::SanitizerLimits));
    Ok(Diagnosis { notes, ..Diagnosis::new(cause, summary) })
}

/// Explains a record, if it blames a thread.
fn explain(record: &Record<'_>) -> Option<Diagnosis> {
    let culprit = Culprit::new(record.thread()?, record.address(), record.nearest());
    let (title, frames) = (record.title(), record.frames());
    let cause = match &*title {
        _ if record.is_misaligned() => Cause::MisalignedAddress,
        _ if record.is_invalid_access() => Cause::IllegalAddress,
        _ if title.starts_with("Stack overflow") => Cause::StackOverflow,
        "Warp assert" => Cause::Assert,
        "Trace/breakpoint trap" => Cause::Trap,
        _ => Cause::Exception,
    };
    let mut notes = Vec::from_iter(launch_note(record));
    notes.extend(matches!(cause, Cause::Assert | Cause::Trap).then_some(Note::SanitizerLacksLine));
    let kernel = frames.iter().rfind(|it| !is_assert_handler(it)).map(|it| it.function.clone());
    let report = FaultReport { cause, title, kernel, frames, has_code: false };
    Some(Diagnosis { culprits: vec![culprit], notes, ..report.assemble(|_| None) })
}

/// Tells the host frames that have lines, or those that have names if none has a line.
fn launch_note(record: &Record<'_>) -> Option<Note> {
    let mut frames = record.host_frames();
    let has_lines = frames.iter().any(|frame| frame.line.is_some());
    frames.retain(|site| if has_lines { site.line.is_some() } else { !site.function.is_empty() });
    frames.truncate(MAX_HOST_FRAMES);
    (!frames.is_empty()).then(|| Note::LaunchedFrom(frames.iter().join(", called from ")))
}

//! Runs a program at full speed with no debugger, and explains the dumps that the driver writes.

use crate::Diagnostics;
use crate::processes::{WITHOUT_AGENT, doubt, review};
use crate::spawn::run_program;
use itertools::Itertools;
use std::path::{Path, PathBuf};

use std::sync::Arc;

use warpdbg_report::{Cause, Diagnosis, Error, FileProblem, Note, Result};
use warpdbg_system::{files, tools};
use warpdbg_target::{Agent, Context, DUMP_EXTENSION, Debuggee, Interrupt, Launch};
use warpdbg_target::{Log, Options, Sources, ask_for_dumps, dump_variables, is_alive};

/// Runs a program with no debugger, and explains how it ends. Its dumps stay in `folder`, each with
/// the agent's log of its process. With `keeps_memory` they hold global memory, and can be rerun.
pub fn explain_run(
    launch: &Launch,
    options: &Options,
    folder: &Path,
    interrupt: &Interrupt,
    keeps_memory: bool,
) -> Result<Vec<Diagnosis>> {
    let (program, private) =
        (tools::program(launch.program.as_os_str())?, files::private_folder()?);
    std::fs::create_dir_all(folder).map_err(Error::file("create", folder))?;
    let folder = std::path::absolute(folder).map_err(Error::file("find", folder))?;
    let (prefix, mut notes) = (format!("warpdbg-{}-", std::process::id()), Vec::new());
    let note = |why: String| notes.push(Note::AgentNotInstalled(why));
    let agent = Agent::install(launch, options, note)?;
    let mut launch = Launch { program: program.clone(), ..launch.clone() };
    agent.iter().for_each(|agent| agent.add_to(&mut launch));
    let mut command = launch.command();
    let pattern = folder.join(format!("{prefix}%h-%p.{DUMP_EXTENSION}"));
    command.envs(dump_variables(&pattern, private.path()));
    if keeps_memory {
        command.env("CUDA_COREDUMP_GENERATION_FLAGS", "skip_nonrelocated_elf_images");
    }
    let ask_for_dumps = || !ask_for_dumps(private.path()).is_empty();
    let (status, stopped) = run_program(&mut command, options, interrupt, ask_for_dumps)?;
    let entries = folder.read_dir().map_err(Error::file("read", &folder))?.flatten();
    let dumps = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    let dumps = dumps.map(|entry| entry.path()).sorted().collect_vec();
    for (agent, dump) in agent.iter().cartesian_product(&dumps) {
        let pid = dump.file_stem().and_then(|stem| stem.to_str()?.rsplit('-').next()?.parse().ok());
        let log = pid.map(|pid| agent.log(pid)).transpose()?.flatten();
        log.map_or(Ok(()), |log| log.store(&Log::path_beside(dump)))?;
    }
    if !dumps.is_empty() {
        let mut found = fold(&dumps, &Options { executable: Some(program), ..options.clone() })?;
        // The driver writes a dump only when something is wrong.
        for unexplained in found.iter_mut().filter(|found| found.cause == Cause::None) {
            unexplained.cause = Cause::Exception;
            unexplained.summary =
                format!("The program left a dump ({status}), but that shows no cause.");
        }
        if found.is_empty() {
            return Err(Error::bad_file(&dumps[0], FileProblem::NotDump));
        }
        return Ok(found);
    }
    let (cause, summary) = match (stopped, status.success()) {
        (true, _) => {
            (Cause::Hang, "The program was still running, but had no kernel to dump.".to_owned())
        }
        (_, true) => (Cause::None, "The program ended normally, with no GPU fault.".to_owned()),
        _ => (Cause::ExitStatus, format!("The program failed ({status}), with no GPU fault.")),
    };
    let mut found = Diagnosis { cause, summary, notes, ..Diagnosis::default() };
    let Some(agent) = agent else {
        if cause == Cause::None {
            doubt(&mut found, WITHOUT_AGENT);
        }
        return Ok(vec![found]);
    };
    // Where only one process has used CUDA and it has ended, it needs no name.
    let only = agent.processes().into_iter().exactly_one().ok().filter(|&pid| !is_alive(pid));
    let sources = Sources::new(options.source_folders.clone());
    Ok(vec![review(&agent, only, found, &sources)?])
}

/// Explains each dump in a folder. Those that tell the same story become one, the rarest first.
pub fn explain_folder(folder: &Path, options: &Options) -> Result<Vec<Diagnosis>> {
    let folded = fold(&files::elf_files_in(folder)?, options)?;
    if folded.is_empty() { Err(Error::bad_file(folder, FileProblem::NoDumps)) } else { Ok(folded) }
}

/// Explains some dumps, and folds those with the same cause, kernel and line into one answer.
pub(crate) fn fold(dumps: &[PathBuf], options: &Options) -> Result<Vec<Diagnosis>> {
    let (mut all, mut unreadable) = (Vec::<Diagnosis>::new(), Vec::new());
    for path in dumps {
        let context = Context::new(options.clone(), Arc::new(drop), Interrupt::default());
        let opened = Diagnostics::open(Debuggee::Dump(path.clone()), context);
        let mut found = match opened.and_then(|(controller, state)| state.explain(&controller)) {
            Ok(found) => found,
            Err(Error::BadFile { problem: FileProblem::NotDump, .. }) => continue,
            Err(error) => {
                unreadable.push(error);
                continue;
            }
        };
        found.dumps.push(path.display().to_string());
        let story = |found: &Diagnosis| {
            let path =
                found.frames.first().and_then(|site| Some(site.source.as_ref()?.path.clone()));
            (found.cause, found.kernel.clone(), found.file.clone(), found.line, path)
        };
        match all.iter_mut().find(|known| story(known) == story(&found)) {
            Some(known) => known.dumps.extend(found.dumps),
            None => all.push(found),
        }
    }
    // The ranks that only wait are seldom the cause.
    all.sort_by_key(|found| (found.dumps.len(), matches!(found.cause, Cause::Hang | Cause::None)));
    let Some(first) = all.first_mut() else { return unreadable.into_iter().map(Err).collect() };
    first.notes.extend(unreadable.iter().map(|it| Note::UnreadableDump { error: it.to_string() }));
    Ok(all)
}

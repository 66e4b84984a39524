//! compute-sanitizer's findings, for a launch that the interpreter cannot run.

use super::program::ProgramCheck;
use crate::Diagnoser;
use crate::sanitizer::{self, Record, SANITIZER, SanitizerLog};
use crate::spawn::run_quietly;
use std::collections::HashSet;
use std::process::Stdio;
use std::time::Instant;
use warpdbg_cuda::Coordinates;
use warpdbg_report::{Finding, FindingKind, Participant, Result, Site, UncheckedReason};
use warpdbg_source::names;
use warpdbg_system::{files, tools};

const TOOLS: [&str; 4] = ["memcheck", "racecheck", "synccheck", "initcheck"];
/// How many kernels are sanitized, since each costs four runs of the program.
const MAX_KERNELS: usize = 2;

fn party(thread: Coordinates, site: Site) -> Participant {
    Participant { coordinates: Some(thread), site, ..Participant::default() }
}

/// Returns the finding for a record of racecheck's.
fn race(record: &Record<'_>, kernel: &str) -> Option<Finding> {
    let sides = record.race()?.map(|(access, thread, site)| (access, party(thread, site)));
    let [(access, first), (other_access, second)] = sides;
    let (who, at) = (first.who(), first.site.location());
    let (other, there) = (second.who_beside(&first), second.site.location());
    let summary = format!(
        "Race in shared memory: {who} {access}s it at {at}, and {other} {other_access}s it at {there}."
    );
    Some(Finding { summary, other: Some(second), ..Finding::new(FindingKind::Race, kernel, first) })
}

/// Returns the finding for a record that blames one thread, unless it is of another kernel.
fn error(record: &Record<'_>, kernel: &str) -> Option<Finding> {
    let (title, frames) = (record.title(), record.frames());
    let stem = |name: &str| names::last_word(name.split('<').next().unwrap_or(name)).to_owned();
    if title.starts_with("Uninitialized") && stem(&frames.last()?.function) != stem(kernel) {
        return None;
    }
    let is_users = |site: &&Site| site.file.as_ref().is_some_and(|file| file.ends_with(".cu"));
    let party = party(record.thread()?, frames.iter().find(is_users).or(frames.first())?.clone());
    let kind = match &title {
        _ if record.is_misaligned() => FindingKind::Misaligned,
        _ if record.is_invalid_access() => FindingKind::OutOfBounds,
        title if title.starts_with("Uninitialized") => FindingKind::Uninitialised,
        title if title.starts_with("Barrier error") => FindingKind::DivergentBarrier,
        _ => FindingKind::Fault,
    };
    let summary =
        format!("{}: {}, at {}.", title.trim_end_matches('.'), party.who(), party.site.location());
    Some(Finding { summary, ..Finding::new(kind, kernel, party) })
}

/// Returns the findings in a log, folded by their kind and lines.
fn findings_in(log: &SanitizerLog, kernel: &str) -> Vec<Finding> {
    let (mut findings, mut counted) = (Vec::<Finding>::new(), HashSet::new());
    let key = |Finding { what, party, other, .. }: &Finding| {
        let mut lines = [party.site.line, other.as_ref().and_then(|other| other.site.line)];
        lines.sort();
        (*what, party.site.file.clone(), lines)
    };
    for found in log.records().filter_map(|it| race(&it, kernel).or_else(|| error(&it, kernel))) {
        let index = findings.iter().position(|it| key(it) == key(&found)).unwrap_or(findings.len());
        let is_new = counted.insert((index, found.party.coordinates));
        match findings.get_mut(index) {
            Some(known) => known.count += u64::from(is_new),
            None => findings.push(found),
        }
    }
    findings
}

impl Diagnoser<'_> {
    /// Runs the program under each of compute-sanitizer's tools, for the first few chosen kernels.
    /// The sanitizer miscounts when it is asked for one launch, so it checks all of a kernel's.
    pub(super) fn sanitize(&self, check: &mut ProgramCheck) -> Result<()> {
        let ProgramCheck { program: launch, refused: choices, report, .. } = check;
        let context = self.controller.context();
        let program = match tools::toolkit_program(SANITIZER, context.options.cuda_gdb.as_deref()) {
            Ok(program) => program,
            Err(error) => {
                let summary = format!("compute-sanitizer would check it, but {error}.");
                report.leave_out(UncheckedReason::NoSanitizer, None, summary);
                return Ok(());
            }
        };
        let (folder, mut seen) = (files::private_folder()?, HashSet::new());
        for choice in choices.iter().filter(|it| seen.insert(&it.kernel)).take(MAX_KERNELS) {
            let (name, mut finished) = (names::short_name(&choice.kernel), Vec::new());
            let filter = format!("kns={}", choice.kernel);
            for tool in TOOLS {
                context.progress(format!("running {tool} on {name}"));
                let mut flags = vec!["--show-backtrace", "device"];
                if tool == "racecheck" {
                    flags.extend(["--racecheck-report", "hazard"]);
                }
                // initcheck must see what the other kernels write.
                if tool != "initcheck" {
                    flags.extend(["--kernel-name", &filter]);
                }
                let path = folder.path().join(format!("{tool}{}", report.notes.len()));
                let wrapped = sanitizer::wrap(launch, &program, tool, &flags, &path);
                let end = self.time_limit();
                run_quietly(&wrapped, Stdio::null(), &context.interrupt, || Instant::now() >= end)?;
                // A tool that was stopped at once has written nothing.
                let log = SanitizerLog::parse(&std::fs::read(&path).unwrap_or_default());
                let findings = findings_in(&log, &name).into_iter();
                report.findings.extend(findings.map(|it| Finding { tool: Some(tool), ..it }));
                finished.extend(log.is_finished().then_some(tool));
                // After a bad access, the other tools would only see the same crash.
                if !report.findings.is_empty() && tool == "memcheck" {
                    break;
                }
            }
            report.note(match finished.is_empty() {
                true => format!("compute-sanitizer gave no verdict on {name}."),
                false => format!("compute-sanitizer has run {} on {name}. It does not look for NaNs, or for races in global memory.", finished.join(", ")),
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A log in the form of compute-sanitizer 13.0.
    const LOG: &str = "\
========= COMPUTE-SANITIZER
========= Error: Potential RAW hazard detected at __shared__ 0x5fc in block (2,0,0) :
=========     Write Thread (127,0,0) at flip(int *, int)+0xe0 in flip.cu:12
=========     Read Thread (128,0,0) at flip(int *, int)+0xf0 in flip.cu:14
=========     Current Value : 127
========= 
========= Warning: (Warp Level Programming) Potential WAR hazard detected at __shared__ 0x448 in block (2,0,0) :
=========     Read Thread (1,0,0) at flip(int *, int)+0xf0 in flip.cu:14
=========     Write Thread (0,0,0) at flip(int *, int)+0xe0 in flip.cu:12
========= 
========= Barrier error detected. Divergent thread(s) in warp.
=========     at void flip<(int)64>(T1 *, long)+0x5f0 in flip.cu:41
=========     by thread (4,0,0) in block (0,0,0)
========= 
========= Uninitialized __global__ memory read of size 1 bytes
=========     at other(float *)+0xbc0 in flip.cu:31
=========     by thread (2,15,0) in block (0,3,0)
========= 
========= Host API memory access error at host access to 0x7f7028805000 of size 9,996 bytes
========= 
========= ERROR SUMMARY: 5 errors
";

    #[test]
    fn findings_fold_and_keep_to_their_kernel() {
        let findings = findings_in(&SanitizerLog::parse(LOG.as_bytes()), "flip<64>");
        let facts = |finding: &Finding| {
            let thread = |party: &Participant| party.coordinates.unwrap().thread.0[0];
            let other = finding.other.as_ref().map(thread);
            (finding.what, thread(&finding.party), finding.party.site.line, finding.count, other)
        };
        assert_eq!(
            Vec::from_iter(findings.iter().map(facts)),
            [
                (FindingKind::Race, 127, Some(12), 2, Some(128)),
                (FindingKind::DivergentBarrier, 4, Some(41), 1, None)
            ]
        );
    }
}

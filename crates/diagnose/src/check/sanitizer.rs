//! compute-sanitizer's findings, for a launch that the interpreter cannot run.

use super::scan::Choice;
use crate::Diagnoser;
use crate::memcheck::{PADDING, log_lines, parse_frame};
use crate::unattended::run_quietly;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;
use warpdbg_cuda::{Coordinates, Dim3};
use warpdbg_report::is_users;
use warpdbg_report::{Checked, Finding, FindingKind, Party, Result, Site, UncheckedReason};
use warpdbg_source::names;
use warpdbg_system::{files, tools};
use warpdbg_target::Launch;

const TOOLS: [&str; 4] = ["memcheck", "racecheck", "synccheck", "initcheck"];
/// Each costs four runs of the program.
const MAX_KERNELS: usize = 2;

fn party(block: &str, thread: &str, site: Site) -> Option<Party> {
    let coordinates =
        Coordinates { block: Dim3::parse(block, 0).ok()?, thread: Dim3::parse(thread, 0).ok()? };
    Some(Party { coordinates: Some(coordinates), site, text: None })
}

/// `Error: Potential WAR hazard detected at __shared__ 0x80 in block (0,0,0) :`, and then two such as
/// `Read Thread (0,0,0) at sum(float *)+0x1f0 in a.cu:11`.
fn parse_race(lines: &[&str], kernel: &str) -> Option<Finding> {
    let block = lines.first()?.split_once(" in block ")?.1.trim_end_matches([' ', ':']);
    let mut sides = lines[1..].iter().filter_map(|line| {
        let (how, rest) = line.split_once(" Thread ")?;
        let (thread, frame) = rest.split_once(" at ")?;
        Some((how.to_lowercase(), party(block, thread, parse_frame(frame))?))
    });
    let ((how, first), (other_how, second)) = (sides.next()?, sides.next()?);
    let summary = format!(
        "Race in shared memory: {} {how}s it at {}, and {} {other_how}s it at {}.",
        first.who(),
        first.site.location(),
        second.who_beside(&first),
        second.site.location()
    );
    Some(Finding { summary, other: Some(second), ..Finding::new(FindingKind::Race, kernel, first) })
}

fn parse_error(lines: &[&str], kernel: &str) -> Option<Finding> {
    let after =
        |prefix: &'static str| lines.iter().filter_map(move |line| line.strip_prefix(prefix));
    let (thread, block) = after("by thread ").next()?.split_once(" in block ")?;
    let mut frames = after("at ").chain(after("Device Frame:")).map(parse_frame);
    let is_own = |site: &Site| {
        is_users(site) || site.file.as_ref().is_some_and(|file| file.ends_with(".cu"))
    };
    let outermost = frames.clone().next_back()?.function;
    let stem = |name: &str| names::last_word(name.split('<').next().unwrap_or(name)).to_owned();
    if lines[0].starts_with("Uninitialized") && stem(&outermost) != stem(kernel) {
        return None;
    }
    let party = party(block, thread, frames.clone().find(is_own).or(frames.next())?)?;
    let what = match lines[0] {
        _ if lines.iter().any(|line| line.ends_with("is misaligned")) => FindingKind::Misaligned,
        title if title.starts_with("Invalid __") => FindingKind::OutOfBounds,
        title if title.starts_with("Uninitialized") => FindingKind::Uninitialised,
        title if title.starts_with("Barrier error") => FindingKind::DivergentBarrier,
        _ => FindingKind::Fault,
    };
    let title = lines[0].replace("__", "");
    let summary =
        format!("{}: {}, at {}.", title.trim_end_matches('.'), party.who(), party.site.location());
    Some(Finding { summary, ..Finding::new(what, kernel, party) })
}

/// Folded by kind and lines.
fn parse(lines: &[&str], kernel: &str) -> Vec<Finding> {
    let (mut all, mut counted) = (Vec::<Finding>::new(), HashSet::new());
    let key = |own: &Finding| {
        let mut lines = [own.party.site.line, own.other.as_ref().and_then(|other| other.site.line)];
        lines.sort();
        (own.what, own.party.site.file.clone(), lines)
    };
    for part in lines.split(|line| line.is_empty() || *line == "COMPUTE-SANITIZER") {
        let Some(found) = parse_race(part, kernel).or_else(|| parse_error(part, kernel)) else {
            continue;
        };
        let index = all.iter().position(|own| key(own) == key(&found)).unwrap_or(all.len());
        let is_new = counted.insert((index, found.party.coordinates));
        match all.get_mut(index) {
            Some(known) => known.count += u64::from(is_new),
            None => all.push(found),
        }
    }
    all
}

/// compute-sanitizer's own choice of one launch miscounts, so it checks all of a kernel's.
fn arguments(tool: &str, kernel: &str, log: &Path, launch: &Launch) -> Vec<OsString> {
    let usual = "--print-limit 200 --show-backtrace device --report-api-errors no --tool";
    let mut all: Vec<OsString> = usual.split(' ').chain([tool]).map(Into::into).collect();
    if tool == "memcheck" {
        all.push(PADDING.into());
    }
    if tool == "racecheck" {
        all.extend(["--racecheck-report".into(), "hazard".into()]);
    }
    // initcheck must see what the other kernels write.
    if tool != "initcheck" {
        all.extend(["--kernel-name".into(), format!("kns={kernel}").into()]);
    }
    all.extend(["--log-file".into(), log.into(), launch.program.clone().into()]);
    [all, launch.arguments.clone()].concat()
}

impl Diagnoser<'_> {
    pub(super) fn sanitize(
        &self,
        launch: &Launch,
        choices: &[Choice],
        report: &mut Checked,
    ) -> Result<()> {
        let program = match tools::toolkit_program(
            "compute-sanitizer",
            self.controller.context().options.cuda_gdb.as_deref(),
        ) {
            Ok(program) => program,
            Err(error) => {
                report.leave_out(
                    UncheckedReason::NoSanitizer,
                    None,
                    format!("compute-sanitizer would check it, but {error}."),
                );
                return Ok(());
            }
        };
        let (folder, mut seen) = (files::private_folder()?, HashSet::new());
        for choice in choices.iter().filter(|own| seen.insert(&own.kernel)).take(MAX_KERNELS) {
            let (name, mut finished) = (names::short_name(&choice.kernel), Vec::new());
            for tool in TOOLS {
                self.controller.context().progress(format!("running {tool} on {name}"));
                let (log, end) = (
                    folder.path().join(format!("{tool}{}", report.notes.len())),
                    self.time_limit(),
                );
                let arguments = arguments(tool, &choice.kernel, &log, launch);
                let wrapped = Launch { program: program.clone(), arguments, ..launch.clone() };
                run_quietly(
                    &wrapped,
                    std::process::Stdio::null(),
                    &self.controller.context().interrupt,
                    || Instant::now() >= end,
                )?;
                // One that was stopped at once has written nothing.
                let text = std::fs::read(&log).unwrap_or_default();
                let text = String::from_utf8_lossy(&text);
                let lines = log_lines(&text);
                report.findings.extend(
                    parse(&lines, &name).into_iter().map(|own| Finding { tool: Some(tool), ..own }),
                );
                finished
                    .extend(lines.iter().any(|line| line.contains(" SUMMARY: ")).then_some(tool));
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

    /// In the form of compute-sanitizer 13.0.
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
        let facts = |own: &Finding| {
            let thread = |party: &Party| party.coordinates.unwrap().thread.0[0];
            let other = own.other.as_ref().map(thread);
            (own.what, thread(&own.party), own.party.site.line, own.count, other)
        };
        assert_eq!(
            Vec::from_iter(parse(&log_lines(LOG), "flip<64>").iter().map(facts)),
            [
                (FindingKind::Race, 127, Some(12), 2, Some(128)),
                (FindingKind::DivergentBarrier, 4, Some(41), 1, None)
            ]
        );
    }
}

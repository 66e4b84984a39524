//! Words what the GPU and the interpreter have found in one launch of a program.

use super::findings::{FindingWriter, verb};
use super::{FindingReplay, ProgramFindings, launch_in_words};
use crate::Diagnoser;
use crate::rerun::{LaunchSetup, Relaunch};
use warpdbg_cuda::{Dim3, Space};
use warpdbg_interp::check::{self, Location, Problem, Region};
use warpdbg_monitor::{
    BlockRun, Examination, GpuFinding, MemoryName, NamedLaunch, Omission, Provenance,
};
use warpdbg_report::{
    CheckReport, Finding, FindingKind, LaunchInfo, Participant, Result, UncheckedReason,
};
use warpdbg_source::names;
use warpdbg_system::files;
use warpdbg_target::{GpuLaunch, Log};

/// A launch with up to this much memory is kept as a capture, if it has a finding.
const MAX_CAPTURE_BYTES: u64 = 64 << 20;
const KEPT_CAPTURES: usize = 16;

pub(super) fn describe(
    NamedLaunch { symbol, launch, .. }: &NamedLaunch,
    stacks: &Log,
) -> LaunchInfo {
    LaunchInfo {
        kernel: names::short_name(symbol),
        number: launch.number,
        grid_dim: Dim3(launch.grid),
        block_dim: Dim3(launch.block),
        shared_bytes: launch.shared_bytes,
        stream: launch.stream,
        from_graph: launch.is_from_graph,
        frames: stacks.callers(launch.stack, Some(symbol)),
    }
}

pub(super) fn allocation_in_words(about: &Provenance, stacks: &Log) -> String {
    match &about.name {
        MemoryName::AllocatedAt(stack) => {
            format!("the allocation from {}", stacks.caller(*stack).location())
        }
        MemoryName::Variable(symbol) => names::short_name(symbol),
    }
}

/// Returns whether a place in global memory was reached through a pointer into an allocation.
fn is_source(about: &Provenance, place: &Location) -> bool {
    /// How far from a pointer of the host's an access is still taken to come from it.
    const FOREIGN_REACH: u64 = 1 << 30;
    match &place.region {
        Some(region) => region.bytes == about.bytes,
        None if about.is_foreign => about.bytes.start.abs_diff(place.address) < FOREIGN_REACH,
        None => about.bytes.contains(&place.address),
    }
}

/// Words a finding, with what the host knows of its memory.
fn finding(
    writer: &FindingWriter<'_>,
    mut found: check::Finding,
    allocations: &[Provenance],
    stacks: &Log,
) -> Finding {
    let place = found.problem.place().filter(|place| place.space == Space::Global);
    let source = place.and_then(|place| allocations.iter().find(|about| is_source(about, place)));
    let Some(about) = source else { return writer.finding(&found) };
    if let Problem::OutOfBounds(place, _) = &mut found.problem {
        place.region.get_or_insert(Region::new("an allocation", about.bytes.clone()));
    }
    let mut finding = writer.finding(&found);
    match &found.problem {
        Problem::OutOfBounds(place, access) => {
            let (who, at) = (finding.party.who(), finding.party.site.location());
            let deed = format!("{who} {} {} at {at}", verb(*access), writer.name(place));
            if let Some(freed) = about.freed_by.map(|stack| stacks.caller(stack).location()) {
                finding.what = FindingKind::UseAfterFree;
                finding.summary =
                    format!("Use after free: {deed}, and the host has freed that at {freed}.");
            } else if about.is_foreign {
                finding.summary = format!(
                    "Out of bounds: {deed}, but that is the host's own memory, which the GPU cannot use."
                );
            }
        }
        Problem::Unwritten(_) => {
            finding.summary += &format!(" That memory is {}.", allocation_in_words(about, stacks));
        }
        _ => {}
    }
    finding
}

/// Returns the way to the moments of a finding, if the memory of its launch was kept.
fn replay_of(setup: &LaunchSetup, run: &BlockRun, found: &check::Finding) -> Option<FindingReplay> {
    let start = |block| run.starts.iter().find(|it| it.launch().has_block(block)).cloned();
    let sides = [&found.primary].into_iter().chain(&found.other);
    let parties = sides.map(|side| Some((start(side.thread.block)?, side.clone())));
    let is_on_whole_copy = run.starts.iter().any(|it| it.launch().rerun().is_none());
    Some(FindingReplay {
        setup: setup.clone(),
        first: if is_on_whole_copy { run.blocks.clone() } else { Vec::new() },
        inputs: Default::default(),
        parties: parties.collect::<Option<_>>()?,
        problem: std::mem::discriminant(&found.problem),
    })
}

/// Words a finding that only the GPU has made.
fn gpu_finding(
    writer: &FindingWriter<'_>,
    found: &GpuFinding,
    examination: &Examination,
    stacks: &Log,
) -> Finding {
    match found {
        GpuFinding::Access(problem, primary) => {
            let found = check::Finding {
                problem: problem.clone(),
                primary: primary.clone(),
                other: None,
                threads: 1,
            };
            finding(writer, found, &examination.allocations, stacks)
        }
        GpuFinding::Nan(occurrence) => {
            let party: Participant = writer.party(occurrence, false);
            let (who, at) = (party.who(), party.site.location());
            let summary = format!(
                "NaN: {who} stores one that it has computed at {at}. Its origin was not found; `--kernel` and `--launch` keep more of that launch."
            );
            Finding {
                summary,
                ..Finding::new(FindingKind::Nan, &examination.code.kernel.name, party)
            }
        }
    }
}

impl Diagnoser<'_> {
    pub(super) fn report_examination(
        &self,
        examination: Examination,
        stacks: &Log,
        all: &mut ProgramFindings,
    ) -> Result<()> {
        let Examination { named, launch, code, start, runs, allocations, .. } = &examination;
        let (info, kernel) = (describe(named, stacks), &*code.kernel.name);
        let relaunch = Relaunch::of_state(code.clone(), launch.grid, start.clone());
        let writer = FindingWriter::new(self.inspect(), &relaunch, start.clone())?;
        let mut capture = None;
        let mut add = |all: &mut ProgramFindings, mut finding: Finding, replay: Option<_>| {
            finding.summary += &launch_in_words(&info);
            finding.party.launch = Some(info.clone());
            finding.is_lost = replay.is_none();
            if replay.is_some() {
                let keep = || self.keep_capture(&examination, &mut all.report);
                finding.capture = capture.get_or_insert_with(keep).clone();
            }
            all.add(finding, replay);
        };
        for run @ BlockRun { blocks, result, is_complete, .. } in runs {
            writer.tell_doubts(result, &mut all.report);
            if !is_complete && result.findings.is_empty() && result.gaps.is_empty() {
                let summary = format!(
                    "A block of {kernel} runs too long for the CPU, or waits for another. Only its start is checked for races in shared memory."
                );
                all.report.leave_out(UncheckedReason::TooLarge, Some(kernel), summary);
            }
            for found in &result.findings {
                let mut finding = finding(&writer, found.clone(), allocations, stacks);
                if !all.is_new(&finding) {
                    continue;
                }
                let replay =
                    replay_of(&relaunch.setup, run, found).filter(|_| examination.is_faithful);
                // A stale pointer is wrong whatever is added to it.
                let traced = replay.as_ref().filter(|_| finding.what != FindingKind::UseAfterFree);
                let origin =
                    traced.and_then(|it| it.address_origin(self.inspect(), &found.problem));
                finding.origin = origin.unwrap_or_default();
                finding.is_count_partial =
                    !run.is_whole() && launch.grid.blocks.volume() > blocks.len() as u64;
                add(all, finding, replay);
            }
        }
        for found in &examination.gpu_findings {
            let finding = gpu_finding(&writer, found, &examination, stacks);
            if all.is_new(&finding) {
                add(all, finding, None);
            }
        }
        if examination.has_failed_runs {
            super::coverage::report_omission(&Omission::NotRerun, kernel, &mut all.report);
        }
        Ok(())
    }

    /// Writes a launch to the user's cache, if it fits and the session will not be there to open it.
    fn keep_capture(&self, examination: &Examination, report: &mut CheckReport) -> Option<String> {
        let Examination { named, launch, text, cubin, code, start, allocations, .. } = examination;
        let is_programs = |address| allocations.iter().any(|it| it.bytes.start == address);
        let buffers =
            Vec::from_iter(start.memory().buffers().iter().filter(|it| is_programs(it.address)));
        let fits = start.launch().rerun().is_none()
            && buffers.iter().map(|it| it.size).sum::<u64>() <= MAX_CAPTURE_BYTES;
        (fits && self.controller.context().options.only_checks).then_some(())?;
        let stem = String::from_iter(
            names::plain_name(&named.symbol)
                .chars()
                .filter(|it| it.is_ascii_alphanumeric() || *it == '_')
                .take(40),
        );
        let path = files::room_in_cache("findings", KEPT_CAPTURES)?.join(format!(
            "{stem}-{}-{}.wdc",
            named.launch.number,
            std::process::id()
        ));
        let regions = buffers
            .iter()
            .map(|it| ((it.name.to_string(), it.address..it.address + it.size), it.bytes()))
            .collect();
        let pools = buffers.iter().filter(|it| it.is_pool()).map(|it| it.address).collect();
        let launch = match cubin {
            Some(cubin) => GpuLaunch { cubin: cubin.to_vec(), ..launch.clone() },
            None => GpuLaunch { ptx: Some(text.to_string()), ..launch.clone() },
        };
        let written =
            self.write_capture(&path, &Default::default(), (launch, code), regions, None, pools);
        written.map_err(|error| report.note(format!("The launch is not kept: {error}."))).ok()?;
        Some(path.display().to_string())
    }
}

//! Decides what the interpreter must look at after a launch, and what becomes of the GPU's suspects.

use crate::calls::Process;
use crate::device_buffers::tags_of;
use crate::driver::Driver;
use crate::evidence::Evidence;
use crate::examine::{Examiner, Job, KERNEL_BUDGET};
use crate::kernels::PtxCode;
use crate::launch::Finished;
use crate::prepare::Prepared;
use crate::{
    BlockRun, Examination, GpuFinding, KernelReport, NamedLaunch, Omission, Provenance, lock,
};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use warpdbg_cuda::{ByteSet, Dim3, Grid, Space};
use warpdbg_instrument::shadow::BLOCK_MODULUS;
use warpdbg_instrument::{Check, Place, Root, Slot, Suspect, Suspicion};
use warpdbg_interp::check::{Location, Occurrence, Problem, Region, Remark};
use warpdbg_interp::{Access, DeviceMemory, ThreadIndex};
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::Statement;
use warpdbg_target::GpuLaunch;

const MAX_KINDS: usize = 1024;
const MAX_COUNTED_KINDS: usize = 1 << 16;
const MAX_SUSPECT_BLOCKS: usize = 16;
const MAX_BACKGROUND_JOBS: u64 = 8;
/// A launch with up to so many threads may be run whole.
const SMALL_LAUNCH_THREADS: u64 = 1 << 18;
/// How often a slot's suspect is dismissed before the slot takes no more.
pub(crate) const MAX_DISMISSALS: u8 = 3;
/// How far around a suspect the interpreter is told which memory is unset.
const UNSET_REACH: u64 = 256 << 10;

/// A slot that has a suspect, with its index.
pub(crate) type Suspected = (usize, Slot, Suspect);

fn statement_at(layout: &Layout, address: u64) -> Option<&Statement> {
    let (function, index) = layout.statement_at(address)?;
    layout.body(function)?.statements.get(index)
}

/// Returns the launch in the form that the interpreter and captures take.
fn gpu_launch(
    ptx: &PtxCode,
    NamedLaunch { symbol, launch }: &NamedLaunch,
    cluster: Option<[u32; 3]>,
) -> GpuLaunch {
    let (layout, starts) = (&ptx.layout, ptx.layout.parameters());
    let parameters = layout.module().functions[layout.kernel()].parameters.iter().zip(starts);
    let arguments = parameters.map(|(parameter, start)| {
        let bytes = launch.arguments.iter().copied().skip((start - starts[0]) as usize);
        bytes.take(parameter.size as usize).collect()
    });
    GpuLaunch {
        cubin: Vec::new(),
        ptx: None,
        symbol: symbol.clone(),
        grid: Grid {
            device: 0,
            id: launch.clock,
            blocks: Dim3(launch.grid),
            threads: Dim3(launch.block),
        },
        dynamic_shared_start: None,
        dynamic_shared_bytes: launch.shared_bytes,
        arguments: arguments.collect(),
        cluster,
        placed: ptx.variables.clone(),
    }
}

/// Returns the blocks that may have met a suspect's own, with that last. A tag that stands for
/// several blocks names only one, which can be the suspect's, so its neighbours are tried too.
fn rivals(suspect: &Suspect, grid: Dim3) -> Vec<u64> {
    let (block, row) = (suspect.block, u64::from(grid.0[0]));
    let named = (u64::from(suspect.detail)..grid.volume()).step_by(BLOCK_MODULUS as usize);
    let mut named = Vec::from_iter(named.filter(|other| *other != block));
    named.sort_by_key(|other| other.abs_diff(block));
    if named.is_empty() || block % u64::from(BLOCK_MODULUS) == u64::from(suspect.detail) {
        named.splice(
            ..0,
            [block.wrapping_sub(1), block + 1, block.wrapping_sub(row), block + row, 0],
        );
    }
    let mut all = Vec::new();
    for other in named.into_iter().filter(|other| *other < grid.volume() && *other != block).take(8)
    {
        all.extend((!all.contains(&other)).then_some(other));
    }
    all.into_iter().chain([block]).collect()
}

/// Returns one block of each kind that has not been examined, as far as the kernel's budget goes.
/// A block with a suspect stands for its kind, since it is run in any case.
fn new_kinds(
    ptx: &mut PtxCode,
    finished: &Finished,
    prepared: &Prepared,
    report: &mut KernelReport,
) -> Vec<u64> {
    let (behaviour, sampling, launch) =
        (&prepared.plan.behaviour, &mut ptx.sampling, &finished.named.launch);
    if !(behaviour.has_kinds || behaviour.has_stack) || sampling.seen.len() >= MAX_COUNTED_KINDS {
        return Vec::new();
    }
    let kinds = Vec::from_iter(
        prepared
            .context
            .results_layout
            .kinds(&finished.results)
            .chain((!behaviour.has_kinds).then_some(0)),
    );
    let shape = BuildHasherDefault::<DefaultHasher>::default().hash_one((
        launch.block,
        launch.shared_bytes,
        finished.cluster,
    ));
    let has_budget = !finished.is_disturbed && sampling.spent.load(SeqCst) < KERNEL_BUDGET;
    let suspects = finished
        .suspects
        .iter()
        .map(|(.., suspect)| suspect.block as usize)
        .filter(|block| *block < kinds.len());
    let firsts = (0..kinds.len()).filter(|block| *block == 0 || kinds[block - 1] != kinds[*block]);
    let mut blocks = Vec::new();
    for block in suspects.chain(firsts) {
        let kind = shape << 32 | u64::from(kinds[block]);
        report.kinds +=
            u64::from(sampling.seen.len() < MAX_COUNTED_KINDS && sampling.seen.insert(kind));
        let has_room = has_budget && sampling.examined.len() < MAX_KINDS;
        blocks.extend((has_room && sampling.examined.insert(kind)).then_some(block as u64));
    }
    report.examined_kinds += blocks.len() as u64;
    blocks
}

/// Keeps an examination if there is something to say of it. Only findings need their memory.
fn keep(all: &Mutex<Vec<Examination>>, examiner: &Examiner, mut examination: Examination) {
    examination.runs.retain(|BlockRun { result, is_complete, .. }| {
        !(*is_complete
            && result.findings.is_empty()
            && result.gaps.is_empty()
            && result.remarks.is_empty())
    });
    examination
        .runs
        .iter_mut()
        .filter(|run| run.result.findings.is_empty())
        .for_each(|run| run.starts.clear());
    if let Some(whole) = examiner
        .whole
        .as_ref()
        .filter(|_| examination.runs.iter().any(|run| !run.starts.is_empty()))
    {
        examination.start = whole.clone();
    }
    if examination.has_failed_runs
        || examination.skipped_kinds > 0
        || !examination.runs.is_empty()
        || !examination.gpu_findings.is_empty()
    {
        lock(all).push(examination);
    }
}

/// What the interpreter's runs say of a suspect.
#[derive(PartialEq, Eq)]
enum Verdict {
    Confirmed,
    Dismissed,
    Unjudged,
}

/// Judges a suspect. `is_exact` says that the interpreter has had all the values that the GPU had.
fn verdict((_, slot, suspect): &Suspected, runs: &[BlockRun], is_exact: bool) -> Verdict {
    let runs =
        runs.iter().filter(|run| run.blocks.is_empty() || run.blocks.contains(&suspect.block));
    let is_at_check =
        |stack: &[u64]| slot.check.members.iter().any(|it| Some(&it.statement) == stack.first());
    let is_confirmed = runs.clone().flat_map(|run| &run.result.findings).any(|finding| {
        match (slot.suspicion, &finding.problem) {
            (
                Suspicion::BadAccess,
                Problem::OutOfBounds(..) | Problem::Misaligned(..) | Problem::Freed(..),
            ) => is_at_check(&finding.primary.stack),
            (Suspicion::Unset, Problem::Unwritten(place)) => place.space == Space::Global,
            (Suspicion::OtherBlock | Suspicion::OtherThread, Problem::Race(place, ..)) => {
                place.space == Space::Global
            }
            (
                Suspicion::Nan | Suspicion::Infinity,
                Problem::NotFinite { .. } | Problem::InputNan { .. },
            ) => true,
            _ => false,
        }
    });
    let is_about_blocks = |(remark, _): &(Remark, _)| {
        use Remark::{
            LastBlock, ReadBeforeProgress, ReadBesideAtomic, SameValue, SharedWord,
            UncachedAfterFlag, VolatileRead,
        };
        matches!(
            remark,
            SameValue
                | ReadBesideAtomic
                | VolatileRead
                | SharedWord
                | ReadBeforeProgress
                | UncachedAfterFlag
                | LastBlock
        )
    };
    let dismisses = |run: &BlockRun| {
        run.is_complete
            && run.result.gaps.is_empty()
            && match slot.suspicion {
                Suspicion::BadAccess | Suspicion::UnknownMemory => false,
                Suspicion::OtherBlock => {
                    run.blocks.is_empty()
                        || (run.blocks.len() > 1 && run.result.remarks.iter().any(is_about_blocks))
                }
                Suspicion::OtherThread => true,
                Suspicion::Unset | Suspicion::Nan | Suspicion::Infinity => is_exact,
            }
    };
    match is_confirmed {
        true => Verdict::Confirmed,
        false if { runs }.any(dismisses) => Verdict::Dismissed,
        false => Verdict::Unjudged,
    }
}

impl Process {
    /// Describes a bad access from what the GPU alone has said of it.
    fn bad_access(
        &self,
        prepared: &Prepared,
        check: &Check,
        suspect: &Suspect,
        shared_bytes: u32,
    ) -> Option<(Problem, u64)> {
        let layout = &prepared.plan.layout;
        let of = |about: &Provenance| {
            let region = Region::new(
                about.name.clone().err().unwrap_or("an allocation".to_owned()),
                about.bytes.clone(),
            );
            (Some(region), if about.freed_by.is_some() { 0..0 } else { about.bytes.clone() })
        };
        let (mut space, mut address, mut argument) = (Space::Global, suspect.address, None);
        let (region, bounds) = match &check.place {
            Place::Root(root) => {
                if let Root::Argument(offset) = prepared.plan.roots[*root] {
                    argument = layout.parameters().first().map(|start| start + u64::from(offset));
                }
                of(&prepared.roots[*root])
            }
            Place::Table => {
                let start = suspect
                    .detail
                    .checked_sub(1)
                    .and_then(|entry| prepared.table.get(entry as usize));
                start
                    .and_then(|start| self.allocations.get(*start))
                    .map_or((None, 0..0), |it| of(&it.about))
            }
            Place::Window(window) => {
                let known = layout.variables().find(|(name, _)| *name == window.symbol);
                let start = known.map_or(1 << 20, |(_, start)| start) + window.offset;
                let (bytes, name) =
                    (start..start + window.size.unwrap_or(shared_bytes.into()), &*window.symbol);
                space = if window.space == Space::Constant { Space::Global } else { window.space };
                address = start.wrapping_add_signed((suspect.address as i32).into());
                (
                    Some(Region::new(
                        if space == Space::Local { "a stack variable" } else { name },
                        bytes.clone(),
                    )),
                    bytes,
                )
            }
        };
        let (member, is_outside) =
            check.bad_member(address, &bounds).unwrap_or((check.members.first()?, false));
        let place = Location {
            space,
            address: address.wrapping_add(member.offset),
            size: member.size,
            region,
            argument,
        };
        let access = if member.usage.is_write { Access::Write } else { Access::Read };
        Some((
            if is_outside {
                Problem::OutOfBounds(place, access)
            } else {
                Problem::Misaligned(place, access)
            },
            member.statement,
        ))
    }

    /// Returns the bytes around a suspect that were unset when the launch began, as far as is known.
    fn unset_around(
        &self,
        evidence: &Evidence<'_>,
        prepared: &Prepared,
        (_, slot, suspect): &Suspected,
        unset: &mut ByteSet,
    ) -> Option<()> {
        let allocation = self.allocations.holding(suspect.address)?;
        let (start, end) = (allocation.about.bytes.start, allocation.about.bytes.end);
        let near = (suspect.address.saturating_sub(UNSET_REACH) & !3).max(start)
            ..(suspect.address + UNSET_REACH).min(end);
        if let Some(set) = prepared.set_at_entry.get(&start) {
            unset.insert(near.clone());
            set.ranges()
                .iter()
                .for_each(|it| unset.remove(it.start.max(near.start)..it.end.min(near.end)));
            return Some(());
        }
        // The launch may have written the word since, and with it its neighbours.
        let size = statement_at(&prepared.plan.layout, slot.check.members[0].statement)?
            .element_size()?
            .max(4);
        unset
            .insert(suspect.address / size * size..(suspect.address / size * size + size).min(end));
        let (tags, count) = tags_of(allocation, &near).ok()?;
        let tags = evidence.download(tags, 4 * count).ok()?;
        let zeros = (near.start..)
            .step_by(4)
            .zip(tags.as_chunks::<4>().0)
            .filter(|(_, tag)| **tag == [0; 4]);
        zeros.for_each(|(word, _)| unset.insert(word..(word + 4).min(end)));
        Some(())
    }

    /// Examines a launch that has ended. Returns whether the interpreter has run all of it.
    pub fn judge(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        mut finished: Finished,
    ) -> bool {
        let (named, prepared) = (finished.named.clone(), finished.prepared.take());
        let report = self.report.kernels.entry(named.symbol.clone()).or_default();
        let samples =
            prepared.as_ref().map(|it| new_kinds(ptx, &finished, it, report)).unwrap_or_default();
        let (grid, spent) = (Dim3(named.launch.grid), ptx.sampling.spent.load(SeqCst));
        let suspects = Vec::from_iter(finished.suspects.iter().filter(|(_, slot, _)| {
            !(self.has_reported_nan
                && matches!(slot.suspicion, Suspicion::Nan | Suspicion::Infinity))
        }));
        let has_rivals =
            suspects.iter().any(|(_, slot, _)| slot.suspicion == Suspicion::OtherBlock);
        let is_unfollowed =
            prepared.as_ref().is_none_or(|it| it.plan.behaviour.unfollowed.is_some());
        let is_small =
            grid.volume().saturating_mul(Dim3(named.launch.block).volume()) <= SMALL_LAUNCH_THREADS;
        let wants_whole = (has_rivals || is_unfollowed) && is_small && spent < KERNEL_BUDGET;
        let mut orders = BTreeMap::<u64, Vec<u64>>::new();
        for (_, slot, suspect) in
            suspects.iter().filter(|(_, slot, _)| slot.suspicion != Suspicion::UnknownMemory)
        {
            let order = if slot.suspicion == Suspicion::OtherBlock {
                rivals(suspect, grid)
            } else {
                vec![suspect.block]
            };
            if (orders.len() < MAX_SUSPECT_BLOCKS || orders.contains_key(&suspect.block))
                && spent < 2 * KERNEL_BUDGET
            {
                let known = orders.entry(suspect.block).or_default();
                *known = std::cmp::max_by_key(order, known.clone(), Vec::len);
            }
        }
        let samples = samples.into_iter().filter(|block| !orders.contains_key(block));
        let samples =
            Vec::from_iter(samples.map(|block| Job { blocks: vec![block], is_sample: true }));
        let mut jobs = Vec::from_iter(
            orders.into_values().map(|blocks| Job { blocks, is_sample: false }).chain(samples),
        );
        ptx.has_bad_accesses |=
            suspects.iter().any(|(_, slot, _)| slot.suspicion == Suspicion::BadAccess);
        if finished.suspects.is_empty() && jobs.is_empty() && !wants_whole {
            return false;
        }
        let mut examiner = Examiner::new(
            self.shared.clone(),
            gpu_launch(ptx, &named, finished.cluster),
            ptx.code.clone(),
            ptx.sampling.spent.clone(),
        );
        examiner.has_bad_accesses = ptx.has_bad_accesses;
        jobs.retain(|_| !finished.is_disturbed);
        let reads_signals = prepared.as_ref().is_none_or(|it| it.plan.behaviour.reads_signals);
        let evidence = self.evidence(
            driver,
            &finished.uses,
            std::mem::take(&mut finished.snapshot),
            finished.stream,
        );
        if !finished.is_disturbed && (wants_whole || !jobs.is_empty()) {
            examiner.take_evidence(
                &evidence,
                reads_signals || wants_whole,
                finished.is_cooperative,
            );
        }
        let mut unset = ByteSet::default();
        for (suspected, prepared) in suspects
            .iter()
            .filter(|it| it.1.suspicion == Suspicion::Unset && !finished.is_disturbed)
            .zip(prepared.iter().cycle())
        {
            self.unset_around(&evidence, prepared, suspected, &mut unset);
        }
        examiner.unset = unset.into();
        let Some(start) = examiner.start_alone(0, DeviceMemory::default()) else {
            self.omit(&named.symbol, Omission::NotRerun);
            return false;
        };
        let held = evidence.allocations.values().map(|held| held.about.clone());
        let others =
            prepared.iter().flat_map(|it| &it.roots).cloned().chain(
                self.allocations.iter().filter(|it| !it.is_live()).map(|it| it.about.clone()),
            );
        let mut examination = Examination {
            named: named.clone(),
            launch: examiner.launch.clone(),
            text: ptx.text.clone(),
            code: ptx.code.clone(),
            start,
            is_faithful: evidence.is_faithful,
            has_failed_runs: false,
            skipped_kinds: 0,
            runs: Vec::new(),
            gpu_findings: Vec::new(),
            allocations: held.chain(others).collect(),
        };
        let (all, shared) = (self.examinations.clone(), self.shared.clone());
        if suspects.is_empty()
            && !wants_whole
            && examiner.whole.is_some()
            && shared.background_jobs.load(SeqCst) < MAX_BACKGROUND_JOBS
        {
            shared.background_jobs.fetch_add(1, SeqCst);
            rayon::spawn(move || {
                examiner.run_all(&jobs, None, &mut examination);
                keep(&all, &examiner, examination);
                shared.background_jobs.fetch_sub(1, SeqCst);
            });
            self.settle_slots(evidence.into_driver(), ptx, prepared.as_ref(), &finished, &[]);
            return false;
        }
        jobs.extend(
            (wants_whole && examiner.whole.is_some())
                .then(|| Job { blocks: Vec::new(), is_sample: false }),
        );
        examiner.run_all(&jobs, Some(&evidence), &mut examination);
        let is_whole = |run: &BlockRun| run.blocks.is_empty();
        let has_run_whole = examination
            .runs
            .iter()
            .any(|run| is_whole(run) && (run.is_complete || !run.result.findings.is_empty()));
        if examination.runs.iter().any(|run| is_whole(run) && run.is_complete) {
            examination.runs.retain(is_whole);
            (examination.skipped_kinds, examination.has_failed_runs) = (0, false);
        } else if !has_run_whole && examination.runs.iter().any(is_whole) {
            // What a try at the whole launch leaves out is said of the launch, and not of a block.
            examination.runs.retain(|run| !is_whole(run));
        }
        let is_exact =
            examiner.whole.is_some() || (evidence.doubted.ranges().is_empty() && !reads_signals);
        let mut dismissed = Vec::new();
        for (suspected, prepared) in suspects.iter().zip(prepared.iter().cycle()) {
            match verdict(suspected, &examination.runs, is_exact) {
                Verdict::Confirmed => {}
                Verdict::Dismissed => dismissed.push(suspected.0),
                Verdict::Unjudged => self.keep_unjudged(ptx, prepared, suspected, &mut examination),
            }
        }
        let mut problems = examination
            .runs
            .iter()
            .flat_map(|run| &run.result.findings)
            .map(|finding| &finding.problem);
        self.has_reported_nan |= problems.any(|it| {
            matches!(it, Problem::InputNan { .. })
                || matches!(it, Problem::NotFinite { value, .. } if value.is_nan())
        });
        let is_covered = examination.runs.iter().any(|run| is_whole(run) && run.is_complete);
        keep(&all, &examiner, examination);
        self.settle_slots(evidence.into_driver(), ptx, prepared.as_ref(), &finished, &dismissed);
        is_covered
    }

    /// Reports a suspect that the GPU is sure of, and otherwise says that it was not judged.
    fn keep_unjudged(
        &mut self,
        ptx: &PtxCode,
        prepared: &Prepared,
        (_, slot, suspect): &Suspected,
        examination: &mut Examination,
    ) {
        let (statement, named) = (slot.check.members[0].statement, examination.named.clone());
        let at = |statement| Occurrence {
            thread: ThreadIndex { block: suspect.block, rank: suspect.rank },
            time: 0,
            stack: vec![statement],
        };
        let is_global =
            statement_at(&ptx.layout, statement).is_some_and(|it| it.space() == Space::Global);
        match slot.suspicion {
            Suspicion::BadAccess
                if let Some((problem, statement)) =
                    self.bad_access(prepared, &slot.check, suspect, named.launch.shared_bytes) =>
            {
                examination.gpu_findings.push(GpuFinding::Access(problem, at(statement)));
            }
            Suspicion::Nan if is_global => {
                examination.gpu_findings.push(GpuFinding::Nan(at(statement)));
                self.has_reported_nan = true;
            }
            suspicion => self.omit(
                &named.symbol,
                Omission::Unjudged(suspicion, (self.shared.settings.locate)(&ptx.code, statement)),
            ),
        }
    }

    /// Empties the slots whose suspects were dismissed, and closes those that have said all they can.
    fn settle_slots(
        &self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        prepared: Option<&Prepared>,
        finished: &Finished,
        dismissed: &[usize],
    ) {
        let Some(Ok(copy)) = prepared
            .filter(|_| !finished.suspects.is_empty())
            .and_then(|it| ptx.copies.get_mut(&it.key))
        else {
            return;
        };
        for (slot, ..) in &finished.suspects {
            copy.dismissals[*slot] = if dismissed.contains(slot)
                && copy.slots[*slot].suspicion != Suspicion::OtherThread
            {
                copy.dismissals[*slot] + 1
            } else {
                MAX_DISMISSALS
            };
        }
        let filling = |count: &u8| {
            [if *count >= MAX_DISMISSALS { 0xff } else { 0 }; warpdbg_instrument::SLOT_BYTES]
        };
        driver.queue_upload(
            copy.slots_address,
            &Vec::from_iter(copy.dismissals.iter().flat_map(filling)),
            finished.stream,
        );
        driver.queue("cuStreamSynchronize", &[finished.stream]);
        driver.run().ok();
    }
}

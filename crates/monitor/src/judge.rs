//! Has the interpreter look at the suspects and the new kinds of block of a launch that has ended.

use crate::calls::Process;
use crate::device_buffers::tags_of;
use crate::driver::Driver;
use crate::evidence::Evidence;
use crate::examine::{Examiner, Job, KERNEL_BUDGET, Need};
use crate::kernels::PtxCode;
use crate::launch::Finished;
use crate::prepare::Prepared;
use crate::suspects::{self, Suspected, Verdict};
use crate::{BlockRun, Examination, Omission};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use warpdbg_cuda::{ByteSet, Dim3};
use warpdbg_instrument::Suspicion;
use warpdbg_interp::DeviceMemory;
use warpdbg_interp::check::Problem;

const MAX_SUSPECT_BLOCKS: usize = 16;
const MAX_BACKGROUND_JOBS: u64 = 8;
/// A launch with up to so many threads may be run whole.
const SMALL_LAUNCH_THREADS: u64 = 1 << 18;
/// How far around a suspect the interpreter is told which memory is unset.
const UNSET_REACH: u64 = 256 << 10;

/// Returns the jobs for some suspects, as far as `has_budget`, and for the other blocks in `samples`.
fn plan_jobs(suspects: &[&Suspected], samples: Vec<u64>, grid: Dim3, has_budget: bool) -> Vec<Job> {
    let mut orders = BTreeMap::<u64, Vec<u64>>::new();
    for suspected in
        suspects.iter().filter(|it| has_budget && it.suspicion != Suspicion::UnknownMemory)
    {
        let block = suspected.suspect.block;
        if orders.len() < MAX_SUSPECT_BLOCKS || orders.contains_key(&block) {
            let known = orders.entry(block).or_default();
            *known = std::cmp::max_by_key(suspected.blocks(grid), known.clone(), Vec::len);
        }
    }
    let samples = samples.into_iter().filter(|block| !orders.contains_key(block));
    let samples = Vec::from_iter(samples.map(|block| Job { blocks: vec![block], is_sample: true }));
    orders.into_values().map(|blocks| Job { blocks, is_sample: false }).chain(samples).collect()
}

/// Lets a complete run of the whole launch replace the others, and drops one that says nothing.
/// Returns whether there is a complete one.
fn prefer_whole_run(examination: &mut Examination) -> bool {
    let is_covered = examination.runs.iter().any(|run| run.is_whole() && run.is_complete);
    if is_covered {
        examination.runs.retain(BlockRun::is_whole);
        (examination.skipped_kinds, examination.has_failed_runs) = (0, false);
    } else {
        examination.runs.retain(|run| !run.is_whole() || !run.result.findings.is_empty());
    }
    is_covered
}

fn is_nan(problem: &Problem) -> bool {
    matches!(problem, Problem::InputNan { .. })
        || matches!(problem, Problem::NotFinite { value, .. } if value.is_nan())
}

impl Process {
    /// Adds the bytes around a suspect that were unset when the launch began, as far as is known.
    fn unset_around(
        &self,
        evidence: &Evidence<'_>,
        prepared: &Prepared,
        suspected @ Suspected { suspect, .. }: &Suspected,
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
        let size = prepared.statement_at(suspected.statement())?.element_size()?.max(4);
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

    /// Returns an examination in which nothing has been run yet.
    fn begin_examination(
        &self,
        ptx: &PtxCode,
        finished: &Finished,
        examiner: &Examiner,
        evidence: &Evidence<'_>,
    ) -> Option<Examination> {
        let held = evidence.allocations.values().map(|held| &held.about);
        let roots = finished.prepared.iter().flat_map(|it| &it.roots);
        let freed = self.allocations.iter().filter(|it| !it.is_live()).map(|it| &it.about);
        Some(Examination {
            named: finished.named.clone(),
            launch: examiner.launch.clone(),
            text: ptx.text.clone(),
            cubin: ptx.cubin.clone(),
            code: ptx.code.clone(),
            start: examiner.start_alone(0, DeviceMemory::default())?,
            is_faithful: evidence.is_faithful,
            has_failed_runs: false,
            skipped_kinds: 0,
            runs: Vec::new(),
            gpu_findings: Vec::new(),
            allocations: held.chain(roots).chain(freed).cloned().collect(),
        })
    }

    /// Examines a launch that has ended. Returns whether the interpreter has run all of it.
    pub fn judge(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        mut finished: Finished,
    ) -> bool {
        let samples =
            ptx.sampling.choose(driver, &finished, self.kernel_report(&finished.named.symbol));
        let snapshot = std::mem::take(&mut finished.snapshot);
        let (launch, spent) = (&finished.named.launch, ptx.sampling.spent.load(SeqCst));
        let is_spread = |it: &Suspected| {
            self.has_reported_nan && matches!(it.suspicion, Suspicion::Nan | Suspicion::Infinity)
        };
        let suspects = Vec::from_iter(finished.suspects.iter().filter(|it| !is_spread(it)));
        let has = |suspicion| suspects.iter().any(|it| it.suspicion == suspicion);
        ptx.has_bad_accesses |= has(Suspicion::BadAccess);
        let threads = Dim3(launch.grid).volume().saturating_mul(Dim3(launch.block).volume());
        let is_unfollowed =
            finished.prepared.as_ref().is_none_or(|it| it.plan.behaviour.unfollowed.is_some());
        let mut jobs = plan_jobs(&suspects, samples, Dim3(launch.grid), spent < 2 * KERNEL_BUDGET);
        if (has(Suspicion::OtherBlock) || is_unfollowed)
            && threads <= SMALL_LAUNCH_THREADS
            && spent < KERNEL_BUDGET
        {
            jobs.push(Job { blocks: Vec::new(), is_sample: false });
        }
        let mut judged = (false, Vec::new());
        if !suspects.is_empty() || !jobs.is_empty() {
            jobs.retain(|_| !finished.is_disturbed);
            let evidence = self.evidence(driver, &finished.uses, snapshot, finished.stream);
            judged = self.examine(ptx, &finished, &evidence, &suspects, jobs);
        }
        let (is_covered, dismissed) = judged;
        suspects::settle(driver, ptx, &finished, &dismissed);
        is_covered
    }

    /// Runs some jobs. Returns whether they cover the whole launch, and the slots that they dismiss.
    fn examine(
        &mut self,
        ptx: &PtxCode,
        finished: &Finished,
        evidence: &Evidence<'_>,
        suspects: &[&Suspected],
        mut jobs: Vec<Job>,
    ) -> (bool, Vec<usize>) {
        let (prepared, mut unset) = (finished.prepared.as_ref(), ByteSet::default());
        for suspected in
            suspects.iter().filter(|it| it.suspicion == Suspicion::Unset && !jobs.is_empty())
        {
            prepared.and_then(|it| self.unset_around(evidence, it, suspected, &mut unset));
        }
        let mut examiner = Examiner::new(self.shared.clone(), ptx, finished, evidence, unset);
        let reads_signals = prepared.is_none_or(|it| it.plan.behaviour.reads_signals);
        let is_sampling = suspects.is_empty() && jobs.iter().all(|job| job.is_sample);
        if !jobs.is_empty() {
            // A block that only stands for its kind needs others only if it can wait for them.
            let needs_others = if is_sampling { ptx.patience.is_some() } else { reads_signals };
            let need = match needs_others || jobs.iter().any(|job| job.blocks.is_empty()) {
                true => Need::Blocks,
                false if is_sampling => Need::Speed,
                false => Need::Capture,
            };
            examiner.copy_memory(evidence, need);
        }
        let Some(mut examination) = self.begin_examination(ptx, finished, &examiner, evidence)
        else {
            self.omit(&finished.named.symbol, Omission::NotRerun);
            return (false, Vec::new());
        };
        let (all, shared) = (self.examinations.clone(), self.shared.clone());
        if is_sampling
            && examiner.has_copy()
            && shared.background_jobs.load(SeqCst) < MAX_BACKGROUND_JOBS
        {
            shared.background_jobs.fetch_add(1, SeqCst);
            rayon::spawn(move || {
                examiner.run_all(&jobs, None, &mut examination);
                examiner.keep(examination, &all);
                shared.background_jobs.fetch_sub(1, SeqCst);
            });
            return (false, Vec::new());
        }
        jobs.retain(|job| examiner.has_copy() || !job.blocks.is_empty());
        examiner.run_all(&jobs, Some(evidence), &mut examination);
        if is_sampling {
            examiner.repeat_findings(evidence, &mut examination);
        }
        let is_covered = prefer_whole_run(&mut examination);
        let is_exact =
            examiner.has_copy() || (evidence.doubted.ranges().is_empty() && !reads_signals);
        let dismissed =
            prepared.map(|it| self.give_verdicts(it, suspects, is_exact, &mut examination));
        let mut findings = examination.runs.iter().flat_map(|run| &run.result.findings);
        self.has_reported_nan |= findings.any(|finding| is_nan(&finding.problem));
        examiner.keep(examination, &all);
        (is_covered, dismissed.unwrap_or_default())
    }

    /// Holds suspects against the interpreter's runs, and returns the slots of those that are dismissed.
    fn give_verdicts(
        &mut self,
        prepared: &Prepared,
        suspects: &[&Suspected],
        is_exact: bool,
        examination: &mut Examination,
    ) -> Vec<usize> {
        let has_run_all = examination.launch.grid.blocks.volume() == 1
            || examination.runs.iter().any(BlockRun::is_whole);
        let mut dismissed = Vec::new();
        for suspected in suspects {
            match suspected.verdict(&examination.runs, is_exact) {
                Verdict::Confirmed => {}
                Verdict::Unjudged => self.keep_unjudged(prepared, suspected, examination),
                Verdict::Dismissed => {
                    dismissed.push(suspected.index);
                    if !has_run_all {
                        let site =
                            (self.shared.settings.locate)(&examination.code, suspected.statement());
                        self.omit(
                            &examination.named.symbol,
                            Omission::Sampled(suspected.suspicion, site),
                        );
                    }
                }
            }
        }
        dismissed
    }
}

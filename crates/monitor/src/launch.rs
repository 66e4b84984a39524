//! Makes one launch, with a checked copy of its kernel where that can be had.

use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result, STILL_RUNNING};
use crate::evidence::Snapshot;
use crate::kernels::{Kernel, PtxCode};
use crate::prepare::Prepared;
use crate::submission::Submission;
use crate::suspects::{self, Suspected};
use crate::uses::Uses;
use crate::{KernelReport, ListedLaunch, NamedLaunch, NotRewritten, Omission};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use warpdbg_agent::log::Launch;
use warpdbg_agent::orders::DescribedLaunch;
use warpdbg_agent::protocol::scan;
use warpdbg_cuda::Dim3;
use warpdbg_events::{Event, Stream};
use warpdbg_source::names;
use warpdbg_target::read_description;

const LEAST_PATIENCE: Duration = Duration::from_millis(10);
/// How long a launch that polls is waited for, in a program in which nothing could answer it.
const LONG_PATIENCE: Duration = Duration::from_secs(60);
/// How many of a kernel's launches are listed one by one.
const LISTED_LAUNCHES: usize = 32;

/// A launch that has ended, with what it has left behind.
pub(crate) struct Finished {
    pub named: Arc<NamedLaunch>,
    pub stream: u64,
    pub order: Stream,
    pub is_cooperative: bool,
    pub cluster: Option<[u32; 3]>,
    /// `None` if the original kernel has run.
    pub prepared: Option<Prepared>,
    pub uses: Uses,
    pub snapshot: Snapshot,
    pub results: Box<[u8]>,
    pub suspects: Vec<Suspected>,
    /// Whether other work may have changed memory since.
    pub is_disturbed: bool,
}

/// A checked launch that is still running, with its kernel's context and handle.
pub(crate) type Unfinished = ((u64, u64), Finished);

/// Returns how long to wait next time, after a wait in vain.
fn lessened(patience: Duration) -> Duration {
    (patience / 4).max(LEAST_PATIENCE)
}

/// Launches a checked copy, and returns the outcome of the wait for its results. An error says that
/// the launch has not been made.
fn run_copy(
    driver: &mut Driver,
    ptx: &PtxCode,
    prepared: &Prepared,
    submission: &Submission,
    patience: Option<Duration>,
) -> std::result::Result<Result<Box<[u8]>>, NotRewritten> {
    let (copy, stream) =
        (ptx.copies[&prepared.key].as_ref().map_err(Clone::clone)?, submission.stream);
    prepared.queue_context(driver, copy, stream);
    submission.queue(driver, copy.function);
    // This answer shows that the launch has been made, whatever fails after it.
    driver.queue_read(driver.call.scratch, 0);
    patience.inspect(|patience| driver.queue_wait(stream, *patience));
    prepared.queue_results(driver, stream);
    match driver.run_partly() {
        (answers, Err(error @ DriverError::Code(_))) if answers.is_empty() => {
            Err(NotRewritten::Launch(error))
        }
        (mut answers, result) => Ok(result.map(|()| answers.pop().unwrap_or_default())),
    }
}

impl Process {
    pub fn kernel_report(&mut self, symbol: &str) -> &mut KernelReport {
        self.report.kernels.entry(symbol.to_owned()).or_default()
    }

    pub fn omit(&mut self, symbol: &str, omission: Omission) {
        self.kernel_report(symbol).omit(omission);
    }

    /// Counts a launch. Returns it with its number and its stack, and its place among the streams.
    fn count(&mut self, driver: &mut Driver, submission: &Submission) -> Result<(Launch, Stream)> {
        let (order, stack) = match submission.node {
            Some(node) => node,
            None => {
                let stack = self.stack(driver, false)?;
                (self.streams.named(driver, submission.stream), stack)
            }
        };
        self.shared.launches.fetch_add(1, SeqCst);
        self.clock += 1;
        let report = self.kernel_report(&submission.described.symbol);
        report.launches += 1;
        let (number, clock) = (report.launches, self.clock);
        Ok((Launch { number, clock, stack, ..submission.described.launch.clone() }, order))
    }

    /// Makes a launch, and then those that it has recorded.
    pub fn launch(&mut self, driver: &mut Driver, submission: Submission) -> Result {
        let result = self.launch_alone(driver, submission);
        self.launch_children(driver);
        result
    }

    pub fn launch_alone(&mut self, driver: &mut Driver, submission: Submission) -> Result {
        let described @ DescribedLaunch { symbol, handle, .. } = &submission.described;
        // A graph that PyTorch has captured has the scans of its operators too.
        if symbol == scan::KERNEL {
            return submission.run_original(driver);
        }
        let (mut launch, order) = self.count(driver, &submission)?;
        let (key, settings) = ((driver.call.context, *handle), &self.shared.settings);
        let is_chosen = settings.launch.is_none_or(|wanted| wanted.get() == launch.number)
            && settings.kernel.as_ref().is_none_or(|name| names::is_named(symbol, name));
        self.collect_unfinished(driver, self.patience.unwrap_or(LEAST_PATIENCE));
        let mut kernel = self.kernels.remove(&key).unwrap_or_else(|| {
            let unknown = Kernel { image: None, module: 0, ptx: Err(Omission::NoPtx) };
            self.find_kernel(driver, described).unwrap_or(unknown)
        });
        let result = match &mut kernel.ptx {
            // A launch that the original has no room for must fail as it would have.
            Ok(ptx)
                if is_chosen
                    && submission.threads() <= ptx.max_threads
                    && submission.blocks() > 0 =>
            {
                launch.arguments = ptx.arguments(described);
                let description = described.description.as_deref().and_then(read_description);
                let pools = description.as_ref().map(|it| self.cut_pools(it)).unwrap_or_default();
                let named = Arc::new(NamedLaunch { symbol: symbol.clone(), launch, description });
                let prints = ptx.general.as_ref().is_ok_and(|plan| plan.behaviour.prints);
                let run = |process: &mut Self, driver: &mut Driver| {
                    process.launch_checked(driver, ptx, &submission, named, order)
                };
                let result =
                    if prints { self.holding_output(driver, run) } else { run(self, driver) };
                self.restore_pools(pools);
                result
            }
            Ok(ptx) => self.launch_unchecked(driver, &submission, order, ptx.patience.is_none()),
            Err(omission) => {
                let is_harmless = *omission == Omission::Library && !symbol.contains("nccl");
                let result = self.launch_unchecked(driver, &submission, order, is_harmless);
                if result.is_ok() && is_chosen {
                    self.omit(symbol, omission.clone());
                }
                result
            }
        };
        self.kernels.insert(key, kernel);
        result
    }

    /// Runs the original kernel, whose writes then count as set. `is_harmless` says that it waits
    /// for nothing outside itself.
    fn launch_unchecked(
        &mut self,
        driver: &mut Driver,
        submission: &Submission,
        order: Stream,
        is_harmless: bool,
    ) -> Result {
        self.disturb_unfinished();
        submission.run_original(driver)?;
        self.assume_written(&submission.described.launch.arguments, !is_harmless);
        if !is_harmless {
            self.expect_holds();
        }
        self.observe(Event::Spans(order, Vec::new()));
        Ok(())
    }

    /// Counts as set all that a launch can have written unseen. One that `is_unknown` can have found
    /// pointers in variables too.
    fn assume_written(&mut self, arguments: &[u8], is_unknown: bool) {
        let starts = self.pointed_to(arguments);
        if is_unknown
            || starts
                .iter()
                .any(|start| self.allocations.get(*start).is_some_and(|it| it.may_hold_pointers))
        {
            return self.assume_all_set();
        }
        starts.into_iter().for_each(|start| {
            self.allocations.get_mut(start).into_iter().for_each(|it| it.mark_all_set())
        });
    }

    /// Waits for the earlier work of a stream, if that may be waiting for the host. Returns whether
    /// it is safe to wait for the stream without a limit.
    pub fn drain(&mut self, driver: &mut Driver, stream: u64) -> bool {
        let Some(patience) = &mut self.patience else { return true };
        driver.queue_wait(stream, *patience);
        let is_running = driver.run() == Err(STILL_RUNNING);
        *patience = if is_running { lessened(*patience) } else { *patience };
        !is_running
    }

    fn launch_checked(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        submission: &Submission,
        named: Arc<NamedLaunch>,
        order: Stream,
    ) -> Result {
        let (stream, mut omissions) = (submission.stream, Vec::new());
        if self.unfinished.is_some() || !self.drain(driver, stream) {
            self.launch_unchecked(driver, submission, order, false)?;
            self.omit(&named.symbol, Omission::Overlap);
            return Ok(());
        }
        let (prepared, uses) =
            match self.prepare(driver, ptx, submission, &named.launch, &mut omissions) {
                Ok((prepared, uses)) => (Ok(prepared), uses),
                Err(refusal) => (Err(refusal), self.uses(None, ptx, &named.launch.arguments)),
            };
        let is_first = named.launch.number == 1 || self.shared.settings.launch.is_some();
        let snapshot = self.take_snapshot(driver, &uses, stream, is_first);
        let can_be_answered = self.streams.are_several || self.streams.has_host_memory;
        let patience = ptx.patience.map(|it| if can_be_answered { it } else { LONG_PATIENCE });
        self.report.unfinished = Some(named.clone());
        let launched =
            prepared.and_then(|it| Ok((run_copy(driver, ptx, &it, submission, patience)?, it)));
        let (outcome, prepared, refusal) = match launched {
            Ok((outcome, prepared)) => (outcome, Some(prepared), None),
            Err(refusal) => {
                submission.run_original(driver).inspect_err(|_| self.report.unfinished = None)?;
                self.assume_all_set();
                driver.queue_wait(stream, patience.unwrap_or(LONG_PATIENCE));
                (driver.run(), None, Some(refusal))
            }
        };
        driver.result = Some(0);
        omissions.into_iter().for_each(|omission| self.omit(&named.symbol, omission));
        let finished = Finished {
            named: named.clone(),
            stream,
            order,
            is_cooperative: submission.is_cooperative,
            cluster: submission.cluster,
            prepared,
            uses,
            snapshot,
            results: Box::default(),
            suspects: Vec::new(),
            is_disturbed: false,
        };
        let is_covered = match outcome {
            Ok(results) => self.take_in(driver, ptx, Finished { results, ..finished }),
            Err(STILL_RUNNING) => {
                self.leave_running(
                    ptx,
                    ((driver.call.context, submission.described.handle), finished),
                );
                false
            }
            Err(_) => false,
        };
        if let Some(why) = refusal.filter(|_| !is_covered) {
            self.omit(&named.symbol, Omission::NotRewritten(why));
        }
        Ok(())
    }

    /// Lets the program go on beside a launch that may be waiting for it.
    fn leave_running(&mut self, ptx: &mut PtxCode, unfinished: Unfinished) {
        self.expect_holds();
        ptx.patience = ptx.patience.map(lessened);
        self.streams.has_unseen_order = true;
        self.observe(Event::Spans(unfinished.1.order, Vec::new()));
        self.unfinished = Some(unfinished);
    }

    /// Notes that memory may change before the unfinished launch can be examined.
    pub fn disturb_unfinished(&mut self) {
        self.unfinished.iter_mut().for_each(|(_, finished)| finished.is_disturbed = true);
    }

    /// Takes in the unfinished launch, if it ends within some time.
    pub fn collect_unfinished(&mut self, driver: &mut Driver, patience: Duration) {
        let Some((key, mut finished)) =
            self.unfinished.take_if(|((context, _), _)| *context == driver.call.context)
        else {
            return;
        };
        driver.queue_wait(finished.stream, patience);
        if let Some(prepared) = &finished.prepared {
            prepared.queue_results(driver, finished.stream);
        }
        finished.results = match driver.run() {
            Ok(results) => results,
            Err(STILL_RUNNING) => {
                if !patience.is_zero() {
                    self.patience = self.patience.map(lessened);
                }
                return self.unfinished = Some((key, finished));
            }
            Err(_) => return,
        };
        let Some(mut kernel) = self.kernels.remove(&key) else { return };
        if let Ok(ptx) = &mut kernel.ptx {
            self.take_in(driver, ptx, finished);
        }
        self.kernels.insert(key, kernel);
    }

    /// Takes in a launch that has ended. Returns whether the interpreter has run all of it.
    fn take_in(&mut self, driver: &mut Driver, ptx: &mut PtxCode, mut finished: Finished) -> bool {
        let named = finished.named.clone();
        let NamedLaunch { symbol, launch, .. } = &*named;
        self.report.unfinished = None;
        finished.suspects = suspects::read(driver, ptx, &finished);
        self.take_children(driver, ptx, &finished);
        self.observe(Event::Spans(finished.order, self.spans(ptx, &finished)));
        let plan = finished.prepared.as_ref().map(|prepared| prepared.plan.clone());
        let behaviour = plan.as_ref().map(|plan| &plan.behaviour);
        for (start, _) in finished.uses.iter().filter(|(_, used)| used.is_written) {
            if let Some(allocation) = self.allocations.get_mut(*start) {
                allocation.may_hold_pointers |= behaviour.is_none_or(|it| it.may_store_pointers);
            }
        }
        let is_pool = |start: &u64| self.allocations.get(*start).is_some_and(|it| it.is_pool);
        // A pointer that the kernel loads can lead into any pool.
        if self.pointed_to(&launch.arguments).iter().chain(finished.uses.keys()).any(is_pool) {
            self.omit(symbol, Omission::Pool);
        }
        let is_covered = self.judge(driver, ptx, finished);
        if let Some(statement) = behaviour.and_then(|it| it.unfollowed) {
            self.assume_written(&launch.arguments, false);
            if !is_covered {
                let site = (self.shared.settings.locate)(&ptx.code, statement);
                self.omit(symbol, Omission::Unfollowed(site));
            }
        }
        let (report, blocks) = (self.kernel_report(symbol), Dim3(launch.grid).volume());
        report.is_optimised |= !ptx.code.kernel.has_variables();
        report.can_store |= behaviour.is_none_or(|it| it.has_output());
        if plan.is_some() || is_covered {
            report.checked.add(blocks);
            if report.listed.len() < LISTED_LAUNCHES {
                report.listed.push(ListedLaunch {
                    clock: launch.clock,
                    number: launch.number,
                    blocks,
                });
            }
        }
        is_covered
    }
}

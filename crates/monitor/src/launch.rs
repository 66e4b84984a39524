//! Makes one launch, with a checked copy of its kernel where that can be had.

use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result, STILL_RUNNING, words};
use crate::evidence::Snapshot;
use crate::judge::Suspected;
use crate::kernels::{Kernel, PtxCode};
use crate::prepare::{Prepared, Uses};
use crate::{NamedLaunch, Omission, Source};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use warpdbg_agent::orders::{DescribedLaunch, Order};
use warpdbg_cuda::{Dim3, Usage};
use warpdbg_events::{Density, Event, Span, Stream};
use warpdbg_instrument::{Extent, RootUse, SLOT_BYTES, Suspect};
use warpdbg_source::names;

// These are values of `CUlaunchAttributeID`.
pub(crate) const COOPERATIVE: u64 = 2;
pub(crate) const CLUSTER_SHAPE: u64 = 4;
/// The words in a `CUlaunchAttribute`.
const ATTRIBUTE_WORDS: usize = 9;
const MAX_ATTRIBUTES: u64 = 64;
const LEAST_PATIENCE: Duration = Duration::from_millis(10);
/// How long a launch that polls is waited for, in a program in which nothing could answer it.
const LONG_PATIENCE: Duration = Duration::from_secs(60);
/// How many of a kernel's launches are listed one by one.
const LISTED_LAUNCHES: usize = 32;

/// A launch that the program has asked for.
#[derive(Clone)]
pub(crate) struct Submission {
    pub described: DescribedLaunch,
    pub stream: u64,
    /// For a node of a graph, its place in the order of streams, and the stack of the graph's launch.
    pub node: Option<(Stream, u64)>,
    pub is_cooperative: bool,
    pub cluster: Option<[u32; 3]>,
}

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

/// Returns the shape of a cluster from an attribute's value, unless that says none.
pub(crate) fn cluster_shape(value: &[u64]) -> Option<[u32; 3]> {
    let shape = [*value.first()? as u32, (value[0] >> 32) as u32, *value.get(1)? as u32];
    (!shape.contains(&0)).then_some(shape)
}

impl Submission {
    pub fn of_call(driver: &mut Driver, described: DescribedLaunch) -> Result<Self> {
        let is_cooperative = driver.call.function == "cuLaunchCooperativeKernel";
        let mut submission = Self {
            stream: described.launch.stream,
            described,
            node: None,
            is_cooperative,
            cluster: None,
        };
        if driver.call.function == "cuLaunchKernelEx" {
            let [.., list, count] = words(&driver.read(driver.argument(0), 56)?)[..] else {
                return Err(DriverError::Gone);
            };
            let size = (count & 0xffff_ffff).min(MAX_ATTRIBUTES) * 8 * ATTRIBUTE_WORDS as u64;
            for attribute in words(&driver.read(list, size)?).chunks(ATTRIBUTE_WORDS) {
                match attribute[0] & 0xffff_ffff {
                    COOPERATIVE => submission.is_cooperative = attribute[1] as u32 != 0,
                    CLUSTER_SHAPE => submission.cluster = cluster_shape(&attribute[1..]),
                    _ => {}
                }
            }
        }
        Ok(submission)
    }

    pub fn blocks(&self) -> u64 {
        Dim3(self.described.launch.grid).volume()
    }

    pub fn threads(&self) -> u64 {
        Dim3(self.described.launch.block).volume()
    }

    /// Queues the launch of a function in the kernel's place.
    fn queue(&self, driver: &mut Driver, function: u64) {
        if self.node.is_none() {
            let mut arguments = driver.call.arguments.clone();
            arguments[usize::from(driver.call.function == "cuLaunchKernelEx")] = function;
            return driver.order(Order::Pass(arguments));
        }
        let (launch, pair) =
            (&self.described.launch, |low: u32, high: u32| u64::from(high) << 32 | u64::from(low));
        let cluster = self.cluster.map(|[x, y, z]| [CLUSTER_SHAPE, pair(x, y), z.into()]);
        let attributes =
            Vec::from_iter(cluster.into_iter().chain(self.is_cooperative.then_some([
                COOPERATIVE,
                1,
                0,
            ])));
        let list = Vec::from_iter(
            attributes.iter().flat_map(|it| it.iter().copied().chain([0; ATTRIBUTE_WORDS - 3])),
        );
        let (list, [x, y, z], [width, height, depth]) =
            (driver.put_words(&list), launch.grid, launch.block);
        let configuration = driver.put_words(&[
            pair(x, y),
            pair(z, width),
            pair(height, depth),
            launch.shared_bytes.into(),
            self.stream,
            list,
            attributes.len() as u64,
        ]);
        let (buffer, size) =
            (driver.put(&launch.arguments), driver.put_words(&[launch.arguments.len() as u64]));
        let extra = if launch.arguments.is_empty() {
            0
        } else {
            driver.put_words(&[1, buffer, 2, size, 0])
        };
        driver.queue("cuLaunchKernelEx", &[configuration, function, 0, extra]);
    }

    /// Launches the original kernel, and keeps the result for the program.
    fn run_original(&self, driver: &mut Driver) -> Result {
        self.queue(driver, self.described.handle);
        driver.run_as_call()
    }
}

impl Process {
    pub fn omit(&mut self, symbol: &str, omission: Omission) {
        self.report.kernels.entry(symbol.to_owned()).or_default().omit(omission);
    }

    pub fn launch(&mut self, driver: &mut Driver, submission: Submission) -> Result {
        let DescribedLaunch { symbol, launch, handle, .. } = &submission.described;
        let (key, mut launch) = ((driver.call.context, *handle), launch.clone());
        let order = match submission.node {
            Some((order, stack)) => {
                launch.stack = stack;
                order
            }
            None => {
                launch.stack = self.stack(driver, false)?;
                self.streams.named(driver, submission.stream)
            }
        };
        self.shared.launches.fetch_add(1, SeqCst);
        self.clock += 1;
        let (report, settings) =
            (self.report.kernels.entry(symbol.clone()).or_default(), &self.shared.settings);
        report.launches += 1;
        (launch.number, launch.clock) = (report.launches, self.clock);
        let is_chosen = settings.launch.is_none_or(|wanted| wanted.get() == launch.number)
            && settings.kernel.as_ref().is_none_or(|name| names::is_named(symbol, name));
        let named = Arc::new(NamedLaunch { symbol: symbol.clone(), launch });
        self.collect_unfinished(driver, self.patience.unwrap_or(LEAST_PATIENCE));
        let mut kernel = match self.kernels.remove(&key) {
            Some(kernel) => kernel,
            None => self.find_kernel(driver, &submission.described).unwrap_or(Kernel {
                image: None,
                module: 0,
                ptx: Err(Omission::NoPtx),
            }),
        };
        let result = match &mut kernel.ptx {
            // A launch that the original has no room for must fail as it would have.
            Ok(ptx)
                if is_chosen
                    && submission.threads() <= ptx.max_threads
                    && submission.blocks() > 0 =>
            {
                self.launch_checked(driver, ptx, &submission, (named, order))
            }
            ptx => {
                let is_harmless = match ptx {
                    Ok(ptx) => ptx.patience.is_none(),
                    Err(omission) => *omission == Omission::Library && !symbol.contains("nccl"),
                };
                let omission = ptx.as_ref().err().filter(|_| is_chosen).cloned();
                self.launch_unchecked(driver, &submission, order, is_harmless)
                    .map(|()| omission.into_iter().for_each(|it| self.omit(symbol, it)))
            }
        };
        self.kernels.insert(key, kernel);
        if result.is_ok() && is_chosen {
            self.report.kernels.entry(symbol.clone()).or_default().chosen.add(submission.blocks());
        }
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
        *patience = if is_running { (*patience / 4).max(LEAST_PATIENCE) } else { *patience };
        !is_running
    }

    fn launch_checked(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        submission: &Submission,
        (named, order): (Arc<NamedLaunch>, Stream),
    ) -> Result {
        let (stream, arguments, mut omissions) =
            (submission.stream, &named.launch.arguments, Vec::new());
        if self.unfinished.is_some() || !self.drain(driver, stream) {
            self.launch_unchecked(driver, submission, order, false)?;
            self.omit(&named.symbol, Omission::Overlap);
            return Ok(());
        }
        let prepared = self.prepare(driver, ptx, submission, &mut omissions);
        let uses = prepared
            .as_ref()
            .map_or_else(|_| self.uses(None, ptx, arguments), |(_, uses)| uses.clone());
        let mut prepared = prepared.map(|(prepared, _)| prepared);
        let is_first = ptx.sampling.seen.is_empty() && named.launch.number == 1;
        let snapshot = self.take_snapshot(
            driver,
            &uses,
            stream,
            is_first || self.shared.settings.launch.is_some(),
        );
        let mut finished = Finished {
            named: named.clone(),
            stream,
            order,
            is_cooperative: submission.is_cooperative,
            cluster: submission.cluster,
            prepared: None,
            uses,
            snapshot,
            results: Box::default(),
            suspects: Vec::new(),
            is_disturbed: false,
        };
        let can_be_answered = self.streams.are_several || self.streams.has_host_memory;
        let patience =
            ptx.patience.map(|patience| if can_be_answered { patience } else { LONG_PATIENCE });
        self.report.unfinished = Some(named.clone());
        let mut outcome = None;
        if let Ok(ready) = &prepared
            && let Some(Ok(copy)) = ptx.copies.get(&ready.key)
        {
            ready.queue_context(driver, copy, stream);
            submission.queue(driver, copy.function);
            // This answer shows that the launch has been made, whatever fails after it.
            driver.queue_read(driver.call.scratch, 0);
            patience.inspect(|patience| driver.queue_wait(stream, *patience));
            driver.queue_download(
                ready.context.results,
                ready.context.results_layout.bytes(),
                stream,
            );
            match driver.run_partly() {
                (answers, Err(error @ DriverError::Code(_))) if answers.is_empty() => {
                    prepared = Err(format!("cannot be launched with its checks ({error})"))
                }
                (mut answers, result) => {
                    outcome = Some(result.map(|()| answers.pop().unwrap_or_default()))
                }
            }
        }
        driver.result = Some(0);
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                submission.run_original(driver).inspect_err(|_| self.report.unfinished = None)?;
                self.assume_all_set();
                driver.queue_wait(stream, patience.unwrap_or(LONG_PATIENCE));
                driver.run()
            }
        };
        omissions.into_iter().for_each(|omission| self.omit(&named.symbol, omission));
        let refusal = prepared.as_ref().err().cloned();
        finished.prepared = prepared.ok();
        let is_covered = match outcome {
            Ok(results) => self.take_in(driver, ptx, Finished { results, ..finished }),
            Err(STILL_RUNNING) => {
                self.expect_holds();
                ptx.patience = ptx.patience.map(|patience| (patience / 4).max(LEAST_PATIENCE));
                self.streams.has_unseen_order = true;
                self.observe(Event::Spans(order, Vec::new()));
                self.unfinished =
                    Some(((driver.call.context, submission.described.handle), finished));
                false
            }
            Err(_) => false,
        };
        refusal
            .filter(|_| !is_covered)
            .into_iter()
            .for_each(|why| self.omit(&named.symbol, Omission::NotRewritten(why)));
        Ok(())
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
        if let Some(Prepared { context, .. }) = &finished.prepared {
            driver.queue_download(context.results, context.results_layout.bytes(), finished.stream);
        }
        finished.results = match driver.run() {
            Ok(results) => results,
            Err(STILL_RUNNING) => {
                self.patience = self
                    .patience
                    .map(|it| if patience.is_zero() { it } else { (it / 4).max(LEAST_PATIENCE) });
                return self.unfinished = Some((key, finished));
            }
            Err(_) => return,
        };
        let Some(mut kernel) = self.kernels.remove(&key) else { return };
        kernel
            .ptx
            .iter_mut()
            .zip([finished])
            .for_each(|(ptx, finished)| _ = self.take_in(driver, ptx, finished));
        self.kernels.insert(key, kernel);
    }

    /// Takes in a launch that has ended. Returns whether the interpreter has run all of it.
    fn take_in(&mut self, driver: &mut Driver, ptx: &mut PtxCode, mut finished: Finished) -> bool {
        let (named, locate) = (finished.named.clone(), self.shared.settings.locate);
        self.report.unfinished = None;
        if let Some(prepared) = &finished.prepared
            && let Some(Ok(copy)) = ptx.copies.get(&prepared.key)
            && prepared.context.results_layout.has_suspects(&finished.results)
        {
            let bytes = driver
                .download(
                    copy.slots_address,
                    (copy.slots.len() * SLOT_BYTES) as u64,
                    finished.stream,
                )
                .unwrap_or_default();
            let slots = bytes.as_chunks().0.iter().zip(&copy.slots).enumerate();
            finished.suspects = slots
                .filter_map(|(index, (bytes, slot))| {
                    Some((index, slot.clone(), Suspect::decode(bytes)?))
                })
                .collect();
            tracing::debug!(named.symbol, named.launch.number, suspects = ?finished.suspects, "the GPU has suspects");
        }
        let spans = self.spans(ptx, &finished);
        self.observe(Event::Spans(finished.order, spans));
        let plan = finished.prepared.as_ref().map(|prepared| prepared.plan.clone());
        let behaviour = plan.as_ref().map(|plan| &plan.behaviour);
        for (start, _) in finished.uses.iter().filter(|(_, used)| used.is_written) {
            self.allocations.get_mut(*start).into_iter().for_each(|it| {
                it.may_hold_pointers |= behaviour.is_none_or(|it| it.may_store_pointers)
            });
        }
        if self
            .pointed_to(&named.launch.arguments)
            .iter()
            .any(|start| self.allocations.get(*start).is_some_and(|it| it.is_pool))
        {
            self.omit(&named.symbol, Omission::Pool);
        }
        let is_covered = self.judge(driver, ptx, finished);
        if let Some(statement) = behaviour.and_then(|it| it.unfollowed) {
            self.assume_written(&named.launch.arguments, false);
            (!is_covered).then(|| {
                self.omit(&named.symbol, Omission::Unfollowed(locate(&ptx.code, statement)))
            });
        }
        let (report, blocks) = (
            self.report.kernels.entry(named.symbol.clone()).or_default(),
            Dim3(named.launch.grid).volume(),
        );
        report.is_optimised |= !ptx.code.kernel.has_variables();
        report.can_store |= behaviour.is_none_or(|it| it.has_output());
        if plan.is_some() || is_covered {
            report.checked.add(blocks);
            report.listed.extend((report.listed.len() < LISTED_LAUNCHES).then_some((
                named.launch.clock,
                named.launch.number,
                blocks,
            )));
        }
        is_covered
    }

    /// Returns the bytes that a launch has used, for the analysis of races between streams.
    fn spans(
        &self,
        ptx: &PtxCode,
        Finished { named, prepared, results, .. }: &Finished,
    ) -> Vec<Span<Arc<Source>>> {
        let Some(Prepared { plan, context, roots, table, .. }) = prepared else {
            return Vec::new();
        };
        let (layout, behaviour, mut spans) = (&context.results_layout, &plan.behaviour, Vec::new());
        let may_signal = self.streams.has_unseen_order || ptx.patience.is_some();
        let mut add = |start: u64, extents: Vec<Extent>, used: &RootUse| {
            let Some(allocation) = self.allocations.holding(start) else { return };
            let is_measured = layout.has_extents && allocation.size() < u32::MAX.into();
            let whole = [(Usage::READ, &used.reads), (Usage::WRITE, &used.writes)]
                .into_iter()
                .filter(|(_, all)| !all.is_empty());
            let whole = whole.map(|(usage, _)| Extent { usage, offsets: 0..allocation.size() });
            for Extent { usage, offsets } in if is_measured { extents } else { whole.collect() } {
                let statements = if usage.is_write { &used.writes } else { &used.reads };
                let source = Arc::new(Source::Launch {
                    named: named.clone(),
                    code: ptx.code.clone(),
                    statements: statements.clone(),
                });
                let density = if is_measured { Density::Ends } else { Density::Unknown };
                spans.push(Span {
                    source,
                    usage,
                    bytes: start + offsets.start..start + offsets.end,
                    density,
                    may_signal,
                });
            }
        };
        for (index, (root, used)) in roots.iter().zip(&behaviour.roots).enumerate() {
            add(
                root.bytes.start,
                if layout.has_extents { layout.root_extents(results, index) } else { Vec::new() },
                used,
            );
        }
        for (index, start) in table.iter().enumerate() {
            add(
                *start,
                if layout.has_extents { layout.entry_extents(results, index) } else { Vec::new() },
                &behaviour.through_table,
            );
        }
        spans
    }
}

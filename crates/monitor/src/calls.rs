//! The state of one process, and what is done at each of its calls.

use crate::allocations::Allocations;
use crate::device_buffers::DeviceBuffers;
use crate::driver::{Driver, Result};
use crate::graphs::Graph;
use crate::images::Images;
use crate::kernels::Kernel;
use crate::launch::Unfinished;
use crate::streams::Streams;
use crate::submission::Submission;
use crate::{Examination, ProcessReport, Shared, lock, memory_calls, printing, transfers};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use warpdbg_events::{Awaited, Event, Marker, Stream};

pub(crate) struct Process {
    pub shared: Arc<Shared>,
    pub report: ProcessReport,
    /// The examinations, which the interpreter's threads add to.
    pub examinations: Arc<Mutex<Vec<Examination>>>,
    pub allocations: Allocations,
    pub images: Images,
    /// The kernels by context and handle.
    pub kernels: HashMap<(u64, u64), Kernel>,
    pub contexts: HashMap<u64, DeviceBuffers>,
    pub graphs: HashMap<u64, Graph>,
    pub streams: Streams,
    /// A checked launch that has outlasted our patience.
    pub unfinished: Option<Unfinished>,
    /// The launches that checked kernels have recorded, with the next one last.
    pub waiting_children: Vec<Submission>,
    /// How long earlier work is waited for, once there is any that may wait for the host.
    pub patience: Option<Duration>,
    /// The number of launches so far.
    pub clock: u64,
    pub epoch: u32,
    /// Whether a NaN or an infinity has been reported. Later ones are taken to follow from it.
    pub has_reported_nan: bool,
    /// Whether kernels can have memory that is not among the allocations, from a heap or a graph.
    pub has_unlogged_memory: bool,
    /// Counts the changes to kernels' attributes.
    pub attribute_changes: u64,
    /// The time up to which snapshots have used their share of the run.
    pub snapshots_paid_until: Instant,
}

/// How long work is waited for at first, if it may be waiting for something that the host does later.
pub(crate) const FIRST_PATIENCE: Duration = Duration::from_secs(2);

impl Process {
    pub fn new(pid: u32, shared: Arc<Shared>) -> Self {
        Self {
            shared,
            report: ProcessReport { pid, ..ProcessReport::default() },
            examinations: Arc::default(),
            allocations: Allocations::default(),
            images: Images::default(),
            kernels: HashMap::new(),
            contexts: HashMap::new(),
            graphs: HashMap::new(),
            streams: Streams::default(),
            unfinished: None,
            waiting_children: Vec::new(),
            patience: None,
            clock: 0,
            epoch: 0,
            has_reported_nan: false,
            has_unlogged_memory: false,
            attribute_changes: 0,
            snapshots_paid_until: Instant::now(),
        }
    }

    pub fn finish(&mut self) -> ProcessReport {
        self.report.examinations = std::mem::take(&mut lock(&self.examinations));
        self.report.examinations.sort_by_key(|examination| examination.named.launch.clock);
        for Examination { named, skipped_kinds, .. } in &self.report.examinations {
            self.report
                .kernels
                .get_mut(&named.symbol)
                .into_iter()
                .for_each(|it| it.examined_kinds -= skipped_kinds);
        }
        self.report.gaps.extend(self.streams.analysis.gaps());
        std::mem::take(&mut self.report)
    }

    /// Returns the number of the calling thread's stack.
    pub fn stack(&mut self, driver: &mut Driver, is_whole: bool) -> Result<u64> {
        let (caller, stacks) = (driver.caller(is_whole)?, &mut self.report.stacks);
        Ok(*driver.stacks.entry(caller.number).or_insert_with(|| {
            stacks.insert(stacks.len() as u64, caller.frames);
            stacks.len() as u64 - 1
        }))
    }

    /// Notes work that can hold up a stream until the host acts.
    pub fn expect_holds(&mut self) {
        self.patience.get_or_insert(FIRST_PATIENCE);
    }

    /// Counts all memory as set, after work whose writes are not known.
    pub fn assume_all_set(&mut self) {
        self.allocations.iter_mut().for_each(|allocation| allocation.mark_all_set());
    }

    /// Allows for launches of libraries that the agent has made by itself. One in the default stream
    /// orders the work of the others.
    fn assume_unseen_launches(&mut self) {
        self.assume_all_set();
        self.disturb_unfinished();
        self.observe(Event::Spans(Stream::Legacy, Vec::new()));
    }

    /// Forgets all that a context has taken with it.
    fn end_context(&mut self, context: u64, stack: u64) {
        self.contexts.remove(&context);
        self.kernels.retain(|(owner, _), _| *owner != context);
        self.images.forget_variables(context);
        self.unfinished = None;
        let owned = self.allocations.iter_mut().filter(|it| it.context == context);
        let starts = Vec::from_iter(owned.map(|allocation| {
            allocation.shadow = None;
            allocation.about.bytes.start
        }));
        starts.into_iter().for_each(|start| self.allocations.free(start, stack));
        self.allocations.forget_freed();
        self.observe(Event::HostWait(Awaited::Device));
    }
}

/// Makes the call that a thread of the process is in. The process is locked only while that cannot
/// block, or is a checked launch.
pub(crate) fn handle(process: &Mutex<Process>, driver: &mut Driver) -> Result {
    let function = driver.call.function.clone();
    let [first, second] = [0, 1].map(|index| driver.argument(index));
    if driver.call.follows_unsent_launches {
        lock(process).assume_unseen_launches();
    }
    if let Some(described) = driver.call.launch.take() {
        let submission = Submission::of_call(driver, described)?;
        return lock(process).launch(driver, submission);
    }
    if printing::is_flush(&function) {
        lock(process).release_output(driver)?;
    }
    if let Some(transfer) = transfers::of_call(driver)? {
        return transfers::make(process, driver, transfer);
    }
    let awaited = match &*function {
        "cuCtxSynchronize" => Awaited::Device,
        "cuStreamSynchronize" | "cuStreamQuery" => {
            Awaited::Stream(lock(process).streams.named(driver, first))
        }
        "cuEventSynchronize" | "cuEventQuery" => Awaited::Marker(Marker::Event(first)),
        "cuEventElapsedTime" => Awaited::Marker(Marker::Event(driver.argument(2))),
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => {
            return end_context(process, driver);
        }
        "cuFuncSetAttribute" | "cuKernelSetAttribute" => {
            return driver.pass().map(|()| lock(process).attribute_changes += 1);
        }
        "cuIpcGetMemHandle" | "cuMemPoolExportPointer" | "cuPointerSetAttribute" => {
            let address =
                if function == "cuPointerSetAttribute" { driver.argument(2) } else { second };
            lock(process)
                .allocations
                .holding_mut(address)
                .into_iter()
                .for_each(|it| it.mark_all_set());
            return Ok(());
        }
        name if name.starts_with("cuGraph") && !name.starts_with("cuGraphics") => {
            return lock(process).graph_call(driver);
        }
        name if ["cuModule", "cuLibrary", "cuKernel"]
            .iter()
            .any(|start| name.starts_with(start)) =>
        {
            return lock(process).module_call(driver);
        }
        name if name.starts_with("cuMem")
            || name.starts_with("cuIpc")
            || name.contains("GetMapped") =>
        {
            return memory_calls::handle(process, driver);
        }
        _ => return lock(process).stream_call(driver),
    };
    driver.pass()?;
    let mut process = lock(process);
    process.collect_unfinished(driver, Duration::ZERO);
    process.observe(Event::HostWait(awaited));
    Ok(())
}

/// Makes a call that may destroy a context.
fn end_context(process: &Mutex<Process>, driver: &mut Driver) -> Result {
    let (device, is_primary) = (driver.argument(0), driver.call.function != "cuCtxDestroy");
    let is_active = |driver: &mut Driver| {
        let flags = driver.reserve(8);
        driver.ask_at("cuDevicePrimaryCtxGetState", 2, &[device, flags]).map(|state| state != 0)
    };
    let context = match is_primary {
        true if !is_active(driver)? => return Ok(()),
        true => {
            let context = driver.ask("cuDevicePrimaryCtxRetain", &[device])?;
            driver.queue("cuDevicePrimaryCtxRelease_v2", &[device]);
            driver.run().map(|_| context)?
        }
        false => driver.argument(0),
    };
    let stack = lock(process).stack(driver, true)?;
    lock(process).collect_unfinished(driver, Duration::ZERO);
    driver.pass()?;
    if driver.call.function != "cuDevicePrimaryCtxRelease" || is_active(driver) != Ok(true) {
        lock(process).end_context(context, stack);
    }
    Ok(())
}

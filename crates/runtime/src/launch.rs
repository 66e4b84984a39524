//! A kernel's launch: its limits, the state in which it begins, and what it leaves behind.
//!
//! Pinned and managed memory lies in the program's process. A launch works on a copy of it, and the
//! bytes that it has changed are written back at the end of each of its turns.

use crate::allocations::Allocation;
use crate::api::Version;
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, require};
use crate::host_memory::{HostMemory, PAGE_BYTES};
use crate::modules::Kernel;
use crate::properties::{self, MAX_BLOCK, MAX_GRID, MAX_REGISTERS, MAX_THREADS};
use crate::queue::{JobId, Submission};
use crate::turns::Turns;
use crate::watch::LaunchUses;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_agent::log::{self, Completion, Record, RefusedLaunch, Subject};
use warpdbg_events::Stream;
use warpdbg_interp::check::StatementFootprint;
use warpdbg_interp::{Argument, Buffer, BufferKind, FaultKind, Geometry, Launch, LaunchError};
use warpdbg_interp::{LaunchOptions, Memory, Program, State, Undefined, Violation};

/// The alignment of a buffer in the interpreter, which is that of the widest access or more.
const BUFFER_ALIGNMENT: u64 = 64;

/// A kernel with its geometry and its arguments.
pub struct KernelLaunch {
    pub kernel: Rc<Kernel>,
    pub geometry: Geometry,
    pub arguments: Vec<Vec<u8>>,
    pub(crate) is_cooperative: bool,
}

/// How much of the host's pinned and managed memory a launch gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Everything,
    /// Only what its arguments point to, unless its kernel has needed more before. A launch that faults must begin again with everything.
    Likely,
}

/// A launch that has started and not ended.
pub(crate) struct Running {
    pub launch: Rc<KernelLaunch>,
    pub job: JobId,
    pub logged: Rc<log::Launch>,
    /// The launch's number among all of its process's, counted from 1.
    grid_id: u64,
    /// The copies of host memory, as they were when the launch's turn began.
    copied: Vec<Buffer>,
    pub turns: Turns,
    pub uses: LaunchUses,
}

impl KernelLaunch {
    /// Returns the log's record of this launch, as the kernel's next one.
    fn record(&self, clock: u64, stream: u64, stack: u64) -> log::Launch {
        let (places, mut arguments) = (self.kernel.layout.parameters(), Vec::new());
        for (place, bytes) in places.iter().zip(&self.arguments) {
            arguments.resize((place - places[0]) as usize, 0);
            arguments.extend(bytes);
        }
        log::Launch {
            clock,
            kernel: self.kernel.number,
            number: self.kernel.launches.get() + 1,
            grid: self.geometry.grid,
            block: self.geometry.block,
            shared_bytes: self.geometry.dynamic_shared_bytes,
            stream,
            stack,
            arguments: arguments.into(),
            ..log::Launch::default()
        }
    }

    /// Returns why a GPU would refuse this launch's clusters, if it would.
    fn cluster_mistake(&self) -> Option<String> {
        let (Geometry { grid, cluster, .. }, kernel) = (self.geometry, &self.kernel);
        let Some(sides) = cluster else {
            let needs_one = kernel.declaration().directive("explicitcluster").is_some();
            return needs_one.then(|| "the kernel needs clusters, and the launch has none".into());
        };
        let (blocks, limit) =
            (self.geometry.cluster_blocks(), properties::max_cluster_blocks(kernel));
        match properties::required_cluster(kernel) {
            Some(required) if required != sides => {
                Some(LaunchError::ClusterShape(required).to_string())
            }
            _ if (0..3).any(|axis| grid[axis].checked_rem(sides[axis]) != Some(0)) => {
                Some(LaunchError::UnevenClusters { grid, cluster: sides }.to_string())
            }
            _ => (blocks > limit as usize)
                .then(|| format!("a cluster has {blocks} blocks, and the kernel may have {limit}")),
        }
    }

    /// Returns the error with which a GPU would refuse this launch, if it would.
    fn refusal(&self, version: Version) -> Option<Code> {
        let (Geometry { grid, block, dynamic_shared_bytes, .. }, kernel) =
            (self.geometry, &self.kernel);
        let fits = |sides: [u32; 3], limits: [u32; 3]| {
            sides.iter().zip(limits).all(|(side, limit)| (1..=limit).contains(side))
        };
        let threads = self.geometry.threads();
        let resident = || properties::resident_blocks(kernel, threads, dynamic_shared_bytes.into());
        if !fits(grid, MAX_GRID) || !fits(block, MAX_BLOCK) || threads > MAX_THREADS.into() {
            Some(if version == Version::Cuda13 {
                Code::INVALID_VALUE
            } else {
                Code::INVALID_CONFIGURATION
            })
        } else if threads > properties::declared_threads(kernel).into()
            || dynamic_shared_bytes > properties::max_dynamic_shared(kernel)
        {
            Some(Code::INVALID_VALUE)
        } else if threads > properties::max_threads(kernel).into() {
            Some(Code::OUT_OF_RESOURCES)
        } else {
            let room = || u64::from(resident() * properties::MULTIPROCESSORS);
            let is_crowded = self.is_cooperative && self.geometry.blocks() > room();
            is_crowded.then_some(Code::COOPERATIVE_TOO_LARGE)
        }
    }
}

fn error_of(fault: &FaultKind) -> Code {
    match fault {
        FaultKind::BadAccess(all)
            if all.iter().all(|bad| bad.violation == Violation::Misaligned) =>
        {
            Code::MISALIGNED_ADDRESS
        }
        FaultKind::BadAccess(all)
            if all.iter().all(|bad| matches!(bad.violation, Violation::ExitedBlock(_))) =>
        {
            Code::LAUNCH_FAILURE
        }
        FaultKind::Undefined(
            Undefined::TensorMap
            | Undefined::TensorRank { .. }
            | Undefined::UnalignedCoordinate(_)
            | Undefined::NegativeCoordinate(_),
        ) => Code::ILLEGAL_INSTRUCTION,
        FaultKind::BadAccess(_) | FaultKind::StackOverflow => Code::ILLEGAL_ADDRESS,
        FaultKind::Undefined(Undefined::SurfaceBounds) => Code::ILLEGAL_ADDRESS,
        FaultKind::Undefined(Undefined::SurfaceAlignment) => Code::MISALIGNED_ADDRESS,
        FaultKind::Assert => Code::ASSERT,
        _ => Code::LAUNCH_FAILURE,
    }
}

/// Returns the runs of words that differ in a page. A host thread may be raising a flag between
/// them. Where there are many, the page holds bulk data, and the last run takes in all the rest.
fn changed_words(old: &[u8], new: &[u8]) -> Vec<Range<usize>> {
    const WORD_BYTES: usize = 4;
    const MAX_RUNS: usize = 16;
    let mut runs = Vec::<Range<usize>>::new();
    let words = (0..).step_by(WORD_BYTES).zip(old.chunks(WORD_BYTES).zip(new.chunks(WORD_BYTES)));
    for (start, (word, _)) in words.filter(|(_, (old, new))| old != new) {
        let is_full = runs.len() == MAX_RUNS;
        match runs.last_mut() {
            Some(last) if last.end == start || is_full => last.end = start + word.len(),
            _ => runs.push(start..start + word.len()),
        }
    }
    runs
}

/// Brings a copy of host memory up to date. Only the pages that differ are written.
fn refresh(memory: &mut Memory, host: HostMemory, addresses: Range<u64>) -> Result {
    const CHUNK_BYTES: u64 = 64 * PAGE_BYTES;
    for start in addresses.clone().step_by(CHUNK_BYTES as usize) {
        let chunk = host.read(start, CHUNK_BYTES.min(addresses.end - start))?;
        for (at, new) in
            (start..).step_by(PAGE_BYTES as usize).zip(chunk.chunks(PAGE_BYTES as usize))
        {
            let page = at..at + new.len() as u64;
            if memory.slices(page.clone()).and_then(|mut old| old.next()) != Some(new) {
                memory
                    .slices_mut(page)
                    .into_iter()
                    .flatten()
                    .for_each(|old| old.copy_from_slice(new));
            }
        }
    }
    Ok(())
}

impl Device {
    /// Reads a launch's arguments from the program, and checks the launch against the device's limits.
    pub(crate) fn plan_launch(
        &mut self,
        call: &mut Call,
        stub: u64,
        geometry: Geometry,
        pointers: u64,
        is_cooperative: bool,
    ) -> Result<Rc<KernelLaunch>> {
        let kernel = self.kernel(call, stub)?;
        let parameters = &kernel.declaration().parameters;
        require(pointers != 0 || parameters.is_empty(), Code::INVALID_VALUE)?;
        let pointers = call.host.read_list(pointers, parameters.len() as u64)?.into_iter();
        let arguments = pointers.zip(parameters).map(|(at, it)| call.host.read(at, it.size));
        let arguments = arguments.collect::<Result<_>>()?;
        let cluster = geometry.cluster.or(properties::required_cluster(&kernel));
        let geometry = Geometry { cluster, ..geometry };
        let launch = KernelLaunch { kernel, geometry, arguments, is_cooperative };
        let Some(code) = launch.refusal(call.function.version) else {
            return match launch.cluster_mistake() {
                Some(mistake) => Err(Code::INVALID_CLUSTER_SIZE.because(mistake)),
                None => Ok(launch.into()),
            };
        };
        Err(code.about(Subject::Launch(RefusedLaunch {
            launch: launch.record(self.tick(), 0, call.stack),
            max_block: MAX_BLOCK,
            max_grid: MAX_GRID,
            max_threads: MAX_THREADS,
            max_registers: MAX_REGISTERS,
            kernel_max_threads: properties::max_threads(&launch.kernel),
            kernel_registers: launch.kernel.registers().unwrap_or(0),
            kernel_max_shared_bytes: properties::max_dynamic_shared(&launch.kernel),
        })))
    }

    /// Logs a launch, which the device's owner is to run now.
    pub(crate) fn start_launch(&mut self, job: JobId, launch: Rc<KernelLaunch>, by: &Submission) {
        let handle = match job.stream {
            Stream::Legacy => 0,
            Stream::Blocking(handle) | Stream::NonBlocking(handle) | Stream::Branch(handle, _) => {
                handle
            }
        };
        let mut logged = launch.record(self.tick(), handle, by.stack);
        logged.is_from_graph = matches!(job.stream, Stream::Branch(..));
        launch.kernel.launches.set(logged.number);
        self.journal.apply(Record::Launch(logged.clone()));
        let grid_id = self.journal.kernels.values().map(|kernel| kernel.launches).sum();
        let (logged, copied, turns) = (logged.into(), Vec::new(), Turns::default());
        let uses = LaunchUses::new(by.ticket);
        self.running = Some(Running { launch, job, logged, grid_id, copied, turns, uses });
    }

    /// Returns the launch that the device has paused for, with its record in the log and its grid's id.
    pub fn launch(&self) -> Option<(&Rc<KernelLaunch>, &log::Launch, u64)> {
        self.running.as_ref().map(|running| (&running.launch, &*running.logged, running.grid_id))
    }

    /// Returns the allocations in the program's process that a launch gets copies of.
    fn reached(&self, launch: &KernelLaunch, reach: Reach) -> Vec<&Allocation> {
        let takes_all = reach == Reach::Everything || launch.kernel.follows_pointers.get();
        let words = launch.arguments.iter().flat_map(|bytes| bytes.as_chunks().0);
        let named = words.filter_map(|word| self.allocations.holding(u64::from_le_bytes(*word)));
        let named = Vec::from_iter(named.map(|allocation| allocation.addresses.start));
        let is_reached = |it: &&Allocation| takes_all || named.contains(&it.addresses.start);
        self.allocations.on_host().filter(is_reached).collect()
    }

    /// Returns the memory for a turn of the paused launch, with fresh copies of host memory, and
    /// whether it has all of that. The copies share their unchanged pages with those in `earlier`.
    pub(crate) fn memory_for(
        &mut self,
        launch: &KernelLaunch,
        reach: Reach,
        earlier: Option<&Memory>,
    ) -> (Memory, bool) {
        let (reached, mut memory) = (self.reached(launch, reach), self.memory.clone());
        let (is_whole, mut copied) =
            (reached.len() == self.allocations.on_host().count(), Vec::new());
        let host = self.host_behind_protection();
        for Allocation { addresses, name, .. } in reached {
            let addresses = addresses.start - addresses.start % BUFFER_ALIGNMENT..addresses.end;
            let old = earlier.and_then(|earlier| earlier.buffer_at(&addresses));
            let outcome = match old.filter(|old| old.size == addresses.end - addresses.start) {
                Some(old) => {
                    memory.insert(old.clone());
                    refresh(&mut memory, host, addresses.clone())
                }
                None => {
                    memory.map(name, addresses.clone(), BufferKind::Plain);
                    let pages = memory.slices_mut(addresses.clone()).into_iter().flatten();
                    host.read_into(addresses.start, pages)
                }
            };
            if outcome.is_ok() {
                copied.extend(memory.buffer_at(&addresses).cloned());
            } else {
                tracing::debug!(name, "the program has unmapped memory that is still registered");
                memory.unmap(addresses.start);
            }
        }
        self.running.iter_mut().for_each(|running| running.copied.clone_from(&copied));
        (memory, is_whole)
    }

    /// Returns the state in which the paused launch begins, and whether it has all host memory.
    /// `program` must come from the launch's own [`Kernel::lift`].
    pub fn begin_launch(
        &mut self,
        program: Arc<Program>,
        reach: Reach,
    ) -> std::result::Result<(State, bool), LaunchError> {
        let launch = self.launch().ok_or(LaunchError::Empty)?.0.clone();
        let (memory, is_whole) = self.memory_for(&launch, reach, None);
        let arguments = Vec::from_iter(launch.arguments.iter().cloned().map(Argument::Value));
        let (resident, is_cooperative) = (Some(memory), launch.is_cooperative);
        let options = LaunchOptions { resident, is_cooperative, ..LaunchOptions::default() };
        Ok((Launch::begin(program, launch.geometry, &arguments, Some(&options))?, is_whole))
    }

    /// Ends the paused launch in a state that has finished or faulted, with all that it has printed.
    /// A check also gives the launch's footprint.
    pub fn finish_launch(
        &mut self,
        end: State,
        mut output: Vec<u8>,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        let Some(mut running) = self.running.take() else { return };
        match end.fault() {
            Some(fault) => {
                // A failed assertion prints a line for each of its lanes, to standard error.
                let lanes =
                    fault.at.threads().count() * usize::from(fault.kind == FaultKind::Assert);
                let lines = output.split_inclusive(|byte| *byte == b'\n').rev().take(lanes);
                let start = output.len() - lines.map(<[u8]>::len).sum::<usize>();
                self.error_output = output.split_off(start);
                self.unseen_fault = Some(error_of(&fault.kind));
            }
            None => {
                let stream = (!self.parked.is_empty()).then_some(running.logged.stream);
                let completion = Completion { clock: running.logged.clock, context: 0, stream };
                self.journal.apply(Record::Completion(completion));
            }
        }
        self.output.extend(output);
        self.tick();
        self.publish(&mut running, end.into_memory(), footprint);
        self.end_launch(running);
    }

    /// Ends the paused launch without running it, as a fault that the program is to see.
    pub fn abandon_launch(&mut self) {
        self.unseen_fault = Some(Code::LAUNCH_FAILURE);
        self.running.take().into_iter().for_each(|running| self.end_launch(running));
    }

    fn end_launch(&mut self, running: Running) {
        self.queue.end(running.job);
        self.observe_launch(running);
        if self.unseen_fault.is_some() {
            self.drop_parked_launches();
        }
    }

    /// Makes the memory that a turn ends with the device's and the host's. Returns the memory that
    /// the turn began with.
    pub(crate) fn publish(
        &mut self,
        running: &mut Running,
        memory: Memory,
        footprint: Option<Vec<StatementFootprint>>,
    ) -> Memory {
        let mut before = std::mem::replace(&mut self.memory, memory);
        running.copied.iter().for_each(|buffer| before.insert(buffer.clone()));
        self.observe_turn(running, &before, footprint);
        std::mem::take(&mut running.copied).iter().for_each(|old| self.write_back(old));
        before
    }

    /// Writes what a launch has changed in its copy of host memory to the program, and drops the copy.
    /// Other bytes keep whatever another host thread has written meanwhile.
    fn write_back(&mut self, before: &Buffer) {
        let host = self.host_behind_protection();
        let Some(after) = self.memory.unmap(before.address) else { return };
        for (address, [old, new]) in after.changes(before) {
            let Ok(mut page) = host.read(address, new.len() as u64) else { continue };
            for ((byte, old), new) in page.iter_mut().zip(old).zip(new) {
                *byte = if old == new { *byte } else { *new };
            }
            for run in changed_words(old, new) {
                host.write(address + run.start as u64, &page[run]).ok();
            }
        }
    }
}

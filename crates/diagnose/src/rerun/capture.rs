//! Takes one launch out of a program, and runs it from that file.

use super::triton::{embed_twin, twin_of_launch};
use super::{LaunchSetup, Rerunner, rerun_deadline, site_at, twin::Twin, usable};
use crate::Diagnoser;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::path::Path;
use warpdbg_control::FocusRequest;
use warpdbg_cuda::{Dim3, ThreadId};
use warpdbg_inspect::pointer_arguments;
use warpdbg_interp::{DeviceMemory, GPU_ADDRESSES, LaunchOptions, PageCache, Rerun, State};
use warpdbg_report::{Error, Refusal, Result, is_users_file};
use warpdbg_system::files;
use warpdbg_target::{BlockRunner, Capture, Debuggee, Header, Image, MAX_CAPTURE_BYTES, interpret};
use warpdbg_target::{GpuLaunch, KernelCode};

const CHUNK_BYTES: u64 = 64 << 20;

/// How much of a launch's memory a capture keeps.
#[derive(Debug, Clone)]
pub struct CaptureRequest {
    /// Keep only the memory that this block touches.
    pub block: Option<Dim3>,
    /// The most memory to keep.
    pub limit_bytes: u64,
}

impl Default for CaptureRequest {
    fn default() -> Self {
        Self { block: None, limit_bytes: 1 << 30 }
    }
}

type Regions = Vec<((String, Range<u64>), Vec<u8>)>;

fn check_size(size: u64, request: &CaptureRequest) -> Result<()> {
    let limit = request.limit_bytes.min(MAX_CAPTURE_BYTES);
    let refusal = Refusal::TooLarge { mebibytes: size.div_ceil(1 << 20), limit: limit >> 20 };
    if size > limit { Err(refusal.into()) } else { Ok(()) }
}

/// Returns the buffers that a launch on the CPU can reach from its arguments and variables, through
/// any chain of pointers.
fn reached_on_cpu(start: &State, launch: &GpuLaunch) -> Regions {
    let words =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let mut pointers = Vec::from_iter(launch.arguments.iter().flat_map(|bytes| words(bytes)));
    pointers.extend(launch.placed.iter().map(|(_, at)| at.start));
    let (buffers, mut regions) = (start.memory().buffers(), BTreeMap::new());
    while let Some(pointer) = pointers.pop() {
        let last = buffers[..buffers.partition_point(|buffer| buffer.address <= pointer)].last();
        if let Some(buffer) = last.filter(|it| pointer <= it.address + it.size && !it.is_heap())
            && let Entry::Vacant(slot) = regions.entry(buffer.address)
        {
            let (addresses, bytes) = (buffer.address..buffer.address + buffer.size, buffer.bytes());
            pointers.extend(words(&bytes).into_iter().filter(|word| GPU_ADDRESSES.contains(word)));
            slot.insert(((buffer.name.to_string(), addresses), bytes));
        }
    }
    regions.into_values().collect()
}

impl Rerunner<'_> {
    /// Runs one block, and returns the pages that it has touched and those of the variables.
    fn touched(&self, of: ThreadId) -> Result<Regions> {
        let summary = self.run_block(of)?.summary;
        let lost = summary.abandoned_warps.first().map(|it| site_at(&self.original, it.at.address));
        let why = lost.map(|site| format!("cannot be followed past {}", site.location()));
        if let Some(why) = why.or((!summary.is_complete).then(|| "takes too long".into())) {
            self.inspector.context.warn(format!(
                "alone, the block {why}; a capture without --block has all that it needs"
            ));
        }
        for (_, Range { start, end }) in self.launch.variables() {
            self.pages.fetch(start, (end - start).min(PageCache::BYTES), Some(&self.read_page()));
        }
        let pages = self.pages.fetched().into_iter();
        Ok(pages.map(|(at, page)| ((String::new(), at..at + PageCache::BYTES), page)).collect())
    }

    /// The addresses of the allocations from which a framework cuts its arrays.
    pub(super) fn pools(&self) -> Vec<u64> {
        let pools = self.allocations().into_iter().flatten().filter(|region| region.is_pool);
        pools.map(|pool| pool.bytes.start).collect()
    }

    /// Reads the allocations that the arguments and variables lead to, through any chain of
    /// pointers.
    pub(super) fn reached(&self, request: &CaptureRequest) -> Result<Regions> {
        let (inspector, witness) = (self.inspector, self.memory.witness);

        let log = inspector.target.log()?.ok_or(Refusal::UnknownAllocations)?;
        let reader = inspector.process()?.bulk_reader().ok_or(Error::NoGdb)?;
        let thread = inspector.thread(witness)?;
        let (mut waiting, pointers) = (usable(&log, &thread), pointer_arguments(&thread));
        let mut led_to = |bytes: &[u8]| {
            let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            let found = words.filter_map(|word| {
                let (&start, last) = waiting.range(..=word).next_back()?;
                let allocation = (word <= start + last.size).then(|| waiting.remove(&start))??;
                let unnamed =
                    || format!("the allocation from {}", log.caller(allocation.stack).location());
                let name = pointers.starting_at(start).map_or_else(unnamed, |it| it.name.clone());
                Some((name, start..start + allocation.size))
            });
            Vec::from_iter(found)
        };
        let mut pending = self.launch.variables();
        pending.extend(self.launch.arguments.iter().flat_map(|bytes| led_to(bytes)));
        let (mut regions, mut size) = (Regions::new(), 0);
        while let Some((_, at)) = pending.last().cloned() {
            let unread: u64 = pending.iter().map(|(_, at)| at.end - at.start).sum();
            check_size(size + unread, request)?;
            let mut bytes = Vec::new();
            for start in at.clone().step_by(CHUNK_BYTES as usize) {
                inspector.show_bytes_read(size + bytes.len() as u64, size + at.end - at.start)?;
                bytes.extend(reader.read_global(witness, start..at.end.min(start + CHUNK_BYTES))?);
            }
            size += bytes.len() as u64;
            let (region, further) = (pending.pop(), led_to(&bytes));
            pending.extend(further);
            regions.extend(region.map(|region| (region, bytes)));
        }
        Ok(regions)
    }
}

impl Diagnoser<'_> {
    /// Writes the launch in focus, which must be at its kernel's entry. Returns the bytes of
    /// memory.
    pub fn capture(&self, path: &Path, request: &CaptureRequest) -> Result<u64> {
        let focus = self.inspect().gpu_focus()?;
        if let Some((simulator, cpu)) = self.controller.target().simulator().zip(self.cpu()) {
            let launch = simulator.launch_to_capture()?;
            let regions = reached_on_cpu(&cpu.beginning(), &launch);
            return self.write_capture(
                path,
                request,
                (launch, &cpu.code()),
                regions,
                None,
                Vec::new(),
            );
        }
        let rerunner = self.investigate().rerunner(focus)?;
        if !rerunner.is_at_entry(None)? {
            return Err(Refusal::PastEntry.into());
        }
        let wanted = FocusRequest { block: request.block, ..Default::default() };
        let block = wanted.apply(focus.grid, Some(focus)).map(|id| request.block.map(|_| id))?;
        let regions = block.map_or_else(|| rerunner.reached(request), |id| rerunner.touched(id))?;
        let (block, pools) = (block.map(|id| id.block_rank()), rerunner.pools());
        self.write_capture(
            path,
            request,
            (rerunner.launch, &rerunner.original),
            regions,
            block,
            pools,
        )
    }

    /// Writes a launch with its sources and these regions of memory. Returns the bytes of memory.
    pub(crate) fn write_capture(
        &self,
        path: &Path,
        request: &CaptureRequest,
        (mut launch, code): (GpuLaunch, &KernelCode),
        regions: Regions,
        block: Option<u64>,
        pools: Vec<u64>,
    ) -> Result<u64> {
        let (regions, bytes): (_, Vec<Vec<u8>>) = regions.into_iter().unzip();
        let size = bytes.iter().map(|region| region.len() as u64).sum();
        check_size(size, request)?;
        if let Some((what, address)) = code.program.first_unsupported() {
            let at = site_at(code, address).location();
            self.controller.context().warn(format!(
                "The capture will run only as far as {at}, since the interpreter lacks {what}."
            ));
        }
        let files = code.image.module.source_files();
        let named = files.iter().filter(|file| is_users_file(file));
        let sources = named.filter_map(|file| {
            let source = self.controller.context().sources.find_trusted(file)?;
            Some((file.path.to_string_lossy().into_owned(), source.text.to_string()))
        });
        embed_twin(self.controller.context(), &mut launch);
        let header = Header { launch, block, sources: sources.collect(), regions };
        Capture { header, pools, bytes }.write(path).map(|()| size)
    }

    /// Opens the debuggee if it is a capture, which then stands on its kernel's first line.
    pub(crate) fn open_capture(&mut self) -> Result<()> {
        let Debuggee::Capture(path) = self.controller.debuggee().clone() else { return Ok(()) };
        let context = self.controller.context().clone();
        let mut capture = Capture::read(&path, (*files::map(&path)?).as_ref())?;
        for (path, text) in &capture.header.sources {
            context.sources.embed(path.into(), text);
        }
        let mut code = capture.header.launch.find_ptx(&[], &context.sources)?;
        let Header { launch, block, regions, .. } = &capture.header;
        let read_page = &|address, size| capture.page(address, size);
        let memory = DeviceMemory { is_complete: true, ..DeviceMemory::default() };
        let rerun = Rerun { block: block.unwrap_or(0), memory, ..Rerun::default() };
        if let Some(twin) = &*self.state.twin.borrow() {
            // While this image lives, it tells which sources the kernel was built from.
            let release = Image::parse(launch.cubin.clone(), context.sources.reader());
            let release = release.map_err(|why| Error::bad_file(&path, why))?;
            context.sources.check_against(&release, None);
            let interrupted = &rerun_deadline(&context);
            let runner = BlockRunner { launch, code: &code, read_page, interrupted };
            let run = runner.run(rerun.clone())?;
            let twin = Twin::load(&context, twin, runner, &run).map_err(Refusal::of_twin)?;
            twin.warnings.iter().for_each(|note| context.warn(note.to_string()));
            code = twin.code;
        }
        let mut options = LaunchOptions::default();
        if block.is_some() {
            regions
                .iter()
                .for_each(|(_, at)| _ = rerun.memory.pages.fetch(at.start, 1, Some(read_page)));
            options.rerun = Some(Rerun { follows_all: true, ..rerun });
        } else {
            options.pools = std::mem::take(&mut capture.pools);
            let named = regions.iter().zip(std::mem::take(&mut capture.bytes));
            options.buffers = named.map(|((name, at), it)| (name.clone(), at.start, it)).collect();
        }
        let (grid, mut start) = (launch.grid, launch.begin(&code, options)?);
        let setup = LaunchSetup { code: code.clone(), grid, memory: None };
        match twin_of_launch(&context, &setup, &start, block.unwrap_or(0)) {
            Ok(Some(twin)) => {
                self.state.untwinned.replace(Some((setup, start)));
                (code, start) = twin;
            }
            Ok(None) => {}
            Err(why) => context.warn(Refusal::of_twin(why).to_string()),
        }
        let cpu = interpret(&code, start, grid, &context);
        cpu.halt_at_entry(&|_, _| None);
        self.controller.start_at_entry(cpu)
    }
}

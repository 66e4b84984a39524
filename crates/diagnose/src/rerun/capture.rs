//! Takes one launch out of a program, and runs it from that file.

use super::{Rerunner, rerun_deadline, twin, usable};
use crate::Diagnoser;
use std::ops::Range;
use std::path::Path;
use warpdbg_control::FocusRequest;
use warpdbg_cuda::{Dim3, ThreadId};
use warpdbg_inspect::pointer_arguments;
use warpdbg_interp::{DeviceMemory, LaunchOptions, PageCache, Rerun};
use warpdbg_report::{Error, Refusal, Result, is_users_file};
use warpdbg_system::files;
use warpdbg_target::{Capture, Debuggee, Header, Image, KernelCode, MAX_CAPTURE_BYTES, interpret};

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

impl Rerunner<'_> {
    fn touched(&self, of: ThreadId) -> Result<Regions> {
        let found = self.run_block(of)?;
        let lost =
            found.summary.abandoned_warps.first().map(|fault| {
                super::agreement::site_at(&self.original, fault.at.address).location()
            });
        let why = lost
            .map(|at| format!("cannot be followed past {at}"))
            .or((!found.summary.is_complete).then(|| "takes too long".into()));
        if let Some(why) = why {
            self.inspector.context.warn(format!(
                "alone, the block {why}; a capture without --block has all that it needs"
            ));
        }
        for (_, at) in self.launch.variables() {
            self.pages.fetch(
                at.start,
                (at.end - at.start).min(PageCache::BYTES),
                Some(&self.read_page()),
            );
        }
        Ok(self
            .pages
            .fetched()
            .into_iter()
            .map(|(at, page)| ((String::new(), at..at + PageCache::BYTES), page))
            .collect())
    }

    /// The addresses of the allocations from which a framework cuts its arrays.
    pub(super) fn pools(&self) -> Vec<u64> {
        let (Some(log), Ok(thread)) =
            (self.inspector.log(), self.inspector.thread(self.memory.witness))
        else {
            return Vec::new();
        };
        let allocations = usable(&log, &thread).into_values();
        allocations
            .filter(|allocation| log.is_pooled(allocation))
            .map(|pool| pool.address)
            .collect()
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
                let (&start, _) = waiting
                    .range(..=word)
                    .next_back()
                    .filter(|(_, it)| word <= it.address + it.size)?;
                let allocation = waiting.remove(&start)?;
                let named = pointers.starting_at(start).map(|pointer| pointer.name.clone());
                let name = named.unwrap_or_else(|| {
                    format!("the allocation from {}", log.caller(allocation.stack).location())
                });
                Some((name, start..start + allocation.size))
            });
            Vec::from_iter(found)
        };
        let mut pending = self.launch.variables();
        pending.extend(self.launch.arguments.iter().flat_map(|bytes| led_to(bytes)));
        let (mut regions, mut size) = (Regions::new(), 0);
        while let Some((_, at)) = pending.last().cloned() {
            check_size(
                size + pending.iter().map(|(_, at)| at.end - at.start).sum::<u64>(),
                request,
            )?;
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
        let rerunner = self.investigate().rerunner(focus)?;
        if !rerunner.is_at_entry(None)? {
            return Err(Refusal::PastEntry.into());
        }
        let wanted = FocusRequest { block: request.block, ..Default::default() };
        let block = wanted.apply(focus.grid, Some(focus)).map(|id| request.block.map(|_| id))?;
        let regions = block.map_or_else(|| rerunner.reached(request), |id| rerunner.touched(id))?;
        let (regions, bytes): (_, Vec<Vec<u8>>) = regions.into_iter().unzip();
        let size = bytes.iter().map(|region| region.len() as u64).sum();
        check_size(size, request)?;
        let named = rerunner
            .original
            .image
            .module
            .source_files()
            .into_iter()
            .filter(|file| is_users_file(file));
        let sources = named.filter_map(|file| {
            let source = self.controller.context().sources.find_trusted(&file)?;
            Some((file.path.to_string_lossy().into_owned(), source.text.to_string()))
        });
        let (sources, block) = (sources.collect(), block.map(|id| id.block_rank()));
        let pools = rerunner.pools();
        Capture {
            header: Header { launch: rerunner.launch, block, sources, regions },
            pools,
            bytes,
        }
        .write(path)?;
        Ok(size)
    }

    /// Opens the debuggee if it is a capture, which then stands on its kernel's first line.
    pub(crate) fn open_capture(&mut self) -> Result<()> {
        let Debuggee::Capture(path) = self.controller.debuggee().clone() else { return Ok(()) };
        let context = self.controller.context().clone();
        let mut capture = Capture::read(&path, (*files::map(&path)?).as_ref())?;
        capture
            .header
            .sources
            .iter()
            .for_each(|(path, text)| context.sources.embed(path.into(), text));
        let mut code =
            KernelCode::tracking(capture.header.launch.original_code(&[], &context.sources)?);
        let (Header { launch, block, regions, .. }, mut memory) =
            (&capture.header, DeviceMemory::default());
        let read_page = |address, size| capture.page(address, size);
        memory.is_complete = true;
        if let Some(twin) = &*self.state.twin.borrow() {
            // While this image lives, it tells which sources the kernel was built from.
            let release = Image::parse(launch.cubin.clone(), context.sources.reader())
                .map_err(|why| Error::bad_file(&path, why))?;
            context.sources.check_against(&release, None);
            let run = launch.run_block(
                &code,
                (block.unwrap_or(0), memory.clone()),
                &read_page,
                &rerun_deadline(self.inspect()),
            )?;
            let checked = twin::checked(self.inspect(), twin, (launch, &code, &run), &read_page);
            let (twin, _, warning) = checked.map_err(Refusal::of_twin)?;
            warning.into_iter().for_each(|note| context.warn(note.to_string()));
            code = twin;
        }
        let mut options = LaunchOptions::default();
        if let Some(block) = *block {
            regions
                .iter()
                .for_each(|(_, at)| _ = memory.pages.fetch(at.start, 1, Some(&read_page)));
            options.rerun = Some(Rerun { block, memory, follows_all: true, ..Rerun::default() });
        } else {
            options.pools = std::mem::take(&mut capture.pools);
            let named = regions.iter().zip(std::mem::take(&mut capture.bytes));
            options
                .buffers
                .extend(named.map(|((name, at), bytes)| (name.clone(), at.start, bytes)));
        }
        let cpu = interpret(&code, launch.begin(&code, &options)?, launch.grid, &context);
        cpu.halt_at_entry(&|_, _| None);
        self.controller.start_at_entry(cpu)
    }
}

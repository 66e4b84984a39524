//! A launch on a GPU, in the form that the interpreter needs to make it again.

use crate::{Code, KernelCode, Machine, Sources};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use warpdbg_cuda::{Grid, LaunchDescription, Space, ThreadId};
use warpdbg_dwarf::{PtxError, PtxKernel, fatbin, loaded_variables};
use warpdbg_interp::{AddressSet, Argument, GPU_ADDRESSES, Geometry, Launch};
use warpdbg_interp::{LaunchOptions, PageReader, Rerun, RerunSummary, State};
use warpdbg_ptx::{Placement, PointerOrigin};
use warpdbg_report::{Refusal, Result};
use warpdbg_source::names;
use warpdbg_system::files;

/// The GPU maps memory in pages of this size.
const GPU_PAGE_BYTES: u64 = 2 << 20;
/// Larger programs and libraries are not searched for PTX, since that takes seconds.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// How often a block is run to find the pointers that put more memory in doubt.
const MAX_PASSES: usize = 4;
const MAX_PROBED: usize = 64;

/// The code, shape and arguments of a launch. Captures store these fields in this order.
#[derive(Clone, Serialize, Deserialize)]
pub struct GpuLaunch {
    /// The cubin as the driver has loaded it, or else as the program has it, or none.
    pub cubin: Vec<u8>,
    /// The PTX from the program's file, if the cubin holds none.
    pub ptx: Option<String>,
    pub symbol: String,
    pub grid: Grid,
    pub dynamic_shared_start: Option<u64>,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<Vec<u8>>,
    /// The blocks in a cluster along each axis, if the launch has clusters.
    #[serde(skip)]
    pub cluster: Option<[u32; 3]>,
    /// The addresses of the variables, if there is no loaded cubin to tell them.
    #[serde(skip)]
    pub placed: Vec<(String, Range<u64>)>,
    #[serde(skip)]
    pub description: Option<Arc<LaunchDescription>>,
}

/// One block, run to its end.
pub struct BlockRun {
    pub rerun: Rerun,
    pub summary: RerunSummary,
    pub end: State,
}

/// How to read a stopped GPU's global memory.
#[derive(Clone)]
pub struct GpuMemory {
    /// Any resident thread, through which the memory is read.
    pub witness: ThreadId,
    /// The allocations of a live program, if they are known.
    pub allocations: Option<Vec<Range<u64>>>,
}

impl GpuMemory {
    pub fn read(&self, machine: &dyn Machine, address: u64, size: usize) -> Option<Vec<u8>> {
        if machine.has_global_memory(address..=address) == Some(false) {
            return None;
        }
        let bytes = machine.memory(self.witness, Space::Global, address, size).ok()?;
        let page = |address: u64| address / GPU_PAGE_BYTES;
        let is_here =
            |it: &Range<u64>| (page(it.start)..=page(it.end - 1)).contains(&page(address));
        // cuda-gdb gives zeros for addresses that are only set aside.
        let is_blank = || bytes.iter().all(|byte| *byte == 0);
        let is_unmapped =
            self.allocations.as_ref().is_some_and(|all| is_blank() && !all.iter().any(is_here));
        (!is_unmapped).then_some(bytes)
    }
}

impl GpuLaunch {
    /// Reads the launch of a thread whose kernel is `code`.
    pub fn of(machine: &dyn Machine, id: ThreadId, code: &Code) -> Result<Self> {
        let Code { image, function: kernel, .. } = code;
        let read = |it: &warpdbg_dwarf::Parameter| {
            machine.memory(id, Space::Parameter, it.address, it.size as usize).ok()
        };
        let arguments = kernel.parameters.iter().map(read).collect::<Option<_>>();
        let start = kernel.dynamic_shared_start;
        let dynamic = machine.shared_size(id).zip(start).map(|(size, at)| size.saturating_sub(at));
        Ok(Self {
            cubin: image.cubin.clone(),
            ptx: None,
            symbol: kernel.symbol.clone(),
            grid: id.grid,
            dynamic_shared_start: start,
            dynamic_shared_bytes: dynamic.unwrap_or(0) as u32,
            arguments: arguments.ok_or(Refusal::UnreadableArguments)?,
            cluster: machine.cluster_size(id).map(|size| size.0),
            placed: Vec::new(),
            description: None,
        })
    }

    /// Returns the launch that a state of the interpreter's belongs to, without its code.
    pub fn of_state(state: &State, grid: Grid) -> Result<Self> {
        let (launch, layout) = (state.launch(), state.launch().layout());
        let kernel = &layout.module().functions[layout.kernel()];
        let places = kernel.parameters.iter().zip(layout.parameters());
        let arguments = places.map(|(it, start)| state.memory().read(*start, it.size as usize));
        Ok(Self {
            cubin: Vec::new(),
            ptx: None,
            symbol: kernel.name.clone(),
            grid,
            dynamic_shared_start: None,
            dynamic_shared_bytes: launch.geometry().dynamic_shared_bytes,
            arguments: arguments.collect::<Option<_>>().ok_or(Refusal::UnreadableArguments)?,
            cluster: launch.geometry().cluster,
            placed: Vec::new(),
            description: launch.description().cloned(),
        })
    }

    /// Returns the `__device__` and `__constant__` variables, each with its addresses.
    pub fn variables(&self) -> Vec<(String, Range<u64>)> {
        [loaded_variables(&self.cubin), self.placed.clone()].concat()
    }

    pub fn placement(&self) -> Placement {
        let mut placement = Placement::default();
        placement.variables.extend(self.variables().into_iter().map(|(name, at)| (name, at.start)));
        placement.dynamic_shared_start = self.dynamic_shared_start;
        placement
    }

    /// Finds this launch's kernel in a file that holds PTX.
    pub fn find_in(
        &self,
        file: &[u8],
        placement: &Placement,
        sources: &Arc<Sources>,
    ) -> std::result::Result<PtxKernel, PtxError> {
        let path = PathBuf::from(format!("{}.ptx", names::plain_name(&self.symbol)));
        let found = PtxKernel::find(file, &self.symbol, placement, &path, sources.reader())?;
        sources.embed(path, &found.text);
        Ok(found)
    }

    /// Returns the PTX that the GPU's code was made from, out of the cubin or one of `programs`.
    pub fn find_ptx(&mut self, programs: &[PathBuf], sources: &Arc<Sources>) -> Result<KernelCode> {
        let (placement, ptx) = (self.placement(), self.ptx.as_ref().map(String::as_bytes));
        let problem = match self.find_in(ptx.unwrap_or(&self.cubin), &placement, sources) {
            Err(problem @ (PtxError::NoPtx | PtxError::NoKernel { .. })) => problem,
            other => return Ok(KernelCode::tracking(other.map_err(Refusal::by_interpreter)?)),
        };
        let in_program = |path: &Path| {
            path.metadata().ok().filter(|found| found.len() <= MAX_SEARCHED_BYTES)?;
            let file = files::map(path).ok().filter(|file| fatbin::is_binary((**file).as_ref()))?;
            let found = self.find_in((*file).as_ref(), &placement, sources);
            found.inspect_err(|error| tracing::debug!(?path, %error, "no PTX here")).ok()
        };
        let found = programs.iter().find_map(|path| in_program(path));
        self.ptx = found.as_ref().map(|found| found.text.clone());
        found.map(KernelCode::tracking).ok_or_else(|| match problem {
            PtxError::NoPtx => Refusal::NoPtx.into(),
            other => Refusal::by_interpreter(other).into(),
        })
    }

    pub fn begin(&self, code: &KernelCode, options: LaunchOptions) -> Result<State> {
        let options = LaunchOptions { description: self.description.clone(), ..options };
        let (grid, block) = (self.grid.blocks.0, self.grid.threads.0);
        let geometry = Geometry {
            grid,
            block,
            cluster: self.cluster,
            dynamic_shared_bytes: self.dynamic_shared_bytes,
        };
        let arguments: Vec<_> = self.arguments.iter().cloned().map(Argument::Value).collect();
        Launch::begin(code.program.clone(), geometry, &arguments, Some(&options))
            .map_err(|problem| Refusal::by_interpreter(problem).into())
    }

    pub fn begin_rerun(&self, code: &KernelCode, rerun: Rerun) -> Result<State> {
        self.begin(code, LaunchOptions { rerun: Some(rerun), ..LaunchOptions::default() })
    }

    /// Returns the address of each pointer argument and variable, and whether the kernel may store
    /// through it.
    fn buffers(&self, code: &KernelCode) -> BTreeMap<u64, bool> {
        let layout = code.program.layout();
        let (stores, types) = (layout.stores(), names::parameter_types(&self.symbol));
        let is_written = |root, is_const: bool| {
            let may_return =
                stores.escaped.contains(&root) && stores.through.contains(&PointerOrigin::Unknown);
            stores.through.contains(&root) || (may_return && !is_const)
        };
        let mut all = BTreeMap::new();
        for (index, (bytes, start)) in self.arguments.iter().zip(layout.parameters()).enumerate() {
            let ty = types.as_ref().and_then(|all| all.get(index));
            let is_const = ty.is_some_and(|ty| ty.ends_with("const*"));
            for (at, word) in (*start..).step_by(8).zip(bytes.as_chunks().0) {
                let pointer = u64::from_le_bytes(*word);
                if GPU_ADDRESSES.contains(&pointer) {
                    *all.entry(pointer).or_default() |=
                        is_written(PointerOrigin::Argument(at), is_const);
                }
            }
        }
        for (_, Range { start, .. }) in self.variables() {
            *all.entry(start).or_default() |= is_written(PointerOrigin::Variable(start), false);
        }
        all
    }
}

/// Runs single blocks of a launch on the interpreter, with memory from the GPU.
#[derive(Clone, Copy)]
pub struct BlockRunner<'a> {
    pub launch: &'a GpuLaunch,
    pub code: &'a KernelCode,
    pub read_page: PageReader<'a>,
    pub interrupted: &'a dyn Fn() -> bool,
}

impl BlockRunner<'_> {
    /// Runs a block to its end, doubting only what the rerun's memory doubts already.
    pub fn run(&self, rerun: Rerun) -> Result<BlockRun> {
        let mut end = self.launch.begin_rerun(self.code, rerun.clone())?;
        let summary = end.run_to_end(self.read_page, self.interrupted);
        Ok(BlockRun { rerun, summary, end })
    }

    /// Runs a block of a launch that is under way, and so may have overwritten its own input.
    ///
    /// Every buffer that the kernel may write is put in doubt. A run can find more pointers and
    /// stores, so it is repeated until the doubts settle, and refused if they do not. `allocations`
    /// are those that are known to be one buffer each.
    pub fn run_midway(&self, mut rerun: Rerun, allocations: &[Range<u64>]) -> Result<BlockRun> {
        let (mut buffers, mut stored) = (self.launch.buffers(self.code), Vec::new());
        let stores_anywhere =
            self.code.program.layout().stores().through.contains(&PointerOrigin::Unknown);
        rerun.memory.maybe_overwritten = doubted(&buffers, allocations, &stored);
        // An origin must know which of the pointers lead nowhere.
        for &pointer in buffers.keys().take(MAX_PROBED) {
            rerun.memory.pages.fetch(pointer, 1, Some(self.read_page));
        }
        for _ in 0..MAX_PASSES {
            let run = self.run(rerun.clone())?;
            for &pointer in &run.summary.pointers {
                buffers.entry(pointer).or_insert(stores_anywhere);
            }
            stored.extend(run.end.stored());
            let wider = doubted(&buffers, allocations, &stored);
            if std::mem::replace(&mut rerun.memory.maybe_overwritten, wider.clone()) == wider {
                return Ok(run);
            }
        }
        Err(Refusal::UnknownStores.into())
    }
}

/// Returns the addresses that the launch may have overwritten. A written buffer is taken to reach
/// up to the next, and over all of its allocation, since another argument may point into that.
fn doubted(
    buffers: &BTreeMap<u64, bool>,
    allocations: &[Range<u64>],
    stored: &[Range<u64>],
) -> Arc<AddressSet> {
    let ends = buffers.keys().copied().skip(1).chain([GPU_ADDRESSES.end]);
    let written = buffers.iter().zip(ends).filter(|((_, is_written), _)| **is_written);
    let is_written =
        |bytes: &&Range<u64>| buffers.range((*bytes).clone()).any(|(_, written)| *written);
    let others = allocations.iter().filter(is_written).chain(stored).cloned();
    Arc::new(written.map(|((start, _), end)| *start..end).chain(others).collect())
}

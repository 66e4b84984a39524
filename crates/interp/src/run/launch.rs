//! Checks a launch, and lays out its memory.

use super::{Rerun, State, Step};
use crate::decode::Code;
use crate::machine::{
    Buffer, BufferKind, GRID_WORKSPACE_BYTES, MAX_CLUSTER_BLOCKS, Memory, member_start,
};
use crate::{Geometry, Program};
use std::sync::Arc;
use warpdbg_cuda::LaunchDescription;
use warpdbg_ptx::syntax::{Function, Space, Statement};
use warpdbg_ptx::{BUFFER_SPACING, Layout, SHARED_START, SHARED_WINDOW};

/// The most shared memory that an H100 gives a block.
const MAX_SHARED_BYTES: u64 = 227 * 1024;
const HEAP_BYTES: u64 = 8 << 20;

/// The value of one kernel parameter.
#[derive(Debug, Clone)]
pub enum Argument {
    /// The bytes of the parameter itself.
    Value(Vec<u8>),
    /// A new buffer, whose address the parameter receives.
    Buffer { name: String, bytes: Vec<u8> },
}

/// The memory of a launch that belongs to a program.
#[derive(Clone, Default)]
pub struct LaunchOptions {
    /// The name, address and contents of each of the program's buffers.
    pub buffers: Vec<(String, u64, Vec<u8>)>,
    /// The addresses of the buffers from which a framework cuts its arrays.
    pub pools: Vec<u64>,
    pub rerun: Option<Rerun>,
    /// The memory that earlier launches on the CPU have left, with the module's variables in it.
    pub resident: Option<Memory>,
    /// Whether the launch is cooperative, so that its blocks can meet at a grid-wide barrier.
    pub is_cooperative: bool,
    pub description: Option<Arc<LaunchDescription>>,
}

/// The facts about a launch that do not change while it runs.
#[derive(Clone)]
pub struct Launch {
    pub(super) rerun: Option<Rerun>,
    pub(super) program: Arc<Program>,
    pub(super) geometry: Geometry,
    /// The address at which a block's shared memory ends.
    pub(super) shared_bytes: usize,
    addresses: Vec<Option<u64>>,
    /// Whether the launch's memory comes from a GPU, and so may hold addresses of machine code.
    pub(super) has_gpu_memory: bool,
    description: Option<Arc<LaunchDescription>>,
}

/// A launch that a GPU would refuse too, or that the interpreter cannot make.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("{kernel} takes arguments of {expected:?} bytes, not {given:?}")]
    Arguments { kernel: String, expected: Vec<u64>, given: Vec<u64> },
    #[error("the launch has {given} {what}; the limit is {limit}")]
    Limit { what: &'static str, given: u64, limit: u64 },
    #[error("the grid and the block need at least 1 in each dimension")]
    Empty,
    #[error("the kernel requires blocks of {0:?} threads")]
    BlockShape([u32; 3]),
    #[error("the kernel requires clusters of {0:?} blocks")]
    ClusterShape([u32; 3]),
    #[error("a grid of {grid:?} blocks cannot be cut into clusters of {cluster:?}")]
    UnevenClusters { grid: [u32; 3], cluster: [u32; 3] },
    #[error("the interpreter does not support the address of {symbol} in {variable}")]
    UnresolvedSymbol { symbol: String, variable: String },
}

fn check(kernel: &Function, geometry: &Geometry, shared_bytes: u64) -> Result<(), LaunchError> {
    if geometry.blocks() == 0 || geometry.threads() == 0 {
        return Err(LaunchError::Empty);
    }
    let product =
        |name| Some(kernel.directive(name)?.iter().fold(1, |all: u64, n| all.saturating_mul(*n)));
    let limits = [
        ("threads in a block", geometry.threads(), product("maxntid").unwrap_or(1024).min(1024)),
        ("threads along z", geometry.block[2].into(), 64),
        ("blocks along x", geometry.grid[0].into(), i32::MAX as u64),
        ("blocks along y", geometry.grid[1].into(), 65535),
        ("blocks along z", geometry.grid[2].into(), 65535),
        ("blocks in a cluster", geometry.cluster_blocks() as u64, MAX_CLUSTER_BLOCKS as u64),
        ("bytes of shared memory", shared_bytes, MAX_SHARED_BYTES),
    ];
    if let Some((what, given, limit)) = limits.into_iter().find(|(_, given, limit)| given > limit) {
        return Err(LaunchError::Limit { what, given, limit });
    }
    if let Some(required) = kernel.sides("reqntid").filter(|required| *required != geometry.block) {
        return Err(LaunchError::BlockShape(required));
    }
    let (grid, cluster) = (geometry.grid, geometry.cluster_sides());
    match kernel.sides("reqnctapercluster") {
        Some(required) if required != cluster => Err(LaunchError::ClusterShape(required)),
        _ if (0..3).all(|axis| grid[axis].checked_rem(cluster[axis]) == Some(0)) => Ok(()),
        _ => Err(LaunchError::UnevenClusters { grid, cluster }),
    }
}

impl Launch {
    /// Returns the state before any thread has run. `options` is `None` for a lone kernel, which
    /// belongs to no program. Fails if a GPU would refuse the launch, or the interpreter cannot
    /// make it.
    pub fn begin(
        program: Arc<Program>,
        geometry: Geometry,
        arguments: &[Argument],
        options: Option<&LaunchOptions>,
    ) -> Result<State, LaunchError> {
        let (layout, is_from_program, lone) =
            (program.layout(), options.is_some(), LaunchOptions::default());
        let options = options.unwrap_or(&lone);
        let kernel = &layout.module().functions[layout.kernel()];
        let shared_bytes = layout.dynamic_shared_start() + u64::from(geometry.dynamic_shared_bytes);
        let cluster = geometry.cluster.or(kernel.sides("reqnctapercluster"));
        let geometry = Geometry { cluster, ..geometry };
        // A twin never runs on a GPU, and may keep more in shared memory than one has.
        let limited = if layout.is_triton_twin() { 0 } else { shared_bytes };
        check(kernel, &geometry, limited.saturating_sub(SHARED_START))?;
        let size = |argument: &Argument| {
            if let Argument::Value(bytes) = argument { bytes.len() as u64 } else { 8 }
        };
        let given: Vec<_> = arguments.iter().map(size).collect();
        let expected: Vec<_> = kernel.parameters.iter().map(|parameter| parameter.size).collect();
        if given != expected {
            return Err(LaunchError::Arguments { kernel: kernel.name.clone(), expected, given });
        }

        let mut memory = options.resident.clone().unwrap_or_default();
        memory.buffers.iter_mut().for_each(|buffer| buffer.was_written = false);
        let is_resident = options.resident.is_some();
        let mut add = |name: &str, address: u64, size: u64, kind, initial: &[u8]| {
            let addresses = address..address.saturating_add(size);
            memory.insert(Buffer::new(name, addresses, kind, initial));
        };
        for (name, address, bytes) in &options.buffers {
            if layout.globals.iter().all(|(_, replaced)| replaced != address) {
                let is_pool = options.pools.contains(address);
                let kind = if is_pool { BufferKind::Pool } else { BufferKind::Plain };
                add(name, *address, bytes.len() as u64, kind, bytes);
            }
        }
        for (variable, address) in &layout.globals {
            let lacking = |symbol: &str| LaunchError::UnresolvedSymbol {
                symbol: symbol.to_owned(),
                variable: variable.name.clone(),
            };
            let initial = variable.initial.resolve(|name| layout.address(name)).map_err(lacking)?;
            let is_constant = variable.space == Space::Constant;
            let kind = if is_constant { BufferKind::ReadOnly } else { BufferKind::Plain };
            add(&variable.name, *address, variable.size, kind, &initial);
        }
        let mut free = (0..).map(|index| layout.next_buffer.saturating_add(index * BUFFER_SPACING));
        let start = layout.parameters().first().copied();
        let (mut values, mut addresses) = (Vec::new(), Vec::new());
        for (argument, place) in arguments.iter().zip(layout.parameters()) {
            values.resize((place - start.unwrap_or(0)) as usize, 0);
            addresses.push(match argument {
                Argument::Value(bytes) => {
                    values.extend(bytes);
                    None
                }
                Argument::Buffer { name, bytes } => free.next().inspect(|&address| {
                    add(name, address, bytes.len() as u64, BufferKind::Plain, bytes);
                    values.extend(address.to_le_bytes());
                }),
            });
        }
        if let Some(start) = start {
            add("the arguments", start, values.len() as u64, BufferKind::ReadOnly, &values);
        }
        if let Some(address) = free.next().filter(|_| layout.function("malloc").is_some())
            && !is_resident
        {
            add("the heap", address, HEAP_BYTES, BufferKind::Heap, &[]);
        }
        let workspace = free.next().filter(|_| options.is_cooperative).inspect(|&address| {
            let (name, size) = ("the grid's barrier", GRID_WORKSPACE_BYTES);
            add(name, address, size.into(), BufferKind::Plain, &size.to_le_bytes());
        });
        memory.grid_workspace = workspace.or((is_resident || !is_from_program).then_some(0));
        memory.objects.is_complete = is_resident;
        let rerun = options.rerun.clone();
        memory.overlay.device = rerun.as_ref().map(|it| it.memory.clone());
        let uses_heap = ["malloc", "free"].iter().any(|name| layout.function(name).is_some());
        memory.has_earlier_heap = is_from_program && uses_heap && rerun.is_none() && !is_resident;
        let has_gpu_memory = rerun.is_some() || !options.buffers.is_empty();
        let shared_bytes = shared_bytes as usize;
        let description = options.description.clone();
        let launch =
            Self { rerun, program, geometry, shared_bytes, addresses, has_gpu_memory, description };
        Ok(State::new(Arc::new(launch), memory))
    }

    /// Returns this launch without a debugger's probes, which is faster. A rerun keeps them.
    pub(crate) fn untracked(&self) -> Self {
        match self.rerun {
            Some(_) => self.clone(),
            None => Self { program: self.program.untracked().into(), ..self.clone() },
        }
    }

    /// Returns what a Python framework has said of this launch.
    pub fn description(&self) -> Option<&Arc<LaunchDescription>> {
        self.description.as_ref()
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub fn layout(&self) -> &Layout {
        self.program.layout()
    }

    pub fn rerun(&self) -> Option<&Rerun> {
        self.rerun.as_ref()
    }

    /// Returns the ranks of the clusters that run.
    pub(super) fn clusters(&self) -> std::ops::Range<u64> {
        match self.rerun.as_ref().map(|rerun| self.geometry.cluster_of(rerun.block)) {
            Some(cluster) => cluster..cluster + 1,
            None => 0..self.geometry.blocks() / self.geometry.cluster_blocks() as u64,
        }
    }

    /// Returns the ranks of the blocks that the launch is run for. The rest of a rerun's cluster runs too.
    pub fn blocks(&self) -> std::ops::Range<u64> {
        self.rerun.as_ref().map_or(0..self.geometry.blocks(), |it| it.block..it.block + 1)
    }

    /// Returns whether a block runs.
    pub fn has_block(&self, block: u64) -> bool {
        self.clusters().contains(&self.geometry.cluster_of(block))
    }

    /// Returns the generic address at which a block sees its own shared memory.
    pub fn shared_window(&self, block: u64) -> u64 {
        let member = self.geometry.member_of(block) as u64;
        SHARED_WINDOW + if self.layout().maps_shared_addresses() { member_start(member) } else { 0 }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Returns the address at which a block's shared memory ends.
    pub fn shared_bytes(&self) -> u64 {
        self.shared_bytes as u64
    }

    /// Returns the address of the buffer that an argument points to.
    pub fn buffer_address(&self, argument: usize) -> Option<u64> {
        *self.addresses.get(argument)?
    }

    /// Returns the statement at which some lanes stand.
    pub(crate) fn statement(&self, step: &Step) -> &Statement {
        let body = self.layout().body(step.function);
        &body.expect("only a function with a body is entered").statements[step.statement]
    }

    /// Returns the code of a function that a thread has entered.
    pub(crate) fn code(&self, function: usize) -> &Code {
        self.program.code(function).expect("only a function with a body is entered")
    }
}

//! One kernel launch in the PTX interpreter. It has no host, and it can go back to any moment.

mod launch;
mod machine;
mod past;
mod process;
mod replica;
mod rerun;
mod watching;

use super::gdb::Context;
use super::{Backend, BreakpointId, Image};
use crate::coordinates::{Dim3, Grid, ThreadId};
use crate::{Error, Result, files};
pub use launch::{BufferFormat, Contents, KernelArgument, KernelLaunch};
pub(crate) use machine::{exception, ptx_space};
pub(crate) use past::Visit;
pub(crate) use replica::{GpuMemory, Replica, Surveyed};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{Function, PtxKernel};
use warpdbg_interp::{
    Argument, Arrival, Breakpoint, Geometry, Launch, Program, State, ThreadIndex, Time, Timeline,
    WatchHit, Watchpoint,
};

/// A kernel's PTX, as the debugger and the interpreter see it.
#[derive(Clone)]
pub(crate) struct KernelCode {
    pub image: Arc<Image>,
    pub kernel: Arc<Function>,
    pub program: Arc<Program>,
}

impl KernelCode {
    /// It follows what each thread has assigned.
    pub fn tracking(PtxKernel { layout, module, kernel, .. }: PtxKernel) -> Self {
        let image = Arc::new(Image { cubin: Vec::new(), module });
        let (own, places) = (image.clone(), layout.clone());
        let probes =
            move |index| Some(own.module.function_at(Pc(places.function_address(index)))?.probes());
        let program =
            Program::new(layout, Some(Box::new(move |index| probes(index).unwrap_or_default())));
        Self { image, kernel, program: Arc::new(program) }
    }

    /// Without variables there is nothing to track for, and it runs faster.
    pub fn new(found: PtxKernel) -> Self {
        let (layout, code) = (found.layout.clone(), Self::tracking(found));
        if code.kernel.has_variables() {
            code
        } else {
            Self { program: Program::new(layout, None).into(), ..code }
        }
    }
}

pub(crate) struct Cpu {
    /// Those that are saved at the end.
    arguments: Vec<KernelArgument>,
    /// In a rerun, the stopped GPU.
    gpu: Option<(Backend, GpuMemory)>,
    context: Context,
    image: Arc<Image>,
    kernel: Arc<Function>,
    grid: Grid,
    timeline: RefCell<Timeline>,
    /// What is being looked at: the present, except during a search of the past.
    shown: RefCell<Arc<State>>,
    is_running: Cell<bool>,
    breakpoints: RefCell<BTreeMap<BreakpointId, Vec<Breakpoint>>>,
    last_breakpoint: Cell<u64>,
    stops_at_launch: Cell<bool>,
    selected: Cell<Option<ThreadId>>,
    /// Those of the last motion.
    arrivals: RefCell<Vec<Arrival>>,
    /// Each stop that the user has moved on from, with the thread that was in focus.
    stops: RefCell<Vec<(Time, ThreadId)>>,
    watchpoints: RefCell<Vec<Watchpoint>>,
    /// That which has ended the last motion.
    watch_hit: Cell<Option<WatchHit>>,
}

impl Cpu {
    pub fn open(launch: KernelLaunch, context: Context) -> Result<Self> {
        let refused = |problem: &dyn std::fmt::Display| Error::Type(problem.to_string());
        let (file, text_path) = (files::map(&launch.code)?, launch.code.with_extension("ptx"));
        let found = PtxKernel::find(
            (*file).as_ref(),
            &launch.kernel,
            &Default::default(),
            &text_path,
            context.sources.reader(),
        );
        let found = found.map_err(|problem| refused(&problem))?;
        if text_path != launch.code {
            context.sources.embed(text_path, &found.text);
        }
        // A buffer is saved only if all of it has a value, so that must be followed in any build.
        let has_saves = launch.arguments.iter().any(|argument| !argument.saves.is_empty());
        let code = if has_saves { KernelCode::tracking(found) } else { KernelCode::new(found) };
        let written = launch.code.metadata().and_then(|file| file.modified());
        context.sources.check_against(&code.image, written.ok());
        let argument = |KernelArgument { name, contents, buffer, .. }: &KernelArgument| {
            let bytes = contents.read()?;
            Ok(if buffer.is_some() {
                Argument::Buffer { name: name.clone(), bytes }
            } else {
                Argument::Value(bytes)
            })
        };
        launch.check_room_on_cpu()?;
        let arguments = launch.arguments.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let geometry = Geometry {
            grid: launch.grid,
            block: launch.block,
            dynamic_shared_bytes: launch.shared_bytes,
        };
        let mut state = Launch::begin(code.program.clone(), geometry, &arguments, None)
            .map_err(|problem| refused(&problem))?;
        for (symbol, contents) in &launch.symbols {
            let (address, bytes) = (code.program.layout().address(symbol), contents.read()?);
            let is_set = address.and_then(|address| state.initialize(address, &bytes));
            is_set.ok_or_else(|| Error::no_such("variable", symbol))?;
        }
        let grid =
            Grid { device: 0, id: 1, blocks: Dim3(launch.grid), threads: Dim3(launch.block) };
        Ok(Self { arguments: launch.arguments, ..Self::new(&code, state, grid, context) })
    }

    pub fn new(code: &KernelCode, state: State, grid: Grid, context: Context) -> Self {
        let (is_running, breakpoints, last_breakpoint, stops_at_launch, selected, arrivals, stops) =
            Default::default();
        Self {
            grid,
            shown: Arc::new(state.clone()).into(),
            timeline: Timeline::new(state).into(),
            arguments: Vec::new(),
            gpu: None,
            context,
            image: code.image.clone(),
            kernel: code.kernel.clone(),
            is_running,
            breakpoints,
            last_breakpoint,
            stops_at_launch,
            selected,
            arrivals,
            stops,
            watchpoints: RefCell::default(),
            watch_hit: Cell::default(),
        }
    }

    pub fn code(&self) -> KernelCode {
        let program = self.shown().launch().program().clone();
        KernelCode { image: self.image.clone(), kernel: self.kernel.clone(), program }
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    pub fn beginning(&self) -> State {
        self.timeline.borrow().initial_state()
    }

    /// Takes another run of the same launch for its own.
    pub fn adopt(&self, timeline: Timeline) {
        self.change(|own| *own = timeline);
        self.stops.take();
    }

    pub fn shown(&self) -> Arc<State> {
        self.shown.borrow().clone()
    }

    /// Everything that moves or changes the kernel goes through here.
    fn change<T>(&self, change: impl FnOnce(&mut Timeline) -> T) -> T {
        let timeline = &mut *self.timeline.borrow_mut();
        let result = change(timeline);
        self.shown.replace(Arc::new(timeline.state().clone()));
        result
    }

    pub fn id(&self, ThreadIndex { block, rank }: ThreadIndex) -> ThreadId {
        ThreadId { grid: self.grid, block: self.grid.blocks.unravel(block), rank }
    }

    /// Where every thread has its arguments, and has done nothing else.
    pub fn entry(&self) -> Pc {
        self.kernel.pc(self.kernel.body_start())
    }
}

impl From<ThreadId> for ThreadIndex {
    fn from(id: ThreadId) -> Self {
        Self { block: id.grid.blocks.linear(id.block), rank: id.rank }
    }
}

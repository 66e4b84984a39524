//! One kernel launch in the PTX interpreter. It can go back to any moment.

mod interpreter;
mod lone_kernel;
mod machine;
mod process;

use crate::{BreakpointId, Context, Fault, GpuMemory, Image, Interpreter, KernelArgument};
use crate::{Host, KernelCode, KernelLaunch, Log, Machine, Modules, Process, Simulator, Target};
pub use machine::{exception, ptx_space};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, ThreadId};
use warpdbg_dwarf::{Function, PtxKernel};
use warpdbg_interp::{Arrival, Breakpoint, Patience, State, Time, Timeline};
use warpdbg_interp::{WatchHit, Watchpoint};
use warpdbg_report::{Refusal, Result};
use warpdbg_system::files;

/// The back end that runs one launch in the PTX interpreter.
pub(crate) struct Cpu {
    /// Set for a lone kernel: each buffer with its address, so that it can be saved at the end.
    lone_buffers: Option<Vec<(u64, KernelArgument)>>,
    /// In a rerun, the stopped GPU.
    gpu: OnceCell<(Rc<dyn Target>, GpuMemory)>,
    /// The program on the CPU that has made this launch, if one has.
    program: Option<Rc<dyn Target>>,
    context: Rc<Context>,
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
    /// The lanes that halted in the last resumption.
    arrivals: RefCell<Vec<Arrival>>,
    /// Each stop that the user has moved on from, with the thread that was in focus.
    stops: RefCell<Vec<(Time, ThreadId)>>,
    watchpoints: RefCell<Vec<Watchpoint>>,
    /// The access to a watched place that ended the last resumption.
    watch_hit: Cell<Option<WatchHit>>,
    /// For a program's launch, what is left of its turn.
    patience: RefCell<Option<Patience>>,
}

impl Cpu {
    pub fn open(launch: KernelLaunch, context: Rc<Context>) -> Result<Self> {
        let (file, text_path) = (files::map(&launch.code)?, launch.code.with_extension("ptx"));
        let (bytes, sources) = ((*file).as_ref(), context.sources.reader());
        let found =
            PtxKernel::find(bytes, &launch.kernel, &Default::default(), &text_path, sources);
        let found = found.map_err(Refusal::by_interpreter)?;
        if text_path != launch.code {
            context.sources.embed(text_path, &found.text);
        }
        // A buffer is saved only if all of it has a value, so that must be followed in any build.
        let code =
            if launch.has_saves() { KernelCode::tracking(found) } else { KernelCode::new(found) };
        let written = launch.code.metadata().and_then(|file| file.modified());
        context.sources.check_against(&code.image, written.ok());
        let (state, buffers) = lone_kernel::begin(&launch, &code)?;
        let grid =
            Grid { device: 0, id: 1, blocks: Dim3(launch.grid), threads: Dim3(launch.block) };
        Ok(Self { lone_buffers: Some(buffers), ..Self::new(&code, state, grid, context) })
    }

    pub fn new(code: &KernelCode, state: State, grid: Grid, context: Rc<Context>) -> Self {
        let (is_running, breakpoints, last_breakpoint, stops_at_launch, selected, arrivals, stops) =
            Default::default();
        Self {
            grid,
            shown: Arc::new(state.clone()).into(),
            timeline: Timeline::new(state).into(),
            lone_buffers: None,
            gpu: OnceCell::new(),
            program: None,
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
            patience: RefCell::default(),
        }
    }

    /// Returns the launch of a program on the CPU, as far as it has run.
    pub fn of_program(
        code: &KernelCode,
        timeline: Timeline,
        grid: Grid,
        program: Rc<dyn Target>,
        context: Rc<Context>,
    ) -> Self {
        let cpu = Self::new(code, timeline.state().clone(), grid, context);
        Self { program: Some(program), timeline: timeline.into(), is_running: true.into(), ..cpu }
    }

    /// Moves or changes the kernel, and shows the result. Nothing else may touch the timeline.
    fn change<T>(&self, change: impl FnOnce(&mut Timeline) -> T) -> T {
        let timeline = &mut *self.timeline.borrow_mut();
        let result = change(timeline);
        self.shown.replace(Arc::new(timeline.state().clone()));
        result
    }
}

impl Target for Cpu {
    fn machine(&self) -> Option<&dyn Machine> {
        self.is_running.get().then_some(self)
    }

    fn modules(&self) -> Modules {
        Modules(vec![self.image.clone()])
    }

    fn fault(&self) -> Result<Option<Fault>> {
        Ok(self.shown().fault().map(|fault| Fault {
            exception: exception(&fault.kind),
            thread: fault.at.threads().next().map(|thread| self.id(thread)),
            pc: Some(Pc(fault.at.address)),
        }))
    }

    fn process(&self) -> Option<&dyn Process> {
        Some(self)
    }

    fn interpreter(&self) -> Option<&dyn Interpreter> {
        Some(self)
    }

    fn host(&self) -> Option<&dyn Host> {
        self.program.as_ref()?.host()
    }

    fn simulator(&self) -> Option<&dyn Simulator> {
        self.program.as_ref()?.simulator()
    }

    fn log(&self) -> Result<Option<Rc<Log>>> {
        let source = self.program.as_ref().or(self.gpu.get().map(|(gpu, _)| gpu));
        source.map_or(Ok(None), |target| target.log())
    }
}

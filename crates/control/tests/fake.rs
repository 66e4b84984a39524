//! Run control on a fake process, whose warps follow a fixed path through a small kernel.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use warpdbg_control::{
    BreakRequest, Controller, Direction, HitAction, InferiorKind, Observer, StepKind,
};
use warpdbg_cuda::{Dim3, Grid, INSTRUCTION_BYTES, Pc, Register, Selection, Space, ThreadId};
use warpdbg_dwarf::PtxKernel;
use warpdbg_inspect::Expression;
use warpdbg_report::{Report, Result, StopReason};
use warpdbg_target::*;

const KERNEL: &str = ".version 8.0
.target sm_90
.address_size 64
.file 1 \"count.cu\"
.visible .entry count() {
    .reg .b32 %r<2>;
    .reg .pred %p<2>;
    .loc 1 2 0
    mov.u32 %r1, 0;
$again:
    .loc 1 3 0
    add.s32 %r1, %r1, 2;
    sub.s32 %r1, %r1, 1;
    .loc 1 4 0
    setp.lt.s32 %p1, %r1, 3;
    @%p1 bra $again;
    .loc 1 5 0
    ret;
}";
/// The statements that each thread runs: three turns of the loop.
const PATH: [u32; 14] = [0, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 5];
const GRID: Grid = Grid { device: 0, id: 1, blocks: Dim3([2, 1, 1]), threads: Dim3([1, 1, 1]) };

/// A GPU with one thread in each of two blocks. They move in lockstep unless one is stepped alone.
struct FakeProcess {
    code: KernelCode,
    context: Rc<Context>,
    /// How far each block has got along [`PATH`].
    progress: [Cell<usize>; 2],
    /// The blocks that have moved in the last resumption.
    moved: RefCell<Vec<usize>>,
    selected: Cell<usize>,
    breakpoints: RefCell<BTreeMap<BreakpointId, Vec<Pc>>>,
    modes: RefCell<Vec<ResumeMode>>,
}

fn thread(block: usize) -> ThreadId {
    GRID.thread(Dim3([block as u32, 0, 0]), Dim3::default())
}

impl FakeProcess {
    fn lane_of(&self, block: usize) -> Option<Lane> {
        let pc = self.code.kernel.pc(PATH.get(self.progress[block].get())? * INSTRUCTION_BYTES);
        Some(Lane { thread: thread(block), ..Lane::imagined_at(pc) })
    }

    fn breakpoint_at(&self, pc: Pc) -> Option<BreakpointId> {
        self.breakpoints.borrow().iter().find(|(_, places)| places.contains(&pc)).map(|(id, _)| *id)
    }
}

impl Machine for FakeProcess {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(vec![GRID])
    }

    fn warps(&self, _: Option<Dim3>) -> Result<Vec<Warp>> {
        Ok((0..2).filter_map(|block| Warp::of(&[self.lane_of(block)?])).collect())
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        Ok(Vec::from_iter(self.lane_of(thread.block_rank() as usize)))
    }

    fn state(&self, _: ThreadId) -> Read<Arc<ThreadState>> {
        Ok(Arc::new(ThreadState { registers: Registers::default(), returns: Vec::new() }))
    }

    fn uniform_registers(&self, _: ThreadId) -> Read<Registers> {
        Err(Unavailable::Unreadable)
    }

    fn memory(&self, _: ThreadId, _: Space, _: u64, _: usize) -> Read<Vec<u8>> {
        Err(Unavailable::Unreadable)
    }

    fn shared_size(&self, _: ThreadId) -> Option<u64> {
        None
    }

    fn windows(&self, _: ThreadId) -> Windows {
        Windows::default()
    }

    fn image_at(&self, _: Pc) -> Option<Arc<Image>> {
        Some(self.code.image.clone())
    }
}

impl Process for FakeProcess {
    fn is_running(&self) -> bool {
        (0..2).any(|block| self.lane_of(block).is_some())
    }

    fn select(&self, thread: ThreadId, _: ResumeMode) -> Result<()> {
        self.selected.set(thread.block_rank() as usize);
        Ok(())
    }

    fn resume(&self, request: &Resume<'_>) -> Result<Halt> {
        self.modes.borrow_mut().push(request.mode);
        let is_single = request.mode == ResumeMode::Instruction;
        let movers = if is_single { vec![self.selected.get()] } else { vec![0, 1] };
        self.moved.replace(movers.clone());
        while self.is_running() {
            movers.iter().for_each(|&block| self.progress[block].update(|at| at + 1));
            for lane in movers.iter().filter_map(|&block| self.lane_of(block)) {
                let reason = match self.breakpoint_at(lane.pc) {
                    Some(id) => HaltReason::Breakpoint(Some(id)),
                    None if is_single || request.temporary.contains(&lane.pc) => {
                        HaltReason::Stepped
                    }
                    None => continue,
                };
                return Ok(Halt::new(reason, Some(lane.thread), 0));
            }
        }
        Ok(Halt::new(HaltReason::Exited(0), None, 0))
    }

    fn release(&self, _: bool) -> Result<()> {
        unimplemented!("no test ends the process")
    }

    fn insert_breakpoint(
        &self,
        location: &Location,
        _: &Selection,
    ) -> Result<Option<BreakpointId>> {
        let places = location.resolve(&self.code.image.module, &self.context.sources);
        let mut all = self.breakpoints.borrow_mut();
        let id = BreakpointId(all.keys().last().map_or(1, |last| last.0 + 1));
        all.insert(id, places.iter().map(|(function, offset)| function.pc(*offset)).collect());
        Ok(Some(id))
    }

    fn delete_breakpoints(&self, ids: &[BreakpointId]) -> Result<()> {
        self.breakpoints.borrow_mut().retain(|id, _| !ids.contains(id));
        Ok(())
    }

    fn binding(&self, id: BreakpointId) -> Binding {
        Binding { addresses: self.breakpoints.borrow()[&id].clone(), ..Binding::default() }
    }

    fn stop_at_launches(&self, _: bool) -> Result<()> {
        Ok(())
    }

    fn arrivals(&self, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
        let mut lanes =
            Vec::from_iter(self.moved.borrow().iter().filter_map(|&block| self.lane_of(block)));
        lanes.retain(|lane| {
            query.addresses.contains(&lane.pc) && query.selection.contains(lane.thread)
        });
        lanes.retain(|lane| !matches!(query.wanted, Wanted::Stepped(id) if id != lane.thread));
        Ok(lanes)
    }

    fn write_memory(&self, _: ThreadId, _: Space, _: u64, _: &[u8]) -> Result<()> {
        unimplemented!("no test writes")
    }

    fn write_register(&self, _: ThreadId, _: Register, _: u32) -> Result<()> {
        unimplemented!("no test writes")
    }
}

impl Target for FakeProcess {
    fn machine(&self) -> Option<&dyn Machine> {
        self.is_running().then_some(self)
    }

    fn modules(&self) -> Modules {
        Modules(vec![self.code.image.clone()])
    }

    fn process(&self) -> Option<&dyn Process> {
        Some(self)
    }
}

struct NoDiagnosis;

impl Observer for NoDiagnosis {}

/// A controller whose fake process stands at the kernel's entry, and all that it has reported.
struct Bench {
    controller: Controller,
    gpu: Rc<FakeProcess>,
    reports: Arc<Mutex<Vec<Report>>>,
}

impl Bench {
    fn new() -> Self {
        let reports = Arc::<Mutex<Vec<Report>>>::default();
        let kept = reports.clone();
        let listener = Arc::new(move |event| {
            if let Event::Report(report) = event {
                kept.lock().unwrap().push(*report)
            }
        });
        let context = Context::new(Options::default(), listener, Interrupt::default());
        let (placement, sources) = (Default::default(), context.sources.reader());
        let kernel =
            PtxKernel::find(KERNEL.as_bytes(), "count", &placement, "count.ptx".as_ref(), sources);
        let (code, (progress, moved, selected, breakpoints, modes)) =
            (KernelCode::new(kernel.unwrap()), Default::default());
        let gpu = Rc::new(FakeProcess {
            code,
            context: context.clone(),
            progress,
            moved,
            selected,
            breakpoints,
            modes,
        });
        let mut controller =
            Controller::open(Debuggee::Capture("unused".into()), context, Rc::new(NoDiagnosis))
                .unwrap();
        controller.start_at_entry(gpu.clone()).unwrap();
        Self { controller, gpu, reports }
    }

    fn break_on(&mut self, line: u32, change: impl FnOnce(&mut BreakRequest)) -> u32 {
        let mut request = BreakRequest::at(Location::Line { file: "count.cu".into(), line });
        change(&mut request);
        self.controller.add_breakpoint(request).unwrap().number
    }

    /// Moves, and returns the block and the line of the stop, unless the kernel has ended.
    fn go(&mut self, kind: StepKind) -> Option<(u64, u32)> {
        self.controller.resume(kind).unwrap();
        self.place()
    }

    fn place(&self) -> Option<(u64, u32)> {
        let line = self.controller.stop()?.place.site.line?;
        Some((self.controller.inspect().gpu_focus().ok()?.block_rank(), line))
    }
}

#[test]
fn next_follows_a_loop_line_by_line_and_can_go_back() {
    let mut bench = Bench::new();
    let lines = Vec::from_iter((0..7).map(|_| bench.go(StepKind::Next).unwrap().1));
    assert_eq!(lines, [3, 4, 3, 4, 3, 4, 5]);
    // The fake has no step by lines of its own, so each is one run to temporary breakpoints.
    assert_eq!(*bench.gpu.modes.borrow(), [ResumeMode::ContinueStep; 7]);
    bench.controller.travel(StepKind::Next, Direction::Backwards).unwrap();
    assert_eq!(
        (bench.place(), bench.controller.stop().unwrap().reason),
        (Some((0, 4)), StopReason::Replay)
    );
    assert_eq!((bench.go(StepKind::Next), bench.gpu.modes.borrow().len()), (Some((0, 5)), 7));
}

#[test]
fn stepi_moves_one_warp_and_a_step_ignores_the_hits_of_others() {
    let mut bench = Bench::new();
    bench.break_on(3, |request| request.condition = Expression::parse("blockIdx.x == 1").ok());
    assert_eq!(
        [bench.go(StepKind::Instruction), bench.go(StepKind::Instruction)],
        [Some((0, 3)); 2]
    );
    assert_eq!(bench.gpu.progress.each_ref().map(Cell::get), [2, 0]);
    assert_eq!(bench.go(StepKind::Next), Some((0, 4)));
    assert_eq!((bench.gpu.progress[1].get(), bench.controller.breakpoint_list()[0].hits), (1, 0));
}

#[test]
fn a_condition_an_ignore_count_and_a_limit_choose_the_hit() {
    let mut bench = Bench::new();
    bench.break_on(3, |request| {
        request.condition = Expression::parse("blockIdx.x == 1").ok();
        (request.ignore, request.limit) = (1, Some(1));
    });
    assert_eq!(bench.go(StepKind::Continue), Some((1, 3)));
    // That is the second turn of the loop, and the breakpoint is spent.
    assert_eq!((bench.gpu.progress[1].get(), bench.gpu.breakpoints.borrow().len()), (5, 0));
    assert_eq!(
        (bench.go(StepKind::Continue), bench.controller.breakpoint_list()[0].hits),
        (None, 2)
    );
}

#[test]
fn a_trace_reports_each_visit_of_each_thread_once() {
    let mut bench = Bench::new();
    bench.break_on(4, |request| {
        request.action = HitAction::Trace(Expression::parse_list("blockIdx.x").unwrap())
    });
    assert_eq!(bench.go(StepKind::Continue), None);
    let reports = bench.reports.lock().unwrap();
    let traces = reports.iter().filter_map(|report| match report {
        Report::Trace(trace) => Some((trace.hit, trace.coordinates?.block.0[0])),
        _ => None,
    });
    assert_eq!(Vec::from_iter(traces), [(1, 0), (2, 1), (3, 0), (4, 1), (5, 0), (6, 1)]);
}

#[test]
fn two_inferiors_keep_their_own_state_and_share_the_breakpoints() {
    let mut bench = Bench::new();
    let number = bench.break_on(4, |_| ());
    assert_eq!(bench.go(StepKind::Continue), Some((0, 4)));

    let geometry = warpdbg_interp::Geometry {
        grid: GRID.blocks.0,
        block: GRID.threads.0,
        cluster: None,
        dynamic_shared_bytes: 0,
    };
    let start = warpdbg_interp::Launch::begin(bench.gpu.code.program.clone(), geometry, &[], None);
    let rerun = interpret(&bench.gpu.code, start.unwrap(), GRID, &bench.gpu.context);
    rerun.halt_at_entry(&|_, _| None);
    let memory = GpuMemory { witness: thread(0), allocations: None };
    bench.controller.enter_rerun(rerun, Some(memory), thread(0)).unwrap();
    assert_eq!(
        [bench.go(StepKind::Continue), bench.go(StepKind::Next)],
        [Some((0, 4)), Some((0, 3))]
    );

    let line = |inferior: &warpdbg_control::Inferior| {
        (inferior.kind, inferior.run.stop.as_ref().unwrap().place.site.line)
    };
    let both = Vec::from_iter(bench.controller.inferiors().map(line));
    assert_eq!(both, [(InferiorKind::Main, Some(4)), (InferiorKind::Rerun, Some(3))]);
    assert_eq!((bench.gpu.progress[0].get(), bench.controller.breakpoint_list()[0].hits), (3, 2));

    bench.controller.delete_breakpoint(number).unwrap();
    bench.controller.leave_rerun().unwrap();
    assert_eq!((bench.place(), bench.gpu.breakpoints.borrow().len()), (Some((0, 4)), 0));
}

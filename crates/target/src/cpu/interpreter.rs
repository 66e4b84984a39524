//! The interpreter's past, and its runs of single blocks and threads.

use super::Cpu;
use crate::interpreter::Trail;
use crate::{BreakpointId, Machine};
use crate::{GpuMemory, Halt, Interpreter, KernelCode, Lane, Location, Target, Visit};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Grid, Pc, ThreadId};
use warpdbg_interp::Watchpoint;
use warpdbg_interp::condition::Condition;
use warpdbg_interp::{Arrival, Breakpoint, Edit, Goal, PageReader, RunRequest, State};
use warpdbg_interp::{StatementFilter, Stop, Time, Timeline, Tracer, WatchHit};
use warpdbg_ptx::syntax::RegisterId;
use warpdbg_report::Result;

impl Cpu {
    fn obey(&self, order: RunRequest, supply: PageReader<'_>) -> Stop {
        let interrupt = &self.context.interrupt;
        self.is_running.set(true);
        self.change(|timeline| {
            timeline.run(order, &[], Some(supply), &|| interrupt.is_raised(), &mut drop)
        })
    }

    pub(super) fn supply(&self) -> Option<impl Fn(u64, usize) -> Option<Vec<u8>>> {
        let (gpu, memory) = self.gpu.get()?;
        Some(|address, size| memory.read(gpu.machine()?, address, size))
    }

    /// Makes these bytes of the GPU's memory readable, if it has them.
    pub(super) fn fetch(&self, address: u64, size: usize) {
        if let (Some(rerun), Some(supply)) = (self.shown().launch().rerun(), self.supply()) {
            rerun.memory.pages.fetch(address, size as u64, Some(&supply));
        }
    }

    /// Shows a past state for as long as `look` takes, even if the kernel has ended since.
    fn showing<T>(&self, state: &State, look: impl FnOnce() -> T) -> T {
        let present = self.shown.replace(Arc::new(state.clone()));
        let was_running = self.is_running.replace(true);
        let found = look();
        self.is_running.set(was_running);
        self.shown.replace(present);
        found
    }
}

impl Interpreter for Cpu {
    fn code(&self) -> KernelCode {
        let program = self.shown().launch().program().clone();
        KernelCode { image: self.image.clone(), kernel: self.kernel.clone(), program }
    }

    fn grid(&self) -> Grid {
        self.grid
    }

    fn is_lone_kernel(&self) -> bool {
        self.lone_buffers.is_some()
    }

    fn shown(&self) -> Arc<State> {
        self.shown.borrow().clone()
    }

    fn beginning(&self) -> State {
        self.timeline.borrow().initial_state()
    }

    fn adopt(&self, timeline: Timeline) {
        self.change(|present| *present = timeline);
        self.stops.take();
    }

    fn output(&self) -> Vec<u8> {
        self.timeline.borrow().output().to_vec()
    }

    fn addresses(&self, location: &Location) -> Vec<Pc> {
        self.code().addresses(location, &self.context.sources)
    }

    fn write_kept(
        &self,
        thread: ThreadId,
        depth: usize,
        (register, slot): (RegisterId, u32),
        bits: u64,
    ) -> Result<()> {
        self.edit(Edit::Register { thread: thread.into(), depth, register, slot, bits })
    }

    fn run_block(&self, of: ThreadId, pc: Pc) -> Result<Halt> {
        self.arrivals.borrow_mut().clear();
        self.selected.set(Some(of));
        let stop = self.run(Goal::Block(of.block_rank()), &[pc], self.context.options.deadline);
        self.halt(if stop == Stop::Finished { Stop::Halted } else { stop }, false)
    }

    fn halted_at(&self, addresses: &[Pc]) -> Vec<Lane> {
        let state = self.shown();
        let all = state
            .warps()
            .filter(|warp| addresses.contains(&Pc(warp.next.address)))
            .flat_map(|warp| warp.next.threads());
        let halted =
            all.filter(|&thread| state.thread(thread).is_some_and(|view| view.is_halted()));
        halted.filter_map(|thread| self.lane(self.id(thread)).ok()?).collect()
    }

    fn has_arrivals(&self) -> bool {
        !self.arrivals.borrow().is_empty()
    }

    fn has_memory(&self, address: u64) -> bool {
        let state = self.shown();
        state.memory().read(address, 1).is_some()
            || state.launch().rerun().is_some_and(|rerun| !rerun.memory.pages.is_absent(address))
    }

    fn halt_at_entry(&self, supply: PageReader<'_>) {
        let breakpoints = vec![Breakpoint::everywhere(self.entry().0)];
        self.obey(RunRequest { breakpoints, goal: Goal::Free }, supply);
    }

    fn run_to_fault(&self, supply: PageReader<'_>) {
        self.obey(RunRequest::default(), supply);
    }

    fn reach(&self, thread: ThreadId, places: &[Pc], supply: PageReader<'_>) -> bool {
        let goal = Goal::Reach(thread.into(), places.iter().map(|pc| pc.0).collect());
        self.obey(RunRequest { breakpoints: Vec::new(), goal }, supply) == Stop::Halted
            && self.shown().thread(thread.into()).is_some()
    }

    fn finish_block(&self, block: u64) {
        let (interrupt, supply) = (&self.context.interrupt, self.supply());
        let (order, supply) = (
            RunRequest { goal: Goal::Block(block), ..RunRequest::default() },
            supply.as_ref().map(|reader| reader as PageReader<'_>),
        );
        self.change(|timeline| {
            timeline.run(order, &[], supply, &|| interrupt.is_raised(), &mut drop)
        });
    }

    fn set_condition(&self, breakpoint: BreakpointId, compile: &dyn Fn(Pc) -> Option<Condition>) {
        for place in self.breakpoints.borrow_mut().get_mut(&breakpoint).into_iter().flatten() {
            place.condition = compile(Pc(place.address)).map(Arc::new);
        }
    }

    fn set_watchpoints(&self, all: Vec<Watchpoint>) {
        self.watchpoints.replace(all);
    }

    fn take_watch_hit(&self) -> Option<WatchHit> {
        self.watch_hit.take()
    }

    fn last_access(&self, watchpoints: &[Watchpoint]) -> Option<WatchHit> {
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        let wanted = Some(watchpoints).filter(|_| !watchpoints.is_empty())?;
        timeline.last_hit(wanted, &|| interrupt.is_raised())
    }

    fn note_stop(&self, focus: ThreadId) {
        self.stops.borrow_mut().push((self.shown().time(), focus));
    }

    fn rewind(&self, time: Time, thread: Option<ThreadId>) {
        self.change(|timeline| {
            timeline.rewind(time);
            thread.map(|thread| timeline.edit(Edit::Halt(thread.into())))
        });
        self.stops.borrow_mut().retain(|(stop, _)| *stop < time);
        self.is_running.set(true);
    }

    fn stand_for(&self, gpu: Rc<dyn Target>, memory: GpuMemory) {
        self.gpu.get_or_init(|| (gpu, memory));
    }

    fn stops(&self) -> Vec<(Time, ThreadId)> {
        self.stops.borrow().clone()
    }

    fn visit(&self, times: &[Time], look: &mut dyn FnMut()) {
        self.timeline.borrow().visit(times.to_vec(), |state| self.showing(state, &mut *look));
    }

    fn trail(
        &self,
        thread: ThreadId,
        choose: &dyn Fn(Trail<'_>) -> Option<Visit>,
    ) -> Option<Visit> {
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        let visit = |state: &State, arrival: Arrival| {
            let callers = state.thread(thread.into())?.calls().count() - 1;
            Some(Visit { time: state.time(), pc: Pc(arrival.address), callers })
        };
        let watch = StatementFilter::Thread(thread.into());
        choose(&mut timeline.search_back((&watch, Time::MAX), &|| interrupt.is_raised(), visit))
    }

    fn last_arrival(
        &self,
        only: Option<ThreadId>,
        is_hit: &mut dyn FnMut(Time, Vec<Lane>) -> bool,
    ) -> Option<Time> {
        let mut breakpoints = self.all_breakpoints();
        if let Some(id) = only {
            let blocks = id.block.0.map(|at| at..=at);
            breakpoints.iter_mut().for_each(|breakpoint| breakpoint.blocks = blocks.clone());
        }
        let look = |state: &State, arrival: Arrival| {
            let is_wanted = |thread| only.is_none_or(|id| id == thread);
            arrival.threads().find(|&thread| is_wanted(self.id(thread)))?;
            self.showing(state, || {
                let mut lanes = self.lanes_of(&arrival);
                lanes.retain(|lane| is_wanted(lane.thread));
                is_hit(state.time(), lanes).then(|| state.time())
            })
        };
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        let watch = StatementFilter::Breakpoints(breakpoints);
        timeline.search_back((&watch, Time::MAX), &|| interrupt.is_raised(), look).next()
    }

    fn with_tracer(&self, look: &mut dyn for<'a> FnMut(&'a Tracer<'a>)) {
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        look(&Tracer::new(&timeline, &|| interrupt.is_raised()));
    }
}

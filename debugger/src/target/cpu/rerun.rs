//! The interpreter with a GPU's launch behind it.

use super::{Cpu, GpuMemory};
use crate::coordinates::ThreadId;
use crate::target::Backend;
use warpdbg_cuda::Pc;
use warpdbg_interp::{Breakpoint, Goal, PageReader, RunRequest, Stop, Tracer};

impl Cpu {
    /// From now on, it reads what it needs from this GPU.
    pub fn stand_for(&mut self, gpu: Backend, memory: GpuMemory) {
        self.gpu = Some((gpu, memory));
    }

    pub fn into_gpu(self) -> Backend {
        self.gpu.map_or(Backend::Unloaded, |(gpu, _)| gpu)
    }

    pub(super) fn supply(&self) -> Option<impl Fn(u64, usize) -> Option<Vec<u8>>> {
        let (gpu, memory) = self.gpu.as_ref()?;
        Some(|address, size| memory.read(gpu.machine()?, address, size))
    }

    /// Makes these bytes of the GPU's memory readable, if it has them.
    pub(super) fn fetch(&self, address: u64, size: usize) {
        if let (Some(rerun), Some(supply)) = (self.shown().launch().rerun(), self.supply()) {
            rerun.memory.pages.fetch(address, size as u64, Some(&supply));
        }
    }

    /// False only if there is surely none.
    pub fn has_memory(&self, address: u64) -> bool {
        let state = self.shown();
        state.memory().read(address, 1).is_some()
            || state.launch().rerun().is_some_and(|own| !own.memory.pages.is_absent(address))
    }

    fn obey(&self, order: RunRequest, supply: PageReader<'_>) -> Stop {
        let interrupt = &self.context.interrupt;
        self.is_running.set(true);
        self.change(|timeline| {
            timeline.run(order, &[], Some(supply), &|| interrupt.is_raised(), &mut drop)
        })
    }

    pub fn run_to_fault(&self, supply: PageReader<'_>) {
        self.obey(RunRequest::default(), supply);
    }

    pub fn halt_at_entry(&self, supply: PageReader<'_>) {
        self.obey(
            RunRequest {
                breakpoints: vec![Breakpoint::everywhere(self.entry().0)],
                goal: Goal::Free,
            },
            supply,
        );
    }

    /// Says whether the thread has come to one of these places.
    pub fn reach(&self, thread: ThreadId, places: &[Pc], supply: PageReader<'_>) -> bool {
        let goal = Goal::Reach(thread.into(), places.iter().map(|pc| pc.0).collect());
        self.obey(RunRequest { breakpoints: Vec::new(), goal }, supply) == Stop::Halted
            && self.shown().thread(thread.into()).is_some()
    }

    pub fn trace<T>(&self, look: impl for<'a> FnOnce(&'a Tracer<'a>) -> T) -> T {
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        look(&Tracer::new(&timeline, &|| interrupt.is_raised()))
    }
}

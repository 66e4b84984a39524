//! Runs the launches of a program on the CPU, or hands them to run control.

use super::{HostState, KnownKernel, Simulation};
use crate::cpu::Cpu;
use crate::{
    GpuLaunch, Host, Interpreter, KernelCode, Log, PendingLaunch, ResumeMode, Simulator, Target,
};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use warpdbg_cuda::{ByteSet, Dim3, Grid};
use warpdbg_dwarf::PtxKernel;
use warpdbg_interp::check::StatementFootprint;
use warpdbg_interp::{Input, Patience, RunRequest, State, Stop, Timeline};
use warpdbg_report::{Error, LaunchInfo, Refusal, Result, WrongState};
use warpdbg_runtime::{BlindSpot, Device, Kernel, KernelLaunch, LaunchId, ProgramHazard, Reach};
use warpdbg_source::names;

/// How long a launch runs before its progress is shown, and how often that is renewed.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

impl Simulation {
    /// Lends `action` the device that the server has paused for.
    fn with_device<T>(&self, action: impl FnOnce(&mut Device) -> Option<T>) -> Result<T> {
        let server = &mut *self.server.borrow_mut();
        Ok(server.paused().and_then(|(device, _)| action(device)).ok_or(WrongState::NotRunning)?)
    }

    /// Returns the launch that the program waits for, with its grid and its number.
    fn launch(&self) -> Result<(Rc<KernelLaunch>, Grid, u64)> {
        self.with_device(|device| {
            let (launch, logged, id) = device.launch()?;
            let grid =
                Grid { device: 0, id, blocks: Dim3(logged.grid), threads: Dim3(logged.block) };
            Some((launch.clone(), grid, logged.number))
        })
    }

    /// Returns a kernel with its debug information. One without lines gets those of its PTX.
    fn lift(&self, kernel: &Kernel) -> Result<PtxKernel> {
        let path = PathBuf::from(format!("{}.ptx", names::plain_name(&kernel.symbol)));
        let found = kernel.lift(&path, self.context.sources.reader());
        let found = found.map_err(Refusal::by_interpreter)?;
        if found.module.source_files().iter().any(|file| file.path == path) {
            self.context.sources.embed(path, &found.text);
        }
        Ok(found)
    }

    /// Returns the state of a host that we have just stopped.
    pub(super) fn stopped_state(&self) -> HostState {
        let caller = self.server.borrow_mut().paused().map(|(_, thread)| thread);
        match caller.flatten().and_then(|thread| self.gdb.thread_number(thread)) {
            Some(thread) => HostState::InCall(thread),
            None if caller == Some(None) => HostState::Held,
            None => HostState::Halted,
        }
    }

    /// Returns whether run control must see the pending launch's turn.
    pub(super) fn is_launch_wanted(&self) -> Result<bool> {
        let (launch, _, number) = self.launch()?;
        let is_wanted = match self.launch_id() {
            // Whoever has run the earlier turns has the launch's state.
            Some((id, true)) => !self.unfinished.borrow().contains_key(&id),
            _ => {
                self.stops_at_launches.get()
                    || self.mode.get() == ResumeMode::Step
                    || self.server.borrow().is_checking
                    || self.awaited_launches.borrow().contains(&number)
            }
        };
        if is_wanted {
            return Ok(true);
        }
        let code = self.code_of(&launch.kernel)?;
        let has_breakpoint = || {
            let sources = &self.context.sources;
            self.breakpoints.borrow().values().any(|at| !code.addresses(at, sources).is_empty())
        };
        let mut kernels = self.kernels.borrow_mut();
        let known = kernels.get_mut(&Rc::as_ptr(&launch.kernel));
        Ok(known.is_none_or(|known| *known.has_breakpoint.get_or_insert_with(has_breakpoint)))
    }

    /// Runs a turn of the pending launch with nobody watching, and returns whether the launch has
    /// ended well or given way. If not, it is kept for [`Simulator::open_launch`].
    pub(super) fn run_launch(&self, deadline: Option<Instant>) -> Result<bool> {
        let ((launch, _, number), (id, _)) =
            (self.launch()?, self.launch_id().ok_or(WrongState::NotRunning)?);
        let (code, earlier) =
            (self.code_of(&launch.kernel)?, self.unfinished.borrow_mut().remove(&id));
        let (mut timeline, has_all_memory) = match earlier {
            Some(timeline) => (timeline, true),
            None => {
                let PendingLaunch { start, has_all_memory, .. } =
                    self.pending_launch(Reach::Likely)?;
                (Timeline::new(start), has_all_memory)
            }
        };
        self.take_input(timeline.state()).into_iter().for_each(|input| timeline.take_input(input));
        let (interrupt, listener) = (&self.context.interrupt, &self.context.listener);
        let (began, shown) = (Instant::now(), std::sync::atomic::AtomicU64::new(0));
        let is_cut = || interrupt.is_raised() || deadline.is_some_and(|it| Instant::now() >= it);
        let name = &code.kernel.name;
        let interrupted = || {
            let seconds = began.elapsed().as_secs() / PROGRESS_EVERY.as_secs();
            if shown.fetch_max(seconds, std::sync::atomic::Ordering::Relaxed) < seconds {
                listener(crate::Event::Progress(format!(
                    "running launch {number} of {name} on the CPU"
                )));
            }
            is_cut()
        };
        let mut patience = self.patience();
        let turn = (RunRequest::default(), patience.as_mut());
        let stop = timeline.run_turn(turn, &[], None, &interrupted, &mut drop);
        if stop == Stop::Finished {
            let (end, output) = timeline.into_result();
            self.finish_launch(end, output, None);
            return Ok(true);
        }
        if let Some(spent) = patience.filter(|it| it.is_spent() && stop == Stop::Interrupted)
            && !is_cut()
        {
            self.give_way(timeline.state(), &spent, None);
            self.unfinished.borrow_mut().insert(id, timeline);
            return Ok(true);
        }
        // Nothing of the launch has reached the program yet, so it can begin again.
        if !has_all_memory {
            if stop == Stop::Faulted {
                self.widen_reach();
                return self.run_launch(deadline);
            }
            let start = self.pending_launch(Reach::Everything)?.start;
            timeline =
                Timeline::replay_check((start, &[]), (&[], timeline.state().time()), None, &|| {
                    false
                });
        }
        self.unfinished.borrow_mut().insert(id, timeline);
        Ok(false)
    }
}

impl Simulator for Simulation {
    fn stop_before_launches(&self, numbers: Vec<u64>) {
        self.awaited_launches.replace(numbers);
    }

    fn stop_at_failed_calls(&self, on: bool) {
        self.server.borrow_mut().stops_at_failures = on;
    }

    fn start_check(&self) {
        self.server.borrow_mut().is_checking = true;
    }

    fn end_check(&self) {
        self.server.borrow_mut().end_check();
    }

    fn launch_id(&self) -> Option<(LaunchId, bool)> {
        self.server.borrow_mut().paused()?.0.launch_id()
    }

    fn patience(&self) -> Option<Patience> {
        Some(self.server.borrow_mut().paused()?.0.patience())
    }

    fn take_input(&self, state: &State) -> Option<Input> {
        self.server.borrow_mut().paused()?.0.take_input(state)
    }

    fn give_way(
        &self,
        state: &State,
        patience: &Patience,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        if let Some((device, _)) = self.server.borrow_mut().paused() {
            device.give_way(state, patience, footprint);
        }
        self.stopped_child.take();
    }

    fn hand_over(&self, state: State) {
        self.unfinished
            .borrow_mut()
            .extend(self.launch_id().map(|(id, _)| (id, Timeline::new(state))));
    }

    fn unset_memory(&self) -> Arc<ByteSet> {
        self.with_device(|device| Some(device.unset_memory())).unwrap_or_default()
    }

    fn pending_launch(&self, reach: Reach) -> Result<PendingLaunch> {
        let (launch, grid, number) = self.launch()?;
        let code = self.code_of(&launch.kernel)?;
        let begun =
            self.with_device(|device| Some(device.begin_launch(code.program.clone(), reach)))?;
        let (start, has_all_memory) = begun.map_err(Refusal::by_interpreter)?;
        Ok(PendingLaunch { code, grid, number, start, has_all_memory })
    }

    fn widen_reach(&self) {
        self.launch().iter().for_each(|(launch, ..)| launch.kernel.follows_pointers.set(true));
    }

    fn describe_launch(&self) -> Option<LaunchInfo> {
        self.with_device(|device| Some(self.log_of(device).describe(device.launch()?.1))).ok()
    }

    fn launch_to_capture(&self) -> Result<GpuLaunch> {
        let (launch, grid, _) = self.launch()?;
        let PtxKernel { layout, text, .. } = self.lift(&launch.kernel)?;
        let placed = |(name, address): (&str, u64)| {
            let size = layout
                .variable_size(name)
                .filter(|_| warpdbg_runtime::is_device_address(address))?;
            Some((name.to_owned(), address..address + size.max(1)))
        };
        Ok(GpuLaunch {
            cubin: Vec::new(),
            ptx: Some(text),
            symbol: launch.kernel.symbol.clone(),
            grid,
            dynamic_shared_start: None,
            dynamic_shared_bytes: launch.geometry.dynamic_shared_bytes,
            cluster: launch.geometry.cluster,
            arguments: launch.arguments.clone(),
            placed: layout.variables().filter_map(placed).collect(),
            description: None,
        })
    }

    fn open_launch(&self, program: Rc<dyn Target>) -> Result<(Rc<dyn Interpreter>, bool)> {
        let (launch, grid, _) = self.launch()?;
        let code = self.code_of(&launch.kernel)?;
        let unfinished =
            self.launch_id().and_then(|(id, _)| self.unfinished.borrow_mut().remove(&id));
        let has_run = unfinished.is_some();
        let begin = || Ok::<_, Error>(Timeline::new(self.pending_launch(Reach::Everything)?.start));
        let timeline = unfinished.map_or_else(begin, Ok)?;
        Ok((
            Rc::new(Cpu::of_program(&code, timeline, grid, program, self.context.clone())),
            has_run,
        ))
    }

    fn finish_launch(
        &self,
        end: State,
        output: Vec<u8>,
        footprint: Option<Vec<StatementFootprint>>,
    ) {
        if let Some((device, _)) = self.server.borrow_mut().paused() {
            device.finish_launch(end, output, footprint);
        }
        self.stopped_child.take();
    }

    fn halt_host(&self) -> Result<()> {
        if self.host.get() != HostState::Running {
            return Ok(());
        }
        let halt = self.gdb.halt()?;
        self.host.set(self.stopped_state());
        self.is_interrupt_pending.update(|is_pending| is_pending || halt.is_some());
        self.postponed.set(halt);
        Ok(())
    }

    fn calling_level(&self, thread: u32) -> Option<usize> {
        (self.host.get() == HostState::InCall(thread)).then_some(())?;
        super::process::calling_frame(&self.gdb.frames(thread).ok()?)
    }

    fn code_of(&self, kernel: &Rc<Kernel>) -> Result<KernelCode> {
        if let Some(known) = self.kernels.borrow().get(&Rc::as_ptr(kernel)) {
            return Ok(known.code.clone());
        }
        let code = KernelCode::new(self.lift(kernel)?);
        let written = kernel.path().metadata().and_then(|file| file.modified());
        self.context.sources.check_against(&code.image, written.ok());
        let known =
            KnownKernel { _kernel: kernel.clone(), code: code.clone(), has_breakpoint: None };
        self.kernels.borrow_mut().insert(Rc::as_ptr(kernel), known);
        Ok(code)
    }

    fn blind_spots(&self) -> BTreeSet<BlindSpot> {
        self.server.borrow().devices().flat_map(Device::blind_spots).collect()
    }

    fn processes(&self) -> Vec<(Rc<Log>, Vec<ProgramHazard>)> {
        let server = self.server.borrow();
        server.devices().map(|device| (self.log_of(device), device.hazards().to_vec())).collect()
    }

    fn first_pid(&self) -> Option<u32> {
        self.gdb.last_pid()
    }
}

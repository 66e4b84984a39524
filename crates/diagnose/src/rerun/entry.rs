//! `rerun`: takes the user from the GPU into a rerun.

use super::visit::Visit;
use super::{FaultRerun, Rerunner, site_at};
use crate::Diagnoser;
use std::rc::Rc;
use warpdbg_control::{FocusRequest, WatchKind};
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::{Expression, Viewpoint};
use warpdbg_interp::Rerun;
use warpdbg_report::{BreakpointInfo, Error, Note, Refusal, Result, StopReason};
use warpdbg_target::{GpuMemory, Interpreter};

/// A rerun that is ready to be entered.
#[derive(Clone)]
pub(super) struct Prepared {
    pub cpu: Rc<dyn Interpreter>,
    pub memory: Option<GpuMemory>,
    pub thread: ThreadId,
    pub warnings: Vec<String>,
    /// Why the thread stands at its beginning, and not where it does on the GPU.
    pub lost_place: Option<String>,
}

impl Prepared {
    pub fn new(cpu: Rc<dyn Interpreter>, memory: Option<GpuMemory>, thread: ThreadId) -> Self {
        Self { cpu, memory, thread, warnings: Vec::new(), lost_place: None }
    }
}

impl Rerunner<'_> {
    /// Reruns a thread's block, and goes to the moment at which the thread stands on the GPU. If
    /// that cannot be told, the thread starts from its beginning.
    fn prepare(self, thread: ThreadId, is_first_visit: bool) -> Result<Prepared> {
        let run = self.run_block(thread)?;
        let twin = self.twin(&run).map_err(Refusal::of_twin)?.or_else(|| self.triton_twin(&run));
        let (code, run) = twin.unwrap_or((self.original.clone(), run));
        let cpu = self.cpu(&code, Rerun { followed: Some(thread.rank), ..run.rerun })?;
        let mut warnings = Vec::from_iter(self.warnings.take().iter().map(Note::to_string));
        let mut lost = run.summary.abandoned_warps.iter().map(|fault| fault.at);
        if let Some(lost) = lost.find(|at| at.first != thread.with_lane(0).into()) {
            let (rank, at) = (lost.first.rank, site_at(&code, lost.address).location());
            warnings.push(format!(
                "the warp of thread {rank} cannot be followed past {at}, and counts as exited there"
            ));
        }
        let (lane, is_at_entry) = (self.machine.lane(thread)?, self.is_at_entry(Some(thread))?);
        let on_gpu =
            lane.filter(|_| !is_at_entry).map(|it| self.inspector.thread_on(self.machine, it));
        let visit = on_gpu.map(|it| self.same_visit(&*cpu, &it, is_first_visit)).transpose()?;
        if let Some(Ok(time)) = visit {
            cpu.rewind(time, Some(thread));
        } else {
            cpu.rewind(0, None);
            cpu.halt_at_entry(&self.read_page());
        }
        let lost_place = visit.and_then(Visit::err);
        Ok(Prepared { cpu, memory: Some(self.memory), thread, warnings, lost_place })
    }
}

impl Diagnoser<'_> {
    fn prepare_at_fault(&self, fault: &FaultRerun) -> Result<Prepared> {
        let rerunner = self.investigate().rerunner(fault.lead)?;
        if let Some((cpu, thread)) = rerunner.fault_in_triton_twin(fault)? {
            return Ok(Prepared::new(cpu, Some(rerunner.memory), thread));
        }
        let cpu = rerunner.cpu(&fault.stopped.code, fault.stopped.rerun.clone())?;
        cpu.run_to_fault(&rerunner.read_page());
        let problem = fault.twin_problem.clone().map(|why| Refusal::of_twin(why).to_string());
        let refusals = rerunner.warnings.take();
        let warnings =
            fault.warnings.iter().chain(&refusals).map(Note::to_string).chain(problem).collect();
        Ok(Prepared { warnings, ..Prepared::new(cpu, Some(rerunner.memory), fault.lead) })
    }

    /// Runs a block of the launch in focus again on the CPU, and moves there. What the request
    /// leaves out is that of the focus.
    pub fn rerun(&mut self, request: FocusRequest) -> Result<()> {
        let chosen = self.inspect().gpu_focus()?;
        self.controller.leave_rerun()?;
        if self.cpu().is_some() {
            return Err(Refusal::AlreadyOnCpu.into());
        }
        let witness = self.inspect().gpu_focus()?;
        let thread = request.apply(witness.grid, Some(chosen))?;
        self.enter(self.prepare_rerun(witness, thread)?)
    }

    /// Prepares the rerun of a thread's block. The GPU's memory is read through `witness`.
    pub(super) fn prepare_rerun(&self, witness: ThreadId, thread: ThreadId) -> Result<Prepared> {
        let verdict = self.investigate().fault_rerun();
        let blamed = self.controller.run_state().fault.as_ref().and_then(|fault| fault.thread);
        let is_blamed = blamed.is_some_and(|blamed| blamed.block == thread.block);
        let is_first_visit = self.controller.run_state().first_visitor == Some(thread);
        let prepared = match verdict {
            Some(Ok(fault)) if fault.lead == thread || (is_blamed && fault.is_in_triton()) => {
                Ok(self.prepare_at_fault(&fault)?)
            }
            Some(Err(why)) if is_blamed => Err(why.into()),
            _ => self
                .investigate()
                .rerunner(witness)
                .and_then(|it| it.prepare(thread, is_first_visit)),
        };
        prepared.map_err(|error| match error {
            Error::Refused(why) => Refusal::Block(Box::new(why)).into(),
            other => other,
        })
    }

    /// Selects a rerun, and keeps the explanation of the GPU's fault for as long as that lasts.
    pub(super) fn enter(&mut self, prepared: Prepared) -> Result<()> {
        let Prepared { cpu, memory, thread, warnings, lost_place } = prepared;
        let restart =
            lost_place.map(|why| format!("the thread starts from its beginning, since {why}"));
        warnings.into_iter().chain(restart).for_each(|text| self.controller.context().warn(text));
        let diagnosis =
            self.inspect().fault.map(|_| self.state.explain(self.controller)).transpose()?;
        self.state.reruns.borrow_mut().gpu_diagnosis = diagnosis;
        self.controller.enter_rerun(cpu, memory, thread)
    }

    /// Sets a watchpoint. On a GPU it first moves into a rerun, whose selected frame then names the
    /// place.
    pub fn add_watchpoint(
        &mut self,
        mut at: Viewpoint,
        place: &Expression,
        kind: WatchKind,
    ) -> Result<BreakpointInfo> {
        if self.cpu().is_none() {
            self.rerun(FocusRequest::default())?;
            at = self.inspect().viewpoint()?;
        }
        self.controller.add_watchpoint(at, place, kind)
    }

    /// Moves into a rerun of the block in focus, unless the interpreter is selected already.
    pub fn ensure_interpreter(&mut self) -> Result<()> {
        if self.cpu().is_some() { Ok(()) } else { self.rerun(FocusRequest::default()) }
    }

    /// Moves into the twin at a fault, once, or warns why it cannot be used.
    pub fn enter_twin_at_fault(&mut self) -> Result<()> {
        let is_stopped = matches!(self.stop_reason(), Some(StopReason::Fault | StopReason::Dump));
        let is_wanted = is_stopped && self.state.twin.borrow().is_some();
        if !is_wanted || std::mem::replace(&mut self.state.reruns.borrow_mut().has_entered, true) {
            return Ok(());
        }
        let problem = match self.investigate().fault_rerun() {
            Some(Ok(fault)) => match fault.twin_problem.clone() {
                Some(why) => Refusal::of_twin(why).to_string(),
                None => return self.enter(self.prepare_at_fault(&fault)?),
            },
            Some(Err(why)) => {
                format!("the twin is not used, since the block cannot be rerun: {why}")
            }
            None => return Ok(()),
        };
        self.controller.context().warn(problem);
        Ok(())
    }
}

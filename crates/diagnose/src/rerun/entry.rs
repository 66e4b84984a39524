//! `rerun`: takes the user from the GPU into a rerun.

use super::Rerunner;
use crate::Diagnoser;
use std::rc::Rc;
use warpdbg_control::{FocusRequest, WatchKind};
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::{Expression, Viewpoint};
use warpdbg_report::{BreakpointInfo, Error, Note, Refusal, Result, StopReason};
use warpdbg_target::{GpuMemory, Interpreter};

/// A rerun that is ready to be entered.
struct Prepared {
    cpu: Rc<dyn Interpreter>,
    memory: GpuMemory,
    thread: ThreadId,
    warnings: Vec<String>,
}

impl Rerunner<'_> {
    fn prepare(self, thread: ThreadId) -> Result<Prepared> {
        let run = self.run_block(thread)?;
        let twin = self.twin(&run).map_err(Refusal::of_twin)?;
        let (code, mut found) = twin.unwrap_or((self.original.clone(), run));
        found.rerun.followed = Some(thread.rank);
        let (cpu, mut warnings) = (self.cpu(&code, found.rerun)?, Vec::new());
        warnings.extend(self.warnings.take().iter().map(Note::to_string));
        let others = found
            .summary
            .abandoned_warps
            .iter()
            .filter(|it| it.at.first != thread.with_lane(0).into());
        warnings.extend(others.map(|fault| {
            let at = super::agreement::site_at(&code, fault.at.address).location();
            format!("the warp of thread {} cannot be followed past {at}, and counts as exited there", fault.at.first.rank)
        }).take(1));
        let on_gpu =
            self.machine.lane(thread)?.map(|lane| self.inspector.thread_on(self.machine, lane));
        let is_under_way = !self.is_at_entry(Some(thread))?;
        let visit = on_gpu
            .filter(|_| is_under_way)
            .map(|gpu| self.same_visit(&*cpu, &code, &gpu))
            .transpose()?;
        match visit {
            Some(Ok(time)) => cpu.rewind(time, Some(thread)),
            unknown => {
                warnings.extend(
                    unknown
                        .and_then(|visit| visit.err())
                        .map(|why| format!("the thread starts from its beginning, since {why}")),
                );
                cpu.rewind(0, None);
                cpu.halt_at_entry(&self.read_page());
            }
        }
        Ok(Prepared { cpu, memory: self.memory, thread, warnings })
    }
}

impl Diagnoser<'_> {
    fn prepare_at_fault(&self) -> Result<Option<Prepared>> {
        let Some(Ok(found)) = self.investigate().fault_rerun() else { return Ok(None) };
        let rerunner = self.investigate().rerunner(found.lead)?;
        let cpu = rerunner.cpu(&found.code, found.rerun.clone())?;
        cpu.run_to_fault(&rerunner.read_page());
        let problem =
            found.twin_problem.iter().map(|why| Refusal::of_twin(why.clone()).to_string());
        let warnings = found.warnings.iter().map(Note::to_string).chain(problem).collect();
        Ok(Some(Prepared { cpu, memory: rerunner.memory, thread: found.lead, warnings }))
    }

    /// Runs a block of the launch in focus again on the CPU, and moves there. What the request
    /// leaves out is that of the focus.
    pub fn rerun(&mut self, request: FocusRequest) -> Result<()> {
        let chosen = self.inspect().gpu_focus()?;
        self.controller.leave_rerun()?;
        if self.controller.target().interpreter().is_some() {
            return Err(Refusal::AlreadyOnCpu.into());
        }
        let (witness, verdict) = (self.inspect().gpu_focus()?, self.investigate().fault_rerun());
        let thread = request.apply(witness.grid, Some(chosen))?;
        let is_guilty = verdict.iter().flatten().any(|found| found.lead == thread);
        let blamed = self.controller.run_state().fault.as_ref().and_then(|fault| fault.thread);
        let is_blamed = blamed.is_some_and(|blamed| blamed.block == thread.block);
        let prepared =
            match (verdict, is_guilty.then(|| self.prepare_at_fault()).transpose()?.flatten()) {
                (_, Some(prepared)) => Ok(prepared),
                (Some(Err(why)), _) if is_blamed => Err(why.into()),
                _ => self.investigate().rerunner(witness).and_then(|it| it.prepare(thread)),
            };
        self.enter(prepared.map_err(|error| match error {
            Error::Refused(why) => Refusal::Block(Box::new(why)).into(),
            other => other,
        })?)
    }

    fn enter(&mut self, Prepared { cpu, memory, thread, warnings }: Prepared) -> Result<()> {
        warnings.into_iter().for_each(|text| self.controller.context().warn(text));
        self.enter_rerun(cpu, memory, thread)
    }

    /// Selects a rerun, and keeps the explanation of the GPU's fault for as long as that lasts.
    pub(super) fn enter_rerun(
        &mut self,
        cpu: Rc<dyn Interpreter>,
        memory: GpuMemory,
        thread: ThreadId,
    ) -> Result<()> {
        let diagnosis =
            self.inspect().fault.map(|_| self.state.explain(self.controller)).transpose()?;
        self.state.reruns.borrow_mut().gpu_diagnosis = diagnosis;
        self.controller.enter_rerun(cpu, memory, thread)
    }

    /// Sets a watchpoint. On a GPU it first moves into a rerun, whose selected frame then names the place.
    pub fn add_watchpoint(
        &mut self,
        mut at: Viewpoint,
        place: &Expression,
        kind: WatchKind,
    ) -> Result<BreakpointInfo> {
        if self.controller.target().interpreter().is_none() {
            self.rerun(FocusRequest::default())?;
            at = self.inspect().viewpoint()?;
        }
        self.controller.add_watchpoint(at, place, kind)
    }

    /// Moves into a rerun of the block in focus, unless the interpreter is selected already.
    pub fn ensure_interpreter(&mut self) -> Result<()> {
        if self.controller.target().interpreter().is_some() {
            Ok(())
        } else {
            self.rerun(FocusRequest::default())
        }
    }

    /// Moves into the twin at a fault, once, or warns why it cannot be used.
    pub fn enter_twin_at_fault(&mut self) -> Result<()> {
        let is_stopped = self
            .controller
            .stop()
            .is_some_and(|stop| matches!(stop.reason, StopReason::Fault | StopReason::Dump));
        if self.state.twin.borrow().is_none()
            || !is_stopped
            || std::mem::replace(&mut self.state.reruns.borrow_mut().has_entered, true)
        {
            return Ok(());
        }
        let problem = match self.investigate().fault_rerun() {
            Some(Ok(found)) => {
                found.twin_problem.as_ref().map(|why| Refusal::of_twin(why.clone()).to_string())
            }
            Some(Err(why)) => {
                Some(format!("the twin is not used, since the block cannot be rerun: {why}"))
            }
            None => return Ok(()),
        };
        match problem {
            Some(problem) => self.controller.context().warn(problem),
            None => self.prepare_at_fault()?.map_or(Ok(()), |found| self.enter(found))?,
        }
        Ok(())
    }
}

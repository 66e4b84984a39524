//! `rerun`: takes the user from the GPU into a rerun.

use super::{Rerunner, refusal};
use crate::control::FocusRequest;
use crate::coordinates::ThreadId;
use crate::diagnose::Investigator;
use crate::report::{Report, StopReason};
use crate::target::cpu::{Cpu, GpuMemory};
use crate::{Error, Result, Session};

/// A rerun that is ready to be entered.
struct Prepared {
    cpu: Cpu,
    memory: GpuMemory,
    thread: ThreadId,
    warnings: Vec<String>,
}

impl Rerunner<'_> {
    fn prepare(self, thread: ThreadId) -> Result<Prepared> {
        let own = self.survey(thread)?;
        let twin = self.twin(&own).map_err(|why| refusal(format!("the twin is refused: {why}")))?;
        let (code, mut found) = twin.unwrap_or((self.own.clone(), own));
        found.rerun.followed = Some(thread.rank);
        let (cpu, mut warnings) = (self.cpu(&code, found.rerun)?, self.warnings.take());
        let others = found
            .survey
            .abandoned_warps
            .iter()
            .filter(|own| own.at.first != thread.with_lane(0).into());
        warnings.extend(others.map(|own| {
            let at = super::agreement::users_site(&code, own.at.address).location();
            format!("the warp of thread {} cannot be followed past {at}, and counts as exited there", own.at.first.rank)
        }).take(1));
        let on_gpu =
            self.machine.lane(thread)?.map(|lane| self.session.thread_on(self.machine, lane));
        let is_under_way = !self.is_at_entry(Some(thread))?;
        let visit = on_gpu
            .filter(|_| is_under_way)
            .map(|own| self.same_visit(&cpu, &code, &own))
            .transpose()?;
        match visit {
            Some(Ok(time)) => cpu.rewind(time, Some(thread)),
            unknown => {
                warnings.extend(
                    unknown
                        .and_then(|own| own.err())
                        .map(|why| format!("the thread starts from its beginning, since {why}")),
                );
                cpu.rewind(0, None);
                cpu.halt_at_entry(&self.supply());
            }
        }
        Ok(Prepared { cpu, memory: self.memory, thread, warnings })
    }
}

impl Session {
    /// Whether the user is in a rerun on the CPU, with the GPU waiting behind it.
    pub fn is_in_rerun(&self) -> bool {
        self.suspended.is_some()
    }

    fn prepare_at_fault(&self) -> Result<Option<Prepared>> {
        let Some(Ok(found)) = Investigator::new(self).fault_rerun() else { return Ok(None) };
        let rerunner = Rerunner::new(self, found.lead)?;
        let cpu = rerunner.cpu(&found.code, found.rerun.clone())?;
        cpu.run_to_fault(&rerunner.supply());
        let problem = found.twin_problem.iter().map(|why| format!("the twin is refused: {why}"));
        let warnings = found.warnings.iter().cloned().chain(problem).collect();
        Ok(Some(Prepared { cpu, memory: rerunner.memory, thread: found.lead, warnings }))
    }

    /// Runs a block of the launch in focus again on the CPU, and moves there. What the request
    /// leaves out is that of the focus.
    pub fn rerun(&mut self, request: FocusRequest) -> Result<()> {
        let chosen = self.gpu_focus()?;
        self.leave_rerun()?;
        if self.backend.cpu().is_some() {
            return Err(Error::Type("this kernel runs on the CPU already".into()));
        }
        let (witness, verdict) = (self.gpu_focus()?, Investigator::new(self).fault_rerun());
        let thread = request.apply(witness.grid, Some(chosen))?;
        let is_guilty = verdict.iter().flatten().any(|found| found.lead == thread);
        let is_blamed = self
            .run
            .fault
            .as_ref()
            .and_then(|own| own.thread)
            .is_some_and(|own| own.block == thread.block);
        let prepared =
            match (verdict, is_guilty.then(|| self.prepare_at_fault()).transpose()?.flatten()) {
                (_, Some(prepared)) => Ok(prepared),
                (Some(Err(why)), _) if is_blamed => Err(refusal(why)),
                _ => Rerunner::new(self, witness).and_then(|own| own.prepare(thread)),
            };
        self.enter(prepared.map_err(|error| match error {
            Error::Type(why) => refusal(format!("the block cannot be rerun: {why}")),
            other => other,
        })?)
    }

    fn enter(&mut self, Prepared { cpu, memory, thread, warnings }: Prepared) -> Result<()> {
        let explanation = self.run.fault.as_ref().map(|_| self.explanation()).transpose()?;
        warnings.into_iter().for_each(|text| self.report(Report::warning(text)));
        self.enter_rerun(cpu, memory, thread, explanation)
    }

    /// With a twin, a fault is shown in it.
    pub(crate) fn enter_twin_at_fault(&mut self) -> Result<()> {
        let is_stopped = self
            .stop()
            .is_some_and(|stop| matches!(stop.reason, StopReason::Fault | StopReason::Dump));
        if self.twin.is_none()
            || !is_stopped
            || std::mem::replace(&mut self.caches.reruns.has_entered, true)
        {
            return Ok(());
        }
        let problem = match Investigator::new(self).fault_rerun() {
            Some(Ok(found)) => {
                found.twin_problem.as_ref().map(|why| format!("the twin is refused: {why}"))
            }
            Some(Err(why)) => {
                Some(format!("the twin is not used, since the block cannot be rerun: {why}"))
            }
            None => return Ok(()),
        };
        match problem {
            Some(problem) => self.report(Report::warning(problem)),
            None => self.prepare_at_fault()?.map_or(Ok(()), |found| self.enter(found))?,
        }
        Ok(())
    }
}

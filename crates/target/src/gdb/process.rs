//! cuda-gdb as a [`Process`].

use super::memory::qualifier;
use super::{Gdb, Meanwhile};
use crate::Guards;
use crate::Host;
use crate::Program;
use crate::{ArrivalQuery, Binding, BreakpointId, Halt, Lane, LineStepper, Location, Process};
use crate::{Resume, ResumeMode, mi};
use warpdbg_cuda::{Register, Selection, Space, ThreadId};
use warpdbg_report::Result;

impl Process for Gdb {
    fn is_running(&self) -> bool {
        self.pid.get().is_some() && !self.is_lost()
    }

    fn is_lost(&self) -> bool {
        self.connection.borrow().is_lost()
    }

    fn release(&self, kill: bool) -> Result<()> {
        if !kill {
            // A trace's guard would go on filling its buffer. If this fails, that is only slower.
            self.want(Vec::new());
            self.switch_guards(ResumeMode::Continue, &[]).ok();
        }
        self.ask(if kill { mi::console("kill") } else { "-target-detach".to_owned() })?;
        self.pid.set(None);
        Ok(())
    }

    fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()> {
        if breakpoints.is_empty() || self.is_lost() {
            return Ok(());
        }
        let breakpoints = Vec::from_iter(breakpoints.iter().flat_map(|&whole| self.parts(whole)));
        self.companions.borrow_mut().retain(|companion| !breakpoints.contains(&companion.id));
        self.bindings.borrow_mut().retain(|number, _| !breakpoints.contains(number));
        let numbers: String = breakpoints.iter().map(|number| format!(" {}", number.0)).collect();
        self.ask(format!("-break-delete{numbers}")).map(drop)
    }

    fn binding(&self, breakpoint: BreakpointId) -> Binding {
        let all = self.bindings.borrow();
        let parts = self.parts(breakpoint).into_iter().filter_map(|part| all.get(&part).cloned());
        let join = |mut whole: Binding, part: Binding| {
            whole.addresses.extend(part.addresses);
            Binding { line: whole.line.or(part.line), path: whole.path.or(part.path), ..whole }
        };
        parts.reduce(join).unwrap_or_default()
    }

    fn write_memory(
        &self,
        thread: ThreadId,
        space: Space,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let store = |(at, byte): (u64, &u8)| {
            format!("*({} unsigned char*){at:#x}={byte}", qualifier(space))
        };
        self.assign(thread, (address..).zip(bytes).map(store))
    }

    fn write_register(&self, thread: ThreadId, register: Register, value: u32) -> Result<()> {
        self.assign(thread, [format!("${register}={value:#x}")].into_iter())
    }

    fn select(&self, thread: ThreadId, mode: ResumeMode) -> Result<()> {
        // The whole GPU is resumed from the host, so a switch of focus would be wasted.
        if mode != ResumeMode::ContinueStep {
            self.switch_guards(mode, &[])?;
            self.switch_focus(thread)?;
            self.visits.forget_warp(thread);
        }
        Ok(())
    }

    fn resume(&self, request: &Resume<'_>) -> Result<Halt> {
        let mut addresses = self.visits.successors(self, request.counted);
        addresses.extend(request.temporary);
        let addresses = Vec::from_iter(addresses);
        self.switch_guards(request.mode, &addresses)?;
        let temporary = self.insert_at(&addresses)?;
        let is_free = matches!(request.mode, ResumeMode::Continue | ResumeMode::Wait);
        let meanwhile = if is_free && addresses.is_empty() {
            Meanwhile::WatchTraces
        } else {
            Meanwhile::Nothing
        };
        let halt = self.execute(request.mode, request.deadline, meanwhile);
        let halt = halt.and_then(|halt| self.leave_guard(halt, request.deadline));
        self.delete_breakpoints(&temporary)?;
        if let Some(agent) = &self.agent {
            agent.first_pid.set(agent.first_pid().or(self.last_pid.get()));
        }
        halt.map(|halt| self.name_internal_breakpoint(halt))
    }

    fn insert_breakpoint(
        &self,
        location: &Location,
        _: &Selection,
    ) -> Result<Option<BreakpointId>> {
        self.break_at(location)
    }

    fn stop_at_launches(&self, on: bool) -> Result<()> {
        let which = if on { "application" } else { "none" };
        self.console(&format!("set cuda break_on_launch {which}")).map(drop)
    }

    fn arrivals(&self, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
        // A thread in a guard comes to the breakpoint by itself, if it is wanted there.
        let is_in_launch =
            |lane: &Lane| !self.is_in_guard(lane.thread) && (query.is_in_launch)(lane);
        self.visits.arrivals(self, &ArrivalQuery { is_in_launch: &is_in_launch, ..*query })
    }

    fn acknowledge_arrivals(&self, breakpoint: u32, lanes: &[Lane]) {
        self.visits.count(breakpoint, lanes);
    }

    fn forget_arrivals(&self, breakpoint: u32) {
        self.visits.forget(breakpoint);
    }

    fn line_stepper(&self) -> Option<&dyn LineStepper> {
        Some(self)
    }
}

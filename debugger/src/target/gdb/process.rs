//! cuda-gdb as a [`Process`].

use super::Gdb;
use crate::Result;
use crate::coordinates::{Selection, ThreadId};
use crate::target::{ArrivalQuery, Binding, BreakpointId, Halt, Lane, LineStepper, Location};
use crate::target::{Modules, Motion, Process, Resume};
use warpdbg_cuda::{Pc, Register, Space};

impl Process for Gdb {
    fn is_running(&self) -> bool {
        Gdb::is_running(self)
    }

    fn is_lost(&self) -> bool {
        Gdb::is_lost(self)
    }

    fn modules(&self) -> Modules {
        Gdb::modules(self)
    }

    fn select(&self, thread: ThreadId, motion: Motion) -> Result<()> {
        // The whole GPU is resumed from the host, so a switch of focus would be wasted.
        if motion != Motion::ContinueStep {
            self.switch_guards(motion, &[])?;
            self.switch_focus(thread)?;
            self.visits.forget_warp(thread);
        }
        Ok(())
    }

    fn resume(&self, request: &Resume<'_>) -> Result<Halt> {
        let mut addresses = self.visits.successors(self, request.counted);
        addresses.extend(request.temporary);
        let addresses = Vec::from_iter(addresses);
        self.switch_guards(request.motion, &addresses)?;
        let temporary = self.insert_at(&addresses)?;
        let is_free = matches!(request.motion, Motion::Continue | Motion::Wait);
        let halt = self.execute(request.motion, request.deadline, is_free && addresses.is_empty());
        let halt = halt.and_then(|halt| self.leave_guard(halt, request.deadline));
        self.delete_breakpoints(&temporary)?;
        halt
    }

    fn release(&self, kill: bool) -> Result<()> {
        Gdb::release(self, kill)
    }

    fn insert_breakpoint(
        &self,
        location: &Location,
        _: &Selection,
    ) -> Result<Option<BreakpointId>> {
        self.break_at(location)
    }

    fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()> {
        Gdb::delete_breakpoints(self, breakpoints)
    }

    fn binding(&self, breakpoint: BreakpointId) -> Binding {
        Gdb::binding(self, breakpoint)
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

    fn write_memory(
        &self,
        thread: ThreadId,
        space: Space,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        Gdb::write_memory(self, thread, space, address, bytes)
    }

    fn write_register(&self, thread: ThreadId, register: Register, value: u32) -> Result<()> {
        Gdb::write_register(self, thread, register, value)
    }

    fn line_stepper(&self) -> Option<&dyn LineStepper> {
        Some(self)
    }
}

/// The first time that cuda-gdb steps in a function, it takes up to a second to disassemble it.
impl LineStepper for Gdb {
    fn is_prepared(&self, function: Pc) -> bool {
        self.disassembled.borrow().contains(&function)
    }

    fn patches(&self) -> Vec<Pc> {
        self.guard_patches()
    }

    fn breakpoints(&self) -> Vec<Pc> {
        self.bindings.borrow().values().flat_map(|own| own.addresses.iter().copied()).collect()
    }

    fn prepare(&self, thread: ThreadId, function: Pc) {
        if !self.is_prepared(function) && self.switch_focus(thread).is_ok() {
            self.disassembled.borrow_mut().insert(function);
            // If it fails, stepping is only slower.
            self.ask(format!("-data-disassemble -s {function} -e {function}+16 -- 0")).ok();
        }
    }
}

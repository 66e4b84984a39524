//! Installs guards through the agent, switches them, and keeps them out of sight.

use super::Gdb;
use super::detours::Detours;
use super::state::evaluate;
use super::trace_buffer::{TraceBuffer, words};
use crate::Host;
use crate::Process;
use crate::Target;
use crate::{GuardId, GuardRoom, Guards, Halt, HaltReason, ResumeMode};
use std::cell::RefCell;
use std::time::Instant;
use warpdbg_agent::protocol::guards::*;
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc, ThreadId};
use warpdbg_guard::Detour;
use warpdbg_guard::Record;
use warpdbg_report::Result;

#[derive(Default)]
pub(super) struct GuardState {
    detours: RefCell<Option<Detours>>,
    /// The guards whose breakpoints are still as they were compiled.
    wanted: RefCell<Vec<GuardId>>,
    /// The switches as the GPU has them.
    switches: RefCell<Vec<bool>>,
    pub buffer: RefCell<Option<TraceBuffer>>,
}

impl Gdb {
    /// Switches the guards on for a free run, and off otherwise. `temporary` has further
    /// breakpoints.
    pub(super) fn switch_guards(&self, mode: ResumeMode, temporary: &[Pc]) -> Result<()> {
        let detours = self.guards.detours.borrow();
        let Some(detours) = detours.as_ref().filter(|_| mode != ResumeMode::Wait) else {
            return Ok(());
        };
        let is_free = matches!(mode, ResumeMode::Continue | ResumeMode::ContinueStep);
        let switches = detours.switches(&self.guards.wanted.borrow(), |site| {
            !is_free || temporary.contains(&site) || self.breakpoints_at(site) > 1
        });
        self.guards.switches.borrow_mut().resize(switches.len(), false);
        for (index, is_on) in switches.into_iter().enumerate() {
            if self.guards.switches.borrow()[index] != is_on {
                let (at, word) = (detours.switch(index), u32::from(is_on));
                self.ask(evaluate(&format!("*(@global unsigned int*){at:#x}={word}")))?;
                self.guards.switches.borrow_mut()[index] = is_on;
            }
        }
        Ok(())
    }

    fn write_host(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if self.selected.take().is_some() {
            self.console(&format!("thread {}", self.host_thread.get()))?;
        }
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.ask(format!("-data-write-memory-bytes {address:#x} {digits}")).map(drop)
    }

    fn origin_in_guard(&self, pc: Pc) -> Option<Pc> {
        self.guards.detours.borrow().as_ref()?.origin(pc)
    }

    /// Returns where a thread at `pc` stands in the original code.
    pub fn origin(&self, pc: Pc) -> Pc {
        self.origin_in_guard(pc).unwrap_or(pc)
    }

    /// Returns [`Self::origin`], and notes these threads as caught if `pc` lies inside a guard.
    pub(super) fn place_of(&self, threads: impl Iterator<Item = ThreadId>, pc: Pc) -> Pc {
        let note = |_: &Pc| self.cache.borrow_mut().in_guard.extend(threads);
        self.origin_in_guard(pc).inspect(note).unwrap_or(pc)
    }

    pub(super) fn guard_patches(&self) -> Vec<Pc> {
        self.guards.detours.borrow().iter().flat_map(Detours::patches).collect()
    }

    /// Forgets the guards if their context has gone, since other code may then be loaded in their
    /// place.
    fn forget_unloaded_guards(&self) {
        let Some(start) = self.guards.detours.borrow().as_ref().map(|detours| detours.spare.start)
        else {
            return;
        };
        // Once the program has ended, `breakpoints` still tells of its run.
        let spare = || self.find_image(start)?.module.function_at(start);
        if self.is_running() && spare().is_none_or(|function| function.symbol != SPARE_KERNEL) {
            self.guards.detours.take();
        }
    }

    /// Continues a step that has led into a guard to that guard's end.
    pub(super) fn leave_guard(&self, mut halt: Halt, deadline: Option<Instant>) -> Result<Halt> {
        if halt.is_running() {
            return Ok(halt);
        }
        self.forget_unloaded_guards();
        let is_inside =
            || self.cache.borrow().halt_pc.and_then(|pc| self.origin_in_guard(pc)).is_some();
        while halt.reason == HaltReason::Stepped && halt.thread.is_some() && is_inside() {
            halt = self.execute(ResumeMode::Instruction, deadline, super::Meanwhile::Nothing)?;
        }
        if let HaltReason::Fault(_, Some(pc)) = &mut halt.reason {
            *pc = self.origin(*pc);
        }
        Ok(halt)
    }
}

impl Guards for Gdb {
    fn accept_offer(&self) -> Result<bool> {
        let number =
            |expression: String| self.ask(evaluate(&expression)).ok()?.fields.number("value");
        let Some(area) = number(format!("(unsigned long)&{AREA_SYMBOL}")) else { return Ok(false) };
        let word = |offset: usize| number(format!("*(unsigned long*){:#x}", area + offset as u64));
        // With a second context, we could not tell whose code an address is.
        if word(OFFER_OFFSET) != Some(1)
            || self.ask("-cuda-info-contexts")?.fields.rows().count() != 1
        {
            return Ok(false);
        }
        self.write_host(area + OFFER_OFFSET as u64, &[0; 8])?;
        if self.guards.detours.borrow().is_none() {
            let images = self.modules().0;
            let spare =
                images.iter().find_map(|image| image.module.functions_named(SPARE_KERNEL).pop());
            let size = SPARE_INSTRUCTIONS as u32 * INSTRUCTION_BYTES;
            let spare = spare.filter(|kernel| kernel.code.size() >= size);
            let room = spare.map(|kernel| kernel.start..kernel.pc(size)).zip(word(SWITCHES_OFFSET));
            self.guards
                .detours
                .replace(room.map(|(spare, switches)| Detours::new(area, spare, switches)));
            self.guards.switches.take();
            let buffer = || {
                let address = word(TRACE_ADDRESS_OFFSET).filter(|&address| address != 0)?;
                TraceBuffer::open(self.pid()?, word(TRACE_DESCRIPTOR_OFFSET)?, address)
            };
            self.guards.buffer.replace(buffer());
        }
        Ok(self.room().is_some())
    }

    fn room(&self) -> Option<GuardRoom> {
        self.guards.detours.borrow().as_ref().map(Detours::room)
    }

    fn add(&self, detour: Detour) -> Option<GuardId> {
        self.guards.detours.borrow_mut().as_mut()?.add(detour)
    }

    fn trace_buffer(&self) -> Option<u64> {
        self.guards.buffer.borrow().as_ref().map(|buffer| buffer.address)
    }

    fn send(&self, records: bool) -> Result<()> {
        let area = self.guards.detours.borrow().as_ref().map(|detours| detours.area);
        if let Some(area) = area.filter(|_| records) {
            self.guards.buffer.borrow_mut().iter_mut().for_each(|buffer| buffer.is_used = true);
            self.write_host(area + TRACE_NEEDED_OFFSET as u64, &[1])?;
        }

        let pending = self
            .guards
            .detours
            .borrow_mut()
            .as_mut()
            .map(|detours| (detours.area, detours.take_stores()));
        let Some((area, stores)) = pending.filter(|(_, stores)| !stores.is_empty()) else {
            return Ok(());
        };
        self.write_host(area + STORES_OFFSET as u64, &stores)?;
        self.write_host(
            area + COUNT_OFFSET as u64,
            &((stores.len() / STORE_BYTES) as u64).to_le_bytes(),
        )
    }

    fn want(&self, wanted: Vec<GuardId>) {
        self.guards.wanted.replace(wanted);
    }

    fn breakpoints_at(&self, pc: Pc) -> usize {
        self.bindings.borrow().values().filter(|bound| bound.addresses.contains(&pc)).count()
    }

    fn is_in_guard(&self, thread: ThreadId) -> bool {
        self.cache.borrow().in_guard.contains(&thread)
    }

    fn take_records(&self, halt: Option<&Halt>) -> Vec<Record> {
        let mut buffer = self.guards.buffer.borrow_mut();
        let Some(TraceBuffer { map, reader, is_used: true, .. }) = buffer.as_mut() else {
            return Vec::new();
        };
        let records = reader.take(words(map), halt.is_some_and(Halt::is_running));
        if halt.is_some_and(|halt| halt.thread.is_some()) {
            reader.make_room(words(map));
        }
        records
    }
}

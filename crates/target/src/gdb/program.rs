//! cuda-gdb as a [`Program`].

use super::breakpoints::{Companion, insertion};
use super::{Gdb, Subject};
use crate::Host;
use crate::Machine;
use crate::Process;
use crate::dump_variables;
use crate::{BreakpointId, DUMP_EXTENSION, Exception, Halt, HaltReason, Location, Program, Target};
use std::rc::Rc;
use warpdbg_agent::protocol::{STOP_FUNCTION, UNTRACED_PREFIX};
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc};
use warpdbg_report::{Result, WrongState};

impl Gdb {
    /// Says what a halt at one of our own breakpoints means.
    pub(super) fn name_internal_breakpoint(&self, mut halt: Halt) -> Halt {
        if let HaltReason::Breakpoint(id @ Some(_)) = halt.reason {
            halt.is_before_launch = id == self.before_launch.get();
            if id == self.assert_entry.get() && halt.thread.is_some() {
                halt.reason = HaltReason::Fault(Exception::Assert, None);
            }
        }
        halt
    }
}

impl Program for Gdb {
    fn stop_at_asserts(&self) -> Result<()> {
        self.assert_entry.set(self.break_at(&Location::Function("__assert_fail".into()))?);
        Ok(())
    }

    fn stop_before_launches(&self, numbers: &[u64], requests: &[u64]) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        if !numbers.is_empty() && self.before_launch.get().is_none() {
            self.before_launch.set(self.break_at(&Location::Function(STOP_FUNCTION.into()))?);
        }
        agent.stop_before(&[requests, numbers].concat())
    }

    fn follow_children(&self) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        self.follows_children.set(true);
        agent.invite(None)
    }

    fn dump_children(&self) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let dump = agent.folder().join("%p").with_extension(DUMP_EXTENSION);
        dump_variables(&dump, &agent.pipes()).into_iter().try_for_each(|(name, value)| {
            let line = format!("set environment {UNTRACED_PREFIX}{name}={}", value.display());
            self.console(&line).map(drop)
        })
    }

    fn attach_child(&self, pid: u32) -> Result<Rc<dyn Target>> {
        let agent = self.agent.as_ref().ok_or(WrongState::NotRunning)?;
        let child = Self::start(&Subject::Child(pid), Some(agent.clone()), &self.context);
        agent.invite(Some(pid))?;
        agent.let_child_go_on(pid);
        Ok(Rc::new(child?))
    }

    fn has_new_sources(&self) -> bool {
        self.agent.as_ref().zip(self.pid()).is_some_and(|(agent, pid)| agent.has_new_sources(pid))
    }

    fn also_break_at(&self, breakpoint: BreakpointId, symbol: &str) -> Result<()> {
        let is_there =
            |companion: &Companion| companion.of == breakpoint && companion.symbol == symbol;
        if !self.companions.borrow().iter().any(is_there)
            && let Some(id) = self.break_at(&Location::Function(symbol.to_owned()))?
        {
            let companion = Companion { id, of: breakpoint, symbol: symbol.to_owned() };
            self.companions.borrow_mut().push(companion);
        }
        Ok(())
    }

    fn move_to_entry(&self, breakpoint: BreakpointId) -> Result<()> {
        // cuda-gdb can take inlined code for the prologue, and stop behind stores and barriers.
        for late in self.binding(breakpoint).addresses {
            let kernel = self.image_at(late).and_then(|image| image.module.function_at(late));
            let kernel = kernel.filter(|function| function.is_kernel && !function.has_variables());
            let Some(kernel) = kernel.filter(|kernel| kernel.offset(late) > INSTRUCTION_BYTES)
            else {
                continue;
            };
            // The first instruction only sets the stack pointer.
            if let [id] = self.insert_at(&[kernel.pc(INSTRUCTION_BYTES)])?[..] {
                let companion = Companion { id, of: breakpoint, symbol: String::new() };
                self.companions.borrow_mut().push(companion);
                self.enable_addresses(breakpoint, false, &|pc| pc == late)?;
            }
        }
        Ok(())
    }

    fn insert_at(&self, addresses: &[Pc]) -> Result<Vec<BreakpointId>> {
        let commands: Vec<_> =
            addresses.iter().filter_map(|&pc| insertion(&Location::Address(pc))).collect();
        let answers = self.connection.borrow_mut().ask_all(&commands)?;
        let numbers =
            answers.into_iter().flatten().filter_map(|a| a.fields.get("bkpt").number("number"));
        Ok(numbers.map(BreakpointId).collect())
    }

    fn enable_addresses(
        &self,
        breakpoint: BreakpointId,
        on: bool,
        which: &dyn Fn(Pc) -> bool,
    ) -> Result<()> {
        self.parts(breakpoint).into_iter().try_for_each(|part| self.enable_part(part, on, which))
    }

    fn stop_at_api_errors(&self, on: bool) -> Result<()> {
        self.console(&format!("set cuda api_failures {}", if on { "stop" } else { "hide" }))
            .map(drop)
    }

    fn take_messages(&self) -> Vec<String> {
        self.connection.borrow_mut().take_messages()
    }
}

//! The kinds of target, and what each can do.

use super::cpu::Cpu;
use super::dump::Dump;
use super::gdb::Gdb;
use super::{Live, Machine, Process};
use crate::agent::Agent;
use std::sync::Arc;

pub(crate) enum Backend {
    /// A program has yet to be loaded, or could not be.
    Unloaded,
    Live(Box<Live>),
    Cpu(Box<Cpu>),
    Dump(Box<Dump>),
    /// A dump that cuda-gdb reads for us.
    GdbDump(Box<Gdb>),
    /// It has no present. Its stops are all history.
    Recording,
}

impl Backend {
    /// What takes breakpoints and is resumed, whether or not it is running.
    pub fn process(&self) -> Option<&dyn Process> {
        match self {
            Self::Live(live) => Some(&live.gdb),
            Self::Cpu(cpu) => Some(&**cpu),
            Self::GdbDump(gdb) => Some(&**gdb),
            Self::Unloaded | Self::Dump(_) | Self::Recording => None,
        }
    }

    /// The present state, if there is one.
    pub fn machine(&self) -> Option<&dyn Machine> {
        match self {
            Self::Dump(dump) => Some(&**dump),
            _ => Some(self.process().filter(|process| process.is_running())?),
        }
    }

    /// It can be neither moved nor changed.
    pub fn is_dump(&self) -> bool {
        matches!(self, Self::Dump(_) | Self::GdbDump(_))
    }

    pub fn is_recording(&self) -> bool {
        matches!(self, Self::Recording)
    }

    /// A dump that we read ourselves.
    pub fn dump(&self) -> Option<&Dump> {
        if let Self::Dump(dump) = self { Some(dump) } else { None }
    }

    /// For what only cuda-gdb has: the host, CUDA calls, temporary dumps and its own commands.
    pub fn gdb(&self) -> Option<&Gdb> {
        match self {
            Self::Live(live) => Some(&live.gdb),
            Self::GdbDump(gdb) => Some(gdb),
            _ => None,
        }
    }

    /// For what only the interpreter has: the whole past, and threads out of their turn.
    pub fn cpu(&self) -> Option<&Cpu> {
        if let Self::Cpu(cpu) = self { Some(cpu) } else { None }
    }

    pub fn live(&self) -> Option<&Live> {
        if let Self::Live(live) = self { Some(live) } else { None }
    }

    pub fn live_mut(&mut self) -> Option<&mut Live> {
        if let Self::Live(live) = self { Some(live) } else { None }
    }

    pub fn agent(&self) -> Option<&Arc<Agent>> {
        self.live()?.agent.as_ref()
    }
}

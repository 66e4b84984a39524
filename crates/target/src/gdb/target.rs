//! What cuda-gdb can do, with a program or with a dump.

use super::Gdb;
use crate::dump::Dump;
use crate::{Agent, Fault, Guards, Host, Log, Machine, Modules, Process, Program, Target};
use std::path::PathBuf;
use std::rc::Rc;
use warpdbg_report::Result;

impl Gdb {
    /// Adds our own reading of the dump that cuda-gdb has open, which knows its fault and its log.
    pub fn showing(mut self, dump: Dump) -> Self {
        self.dump = Some(dump);
        self
    }

    fn if_live(&self) -> Option<&Self> {
        self.dump.is_none().then_some(self)
    }
}

impl Target for Gdb {
    fn machine(&self) -> Option<&dyn Machine> {
        self.is_running().then_some(self)
    }

    fn modules(&self) -> Modules {
        let pid = self.connection.borrow().pid().to_string();
        let list =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|e| e.path());
        let files = list(self.temporary_folder.join("cuda-dbg").join(pid)).flat_map(list);
        Modules(files.filter_map(|path| self.load_cubin(&path)).collect())
    }

    fn fault(&self) -> Result<Option<Fault>> {
        if let Some(fault) = self.dump.as_ref().and_then(Dump::first_fault) {
            return Ok(Some(fault));
        }
        let Some(thread) = self.current_thread() else { return Ok(None) };
        Ok(self.lanes(thread)?.iter().find_map(Fault::of_lane))
    }

    fn process(&self) -> Option<&dyn Process> {
        Some(self.if_live()?)
    }

    fn program(&self) -> Option<&dyn Program> {
        Some(self.if_live()?)
    }

    fn host(&self) -> Option<&dyn Host> {
        Some(self)
    }

    fn guards(&self) -> Option<&dyn Guards> {
        Some(self.agent().filter(|agent| agent.installs_guards).and(Some(self))?)
    }

    fn agent(&self) -> Option<&Agent> {
        self.agent.as_deref()
    }

    fn log(&self) -> Result<Option<Rc<Log>>> {
        let Some(agent) = &self.agent else {
            return self.dump.as_ref().map_or(Ok(None), Dump::log);
        };
        let Some(pid) = self.pid().or(agent.first_pid()) else { return Ok(None) };
        // A launcher has no log of its own, so its last child's is all that there is to show.
        let all = agent.processes();
        agent.log(all.last().copied().filter(|_| !all.contains(&pid)).unwrap_or(pid))
    }
}

//! Where the user's breakpoints are in one process.

use crate::BreakRequest;
use crate::breakpoints::{Breakpoint, Breakpoints};
use crate::guard_plan::Shortfall;
use crate::traces::Recorder;
use std::collections::{BTreeMap, HashMap};
use warpdbg_cuda::Pc;
use warpdbg_report::Result;
use warpdbg_target::{BreakpointId, GuardId, Process};

/// One inferior's side of the user's breakpoints.
#[derive(Default)]
pub(crate) struct Sites {
    /// The process's ids of the breakpoints that are inserted, by the user's numbers.
    ids: BTreeMap<u32, BreakpointId>,
    /// What has been done about a guard at each address, by the user's numbers.
    pub guards: HashMap<u32, BTreeMap<Pc, GuardSite>>,
    /// What the records in the process's trace buffer mean, by their tag.
    pub recorders: Vec<Recorder>,
}

/// The outcome of compiling a guard for one address.
pub(crate) struct GuardSite {
    pub guard: Option<GuardId>,
    pub shortfall: Option<Shortfall>,
}

impl Sites {
    pub fn id(&self, number: u32) -> Option<BreakpointId> {
        self.ids.get(&number).copied()
    }

    /// Makes the process's breakpoints those of the user's that should be inserted now.
    pub fn sync(&mut self, breakpoints: &Breakpoints, process: &dyn Process) -> Result<()> {
        self.delete(process, |number| {
            !breakpoints.get(number).is_ok_and(Breakpoint::should_be_inserted)
        })?;
        for breakpoint in breakpoints.iter().filter(|breakpoint| breakpoint.should_be_inserted()) {
            let BreakRequest { location, selection, .. } = &breakpoint.request;
            if self.id(breakpoint.number).is_none() {
                let id = process.insert_breakpoint(location, selection)?;
                self.ids.extend(id.map(|id| (breakpoint.number, id)));
            }
        }
        process.stop_at_launches(breakpoints.stops_at_every_launch())
    }

    /// Takes the breakpoints with some of the user's numbers out of the process.
    pub fn delete(&mut self, process: &dyn Process, which: impl Fn(u32) -> bool) -> Result<()> {
        let deleted = self.ids.extract_if(.., |number, _| which(*number));
        process.delete_breakpoints(&Vec::from_iter(deleted.map(|(_, id)| id)))
    }

    /// Forgets a breakpoint that could not be set, since its number will be given out again.
    pub fn forget(&mut self, number: u32) {
        self.ids.remove(&number);
    }
}

//! Keeps stops of the host from swallowing GPU faults.
//!
//! cuda-gdb can lose a fault that comes just as the host stops, and then the program does not see it
//! either. So while anything can stop the host, the agent waits for each launch. That wait is
//! bounded, and a run in which the host has stopped beside a running kernel gets no all-clear.

use crate::Controller;
use std::rc::Rc;
use warpdbg_agent::log::Omission;
use warpdbg_target::{Halt, HaltReason, Location, Log};

impl Controller {
    /// Returns whether the host may stop in the user's code before the program's next stop on the
    /// GPU.
    pub(crate) fn can_stop_on_host(&self) -> bool {
        let Some(host) = self.target().host() else { return false };
        let mut breakpoints = self.breakpoints.enabled().filter(|breakpoint| {
            // One that waits for a launch is out until the agent's stop, which asks this again.
            breakpoint.request.location != Location::Launch && breakpoint.should_be_inserted()
        });
        self.inferior.run.is_stepping_host
            || self.breakpoints.catch_api_errors && !self.inferior.run.seeks_failure
            || breakpoints.any(|breakpoint| {
                // A pending breakpoint can bind to a library that is loaded later.
                let addresses = self.inferior.binding(breakpoint.number).addresses;
                addresses.is_empty() || addresses.iter().any(|&pc| host.is_host_only(pc.0))
            })
    }

    /// Returns whether the host has stopped in this run while a kernel was not known to have
    /// finished.
    pub fn may_have_lost_fault(&self) -> bool {
        let has_stopped_while_busy =
            |log: Rc<Log>| log.journal.omissions.contains(&Omission::StopWhileBusy);
        self.inferior.run.may_have_lost_fault
            || self.inspect().log().is_some_and(has_stopped_while_busy)
    }

    /// Notes a halt in host code that has met a launch which is not known to have finished.
    pub(crate) fn note_host_halt(&mut self, halt: &Halt) {
        use HaltReason::{ApiError, Breakpoint, Stepped};
        let is_on_host =
            halt.thread.is_none() && matches!(halt.reason, Breakpoint(_) | Stepped | ApiError(_));
        // The agent itself logs whether the GPU was busy at its own stop.
        let is_the_programs = self.target().program().is_some() && !halt.is_before_launch;
        if is_on_host && is_the_programs && !self.inferior.run.may_have_lost_fault {
            self.inferior.run.may_have_lost_fault =
                self.inspect().log().is_some_and(|log| log.may_be_busy());
        }
    }
}

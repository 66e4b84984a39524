//! `__trap()` raises no exception. It halts its warp just after the instruction, as a debugger's
//! breakpoint on the next one does.

use crate::Session;
use crate::inspect::Call;
use crate::target::{Exception, Fault, Lane, Machine, NamedException, Warp};
use warpdbg_dwarf::Pc;
use warpdbg_dwarf::sass::{Control, Guard};

const TRAP: &str = "Trap";

/// For a lane that is known to have trapped.
pub(crate) fn trap_at(lane: &Lane) -> Fault {
    let exception = NamedException::new(Exception::Other, TRAP);
    Fault { exception, thread: Some(lane.thread), pc: Some(lane.pc.previous()) }
}

impl Fault {
    /// The trap instruction, if that is what it was.
    pub(crate) fn trap(&self) -> Option<Pc> {
        self.pc.filter(|_| self.exception.words == TRAP)
    }
}

impl Session {
    pub(crate) fn find_trap(&self, warps: &[Warp]) -> Option<Fault> {
        let machine = self.machine().ok()?;
        // Through cuda-gdb, a warp that we did not stop is never known to be halted.
        let halted = warps.iter().filter(|warp| warp.halted || self.dump.is_none());
        let mut leaders = halted.filter_map(|warp| warp.active_lanes().next());
        leaders.find(|lane| has_trapped(machine, lane)).map(|lane| trap_at(&lane))
    }
}

/// Whether it stands after a trap, and its predicates do not show that it went round that.
pub(super) fn has_trapped(machine: &dyn Machine, lane: &Lane) -> bool {
    let Some(trap) = Call::at(machine, lane.pc.previous()).code else { return false };
    let code = &trap.function.code;
    let holds = |guard: Option<Guard>| match guard {
        Some(Guard { predicate, wanted }) => {
            Some(machine.state(lane.thread).ok()?.registers.get(predicate)? == u32::from(wanted))
        }
        None => Some(true),
    };
    let Some(own) = code.at(trap.offset).filter(|own| own.control(trap.offset) == Control::Trap)
    else {
        return false;
    };
    let jumps_over = |&from: &u32| {
        code.at(from).is_some_and(|jump| {
            matches!(jump.control(from), Control::Jump { target, .. } if target == trap.function.offset(lane.pc))
                && [jump.guard(), jump.second_guard()].map(holds) == [Some(true); 2]
        })
    };
    holds(own.guard()) != Some(false) && !code.predecessors(trap.offset).iter().any(jumps_over)
}

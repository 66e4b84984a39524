//! `__trap()` raises no exception. It halts its warp just after the instruction, as a debugger's
//! breakpoint on the next one does.

use warpdbg_sass::{Control, Guard};
use warpdbg_target::{Code, Fault, Lane, Machine, Warp};

/// Returns the trap of the first of these warps that has trapped. Only a whole copy of the GPU marks
/// a warp as halted that we did not stop ourselves.
pub fn find_trap(machine: &dyn Machine, warps: &[Warp]) -> Option<Fault> {
    let halted = warps.iter().filter(|warp| warp.halted || !machine.is_whole_copy());
    let mut leaders = halted.filter_map(|warp| warp.active_lanes().next());
    leaders.find(|lane| has_trapped(machine, lane)).map(|lane| Fault::of_trap(&lane))
}

/// Returns whether a lane stands just after a trap, and its predicates do not show that it went
/// round that.
pub fn has_trapped(machine: &dyn Machine, lane: &Lane) -> bool {
    let Some(trap) = Code::at(machine, lane.pc.previous()) else { return false };
    let code = &trap.function.code;
    let holds = |guard: Option<Guard>| match guard {
        Some(Guard { predicate, wanted }) => {
            Some(machine.state(lane.thread).ok()?.registers.get(predicate)? == u32::from(wanted))
        }
        None => Some(true),
    };
    let Some(instruction) = code
        .at(trap.offset)
        .filter(|instruction| instruction.control(trap.offset) == Control::Trap)
    else {
        return false;
    };
    let jumps_over = |&from: &u32| {
        code.at(from).is_some_and(|jump| {
            matches!(jump.control(from), Control::Jump { target, .. } if target == trap.function.offset(lane.pc))
                && [jump.guard(), jump.second_guard()].map(holds) == [Some(true); 2]
        })
    };
    holds(instruction.guard()) != Some(false)
        && !code.predecessors(trap.offset).iter().any(jumps_over)
}

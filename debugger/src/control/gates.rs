//! Gets quickly past the blocks that run before the one that a breakpoint waits for.
//!
//! In a loop, each of them would stop the GPU on every turn. So until a wanted block is resident,
//! the breakpoint gives way to a gate at the kernel's entry, which a block passes once.

use super::breakpoints::Breakpoint;
use crate::coordinates::{Span, ThreadId};
use crate::events::Event;
use crate::inspect::{Call, Code};
use crate::target::Machine;
use crate::target::gdb::{Gdb, GdbBreakpoint};
use crate::{Result, Session};
use warpdbg_dwarf::Pc;

pub(super) struct Gate {
    replaced: GdbBreakpoint,
    at_entries: Vec<GdbBreakpoint>,
}

impl Session {
    /// For one resumption, from a stop that `passing` caused.
    pub(super) fn close_gates(&self, passing: ThreadId) -> Result<Vec<Gate>> {
        let (gdb, mut gates) = (self.live()?, Vec::new());
        for breakpoint in self.breakpoints.all.iter().filter(|found| found.reached) {
            let Breakpoint { in_gdb: Some(id), request, .. } = breakpoint else { continue };
            let Some(blocks) = &request.selection.blocks else { continue };
            if !is_still_to_come(gdb, blocks, passing)? {
                continue;
            }
            let (at, all) = (passing.order().2, passing.grid.blocks.volume());
            let wanted = &request.selection;
            self.notify(Event::Progress(format!(
                "waiting for {wanted}; block {at} of {all} is running"
            )));
            // A gate does not guard code that is loaded later, and a trace must miss nothing.
            if !request.stops() {
                continue;
            }
            let gate_for = |pc| gate_before(&Call::at(gdb, pc).code?);
            let entries: Vec<_> =
                gdb.binding(*id).addresses.into_iter().filter_map(gate_for).collect();
            if entries.is_empty() {
                continue;
            }
            let at_entries = gdb.insert_at(&entries)?;
            if at_entries.len() == entries.len() {
                gdb.enable_addresses(*id, false, |pc| gate_for(pc).is_some())?;
            }
            gates.push(Gate { replaced: *id, at_entries });
        }
        Ok(gates)
    }

    pub(super) fn open_gates(&self, gates: Vec<Gate>) -> Result<()> {
        let Ok(gdb) = self.live() else { return Ok(()) };
        gates.iter().try_for_each(|gate| {
            gdb.enable_addresses(gate.replaced, true, |pc| gdb.image_at(pc).is_some())?;
            gdb.delete_breakpoints(&gate.at_entries)
        })
    }
}

fn is_still_to_come(gdb: &Gdb, blocks: &Span, passing: ThreadId) -> Result<bool> {
    let (grid, first) = (passing.grid.blocks, blocks.first());
    Ok(grid.contains(first)
        && grid.linear(first) > grid.linear(passing.block)
        && !gdb.warps(blocks.single())?.iter().any(|warp| blocks.contains(warp.first.block)))
}

/// Outside a loop, a gate would only add a stop. Only a kernel's entry is passed just once.
fn gate_before(code: &Code) -> Option<Pc> {
    let function = &code.function;
    (function.is_kernel && function.code.is_in_loop(code.offset)).then_some(function.start)
}

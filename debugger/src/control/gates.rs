//! Gets quickly past the blocks that run before the one that a breakpoint waits for.
//!
//! In a loop, each of them would stop the GPU on every turn. So until a wanted block is resident,
//! the breakpoint gives way to a gate at the kernel's entry, which a block passes once.

use super::Breakpoints;
use super::breakpoints::Breakpoint;
use crate::Result;
use crate::coordinates::{Span, ThreadId};
use crate::events::Event;
use crate::inspect::{Call, Code};
use crate::report::Report;
use crate::reporter::Reporter;
use crate::target::gdb::Gdb;
use crate::target::{BreakpointId, Machine};
use warpdbg_cuda::Pc;

/// Only cuda-gdb needs them, since it cannot be told which blocks a breakpoint is for.
#[derive(Default)]
pub(super) struct Gates(Vec<Gate>);

struct Gate {
    /// The user's number for the breakpoint.
    number: u32,
    replaced: BreakpointId,
    /// Where the breakpoint was when the gate closed.
    addresses: Vec<Pc>,
    at_entries: Vec<BreakpointId>,
}

impl Gates {
    /// For one resumption, from a stop that `passing` caused.
    pub fn close(
        gdb: &Gdb,
        breakpoints: &Breakpoints,
        passing: ThreadId,
        reporter: &Reporter,
    ) -> Result<Self> {
        let mut gates = Vec::new();
        for breakpoint in breakpoints.iter().filter(|found| found.reached) {
            let Breakpoint { id: Some(id), request, .. } = breakpoint else { continue };
            let Some(blocks) = &request.selection.blocks else { continue };
            if !is_still_to_come(gdb, blocks, passing)? {
                continue;
            }
            let (at, all) = (passing.order().2, passing.grid.blocks.volume());
            let wanted = &request.selection;
            reporter.notify(Event::Progress(format!(
                "waiting for {wanted}; block {at} of {all} is running"
            )));
            // A gate does not guard code that is loaded later, and a trace must miss nothing.
            if !request.stops() {
                continue;
            }
            let gate_for = |pc| gate_before(&Call::at(gdb, pc).code?);
            let addresses = gdb.binding(*id).addresses;
            let entries: Vec<_> = addresses.iter().copied().filter_map(gate_for).collect();
            if entries.is_empty() {
                continue;
            }
            let at_entries = gdb.insert_at(&entries)?;
            if at_entries.len() == entries.len() {
                gdb.enable_addresses(*id, false, |pc| gate_for(pc).is_some())?;
            }
            gates.push(Gate { number: breakpoint.number, replaced: *id, addresses, at_entries });
        }
        Ok(Self(gates))
    }

    pub fn open(self, gdb: &Gdb, reporter: &Reporter) -> Result<()> {
        self.0.iter().try_for_each(|gate| {
            gdb.enable_addresses(gate.replaced, true, |pc| gdb.image_at(pc).is_some())?;
            if gdb.binding(gate.replaced).addresses.iter().any(|pc| !gate.addresses.contains(pc)) {
                reporter.report(Report::warning(format!(
                    "code for breakpoint {} was loaded while it waited for its block, and may have run past it",
                    gate.number
                )));
            }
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

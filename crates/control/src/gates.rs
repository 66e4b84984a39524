//! Gets quickly past the blocks that run before the one that a breakpoint waits for.
//!
//! In a loop, each of them would stop the GPU on every turn. So until a wanted block is resident,
//! the breakpoint gives way to a gate at the kernel's entry, which a block passes once.

use crate::Controller;
use crate::breakpoints::Breakpoint;
use warpdbg_cuda::{Pc, Span, ThreadId};
use warpdbg_report::Result;
use warpdbg_target::{BreakpointId, Code, Program};

/// The gates that are closed. Only a real GPU needs them, since it cannot be told which blocks a
/// breakpoint is for.
#[derive(Default)]
pub(crate) struct Gates(Vec<Gate>);

struct Gate {
    /// The user's number for the breakpoint.
    number: u32,
    replaced: BreakpointId,
    /// Where the breakpoint was when the gate closed.
    addresses: Vec<Pc>,
    at_entries: Vec<BreakpointId>,
}

impl Gates {
    /// Closes the gates for one resumption, from a halt that the thread `passing` has caused.
    pub fn close(controller: &Controller, passing: ThreadId) -> Result<Self> {
        let (Some(program), mut gates) = (controller.target().program(), Vec::new()) else {
            return Ok(Self::default());
        };
        for Breakpoint { number, request, traffic, .. } in controller.breakpoints.iter() {
            let Some(id) = &controller.inferior.sites.id(*number).filter(|_| traffic.reached)
            else {
                continue;
            };
            let Some(blocks) = &request.selection.blocks else { continue };
            if !is_still_to_come(program, blocks, passing)? {
                continue;
            }
            let (at, all) = (passing.block_rank(), passing.grid.blocks.volume());
            let wanted = &request.selection;
            controller
                .context
                .progress(format!("waiting for {wanted}; block {at} of {all} is running"));
            // A gate does not guard code that is loaded later, and a trace must miss nothing.
            if !request.stops() {
                continue;
            }
            let gate_for = |pc| gate_before(&Code::at(program, pc)?);
            let addresses = program.binding(*id).addresses;
            let entries: Vec<_> = addresses.iter().copied().filter_map(gate_for).collect();
            if entries.is_empty() {
                continue;
            }
            let at_entries = program.insert_at(&entries)?;
            if at_entries.len() == entries.len() {
                program.enable_addresses(*id, false, &|pc| gate_for(pc).is_some())?;
            }
            gates.push(Gate { number: *number, replaced: *id, addresses, at_entries });
        }
        Ok(Self(gates))
    }

    /// Puts the breakpoints back in place of their gates, unless the program has ended.
    pub fn open(self, controller: &Controller) -> Result<()> {
        let Some(program) = controller.target().program().filter(|program| program.is_running())
        else {
            return Ok(());
        };
        self.0.iter().try_for_each(|gate| {
            program.enable_addresses(gate.replaced, true, &|pc| program.image_at(pc).is_some())?;
            if program.binding(gate.replaced).addresses.iter().any(|pc| !gate.addresses.contains(pc)) {
                controller.context.warn(format!(
                    "code for breakpoint {} was loaded while it waited for its block, and may have run past it",
                    gate.number
                ));
            }
            program.delete_breakpoints(&gate.at_entries)
        })
    }
}

fn is_still_to_come(program: &dyn Program, blocks: &Span, passing: ThreadId) -> Result<bool> {
    let (grid, first) = (passing.grid.blocks, blocks.first());
    Ok(grid.contains(first)
        && grid.linear(first) > grid.linear(passing.block)
        && !program.warps(blocks.single())?.iter().any(|warp| blocks.contains(warp.first.block)))
}

/// Returns the place for a gate before an instruction. Outside a loop a gate would only add a stop,
/// and only a kernel's entry is passed just once.
fn gate_before(code: &Code) -> Option<Pc> {
    let function = &code.function;
    (function.is_kernel && function.code.is_in_loop(code.offset)).then_some(function.start)
}

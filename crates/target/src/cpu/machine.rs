//! The interpreter as a [`Machine`].

use super::Cpu;
use crate::{Exception, Image, Interpreter, Lane, Machine, Read, Registers, ThreadState};
use crate::{Unavailable, Warp, Windows};
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, Space, ThreadId, WARP_SIZE};
use warpdbg_interp::{CallFailure, FaultKind, PageReader, Passed, Returned, State, Violation};
use warpdbg_ptx::{LOCAL_WINDOW, STATEMENT_BYTES, syntax};
use warpdbg_report::Result;

pub fn ptx_space(space: Space) -> syntax::Space {
    match space {
        Space::Generic => syntax::Space::Generic,
        Space::Shared => syntax::Space::Shared,
        Space::Local => syntax::Space::Local,
        Space::Global | Space::Constant | Space::Parameter => syntax::Space::Global,
    }
}

/// Returns what a GPU would report, where it reports anything.
pub fn exception(kind: &FaultKind) -> Exception {
    match kind {
        FaultKind::BadAccess(all) => match all.first().map(|bad| (bad.violation, bad.space)) {
            Some((Violation::Misaligned, _)) => Exception::Misaligned,
            Some((Violation::ExitedBlock(_) | Violation::AbsentBlock(_), _)) => {
                Exception::ABSENT_BLOCK
            }
            Some((_, syntax::Space::Shared | syntax::Space::Local)) => Exception::OutOfRange,
            _ => Exception::IllegalAddress,
        },
        FaultKind::Assert => Exception::Assert,
        FaultKind::StackOverflow => Exception::StackOverflow,
        FaultKind::BadJump => Exception::InvalidPc,
        FaultKind::BadFree(_) => Exception::BadFree,
        FaultKind::Trap => Exception::Trap,
        FaultKind::Deadlock | FaultKind::EndlessWait(_) => Exception::Deadlock,
        FaultKind::Undefined(_) => Exception::UndefinedUse,
        FaultKind::UnknownValue => Exception::EndOfRerun,
        FaultKind::Unsupported(_) => Exception::Unsupported,
    }
}

impl Cpu {
    fn lane_in(&self, state: &State, id: ThreadId) -> Option<Lane> {
        let thread = state.thread(id.into())?;
        let fault =
            state.fault().filter(|fault| fault.at.threads().any(|guilty| guilty == id.into()));
        // It cannot run its statement until it has halted at the breakpoint there.
        let is_due = !thread.is_halted() && self.has_breakpoint(id, thread.address());
        Some(Lane {
            thread: id,
            pc: Pc(thread.address()),
            // A lane that waits needs no other lane of its warp to get going.
            active: (thread.is_next() && !is_due) || thread.is_waiting(),
            halted: !thread.is_waiting(),
            in_driver: false,
            // On a GPU, an assert means that the lane is inside the driver.
            exception: fault
                .map(|fault| exception(&fault.kind).kind())
                .map(|kind| if kind == Exception::Assert { Exception::Other } else { kind }),
        })
    }
}

impl Machine for Cpu {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(vec![self.grid])
    }

    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>> {
        let state = self.shown();
        let all = state.warps().map(|warp| Warp {
            first: self.id(warp.next.first),
            valid: warp.alive,
            active: warp.next.lanes,
            pc: Pc(warp.next.address),
            halted: !warp.is_waiting,
        });
        let mut warps: Vec<_> =
            all.filter(|warp| block.is_none_or(|block| block == warp.first.block)).collect();
        warps.sort_by_key(|warp| warp.first.order());
        Ok(warps)
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        let state = self.shown();
        Ok((0..WARP_SIZE).filter_map(|lane| self.lane_in(&state, thread.with_lane(lane))).collect())
    }

    fn lane(&self, thread: ThreadId) -> Result<Option<Lane>> {
        Ok(self.lane_in(&self.shown(), thread))
    }

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>> {
        let state = self.shown();
        let callers = state.thread(thread.into()).ok_or(Unavailable::Unreadable)?.calls().skip(1);
        let returns = callers.map(|call| Pc(call.address() + STATEMENT_BYTES)).collect();
        Ok(Arc::new(ThreadState { registers: Registers::default(), returns }))
    }

    fn uniform_registers(&self, _thread: ThreadId) -> Read<Registers> {
        Err(Unavailable::Unreadable)
    }

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        if !matches!(space, Space::Shared | Space::Local | Space::Parameter) {
            self.fetch(address, size);
        }
        let bits = self.shown().read(thread.into(), ptx_space(space), address, size);
        bits.map(|bits| bits.value).ok_or(Unavailable::Unreadable)
    }

    fn shared_size(&self, _thread: ThreadId) -> Option<u64> {
        Some(self.shown().launch().shared_bytes())
    }

    fn windows(&self, thread: ThreadId) -> Windows {
        let shared = self.shown().launch().shared_window(thread.block_rank());
        Windows { local: Some(LOCAL_WINDOW), shared: Some(shared) }
    }

    fn image_at(&self, pc: Pc) -> Option<Arc<Image>> {
        self.image.module.function_at(pc).map(|_| self.image.clone())
    }

    fn interpreter_state(&self) -> Option<Arc<State>> {
        Some(self.shown())
    }

    fn call(
        &self,
        thread: ThreadId,
        start: Pc,
        arguments: &[Passed],
    ) -> std::result::Result<Returned, CallFailure> {
        let (state, supply) = (self.shown(), self.supply());
        let function =
            state.launch().layout().function_at(start.0).ok_or(CallFailure::Unsupported)?;
        let page_reader = supply.as_ref().map(|supply| supply as PageReader<'_>);
        state.call(thread.into(), function, arguments, page_reader)
    }
}

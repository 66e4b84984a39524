//! A thread of which only a few words are known: those that a trace's guard has recorded.

use crate::{Image, Lane, Machine, Read, Registers, ThreadState, Unavailable, Warp, Windows};
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc, Register, Space, ThreadId};
use warpdbg_report::Result;

/// A stand-in for the stack pointer, which is not recorded, since only distances from it are shown.
const STACK_POINTER: u32 = 0x00f0_0000;
/// No frame, shared memory or bank of parameters is larger.
const MAX_OFFSET: u64 = 1 << 19;

/// Something that is asked of a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Register(Register),
    /// A word by its address, which in local memory is counted from the stack pointer.
    Word(Space, u32),
    /// Anything else, such as its callers.
    Other,
}

/// A machine with one thread, whose words come from `read`.
pub struct Sample<'a> {
    pub image: &'a Arc<Image>,
    pub read: &'a dyn Fn(Input) -> Option<u32>,
}

impl Sample<'_> {
    fn other<T>(&self) -> Read<T> {
        (self.read)(Input::Other);
        Err(Unavailable::NotCaptured)
    }
}

impl Machine for Sample<'_> {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(self.other().unwrap_or_default())
    }

    fn warps(&self, _: Option<Dim3>) -> Result<Vec<Warp>> {
        Ok(self.other().unwrap_or_default())
    }

    fn lanes(&self, _: ThreadId) -> Result<Vec<Lane>> {
        Ok(self.other().unwrap_or_default())
    }

    fn state(&self, _: ThreadId) -> Read<Arc<ThreadState>> {
        self.other()
    }

    fn sampled_register(&self, register: Register) -> Option<u32> {
        match register {
            Register::STACK_POINTER => Some(STACK_POINTER),
            _ => Registers::default()
                .get(register)
                .or_else(|| (self.read)(Input::Register(register))),
        }
    }

    fn uniform_registers(&self, _: ThreadId) -> Read<Registers> {
        self.other()
    }

    fn memory(&self, _: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        let start =
            address.wrapping_sub(if space == Space::Local { STACK_POINTER.into() } else { 0 });
        let end = start.saturating_add(size as u64);
        if end > MAX_OFFSET {
            return self.other();
        }
        let byte = |at: u64| {
            Some((self.read)(Input::Word(space, at as u32 & !3))?.to_le_bytes()[at as usize % 4])
        };
        (start..end).map(byte).collect::<Option<_>>().ok_or(Unavailable::NotCaptured)
    }

    fn shared_size(&self, _: ThreadId) -> Option<u64> {
        self.other().ok()
    }

    fn windows(&self, _: ThreadId) -> Windows {
        self.other().unwrap_or_default()
    }

    fn image_at(&self, _: Pc) -> Option<Arc<Image>> {
        Some(self.image.clone())
    }
}

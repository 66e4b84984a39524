//! What a warp has run between a faulting instruction and the place where it stopped.

use warpdbg_cuda::{INSTRUCTION_BYTES, Register};
use warpdbg_sass::{Control, Instruction};
use warpdbg_target::Code;

/// The instructions that may have overwritten a faulting instruction's registers.
pub(super) struct LaterInstructions {
    /// The instructions that the warp may have run after the faulting one.
    pub instructions: Vec<Instruction>,
    /// Whether the warp has moved on from the faulting instruction.
    pub has_run: bool,
    /// Whether lanes that never ran the faulting instruction can have come here too.
    pub has_join: bool,
}

impl LaterInstructions {
    /// Returns `None` unless the way from `fault` to `now` leads forwards, over known code.
    pub fn of(fault: &Code, now: u32) -> Option<Self> {
        let (code, first) = (&fault.function.code, fault.offset + INSTRUCTION_BYTES);
        let offsets = || (first..now).step_by(INSTRUCTION_BYTES as usize);
        let known = |offset| {
            let instruction = code.at(offset)?;
            let leaves =
                matches!(instruction.control(offset), Control::Call | Control::IndirectJump);
            instruction.written_registers().filter(|_| !leaves).map(|_| instruction)
        };
        let is_joined =
            |at| code.predecessors(at).iter().any(|from| !(fault.offset..now).contains(from));
        let instructions = offsets().map(known).collect::<Option<_>>()?;
        let has_run = now > fault.offset;
        let has_join = offsets().chain(has_run.then_some(now)).any(is_joined);
        (now >= fault.offset).then_some(Self { instructions, has_run, has_join })
    }

    pub fn writes(&self, register: Register) -> bool {
        let Register::General(number) = register else { return false };
        let written = self.instructions.iter().filter_map(|later| later.written_registers());
        written.flatten().any(|written| written == u32::from(number))
    }

    pub fn writes_uniform(&self, registers: &[Register]) -> bool {
        let writes =
            |&register| self.instructions.iter().any(|later| later.may_write_uniform(register));
        registers.iter().any(writes)
    }
}

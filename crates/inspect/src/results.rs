//! Reads what a lone kernel has left in memory, after its last thread has exited.

use crate::{Inspector, Thread};
use warpdbg_interp::ThreadIndex;
use warpdbg_target::{Focus, Interpreter, Lane};

const FIRST_THREAD: ThreadIndex = ThreadIndex { block: 0, rank: 0 };

impl<'a> Inspector<'a> {
    /// Returns the interpreter if it has run a lone kernel to its end.
    pub(crate) fn ended_kernel(&self) -> Option<&'a dyn Interpreter> {
        let has_ended = |cpu: &&dyn Interpreter| {
            cpu.is_lone_kernel() && !cpu.is_running() && cpu.shown().is_finished()
        };
        self.target.interpreter().filter(has_ended).filter(|_| !self.is_past())
    }

    /// Returns a view in which expressions can also be evaluated after a lone kernel has ended on
    /// the CPU. They can then name its arguments, as they were at the launch, and global variables.
    pub fn with_results(self) -> Self {
        match self.ended_kernel() {
            Some(cpu) => Self { focus: Some(Focus::Gpu(cpu.id(FIRST_THREAD))), frame: 0, ..self },
            None => self,
        }
    }

    /// Returns a stand-in for a thread of a kernel that has ended. It stands at the kernel's entry,
    /// which gives expressions their scope, and it has neither registers nor local variables.
    pub(crate) fn stand_in_thread(&self) -> Option<Thread<'a>> {
        let cpu = self.ended_kernel()?;
        let lane = Lane {
            thread: cpu.id(FIRST_THREAD),
            pc: cpu.entry(),
            active: false,
            halted: true,
            in_driver: false,
            exception: None,
        };
        Some(self.thread_on(cpu, lane))
    }
}

impl Thread<'_> {
    /// Returns whether this only stands in for a thread of a kernel that has ended.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.machine.interpreter_state().is_some_and(|state| state.is_finished())
    }
}

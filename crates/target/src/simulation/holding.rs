//! Keeps the host's threads still during a launch's turn. The launch works on a copy of pinned and
//! managed memory, so running threads would see its stores in no order, and could lose their own.

use super::Simulation;
use crate::Simulator;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::time::{Duration, Instant};
use warpdbg_report::Result;

/// How long a child's threads get to stop. One that takes longer is in the middle of a system call.
const STOP_PATIENCE: Duration = Duration::from_millis(100);

/// A child process that has been stopped with a signal. It goes on when this is dropped.
pub(super) struct StoppedChild(Pid);

impl StoppedChild {
    fn stop(pid: u32) -> Self {
        let (child, began) = (Self(Pid::from_raw(pid as i32)), Instant::now());
        kill(child.0, Signal::SIGSTOP).ok();
        while child.has_running_thread() && began.elapsed() < STOP_PATIENCE {
            std::thread::yield_now();
        }
        child
    }

    fn has_running_thread(&self) -> bool {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten();
        let mut statuses = threads
            .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        statuses.any(|status| {
            status.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'S', 'D']))
        })
    }
}

impl Drop for StoppedChild {
    fn drop(&mut self) {
        kill(self.0, Signal::SIGCONT).ok();
    }
}

impl Simulation {
    /// Stops the threads that must not run during the pending launch's turn. gdb has only the first
    /// process, so any other is stopped with a signal.
    pub(super) fn hold_host(&self) -> Result<()> {
        let pid = self.server.borrow().process_to_stop();
        match pid {
            Some(pid) if Some(pid) == self.gdb.last_pid() => self.halt_host(),
            Some(pid) => {
                self.stopped_child.borrow_mut().get_or_insert_with(|| StoppedChild::stop(pid));
                Ok(())
            }
            None => Ok(()),
        }
    }
}

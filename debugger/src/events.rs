//! How a session and its front end reach each other while a command is running.

use crate::report::{ExtendedReport, Report};
use crate::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Debug, Clone)]
pub enum Event {
    Report(Box<Report>),
    /// What the program wrote to its terminal.
    Output(Vec<u8>),
    /// The program has been resumed.
    Running,
    /// What a long wait is waiting for.
    Progress(String),
}

/// Receives events, from any thread.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// Receives the reports that are no [`Event`].
pub type ExtendedListener = Arc<dyn Fn(&ExtendedReport) + Send + Sync>;

/// Stops a running program, or cancels long work. It is safe to raise in a signal handler.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Lowers it, and says whether it was raised.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::SeqCst)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.take() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// What a front end is told by signals.
#[derive(Debug, Clone, Default)]
pub struct Signals {
    pub interrupt: Interrupt,
    /// Raised, along with `interrupt`, when warpdbg is to clean up and leave.
    pub shutdown: Interrupt,
}

impl Signals {
    pub fn shut_down(&self) {
        self.shutdown.raise();
        self.interrupt.raise();
    }
}

//! Says why a program failed: faults, hangs, failed calls, and the bugs that do not crash.
//!
//! [`Diagnostics`] follows a run and gathers evidence. An investigation reads that and the stopped
//! program, and changes nothing. A [`Diagnoser`] has the commands that also move the program, such
//! as `check` and `rerun`. A thread is called guilty only on evidence, and what cannot be told is
//! said so.

mod address;
mod api;
mod attribution;
mod check;
pub mod compare;
pub mod device_launches;
mod diagnostics;
mod fault;
mod fault_report;

mod sanitizer;
mod sides;
mod spawn;

mod hang;
mod interpreted;
mod investigator;
mod launch;
mod logged;
pub mod memcheck;

mod processes;
mod rerun;
mod setup;

pub mod unattended;

pub use check::CheckRequest;

pub use diagnostics::{Diagnoser, Diagnostics};
pub use rerun::CaptureRequest;

//! The session and the commands that every front end of warpdbg uses.
//!
//! A front end opens a [`Session`], gives it [commands](command), and draws the reports that come
//! back. The layers below are re-exported here, so that it needs no other crate.

pub mod command;
mod session;

pub use session::Session;
pub use warpdbg_control as control;
pub use warpdbg_cuda as cuda;
pub use warpdbg_diagnose as diagnose;
pub use warpdbg_inspect as inspect;
pub use warpdbg_report as report;
pub use warpdbg_report::{Error, Result};
pub use warpdbg_system::{arrays, files, npy, nvcc, tools};
pub use warpdbg_target as target;
pub use warpdbg_target::{Debuggee, Focus, Launch, Options};

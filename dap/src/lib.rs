//! The Debug Adapter Protocol server of warpdbg.
//!
//! Invariants:
//! - One thread owns the session and takes requests in order. Another reads the client, so that
//!   `pause`, `cancel` and a closed pipe are heard while the session is busy.
//! - Every request gets exactly one response, and it comes before the stop that it leads to.
//! - Frame and variable references are never used twice, so a stale one is an error and never
//!   another variable.
//! - Values are worded by the engine. Nothing here judges a state.

mod adapter;
mod advice;
mod client;
mod configuration;
mod error;
mod inbox;
mod log_message;
mod outline;
mod relay;
mod terminal;
mod wire;

use adapter::Adapter;
use client::Client;
use inbox::Inbox;
pub use outline::outline;
use std::io::{BufReader, Read, Write};
use std::sync::Arc;
use std::thread;
use warpdbg_debugger::Options;
use warpdbg_debugger::target::Signals;

/// Serves one client until it disconnects or vanishes, or until `signals` says to leave.
pub fn serve(
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    options: Options,
    signals: &Signals,
) {
    let client = Arc::new(Client::new(output, signals.clone()));
    let inbox = Arc::new(Inbox::new(client.clone(), signals.clone()));
    let (filled, watched) = (inbox.clone(), Arc::downgrade(&inbox));
    // Never joined: a read of standard input cannot be cancelled.
    thread::spawn(move || filled.fill_from(BufReader::new(input)));
    thread::spawn(move || {
        while let Some(inbox) = watched.upgrade() {
            inbox.tick();
            thread::sleep(inbox::TICK);
        }
    });
    Adapter::new(client, inbox, options, signals.interrupt.clone()).run();
}

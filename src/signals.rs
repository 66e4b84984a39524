//! Turns signals into flags, so that warpdbg always leaves by its normal way out.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::sync::OnceLock;
use std::time::Duration;
use warpdbg_debugger::target::Signals;

const REMINDER: Duration = Duration::from_millis(200);

static SIGNALS: OnceLock<Signals> = OnceLock::new();

/// Installs the handlers. With `interrupt_quits`, Ctrl-C ends warpdbg as well as stopping the
/// program.
pub fn watch(interrupt_quits: bool) -> Signals {
    let install = || {
        let signals = Signals::default();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            // Registering fails only for signals that cannot be caught.
            if signal != SIGINT || interrupt_quits {
                signal_hook::flag::register(signal, signals.shutdown.0.clone()).ok();
            }
            signal_hook::flag::register(signal, signals.interrupt.0.clone()).ok();
        }
        // Whatever waits next must give up too, and not only what was waiting at the time.
        let watched = signals.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(REMINDER);
                if watched.shutdown.is_raised() {
                    watched.interrupt.raise();
                }
            }
        });
        signals
    };
    SIGNALS.get_or_init(install).clone()
}

/// Ends warpdbg as a signal would, for when nobody reads its output any more.
pub fn shut_down() {
    SIGNALS.get().iter().for_each(|signals| signals.shut_down());
}

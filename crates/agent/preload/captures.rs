//! Keeps the agent's own work on the GPU away from the program's stream captures and launches.
//!
//! While any stream captures a graph, a wait for the context or a blocking copy makes that capture
//! fail.

use crate::calls::Call;
use crate::driver::{self, ask};
use crate::{fork, pending, stops};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

static OPEN_CAPTURES: AtomicUsize = AtomicUsize::new(0);
/// The program's submissions share this lock, and the agent's own work holds it alone.
static GPU_ACCESS: RwLock<()> = RwLock::new(());

pub fn is_open() -> bool {
    OPEN_CAPTURES.load(Ordering::SeqCst) > 0
}

/// Runs a call of the program's that starts work or a capture.
pub fn submitting<T>(call: impl FnOnce() -> T) -> T {
    let _shared = GPU_ACCESS.read().unwrap_or_else(PoisonError::into_inner);
    call()
}

/// A proof that no capture is open, all the program's work has finished, and none can start.
pub struct IdleGpu {
    _exclusive: RwLockWriteGuard<'static, ()>,
}

impl IdleGpu {
    /// Waits for the GPU to be idle. Returns `None` on a timeout, or if a capture is open.
    pub fn acquire() -> Option<Self> {
        const ATTEMPTS: u32 = 2000;
        // Another thread may be blocked in a launch until ours has been made.
        let exclusive = (0..ATTEMPTS).take_while(|_| !is_open()).find_map(|_| {
            let pause = || fork::allowed(|| std::thread::sleep(Duration::from_millis(1)));
            GPU_ACCESS.try_write().map_err(|_| pause()).ok()
        })?;
        (!is_open() && pending::wait(&[])).then_some(Self { _exclusive: exclusive })
    }
}

/// Runs calls on events in relaxed capture mode, since another thread's capture forbids them.
pub fn relaxed<T>(calls: impl FnOnce() -> T) -> T {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    let has_changed = ask!(c"cuThreadExchangeStreamCaptureMode", &raw mut mode).is_some();
    let result = calls();
    if has_changed {
        ask!(c"cuThreadExchangeStreamCaptureMode", &raw mut mode);
    }
    result
}

/// Handles `cuStreamBeginCapture(stream, …)`.
pub fn begin(call: &Call) -> u32 {
    submitting(|| {
        let code = call.checked();
        OPEN_CAPTURES.fetch_add((code == 0).into(), Ordering::SeqCst);
        code
    })
}

/// Handles `cuStreamEndCapture(stream, &graph)`.
pub fn end(call: &Call) -> u32 {
    stops::wait_before_loading();
    // Even a call that fails can end the capture.
    let is_capturing = || driver::is_capturing(call.stream(0));
    let (was_capturing, code) = (is_capturing(), call.checked());
    OPEN_CAPTURES.fetch_sub((was_capturing && !is_capturing()).into(), Ordering::SeqCst);
    code
}

//! Holds a fork back until no other thread runs our code. A child would inherit the locks that
//! such a thread holds, the loader's among them, with nobody to release them.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// The longest wait. It must end, since the other side may need a lock that this thread holds.
const TIMEOUT: Duration = Duration::from_secs(2);

static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Waits for a condition, and returns whether it came to hold in time.
fn wait_until(holds: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !holds() && started.elapsed() < TIMEOUT {
        std::thread::sleep(Duration::from_micros(50));
    }
    holds()
}

/// Sets whether this thread is in the agent's code, and returns the previous setting.
fn set_inside(is_inside: bool) -> bool {
    let was_inside = IS_INSIDE.replace(is_inside);
    if was_inside && !is_inside {
        THREADS_INSIDE.fetch_sub(1, SeqCst);
    } else if is_inside && !was_inside {
        THREADS_INSIDE.fetch_add(1, SeqCst);
        let mut keeps_waiting = true;
        while keeps_waiting && FORKS.load(SeqCst) > 0 {
            THREADS_INSIDE.fetch_sub(1, SeqCst);
            keeps_waiting = wait_until(|| FORKS.load(SeqCst) == 0);
            THREADS_INSIDE.fetch_add(1, SeqCst);
        }
    }
    was_inside
}

fn running<T>(is_inside: bool, work: impl FnOnce() -> T) -> T {
    let (before, result) = (set_inside(is_inside), work());
    set_inside(before);
    result
}

/// Runs the agent's own code, during which no thread can fork.
pub fn excluded<T>(work: impl FnOnce() -> T) -> T {
    running(true, work)
}

/// Runs a call that may take long, such as the program's to the driver, and allows forks meanwhile.
pub fn allowed<T>(work: impl FnOnce() -> T) -> T {
    running(false, work)
}

pub extern "C" fn before() {
    FORKS.fetch_add(1, SeqCst);
    wait_until(|| THREADS_INSIDE.load(SeqCst) == usize::from(IS_INSIDE.get()));
}

pub extern "C" fn after_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

pub fn after_in_child() {
    FORKS.store(0, SeqCst);
    THREADS_INSIDE.store(IS_INSIDE.get().into(), SeqCst);
}

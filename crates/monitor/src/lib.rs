//! Checks every launch of a program as it runs on a GPU, in one run and with no debugger.
//!
//! The agent hands each of the program's calls to a thread here, which then makes calls of the
//! driver in the program's process. At a launch it runs a [checked copy](warpdbg_instrument) of the
//! kernel in the original's place, and waits for that. The GPU finds, and the CPU explains: the
//! interpreter runs the blocks with suspects, and one block of each kind, on the memory that the
//! launch began with. Launches, copies and waits also go to the [analysis](warpdbg_events) of
//! races between streams.
//!
//! Whatever fails here, the program's own call is still made, and the report says what was left out.

mod allocations;
mod calls;
mod children;
mod device_buffers;
mod driver;
mod evidence;
mod examine;
mod graphs;
mod images;
mod judge;
mod kernels;
mod kinds;
mod launch;
mod memory_calls;
mod prepare;
mod printing;
mod report;
mod shadows;
mod spans;
mod streams;
mod submission;
mod suspects;
mod tensors;
mod transfers;
mod unjudged;
mod uses;

use calls::Process;
use driver::Driver;
pub use driver::DriverError;
pub use report::*;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use warpdbg_agent::orders::SOCKET_FILE;
use warpdbg_report::{Error, Result, Site};
use warpdbg_target::{KernelCode, Sources};

/// What to check, and what the checks need from the session.
pub struct Settings {
    /// Only the kernels with this name.
    pub kernel: Option<String>,
    /// Only each kernel's launch with this number.
    pub launch: Option<NonZeroU64>,
    /// Whether PyTorch gives each tensor an allocation of its own.
    pub has_no_caching: bool,
    pub sources: Arc<Sources>,
    pub locate: Locate,
}

/// Returns the user's line at a statement.
pub type Locate = fn(&KernelCode, u64) -> Site;

/// What all threads of a monitor share.
struct Shared {
    settings: Settings,
    processes: Mutex<BTreeMap<u32, Arc<Mutex<Process>>>>,
    is_cancelled: AtomicBool,
    launches: AtomicU64,
    /// How many launches the interpreter is examining while the program goes on.
    background_jobs: AtomicU64,
}

/// The check of one run of a program, with all its processes.
pub struct Monitor {
    shared: Arc<Shared>,
    socket: PathBuf,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Monitor {
    /// Starts to serve the agent that has this folder.
    pub fn start(folder: &Path, settings: Settings) -> Result<Self> {
        let socket = folder.join(SOCKET_FILE);
        let listener = UnixListener::bind(&socket).map_err(Error::file("listen at", &socket))?;
        let (processes, is_cancelled, launches, background_jobs) = Default::default();
        let shared =
            Arc::new(Shared { settings, processes, is_cancelled, launches, background_jobs });
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            let connections = listener.incoming().map_while(|it| it.ok().zip(weak.upgrade()));
            for (socket, shared) in connections.take_while(|(_, it)| !it.is_cancelled.load(SeqCst))
            {
                std::thread::spawn(move || serve(&shared, socket));
            }
        });
        Ok(Self { shared, socket })
    }

    /// Returns how many launches the program has made so far.
    pub fn launches(&self) -> u64 {
        self.shared.launches.load(SeqCst)
    }

    /// Returns whether the interpreter is still at work on any launch.
    pub fn is_busy(&self) -> bool {
        self.shared.background_jobs.load(SeqCst) > 0
    }

    /// Makes the interpreter end its work soon. What it has not finished is reported as left out.
    pub fn cancel(&self) {
        self.shared.is_cancelled.store(true, SeqCst);
    }

    /// Returns what has been found in each process, once the program has ended and nothing is busy.
    pub fn finish(self) -> Vec<ProcessReport> {
        let processes = std::mem::take(&mut *lock(&self.shared.processes));
        processes.values().map(|process| lock(process).finish()).collect()
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.cancel();
        // This wakes the thread that accepts connections, which then ends.
        UnixStream::connect(&self.socket).ok();
    }
}

/// Serves one connection until it ends.
fn serve(shared: &Arc<Shared>, socket: UnixStream) {
    let mut driver = Driver::new(socket);
    while driver.accept_call().is_ok() {
        let (pid, mut processes) = (driver.call.pid, lock(&shared.processes));
        let new = || Arc::new(Mutex::new(Process::new(pid, shared.clone())));
        let process = processes.entry(pid).or_insert_with(new).clone();
        drop(processes);
        let started = Instant::now();
        if let Err(error) = calls::handle(&process, &mut driver) {
            tracing::debug!(function = driver.call.function, %error, "a call is not followed");
        }
        tracing::trace!(function = driver.call.function, time = ?started.elapsed(), "served a call");
        if driver.finish_call().is_err() {
            return;
        }
    }
}

//! Lets warpdbg make the program's calls during a check, as [`crate::orders`] describes.

use crate::calls::Call;
use crate::hash::Map;
use crate::launches::Request;
use crate::orders::{
    self, Bytes, Caller, Channel, Contents, DescribedLaunch, DriverCall, Intercepted,
};
use crate::orders::{NOT_FOUND, NOT_READY, Order, Outcome, Patience, SCRATCH_BYTES, SOCKET_FILE};
use crate::stack::{self, Depth, Trace};
use crate::{captures, driver, fork, output, recorder, system};
use std::ffi::CString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// `CUDA_ERROR_INVALID_VALUE`
const INVALID_VALUE: u32 = 1;
/// How long a wait polls without a pause.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// A launch, with the stack of the call that makes it.
pub type TracedLaunch = (DescribedLaunch, Trace);

/// A way to warpdbg, which one call uses at a time.
struct Connection {
    pid: u32,
    socket: Channel,
    scratch: usize,
    stacks: Map<Trace, u64>,
    functions: Map<String, Option<usize>>,
    /// The result of the intercepted call, once that has been made.
    passed: Option<u32>,
}

static HAS_UNSENT_LAUNCHES: AtomicBool = AtomicBool::new(false);
static IDLE: Mutex<Vec<Connection>> = Mutex::new(Vec::new());

fn socket_path() -> Option<&'static PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| Some(recorder::folder()?.join(SOCKET_FILE)).filter(|it| it.exists()))
        .as_ref()
}

pub fn is_checking() -> bool {
    socket_path().is_some()
}

/// Notes a launch that warpdbg would only pass on, and so is not sent.
pub fn note_unsent_launch() {
    HAS_UNSENT_LAUNCHES.store(true, Ordering::SeqCst);
}

/// Has warpdbg make a call, and returns its result. Returns `None` if the call has not been made.
pub fn forward(call: &Call, launch: Option<TracedLaunch>) -> Option<u32> {
    let (path, pid) = (socket_path()?, std::process::id());
    let idle = || IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let reused = idle().pop().filter(|connection| connection.pid == pid);
    let connect = || {
        let socket = Channel::new(UnixStream::connect(path).ok()?);
        let (scratch, (stacks, functions)) =
            (system::untouched_memory(SCRATCH_BYTES as usize)?, Default::default());
        Some(Connection { pid, socket, scratch, stacks, functions, passed: None })
    };
    let result = reused.or_else(connect).map(|mut connection| {
        let result =
            fork::allowed(|| connection.serve(call, launch)).map_err(|_| connection.passed);
        // Output is still being caught only if warpdbg has gone in the middle of a call.
        if result.is_err() {
            output::print(&output::take());
        }
        idle().extend(result.is_ok().then_some(connection));
        result
    });
    if !matches!(result, Some(Ok(_))) {
        recorder::with(recorder::Recorder::give_up);
    }
    result?.map_or_else(|passed| passed, Some)
}

impl Connection {
    fn is_scratch(&self, address: u64) -> bool {
        (self.scratch as u64..self.scratch as u64 + SCRATCH_BYTES).contains(&address)
    }

    fn caller(&mut self, trace: Trace) -> Caller {
        let (next, mut frames) = (self.stacks.len() as u64, Vec::new());
        let number = *self.stacks.entry(trace).or_insert_with_key(|trace| {
            frames = trace.frames();
            next
        });
        Caller { number, frames }
    }

    fn serve(&mut self, call: &Call, launch: Option<TracedLaunch>) -> io::Result<u32> {
        let (launch, trace) = launch.unzip();
        let intercepted = Intercepted {
            pid: self.pid,
            thread: system::thread_id(),
            function: call.target.watched.name.to_owned(),
            is_per_thread: call.target.is_per_thread,
            arguments: call.arguments.map(|word| word as u64).into(),
            context: driver::context(),
            scratch: self.scratch as u64,
            is_capture_open: captures::is_open(),
            follows_unsent_launches: HAS_UNSENT_LAUNCHES.swap(false, Ordering::SeqCst),
            caller: trace.map(|trace| self.caller(trace)),
            launch,
        };
        if intercepted.launch.is_some() {
            // At a fault the driver aborts the process, and what it has printed would be lost.
            output::print(&[]);
        }
        self.passed = None;
        self.socket.send(&intercepted)?;
        loop {
            let mut outcome = Outcome::default();
            for order in self.socket.receive::<Vec<Order>>()? {
                match order {
                    Order::Finish(code) => return Ok(code),
                    _ if outcome.code != 0 => {}
                    // SAFETY: warpdbg is trusted with the program, as a debugger is.
                    order => {
                        outcome.code = unsafe { self.perform(order, call, &mut outcome.answers) }
                    }
                }
            }
            self.socket.send(&outcome)?;
        }
    }

    /// # Safety
    /// The arguments must suit their function, and a write must be to the scratch memory.
    unsafe fn perform(&mut self, order: Order, call: &Call, answers: &mut Vec<Box<[u8]>>) -> u32 {
        let words =
            |arguments: Vec<u64>| Vec::from_iter(arguments.into_iter().map(|word| word as usize));
        match order {
            Order::Call(DriverCall { function, arguments }) => {
                let find = |name: &String| driver::find(&CString::new(&**name).ok()?);
                let Some(function) = *self.functions.entry(function).or_insert_with_key(find)
                else {
                    return NOT_FOUND;
                };
                // SAFETY: as the caller promises.
                return beside_captures(|| unsafe { driver::invoke(function, &words(arguments)) });
            }
            // SAFETY: as the caller promises.
            Order::Pass(arguments) => {
                return *self
                    .passed
                    .insert(unsafe { driver::invoke(call.target.real, &words(arguments)) });
            }
            // SAFETY: as the caller promises.
            Order::Write(Contents { address, bytes }) => unsafe {
                (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            },
            Order::Read(Bytes { address, size }) => {
                let mut bytes = vec![0; size as usize];
                if self.is_scratch(address) {
                    // SAFETY: warpdbg stays within the scratch memory.
                    unsafe {
                        bytes
                            .as_mut_ptr()
                            .copy_from_nonoverlapping(address as *const u8, bytes.len())
                    };
                } else if !system::copy_from(address as usize, &mut bytes) {
                    return INVALID_VALUE;
                }
                answers.push(bytes.into());
            }
            Order::Await(patience) => return beside_captures(|| wait(&patience)),
            Order::Describe(address) => {
                // SAFETY: the driver has given or accepted these parameters.
                let request = match self.is_scratch(address) {
                    // The driver has filled in the latest version, which also names the library's kernel.
                    true => unsafe { (address as *const Request).read() },
                    false => unsafe { Request::read(address as usize) },
                };
                let described =
                    request.describe().and_then(|launch| request.for_check(launch, None));
                answers.push(orders::encode(&described).into());
            }
            Order::Stack(is_whole) => {
                let trace = stack::capture(if is_whole { Depth::Whole } else { Depth::Quick });
                answers.push(orders::encode(&self.caller(trace)).into());
            }
            Order::Catch(goes_on) => {
                answers.push(output::take().into());
                if goes_on {
                    output::catch();
                }
            }
            Order::Print(text) => output::print(&text),
            Order::Finish(_) => {}
        }
        0
    }
}

fn beside_captures(calls: impl FnOnce() -> u32) -> u32 {
    if captures::is_open() { captures::relaxed(calls) } else { calls() }
}

fn wait(Patience { stream, milliseconds }: &Patience) -> u32 {
    let (Some(query), started) = (driver::address_of!(c"cuStreamQuery"), Instant::now()) else {
        return NOT_FOUND;
    };
    loop {
        // SAFETY: the stream is one that the program has just used.
        let (code, waited) =
            (unsafe { driver::invoke(query, &[*stream as usize]) }, started.elapsed());
        if code != NOT_READY || waited >= Duration::from_millis(*milliseconds) {
            return code;
        } else if waited > BUSY_WAIT {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

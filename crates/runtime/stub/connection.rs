//! Sends a thread's requests to warpdbg, and carries out the replies.

use crate::protocol::{self, Record};
use crate::{entry, faults, system, system_calls};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;

/// Memory that only the server writes. It takes no room until then.
static mut SPARE: [u128; protocol::SPARE_BYTES / 16] = [0; _];

/// Closes a thread's socket when the thread ends. Exit handlers may then open another.
struct Closer;

thread_local! {
    /// This thread's socket, with the process that opened it. A forked child needs its own.
    static SOCKET: Cell<Option<(u32, RawFd)>> = const { Cell::new(None) };
    static CLOSER: Closer = const { Closer };
    static IS_EXCHANGING: Cell<bool> = const { Cell::new(false) };
}

/// Returns whether this thread is in the middle of a request, and so cannot make another.
pub fn is_exchanging() -> bool {
    IS_EXCHANGING.get()
}

impl Drop for Closer {
    fn drop(&mut self) {
        if let Some((_, socket)) = SOCKET.take().filter(|(pid, _)| *pid == std::process::id()) {
            // SAFETY: the descriptor is ours, and nothing refers to it any more.
            drop(unsafe { UnixStream::from_raw_fd(socket) });
        }
    }
}

/// Returns the server's path, and the number that tells this program from others of the process.
fn identity() -> io::Result<&'static (PathBuf, u64)> {
    static IDENTITY: OnceLock<(PathBuf, u64)> = OnceLock::new();
    if let Some(known) = IDENTITY.get() {
        return Ok(known);
    }
    let path = std::env::var_os(protocol::SOCKET_VARIABLE).ok_or(io::ErrorKind::NotFound)?;
    Ok(IDENTITY.get_or_init(|| (path.into(), RandomState::new().hash_one(0))))
}

fn exchange(request: Record) -> io::Result<Vec<Record>> {
    let (pid, (path, program)) = (std::process::id(), identity()?);
    let socket = match SOCKET.get() {
        Some((owner, socket)) if owner == pid => socket,
        _ => {
            CLOSER.try_with(|_| ()).ok();
            UnixStream::connect(path)?.into_raw_fd()
        }
    };
    SOCKET.set(Some((pid, socket)));
    // SAFETY: the descriptor stays open, and is not closed here.
    let socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(socket) });
    let sender = Record::new(
        0,
        [pid.into(), system::thread_id(), *program, (&raw const SPARE).addr() as u64],
    );
    IS_EXCHANGING.set(true);
    let reply =
        protocol::send(&*socket, &[sender, request]).and_then(|()| protocol::receive(&*socket));
    IS_EXCHANGING.set(false);
    reply
}

/// Starts the thread that runs the program's callbacks, as a GPU's driver has one.
fn start_worker() -> io::Result<()> {
    const STACK_BYTES: usize = 8 << 20;
    let serve = || while ask(Record::new(protocol::NEXT_CALLBACK, [])).is_ok() {};
    let builder = std::thread::Builder::new().name("cuda callbacks".into());
    builder.stack_size(STACK_BYTES).spawn(serve).map(drop)
}

/// Makes a request, and returns its value. The program's `errno` stays as it was.
pub fn ask(mut request: Record) -> io::Result<u64> {
    // SAFETY: each thread has an `errno`.
    let errno = unsafe { *system::__errno_location() };
    loop {
        for action in exchange(request)? {
            if action.kind == protocol::RETURN {
                // SAFETY: as above.
                unsafe { *system::__errno_location() = errno };
                return Ok(action.first::<1>()[0]);
            }
            // SAFETY: the server is trusted with the program, as a debugger is.
            unsafe { perform(&action) }?;
        }
        request = Record::new(protocol::READY, []);
    }
}

/// # Safety
/// The addresses in the action must be right for its kind.
unsafe fn perform(action: &Record) -> io::Result<()> {
    let [address, second, third, fourth] = action.first();
    // SAFETY: as the caller promises.
    unsafe {
        match action.kind {
            protocol::PATCH => entry::patch(address, second, third)?,
            protocol::STORE_FUNCTION => (address as *mut u64).write_unaligned(entry::thunk(second)),
            protocol::MAP => {
                let flags = system::PRIVATE_AT_ADDRESS;
                if system::mmap(address, second, system::READ_WRITE, flags, -1, 0) != address {
                    return Err(io::Error::last_os_error());
                }
            }
            protocol::UNMAP => drop(system::munmap(address, second)),
            protocol::PROTECT => {
                faults::catch(address, second);
                system::mprotect(address, second, third as i32);
            }
            protocol::PRINT => {
                let stream = if address == 1 { system::stdout } else { system::stderr };
                system::fwrite(action.bytes.as_ptr(), 1, action.bytes.len(), stream);
                system::fflush(stream);
            }
            protocol::START_WORKER => start_worker()?,
            protocol::WATCH_SYSTEM_CALLS => system_calls::stand_in(),
            protocol::INVOKE => {
                let function: extern "C" fn(u64, u64, u64) = std::mem::transmute(address);
                function(second, third, fourth);
            }
            _ => {}
        }
    }
    Ok(())
}

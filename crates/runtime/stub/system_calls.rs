//! Stands in for the C library's system calls during a check. One that is given a protected page
//! would fail, so warpdbg first opens its buffers, and afterwards hears what it has used.
//!
//! The functions are overwritten at their entries, so calls from within the library come here too,
//! such as those of `fread` and `fwrite`.

use crate::protocol::{BORROW, DEVICE_ADDRESSES, GIVE_BACK, Record};
use crate::{connection, entry, faults, system};
use Buffer::{Bytes, Fixed, Message, Opaque, Path, Records, Vector};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most bytes in a path or an `ioctl`'s argument, and the most entries in a vector of buffers.
const MAX_OPAQUE_BYTES: u64 = 1 << 14;
const MAX_VECTOR_ENTRIES: u64 = 1024;
const WRITTEN: bool = true;
const READ: bool = false;

/// Memory that a system call is given, by the index of the argument that points to it. A flag says
/// whether the call writes that memory.
#[derive(Clone, Copy)]
enum Buffer {
    /// The next argument is the size. The call returns how many bytes it has used.
    Bytes(usize, bool),
    /// An array of `iovec`, whose length is the next argument.
    Vector(usize, bool),
    /// A `msghdr`.
    Message(usize, bool),
    /// A result of this size.
    Fixed(usize, u64),
    /// An array of results of this size, whose length is the next argument.
    Records(usize, u64),
    Path(usize),
    /// Memory of which only the first byte is known to be used, and perhaps only read.
    Opaque(usize),
}

/// A function of the C library that only makes a system call.
struct Wrapper {
    name: &'static CStr,
    number: i64,
    /// How many arguments the function has. The system call gets zeros for any others.
    arguments: usize,
    is_cancellable: bool,
    buffers: &'static [Buffer],
}

type Entry = extern "C" fn(u64, u64, u64, u64, u64, u64) -> i64;

/// Defines `WRAPPERS`, with the function that stands in for each.
macro_rules! wrappers {
    ($($name:literal $number:literal $arguments:literal $is_cancellable:literal $buffers:expr;)*) => {
        const WRAPPERS: &[(&CStr, Entry)] = &[$({
            const WRAPPER: Wrapper = Wrapper {
                name: $name,
                number: $number,
                arguments: $arguments,
                is_cancellable: $is_cancellable,
                buffers: &$buffers,
            };
            extern "C" fn stand_in(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 {
                WRAPPER.call([a, b, c, d, e, f])
            }
            (WRAPPER.name, stand_in)
        }),*];
    };
}

const STAT_BYTES: u64 = 144;

wrappers! {
    c"read" 0 3 true [Bytes(1, WRITTEN)];
    c"__read_nocancel" 0 3 false [Bytes(1, WRITTEN)];
    c"write" 1 3 true [Bytes(1, READ)];
    c"__write_nocancel" 1 3 false [Bytes(1, READ)];
    c"pread64" 17 4 true [Bytes(1, WRITTEN)];
    c"pwrite64" 18 4 true [Bytes(1, READ)];
    c"readv" 19 3 true [Vector(1, WRITTEN)];
    c"writev" 20 3 true [Vector(1, READ)];
    c"preadv" 295 4 true [Vector(1, WRITTEN)];
    c"pwritev" 296 4 true [Vector(1, READ)];
    c"recv" 45 4 true [Bytes(1, WRITTEN)];
    c"send" 44 4 true [Bytes(1, READ)];
    c"recvfrom" 45 6 true [Bytes(1, WRITTEN), Fixed(4, 16), Fixed(5, 4)];
    c"sendto" 44 6 true [Bytes(1, READ), Bytes(4, READ)];
    c"recvmsg" 47 3 true [Message(1, WRITTEN)];
    c"sendmsg" 46 3 true [Message(1, READ)];
    c"getrandom" 318 3 true [Bytes(0, WRITTEN)];
    c"open" 2 3 true [Path(0)];
    c"__open64_nocancel" 2 3 false [Path(0)];
    c"openat" 257 4 true [Path(1)];
    c"access" 21 2 false [Path(0)];
    c"stat" 4 2 false [Path(0), Fixed(1, STAT_BYTES)];
    c"fstat" 5 2 false [Fixed(1, STAT_BYTES)];
    c"lstat" 6 2 false [Path(0), Fixed(1, STAT_BYTES)];
    c"fstatat" 262 4 false [Path(1), Fixed(2, STAT_BYTES)];
    c"readlink" 89 3 false [Path(0), Bytes(1, WRITTEN)];
    c"unlink" 87 1 false [Path(0)];
    c"mkdir" 83 2 false [Path(0)];
    c"rename" 82 2 false [Path(0), Path(1)];
    c"ioctl" 16 3 false [Opaque(2)];
    c"pipe" 22 1 false [Fixed(0, 8)];
    c"poll" 7 3 true [Records(0, 8)];
    c"getrusage" 98 2 false [Fixed(1, STAT_BYTES)];
}

static IS_STANDING_IN: AtomicBool = AtomicBool::new(false);

/// Returns whether the program is being checked, so that its pages may be protected.
pub fn is_standing_in() -> bool {
    IS_STANDING_IN.load(Relaxed)
}

/// Makes the C library's functions jump to the stub. No other thread may be running yet.
pub fn stand_in() {
    IS_STANDING_IN.store(true, Relaxed);
    // Before glibc 2.34, the thread library has copies of some of the functions.
    for library in [c"libc.so.6", c"libpthread.so.0"].into_iter().filter_map(system::loaded_library)
    {
        for (name, entry) in WRAPPERS {
            // SAFETY: the handle is a loaded library's, whose functions are aligned to 16 bytes.
            unsafe {
                if let address @ 1.. = system::dlsym(library, name.as_ptr()) {
                    entry::redirect(address, *entry as *const () as u64).ok();
                }
            }
        }
    }
    system::forget_loader_error();
}

/// Returns whether any of these bytes may be protected, now or while a system call waits.
pub fn may_be_protected(address: u64, size: u64) -> bool {
    DEVICE_ADDRESSES.contains(&address) || faults::has_protected(address, size)
}

impl Buffer {
    /// Shows `visit` the address, the size and the direction of each part. With the call's result,
    /// those are the parts that it has used.
    fn visit(self, arguments: &[u64; 6], used: Option<u64>, visit: &mut dyn FnMut(u64, u64, bool)) {
        let mut left = used.unwrap_or(u64::MAX);
        let mut visit_data = |address, size: u64, is_write| {
            let size = size.min(left);
            left -= size;
            visit(address, size, is_write);
        };
        let mut visit_vector = |entries: u64, count: u64, is_write| {
            for index in (0..count).filter(|_| entries != 0 && count <= MAX_VECTOR_ENTRIES) {
                // SAFETY: the program says that there are so many entries.
                let [address, size] = unsafe { *(entries as *const [u64; 2]).add(index as usize) };
                visit_data(address, size, is_write);
            }
        };
        match self {
            Bytes(at, is_write) => visit_data(arguments[at], arguments[at + 1], is_write),
            Vector(at, is_write) => {
                visit_vector(arguments[at], (arguments[at + 1] as u32).into(), is_write)
            }
            Message(at, is_write) if arguments[at] != 0 => {
                // SAFETY: the program says that this is a `msghdr`.
                let [_, _, entries, count] = unsafe { *(arguments[at] as *const [u64; 4]) };
                visit_vector(entries, count, is_write)
            }
            Message(..) => {}
            Fixed(at, size) => visit(arguments[at], size, WRITTEN),
            Records(at, size) => {
                visit(arguments[at], arguments[at + 1].saturating_mul(size), WRITTEN)
            }
            Path(at) | Opaque(at) => {
                visit(arguments[at], if used.is_some() { 1 } else { MAX_OPAQUE_BYTES }, READ)
            }
        }
    }
}

impl Wrapper {
    /// Returns three words for each buffer that may be protected. Most calls have none, and then
    /// nothing is allocated, so that a signal handler may make them.
    fn describe(&self, arguments: &[u64; 6], used: Option<u64>) -> Vec<u64> {
        let mut words = Vec::new();
        for buffer in self.buffers {
            buffer.visit(arguments, used, &mut |address, size, is_write| {
                if size > 0 && may_be_protected(address, size) {
                    words.extend([address, size, is_write.into()]);
                }
            });
        }
        words
    }

    fn call(&self, mut arguments: [u64; 6]) -> i64 {
        arguments[self.arguments..].fill(0);
        let buffers = self.describe(&arguments, None);
        if buffers.is_empty() || connection::is_exchanging() {
            return system::call(self.number, arguments, self.is_cancellable);
        }
        connection::ask(Record::new(BORROW, buffers)).ok();
        let result = system::call(self.number, arguments, self.is_cancellable);
        let used = u64::try_from(result).map(|used| self.describe(&arguments, Some(used)));
        let used = used.unwrap_or_default();
        let words = [&[used.len() as u64][..], &used, &system::return_addresses()].concat();
        connection::ask(Record::new(GIVE_BACK, words)).ok();
        result
    }
}

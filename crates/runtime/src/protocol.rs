//! What the stub and the server say to each other. Both are built from this file.
//!
//! Each thread of the program has a socket of its own. It sends one request, and gets one reply: a
//! list of actions, of which only the last can be [`RETURN`] or [`ASK_AGAIN`].

use std::io::{self, Read, Write};
use std::ops::Range;

/// Where allocations lie. Linux puts nothing of a process's there by itself.
pub const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000..0x5000_0000_0000;

/// The environment variable that names the server's socket.
pub const SOCKET_VARIABLE: &str = "WARPDBG_RUNTIME_SOCKET";

/// The number of functions that the stub can stand in for.
pub const MAX_FUNCTIONS: u64 = 1024;
/// Numbers of the two functions that the stub serves by itself, since each launch calls them.
pub const PUSH_CONFIGURATION: u64 = MAX_FUNCTIONS;
pub const POP_CONFIGURATION: u64 = MAX_FUNCTIONS + 1;

/// The functions of the driver's API that the stub exports and passes on. They have the first numbers.
pub const DRIVER_FUNCTIONS: [&str; 2] = ["cuTensorMapEncodeTiled", "cuTensorMapReplaceAddress"];
/// The functions of the driver's API that the stub exports and serves by itself.
pub const DRIVER_ERROR_FUNCTIONS: [&str; 2] = ["cuGetErrorName", "cuGetErrorString"];

/// The size of some memory in the stub that the server may use as it likes.
pub const SPARE_BYTES: usize = 4 << 20;

/// How many of a call's arguments are passed in registers.
pub const REGISTER_WORDS: usize = 6;
/// How many words of the caller's stack are sent, for the other arguments.
pub const STACK_WORDS: usize = 12;

// A request starts with a record that says who sends it: the process, the thread, a number that is
// drawn anew when a process starts another program, and the address of the stub's spare bytes. One of
// these records follows.

/// An executable or library has been loaded: its bias, its first and end address, and its path.
pub const OBJECT: u64 = 1;
/// A function's number, the words of its arguments, and the return addresses on the stack.
pub const CALL: u64 = 2;
/// The host has touched a protected page: the address, whether it writes, whether the thread can run
/// a single instruction, and the return addresses. The answer is one of the next three.
pub const FAULT: u64 = 3;
/// The fault is the program's own.
pub const FOREIGN_FAULT: u64 = 0;
pub const PAGE_OPENED: u64 = 1;
/// The page is open for one instruction, after which the thread sends [`GIVE_BACK`].
pub const PAGE_BORROWED: u64 = 2;
/// The answer to [`ASK_AGAIN`].
pub const READY: u64 = 4;
/// The thread for callbacks has ended any earlier one, and waits for an [`INVOKE`].
pub const NEXT_CALLBACK: u64 = 5;
/// A system call is about to use buffers: each one's address, its size, and whether it is written.
pub const BORROW: u64 = 6;
/// That system call has returned: a count of words, so many for the parts that it has used, and the
/// return addresses.
pub const GIVE_BACK: u64 = 7;
/// A system call whose buffers are not known is about to be made.
pub const STOP_PROTECTING: u64 = 8;

/// Store at an address a pointer to the stub's function of a number.
pub const STORE_FUNCTION: u64 = 10;
/// Make the function at an address jump to the stub, under a function's number. Its size follows.
pub const PATCH: u64 = 11;
/// Map zeroed memory at an address, with a size.
pub const MAP: u64 = 12;
pub const UNMAP: u64 = 13;
/// Give pages, by address and size, the protection of `mprotect`.
pub const PROTECT: u64 = 14;
/// Write the bytes to the C library's stream with this descriptor: 1 or 2.
pub const PRINT: u64 = 15;
/// Call the program's function at an address, with three arguments.
pub const INVOKE: u64 = 16;
pub const ASK_AGAIN: u64 = 17;
/// End the request with this value.
pub const RETURN: u64 = 18;
/// Start the thread for callbacks.
pub const START_WORKER: u64 = 19;
/// Stand in for the C library's system calls, since pages may be protected later.
pub const WATCH_SYSTEM_CALLS: u64 = 20;

/// A request or an action: its kind, some numbers, and some bytes.
#[derive(Debug, Default, Clone)]
pub struct Record {
    pub kind: u64,
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Record {
    pub fn new(kind: u64, words: impl Into<Vec<u64>>) -> Self {
        Self { kind, words: words.into(), bytes: Vec::new() }
    }

    /// Returns the first words, and zeros for any that are missing.
    pub fn first<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.words.get(index).copied().unwrap_or(0))
    }
}

/// The most bytes in a message. It fits a socket's buffer, so no write waits for a stopped program.
pub const MAX_MESSAGE_BYTES: usize = 128 << 10;

/// Writes records as one message, which starts with its own length.
pub fn send(mut socket: impl Write, records: &[Record]) -> io::Result<()> {
    let mut message = vec![0; 8];
    for Record { kind, words, bytes } in records {
        let header = [*kind, words.len() as u64, bytes.len() as u64];
        message.extend(header.iter().chain(words).flat_map(|word| word.to_le_bytes()));
        message.extend(bytes);
    }
    let length = message.len() as u64;
    message[..8].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&message)
}

fn take_word(rest: &mut &[u8]) -> io::Result<u64> {
    let mut word = [0; 8];
    rest.read_exact(&mut word).map(|()| u64::from_le_bytes(word))
}

/// Reads one message. Nothing follows it until it is answered, so reading ahead loses nothing.
pub fn receive(socket: impl Read) -> io::Result<Vec<Record>> {
    let (mut reader, mut length) = (io::BufReader::with_capacity(1024, socket), [0; 8]);
    reader.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length).saturating_sub(8).min(4 * MAX_MESSAGE_BYTES as u64);
    let mut message = vec![0; length as usize];
    reader.read_exact(&mut message)?;
    let (rest, mut records) = (&mut &message[..], Vec::new());
    while !rest.is_empty() {
        let (kind, words, bytes) = (take_word(rest)?, take_word(rest)?, take_word(rest)?);
        let words = (0..words).map(|_| take_word(rest)).collect::<io::Result<_>>()?;
        let bytes = rest.split_off(..bytes as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        records.push(Record { kind, words, bytes: bytes.to_vec() });
    }
    Ok(records)
}

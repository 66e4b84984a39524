//! How warpdbg checks a program through the agent.
//!
//! The agent sends each call that it intercepts over a socket, and then carries out batches of
//! [`Order`]s until one says what the call returns. It knows nothing of the checks themselves.

use crate::log::wire::{Wire, enums, structs};
use crate::log::{Frame, Launch, Parameter};
use std::ffi::c_int;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// The socket in the agent's folder. It is there only during a check.
pub const SOCKET_FILE: &str = "check";
/// The size of the memory in the program that each connection has for arguments and results.
pub const SCRATCH_BYTES: u64 = 256 << 20;
/// `CUDA_ERROR_NOT_FOUND`, which is also the result of a call that the driver lacks.
pub const NOT_FOUND: u32 = 500;
/// `CUDA_ERROR_NOT_READY`
pub const NOT_READY: u32 = 600;

enums! {
    /// One step of a batch. A batch ends at the first step that fails.
    Order {
        /// Call a function of the driver's.
        1 Call(DriverCall),
        /// Make the intercepted call, with these arguments.
        2 Pass(Vec<u64>),
        3 Write(Contents),
        /// Give these bytes of the program's memory.
        4 Read(Bytes),
        /// Wait a bounded time for a stream.
        5 Await(Patience),
        /// Give the [`DescribedLaunch`] for the parameters of a graph's node at this address.
        6 Describe(u64),
        /// Give the [`Caller`]. The flag asks for native frames even under Python.
        7 Stack(bool),
        /// Return this from the intercepted call. The batch has no answer.
        8 Finish(u32),
        /// Give what has been caught of this thread's output. The flag says to catch what follows.
        9 Catch(bool),
        /// Write this to the program's output.
        10 Print(Box<[u8]>),
    }
}

structs! {
    /// A call that the program has made.
    Intercepted {
        pid: u32,
        thread: u32,
        function: String,
        /// Whether stream 0 means the thread's own stream.
        is_per_thread: bool,
        arguments: Vec<u64>,
        context: u64,
        scratch: u64,
        is_capture_open: bool,
        /// Whether libraries have made launches since the last call, which were not sent.
        follows_unsent_launches: bool,
        /// The stack of a launch, which saves asking for it.
        caller: Option<Caller>,
        /// The launch that the call makes, unless it goes into a graph.
        launch: Option<DescribedLaunch>,
    }
    DescribedLaunch {
        launch: Launch,
        symbol: String,
        parameters: Vec<Parameter>,
        handle: u64,
        /// The handle is a `CUkernel`, and not a `CUfunction`.
        is_kernel: bool,
        /// Whether the agent has seen a library launch the kernel, in a Python program.
        is_from_library: bool,
        /// What a Python framework has said of the launch, in JSON.
        description: Option<String>,
    }
    DriverCall {
        function: String,
        arguments: Vec<u64>,
    }
    Contents {
        address: u64,
        bytes: Box<[u8]>,
    }
    Bytes {
        address: u64,
        size: u64,
    }
    Patience {
        stream: u64,
        milliseconds: u64,
    }
    /// A call stack, whose number holds within one connection.
    Caller {
        number: u64,
        /// Empty unless the stack is new.
        frames: Vec<Frame>,
    }
    /// The answer to a batch.
    Outcome {
        /// The error that has ended the batch, or 0.
        code: u32,
        /// What each order that gives something has given.
        answers: Vec<Box<[u8]>>,
    }
}

pub fn encode(message: &impl Wire) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.put(&mut bytes);
    bytes
}

pub fn decode<T: Wire>(mut bytes: &[u8]) -> Option<T> {
    T::take(&mut bytes)
}

/// One end of a connection.
pub struct Channel(BufReader<EagerSocket>);

/// A socket that is polled for a moment before a read sleeps, since waking takes longer than most answers.
struct EagerSocket(UnixStream);

unsafe extern "C" {
    fn recv(socket: c_int, buffer: *mut u8, size: usize, flags: c_int) -> isize;
}

impl Read for EagerSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const DONT_WAIT: c_int = 0x40;
        const EAGER_TIME: Duration = Duration::from_micros(500);
        let started = Instant::now();
        while started.elapsed() < EAGER_TIME {
            // SAFETY: the buffer has so many bytes.
            let count =
                unsafe { recv(self.0.as_raw_fd(), buffer.as_mut_ptr(), buffer.len(), DONT_WAIT) };
            if let Ok(count) = usize::try_from(count) {
                return Ok(count);
            }
            std::thread::yield_now();
        }
        self.0.read(buffer)
    }
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(EagerSocket(socket)))
    }

    pub fn send(&mut self, message: &impl Wire) -> io::Result<()> {
        let mut bytes = vec![0; 8];
        message.put(&mut bytes);
        let length = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&length.to_le_bytes());
        self.0.get_mut().0.write_all(&bytes)
    }

    pub fn receive<T: Wire>(&mut self) -> io::Result<T> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_le_bytes(length).min(2 * SCRATCH_BYTES) as usize];
        self.0.read_exact(&mut bytes)?;
        decode(&bytes).ok_or(io::ErrorKind::InvalidData.into())
    }
}

//! Calls the driver in the program's process, through its agent. Calls are queued, and sent in batches.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use warpdbg_agent::orders::{
    self, Bytes, Caller, Channel, Contents, DriverCall, Intercepted, NOT_READY,
};
use warpdbg_agent::orders::{Order, Outcome, Patience, SCRATCH_BYTES};

pub(crate) const LEGACY_STREAM: u64 = 1;
pub(crate) const PER_THREAD_STREAM: u64 = 2;
/// The most that is read in one batch.
const CHUNK_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("the driver has returned error {0}")]
    Code(u32),
    #[error("the program has ended")]
    Gone,
    #[error("the data is too large")]
    TooLarge,
}

/// `CUDA_ERROR_INVALID_VALUE`
pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const STILL_RUNNING: DriverError = DriverError::Code(NOT_READY);
pub(crate) type Result<T = ()> = std::result::Result<T, DriverError>;

/// One connection to an agent, with the call that it is waiting in.
pub(crate) struct Driver {
    socket: Channel,
    pub call: Intercepted,
    /// What the call is to return, once that is known.
    pub result: Option<u32>,
    queue: Vec<Order>,
    /// How much of the scratch memory the queued orders use.
    used: u64,
    /// The process's number for each of this connection's stacks.
    pub stacks: HashMap<u64, u64>,
}

/// Returns the little-endian words in some bytes.
pub(crate) fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

impl Driver {
    pub fn new(socket: UnixStream) -> Self {
        let (call, result, queue, used, stacks) = Default::default();
        Self { socket: Channel::new(socket), call, result, queue, used, stacks }
    }

    pub fn accept_call(&mut self) -> Result {
        self.call = self.socket.receive().map_err(|_| DriverError::Gone)?;
        self.result = None;
        Ok(())
    }

    /// Lets the program go on. Its call is made now, unless that has been done.
    pub fn finish_call(&mut self) -> Result {
        self.discard();
        let code = match self.result {
            Some(code) => code,
            None => self.pass().map_or(self.result.unwrap_or(0), |()| 0),
        };
        self.socket.send(&vec![Order::Finish(code)]).map_err(|_| DriverError::Gone)
    }

    pub fn argument(&self, index: usize) -> u64 {
        self.call.arguments.get(index).copied().unwrap_or(0)
    }

    /// Returns a stream of the program's, with an explicit handle in place of the default one.
    pub fn explicit_stream(&self, stream: u64) -> u64 {
        match stream {
            0 if self.call.is_per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            named => named,
        }
    }

    /// Returns the address of scratch memory, which lasts until the end of the batch.
    pub fn reserve(&mut self, size: u64) -> u64 {
        let address = self.call.scratch + self.used;
        self.used += size.next_multiple_of(64);
        address
    }

    /// Puts bytes into scratch memory, and returns their address.
    pub fn put(&mut self, bytes: &[u8]) -> u64 {
        let address = self.reserve(bytes.len() as u64);
        self.queue.push(Order::Write(Contents { address, bytes: bytes.into() }));
        address
    }

    pub fn put_words(&mut self, words: &[u64]) -> u64 {
        self.put(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    pub fn put_text(&mut self, text: &str) -> u64 {
        self.put(&[text.as_bytes(), &[0]].concat())
    }

    pub fn order(&mut self, order: Order) {
        self.queue.push(order);
    }

    pub fn queue(&mut self, function: &str, arguments: &[u64]) {
        self.order(Order::Call(DriverCall {
            function: function.to_owned(),
            arguments: arguments.into(),
        }));
    }

    pub fn queue_read(&mut self, address: u64, size: u64) {
        self.order(Order::Read(Bytes { address, size }));
    }

    pub fn queue_upload(&mut self, address: u64, bytes: &[u8], stream: u64) {
        let source = self.put(bytes);
        self.queue("cuMemcpyHtoDAsync_v2", &[address, source, bytes.len() as u64, stream]);
    }

    /// Queues a read of the GPU's memory, which waits for the stream.
    pub fn queue_download(&mut self, address: u64, size: u64, stream: u64) {
        let target = self.reserve(size);
        self.queue("cuMemcpyAsync", &[target, address, size, stream]);
        self.queue("cuStreamSynchronize", &[stream]);
        self.queue_read(target, size);
    }

    /// Queues a wait for a stream, which fails with [`STILL_RUNNING`] once its patience is spent.
    pub fn queue_wait(&mut self, stream: u64, patience: Duration) {
        self.order(Order::Await(Patience { stream, milliseconds: patience.as_millis() as u64 }));
    }

    pub fn discard(&mut self) {
        (self.queue, self.used) = (Vec::new(), 0);
    }

    /// Sends the queue. Returns the answers up to any failure, and that failure.
    pub fn run_partly(&mut self) -> (Vec<Box<[u8]>>, Result) {
        let (queue, used) = (std::mem::take(&mut self.queue), std::mem::take(&mut self.used));
        if used > SCRATCH_BYTES {
            return (Vec::new(), Err(DriverError::TooLarge));
        }
        let started = Instant::now();
        let outcome = self.socket.send(&queue).and_then(|()| self.socket.receive());
        tracing::trace!(orders = queue.len(), time = ?started.elapsed(), "sent a batch");
        match outcome {
            Ok(Outcome { code: 0, answers }) => (answers, Ok(())),
            Ok(Outcome { code, answers }) => (answers, Err(DriverError::Code(code))),
            Err(_) => (Vec::new(), Err(DriverError::Gone)),
        }
    }

    /// Sends the queue, and returns the last answer, which is empty if there is none.
    pub fn run(&mut self) -> Result<Box<[u8]>> {
        let (mut answers, result) = self.run_partly();
        result.map(|()| answers.pop().unwrap_or_default())
    }

    pub fn run_for_word(&mut self) -> Result<u64> {
        words(&self.run()?).first().copied().ok_or(DriverError::Gone)
    }

    /// Calls a function that gives a word through the argument at `index`, which is left out here.
    pub fn ask_at(&mut self, function: &str, index: usize, arguments: &[u64]) -> Result<u64> {
        let answer = self.put_words(&[0]);
        self.queue(function, &[&arguments[..index], &[answer], &arguments[index..]].concat());
        self.queue_read(answer, 8);
        self.run_for_word()
    }

    /// Calls a function that gives a word through its first argument.
    pub fn ask(&mut self, function: &str, arguments: &[u64]) -> Result<u64> {
        self.ask_at(function, 0, arguments)
    }

    /// Makes the program's call with these arguments, and keeps its result.
    pub fn pass_with(&mut self, arguments: Vec<u64>) -> Result {
        self.order(Order::Pass(arguments));
        self.run_as_call()
    }

    /// Sends the queue in place of the program's call, which then returns its result.
    pub fn run_as_call(&mut self) -> Result {
        let result = self.run().map(drop);
        self.result = Some(if let Err(DriverError::Code(code)) = result { code } else { 0 });
        result
    }

    pub fn pass(&mut self) -> Result {
        self.pass_with(self.call.arguments.clone())
    }

    pub fn caller(&mut self, is_whole: bool) -> Result<Caller> {
        if let Some(caller) = self.call.caller.take() {
            return Ok(caller);
        }
        self.order(Order::Stack(is_whole));
        orders::decode(&self.run()?).ok_or(DriverError::Gone)
    }

    fn read_chunks(
        &mut self,
        size: u64,
        mut queue: impl FnMut(&mut Self, u64, u64),
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for offset in (0..size).step_by(CHUNK_BYTES as usize) {
            queue(self, offset, CHUNK_BYTES.min(size - offset));
            bytes.extend_from_slice(&self.run()?);
        }
        Ok(bytes)
    }

    /// Reads the host's memory.
    pub fn read(&mut self, address: u64, size: u64) -> Result<Vec<u8>> {
        self.read_chunks(size, |driver, offset, size| driver.queue_read(address + offset, size))
    }

    pub fn read_word(&mut self, address: u64) -> Result<u64> {
        self.queue_read(address, 8);
        self.run_for_word()
    }

    /// Reads a C string of the host's.
    pub fn read_text(&mut self, address: u64) -> Result<Vec<u8>> {
        const PAGE_BYTES: u64 = 4096;
        let mut text = Vec::new();
        loop {
            let start = address + text.len() as u64;
            let page = self.read(start, PAGE_BYTES - start % PAGE_BYTES)?;
            let end = page.iter().position(|byte| *byte == 0);
            text.extend_from_slice(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                return Ok(text);
            }
        }
    }

    /// Reads the GPU's memory, after the work in a stream.
    pub fn download(&mut self, address: u64, size: u64, stream: u64) -> Result<Vec<u8>> {
        self.read_chunks(size, |driver, offset, size| {
            driver.queue_download(address + offset, size, stream)
        })
    }

    /// Returns whether the work of a stream goes into a graph.
    pub fn is_capturing(&mut self, stream: u64) -> bool {
        self.call.is_capture_open
            && stream != LEGACY_STREAM
            && self.ask_at("cuStreamIsCapturing", 1, &[stream]) != Ok(0)
    }
}

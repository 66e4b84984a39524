//! This process's log, and all that the agent remembers. One lock guards them. Nothing calls the
//! driver or the loader while it holds that.

use crate::graphs::Graph;
use crate::hash::Map;
use crate::kernels::Kernels;
use crate::log::header::{HEADER_BYTES, SEAL_AT, Seal};
use crate::log::{Journal, Omission, Process, Record, Stack, Wire};
use crate::memory::Memory;
use crate::protocol::{FOLDER_VARIABLE, LOG_EXTENSION, SOURCES_EXTENSION};
use crate::stack::Trace;
use crate::stops::Requests;
use crate::system::SharedMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

/// The least room to spare when a full log is rewritten as its journal.
const ROOM_BYTES: usize = 4 << 20;
/// The room that is kept for the record which says that the log ends early.
const FINAL_RECORD_BYTES: usize = 1 << 10;
const MAX_COMMAND_CHARACTERS: usize = 200;

/// The log's writer, and all of the agent's state.
pub struct Recorder {
    path: PathBuf,
    /// The mapped log, or `None` once it cannot be written.
    map: Option<SharedMap>,
    /// Where the next record goes.
    end: usize,
    /// The length and checksum of the records so far.
    seal: Seal,
    encoded: Vec<u8>,
    omissions: Vec<Omission>,
    process: Process,
    pub clock: u64,
    /// The stacks that the log is sure to hold.
    stacks: Map<Trace, u64>,
    last_stack: u64,
    pub has_log_hook: bool,
    pub kernels: Kernels,
    /// The executable graphs, by handle.
    pub graphs: Map<usize, Graph>,
    pub requests: Requests,
    pub memory: Memory,
}

type Slot = OnceLock<Option<Mutex<Recorder>>>;

static CURRENT: AtomicPtr<Slot> = AtomicPtr::new(std::ptr::null_mut());

/// Drops the recorder after a fork, since some other thread of the parent may have held its lock.
pub fn reset() {
    CURRENT.store(Box::into_raw(Box::default()), Ordering::Release);
}

pub fn folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from)
}

/// Runs `work` with the recorder locked. Returns `None` if this process has no log.
pub fn with<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    if CURRENT.load(Ordering::Acquire).is_null() {
        // Another library's constructor has come before ours.
        reset();
    }
    // SAFETY: a slot is never freed.
    let slot = unsafe { &*CURRENT.load(Ordering::Acquire) };
    let recorder = slot.get_or_init(|| Recorder::new(&folder()?).map(Mutex::new)).as_ref()?;
    Some(work(&mut *recorder.lock().ok()?))
}

/// Logs a stack if it is new, and runs `work` with the recorder and the stack's number.
pub fn with_stack<T>(trace: Trace, work: impl FnOnce(&mut Recorder, u64) -> T) -> Option<T> {
    let mut work = Some(work);
    let known = with(|recorder| {
        recorder.make_room();
        let number = *recorder.stacks.get(&trace)?;
        Some(work.take()?(recorder, number))
    })?;
    known.or_else(|| {
        let frames = trace.frames();
        with(|recorder| {
            recorder.make_room();
            recorder.last_stack += 1;
            let number = recorder.last_stack;
            recorder.append(&Record::Stack(Stack { number, frames }));
            recorder.stacks.insert(trace, number);
            Some(work.take()?(recorder, number))
        })?
    })
}

pub fn log_from(trace: Trace, record: impl FnOnce(&mut Recorder, u64) -> Record) {
    with_stack(trace, |recorder, stack| {
        let record = record(recorder, stack);
        recorder.append(&record);
    });
}

impl Recorder {
    fn new(folder: &Path) -> Option<Self> {
        let command =
            String::from_utf8_lossy(&std::fs::read("/proc/self/cmdline").unwrap_or_default())
                .replace('\0', " ");
        let process = Process {
            pid: std::process::id(),
            command: command.trim().chars().take(MAX_COMMAND_CHARACTERS).collect(),
            has_no_caching: std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING")
                .is_some_and(|set| set != "0"),
            ..Process::default()
        };
        let mut this = Self {
            path: folder.join(format!("{}.{LOG_EXTENSION}", process.pid)),
            map: None,
            end: 0,
            seal: Seal::default(),
            encoded: Vec::new(),
            omissions: Vec::new(),
            process,
            clock: 0,
            stacks: Map::default(),
            last_stack: 0,
            has_log_hook: false,
            kernels: Kernels::default(),
            graphs: Map::default(),
            requests: Requests::open(folder),
            memory: Memory::default(),
        };
        let mut journal = Journal::default();
        journal.process = this.process.clone();
        this.replace(&journal.write(), 0).map(|()| this)
    }

    pub fn mark_new_sources(&self) {
        File::create(self.path.with_extension(SOURCES_EXTENSION)).ok();
    }

    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Puts a new file in the log's place. A reader finds the one or the other, whole.
    fn replace(&mut self, start: &[u8], room: usize) -> Option<()> {
        let size = 2 * start.len() + room + ROOM_BYTES;
        // The header has 32 bits for the length.
        u32::try_from(size).ok()?;
        let temporary = self.path.with_extension("new");
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&temporary);
        let map = SharedMap::new(&file.ok()?, size)?;
        // SAFETY: the map is larger, and new.
        unsafe { map.start.copy_from_nonoverlapping(start.as_ptr(), start.len()) };
        std::fs::rename(temporary, &self.path).ok()?;
        (self.map, self.end) = (Some(map), start.len());
        self.seal = Seal::default().extended(&start[HEADER_BYTES..]);
        Some(())
    }

    fn written(&self) -> Option<&[u8]> {
        // SAFETY: so much of the map has been written, and only by us.
        Some(unsafe { std::slice::from_raw_parts(self.map.as_ref()?.start, self.end) })
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.map.as_ref().is_none_or(|map| self.end + bytes + FINAL_RECORD_BYTES <= map.size)
    }

    /// Drops the past from a log that is nearly full. It drops unnamed stacks too, so it must not
    /// come between a stack and the records that name it.
    pub fn make_room(&mut self) {
        if !self.has_room(ROOM_BYTES / 4) {
            self.stacks.clear();
            let journal = self.written().and_then(|bytes| Journal::read(bytes).ok());
            journal
                .and_then(|journal| self.replace(&journal.write(), 0))
                .unwrap_or_else(|| self.give_up());
        }
    }

    /// Ends the log with a record which says that it is incomplete.
    pub fn give_up(&mut self) {
        self.encoded.clear();
        Record::Process(Process { is_incomplete: true, ..self.process.clone() })
            .put(&mut self.encoded);
        self.commit();
        self.map = None;
    }

    pub fn has_omission(&self, omission: Omission) -> bool {
        self.omissions.contains(&omission)
    }

    /// Logs an omission, the first time that it comes.
    pub fn note_omission(&mut self, omission: Omission) {
        if !self.has_omission(omission) {
            self.omissions.push(omission);
            self.append_alone(&Record::Omission(omission));
        }
    }

    /// Appends a record that names no stack, and so may compact the log first.
    pub fn append_alone(&mut self, record: &Record) {
        self.make_room();
        self.append(record);
    }

    pub fn append(&mut self, record: &Record) {
        self.encoded.clear();
        record.put(&mut self.encoded);
        if !self.has_room(self.encoded.len()) {
            let so_far = self.written().unwrap_or_default().to_vec();
            if self.replace(&so_far, self.encoded.len()).is_none() {
                return self.give_up();
            }
        }
        self.commit();
    }

    fn commit(&mut self) {
        let Some(map) = self.map.as_ref().filter(|map| self.end + self.encoded.len() <= map.size)
        else {
            return;
        };
        // SAFETY: it fits, and the seal is an aligned word of the header.
        unsafe {
            map.start
                .add(self.end)
                .copy_from_nonoverlapping(self.encoded.as_ptr(), self.encoded.len());
            self.end += self.encoded.len();
            self.seal = self.seal.extended(&self.encoded);
            let seal = AtomicU64::from_ptr(map.start.add(SEAL_AT).cast());
            seal.store(self.seal.word().to_le(), Ordering::Release);
        }
    }
}

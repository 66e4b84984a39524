//! The program's own terminal. Without one, its output would land in the middle of MI records.

use crate::{Context, Event, Listener};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios;
use nix::sys::termios::{LocalFlags, OutputFlags, SetArg};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpdbg_report::{Error, Result};

const POLL_MILLISECONDS: u8 = 30;
const END_OF_FILE: u8 = 4;

/// What the user types for the program. It waits here until the program's terminal takes it.
#[derive(Debug, Clone, Default)]
pub struct ProgramInput {
    queue: Arc<Mutex<VecDeque<u8>>>,
    is_closed: Arc<AtomicBool>,
}

impl ProgramInput {
    pub fn send(&self, bytes: &[u8]) {
        self.queue().extend(bytes);
    }

    /// Ends the input, for this run of the program and for all later ones.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    /// Passes on what the user has typed at our own terminal, waiting at most `patience` for it.
    pub fn take_from_terminal(&self, patience: std::time::Duration) {
        let (stdin, mut buffer) = (std::io::stdin(), [0; 4096]);
        let patience = u16::try_from(patience.as_millis()).unwrap_or(u16::MAX);
        if poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], patience) == Ok(1) {
            match nix::unistd::read(&stdin, &mut buffer) {
                Ok(0) => self.send(&[END_OF_FILE]),
                Ok(count) => self.send(&buffer[..count]),
                Err(_) => {}
            }
        }
    }

    /// Returns how many bytes the program has not taken yet.
    pub fn backlog(&self) -> usize {
        self.queue().len()
    }

    fn queue(&self) -> MutexGuard<'_, VecDeque<u8>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A terminal whose output comes as events, and which takes the user's input.
pub struct Terminal {
    pub path: PathBuf,
    pump: Arc<Pump>,
    /// The program's end, held open so that the master sees no hang-up between runs.
    _slave: OwnedFd,
}

struct Pump {
    master: File,
    /// Where output goes. It is locked while pumping, so that output keeps its order.
    listener: Mutex<Listener>,
    input: ProgramInput,
    /// Until a program runs in it, a terminal may be replaced, and would take the input with it.
    has_program: AtomicBool,
    has_ended_input: AtomicBool,
}

impl Terminal {
    pub fn open(context: &Context) -> Result<Self> {
        let open = || -> nix::Result<_> {
            let pty = nix::pty::openpty(None, None)?;
            let mut modes = termios::tcgetattr(&pty.slave)?;
            modes.local_flags.remove(LocalFlags::ECHO | LocalFlags::ISIG);
            modes.output_flags.remove(OutputFlags::OPOST);
            termios::tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
            fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            for end in [&pty.master, &pty.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            }
            Ok((nix::unistd::ttyname(&pty.slave)?, pty))
        };
        let (path, pty) =
            open().map_err(|errno| Error::file("open", "a terminal")(errno.into()))?;
        let listener = Mutex::new(context.listener.clone());
        let (master, input) = (pty.master.into(), context.input.clone());
        let (has_program, has_ended_input) = Default::default();
        let pump = Arc::new(Pump { master, listener, input, has_program, has_ended_input });
        let weak = Arc::downgrade(&pump);
        std::thread::spawn(move || {
            while let Some(pump) = weak.upgrade() {
                poll(&mut [PollFd::new(pump.master.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS)
                    .ok();
                pump.pump();
            }
        });
        Ok(Self { path, pump, _slave: pty.slave })
    }

    /// Starts to pass on the user's input, since the program is about to run.
    pub fn connect_input(&self) {
        self.pump.has_program.store(true, Ordering::SeqCst);
    }

    /// Drops what is written during `work`. While the program is stopped, that is the driver's talk.
    pub(crate) fn muted<T>(&self, work: impl FnOnce() -> T) -> T {
        self.flush();
        let listener = || self.pump.listener.lock().unwrap_or_else(PoisonError::into_inner);
        let swap = |new| std::mem::replace(&mut *listener(), new);
        let (listener, result) = (swap(Arc::new(drop)), work());
        self.flush();
        swap(listener);
        result
    }

    /// Delivers what the program has written so far.
    pub fn flush(&self) {
        self.pump.pump();
    }
}

impl Pump {
    fn pump(&self) {
        let listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [0; 16 * 1024];
        while let Ok(count @ 1..) = (&self.master).read(&mut buffer) {
            listener(Event::Output(buffer[..count].to_vec()));
        }
        if !self.has_program.load(Ordering::SeqCst) {
            return;
        }
        let mut queue = self.input.queue();
        if self.input.is_closed.load(Ordering::SeqCst)
            && !self.has_ended_input.swap(true, Ordering::SeqCst)
        {
            // The first sign ends an unfinished line, and the second the input.
            queue.extend([END_OF_FILE; 2]);
        }
        while let Ok(count @ 1..) = (&self.master).write(queue.as_slices().0) {
            queue.drain(..count);
        }
    }
}

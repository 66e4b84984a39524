//! What all parts of a session share: its options, its sources, and the way to its front end.

use crate::{ProgramInput, Sources};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use warpdbg_report::{Error, Message, Report, Result};
use warpdbg_system::files;

/// The settings of a session, from the command line or a launch configuration.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub cuda_gdb: Option<PathBuf>,
    pub source_folders: Vec<PathBuf>,
    /// Read a dump through cuda-gdb, and not directly.
    pub via_cuda_gdb: bool,
    /// The host program that a dump came from. It has the names of kernel arguments.
    pub executable: Option<PathBuf>,
    /// A `-G` build, or the source of one, from which reruns take their variables.
    pub twin: Option<PathBuf>,
    /// Run kernels in the interpreter, even if there is a GPU.
    pub on_cpu: bool,
    /// The session only checks its program. On a GPU it then starts no debugger, gives the program our
    /// own input, and keeps the launches with findings as captures.
    pub only_checks: bool,
    /// Do not preload the agent.
    pub no_agent: bool,
    /// Evaluate all conditions and traces on the host.
    pub no_guards: bool,
    /// When to stop a program that is still running.
    pub deadline: Option<Instant>,
    /// Keep all 32 lanes at every stop, and not only when there is time to spare.
    pub full_history: bool,
}

impl Options {
    /// Lists the files that these options name as inputs, so that no output replaces one.
    pub fn note_inputs(&self) {
        [&self.executable, &self.cuda_gdb, &self.twin]
            .into_iter()
            .flatten()
            .for_each(files::note_input);
    }
}

/// What a session shares with each of its targets, and with all layers above them.
pub struct Context {
    pub options: Options,
    pub sources: Arc<Sources>,
    pub interrupt: Interrupt,
    pub input: ProgramInput,
    pub(crate) listener: Listener,
    /// The warnings that have been given, of those that are given only once.
    warned: RefCell<HashSet<String>>,
    is_quiet: Cell<bool>,
}

impl Context {
    pub fn new(options: Options, listener: Listener, interrupt: Interrupt) -> Rc<Self> {
        let sources = Sources::new(options.source_folders.clone());
        let (input, warned, is_quiet) = Default::default();
        Rc::new(Self { options, sources, interrupt, input, listener, warned, is_quiet })
    }

    /// Turns reports off or on, and returns the earlier setting. They are off while a command moves
    /// the program for its own ends.
    pub fn set_quiet(&self, is_quiet: bool) -> bool {
        self.is_quiet.replace(is_quiet)
    }

    pub fn notify(&self, event: Event) {
        (self.listener)(event);
    }

    /// Tells the front end what a long wait is waiting for.
    pub fn progress(&self, text: impl Into<String>) {
        self.notify(Event::Progress(text.into()));
    }

    pub fn report(&self, report: Report) {
        if !self.is_quiet.get() {
            self.notify(Event::Report(Box::new(report)));
        }
    }

    /// Tells a user who has not asked for it that kernels run on the CPU, once.
    pub fn say_on_cpu(&self) {
        const NOTE: &str = "this machine has no NVIDIA GPU, so the program's kernels run on the CPU. On a GPU, a race can end differently, and approximate floats can have other last bits";
        if !self.options.on_cpu && self.warned.borrow_mut().insert(NOTE.to_owned()) {
            self.notify(Event::Report(Report::warning(NOTE).into()));
        }
    }

    pub fn warn(&self, message: impl Into<Message>) {
        self.report(Report::warning(message));
    }

    pub fn warn_once(&self, message: String) {
        if !self.is_quiet.get() && self.warned.borrow_mut().insert(message.clone()) {
            self.warn(message);
        }
    }
}

/// What a session tells its front end, also while a command is running.
#[derive(Debug, Clone)]
pub enum Event {
    Report(Box<Report>),
    /// What the program wrote to its terminal.
    Output(Vec<u8>),
    /// The program has been resumed.
    Running,
    /// What a long wait is waiting for.
    Progress(String),
}

/// Receives events, from any thread.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// Stops a running program, or cancels long work. It is safe to raise in a signal handler.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Lowers the flag, and returns whether it was raised.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        if self.take() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// What a front end is told by signals.
#[derive(Debug, Clone, Default)]
pub struct Signals {
    pub interrupt: Interrupt,
    /// Raised, along with `interrupt`, when warpdbg is to clean up and leave.
    pub shutdown: Interrupt,
}

impl Signals {
    pub fn shut_down(&self) {
        self.shutdown.raise();
        self.interrupt.raise();
    }
}

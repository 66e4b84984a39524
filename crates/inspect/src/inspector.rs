//! A view of one target, as it stands now or stood at an earlier stop.

use crate::ArgumentNames;
use crate::disassembly::Listing;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{Grid, LaunchDescription, Pc};
use warpdbg_report::{Error, Result, WrongState};
use warpdbg_target::{Context, Fault, Focus, History, Host, Log, Machine, Process, Target};

type Descriptions = HashMap<(Grid, Pc), Option<Arc<LaunchDescription>>>;

/// What is costly to read or work out, and is kept from one [`Inspector`] to the next.
pub struct Caches {
    pub argument_names: ArgumentNames,
    /// The disassembly of each function's code, since nvdisasm takes half a second to start.
    pub(crate) listings: RefCell<HashMap<Vec<u8>, Listing>>,
    /// What a framework has said of each launch at this stop, by its grid and its kernel's address.
    pub(crate) descriptions: RefCell<Descriptions>,
}

impl Caches {
    pub fn new(context: &Context) -> Self {
        let executable = context.options.executable.clone();
        let argument_names = ArgumentNames::new(context.sources.clone(), executable);
        Self { argument_names, listings: RefCell::default(), descriptions: RefCell::default() }
    }

    /// Forgets the launches so far, since another run numbers its grids anew.
    pub fn forget_launches(&self) {
        self.descriptions.take();
    }
}

/// Answers questions about the threads, frames and values of one target.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub context: &'a Rc<Context>,
    pub caches: &'a Caches,
    pub target: &'a dyn Target,
    pub history: &'a History,
    /// The fault at which the target has stopped.
    pub fault: Option<&'a Fault>,
    pub focus: Option<Focus>,
    /// The level of the selected frame.
    pub frame: usize,
}

impl<'a> Inspector<'a> {
    /// Returns whether an earlier stop or a recording is shown, and not the present.
    pub fn is_past(&self) -> bool {
        self.history.shown().is_some()
    }

    /// Returns the state that is shown: that of an earlier stop, or else the present.
    pub fn machine(&self) -> Result<&'a dyn Machine> {
        match self.history.shown() {
            Some(snapshot) => Ok(snapshot),
            None => self.target.machine().ok_or(WrongState::NotRunning.into()),
        }
    }

    /// Returns the process, if it can be moved and changed now.
    pub fn process(&self) -> Result<&'a dyn Process> {
        match self.target.process() {
            _ if self.target.is_frozen() => Err(WrongState::Dump.into()),
            _ if self.is_past() => Err(WrongState::Past.into()),
            Some(process) if process.is_running() => Ok(process),
            _ => Err(WrongState::NotRunning.into()),
        }
    }

    /// Returns the host, whether or not its program is running.
    pub fn host(&self) -> Result<&'a dyn Host> {
        self.target.host().ok_or_else(|| match self.target.interpreter() {
            Some(_) => Error::no_such("host program or cuda-gdb", "for a kernel on the CPU"),
            None => Error::NoGdb,
        })
    }

    /// Returns the host of a program that is running, and is shown as it is now.
    pub fn live_host(&self) -> Result<&'a dyn Host> {
        self.process().and_then(|_| self.host())
    }

    /// Returns the agent's log, if there is one and it can be read.
    pub fn log(&self) -> Option<Rc<Log>> {
        self.target.log().or_log("the agent's log is left out")?
    }
}

/// Drops an error, and leaves a trace of it in the debug log.
pub trait OrLog<T> {
    /// Returns the value, or else logs the error with what follows from it.
    fn or_log(self, consequence: &str) -> Option<T>;
}

impl<T, E: std::fmt::Display> OrLog<T> for std::result::Result<T, E> {
    fn or_log(self, consequence: &str) -> Option<T> {
        self.inspect_err(|error| tracing::debug!(%error, "{consequence}")).ok()
    }
}

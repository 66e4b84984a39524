//! One thing that is debugged, with all the state that belongs to it alone.

use crate::breakpoints::Unvisited;
use crate::sites::Sites;
use crate::watchpoints::Watchpoint;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;
use warpdbg_cuda::ThreadId;
use warpdbg_report::{Exit, Stop};
use warpdbg_target::{Binding, Fault, Focus, History, LaunchId, Target};

/// A target, with its run, its earlier stops, its focus and its sites of the user's breakpoints.
pub struct Inferior {
    pub target: Rc<dyn Target>,
    pub kind: InferiorKind,
    pub run: RunState,
    pub(crate) history: History,
    pub focus: Option<Focus>,
    /// The level of the selected frame.
    pub(crate) frame: usize,
    pub(crate) sites: Sites,
    /// Only an interpreter can have any.
    pub(crate) watchpoints: Vec<Watchpoint>,
    /// For a launch of a program on the CPU, its id there.
    pub(crate) launch_id: Option<LaunchId>,
    /// For a program on the CPU, the launches that were selected when they gave way.
    pub(crate) parked_launches: HashMap<LaunchId, Inferior>,
}

/// How an inferior relates to what the user has named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InferiorKind {
    /// The debuggee itself.
    Main,
    /// A child process that uses the GPU. Its parent runs on, unwatched, until it ends.
    Child,
    /// A launch of its parent's, which runs again on the CPU while the GPU waits.
    Rerun,
    /// A launch that a program on the CPU waits for.
    Launch,
}

impl Inferior {
    pub(crate) fn new(target: Rc<dyn Target>, kind: InferiorKind) -> Self {
        let (run, history, sites, watchpoints, launch_id, parked_launches) = Default::default();
        Self {
            target,
            kind,
            run,
            history,
            focus: None,
            frame: 0,
            sites,
            watchpoints,
            launch_id,
            parked_launches,
        }
    }

    /// Returns where the user's breakpoint of this number lies in this inferior.
    pub(crate) fn binding(&self, number: u32) -> Binding {
        let inserted = self.target.process().zip(self.sites.id(number));
        inserted.map(|(process, id)| process.binding(id)).unwrap_or_default()
    }
}

/// What run control knows of the current run.
#[derive(Default)]
pub struct RunState {
    /// Why the program last stopped; `None` before it runs and after it ends.
    pub stop: Option<Stop>,
    pub fault: Option<Fault>,
    pub exit: Option<Exit>,
    /// The run only looks for a failure, so its CUDA calls are watched and its children dumped.
    pub seeks_failure: bool,
    /// How often a breakpoint has halted the program without a hit, and when it last did.
    pub passed_halts: Option<(u64, Instant)>,
    /// The threads besides the one in focus that have met a condition at this stop.
    pub(crate) other_hits: std::collections::VecDeque<ThreadId>,
    /// The thread that a breakpoint has stopped at its first visit, until the program moves.
    pub first_visitor: Option<ThreadId>,
    /// The threads that have yet to leave their kernel's entry, if a breakpoint has stopped them there.
    pub(crate) at_entry: Option<Unvisited>,
    /// The program has been started, so another run needs it loaded again.
    pub(crate) has_started: bool,
    /// The host has stopped while a kernel was not known to have finished.
    pub(crate) may_have_lost_fault: bool,
    /// The present move is a step of the host, which gdb would give up at a stop for guards.
    pub(crate) is_stepping_host: bool,
    /// The child that is followed. Its parent must not stop in the agent, since nobody would resume it.
    pub(crate) followed_child: Option<u32>,
    pub(crate) last_move: Option<Move>,
}

/// How the program has last moved, for whoever runs the commands of breakpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Resumed,
    /// Stopped at the breakpoint with this number.
    Hit(u32),
}

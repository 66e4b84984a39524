//! The back end for a program on the CPU. gdb has its host, and our own CUDA runtime serves its calls.

mod holding;
mod launches;
mod process;

use crate::agent::{Symbols, preload};
use crate::gdb::{Gdb, Subject};
use crate::{
    BreakpointId, Context, Halt, Host, KernelCode, Launch, Location, Log, Machine, Modules,
};
use crate::{Process, ResumeMode, Simulator, Target};
use holding::StoppedChild;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use warpdbg_agent::log::{Frame, Journal};
use warpdbg_interp::Timeline;
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_runtime::{Device, Kernel, LaunchId, Pause, Server};
use warpdbg_system::files;

/// The toolkit's files and the compiler's own, which `step` passes on its way into a kernel.
const SKIPPED_FILES: [&str; 5] =
    ["vector_types.h", "cuda_runtime.h", "*.cudafe1.stub.c", "crt/*.h", "crt/*.hpp"];

/// A process, and the revision of its journal that a log was made from.
type LogVersion = (u32, u64);

/// A kernel that the program has launched.
struct KnownKernel {
    /// The runtime's kernel, which is kept so that no other can take its address.
    _kernel: Rc<Kernel>,
    code: KernelCode,
    /// Whether it has any of the present breakpoints, once that has been worked out.
    has_breakpoint: Option<bool>,
}

/// A program whose kernels run in the interpreter.
pub(crate) struct Simulation {
    gdb: Gdb,
    server: Rc<RefCell<Server>>,
    context: Rc<Context>,
    symbols: Rc<Symbols>,
    kernels: RefCell<HashMap<*const Kernel, KnownKernel>>,
    /// The log of the latest process.
    log: RefCell<Option<(LogVersion, Rc<Log>)>>,
    breakpoints: RefCell<BTreeMap<BreakpointId, Location>>,
    awaited_launches: RefCell<Vec<u64>>,
    stops_at_launches: Cell<bool>,
    /// Why the server has paused, until the halt is reported.
    pause: Cell<Option<Pause>>,
    /// Whether that pause is for a turn that has not begun, since the host must be stopped first.
    must_hold_host: Cell<bool>,
    /// The launches that ran by themselves until they gave way, faulted or were interrupted.
    unfinished: RefCell<HashMap<LaunchId, Timeline>>,
    stopped_child: RefCell<Option<StoppedChild>>,
    host: Cell<HostState>,
    /// The move that the user has last asked of the host.
    mode: Cell<ResumeMode>,
    /// The line of a call that a step is returning to, and must then leave.
    returning_to: Cell<Option<u32>>,
    /// A halt of another thread's, which came while the host was being stopped.
    postponed: Cell<Option<Halt>>,
    /// Whether our signal for that stop may still be on its way.
    is_interrupt_pending: Cell<bool>,
    /// gdb's number for the thread of the last halt that the user could have seen.
    stepped_thread: Cell<u32>,
    _folder: tempfile::TempDir,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum HostState {
    Halted,
    Running,
    /// We have stopped the host while the thread with this number of gdb's was calling the runtime.
    InCall(u32),
    /// We have stopped the host for a launch's turn, wherever its threads were.
    Held,
}

impl Simulation {
    /// Loads a program under gdb. It does not run yet.
    pub fn load(launch: &Launch, context: &Rc<Context>) -> Result<Self> {
        let refuse =
            |why| Error::bad_file(&launch.program, FileProblem::NeedsGpu(format!("{why}")));
        warpdbg_runtime::require_runnable(&launch.program).map_err(refuse)?;
        let (folder, symbols) = (files::private_folder()?, Rc::<Symbols>::default());
        let known = symbols.clone();
        let name_caller = move |frames: &[Frame]| {
            let mut journal = Journal::default();
            journal.stacks.insert(0, frames.to_vec());
            Log::new(journal, known.clone()).caller(0).location()
        };
        let server = Server::start(folder.path(), Rc::new(name_caller))?;
        let (mut launch, (stub, variable)) = (launch.clone(), server.environment());
        preload(&mut launch, &stub, variable);
        let server = Rc::new(RefCell::new(server));
        let gdb = Gdb::start(&Subject::Host(&launch, server.clone()), None, context)?;
        // Unless it has looked up a symbol before the start, cuda-gdb 13.2 finds no libraries in a
        // program without debug information, and so no frames. It does not matter if there is none.
        gdb.console("info address main").ok();
        for pattern in SKIPPED_FILES {
            gdb.console(&format!("skip -gfile {pattern}"))?;
        }
        Ok(Self {
            gdb,
            server,
            context: context.clone(),
            symbols,
            kernels: RefCell::default(),
            log: RefCell::default(),
            breakpoints: RefCell::default(),
            awaited_launches: RefCell::default(),
            stops_at_launches: Cell::default(),
            pause: Cell::default(),
            must_hold_host: Cell::default(),
            unfinished: RefCell::default(),
            stopped_child: RefCell::default(),
            host: HostState::Halted.into(),
            mode: ResumeMode::Run.into(),
            returning_to: Cell::default(),
            postponed: Cell::default(),
            is_interrupt_pending: Cell::default(),
            stepped_thread: 1.into(),
            _folder: folder,
        })
    }

    fn log_of(&self, device: &Device) -> Rc<Log> {
        let (key, mut cached) =
            ((device.journal.process.pid, device.revision()), self.log.borrow_mut());
        cached.take_if(|(known, _)| *known != key);
        let make = || (key, Log::new(device.journal.clone(), self.symbols.clone()).into());
        cached.get_or_insert_with(make).1.clone()
    }
}

impl Target for Simulation {
    fn machine(&self) -> Option<&dyn Machine> {
        self.is_running().then_some(self)
    }

    fn modules(&self) -> Modules {
        Modules(self.kernels.borrow().values().map(|known| known.code.image.clone()).collect())
    }

    fn process(&self) -> Option<&dyn Process> {
        Some(self)
    }

    fn host(&self) -> Option<&dyn Host> {
        Some(&self.gdb)
    }

    fn simulator(&self) -> Option<&dyn Simulator> {
        Some(self)
    }

    fn log(&self) -> Result<Option<Rc<Log>>> {
        Ok(self.server.borrow().latest_device().map(|device| self.log_of(device)))
    }
}

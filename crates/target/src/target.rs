//! Opens a target, and says what it can do.

use crate::cpu::Cpu;
use crate::dump::Dump;
use crate::gdb::{Gdb, Subject};
use crate::simulation::Simulation;
use crate::{Agent, Context, Fault, Guards, Host, Interpreter, KernelCode, KernelLaunch, Launch};
use crate::{Log, Machine, Modules, Process, Program, Simulator};
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use warpdbg_cuda::Grid;
use warpdbg_interp::State;
use warpdbg_report::{Error, Result};
use warpdbg_system::files;

/// Something that is debugged. Each capability is absent unless a back end provides it.
pub trait Target {
    /// Returns the present state of the GPU, if there is one.
    fn machine(&self) -> Option<&dyn Machine> {
        None
    }

    /// Returns the modules that are loaded.
    fn modules(&self) -> Modules {
        Modules::default()
    }

    /// Returns the fault that the target stands at, for one that we did not run into it.
    fn fault(&self) -> Result<Option<Fault>> {
        Ok(None)
    }

    /// Returns what takes breakpoints and is resumed, whether or not it is running.
    fn process(&self) -> Option<&dyn Process> {
        None
    }

    /// Returns the process on a real GPU, with its input, its launches and its children.
    fn program(&self) -> Option<&dyn Program> {
        None
    }

    /// Returns what stands in for the GPU, in a program on the CPU and in each of its launches.
    fn simulator(&self) -> Option<&dyn Simulator> {
        None
    }

    /// Returns the interpreter, which can go back to any moment of its launch.
    fn interpreter(&self) -> Option<&dyn Interpreter> {
        None
    }

    /// Returns the threads, frames and values of host code.
    fn host(&self) -> Option<&dyn Host> {
        None
    }

    /// Returns what tests conditions on the GPU, without a halt.
    fn guards(&self) -> Option<&dyn Guards> {
        None
    }

    /// Returns the agent that is preloaded into the program, while the program itself is debugged.
    fn agent(&self) -> Option<&Agent> {
        None
    }

    /// Returns the program's launches, allocations and failed calls, if an agent has logged them.
    fn log(&self) -> Result<Option<Rc<Log>>> {
        Ok(None)
    }
}

impl dyn Target + '_ {
    /// Returns whether the target has a log, or will have one once its program uses CUDA.
    pub fn logs_launches(&self) -> bool {
        self.agent().is_some() || self.simulator().is_some()
    }

    /// Returns whether the target holds one moment, which can be neither moved nor changed.
    pub fn is_frozen(&self) -> bool {
        self.process().is_none() && self.machine().is_some()
    }
}

/// A target with no present: a recording, or a program that could not be loaded.
pub struct NoTarget;

impl Target for NoTarget {}

/// Loads a program for the CPU, or else under cuda-gdb with a new agent. It does not run yet.
pub fn load_program(launch: &Launch, context: &Rc<Context>) -> Result<Rc<dyn Target>> {
    if launch.runs_on_cpu(&context.options) {
        return Ok(Rc::new(Simulation::load(launch, context)?));
    } else if context.options.only_checks {
        return Ok(Rc::new(NoTarget));
    }
    let agent = Agent::install(launch, &context.options, |why| context.warn_once(why))?;
    let mut launch = launch.clone();
    agent.iter().for_each(|agent| agent.add_to(&mut launch));
    Ok(Rc::new(Gdb::start(&Subject::Program(&launch), agent.map(Rc::new), context)?))
}

/// Attaches cuda-gdb to a running process.
pub fn attach(pid: u32, context: &Rc<Context>) -> Result<Rc<dyn Target>> {
    Ok(Rc::new(Gdb::start(&Subject::Process(pid), None, context)?))
}

/// Opens a GPU core dump, which may be compressed.
pub fn open_dump(path: &Path, context: &Rc<Context>) -> Result<Rc<dyn Target>> {
    let bytes = files::unpacked(files::map(path)?).map_err(Error::file("unpack", path))?;
    // cuda-gdb takes the name unquoted, and reads no compressed file.
    let copy = || {
        let mut copy = tempfile::Builder::new().prefix("warpdbg-").tempfile()?;
        copy.write_all((*bytes).as_ref()).map(|()| copy)
    };
    let copy = context.options.via_cuda_gdb.then(copy).transpose();
    let copy = copy.map_err(Error::file("copy", path))?;
    // Even for cuda-gdb our reader goes first, since it gives the better message for a damaged file.
    let dump = Dump::from_bytes(path, bytes, &context.sources.reader())?;
    if let Some(copy) = copy {
        return Ok(Rc::new(Gdb::start(&Subject::Dump(copy.path()), None, context)?.showing(dump)));
    }
    dump.modules().0.iter().for_each(|image| context.sources.check_against(image, None));
    Ok(Rc::new(dump))
}

/// Prepares one kernel for the interpreter. It does not run yet.
pub fn load_kernel(launch: KernelLaunch, context: &Rc<Context>) -> Result<Rc<dyn Target>> {
    Ok(Rc::new(Cpu::open(launch, context.clone())?))
}

/// Returns an interpreter that stands at `state`, the beginning of a launch.
pub fn interpret(
    code: &KernelCode,
    state: State,
    grid: Grid,
    context: &Rc<Context>,
) -> Rc<dyn Interpreter> {
    Rc::new(Cpu::new(code, state, grid, context.clone()))
}

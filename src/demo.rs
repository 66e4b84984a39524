//! `warpdbg demo`

use crate::cli::Demo;
use crate::failure::{Failure, Status};
use crate::{interact, signals};
use std::path::Path;
use std::sync::Arc;
use warpdbg_debugger::command::Command;
use warpdbg_debugger::target::Context;
use warpdbg_debugger::{Debuggee, Error, Options, Session, files, tools};
use warpdbg_kernels::{Argument, DEMO_PTX, DEMO_RECORDING, DEMO_SOURCE, Geometry, Request, Run};
use warpdbg_tui::Start;

const START_MARK: &str = "The demo starts here.";
const GUIDE: &str = "Step with n and watch `peak`: unassigned, live, spilled, dead. N goes back.";
const CPU_GUIDE: &str =
    "Step with n and watch `peak` get its value. N goes back, and f picks any thread.";

/// Returns the demo's kernel, and the command that stops it at the start.
fn launch(options: &Options, folder: &Path, on_cpu: bool) -> Result<(Debuggee, String), Failure> {
    if !on_cpu {
        warpdbg_kernels::gpu()?;
        tools::cuda_gdb(options.cuda_gdb.as_deref())?;
    }
    let write = |name, text: &str| {
        let path = folder.join(name);
        std::fs::write(&path, text).map_err(Error::file("write", &path)).map(|()| path)
    };
    let mut source = write("demo.cu", DEMO_SOURCE)?;
    if on_cpu {
        source = write("demo.ptx", DEMO_PTX)?;
    }
    let request = Request {
        source,
        kernel: "score".to_owned(),
        arguments: vec![Argument::Count(256), Argument::Zeros(128)],
        options: Vec::from_iter((!on_cpu).then(|| "-maxrregcount=24".to_owned())),
    };
    let mut run =
        Run::new(request, Geometry { grid: [4, 1, 1], block: [32, 1, 1], shared_bytes: 0 });
    run.on_cpu = on_cpu;
    let line = DEMO_SOURCE.lines().take_while(|line| !line.contains(START_MARK)).count() + 1;
    let context = Context::new(options.clone(), Arc::new(drop), Default::default());
    Ok((run.prepare(folder, &context)?.target, format!("tbreak demo.cu:{line} block 1 thread 5")))
}

/// Returns a session that stands at the start of the demo's kernel.
pub fn stopped(options: Options, folder: &Path) -> Result<Session, Failure> {
    let (target, stop) = launch(&options, folder, false)?;
    let mut session =
        Session::open(target, options, Arc::new(drop), signals::watch(true).interrupt)?;
    [stop.as_str(), "run"]
        .into_iter()
        .try_for_each(|line| session.execute(&Command::parse(line)?))?;
    Ok(session)
}

pub fn run(arguments: &Demo, mut options: Options) -> Result<Status, Failure> {
    if let Some(path) = &arguments.record {
        let folder = files::private_folder()?;
        stopped(options, folder.path())?.control.record(path, usize::MAX)?;
        return Ok(Status::Success);
    }
    let folder = files::private_folder().ok().filter(|_| !arguments.recorded);
    let attempt = |on_cpu| folder.as_ref().map(|folder| launch(&options, folder.path(), on_cpu));
    let (launched, greeting, guide) = match attempt(false) {
        Some(Ok(live)) => {
            (Some(live), "This kernel is running live on your GPU.".to_owned(), GUIDE)
        }
        Some(Err(why)) => {
            let why = match why {
                Failure::Kernel(warpdbg_kernels::Error::NoGpu(_)) => {
                    "there is no GPU here".to_owned()
                }
                other => other.to_string(),
            };
            (
                attempt(true).transpose()?,
                format!("This kernel is running on the CPU, as {why}."),
                CPU_GUIDE,
            )
        }
        None => (None, "This is a recording from an H100.".to_owned(), GUIDE),
    };
    let (target, mut commands) = match launched {
        Some((target, stop)) => (target, vec![stop, "run".to_owned()]),
        None => (Debuggee::Bundled(DEMO_RECORDING), Vec::new()),
    };
    // Displayed, `peak` stays in sight when it dies and goes below the live variables.
    commands.extend(["display samples[me]", "display peak"].map(str::to_owned));
    options.source_folders.extend(folder.iter().map(|folder| folder.path().to_owned()));
    let start = Start {
        commands,
        greeting: Some(greeting),
        guide: Some(guide.to_owned()),
        ..Start::new(target, options)
    };
    interact(start, &arguments.interface)
}

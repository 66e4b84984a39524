//! `warpdbg demo`

use crate::cli::{Demo, Shape};
use crate::failure::{Failure, Status};
use crate::{interact, kernel, signals};
use std::path::Path;
use std::sync::Arc;
use warpdbg_debugger::command::Command;
use warpdbg_debugger::coordinates::Dim3;
use warpdbg_debugger::{Error, Options, Session, Target, files, tools};
use warpdbg_kernels::{Argument, DEMO_RECORDING, DEMO_SOURCE, Request};
use warpdbg_tui::Start;

const START_MARK: &str = "The demo starts here.";
const GUIDE: &str = "Step with n and watch `peak`: unassigned, live, spilled, dead. N goes back.";

/// The program that runs the demo's kernel, and the command that stops it at the start.
fn live(options: &Options, folder: &Path) -> Result<(Target, String), Failure> {
    warpdbg_kernels::gpu()?;
    tools::cuda_gdb(options.cuda_gdb.as_deref())?;
    let source = folder.join("demo.cu");
    std::fs::write(&source, DEMO_SOURCE).map_err(Error::file("write", &source))?;
    let request = Request {
        source,
        kernel: "score".to_owned(),
        arguments: vec![Argument::Count(256), Argument::Zeros(128)],
        options: vec!["-maxrregcount=24".to_owned()],
        toolkit: tools::toolkit(options.cuda_gdb.as_deref()),
    };
    let shape = Shape { grid: Dim3([4, 1, 1]), block: Dim3([32, 1, 1]), shared: 0 };
    let line = DEMO_SOURCE.lines().take_while(|line| !line.contains(START_MARK)).count() + 1;
    Ok((
        kernel::prepare(&request, shape, folder)?,
        format!("tbreak demo.cu:{line} block 1 thread 5"),
    ))
}

/// A session that stands at the start of the demo's kernel.
pub fn stopped(options: Options, folder: &Path) -> Result<Session, Failure> {
    let (target, stop) = live(&options, folder)?;
    let mut session =
        Session::open(target, options, Arc::new(drop), signals::watch(true).interrupt)?;
    [stop.as_str(), "run"]
        .into_iter()
        .try_for_each(|line| session.execute(&Command::parse(line)?))?;
    Ok(session)
}

pub fn run(arguments: &Demo, options: Options) -> Result<Status, Failure> {
    if let Some(path) = &arguments.record {
        let folder = files::private_folder()?;
        stopped(options, folder.path())?.record(path, usize::MAX)?;
        return Ok(Status::Success);
    }
    let folder = files::private_folder().ok().filter(|_| !arguments.recorded);
    let (target, mut commands, greeting) =
        match folder.as_ref().map(|folder| live(&options, folder.path())) {
            Some(Ok((target, stop))) => (
                target,
                vec![stop, "run".to_owned()],
                "This kernel is running live on your GPU.".to_owned(),
            ),
            unavailable => {
                let why = match unavailable {
                    Some(Err(Failure::Kernel(warpdbg_kernels::Error::NoGpu(_)))) => {
                        ", as there is no GPU here".to_owned()
                    }
                    Some(Err(other)) => format!(", as {other}"),
                    _ => String::new(),
                };
                (
                    Target::Bundled(DEMO_RECORDING),
                    Vec::new(),
                    format!("This is a recording from an H100{why}."),
                )
            }
        };
    commands.push("watch samples[me]".to_owned());
    let start = Start {
        commands,
        greeting: Some(greeting),
        guide: Some(GUIDE.to_owned()),
        ..Start::new(target, options)
    };
    interact(start, &arguments.interface)
}

//! `warpdbg kernel`

use crate::cli::{Interface, Kernel, KernelLaunch, Shape};
use crate::failure::{Failure, Status};
use crate::{batch, interact};
use std::path::Path;
use warpdbg_debugger::{Error, Launch, Options, Target, files, tools};
use warpdbg_kernels::{Argument, Geometry, Request};
use warpdbg_tui::Start;

/// Compiles into `folder`, and gives the program that launches the result: ourselves.
pub fn prepare(request: &Request, shape: Shape, folder: &Path) -> Result<Target, Failure> {
    let symbol = warpdbg_kernels::prepare(request, folder)?;
    warpdbg_kernels::gpu()?;
    let program = std::env::current_exe().map_err(Error::file("find", "warpdbg itself"))?;
    let shape = [
        format!("--grid={}", shape.grid),
        format!("--block={}", shape.block),
        format!("--shared={}", shape.shared),
    ];
    let mut arguments = vec!["__launch".into(), folder.into(), symbol.into()];
    arguments.extend(shape.map(Into::into));
    Ok(Target::Program(Launch { program, arguments, ..Launch::default() }))
}

pub fn run(arguments: &Kernel, options: Options) -> Result<Status, Failure> {
    let request = Request {
        source: arguments.file.clone(),
        kernel: arguments.name.clone(),
        arguments: arguments.arguments.clone(),
        options: arguments.options.clone(),
        toolkit: tools::toolkit(options.cuda_gdb.as_deref()),
    };
    let folder = files::private_folder()?;
    let target = prepare(&request, arguments.shape, folder.path())?;
    let commands = vec!["tbreak launch".to_owned(), "run".to_owned()];
    let script = &arguments.script.commands;
    if script.files.is_empty() && script.commands.is_empty() {
        return interact(
            Start { commands, ..Start::new(target, options) },
            &Interface { plain: arguments.plain, ..Interface::default() },
        );
    }
    let arrays = request.arguments.iter().filter_map(|argument| match argument {
        Argument::Npy(path) => Some(path.as_path()),
        _ => None,
    });
    let inputs: Vec<_> = arrays.chain([request.source.as_path()]).collect();
    batch::run(&arguments.script, target, options, &commands, &inputs)
}

pub fn launch(KernelLaunch { folder, symbol, shape }: &KernelLaunch) -> Result<Status, Failure> {
    let geometry =
        Geometry { grid: shape.grid.0, block: shape.block.0, shared_bytes: shape.shared };
    warpdbg_kernels::launch(folder, symbol, geometry)?;
    Ok(Status::Success)
}

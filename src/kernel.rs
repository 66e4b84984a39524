//! `warpdbg kernel`

use crate::cli::{Interface, Kernel, KernelLaunch, Shape, sources_beside};
use crate::failure::{Failure, Status};
use crate::{batch, interact};
use warpdbg_debugger::{Options, files, tools};
use warpdbg_kernels::{Geometry, Prepared, Request, Run};
use warpdbg_tui::Start;

impl Shape {
    pub fn geometry(self) -> Geometry {
        Geometry { grid: self.grid.0, block: self.block.0, shared_bytes: self.shared }
    }
}

pub fn run(arguments: &Kernel, mut options: Options) -> Result<Status, Failure> {
    options.source_folders.push(sources_beside(&arguments.file));
    let request = Request {
        source: arguments.file.clone(),
        kernel: arguments.name.clone(),
        arguments: arguments.arguments.clone(),
        options: arguments.options.clone(),
        toolkit: tools::toolkit(options.cuda_gdb.as_deref()),
    };
    let mut run = Run::new(request, arguments.shape.geometry());
    (run.on_cpu, run.saves) = (arguments.cpu, arguments.saves.clone());
    let folder = files::private_folder()?;
    let Prepared { target, note, .. } = run.prepare(folder.path())?;
    let commands = vec!["tbreak launch".to_owned(), "run".to_owned()];
    let script = &arguments.script.commands;
    let has_script = !script.files.is_empty() || !script.commands.is_empty();
    if !has_script && (run.saves.is_empty() || arguments.plain) {
        return interact(
            Start { commands, greeting: note, ..Start::new(target, options) },
            &Interface { plain: arguments.plain, ..Interface::default() },
        );
    }
    if let Some(note) = note {
        eprintln!("{note}");
    }
    let first = if has_script { &commands[..] } else { &commands[1..] };
    batch::run(&arguments.script, target, options, first, &run.inputs())
}

pub fn launch(KernelLaunch { folder, symbol, shape }: &KernelLaunch) -> Result<Status, Failure> {
    warpdbg_kernels::launch(folder, symbol, shape.geometry())?;
    Ok(Status::Success)
}

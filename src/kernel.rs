//! `warpdbg kernel`

use crate::batch::Batch;
use crate::cli::{Interface, Kernel, KernelLaunch, Shape, sources_beside};
use crate::failure::{Failure, Status};
use crate::output::{Format, Output, aside};
use crate::{interact, signals};
use std::path::Path;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Context;
use warpdbg_debugger::{Options, files};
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
    };
    let mut run = Run::new(request, arguments.shape.geometry());
    (run.on_cpu, run.saves) = (options.on_cpu, arguments.saves.clone());
    run.symbols.clone_from(&arguments.symbols);
    let folder = files::private_folder()?;
    let commands = vec!["tbreak launch".to_owned(), "run".to_owned()];
    let script = &arguments.script.commands;
    let has_script = !script.files.is_empty() || !script.commands.is_empty();
    let is_interactive = !has_script && (run.saves.is_empty() || arguments.plain);
    let first = if has_script { &commands[..] } else { &commands[1..] };
    // All inputs must be listed before any output is checked against them.
    run.note_inputs();
    let batch = (!is_interactive).then(|| Batch::prepare(&arguments.script, first)).transpose()?;
    let Prepared { target, note, warnings } = {
        let progress = Output::open(Format::Text, None, None)?.listener(|_| false);
        let interrupt = signals::watch(!is_interactive).interrupt;
        run.prepare(folder.path(), &Context::new(options.clone(), progress, interrupt))?
    };
    let warnings = warnings.into_iter().map(Report::warning);
    let (status, output) = match batch {
        Some(batch) => {
            note.iter().for_each(|note| aside(&format!("{note}\n")));
            warnings.for_each(|warning| batch.output.report(&warning));
            (batch.run(target, options)?, batch.output)
        }
        None => {
            let warnings = warnings.collect();
            let start = Start { commands, greeting: note, warnings, ..Start::new(target, options) };
            let interface = Interface { plain: arguments.plain, ..Interface::default() };
            (interact(start, &interface)?, Output::open(Format::Text, None, None)?)
        }
    };
    let status = report_unsaved(folder.path(), status, &output)?;
    // An interactive session has written nothing here, and its terminal may be gone.
    if !is_interactive {
        output.finish()?;
    }
    Ok(status)
}

/// Reports each `--save` file that was not written, and returns the status that follows from that.
fn report_unsaved(folder: &Path, status: Status, output: &Output) -> Result<Status, Failure> {
    // The error that has ended the script says why.
    if matches!(status, Status::BadInput | Status::DebuggerFailed) {
        return Ok(status);
    }
    let unsaved =
        warpdbg_debugger::target::KernelLaunch::read(folder)?.unwrap_or_default().unsaved();
    for path in &unsaved {
        let advice = if status == Status::Failed { "" } else { "; `continue` runs it to its end" };
        let path = path.display();
        output.report(&Report::error(&format!(
            "{path} was not written, because the kernel did not end with a result{advice}"
        )));
    }
    Ok(if unsaved.is_empty() { status } else { Status::Failed })
}

pub fn launch(KernelLaunch { folder, symbol, shape }: &KernelLaunch) -> Result<Status, Failure> {
    warpdbg_kernels::launch(folder, symbol, shape.geometry())?;
    Ok(Status::Success)
}

pub fn outline() -> Result<Status, Failure> {
    let text = std::io::read_to_string(std::io::stdin());
    let text = text.map_err(warpdbg_debugger::Error::file("read", "standard input"))?;
    let output = Output::open(Format::Text, None, None)?;
    output.write(warpdbg_dap::outline(&text).to_string().as_bytes());
    output.finish()?;
    Ok(Status::Success)
}

//! Argument parsing and wiring.

// These macros panic when their stream is full or closed.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod batch;
mod capture;
mod check;
mod cli;
mod compare;
mod demo;
mod doctor;
mod explain;
mod failure;
mod kernel;
mod log;
mod output;
mod record;
mod signals;

use batch::Batch;
use clap::{CommandFactory, Parser};
use cli::{Cli, Subcommand};
use failure::{Failure, Status};
use output::{Format, Output};
use std::process::ExitCode;
use warpdbg_debugger::command::Script;
use warpdbg_debugger::files;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Sources;
use warpdbg_tui::Start;

fn main() -> ExitCode {
    let cli = Cli::parse();

    let format = cli.format();
    ExitCode::from(match dispatch(cli) {
        Ok(status) => status as u8,
        Err(failure) => {
            Output::standard(format).report(&Report::error(&failure));
            failure.status()
        }
    })
}

fn dispatch(cli: Cli) -> Result<Status, Failure> {
    log::install()?;
    let (options, format) = (cli.common.options(), cli.format());
    options.note_inputs();
    // The shell may have redirected it from a file.
    files::note_input("/dev/stdin");
    match cli.subcommand {
        None => interact(Start::new(cli.target.resolve()?, options), &cli.interface),
        Some(Subcommand::Batch(arguments)) => {
            let target = arguments.target.resolve()?;
            let batch = Batch::prepare(&arguments.script, &[])?;
            let status = batch.run(target, options)?;
            batch.output.finish()?;
            Ok(status)
        }
        Some(Subcommand::Explain(arguments)) => explain::run(&arguments, options, format),
        Some(Subcommand::Check(arguments)) => check::run(&arguments, options, format),
        Some(Subcommand::Ranges(arguments)) => {
            let sources = Sources::new(options.source_folders);
            let output = Output::standard(format);
            let charts = warpdbg_debugger::inspect::charts(
                &arguments.file,
                arguments.function.as_deref(),
                &sources,
            )?;
            charts.into_iter().for_each(|chart| output.report(&Report::Ranges(chart)));
            output.finish()?;
            Ok(Status::Success)
        }
        Some(Subcommand::Record(arguments)) => record::run(&arguments, options),
        Some(Subcommand::Capture(arguments)) => capture::run(&arguments, options),
        Some(Subcommand::Compare(arguments)) => compare::run(&arguments, &options, format),
        Some(Subcommand::Outline) => kernel::outline(),
        Some(Subcommand::Kernel(arguments)) => kernel::run(&arguments, options),
        Some(Subcommand::Demo(arguments)) => demo::run(&arguments, options),
        Some(Subcommand::Doctor) => doctor::run(&options),
        Some(Subcommand::Dap) => {
            warpdbg_dap::serve(std::io::stdin(), std::io::stdout(), options, &signals::watch(true));
            Ok(Status::Success)
        }
        Some(Subcommand::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "warpdbg", &mut script);
            let output = Output::standard(Format::Text);
            output.write(&script);
            output.finish()?;
            Ok(Status::Success)
        }
        Some(Subcommand::Launch(arguments)) => kernel::launch(&arguments),
    }
}

/// Runs the screen or, with `--plain` or without a terminal, the prompt.
fn interact(mut start: Start, interface: &cli::Interface) -> Result<Status, Failure> {
    start.commands.extend(interface.commands.iter().cloned());
    // Parsing lists the files that the commands read. A mistake is reported when its command runs.
    let mut script = Script::default();
    start.commands.iter().for_each(|line| drop(script.add_command(line)));
    drop(script.finish());
    let failed = warpdbg_tui::run(start, interface.plain, &signals::watch(false))?;
    Ok(Status::failed_if(failed))
}

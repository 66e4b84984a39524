//! `warpdbg record`

use crate::cli::{self, Record};
use crate::failure::{Failure, Status};
use crate::output::{Format, Output, file_name};
use crate::{batch, signals};
use warpdbg_debugger::control::BreakRequest;
use warpdbg_debugger::cuda::{Selection, Span};
use warpdbg_debugger::files::OutputFile;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Location;
use warpdbg_debugger::{Focus, Options, Session};

pub fn run(arguments: &Record, options: Options) -> Result<Status, Failure> {
    let span = |text: &Option<String>| text.as_deref().map(Span::parse).transpose();
    let selection =
        Selection { blocks: span(&arguments.block)?, threads: span(&arguments.thread)? };
    let start =
        BreakRequest { selection, ..BreakRequest::once_at(Location::parse(&arguments.at)?) };
    let target =
        cli::program(&arguments.program).ok_or_else(|| Failure::Usage("name a program".into()))?;
    let output = Output::open(Format::Text, None, None)?;
    let path = file_name(&arguments.output);
    // Better to learn now than after a long run.
    target.note_inputs();
    OutputFile::reserve(&path)?;
    let listener = output.listener(|report| {
        matches!(report, Report::Warning { .. } | Report::Explain(_) | Report::Exited(_))
    });
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    batch::forward_input(&session);
    session.control.add_breakpoint(start)?;
    session.control.run()?;
    if !matches!(session.inspect().focus, Some(Focus::Gpu(_))) {
        output.report(&Report::error(&format!(
            "no GPU thread stopped at {}, so nothing was recorded",
            arguments.at
        )));
        return Ok(Status::Failed);
    }
    let steps = session.control.record(&path, arguments.steps)?;
    output.report(&Report::message(format!(
        "Recorded {steps} steps; `warpdbg --replay {}` opens them.",
        path.display()
    )));
    output.finish()?;
    Ok(Status::failed_if(session.control.has_failed))
}

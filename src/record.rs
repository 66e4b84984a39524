//! `warpdbg record`

use crate::cli::{self, Record};
use crate::destination::file_name;
use crate::failure::{Failure, Status};
use crate::output::{Format, Output};
use crate::{batch, signals};
use std::path::Path;
use warpdbg_debugger::control::{Action, BreakRequest, Location};
use warpdbg_debugger::coordinates::{Selection, Span};
use warpdbg_debugger::report::Report;
use warpdbg_debugger::{Focus, Options, Session, files};

pub fn run(arguments: &Record, options: Options) -> Result<Status, Failure> {
    let span = |text: &Option<String>| text.as_deref().map(Span::parse).transpose();
    let selection =
        Selection { blocks: span(&arguments.block)?, threads: span(&arguments.thread)? };
    let start = BreakRequest {
        selection,
        action: Action::StopOnce,
        ..BreakRequest::at(Location::parse(&arguments.at)?)
    };
    let target =
        cli::program(&arguments.program).ok_or_else(|| Failure::Usage("name a program".into()))?;
    let output = Output::open(Format::Text, None, None, &[])?;
    let path = file_name(&arguments.output);
    files::check_not_input(Path::new(&path), target.file())?;
    let listener = output.listener(|report| {
        matches!(report, Report::Warning { .. } | Report::Explain(_) | Report::Exited(_))
    });
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    batch::forward_input(&session);
    session.add_breakpoint(start)?;
    session.run()?;
    if !matches!(session.focus(), Some(Focus::Gpu(_))) {
        output.report(&Report::error(&format!(
            "no GPU thread stopped at {}, so nothing was recorded",
            arguments.at
        )));
        return Ok(Status::Failed);
    }
    let steps = session.record(Path::new(&path), arguments.steps)?;
    output.report(&Report::message(format!(
        "Recorded {steps} steps; `warpdbg --replay {path}` opens them."
    )));
    output.finish()?;
    Ok(Status::failed_if(session.has_failed()))
}

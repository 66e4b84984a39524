//! `warpdbg capture`

use crate::cli::{self, Capture};
use crate::failure::{Failure, Status};
use crate::output::{Format, Output, file_name};
use crate::{batch, signals};
use warpdbg_debugger::control::BreakRequest;
use warpdbg_debugger::cuda::Dim3;
use warpdbg_debugger::diagnose::CaptureRequest;
use warpdbg_debugger::files::OutputFile;
use warpdbg_debugger::report::{Report, StopReason};
use warpdbg_debugger::target::Location;
use warpdbg_debugger::{Focus, Options, Session};

pub fn run(arguments: &Capture, options: Options) -> Result<Status, Failure> {
    let block = arguments.block.as_deref().map(|text| Dim3::parse(text, 0)).transpose()?;
    let request = CaptureRequest { block, limit_bytes: arguments.limit.saturating_mul(1 << 20) };
    let target =
        cli::program(&arguments.program).ok_or_else(|| Failure::Usage("name a program".into()))?;
    let (output, path) = (Output::open(Format::Text, None, None)?, file_name(&arguments.output));
    // Better to learn now than after a long run.
    target.note_inputs();
    OutputFile::reserve(&path)?;
    let listener = output.listener(|report| {
        matches!(report, Report::Warning { .. } | Report::Explain(_) | Report::Exited(_))
    });
    let options = Options { deadline: arguments.timeout.deadline(), ..options };
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    batch::forward_input(&session);
    let at = Location::Function(arguments.kernel.clone());
    session
        .control
        .add_breakpoint(BreakRequest { launch: arguments.launch, ..BreakRequest::once_at(at) })?;
    session.control.run()?;
    let has_hit = session.control.stop().is_some_and(|stop| stop.reason == StopReason::Breakpoint);
    if !has_hit || !matches!(session.inspect().focus, Some(Focus::Gpu(_))) {
        let why =
            format!("that launch of {} did not come, so nothing was captured", arguments.kernel);
        output.report(&Report::error(&why));
        return Ok(Status::Failed);
    }
    let mebibytes = session.diagnose().capture(&path, &request)? as f64 / f64::from(1 << 20);
    output.report(&Report::message(format!(
        "Captured the launch with {mebibytes:.1} MiB of memory; `warpdbg --capture {}` opens it.",
        path.display()
    )));
    output.finish()?;
    Ok(Status::Success)
}

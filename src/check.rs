//! `warpdbg check`

use crate::cli::Check;
use crate::failure::{Failure, Status};
use crate::output::{Format, Output};
use crate::{batch, signals};
use warpdbg_debugger::diagnose::CheckRequest;
use warpdbg_debugger::report::{Finding, Report};
use warpdbg_debugger::{Options, Session};

pub fn run(arguments: &Check, options: Options, format: Format) -> Result<Status, Failure> {
    let target = arguments.target.resolve()?;
    let output = Output::open(format, arguments.output.as_deref(), None)?;
    let listener = output
        .listener(move |report| matches!(report, Report::Warning { .. }) && format == Format::Text);
    let options = Options { deadline: arguments.timeout.deadline(), ..options };
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    batch::forward_input(&session);
    let request = CheckRequest { kernel: arguments.kernel.clone(), launch: arguments.launch };
    let found = session.diagnose().check(&request)?;
    let can_open = found.findings.iter().any(Finding::has_moment);
    let status = match (found.findings.is_empty(), found.complete) {
        (true, true) => Status::Success,
        (true, false) => Status::Incomplete,
        (false, _) => Status::Failed,
    };
    output.report(&Report::Check(found.into()));
    if can_open && format == Format::Text {
        output.report(&Report::message(
            "In the debugger, `check` and then `finding 1` go to that moment.",
        ));
    }
    output.finish()?;
    Ok(status)
}

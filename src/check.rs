//! `warpdbg check`

use crate::cli::Check;
use crate::failure::{Failure, Status};
use crate::output::{Format, Output, file_name};
use crate::{batch, signals};
use std::io::Write;
use warpdbg_debugger::diagnose::CheckRequest;
use warpdbg_debugger::files::{self, OutputFile};
use warpdbg_debugger::report::{Finding, FindingKind, Report, sarif};
use warpdbg_debugger::{Options, Session};

/// Says how to go to the moment of the first finding that has one.
fn way_to_open(findings: &[Finding]) -> Option<String> {
    let Finding { what, party, capture, .. } = findings.iter().find(|it| it.has_moment())?;
    let Some(path) = capture.as_deref().and_then(|path| shlex::try_quote(path).ok()) else {
        return Some("In the debugger, `check` and then `finding 1` go to that moment.".to_owned());
    };
    // A capture does not say which of its memory is unset, so its own check would not find that.
    let commands = match (what, party.coordinates) {
        (FindingKind::Uninitialised, Some(at)) => {
            format!(
                "-e 'break {} block {} thread {}' -e run",
                party.site.location(),
                at.block.brief(),
                at.thread.brief()
            )
        }
        _ => "-e check -e 'finding 1'".to_owned(),
    };
    Some(format!("To go to that moment: warpdbg --capture {path} {commands}"))
}

pub fn run(arguments: &Check, options: Options, format: Format) -> Result<Status, Failure> {
    let target = arguments.target.resolve()?;
    let output = Output::open(format, arguments.output.as_deref(), None)?;
    let sarif_path = arguments.sarif.as_deref().map(file_name);
    let reserved = sarif_path.as_deref().map(OutputFile::reserve).transpose()?;
    let listener = output
        .listener(move |report| matches!(report, Report::Warning { .. }) && format == Format::Text);
    let options = Options { deadline: arguments.timeout.deadline(), only_checks: true, ..options };
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    if session.control.target().simulator().is_some() {
        batch::forward_input(&session);
    }
    let request = CheckRequest { kernel: arguments.kernel.clone(), launch: arguments.launch };
    let found = session.diagnose().check(&request)?;
    let advice = way_to_open(&found.findings).filter(|_| format == Format::Text);
    drop(reserved);
    if let Some(path) = &sarif_path {
        let log = sarif::log(&found, &std::env::current_dir().unwrap_or_default());
        files::replace(path, |file| writeln!(file, "{log:#}"))?;
    }
    let status = match (found.findings.is_empty(), found.complete) {
        (true, true) => Status::Success,
        (true, false) => Status::Incomplete,
        (false, _) => Status::Failed,
    };
    output.report(&Report::Check(found.into()));
    advice.into_iter().for_each(|advice| output.report(&Report::message(advice)));
    output.finish()?;
    Ok(status)
}

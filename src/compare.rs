//! `warpdbg compare`

use crate::cli::{self, Compare};
use crate::failure::{Failure, Status};
use crate::output::{Format, Output};
use crate::{batch, signals};
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use warpdbg_debugger::command::Script;
use warpdbg_debugger::diagnose::compare::{Tolerance, compare};
use warpdbg_debugger::report::Report;
use warpdbg_debugger::{Debuggee, Error, Options, Session, nvcc, tools};

pub fn run(arguments: &Compare, options: &Options, format: Format) -> Result<Status, Failure> {
    let script = batch::load(&arguments.commands, &[])?;
    let output = Output::open(format, None, None)?;
    let run = |which: &str| {
        let options = Options {
            deadline: arguments.timeout.deadline(),
            full_history: script.uses_history(),
            ..options.clone()
        };
        collect(which, target(which, &arguments.arguments)?, options, &script, &output)
    };
    let tolerance =
        Tolerance { relative: arguments.tolerance, absolute: arguments.absolute_tolerance };
    let result = compare(&run(&arguments.first)?, &run(&arguments.second)?, tolerance);
    let (compared, differ) = (result.compared, result.differences > 0);
    output.report(&Report::Compare(result));
    output.finish()?;
    if compared == 0 {
        return Err(Failure::Usage("the script gave no value that both runs have".into()));
    }
    Ok(Status::failed_if(differ))
}

/// Turns an argument into a debuggee. A file that can be neither run nor compiled is a recording or a dump.
fn target(text: &str, shared: &[OsString]) -> Result<Debuggee, Failure> {
    let path = Path::new(text);
    if path.is_file() && !nvcc::is_source(path) && tools::program(path.as_os_str()).is_err() {
        let mut start = [0; 7];
        let is_recording =
            std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == *b"warpdbg";
        return Ok(if is_recording {
            Debuggee::Recording(path.into())
        } else {
            Debuggee::Dump(path.into())
        });
    }
    let words = if path.is_file() { Some(vec![text.to_owned()]) } else { shlex::split(text) };
    let words: Vec<_> =
        words.into_iter().flatten().map(OsString::from).chain(shared.iter().cloned()).collect();
    cli::program(&words)
        .ok_or_else(|| Failure::Usage(format!("'{text}' is no program, dump or recording")))
}

fn collect(
    name: &str,
    target: Debuggee,
    options: Options,
    script: &Script,
    output: &Arc<Output>,
) -> Result<Vec<Report>, Failure> {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let kept = reports.clone();
    let listener = output.listener(move |report| {
        kept.lock().unwrap_or_else(PoisonError::into_inner).push(report.clone());
        matches!(report, Report::Warning { .. })
    });
    let mut session = Session::open(target, options, listener, signals::watch(true).interrupt)?;
    session.context().input.close();
    // One build may lack a variable that the other has.
    let complain = |error: &Error| output.report(&Report::warning(format!("in {name}: {error}")));
    if batch::execute(&mut session, script, false, complain) == Status::DebuggerFailed {
        return Err(Error::ToolFailed {
            tool: "cuda-gdb",
            message: format!("the run of {name} is incomplete").into(),
        }
        .into());
    }
    Ok(std::mem::take(&mut reports.lock().unwrap_or_else(PoisonError::into_inner)))
}

//! `warpdbg explain`

use crate::cli::Explain;
use crate::failure::{Failure, Status};
use crate::output::{Format, Output};
use crate::{batch, signals};
use warpdbg_debugger::diagnose::{device_launches, memcheck, unattended};
use warpdbg_debugger::report::{Cause, Report};
use warpdbg_debugger::target::Context;
use warpdbg_debugger::{Debuggee, Options, Session};

pub fn run(arguments: &Explain, options: Options, format: Format) -> Result<Status, Failure> {
    let options = Options { deadline: arguments.timeout.deadline(), ..options };
    let (target, interrupt) = (arguments.target.resolve()?, signals::watch(true).interrupt);
    let output = Output::open(format, arguments.output.as_deref(), None)?;
    let listener = output
        .listener(move |report| matches!(report, Report::Warning { .. }) && format == Format::Text);
    // Without a debugger there is no session, which would compile a `.cu` file.
    let context = Context::new(options.clone(), listener.clone(), interrupt.clone());
    let answers = match &target {
        Debuggee::Program(launch) if arguments.memcheck => {
            memcheck::run(&launch.resolved(&context)?, &options, &interrupt)?
        }
        Debuggee::Program(launch) if arguments.unattended => unattended::explain_run(
            &launch.resolved(&context)?,
            &options,
            &arguments.dump_dir,
            &interrupt,
            arguments.keep_memory,
        )?,
        Debuggee::Program(launch)
            if !launch.runs_on_cpu(&options) && device_launches::forbid_debugger(launch) =>
        {
            device_launches::explain_run(launch, &options, &interrupt)?
        }
        Debuggee::Dump(folder) if folder.is_dir() => unattended::explain_folder(folder, &options)?,
        _ => {
            let mut session = Session::open(target.clone(), options, listener, interrupt)?;
            if target.can_start() {
                batch::forward_input(&session);
                session.diagnose().run_to_failure()?;
            }
            vec![session.explain()?]
        }
    };
    let failed = answers.iter().any(|answer| answer.cause != Cause::None);
    let is_incomplete = answers.iter().any(|answer| answer.incomplete);
    for (index, answer) in answers.into_iter().enumerate() {
        if index > 0 && format == Format::Text {
            output.write(b"\n");
        }
        output.report(&Report::Explain(Box::new(answer)));
    }
    output.finish()?;
    Ok(match target {
        _ if failed && (target.can_start() || matches!(target, Debuggee::Process(_))) => {
            Status::Failed
        }
        _ if is_incomplete && target.can_start() => Status::Incomplete,
        _ => Status::Success,
    })
}

//! Commands for reruns and origins.

use super::Action;
use super::action;
use super::clauses::{focus_request, optional_number};
use crate::Session;
use std::path::PathBuf;
use warpdbg_inspect::Expression;
use warpdbg_report::{Error, Origin, Report, Result};
use warpdbg_system::files;

pub(crate) fn rerun(text: &str) -> Result<Action> {
    if text == "off" {
        return action(|session| match session.control.is_in_rerun() {
            true => session.control.return_to_gpu(""),
            false => Err(Error::no_such("rerun", "to leave")),
        });
    }
    let request = focus_request(text)?;
    action(move |session| session.diagnose().rerun(request))
}

pub(crate) fn twin(text: &str) -> Result<Action> {
    if text.is_empty() {
        return Err(Error::syntax("the file's name is missing"));
    }
    let path = PathBuf::from(text.trim_matches('"'));
    files::note_input(&path);
    action(move |session| {
        session.diagnose().set_twin(&path)?;
        session.context().report(Report::message(format!(
            "Reruns take their variables from {}.",
            path.display()
        )));
        Ok(())
    })
}

fn of_fault(session: &Session) -> Result<Origin> {
    let found = session.control.stop().map(|_| session.explain()).transpose()?.unwrap_or_default();
    found
        .traced_origin()
        .cloned()
        .ok_or_else(|| Error::no_such("bad address to trace", "here; name a variable"))
}

/// Finds where a value went wrong. The block in focus is tried first, since that moves nothing.
fn of_value(session: &mut Session, expression: &Expression) -> Result<Origin> {
    let element = session.inspect().global_element(session.inspect().viewpoint()?, expression);
    let entered = session.diagnose().ensure_interpreter();
    match (
        entered.and_then(|()| session.inspect().origin(session.inspect().viewpoint()?, expression)),
        element,
    ) {
        (Ok(origin), _) if !origin.steps.is_empty() => Ok(origin),
        (Ok(_) | Err(Error::Value(_) | Error::Refused(_)), Some(element)) => {
            session.diagnose().origin_of_element(&element)
        }
        (other, _) => other,
    }
}

pub(crate) fn origin(text: &str) -> Result<Action> {
    let expression = (!text.is_empty()).then(|| Expression::parse(text)).transpose()?;
    action(move |session| {
        let origin = match &expression {
            Some(expression) => of_value(session, expression)?,
            None => of_fault(session)?,
        };
        let steps = origin.lines().into_iter().map(|(_, step)| step);
        session.commands.moments =
            steps.filter_map(|step| Some((step.moment?, step.coordinates))).collect();
        session.context().report(Report::Origin(origin));
        Ok(())
    })
}

pub(crate) fn moment(text: &str) -> Result<Action> {
    let number: usize = optional_number(text)?.unwrap_or(1);
    action(move |session| {
        let step = number.checked_sub(1).and_then(|index| session.commands.moments.get(index));
        let (time, thread) = *step
            .ok_or_else(|| Error::no_such("line", format!("{number} in the last `origin`")))?;
        session.diagnose().ensure_interpreter()?;
        session.commands.moments.iter_mut().take(number - 1).for_each(|(time, _)| *time = u64::MAX);
        let grid = session.inspect().gpu_focus()?.grid;
        session.control.go_to_moment(time, grid.thread(thread.block, thread.thread))
    })
}

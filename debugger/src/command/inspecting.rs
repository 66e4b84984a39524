//! Commands that look at values.

use super::Action;
use super::clauses::{nothing, number, optional_number};
use super::{action, reporting, stopping};
use crate::Session;
use warpdbg_control::WatchKind;
use warpdbg_cuda::Space;
use warpdbg_inspect::{Expression, Viewpoint};
use warpdbg_report::Reading;
use warpdbg_report::{Error, Report, Result, Scalar};

const LISTED_INSTRUCTIONS: u32 = 10;

/// Builds a command that takes no arguments and looks at the selected frame.
pub(crate) fn looking(
    text: &str,
    look: fn(&Session, Viewpoint) -> Result<Report>,
) -> Result<Action> {
    nothing(text)?;
    reporting(move |session| look(session, session.inspect().viewpoint()?))
}

/// Builds a command whose argument is one expression.
fn evaluating(text: &str, look: fn(&mut Session, &Expression) -> Result<Report>) -> Result<Action> {
    let expression = Expression::parse(text)?;
    reporting(move |session| look(session, &expression))
}

pub(crate) fn backtrace(text: &str) -> Result<Action> {
    let (full, rest): (Vec<_>, Vec<_>) =
        text.split_whitespace().partition(|word| word.trim_start_matches('-') == "full");
    let (with_locals, count) = (!full.is_empty(), optional_number::<isize>(&rest.join(" "))?);
    action(move |session| {
        let focus = session.inspect().viewpoint()?.focus;
        let mut frames = session.inspect().backtrace(focus)?;
        match count {
            Some(outer @ ..0) => drop(frames.drain(..frames.len().saturating_add_signed(outer))),
            inner => frames.truncate(inner.map_or(usize::MAX, isize::unsigned_abs)),
        }
        if !with_locals {
            session.context().report(Report::Backtrace { frames });
            return Ok(());
        }
        for frame in frames {
            let locals = session.inspect().locals(Viewpoint { focus, frame: frame.level })?;
            session.context().report(Report::Frame(frame));
            session.context().report(Report::Locals(locals));
        }
        Ok(())
    })
}

pub(crate) fn describe_type(text: &str, in_full: bool) -> Result<Action> {
    // Offsets are always shown.
    let text = text.strip_prefix("/o ").unwrap_or(text).trim();
    if text.is_empty() || text.contains('\n') {
        return Err(Error::syntax("it takes an expression or a type"));
    }
    let text = text.to_owned();
    reporting(move |session| session.values().describe_type(&text, in_full).map(Report::message))
}

pub(crate) fn locals(text: &str) -> Result<Action> {
    looking(text, |session, at| session.inspect().locals(at).map(Report::Locals))
}

pub(crate) fn ranges(text: &str) -> Result<Action> {
    looking(text, |session, at| session.inspect().ranges(at).map(Report::Ranges))
}

pub(crate) fn registers(text: &str) -> Result<Action> {
    looking(text, |session, at| {
        Ok(Report::Registers { registers: session.inspect().registers(at)? })
    })
}

pub(crate) fn explain(text: &str) -> Result<Action> {
    nothing(text)?;
    action(|session| {
        session.context().report(Report::Explain(Box::new(session.explain()?)));
        Ok(())
    })
}

pub(crate) fn launches(text: &str) -> Result<Action> {
    let count = optional_number(text)?.unwrap_or(10);
    action(move |session| {
        session.context().report(Report::Launches(session.control.launches(count)?));
        Ok(())
    })
}

pub(crate) fn print(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        let mut variable = session.values().evaluate(session.values().viewpoint()?, expression)?;
        let is_shared = variable.reading.space() == Some(Space::Shared);
        let is_word =
            matches!(variable.reading.value(), Some(Scalar::Unsigned(1..) | Scalar::Signed(_)));
        if is_shared
            && (is_word || variable.reading.value().is_none())
            && expression.format.is_none()
            && let Some(state) = session.values().as_mbarrier(expression)
            && let Reading::Available(contents) = &mut variable.reading
        {
            contents.display = Some(format!("an mbarrier that {state}"));
        }
        session.values().printed(variable).map(Report::Print)
    })
}

pub(crate) fn why(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        session.inspect().why(session.inspect().viewpoint()?, expression).map(Report::Why)
    })
}

pub(crate) fn lanes(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        session.inspect().lanes(session.inspect().viewpoint()?, expression).map(Report::Lanes)
    })
}

pub(crate) fn stats(text: &str) -> Result<Action> {
    let expression = Expression::parse(text)?;
    action(move |session| {
        let results = session.values();
        let is_buffer = results.is_array(&expression) || results.is_buffer_pointer(&expression);
        let inspector = if is_buffer { results } else { session.inspect() };
        session.context().report(Report::Stats(inspector.stats(&expression)?.into()));
        Ok(())
    })
}

pub(crate) fn history(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        Ok(Report::History {
            expression: expression.text.clone(),
            changes: session.control.changes(expression)?,
        })
    })
}

pub(crate) fn expect(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        let variable =
            session.values().viewpoint().and_then(|at| session.values().evaluate(at, expression));
        let value = variable.as_ref().ok().and_then(|variable| variable.reading.certain_value());
        let holds = value.is_some_and(Scalar::is_true);
        session.control.has_failed |= !holds;
        Ok(Report::Expect { holds, printed: session.values().printed(variable?)? })
    })
}

pub(crate) fn watch(text: &str) -> Result<Action> {
    if let Some(place) = ["-l ", "-location "].iter().find_map(|flag| text.strip_prefix(flag)) {
        return stopping::watch(place, WatchKind::Write);
    }
    let (name, show) = (text.to_owned(), display(text)?);
    action(move |session| {
        if !std::mem::replace(&mut session.commands.has_hinted_at_watchpoints, true) {
            session.context().report(Report::message(format!(
                "`watch` only shows it at each stop; `watch -l {name}` stops where it is written."
            )));
        }
        show(session)
    })
}

pub(crate) fn display(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        if !session.control.displays.contains(expression) {
            session.control.displays.push(expression.clone());
        }
        // The expression may name a variable of a frame that is yet to come.
        Ok(
            match session
                .inspect()
                .viewpoint()
                .and_then(|at| session.inspect().evaluate(at, expression))
            {
                Ok(variable) => Report::Print(session.inspect().printed(variable)?),
                Err(_) => Report::message(format!(
                    "{} will be shown wherever it has a meaning.",
                    expression.text
                )),
            },
        )
    })
}

pub(crate) fn unwatch(text: &str) -> Result<Action> {
    let text = text.to_owned();
    action(move |session| {
        let before = session.control.displays.len();
        let numbered = text
            .parse()
            .ok()
            .and_then(|number: usize| session.control.displays.get(number.checked_sub(1)?));
        let text = numbered.map_or(text.clone(), |display| display.text.clone());
        session.control.displays.retain(|watch| !text.is_empty() && watch.text != text);
        if session.control.displays.len() < before || text.is_empty() {
            Ok(())
        } else {
            Err(Error::no_such("watch on", &text))
        }
    })
}

pub(crate) fn threads(text: &str) -> Result<Action> {
    let condition = match text.strip_prefix("where") {
        Some(condition) => Some(Expression::parse(condition)?),
        // gdb's `thread` is a beginning of this command.
        None if text.starts_with(|c: char| c.is_ascii_digit()) || text.starts_with("apply") => {
            return Err(Error::syntax(
                "`focus host N` chooses a host thread, `focus thread T` a GPU thread, and `lanes EXPR` asks a whole warp",
            ));
        }
        None => nothing(text).map(|()| None)?,
    };
    reporting(move |session| session.inspect().threads(condition.as_ref()).map(Report::Threads))
}

/// Returns the two sides of the first `=` that is no part of a comparison.
pub(crate) fn split_assignment(text: &str) -> Option<(&str, &str)> {
    let is_assignment = |&at: &usize| {
        !text[..at].ends_with(['=', '!', '<', '>']) && !text[at + 1..].starts_with('=')
    };
    let at = text.match_indices('=').map(|(at, _)| at).find(is_assignment)?;
    Some((&text[..at], &text[at + 1..]))
}

pub(crate) fn set(text: &str) -> Result<Action> {
    let text =
        ["variable ", "var "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
    let Some((place, value)) = split_assignment(text) else { return super::habits::setting(text) };
    let (place, value) = (Expression::parse(place)?, Expression::parse(value)?);
    reporting(move |session| {
        let variable = session.control.assign(session.inspect().viewpoint()?, &place, &value)?;
        session.inspect().printed(variable).map(Report::Print)
    })
}

pub(crate) fn array(text: &str) -> Result<Action> {
    let (text, columns) = text
        .rsplit_once(" by ")
        .map_or(Ok((text, None)), |(text, n)| number(n.trim()).map(|n| (text, Some(n))))?;
    let expression = Expression::parse(text)?;
    reporting(move |session| {
        session
            .values()
            .table(session.values().viewpoint()?, &expression, columns)
            .map(Report::Array)
    })
}

pub(crate) fn disassemble(text: &str) -> Result<Action> {
    let reach = optional_number(text)?.unwrap_or(LISTED_INSTRUCTIONS);
    reporting(move |session| {
        session
            .inspect()
            .disassemble(session.inspect().viewpoint()?, reach)
            .map(Report::Disassembly)
    })
}

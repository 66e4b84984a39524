//! Commands that look at values.

use super::clauses::{nothing, number, optional_number};
use super::{Action, action, reporting, stopping};
use crate::inspect::Viewpoint;
use crate::inspect::expression::Expression;
use crate::report::{ExtendedReport, Report, Scalar};
use crate::{Error, Result, Session};

const LISTED_INSTRUCTIONS: u32 = 10;

/// A command without arguments that looks at the selected frame.
pub(super) fn looking(
    text: &str,
    look: fn(&Session, Viewpoint) -> Result<Report>,
) -> Result<Action> {
    nothing(text)?;
    reporting(move |session| look(session, session.viewpoint()?))
}

/// A command whose argument is one expression.
fn evaluating(text: &str, look: fn(&mut Session, &Expression) -> Result<Report>) -> Result<Action> {
    let expression = Expression::parse(text)?;
    reporting(move |session| look(session, &expression))
}

pub(super) fn backtrace(text: &str) -> Result<Action> {
    let (full, rest): (Vec<_>, Vec<_>) =
        text.split_whitespace().partition(|word| word.trim_start_matches('-') == "full");
    let (with_locals, count) = (!full.is_empty(), optional_number::<isize>(&rest.join(" "))?);
    action(move |session| {
        let focus = session.viewpoint()?.focus;
        let mut frames = session.backtrace(focus)?;
        match count {
            Some(outer @ ..0) => drop(frames.drain(..frames.len().saturating_add_signed(outer))),
            inner => frames.truncate(inner.map_or(usize::MAX, isize::unsigned_abs)),
        }
        if !with_locals {
            session.report(Report::Backtrace { frames });
            return Ok(());
        }
        for frame in frames {
            let locals = session.locals(Viewpoint { focus, frame: frame.level })?;
            session.report(Report::Frame(frame));
            session.report(Report::Locals(locals));
        }
        Ok(())
    })
}

pub(super) fn describe_type(text: &str, in_full: bool) -> Result<Action> {
    // Offsets are always shown.
    let text = text.strip_prefix("/o ").unwrap_or(text).trim();
    if text.is_empty() || text.contains('\n') {
        return Err(Error::Syntax("it takes an expression or a type".into()));
    }
    let text = text.to_owned();
    reporting(move |session| session.describe_type(&text, in_full).map(Report::message))
}

pub(super) fn locals(text: &str) -> Result<Action> {
    looking(text, |session, at| session.locals(at).map(Report::Locals))
}

pub(super) fn ranges(text: &str) -> Result<Action> {
    looking(text, |session, at| session.ranges(at).map(Report::Ranges))
}

pub(super) fn registers(text: &str) -> Result<Action> {
    looking(text, |session, at| Ok(Report::Registers { registers: session.registers(at)? }))
}

pub(super) fn explain(text: &str) -> Result<Action> {
    nothing(text)?;
    action(|session| {
        session.report_extended(ExtendedReport::Explain(Box::new(session.explanation()?)));
        Ok(())
    })
}

pub(super) fn launches(text: &str) -> Result<Action> {
    let count = optional_number(text)?.unwrap_or(10);
    action(move |session| {
        session.report_extended(ExtendedReport::Launches(session.launches(count)?));
        Ok(())
    })
}

pub(super) fn print(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        let mut variable = session.evaluate(session.viewpoint()?, expression)?;
        let is_shared = variable.reading.location().is_some_and(|own| own.starts_with("shared"));
        let is_word =
            matches!(variable.reading.value, Some(Scalar::Unsigned(1..) | Scalar::Signed(_)));
        if is_shared
            && (is_word || variable.reading.value.is_none())
            && expression.format.is_none()
            && let Some(state) = session.as_mbarrier(expression)
        {
            variable.reading.display = Some(format!("an mbarrier that {state}"));
        }
        session.printed(variable).map(Report::Print)
    })
}

pub(super) fn why(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        session.why(session.viewpoint()?, expression).map(Report::Why)
    })
}

pub(super) fn lanes(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| session.lanes(expression).map(Report::Lanes))
}

pub(super) fn stats(text: &str) -> Result<Action> {
    let expression = Expression::parse(text)?;
    action(move |session| {
        if session.is_array(&expression) || session.is_buffer_pointer(&expression) {
            let stats = session.element_stats(session.viewpoint()?, &expression)?;
            session.report_extended(ExtendedReport::ElementStats(Box::new(stats)));
        } else {
            session.report(Report::Stats(session.stats(&expression)?));
        }
        Ok(())
    })
}

pub(super) fn history(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        Ok(Report::History {
            expression: expression.text.clone(),
            changes: session.changes(expression)?,
        })
    })
}

pub(super) fn expect(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        let variable = session.viewpoint().and_then(|at| session.evaluate(at, expression));
        let value = variable.as_ref().ok().and_then(|variable| variable.reading.certain_value());
        let holds = value.is_some_and(Scalar::is_true);
        session.failed |= !holds;
        Ok(Report::Expect { holds, printed: session.printed(variable?)? })
    })
}

pub(super) fn watch(text: &str) -> Result<Action> {
    if let Some(place) = ["-l ", "-location "].iter().find_map(|flag| text.strip_prefix(flag)) {
        return stopping::watch(place, crate::control::WatchKind::Write);
    }
    let (name, show) = (text.to_owned(), display(text)?);
    action(move |session| {
        if !std::mem::replace(&mut session.commands.has_hinted_at_watchpoints, true) {
            session.report(Report::message(format!(
                "`watch` only shows it at each stop; `watch -l {name}` stops where it is written."
            )));
        }
        show(session)
    })
}

pub(super) fn display(text: &str) -> Result<Action> {
    evaluating(text, |session, expression| {
        if !session.watches.contains(expression) {
            session.watches.push(expression.clone());
        }
        // It may well name a variable of a frame that is yet to come.
        Ok(match session.viewpoint().and_then(|at| session.evaluate(at, expression)) {
            Ok(variable) => Report::Print(session.printed(variable)?),
            Err(_) => Report::message(format!(
                "{} will be shown wherever it has a meaning.",
                expression.text
            )),
        })
    })
}

pub(super) fn unwatch(text: &str) -> Result<Action> {
    let text = text.to_owned();
    action(move |session| {
        let before = session.watches.len();
        let numbered =
            text.parse().ok().and_then(|number: usize| session.watches.get(number.checked_sub(1)?));
        let text = numbered.map_or(text.clone(), |own| own.text.clone());
        session.watches.retain(|watch| !text.is_empty() && watch.text != text);
        if session.watches.len() < before || text.is_empty() {
            Ok(())
        } else {
            Err(Error::no_such("watch on", &text))
        }
    })
}

pub(super) fn threads(text: &str) -> Result<Action> {
    let condition = match text.strip_prefix("where") {
        Some(condition) => Some(Expression::parse(condition)?),
        // gdb's `thread` is a beginning of this command.
        None if text.starts_with(|c: char| c.is_ascii_digit()) || text.starts_with("apply") => {
            return Err(Error::Syntax("`focus host N` chooses a host thread, `focus thread T` a GPU thread, and `lanes EXPR` asks a whole warp".into()));
        }
        None => nothing(text).map(|()| None)?,
    };
    reporting(move |session| session.threads(condition.as_ref()).map(Report::Threads))
}

/// The two sides of the first `=` that is no part of a comparison.
pub(super) fn split_assignment(text: &str) -> Option<(&str, &str)> {
    let is_assignment = |&at: &usize| {
        !text[..at].ends_with(['=', '!', '<', '>']) && !text[at + 1..].starts_with('=')
    };
    let at = text.match_indices('=').map(|(at, _)| at).find(is_assignment)?;
    Some((&text[..at], &text[at + 1..]))
}

pub(super) fn set(text: &str) -> Result<Action> {
    let text =
        ["variable ", "var "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
    let Some((place, value)) = split_assignment(text) else { return super::habits::setting(text) };
    let (place, value) = (Expression::parse(place)?, Expression::parse(value)?);
    reporting(move |session| {
        let variable = session.assign(session.viewpoint()?, &place, &value)?;
        session.printed(variable).map(Report::Print)
    })
}

pub(super) fn array(text: &str) -> Result<Action> {
    let (text, columns) = text
        .rsplit_once(" by ")
        .map_or(Ok((text, None)), |(text, n)| number(n.trim()).map(|n| (text, Some(n))))?;
    let expression = Expression::parse(text)?;
    reporting(move |session| {
        session.table(session.viewpoint()?, &expression, columns).map(Report::Array)
    })
}

pub(super) fn disassemble(text: &str) -> Result<Action> {
    let reach = optional_number(text)?.unwrap_or(LISTED_INSTRUCTIONS);
    reporting(move |session| {
        session.disassemble(session.viewpoint()?, reach).map(Report::Disassembly)
    })
}

//! Commands that look at values.

use super::clauses::{nothing, number, optional_number};
use super::{Action, action, reporting, stopping};
use crate::inspect::Viewpoint;
use crate::inspect::expression::Expression;
use crate::report::{ExtendedReport, Report, Scalar};
use crate::{Error, Result, Session, Target};

const LISTED_LINES: u32 = 15;
const LISTED_INSTRUCTIONS: u32 = 10;

/// A command without arguments that looks at the selected frame.
fn looking(text: &str, look: fn(&Session, Viewpoint) -> Result<Report>) -> Result<Action> {
    nothing(text)?;
    reporting(move |session| look(session, session.viewpoint()?))
}

/// A command whose argument is one expression.
fn evaluating(text: &str, look: fn(&mut Session, &Expression) -> Result<Report>) -> Result<Action> {
    let expression = Expression::parse(text)?;
    reporting(move |session| look(session, &expression))
}

pub(super) fn backtrace(text: &str) -> Result<Action> {
    looking(text, |session, at| Ok(Report::Backtrace { frames: session.backtrace(at.focus)? }))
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
            && is_word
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
    evaluating(text, |session, expression| {
        if !std::mem::replace(&mut session.commands.has_hinted_at_watchpoints, true) {
            let name = &expression.text;
            session.report(Report::message(format!(
                "`watch` only shows it at each stop; `watch -l {name}` stops where it is written."
            )));
        }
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
        None => nothing(text).map(|()| None)?,
    };
    reporting(move |session| session.threads(condition.as_ref()).map(Report::Threads))
}

pub(super) fn set(text: &str) -> Result<Action> {
    let text =
        ["variable ", "var "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
    let is_assignment = |&at: &usize| {
        !text[..at].ends_with(['=', '!', '<', '>']) && !text[at + 1..].starts_with('=')
    };
    let at = text.match_indices('=').map(|(at, _)| at).find(is_assignment);
    let at = at.ok_or_else(|| {
        Error::Syntax("the '=' is missing; cuda-gdb's settings are reached with `gdb set …`".into())
    })?;
    let (place, value) = (Expression::parse(&text[..at])?, Expression::parse(&text[at + 1..])?);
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

pub(super) fn list(text: &str) -> Result<Action> {
    let centre: Option<u32> = optional_number(text)?;
    reporting(move |session| {
        let site = session.place(session.viewpoint()?)?.site;
        let file = site
            .source
            .as_ref()
            .ok_or_else(|| Error::no_such("line information for", &site.function))?;
        let source = session.sources.find(file).ok_or_else(|| {
            Error::no_such("source:", session.sources.problem(file).unwrap_or_default())
        })?;
        if let Some(problem) = session.sources.new_problem(file) {
            session.report(Report::warning(problem));
        }
        let first = centre.or(site.line).unwrap_or(1).saturating_sub(LISTED_LINES / 2).max(1);
        let lines = (1..)
            .zip(source.text.lines().map(str::to_owned))
            .skip(first as usize - 1)
            .take(LISTED_LINES as usize);
        Ok(Report::Source { file: file.name(), current: site.line, lines: lines.collect() })
    })
}

pub(super) fn info(text: &str) -> Result<Action> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["locals" | "args"] => locals(""),
        ["breakpoints" | "break" | "b"] => stopping::list(""),
        ["registers" | "r"] => registers(""),
        ["cuda", "threads"] => threads(""),
        ["threads"] => reporting(|session| match session.target {
            Target::Program(_) | Target::Process(_) if !session.target.is_on_cpu() => {
                let threads = session
                    .host_threads()?
                    .into_iter()
                    .map(|(number, name)| format!("host {number}  {name}\n"));
                Ok(Report::message(threads.collect::<String>()))
            }
            _ => session.threads(None).map(Report::Threads),
        }),
        _ => {
            Err(Error::Syntax(format!("we have no `info {text}`; `gdb info {text}` asks cuda-gdb")))
        }
    }
}

//! Commands that set and change breakpoints.

use super::clauses::{break_request, number};
use super::{Action, Command, action, reporting};
use crate::Session;
use std::ops::RangeInclusive;
use warpdbg_control::{BreakRequest, HitAction, WatchKind};
use warpdbg_inspect::Expression;
use warpdbg_report::{Error, Report, Result};
use warpdbg_target::Location;

fn adding(request: BreakRequest) -> Result<Action> {
    reporting(move |session| {
        session.control.add_breakpoint(request.clone()).map(Report::Breakpoint)
    })
}

pub(crate) fn set(text: &str, once: bool) -> Result<Action> {
    let request = break_request(text, None)?;
    if request.action != HitAction::Stop {
        return Err(Error::syntax("`print` belongs to `trace`"));
    }
    adding(if once { BreakRequest { action: HitAction::StopOnce, ..request } } else { request })
}

pub(crate) fn trace(text: &str) -> Result<Action> {
    let request = break_request(text, None)?;
    if request.action == HitAction::Stop {
        return Err(Error::syntax("it needs `print` and what to print"));
    }
    adding(request)
}

pub(crate) fn watch(text: &str, kind: WatchKind) -> Result<Action> {
    let place = Expression::parse(text.strip_prefix("-l ").unwrap_or(text))?;
    reporting(move |session| {
        let at = session.inspect().viewpoint()?;
        session.diagnose().add_watchpoint(at, &place, kind).map(Report::Breakpoint)
    })
}

/// Refuses a `commands` within another. The line reader handles every other `commands`.
pub(crate) fn stray_commands(_: &str) -> Result<Action> {
    Err(Error::syntax("one list of commands cannot hold another"))
}

pub(crate) fn attach(number: Option<u32>, commands: Vec<Command>) -> Command {
    let assertions = commands.iter().flat_map(|command| command.assertions.clone()).collect();
    let action = move |session: &mut Session| {
        let number = session.control.breakpoint_or_newest(number)?;
        session.commands.attached.insert(number, commands.clone());
        Ok(())
    };
    Command { name: "commands", traits: &[], action: std::sync::Arc::new(action), assertions }
}

fn number_and_rest(text: &str) -> Result<(u32, &str)> {
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    Ok((number(first)?, rest.trim()))
}

pub(crate) fn condition(text: &str) -> Result<Action> {
    let (breakpoint, text) = number_and_rest(text)?;
    let condition = (!text.is_empty()).then(|| Expression::parse(text)).transpose()?;
    action(move |session| session.control.set_condition(breakpoint, condition.clone()))
}

pub(crate) fn ignore(text: &str) -> Result<Action> {
    let (breakpoint, count) = number_and_rest(text)?;
    let count: u64 = number(count)?;
    action(move |session| session.control.ignore_hits(breakpoint, count))
}

/// Parses breakpoint numbers and ranges, such as `1 3-5`.
fn ranges(text: &str) -> Result<Vec<RangeInclusive<u32>>> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Ok(number(first)?..=number(last)?)
    };
    text.split_whitespace().skip_while(|word| "breakpoints".starts_with(word)).map(range).collect()
}

/// Returns the breakpoints in the ranges, or all if none is given. A range may have gaps, but not
/// be empty.
fn numbered(session: &Session, ranges: &[RangeInclusive<u32>]) -> Vec<Result<u32>> {
    let all = Vec::from_iter(
        session.control.breakpoint_list().iter().map(|breakpoint| breakpoint.number),
    );
    let within = |range: &RangeInclusive<u32>| {
        let found =
            Vec::from_iter(all.iter().copied().filter(|number| range.contains(number)).map(Ok));
        if found.is_empty() {
            vec![Err(Error::no_such("breakpoint", range.start()))]
        } else {
            found
        }
    };
    match ranges {
        [] => all.into_iter().map(Ok).collect(),
        _ => ranges.iter().flat_map(within).collect(),
    }
}

pub(crate) fn each(text: &str, apply: fn(&mut Session, u32) -> Result<()>) -> Result<Action> {
    let ranges = ranges(text)?;
    action(move |session| {
        numbered(session, &ranges).into_iter().try_for_each(|number| apply(session, number?))
    })
}

pub(crate) fn clear(text: &str) -> Result<Action> {
    let location = (!text.is_empty()).then(|| Location::parse(text)).transpose()?;
    reporting(move |session| {
        let numbers = Vec::from_iter(
            session.control.clear_breakpoints(location.clone())?.iter().map(u32::to_string),
        );
        Ok(Report::message(format!("Deleted breakpoint {}.", numbers.join(" and "))))
    })
}

pub(crate) fn list(text: &str) -> Result<Action> {
    let ranges = ranges(text)?;
    action(move |session| {
        let numbers = numbered(session, &ranges).into_iter().collect::<Result<Vec<_>>>()?;
        let mut breakpoints = session.control.breakpoint_list();
        breakpoints.retain(|breakpoint| numbers.contains(&breakpoint.number));
        session.context().report(Report::Breakpoints { breakpoints });
        for note in session.control.guard_notes(&numbers) {
            session.context().report(Report::message(note));
        }
        Ok(())
    })
}

pub(crate) fn catch(text: &str) -> Result<Action> {
    let on = match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["api"] | ["api", "on"] => true,
        ["api", "off"] => false,
        _ => return Err(Error::syntax("only `api` can be caught")),
    };
    action(move |session| session.control.catch_api_errors(on))
}

//! Commands that move the program, the focus or the point in history.

use super::clauses::{focus_request, nothing, number, optional_number};
use super::{Action, action, reporting};
use crate::Session;
use std::path::PathBuf;
use warpdbg_control::{BreakRequest, Direction, StepKind};
use warpdbg_report::{Advice, Error, Report, Result, StopReason, plural};
use warpdbg_target::{Debuggee, Focus, Location};

pub(crate) fn run(text: &str) -> Result<Action> {
    nothing(text).map_err(|_| Error::syntax(Advice::WhereArgumentsGo))?;
    action(|session| session.control.run())
}

pub(crate) fn start(text: &str) -> Result<Action> {
    run(text)?;
    action(|session| {
        if session.control.debuggee().can_start() {
            let location = match session.control.debuggee() {
                Debuggee::Program(launch) if !launch.is_lone_kernel => {
                    Location::Function("main".into())
                }
                _ => Location::Launch,
            };
            session.control.leave_rerun()?;
            session.control.add_breakpoint(BreakRequest::once_at(location))?;
        }
        session.control.run()
    })
}

/// Builds a command that repeats a move for as long as each one ends in the ordinary way.
fn repeated(
    text: &str,
    once: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static,
) -> Result<Action> {
    let count = optional_number(text)?.unwrap_or(1_u32);
    action(move |session| {
        for _ in 0..count {
            once(session)?;
            let reason = session.control.stop().map(|stop| stop.reason);
            if !matches!(
                reason,
                Some(StopReason::Step | StopReason::Replay | StopReason::Breakpoint)
            ) {
                break;
            }
            session.context().interrupt.check()?;
        }
        Ok(())
    })
}

pub(crate) fn forwards(text: &str, kind: StepKind) -> Result<Action> {
    repeated(text, move |session| session.control.resume(kind))
}

pub(crate) fn backwards(text: &str, kind: StepKind) -> Result<Action> {
    repeated(text, move |session| session.control.travel(kind, Direction::Backwards))
}

pub(crate) fn back(text: &str) -> Result<Action> {
    repeated(text, |session| session.control.back())
}

pub(crate) fn until(text: &str) -> Result<Action> {
    let location = (!text.is_empty()).then(|| Location::parse(text)).transpose()?;
    action(move |session| session.control.until(location.clone()))
}

pub(crate) fn input(text: &str) -> Result<Action> {
    let line = format!("{text}\n");
    action(move |session| {
        if session.control.target().interpreter().is_some() {
            return session.inspect().host().map(drop);
        }
        session.context().input.send(line.as_bytes());
        Ok(())
    })
}

pub(crate) fn release(text: &str, kill: bool) -> Result<Action> {
    nothing(text)?;
    let done = if kill { "The program was killed." } else { "Detached; the program runs on." };
    reporting(move |session| session.control.release(kill).map(|()| Report::message(done)))
}

pub(crate) fn focus(text: &str) -> Result<Action> {
    if let Some(number) = text.strip_prefix("host") {
        let focus = Focus::Host(optional_number(number.trim())?.unwrap_or(1));
        return reporting(move |session| session.control.set_focus(focus).map(Report::Focus));
    }
    // In cuda-gdb, keywords without numbers ask where the focus is.
    let is_query = text.split_whitespace().all(|word| {
        ["device", "kernel", "grid", "block", "thread", "warp", "lane", "sm"].contains(&word)
    });
    let (kernel, text) =
        match text.strip_prefix("kernel ").map(str::trim_start).filter(|_| !is_query) {
            Some(rest) => {
                let (kernel, rest) = rest.split_once(' ').unwrap_or((rest, ""));
                (Some(number::<usize>(kernel)?), rest)
            }
            None => (None, text),
        };
    let request =
        (!is_query).then(|| focus_request(if text == "gpu" { "" } else { text })).transpose()?;
    reporting(move |session| {
        let Some(mut request) = request else {
            return session.inspect().place(session.inspect().viewpoint()?).map(Report::Focus);
        };
        if let Some(kernel) = kernel {
            let grid = super::info::running_grids(session)?.get(kernel).copied();
            let grid = grid.ok_or_else(|| {
                Error::no_such("kernel", format!("{kernel}; `info cuda kernels` lists them"))
            })?;
            (request.device, request.grid) = (Some(grid.device), Some(grid.id));
        }
        session.control.focus_gpu(request).map(Report::Focus)
    })
}

/// Parses `frame`, `up` or `down`. `direction` is 1 for outwards, -1 for inwards, and 0 for a level
/// that is given outright.
pub(crate) fn frame(text: &str, direction: isize) -> Result<Action> {
    let given: Option<u16> = optional_number(text)?;
    reporting(move |session| {
        let level = match direction {
            0 => Some(given.map_or(session.inspect().frame, usize::from)),
            _ => {
                session.inspect().frame.checked_add_signed(direction * given.unwrap_or(1) as isize)
            }
        };
        session
            .control
            .select_frame(level.ok_or_else(|| Error::no_such("frame", "below frame 0"))?)
            .map(Report::Frame)
    })
}

pub(crate) fn save(text: &str) -> Result<Action> {
    if text.is_empty() {
        return Err(Error::syntax("the file's name is missing"));
    }
    let path = PathBuf::from(text.trim_matches('"'));
    reporting(move |session| {
        let (stops, path) = (plural(session.control.save(&path)? as u64, "stop"), path.display());
        Ok(Report::message(format!("Saved {stops}; `warpdbg --replay {path}` opens them.")))
    })
}

pub(crate) fn gdb(text: &str) -> Result<Action> {
    if text.is_empty() || text.contains('\n') {
        return Err(Error::syntax("it takes one line"));
    }
    let line = text.to_owned();
    reporting(move |session| session.control.raw_gdb(&line).map(Report::message))
}

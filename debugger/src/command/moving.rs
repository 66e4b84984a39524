//! Commands that move the program, the focus or the point in history.

use super::clauses::{focus_request, nothing, number, optional_number};
use super::{Action, action, reporting};
use crate::control::{self, BreakRequest, Location, Movement, Stride};
use crate::report::{Report, StopReason, plural};
use crate::{Error, Focus, Result, Session, Target};
use std::path::PathBuf;

pub(super) fn run(text: &str) -> Result<Action> {
    nothing(text).map_err(|_| {
        Error::Syntax("the program's arguments go on warpdbg's own command line".into())
    })?;
    action(Session::run)
}

pub(super) fn start(text: &str) -> Result<Action> {
    run(text)?;
    action(|session| {
        if let Target::Program(_) = session.target {
            let location = if session.target.is_lone_kernel() {
                Location::Launch
            } else {
                Location::Function("main".into())
            };
            session.leave_rerun()?;
            session.add_breakpoint(BreakRequest {
                action: control::Action::StopOnce,
                ..BreakRequest::at(location)
            })?;
        }
        session.run()
    })
}

/// Goes on for as long as each move ends in the ordinary way.
fn repeated(
    text: &str,
    once: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static,
) -> Result<Action> {
    let count = optional_number(text)?.unwrap_or(1_u32);
    action(move |session| {
        for _ in 0..count {
            once(session)?;
            let reason = session.stop().map(|stop| stop.reason);
            if !matches!(
                reason,
                Some(StopReason::Step | StopReason::Replay | StopReason::Breakpoint)
            ) {
                break;
            }
            session.context.interrupt.check()?;
        }
        Ok(())
    })
}

pub(super) fn forwards(text: &str, movement: Movement) -> Result<Action> {
    repeated(text, move |session| session.resume(movement))
}

pub(super) fn nexti(text: &str) -> Result<Action> {
    repeated(text, |session| session.step_with(Stride::OverInstruction))
}

pub(super) fn backwards(text: &str, movement: Movement) -> Result<Action> {
    repeated(text, move |session| session.reverse(movement))
}

pub(super) fn back(text: &str) -> Result<Action> {
    repeated(text, Session::back)
}

pub(super) fn until(text: &str) -> Result<Action> {
    let location = (!text.is_empty()).then(|| Location::parse(text)).transpose()?;
    action(move |session| session.until(location.clone()))
}

pub(super) fn input(text: &str) -> Result<Action> {
    let line = format!("{text}\n");
    action(move |session| {
        if session.backend.cpu().is_some() {
            return session.gdb().map(drop);
        }
        session.program_input().send(line.as_bytes());
        Ok(())
    })
}

pub(super) fn release(text: &str, kill: bool) -> Result<Action> {
    nothing(text)?;
    let done = if kill { "The program was killed." } else { "Detached; the program runs on." };
    reporting(move |session| session.release(kill).map(|()| Report::message(done)))
}

pub(super) fn focus(text: &str) -> Result<Action> {
    if let Some(number) = text.strip_prefix("host") {
        let focus = Focus::Host(optional_number(number.trim())?.unwrap_or(1));
        return reporting(move |session| session.set_focus(focus).map(Report::Focus));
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
            return session.place(session.viewpoint()?).map(Report::Focus);
        };
        if let Some(kernel) = kernel {
            let grid = super::info::running_grids(session)?.get(kernel).copied();
            let grid = grid.ok_or_else(|| {
                Error::no_such("kernel", format!("{kernel}; `info cuda kernels` lists them"))
            })?;
            (request.device, request.grid) = (Some(grid.device), Some(grid.id));
        }
        session.focus_gpu(request).map(Report::Focus)
    })
}

/// `direction` is 1 for outwards, -1 for inwards, and 0 for a level that is given outright.
pub(super) fn frame(text: &str, direction: isize) -> Result<Action> {
    let given: Option<u16> = optional_number(text)?;
    reporting(move |session| {
        let level = match direction {
            0 => Some(given.map_or(session.frame(), usize::from)),
            _ => session.frame().checked_add_signed(direction * given.unwrap_or(1) as isize),
        };
        session
            .select_frame(level.ok_or_else(|| Error::no_such("frame", "below frame 0"))?)
            .map(Report::Frame)
    })
}

pub(super) fn save(text: &str) -> Result<Action> {
    if text.is_empty() {
        return Err(Error::Syntax("the file's name is missing".into()));
    }
    let path = PathBuf::from(text.trim_matches('"'));
    reporting(move |session| {
        let (stops, path) = (plural(session.save(&path)? as u64, "stop"), path.display());
        Ok(Report::message(format!("Saved {stops}; `warpdbg --replay {path}` opens them.")))
    })
}

pub(super) fn gdb(text: &str) -> Result<Action> {
    if text.is_empty() || text.contains('\n') {
        return Err(Error::Syntax("it takes one line".into()));
    }
    let line = text.to_owned();
    reporting(move |session| session.raw_gdb(&line).map(Report::message))
}

//! `info`, with cuda-gdb's tables.

use super::Action;
use super::{action, inspecting, moving, reporting, stopping};
use crate::Session;
use warpdbg_cuda::{Grid, WARP_SIZE};
use warpdbg_inspect::{site_of, users_frame};
use warpdbg_report::{Error, Report, Result};
use warpdbg_target::{Code, Debuggee, Lane, Warp};

/// The topics of `info`. As in gdb, an abbreviation means the first topic that starts with it.
pub(crate) const TOPICS: [&str; 9] =
    ["args", "breakpoints", "cuda", "display", "frame", "locals", "registers", "stack", "threads"];
pub(crate) const CUDA_TOPICS: [&str; 6] =
    ["blocks", "devices", "kernels", "lanes", "threads", "warps"];

pub(crate) fn info(text: &str) -> Result<Action> {
    let words = Vec::from_iter(text.split_whitespace());
    let topic = |at: usize, among: &[&'static str]| {
        among
            .iter()
            .copied()
            .find(|topic| words.get(at).is_some_and(|word| topic.starts_with(word)))
    };
    let listing = |table: fn(&Session) -> Result<Vec<Vec<String>>>| {
        reporting(move |session| table(session).map(aligned))
    };
    match (topic(0, &TOPICS), topic(1, &CUDA_TOPICS), words.len()) {
        (Some("args"), _, 1) => inspecting::looking("", |session, at| {
            session.inspect().arguments(at).map(Report::Locals)
        }),
        (Some("locals"), _, 1) => inspecting::locals(""),
        (Some("breakpoints"), ..) => stopping::list(&words[1..].join(" ")),
        (_, _, 1) if "watchpoints".starts_with(text) => stopping::list(""),
        (_, _, 1) if ["line", "source"].contains(&text) => moving::frame("", 0),
        (Some("frame"), _, 1) => moving::frame("", 0),
        (Some("stack"), _, 1) => inspecting::backtrace(""),
        (Some("display"), _, 1) => reporting(|session| {
            let all = Vec::from_iter(
                (1..)
                    .zip(&session.control.displays)
                    .map(|(number, display)| format!("{number}: {}", display.text)),
            );
            Ok(Report::message(if all.is_empty() {
                "Nothing is shown at each stop.".to_owned()
            } else {
                all.join("\n")
            }))
        }),
        (Some("registers"), _, 1) => inspecting::registers(""),
        (Some("registers"), ..) => {
            let print =
                |name: &&str| inspecting::print(&format!("${}", name.trim_start_matches('$')));
            let all = words[1..].iter().map(print).collect::<Result<Vec<_>>>()?;
            action(move |session| all.iter().try_for_each(|print| print(session)))
        }
        (Some("threads"), _, 1) => reporting(host_threads),
        (Some("cuda"), Some("threads" | "blocks"), 2) => inspecting::threads(""),
        (Some("cuda"), Some("kernels"), 2) => listing(kernels),
        (Some("cuda"), Some("devices"), 2) => listing(devices),
        (Some("cuda"), Some("warps"), 2) => listing(warps),
        (Some("cuda"), Some("lanes"), 2) => listing(lanes),
        _ => {
            Err(Error::syntax(format!("we have no `info {text}`; `gdb info {text}` asks cuda-gdb")))
        }
    }
}

fn host_threads(session: &mut Session) -> Result<Report> {
    if !matches!(session.control.debuggee(), Debuggee::Program(_) | Debuggee::Process(_)) {
        return session.inspect().threads(None).map(Report::Threads);
    }
    let lines = session
        .inspect()
        .live_host()?
        .threads()?
        .into_iter()
        .map(|(number, name)| format!("host {number}  {name}\n"));
    Ok(Report::message(lines.collect::<String>()))
}

/// Lays out a table in columns. The first row has the headings.
fn aligned(rows: Vec<Vec<String>>) -> Report {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    match rows.len() {
        ..2 => Report::message("No kernel is running."),
        _ => Report::message(Vec::from_iter(rows.iter().map(line)).join("\n")),
    }
}

macro_rules! row {
    ($($cell:expr),*) => { vec![$($cell.to_string()),*] };
}

fn mark(is_in_focus: bool) -> &'static str {
    if is_in_focus { "*" } else { "" }
}

/// Returns the grids on the GPU. A kernel's number is its place in this list.
pub(crate) fn running_grids(session: &Session) -> Result<Vec<Grid>> {
    let mut grids = session.inspect().machine()?.grids()?;
    grids.sort_by_key(|grid| (grid.device, grid.id));
    Ok(grids)
}

fn kernels(session: &Session) -> Result<Vec<Vec<String>>> {
    let (warps, focus) = (session.inspect().warps()?, session.inspect().gpu_focus().ok());
    let mut rows =
        vec![row!["", "Kernel", "Device", "Grid", "Blocks", "Threads", "Resident warps", "Name"]];
    for (number, grid) in running_grids(session)?.into_iter().enumerate() {
        let grid_warps = Vec::from_iter(warps.iter().filter(|warp| warp.first.grid == grid));
        let thread = grid_warps
            .iter()
            .find_map(|warp| session.inspect().thread(warp.active_lanes().next()?.thread).ok());
        let name = thread
            .and_then(|thread| Some(thread.kernel()?.function.name.clone()))
            .unwrap_or("??".into());
        rows.push(row![
            mark(focus.is_some_and(|id| id.grid == grid)),
            number,
            grid.device,
            grid.id,
            grid.blocks,
            grid.threads,
            grid_warps.len(),
            name
        ]);
    }
    Ok(rows)
}

fn devices(session: &Session) -> Result<Vec<Vec<String>>> {
    let (machine, focus) = (session.inspect().machine()?, session.inspect().gpu_focus().ok());
    let mut rows = vec![row!["", "Device", "Runs code for", "Kernels", "Resident warps"]];
    for warps in
        session.inspect().warps()?.chunk_by(|a, b| a.first.grid.device == b.first.grid.device)
    {
        let device = warps[0].first.grid.device;
        let code = match (machine.interpreter_state(), machine.image_at(warps[0].pc)) {
            (Some(_), _) => "the interpreter".to_owned(),
            (_, image) => image.map_or("??".to_owned(), |image| image.module.arch().to_string()),
        };
        let kernels = warps.chunk_by(|a, b| a.first.grid == b.first.grid).count();
        rows.push(row![
            mark(focus.is_some_and(|id| id.grid.device == device)),
            device,
            code,
            kernels,
            warps.len()
        ]);
    }
    Ok(rows)
}

fn place(session: &Session, pc: warpdbg_cuda::Pc) -> Result<String> {
    let code = Code::at(session.inspect().machine()?, pc);
    let frames = code.map(|code| code.function.frames(code.offset)).unwrap_or_default();
    let frame = users_frame(&frames);
    Ok(frame.map(|frame| site_of(frame).location()).unwrap_or_default())
}

/// Returns the rows of `info cuda warps`, for the block in focus.
fn warps(session: &Session) -> Result<Vec<Vec<String>>> {
    let focus = session.inspect().gpu_focus()?;
    let mut rows = vec![row!["", "Warp", "First thread", "Active", "Diverged", "PC", "Line"]];
    for Warp { first, valid, active, pc, .. } in
        session.inspect().machine()?.warps(Some(focus.block))?
    {
        if first.grid == focus.grid {
            let [active, diverged] = [active, valid & !active].map(|mask| format!("{mask:#010x}"));
            rows.push(row![
                mark(first.warp() == focus.warp()),
                first.warp(),
                first.thread(),
                active,
                diverged,
                pc,
                place(session, pc)?
            ]);
        }
    }
    Ok(rows)
}

fn lanes(session: &Session) -> Result<Vec<Vec<String>>> {
    let focus = session.inspect().gpu_focus()?;
    let (all, mut rows) = (
        session.inspect().machine()?.lanes(focus)?,
        vec![row!["", "Lane", "Thread", "State", "PC", "Line"]],
    );
    let threads = (0..WARP_SIZE).map(|lane| focus.with_lane(lane));
    for id in threads.filter(|id| u64::from(id.rank) < id.grid.threads.volume()) {
        let rest = match all.iter().find(|lane| lane.thread == id) {
            Some(&Lane { active, pc, .. }) => {
                row![if active { "active" } else { "diverged" }, pc, place(session, pc)?]
            }
            None => row!["exited", "", ""],
        };
        rows.push([row![mark(id == focus), id.lane(), id.thread()], rest].concat());
    }
    Ok(rows)
}

//! Explains a hang: who waits where, and for what.

mod missing_blocks;
mod occupancy;

use crate::investigator::Investigator;
use itertools::Itertools;
use missing_blocks::Missing;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use warpdbg_cuda::{Dim3, Grid, ThreadId};
use warpdbg_inspect::{Inspector, WaitState, every_lane, group_at, kernel_arguments};
use warpdbg_report::{Cause, Diagnosis, Note, Result, Site, WaitKind, Waiters, Waiting, plural};
use warpdbg_target::{Code, Lane, Log};

/// How many warps outside a kernel's own code have their callers read. Further warps borrow those
/// of one at the same instruction.
const MAX_UNWOUND: usize = 512;
const TOLD_WAITS: usize = 4;

/// Threads that wait for the same thing on the same line, in blocks that are all alike.
struct WaitGroup {
    state: WaitState,
    lead: Lane,
    threads: Vec<ThreadId>,
}

/// Where all threads of a hung GPU stand at one moment.
pub(crate) struct HangSnapshot {
    /// The groups for each kind of block, commonest first. Those that others wait for lead.
    kinds_of_block: Vec<Vec<WaitGroup>>,
    blocks: HashSet<(Grid, Dim3)>,
    waits: Vec<Waiters>,
}

/// Sorts threads into groups by what they wait for, and blocks into kinds by their groups.
fn group_by_wait(inspector: Inspector<'_>, lanes: &[Lane]) -> Result<Vec<Vec<WaitGroup>>> {
    let (machine, mut unwound) = (inspector.machine()?, 0);
    let (mut by_pc, mut states) = (HashMap::new(), Vec::<WaitState>::new());
    let mut kinds = HashMap::<BTreeSet<usize>, Vec<(usize, Lane)>>::new();
    let has_callers = |pc| Code::at(machine, pc).is_none_or(|code| !code.function.is_kernel);
    for block in lanes.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let mut members = Vec::new();
        for warp in block.chunk_by(|a, b| a.thread.warp() == b.thread.warp()) {
            let is_apart = warp.iter().any(|lane| lane.pc != warp[0].pc);
            let key = |lane: &Lane| (lane.pc, lane.halted, is_apart);
            for lane in warp.iter().unique_by(|lane| key(lane)) {
                if !by_pc.contains_key(&key(lane))
                    || (unwound < MAX_UNWOUND && has_callers(lane.pc))
                {
                    let new = inspector.thread_on(machine, *lane).wait_state(is_apart);
                    let known =
                        states.iter().position(|it| it.kind == new.kind && it.site == new.site);
                    by_pc.insert(key(lane), known.unwrap_or(states.len()));
                    states.extend(known.is_none().then_some(new));
                    unwound += 1;
                }
            }
            members.extend(warp.iter().map(|lane| (by_pc[&key(lane)], *lane)));
        }
        // Where running threads are is chance, so it makes no kind of block.
        let is_running = |index: usize| states[index].kind == WaitKind::Running;
        let kind =
            members.iter().map(|&(index, _)| if is_running(index) { usize::MAX } else { index });
        kinds.entry(kind.collect()).or_default().extend(members);
    }
    let group = |alike: &[(usize, Lane)]| {
        let threads = alike.iter().map(|(_, lane)| lane.thread).collect();
        WaitGroup { state: states[alike[0].0].clone(), lead: alike[0].1, threads }
    };
    let kinds = kinds.into_values().sorted_by_key(|it| (Reverse(it.len()), it[0].1.thread.order()));
    let kinds = kinds.map(|mut members| {
        members.sort_by_key(|(index, _)| *index);
        let groups = members.chunk_by(|a, b| a.0 == b.0).map(group);
        groups.sorted_by_key(|it| (it.state.kind, Reverse(it.threads.len()))).collect()
    });
    Ok(kinds.collect())
}

fn block_of(lane: &Lane) -> (Grid, Dim3) {
    (lane.thread.grid, lane.thread.block)
}

impl HangSnapshot {
    /// Takes a snapshot, or returns `None` if no kernel is running.
    pub fn take(inspector: Inspector<'_>) -> Result<Option<Self>> {
        let machine = inspector.machine()?;
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let kinds_of_block = group_by_wait(inspector, &lanes)?;
        let log = inspector.log();
        let waiters = |WaitGroup { state, lead, threads }: &WaitGroup| {
            let thread = inspector.thread_on(machine, *lead);
            let polled = thread.polled(&thread.wait_state(true), log.as_deref());
            let is_unknown = polled.is_none() && state.kind <= WaitKind::Poll;
            let what = if is_unknown { WaitKind::Running } else { state.kind };
            Waiters { what, count: threads.len() as u64, site: state.site.clone(), polled }
        };
        let waits = kinds_of_block.iter().flatten().map(waiters).collect();
        let blocks = lanes.iter().map(block_of).collect();
        Ok((!lanes.is_empty()).then_some(Self { kinds_of_block, blocks, waits }))
    }

    /// Returns the group that the others are likeliest to wait for.
    fn cause(&self) -> &WaitGroup {
        &self.kinds_of_block[0][0]
    }

    /// Says who waits for what, in each kind of block.
    fn story(&self) -> String {
        let (mut waits, mut parts) = (self.waits.iter(), Vec::new());
        for groups in &self.kinds_of_block {
            let told = Vec::from_iter(waits.by_ref().take(groups.len()).map(Waiters::to_string));
            let more = if told.len() > TOLD_WAITS { "; and others elsewhere" } else { "" };
            let blocks: HashSet<_> =
                groups.iter().flat_map(|group| &group.threads).map(|id| id.block).collect();
            let place = match (self.kinds_of_block.len(), blocks.len()) {
                (1, _) => String::new(),
                (_, 1) => format!("in block {}, ", groups[0].lead.thread.block.brief()),
                (_, count) => format!("in {}, ", plural(count as u64, "block")),
            };
            parts.push(format!("{place}{}{more}", told[..told.len().min(TOLD_WAITS)].join("; ")));
        }
        let more = if parts.len() > TOLD_WAITS { ". Other blocks stand elsewhere" } else { "" };
        parts[..parts.len().min(TOLD_WAITS)].join(". And ") + more
    }

    /// Says what has changed since an earlier snapshot.
    fn progress(&self, earlier: Option<&Self>) -> Note {
        let all_wait = self.waits.iter().all(|waiters| waiters.what != WaitKind::Running);
        match earlier {
            None => Note::OneMoment,
            Some(it) if it.blocks != self.blocks => turnover(&it.blocks, &self.blocks),
            Some(earlier) if earlier.waits == self.waits && all_wait => Note::NoProgress,
            Some(_) => Note::ThreadsMoving,
        }
    }
}

/// Says what it means that two snapshots have different blocks. Blocks that come and go do not
/// clear one that stays.
fn turnover(before: &HashSet<(Grid, Dim3)>, now: &HashSet<(Grid, Dim3)>) -> Note {
    let stayed = || now.intersection(before);
    let grids =
        |blocks: &HashSet<(Grid, Dim3)>| HashSet::<_>::from_iter(blocks.iter().map(|it| it.0));
    let first = stayed().min_by_key(|(grid, block)| (grid.id, grid.blocks.linear(*block)));
    match (first.map(|(_, block)| block.brief()), stayed().count() as u64) {
        (Some(first), 1) => Note::BlockStays(first),
        (Some(first), count) => Note::BlocksStay { first, others: plural(count - 1, "other") },
        _ if grids(before).is_disjoint(&grids(now)) => Note::LaunchReplaced,
        _ => Note::BlocksReplaced,
    }
}

/// Returns what speaks against a hang of the host, when no kernel is seen.
fn why_unseen(log: &Log) -> Option<Note> {
    Some(match log.journal.unfinished_hidden_launches() {
        Some(graph) => Note::UnfinishedGraph { at: log.caller(graph.stack).location() },
        None if log.journal.launches.is_empty() && log.journal.hidden_launches.is_none() => {
            Note::NoLaunchYet
        }
        None => Note::AwaitedLaunch(log.describe(log.unfinished().next_back()?)),
    })
}

impl Investigator<'_> {
    /// Explains a program that is still running, by where its GPU threads or else its host stand.
    pub(crate) fn explain_hang(&self) -> Result<Diagnosis> {
        let Some(now) = HangSnapshot::take(self.inspector)? else {
            let host = |site: &Site| format!("No kernel is running. The host is in {site}.");
            let mut report = self.on_host(Cause::Hang, host)?;
            report.notes.extend(self.inspector.log().and_then(|log| why_unseen(&log)));
            return Ok(report);
        };
        let WaitGroup { state, lead, .. } = now.cause();
        let (thread, mut story) = (self.inspector.thread(lead.thread)?, now.story());
        let earlier = &self.state.evidence.borrow().earlier_snapshot;
        let have_stayed = earlier.as_ref().is_some_and(|earlier| earlier.blocks == now.blocks);
        let mut report = self.pointing_at(&state.site);
        match now.missing(self.inspector.machine()?, have_stayed) {
            Some(Missing::Certain(why)) => story = format!("{why}. {story}"),
            Some(Missing::Possible(note)) => report.notes.push(*note),
            None => {}
        }
        report.notes.push(now.progress(earlier.as_ref()));
        let groups = now
            .kinds_of_block
            .iter()
            .flat_map(|it| it.iter().sorted_by_key(|it| Reverse(it.threads.len())));
        for WaitGroup { state, threads, .. } in groups {
            let waiting = (state.kind == WaitKind::Barrier).then_some(Waiting::Barrier);
            report.groups.push(group_at((state.site.clone(), waiting), threads));
        }
        report.kernel = thread.kernel().map(|code| code.function.name.to_string());
        report.arguments = kernel_arguments(&thread);
        report.frames = if state.frames.len() > 1 { state.frames.clone() } else { Vec::new() };
        let summary =
            format!("Hang in kernel {}: {story}.", report.kernel.as_deref().unwrap_or("??"));
        Ok(Diagnosis { cause: Cause::Hang, summary, waits: now.waits, ..report })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_that_end_do_not_clear_one_that_stays() {
        let blocks = |id, all: &[u32]| {
            let grid = Grid { device: 0, id, blocks: Dim3([99, 1, 1]), threads: Dim3([1; 3]) };
            HashSet::from_iter(all.iter().map(|&x| (grid, Dim3([x, 0, 0]))))
        };
        for (id, now, words) in [
            (1, &[7, 8][..], "slow, and not stuck"),
            (1, &[5, 8], "block 5 is still there"),
            (1, &[6, 4, 5], "block 4 and 2 others are still there"),
            (2, &[4, 5, 6], "another launch"),
        ] {
            let told = turnover(&blocks(1, &[3, 4, 5, 6]), &blocks(id, now)).to_string();
            assert!(told.contains(words), "{told}");
        }
    }
}

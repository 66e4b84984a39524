//! Explains a hang: who waits where, and for what.

use crate::investigator::Investigator;
use crate::missing_blocks::{MissingBlocks, ResidentBlocks};
use std::collections::{BTreeSet, HashMap, HashSet};
use warpdbg_cuda::{Dim3, Grid, ThreadId};
use warpdbg_inspect::{Inspector, WaitState, every_lane, group, kernel_arguments};
use warpdbg_report::Note;
use warpdbg_report::{Cause, Diagnosis, Result, Site, WaitKind, Waiters, Waiting, plural};
use warpdbg_target::{Code, Lane, Log, Machine};

/// How many warps outside a kernel's own code have their callers read. Further warps borrow those
/// of one at the same instruction.
const MAX_UNWOUND: usize = 512;
const TOLD_WAITS: usize = 4;

/// Threads that wait for the same thing on the same line, in blocks that are all alike.
struct WaitGroup {
    wait_state: WaitState,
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

fn group_by_wait(inspector: Inspector<'_>, lanes: &[Lane]) -> Result<Vec<Vec<WaitGroup>>> {
    let (machine, mut unwound) = (inspector.machine()?, 0);
    let (mut by_pc, mut wait_states) = (HashMap::new(), Vec::<WaitState>::new());
    let mut kinds = HashMap::<BTreeSet<usize>, Vec<(usize, Lane)>>::new();
    for block in
        lanes.chunk_by(|a, b| (a.thread.grid, a.thread.block) == (b.thread.grid, b.thread.block))
    {
        let mut members = Vec::new();
        for warp in block.chunk_by(|a, b| a.thread.warp() == b.thread.warp()) {
            let (is_apart, mut seen) =
                (warp.iter().any(|lane| lane.pc != warp[0].pc), HashSet::new());
            for lane in warp {
                let key = (lane.pc, lane.halted, is_apart);
                let has_callers =
                    || Code::at(machine, lane.pc).is_none_or(|code| !code.function.is_kernel);
                if seen.insert(key)
                    && (!by_pc.contains_key(&key) || (unwound < MAX_UNWOUND && has_callers()))
                {
                    let state = inspector.thread_on(machine, *lane).wait_state(is_apart);
                    let known = wait_states
                        .iter()
                        .position(|other| (other.kind, &other.site) == (state.kind, &state.site));
                    by_pc.insert(key, known.unwrap_or(wait_states.len()));
                    wait_states.extend(known.is_none().then_some(state));
                    unwound += 1;
                }
                members.push((by_pc[&key], *lane));
            }
        }
        // Where running threads are is chance, so it makes no kind of block.
        let kind = members.iter().map(|(index, _)| {
            if wait_states[*index].kind == WaitKind::Running { usize::MAX } else { *index }
        });
        kinds.entry(kind.collect()).or_default().extend(members);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|all| (std::cmp::Reverse(all.len()), all[0].1.thread.order()));
    let groups = |mut all: Vec<(usize, Lane)>| {
        all.sort_by_key(|(index, _)| *index);
        let crowd = |alike: &[(usize, Lane)]| WaitGroup {
            wait_state: wait_states[alike[0].0].clone(),
            lead: alike[0].1,
            threads: alike.iter().map(|(_, lane)| lane.thread).collect(),
        };
        let mut groups: Vec<_> = all.chunk_by(|a, b| a.0 == b.0).map(crowd).collect();
        groups.sort_by_key(|it| (it.wait_state.kind, std::cmp::Reverse(it.threads.len())));
        groups
    };
    Ok(kinds.into_iter().map(groups).collect())
}

impl HangSnapshot {
    /// Takes a snapshot, or returns `None` if no kernel is running.
    pub fn take(inspector: Inspector<'_>) -> Result<Option<Self>> {
        let machine = inspector.machine()?;
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let kinds_of_block = group_by_wait(inspector, &lanes)?;
        let log = inspector.log();
        let waiters = |crowd: &WaitGroup| {
            let (WaitState { kind, site, .. }, thread) =
                (&crowd.wait_state, inspector.thread_on(machine, crowd.lead));
            let polled = thread.polled(&thread.wait_state(true), log.as_deref());
            let what =
                if polled.is_none() && *kind <= WaitKind::Poll { WaitKind::Running } else { *kind };
            Waiters { what, count: crowd.threads.len() as u64, site: site.clone(), polled }
        };
        let waits = kinds_of_block.iter().flatten().map(waiters).collect();
        let blocks = lanes.iter().map(|lane| (lane.thread.grid, lane.thread.block)).collect();
        Ok((!lanes.is_empty()).then_some(Self { kinds_of_block, blocks, waits }))
    }

    fn missing_blocks(
        &self,
        machine: &dyn Machine,
        earlier: Option<&Self>,
    ) -> Option<MissingBlocks> {
        let polls = |group: &WaitGroup| group.wait_state.kind == WaitKind::Poll;
        let residents = ResidentBlocks {
            blocks: &self.blocks,
            waits: &self.waits,
            lead: self.kinds_of_block.first()?.first()?.lead,
            all_poll: self.kinds_of_block.iter().all(|groups| groups.iter().any(polls)),
            have_stayed: earlier.is_some_and(|earlier| earlier.blocks == self.blocks),
        };
        residents.missing_blocks(machine)
    }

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
            Some(earlier) if earlier.blocks != self.blocks => {
                turnover(&earlier.blocks, &self.blocks)
            }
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
    pub(crate) fn explain_hang(&self) -> Result<Diagnosis> {
        let Some(look) = HangSnapshot::take(self.inspector)? else {
            let host = |site: &Site| format!("No kernel is running. The host is in {site}.");
            let mut found = self.on_host(Cause::Hang, host)?;
            found.notes.extend(self.inspector.log().and_then(|log| why_unseen(&log)));
            return Ok(found);
        };
        let cause = &look.kinds_of_block[0][0];
        let thread = self.inspector.thread(cause.lead.thread)?;
        let kernel = thread.kernel().map(|code| code.function.name.to_string());
        let evidence = self.state.evidence.borrow();
        let earlier = evidence.earlier_snapshot.as_ref();
        let (story, caveat) = match look.missing_blocks(self.inspector.machine()?, earlier) {
            Some(MissingBlocks::Certain(words)) => (format!("{words}. {}", look.story()), None),
            Some(MissingBlocks::Possible(note)) => (look.story(), Some(note)),
            None => (look.story(), None),
        };
        let groups = look.kinds_of_block.iter().flat_map(|groups| {
            let of = |it: &WaitGroup| {
                let waiting = (it.wait_state.kind == WaitKind::Barrier).then_some(Waiting::Barrier);
                group((it.wait_state.site.clone(), waiting), &it.threads)
            };
            let mut all: Vec<_> = groups.iter().map(of).collect();
            all.sort_by_key(|group| std::cmp::Reverse(group.count));
            all
        });
        let diagnosis = Diagnosis {
            cause: Cause::Hang,
            summary: format!("Hang in kernel {}: {story}.", kernel.as_deref().unwrap_or("??")),
            kernel,
            arguments: kernel_arguments(&thread),
            notes: caveat.into_iter().chain([look.progress(earlier)]).collect(),
            groups: groups.collect(),
            frames: Some(cause.wait_state.frames.clone())
                .filter(|frames| frames.len() > 1)
                .unwrap_or_default(),
            ..self.pointing_at(&cause.wait_state.site)
        };
        Ok(Diagnosis { waits: look.waits, ..diagnosis })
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

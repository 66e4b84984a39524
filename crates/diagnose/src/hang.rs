//! Who waits where, and for what.

use crate::absence::{Absence, Residents};
use crate::investigator::Investigator;
use std::collections::{BTreeSet, HashMap, HashSet};
use warpdbg_cuda::{Dim3, Grid, ThreadId};
use warpdbg_inspect::{Inspector, Situation, every_lane, group, kernel_arguments};
use warpdbg_report::{Cause, Diagnosis, Result, Site, WaitKind, Waiters, Waiting, plural};
use warpdbg_target::{Code, Lane, Log, Machine};

/// Outside a kernel's own code, each warp's callers are read. Beyond so many, those of a warp at
/// the same instruction stand in.
const MAX_UNWOUND: usize = 512;
const TOLD_WAITS: usize = 4;

/// Threads in one situation, in blocks that are all alike.
struct Crowd {
    situation: Situation,
    lead: Lane,
    threads: Vec<ThreadId>,
}

/// One look at a hang.
pub(crate) struct Look {
    /// Those of the commonest kind of block come first, and within each the causes.
    kinds_of_block: Vec<Vec<Crowd>>,
    blocks: HashSet<(Grid, Dim3)>,
    waits: Vec<Waiters>,
}

fn sort_into_crowds(inspector: Inspector<'_>, lanes: &[Lane]) -> Result<Vec<Vec<Crowd>>> {
    let (machine, mut unwound) = (inspector.machine()?, 0);
    let (mut by_pc, mut situations) = (HashMap::new(), Vec::<Situation>::new());
    let mut kinds = HashMap::<BTreeSet<usize>, Vec<(usize, Lane)>>::new();
    for block in
        lanes.chunk_by(|a, b| (a.thread.grid, a.thread.block) == (b.thread.grid, b.thread.block))
    {
        let mut members = Vec::new();
        for warp in block.chunk_by(|a, b| a.thread.warp() == b.thread.warp()) {
            let (is_apart, mut seen) =
                (warp.iter().any(|own| own.pc != warp[0].pc), HashSet::new());
            for lane in warp {
                let key = (lane.pc, lane.halted, is_apart);
                let has_callers =
                    || Code::at(machine, lane.pc).is_none_or(|own| !own.function.is_kernel);
                if seen.insert(key)
                    && (!by_pc.contains_key(&key) || (unwound < MAX_UNWOUND && has_callers()))
                {
                    let own = inspector.thread_on(machine, *lane).situation(is_apart);
                    let known = situations
                        .iter()
                        .position(|other| (other.kind, &other.site) == (own.kind, &own.site));
                    by_pc.insert(key, known.unwrap_or(situations.len()));
                    situations.extend(known.is_none().then_some(own));
                    unwound += 1;
                }
                members.push((by_pc[&key], *lane));
            }
        }
        // Where running threads are is chance, so it makes no kind of block.
        let kind = members.iter().map(|(own, _)| {
            if situations[*own].kind == WaitKind::Running { usize::MAX } else { *own }
        });
        kinds.entry(kind.collect()).or_default().extend(members);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|all| (std::cmp::Reverse(all.len()), all[0].1.thread.order()));
    let crowds = |mut all: Vec<(usize, Lane)>| {
        all.sort_by_key(|(own, _)| *own);
        let crowd = |alike: &[(usize, Lane)]| Crowd {
            situation: situations[alike[0].0].clone(),
            lead: alike[0].1,
            threads: alike.iter().map(|(_, lane)| lane.thread).collect(),
        };
        let mut crowds: Vec<_> = all.chunk_by(|a, b| a.0 == b.0).map(crowd).collect();
        crowds.sort_by_key(|own| (own.situation.kind, std::cmp::Reverse(own.threads.len())));
        crowds
    };
    Ok(kinds.into_iter().map(crowds).collect())
}

impl Look {
    /// `None` if no kernel is running.
    pub fn take(inspector: Inspector<'_>) -> Result<Option<Self>> {
        let machine = inspector.machine()?;
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let kinds_of_block = sort_into_crowds(inspector, &lanes)?;
        let log = inspector.log();
        let waiters = |crowd: &Crowd| {
            let (Situation { kind, site, .. }, thread) =
                (&crowd.situation, inspector.thread_on(machine, crowd.lead));
            let polled = thread.polled(&thread.situation(true), log.as_deref());
            let what =
                if polled.is_none() && *kind <= WaitKind::Poll { WaitKind::Running } else { *kind };
            Waiters { what, count: crowd.threads.len() as u64, site: site.clone(), polled }
        };
        let waits = kinds_of_block.iter().flatten().map(waiters).collect();
        let blocks = lanes.iter().map(|own| (own.thread.grid, own.thread.block)).collect();
        Ok((!lanes.is_empty()).then_some(Self { kinds_of_block, blocks, waits }))
    }

    fn absence(&self, machine: &dyn Machine, earlier: Option<&Self>) -> Option<Absence> {
        let polls = |own: &Crowd| own.situation.kind == WaitKind::Poll;
        let residents = Residents {
            blocks: &self.blocks,
            waits: &self.waits,
            lead: self.kinds_of_block.first()?.first()?.lead,
            all_poll: self.kinds_of_block.iter().all(|own| own.iter().any(polls)),
            have_stayed: earlier.is_some_and(|own| own.blocks == self.blocks),
        };
        residents.absence(machine)
    }

    fn story(&self) -> String {
        let (mut waits, mut parts) = (self.waits.iter(), Vec::new());
        for crowds in &self.kinds_of_block {
            let told = Vec::from_iter(waits.by_ref().take(crowds.len()).map(Waiters::to_string));
            let more = if told.len() > TOLD_WAITS { "; and others elsewhere" } else { "" };
            let blocks: HashSet<_> =
                crowds.iter().flat_map(|own| &own.threads).map(|own| own.block).collect();
            let place = match (self.kinds_of_block.len(), blocks.len()) {
                (1, _) => String::new(),
                (_, 1) => format!("in block {}, ", crowds[0].lead.thread.block.brief()),
                (_, count) => format!("in {}, ", plural(count as u64, "block")),
            };
            parts.push(format!("{place}{}{more}", told[..told.len().min(TOLD_WAITS)].join("; ")));
        }
        let more = if parts.len() > TOLD_WAITS { ". Other blocks stand elsewhere" } else { "" };
        parts[..parts.len().min(TOLD_WAITS)].join(". And ") + more
    }

    /// What a comparison with an earlier look says.
    fn progress(&self, earlier: Option<&Self>) -> String {
        let waits_only = self.waits.iter().all(|own| own.what != WaitKind::Running);
        let words = match earlier {
            None => "This is one moment. A kernel that is only slow looks the same.",
            Some(own) if own.blocks != self.blocks => return turnover(&own.blocks, &self.blocks),
            Some(own) if own.waits == self.waits && waits_only => {
                "Nothing has changed since a look just before."
            }
            Some(_) => {
                "No block has ended since a look just before, but threads are moving. A long loop looks the same."
            }
        };
        words.to_owned()
    }
}

/// What it shows that two looks have found different blocks. Those that come and go say nothing
/// for one that stays.
fn turnover(before: &HashSet<(Grid, Dim3)>, now: &HashSet<(Grid, Dim3)>) -> String {
    let stayed = || now.intersection(before);
    let grids = |all: &HashSet<(Grid, Dim3)>| HashSet::<_>::from_iter(all.iter().map(|own| own.0));
    match stayed().min_by_key(|(grid, block)| (grid.id, grid.blocks.linear(*block))) {
        Some((_, first)) => {
            let (first, others) = (first.brief(), stayed().count() as u64 - 1);
            let who = match others {
                0 => format!("block {first} is"),
                _ => format!("block {first} and {} are", plural(others, "other")),
            };
            format!(
                "Blocks have come or gone since a look just before, but {who} still there, slow or stuck."
            )
        }
        None if grids(before).is_disjoint(&grids(now)) => {
            "A look just before found another launch, which has ended. The host may be launching without end.".into()
        }
        None => "All blocks of a look just before have ended, so it is slow, and not stuck.".into(),
    }
}

/// What speaks against a hang of the host, when no kernel is seen.
fn why_unseen(log: &Log) -> Option<String> {
    if let Some(graph) = log.journal.unfinished_hidden_launches() {
        let place = log.caller(graph.stack).location();
        return Some(format!(
            "Not known to have finished: the graph with conditional nodes that was launched at {place}."
        ));
    }
    if log.journal.launches.is_empty() && log.journal.hidden_launches.is_none() {
        return Some(
            "It has launched none yet, so it may only be slow to start, and need more time.".into(),
        );
    }
    let launch = log.describe(log.unfinished().next_back()?);
    Some(format!(
        "Not known to have finished: {launch}. If the host waits for that, other processes may be holding the GPU."
    ))
}

impl Investigator<'_> {
    pub(crate) fn explain_hang(&self) -> Result<Diagnosis> {
        let Some(look) = Look::take(self.inspector)? else {
            let host = |site: &Site| format!("No kernel is running. The host is in {site}.");
            let mut found = self.on_host(Cause::Hang, host)?;
            found.notes.extend(self.inspector.log().and_then(|log| why_unseen(&log)));
            return Ok(found);
        };
        let cause = &look.kinds_of_block[0][0];
        let thread = self.inspector.thread(cause.lead.thread)?;
        let kernel = thread.kernel().map(|code| code.function.name.to_string());
        let evidence = self.state.evidence.borrow();
        let earlier = evidence.first_look.as_ref();
        let (story, caveat) = match look.absence(self.inspector.machine()?, earlier) {
            Some(Absence::Shown(words)) => (format!("{words}. {}", look.story()), None),
            Some(Absence::Possible(words)) => (look.story(), Some(words)),
            None => (look.story(), None),
        };
        let groups = look.kinds_of_block.iter().flat_map(|crowds| {
            let of = |own: &Crowd| {
                let waiting = (own.situation.kind == WaitKind::Barrier).then_some(Waiting::Barrier);
                group((own.situation.site.clone(), waiting), &own.threads)
            };
            let mut all: Vec<_> = crowds.iter().map(of).collect();
            all.sort_by_key(|own| std::cmp::Reverse(own.count));
            all
        });
        let diagnosis = Diagnosis {
            cause: Cause::Hang,
            summary: format!("Hang in kernel {}: {story}.", kernel.as_deref().unwrap_or("??")),
            kernel,
            arguments: kernel_arguments(&thread),
            notes: caveat.into_iter().chain([look.progress(earlier)]).collect(),
            groups: groups.collect(),
            frames: Some(cause.situation.frames.clone())
                .filter(|own| own.len() > 1)
                .unwrap_or_default(),
            ..self.pointing_at(&cause.situation.site)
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
            let told = turnover(&blocks(1, &[3, 4, 5, 6]), &blocks(id, now));
            assert!(told.contains(words), "{told}");
        }
    }
}

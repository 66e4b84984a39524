//! Folds many threads into a few groups, by where they stand.

use crate::{Expression, Inspector, every_lane, site_of};
use std::collections::{HashMap, HashSet};
use warpdbg_cuda::{Grid, Pc, ThreadId};
use warpdbg_dwarf::SourceFrame;
use warpdbg_report::{Group, Result, Site, ThreadRange, Threads, ValueError, Waiting, is_users};
use warpdbg_target::{Code, Lane, Machine, Warp};

const MAX_RANGES: usize = 64;

/// Returns the innermost frame that is not in a system or toolkit header.
pub fn users_frame(frames: &[SourceFrame]) -> Option<&SourceFrame> {
    frames.iter().rfind(|frame| is_users(&site_of(frame))).or(frames.last())
}

fn standing(machine: &dyn Machine, pc: Pc, halted: bool) -> (Site, Option<Waiting>) {
    let Some(code) = Code::at(machine, pc) else {
        return (Site { function: pc.to_string(), ..Site::default() }, None);
    };
    // A warp that waits at a barrier shows a PC after it, which is often on the next line.
    let barrier = code.function.code.pending_barrier(code.offset).filter(|_| !halted);
    let frames = code.function.frames(barrier.unwrap_or(code.offset));
    (users_frame(&frames).map(site_of).unwrap_or_default(), barrier.map(|_| Waiting::Barrier))
}

/// Groups lanes by source line, the largest group first. `lanes` must be in order.
pub fn group_by_line(machine: &dyn Machine, lanes: &[Lane]) -> Vec<Group> {
    let (mut by_pc, mut by_place) = (HashMap::new(), HashMap::new());
    let mut members: Vec<(_, Vec<ThreadId>)> = Vec::new();
    for lane in lanes {
        let index = *by_pc.entry((lane.pc, lane.halted)).or_insert_with(|| {
            let place = standing(machine, lane.pc, lane.halted);
            *by_place.entry(place.clone()).or_insert_with(|| {
                members.push((place, Vec::new()));
                members.len() - 1
            })
        });
        members[index].1.push(lane.thread);
    }
    let mut groups: Vec<_> =
        members.into_iter().map(|(place, all)| group_at(place, &all)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups
}

/// Makes a group of threads that stand at one site. `threads` must be in order.
pub fn group_at((site, waiting): (Site, Option<Waiting>), threads: &[ThreadId]) -> Group {
    let mut ranges = ranges(threads);
    let more_ranges = ranges.len().saturating_sub(MAX_RANGES);
    ranges.truncate(MAX_RANGES);
    Group { count: threads.len() as u64, site, waiting, ranges, more_ranges }
}

/// Finds the runs of consecutive threads, and joins neighbouring blocks that have the same runs.
fn ranges(threads: &[ThreadId]) -> Vec<ThreadRange> {
    let runs = |block: &[ThreadId]| {
        let runs = block.chunk_by(|a, b| a.rank.checked_add(1) == Some(b.rank));
        let ends = |run: &[ThreadId]| [run[0].thread(), run[run.len() - 1].thread()];
        (block[0], Vec::from_iter(runs.map(ends)))
    };
    let blocks: Vec<_> =
        threads.chunk_by(|a, b| (a.grid, a.block) == (b.grid, b.block)).map(runs).collect();
    let follows = |a: ThreadId, b: ThreadId| {
        a.grid == b.grid && a.block_rank().checked_add(1) == Some(b.block_rank())
    };
    let mut ranges = Vec::new();
    for alike in blocks.chunk_by(|(a, a_runs), (b, b_runs)| follows(*a, *b) && a_runs == b_runs) {
        let blocks = [alike[0].0.block, alike[alike.len() - 1].0.block];
        ranges.extend(alike[0].1.iter().map(|&threads| ThreadRange { blocks, threads }));
    }
    ranges
}

impl Inspector<'_> {
    /// Returns every resident warp, in order.
    pub fn warps(&self) -> Result<Vec<Warp>> {
        self.machine()?.warps(None)
    }

    /// Groups all resident threads, or those in which `condition` holds.
    pub fn threads(&self, condition: Option<&Expression>) -> Result<Threads> {
        let (machine, warps) = (self.machine()?, self.warps()?);
        let (mut lanes, mut unevaluated, mut doubtful) = (Vec::new(), 0, 0);
        match condition {
            Some(condition) if self.is_array(condition) => {
                return Err(ValueError::ArrayAsCondition(condition.text.clone()).into());
            }
            None => lanes = every_lane(machine, &warps)?,
            Some(condition) => self.survey(condition, |lane, sample| match sample {
                Some((value, doubt)) if value.is_true() => {
                    lanes.push(*lane);
                    doubtful += u64::from(doubt);
                }
                Some(_) => {}
                None => unevaluated += 1,
            })?,
        }
        let resident: HashSet<_> =
            warps.iter().map(|warp| (warp.first.grid, warp.first.block)).collect();
        let grids: HashSet<Grid> = resident.iter().map(|(grid, _)| *grid).collect();
        let launched =
            grids.iter().fold(0_u64, |all, grid| all.saturating_add(grid.blocks.volume()));
        let condition = condition.map(|condition| condition.text.clone());
        let blocks_not_resident = launched.saturating_sub(resident.len() as u64);
        let (count, groups) = (lanes.len() as u64, group_by_line(machine, &lanes));
        Ok(Threads { condition, count, unevaluated, doubtful, blocks_not_resident, groups })
    }
}

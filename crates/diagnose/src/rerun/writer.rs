//! From an element of global memory to the thread that writes it.

use super::{Relaunch, rerun_deadline};
use crate::Diagnoser;
use std::collections::HashSet;

use warpdbg_cuda::Dim3;
use warpdbg_inspect::Element;
use warpdbg_interp::check::may_store_to;
use warpdbg_interp::{AddressSet, Goal, RunRequest, State, ThreadIndex, ThreadStatus, Timeline};
use warpdbg_interp::{WatchTarget, Watchpoint};
use warpdbg_report::{Origin, Refusal, Result};
use warpdbg_target::Interpreter;

/// An unrolled loop has many stores, and each gives a guess.
const MAX_GUESSES: usize = 16;

/// Runs a block, and returns the addresses that each of its statements stores to.
type Stores<'a> = &'a mut dyn FnMut(u64) -> Result<Vec<(u64, AddressSet)>>;

/// Guesses which block stores to an address, from one store's addresses in block 0 and in the next
/// block along each axis.
fn guess(grid: Dim3, first: &AddressSet, next: [Option<&AddressSet>; 3], at: u64) -> Option<u64> {
    let lowest = |set: &AddressSet| Some(set.ranges().first()?.start);
    let start = lowest(first)?;
    let stride = |axis: usize| {
        Some((lowest(next[axis]?)?.checked_sub(start).filter(|&stride| stride > 0)?, axis))
    };
    let (mut strides, mut rest, mut index) =
        (Vec::from_iter((0..3).filter_map(stride)), at.checked_sub(start)?, [0; 3]);
    strides.sort();
    for (stride, axis) in strides.into_iter().rev() {
        let count = u64::from(grid.0[axis]);
        if rest / stride >= count {
            // It lies in a later row of the block's tile, or in a later turn of its loop.
            let rows = first.ranges().iter().map(|row| row.start - start);
            rest -= rows.take_while(|&row| row <= rest).last()?;
        }
        let position = Some(rest / stride).filter(|&at| at < count)?;
        (index[axis], rest) = (position as u32, rest - position * stride);
    }
    Some(grid.linear(Dim3(index)))
}

impl Relaunch<'_> {
    /// Finds a block that stores to an address. Unless `is_thorough`, only likely ones are tried.
    pub fn find_writer(&self, at: u64, is_thorough: bool, stores: Stores) -> Result<Option<u64>> {
        let (grid, blocks) = (self.setup.grid.blocks, self.blocks());
        let has_it = |all: &[(u64, AddressSet)]| all.iter().any(|(_, set)| set.contains(at));
        let (mut known, mut tried) = (Vec::new(), HashSet::new());
        for index in [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]] {
            let is_inside = index.iter().zip(grid.0).all(|(at, count)| *at < count);
            let block =
                Some(grid.linear(Dim3(index))).filter(|it| is_inside && blocks.contains(it));
            let all = block.map(&mut *stores).transpose()?.unwrap_or_default();
            if has_it(&all) {
                return Ok(block);
            }
            tried.extend(block);
            known.push(all);
        }
        let guesses = known[0].iter().filter_map(|(statement, first)| {
            let next = [1, 2, 3]
                .map(|axis| known[axis].iter().find(|it| it.0 == *statement).map(|it| &it.1));
            guess(grid, first, next, at)
        });
        let guesses: Vec<_> = guesses.filter(|it| tried.insert(*it)).take(MAX_GUESSES).collect();
        let neighbours = guesses.iter().flat_map(|block| [block.wrapping_sub(1), block + 1]);
        let others =
            neighbours.chain(blocks.clone().filter(|_| is_thorough)).filter(|it| tried.insert(*it));
        for block in guesses.iter().copied().chain(others).filter(|it| blocks.contains(it)) {
            if has_it(&stores(block)?) {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }
}

fn writes_to(element: &Element) -> [Watchpoint; 1] {
    [Watchpoint { place: WatchTarget::Global(element.bytes.clone()), reads: false, writes: true }]
}

impl Diagnoser<'_> {
    /// Finds the block that writes an element. `start` gives a block's state, unless it has ended.
    fn writing_block(
        &self,
        launch: &Relaunch<'_>,
        element: &Element,
        start: impl Fn(u64) -> Result<Option<State>>,
    ) -> Result<u64> {
        let (address, name, blocks) = (element.bytes.start, &element.name, launch.blocks());
        let (is_late, read_page, mut followed) =
            (rerun_deadline(self.controller.context()), launch.read_page(), 0);
        let start_of_launch = launch.start(blocks.start)?;
        if !may_store_to(&start_of_launch, launch.allocations().unwrap_or_default(), address) {
            return Err(Refusal::NotWrittenByKernel(name.clone()).into());
        }
        let total = launch.setup.grid.blocks.volume();
        let unknown = |followed| Refusal::WriterNotFound { followed, total, element: name.clone() };
        let found = launch.find_writer(address, true, &mut |block| {
            self.controller.context().interrupt.check()?;
            if is_late() {
                return Err(unknown(followed).into());
            }
            let (stores, has_ended) = start(block)?
                .map_or((Vec::new(), true), |it| it.stores_of(block, Some(&read_page), &is_late));
            followed += u64::from(has_ended);
            Ok(stores)
        })?;
        found.ok_or_else(|| match followed == total {
            true => Refusal::NotWrittenByLaunch(name.clone()).into(),
            false => unknown(followed).into(),
        })
    }

    /// Runs the block that writes an element, unless a store in the past has made its value.
    fn run_writer_on_cpu(&self, cpu: &dyn Interpreter, element: &Element) -> Result<()> {
        if cpu.last_access(&writes_to(element)).is_none() {
            let (now, launch) = (cpu.shown(), Relaunch::of(self.inspect(), false)?);
            let start = |block| {
                let has_ended = now.warps().all(|warp| warp.next.first.block != block)
                    && now.thread_status(ThreadIndex { block, rank: 0 }) == ThreadStatus::Exited;
                Ok((!has_ended).then(|| State::clone(&now)))
            };
            let block = self.writing_block(&launch, element, start)?;
            self.inspect().gpu_focus().into_iter().for_each(|focus| cpu.note_stop(focus));
            cpu.finish_block(block);
        }
        Ok(())
    }

    /// Moves to just after the last store to an element, and tells how its value came about.
    pub fn origin_of_element(&mut self, element: &Element) -> Result<Origin> {
        if self.cpu().is_some_and(|cpu| cpu.shown().launch().rerun().is_some()) {
            self.controller.leave_rerun()?;
        }
        let interrupt = self.controller.context().interrupt.clone();
        let not_found = || Refusal::StoreNotRepeated(element.name.clone()).into();
        let lost = || interrupt.check().err().unwrap_or_else(not_found);
        if let Some(cpu) = self.cpu() {
            self.run_writer_on_cpu(cpu, element)?;
            let hit = cpu.last_access(&writes_to(element)).ok_or_else(lost)?;
            self.controller.go_to_moment(hit.time + 1, cpu.id(hit.thread))?;
        } else {
            let launch = Relaunch::of(self.inspect(), false)?;
            let block =
                self.writing_block(&launch, element, |block| launch.start(block).map(Some))?;
            let (mut timeline, interrupted) =
                (Timeline::new(launch.start(block)?), || interrupt.is_raised());
            let order = RunRequest { goal: Goal::Block(block), ..RunRequest::default() };
            timeline.run(order, &[], Some(&launch.read_page()), &interrupted, &mut drop);
            let hit = timeline.last_hit(&writes_to(element), &interrupted).ok_or_else(lost)?;
            timeline.rewind(hit.time + 1);
            let setup = launch.setup.clone();
            drop(launch);
            self.show_timeline(&setup, timeline, hit.thread)?;
        }
        self.inspect().warn_of_missing_blocks(element.bytes.start);
        self.inspect().origin_of_stored(element)
    }
}

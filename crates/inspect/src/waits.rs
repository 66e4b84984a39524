//! What a thread waits for, and on which of the user's lines.

use crate::value::Storage;
use crate::{Thread, site_of};
use warpdbg_cuda::{Arch, Space};
use warpdbg_dwarf::Function;
use warpdbg_report::{Site, WaitKind, is_users};
use warpdbg_sass::{Poll, Wait};
use warpdbg_target::Code;

/// What one thread waits for, and where.
#[derive(Clone)]
pub struct WaitState {
    pub kind: WaitKind,
    pub site: Site,
    /// The line at which the thread waits, and its callers, innermost first.
    pub frames: Vec<Site>,
    pub(crate) awaited: Option<Awaited>,
}

/// The memory that a waiting thread watches.
#[derive(Clone)]
pub(crate) enum Awaited {
    /// A load in a loop, with the depth of its call.
    Poll(usize, Poll),
    /// The shared address of an mbarrier.
    Barrier(u64),
}

/// Returns the lines of an instruction and of the inlined calls around it, innermost first.
pub fn sites_at(function: &Function, offset: u32) -> Vec<Site> {
    function.frames(offset).iter().rev().map(site_of).collect()
}

impl Thread<'_> {
    /// Works out what this thread waits for, from the barrier or the loop that it stands in.
    /// `is_apart` says that other lanes of its warp are elsewhere.
    pub fn wait_state(&self, is_apart: bool) -> WaitState {
        let wait_of = |depth: usize| {
            let code = self.call(depth)?.code.as_ref()?;
            // A warp that waits at a barrier shows a PC after it, which is often on the next line.
            let passed = code.function.code.pending_barrier(code.offset);
            let passed = passed.filter(|_| depth == 0 && !self.lane.halted);
            match passed.map(Wait::Barrier).or_else(|| code.function.code.wait_at(code.offset))? {
                wait @ Wait::Loop(..) => Some((depth, wait)),
                Wait::Lanes(_) | Wait::Barrier(_) if passed.is_none() && !is_apart => None,
                wait => (depth == 0).then_some((depth, wait)),
            }
        };
        // Reading its callers takes time, and a kernel has none.
        let is_outermost = self.innermost.code.as_ref().is_some_and(|it| it.function.is_kernel);
        let count = if is_outermost { 1 } else { self.calls().count() };
        let barrier = (count > 1).then(|| self.awaited_barrier()).flatten();
        let (kind, depth, offset, poll) = match (0..count).find_map(wait_of) {
            _ if barrier.is_some() => (WaitKind::Mbarrier, 0, None, None),
            Some((_, Wait::Barrier(at))) => (WaitKind::Barrier, 0, Some(at), None),
            Some((_, Wait::ClusterBarrier(at))) => (WaitKind::ClusterBarrier, 0, Some(at), None),
            Some((_, Wait::Lanes(at))) => (WaitKind::Warp, 0, Some(at), None),
            Some((depth, Wait::Loop(at, None))) => (WaitKind::Running, depth, Some(at), None),
            Some((depth, Wait::Loop(at, Some(poll)))) => {
                let kind = if poll.is_mbarrier { WaitKind::Mbarrier } else { WaitKind::Poll };
                (kind, depth, Some(at), Some(poll))
            }
            _ => (WaitKind::Running, 0, None, None),
        };
        let chain = |offset: Option<u32>| {
            let calls = (depth..count).filter_map(|at| Some((at, self.call(at)?.code.as_ref()?)));
            let of = |(at, code): (usize, &Code)| {
                sites_at(&code.function, offset.filter(|_| at == depth).unwrap_or(code.offset))
            };
            Vec::from_iter(calls.flat_map(of))
        };
        let (sites, mut frames) =
            (chain(offset), chain(poll.as_ref().map(|poll| poll.offset).or(offset)));
        let unknown = || Site { function: self.lane.pc.to_string(), ..Site::default() };
        let site =
            sites.iter().find(|it| is_users(it)).or(sites.first()).cloned().unwrap_or_else(unknown);
        let is_grid_sync = |site: &Site| !is_users(site) && site.function.contains("sync_grids");
        let is_grid_barrier = kind != WaitKind::Barrier && frames.iter().any(is_grid_sync);
        let kind = if is_grid_barrier { WaitKind::GridBarrier } else { kind };
        frames.drain(..frames.iter().position(is_users).unwrap_or(0));
        let awaited = barrier.map(Awaited::Barrier).or(poll.map(|poll| Awaited::Poll(depth, poll)));
        WaitState { kind, site, frames, awaited }
    }

    /// Returns the address of the `cuda::barrier` whose `wait` a `-G` build is in. That is an
    /// mbarrier if it has a block's scope, no completion and a place in shared memory.
    fn awaited_barrier(&self) -> Option<u64> {
        self.frames().find_map(|frame| {
            let (class, method) = frame.source().function.rsplit_once(">::")?;
            let is_it = class.starts_with("cuda::")
                && class.contains("::barrier<")
                && class.contains("thread_scope)2, ")
                && class.ends_with("::__empty_completion")
                && ["wait", "wait_parity"].contains(&method);
            frame.code().filter(|code| is_it && code.image.module.arch() == Arch::SM_90)?;
            let barrier = frame.follow(&frame.value_of(frame.local("this")?))?;
            let Storage::Memory(space, address) = barrier.storage else { return None };
            let (space, address) = self.resolve(space, address);
            (space == Space::Shared && barrier.doubt.is_none()).then_some(address)
        })
    }
}

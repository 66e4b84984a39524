//! What a debugger can see of a state.

use super::warp::{Activation, Path, Status, Warp};
use super::{Arrival, Fault, Launch, State, ThreadIndex, Time};
use crate::machine::{Destination, Landing, MEMBER_ADDRESSES, Memory, Plane, Planes, resolve};
use std::ops::Range;
use warpdbg_ptx::SHARED_WINDOW;
use warpdbg_ptx::syntax::{Operand, RegisterId, Space};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThreadStatus {
    NotStarted,
    Running,
    Exited,
}

/// Some data, with a 1 in `unset` for each bit that nothing has set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bits<T> {
    pub value: T,
    pub unset: T,
}

impl Bits<Vec<u8>> {
    /// Returns these bytes, with every bit set.
    pub fn known(value: Vec<u8>) -> Self {
        Self { unset: vec![0; value.len()], value }
    }
}

/// A warp that has started and not finished.
#[derive(Debug, Clone, Copy)]
pub struct WarpView {
    pub alive: u32,
    /// The lanes that run next, or have run last.
    pub next: Arrival,
    pub is_waiting: bool,
}

/// A running thread in a [`State`].
#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    launch: &'a Launch,
    warp: &'a Warp,
    path: &'a Path,
    lane: usize,
}

/// One call on the stack of a [`ThreadView`].
#[derive(Clone, Copy)]
pub struct CallView<'a> {
    thread: ThreadView<'a>,
    call: &'a Activation,
}

impl State {
    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn time(&self) -> Time {
        self.clock
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_deref()
    }

    /// Returns the lanes that have halted under the last request.
    pub fn arrivals(&self) -> &[Arrival] {
        &self.round.arrivals
    }

    /// Returns the first block that has yet to start.
    pub fn next_block(&self) -> Option<u64> {
        self.pending.clone().next().map(|cluster| self.launch.geometry.member(cluster, 0))
    }

    pub fn is_finished(&self) -> bool {
        self.resident.is_empty() && self.pending.is_empty()
    }

    /// Returns the warps that are running, in the order in which their blocks started.
    pub fn warps(&self) -> impl Iterator<Item = WarpView> + '_ {
        self.blocks().flat_map(|block| &block.warps).filter_map(|warp| {
            let path = warp.paths.first()?;
            let address = path.call.address(&self.launch);
            let next = Arrival { first: warp.first, lanes: path.lanes, address };
            Some(WarpView { alive: warp.alive, next, is_waiting: path.is_waiting() })
        })
    }

    fn warp(&self, thread: ThreadIndex) -> Option<&Warp> {
        let blocks = &self.resident[self.position(thread.block)?].blocks;
        Some(blocks[self.launch.geometry.member_of(thread.block)].warps.get(thread.warp())?)
    }

    pub fn thread(&self, thread: ThreadIndex) -> Option<ThreadView<'_>> {
        let (warp, lane) = (self.warp(thread)?, thread.lane());
        let path = warp.paths.iter().find(|path| path.lanes >> lane & 1 == 1)?;
        Some(ThreadView { launch: &self.launch, warp, path, lane })
    }

    pub fn thread_status(&self, thread: ThreadIndex) -> ThreadStatus {
        match self.thread(thread) {
            Some(_) => ThreadStatus::Running,
            None if self.has_started(thread.block) => ThreadStatus::Exited,
            None => ThreadStatus::NotStarted,
        }
    }

    /// Returns a number that changes whenever the thread moves.
    pub(super) fn progress(&self, thread: ThreadIndex) -> u64 {
        match self.thread(thread) {
            Some(view) => view.warp.executed,
            None if self.has_started(thread.block) => u64::MAX,
            None => 0,
        }
    }

    /// Reads memory as a thread sees it. Returns `None` if the thread has no such bytes.
    pub fn read(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        size: usize,
    ) -> Option<Bits<Vec<u8>>> {
        let part = |planes: &Planes, visible: Range<usize>, at: u64| {
            let bytes = at as usize..(at as usize).checked_add(size)?;
            let value = planes.values.get(visible.clone())?.get(bytes.clone())?.to_vec();
            let unset = planes.unset.get(visible).map_or(vec![0; size], |it| it[bytes].to_vec());
            Some(Bits { value, unset })
        };
        // A debugger takes the shared memory of the cluster's other blocks for global memory.
        let is_in_cluster = MEMBER_ADDRESSES.contains(&address.wrapping_sub(SHARED_WINDOW));
        match resolve(if is_in_cluster { Space::Generic } else { space }, address) {
            (Space::Shared, at) => {
                let (position, bytes) = self.in_shared(thread.block, at, size)?;
                part(&self.resident[position].shared, bytes, 0)
            }
            (Space::Local, at) => {
                let ThreadView { warp, path, lane, .. } = self.thread(thread)?;
                part(&warp.stacks.bytes, warp.stacks.of(lane, 0..path.call.frame.end), at)
            }
            _ => {
                let mut unset = self.memory.read_plane(address, size, Plane::Unset)?;
                self.arriving(thread, space, address, size)
                    .for_each(|(part, _)| unset[part].fill(0xff));
                Some(Bits { value: self.memory.read(address, size)?, unset })
            }
        }
    }

    /// Returns the parts of some bytes that copies in flight will write, each with what it will hold
    /// unless the copy is a reduction.
    fn arriving(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        size: usize,
    ) -> impl Iterator<Item = (Range<usize>, Option<&[u8]>)> {
        let (space, address) = resolve(space, address);
        let in_shared =
            self.in_shared(thread.block, address, size).filter(|_| space == Space::Shared);
        let clusters = self.resident.iter().enumerate();
        let pieces =
            clusters.flat_map(|(at, it)| it.state.in_flight.pieces().map(move |piece| (at, piece)));
        pieces.filter_map(move |(cluster, (to, length, bytes))| {
            let (wanted, start) = match (to, &in_shared) {
                (Landing::Shared(start), Some((at, wanted))) if *at == cluster => {
                    (wanted.start as u64, start as u64)
                }
                (Landing::Global(start), _) if space == Space::Global => (address, start),
                _ => return None,
            };
            let (low, high) =
                (wanted.max(start), wanted.saturating_add(size as u64).min(start + length as u64));
            let part = |base: u64| (low - base) as usize..(high - base) as usize;
            (low < high).then(|| (part(wanted), bytes.map(|bytes| &bytes[part(start)])))
        })
    }

    /// Returns whether an asynchronous copy to any of these bytes has been issued, and has not landed.
    pub fn is_in_flight(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        size: usize,
    ) -> bool {
        self.arriving(thread, space, address, size).next().is_some()
    }

    /// Returns what some bytes will hold, if one copy that is in flight brings all of them.
    pub(super) fn in_flight_to(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        size: usize,
    ) -> Option<Vec<u8>> {
        let (part, bytes) = self.arriving(thread, space, address, size).last()?;
        bytes.filter(|_| part.len() == size).map(<[u8]>::to_vec)
    }
}

impl<'a> ThreadView<'a> {
    /// Returns the thread's calls, innermost first.
    pub fn calls(self) -> impl Iterator<Item = CallView<'a>> {
        self.path.calls().rev().map(move |call| CallView { thread: self, call })
    }

    pub fn address(&self) -> u64 {
        self.path.call.address(self.launch)
    }

    /// Returns whether the thread is among the lanes of its warp that run next.
    pub fn is_next(&self) -> bool {
        std::ptr::eq(self.path, &self.warp.paths[0])
    }

    /// Returns whether the thread has halted where it stands, and so will not halt there again.
    pub fn is_halted(&self) -> bool {
        self.path.status == Status::Halted
    }

    /// If this thread has branched on an unset value, returns where its warp first did so.
    pub fn first_unset_branch(&self) -> Option<u64> {
        self.warp.unset_branch.filter(|(lanes, _)| lanes >> self.lane & 1 == 1).map(|(_, at)| at)
    }

    /// Returns whether the thread waits at a barrier, or for other lanes.
    pub fn is_waiting(&self) -> bool {
        self.path.is_waiting()
    }
}

impl CallView<'_> {
    /// Returns the address of the next statement or, in a caller, of the call.
    pub fn address(&self) -> u64 {
        self.call.address(self.thread.launch)
    }

    /// Returns the index of the call's function in its module.
    pub fn function(&self) -> usize {
        self.call.function
    }

    /// Returns the call's first register row, which tells it from other calls of its function.
    pub fn frame(&self) -> usize {
        self.call.first_row
    }

    /// Returns the local address of the function's depot, or of its frame if it has no depot.
    pub fn depot(&self) -> u64 {
        (self.call.frame.start + self.thread.launch.code(self.call.function).frame.depot.start)
            .into()
    }

    /// Returns the value of a register, or the address of a variable.
    pub(super) fn leaf(&self, operand: &Operand) -> Option<Bits<u64>> {
        let (launch, known) = (self.thread.launch, |value| Bits { value, unset: 0 });
        let (layout, function) = (launch.layout(), self.call.function);
        match operand {
            Operand::Register(register) | Operand::Not(register) => self.register(*register),
            Operand::Variable(name, index) => {
                match &launch.code(function).frame.variables[*index] {
                    Some(bytes) => Some(known((self.call.frame.start + bytes.start).into())),
                    None => Some(known(layout.variable(Some(function), name)?.1)),
                }
            }
            Operand::Name(name) => Some(known(layout.variable(None, name)?.1)),
            _ => None,
        }
    }

    fn bits(&self, place: Destination) -> Option<Bits<u64>> {
        let rows =
            self.thread.warp.rows.get(self.call.first_row..).filter(|rows| !rows.is_empty())?;
        let get = |place: Destination| place.source().get(rows, self.thread.lane);
        let unset = if self.thread.launch.program.is_tracking() { get(place.unset()) } else { 0 };
        Some(Bits { value: get(place), unset })
    }

    /// Returns the value of a register. The bits above its width are arbitrary.
    pub fn register(&self, register: RegisterId) -> Option<Bits<u64>> {
        self.bits(self.thread.launch.code(self.call.function).frame.find(register)?)
    }

    /// Returns the tag and the value that a probe last saved in a slot.
    pub fn slot(&self, slot: u32) -> Option<(u32, Bits<u64>)> {
        let (tag, value) = self.thread.launch.code(self.call.function).frame.slot(slot)?;
        Some((self.bits(Destination { low: tag, high: None })?.value as u32, self.bits(value)?))
    }
}

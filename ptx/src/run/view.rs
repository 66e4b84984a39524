//! What a debugger can see of a state.

use super::warp::{Activation, Path, Status, Warp};
use super::{Arrival, Fault, Launch, State, ThreadIndex, Time};
use crate::machine::{Destination, Memory, Plane, Planes, resolve};
use crate::syntax::{Operand, Space, Virtual};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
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

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct WarpView {
    pub alive: u32,
    /// The lanes that run next, or have run last.
    pub next: Arrival,
    pub is_waiting: bool,
}

#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    launch: &'a Launch,
    warp: &'a Warp,
    path: &'a Path,
    lane: usize,
}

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

    /// The halts under the last order.
    pub fn arrivals(&self) -> &[Arrival] {
        &self.round.arrivals
    }

    /// The first that has yet to start.
    pub fn next_block(&self) -> Option<u64> {
        self.pending.clone().next()
    }

    pub fn is_finished(&self) -> bool {
        self.resident.is_empty() && self.pending.is_empty()
    }

    /// Those that have started and not finished, in the order in which their blocks started.
    pub fn warps(&self) -> impl Iterator<Item = WarpView> + '_ {
        self.resident.iter().flat_map(|block| &block.warps).filter_map(|warp| {
            let path = warp.paths.first()?;
            let next = Arrival {
                first: warp.first,
                lanes: path.lanes,
                address: path.call.address(&self.launch),
            };
            Some(WarpView { alive: warp.alive, next, is_waiting: path.is_waiting() })
        })
    }

    fn warp(&self, thread: ThreadIndex) -> Option<&Warp> {
        Some(self.resident[self.position(thread.block)?].warps.get(thread.warp())?)
    }

    pub fn thread(&self, thread: ThreadIndex) -> Option<ThreadView<'_>> {
        let (warp, lane) = (self.warp(thread)?, thread.lane());
        let path = warp.paths.iter().find(|path| path.lanes >> lane & 1 == 1)?;
        Some(ThreadView { launch: &self.launch, warp, path, lane })
    }

    pub fn presence(&self, thread: ThreadIndex) -> Presence {
        match self.thread(thread) {
            Some(_) => Presence::Running,
            None if self.has_started(thread.block) => Presence::Exited,
            None => Presence::NotStarted,
        }
    }

    /// It differs between any two times between which the thread has moved.
    pub(super) fn progress(&self, thread: ThreadIndex) -> u64 {
        match self.thread(thread) {
            Some(view) => view.warp.executed,
            None if self.has_started(thread.block) => u64::MAX,
            None => 0,
        }
    }

    /// Memory as a thread sees it.
    pub fn read(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        size: usize,
    ) -> Option<Bits<Vec<u8>>> {
        let part = |planes: &Planes, own: std::ops::Range<usize>, at: u64| {
            let bytes = at as usize..(at as usize).checked_add(size)?;
            let value = planes.values.get(own.clone())?.get(bytes.clone())?.to_vec();
            Some(Bits {
                value,
                unset: planes.unset.get(own).map_or(vec![0; size], |unset| unset[bytes].to_vec()),
            })
        };
        match resolve(space, address) {
            (Space::Shared, at) => part(
                &self.resident[self.position(thread.block)?].shared,
                0..self.launch.shared_bytes,
                at,
            ),
            (Space::Local, at) => {
                let ThreadView { warp, path, lane, .. } = self.thread(thread)?;
                part(&warp.stacks.bytes, warp.stacks.of(lane, 0..path.call.frame.end), at)
            }
            _ => Some(Bits {
                value: self.memory.read(address, size)?,
                unset: self.memory.read_plane(address, size, Plane::Unset)?,
            }),
        }
    }
}

impl<'a> ThreadView<'a> {
    /// Innermost first.
    pub fn calls(self) -> impl Iterator<Item = CallView<'a>> {
        self.path.calls().rev().map(move |call| CallView { thread: self, call })
    }

    pub fn address(&self) -> u64 {
        self.path.call.address(self.launch)
    }

    /// It is among the lanes of its warp that run next.
    pub fn is_next(&self) -> bool {
        std::ptr::eq(self.path, &self.warp.paths[0])
    }

    /// It has halted where it stands, and will not again.
    pub fn is_halted(&self) -> bool {
        self.path.status == Status::Halted
    }

    /// Where its warp first chose a path by something unset, if this thread has done so.
    pub fn guess(&self) -> Option<u64> {
        self.warp.guessed.filter(|(lanes, _)| lanes >> self.lane & 1 == 1).map(|(_, at)| at)
    }

    /// At a barrier, or for other lanes.
    pub fn is_waiting(&self) -> bool {
        self.path.is_waiting()
    }
}

impl CallView<'_> {
    /// Of the next statement or, in a caller, of the call.
    pub fn address(&self) -> u64 {
        self.call.address(self.thread.launch)
    }

    /// The function's index in its module.
    pub fn function(&self) -> usize {
        self.call.function
    }

    /// Where its registers begin. With its function, that tells it from the thread's other calls.
    pub fn frame(&self) -> usize {
        self.call.first_row
    }

    /// Where the function's depot is in local memory. Without one, where its frame starts.
    pub fn depot(&self) -> u64 {
        (self.call.frame.start + self.thread.launch.code(self.call.function).frame.depot.start)
            .into()
    }

    /// The value of a register or a constant, or the address of a variable.
    pub(super) fn leaf(&self, operand: &Operand) -> Option<Bits<u64>> {
        let (launch, known) = (self.thread.launch, |value| Bits { value, unset: 0 });
        let (layout, function) = (launch.program.layout(), self.call.function);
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

    /// Above the register's own bits lies anything.
    pub fn register(&self, register: Virtual) -> Option<Bits<u64>> {
        self.bits(self.thread.launch.code(self.call.function).frame.find(register)?)
    }

    /// The tag and the value that a probe has last kept.
    pub fn slot(&self, slot: u32) -> Option<(u32, Bits<u64>)> {
        let (tag, value) = self.thread.launch.code(self.call.function).frame.slot(slot)?;
        Some((self.bits(Destination { low: tag, high: None })?.value as u32, self.bits(value)?))
    }
}

//! Asynchronous copies between their issue and their wait.
//!
//! A copy reads its source when it is issued, and writes its target as late as it may: at the first
//! wait that covers it, when its block ends, or when nothing else in its cluster can move. So a
//! kernel that lacks a wait reads old bytes, as it does on a GPU whose memory is busy.

use super::{ClusterState, LANES, Mbarrier, MbarrierChange, Memory, Plane, Planes, lanes};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where some bytes of a copy go.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Landing {
    /// An offset in the cluster's shared memory.
    Shared(usize),
    Global(u64),
}

/// Computes what a reduction leaves, from the bytes that it finds and those that it brings.
pub(crate) type Reduce = Arc<dyn Fn(&mut [u8], &[u8]) + Send + Sync>;

#[derive(Clone, Copy)]
struct Piece {
    lane: usize,
    to: Landing,
    size: usize,
}

/// The bytes that a copy has read, with their targets.
#[derive(Clone, Default)]
pub(crate) struct Payload {
    pieces: Vec<Piece>,
    /// The bytes of all pieces, one after another.
    pub bytes: Planes,
    pub reduce: Option<Reduce>,
}

/// The two kinds of groups that a thread commits its copies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum GroupKind {
    Plain,
    Bulk,
}

/// A warp's groups of one kind. The warp is given by its member and its number in that block.
pub(crate) type GroupKey = (usize, u32, GroupKind);

/// The copies that some lanes of a warp have issued in one statement, and will wait for as a group.
#[derive(Clone)]
struct Grouped {
    number: u64,
    payload: Arc<Payload>,
    /// The lanes whose copies have not landed.
    lanes: u32,
    /// How many groups each lane has committed since.
    commits: [u32; LANES],
}

/// A change of an mbarrier that comes once some copies have landed.
#[derive(Clone)]
struct Signal {
    number: u64,
    /// The mbarrier's offset in the cluster's shared memory.
    barrier: usize,
    change: MbarrierChange,
    after: Prerequisite,
}

/// The copies that land before an mbarrier is told.
#[derive(Clone)]
pub(crate) enum Prerequisite {
    Copy(Arc<Payload>),
    /// All that one lane has issued earlier.
    EarlierCopies(GroupKey, usize),
}

/// What observers learn of mbarriers. Each is given by its offset in the cluster's shared memory.
#[derive(Debug, Clone, Copy)]
pub(crate) enum MbarrierEvent {
    Initialised(usize),
    /// A lane has issued work that will signal an mbarrier, under this number.
    Promised {
        number: u64,
        lane: usize,
        barrier: usize,
    },
    /// The work with this number is over, and counts for its mbarrier's current phase.
    Signalled(u64),
    /// The mbarrier's phase is complete.
    Completed(usize),
    /// The wait of these lanes has succeeded.
    Passed {
        lanes: u32,
        barrier: usize,
    },
}

/// The copies of one cluster that have not landed.
#[derive(Clone, Default)]
pub(crate) struct InFlight {
    issued: u64,
    groups: BTreeMap<GroupKey, Vec<Grouped>>,
    signals: Vec<Signal>,
}

/// The memories that copies land in.
pub(crate) struct Receiver<'a> {
    pub cluster: &'a mut ClusterState,
    pub shared: &'a mut Planes,
    pub memory: &'a mut Memory,
    /// Where events go, if the run is observed.
    pub events: Option<&'a mut Vec<MbarrierEvent>>,
}

impl Payload {
    /// Creates an empty payload, which overwrites its targets unless it has a reduction.
    pub fn reducing(reduce: Option<Reduce>) -> Self {
        Self { reduce, ..Self::default() }
    }

    /// Adds a piece that holds some bytes of `from`.
    pub fn push(&mut self, lane: usize, to: Landing, from: &Planes, bytes: std::ops::Range<usize>) {
        self.pieces.push(Piece { lane, to, size: bytes.len() });
        self.bytes.values.extend_from_slice(&from.values[bytes.clone()]);
        self.bytes.unset.extend_from_slice(from.unset.get(bytes).unwrap_or_default());
    }

    /// Adds a piece, and returns where its bytes lie in [`Self::bytes`]. They start as zeros.
    pub fn add(&mut self, lane: usize, to: Landing, size: usize, is_tracked: bool) -> usize {
        let start = self.bytes.values.len();
        self.pieces.push(Piece { lane, to, size });
        self.bytes.values.resize(start + size, 0);
        self.bytes.unset.resize(if is_tracked { start + size } else { 0 }, 0);
        start
    }

    /// Returns this payload with its targets in shared memory moved by an offset.
    pub fn moved(&self, by: isize) -> Self {
        let mut moved = self.clone();
        for piece in &mut moved.pieces {
            if let Landing::Shared(offset) = &mut piece.to {
                *offset = offset.wrapping_add_signed(by);
            }
        }
        moved
    }
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.signals.is_empty() && self.groups.values().all(Vec::is_empty)
    }

    /// Returns each piece that has not landed, with its bytes unless it is for a reduction.
    pub fn pieces(&self) -> impl Iterator<Item = (Landing, usize, Option<&[u8]>)> {
        let grouped = self.groups.values().flatten().map(|copy| (&copy.payload, copy.lanes));
        let signalling = self.signals.iter().filter_map(|signal| match &signal.after {
            Prerequisite::Copy(payload) => Some((payload, u32::MAX)),
            Prerequisite::EarlierCopies(..) => None,
        });
        grouped.chain(signalling).flat_map(|(payload, waiting)| {
            let placed = payload.pieces.iter().scan(0, move |end, &Piece { lane, to, size }| {
                *end += size;
                let bytes =
                    payload.reduce.is_none().then(|| &payload.bytes.values[*end - size..*end]);
                Some((waiting >> lane & 1 == 1).then_some((to, size, bytes)))
            });
            placed.flatten()
        })
    }

    /// Closes the current group of some lanes.
    pub fn commit(&mut self, key: GroupKey, committing: u32) {
        for copy in self.groups.get_mut(&key).into_iter().flatten() {
            for (lane, commits) in copy.commits.iter_mut().enumerate() {
                *commits = commits.saturating_add(committing >> lane & 1);
            }
        }
    }
}

impl Receiver<'_> {
    pub fn note(&mut self, event: MbarrierEvent) {
        self.events.iter_mut().for_each(|events| events.push(event));
    }

    /// Marks a copy's targets as unset, since nobody can tell what they hold until it has landed.
    fn obscure(&mut self, payload: &Payload) {
        if self.shared.unset.is_empty() || payload.reduce.is_some() {
            return;
        }
        for &Piece { to, size, .. } in &payload.pieces {
            match to {
                Landing::Shared(offset) => self.shared.mark(offset..offset + size, false),
                Landing::Global(address) if self.memory.overlay.device.is_some() => {
                    self.memory.overlay.write(address, Plane::Unset, &vec![0xff; size]);
                }
                Landing::Global(_) => {}
            }
        }
    }

    /// Issues copies that these lanes will wait for by their groups.
    pub fn issue_grouped(&mut self, key: GroupKey, lanes: u32, payload: Payload) {
        self.obscure(&payload);
        let in_flight = &mut self.cluster.in_flight;
        in_flight.issued += 1;
        let (number, payload) = (in_flight.issued, payload.into());
        let copy = Grouped { number, payload, lanes, commits: [0; LANES] };
        in_flight.groups.entry(key).or_default().push(copy);
    }

    /// Issues work that changes an mbarrier when it is over.
    pub fn issue_signal(
        &mut self,
        lane: usize,
        (barrier, change): (usize, MbarrierChange),
        after: Prerequisite,
    ) {
        if let Prerequisite::Copy(payload) = &after {
            self.obscure(payload);
        }
        let in_flight = &mut self.cluster.in_flight;
        in_flight.issued += 1;
        let number = in_flight.issued;
        in_flight.signals.push(Signal { number, barrier, change, after });
        self.note(MbarrierEvent::Promised { number, lane, barrier });
    }

    fn read(&mut self, from: Landing, plane: Plane, into: &mut [u8]) {
        match from {
            Landing::Shared(at) => {
                into.copy_from_slice(&self.shared.get(plane)[at..][..into.len()])
            }
            Landing::Global(address) => {
                self.memory.read_at(self.memory.place(address, into.len()), plane, into)
            }
        }
    }

    fn write(&mut self, to: Landing, plane: Plane, bytes: &[u8]) {
        match to {
            Landing::Shared(_) if plane == Plane::Unset && self.shared.is_poisoned => {}
            Landing::Shared(at) => {
                self.shared.get_mut(plane)[at..][..bytes.len()].copy_from_slice(bytes);
            }
            Landing::Global(address) => {
                self.memory.write_at(self.memory.place(address, bytes.len()), plane, bytes)
            }
        }
    }

    /// Writes the pieces that belong to these lanes.
    fn land(&mut self, payload: &Payload, landing: u32) {
        let mut end = 0;
        for &Piece { lane, to, size } in &payload.pieces {
            end += size;
            if landing >> lane & 1 == 0 {
                continue;
            }
            for plane in [Plane::Values, Plane::Unset] {
                let Some(bytes) = payload.bytes.get(plane).get(end - size..end) else { continue };
                let Some(reduce) = &payload.reduce else {
                    self.write(to, plane, bytes);
                    continue;
                };
                let mut found = vec![0; size];
                self.read(to, plane, &mut found);
                match plane {
                    Plane::Values => reduce(&mut found, bytes),
                    // On a GPU, the blocks came in another order.
                    _ if self.memory.overlay.device.is_some() => found.fill(0xff),
                    _ if found.iter().chain(bytes).any(|bits| *bits != 0) => found.fill(0xff),
                    _ => {}
                }
                self.write(to, plane, &found);
            }
        }
    }

    /// Lands a warp's grouped copies, in the lanes that `choose` picks for each.
    fn land_grouped(&mut self, key: GroupKey, choose: impl Fn(&Grouped) -> u32) {
        let Some(all) = self.cluster.in_flight.groups.get_mut(&key) else { return };
        let mut all = std::mem::take(all);
        all.retain_mut(|copy| {
            let landing = choose(copy) & copy.lanes;
            if landing != 0 {
                self.land(&copy.payload, landing);
            }
            copy.lanes &= !landing;
            copy.lanes != 0
        });
        self.cluster.in_flight.groups.insert(key, all);
    }

    /// Lands all committed groups of some lanes, but for the `newest` ones.
    pub fn wait_for_groups(&mut self, key: GroupKey, waiting: u32, newest: u32) {
        self.land_grouped(key, |copy| {
            lanes(waiting).fold(0, |due, lane| due | u32::from(copy.commits[lane] > newest) << lane)
        });
    }

    pub fn mbarrier(&self, offset: usize) -> Mbarrier {
        Mbarrier::from_bits(super::little_endian(&self.shared.values[offset..offset + 8]))
    }

    /// Stores an mbarrier. Its bits are not those that a GPU would have, so they stay unset.
    pub fn set_mbarrier(&mut self, offset: usize, barrier: Mbarrier) {
        self.shared.values[offset..offset + 8].copy_from_slice(&barrier.bits().to_le_bytes());
    }

    /// Changes an mbarrier, and returns whether that has completed its phase.
    pub fn change_mbarrier(&mut self, offset: usize, change: MbarrierChange) -> bool {
        let mut barrier = self.mbarrier(offset);
        let is_complete = barrier.apply(change);
        self.set_mbarrier(offset, barrier);
        if is_complete {
            self.cluster.progress += 1;
            self.note(MbarrierEvent::Completed(offset));
        }
        is_complete
    }

    /// Finishes the work behind a signal, and returns whether that has completed a phase.
    fn send(&mut self, Signal { number, barrier, change, after }: Signal) -> bool {
        match after {
            Prerequisite::Copy(payload) => self.land(&payload, u32::MAX),
            Prerequisite::EarlierCopies(key, lane) => {
                self.land_grouped(key, |copy| u32::from(copy.number < number) << lane);
            }
        }
        self.note(MbarrierEvent::Signalled(number));
        self.change_mbarrier(barrier, change)
    }

    /// Finishes the work that signals an mbarrier, oldest first, until its phase is complete.
    pub fn advance_mbarrier(&mut self, barrier: usize) {
        let next = |all: &[Signal]| all.iter().position(|signal| signal.barrier == barrier);
        while let Some(index) = next(&self.cluster.in_flight.signals) {
            let signal = self.cluster.in_flight.signals.remove(index);
            if self.send(signal) {
                return;
            }
        }
    }

    /// Lands the grouped copies of a block that has ended.
    pub fn land_block(&mut self, member: usize) {
        let keys = self.cluster.in_flight.groups.keys().filter(|(owner, ..)| *owner == member);
        for key in Vec::from_iter(keys.copied()) {
            self.land_grouped(key, |_| u32::MAX);
        }
    }

    /// Lands all copies of the cluster.
    pub fn land_all(&mut self) {
        for signal in std::mem::take(&mut self.cluster.in_flight.signals) {
            self.send(signal);
        }
        for key in Vec::from_iter(self.cluster.in_flight.groups.keys().copied()) {
            self.land_grouped(key, |_| u32::MAX);
        }
    }
}

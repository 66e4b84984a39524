//! The asynchronous operations of a cluster, and the waits that cover each.
//!
//! Every operation completes on one *track*: an mbarrier, or one kind of group of a warp or a
//! warpgroup. A wait covers a prefix of its track.

use super::cells::User;
use crate::check::AsyncWork;
use crate::check::clock::Epoch;
use crate::check::log::{Moment, Site};
use crate::machine::{LANES, Touch, lanes};
use crate::{Access, ThreadIndex};
use rustc_hash::FxHashMap;
use warpdbg_cuda::Swizzle;

/// The number of an [`Operation`]. The first is 1.
pub(super) type OperationId = u32;

/// What a track is. Groups are named by the first thread of their warp or warpgroup.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TrackKey {
    Mbarrier {
        block: u64,
        address: u64,
    },
    /// The groups of `cp.async`.
    Copies(ThreadIndex),
    /// The groups of bulk copies, as far as their sources are concerned.
    BulkReads(ThreadIndex),
    BulkWrites(ThreadIndex),
    Products(ThreadIndex),
}

impl TrackKey {
    /// Returns whether each lane waits only for its own operations.
    pub fn is_by_lane(self) -> bool {
        matches!(self, Self::Copies(_) | Self::BulkReads(_) | Self::BulkWrites(_))
    }
}

/// The reads or the writes of one asynchronous statement, or one plain store.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    /// The kind of work and its track, unless the operation is a plain store.
    pub work: Option<(AsyncWork, usize)>,
    pub access: Access,
    pub issue: Moment,
    /// The swizzle, if the operation writes a tile.
    pub swizzle: Option<Swizzle>,
    pub is_reduction: bool,
    /// Whether the operation is the store that makes an mbarrier.
    pub makes_mbarrier: bool,
    /// A wait covers the operation if it reaches further along the track than this.
    position: u32,
    /// How many waits the track had had before any could cover the operation.
    earlier_waits: u32,
    /// The time and the lane of the last access that was held against the operation, and which of
    /// the operation's lanes that was done for.
    pub last_test: (u32, u8, u32),
}

/// A wait that has ended.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// How far the wait reaches: a number of phases, or the first operation that it leaves out.
    reach: u32,
    pub epoch: Epoch,
    pub site: Site,
    /// For `cp.async.mbarrier.arrive`, the arrival that stands for the wait.
    through: Option<OperationId>,
}

pub(super) struct Track {
    pub key: TrackKey,
    pub waits: Vec<Wait>,
    /// The lanes of each commit, with the first operation that it leaves out.
    commits: Vec<(u32, OperationId)>,
    /// For an mbarrier, the number of phases that are complete.
    pub phases: u32,
    /// The operations that must end before their block does, with an access of each.
    pub unfinished: Vec<(OperationId, Touch)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    operations: Vec<Operation>,
    tracks: Vec<Track>,
    numbers: FxHashMap<TrackKey, usize>,
    /// The operations that signal an mbarrier, by the interpreter's number for their work.
    pub promises: FxHashMap<u64, Vec<OperationId>>,
    /// By warp, the mbarrier's track and the site of its last wait for one.
    pub last_mbarrier_waits: FxHashMap<ThreadIndex, (usize, Site)>,
    /// By the site of its issue, an operation whose bytes were used before any wait for it.
    pub used_early: FxHashMap<Site, User>,
    records: usize,
}

impl Operation {
    /// Creates a plain store.
    pub fn store(issue: Moment) -> Self {
        Self {
            work: None,
            access: Access::Write,
            issue,
            swizzle: None,
            is_reduction: false,
            makes_mbarrier: false,
            position: u32::MAX,
            earlier_waits: 0,
            last_test: (0, 0, 0),
        }
    }
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.operations[..]) + self.records * size_of::<Wait>()
    }

    pub fn operation(&self, id: OperationId) -> &Operation {
        &self.operations[id as usize - 1]
    }

    pub fn operation_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.operations[id as usize - 1]
    }

    /// Returns the number that the next operation will have.
    pub fn next_id(&self) -> OperationId {
        self.operations.len() as u32 + 1
    }

    pub fn track(&self, number: usize) -> &Track {
        &self.tracks[number]
    }

    pub fn track_mut(&mut self, number: usize) -> &mut Track {
        &mut self.tracks[number]
    }

    pub fn tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter()
    }

    /// Returns the number of a track, which is begun if it is new.
    pub fn track_number(&mut self, key: TrackKey) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            let (waits, commits, unfinished) = Default::default();
            self.tracks.push(Track { key, waits, commits, phases: 0, unfinished });
            self.tracks.len() - 1
        })
    }

    /// Begins a track anew, as when an mbarrier is initialised again.
    pub fn restart(&mut self, key: TrackKey) -> usize {
        self.numbers.remove(&key);
        self.track_number(key)
    }

    /// Returns the operation of a plain store. The lanes of one statement share it.
    pub fn add_store(&mut self, issue: Moment) -> OperationId {
        if self.operations.last().is_none_or(|it| it.work.is_some() || it.issue.time != issue.time)
        {
            self.operations.push(Operation::store(issue));
        }
        self.next_id() - 1
    }

    /// Adds an asynchronous operation. On an mbarrier, nothing covers it until it has
    /// [signalled](Self::signal).
    pub fn issue(
        &mut self,
        work: AsyncWork,
        key: TrackKey,
        access: Access,
        issue: Moment,
    ) -> OperationId {
        let (id, track) = (self.next_id(), self.track_number(key));
        self.operations.push(Operation {
            work: Some((work, track)),
            access,
            position: if matches!(key, TrackKey::Mbarrier { .. }) { u32::MAX } else { id },
            earlier_waits: self.tracks[track].waits.len() as u32,
            ..Operation::store(issue)
        });
        id
    }

    /// Counts an operation for the current phase of its mbarrier.
    pub fn signal(&mut self, id: OperationId) {
        if let Some((_, track)) = self.operation(id).work {
            self.operation_mut(id).position = self.tracks[track].phases;
        }
    }

    /// Closes the current group of some lanes.
    pub fn commit(&mut self, key: TrackKey, committing: u32) {
        let (end, track) = (self.next_id(), self.track_number(key));
        self.tracks[track].commits.push((committing, end));
        self.records += 1;
    }

    fn add_wait(&mut self, track: usize, wait: Wait) {
        let Track { waits, unfinished, .. } = &mut self.tracks[track];
        unfinished.retain(|(id, _)| self.operations[*id as usize - 1].position >= wait.reach);
        waits.push(wait);
        self.records += 1;
    }

    /// Records a wait for all committed groups but the `newest` ones.
    pub fn wait_for_groups(&mut self, key: TrackKey, newest: usize, epoch: Epoch, site: Site) {
        let (track, mut left) = (self.track_number(key), epoch.lanes);
        let reaches: [_; LANES] = std::array::from_fn(|lane| {
            let commits =
                self.tracks[track].commits.iter().rev().take_while(|_| left >> lane & 1 == 1);
            commits
                .filter(|(lanes, _)| lanes >> lane & 1 == 1)
                .nth(newest)
                .map_or(0, |(_, end)| *end)
        });
        while let Some(reach) = lanes(left).next().map(|lane| reaches[lane]) {
            let lanes = crate::machine::lanes_where(left, |lane| reaches[lane] == reach);
            self.add_wait(
                track,
                Wait { reach, epoch: Epoch { lanes, ..epoch }, site, through: None },
            );
            left &= !lanes;
        }
    }

    /// Records that some lanes have found the last phase of an mbarrier complete.
    pub fn wait_for_phase(&mut self, track: usize, epoch: Epoch, site: Site) {
        let Track { waits, phases: reach, .. } = &self.tracks[track];
        let repeats =
            |old: &Wait| old.epoch.first == epoch.first && epoch.lanes & !old.epoch.lanes == 0;
        self.last_mbarrier_waits.insert(epoch.first, (track, site));
        if !waits.iter().rev().take_while(|old| old.reach == *reach).any(repeats) {
            self.add_wait(track, Wait { reach: *reach, epoch, site, through: None });
        }
    }

    /// Records that whoever waits for an arrival has waited for these lanes' earlier copies.
    pub fn delegate(&mut self, key: TrackKey, epoch: Epoch, arrival: OperationId) {
        let (track, site) = (self.track_number(key), self.operation(arrival).issue.site);
        self.add_wait(track, Wait { reach: arrival, epoch, site, through: Some(arrival) });
    }

    /// Returns the waits on an operation's track since its issue that are for one of its lanes.
    /// Each comes with whether it covers the operation.
    pub fn later_waits(
        &self,
        id: OperationId,
        lane: usize,
    ) -> impl DoubleEndedIterator<Item = (Wait, bool)> {
        let operation = self.operation(id);
        let track = operation.work.map(|(_, track)| &self.tracks[track]);
        let lanes = if track.is_some_and(|it| it.key.is_by_lane()) { 1 << lane } else { u32::MAX };
        let waits = track.map_or(&[][..], |it| &it.waits[operation.earlier_waits as usize..]);
        waits.iter().filter(move |wait| wait.epoch.lanes & lanes != 0).map(move |wait| {
            let epoch = Epoch { lanes: wait.epoch.lanes & lanes, ..wait.epoch };
            (Wait { epoch, ..*wait }, wait.reach > operation.position)
        })
    }

    /// Returns whether a wait that covers one lane's operation is among those that `is_known` picks.
    pub fn is_over(&self, id: OperationId, lane: usize, is_known: &impl Fn(Epoch) -> bool) -> bool {
        self.later_waits(id, lane).any(|(wait, covers)| {
            covers
                && wait
                    .through
                    .map_or_else(|| is_known(wait.epoch), |it| self.is_over(it, lane, is_known))
        })
    }

    /// Returns the arrival that stands for a wait for one lane's `cp.async`, or else that operation.
    pub fn delegate_of(&self, id: OperationId, lane: usize) -> OperationId {
        self.later_waits(id, lane).find_map(|(wait, _)| wait.through).unwrap_or(id)
    }

    /// Returns whether a lane has committed a group that holds an operation.
    pub fn is_committed(&self, id: OperationId, lane: usize) -> bool {
        let commits = self
            .operation(id)
            .work
            .iter()
            .flat_map(|(_, track)| self.tracks[*track].commits.iter().rev());
        commits.take_while(|(_, end)| *end > id).any(|(lanes, _)| lanes >> lane & 1 == 1)
    }

    /// Returns whether any wait has found one of an mbarrier's phases complete, counting from 0.
    pub fn has_awaited_phase(&self, track: usize, phase: u32) -> bool {
        self.tracks[track].waits.last().is_some_and(|wait| wait.reach > phase)
    }
}

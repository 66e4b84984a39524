//! Checks asynchronous copies at their issue, and follows their groups.

use super::cells::User;
use super::ledger::{OperationId, TrackKey};
use crate::Access;
use crate::check::clock::Epoch;
use crate::check::log::{Moment, Site};
use crate::check::races::Written;
use crate::check::strength::{AccessMode, Strength};
use crate::check::tags::Tag;
use crate::check::unwritten::PADDING_BYTES;
use crate::check::{AsyncWork, CoverageGap, Remark, StatementCheck};
use crate::machine::{Purpose, Touch, lanes, little_endian};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use warpdbg_ptx::syntax::{Opcode, Operand, Space, Statement, Type};

/// How many operations must have followed a read of global memory before it may be forgotten.
const OLD_READ: u32 = 1 << 12;

/// The parts of a copy that are fixed in its text.
#[derive(Clone, Copy)]
pub(in crate::check) struct CopyForm {
    pub is_bulk: bool,
    pub is_tensor: bool,
    is_reduction: bool,
}

impl CopyForm {
    pub(super) fn of(statement: &Statement) -> Self {
        let is_reduction = statement.has("reduce") || statement.opcode() == Opcode::Red;
        Self { is_bulk: statement.has("bulk"), is_tensor: statement.has("tensor"), is_reduction }
    }
}

/// A commit of a group of copies, a wait for groups, or both.
#[derive(Clone, Copy)]
pub(in crate::check) struct GroupStep {
    is_bulk: bool,
    commits: bool,
    /// For a wait, how many of the newest groups it leaves in flight.
    newest: Option<usize>,
    /// Whether the wait is only for the copies to have read their sources.
    is_for_sources: bool,
}

/// Returns how many groups a `wait_group` leaves in flight.
pub(super) fn newest(statement: &Statement) -> usize {
    match statement.operands.first() {
        Some(Operand::Integer(count)) => *count as usize,
        _ => 0,
    }
}

impl GroupStep {
    pub(super) fn of(statement: &Statement) -> Option<Self> {
        let has = |name| statement.has(name);
        let (commits, waits) =
            (has("commit_group") || has("wait_all"), has("wait_group") || has("wait_all"));
        let newest = waits.then(|| newest(statement));
        (commits || waits).then_some(Self {
            is_bulk: has("bulk"),
            commits,
            newest,
            is_for_sources: has("read"),
        })
    }
}

/// A copy to global memory that no wait has covered yet.
pub(super) struct GlobalWrite {
    operation: OperationId,
    touches: Vec<Touch>,
}

fn mode_of(is_reduction: bool, access: Access) -> AccessMode {
    let is_update = is_reduction && access == Access::Write;
    AccessMode {
        strength: if is_update { Strength::Update } else { Strength::Plain },
        ..AccessMode::default()
    }
}

impl StatementCheck<'_> {
    /// Checks the accesses of an asynchronous copy, and puts them in flight.
    pub fn copy(&mut self, form: CopyForm, touches: &[Touch], site: Site) {
        let is_small = !form.is_bulk && self.plan.opcode == Opcode::Cp;
        for touches in touches.chunk_by(|a, b| is_small || a.lane == b.lane) {
            let with = |test: &dyn Fn(&Touch) -> bool| {
                Vec::from_iter(touches.iter().copied().filter(test))
            };
            let barriers = with(&|touch| touch.purpose == Purpose::Mbarrier);
            let sources =
                with(&|touch| (touch.access, touch.purpose) == (Access::Read, Purpose::Data));
            let targets =
                with(&|touch| touch.access == Access::Write && touch.purpose != Purpose::Mbarrier);
            if let Some(map) = touches.iter().find(|touch| touch.purpose == Purpose::TensorMap) {
                self.check_access(map, site);
            }
            if form.is_bulk && touches.iter().any(|touch| self.may_lack_global_fence(touch)) {
                self.log.gaps.insert((CoverageGap::GlobalProxyFence, site));
            }
            let (warp, issue) = (self.step.first, self.moment(site, touches[0].lane));
            if let Some(first) = barriers.first() {
                self.issue_copy(form, self.mbarrier_key(first), &sources, issue);
                for (barrier, target) in barriers.iter().zip(&targets) {
                    self.use_mbarrier(barrier, site);
                    self.issue_copy(form, self.mbarrier_key(barrier), &[*target], issue);
                    self.arrive(barrier);
                }
            } else if form.is_bulk {
                self.issue_copy(form, TrackKey::BulkReads(warp), &sources, issue);
                if form.is_reduction || !self.repeats_store(&sources, &targets, issue) {
                    self.issue_copy(form, TrackKey::BulkWrites(warp), &targets, issue);
                }
            } else {
                self.issue_copy(form, TrackKey::Copies(warp), &sources, issue);
                self.issue_copy(form, TrackKey::Copies(warp), &targets, issue);
            }
            self.copy_tags(&sources, &targets, site);
        }
        let pipelines = &mut self.cluster.pipelines;
        let ledger = &pipelines.ledger;
        pipelines.cells.sweep(|user: User| user.operation() + OLD_READ < ledger.next_id());
    }

    /// Returns whether a bulk copy reads global memory that the launch has written, and that is no
    /// tensor map which a fence has acquired.
    fn may_lack_global_fence(&self, touch: &Touch) -> bool {
        (touch.space, touch.access) == (Space::Global, Access::Read)
            && !self.cluster.pipelines.acquired_maps.contains(&touch.address)
            && self.shadow.has_write(touch.address..touch.address + touch.size)
    }

    pub fn acquire_maps(&mut self) {
        let Some(map) = self.plan.addresses.first() else { return };
        let addresses = lanes(self.core.mask).map(|lane| self.core.get(&map.value, lane));
        self.cluster.pipelines.acquired_maps.extend(addresses);
    }

    /// Returns the bytes of shared memory that an access is to.
    pub(super) fn shared_bytes(&self, touch: &Touch) -> &[u8] {
        let start = usize::from(touch.member) * self.launch.shared_bytes() as usize;
        &self.core.shared.values[start..][touch.bytes()]
    }

    /// Returns whether a bulk store only repeats another thread's, as when a whole warp issues one.
    fn repeats_store(&mut self, sources: &[Touch], targets: &[Touch], issue: Moment) -> bool {
        let (Some(first), mut digest) = (targets.first(), FxHasher::default()) else {
            return false;
        };
        sources.iter().for_each(|source| self.shared_bytes(source).hash(&mut digest));
        targets.iter().for_each(|target| target.bytes().hash(&mut digest));
        let (new, stores) =
            ((issue.thread, digest.finish()), &mut self.cluster.pipelines.last_stores);
        let last = stores.entry((issue.site, first.address)).or_insert(new);
        let repeats = last.0 != new.0 && last.1 == new.1;
        if repeats {
            self.log.remarks.insert((Remark::SameValue, issue.site));
        } else {
            *last = new;
        }
        repeats
    }

    /// Issues the reads or the writes of a copy as one operation.
    fn issue_copy(&mut self, form: CopyForm, key: TrackKey, touches: &[Touch], issue: Moment) {
        let Some(first) = touches.first() else { return };
        let (ledger, mode) =
            (&mut self.cluster.pipelines.ledger, mode_of(form.is_reduction, first.access));
        let id = ledger.issue(AsyncWork::Copy, key, first.access, issue);
        let operation = ledger.operation_mut(id);
        operation.is_reduction = mode.strength == Strength::Update;
        if let Purpose::Tile(swizzle) = first.purpose {
            operation.swizzle = Some(swizzle);
        }
        if first.space == Space::Shared && !matches!(key, TrackKey::Copies(_)) {
            let track = ledger.track_number(key);
            ledger.track_mut(track).unfinished.push((id, *first));
        }
        if let TrackKey::Mbarrier { .. } = key {
            self.promise(id, key, first.lane);
        }
        let contended = self.contended(touches, issue.site);
        let pointer = self.pointer(first);
        self.check_hazards(&contended, issue, Some(id), pointer);
        if (first.space, first.access) != (Space::Shared, Access::Read) {
            self.check_races(&contended, issue, mode, Written::Unknown, pointer);
        }
        if (first.space, first.access) == (Space::Global, Access::Write) {
            self.cluster.pipelines.unlanded.push(GlobalWrite { operation: id, touches: contended });
        }
    }

    /// Gives a copy's targets the tags of its sources. Those of shared memory are followed byte by
    /// byte, and come in the order of the targets' bytes.
    fn copy_tags(&mut self, sources: &[Touch], targets: &[Touch], site: Site) {
        if sources.first().is_none_or(|source| source.space != Space::Shared) {
            if sources.iter().any(|source| self.is_fresh(source)) {
                self.log.gaps.insert((CoverageGap::UnwrittenInput, site));
            }
            return targets
                .iter()
                .for_each(|target| self.fill_tags(target, self.given_tag(target.lane)));
        }
        let mut rest = targets.iter().copied();
        let mut target = rest.next();
        for source in sources {
            let Some(whole) = target else { return };
            let size = source.size.min(whole.size);
            self.copy_run_of_tags(&source.part(0, size), &whole.part(0, size), site);
            target = Some(whole.part(size, whole.size - size))
                .filter(|it| it.size > 0)
                .or_else(|| rest.next());
        }
    }

    fn copy_run_of_tags(&mut self, source: &Touch, target: &Touch, site: Site) {
        if self.is_untagged(source) {
            return self.fill_tags(target, Tag::None);
        }
        let tags = self.memory_tags(source).get(source.bytes()).unwrap_or_default();
        let runs =
            Vec::from_iter(tags.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u64)));
        let mut offset = 0;
        for (tag, size) in runs {
            let [from, to] = [source, target].map(|touch| touch.part(offset, size));
            offset += size;
            let tag = match tag {
                Tag::Blank if size as usize >= PADDING_BYTES => self.unwritten(&from, site, false),
                Tag::Blank => self.read_tags(&from, site, Type::B32),
                _ => tag,
            };
            match to.space {
                Space::Global => {
                    let bits = little_endian(self.shared_bytes(&from.part(0, size.min(8))));
                    self.publish(tag, &to.part(0, size.min(8)), site, (Type::B64, bits));
                }
                _ => self.fill_tags(&to, tag),
            }
        }
    }

    pub fn step_groups(&mut self, step: GroupStep) {
        let (epoch, site) = (self.epoch(self.core.mask), self.log.site(self.step));
        let keys = match step.is_bulk {
            true if step.is_for_sources => &[TrackKey::BulkReads(epoch.first)][..],
            true => &[TrackKey::BulkReads(epoch.first), TrackKey::BulkWrites(epoch.first)],
            false => &[TrackKey::Copies(epoch.first)],
        };
        for &key in keys {
            let ledger = &mut self.cluster.pipelines.ledger;
            if step.commits {
                ledger.commit(key, epoch.lanes);
            }
            if let Some(newest) = step.newest {
                ledger.wait_for_groups(key, newest, epoch, site);
                self.note_late_wait(site);
            }
        }
        if step.is_bulk && step.newest.is_some() && !step.is_for_sources {
            self.land_global_writes(false);
        }
    }

    /// Records the lanes' copies to global memory in shadow memory once more, now that they are
    /// covered or the lanes exit. What the lanes have released until now does not publish them.
    pub fn land_global_writes(&mut self, is_exiting: bool) {
        let (pipelines, epoch) =
            (&mut self.cluster.pipelines, Epoch::of_step(self.step, self.core.mask));
        let is_due = |write: &mut GlobalWrite| {
            let thread = pipelines.ledger.operation(write.operation).issue.thread;
            thread.in_lane(0) == epoch.first
                && epoch.lanes >> thread.lane() & 1 == 1
                && (is_exiting
                    || pipelines.ledger.is_over(write.operation, thread.lane(), &|_| true))
        };
        for GlobalWrite { operation, touches } in
            Vec::from_iter(pipelines.unlanded.extract_if(.., is_due))
        {
            let operation = *self.cluster.pipelines.ledger.operation(operation);
            let landing = self.log.backdate(self.step.time, operation.issue);
            let mode = mode_of(operation.is_reduction, Access::Write);
            self.check_races(&touches, landing, mode, Written::Unknown, None);
        }
    }
}

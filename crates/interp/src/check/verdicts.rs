//! Decides whether two accesses to the same bytes are a race, and finds out what they lack.
//!
//! By PTX's memory model, two accesses race if one writes, nothing orders them, and they are not
//! both strong within a scope that holds the two threads. `volatile` makes an access strong, but
//! unlike an atomic it does not say that either order is meant. Volatile data is therefore judged as
//! plain data is, and only volatile flags are let pass.

use super::flags::flag_address;
use super::happens_before::{Fence, Relation};
use super::idioms::is_used_before_flag;
use super::log::Kind;
use super::races::RaceCheck;
use super::shadow::AccessRecord;
use super::strength::AccessMode;
use super::strength::Strength::{
    Atomic, Idempotent, Plain, Swap, Update, VolatileRead, VolatileStore,
};
use super::{CoverageGap, Problem, RaceCause, Remark, Scope};
use crate::Access;
use crate::machine::Touch;
use warpdbg_ptx::syntax::Space;

/// One of two conflicting accesses.
pub(super) type Side = (AccessRecord, Access);

/// What two accesses amount to if nothing orders them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    LetPass(Remark),
    Race,
}

/// Returns whether accesses in two modes must be ordered. `needed` is the scope that holds both.
pub(super) fn can_conflict(mut sides: [(AccessMode, Access); 2], needed: Scope) -> bool {
    sides.sort_by_key(|(mode, _)| mode.strength as u8);
    let [(weaker, weaker_access), (stronger, stronger_access)] = sides;
    match (weaker.strength, stronger.strength) {
        _ if (weaker_access, stronger_access) == (Access::Read, Access::Read) => false,
        _ if weaker.scope.min(stronger.scope) < needed && weaker.strength != Plain => true,
        (Plain | VolatileRead, _) => true,
        // A store raises a flag that others wait for, or frees a lock that others try to take.
        (VolatileStore, Atomic) => stronger_access == Access::Write,
        (VolatileStore, Swap | Idempotent) => !stronger.decides,
        (VolatileStore, _) => true,
        _ => false,
    }
}

impl RaceCheck<'_> {
    /// Checks the present access against an earlier one. Returns whether the two are a race.
    #[inline(never)]
    pub fn check_pair(
        &mut self,
        old: &AccessRecord,
        old_access: Access,
        new: &AccessRecord,
    ) -> bool {
        let (access, old_mode) = (self.touch.access, old.mode());
        let needed = self.flags.scope_between(old.block.into(), new.block.into());
        if !can_conflict([(old_mode, old_access), (self.mode, access)], needed) {
            return false;
        }
        let (sides, relation) = ([(*old, old_access), (*new, access)], self.relation(old.epoch()));
        let is_in_scope = old_mode.scope.min(self.mode.scope) >= needed;
        match relation {
            Relation::Ordered if self.protocols.locks.is_unused() => return false,
            Relation::Unknown => return false,
            _ if old_access == Access::Write
                && access == Access::Write
                && is_in_scope
                && self.agrees_with(old) =>
            {
                return false;
            }
            Relation::Concurrent => {}
            _ if self.check_lock(sides, relation) => return true,
            Relation::Ordered => return false,
            _ => {}
        }
        let is_strong_write = old_access == Access::Write && old_mode.strength != Plain;
        let is_repeated = access == Access::Read && old.has(AccessRecord::IS_UNANIMOUS);
        if (is_strong_write && is_in_scope && self.has_read(old))
            || (is_repeated && self.follows_same_value_writer())
        {
            return false;
        }
        let remark = match (self.verdict(sides, is_in_scope), relation) {
            (_, Relation::Observed | Relation::Counted) if self.mode.is_uncached => {
                Remark::UncachedAfterFlag
            }
            (_, Relation::Counted) => Remark::LastBlock,
            (Verdict::LetPass(remark), _) => remark,
            _ if old_access == Access::Read
                && self.order.has_exchanged(old.epoch(), new.thread()) =>
            {
                Remark::ReadBeforeExchange
            }
            _ if old_access == Access::Read
                && let waited @ (None | Some(true)) = self.has_waited_for(old) =>
            {
                match waited {
                    Some(_) => Remark::ReadBeforeProgress,
                    None => {
                        self.log.gaps.insert((CoverageGap::ComplexOrdering, new.site));
                        return false;
                    }
                }
            }
            (Verdict::Race, _) => {
                self.report(sides, |check| check.cause(old, relation, is_in_scope));
                return true;
            }
        };
        let site = match remark {
            Remark::SharedWord => old.site.min(new.site),
            Remark::ReadBesideAtomic | Remark::VolatileRead | Remark::Lockstep
                if old_access == Access::Read =>
            {
                old.site
            }
            _ => new.site,
        };
        self.log.remarks.insert((remark, site));
        false
    }

    /// Returns whether the present thread has waited for a relaxed flag that another block raised
    /// after a read of its own had completed, or `None` if that would take too long to tell.
    fn has_waited_for(&self, read: &AccessRecord) -> Option<bool> {
        let awaited = &self.knowledge.history.awaited;
        let is_complete = || {
            let (function, index) = self.layout.statement_at(self.log.address(read.site))?;
            Some(is_used_before_flag(self.layout.body(function)?, index))
        };
        if awaited.entries().is_empty() || is_complete() != Some(true) {
            return Some(false);
        }
        Some(self.flags.search(awaited, self.moment.thread.block, read.epoch())? != 0)
    }

    /// Returns whether the present thread has seen a strong write by reading its address since.
    /// That orders the write itself, with no fence. An atomic that counts on from another has not
    /// waited for it, so only a load shows that updates are over.
    fn has_read(&self, write: &AccessRecord) -> bool {
        let flag = flag_address(&self.touch, self.owner);
        let is_update = !write.has(AccessRecord::HAS_VALUE);
        self.flag_reads.has_seen(flag, (write.time, is_update), self.knowledge, self.moment.thread)
    }

    fn verdict(&self, mut sides: [Side; 2], is_in_scope: bool) -> Verdict {
        let lies_beside = |(wide, access): &Side, (narrow, _): &Side| {
            let spares = match (wide.mode().strength, access) {
                (Swap, _) => wide.spares(self.cell.clone()),
                (strength, access) => strength != Plain && *access == Access::Read,
            };
            spares && narrow.has(AccessRecord::IS_NARROW) && !wide.has(AccessRecord::IS_NARROW)
        };
        if lies_beside(&sides[0], &sides[1]) || lies_beside(&sides[1], &sides[0]) {
            return Verdict::LetPass(Remark::SharedWord);
        }
        sides.sort_by_key(|(_, access)| *access == Access::Write);
        let [(reader, Access::Read), (writer, _)] = sides else { return Verdict::Race };
        let (read, is_global) = (reader.mode(), self.touch.space == Space::Global);
        let is_one_warp = reader.epoch().first == writer.epoch().first;
        Verdict::LetPass(match (read.strength, writer.mode().strength) {
            (Plain | VolatileRead, Swap) if read.decides => Remark::ReadBesideAtomic,
            (Plain, Idempotent) if read.decides && is_global => Remark::ReadBesideAtomic,
            (Plain, _) | (_, Plain) => return Verdict::Race,
            _ if !is_in_scope => return Verdict::Race,
            (_, Update | Idempotent | Swap) if !is_global && !read.decides => return Verdict::Race,
            // What a fence was meant to publish is data, even if it is then tested.
            _ if self.narrow_release(&writer).is_some() => return Verdict::Race,
            _ if is_global && read.decides => Remark::VolatileRead,
            _ if is_one_warp && !is_global => Remark::Lockstep,
            _ => return Verdict::Race,
        })
    }

    /// Returns the release that would order an access before the present one, if its scope were wider.
    fn narrow_release(&self, earlier: &AccessRecord) -> Option<Fence> {
        self.flags.narrow_release(
            &self.knowledge.history,
            self.moment.thread.block,
            earlier.epoch(),
        )
    }

    /// Returns what an earlier access and the present one lack.
    fn cause(&self, old: &AccessRecord, relation: Relation, is_in_scope: bool) -> RaceCause {
        let (thread, old_mode) = (self.moment.thread, old.mode());
        let are_strong = old_mode.strength != Plain && self.mode.strength != Plain;
        let last_read = self.flag_reads.last_before(self.knowledge, thread);
        let unreleased = last_read.filter(|(flag, _)| !self.flags.has_released(*flag, old.epoch()));
        let signal = unreleased.and_then(|read| self.protocols.signals.between(old.moment(), read));
        let narrow_release = self.narrow_release(old);
        match (relation, self.knowledge.narrow_acquire, narrow_release, signal) {
            _ if are_strong && !is_in_scope => {
                RaceCause::NarrowAtomic(old_mode.scope.min(self.mode.scope))
            }
            (Relation::Observed, Some((scope, site)), ..) => {
                RaceCause::NarrowAcquire(scope, self.log.stack(site))
            }
            (Relation::Observed, ..) => {
                RaceCause::NoAcquire(last_read.map(|(_, read)| self.log.stack(read.site)))
            }
            (_, _, Some((scope, site)), _) => RaceCause::NarrowRelease(scope, self.log.stack(site)),
            (.., Some(site)) => RaceCause::NoRelease(self.log.stack(site)),
            _ if self.order.has_exchanged(old.epoch(), thread) => RaceCause::OnlyExchange,
            _ if are_strong => RaceCause::OnlyVolatile,
            _ => RaceCause::Unordered,
        }
    }

    /// Reports a race. `cause` is called only if this pair is the one that the finding shows.
    pub fn report(&mut self, sides: [Side; 2], cause: impl FnOnce(&Self) -> RaceCause) {
        let (parties, accesses) = in_order_of_report(sides);
        // Of a vector, only some elements may race.
        let size = self.mode.element_bytes.map_or(self.touch.size, u64::from).min(self.touch.size);
        let touch = Touch {
            address: self.touch.address + (self.cell.start - self.touch.address) / size * size,
            size,
            ..self.touch
        };
        let cause = if self.log.would_show(Kind::Race, parties) {
            cause(self)
        } else {
            RaceCause::Unordered
        };
        let problem =
            || Problem::Race(self.regions.locate(&touch, self.pointer), accesses, cause.clone());
        self.log.add(Kind::Race, parties, problem);
    }
}

/// Returns the parties and the accesses of a race, with a reader first, or else the lower thread.
pub(super) fn in_order_of_report(mut sides: [Side; 2]) -> (super::log::Parties, [Access; 2]) {
    sides.sort_by_key(|(record, access)| (*access == Access::Write, record.thread()));
    ((sides[0].0.moment(), Some(sides[1].0.moment())), sides.map(|(_, access)| access))
}

//! Variables in the interpreter. What the flow analysis works out for all paths, probes find out
//! for each thread: they keep a variable's value in a slot, and tag that with where it came from.

use crate::flow::{Assignment, Holder};
use crate::location::Location;
use crate::ptx::{Body, RegisterId};
use crate::resolver::{LocationResolver, fixed};
use crate::scopes::Locations;
use crate::staleness::Freshness;
use crate::{DeadReason, Doubt, Function, Staleness, Variable, VariableLocation};
use warpdbg_ptx::syntax::Class;
use warpdbg_ptx::{Probe, ProbeAction};

/// What a thread's slot says of a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlotState {
    pub tag: u32,
    /// The slot's value was copied from a register that nothing had set.
    pub is_unset: bool,
}

/// Where a variable is in one thread of the interpreter.
#[derive(Debug, Clone, PartialEq)]
pub enum ProbedLocation {
    /// The value is in the variable's slot, and was taken from this register.
    Kept(RegisterId),
    /// The value is in memory, at an offset from the generic address in the variable's slot.
    Behind(i64),
    /// The value is in these registers, each with the number of bytes that it holds.
    Parts(Vec<(Option<RegisterId>, u64)>),
    /// The value is dead, constant or at a fixed place. This is never [`VariableLocation::Held`].
    Other(VariableLocation),
}

const UNASSIGNED: u32 = 0;
const LOST: u32 = 1;

fn tag_of(holder: Holder) -> u32 {
    match holder {
        Holder::Register(register) => 2 + 2 * register.0 as u32,
        Holder::Other(index) => 3 + 2 * index as u32,
    }
}

fn holder_of(tag: u32) -> Option<Holder> {
    let index = tag.checked_sub(2)? as usize / 2;
    let is_register = tag.is_multiple_of(2);
    Some(if is_register { Holder::Register(RegisterId(index)) } else { Holder::Other(index) })
}

impl SlotState {
    /// Returns the register that a slot with this tag has its value from.
    pub fn register(tag: u32) -> Option<RegisterId> {
        if let Holder::Register(register) = holder_of(tag)? { Some(register) } else { None }
    }
}

fn fits(body: &Body, register: RegisterId, size: u64) -> bool {
    body.registers.get(register.0).is_some_and(|declared| {
        size <= declared.ty.bytes().min(8) && (declared.ty.class != Class::Predicate || size == 1)
    })
}

impl Variable {
    /// Returns the slot that probes keep this variable in, or `None` if it stays in one place.
    pub fn slot(&self) -> Option<u32> {
        self.id.filter(|_| self.can_move()).map(|id| id as u32)
    }
}

impl Function {
    /// Returns the probes with which the interpreter follows this function's variables.
    pub fn probes(&self) -> Vec<Probe> {
        let Some(flow) = self.flow() else { return Vec::new() };
        let mut probes = Vec::new();
        for variable in self.variables() {
            // This action makes the variable unassigned whenever its scope is entered again.
            let renewal = if let Some((slot, bindings)) =
                variable.slot().zip(self.variable_flow(variable))
            {
                let keep =
                    |tag| ProbeAction::Save { slot, tag, register: SlotState::register(tag) };
                for (point, holder) in bindings.changes() {
                    probes.push(Probe { point, action: keep(holder.map_or(LOST, tag_of)) });
                }
                bindings.is_renewed().then(|| keep(UNASSIGNED))
            } else if let Locations::Everywhere(Location::Frame { offset, .. }) = variable.locations
            {
                let start = offset as u64;
                Some(ProbeAction::Unset(start..start.saturating_add(variable.ty.size)))
            } else {
                None
            };
            let Some(action) = renewal else { continue };
            for point in flow.renewals(variable, &self.scopes.scopes[variable.scope]) {
                probes.push(Probe { point, action: action.clone() });
            }
        }
        probes
    }

    /// Returns where a variable is for a thread that is about to run the statement at `offset`.
    /// `state` is that of the variable's [slot](Variable::slot), if it has one.
    pub fn locate_probed(
        &self,
        variable: &Variable,
        offset: u32,
        state: SlotState,
    ) -> (ProbedLocation, Doubt) {
        let other = |found| (ProbedLocation::Other(found), Doubt::NONE);
        let (Some(id), Some(body)) = (variable.slot(), self.statements()) else {
            return other(VariableLocation::of_static(variable));
        };
        let resolver = LocationResolver { function: self, variable, offset };
        let freshness = self.caches.freshness.get((id as usize, offset), || {
            let freshness = match self.held_at(variable, offset) {
                Some((flow, bindings, held)) => resolver.freshness(flow, bindings, &held),
                None => Freshness::Unproved(Staleness::OpaqueCode),
            };
            tracing::debug!(function = %self.name, %variable.name, offset, ?freshness);
            freshness
        });
        let SlotState { tag, is_unset } = state;
        let holder = holder_of(tag);
        let is_always_assigned = || {
            self.held_at(variable, offset)
                .is_some_and(|(.., held)| held.assignment == Assignment::Always)
        };
        let is_unassigned = tag == UNASSIGNED
            || (is_unset
                && !variable.is_parameter
                && matches!(holder, Some(Holder::Register(_)))
                && !is_always_assigned());
        let assignment = if is_unassigned { Assignment::Never } else { Assignment::Always };
        match (resolver.staleness(freshness, assignment), holder) {
            (Err(valueless), _) => other(valueless),
            (Ok(_), None) => other(VariableLocation::dead(DeadReason::OptimizedAway, None)),
            (Ok(maybe_stale), Some(holder)) => {
                let found = locate(body, variable, holder)
                    .unwrap_or(ProbedLocation::Other(VariableLocation::Unsupported));
                (found, Doubt { maybe_stale, ..Doubt::NONE })
            }
        }
    }

    /// Returns where a variable is in every thread at `offset`, or `Unsupported` if they can
    /// differ.
    pub fn locate_for_any_thread(
        &self,
        variable: &Variable,
        offset: u32,
    ) -> (ProbedLocation, Doubt) {
        let Some((_, bindings, held)) = self.held_at(variable, offset) else {
            return (ProbedLocation::Other(VariableLocation::of_static(variable)), Doubt::NONE);
        };
        let is_owned =
            |holder: &&Holder| !matches!(holder, Holder::Register(other) if !bindings.owns(*other));
        let tag = match held.holders.iter().find(is_owned).or(held.holders.first()) {
            _ if held.assignment == Assignment::Never => UNASSIGNED,
            Some(holder) => tag_of(*holder),
            None => return (ProbedLocation::Other(VariableLocation::Unsupported), Doubt::NONE),
        };
        let (found, doubt) =
            self.locate_probed(variable, offset, SlotState { tag, is_unset: false });
        (found, Doubt { maybe_unassigned: held.assignment == Assignment::Sometimes, ..doubt })
    }
}

fn locate(body: &Body, variable: &Variable, holder: Holder) -> Option<ProbedLocation> {
    let locations = variable.locations.all();
    match holder {
        Holder::Register(register) => {
            let behind = locations.iter().find_map(|location| match location {
                Location::Indirect { register: name, offset }
                    if body.register(name) == Some(register) =>
                {
                    Some(ProbedLocation::Behind(*offset))
                }
                _ => None,
            });
            behind
                .or(fits(body, register, variable.ty.size)
                    .then_some(ProbedLocation::Kept(register)))
        }
        Holder::Other(index) => match *locations.get(index)? {
            Location::Pieces(parts) => {
                let part = |(location, size): &(Location, u64)| match location {
                    Location::Register(name) => body
                        .register(name)
                        .filter(|&register| fits(body, register, *size))
                        .map(|register| (Some(register), *size)),
                    Location::Nowhere if *size <= variable.ty.size.min(4096) => Some((None, *size)),
                    _ => None,
                };
                parts.iter().map(part).collect::<Option<_>>().map(ProbedLocation::Parts)
            }
            other => Some(ProbedLocation::Other(fixed(variable, other))),
        },
    }
}

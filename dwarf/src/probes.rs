//! Variables in the interpreter. What the flow analysis works out for all paths, probes find out
//! for each thread: they keep a variable's value in a slot, and tag that with where it came from.

use crate::analysis::FlowState;
use crate::flow::{Assignment, Holder};
use crate::location::Location;
use crate::ptx::{Body, RegisterId};
use crate::resolver::{LocationResolver, MAX_HELD_BYTES, fixed};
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

const UNSUPPORTED: ProbedLocation = ProbedLocation::Other(VariableLocation::Unsupported);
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
            let state = self.flow_state(variable, offset);
            let opaque = Freshness::Unproved(Staleness::OpaqueCode);
            let freshness = state.map_or(opaque, |state| resolver.freshness(&state));
            tracing::debug!(function = %self.name, %variable.name, offset, ?freshness);
            freshness
        });
        let SlotState { tag, is_unset } = state;
        let holder = holder_of(tag);
        let assignment = || Some(self.flow_state(variable, offset)?.held.assignment);
        let is_unassigned = tag == UNASSIGNED
            || (is_unset
                && !variable.is_parameter
                && matches!(holder, Some(Holder::Register(_)))
                && assignment() != Some(Assignment::Always));
        let assignment = if is_unassigned { Assignment::Never } else { Assignment::Always };
        match (resolver.staleness(freshness, assignment), holder) {
            (Err(valueless), _) => other(valueless),
            (Ok(_), None) => other(VariableLocation::dead(DeadReason::OptimizedAway, None)),
            (Ok(maybe_stale), Some(holder)) => (
                locate(body, variable, holder).unwrap_or(UNSUPPORTED),
                Doubt { maybe_stale, ..Doubt::NONE },
            ),
        }
    }

    /// Returns each tag that a variable's slot can have at a statement, with where the variable then
    /// is beyond doubt, provided that its value is set.
    pub fn certain_locations(
        &self,
        variable: &Variable,
        offset: u32,
    ) -> Vec<(u32, ProbedLocation)> {
        let tags = match self.flow_state(variable, offset).filter(|_| variable.slot().is_some()) {
            Some(state) => state.held.holders.iter().copied().map(tag_of).collect(),
            None => vec![UNASSIGNED],
        };
        let certain = tags.into_iter().filter_map(|tag| {
            let (location, doubt) =
                self.locate_probed(variable, offset, SlotState { tag, is_unset: false });
            doubt.is_none().then_some((tag, location))
        });
        certain.collect()
    }

    /// Returns where a variable is in all threads, or `Unsupported` if threads can differ.
    pub fn locate_for_any_thread(
        &self,
        variable: &Variable,
        offset: u32,
    ) -> (ProbedLocation, Doubt) {
        let Some(FlowState { bindings, held, .. }) = self.flow_state(variable, offset) else {
            return (ProbedLocation::Other(VariableLocation::of_static(variable)), Doubt::NONE);
        };
        let is_owned =
            |holder: &&Holder| !matches!(holder, Holder::Register(other) if !bindings.owns(*other));
        let tag = match held.holders.iter().find(is_owned).or(held.holders.first()) {
            _ if held.assignment == Assignment::Never => UNASSIGNED,
            Some(holder) => tag_of(*holder),
            None => return (UNSUPPORTED, Doubt::NONE),
        };
        let (found, doubt) =
            self.locate_probed(variable, offset, SlotState { tag, is_unset: false });
        (found, Doubt { maybe_unassigned: held.assignment == Assignment::Sometimes, ..doubt })
    }
}

/// Returns where a variable is, given what holds it, or `None` if that cannot be read.
fn locate(body: &Body, variable: &Variable, holder: Holder) -> Option<ProbedLocation> {
    let (locations, size) = (variable.locations.all(), variable.ty.size);
    let part = |&(ref location, bytes): &(Location, u64)| match location {
        Location::Register(name) => {
            Some((Some(body.register(name).filter(|&found| fits(body, found, bytes))?), bytes))
        }
        Location::Nowhere if bytes <= size.min(MAX_HELD_BYTES) => Some((None, bytes)),
        _ => None,
    };
    match holder {
        Holder::Register(held) => {
            let behind = locations.iter().find_map(|location| {
                let Location::Indirect { register, offset } = location else { return None };
                (body.register(register)? == held).then_some(ProbedLocation::Behind(*offset))
            });
            behind.or(fits(body, held, size).then_some(ProbedLocation::Kept(held)))
        }
        Holder::Other(index) => Some(match *locations.get(index)? {
            Location::Pieces(parts) => {
                ProbedLocation::Parts(parts.iter().map(part).collect::<Option<_>>()?)
            }
            other => ProbedLocation::Other(fixed(variable, other)),
        }),
    }
}

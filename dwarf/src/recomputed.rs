//! Variables in the interpreter. What the flow analysis works out for all paths, probes find out
//! for each thread: they keep a variable's value in a slot, and tag that with where it came from.

use crate::flow::{Assignment, Holder};
use crate::location::Location;
use crate::ptx::{Body, Virtual};
use crate::scopes::Locations;
use crate::stale::Freshness;
use crate::verdict::fixed;
use crate::{DeadReason, Doubt, Function, Staleness, Variable, Verdict};
use warpdbg_ptx::syntax::Class;
use warpdbg_ptx::{Probe, ProbeAction};

/// What a thread's slot says of a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Binding {
    pub tag: u32,
    /// The slot's value was copied from a register that nothing had set.
    pub is_unset: bool,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Whereabouts {
    /// In its slot, taken from this register.
    Kept(Virtual),
    /// In memory, at an offset from the generic address in its slot.
    Behind(i64),
    /// In these registers, each with the bytes that it holds.
    Parts(Vec<(Option<Virtual>, u64)>),
    /// Never [`Verdict::Held`].
    Other(Verdict),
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
    Some(if tag.is_multiple_of(2) {
        Holder::Register(Virtual(index))
    } else {
        Holder::Other(index)
    })
}

impl Binding {
    /// The register that a slot with this tag has its value from.
    pub fn register(tag: u32) -> Option<Virtual> {
        if let Holder::Register(register) = holder_of(tag)? { Some(register) } else { None }
    }
}

fn fits(body: &Body, register: Virtual, size: u64) -> bool {
    body.registers.get(register.0).is_some_and(|own| {
        size <= own.ty.bytes().min(8) && (own.ty.class != Class::Predicate || size == 1)
    })
}

impl Variable {
    /// The slot that probes keep it in. `None` if it stays in one place.
    pub fn slot(&self) -> Option<u32> {
        self.id.filter(|_| self.can_move()).map(|id| id as u32)
    }
}

impl Function {
    /// For a function whose code is PTX.
    pub fn probes(&self) -> Vec<Probe> {
        let (Some(flow), mut probes) = (self.analysis.flow(), Vec::new()) else {
            return Vec::new();
        };
        for variable in self.variables() {
            let renewal = match (
                variable.slot().zip(self.analysis.variable_flow(variable)),
                &variable.locations,
            ) {
                (Some((slot, bindings)), _) => {
                    probes.extend(bindings.changes().map(|(moment, holder)| {
                        let register =
                            if let Some(Holder::Register(own)) = holder { Some(own) } else { None };
                        Probe {
                            moment,
                            action: ProbeAction::Keep {
                                slot,
                                tag: holder.map_or(LOST, tag_of),
                                register,
                            },
                        }
                    }));
                    bindings.is_renewed().then_some(ProbeAction::Keep {
                        slot,
                        tag: UNASSIGNED,
                        register: None,
                    })
                }
                (_, &Locations::Everywhere(Location::Frame { offset, .. })) => {
                    Some(ProbeAction::Unset(
                        offset as u64..(offset as u64).saturating_add(variable.ty.size),
                    ))
                }
                _ => None,
            };
            let moments = renewal.iter().flat_map(|_| {
                flow.renewals(variable, &self.analysis.scopes.scopes[variable.scope])
            });
            probes.extend(
                moments.filter_map(|moment| Some(Probe { moment, action: renewal.clone()? })),
            );
        }
        probes
    }

    /// For a thread that is about to run the statement at `offset`. `binding` is what its
    /// [slot](Variable::slot) says, if it has one.
    pub fn whereabouts(
        &self,
        variable: &Variable,
        offset: u32,
        binding: Option<Binding>,
    ) -> (Whereabouts, Doubt) {
        let other = |verdict| (Whereabouts::Other(verdict), Doubt::NONE);
        let (Some(id), Some(body)) = (variable.slot(), self.statements()) else {
            return other(Verdict::of_static(variable));
        };
        let judge = self.judge(variable, offset);
        let freshness = self.freshness.get((id as usize, offset), || {
            let known = || {
                let (flow, bindings) =
                    self.analysis.flow().zip(self.analysis.variable_flow(variable))?;
                Some(judge.freshness(bindings, &bindings.at(flow, flow.positions.at(offset)?)?))
            };
            known().unwrap_or(Freshness::Unproved(Staleness::OpaqueCode))
        });
        let Binding { tag, is_unset } =
            binding.unwrap_or(Binding { tag: UNASSIGNED, is_unset: true });
        let holder = holder_of(tag);
        let is_always_assigned = || {
            let followed = self.analysis.flow().zip(self.analysis.variable_flow(variable));
            let held = followed.and_then(|(flow, own)| own.at(flow, flow.positions.at(offset)?));
            held.is_some_and(|held| held.assignment == Assignment::Always)
        };
        let is_unassigned = tag == UNASSIGNED
            || (is_unset
                && !variable.is_parameter
                && matches!(holder, Some(Holder::Register(_)))
                && !is_always_assigned());
        let maybe_stale = match judge.staleness(
            freshness,
            if is_unassigned { Assignment::Never } else { Assignment::Always },
        ) {
            Ok(staleness) => staleness,
            Err(valueless) => return other(valueless),
        };
        let found = holder.map(|holder| {
            locate(body, variable, holder).unwrap_or(Whereabouts::Other(Verdict::Unsupported))
        });
        found.map_or_else(
            || other(Verdict::dead(DeadReason::OptimizedAway, None)),
            |found| (found, Doubt { maybe_stale, ..Doubt::NONE }),
        )
    }

    /// The same for no thread in particular. It is unsupported where threads can differ.
    pub fn usual_whereabouts(&self, variable: &Variable, offset: u32) -> (Whereabouts, Doubt) {
        let followed = self.analysis.flow().zip(self.analysis.variable_flow(variable));
        let Some((bindings, held)) =
            followed.and_then(|(flow, own)| Some((own, own.at(flow, flow.positions.at(offset)?)?)))
        else {
            return (Whereabouts::Other(Verdict::of_static(variable)), Doubt::NONE);
        };
        let is_own =
            |holder: &&Holder| !matches!(holder, Holder::Register(other) if !bindings.owns(*other));
        let tag = match held.holders.iter().find(is_own).or(held.holders.first()) {
            _ if held.assignment == Assignment::Never => UNASSIGNED,
            Some(holder) => tag_of(*holder),
            None => return (Whereabouts::Other(Verdict::Unsupported), Doubt::NONE),
        };
        let (found, doubt) =
            self.whereabouts(variable, offset, Some(Binding { tag, is_unset: false }));
        (found, Doubt { maybe_unassigned: held.assignment == Assignment::Sometimes, ..doubt })
    }
}

fn locate(body: &Body, variable: &Variable, holder: Holder) -> Option<Whereabouts> {
    let locations = variable.locations.all();
    match holder {
        Holder::Register(register) => {
            let behind = locations.iter().find_map(|location| match location {
                Location::Indirect { register: name, offset }
                    if body.register(name) == Some(register) =>
                {
                    Some(Whereabouts::Behind(*offset))
                }
                _ => None,
            });
            behind.or(fits(body, register, variable.ty.size).then_some(Whereabouts::Kept(register)))
        }
        Holder::Other(index) => match *locations.get(index)? {
            Location::Pieces(parts) => {
                let part = |(location, size): &(Location, u64)| match location {
                    Location::Register(name) => body
                        .register(name)
                        .filter(|&own| fits(body, own, *size))
                        .map(|own| (Some(own), *size)),
                    Location::Nowhere if *size <= variable.ty.size.min(4096) => Some((None, *size)),
                    _ => None,
                };
                parts.iter().map(part).collect::<Option<_>>().map(Whereabouts::Parts)
            }
            other => Some(Whereabouts::Other(fixed(variable, other))),
        },
    }
}

//! Where a variable is at an instruction, or why it is nowhere.

use self::VariableLocation::{InMemory, Unsupported};
use crate::analysis::FlowState;
use crate::flow::{Assignment, Holder, UnassignedArguments};
use crate::location::Location;
use crate::scopes::{Locations, Variable};
use crate::staleness::{Freshness, Writes};
use crate::tracking::RegisterWord;
use crate::{Doubt, Function, Place, Space, Staleness};
use serde::Serialize;
use std::sync::Arc;
use tracing::{debug, debug_span};

/// A variable's location, and the doubt that must be shown with any value that is read from there.
#[derive(Debug, Clone, PartialEq)]
pub struct Located {
    pub location: VariableLocation,
    pub doubt: Doubt,
}

/// Where a variable is at one instruction, or why it is nowhere.
#[derive(Debug, Clone, PartialEq)]
pub enum VariableLocation {
    /// The value is in registers and spill slots.
    Held {
        pieces: Vec<Piece>,
    },
    /// The value is in memory. For the stack, [`Function::stack_assignment`] says what is assigned.
    InMemory(Address),
    Constant(u64),
    /// The value is gone. `copy` is where another PTX register provably still has it.
    Dead {
        cause: DeadCause,
        copy: Option<Vec<Piece>>,
    },
    Unsupported,
}

/// Up to four bytes of a value. Pieces follow each other, low bytes first.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    pub size: u32,
    /// The places that each hold these bytes, with the best first, or why none does.
    pub places: Result<Vec<Place>, DeadCause>,
}

/// The address of a variable in memory.
#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    /// Local memory, at this offset from the canonical frame address.
    Frame(i64),
    Static(Space, u64),
    /// The start of the running kernel's dynamic shared memory.
    DynamicShared,
    /// An offset from the generic address that these pieces hold.
    Behind(Vec<Piece>, i64),
}

/// Why a variable is dead, and because of which line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeadCause {
    pub reason: DeadReason,
    /// The line that overwrote the variable, or whose assignment was dropped or is still to come.
    pub line: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeadReason {
    Unassigned,
    Overwritten,
    /// A called function reused the register without saving it.
    NotSaved,
    OptimizedAway,
}

/// A size above that of any real variable in registers. A larger size is damage.
pub(crate) const MAX_HELD_BYTES: u64 = 4096;

impl VariableLocation {
    pub(crate) fn dead(reason: DeadReason, line: Option<u32>) -> Self {
        Self::Dead { cause: DeadCause { reason, line }, copy: None }
    }

    /// Returns the location of a variable whose place does not depend on the PC.
    pub fn of_static(variable: &Variable) -> Self {
        match &variable.locations {
            Locations::Everywhere(location) => fixed(variable, location),
            Locations::Listed(_) => Unsupported,
        }
    }
}

pub(crate) fn fixed(variable: &Variable, location: &Location) -> VariableLocation {
    match *location {
        Location::Frame { depot, offset } => InMemory(Address::Frame(depot.wrapping_add(offset))),
        Location::Static { address, space } => match space.or(variable.space) {
            // The array's address differs by kernel, and the DWARF has only one of them.
            Some(Space::Shared) if variable.ty.size == 0 => InMemory(Address::DynamicShared),
            Some(Space::Local) | None => Unsupported,
            Some(space) => InMemory(Address::Static(space, address)),
        },
        Location::Constant(value) if variable.ty.size <= 8 => VariableLocation::Constant(value),
        Location::Nowhere => VariableLocation::dead(DeadReason::OptimizedAway, None),
        _ => Unsupported,
    }
}

impl Function {
    /// Returns where a variable is for a thread that is about to run the instruction at `offset`.
    /// In a caller's frame that is the call, and the registers are as they were then.
    pub fn locate(&self, variable: &Variable, offset: u32) -> Arc<Located> {
        let Some(id) = variable.id else {
            let location = VariableLocation::of_static(variable);
            return Arc::new(Located { location, doubt: Doubt::NONE });
        };
        self.caches.locations.get((id, offset), || {
            let _span =
                debug_span!("locate", function = %self.name, %variable.name, offset).entered();
            let (location, doubt) = LocationResolver { function: self, variable, offset }.resolve();
            debug!(?location, ?doubt);
            Arc::new(Located { location, doubt })
        })
    }
}

/// Works out where one variable is at one instruction.
pub(crate) struct LocationResolver<'a> {
    pub function: &'a Function,
    pub variable: &'a Variable,
    pub offset: u32,
}

impl LocationResolver<'_> {
    /// Finds the variable's location in three steps.
    ///
    /// The flow analysis says whether the variable is assigned, and which PTX registers hold it. The
    /// source says whether the compiler dropped a later assignment. The register map and the machine
    /// code say which hardware places still hold those registers. A step that cannot prove its part
    /// adds a doubt, and one that disproves it makes the variable dead.
    fn resolve(&self) -> (VariableLocation, Doubt) {
        let (function, variable) = (self.function, self.variable);
        let Some(state) = function.flow_state(variable, self.offset) else {
            return self.without_flow();
        };
        let (freshness, assignment) = (self.freshness(&state), state.held.assignment);
        debug!(?assignment, ?state.held.holders, ?freshness);
        let maybe_stale = match self.staleness(freshness, assignment) {
            Ok(staleness) => staleness,
            Err(valueless) => return (valueless, Doubt::NONE),
        };
        let mut doubt =
            Doubt { maybe_unassigned: assignment == Assignment::Sometimes, maybe_stale };
        let mut location = self.place(&state, &mut doubt);
        if !function.code.edges_known && !matches!(location, InMemory(Address::Static(..))) {
            debug!("doubted: the function has a jump whose target is unknown");
            doubt.maybe_stale.get_or_insert(Staleness::OpaqueCode);
        }
        if function.holds_unassigned_copy(variable, self.offset, UnassignedArguments::NONE) {
            debug!("doubted: it may be a copy of something unassigned");
            doubt.maybe_unassigned = true;
        }
        if let VariableLocation::Dead { copy, .. } = &mut location {
            copy.take_if(|_| !doubt.is_none());
        }
        (location, doubt)
    }

    /// Returns what may have outdated the value, or fails with the location if there is no value.
    pub fn staleness(
        &self,
        freshness: Freshness,
        assignment: Assignment,
    ) -> Result<Option<Staleness>, VariableLocation> {
        match (freshness, assignment) {
            (Freshness::Replaced(line), _)
            | (Freshness::Unproved(Staleness::Assignment(line)), Assignment::Never) => {
                Err(VariableLocation::dead(DeadReason::OptimizedAway, Some(line)))
            }
            // In the prologue, a parameter is still where the caller put it.
            (_, Assignment::Never) if self.variable.is_parameter => Err(Unsupported),
            // Past its declaration, an assignment may have been dropped.
            (Freshness::Unproved(_), Assignment::Never) if self.is_past_declaration() => {
                Err(VariableLocation::dead(DeadReason::OptimizedAway, None))
            }
            (_, Assignment::Never) => {
                let line = self.function.next_assignment(self.variable, self.offset);
                Err(VariableLocation::dead(DeadReason::Unassigned, line))
            }
            (Freshness::Unproved(why), _) => Ok(Some(why)),
            (Freshness::Current, _) => Ok(None),
        }
    }

    /// Takes the DWARF as it is, and doubts a variable that can move, since that proves nothing.
    fn without_flow(&self) -> (VariableLocation, Doubt) {
        let location = self.variable.locations.at(self.offset);
        debug!(?location, "the flow analysis does not follow it, so the DWARF is taken as it is");
        let found = location.map_or(Unsupported, |location| self.at(location, true));
        if let InMemory(Address::Frame(start)) = found
            && self.variable.is_parameter
        {
            let end = start.saturating_add_unsigned(self.variable.ty.size);
            let bits = start.saturating_mul(8)..end.saturating_mul(8);
            if self.function.stack_assignment(self.offset, &bits, UnassignedArguments::NONE)
                == Some(Assignment::Never)
            {
                debug!("unknown: the parameter has not been copied to its stack slot yet");
                return (Unsupported, Doubt::NONE);
            }
        }
        let is_argument = matches!(found, InMemory(Address::Static(..)));
        let doubt = Doubt {
            maybe_unassigned: !is_argument,
            maybe_stale: Some(Staleness::OpaqueCode)
                .filter(|_| !(is_argument && self.variable.is_const)),
        };
        (found, if self.variable.can_move() { doubt } else { Doubt::NONE })
    }

    fn is_past_declaration(&self) -> bool {
        let declared = self.variable.declared.as_ref().map(|at| at.line);
        self.function.line_for(self.variable, self.offset) > declared
    }

    /// Returns whether the value that the code holds is the latest that the source assigns.
    pub fn freshness(&self, state: &FlowState<'_>) -> Freshness {
        let (function, variable) = (self.function, self.variable);
        let has_value = state.held.assignment != Assignment::Never;
        if has_value && (variable.is_const || self.is_read_later(state)) {
            return Freshness::Current;
        }
        let find = || Writes::new(function, variable, state).map(Arc::new);
        let id = variable.id.ok_or(Staleness::OpaqueSource);
        match id.and_then(|id| function.caches.writes.get(id, find)) {
            Ok(writes) => writes.freshness(function, variable, self.offset),
            Err(why) => Freshness::Unproved(why),
        }
    }

    /// Returns whether the code reads the value later, which proves that no assignment was dropped.
    /// A register that it was copied to or from does not count, as that may be another variable.
    fn is_read_later(&self, FlowState { flow, bindings, held }: &FlowState<'_>) -> bool {
        let Some(position) = flow.positions.at(self.offset) else { return false };
        let locations = self.variable.locations.all();
        let register_of = |holder: &Holder| match *holder {
            Holder::Register(register) => Some(register).filter(|&held| bindings.owns(held)),
            Holder::Other(index) => {
                let Location::Static { address, .. } = *locations[index] else { return None };
                let argument =
                    self.function.parameters.iter().position(|p| p.address == address)?;
                let mut loads = flow.body.statements.iter();
                let load = loads.find(|load| flow.body.loaded_parameter(load) == Some(argument))?;
                load.defines.first().copied()
            }
        };
        let mut registers = held.holders.iter().filter_map(register_of);
        registers.any(|register| flow.is_read_from(register, position.statements.start))
    }

    /// Finds the places of a variable that has a value, and adds to `doubt` if it is in parts.
    fn place(&self, state: &FlowState<'_>, doubt: &mut Doubt) -> VariableLocation {
        let FlowState { flow, bindings, held } = state;
        let (locations, may_be_unset) = (self.variable.locations.all(), doubt.maybe_unassigned);
        let (mut owned, mut copies) = (Vec::new(), Vec::new());
        for holder in &held.holders {
            match *holder {
                Holder::Other(index) => {
                    let found = self.at(locations[index], may_be_unset);
                    // The flow analysis does not follow the parts one by one.
                    doubt.maybe_unassigned |=
                        matches!(locations[index], Location::Pieces(_)) && found != Unsupported;
                    return found;
                }
                Holder::Register(register) => {
                    let name = flow.body.registers[register.0].name.as_str();
                    if bindings.owns(register) { &mut owned } else { &mut copies }.push(name);
                }
            }
        }
        let indirect = locations.iter().find(|location| {
            matches!(location, Location::Indirect { register, .. } if owned.contains(&register.as_str()))
        });
        if let Some(location) = indirect {
            return self.at(location, may_be_unset);
        }
        let pieces_in =
            |registers: &[&str]| self.pieces(registers, self.variable.ty.size, may_be_unset);
        let Some(pieces) = pieces_in(&owned) else { return Unsupported };
        let Some(cause) = pieces.iter().find_map(|piece| piece.places.clone().err()) else {
            return VariableLocation::Held { pieces };
        };
        if let Some(address) = self.unchanged_argument(state) {
            return InMemory(Address::Static(Space::Parameter, address));
        }
        copies.extend(owned);
        let is_whole = |pieces: &Vec<Piece>| pieces.iter().all(|piece| piece.places.is_ok());
        VariableLocation::Dead { cause, copy: pieces_in(&copies).filter(is_whole) }
    }

    /// Returns the address in constant memory of a kernel's parameter that is unchanged.
    fn unchanged_argument(&self, FlowState { flow, held, .. }: &FlowState<'_>) -> Option<u64> {
        let body = self.variable.is_parameter.then_some(&flow.body)?;
        held.holders.iter().find_map(|holder| {
            let Holder::Register(register) = holder else { return None };
            let (_, load) = body.only_definition(*register)?;
            let parameter = self.function.parameters.get(body.loaded_parameter(load)?)?;
            (parameter.size == self.variable.ty.size).then_some(parameter.address)
        })
    }

    fn at(&self, location: &Location, may_be_unset: bool) -> VariableLocation {
        let held = |pieces| VariableLocation::Held { pieces };
        let found = match location {
            Location::Register(name) => {
                self.pieces(&[name], self.variable.ty.size, may_be_unset).map(held)
            }
            Location::Indirect { register, offset } => self
                .pieces(&[register], 8, may_be_unset)
                .map(|pointer| InMemory(Address::Behind(pointer, *offset))),
            Location::Pieces(parts) => {
                let parts = parts.iter().map(|(part, size)| match part {
                    Location::Register(name) => self.pieces(&[name], *size, true),
                    Location::Nowhere => self.pieces(&[], *size, true),
                    _ => None,
                });
                parts.collect::<Option<Vec<_>>>().map(|parts| held(parts.concat()))
            }
            other => Some(fixed(self.variable, other)),
        };
        found.unwrap_or(Unsupported)
    }

    /// Returns the first `size` bytes of the value that all these PTX registers hold.
    fn pieces(&self, registers: &[&str], size: u64, may_be_unset: bool) -> Option<Vec<Piece>> {
        let function = self.function;
        let too_narrow = size > 2 && registers.iter().any(|name| name.starts_with("%rs"));
        if too_narrow || size > MAX_HELD_BYTES || function.register_map.is_empty() {
            debug!(?registers, size, "unknown: the size does not fit, or there is no register map");
            return None;
        }
        let piece = |word: u32| {
            let size = (size as u32 - word * 4).min(4);
            let of = |name: &&str| RegisterWord::new(function, name, word, size, may_be_unset);
            let words: Vec<_> = registers.iter().map(of).collect();
            let mut places: Vec<_> =
                words.iter().flat_map(|word| word.places(self.offset)).collect();
            let is_undecoded = places.contains(&Place::Unsupported);
            places.retain(|place| *place != Place::Unsupported);
            if places.is_empty() && is_undecoded {
                debug!(?registers, "unknown: it is in a kind of place that is not decoded");
                return None;
            }
            let places = if places.is_empty() { Err(self.cause(&words)) } else { Ok(places) };
            Some(Piece { size, places })
        };
        (0..size.div_ceil(4) as u32).map(piece).collect()
    }

    fn cause(&self, words: &[RegisterWord<'_>]) -> DeadCause {
        if !words.iter().any(RegisterWord::was_ever_kept) {
            debug!("dead: the register map has no place for it");
            return DeadCause { reason: DeadReason::OptimizedAway, line: None };
        }
        let overwriter = words.iter().filter_map(|word| word.overwriter(self.offset)).max();
        let line = overwriter.and_then(|offset| self.function.line_for(self.variable, offset));
        DeadCause { reason: DeadReason::Overwritten, line }
    }
}

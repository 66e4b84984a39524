//! Which PTX registers hold the current value of one variable.

use super::{Analysis, Assignment, Entrance, Flow};
use crate::location::Location;
use crate::ptx::{Opcode, Phase, Position, RegisterId};
use crate::scopes::{Locations, Scope, Variable};
use crate::types::Kind;
use std::collections::{BTreeMap, BTreeSet};
use warpdbg_ptx::ProbePoint;

/// A place that holds a variable's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    Register(RegisterId),
    /// Any other location, by its index in the variable's list.
    Other(usize),
}

/// Whether a variable has been assigned at some point, and where its value is.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Held {
    pub assignment: Assignment,
    /// The places that hold the value on every path that assigns one.
    pub holders: BTreeSet<Holder>,
}

impl Held {
    const UNASSIGNED: Self = Self { assignment: Assignment::Never, holders: BTreeSet::new() };
    const LOST: Self = Self { assignment: Assignment::Always, holders: BTreeSet::new() };
}

/// The point just before or just after a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    statement: usize,
    after: bool,
}

#[derive(Debug, Clone)]
enum Event {
    /// The variable takes the value of this holder.
    Bind(Held, Holder),
    /// The variable takes a value that is kept nowhere.
    Lose,
}

/// A statement that writes one of a variable's registers.
pub(crate) struct NewValue {
    pub register: RegisterId,
    pub statement: usize,
    /// If the value comes from where paths meet, the statements that supply it on each path. That
    /// is an assignment only if those are parts of one expression, as in `x = c ? a : b`.
    pub inputs: Vec<usize>,
}

/// The holders of one variable's value at each statement of its function.
#[derive(Debug)]
pub(crate) struct VariableFlow {
    events: BTreeMap<Moment, Event>,
    /// The registers that the compiler set aside for the variable. Other holders are mere copies.
    registers: BTreeSet<RegisterId>,
    entrance: Option<Entrance>,
    states: Vec<Option<Held>>,
}

impl VariableFlow {
    pub fn new(flow: &Flow, variable: &Variable, scope: &Scope) -> Self {
        let mut this = Self {
            events: BTreeMap::new(),
            registers: BTreeSet::new(),
            // Parameters are set before their scope starts.
            entrance: if variable.is_parameter { None } else { flow.entrance(scope) },
            states: Vec::new(),
        };
        let locations = variable.locations.all();
        let register_of = |location: &Location| match location {
            Location::Register(name) | Location::Indirect { register: name, .. } => {
                flow.body.register(name)
            }
            _ => None,
        };
        this.registers = locations.iter().filter_map(|location| register_of(location)).collect();
        let holder = |index: usize| {
            let first_alike = || locations.iter().position(|other| *other == locations[index]);
            let other = || Holder::Other(first_alike().unwrap_or(index));
            register_of(locations[index]).map_or_else(other, Holder::Register)
        };

        match &variable.locations {
            Locations::Listed(list) => {
                for (range, location) in list {
                    let continued = list.iter().any(|(other, _)| other.contains(&range.end));
                    if !continued && scope.contains(range.end) {
                        this.end_range(flow, range.end, register_of(location));
                    }
                }
                // ptxas can lose a label, which then has address 0.
                let placed = list.iter().enumerate().filter(|(index, (range, _))| {
                    range.start != 0 || list[..*index].iter().all(|(earlier, _)| earlier.start == 0)
                });
                let starts = Vec::from_iter(placed.filter_map(|(index, (range, _))| {
                    Some((moment_at(flow, range.start, holder(index))?, holder(index)))
                }));
                for &(moment, holder) in &starts {
                    if !is_premature(flow, moment, holder)
                        && !is_belated(flow, moment, holder, &starts)
                    {
                        this.bind(flow, moment, holder);
                    }
                }
            }
            Locations::Everywhere(_) if this.registers.is_empty() => {
                this.entrance = None;
                this.bind(flow, Moment { statement: 0, after: false }, holder(0));
            }
            Locations::Everywhere(_) => {}
        }
        // A range says nothing about when its register is written, and equal neighbours merge.
        for register in this.registers.clone() {
            for &statement in flow.body.definitions(register) {
                let described = variable.locations.at(flow.positions.span(statement).end);
                if described.and_then(register_of) == Some(register) {
                    this.bind(flow, Moment { statement, after: true }, Holder::Register(register));
                }
            }
        }
        if matches!(variable.ty.kind, Kind::Bool) {
            this.infer_bool_assignments(flow);
        }
        this.states = Bindings { flow, variable: &this }.solve(&flow.body, Held::UNASSIGNED);
        this
    }

    /// Notes the end of a location range. Within a block, it marks a value that is kept nowhere. At
    /// the end of a block, or where its register is written again, it marks nothing.
    fn end_range(&mut self, flow: &Flow, end: u32, register: Option<RegisterId>) {
        let Some(position) = flow.positions.at(end) else { return };
        let (statement, after) = (position.statements.start, position.phase == Phase::Middle);
        let last_run =
            (statement + usize::from(after)).checked_sub(1).map(|at| &flow.body.statements[at]);
        let rewritten = last_run.zip(register).is_some_and(|(last, it)| last.defines.contains(&it));
        if !rewritten && (after || !flow.body.starts_block(statement)) {
            self.events.insert(Moment { statement, after }, Event::Lose);
        }
    }

    fn bind(&mut self, flow: &Flow, moment: Moment, holder: Holder) {
        let mut held = Held::LOST;
        held.holders.insert(holder);
        if let Holder::Register(register) = holder {
            held.assignment = flow.defined.at(&flow.body, register, moment.statement, moment.after);
            held.holders.extend(copy_source(flow, register, moment).map(Holder::Register));
        }
        let held = if held.assignment == Assignment::Never { Held::UNASSIGNED } else { held };
        self.events.insert(moment, Event::Bind(held, holder));
    }

    /// Finds the assignments of a `bool`, which nvcc describes only where paths merge. They are the
    /// comparisons that feed those merges.
    fn infer_bool_assignments(&mut self, flow: &Flow) {
        let body = &flow.body;
        let (mut pending, mut seen) =
            (Vec::from_iter(self.registers.clone()), self.registers.clone());
        while let Some(register) = pending.pop() {
            let merges = body.definitions(register).len() > 1;
            for &statement in body.definitions(register) {
                let Some((_, source)) = body.statements[statement].copy() else { continue };
                match body.only_definition(source) {
                    Some((at, definition)) if merges && definition.opcode() == Opcode::Selp => {
                        self.registers.insert(source);
                        let moment = Moment { statement: at, after: true };
                        self.bind(flow, moment, Holder::Register(source));
                    }
                    Some(_) if !merges => {}
                    _ if seen.insert(source) => {
                        self.registers.insert(source);
                        pending.push(source);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Returns each point at which the variable gets a value, with the holder if there is one.
    pub fn changes(&self) -> impl Iterator<Item = (ProbePoint, Option<Holder>)> + '_ {
        self.events.iter().map(|(Moment { statement, after }, event)| {
            let point = if *after { ProbePoint::After } else { ProbePoint::Before };
            let holder = if let Event::Bind(_, holder) = event { Some(*holder) } else { None };
            (point(*statement), holder)
        })
    }

    /// Returns whether the variable loses its value each time that its scope is entered.
    pub fn is_renewed(&self) -> bool {
        self.entrance.is_some()
    }

    pub fn owns(&self, register: RegisterId) -> bool {
        self.registers.contains(&register)
    }

    /// Returns the statements that give the variable a new value, but not the copies that merge
    /// paths.
    pub fn assigning_statements<'a>(&'a self, flow: &'a Flow) -> impl Iterator<Item = usize> + 'a {
        let bound = self.events.values().filter_map(|event| match event {
            Event::Bind(held, _) => Some(&held.holders),
            Event::Lose => None,
        });
        bound.flatten().filter_map(|holder| match holder {
            Holder::Register(it) if self.owns(*it) => Some(flow.body.only_definition(*it)?.0),
            _ => None,
        })
    }

    /// Returns the statements at which the DWARF gives the variable a place, with a new value or
    /// not.
    pub fn binding_statements(&self) -> impl Iterator<Item = usize> + '_ {
        let bound = self.events.iter().filter(|(_, event)| matches!(event, Event::Bind(..)));
        bound.map(|(at, _)| at.statement)
    }

    /// Returns the statements that may stand for an assignment in the source.
    pub fn new_values<'a>(&'a self, flow: &'a Flow) -> impl Iterator<Item = NewValue> + 'a {
        let body = &flow.body;
        let is_parameter = move |(_, load)| body.loaded_parameter(load).is_some();
        let is_old = move |register| {
            self.owns(register)
                || body.definitions(register).is_empty()
                || body.only_definition(register).is_some_and(is_parameter)
        };
        let copies_old =
            move |&at: &usize| body.statements[at].copy().is_some_and(|(_, from)| is_old(from));
        let merges_paths = move |at: usize| {
            body.statements[at].copy().is_some_and(|(to, from)| {
                let inputs =
                    body.definitions(if body.definitions(to).len() > 1 { to } else { from });
                inputs.len() > 1 && inputs.iter().all(copies_old)
            })
        };
        let new_value = move |register, statement: usize| {
            let merged = body.statements[statement].copy().map(|(_, from)| body.definitions(from));
            let inputs = merged.filter(|inputs| inputs.len() > 1).unwrap_or_default().to_vec();
            let is_new = !merges_paths(statement)
                && inputs.iter().all(|&input| input < statement)
                && body.loaded_parameter(&body.statements[statement]).is_none();
            is_new.then_some(NewValue { register, statement, inputs })
        };
        self.registers.iter().flat_map(move |&register| {
            body.definitions(register).iter().filter_map(move |&at| new_value(register, at))
        })
    }

    /// Returns the variable's state at a position, or `None` in code that no path reaches.
    pub fn at(&self, flow: &Flow, position: &Position) -> Option<Held> {
        let (analysis, statement) = (Bindings { flow, variable: self }, position.statements.start);
        let mut held = analysis.before(&flow.body, &self.states, statement)?;
        analysis.happen(Moment { statement, after: false }, &mut held);
        if position.phase == Phase::Middle {
            let statements = &flow.body.statements[position.statements.clone()];
            for half_written in statements.iter().flat_map(|statement| &statement.defines) {
                held.holders.remove(&Holder::Register(*half_written));
            }
        }
        Some(held)
    }
}

/// Returns the moment that a location range's label at this address stands for.
fn moment_at(flow: &Flow, offset: u32, holder: Holder) -> Option<Moment> {
    let position = flow.positions.at(offset)?;
    if position.phase == Phase::Middle {
        return Some(Moment { statement: position.statements.end - 1, after: true });
    }
    // At the start of a block, the label may belong to the end of the block that falls into it.
    let statement = position.statements.start;
    let follows_definition = statement.checked_sub(1).filter(|&before| {
        let defines = &flow.body.statements[before].defines;
        defines.iter().any(|&register| Holder::Register(register) == holder)
    });
    Some(match follows_definition {
        Some(statement) => Moment { statement, after: true },
        None => Moment { statement, after: false },
    })
}

/// Returns whether a range starts within a block, before its register is written there. That
/// happens where ptxas has lost a label, and the next one has taken its address.
fn is_premature(flow: &Flow, moment: Moment, holder: Holder) -> bool {
    let (Holder::Register(register), body) = (holder, &flow.body) else { return false };
    let block = &body.blocks[body.block_of(moment.statement)].statements;
    let first_write = body.definitions(register).iter().filter(|at| block.contains(at)).min();
    let start = moment.statement + usize::from(moment.after);
    start > block.start && first_write.is_some_and(|&write| write >= start)
}

/// Returns whether nvcc names the register of a merged value too late: after the statement that
/// computes the variable's next value. That must not bring the old value back.
fn is_belated(flow: &Flow, moment: Moment, holder: Holder, starts: &[(Moment, Holder)]) -> bool {
    let (Holder::Register(register), body) = (holder, &flow.body) else { return false };
    body.only_definition(register).is_some_and(|(defined, statement)| {
        let is_newer = |(other, _): &(Moment, Holder)| {
            other.after && other.statement > defined && *other < moment
        };
        statement.copy().is_some_and(|(_, from)| body.definitions(from).len() > 1)
            && body.block_of(defined) == body.block_of(moment.statement)
            && starts.iter().any(is_newer)
    })
}

/// Returns the register that `register` was copied from by the statement that has just run.
fn copy_source(flow: &Flow, register: RegisterId, moment: Moment) -> Option<RegisterId> {
    let (to, from) = flow.body.statements[moment.statement].copy()?;
    (moment.after && to == register).then_some(from)
}

struct Bindings<'a> {
    flow: &'a Flow,
    variable: &'a VariableFlow,
}

impl Bindings<'_> {
    fn happen(&self, moment: Moment, held: &mut Held) {
        match self.variable.events.get(&moment) {
            Some(Event::Bind(new, _)) => {
                let same_value =
                    held.assignment == new.assignment && !held.holders.is_disjoint(&new.holders);
                if same_value { held.holders.extend(&new.holders) } else { held.clone_from(new) }
            }
            Some(Event::Lose) => *held = Held::LOST,
            None => {}
        }
    }
}

impl Analysis for Bindings<'_> {
    type State = Held;

    fn step(&self, statement: usize, held: &mut Held) {
        self.happen(Moment { statement, after: false }, held);
        let code = &self.flow.body.statements[statement];
        let copy = code.copy().filter(|(_, from)| held.holders.contains(&Holder::Register(*from)));
        for register in &code.defines {
            held.holders.remove(&Holder::Register(*register));
        }
        held.holders.extend(copy.map(|(to, _)| Holder::Register(to)));
        self.happen(Moment { statement, after: true }, held);
    }

    fn cross_edge(&self, from: usize, to: usize, held: &mut Held) {
        if self.variable.entrance.as_ref().is_some_and(|entrance| entrance.is(from, to)) {
            *held = Held::UNASSIGNED;
        }
    }

    fn join(&self, into: &mut Held, other: &Held) {
        match (into.assignment, other.assignment) {
            (_, Assignment::Never) => {}
            (Assignment::Never, _) => into.holders.clone_from(&other.holders),
            _ => into.holders.retain(|holder| other.holders.contains(holder)),
        }
        into.assignment = into.assignment.join(other.assignment);
    }
}

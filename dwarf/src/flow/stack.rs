//! Which bits of a function's stack variables have been assigned.

use super::copies::Copied;
use super::effects::{Callees, Effect, bits, effects, overlap};
use super::pointers::{Pointers, Region, Target};
use super::{Analysis, Assignment, Entrance, Flow, UnassignedArguments};
use crate::location::Location;
use crate::ptx::{Body, Opcode, Phase, Position, PtxIndex};
use crate::scopes::{Locations, Scopes};
use std::collections::HashMap;
use std::ops::Range;

/// A run of bits that every statement treats alike.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Segment {
    assignment: Assignment,
    escaped: bool,
}

const FRESH: Segment = Segment { assignment: Assignment::Never, escaped: false };

/// Which bits of a function's stack variables are assigned, at each statement.
#[derive(Debug)]
pub(crate) struct StackFlow {
    /// The first bit of each segment, then the end of the last.
    cuts: Vec<u64>,
    effects: Vec<Vec<Effect>>,
    renewals: Vec<(Entrance, Range<u64>)>,
    states: Vec<Option<Vec<Segment>>>,
    /// Where the variables start, from the canonical frame address.
    depot: i64,
    /// Where each load from the stack points, by its statement.
    loads: HashMap<usize, Target>,
}

/// The stack at one instruction.
#[derive(Debug)]
pub(crate) struct StackState(Vec<Segment>);

impl StackFlow {
    pub fn new(
        flow: &Flow,
        scopes: &Scopes,
        index: &PtxIndex,
        received: &UnassignedArguments,
    ) -> Option<Self> {
        let (name, size) = flow.body.depot().map(|depot| (&depot.name, &depot.size))?;
        let (mut objects, mut renewals, mut start) = (Vec::new(), Vec::new(), None);
        for variable in &scopes.variables {
            let Locations::Everywhere(Location::Frame { depot, offset }) = variable.locations
            else {
                continue;
            };
            let offset = u64::try_from(offset).ok()?;
            let object = offset..offset.checked_add(variable.ty.size).filter(|end| end <= size)?;
            if *start.get_or_insert(depot) != depot {
                tracing::debug!(variable = %variable.name, "stack variables lie in several depots");
                return None;
            }
            if !variable.is_parameter {
                let entrance = flow.entrance(&scopes.scopes[variable.scope]);
                renewals.extend(entrance.map(|entrance| (entrance, bits(&object))));
            }
            objects.push(object);
        }
        let region = Region::Depot { name, size: *size, objects, received };
        let solved = Self::solve(&flow.body, &region, renewals, &mut Callees::new(Some(index)));
        let pointers = Pointers::new(&flow.body, &region);
        let loads = flow.body.statements.iter().enumerate().filter_map(|(index, statement)| {
            let address =
                statement.sources().first().filter(|_| statement.opcode() == Opcode::Ld)?;
            Some((index, pointers.of(address)?))
        });
        Some(Self { depot: start?, loads: loads.collect(), ..solved })
    }

    pub(super) fn solve(
        body: &Body,
        region: &Region<'_>,
        renewals: Vec<(Entrance, Range<u64>)>,
        callees: &mut Callees<'_>,
    ) -> Self {
        let effects = effects(body, region, callees);
        let mut cuts = vec![0, region.size() * 8];
        cuts.extend(renewals.iter().flat_map(|(_, bits)| [bits.start, bits.end]));
        let targets = effects.iter().flatten().flat_map(Effect::target);
        cuts.extend(targets.flat_map(|to| [to.start, to.end]));
        cuts.retain(|&cut| cut <= region.size() * 8);
        cuts.sort_unstable();
        cuts.dedup();
        let mut this =
            Self { cuts, effects, renewals, states: Vec::new(), depot: 0, loads: HashMap::new() };
        this.states = Analysis::solve(&this, body, vec![FRESH; this.cuts.len() - 1]);
        this
    }

    /// Returns the segments that overlap these bits.
    fn segments(&self, bits: &Range<u64>) -> Range<usize> {
        let count = self.cuts.len() - 1;
        let first =
            self.cuts.partition_point(|&cut| cut <= bits.start).saturating_sub(1).min(count);
        first..self.cuts.partition_point(|&cut| cut < bits.end).clamp(first, count)
    }

    fn assignment_of(&self, state: &[Segment], bits: &Range<u64>) -> Option<Assignment> {
        state[self.segments(bits)].iter().map(|segment| segment.assignment).reduce(Assignment::join)
    }

    /// Applies a statement's effects to `state`. With `finished` false, the statement has only
    /// begun.
    fn apply(&self, statement: usize, finished: bool, state: &mut [Segment]) {
        let set = |segments: &mut [Segment], new: Assignment, surely: bool| {
            for segment in segments {
                segment.assignment = if surely { new } else { segment.assignment.join(new) };
            }
        };
        for effect in &self.effects[statement] {
            match effect {
                Effect::Write(to) | Effect::MayWrite(to) => {
                    let surely = finished && matches!(effect, Effect::Write(_));
                    set(&mut state[self.segments(to)], Assignment::Always, surely);
                }
                Effect::Copy { to, from } => {
                    for index in self.segments(to) {
                        let source = |cut: u64| from + cut.clamp(to.start, to.end) - to.start;
                        let source = source(self.cuts[index])..source(self.cuts[index + 1]);
                        let copied =
                            self.assignment_of(state, &source).unwrap_or(Assignment::Always);
                        set(&mut state[index..=index], copied, finished);
                    }
                }
                Effect::MayCopy(Copied { to, from }) => {
                    if self.assignment_of(state, from).is_some_and(|a| a != Assignment::Always) {
                        set(&mut state[self.segments(to)], Assignment::Never, false);
                    }
                }
                Effect::Escape(to) => {
                    state[self.segments(to)].iter_mut().for_each(|s| s.escaped = true)
                }
                Effect::MayWriteEscaped => {
                    let escaped = state.iter_mut().filter(|segment| segment.escaped);
                    escaped.for_each(|it| it.assignment = it.assignment.join(Assignment::Always));
                }
            }
        }
    }

    /// Returns the state of the stack at a position, or `None` in code that no path reaches.
    pub fn at(&self, body: &Body, position: &Position) -> Option<StackState> {
        let mut state = self.before(body, &self.states, position.statements.start)?;
        if position.phase == Phase::Middle {
            position.statements.clone().for_each(|index| self.apply(index, false, &mut state));
        }
        Some(StackState(state))
    }

    /// Returns the state of bits counted from the canonical frame address, if they are in the
    /// depot.
    pub fn assignment(&self, state: &StackState, bits: &Range<i64>) -> Option<Assignment> {
        let in_depot = |bit: i64| u64::try_from(bit.checked_sub(self.depot.checked_mul(8)?)?).ok();
        self.assignment_of(&state.0, &(in_depot(bits.start)?..in_depot(bits.end)?))
    }

    /// Returns the statements that may write these bytes, counted from the canonical frame address.
    pub fn writers(&self, bytes: Range<i64>) -> impl Iterator<Item = usize> + '_ {
        let in_depot =
            |byte: i64| (byte.saturating_sub(self.depot).max(0) as u64).saturating_mul(8);
        let wanted = in_depot(bytes.start)..in_depot(bytes.end);
        let touches = move |effect: &Effect| {
            !matches!(effect, Effect::MayCopy(_))
                && effect.target().is_some_and(|to| overlap(to, &wanted))
        };
        (0..self.effects.len()).filter(move |&index| self.effects[index].iter().any(&touches))
    }

    pub(super) fn assignment_before(
        &self,
        body: &Body,
        statement: usize,
        bits: &Range<u64>,
    ) -> Option<Assignment> {
        self.assignment_of(&self.before(body, &self.states, statement)?, bits)
    }

    /// Returns whether a statement fills its register number `element` from stack that may be
    /// unassigned. At a computed index, that is said only of an array of which nothing is assigned.
    pub(super) fn loads_unassigned(&self, body: &Body, statement: usize, element: u64) -> bool {
        let (Some(source), Some(size)) =
            (self.loads.get(&statement), body.statements[statement].element_size())
        else {
            return false;
        };
        let loaded = source.place(&bits(&(element * size..(element + 1) * size)));
        match self.assignment_before(body, statement, &loaded) {
            Some(Assignment::Never) => true,
            Some(Assignment::Sometimes) => source.exact.is_some(),
            _ => false,
        }
    }

    /// Returns the bits that are assigned at every `ret`.
    pub(super) fn written_on_return(&self, body: &Body) -> Vec<Range<u64>> {
        let returns =
            (0..body.statements.len()).filter(|&at| body.statements[at].opcode() == Opcode::Ret);
        let states: Vec<_> = returns.filter_map(|at| self.before(body, &self.states, at)).collect();
        let written =
            |index: &usize| states.iter().all(|s| s[*index].assignment == Assignment::Always);
        let segments = (0..self.cuts.len() - 1).filter(written);
        segments.map(|index| self.cuts[index]..self.cuts[index + 1]).collect()
    }
}

impl Analysis for StackFlow {
    type State = Vec<Segment>;

    fn step(&self, statement: usize, state: &mut Self::State) {
        self.apply(statement, true, state);
    }

    fn cross_edge(&self, from: usize, to: usize, state: &mut Self::State) {
        for (_, bits) in self.renewals.iter().filter(|(entrance, _)| entrance.is(from, to)) {
            state[self.segments(bits)].fill(FRESH);
        }
    }

    fn join(&self, into: &mut Self::State, other: &Self::State) {
        for (into, other) in into.iter_mut().zip(other) {
            into.assignment = into.assignment.join(other.assignment);
            into.escaped |= other.escaped;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Assignment::{Always, Never, Sometimes};

    /// The state of each `width` bits at the end, for two 8-byte variables.
    fn at_end(statements: &str, width: u64) -> Vec<Assignment> {
        let body = crate::ptx::body_of(&format!(
            ".reg .b64 %SP; .local .b8 depot[16];\nmov.u64 %SP, depot;\n{statements}\nret;"
        ));
        let (objects, received) = (vec![0..8, 8..16], UnassignedArguments::NONE);
        let region = Region::Depot { name: "depot", size: 16, objects, received };
        let flow = StackFlow::solve(&body, &region, Vec::new(), &mut Callees::new(None));
        let state = flow.before(&body, &flow.states, body.statements.len() - 1).unwrap();
        let part =
            |index| flow.assignment_of(&state, &(index * width..(index + 1) * width)).unwrap();
        (0..4).map(part).collect()
    }

    #[test]
    fn a_store_at_an_unknown_index_stays_within_its_array() {
        let code =
            "add.u64 %rd1, %SP, 8; add.s64 %rd2, %rd1, %rd9; st.u32 [%rd2], 1; st.u32 [%SP+4], 1;";
        assert_eq!(at_end(code, 32), [Never, Always, Sometimes, Sometimes]);
    }

    #[test]
    fn an_escaped_address_matters_from_the_next_unknown_store() {
        let escape = "add.u64 %rd1, %SP, 0; st.global.u64 [%rd8], %rd1;";
        assert_eq!(at_end(escape, 32), [Never; 4]);
        let code = format!("{escape} st.u32 [%rd9], 1;");
        assert_eq!(at_end(&code, 32), [Sometimes, Sometimes, Never, Never]);
    }

    #[test]
    fn copying_an_unassigned_member_assigns_nothing() {
        let code =
            "st.u32 [%SP+0], 1; ld.v2.u32 {%r1, %r2}, [%SP+0]; st.v2.u32 [%SP+8], {%r1, %r2};";
        assert_eq!(at_end(code, 32), [Always, Never, Always, Never]);
    }

    #[test]
    fn setting_a_bit_field_leaves_its_neighbours() {
        let code = "ld.u32 %r1, [%SP+0]; and.b32 %r2, %r1, -13; or.b32 %r3, %r2, %r9; st.u32 [%SP+0], %r3;";
        assert_eq!(at_end(code, 2), [Never, Always, Never, Never]);
    }
}

//! Whether a PTX register has been given a value. A copy of an unset register is unset too: that
//! is how a variable assigned on one branch reaches the code after the branches.

use super::{Analysis, Assignment};
use crate::ptx::{Body, RegisterId};

/// Whether each register of a function has been given a value, at each statement.
#[derive(Debug)]
pub(super) struct Defined {
    /// For each register that needs tracking, its place in the state.
    slots: Vec<Option<usize>>,
    states: Vec<Option<Vec<Assignment>>>,
}

struct Definitions<'a> {
    body: &'a Body,
    slots: &'a [Option<usize>],
}

impl Definitions<'_> {
    fn of(&self, register: RegisterId, state: &[Assignment]) -> Assignment {
        match self.slots[register.0] {
            Some(slot) => state[slot],
            None => Assignment::Always,
        }
    }
}

impl Analysis for Definitions<'_> {
    type State = Vec<Assignment>;

    fn step(&self, index: usize, state: &mut Self::State) {
        let statement = &self.body.statements[index];
        let value = statement.copy().map_or(Assignment::Always, |(_, from)| self.of(from, state));
        for slot in statement.defines.iter().filter_map(|register| self.slots[register.0]) {
            state[slot] = if statement.is_guarded() { state[slot].join(value) } else { value };
        }
    }

    fn join(&self, into: &mut Self::State, other: &Self::State) {
        into.iter_mut().zip(other).for_each(|(into, other)| *into = into.join(*other));
    }
}

impl Defined {
    pub fn new(body: &Body) -> Self {
        // Any other register has one definition, which precedes all its uses.
        let needs_tracking = |register| match body.only_definition(register) {
            Some((_, statement)) => statement.is_guarded() || statement.copy().is_some(),
            None => true,
        };
        let mut count = 0;
        let slot = |register| {
            count += usize::from(needs_tracking(RegisterId(register)));
            needs_tracking(RegisterId(register)).then(|| count - 1)
        };
        let slots: Vec<_> = (0..body.registers.len()).map(slot).collect();
        let states =
            Definitions { body, slots: &slots }.solve(body, vec![Assignment::Never; count]);
        Self { slots, states }
    }

    /// Returns a register's state just before a statement or, with `after`, just after it.
    pub fn at(
        &self,
        body: &Body,
        register: RegisterId,
        statement: usize,
        after: bool,
    ) -> Assignment {
        if self.slots[register.0].is_none() {
            let comes_later = |(index, _)| {
                index >= statement + usize::from(after)
                    && body.block_of(index) == body.block_of(statement)
            };
            let not_yet = body.only_definition(register).is_some_and(comes_later);
            return if not_yet { Assignment::Never } else { Assignment::Always };
        }
        let analysis = Definitions { body, slots: &self.slots };
        let Some(mut state) = analysis.before(body, &self.states, statement) else {
            return Assignment::Never;
        };
        if after {
            analysis.step(statement, &mut state);
        }
        analysis.of(register, &state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_only_as_defined_as_its_source() {
        let body = crate::ptx::body_of(
            "@%p1 bra JOIN;
             mov.u32 %r1, 5;
             mov.u32 %r2, %r1;
             JOIN: mov.u32 %r3, %r2;
             mov.u32 %r4, %r9;
             ret;",
        );
        let defined = Defined::new(&body);
        let at = |name, statement| defined.at(&body, body.register(name).unwrap(), statement, true);
        assert_eq!(at("%r2", 2), Assignment::Always);
        assert_eq!(at("%r3", 3), Assignment::Sometimes);
        assert_eq!(at("%r4", 4), Assignment::Never);
    }
}

//! Where a source-level step can end, worked out from the machine code.

use crate::ptx::{Operand, Statement};
use crate::sass::Control;
use crate::{Function, SourceFrame};
use std::collections::HashSet;

/// A kind of source-level step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// A step to another line, which enters calls.
    Into,
    /// A step to another line of this frame or an outer one.
    Over,
    /// A step out of this frame.
    Out,
}

/// What a thread can meet within one function before its step ends.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct StepPlan {
    /// The instructions at which the step is over.
    pub stops: Vec<u32>,
    pub calls: Vec<(u32, Callee)>,
    pub exits: Vec<u32>,
    pub returns: bool,
}

/// The target of a call instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Callee {
    Symbol(String),
    /// A function that is called through a pointer, or from code without PTX.
    Unknown,
    /// A routine that the assembler brings in, such as a division.
    Helper,
}

impl Function {
    /// Returns the first instruction after the prologue, where the parameters are in place.
    pub fn body_start(&self) -> u32 {
        self.line_starts().nth(1).or_else(|| self.prologue_end()).unwrap_or(0)
    }

    /// Finds the prologue's end in the PTX, for a one-line function whose line table has one row.
    fn prologue_end(&self) -> Option<u32> {
        let flow = self.flow()?;
        let body = &flow.body;
        let loads_parameter = |statement: &Statement| {
            let [Operand::Address(name, _)] = statement.sources() else { return false };
            body.parameters().iter().any(|known| Some(known.name.as_str()) == name.name())
        };
        let is_parameter = |operand: &Operand| {
            let load = operand.register().and_then(|register| body.only_definition(register));
            load.is_some_and(|(_, load)| loads_parameter(load))
        };
        let stores_parameter = |statement: &Statement| match statement.operands.as_slice() {
            [Operand::Address(base, _), value] => {
                base.register().is_some()
                    && base.register() == body.register("%SP")
                    && value.items().iter().any(is_parameter)
            }
            _ => false,
        };
        let entry = &body.statements[body.blocks[0].statements.clone()];
        let first = entry.iter().position(loads_parameter)?;
        let arriving =
            entry[first..].iter().take_while(|s| loads_parameter(s) || stores_parameter(s));
        Some(flow.address((first + arriving.count()).min(body.statements.len() - 1)))
    }

    /// Returns whether a step from the frames `origin`, outermost first, is over at `offset`.
    pub fn step_ends_at(&self, step: Step, origin: &[SourceFrame], offset: u32) -> bool {
        let frames = self.frames(offset);
        let same = |count: usize| {
            frames.len() >= count
                && frames.iter().zip(origin).take(count).all(|(a, b)| a.line == b.line)
        };
        let starts_row =
            || self.rows.binary_search_by_key(&self.pc(offset).0, |row| row.address).is_ok();
        match step {
            Step::Into | Step::Over => !self.is_on_line(step, origin, offset) && starts_row(),
            Step::Out => frames.len() < origin.len() || !same(origin.len().saturating_sub(1)),
        }
    }

    /// Returns whether an instruction still belongs to the line of `origin`, as a step sees it.
    pub fn is_on_line(&self, step: Step, origin: &[SourceFrame], offset: u32) -> bool {
        let frames = self.frames(offset);
        let is_deep_enough =
            frames.len() == origin.len() || (step != Step::Into && frames.len() > origin.len());
        is_deep_enough && frames.iter().zip(origin).all(|(a, b)| a.line == b.line)
    }

    /// Follows every path from `from` to where the step ends, and lists what lies on the way.
    pub fn plan_step(&self, step: Step, origin: &[SourceFrame], from: u32) -> StepPlan {
        let mut plan = StepPlan::default();
        let (mut pending, mut seen) = (vec![from], HashSet::from([from]));
        while let Some(at) = pending.pop() {
            let mut next: Vec<_> = self.code.successors(at).collect();
            match self.code.control(at) {
                Some(Control::Call) => plan.calls.push((at, self.callee(at))),
                Some(Control::Return) => plan.returns = true,
                Some(Control::Exit) => plan.exits.push(at),
                Some(Control::IndirectJump) => next.extend(self.line_starts()),
                _ => {}
            }
            for next in next.into_iter().filter(|&next| seen.insert(next)) {
                let is_over = self.step_ends_at(step, origin, next);
                if is_over { plan.stops.push(next) } else { pending.push(next) }
            }
        }
        plan
    }

    /// Returns what the call instruction at `offset` calls.
    pub fn callee(&self, offset: u32) -> Callee {
        let Some(flow) = self.flow() else { return Callee::Unknown };
        let statements =
            flow.positions.at(offset).map(|at| &flow.body.statements[at.statements.clone()]);
        match statements.unwrap_or_default().iter().find_map(|statement| statement.call()) {
            Some((Some(symbol), _)) => Callee::Symbol(symbol.to_owned()),
            Some((None, _)) => Callee::Unknown,
            None => Callee::Helper,
        }
    }
}

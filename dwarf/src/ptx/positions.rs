//! Matches machine instructions with PTX statements, through `.nv_debug_line_sass`.

use super::Body;
use crate::INSTRUCTION_BYTES;
use crate::lines::Row;
use crate::sass::{self, Code};
use std::ops::Range;

/// How far a thread has got into the machine code of one PTX statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// In a prologue, or in reloads at the start of a block.
    Approaching,
    /// At the statement's first instruction, which has not run.
    First,
    /// Some of the statement's instructions have run.
    Middle,
}

/// Where a thread stands in the PTX.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Position {
    /// The statements of one PTX line. There is more than one only in inline assembly.
    pub statements: Range<usize>,
    pub phase: Phase,
}

/// The map between one function's machine instructions and its PTX statements.
#[derive(Debug)]
pub(crate) struct Positions {
    by_instruction: Vec<Position>,
    /// The machine code of each statement. A statement that has none gets an empty range.
    spans: Vec<Range<u32>>,
}

impl Positions {
    pub fn new(body: &Body, code: &Code, rows: &[Row], function_start: u64) -> Option<Self> {
        let offset = |row: &Row| row.address.saturating_sub(function_start).min(code.size().into());
        let last = body.statements.len() - 1;
        let on_line_of = |index: usize| {
            let line = body.statements[index].line;
            index..body.statements.partition_point(|statement| statement.line <= line)
        };
        let (mut by_instruction, mut spans) = (Vec::new(), vec![None; last + 1]);
        for (number, row) in rows.iter().enumerate() {
            let end = rows.get(number + 1).map_or(code.size().into(), offset) as u32;
            let span = by_instruction.len() as u32 * INSTRUCTION_BYTES..end;
            let first = body.statements.partition_point(|s| s.line < row.line).min(last);
            let mut position =
                Position { statements: on_line_of(first), phase: Phase::Approaching };
            if body.statements[first].line == row.line && !span.is_empty() {
                let resumed = spans[first].is_some();
                position.phase = if resumed { Phase::Middle } else { Phase::First };
                spans[position.statements.clone()].fill(Some(span.clone()));
            }
            let (next, jumps) = (position.statements.end, body.statements[first].ends_block());
            for at in span.clone().step_by(INSTRUCTION_BYTES as usize) {
                // Code at the start of a block is credited to the statement that precedes it in
                // the text, which the thread may not have come from.
                let from = code.predecessors(at);
                let joins = from.iter().any(|from| !span.contains(from));
                let only_jumped_to = jumps && !code.falls_into(at);
                if at != span.start && (joins || only_jumped_to) && next <= last {
                    position = Position { statements: on_line_of(next), phase: Phase::Approaching };
                }
                by_instruction.push(position.clone());
                if position.phase == Phase::First {
                    position.phase = Phase::Middle;
                }
            }
        }
        let mut end = 0;
        let fill = |span: Option<Range<u32>>| {
            let span = span.unwrap_or(end..end);
            end = span.end;
            span
        };
        let spans = spans.into_iter().map(fill).collect();
        (!by_instruction.is_empty()).then_some(Self { by_instruction, spans })
    }

    /// Returns the map for interpreted code, in which each statement is one instruction.
    pub fn identity(body: &Body) -> Self {
        let all = 0..body.statements.len();
        let span =
            |index: usize| index as u32 * INSTRUCTION_BYTES..(index as u32 + 1) * INSTRUCTION_BYTES;
        let position = |index| Position { statements: index..index + 1, phase: Phase::First };
        Self { by_instruction: all.clone().map(position).collect(), spans: all.map(span).collect() }
    }

    pub fn at(&self, offset: u32) -> Option<&Position> {
        self.by_instruction.get(sass::index(offset))
    }

    pub fn span(&self, statement: usize) -> Range<u32> {
        self.spans[statement].clone()
    }
}

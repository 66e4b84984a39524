//! Which source functions and lines an instruction belongs to.

use crate::lines::Row;
use crate::scopes::{Inlined, Variable};
use crate::types::Type;
use crate::{Function, INSTRUCTION_BYTES, Pc, SourceLine, names, source};
use std::sync::Arc;

/// A frame as the source sees it: a function itself, or a call that was inlined into it.
#[derive(Debug, Clone)]
pub struct SourceFrame {
    pub function: Arc<str>,
    pub line: Option<SourceLine>,
    /// The variables in scope: innermost scope first, and within a scope in source order.
    pub variables: Vec<Arc<Variable>>,
}

impl SourceFrame {
    fn new(function: &Arc<str>, line: Option<SourceLine>) -> Self {
        Self { function: function.clone(), line, variables: Vec::new() }
    }
}

impl Function {
    /// Returns the frames at an instruction, outermost first. There is always at least one.
    pub fn frames(&self, offset: u32) -> Arc<[SourceFrame]> {
        self.caches.frames.get(offset, || {
            let row = Row::at(&self.rows, self.pc(offset));
            if self.has_variables() {
                return self.frames_from_scopes(offset, row).into();
            }
            self.frames_from_rows(offset, row.map(|row| self.corrected_row(offset, row))).into()
        })
    }

    /// Corrects the row of a barrier's or shuffle's copy for diverged warps. Such copies lie
    /// together, and those of one header line all get the first one's row and callers.
    fn corrected_row<'a>(&'a self, offset: u32, row: &'a Row) -> &'a Row {
        let (offset, step) = (offset.min(self.code.size()), INSTRUCTION_BYTES as usize);
        let since_row = (self.offset(Pc(row.address))..=offset).step_by(step).skip(1);
        let Some((start, original)) =
            since_row.filter_map(|at| Some((at, self.code.original_of_copy(at)?))).last()
        else {
            return row;
        };
        let row_at = |at| Row::at(&self.rows, self.pc(at));
        let mut rows = (original..=original + (offset - start)).step_by(step).filter_map(row_at);
        rows.find(|copied| copied.source() == row.source()).or(row_at(original)).unwrap_or(row)
    }

    /// Returns a key for the inlined call that an instruction lies in. It is empty outside all.
    pub fn instance_at(&self, offset: u32) -> Vec<u32> {
        let calls = self.scopes.chain(offset).into_iter().filter(|scope| scope.inlined.is_some());
        let frames = self.frames(offset);
        let lines =
            frames[..frames.len() - 1].iter().filter_map(|frame| Some(frame.line.as_ref()?.line));
        calls.filter_map(|scope| Some(scope.ranges.first()?.start)).chain(lines).collect()
    }

    fn frames_from_scopes(&self, offset: u32, row: Option<&Row>) -> Vec<SourceFrame> {
        let line = row.and_then(|row| self.line_at(offset, row));
        let new = |function| SourceFrame::new(function, line.clone());
        let (mut frames, mut current) = (Vec::new(), new(&self.name));
        for scope in self.scopes.chain(offset) {
            if let Some(inlined) = &scope.inlined {
                let caller = std::mem::replace(&mut current, new(&inlined.function));
                frames.push(SourceFrame { line: inlined.call.clone(), ..caller });
            }
            let mut declared = self.scopes.variables[scope.variables.clone()].to_vec();
            declared
                .sort_by_key(|v| v.declared.as_ref().filter(|_| !v.is_parameter).map(|at| at.line));
            current.variables.splice(0..0, declared);
        }
        frames.push(current);
        frames
    }

    /// Returns an instruction's line. Rows and scopes do not change at quite the same instructions,
    /// so code beside an inlined call can have a row of the callee. It gets the line of the call.
    fn line_at(&self, offset: u32, row: &Row) -> Option<SourceLine> {
        let calls = |at| -> Vec<&Inlined> {
            self.scopes.chain(at).into_iter().filter_map(|scope| scope.inlined.as_ref()).collect()
        };
        let (here, line) = (calls(offset), row.source());
        let deeper = |at| {
            let mut there = calls(at).into_iter();
            let is_inside =
                here.iter().all(|call| there.next().is_some_and(|c| std::ptr::eq(c, *call)));
            there.filter(|_| is_inside).collect::<Vec<_>>()
        };
        if let Some(left) = deeper(self.offset(Pc(row.address))).first() {
            return left.call.clone();
        }
        let next = self.rows.partition_point(|next| next.address <= self.pc(offset).0);
        let entered = self.rows.get(next).map(|next| deeper(self.offset(Pc(next.address))));
        match entered.as_deref() {
            Some([outer, nested @ ..]) if nested.iter().any(|inner| inner.call == line) => {
                outer.call.clone()
            }
            _ => line,
        }
    }

    fn frames_from_rows<'a>(&'a self, offset: u32, mut row: Option<&'a Row>) -> Vec<SourceFrame> {
        let mut name = self.name.clone();
        if let Some(inner) = self.subroutine_at(offset) {
            name = names::short_name(&inner.symbol).into();
            // The assembler's own routines have no rows, and the row before them does not apply.
            row = row.filter(|row| inner.offsets.contains(&self.offset(Pc(row.address)).into()));
        }
        let mut frames = Vec::new();
        while let Some(call) = row.and_then(|row| row.inlined.as_ref()) {
            frames.push(SourceFrame::new(&call.function, row.and_then(Row::source)));
            row = self.rows.get(call.call_row);
        }
        frames.push(SourceFrame::new(&name, row.and_then(Row::source)));
        frames.reverse();
        frames
    }

    /// Returns the type and value of a template parameter that is a whole number or a `bool`, for
    /// the frame at `depth` of inlining.
    pub fn template_value(
        &self,
        offset: u32,
        depth: usize,
        name: &str,
    ) -> Option<(Arc<Type>, i128)> {
        let scopes = self.scopes.chain(offset);
        let defined = scopes.iter().find(|scope| scope.inline_depth == depth)?.defined.as_ref()?;
        let text = (self.data.sources)(&defined.file)?;
        source::template_value(&text, defined.line, &self.frames(offset).get(depth)?.function, name)
    }

    /// Returns an instruction's line in the frame that declares `variable`, if it is in the same file.
    pub fn line_for(&self, variable: &Variable, offset: u32) -> Option<u32> {
        let frames = self.frames(offset);
        let frame = frames.get(self.scopes.scopes.get(variable.scope)?.inline_depth)?;
        let at = frame.line.as_ref()?;
        variable
            .declared
            .as_ref()
            .is_none_or(|declared| declared.file == at.file)
            .then_some(at.line)
    }
}

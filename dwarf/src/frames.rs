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

impl Function {
    /// Returns the frames at an instruction, outermost first. There is always at least one.
    pub fn frames(&self, offset: u32) -> Arc<[SourceFrame]> {
        self.caches.frames.get(offset, || {
            let row = self.row_at(offset);
            match self.has_variables() {
                true => self.frames_from_scopes(offset, row),
                false => {
                    self.frames_from_rows(offset, row.map(|row| self.corrected_row(offset, row)))
                }
            }
            .into()
        })
    }

    fn row_at(&self, offset: u32) -> Option<&Row> {
        let end = self.rows.partition_point(|row| row.address <= self.pc(offset).0);
        self.rows[..end].iter().rfind(|row| row.line != 0)
    }

    /// Corrects the row of a barrier's or shuffle's copy for diverged warps. Such copies lie
    /// together at the function's end, and those of one header line share the first one's row and
    /// callers.
    fn corrected_row<'a>(&'a self, offset: u32, row: &'a Row) -> &'a Row {
        let (offset, step) = (offset.min(self.code.size()), INSTRUCTION_BYTES as usize);
        let since_row = (self.offset(Pc(row.address))..=offset).step_by(step).skip(1);
        let Some((start, original)) =
            since_row.filter_map(|at| Some((at, self.code.original_of_copy(at)?))).last()
        else {
            return row;
        };
        let mut rows =
            (original..=original + (offset - start)).step_by(step).filter_map(|at| self.row_at(at));
        rows.find(|copied| copied.source() == row.source()).or(self.row_at(original)).unwrap_or(row)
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
        let new = |function: &Arc<str>| SourceFrame {
            function: function.clone(),
            line: line.clone(),
            variables: Vec::new(),
        };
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
        if let Some(inner) =
            self.subroutines.iter().find(|found| found.offsets.contains(&offset.into()))
        {
            name = names::short_name(&inner.symbol).into();
            // The assembler's own routines have no rows, and the row before them does not apply.
            row = row.filter(|row| inner.offsets.contains(&self.offset(Pc(row.address)).into()));
        }
        let mut frames = Vec::new();
        loop {
            let call = row.and_then(|row| row.inlined.as_ref());
            let function = call.map_or(&name, |call| &call.function).clone();
            frames.insert(
                0,
                SourceFrame { function, line: row.and_then(Row::source), variables: Vec::new() },
            );
            match call {
                Some(call) => row = self.rows.get(call.call_row),
                None => return frames,
            }
        }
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
        let is_same = |at: &&SourceLine| {
            variable.declared.as_ref().is_none_or(|declared| declared.file == at.file)
        };
        Some(frame.line.as_ref().filter(is_same)?.line)
    }
}

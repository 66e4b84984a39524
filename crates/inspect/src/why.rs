//! Explains a variable's state, and finds the lines on which it is assigned and can be read.

use crate::ranges::{chart, line_states};
use crate::{Expression, Inspector, Viewpoint};
use warpdbg_report::{Ranges, Result, Why, line_ranges};

impl Inspector<'_> {
    pub fn why(&self, at: Viewpoint, expression: &Expression) -> Result<Why> {
        let variable = self.evaluate(at, expression)?;
        self.in_frame(at, |frame| {
            let mut sentences = vec![variable.explanation()];
            let (mut assigned_on, mut readable_on) = (Vec::new(), Vec::new());
            // For a member or an element, the lines are those of the variable that it is part of.
            let root = expression.text.split(['.', '[']).next().unwrap_or_default();
            if let (Some(declared), Some(code)) = (frame.local(root), frame.code()) {
                let states = line_states(&code.function, declared);
                assigned_on = code.function.assignment_lines(declared);
                let readable = states.iter().filter(|at| at.reading.has_value());
                readable_on = readable.map(|at| at.line).collect();
                let lines = |lines: &[u32], bridge: bool| {
                    let ranges = line_ranges(lines, |gap| {
                        bridge && states.iter().all(|at| !gap.contains(&at.line))
                    });
                    format!("{} {ranges}", if lines.len() == 1 { "line" } else { "lines" })
                };
                if !assigned_on.is_empty() {
                    sentences
                        .push(format!("{root} is assigned on {}.", lines(&assigned_on, false)));
                }
                let never = "It cannot be read at the start of any line; `stepi` may reach it.";
                let readable = format!("It can be read on {}.", lines(&readable_on, true));
                sentences.push(if readable_on.is_empty() { never.to_owned() } else { readable });
            }
            Ok(Why { variable, explanation: sentences.join("\n"), assigned_on, readable_on })
        })
    }

    /// Makes the chart of the function in the selected frame.
    pub fn ranges(&self, at: Viewpoint) -> Result<Ranges> {
        self.in_frame(at, |frame| {
            let code = frame.code().filter(|_| frame.has_debug_info());
            let code = code.ok_or_else(|| frame.lack_of_variables())?;
            Ok(chart(&code.function, code.image.module.arch().0, &self.context.sources))
        })
    }
}

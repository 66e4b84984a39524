//! A variable's state, in plain words.

use crate::ranges::{chart, line_states};
use crate::{Expression, Inspector, Viewpoint};
use warpdbg_dwarf::DeadReason;
use warpdbg_report::line_ranges;
use warpdbg_report::{Error, How, Ranges, Reason, Result, State, UnknownReason, Variable, Why};

impl Inspector<'_> {
    pub fn why(&self, at: Viewpoint, expression: &Expression) -> Result<Why> {
        let variable = self.evaluate(at, expression)?;
        self.in_frame(at, |frame| {
            let mut sentences = vec![state_in_words(&variable)];
            let (mut assigned_on, mut readable_on) = (Vec::new(), Vec::new());
            // For a member or an element, the lines are those of the variable that it is part of.
            let root = expression.text.split(['.', '[']).next().unwrap_or_default();
            let local = frame.source().variables.iter().find(|declared| declared.name == root);
            if let (Some(declared), Some(code)) = (local, frame.code()) {
                let states = line_states(&code.function, declared);
                assigned_on = code.function.assignment_lines(declared);
                readable_on = states
                    .iter()
                    .filter(|at| at.reading.state.has_value())
                    .map(|at| at.line)
                    .collect();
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
                sentences.push(match readable_on.as_slice() {
                    [] => "It cannot be read at the start of any line; `stepi` may reach it."
                        .to_owned(),
                    readable => format!("It can be read on {}.", lines(readable, true)),
                });
            }
            Ok(Why { variable, explanation: sentences.join("\n"), assigned_on, readable_on })
        })
    }

    /// The chart of the function in the selected frame.
    pub fn ranges(&self, at: Viewpoint) -> Result<Ranges> {
        self.in_frame(at, |frame| {
            let code = frame.code().filter(|_| frame.has_debug_info());
            let code = code.ok_or_else(|| Error::NoDebugInfo(frame.site().function))?;
            Ok(chart(&code.function, code.image.module.arch().0, &self.context.sources))
        })
    }
}

fn state_in_words(Variable { name, reading, .. }: &Variable) -> String {
    let (summary, place) = (reading.brief(), reading.location());
    let note = reading.note.as_deref().unwrap_or_default();
    let mut text = match (reading.state, reading.reason, place) {
        (.., place) if reading.is_recomputed() => {
            let place = place.map(|place| format!(", from {place}")).unwrap_or_default();
            format!(
                "{name} is recomputed on the CPU{place}. Its value is {summary}. Approximate and fused float instructions can give other last bits on a GPU."
            )
        }
        (State::Spilled, _, Some(place)) => format!(
            "{name} is spilled: the compiler ran short of registers, and keeps it in {place}. Its value is {summary}."
        ),
        (State::Live, _, Some(place)) => {
            format!("{name} is live in {place}. Its value is {summary}.")
        }
        (State::Live | State::Spilled, _, None) => {
            format!("{name} is worked out from live values. It is {summary}.")
        }
        (_, Some(Reason::Dead(reason)), _) => {
            let cause = match reason {
                DeadReason::Unassigned => {
                    "Whatever lies in its place now is left over from other code."
                }
                DeadReason::Overwritten => {
                    "The kernel does not read it again, so its register was reused."
                }
                DeadReason::NotSaved => {
                    "That code uses the same register, and does not have to keep it."
                }
                DeadReason::OptimizedAway => {
                    "Nothing reads that value, so the compiler keeps it nowhere, even with -G."
                }
            };
            format!("{name} is dead: {note}. {cause}")
        }
        (_, Some(Reason::Unknown(UnknownReason::NotInDump)), _) => {
            format!("{name} is unknown: the memory or registers that hold it were not captured.")
        }
        _ => format!("{name} is unknown: {note}."),
    };
    if reading.maybe_unassigned {
        text += " Only some of the paths to this line are sure to assign it, so the value may be garbage.";
    }
    if reading.maybe_stale() {
        text += &format!(
            " It may be out of date: {note}. The compiler removes an assignment whose result is never read, even with -G."
        );
    }
    if let Some(last) = &reading.last {
        text += &match last.how {
            How::Seen => format!(" At an earlier stop it {last}."),
            How::Recovered => format!(" Another register still holds a copy: it {last}."),
        };
    }
    text
}

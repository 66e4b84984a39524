//! Reports as plain text.

mod check;
mod diagnosis;
mod launches;
mod memory;
mod origin;
mod ranges;
mod stats;
mod threads;
mod values;

use crate::{Advice, BreakpointInfo, Frame, Place, Printed, Report, Site, Stop, StopReason};
use crate::{Variable, Wording};
use std::fmt;
use std::fmt::{Display, Formatter, Write};
use std::ops::Range;
pub use threads::sparkline;
use warpdbg_source::names;

/// A value longer than this does not push the column after it.
const VALUE_COLUMN: usize = 28;
/// The width of the column of states. Only `recomputed` is longer.
const STATE_COLUMN: usize = 7;

/// Makes control characters visible, so that no text from a program, source or dump can drive
/// the terminal. Line ends and tabs stay.
pub fn printable(text: &str) -> String {
    let visible = |character: char| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        '\0'..' ' => char::from_u32(0x2400 + character as u32),
        _ if character.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    };
    text.chars().filter_map(visible).collect()
}

/// Writes lines as ranges, such as `23-27, 31`. A gap that `skipped` accepts does not break a
/// range. `skipped` gets the whole gap at once, since a damaged line table can make one of billions
/// of lines.
pub fn line_ranges(lines: &[u32], skipped: impl Fn(Range<u32>) -> bool) -> String {
    let runs =
        lines.chunk_by(|&a, &b| b.saturating_sub(a) <= 1 || skipped(a + 1..b)).map(
            |run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            },
        );
    runs.collect::<Vec<_>>().join(", ")
}

pub fn plural(count: u64, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

/// Returns a number as in `61st`.
pub fn ordinal(number: u64) -> String {
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

impl Report {
    /// Returns the report as text that is safe to print to a terminal, without a last line end.
    pub fn text(&self) -> String {
        self.worded(Advice::on_command_line)
    }

    /// Returns the report as [`Self::text`] does, with its advice in a front end's own words.
    pub fn worded(&self, wording: Wording) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        self.write(&mut text, wording).ok();
        printable(text.trim_end())
    }

    fn write(&self, out: &mut String, wording: Wording) -> fmt::Result {
        match self {
            Self::Stopped(stop) => write!(out, "{}: {}", stop.headline(), stop.place),
            Self::Exited(exit) => match (&exit.signal, exit.status) {
                (Some(signal), _) => write!(out, "The program was killed by {signal}."),
                (_, status) => {
                    write!(out, "The program exited with status {}.", status.unwrap_or(0))
                }
            },
            Self::Breakpoint(breakpoint) => write!(out, "Breakpoint {breakpoint}"),
            Self::Breakpoints { breakpoints } if breakpoints.is_empty() => {
                write!(out, "No breakpoints.")
            }
            Self::Breakpoints { breakpoints } => {
                breakpoints.iter().try_for_each(|b| writeln!(out, "{b}"))
            }
            Self::Focus(place) => write!(out, "Focus: {place}"),
            Self::Frame(frame) => write!(out, "{frame}"),
            Self::Backtrace { frames } => {
                frames.iter().try_for_each(|frame| writeln!(out, "{frame}"))
            }
            Self::Locals(locals) if locals.variables.is_empty() => {
                write!(out, "{}", locals.note.as_deref().unwrap_or("No variables here."))
            }
            Self::Locals(locals) => variables(out, &locals.variables, ""),
            Self::Registers { registers } => variables(out, registers, ""),
            Self::Print(printed) => print(out, &printed.variable),
            Self::Why(why) => write!(out, "{}", why.explanation),
            Self::Lanes(lanes) => threads::lanes(out, lanes),
            Self::Threads(found) => threads::threads(out, found),
            Self::Stats(stats) => stats::write(out, stats),
            Self::Origin(origin) => write!(out, "{origin}"),
            Self::Check(checked) => write!(out, "{checked}"),
            Self::Diff(difference) => memory::difference(out, difference),
            Self::Map(map) => memory::heat_map(out, map),
            Self::Access(access) => memory::access(out, access),
            Self::Memory(examined) => memory::examined(out, examined),
            Self::Launches(launches) => write!(out, "{launches}"),
            Self::Array(table) => threads::table(out, table),
            Self::Trace(trace) => {
                write!(out, "{}", trace.site.location())?;
                trace.coordinates.iter().try_for_each(|at| write!(out, " {at}"))?;
                let values = trace
                    .variables
                    .iter()
                    .map(|v| format!("{} = {}", v.name, v.reading.labelled()));
                write!(out, ": {}", values.collect::<Vec<_>>().join(", "))
            }
            Self::Expect { holds: true, printed } => write!(out, "ok: {}", printed.variable.name),
            Self::Expect { printed: Printed { variable, .. }, .. } => {
                write!(out, "FAILED: {} is {}", variable.name, variable.reading.labelled())
            }
            Self::History { changes, .. } => changes.iter().try_for_each(|change| {
                let line = change.line.map(|line| format!("line {line}")).unwrap_or_default();
                writeln!(out, "stop {:<4} {line:<10} {}", change.stop, change.reading.labelled())
            }),
            Self::Explain(found) => diagnosis::write(out, found, wording),
            Self::Compare(result) => diagnosis::comparison(out, result),
            Self::Ranges(chart) => ranges::write(out, chart),
            Self::Source { current, lines, .. } => lines.iter().try_for_each(|(number, text)| {
                writeln!(
                    out,
                    "{} {number:>4}  {text}",
                    if *current == Some(*number) { '▶' } else { ' ' }
                )
            }),
            Self::Disassembly(code) => code.instructions.iter().try_for_each(|instruction| {
                let line = instruction.line.map(|line| line.to_string()).unwrap_or_default();
                writeln!(
                    out,
                    "{} {line:>4}  {instruction}",
                    if instruction.current { '▶' } else { ' ' }
                )
            }),
            Self::Message { message } => write!(out, "{message}"),
            Self::Warning { message } => write!(out, "warning: {}", message.worded(wording)),
            Self::Error { message } => write!(out, "error: {message}"),
        }
    }
}

fn variables(out: &mut String, variables: &[Variable], indent: &str) -> fmt::Result {
    let names = variables.iter().map(|variable| variable.name.chars().count()).max().unwrap_or(0);
    let words = variables.iter().map(|variable| variable.reading.state().word().len());
    let words = words.fold(STATE_COLUMN, usize::max);
    let values = variables.iter().filter(|variable| variable.reading.location().is_some());
    let values = values.map(|variable| variable.reading.summary().chars().count());
    let values = values.filter(|&width| width <= VALUE_COLUMN).max().unwrap_or(0);
    variables.iter().try_for_each(|Variable { name, reading, .. }| {
        let place = reading.location().map(ToString::to_string).unwrap_or_default();
        let doubt = reading.doubt().map(|doubt| format!("  ({doubt})")).unwrap_or_default();
        let state = reading.state();
        let (glyph, word, value) = (state.glyph(), state.word(), reading.summary());
        let line = format!(
            "{indent}{glyph} {word:<words$} {name:<names$}  {value:<values$}  {place}{doubt}"
        );
        writeln!(out, "{}", line.trim_end())
    })
}

fn print(out: &mut String, variable: &Variable) -> fmt::Result {
    let reading = &variable.reading;
    variables(out, std::slice::from_ref(variable), "")?;
    if reading.brief().contains(['…', '<']) {
        variables(out, reading.children(), "  ")?;
    }
    let shown = reading.children().len() as u64;
    match reading.length().filter(|&length| length > shown && shown > 0) {
        Some(length) => {
            write!(out, "  … {} more; print a slice such as [{shown}..{length}]", length - shown)
        }
        None if reading.is_cut_short() && shown > 0 => write!(out, "  … and more; print a slice"),
        None => Ok(()),
    }
}

impl Site {
    /// Returns `net.cu:31`, or the function if there is no line.
    pub fn location(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            // gdb names a library's function with its parameters, which can fill a screen.
            _ => warpdbg_source::names::without_signature(&self.function).to_owned(),
        }
    }
}

/// Returns a name without the namespace that nvcc makes up for a file. A long one loses its template
/// arguments and parameters, and then its outer scopes, until it fits a line.
pub fn abridged(name: &str) -> String {
    const LONGEST: usize = 60;
    let within_file = name.strip_prefix("_INTERNAL_").and_then(|rest| rest.split_once("::"));
    let name = within_file.map_or(name, |(_, rest)| rest);
    if name.len() <= LONGEST {
        return name.to_owned();
    }
    let (scope, operator) = names::split_operator(name);
    let (mut depth, mut brief) = (0_u32, String::new());
    for character in names::scopes(scope).join("::").chars() {
        depth = (depth + u32::from("<(".contains(character)))
            .saturating_sub(">)".contains(character).into());
        match (character, depth) {
            ('<' | '(', 1) => brief.extend([character, '…']),
            (_, 0) => brief.push(character),
            _ => {}
        }
    }
    let (brief, operator) =
        (brief.replace("operator(…)", "operator()"), names::without_arguments(operator));
    let mut words =
        Vec::from_iter(brief.split("::").chain([operator]).filter(|word| !word.is_empty()));
    while words.len() > 3 && words.join("::").chars().count() > LONGEST {
        words.splice(..2, ["…"]);
    }
    words.join("::")
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&abridged(&self.function))?;
        self.line.iter().try_for_each(|_| write!(f, " at {}", self.location()))?;
        self.barrier_line.iter().try_for_each(|line| write!(f, ", at the barrier on line {line}"))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.gpu, self.host_thread) {
            (Some(gpu), _) => write!(f, "{} in {}", gpu.coordinates, self.site)?,
            (_, Some(thread)) => write!(f, "host thread {thread} in {}", self.site)?,
            _ => f.write_str("no thread")?,
        }
        match (self.site.line, &self.text) {
            (Some(line), Some(text)) => write!(f, "\n{line:>6}  {text}"),
            _ => Ok(()),
        }
    }
}

impl Stop {
    /// Returns why it stopped, in a few words.
    pub fn headline(&self) -> String {
        let reason = match self.reason {
            StopReason::Breakpoint => "Breakpoint",
            StopReason::Step => "Step",
            StopReason::ThreadExited => "Thread exited",
            StopReason::Interrupt => "Interrupted",
            StopReason::Timeout => "Timed out",
            StopReason::Fault => "Fault",
            StopReason::ApiError => "API error",
            StopReason::Unsupported => "needs a GPU",
            StopReason::Signal => "Signal",
            StopReason::Attached => "Attached",
            StopReason::Dump => "Dump",
            StopReason::Replay => "Replay",
        };
        let number = self.breakpoint.map(|number| format!(" {number}")).unwrap_or_default();
        let detail = self.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        format!("{reason}{number}{detail}")
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mark = if self.selected { '▶' } else { ' ' };
        write!(
            f,
            "{mark} #{} {}{}",
            self.level,
            self.site,
            if self.inlined { " (inlined)" } else { "" }
        )
    }
}

impl Display for BreakpointInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.number, self.command)?;
        match (self.enabled, self.pending, self.hits) {
            (false, ..) => f.write_str(" (disabled)"),
            (_, _, 1..) => write!(f, " ({})", plural(self.hits, "hit")),
            (_, true, _) => f.write_str(" (pending until its code is loaded)"),
            _ => Ok(()),
        }
    }
}

impl Display for super::Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}  {}", self.offset, self.text)?;
        let names: Vec<_> =
            self.variables.iter().map(|(place, name)| format!("{place}={name}")).collect();
        if names.is_empty() { Ok(()) } else { write!(f, "  ; {}", names.join(" ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_shown_and_not_sent() {
        assert_eq!(printable("a\x1b[2J\u{9b}b\r\n\x07"), "a␛[2J\u{fffd}b\n␇");
    }

    #[test]
    fn a_name_is_shown_without_the_namespace_of_its_file() {
        assert_eq!(abridged("_INTERNAL_5f2a_4_k_cu_9c1e::ns::wait<int>"), "ns::wait<int>");
        assert_eq!(abridged("_INTERNAL_count"), "_INTERNAL_count");
        let lambda =
            "number(float*, float)::{lambda(Row<auto:1, auto:2>&)#1}::operator()<int, 4> const";
        assert_eq!(abridged(lambda), "number(…)::{lambda(…)#1}::operator()");
        let deep =
            "cutlass::gemm::collective::detail::pipelines::CollectiveMma<float, 4>::operator->";
        assert_eq!(abridged(deep), "…::detail::pipelines::CollectiveMma<…>::operator->");
    }

    #[test]
    fn ranges_bridge_lines_without_code() {
        assert_eq!(line_ranges(&[3, 4, 6, 9], |gap| gap == (5..6)), "3-6, 9");
        assert_eq!(line_ranges(&[3, u32::MAX], |_| true), "3-4294967295");
    }
}

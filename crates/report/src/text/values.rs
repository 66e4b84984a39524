//! Text for one value: its state, its place, and its summary on one line.

use crate::{Contents, DeadReason, How, Last, NoValue, Reading, State, StoredIn, Variable};
use std::fmt::{self, Display, Formatter};

/// How many children a one-line summary shows.
const SUMMARY_CHILDREN: usize = 8;

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Spilled => "spilled",
            Self::Recomputed => "recomputed",
            Self::Dead => "dead",
            Self::Unknown => "unknown",
        }
    }

    pub fn glyph(self) -> char {
        match self {
            Self::Live => '●',
            Self::Spilled => '◐',
            Self::Recomputed => '◆',
            Self::Dead => '○',
            Self::Unknown => '?',
        }
    }
}

impl Display for State {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.glyph(), self.word())
    }
}

impl Display for StoredIn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registers(places) => places.iter().enumerate().try_for_each(|(index, place)| {
                if index == 0 { place.fmt(f) } else { write!(f, ",{place}") }
            }),
            Self::PtxRegisters(names) => f.write_str(names),
            Self::Memory(space, Some(address)) => write!(f, "{space}[{address:#x}]"),
            Self::Memory(space, None) => space.fmt(f),
            Self::Stack(offset) => write!(f, "local[R1+{offset:#x}]"),
            Self::Host => f.write_str("host"),
            Self::Device => f.write_str("device"),
            Self::Constant => f.write_str("constant"),
            Self::SomeRegisters => f.write_str("registers"),
            Self::SomeMemory => f.write_str("memory"),
        }
    }
}

impl Display for Last {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "was {}", self.value)?;
        self.line.iter().try_for_each(|line| write!(f, " on line {line}"))
    }
}

impl Reading {
    /// Returns the value on one line, or why there is none. A doubtful value ends in `?`.
    pub fn summary(&self) -> String {
        match self {
            Self::Available(_) => self.brief(),
            Self::Missing { why, last: Some(last), .. } => format!("{why}; {last}"),
            Self::Missing { why, .. } => why.to_string(),
        }
    }

    /// Returns the value on one line, or one word such as `<dead>` if there is none.
    pub fn brief(&self) -> String {
        let Self::Available(Contents { value, display, children, length, .. }) = self else {
            return format!("<{}>", self.state().word());
        };
        if let Some(text) = display.clone().or_else(|| value.as_ref().map(ToString::to_string)) {
            let is_leaf = value.is_some() || children.is_empty();
            return text + if is_leaf && self.doubt().is_some() { "?" } else { "" };
        }
        let child = |child: &Variable| match length {
            Some(_) => child.reading.brief(),
            None => format!("{}: {}", child.name, child.reading.brief()),
        };
        let mut parts: Vec<_> = children.iter().take(SUMMARY_CHILDREN).map(child).collect();
        if self.is_cut_short() || children.len() > parts.len() {
            parts.push("…".to_owned());
        }
        format!("{{{}}}", parts.join(", "))
    }

    /// Returns the value with its state: `101`, `1303 (spilled)` or `<dead: not assigned yet>`.
    pub fn labelled(&self) -> String {
        self.labelled_as(self.state())
    }

    /// Does as [`Self::labelled`], for a front end that marks recomputed values in some other way.
    pub fn labelled_unless_recomputed(&self) -> String {
        self.labelled_as(if self.state() == State::Recomputed { State::Live } else { self.state() })
    }

    fn labelled_as(&self, state: State) -> String {
        let doubt = self.doubt().filter(|_| self.value().is_some());
        let doubt = doubt.map(|doubt| format!(" ({doubt})")).unwrap_or_default();
        let (text, word) = (self.summary(), state.word());
        let text = if doubt.is_empty() { &text } else { text.trim_end_matches('?') };
        match state {
            State::Live => format!("{text}{doubt}"),
            State::Spilled | State::Recomputed => format!("{text} ({word}){doubt}"),
            State::Dead | State::Unknown => format!("<{word}: {text}>"),
        }
    }
}

impl Variable {
    /// Explains the variable's state in whole sentences, for `why`.
    pub fn explanation(&self) -> String {
        let (name, reading) = (&self.name, &self.reading);
        let mut text = match reading {
            Reading::Available(contents) => explain_value(name, contents, &reading.brief()),
            Reading::Missing { why, .. } => explain_absence(name, *why),
        };
        text.extend(reading.last().map(|last| match last.how {
            How::Seen => format!(" At an earlier stop it {last}."),
            How::Recovered => format!(" Another register still holds a copy: it {last}."),
        }));
        text
    }
}

fn explain_value(name: &str, contents: &Contents, value: &str) -> String {
    let mut text = match &contents.location {
        place if contents.is_recomputed => {
            let place = place.as_ref().map(|place| format!(", from {place}")).unwrap_or_default();
            format!(
                "{name} is recomputed on the CPU{place}. Its value is {value}. Approximate and fused float instructions can give other last bits on a GPU."
            )
        }
        Some(place) if contents.is_spilled => format!(
            "{name} is spilled: the compiler ran short of registers, and keeps it in {place}. Its value is {value}."
        ),
        Some(place) => format!("{name} is live in {place}. Its value is {value}."),
        None => format!("{name} is worked out from live values. It is {value}."),
    };
    if contents.doubt.maybe_unassigned {
        text += " Only some of the paths to this line are sure to assign it, so the value may be garbage.";
    }
    if let Some(why) = contents.doubt.maybe_stale {
        text += &format!(
            " It may be out of date: {why}. The compiler removes an assignment whose result is never read, even with -G."
        );
    }
    text
}

fn explain_absence(name: &str, why: NoValue) -> String {
    let NoValue::Dead(cause) = why else {
        let not_captured = "the memory or registers that hold it were not captured";
        let why: &dyn Display = if why == NoValue::NotInDump { &not_captured } else { &why };
        return format!("{name} is unknown: {why}.");
    };
    let consequence = match cause.reason {
        DeadReason::Unassigned => "Whatever lies in its place now is left over from other code.",
        DeadReason::Overwritten => "The kernel does not read it again, so its register was reused.",
        DeadReason::NotSaved => "That code uses the same register, and does not have to keep it.",
        DeadReason::OptimizedAway => {
            "Nothing reads that value, so the compiler keeps it nowhere, even with -G."
        }
    };
    format!("{name} is dead: {why}. {consequence}")
}

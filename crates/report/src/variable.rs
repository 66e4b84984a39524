//! A value with its state.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use std::fmt;
use warpdbg_dwarf::{DeadReason, Doubt};

/// How many children a one-line summary shows.
const SUMMARY_CHILDREN: usize = 8;

/// What `place` starts with in a recomputed reading. `State` is released, and cannot grow.
const RECOMPUTED: &str = "recomputed:";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Variable {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(flatten)]
    pub reading: Reading,
    /// An expression that gives it again.
    #[serde(skip)]
    pub expression: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Live,
    Spilled,
    Dead,
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownReason {
    NoDebugInfo,
    NotInDump,
    Unreadable,
    Unsupported,
    Undefined,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Reason {
    Dead(DeadReason),
    Unknown(UnknownReason),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// `Live` for a [recomputed](Self::is_recomputed) value too. To show it, use [`Self::word`].
    pub state: State,
    /// Why there is no value. Beside a value, it is why that [may be stale](Self::maybe_stale).
    pub reason: Option<Reason>,
    /// The reason in words, such as `overwritten on line 8`.
    pub note: Option<String>,
    /// To show it, use [`Self::location`].
    pub place: Option<String>,
    pub value: Option<Scalar>,
    /// The value as a person would write it, where that differs: `Green`, `'a'`, `0x1f`.
    pub display: Option<String>,
    pub maybe_unassigned: bool,
    pub last: Option<Last>,
    /// The number of elements of an array. `children` may hold only the first of them.
    pub length: Option<u64>,
    pub children: Vec<Variable>,
    /// It is a pointer that can be followed.
    pub points_to_data: bool,
}

impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        macro_rules! optional {
            ($($name:literal: $value:expr,)*) => {$(
                if let Some(value) = &$value {
                    map.serialize_entry($name, value)?;
                }
            )*};
        }
        optional! {
            "state": Some(self.word()),
            "reason": self.missing_because(),
            "note": self.note,
            "where": self.location(),
            "value": self.value,
            "display": self.display,
            "maybe_unassigned": self.maybe_unassigned.then_some(true),
            "maybe_stale": self.maybe_stale().then_some(true),
            "last": self.last,
            "length": self.length,
            "children": Some(&self.children).filter(|children| !children.is_empty()),
        }
        map.end()
    }
}

/// The last value of a dead variable.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Last {
    pub value: Scalar,
    pub how: How,
    /// The line at which it was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Seen,
    Recovered,
}

#[derive(Debug, Clone)]
pub enum Scalar {
    Bool(bool),
    Signed(i128),
    Unsigned(u128),
    Single(f32),
    Double(f64),
    Address(u64),
    /// A host value that gdb printed, and that is no number.
    Text(String),
}

impl Scalar {
    pub fn as_f64(&self) -> Option<f64> {
        Some(match *self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            Self::Address(value) => value as f64,
            Self::Text(_) => return None,
        })
    }

    /// Exact, where a float could not tell two 64-bit numbers apart.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Address(value) => Some(value.into()),
            _ => None,
        }
    }

    /// `None` if either is NaN or no number.
    pub fn compare(&self, other: &Self) -> Option<std::cmp::Ordering> {
        match self.as_integer().zip(other.as_integer()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => self.as_f64()?.partial_cmp(&other.as_f64()?),
        }
    }

    pub fn is_true(&self) -> bool {
        self.as_f64() != Some(0.0)
    }
}

/// A NaN that stays a NaN has not changed.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

fn write_float<F: fmt::Display + fmt::LowerExp + Into<f64> + Copy>(
    f: &mut fmt::Formatter<'_>,
    value: F,
    digits: u32,
) -> fmt::Result {
    let size = value.into().abs();
    // Above its last exact integer, padding with zeros would look like digits.
    if size != 0.0 && !(1e-5..=2_f64.powi(digits as i32)).contains(&size) {
        write!(f, "{value:e}")
    } else {
        write!(f, "{value}")
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Single(value) => write_float(f, *value, f32::MANTISSA_DIGITS),
            Self::Double(value) => write_float(f, *value, f64::MANTISSA_DIGITS),
            Self::Address(value) => write!(f, "{value:#x}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Signed(value) => serializer.serialize_i128(value),
            Self::Unsigned(value) => serializer.serialize_u128(value),
            Self::Single(value) if value.is_finite() => serializer.serialize_f32(value),
            Self::Double(value) if value.is_finite() => serializer.serialize_f64(value),
            _ => serializer.collect_str(self),
        }
    }
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Spilled => "spilled",
            Self::Dead => "dead",
            Self::Unknown => "unknown",
        }
    }

    pub fn glyph(self) -> char {
        match self {
            Self::Live => '●',
            Self::Spilled => '◐',
            Self::Dead => '○',
            Self::Unknown => '?',
        }
    }

    pub fn has_value(self) -> bool {
        matches!(self, Self::Live | Self::Spilled)
    }
}

impl fmt::Display for Last {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "was {} on line {line}", self.value),
            None => write!(f, "was {}", self.value),
        }
    }
}

impl Reading {
    /// Its value comes from running the code again on the CPU, and not from the GPU.
    pub fn is_recomputed(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.starts_with(RECOMPUTED))
    }

    /// Its state as it is shown: that of [`State::word`], or `recomputed`.
    pub fn word(&self) -> &'static str {
        if self.is_recomputed() { "recomputed" } else { self.state.word() }
    }

    pub fn glyph(&self) -> char {
        if self.is_recomputed() { '◆' } else { self.state.glyph() }
    }

    /// Where its value is kept, such as `R4` or `shared[0x40]`.
    pub fn location(&self) -> Option<&str> {
        let place = self.place.as_deref()?;
        Some(place.strip_prefix(RECOMPUTED).unwrap_or(place)).filter(|place| !place.is_empty())
    }

    /// Marks it as recomputed, if it has a value. Its children have their own marks.
    pub fn recomputed(mut self) -> Self {
        if self.state.has_value() {
            self.place = Some(format!("{RECOMPUTED}{}", self.location().unwrap_or_default()));
            self.state = State::Live;
        }
        self
    }

    /// The variable may have had a later value, which the compiler did not keep.
    pub fn maybe_stale(&self) -> bool {
        self.state.has_value() && self.reason.is_some()
    }

    /// Its mark of doubt, in words.
    pub fn doubt(&self) -> Option<&'static str> {
        match (self.maybe_unassigned, self.maybe_stale()) {
            (true, true) => Some("maybe unassigned or stale"),
            (true, false) => Some("maybe unassigned"),
            (false, true) => Some("maybe stale"),
            (false, false) => None,
        }
    }

    /// Its value, if nothing speaks against that.
    pub fn certain_value(&self) -> Option<&Scalar> {
        self.value.as_ref().filter(|_| self.doubt().is_none())
    }

    pub fn with_doubt(mut self, doubt: Doubt) -> Self {
        if self.state.has_value() {
            self.maybe_unassigned |= doubt.maybe_unassigned;
            if let Some(why) = doubt.maybe_stale {
                self.reason = Some(Reason::Dead(DeadReason::OptimizedAway));
                self.note = Some(why.to_string());
            }
        }
        self
    }

    pub(crate) fn missing_because(&self) -> Option<Reason> {
        self.reason.filter(|_| !self.state.has_value())
    }

    /// It has more elements than `children` holds.
    pub fn is_cut_short(&self) -> bool {
        match self.length {
            Some(length) => length > self.children.len() as u64,
            None => self.reason.is_none() && self.note.is_some(),
        }
    }

    /// The value on one line, or why there is none. A doubtful value ends in `?`.
    pub fn summary(&self) -> String {
        if self.state.has_value() {
            return self.brief();
        }
        let note = self.note.as_deref().unwrap_or(self.state.word());
        self.last.as_ref().map_or_else(|| note.to_owned(), |last| format!("{note}; {last}"))
    }

    /// As `summary`, but with one word for a missing value.
    pub fn brief(&self) -> String {
        if !self.state.has_value() {
            return format!("<{}>", self.state.word());
        }
        if let Some(value) = &self.value {
            let doubt = if self.doubt().is_some() { "?" } else { "" };
            return self.display.clone().unwrap_or_else(|| value.to_string()) + doubt;
        }
        if let Some(words) = &self.display {
            return words.clone();
        }
        let child = |child: &Variable| match self.length {
            Some(_) => child.reading.brief(),
            None => format!("{}: {}", child.name, child.reading.brief()),
        };
        let mut parts: Vec<_> = self.children.iter().take(SUMMARY_CHILDREN).map(child).collect();
        if self.is_cut_short() || self.children.len() > parts.len() {
            parts.push("…".to_owned());
        }
        format!("{{{}}}", parts.join(", "))
    }

    /// The same state and values, wherever they are kept.
    pub fn looks_like(&self, other: &Self) -> bool {
        let alike = |(a, b): (&Variable, &Variable)| a.reading.looks_like(&b.reading);
        (self.word(), self.missing_because(), &self.value)
            == (other.word(), other.missing_because(), &other.value)
            && self.children.len() == other.children.len()
            && self.children.iter().zip(&other.children).all(alike)
    }

    /// `101`, `1303 (spilled)`, `77 (recomputed)` or `<dead: not assigned yet>`.
    pub fn labelled(&self) -> String {
        let doubt = self.doubt().filter(|_| self.value.is_some());
        let doubt = doubt.map(|doubt| format!(" ({doubt})")).unwrap_or_default();
        let text = self.summary();
        let text = if doubt.is_empty() { &text } else { text.trim_end_matches('?') };
        match self.state {
            State::Live if !self.is_recomputed() => format!("{text}{doubt}"),
            State::Live | State::Spilled => format!("{text} ({}){doubt}", self.word()),
            State::Dead | State::Unknown => format!("<{}: {text}>", self.state.word()),
        }
    }
}

impl Variable {
    /// It and all below it that have no children of their own.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.reading.children.as_slice() {
            [] => vec![self],
            children => children.iter().flat_map(Self::leaves).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Printed, Report, Site, csv};
    use serde_json::json;

    fn held(state: State, place: Option<&str>) -> Reading {
        let (place, value) = (place.map(str::to_owned), Some(Scalar::Signed(77)));
        Reading { state, place, value, ..Reading::default() }
    }

    #[test]
    fn a_recomputed_reading_is_live_and_keeps_its_place() {
        for (state, place) in [(State::Live, None), (State::Spilled, Some("local[R1+0x8]"))] {
            let plain = held(state, place);
            let marked = plain.clone().recomputed().recomputed();
            assert!(marked.is_recomputed() && !plain.is_recomputed());
            assert_eq!((marked.state, marked.location()), (State::Live, place));
            assert_eq!((marked.word(), marked.glyph()), ("recomputed", '◆'));
            assert!(!marked.looks_like(&plain));
        }
    }

    #[test]
    fn a_reading_without_a_value_is_not_marked() {
        let dead = Reading { state: State::Dead, ..Reading::default() };
        assert_eq!(dead.clone().recomputed(), dead);
    }

    #[test]
    fn every_format_shows_the_state_and_not_the_mark() {
        let reading = held(State::Live, Some("%r5")).recomputed();
        assert_eq!(reading.labelled(), "77 (recomputed)");
        assert_eq!(json!(reading), json!({"state": "recomputed", "where": "%r5", "value": 77}));
        let placeless = held(State::Live, None).recomputed();
        assert_eq!(json!(placeless), json!({"state": "recomputed", "value": 77}));
        let (name, type_name) = ("row".to_owned(), "int".to_owned());
        let variable = Variable { expression: name.clone(), name, type_name, reading };
        let report = Report::Print(Printed { coordinates: None, site: Site::default(), variable });
        assert_eq!(report.text(), "◆ recomputed row  77  %r5");
        assert_eq!(csv::rows(&report).unwrap()[0][10..14], ["row", "int", "recomputed", "77"]);
    }
}

//! A variable as it was read: its value, or the reason why it has none.

use crate::{NoValue, Scalar};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use std::sync::Arc;
use warpdbg_cuda::{Place, Space};
use warpdbg_dwarf::{DeadReason, Doubt};

/// A variable, a member, an element or the result of an expression, as it was read.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Variable {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(flatten)]
    pub reading: Reading,
    /// An expression that reads the same value again.
    #[serde(skip)]
    pub expression: String,
}

/// The outcome of reading a value.
#[derive(Debug, Clone, PartialEq)]
pub enum Reading {
    Available(Contents),
    /// The value is dead or unknown. `length` is that of an array whose elements are all unknown.
    Missing {
        why: NoValue,
        last: Option<Last>,
        length: Option<u64>,
    },
}

/// A value that could be read: a scalar, or an aggregate whose children have readings too.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents {
    pub value: Option<Scalar>,
    /// The value as a person would write it, where that differs: `Green`, `'a'`, `0x1f`.
    pub display: Option<String>,
    /// Where the value is kept. The result of arithmetic is kept nowhere.
    pub location: Option<StoredIn>,
    pub doubt: Doubt,
    /// Whether the compiler has moved some of the value from registers to local memory.
    pub is_spilled: bool,
    /// Whether the value comes from running the code on the CPU, and not from the GPU.
    pub is_recomputed: bool,
    /// Whether the value is a GPU pointer that can be followed.
    pub points_to_data: bool,
    /// The number of elements of an array. `children` may hold only the first of them.
    pub length: Option<u64>,
    /// The index that the first element of a slice has in the whole array.
    pub first_index: i64,
    pub children: Vec<Variable>,
    /// Whether gdb has printed only the first children of a host value.
    pub is_truncated: bool,
}

/// Where a value is kept. It displays as `R4`, `shared[0x40]` and the like.
#[derive(Debug, Clone, PartialEq)]
pub enum StoredIn {
    /// Hardware registers and spill slots, one for each 32 bits.
    Registers(Arc<[Place]>),
    /// PTX registers, by name, with commas between them.
    PtxRegisters(Arc<str>),
    /// A space of GPU memory, with the address if that would mean anything to the user.
    Memory(Space, Option<u64>),
    /// Local memory, at this offset from the stack pointer.
    Stack(u64),
    Host,
    /// Device memory that was reached from host code.
    Device,
    /// The code itself, as a constant.
    Constant,
    /// Registers that only a running thread could name.
    SomeRegisters,
    /// Memory whose address only a running thread could give.
    SomeMemory,
}

/// The one word that every front end shows beside a reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Live,
    Spilled,
    Recomputed,
    Dead,
    Unknown,
}

/// The last value of a dead variable.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Last {
    pub value: Scalar,
    pub how: How,
    /// The line at which the value was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// How a dead variable's last value is known: from an earlier stop, or from a copy in a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Seen,
    Recovered,
}

impl From<NoValue> for Reading {
    fn from(why: NoValue) -> Self {
        Self::Missing { why, last: None, length: None }
    }
}

impl Reading {
    pub fn state(&self) -> State {
        match self {
            Self::Available(Contents { is_recomputed: true, .. }) => State::Recomputed,
            Self::Available(Contents { is_spilled: true, .. }) => State::Spilled,
            Self::Available(_) => State::Live,
            Self::Missing { why: NoValue::Dead(_), .. } => State::Dead,
            Self::Missing { .. } => State::Unknown,
        }
    }

    pub fn contents(&self) -> Option<&Contents> {
        if let Self::Available(contents) = self { Some(contents) } else { None }
    }

    pub fn has_value(&self) -> bool {
        self.contents().is_some()
    }

    pub fn is_recomputed(&self) -> bool {
        self.state() == State::Recomputed
    }

    /// Returns the value of a scalar, even if it is in doubt.
    pub fn value(&self) -> Option<&Scalar> {
        self.contents()?.value.as_ref()
    }

    /// Returns the value of a scalar, if it is beyond doubt.
    pub fn certain_value(&self) -> Option<&Scalar> {
        self.value().filter(|_| self.doubt().is_none())
    }

    pub fn as_f64(&self) -> Option<f64> {
        self.value()?.as_f64()
    }

    pub fn location(&self) -> Option<&StoredIn> {
        self.contents()?.location.as_ref()
    }

    /// Returns the space of GPU memory that the value was read from, unless it is on the stack.
    pub fn space(&self) -> Option<Space> {
        if let StoredIn::Memory(space, _) = self.location()? { Some(*space) } else { None }
    }

    pub fn children(&self) -> &[Variable] {
        self.contents().map_or(&[], |contents| &contents.children)
    }

    /// Returns the number of elements of an array, which may be more than it has children.
    pub fn length(&self) -> Option<u64> {
        let (Self::Available(Contents { length, .. }) | Self::Missing { length, .. }) = self;
        *length
    }

    /// Returns whether the value has more elements than were read.
    pub fn is_cut_short(&self) -> bool {
        match self.length() {
            Some(length) => length > self.children().len() as u64,
            None => self.contents().is_some_and(|contents| contents.is_truncated),
        }
    }

    pub fn dead_reason(&self) -> Option<DeadReason> {
        let Self::Missing { why: NoValue::Dead(cause), .. } = self else { return None };
        Some(cause.reason)
    }

    pub fn last(&self) -> Option<&Last> {
        if let Self::Missing { last, .. } = self { last.as_ref() } else { None }
    }

    pub fn maybe_unassigned(&self) -> bool {
        self.contents().is_some_and(|contents| contents.doubt.maybe_unassigned)
    }

    /// Returns whether the variable may have had a later value, which the compiler did not keep.
    pub fn maybe_stale(&self) -> bool {
        self.contents().is_some_and(|contents| contents.doubt.maybe_stale.is_some())
    }

    /// Returns the doubt about the value in words, if there is any.
    pub fn doubt(&self) -> Option<&'static str> {
        match (self.maybe_unassigned(), self.maybe_stale()) {
            (true, true) => Some("maybe unassigned or stale"),
            (true, false) => Some("maybe unassigned"),
            (false, true) => Some("maybe stale"),
            (false, false) => None,
        }
    }

    /// Returns whether two readings have the same state and values, wherever those are kept.
    pub fn looks_like(&self, other: &Self) -> bool {
        let mut pairs = self.children().iter().zip(other.children());
        (self.state(), self.reason(), self.value())
            == (other.state(), other.reason(), other.value())
            && self.children().len() == other.children().len()
            && pairs.all(|(left, right)| left.reading.looks_like(&right.reading))
    }

    /// Gives the elements of a slice the indices that they have in the whole array. `first_indices`
    /// has the start of each dimension that was sliced.
    pub fn number_from(&mut self, first_indices: &[i64]) {
        let (Self::Available(contents), &[first_index, ref inner @ ..]) = (self, first_indices)
        else {
            return;
        };
        contents.first_index = first_index;
        for (position, child) in (0..).zip(&mut contents.children) {
            child.name = format!("[{}]", first_index.wrapping_add(position));
            child.reading.number_from(inner);
        }
    }

    /// Returns the `reason` that JSON and CSV give for a missing value.
    pub(crate) fn reason(&self) -> Option<&'static str> {
        if let Self::Missing { why, .. } = self { why.code() } else { None }
    }

    /// Returns why the value is missing, may be stale or is cut short, in words.
    fn note(&self) -> Option<String> {
        match self {
            Self::Missing { why, .. } => why.code().map(|_| why.to_string()),
            Self::Available(Contents { is_truncated: true, children, .. }) => {
                Some(format!("only the first {} were read", children.len()))
            }
            Self::Available(contents) => contents.doubt.maybe_stale.map(|why| why.to_string()),
        }
    }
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
            "state": Some(self.state().word()),
            "reason": self.reason(),
            "note": self.note(),
            "where": self.location(),
            "value": self.value(),
            "display": self.contents().and_then(|contents| contents.display.as_ref()),
            "maybe_unassigned": self.maybe_unassigned().then_some(true),
            "maybe_stale": self.maybe_stale().then_some(true),
            "last": self.last(),
            "length": self.length(),
            "children": Some(self.children()).filter(|children| !children.is_empty()),
        }
        map.end()
    }
}

impl Serialize for StoredIn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Variable {
    /// Makes a variable whose name is also the expression that reads it.
    pub fn new(name: &str, type_name: &str, reading: Reading) -> Self {
        Self { name: name.into(), type_name: type_name.into(), reading, expression: name.into() }
    }

    /// Returns the scalars inside the variable, or the variable itself if it has no children.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.reading.children() {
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

    fn held(location: Option<StoredIn>, is_spilled: bool, is_recomputed: bool) -> Reading {
        let value = Some(Scalar::Signed(77));
        let contents = Contents { value, location, ..Contents::default() };
        Reading::Available(Contents { is_spilled, is_recomputed, ..contents })
    }

    #[test]
    fn a_recomputed_reading_never_passes_for_the_gpus() {
        for is_spilled in [false, true] {
            let recomputed = held(None, is_spilled, true);
            assert_eq!(json!(recomputed), json!({"state": "recomputed", "value": 77}));
            assert!(!recomputed.looks_like(&held(None, is_spilled, false)));
        }
    }

    #[test]
    fn every_format_shows_the_state() {
        let reading = held(Some(StoredIn::PtxRegisters("%r5".into())), false, true);
        assert_eq!(reading.labelled(), "77 (recomputed)");
        assert_eq!(json!(reading), json!({"state": "recomputed", "where": "%r5", "value": 77}));
        let variable = Variable::new("row", "int", reading);
        let report = Report::Print(Printed { coordinates: None, site: Site::default(), variable });
        assert_eq!(report.text(), "◆ recomputed row  77  %r5");
        let mut lines = csv::Lines::default();
        assert!(lines.add(&report));
        assert_eq!(lines.into_bytes(), b"print,,,,,,,,,,row,int,recomputed,77,false,\n");
    }
}

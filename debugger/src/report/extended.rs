//! Reports that [`Report`] has no room for. Programs match on its variants and build its structs,
//! so neither can grow. These can.

use super::{Bin, Explanation, Launches, Origin, Report, Scalar, json_line, printable, text};
use super::{BufferDifference, Checked, HeatMap, Reading, Site};
use crate::coordinates::Coordinates;
use serde::Serialize;

/// A listener that does not ask for these gets each as [`ExtendedReport::into_report`] gives it.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ExtendedReport {
    #[serde(rename = "stats")]
    ElementStats(Box<ElementStats>),
    Explain(Box<Explanation>),
    Launches(Launches),
    Origin(Origin),
    Check(Box<Checked>),
    Diff(Box<BufferDifference>),
    Map(Box<HeatMap>),
    Access(Box<WatchedAccess>),
    Memory(Examined),
}

impl ExtendedReport {
    /// As [`Report::json`].
    pub fn json(&self) -> String {
        json_line(self)
    }

    /// As [`Report::text`].
    pub fn text(&self) -> String {
        let mut out = String::new();
        // Writing to a string cannot fail.
        match self {
            Self::ElementStats(stats) => text::element_stats(&mut out, stats).ok(),
            Self::Explain(_) => return self.clone().into_report().text(),
            Self::Origin(origin) => return printable(&origin.to_string()),
            Self::Check(found) => return printable(&found.to_string()),
            Self::Diff(found) => return printable(&found.to_string()),
            Self::Map(map) => return printable(&map.to_string()),
            Self::Access(found) => return printable(&found.to_string()),
            Self::Memory(found) => return printable(found.to_string().trim_end()),
            Self::Launches(list) => return printable(&list.to_string()),
        };
        printable(out.trim_end())
    }

    /// The nearest that a [`Report`] comes: its own kind if it has one, or else a message.
    pub fn into_report(self) -> Report {
        match self {
            Self::Explain(found) => Report::Explain(Box::new(found.diagnosis)),
            other => Report::message(other.text()),
        }
    }
}

/// As [`super::Stats`], over the elements of an array.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ElementStats {
    pub expression: String,
    pub count: u64,
    pub unevaluated: u64,
    pub doubtful: u64,
    pub nan: u64,
    pub infinite: u64,
    /// An index.
    pub first_nan: Option<i64>,
    pub first_infinite: Option<i64>,
    pub min: Option<Element>,
    pub max: Option<Element>,
    pub mean: Option<f64>,
    pub histogram: Vec<Bin>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Element {
    pub value: Scalar,
    pub index: i64,
}

/// A thread has read or written a watched place.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct WatchedAccess {
    pub watchpoint: u32,
    /// With its index, if a whole array is watched.
    pub expression: String,
    pub is_write: bool,
    /// How many lanes of the warp wrote there at once. The thread is the last of them.
    pub writers: u32,
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(flatten)]
    pub site: Site,
    /// Just before the access, and just after it.
    pub old: Reading,
    pub new: Reading,
}

impl std::fmt::Display for WatchedAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (block, thread) = (self.coordinates.block.brief(), self.coordinates.thread.brief());
        let (name, at) = (&self.expression, self.site.location());
        let [old, new] = [&self.old, &self.new].map(|own| match own.state.has_value() {
            true => own.brief(),
            false => "no value".to_owned(),
        });
        match self.is_write {
            true if self.writers > 1 => write!(
                f,
                "◆ {} lanes write {name} at {at}: {old} → {new}. The last is block {block}, thread {thread}.",
                self.writers
            ),
            true => {
                write!(f, "◆ Block {block}, thread {thread} writes {name} at {at}: {old} → {new}")
            }
            false => write!(f, "◆ Block {block}, thread {thread} reads {name} at {at}: {old}"),
        }
    }
}

/// What `x` has read.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Examined {
    /// `shared`, `local` or `parameter`, where the addresses are offsets in that space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    pub rows: Vec<ExaminedRow>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ExaminedRow {
    pub address: Scalar,
    pub values: Vec<Reading>,
}

impl std::fmt::Display for Examined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut all = self.rows.iter().flat_map(|row| &row.values);
        let widest = all.clone().filter(|own| !matches!(own.value, Some(Scalar::Text(_))));
        let width = widest.map(|own| own.brief().chars().count()).max().unwrap_or(0);
        let space = self.space.as_ref().map(|space| format!("{space} ")).unwrap_or_default();
        for row in &self.rows {
            write!(f, "{space}{}:", row.address)?;
            row.values.iter().try_for_each(|own| write!(f, "  {:>width$}", own.brief()))?;
            writeln!(f)?;
        }
        let missing = all.clone().find(|own| !own.state.has_value());
        missing.iter().try_for_each(|own| writeln!(f, "{}", own.labelled()))?;
        all.find(|own| own.is_recomputed())
            .iter()
            .try_for_each(|own| write!(f, "{} {}", own.glyph(), own.word()))
    }
}

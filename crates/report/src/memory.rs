//! Reports about places in memory: a watchpoint's access, and what `x` has read.

use crate::{Reading, Scalar, Site};
use serde::Serialize;
use warpdbg_cuda::Coordinates;

/// A thread has read or written a watched place.
#[derive(Debug, Clone, Serialize)]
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
pub struct Examined {
    /// `shared`, `local` or `parameter`, where the addresses are offsets in that space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    pub rows: Vec<ExaminedRow>,
}

#[derive(Debug, Clone, Serialize)]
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

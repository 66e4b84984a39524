//! The numbers behind the editor's buffer view. They stay here, and the view asks for what it draws.

use super::Adapter;
use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashMap;
use warpdbg_debugger::inspect::Expression;
use warpdbg_debugger::report::{HeatMap, Patch, Window, finite_range};

/// The most rows, and the most columns, of one answer.
const MAX_CELLS: u64 = 512;

/// The buffer of each open view, by the client's number for the view.
#[derive(Default)]
pub struct Buffers(HashMap<u64, Shown>);

struct Shown {
    map: HeatMap,
    /// The count of stops at which the buffer was read.
    stop: u64,
    /// The buffer as it was at the stop before that, at which the view was open too.
    earlier: Option<HeatMap>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadBuffer {
    view: u64,
    expression: String,
    frame_id: Option<i64>,
    columns: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
pub struct Part {
    view: u64,
    /// The first row and the one after the last.
    rows: [u64; 2],
    columns: [u64; 2],
    /// The most rows and columns of patches. Without it, the elements themselves are wanted.
    cells: Option<[u64; 2]>,
}

#[derive(Deserialize)]
pub struct Search {
    view: u64,
    after: u64,
}

/// Returns the letter for the most telling mark of a patch.
fn mark(patch: &Patch) -> char {
    match patch {
        Patch { changes: 1.., .. } if !patch.is_marked() => 'C',
        _ if patch.is_marked() => patch.glyph(),
        _ => ' ',
    }
}

impl Buffers {
    fn get(&self, view: u64) -> Result<&HeatMap> {
        let missing = Error::Stale { what: "buffer view", id: view as i64 };
        self.0.get(&view).map(|shown| &shown.map).ok_or(missing)
    }

    pub fn close(&mut self, view: u64) -> Value {
        self.0.remove(&view);
        Value::Null
    }

    /// Returns a part of a buffer as patches for a heat map, or as elements for a table.
    pub fn part(&self, Part { view, rows, columns, cells }: Part) -> Result<Value> {
        let map = self.get(view)?;
        let clamp = |[start, end]: [u64; 2], length: u64| {
            let most = if cells.is_some() { length } else { start.saturating_add(MAX_CELLS) };
            start.min(length)..end.min(length).min(most).max(start.min(length))
        };
        let window: Window = [clamp(rows, map.rows), clamp(columns, map.columns)];
        let patches =
            map.patches(&window, cells.unwrap_or([MAX_CELLS; 2]).map(|it| it.min(MAX_CELLS)));
        let marks =
            Vec::from_iter(patches.iter().map(|row| String::from_iter(row.iter().map(mark))));
        let each = |value: &dyn Fn(&Patch) -> Value| {
            Value::from_iter(patches.iter().map(|row| Value::from_iter(row.iter().map(value))))
        };
        if cells.is_none() {
            let element = |Patch { window: [rows, columns], .. }: &Patch| {
                let (name, value) = map.element(rows.start, columns.start).unzip();
                json!({"name": name.flatten(), "text": value.map(|it| it.to_string())})
            };
            return Ok(json!({"elements": each(&element), "marks": marks}));
        }
        let first = patches.first().and_then(|row| row.first());
        let patch_size = first.map(|patch| patch.window.clone().map(|side| side.end - side.start));
        let (low, high) = finite_range(patches.iter().flatten().filter_map(|patch| patch.mean));
        let level = |patch: &Patch| json!(patch.mean.map_or(-1, |_| (255.0 * patch.level) as i32));
        Ok(
            json!({"levels": each(&level), "marks": marks, "patchSize": patch_size, "low": low, "high": high}),
        )
    }

    pub fn next_mark(&self, Search { view, after }: Search) -> Result<Value> {
        Ok(json!({"index": self.get(view)?.next_marked(after)}))
    }
}

impl Adapter {
    /// Reads a view's buffer, and returns its shape and how many of its elements are marked.
    pub(super) fn read_buffer(&mut self, read: ReadBuffer) -> Result<Value> {
        let (at, expression) =
            (self.viewpoint(read.frame_id)?, Expression::parse(&read.expression)?);
        let mut map = self.session()?.heat_map(at, &expression, read.columns.map(Into::into))?;
        let last =
            self.buffers.0.remove(&read.view).filter(|it| it.map.expression == map.expression);
        let earlier =
            last.and_then(|it| if it.stop == self.stops { it.earlier } else { Some(it.map) });
        earlier.iter().for_each(|earlier| map.mark_changes_since(earlier));
        let whole = map.patches(&map.whole(), [1, 1]).concat().pop().unwrap_or_default();
        let body = json!({
            "rows": map.rows,
            "columns": map.columns,
            "shape": map.shape(),
            "isRecomputed": map.is_recomputed(),
            "nans": whole.nans,
            "infinities": whole.infinities,
            "differences": whole.differences,
            "changes": whole.changes,
        });
        self.buffers.0.insert(read.view, Shown { map, stop: self.stops, earlier });
        Ok(body)
    }
}

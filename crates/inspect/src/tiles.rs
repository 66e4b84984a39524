//! The variables of a Triton kernel, in its twin.
//!
//! The twin stores each variable to shared memory as it is assigned. Python lets a variable change its
//! type, so each has a place for every form that it takes, and a word with the number of the present one.

use crate::value::{Storage, Value};
use crate::{Expression, Frame, Inspector, OrLog, Viewpoint};
use serde::Deserialize;
use std::path::PathBuf;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_report::{NoValue, Reading, Stats, Variable};
use warpdbg_source::types::Type;

/// An entry in the table that `compile_twin.py` puts into the PTX.
#[derive(Deserialize)]
pub(crate) struct Tile {
    pub name: String,
    /// The file, and the first and the last line, of the function that has the variable.
    file: PathBuf,
    lines: [u32; 2],
    /// The symbol of the word that counts the forms from 1. It is 0 before the first assignment.
    choice: String,
    forms: Vec<Form>,
}

#[derive(Deserialize)]
struct Form {
    symbol: String,
    #[serde(rename = "type")]
    element: String,
    shape: Vec<u64>,
}

impl Form {
    fn ty(&self) -> Arc<Type> {
        let element = Type::spelled(&self.element).unwrap_or_else(Type::void);
        self.shape.iter().rev().fold(element, |inner, length| Type::array_of(inner, Some(*length)))
    }
}

impl Frame<'_> {
    /// Lists the variables of the function that the frame's line is in, or `None` outside a twin.
    pub(crate) fn tiles(&self) -> Option<Vec<Tile>> {
        let layout = self.code()?.image.module.ptx_layout()?;
        let table = serde_json::from_slice(layout.twin_variables()?);
        let (mut tiles, here): (Vec<Tile>, _) =
            (table.or_log("a twin has no variables")?, self.source().line.as_ref()?);
        tiles.retain(|Tile { file, lines: [first, last], .. }| {
            *file == here.file.path && (*first..=*last).contains(&here.line)
        });
        Some(tiles)
    }

    fn shared_address(&self, symbol: &str) -> Option<u64> {
        let all = self.code()?.image.module.ptx_layout()?.shared_variables();
        all.iter().find(|(known, ..)| known == symbol).map(|(_, address, _)| *address)
    }

    /// Finds a variable in its present form.
    pub(crate) fn tile_value(&self, tile: &Tile) -> Value {
        let word = self.shared_address(&tile.choice).ok_or(NoValue::Unsupported);
        let choice = word.and_then(|address| self.thread.memory(Space::Shared, address, 4));
        let found = match choice.map(|bytes| little_endian(&bytes) as usize) {
            Ok(0) | Err(_) => Err(NoValue::UNASSIGNED),
            Ok(number) => tile.forms.get(number - 1).ok_or(NoValue::Unsupported),
        };
        let value = found.and_then(|form| {
            let address = self.shared_address(&form.symbol).ok_or(NoValue::Unsupported)?;
            Ok(Value::new(form.ty(), Storage::Memory(Space::Shared, address)))
        });
        let first_type = || tile.forms.first().map_or_else(Type::void, Form::ty);
        value.unwrap_or_else(|why| Value::missing(first_type(), why))
    }
}

impl Inspector<'_> {
    /// Reads a variable for a list of locals, where a tile shows as its type and its range.
    pub(crate) fn read_tile(&self, at: Viewpoint, frame: &Frame<'_>, tile: &Tile) -> Variable {
        let mut variable = frame.reader().named(&tile.name, &frame.tile_value(tile));
        let Reading::Available(contents) = &mut variable.reading else { return variable };
        // The twin's copy in shared memory is not where the kernel keeps the variable.
        contents.location = None;
        if contents.length.is_some() {
            let buffer = Expression::parse(&tile.name).and_then(|name| self.buffer(at, &name));
            let range = buffer.map(|it| range_of(&it.stats(Stats::default())));
            contents.display = range.ok().map(|it| format!("{}: {it}", variable.type_name));
        }
        variable
    }
}

/// Describes some numbers in a few words: `-2.5 to 3, 64 infinite`.
fn range_of(stats: &Stats) -> String {
    let finite = stats.min.as_ref().zip(stats.max.as_ref());
    let finite = finite.map(|(min, max)| format!("{} to {}", min.value, max.value));
    let counts = [(stats.infinite, "infinite"), (stats.nan, "NaN")].into_iter();
    let counts =
        counts.filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    Vec::from_iter(finite.into_iter().chain(counts)).join(", ")
}

//! Line tables for PTX statements.

use crate::bytes::{Cursor, text};
use crate::lines::{InlinedCall, LineTable, Row};
use crate::ptx::Body;
use crate::{Module, SourceFile, names};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::Position;

/// The most source files that a module may name. A higher number means that the PTX is damaged.
const MAX_FILES: u32 = 1 << 16;
const MAX_INLINE_DEPTH: usize = 512;

/// A line, and the inlined function that it is in.
#[derive(Clone, PartialEq)]
struct Link {
    file: Option<Arc<SourceFile>>,
    line: u32,
    function: Option<Arc<str>>,
}

/// The lines of a statement and of the inlined calls around it, outermost first.
type Chain = Vec<Link>;

/// Builds the rows of each function. `chains` gives the statements at which a line starts, in
/// order.
fn sequences(
    layout: &Layout,
    ptx_file: &Arc<SourceFile>,
    chains: impl Fn(&Body) -> Vec<(usize, Chain)>,
) -> Vec<Vec<Row>> {
    let mut all: Vec<_> =
        layout.reached_bodies().map(|(index, body)| (index, body, chains(body))).collect();
    if all.iter().all(|(.., chains)| chains.is_empty()) {
        for (_, body, chains) in &mut all {
            let link = |line| vec![Link { file: Some(ptx_file.clone()), line, function: None }];
            chains.extend(body.statements.iter().map(|statement| link(statement.line)).enumerate());
        }
    }
    let sequence = |(index, body, mut chains): (usize, &Body, Vec<(usize, Chain)>)| {
        chains.retain(|(statement, _)| *statement < body.statements.len());
        if let Some((first, _)) = chains.first_mut() {
            *first = 0;
        }
        let mut rows = Vec::new();
        for (statement, chain) in chains {
            let address = layout.statement_address(index, statement);
            for (depth, Link { file, line, function }) in chain.into_iter().enumerate() {
                let inlined = function
                    .filter(|_| depth > 0)
                    .map(|function| InlinedCall { call_row: rows.len() - 1, function });
                rows.push(Row { address, file, line, inlined });
            }
        }
        rows
    };
    all.into_iter().map(sequence).collect()
}

pub(super) fn from_locs(layout: &Layout, strings: &[u8], ptx_file: &Arc<SourceFile>) -> LineTable {
    let (module, mut modified) = (layout.module(), HashMap::new());
    let file = |number| {
        let known = module.files.get(&number);
        let path = known.map(|file| file.path.clone()).unwrap_or_default().into();
        let file = Arc::new(SourceFile { path, size: known.and_then(|file| file.size) });
        modified.extend(known.and_then(|known| Some((file.clone(), known.modified?))));
        file
    };
    let count = module.files.keys().last().map_or(0, |last| MAX_FILES.min(*last));
    let files: Vec<_> = (1..=count).map(file).collect();
    let labels = module.sections.get(".debug_str").into_iter().flat_map(|section| &section.labels);
    let name =
        |at| names::short_name(&text(Cursor::at(strings, at).c_string().unwrap_or(b"??"))).into();
    let functions: HashMap<_, Arc<str>> = labels.map(|(label, at)| (label, name(*at))).collect();
    let key = |at: Position| (at.file, at.line, at.column);
    let link = |at: Position, function| Link {
        file: files.get((at.file as usize).wrapping_sub(1)).cloned(),
        line: at.line,
        function,
    };
    let sequences = sequences(layout, ptx_file, |body| {
        let (mut latest, mut chains) = (HashMap::<_, Chain>::new(), Vec::<(usize, Chain)>::new());
        for loc in &body.locs {
            let (mut chain, mut function) = (Vec::new(), None);
            if let Some((label, call)) = &loc.inlined {
                let known = latest.get(&key(*call)).filter(|known| known.len() < MAX_INLINE_DEPTH);
                chain = known.cloned().unwrap_or_else(|| vec![link(*call, None)]);
                function = Some(functions.get(label).cloned().unwrap_or("??".into()));
            }
            chain.push(link(loc.position, function));
            latest.insert(key(loc.position), chain.clone());
            // Of several `.loc`s for one statement the last counts, as in the assembler's table.
            chains.pop_if(|(statement, _)| *statement == loc.statement);
            if chains.last().is_none_or(|(_, last)| *last != chain) {
                chains.push((loc.statement, chain));
            }
        }
        chains
    });
    let references =
        module.sections.get(".debug_info").into_iter().flat_map(|info| &info.relocations);
    let programs = references.filter(|it| it.symbol == ".debug_line").map(|it| it.addend as usize);
    LineTable::of_files(&files, programs, modified).with_sequences(sequences)
}

/// Builds the line table from a cubin. A statement has the line of its first machine instruction,
/// and one that has none keeps the line of the statement before.
pub(super) fn from_cubin(layout: &Layout, cubin: &Module, ptx_file: &Arc<SourceFile>) -> LineTable {
    let (data, mut by_line) = (&cubin.data, BTreeMap::<u32, (usize, Chain)>::new());
    let is_reached = |name: &str| {
        layout.function(name).is_some_and(|index| layout.reached_functions().contains(&index))
    };
    for symbol in data.cubin.functions.iter().filter(|symbol| is_reached(&symbol.name)) {
        let rows = data.lines().rows(&symbol.addresses());
        for statement in data.ptx_lines().rows(&symbol.addresses()) {
            let Some(index) =
                rows.partition_point(|row| row.address <= statement.address).checked_sub(1)
            else {
                continue;
            };
            let outwards = std::iter::successors(rows.get(index), |row| {
                rows.get(row.inlined.as_ref()?.call_row)
            });
            let link = |row: &Row| Link {
                file: row.file.clone(),
                line: row.line,
                function: row.inlined.as_ref().map(|call| call.function.clone()),
            };
            by_line.entry(statement.line).or_insert_with(|| {
                (index, outwards.map(link).collect::<Vec<_>>().into_iter().rev().collect())
            });
        }
    }
    data.lines().with_sequences(sequences(layout, ptx_file, |body| {
        let statements = body.statements.iter().enumerate();
        let with_rows = statements.filter_map(|(at, it)| Some((at, by_line.get(&it.line)?)));
        let mut found = Vec::from_iter(with_rows);
        found.dedup_by_key(|(_, row)| *row);
        found.into_iter().map(|(at, (_, chain))| (at, chain.clone())).collect()
    }))
}

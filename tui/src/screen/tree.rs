//! The variables, flattened into the rows of a tree.

use super::view::View;
use std::collections::{BTreeSet, HashMap};
use warpdbg_debugger::inspect::ValuePath;
use warpdbg_debugger::report::{Reading, Variable};

const PAGE: u64 = 100;

#[derive(Debug, Clone)]
pub struct Row {
    /// Names from the top down, which tell shadowed namesakes apart.
    pub path: String,
    pub depth: usize,
    pub name: String,
    pub value: ValuePath,
    pub reading: Reading,
    /// `None` if there is nothing to open.
    pub open: Option<bool>,
    pub is_watch: bool,
    /// Its value or state differs from that at the last stop.
    pub changed: bool,
}

#[derive(Default)]
pub struct Tree {
    pub rows: Vec<Row>,
    pub opened: BTreeSet<String>,
    /// The values that the opened rows need read.
    pub needs: BTreeSet<ValuePath>,
    /// Every reading at this stop and at the one before, by function and path.
    now: HashMap<(String, String), Reading>,
    before: HashMap<(String, String), Reading>,
}

impl Tree {
    /// With `same_thread`, what was shown becomes the baseline for changes.
    pub fn next_stop(&mut self, same_thread: bool) {
        self.before = std::mem::take(&mut self.now);
        if !same_thread {
            self.before.clear();
        }
    }

    pub fn rebuild(&mut self, view: &View) {
        (self.rows, self.needs) = Default::default();
        for (variables, is_watch) in [(&view.watches, true), (&view.variables, false)] {
            for (index, variable) in variables.iter().enumerate() {
                let inner_namesakes =
                    variables[..index].iter().filter(|other| other.name == variable.name).count();
                let parent = format!(
                    "{}{}",
                    if is_watch { "watch" } else { "" },
                    "^".repeat(inner_namesakes)
                );
                self.add(view, variable, &parent, 0, is_watch);
            }
        }
    }

    fn add(
        &mut self,
        view: &View,
        variable: &Variable,
        parent: &str,
        depth: usize,
        is_watch: bool,
    ) {
        let (path, reading) = (format!("{parent}/{}", variable.name), &variable.reading);
        let key = (view.site.function.clone(), path.clone());
        let can_open = reading.points_to_data || !reading.children.is_empty();
        let open = can_open && self.opened.contains(&path);
        self.rows.push(Row {
            path: path.clone(),
            depth,
            name: variable.name.clone(),
            value: ValuePath::of(variable),
            reading: reading.clone(),
            open: can_open.then_some(open),
            is_watch,
            changed: self.before.get(&key).is_some_and(|before| !before.looks_like(reading)),
        });
        self.now.insert(key, reading.clone());
        if !open {
            return;
        }
        reading.children.iter().for_each(|child| self.add(view, child, &path, depth + 1, is_watch));
        if reading.points_to_data
            && let Some(target) = self.extra(view, ValuePath::of(variable).target())
        {
            match target.reading.children.as_slice() {
                [] => self.add(
                    view,
                    &Variable { name: format!("*{}", variable.name), ..target.clone() },
                    &path,
                    depth + 1,
                    is_watch,
                ),
                members => members
                    .iter()
                    .for_each(|member| self.add(view, member, &path, depth + 1, is_watch)),
            }
        }
        self.add_pages(view, variable, &path, depth + 1, is_watch);
    }

    /// Later elements come a page at a time: each opened page brings up the row of the next.
    fn add_pages(
        &mut self,
        view: &View,
        array: &Variable,
        path: &str,
        depth: usize,
        is_watch: bool,
    ) {
        let length = array.reading.length.unwrap_or(0);
        for start in (array.reading.children.len() as u64..length).step_by(PAGE as usize) {
            let indices = start..length.min(start + PAGE);
            let name = format!("[{start}..{}]", indices.end);
            let Some(page) = self.extra(view, ValuePath::of(array).elements(&indices)) else {
                return;
            };
            self.add(view, &Variable { name: name.clone(), ..page.clone() }, path, depth, is_watch);
            if !self.opened.contains(&format!("{path}/{name}")) {
                return;
            }
        }
    }

    fn extra<'a>(&mut self, view: &'a View, value: ValuePath) -> Option<&'a Variable> {
        let found = view.extra.get(&value);
        self.needs.insert(value);
        found
    }
}

//! The tree of variables, flattened into rows.

use super::view::View;
use std::collections::{BTreeSet, HashMap, HashSet};
use warpdbg_debugger::inspect::{ValueHandle, ValuePath};
use warpdbg_debugger::report::{Reading, Variable};

/// The elements in each later page of an array.
const PAGE: u64 = 100;

/// What identifies a row from one stop to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub is_watch: bool,
    /// The names of the row's ancestors from the top down, and then its own.
    pub names: Vec<String>,
}

/// One row of the variables pane.
#[derive(Debug, Clone)]
pub struct Row {
    pub key: RowKey,
    pub handle: ValueHandle,
    /// Whether the row is open, or `None` if there is nothing to open.
    pub open: Option<bool>,
    /// Whether the value or the state differs from that at the last stop.
    pub changed: bool,
}

impl Row {
    pub fn reading(&self) -> &Reading {
        &self.handle.variable().reading
    }
}

/// The rows of the variables pane. The tree never waits for the session: what an opened row lacks
/// goes into `needs`, and is shown once the worker has sent a [`View`] that has it.
#[derive(Default)]
pub struct Tree {
    pub rows: Vec<Row>,
    pub opened: HashSet<RowKey>,
    pub needs: BTreeSet<ValuePath>,
    /// Every reading at this stop and at the one before, by function and row.
    now: HashMap<(String, RowKey), Reading>,
    before: HashMap<(String, RowKey), Reading>,
}

impl Tree {
    /// Makes what was shown the baseline for changes, unless the thread is another.
    pub fn next_stop(&mut self, same_thread: bool) {
        self.before = std::mem::take(&mut self.now);
        self.before.retain(|_, _| same_thread);
    }

    pub fn rebuild(&mut self, view: &View) {
        (self.rows, self.needs) = Default::default();
        for (handles, is_watch) in [(&view.watches, true), (&view.variables, false)] {
            for handle in handles {
                self.add(view, handle, &RowKey { is_watch, names: Vec::new() });
            }
        }
    }

    /// Adds a value's row and those below it. Returns whether the user has asked to open it.
    fn add(&mut self, view: &View, handle: &ValueHandle, parent: &RowKey) -> bool {
        let (Variable { name, reading, .. }, mut key) = (handle.variable(), parent.clone());
        key.names.push(name.clone());
        let at = (view.site.function.clone(), key.clone());
        let changed = self.before.get(&at).is_some_and(|before| !before.looks_like(reading));
        self.now.insert(at, reading.clone());
        let is_opened = self.opened.contains(&key);
        let open = (handle.is_pointer() || !reading.children().is_empty()).then_some(is_opened);
        self.rows.push(Row { key: key.clone(), handle: handle.clone(), open, changed });
        if open == Some(true) {
            self.add_children(view, handle, &key);
        }
        is_opened
    }

    fn add_children(&mut self, view: &View, handle: &ValueHandle, key: &RowKey) {
        let mut children = handle.listed_children();
        if handle.is_pointer() {
            children = handle.pointer_children(|_, to: &_| self.read(view, to)).unwrap_or_default();
        }
        for child in &children {
            self.add(view, child, key);
        }
        // Later elements come a page at a time: each opened page brings up the row of the next.
        let length = handle.variable().reading.length().unwrap_or(0);
        for start in (children.len() as u64..length).step_by(PAGE as usize) {
            let page =
                handle.page(start..length.min(start + PAGE), |_, path: &_| self.read(view, path));
            if !page.ok().flatten().is_some_and(|page| self.add(view, &page, key)) {
                break;
            }
        }
    }

    /// Notes that a value is needed, and returns it if the worker has read it.
    fn read(&mut self, view: &View, path: &ValuePath) -> Result<Variable, ()> {
        self.needs.insert(path.clone());
        view.extra.get(path).cloned().ok_or(())
    }
}

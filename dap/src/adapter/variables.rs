//! Scopes, and the tree of variables below them.

use super::Adapter;
use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::ops::Range;
use warpdbg_debugger::Focus;
use warpdbg_debugger::inspect::{Expression, Frame, Scope, ValueHandle, ValuePath, Viewpoint};
use warpdbg_debugger::report::{Lanes, Variable};

/// The most elements in one answer. A client that pages asks for far fewer.
const MAX_PAGE: u64 = 10_000;

/// What a variables reference stands for.
#[derive(Clone)]
pub enum Node {
    Scope(Scope, Viewpoint),
    Warp(Viewpoint),
    Lanes(Lanes),
    Item(Box<ValueHandle>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    variables_reference: i64,
    filter: Option<String>,
    start: Option<u64>,
    count: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetVariable {
    variables_reference: i64,
    name: String,
    value: String,
}

impl Adapter {
    pub(super) fn scopes(&mut self, frame_id: i64) -> Result<Value> {
        let at = *self.frames.get(frame_id)?;
        self.follow_client(Some(frame_id));
        let mut scopes = vec![("Locals", Some("locals"), Node::Scope(Scope::Locals, at))];
        if let Focus::Gpu(_) = at.focus {
            scopes.extend([
                ("Warp", None, Node::Warp(at)),
                ("Shared memory", None, Node::Scope(Scope::Shared, at)),
                ("Globals", None, Node::Scope(Scope::Globals, at)),
                ("Registers", Some("registers"), Node::Scope(Scope::Registers, at)),
            ]);
        }
        let scope = |(name, hint, node)| {
            json!({
                "name": name,
                "presentationHint": hint,
                "variablesReference": self.nodes.add(node),
                // So that a step reads only the locals, unless the user has opened more.
                "expensive": name != "Locals",
            })
        };
        Ok(json!({"scopes": scopes.into_iter().map(scope).collect::<Vec<_>>()}))
    }

    pub(super) fn variables(&mut self, args: Variables) -> Result<Value> {
        let node = self.nodes.get(args.variables_reference)?.clone();
        let is_array = matches!(&node, Node::Item(item) if item.length().is_some());
        let start = args.start.unwrap_or(0);
        let count = args.count.filter(|&count| count > 0).unwrap_or(MAX_PAGE).min(MAX_PAGE);
        let mut rows = match node {
            _ if args.filter.is_some_and(|kind| (kind == "indexed") != is_array) => Vec::new(),
            Node::Warp(at) => self.warp_rows(at)?,
            node => {
                let items = self.items(&node, start..start.saturating_add(count))?;
                let rows = Vec::from_iter(items.into_iter().map(|item| self.row(item)));
                rows.into_iter().chain(self.advice_row(&node)).collect()
            }
        };
        if !is_array {
            rows = rows.into_iter().skip(start as usize).take(count as usize).collect();
        }
        Ok(json!({"variables": rows}))
    }

    /// Returns a row that says how to get variables, for the locals of a frame that has none.
    fn advice_row(&self, node: &Node) -> Option<Value> {
        let Node::Scope(Scope::Locals, at) = node else { return None };
        let is_bare = |frame: &Frame<'_>| Ok(!frame.has_debug_info() && !frame.site().is_python());
        self.inspect().ok()?.in_frame(*at, is_bare).ok()?.then(|| {
            json!({
                "name": "No variables",
                "value": "a release build has only arguments; Choose a Twin gives the rest",
                "presentationHint": {"kind": "virtual", "attributes": ["readOnly"]},
                "variablesReference": 0,
            })
        })
    }

    fn items(&self, node: &Node, page: Range<u64>) -> Result<Vec<ValueHandle>> {
        match node {
            Node::Scope(scope, at) => Ok(self.inspect()?.scope(*scope, *at)?),
            Node::Item(item) => Ok(item.children(&self.inspect()?, page)?),
            Node::Lanes(lanes) => Ok(super::warp::lane_items(lanes)),
            // The rows of the Warp scope are summaries, not variables.
            Node::Warp(_) => Ok(Vec::new()),
        }
    }

    pub(super) fn row(&mut self, item: ValueHandle) -> Value {
        let (Variable { name, type_name, reading, .. }, path) = (item.variable(), item.path());
        let is_fixed = path.is_none() || reading.value().is_none();
        let place = reading.location().map(|place| format!(" in {place}")).unwrap_or_default();
        let recomputed = if reading.is_recomputed() { ", recomputed on the CPU" } else { "" };
        let kind =
            format!("{type_name}{place}{recomputed}").trim_start_matches([' ', ',']).to_owned();
        let marks =
            [is_fixed.then_some("readOnly"), reading.is_recomputed().then_some("recomputed")];
        let attributes = Vec::from_iter(marks.into_iter().flatten());
        let mut row = json!({
            "name": name,
            "value": reading.labelled_unless_recomputed(),
            "type": Some(kind).filter(|kind| !kind.is_empty()),
            "evaluateName": path.map(|path| path.to_string()),
            "indexedVariables": item.length().map(|length| length.min(i32::MAX as u64)),
            "memoryReference": self.memory_reference(&item),
            "presentationHint": (!attributes.is_empty()).then(|| json!({"attributes": attributes})),
        });
        let reference = item.has_children().then(|| self.nodes.add(Node::Item(item.into())));
        row["variablesReference"] = reference.unwrap_or(0).into();
        row
    }

    /// Finds a child by the name that the client has for it, if an expression names that child.
    pub(super) fn child(
        &self,
        reference: i64,
        name: &str,
    ) -> Result<Option<(Viewpoint, ValuePath)>> {
        let node = self.nodes.get(reference)?;
        // The protocol identifies an element only by its label, such as `[9]`.
        let position = match (node, name.trim_matches(['[', ']']).parse::<i64>()) {
            (Node::Item(array), Ok(index)) => index.wrapping_sub(array.first_index()) as u64,
            _ => 0,
        };
        let siblings = self.items(node, position..position.saturating_add(1))?;
        let item = siblings.iter().find(|item| item.variable().name == name);
        Ok(item.and_then(|item| item.viewpoint().zip(item.path().cloned())))
    }

    pub(super) fn set_variable(&mut self, set: SetVariable) -> Result<Value> {
        let child = self.child(set.variables_reference, &set.name)?;
        let (at, path) = child.ok_or(Error::ReadOnly(set.name))?;
        let (new, place) = (Expression::parse(&set.value)?, path.expression()?);
        let item = ValueHandle::new(self.session_mut()?.control.assign(at, &place, &new)?, at);
        let answer = self.answer(item, "value");
        self.inbox.respond(Ok(answer));
        self.announce_new_values();
        Ok(Value::Null)
    }

    /// Returns a row as the body of a response, which has its own name for the value's field.
    pub(super) fn answer(&mut self, item: ValueHandle, value_field: &str) -> Value {
        let mut row = self.row(item);
        row["name"].take();
        row["evaluateName"].take();
        row[value_field] = row["value"].take();
        row
    }

    /// Has the client read all variables again, since several scopes and watches may show one
    /// value.
    pub(super) fn announce_new_values(&self) {
        if self.client_info.supports_invalidated_event {
            self.client.event("invalidated", json!({"areas": ["variables"]}));
        }
    }
}

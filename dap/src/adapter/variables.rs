//! Scopes, and the tree of variables below them.

use super::Adapter;
use super::stack::InFrame;
use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::ops::Range;
use warpdbg_debugger::Focus;
use warpdbg_debugger::inspect::Expression;
use warpdbg_debugger::inspect::{Scope, ValueHandle, Viewpoint};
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPlace {
    variables_reference: Option<i64>,
    name: String,
    frame_id: Option<i64>,
}

impl Adapter {
    pub(super) fn scopes(&mut self, frame: InFrame) -> Result<Value> {
        let at = *self.frames.get(frame.frame_id)?;
        self.follow_client(Some(frame.frame_id));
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

    pub(super) fn variables(&mut self, wanted: Variables) -> Result<Value> {
        let node = self.nodes.get(wanted.variables_reference)?.clone();
        let is_array = matches!(&node, Node::Item(item) if item.length().is_some());
        let start = wanted.start.unwrap_or(0);
        let count = wanted.count.filter(|&count| count > 0).unwrap_or(MAX_PAGE).min(MAX_PAGE);
        let mut rows = match node {
            _ if wanted.filter.is_some_and(|kind| (kind == "indexed") != is_array) => Vec::new(),
            Node::Warp(at) => self.warp_rows(at)?,
            node => {
                let items = self.items(&node, start..start.saturating_add(count))?;
                items.into_iter().map(|item| self.row(item)).collect()
            }
        };
        if !is_array {
            rows = rows.into_iter().skip(start as usize).take(count as usize).collect();
        }
        Ok(json!({"variables": rows}))
    }

    fn items(&self, node: &Node, page: Range<u64>) -> Result<Vec<ValueHandle>> {
        match node {
            Node::Scope(scope, at) => Ok(self.session()?.inspect().scope(*scope, *at)?),
            Node::Item(item) => Ok(item.children(&self.session()?.inspect(), page)?),
            Node::Lanes(lanes) => Ok(super::warp::lane_items(lanes)),
            // Its rows are summaries, not variables.
            Node::Warp(_) => Ok(Vec::new()),
        }
    }

    pub(super) fn row(&mut self, item: ValueHandle) -> Value {
        let (Variable { name, type_name, reading, .. }, path) = (item.variable(), item.path());
        let is_fixed = path.is_none() || reading.value.is_none();
        let kind = reading.location().map_or_else(
            || type_name.clone(),
            |place| format!("{type_name} in {place}").trim_start().to_owned(),
        );
        let mut row = json!({
            "name": name,
            "value": reading.labelled(),
            "type": Some(kind).filter(|kind| !kind.is_empty()),
            "evaluateName": path.map(|path| path.to_string()),
            "indexedVariables": item.length().map(|length| length.min(i32::MAX as u64)),
            "memoryReference": self.memory_reference(&item),
            "presentationHint": is_fixed.then(|| json!({"attributes": ["readOnly"]})),
        });
        let reference = item.has_children().then(|| self.nodes.add(Node::Item(item.into())));
        row["variablesReference"] = reference.unwrap_or(0).into();
        row
    }

    /// `None` unless it has an expression.
    fn child(&self, reference: i64, name: &str) -> Result<Option<ValueHandle>> {
        let node = self.nodes.get(reference)?;
        let index =
            if let Node::Item(item) = node { item.position_of(name).unwrap_or(0) } else { 0 };
        let siblings = self.items(node, index..index.saturating_add(1))?;
        let is_named = |item: &ValueHandle| item.variable().name == name;
        Ok(siblings.into_iter().find(is_named).filter(|item| item.path().is_some()))
    }

    pub(super) fn data_breakpoint_info(&self, wanted: DataPlace) -> Result<Value> {
        let place = match wanted.variables_reference.filter(|&own| own > 0) {
            Some(own) => self
                .child(own, &wanted.name)?
                .and_then(|item| Some((item.viewpoint()?, item.path()?.to_string()))),
            None => {
                let frame = wanted.frame_id.map(|id| self.frames.get(id).copied()).transpose()?;
                frame.or(self.session()?.inspect().viewpoint().ok()).map(|at| (at, wanted.name))
            }
        };
        Ok(match place.filter(|(at, _)| matches!(at.focus, Focus::Gpu(_))) {
            Some((at, place)) => json!({
                "dataId": format!("{}:{place}", at.frame),
                "description": place,
                "accessTypes": ["write", "read", "readWrite"],
                "canPersist": false,
            }),
            None => {
                json!({"dataId": null, "description": "only a kernel's variables and memory can be watched"})
            }
        })
    }

    pub(super) fn set_variable(&mut self, set: SetVariable) -> Result<Value> {
        let Some(item) = self.child(set.variables_reference, &set.name)? else {
            return Err(Error::ReadOnly(set.name));
        };
        let (new, (at, place)) = (Expression::parse(&set.value)?, item.place()?);
        let item = ValueHandle::new(self.session_mut()?.control.assign(at, &place, &new)?, at);
        let answer = self.answer(item, "value");
        self.inbox.respond(Ok(answer));
        self.announce_new_values();
        Ok(Value::Null)
    }

    /// A row as the body of a response, which has its own name for the value.
    pub(super) fn answer(&mut self, item: ValueHandle, value_field: &str) -> Value {
        let mut row = self.row(item);
        row["name"].take();
        row["evaluateName"].take();
        row[value_field] = row["value"].take();
        row
    }

    /// The same value may be shown in several scopes and watches.
    pub(super) fn announce_new_values(&self) {
        if self.peer.supports_invalidated_event {
            self.client.event("invalidated", json!({"areas": ["variables"]}));
        }
    }
}

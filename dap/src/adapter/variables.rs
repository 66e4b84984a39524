//! Scopes, and the tree of variables below them.

use super::Adapter;
use super::stack::InFrame;
use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ops::Range;
use warpdbg_debugger::inspect::Viewpoint;
use warpdbg_debugger::inspect::expression::Expression;
use warpdbg_debugger::report::{Lanes, Scalar, Variable};
use warpdbg_debugger::{Focus, Session};

/// The most elements in one answer. A client that pages asks for far fewer.
const MAX_PAGE: u64 = 10_000;

/// What a variables reference stands for.
#[derive(Clone)]
pub enum Node {
    Scope(Scope, Viewpoint),
    Warp(Viewpoint),
    Lanes(Lanes),
    Item(Box<Item>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Locals,
    Shared,
    Globals,
    Registers,
}

#[derive(Clone)]
pub struct Item {
    pub variable: Variable,
    /// Where its expression gives it again. `None` if that would give another value: one of
    /// another lane, or of a variable that hides this one.
    pub at: Option<Viewpoint>,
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

impl Item {
    fn is_pointer(&self) -> bool {
        let reading = &self.variable.reading;
        match self.at.map(|at| at.focus) {
            Some(Focus::Gpu(_)) => reading.points_to_data,
            Some(Focus::Host(_)) => matches!(reading.value, Some(Scalar::Address(1..))),
            None => false,
        }
    }

    /// The number of elements that can be asked for, if it is an array.
    fn length(&self) -> Option<u64> {
        let reading = &self.variable.reading;
        let can_slice = self.at.is_some_and(|at| matches!(at.focus, Focus::Gpu(_)));
        reading.length.map(|length| if can_slice { length } else { reading.children.len() as u64 })
    }

    fn has_children(&self) -> bool {
        let reading = &self.variable.reading;
        let is_aggregate = reading.state.has_value() && reading.value.is_none();
        self.length().map_or(is_aggregate || self.is_pointer(), |length| length > 0)
    }

    /// `page` counts elements; members come all at once.
    fn children(&self, session: &Session, page: Range<u64>) -> Result<Vec<Self>> {
        let Variable { expression, reading, .. } = &self.variable;
        let page = self.length().map(|length| page.start.min(length)..page.end.min(length));
        let known = match (self.at, &page) {
            (_, Some(page)) if page.is_empty() => return Ok(Vec::new()),
            (Some(at), _) if self.is_pointer() => {
                let target = session.evaluate_text(at, &format!("*({expression})"))?;
                let is_struct =
                    target.reading.length.is_none() && !target.reading.children.is_empty();
                return Ok(members(
                    if is_struct { target.reading.children } else { vec![target] },
                    self.at,
                ));
            }
            (Some(at @ Viewpoint { focus: Focus::Gpu(_), .. }), Some(page)) => {
                return Ok(members(elements(session, at, expression, page)?, self.at));
            }
            // Read again, since it may have been set, or cut short as part of a larger value.
            (Some(at), _) => session.evaluate_text(at, expression).ok().map(|again| again.reading),
            (None, _) => None,
        };
        let children = known.unwrap_or_else(|| reading.clone()).children.into_iter();
        let page = page.unwrap_or(0..MAX_PAGE);
        Ok(members(children.take(page.end as usize).skip(page.start as usize).collect(), self.at))
    }
}

fn elements(
    session: &Session,
    at: Viewpoint,
    array: &str,
    page: &Range<u64>,
) -> Result<Vec<Variable>> {
    let slice = session.evaluate_text(at, &format!("({array})[{}..{}]", page.start, page.end))?;
    // A slice in which nothing has a value comes without elements.
    let mut read = slice.reading.children.into_iter();
    let element = |index| {
        let expression = format!("({array})[{index}]");
        let variable = read.next().map_or_else(|| session.evaluate_text(at, &expression), Ok)?;
        Ok(Variable { name: format!("[{index}]"), expression, ..variable })
    };
    page.clone().map(element).collect()
}

/// A base class may have a member of the same name, and then the name is no way to either.
fn members(variables: Vec<Variable>, at: Option<Viewpoint>) -> Vec<Item> {
    let mut counts = HashMap::<String, usize>::new();
    variables.iter().for_each(|variable| *counts.entry(variable.name.clone()).or_default() += 1);
    let item =
        |variable: Variable| Item { at: at.filter(|_| counts[&variable.name] == 1), variable };
    variables.into_iter().map(item).collect()
}

/// Innermost first. Clients tell rows apart by name, so a hidden variable gets another.
fn in_scope(variables: Vec<Variable>, at: Viewpoint) -> impl Iterator<Item = Item> {
    let mut seen = HashMap::<String, usize>::new();
    variables.into_iter().map(move |mut variable| {
        let depth = *seen.entry(variable.name.clone()).and_modify(|count| *count += 1).or_default();
        if depth > 0 {
            variable.name += &format!(" (outer {depth})");
        }
        Item { variable, at: (depth == 0).then_some(at) }
    })
}

pub fn scope_items(session: &Session, scope: Scope, at: Viewpoint) -> Result<Vec<Item>> {
    if scope == Scope::Registers {
        return Ok(in_scope(session.registers(at)?, at).collect());
    }
    let mut variables = session.locals(at)?.variables;
    let locals = variables.len();
    if scope != Scope::Locals {
        variables.extend(session.globals(at)?);
    }
    let belongs = |(index, item): &(usize, Item)| {
        let place = item.variable.reading.place.as_deref().unwrap_or_default();
        match scope {
            Scope::Shared => place.starts_with("shared["),
            Scope::Globals => *index >= locals && !place.starts_with("shared["),
            _ => true,
        }
    };
    Ok(in_scope(variables, at).enumerate().filter(belongs).map(|(_, item)| item).collect())
}

impl Adapter {
    pub(super) fn scopes(&mut self, frame: InFrame) -> Result<Value> {
        let at = *self.frames.get(frame.frame_id)?;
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

    fn items(&self, node: &Node, page: Range<u64>) -> Result<Vec<Item>> {
        match node {
            Node::Scope(scope, at) => scope_items(self.session()?, *scope, *at),
            Node::Item(item) => item.children(self.session()?, page),
            Node::Lanes(lanes) => Ok(super::warp::lane_items(lanes)),
            // Its rows are summaries, not variables.
            Node::Warp(_) => Ok(Vec::new()),
        }
    }

    pub(super) fn row(&mut self, item: Item) -> Value {
        let Variable { name, type_name, reading, expression } = &item.variable;
        let is_fixed = item.at.is_none() || reading.value.is_none();
        let kind = reading.place.as_ref().map_or_else(
            || type_name.clone(),
            |place| format!("{type_name} in {place}").trim_start().to_owned(),
        );
        let mut row = json!({
            "name": name,
            "value": reading.labelled(),
            "type": Some(kind).filter(|kind| !kind.is_empty()),
            "evaluateName": item.at.map(|_| expression),
            "indexedVariables": item.length().map(|length| length.min(i32::MAX as u64)),
            "memoryReference": self.memory_reference(&item),
            "presentationHint": is_fixed.then(|| json!({"attributes": ["readOnly"]})),
        });
        let reference = item.has_children().then(|| self.nodes.add(Node::Item(item.into())));
        row["variablesReference"] = reference.unwrap_or(0).into();
        row
    }

    pub(super) fn set_variable(&mut self, set: SetVariable) -> Result<Value> {
        let index = set.name.trim_matches(['[', ']']).parse::<u64>().unwrap_or(0);
        let siblings =
            self.items(self.nodes.get(set.variables_reference)?, index..index.saturating_add(1))?;
        let item = siblings.into_iter().find(|item| item.variable.name == set.name);
        let Some(Item { variable, at: Some(at) }) = item else {
            return Err(Error::ReadOnly(set.name));
        };
        let (place, new) =
            (Expression::parse(&variable.expression)?, Expression::parse(&set.value)?);
        let variable = self.session_mut()?.assign(at, &place, &new)?;
        let answer = self.answer(Item { variable, at: Some(at) }, "value");
        self.inbox.respond(Ok(answer));
        self.announce_new_values();
        Ok(Value::Null)
    }

    /// A row as the body of a response, which has its own name for the value.
    pub(super) fn answer(&mut self, item: Item, value_field: &str) -> Value {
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

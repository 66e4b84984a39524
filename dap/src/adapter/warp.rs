//! The Warp scope: each local variable across the lanes.

use super::Adapter;
use super::variables::{Item, Node, Scope, scope_items};
use crate::error::Result;
use serde_json::{Value, json};
use warpdbg_debugger::Session;
use warpdbg_debugger::inspect::Viewpoint;
use warpdbg_debugger::inspect::expression::Expression;
use warpdbg_debugger::report::{LaneValue, Lanes, Variable};

const SUMMARY_LANES: usize = 8;

impl Adapter {
    pub(super) fn warp_rows(&mut self, at: Viewpoint) -> Result<Vec<Value>> {
        let session = self.session_mut()?;
        // Lanes are read at the engine's own viewpoint, which looking must not move for good.
        let before = session.viewpoint()?;
        let found = look_from(session, at).and_then(|()| all_lanes(session, at));
        look_from(session, before)?;
        let row = |lanes: Lanes| {
            json!({
                "name": lanes.expression,
                "value": summary(&lanes.lanes),
                "presentationHint": {"kind": "virtual", "attributes": ["readOnly"]},
                "variablesReference": self.nodes.add(Node::Lanes(lanes.clone())),
            })
        };
        Ok(found?.into_iter().map(row).collect())
    }
}

pub fn look_from(session: &mut Session, at: Viewpoint) -> Result<()> {
    if session.focus() != Some(at.focus) {
        session.set_focus(at.focus)?;
    }
    if session.frame() != at.frame {
        session.select_frame(at.frame)?;
    }
    Ok(())
}

fn all_lanes(session: &Session, at: Viewpoint) -> Result<Vec<Lanes>> {
    let locals = scope_items(session, Scope::Locals, at)?.into_iter();
    // A name that the compiler made up may be no expression.
    let names = locals
        .filter(|item| item.at.is_some())
        .filter_map(|item| Expression::parse(&item.variable.expression).ok());
    names.map(|name| Ok(session.lanes(&name)?)).collect()
}

fn summary(lanes: &[LaneValue]) -> String {
    match lanes {
        [first, rest @ ..] if rest.iter().all(|lane| lane.reading.looks_like(&first.reading)) => {
            format!("{} in every lane", first.reading.labelled())
        }
        _ => {
            let shown: Vec<_> =
                lanes.iter().take(SUMMARY_LANES).map(|l| l.reading.brief()).collect();
            format!("[{}{}]", shown.join(", "), if lanes.len() > shown.len() { ", …" } else { "" })
        }
    }
}

pub fn lane_items(lanes: &Lanes) -> Vec<Item> {
    let item = |lane: &LaneValue| {
        let mut name = format!("lane {} {}", lane.lane, lane.thread);
        if let Some(line) = lane.line.filter(|_| lane.diverged) {
            name += &format!(" on line {line}");
        }
        let (type_name, expression) = Default::default();
        let variable = Variable { name, type_name, reading: lane.reading.clone(), expression };
        Item { variable, at: None }
    };
    lanes.lanes.iter().map(item).collect()
}

//! The Warp scope: each local variable across the lanes.

use super::Adapter;
use super::variables::Node;
use crate::error::Result;
use serde_json::{Value, json};
use warpdbg_debugger::inspect::{Scope, ValueHandle, Viewpoint};
use warpdbg_debugger::report::{LaneValue, Lanes, Variable};

const SUMMARY_LANES: usize = 8;

impl Adapter {
    pub(super) fn warp_rows(&mut self, at: Viewpoint) -> Result<Vec<Value>> {
        let session = self.session()?;
        let mut found = Vec::new();
        for local in session.inspect().scope(Scope::Locals, at)? {
            found.extend(local.lanes(&session.inspect()).transpose()?);
        }
        let row = |lanes: Lanes| {
            json!({
                "name": lanes.expression,
                "value": summary(&lanes.lanes),
                "presentationHint": {"kind": "virtual", "attributes": ["readOnly"]},
                "variablesReference": self.nodes.add(Node::Lanes(lanes.clone())),
            })
        };
        Ok(found.into_iter().map(row).collect())
    }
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

pub fn lane_items(lanes: &Lanes) -> Vec<ValueHandle> {
    let item = |lane: &LaneValue| {
        let mut name = format!("lane {} {}", lane.lane, lane.thread);
        if let Some(line) = lane.line.filter(|_| lane.diverged) {
            name += &format!(" on line {line}");
        }
        let (type_name, expression) = Default::default();
        let variable = Variable { name, type_name, reading: lane.reading.clone(), expression };
        ValueHandle::detached(variable)
    };
    lanes.lanes.iter().map(item).collect()
}

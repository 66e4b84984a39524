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
        let (inspector, mut found) = (self.inspect()?, Vec::new());
        for local in inspector.scope(Scope::Locals, at)? {
            found.extend(local.lanes(&inspector).transpose()?);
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
        ValueHandle::detached(Variable::new(&name, "", lane.reading.clone()))
    };
    lanes.lanes.iter().map(item).collect()
}

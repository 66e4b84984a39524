//! Each local variable across the lanes: as the Warp scope, and for the warp view.

use super::Adapter;
use super::variables::Node;
use crate::error::Result;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use warpdbg_debugger::inspect::{Expression, Scope, ValueHandle, Viewpoint};
use warpdbg_debugger::report::{LaneValue, Lanes, Variable, WrongState};

const SUMMARY_LANES: usize = 8;

impl Adapter {
    fn locals_in_lanes(&self, at: Viewpoint) -> Result<Vec<Lanes>> {
        let (inspector, mut found) = (self.inspect()?, Vec::new());
        for local in inspector.scope(Scope::Locals, at)? {
            found.extend(local.lanes(&inspector).transpose()?);
        }
        Ok(found)
    }

    /// Returns the warp's lanes with their variables, its block's warps, and the resident blocks.
    pub(super) fn warp_view(&self, frame_id: Option<i64>) -> Result<Value> {
        let (inspector, at) = (self.inspect()?, self.viewpoint(frame_id)?);
        let focus = at.focus.gpu().ok_or(WrongState::NoGpuThread)?;
        let mut warps = inspector.warps()?;
        warps.retain(|warp| warp.first.grid == focus.grid);
        let blocks = BTreeSet::from_iter(warps.iter().map(|warp| warp.first.block_rank()));
        let warps_in_block = warps.iter().filter(|warp| warp.first.block == focus.block).map(|warp| {
            let line = inspector.site_at(warp.pc).and_then(|site| site.line);
            json!({"warp": warp.first.warp(), "line": line, "isDiverged": warp.active != warp.valid})
        });
        let lanes = inspector.lanes(at, &Expression::parse("threadIdx.x")?)?.lanes;
        let lane = |it: &LaneValue| json!({"lane": it.lane, "thread": it.thread, "line": it.line, "isDiverged": it.diverged, "hasExited": it.exited});
        let cell = |LaneValue { reading, outlier, .. }: &LaneValue| {
            let (text, details) =
                (reading.has_value().then(|| reading.brief()), reading.labelled());
            json!({"text": text, "details": details, "state": reading.state().word(), "isOutlier": outlier})
        };
        // What is the same in every lane says least.
        let mut variables = self.locals_in_lanes(at)?;
        variables.sort_by_key(|it| is_uniform(&it.lanes));
        let column = |it: &Lanes| json!({"name": it.expression, "cells": Vec::from_iter(it.lanes.iter().map(cell))});
        Ok(json!({
            "gridDim": focus.grid.blocks,
            "blockDim": focus.grid.threads,
            "block": focus.block_rank(),
            "warp": focus.warp(),
            "lane": focus.lane(),
            "residentBlocks": blocks,
            "warps": Vec::from_iter(warps_in_block),
            "lanes": Vec::from_iter(lanes.iter().map(lane)),
            "variables": Vec::from_iter(variables.iter().map(column)),
        }))
    }

    pub(super) fn warp_rows(&mut self, at: Viewpoint) -> Result<Vec<Value>> {
        let found = self.locals_in_lanes(at)?;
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

fn is_uniform(lanes: &[LaneValue]) -> bool {
    lanes.iter().all(|lane| lane.reading.looks_like(&lanes[0].reading))
}

fn summary(lanes: &[LaneValue]) -> String {
    match lanes {
        [first, ..] if is_uniform(lanes) => {
            format!("{} in every lane", first.reading.labelled_unless_recomputed())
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

//! Reports the hits that guards have left in the trace buffer. They are judged as any others are.

use super::BreakRequest;
use super::judge::{Hit, Judge};
use crate::Session;
use crate::coordinates::{Dim3, Grid};
use crate::inspect::Thread;
use crate::target::sample::{Input, Sample};
use crate::target::{Halt, Image, Lane, Warp};
use std::sync::Arc;
use warpdbg_dwarf::Pc;
use warpdbg_guard::Record;

/// So many records are judged before their hits are reported.
const BATCH: usize = 16;

/// What one guard's records mean. It outlasts its breakpoint, since a warp may be in mid-record.
pub(super) struct Recorder {
    pub breakpoint: u32,
    pub request: BreakRequest,
    pub image: Arc<Image>,
    pub site: Pc,
    pub inputs: Vec<Input>,
}

impl Recorder {
    fn hits(&self, session: &Session, records: &[Record]) -> Vec<Hit> {
        let (judge, mut hits) = (Judge::new(session, &self.request), Vec::new());
        for record in records {
            let (blocks, threads) = (Dim3(record.grid_size), Dim3(record.block_size));
            let grid = Grid { device: 0, id: 0, blocks, threads };
            let first = grid.thread(Dim3(record.block), Dim3(record.thread)).with_lane(0);
            let (valid, active) = (record.lanes, record.lanes);
            let warp = Warp { first, valid, active, pc: self.site, halted: true };
            let hit = |lane: Lane| {
                let read = |input| {
                    let row = self.inputs.iter().position(|own| *own == input)?;
                    Some(record.words.get(row)?[lane.thread.lane() as usize])
                };
                let sample = Sample { image: &self.image, read: &read };
                let mut thread = Thread::new(&sample, lane);
                thread.argument_names = Some(&session.caches.argument_names);
                judge.thread(&thread)
            };
            let lanes =
                warp.active_lanes().filter(|own| self.request.selection.contains(own.thread));
            hits.extend(lanes.filter_map(hit));
        }
        hits
    }
}

impl Session {
    /// It comes before the halt's own hits, which are later.
    pub(super) fn report_buffered_hits(&mut self, halt: &Halt) {
        let records = self.backend.gdb().map(|gdb| gdb.take_records(halt)).unwrap_or_default();
        for records in records.chunk_by(|a, b| a.tag == b.tag).flat_map(|own| own.chunks(BATCH)) {
            let Some(recorder) = self.breakpoints.recorders.get(usize::from(records[0].tag)) else {
                continue;
            };
            let number = recorder.breakpoint;
            if self.breakpoints.get(number).is_ok_and(|own| own.enabled) {
                let hits = recorder.hits(self, records);
                if let Ok(breakpoint) = self.breakpoints.get_mut(number) {
                    breakpoint.act_on(hits, &self.reporter);
                }
            }
        }
    }
}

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
    /// It comes before the halt's own hits, which are later. `None` is for a motion that has failed.
    pub(super) fn report_buffered_hits(&mut self, halt: Option<&Halt>) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::expression::{Expression, inputs_of};
    use crate::target::Machine;
    use crate::{Options, Target};
    use warpdbg_dwarf::{Register, Space};

    /// Stands in for the guard of a trace in the second warp of block 2, in a dump of `net.cu`.
    fn record(session: &Session, values: &str) -> Option<(Recorder, Record)> {
        let machine: &dyn Machine = session.machine().unwrap();
        let warp = machine.warps(Some(Dim3([2, 0, 0]))).unwrap()[1];
        let (image, site) = (machine.image_at(warp.pc).unwrap(), warp.pc);
        let action = crate::control::Action::Trace(Expression::parse_list(values).unwrap());
        let request =
            BreakRequest { action, ..BreakRequest::at(crate::control::Location::Address(site)) };
        let inputs = inputs_of(request.traced().iter(), &image, site, None)?;
        let word = |input, lane| {
            let id = warp.first.with_lane(lane as u32);
            let register = |own| machine.state(id).unwrap().registers.get(own).unwrap();
            match input {
                Input::Register(own) => Some(register(own)),
                Input::Word(space, at) => {
                    let base =
                        if space == Space::Local { register(Register::STACK_POINTER) } else { 0 };
                    let bytes = machine.memory(id, space, (base + at).into(), 4).unwrap();
                    Some(u32::from_le_bytes(bytes.try_into().unwrap()))
                }
                Input::Other => None,
            }
        };
        let row = |input: &Input| {
            (0..32).map(|lane| word(*input, lane)).collect::<Option<Vec<_>>>()?.try_into().ok()
        };
        let mut record = Record::default();
        (record.lanes, record.words) = (1 << 5, inputs.iter().map(row).collect::<Option<_>>()?);
        (record.block, record.thread, record.block_size, record.grid_size) =
            ([2, 0, 0], [40, 0, 0], [64, 1, 1], [4, 1, 1]);
        Some((Recorder { breakpoint: 1, request, image, site, inputs }, record))
    }

    fn open(name: &str) -> Session {
        let path =
            format!("{}/../tests/fixtures/{name}.line31.nvcudmp.gz", env!("CARGO_MANIFEST_DIR"));
        Session::open(
            Target::Dump(path.into()),
            Options::default(),
            Arc::new(drop),
            Default::default(),
        )
        .unwrap()
    }

    #[test]
    fn a_record_gives_the_kernels_values_and_none_for_the_dead() {
        for session in ["net_G", "net_spill"].map(open) {
            let (recorder, record) =
                record(&session, "me, early + 1, wide, hist, tile[3], late, threadIdx.x").unwrap();
            let [hit] = &recorder.hits(&session, &[record])[..] else { panic!("not one hit") };
            let leaves = hit.values.iter().flat_map(|own| own.leaves());
            let values = Vec::from_iter(
                leaves.map(|own| own.reading.value.as_ref().and_then(|own| own.as_f64())),
            );
            let me = 2.0 * 64.0 + 37.0;
            let known = [
                me,
                3.0 * me + 1001.0,
                me / 2.0,
                me,
                me + 1.0,
                me + 2.0,
                me + 3.0,
                3.0 * 131.0 + 1007.0,
            ];
            assert_eq!(values, [&known.map(Some)[..], &[None, Some(37.0)]].concat());
            assert_eq!(hit.values[5].reading.state, crate::report::State::Dead);
        }
    }

    #[test]
    fn what_differs_from_thread_to_thread_is_not_recorded() {
        let session = open("net_G");
        for value in ["hist[me & 1]", "hist[me == 5]", "np->nodes", "&hist", "hist[0]@9", "nobody"]
        {
            assert!(record(&session, value).is_none(), "{value}");
        }
    }
}

//! Reports the hits that guards have left in the trace buffer. They are evaluated as any others
//! are.

use crate::conditions::{ConditionEvaluator, Hit};
use crate::{BreakRequest, Controller};
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, Pc};
use warpdbg_guard::Record;
use warpdbg_inspect::{Inspector, PlainNumber, Thread};
use warpdbg_report::Reading;
use warpdbg_target::{Focus, Halt, Image, Input, Lane, Sample, Warp};

/// What one guard's records mean. A recorder outlasts its breakpoint, since a warp may be in
/// mid-record.
pub(crate) struct Recorder {
    pub breakpoint: u32,
    pub request: BreakRequest,
    pub image: Arc<Image>,
    pub site: Pc,
    pub inputs: Vec<Input>,
}

impl Recorder {
    fn evaluate(&self, inspector: Inspector<'_>, records: &[Record], mut act: impl FnMut(Hit)) {
        let evaluator = ConditionEvaluator::new(inspector, &self.request);
        // Millions of hits come only without a condition, and are then quicker to copy than to
        // evaluate.
        let plain = self
            .request
            .traced()
            .iter()
            .map(|traced| PlainNumber::of(traced, &self.image, self.site));
        let numbers: Option<Vec<_>> =
            plain.collect::<Option<_>>().filter(|_| self.request.condition.is_none());
        let mut model: Option<Hit> = None;
        for record in records {
            let (blocks, threads) = (Dim3(record.grid_size), Dim3(record.block_size));
            let grid = Grid { device: 0, id: 0, blocks, threads };
            let first = grid.thread(Dim3(record.block), Dim3(record.thread)).with_lane(0);
            let (valid, active) = (record.lanes, record.lanes);
            let warp = Warp { first, valid, active, pc: self.site, halted: true };
            let hit = |lane: Lane| {
                let read = |input| {
                    let row = self.inputs.iter().position(|known| *known == input)?;
                    Some(record.words.get(row)?[lane.thread.lane() as usize])
                };
                if let Some((model, numbers)) = model.as_ref().zip(numbers.as_ref()) {
                    let mut copy = Hit { focus: Focus::Gpu(lane.thread), ..model.clone() };
                    for (variable, number) in copy.values.iter_mut().zip(numbers) {
                        if let Reading::Available(contents) = &mut variable.reading {
                            contents.value = number.read(read);
                        }
                    }
                    return Some(copy);
                }
                let sample = Sample { image: &self.image, read: &read };
                let mut thread = Thread::new(&sample, lane);
                thread.argument_names = Some(&inspector.caches.argument_names);
                let hit = evaluator.thread(&thread)?;
                if numbers.is_some()
                    && hit.values.iter().all(|variable| variable.reading.value().is_some())
                {
                    model = Some(hit.clone());
                }
                Some(hit)
            };
            let lanes =
                warp.active_lanes().filter(|lane| self.request.selection.contains(lane.thread));
            lanes.filter_map(hit).for_each(&mut act);
        }
    }
}

impl Controller {
    /// Reports the hits in the trace buffer, which are older than the halt's own. `halt` is `None`
    /// after a resumption that has failed.
    pub(crate) fn report_buffered_hits(&mut self, halt: Option<&Halt>) {
        let Some(guards) = self.target().guards() else { return };
        let records = guards.take_records(halt);
        // Inspection borrows all of the controller, but needs no breakpoint.
        let mut breakpoints = std::mem::take(&mut self.breakpoints);
        for records in records.chunk_by(|a, b| a.tag == b.tag) {
            if let Some(recorder) = self.inferior.sites.recorders.get(usize::from(records[0].tag))
                && let Ok(breakpoint) = breakpoints.get_mut(recorder.breakpoint)
                && breakpoint.enabled
            {
                recorder.evaluate(self.inspect(), records, |hit| {
                    drop(breakpoint.act_on(vec![hit], &self.context))
                });
            }
        }
        self.breakpoints = breakpoints;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HitAction, Observer};
    use warpdbg_cuda::{Register, Space};
    use warpdbg_inspect::{Expression, inputs_of};
    use warpdbg_target::{Context, Debuggee, Location, Machine};

    /// Stands in for the guard of a trace in the second warp of block 2, in a dump of `net.cu`.
    fn record(controller: &Controller, values: &str) -> Option<(Recorder, Record)> {
        let machine: &dyn Machine = controller.inspect().machine().unwrap();
        let warp = machine.warps(Some(Dim3([2, 0, 0]))).unwrap()[1];
        let (image, site) = (machine.image_at(warp.pc).unwrap(), warp.pc);
        let action = HitAction::Trace(Expression::parse_list(values).unwrap());
        let request = BreakRequest { action, ..BreakRequest::at(Location::Address(site)) };
        let inputs = inputs_of(request.traced().iter(), &image, site, None)?;
        let word = |input, lane| {
            let id = warp.first.with_lane(lane as u32);
            let register = |name| machine.state(id).unwrap().registers.get(name).unwrap();
            match input {
                Input::Register(name) => Some(register(name)),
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

    fn open(name: &str) -> Controller {
        let path =
            format!("{}/../../tests/fixtures/{name}.line31.nvcudmp.gz", env!("CARGO_MANIFEST_DIR"));
        struct NoDiagnosis;
        impl Observer for NoDiagnosis {}
        let context = Context::new(Default::default(), Arc::new(drop), Default::default());
        Controller::open(Debuggee::Dump(path.into()), context, std::rc::Rc::new(NoDiagnosis))
            .unwrap()
    }

    #[test]
    fn a_record_gives_the_kernels_values_and_none_for_the_dead() {
        for controller in ["net_G", "net_spill"].map(open) {
            let (recorder, record) =
                record(&controller, "me, early + 1, wide, hist, tile[3], late, threadIdx.x")
                    .unwrap();
            let mut hits = Vec::new();
            recorder.evaluate(controller.inspect(), &[record], |hit| hits.push(hit));
            let [hit] = &hits[..] else { panic!("not one hit") };
            let leaves = hit.values.iter().flat_map(|variable| variable.leaves());
            let values = Vec::from_iter(leaves.map(|leaf| leaf.reading.as_f64()));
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
            assert_eq!(hit.values[5].reading.state(), warpdbg_report::State::Dead);
        }
    }

    #[test]
    fn a_copied_hit_is_as_a_judged_one() {
        for (controller, values) in ["net_G", "net_spill"]
            .map(open)
            .iter()
            .flat_map(|controller| [(controller, "me, wide, mid"), (controller, "me, late")])
        {
            let (recorder, mut record) = record(controller, values).unwrap();
            let mut hits = |lanes| {
                let mut all = Vec::new();
                record.lanes = lanes;
                recorder.evaluate(controller.inspect(), &[record.clone()], |hit| {
                    all.push((hit.focus, hit.site, hit.values))
                });
                all
            };
            let together = hits(!0);
            assert_eq!(together, Vec::from_iter((0..32).flat_map(|lane| hits(1 << lane))));
            assert_eq!(together[31].2[0].reading.value().unwrap().as_integer(), Some(2 * 64 + 63));
        }
    }

    #[test]
    fn what_differs_from_thread_to_thread_is_not_recorded() {
        let controller = open("net_G");
        for value in ["hist[me & 1]", "hist[me == 5]", "np->nodes", "&hist", "hist[0]@9", "nobody"]
        {
            assert!(record(&controller, value).is_none(), "{value}");
        }
    }
}

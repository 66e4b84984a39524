//! Finds the moment in a rerun at which a thread stands on the GPU.

use super::Rerunner;
use std::collections::HashMap;
use warpdbg_cuda::Pc;
use warpdbg_cuda::Space::{Generic, Global, Shared};
use warpdbg_inspect::{Frame, Thread};
use warpdbg_interp::Time;
use warpdbg_report::{Refusal, Result, Scalar, is_users};
use warpdbg_target::{Code, Interpreter, Location};

/// A thread that comes to one place more often is not followed further.
const MAX_VISITS: usize = 20_000;

/// The moment of a rerun that matches the GPU, or why none can be told.
pub(super) type Visit = std::result::Result<Time, String>;

/// The user's own frames, innermost first, each with the whole numbers that are certain in it.
/// Floats may differ in their last bits, and stack addresses altogether.
struct Fingerprint(Vec<(Option<u32>, HashMap<String, i128>)>);

impl Fingerprint {
    fn of(thread: &Thread<'_>, has_values: bool) -> Self {
        let numbers = |frame: &Frame<'_>| {
            let mut all = if has_values { frame.locals() } else { Vec::new() };
            // An inner variable comes before one that it hides.
            all.reverse();
            // Other threads may write what is in memory.
            all.retain(|local| !matches!(local.reading.space(), Some(Shared | Global | Generic)));
            let whole = all.into_iter().filter_map(|it| match it.reading.certain_value()? {
                Scalar::Single(_) | Scalar::Double(_) | Scalar::Address(_) => None,
                value => Some((it.name.clone(), value.as_integer()?)),
            });
            whole.collect()
        };
        let frames = thread.frames().filter(|frame| is_users(&frame.site()));
        Self(frames.map(|frame| (frame.site().line, numbers(&frame))).collect())
    }

    fn has_lines_of(&self, other: &Self) -> bool {
        self.0.iter().map(|frame| frame.0).eq(other.0.iter().map(|frame| frame.0))
    }

    fn has_values_of(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|((_, values), (_, others))| {
            values.iter().all(|(name, value)| others.get(name).is_none_or(|other| other == value))
        })
    }
}

impl Rerunner<'_> {
    /// Returns the addresses in the rerun's code that match the place of the thread on the GPU.
    fn places(&self, cpu: &dyn Interpreter, on_gpu: &Thread<'_>) -> Option<Vec<Pc>> {
        let Code { function, offset, .. } = on_gpu.call(0)?.code.as_ref()?;
        if function.has_variables() && self.twin.is_none() {
            let line = function.ptx_line(*offset)?;
            let lifted = self.original.image.module.functions_named(&function.symbol).pop()?;
            let (start, _) =
                lifted.code.iter().find(|(at, _)| lifted.ptx_line(*at) >= Some(line))?;
            return Some(vec![lifted.pc(start)]);
        }
        let site = on_gpu.frames().map(|frame| frame.site()).find(is_users)?;
        Some(cpu.addresses(&Location::Line { file: site.file?, line: site.line? }))
    }

    /// Finds the one moment at which the rerun's thread has the GPU's lines and values. It is
    /// refused if the thread comes to those lines, but always with other values.
    pub(super) fn same_visit(
        &self,
        cpu: &dyn Interpreter,
        on_gpu: &Thread<'_>,
        is_first: bool,
    ) -> Result<Visit> {
        let has_values = on_gpu.frames().any(|frame| frame.has_debug_info());
        let (id, mut wanted) = (on_gpu.lane.thread, Fingerprint::of(on_gpu, has_values));
        // Triton's own code does not always tell where a function was inlined.
        let is_triton = cpu.shown().launch().layout().is_triton_twin();
        let depth = if is_triton { 1 } else { usize::MAX };
        wanted.0.truncate(depth);
        let (places, read_page) = (self.places(cpu, on_gpu).unwrap_or_default(), self.read_page());
        let (mut visits, mut alike) = (0, Vec::new());
        while visits < MAX_VISITS && cpu.reach(id, &places, &read_page) {
            let Some(lane) = cpu.lane(id)? else { break };
            let mut here = Fingerprint::of(&Thread::new(cpu, lane), has_values);
            here.0.truncate(depth);
            if here.has_lines_of(&wanted) {
                visits += 1;
                alike.extend(here.has_values_of(&wanted).then(|| cpu.shown().time()));
            }
        }
        self.inspector.context.interrupt.check()?;
        let is_whole = visits < MAX_VISITS && cpu.shown().fault().is_none();
        Ok(match alike[..] {
            [time] if is_whole => Ok(time),
            [first, ..] if is_triton && is_first => Ok(first),
            [] if is_whole && visits > 0 => Err(Refusal::OtherValues)?,
            [] | [_] if !is_whole => Err("it cannot be followed to its end".to_owned()),
            [] => Err("it does not come to the GPU's line".to_owned()),
            _ => Err(format!(
                "it comes to the GPU's line {} times, and which one the GPU is at cannot be told",
                alike.len()
            )),
        })
    }
}

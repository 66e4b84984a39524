//! Finds the moment in a rerun at which a thread stands on the GPU.

use super::Rerunner;
use std::collections::HashMap;
use warpdbg_cuda::Pc;
use warpdbg_inspect::{Frame, Thread};
use warpdbg_interp::Time;
use warpdbg_report::{Refusal, Result, Scalar, is_users};
use warpdbg_target::{Interpreter, KernelCode, Location};

/// A thread that comes to one place more often is not followed further.
const MAX_VISITS: usize = 20_000;

/// The user's own frames, innermost first, each with the whole numbers that are certain in it.
/// Floats may differ in their last bits, and stack addresses altogether.
struct Fingerprint(Vec<(Option<u32>, HashMap<String, i128>)>);

impl Fingerprint {
    fn of(thread: &Thread<'_>, has_values: bool) -> Self {
        let numbers = |frame: &Frame<'_>| {
            let mut all = if has_values { frame.locals() } else { Vec::new() };
            // An inner variable comes before one that it hides.
            all.reverse();
            let whole =
                all.into_iter().filter_map(|local| match local.reading.certain_value()? {
                    Scalar::Single(_) | Scalar::Double(_) | Scalar::Address(_) => None,
                    // Other threads may write what is in memory.
                    _ if local
                        .reading
                        .location()
                        .is_some_and(|at| at.starts_with("shared") || at.starts_with("g")) =>
                    {
                        None
                    }
                    value => Some((local.name.clone(), value.as_integer()?)),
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
    fn places(
        &self,
        cpu: &dyn Interpreter,
        code: &KernelCode,
        on_gpu: &Thread<'_>,
    ) -> Option<Vec<Pc>> {
        let call = on_gpu.call(0)?.code.as_ref()?;
        if call.function.has_variables()
            && code.kernel.start == self.original.kernel.start
            && self.twin.is_none()
        {
            let (line, function) = (
                call.function.ptx_line(call.offset)?,
                code.image.module.functions_named(&call.function.symbol).pop()?,
            );
            let mut offsets = function.code.iter().map(|(offset, _)| offset);
            return Some(vec![
                function.pc(offsets.find(|&at| function.ptx_line(at) >= Some(line))?),
            ]);
        }
        let site = on_gpu.frames().map(|frame| frame.site()).find(is_users)?;
        Some(cpu.addresses(&Location::Line { file: site.file?, line: site.line? }))
    }

    /// Returns the one moment at which the rerun's thread has the GPU's lines and values. The inner
    /// error says why that cannot be told, and the outer one that the two disagree.
    pub(super) fn same_visit(
        &self,
        cpu: &dyn Interpreter,
        code: &KernelCode,
        on_gpu: &Thread<'_>,
    ) -> Result<std::result::Result<Time, String>> {
        let has_values = on_gpu.frames().any(|frame| frame.has_debug_info());
        let (id, wanted) = (on_gpu.lane.thread, Fingerprint::of(on_gpu, has_values));
        let (places, read_page) =
            (self.places(cpu, code, on_gpu).unwrap_or_default(), self.read_page());
        let (mut visits, mut alike) = (0, Vec::new());
        while visits < MAX_VISITS && cpu.reach(id, &places, &read_page) {
            let Some(lane) = cpu.lane(id)? else { break };
            let here = Fingerprint::of(&Thread::new(cpu, lane), has_values);
            visits += usize::from(here.has_lines_of(&wanted));
            alike.extend(
                (here.has_lines_of(&wanted) && here.has_values_of(&wanted))
                    .then(|| cpu.shown().time()),
            );
        }
        self.inspector.context.interrupt.check()?;
        let is_whole = visits < MAX_VISITS && cpu.shown().fault().is_none();
        Ok(match alike[..] {
            [time] if is_whole => Ok(time),
            [] if is_whole && visits > 0 => {
                return Err(Refusal::OtherValues.into());
            }
            [] | [_] if !is_whole => Err("it cannot be followed to its end".to_owned()),
            [] => Err("it does not come to the GPU's line".to_owned()),
            _ => Err(format!(
                "it comes to the GPU's line {} times, and which one the GPU is at cannot be told",
                alike.len()
            )),
        })
    }
}

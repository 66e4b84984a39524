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
            let whole = all.into_iter().filter_map(|own| match own.reading.certain_value()? {
                Scalar::Single(_) | Scalar::Double(_) | Scalar::Address(_) => None,
                // Other threads may write what is in memory.
                _ if own
                    .reading
                    .location()
                    .is_some_and(|at| at.starts_with("shared") || at.starts_with("g")) =>
                {
                    None
                }
                value => Some((own.name.clone(), value.as_integer()?)),
            });
            whole.collect()
        };
        let own = thread.frames().filter(|frame| is_users(&frame.site()));
        Self(own.map(|frame| (frame.site().line, numbers(&frame))).collect())
    }

    fn has_lines_of(&self, other: &Self) -> bool {
        self.0.iter().map(|own| own.0).eq(other.0.iter().map(|own| own.0))
    }

    fn has_values_of(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|((_, ours), (_, theirs))| {
            ours.iter().all(|(name, value)| theirs.get(name).is_none_or(|other| other == value))
        })
    }
}

impl Rerunner<'_> {
    /// Where the code has the place at which the thread stands.
    fn places(
        &self,
        cpu: &dyn Interpreter,
        code: &KernelCode,
        on_gpu: &Thread<'_>,
    ) -> Option<Vec<Pc>> {
        let own = on_gpu.call(0)?.code.as_ref()?;
        if own.function.has_variables()
            && code.kernel.start == self.original.kernel.start
            && self.twin.is_none()
        {
            let (line, function) = (
                own.function.ptx_line(own.offset)?,
                code.image.module.functions_named(&own.function.symbol).pop()?,
            );
            let mut offsets = function.code.iter().map(|(offset, _)| offset);
            return Some(vec![
                function.pc(offsets.find(|&at| function.ptx_line(at) >= Some(line))?),
            ]);
        }
        let site = on_gpu.frames().map(|frame| frame.site()).find(is_users)?;
        Some(cpu.addresses(&Location::Line { file: site.file?, line: site.line? }))
    }

    /// The inner error says why it cannot be told. The outer one is a disagreement.
    pub(super) fn same_visit(
        &self,
        cpu: &dyn Interpreter,
        code: &KernelCode,
        on_gpu: &Thread<'_>,
    ) -> Result<std::result::Result<Time, String>> {
        let has_values = on_gpu.frames().any(|frame| frame.has_debug_info());
        let (id, theirs) = (on_gpu.lane.thread, Fingerprint::of(on_gpu, has_values));
        let (places, read_page) =
            (self.places(cpu, code, on_gpu).unwrap_or_default(), self.read_page());
        let (mut visits, mut alike) = (0, Vec::new());
        while visits < MAX_VISITS && cpu.reach(id, &places, &read_page) {
            let Some(lane) = cpu.lane(id)? else { break };
            let ours = Fingerprint::of(&Thread::new(cpu, lane), has_values);
            visits += usize::from(ours.has_lines_of(&theirs));
            alike.extend(
                (ours.has_lines_of(&theirs) && ours.has_values_of(&theirs))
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

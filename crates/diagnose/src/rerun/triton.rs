//! The twin of a Triton kernel, which keeps the source's variables as whole tiles.
//!
//! It has a barrier after each statement, and Triton may give its elements to other threads. So it is
//! for looking at values, and checks are always made on the kernel's own code.

use super::entry::Prepared;
use super::twin::{Twin, first_difference};
use super::{LaunchSetup, rerun_deadline, site_at};
use crate::Diagnoser;
use std::mem::Discriminant;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{ThreadId, TritonTwin};
use warpdbg_interp::check::{Check, Occurrence, Problem};
use warpdbg_interp::{DeviceMemory, LaunchOptions, Rerun, State, Time};
use warpdbg_ptx::Placement;
use warpdbg_report::{Refusal, Result};
use warpdbg_target::{BlockRun, BlockRunner, Context, GpuLaunch, Interpreter, KernelCode};

/// Returns the PTX of a launch's twin, or `None` if its kernel is not Triton's.
pub(super) fn twin_ptx(context: &Context, launch: &GpuLaunch) -> Result<Option<String>> {
    match launch.description.as_ref().and_then(|it| it.twin.as_ref()) {
        None => Ok(None),
        Some(TritonTwin::Ptx(ptx)) => Ok(Some(ptx.clone())),
        Some(TritonTwin::Missing(why)) => Err(Refusal::NoTritonTwin(why.clone()).into()),
        Some(TritonTwin::Key(key)) => {
            context.progress("compiling the kernel's twin with Triton");
            warpdbg_target::compile_twin(key).map(Some)
        }
    }
}

/// Makes a launch hold the PTX of any twin, so that it needs neither the cache nor Triton again.
pub(super) fn embed_twin(context: &Context, launch: &mut GpuLaunch) {
    let twin = match twin_ptx(context, launch) {
        Ok(ptx) => ptx.map(TritonTwin::Ptx),
        Err(error) => match Refusal::from(error) {
            Refusal::NoTritonTwin(why) => Some(TritonTwin::Missing(why)),
            other => Some(TritonTwin::Missing(other.to_string())),
        },
    };
    launch.description.iter_mut().for_each(|it| Arc::make_mut(it).twin.clone_from(&twin));
}

impl Twin {
    /// Repeats a block in the twin of a Triton kernel. It is refused unless it stores the same.
    pub fn of_triton(
        context: &Context,
        runner: BlockRunner,
        run: &BlockRun,
    ) -> Result<Option<Self>> {
        let Some(ptx) = twin_ptx(context, runner.launch)? else { return Ok(None) };
        let found = runner.launch.find_in(ptx.as_bytes(), &Placement::default(), &context.sources);
        let code = KernelCode::tracking(found.map_err(Refusal::by_interpreter)?);
        let interrupted = &rerun_deadline(context);
        let again = BlockRunner { code: &code, interrupted, ..runner }.run(run.rerun.clone())?;
        match first_difference(run, &again) {
            Some(address) => {
                Err(Refusal::TwinStoresDiffer { address, notes: String::new() }.into())
            }
            None => Ok(Some(Self { code, run: again, warnings: Vec::new() })),
        }
    }
}

/// Returns the twin of a launch on the CPU, and its beginning on the same memory. The twin is held
/// against the kernel in one block.
pub(super) fn twin_of_launch(
    context: &Context,
    setup: &LaunchSetup,
    start: &State,
    block: u64,
) -> Result<Option<(KernelCode, State)>> {
    let is_twin = start.launch().layout().is_triton_twin();
    if is_twin || start.launch().description().is_none_or(|it| it.twin.is_none()) {
        return Ok(None);
    }
    let (launch, buffers) = (GpuLaunch::of_state(start, setup.grid)?, start.memory().buffers());
    let read_page = &|address: u64, size: usize| {
        let mut page = None;
        for buffer in buffers {
            let (first, end) = (buffer.address, buffer.address + buffer.size);
            let part = first.max(address)..end.min(address.checked_add(size as u64)?);
            if !part.is_empty() {
                let bytes = start.memory().read(part.start, (part.end - part.start) as usize)?;
                let page = page.get_or_insert_with(|| vec![0; size]);
                page[(part.start - address) as usize..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        page
    };
    let interrupted = &rerun_deadline(context);
    let runner = BlockRunner { launch: &launch, code: &setup.code, read_page, interrupted };
    let memory = DeviceMemory { is_complete: true, ..DeviceMemory::default() };
    let own_rerun = start.launch().rerun().cloned();
    let run =
        runner.run(own_rerun.clone().unwrap_or(Rerun { block, memory, ..Rerun::default() }))?;
    let Some(Twin { code, .. }) = Twin::of_triton(context, runner, &run)? else { return Ok(None) };
    let globals = buffers.iter().filter(|it| it.is_given() && own_rerun.is_none());
    let options = LaunchOptions {
        buffers: globals.clone().map(|it| (it.name.to_string(), it.address, it.bytes())).collect(),
        pools: globals.filter(|it| it.is_pool()).map(|it| it.address).collect(),
        rerun: own_rerun,
        ..LaunchOptions::default()
    };
    let start = launch.begin(&code, options)?;
    Ok(Some((code, start)))
}

/// Finds a finding again in the twin of its kernel, as the same problem on the same line of its block.
pub(crate) fn finding_in_twin(
    context: &Context,
    (setup, start): (&LaunchSetup, &State),
    problem: Discriminant<Problem>,
    party: &Occurrence,
) -> Result<Option<(LaunchSetup, State, Occurrence)>> {
    let block = party.thread.block;
    let Some((code, start)) = twin_of_launch(context, setup, start, block)? else {
        return Ok(None);
    };
    let mut check = Check::new(&start, Vec::new(), Box::new(|_| None));
    check.run_blocks((start.clone(), &[block]), (None, Time::MAX), &rerun_deadline(context));
    let line = |code, party: &Occurrence| {
        let mut sites = party.stack.iter().map(|address| site_at(code, *address));
        sites.next().map(|site| (site.file, site.line))
    };
    let findings = check.result(<[u64]>::to_vec).findings.into_iter();
    let alike = findings.filter(|it| std::mem::discriminant(&it.problem) == problem);
    let same = alike.map(|it| it.primary).filter(|it| line(&code, it) == line(&setup.code, party));
    let first = same.min_by_key(|it| it.time);
    Ok(first.map(|party| (LaunchSetup { code, ..setup.clone() }, start, party)))
}

impl Diagnoser<'_> {
    /// Returns the twin of the Triton kernel in which the GPU has stopped, at the same moment, with
    /// the thread to look through. The session stays on the GPU.
    pub fn triton_twin(&mut self) -> Result<Option<(Rc<dyn Interpreter>, ThreadId)>> {
        let focus = self.inspect().gpu_focus().ok().filter(|_| self.cpu().is_none());
        let description = focus.and_then(|id| self.inspect().thread(id).ok()?.launch_description());
        let Some(focus) = focus.filter(|_| description.is_some_and(|it| it.twin.is_some())) else {
            return Ok(None);
        };
        let known = self.state.reruns.borrow().twin_at_stop.clone().filter(|(of, _)| *of == focus);
        let prepared = match known {
            Some((_, prepared)) => prepared,
            None => Prepared { memory: None, ..self.prepare_rerun(focus, focus)? },
        };
        self.state.reruns.borrow_mut().twin_at_stop = Some((focus, prepared.clone()));
        let Prepared { cpu, thread, warnings, lost_place, .. } = prepared;
        warnings.into_iter().for_each(|text| self.controller.context().warn(text));
        let is_twin = cpu.shown().launch().layout().is_triton_twin();
        match lost_place {
            Some(why) if is_twin => Err(Refusal::TwinLacksMoment(why).into()),
            _ => Ok(is_twin.then_some((cpu, thread))),
        }
    }
}

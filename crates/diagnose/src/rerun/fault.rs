//! Explains a GPU's fault by a rerun of its block.

use super::Rerunner;
use super::agreement::{ReportedFault, lines_at, site_at};
use crate::attribution::Attribution;
use crate::fault_report::frame_with_variables;
use crate::interpreted::{access_sentence, indirection_notes};
use crate::investigator::Investigator;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use tracing::debug;
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::{Inspector, OriginTracer, Region, Thread, pointer_arguments};
use warpdbg_interp::{Arrival, BadAccess, FaultKind, Rerun, RerunSummary, SkippedAccess, Time};
use warpdbg_ptx::PointerOrigin;
use warpdbg_ptx::syntax::Space;
use warpdbg_report::{Advice, Cause, Note, Refusal, Uncounted, is_users};
use warpdbg_report::{Culprit, Diagnosis, Origin, RerunVerdict, Result};
use warpdbg_target::{BlockRun, Fault, Interpreter, KernelCode};

/// Other blocks are rerun too, if all together take no more steps than this.
const GRID_TIME: Time = 1 << 17;
/// How many lanes are traced back to their pointers.
const TRACED_LANES: usize = 4;

/// A rerun that the GPU has borne out.
pub(crate) struct FaultRerun {
    pub(super) stopped: Stopped,
    /// The kernel's own code, which differs from the stopped code if that is a twin.
    original: KernelCode,
    pub lead: ThreadId,
    /// The statement and first bad access of each guilty thread, by its block and rank.
    guilty: BTreeMap<(u64, u32), (u64, BadAccess)>,
    /// The blocks whose guilty threads are all known.
    whole_blocks: Vec<u64>,
    pub(super) warnings: Vec<Note>,
    pub(super) twin_problem: Option<Refusal>,
}

/// An interpreter that stands at a fault, in the twin if there is one, and what leads there.
pub(super) struct Stopped {
    cpu: Rc<dyn Interpreter>,
    pub code: KernelCode,
    pub rerun: Rerun,
}

/// What the past of a rerun says of its bad addresses.
struct Traced {
    /// The guilty threads, with the lead first.
    culprits: Vec<(ThreadId, Culprit)>,
    /// The origin of the lead's address.
    origin: Origin,
    notes: Vec<Note>,
}

impl Rerunner<'_> {
    /// Returns an interpreter that has run a warp into its fault.
    fn stop_at(&self, code: KernelCode, run: &BlockRun, at: Arrival) -> Result<Stopped> {
        let mut rerun = run.rerun.clone();
        (rerun.followed, rerun.statement) = (Some(at.first.rank), Some(at.address));
        let cpu = self.cpu(&code, rerun.clone())?;
        cpu.run_to_fault(&self.read_page());
        self.inspector.context.interrupt.check()?;
        let has_arrived = cpu.shown().fault().is_some_and(|it| it.at.address == at.address);
        Ok(has_arrived.then_some(Stopped { cpu, code, rerun }).ok_or(Refusal::FaultNotRepeated)?)
    }

    /// Stops the twin at the same fault, or returns `None` if there is no twin.
    fn in_twin(
        &self,
        reported: &ReportedFault,
        run: &BlockRun,
        at: Arrival,
    ) -> Result<Option<Stopped>> {
        let Some((twin, twin_run)) = self.twin(run)? else { return Ok(None) };
        // The two builds lay out their stacks differently.
        let key = |bad: &BadAccess| {
            (bad.lane, bad.space, bad.access, (bad.space != Space::Local).then_some(bad.address))
        };
        let is_fault = |it: &&SkippedAccess| reported.is_of(&it.at) && it.at.address == at.address;
        let same = match run.summary.accesses.iter().find(is_fault).and_then(|it| it.bad.first()) {
            Some(lead) => {
                let mut accesses =
                    twin_run.summary.accesses.iter().filter(|it| reported.is_of(&it.at));
                accesses.find(|it| it.bad.iter().any(|bad| key(bad) == key(lead))).map(|it| it.at)
            }
            None => self.agreed(reported, &twin_run).inspect_err(|why| debug!(%why)).ok(),
        };
        self.stop_at(twin, run, same.ok_or(Refusal::TwinFaultDiffers)?).map(Some)
    }

    /// Stops the twin of a Triton kernel at a fault's access. Returns it with the thread that makes that
    /// there, which need not be the GPU's.
    pub(super) fn fault_in_triton_twin(
        &self,
        fault: &FaultRerun,
    ) -> Result<Option<(Rc<dyn Interpreter>, ThreadId)>> {
        let guilty = fault.guilty.get(&(fault.lead.block_rank(), fault.lead.rank));
        let Some((statement, lead)) = guilty.filter(|_| fault.is_in_triton()) else {
            return Ok(None);
        };
        let Some((twin, run)) = self.triton_twin(&self.run_block(fault.lead)?) else {
            return Ok(None);
        };
        let line = site_at(&self.original, *statement).line;
        let on_line =
            run.summary.accesses.iter().filter(|it| site_at(&twin, it.at.address).line == line);
        let has_address =
            |it: &&SkippedAccess| it.bad.iter().any(|bad| bad.address == lead.address);
        let Some(at) = on_line.find_or_first(has_address).map(|it| it.at) else {
            self.warnings.borrow_mut().push(Note::TwinRefused(Refusal::TwinFaultDiffers));
            return Ok(None);
        };
        let cpu = self.stop_at(twin, &run, at)?.cpu;
        let thread = cpu.fault()?.and_then(|fault| fault.thread).unwrap_or(fault.lead);
        Ok(Some((cpu, thread)))
    }

    /// Reruns the block that the GPU blames, and fails unless that meets the GPU's fault.
    ///
    /// The rerun is then stopped at the fault, in the twin if that agrees too. Every thread that
    /// makes the same kind of bad access on the same lines is guilty. If the grid is small, its
    /// other blocks are rerun to find theirs.
    fn explain(self, reported: &ReportedFault) -> Result<FaultRerun> {
        let run = self.run_block(reported.warp)?;
        let at = self.agreed(reported, &run)?;
        let in_twin = self.in_twin(reported, &run, at).map_err(Refusal::from);
        let twin_problem = in_twin.as_ref().err().cloned();
        let in_original = || self.stop_at(self.original.clone(), &run, at);
        let stopped = in_twin.unwrap_or_default().map_or_else(in_original, Ok)?;

        let (mut guilty, mut whole_blocks) = (BTreeMap::new(), Vec::new());
        let (lines, mut known) = (lines_at(&self.original, at.address), HashMap::new());
        let mut is_on_line = |address| {
            *known.entry(address).or_insert_with(|| lines_at(&self.original, address) == lines)
        };
        let first =
            run.summary.accesses.iter().find(|it| it.at == at).and_then(|it| it.bad.first());
        let kind = first.map(|bad| bad.access);
        let mut add_guilty = |block: u64, summary: &RerunSummary| {
            // The GPU's own statement comes first.
            let accesses = summary.accesses.iter().sorted_by_key(|it| it.at.address != at.address);
            for SkippedAccess { at, bad, .. } in
                accesses.filter(|it| it.at.first.block == block && is_on_line(it.at.address))
            {
                for bad in bad.iter().filter(|bad| Some(bad.access) == kind) {
                    guilty
                        .entry((block, at.first.rank + bad.lane))
                        .or_insert((at.address, bad.clone()));
                }
            }
            let is_blind = summary.unknown_loads.iter().any(|address| is_on_line(*address));
            if summary.is_complete && summary.abandoned_warps.is_empty() && !is_blind {
                whole_blocks.push(block);
            }
        };
        add_guilty(at.first.block, &run.summary);
        let (blocks, mut spent) = (reported.warp.grid.blocks, run.end.time());
        if first.is_some() && blocks.volume().saturating_mul(spent) <= GRID_TIME {
            for block in (0..blocks.volume()).filter(|&block| block != at.first.block) {
                let other =
                    self.run_block(ThreadId { block: blocks.unravel(block), ..reported.warp })?;
                add_guilty(block, &other.summary);
                spent += other.end.time();
                if spent > 2 * GRID_TIME {
                    break;
                }
            }
        }
        let lead = stopped.cpu.fault()?.and_then(|fault| fault.thread).unwrap_or(reported.warp);
        let (original, warnings) = (self.original, self.warnings.into_inner());
        Ok(FaultRerun { stopped, original, lead, guilty, whole_blocks, warnings, twin_problem })
    }
}

impl<'a> Investigator<'a> {
    pub(super) fn rerunner(&self, witness: ThreadId) -> Result<Rerunner<'a>> {
        Rerunner::new(self.inspector, witness, self.state.twin.borrow().clone())
    }

    /// Returns what the GPU says of a fault, or `None` if a rerun would add nothing to that.
    fn reported_fault(&self, fault: &Fault) -> Result<Option<ReportedFault>> {
        let is_stop = fault.trap().is_some() || fault.is_assert();
        let code = self.faulting_code(fault);
        let instruction = code.as_ref().and_then(|code| code.function.code.at(code.offset));
        let is_access = match fault.exception.cause() {
            Cause::IllegalAddress | Cause::MisalignedAddress => true,
            Cause::IllegalInstruction => instruction.is_some_and(|it| !it.accesses().is_empty()),
            _ => false,
        };
        let is_debug =
            |id| Some(self.inspector.thread(id).ok()?.kernel()?.function.has_variables());
        let has_variables =
            self.state.twin.borrow().is_some() || fault.thread.and_then(is_debug) == Some(true);
        let is_useful = if is_stop { has_variables } else { is_access && code.is_some() };
        let Some(thread) = fault.thread.filter(|_| is_useful) else { return Ok(None) };
        let warps = self.inspector.machine()?.warps(Some(thread.block))?;
        let warp = warps.iter().find(|warp| warp.first == thread.with_lane(0));
        let Some(warp) = warp else { return Ok(None) };
        let (lanes, _) = self.lanes_at_fault(fault, warp, code.as_ref())?;
        let access = match code.filter(|_| !is_stop) {
            Some(code) => {
                let accesses = self.analysis(fault, code.clone(), thread)?.sure_accesses(&lanes);
                Some((code, accesses))
            }
            None => None,
        };
        let lanes = lanes.iter().fold(0, |mask, lane| mask | 1 << lane.thread.lane());
        Ok(Some(ReportedFault { warp: thread, lanes, access }))
    }

    /// Returns the rerun of the GPU's fault or its refusal, which is worked out once for each stop.
    pub(crate) fn fault_rerun(&self) -> Option<std::result::Result<Rc<FaultRerun>, Refusal>> {
        let is_on_gpu = self.inspector.target.interpreter().is_none() && !self.inspector.is_past();
        let fault = self.run.fault.as_ref().filter(|_| is_on_gpu)?;
        if self.state.reruns.borrow().fault.is_none() {
            let reported = self.reported_fault(fault);
            let reported =
                reported.inspect_err(|error| debug!(%error, "no rerun is tried")).ok()??;
            let rerun = self.rerunner(reported.warp).and_then(|it| it.explain(&reported));
            let rerun = rerun.inspect_err(|error| debug!(%error, "the rerun is refused"));
            self.state.reruns.borrow_mut().fault = Some(rerun.map(Rc::new).map_err(Refusal::from));
        }
        self.state.reruns.borrow().fault.clone()
    }
}

/// Returns what to look at in a Triton kernel with a bad access.
fn triton_advice(inspector: Inspector<'_>, report: &Diagnosis) -> Note {
    /// An offset that a missing mask lets through lies no further outside its tensor.
    const NEAR_BYTES: u64 = 2 << 20;
    let nearest = report.culprits.first().and_then(|it| it.nearest.as_ref());
    let distance = nearest.and_then(|nearest| {
        let pointers = pointer_arguments(&inspector.thread(inspector.gpu_focus().ok()?).ok()?).0;
        let tensor = pointers.into_iter().find(|it| it.name == nearest.name)?.tensor?;
        let address = tensor.address.wrapping_add_signed(nearest.offset);
        Some(address.abs_diff(
            address.clamp(tensor.storage.start, tensor.storage.end.max(tensor.storage.start)),
        ))
    });
    let site = report.frames.iter().find(|site| is_users(site));
    let statement = site.and_then(|site| {
        let (source, mut depth) = (inspector.source_of(site)?, 0);
        let lines = source.text.lines().skip(site.line?.checked_sub(1)? as usize);
        let lines = lines.take_while_inclusive(|line| {
            depth += line.matches('(').count() as i64 - line.matches(')').count() as i64;
            depth > 0
        });
        Some(String::from_iter(lines.flat_map(|line| line.split('#').next())))
    });
    match statement {
        _ if distance > Some(NEAR_BYTES) => Note::TritonStride,
        Some(text) if text.contains("mask") || text.contains("boundary_check") => {
            Note::TritonMaskTooWide
        }
        Some(text) if text.contains("tl.") => Note::TritonMask,
        _ => Note::TritonStride,
    }
}

impl FaultRerun {
    pub(super) fn is_in_triton(&self) -> bool {
        self.stopped.cpu.shown().launch().description().is_some_and(|it| it.twin.is_some())
    }

    fn thread<'a>(&'a self, inspector: Inspector<'a>) -> Option<Thread<'a>> {
        let mut thread = Thread::new(&*self.stopped.cpu, self.stopped.cpu.lane(self.lead).ok()??);
        thread.argument_names = Some(&inspector.caches.argument_names);
        Some(thread)
    }

    /// Returns the only pointer or variable from which the code can have computed an address.
    fn base_in_code(&self, origins: &OriginTracer<'_>, pc: u64, space: Space) -> Option<Region> {
        let layout = self.original.program.layout();
        let bases = layout.address_origins(pc).into_iter().filter_map(|root| match root {
            PointerOrigin::Argument(at) => origins.pointer_argument(at).map(Some),
            PointerOrigin::Variable(at) => Some(origins.global_variable(at)),
            _ => Some(None),
        });
        match (space, layout.shared_variables()) {
            (Space::Global, _) => bases.exactly_one().ok()?,
            (Space::Shared, [(_, address, _)]) => origins.global_variable(*address),
            _ => None,
        }
    }

    /// Names each guilty thread's address by the pointer that it came from. The first few lanes
    /// are traced through their past, and the others go by the code. `None` unless it is an access.
    fn trace(&self, inspector: Inspector<'_>) -> Option<Traced> {
        let (thread, state, lead) = (&self.thread(inspector)?, self.stopped.cpu.shown(), self.lead);
        let FaultKind::BadAccess(accesses) = &state.fault()?.kind else { return None };
        self.stopped.cpu.trace(|tracer| {
            let origins = OriginTracer { cpu: &*self.stopped.cpu, tracer, thread };
            let trace = |bad: &BadAccess| {
                let id = lead.with_lane(bad.lane);
                Some(((id, bad.address), origins.faulting_base(id.into(), bad)?))
            };
            let traced: HashMap<_, _> =
                accesses.iter().take(TRACED_LANES).flat_map(trace).collect();
            let (mut in_code, mut culprits) = (HashMap::new(), Vec::new());
            for (&(block, rank), &(statement, BadAccess { space, address, .. })) in &self.guilty {
                let id = ThreadId { block: lead.grid.blocks.unravel(block), rank, ..lead };
                let by_code = || self.base_in_code(&origins, statement, space);
                let cached = in_code.entry((statement, space == Space::Shared));
                let base =
                    traced.get(&(id, address)).or_else(|| cached.or_insert_with(by_code).as_ref());
                // The GPU's stack lies elsewhere.
                let address = (space != Space::Local).then_some(address);
                let nearest = base.zip(address).map(|(base, address)| base.locate(space, address));
                culprits.push((id, Culprit::new(id.coordinates(), address, nearest)));
            }
            culprits.sort_by_key(|(id, _)| (*id != lead, id.with_lane(0) != lead.with_lane(0)));
            let (statement, _) = self.guilty.get(&(lead.block_rank(), lead.rank))?;
            let (bad, site) = (accesses.first()?, site_at(&self.original, *statement));
            let base = traced.get(&(lead, bad.address));
            let subject = access_sentence(&culprits.first()?.1, bad, base, &site);
            let untyped = base.filter(|base| base.stride().is_none());
            let mut notes = indirection_notes(&state, bad);
            notes.extend(untyped.map(|base| Note::UntypedPointer { pointer: base.name.clone() }));
            Some(Traced {
                culprits,
                origin: origins.fault_origin(subject, lead.into(), bad),
                notes,
            })
        })
    }

    /// Puts what the rerun knows in place of what the registers suggested, and returns the origin
    /// of the lead's address.
    pub fn correct(&self, inspector: Inspector<'_>, blame: &mut Attribution) -> Option<Origin> {
        let Traced { mut culprits, origin, notes } = self.trace(inspector)?;
        blame.rerun_notes.extend(notes);
        let is_whole = |id: ThreadId| self.whole_blocks.contains(&id.block_rank());
        let is_settled = |id| is_whole(id) || self.guilty.contains_key(&(id.block_rank(), id.rank));
        // The other culprits' pointers were only guessed.
        let others = blame.culprits.drain(..).filter(|(id, _)| !is_settled(*id));
        culprits.extend(others.map(|(id, culprit)| (id, Culprit { nearest: None, ..culprit })));
        let warp = self.lead.with_lane(0);
        blame.suspects.retain(|lane| !is_settled(lane.thread) && lane.thread.with_lane(0) != warp);
        let uncounted =
            match warp.grid.blocks.volume().saturating_sub(self.whole_blocks.len() as u64) {
                0 => None,
                _ if !is_whole(warp) => Some(Uncounted::NotFollowed),
                1 => Some(Uncounted::BlockNotRerun),
                blocks => Some(Uncounted::BlocksNotRerun(blocks)),
            };
        blame.rerun_notes.extend(uncounted.map(Note::MoreMayBeGuilty));
        (blame.culprits, blame.doubts, blame.is_counted) = (culprits, Vec::new(), true);
        Some(origin)
    }

    /// Adds the rerun's variables and advice to the report of the GPU's fault.
    pub fn complete(&self, inspector: Inspector<'_>, report: &mut Diagnosis) {
        report.rerun = Some(RerunVerdict { agrees: true, reason: None });
        if let Some(thread) = self.thread(inspector)
            && let Some(frame) = frame_with_variables(&thread)
        {
            // What the GPU still has comes from the GPU.
            let on_gpu = std::mem::replace(&mut report.variables, frame.locals());
            for (shown, gpu) in report.variables.iter_mut().zip(on_gpu) {
                if gpu.name == shown.name && (gpu.reading.has_value() || !shown.reading.has_value())
                {
                    *shown = gpu;
                }
            }
        }
        report.notes.push(Note::RerunAgrees);
        report.notes.extend(self.warnings.iter().cloned());
        report.notes.extend(self.twin_problem.clone().map(Note::TwinRefused));
        let has_wrapped = report.origin.iter().any(|step| step.wrapped);
        let file = report.file.as_deref().unwrap_or_default();
        report.notes.push(match (file.ends_with(".py"), has_wrapped) {
            (true, true) => Note::TritonOffsetWrapped,
            (true, false) => triton_advice(inspector, report),
            (false, true) => Note::IndexWrapped,
            _ if self.stopped.code.kernel.has_variables() || self.twin_problem.is_some() => return,
            _ if file.ends_with(".cubin.cu") => Note::CupyDebugBuild,
            _ => Note::Advice(Advice::AddTwin.into()),
        });
    }
}

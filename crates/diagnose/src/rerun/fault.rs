//! Explains a GPU's fault by a rerun of its block.

use super::agreement::{Complaint, Testimony, sites, users_site};
use super::{Rerunner, refusal};
use crate::guilt::Findings;
use crate::interpreted::access_sentence;
use crate::investigator::Investigator;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use warpdbg_cuda::ThreadId;
use warpdbg_inspect::{Base, Historian, Inspector, Thread};
use warpdbg_interp::{Arrival, BadAccess, FaultKind, Rerun, RerunSummary, Time};
use warpdbg_ptx::PointerOrigin;
use warpdbg_ptx::syntax::Space;
use warpdbg_report::is_users;
use warpdbg_report::{Culprit, Diagnosis, Origin, RerunVerdict, Result, Scalar, Variable};
use warpdbg_target::{Exception, Fault, Interpreter, KernelCode, Machine, Surveyed};

/// Other blocks are rerun too, if all together take no longer.
const GRID_TIME: Time = 1 << 17;
/// Each is traced back to its pointer, where the code alone does not tell that.
const TRACED_LANES: usize = 4;

/// A rerun that the GPU has borne out.
pub(crate) struct FaultRerun {
    /// It stands at the fault, in the twin if there is one.
    pub(super) cpu: Rc<dyn Interpreter>,
    pub(super) code: KernelCode,
    pub(super) rerun: Rerun,
    own: KernelCode,
    pub lead: ThreadId,
    /// Each with the statement of its first bad access.
    guilty: BTreeMap<(u64, u32), (u64, BadAccess)>,
    /// The blocks whose guilty threads are all known.
    whole_blocks: Vec<u64>,
    pub(super) warnings: Vec<String>,
    pub(super) twin_problem: Option<String>,
}

struct Traced {
    /// The lead first.
    culprits: Vec<(ThreadId, Culprit)>,
    /// Of the lead's address.
    origin: Origin,
    note: Option<String>,
}

impl Rerunner<'_> {
    /// Runs the warp into its fault.
    fn stop_at(
        &self,
        code: &KernelCode,
        mut rerun: Rerun,
        at: Arrival,
    ) -> Result<(Rc<dyn Interpreter>, Rerun)> {
        (rerun.followed, rerun.statement) = (Some(at.first.rank), Some(at.address));
        let cpu = self.cpu(code, rerun.clone())?;
        cpu.run_to_fault(&self.supply());
        self.inspector.context.interrupt.check()?;
        let has_arrived = cpu.shown().fault().is_some_and(|own| own.at.address == at.address);
        if has_arrived {
            Ok((cpu, rerun))
        } else {
            Err(refusal("it does not meet this fault again"))
        }
    }

    fn in_twin(
        &self,
        said: &Testimony,
        own: &Surveyed,
        at: Arrival,
    ) -> Result<Option<(KernelCode, Arrival)>> {
        let Some((twin, theirs)) = self.twin(own)? else { return Ok(None) };
        let place = |bad: &BadAccess| {
            (bad.lane, bad.space, if bad.space == Space::Local { 0 } else { bad.address })
        };
        let first = own
            .survey
            .accesses
            .iter()
            .find(|own| said.is_of(&own.at) && own.at.address == at.address);
        let found = match first.and_then(|own| own.bad.first()) {
            Some(lead) => {
                let mut all = theirs.survey.accesses.iter().filter(|other| said.is_of(&other.at));
                let same = all.find(|other| {
                    other
                        .bad
                        .iter()
                        .any(|bad| place(bad) == place(lead) && bad.access == lead.access)
                });
                same.map(|other| other.at)
            }
            None => self.agreed(said, &theirs.survey).ok(),
        };
        let found = found.ok_or_else(|| {
            refusal("it does not come to the same fault as the kernel's own code")
        })?;
        Ok(Some((twin, found)))
    }

    fn explain(self, said: &Testimony) -> Result<FaultRerun> {
        let own = self.survey(said.warp)?;
        let at = self.agreed(said, &own.survey)?;
        let in_twin = self.in_twin(said, &own, at).and_then(|twin| {
            twin.map(|(code, at)| Ok((self.stop_at(&code, own.rerun.clone(), at)?, code)))
                .transpose()
        });
        let twin_problem = in_twin.as_ref().err().map(ToString::to_string);
        let ((cpu, rerun), code) = match in_twin {
            Ok(Some(found)) => found,
            _ => (self.stop_at(&self.own, own.rerun.clone(), at)?, self.own.clone()),
        };
        let (mut guilty, mut whole_blocks) = (BTreeMap::new(), Vec::new());
        let lines =
            |address| Vec::from_iter(sites(&self.own, address).into_iter().map(|site| site.line));
        let (line, mut is_there) = (lines(at.address), HashMap::new());
        let first =
            own.survey.accesses.iter().find(|own| own.at == at).and_then(|own| own.bad.first());
        let mut take = |block: u64, survey: &RerunSummary| {
            // The GPU's own statement comes first.
            let (same, others): (Vec<_>, _) =
                survey.accesses.iter().partition(|own| own.at.address == at.address);
            for access in same.into_iter().chain(others) {
                if *is_there
                    .entry(access.at.address)
                    .or_insert_with(|| lines(access.at.address) == line)
                {
                    for bad in access
                        .bad
                        .iter()
                        .filter(|bad| Some(bad.access) == first.map(|own| own.access))
                    {
                        guilty
                            .entry((block, access.at.first.rank + bad.lane))
                            .or_insert((access.at.address, *bad));
                    }
                }
            }
            let is_blind = survey.unknown_loads.iter().any(|address| lines(*address) == line);
            whole_blocks.extend(
                (survey.is_complete && survey.abandoned_warps.is_empty() && !is_blind)
                    .then_some(block),
            );
        };
        take(at.first.block, &own.survey);
        let (grid, mut spent) = (said.warp.grid, own.end.time());
        if first.is_some() && grid.blocks.volume().saturating_mul(spent) <= GRID_TIME {
            for block in (0..grid.blocks.volume()).filter(|&block| block != at.first.block) {
                let other =
                    self.survey(ThreadId { block: grid.blocks.unravel(block), ..said.warp })?;
                take(block, &other.survey);
                spent += other.end.time();
                if spent > 2 * GRID_TIME {
                    break;
                }
            }
        }
        let lead = cpu.fault()?.and_then(|own| own.thread).unwrap_or(said.warp);
        let (own, warnings) = (self.own, self.warnings.into_inner());
        Ok(FaultRerun { cpu, code, rerun, own, lead, guilty, whole_blocks, warnings, twin_problem })
    }
}

impl<'a> Investigator<'a> {
    pub(super) fn rerunner(&self, witness: ThreadId) -> Result<Rerunner<'a>> {
        Rerunner::new(self.inspector, witness, self.state.twin.borrow().clone())
    }

    /// `None` for a fault of a kind that a rerun adds nothing to.
    fn testimony(&self, fault: &Fault) -> Result<Option<Testimony>> {
        let is_stop = fault.trap().is_some() || fault.exception.kind == Exception::Assert;
        let code = self.faulting_code(fault);
        let has_address = code
            .as_ref()
            .and_then(|code| code.function.code.at(code.offset))
            .is_some_and(|own| !own.accesses().is_empty());
        let is_access = match fault.exception.kind {
            Exception::IllegalAddress
            | Exception::OutOfRange
            | Exception::InvalidAddressSpace
            | Exception::Misaligned => true,
            Exception::IllegalInstruction => has_address,
            _ => false,
        };
        let is_debug =
            |id| Some(self.inspector.thread(id).ok()?.kernel()?.function.has_variables());
        let has_variables =
            self.state.twin.borrow().is_some() || fault.thread.and_then(is_debug) == Some(true);
        let Some(thread) = fault.thread.filter(|_| if is_stop { has_variables } else { is_access })
        else {
            return Ok(None);
        };
        let machine = self.inspector.machine()?;
        let warps = machine.warps(Some(thread.block))?;
        let Some(warp) = warps.iter().find(|warp| warp.first == thread.with_lane(0)) else {
            return Ok(None);
        };
        let (lanes, _) = self.lanes_at_fault(fault, warp, code.as_ref())?;
        let kind = match code.filter(|_| !is_stop) {
            Some(code) => {
                let left =
                    self.inquiry(fault, &code, &self.pointers_of(thread)?)?.address_bits(&lanes);
                Complaint::Access(code, left)
            }
            None if is_stop => Complaint::Stop,
            None => return Ok(None),
        };
        Ok(Some(Testimony {
            warp: thread,
            lanes: lanes.iter().fold(0, |all, lane| all | 1 << lane.thread.lane()),
            kind,
        }))
    }

    /// The error says why it was refused.
    pub(crate) fn fault_rerun(&self) -> Option<std::result::Result<Rc<FaultRerun>, String>> {
        let inspector = self.inspector;
        let fault = self
            .run
            .fault
            .as_ref()
            .filter(|_| inspector.target.interpreter().is_none() && !inspector.is_past())?;
        if self.state.reruns.borrow().fault.is_none() {
            let said = self.testimony(fault).ok()??;
            let found = self.rerunner(said.warp).and_then(|own| own.explain(&said));
            self.state.reruns.borrow_mut().fault =
                Some(found.map(Rc::new).map_err(|why| why.to_string()));
        }
        self.state.reruns.borrow().fault.clone()
    }
}

impl FaultRerun {
    fn thread<'a>(&'a self, inspector: Inspector<'a>) -> Option<Thread<'a>> {
        let mut thread = Thread::new(&*self.cpu, self.cpu.lane(self.lead).ok()??);
        thread.argument_names = Some(&inspector.caches.argument_names);
        Some(thread)
    }

    fn trace(&self, inspector: Inspector<'_>) -> Option<Traced> {
        let (thread, state) = (&self.thread(inspector)?, self.cpu.shown());
        let FaultKind::BadAccess(now) = &state.fault()?.kind else { return None };
        self.cpu.trace(|tracer| {
            let historian = Historian { cpu: &*self.cpu, tracer, thread };
            let id = |&(block, rank): &(u64, u32)| ThreadId {
                block: self.lead.grid.blocks.unravel(block),
                rank,
                ..self.lead
            };
            let traced = now.iter().take(TRACED_LANES).map(|bad| {
                let own = self.lead.with_lane(bad.lane);
                ((own, bad.address), historian.faulting_base(own.into(), bad))
            });
            let (traced, mut by_code): (HashMap<_, _>, _) = (traced.collect(), HashMap::new());
            let layout = self.own.program.layout();
            let in_code = |address, space| {
                let named =
                    layout.address_origins(address).into_iter().filter_map(|root| match root {
                        PointerOrigin::Argument(at) => historian.pointer_argument(at).map(Some),
                        PointerOrigin::Variable(at) => Some(historian.global_variable(at)),
                        _ => Some(None),
                    });
                let only_shared = Some(layout.shared_variables()).filter(|all| all.len() == 1);
                match (space, &Vec::from_iter(named)[..]) {
                    (Space::Global, [only]) => only.clone(),
                    (Space::Shared, _) => historian.global_variable(only_shared?[0].1),
                    _ => None,
                }
            };
            let culprit = |(key, (address, bad)): (&(u64, u32), &(u64, BadAccess))| {
                let own = traced.get(&(id(key), bad.address)).cloned().flatten();
                let base: Option<Base> = own.or_else(|| {
                    by_code
                        .entry((*address, bad.space == Space::Shared))
                        .or_insert_with(|| in_code(*address, bad.space))
                        .clone()
                });
                let (coordinates, is_known) = (id(key).coordinates(), bad.space != Space::Local);
                let nearest =
                    base.filter(|_| is_known).map(|base| base.locate(bad.space, bad.address));
                (
                    id(key),
                    Culprit {
                        coordinates,
                        address: is_known.then_some(Scalar::Address(bad.address)),
                        partial_address: false,
                        nearest,
                    },
                )
            };
            let mut all: Vec<_> = self.guilty.iter().map(culprit).collect();
            all.sort_by_key(|(id, _)| {
                (*id != self.lead, id.with_lane(0) != self.lead.with_lane(0))
            });
            let (address, _) = self.guilty.get(&(self.lead.block_rank(), self.lead.rank))?;
            let bad = now.first()?;
            let base = traced.get(&(self.lead, bad.address)).cloned().flatten();
            let subject = access_sentence(
                self.lead,
                bad,
                (all.first()?.1.nearest.as_ref(), base.as_ref()),
                &users_site(&self.own, *address),
            );
            let note = base.filter(|base| base.stride().is_none()).map(|Base { name, .. }| {
                format!("The type of {name} is not known, so its offsets are given in bytes.")
            });
            Some(Traced {
                culprits: all,
                origin: historian.fault_origin(subject, self.lead.into(), bad),
                note,
            })
        })
    }

    /// Puts what the rerun knows in place of what the registers suggested.
    pub fn correct(&self, inspector: Inspector<'_>, findings: &mut Findings) -> Option<Origin> {
        let Traced { mut culprits, origin, note } = self.trace(inspector)?;
        findings.notes.extend(note);
        let is_settled = |id: ThreadId| {
            self.whole_blocks.contains(&id.block_rank())
                || self.guilty.contains_key(&(id.block_rank(), id.rank))
        };
        // Their pointers were only guessed.
        let others = findings.culprits.drain(..).filter(|(id, _)| !is_settled(*id));
        culprits.extend(others.map(|(id, own)| (id, Culprit { nearest: None, ..own })));
        findings.suspects.retain(|lane| {
            !is_settled(lane.thread) && lane.thread.with_lane(0) != self.lead.with_lane(0)
        });
        let unsure = self.lead.grid.blocks.volume().saturating_sub(self.whole_blocks.len() as u64);
        let why = match self.whole_blocks.contains(&self.lead.block_rank()) {
            true => format!(
                "{} not rerun",
                if unsure == 1 { "1 block was".into() } else { format!("{unsure} blocks were") }
            ),
            false => "some could not be followed".to_owned(),
        };
        findings.notes.extend((unsure > 0).then(|| Diagnosis::open_count_note(&why)));
        (findings.culprits, findings.doubts, findings.is_counted) = (culprits, Vec::new(), true);
        Some(origin)
    }

    /// Adds what does not depend on the guilty threads.
    pub fn complete(
        &self,
        inspector: Inspector<'_>,
        found: &mut Diagnosis,
        origin: Option<Origin>,
    ) {
        origin.into_iter().for_each(|origin| found.set_origin(origin));
        let is_wrapped = found.origin.iter().any(|step| step.wrapped);
        found.rerun = Some(RerunVerdict { agrees: true, reason: None });
        let diagnosis = found;
        if let Some(thread) = self.thread(inspector)
            && let Some(frame) =
                thread.frames().find(|own| own.has_debug_info() && is_users(&own.site()))
        {
            // What the GPU still has comes from the GPU.
            let held = std::mem::take(&mut diagnosis.variables);
            let choose = |(index, own): (usize, Variable)| {
                let theirs = held.get(index).filter(|theirs| theirs.name == own.name);
                theirs
                    .filter(|theirs| {
                        theirs.reading.state.has_value() || !own.reading.state.has_value()
                    })
                    .cloned()
                    .unwrap_or(own)
            };
            diagnosis.variables = frame.locals().into_iter().enumerate().map(choose).collect();
        }
        let (notes, is_python) = (
            &mut diagnosis.notes,
            diagnosis.file.as_ref().is_some_and(|name| name.ends_with(".py")),
        );
        notes.push("◆ is recomputed on the CPU, from the launch's arguments and memory. It agrees with what the GPU holds.".into());
        notes.extend(self.warnings.iter().cloned());
        notes.extend(self.twin_problem.iter().map(|why| format!("The twin is refused: {why}.")));
        let is_cupy = diagnosis.file.as_ref().is_some_and(|name| name.ends_with(".cubin.cu"));
        let advice = match (is_python, is_wrapped) {
            (true, true) => {
                "Offsets have 32 bits in Triton, unless a factor is cast with .to(tl.int64)."
            }
            (true, false) => {
                "A mask= on this tl.load or tl.store keeps its offsets within the tensor."
            }
            (false, true) => {
                "The index has wrapped. Cast a factor to a 64-bit type before it is multiplied."
            }
            _ if self.code.kernel.has_variables() || self.twin_problem.is_some() => "",
            _ if is_cupy => "For the source's variables, give the kernel options=(\"-G\",).",
            _ => "--twin FILE.cu adds the source's variables.",
        };
        notes.extend(Some(advice.to_owned()).filter(|own| !own.is_empty()));
    }
}

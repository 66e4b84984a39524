//! Holds a rerun's faults against the GPU's: the warp, the instruction and the address bits.

use super::Rerunner;
use crate::address::LaneAccess;
use itertools::Itertools;
use warpdbg_cuda::{Pc, Space, ThreadId};
use warpdbg_inspect::sites_at;
use warpdbg_interp::{Arrival, Fault, FaultKind, RerunSummary, SkippedAccess};
use warpdbg_report::{MissingInput, Refusal, Site, users_site};
use warpdbg_target::{BlockRun, Code, KernelCode, WINDOW_BYTES};

/// What the GPU says of a fault.
pub(super) struct ReportedFault {
    /// Any thread of the warp that the GPU blames.
    pub warp: ThreadId,
    /// The mask of the lanes that may have had a part.
    pub lanes: u32,
    /// The faulting instruction and what is left of its addresses, or `None` for an assert or a
    /// trap.
    pub access: Option<(Code, Vec<LaneAccess>)>,
}

/// Returns the lines of a PTX statement and of the inlined calls around it, innermost first.
pub(crate) fn sites(code: &KernelCode, address: u64) -> Vec<Site> {
    let function = code.image.module.function_at(Pc(address));
    function.map_or(Vec::new(), |function| sites_at(&function, function.offset(Pc(address))))
}

/// Returns the line numbers of a PTX statement and of the inlined calls around it, innermost first.
pub(super) fn lines_at(code: &KernelCode, address: u64) -> Vec<Option<u32>> {
    sites(code, address).iter().map(|site| site.line).collect()
}

/// Returns the user's innermost line at a PTX statement.
pub(crate) fn site_at(code: &KernelCode, address: u64) -> Site {
    users_site(&sites(code, address))
}

impl ReportedFault {
    pub fn is_of(&self, at: &Arrival) -> bool {
        at.first == self.warp.with_lane(0).into()
    }
}

impl Rerunner<'_> {
    /// Returns for how many lanes the rerun's address confirms known bits of the GPU's, or `None`
    /// if it contradicts them for any.
    fn matching_addresses(&self, access: &SkippedAccess, on_gpu: &[LaneAccess]) -> Option<usize> {
        let (windows, mut stack_shift) = (self.machine.windows(self.memory.witness), None);
        let mut count = 0;
        for gpu in on_gpu {
            let on_cpu = access.addresses.iter().filter(|it| it.0 == gpu.lane.thread.lane());
            if on_cpu.clone().next().is_none() {
                continue;
            }
            let agrees = |&(_, space, address): &(u32, Space, u64)| {
                let shift = match (space, gpu.space) {
                    // A wild address can land in a window.
                    (Space::Global, Space::Shared | Space::Local) => {
                        windows.base(gpu.space).unwrap_or(0)
                    }
                    // The stack lies elsewhere, but as far from the GPU's in every lane.
                    (Space::Local, _) => {
                        *stack_shift.get_or_insert(address.wrapping_sub(gpu.address))
                    }
                    _ => 0,
                };
                let window = if space == Space::Global { u64::MAX } else { WINDOW_BYTES - 1 };
                let matches = |at: u64| (at ^ gpu.address) & gpu.known_bits & window == 0;
                // The assembler joins neighbouring accesses into one.
                let address = address.wrapping_sub(shift);
                (0..u64::from(gpu.size.max(1))).any(|back| matches(address.wrapping_sub(back)))
            };
            count += usize::from(on_cpu.clone().any(agrees).then_some(gpu.known_bits != 0)?);
        }
        Some(count)
    }

    /// Returns the lanes and the statement of a rerun that are the GPU's fault.
    ///
    /// An assert or a trap must stop the same lanes. A bad access must be made by the same warp, at
    /// the PTX statement of the GPU's instruction, and contradict no address. Failing that, one on
    /// the same source lines will do if it confirms an address. Otherwise the rerun is refused.
    pub fn agreed(&self, reported: &ReportedFault, run: &BlockRun) -> Result<Arrival, Refusal> {
        let summary = &run.summary;
        let Some((Code { function, offset, .. }, on_gpu)) = &reported.access else {
            let is_stop =
                |fault: &&Fault| matches!(fault.kind, FaultKind::Assert | FaultKind::Trap);
            let mut stops = summary.abandoned_warps.iter().filter(is_stop).map(|fault| fault.at);
            let same = stops.find(|at| reported.is_of(at) && at.lanes == reported.lanes);
            return same.ok_or_else(|| self.why_not(reported, summary));
        };
        let gpu_lines = Vec::from_iter(sites_at(function, *offset).iter().map(|site| site.line));
        let ptx_line = function.ptx_line(*offset).filter(|_| self.launch.ptx.is_none());
        let is_statement = |access: &&SkippedAccess| {
            let pc = Pc(access.at.address);
            let lifted = self.original.image.module.function_at(pc);
            ptx_line.is_some() && lifted.and_then(|it| it.ptx_line(it.offset(pc))) == ptx_line
        };
        let is_line = |access: &&SkippedAccess| {
            !function.has_lines() || lines_at(&self.original, access.at.address) == gpu_lines
        };
        let is_involved = |at: &Arrival| reported.is_of(at) && at.lanes & reported.lanes != 0;
        let accesses = || summary.accesses.iter().filter(|access| is_involved(&access.at));
        let matching = |access: &SkippedAccess| self.matching_addresses(access, on_gpu);
        let exact = accesses().filter(is_statement).find(|access| matching(access).is_some());
        match exact.or_else(|| accesses().filter(is_line).find(|it| matching(it) > Some(0))) {
            Some(access) => Ok(access.at),
            None if accesses().any(|access| is_statement(&access)) => Err(Refusal::OtherAddresses),
            None => Err(self.why_not(reported, summary)),
        }
    }

    /// Returns the likeliest reason why a rerun has not met the GPU's fault.
    fn why_not(&self, reported: &ReportedFault, summary: &RerunSummary) -> Refusal {
        let has_memory = self.device_memory().is_complete;
        let input = if has_memory { MissingInput::Value } else { MissingInput::GlobalMemory };
        let at = |address| site_at(&self.original, address).location();
        let code = reported.access.as_ref().map(|(code, _)| code);
        let line = code.and_then(|code| sites_at(&code.function, code.offset).first()?.line);
        let is_there = |address: &&u64| lines_at(&self.original, **address).first() == Some(&line);
        if let Some(address) = summary.unknown_loads.iter().find(is_there) {
            return Refusal::UnknownAddress { at: at(*address), input };
        }
        match summary.abandoned_warps.iter().find_or_first(|fault| reported.is_of(&fault.at)) {
            Some(fault) => match &fault.kind {
                FaultKind::UnknownValue => Refusal::UnknownPath { at: at(fault.at.address), input },
                FaultKind::Unsupported(what) => Refusal::Unsupported(what.clone()),
                _ => Refusal::OtherFault { at: at(fault.at.address) },
            },
            None if !summary.is_complete => Refusal::TooSlow,
            None if !has_memory => Refusal::UnknownValidity(input),
            None => Refusal::NoFault,
        }
    }
}

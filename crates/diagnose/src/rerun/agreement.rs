//! Holds a rerun's faults against the GPU's: the warp, the instruction and the address bits.

use super::{Rerunner, refusal};
use crate::address::AddressBits;
use warpdbg_cuda::{Pc, Space, ThreadId};
use warpdbg_inspect::{Call, site_of};
use warpdbg_interp::{Arrival, Fault, FaultKind, RerunSummary, SkippedAccess};
use warpdbg_ptx::syntax;
use warpdbg_report::{Error, Result, Site, is_users};
use warpdbg_target::{Code, KernelCode, WINDOW_BYTES};

/// What the GPU says of a fault.
pub(super) struct Testimony {
    /// Any thread of the warp that it blames.
    pub warp: ThreadId,
    /// Those that may have had a part.
    pub lanes: u32,
    pub kind: Complaint,
}

pub(super) enum Complaint {
    /// The faulting instruction, and what is left of its addresses.
    Access(Code, Vec<AddressBits>),
    /// An assert or a trap, which all of the lanes came to.
    Stop,
}

/// Outermost first.
pub(super) fn sites(code: &KernelCode, address: u64) -> Vec<Site> {
    let function = code.image.module.function_at(Pc(address));
    let frames = function.map(|own| own.frames(own.offset(Pc(address))));
    frames.iter().flat_map(|all| all.iter().map(site_of)).collect()
}

pub(crate) fn users_site(code: &KernelCode, address: u64) -> Site {
    let all = sites(code, address);
    all.iter().rfind(|site| is_users(site)).or(all.last()).cloned().unwrap_or_default()
}

impl Testimony {
    pub fn is_of(&self, at: &Arrival) -> bool {
        at.first == self.warp.with_lane(0).into()
    }
}

impl Rerunner<'_> {
    /// How many lanes' addresses agree. `None` if one does not.
    fn matching_addresses(&self, access: &SkippedAccess, left: &[AddressBits]) -> Option<usize> {
        let (windows, mut stack_shift) = (self.machine.windows(self.memory.witness), None);
        let mut count = 0;
        for theirs in left {
            let mut own =
                access.addresses.iter().filter(|(lane, ..)| *lane == theirs.lane).peekable();
            if own.peek().is_none() {
                continue;
            }
            let agrees = |&(_, space, address): &(u32, syntax::Space, u64)| {
                let (address, mask) = match (space, theirs.space) {
                    // A wild address can land in a window.
                    (syntax::Space::Global, Space::Shared | Space::Local) => {
                        (address.wrapping_sub(windows.base(theirs.space).unwrap_or(0)), theirs.mask)
                    }
                    (syntax::Space::Global, _) => (address, theirs.mask),
                    // The stack lies elsewhere, but as far from the GPU's in every lane.
                    (syntax::Space::Local, _) => {
                        let shift =
                            *stack_shift.get_or_insert(theirs.address.wrapping_sub(address));
                        (address.wrapping_add(shift), theirs.mask & (WINDOW_BYTES - 1))
                    }
                    _ => (address, theirs.mask & (WINDOW_BYTES - 1)),
                };
                // The assembler joins neighbouring accesses into one.
                (0..u64::from(theirs.size.max(1)))
                    .any(|back| (address.wrapping_sub(back) ^ theirs.address) & mask == 0)
            };
            count += usize::from(own.any(agrees).then_some(theirs.mask != 0)?);
        }
        Some(count)
    }

    /// The lanes and the statement of the rerun that are the GPU's fault.
    pub(super) fn agreed(&self, said: &Testimony, survey: &RerunSummary) -> Result<Arrival> {
        let mut losses = survey.abandoned_warps.iter().filter(|own| said.is_of(&own.at));
        let Complaint::Access(code, left) = &said.kind else {
            let is_it = |own: &&Fault| {
                matches!(own.kind, FaultKind::Assert | FaultKind::Trap)
                    && own.at.lanes == said.lanes
            };
            return losses.find(is_it).map(|own| own.at).ok_or_else(|| self.why_not(said, survey));
        };
        let theirs: Vec<_> = code.function.frames(code.offset).iter().map(site_of).collect();
        let ptx_line = code.function.ptx_line(code.offset).filter(|_| self.replica.ptx.is_none());
        let is_statement = |address| {
            let own = self.own.image.module.function_at(Pc(address));
            ptx_line.is_some()
                && own.and_then(|own| own.ptx_line(own.offset(Pc(address)))) == ptx_line
        };
        let lines = |all: &[Site]| Vec::from_iter(all.iter().map(|site| site.line));
        let is_line = |address| {
            !code.function.has_lines() || lines(&sites(&self.own, address)) == lines(&theirs)
        };
        let own = || {
            survey
                .accesses
                .iter()
                .filter(|own| said.is_of(&own.at) && own.at.lanes & said.lanes != 0)
        };
        let exact = own()
            .filter(|own| is_statement(own.at.address))
            .find(|own| self.matching_addresses(own, left).is_some());
        let near = || {
            own()
                .filter(|own| is_line(own.at.address))
                .find(|own| self.matching_addresses(own, left) > Some(0))
        };
        match exact.or_else(near) {
            Some(found) => Ok(found.at),
            None if own().any(|own| is_statement(own.at.address)) => Err(refusal(
                "it comes to other addresses than the GPU's registers hold. Memory may have changed since it was read",
            )),
            None => Err(self.why_not(said, survey)),
        }
    }

    fn why_not(&self, said: &Testimony, survey: &RerunSummary) -> Error {
        let unknown = match self.foreign().is_complete {
            true => {
                "a value that cannot be known: an atomic's result, a volatile read, or memory that the launch may have overwritten. `warpdbg capture` keeps memory as it was at the launch"
            }
            false => {
                "global memory, which the dump lacks. `explain --unattended --keep-memory` keeps it"
            }
        };
        let at = |address| users_site(&self.own, address).location();
        let faulting = match &said.kind {
            Complaint::Access(code, _) => {
                Some(Call::at(self.machine, code.function.pc(code.offset)))
            }
            Complaint::Stop => None,
        };
        let line = faulting
            .and_then(|call| call.code)
            .and_then(|code| site_of(code.function.frames(code.offset).last()?).line);
        let is_there =
            |address: &&u64| sites(&self.own, **address).last().is_some_and(|own| own.line == line);
        let (blind, loss) = (
            survey.unknown_loads.iter().find(is_there),
            survey.abandoned_warps.iter().find(|own| said.is_of(&own.at)),
        );
        refusal(match (blind, loss.or(survey.abandoned_warps.first())) {
            (Some(address), _) => format!("the address at {} depends on {unknown}", at(*address)),
            (_, Some(loss)) => match &loss.kind {
                FaultKind::UnknownValue => format!("what happens at {} depends on {unknown}", at(loss.at.address)),
                FaultKind::Unsupported(what) => format!("the interpreter does not support {what}"),
                _ => format!("it fails in another way, at {}", at(loss.at.address)),
            },
            _ if !survey.is_complete => "the block takes too long on the CPU".to_owned(),
            _ if !self.foreign().is_complete => format!("telling a bad address needs {unknown}"),
            _ => "it does not meet this fault. Memory may have changed since it was read, or threads may race".to_owned(),
        })
    }
}

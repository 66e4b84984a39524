//! What can be said of a suspect that the interpreter has neither found again nor dismissed.

use crate::calls::Process;
use crate::prepare::Prepared;
use crate::suspects::Suspected;
use crate::{Examination, GpuFinding, Omission, Provenance};
use std::ops::Range;
use warpdbg_cuda::Space;
use warpdbg_instrument::{Place, Root, Suspect, Suspicion, Window};
use warpdbg_interp::check::{Location, Occurrence, Problem, Region};
use warpdbg_interp::{Access, ThreadIndex};
use warpdbg_ptx::Layout;

/// Where a stack variable is taken to start. Only offsets from there are shown.
const STACK_VARIABLE_START: u64 = 1 << 20;

/// Returns a suspect's place in an allocation, and the addresses that it may use.
fn in_allocation(about: Option<&Provenance>, suspect: &Suspect) -> (Location, Range<u64>) {
    let region = about.map(|it| Region::new(it.region_name(), it.bytes.clone()));
    let bounds = about.filter(|it| it.freed_by.is_none()).map_or(0..0, |it| it.bytes.clone());
    let address = suspect.address;
    (Location { space: Space::Global, address, size: 0, region, argument: None }, bounds)
}

/// Returns a suspect's place in a variable, and the addresses that it may use.
fn in_window(
    layout: &Layout,
    window: &Window,
    suspect: &Suspect,
    shared_bytes: u32,
) -> (Location, Range<u64>) {
    let known = layout.variables().find(|(name, _)| *name == window.symbol);
    let start = known.map_or(STACK_VARIABLE_START, |(_, start)| start) + window.offset;
    let bounds = start..start + window.size.unwrap_or(shared_bytes.into());
    let space = if window.space == Space::Constant { Space::Global } else { window.space };
    let name = if space == Space::Local { "a stack variable" } else { &window.symbol };
    let address = start.wrapping_add_signed((suspect.address as i32).into());
    let region = Some(Region::new(name, bounds.clone()));
    (Location { space, address, size: 0, region, argument: None }, bounds)
}

impl Process {
    /// Describes a bad access from what the GPU alone has said of it. Also returns its statement.
    fn bad_access(
        &self,
        prepared: &Prepared,
        Suspected { check, suspect, .. }: &Suspected,
    ) -> Option<(Problem, u64)> {
        let layout = &prepared.plan.layout;
        let (mut place, bounds) = match &check.place {
            Place::Root(root) => in_allocation(Some(&prepared.roots[*root]), suspect),
            Place::Table => {
                let start =
                    suspect.detail.checked_sub(1).and_then(|it| prepared.table.get(it as usize));
                let allocation = start.and_then(|start| self.allocations.get(*start));
                in_allocation(allocation.map(|it| &it.about), suspect)
            }
            Place::Window(window) => {
                in_window(layout, window, suspect, prepared.context.dynamic_shared_bytes)
            }
        };
        if let Place::Root(root) = check.place
            && let Root::Argument(offset) = prepared.plan.roots[root]
        {
            place.argument = layout.parameters().first().map(|start| start + u64::from(offset));
        }
        let (member, is_outside) =
            check.bad_member(place.address, &bounds).unwrap_or((check.members.first()?, false));
        (place.address, place.size) = (place.address.wrapping_add(member.offset), member.size);
        let access = if member.usage.is_write { Access::Write } else { Access::Read };
        let problem = if is_outside { Problem::OutOfBounds } else { Problem::Misaligned };
        Some((problem(place, access), member.statement))
    }

    /// Reports a suspect that the GPU is sure of, and otherwise says that it was not judged.
    pub fn keep_unjudged(
        &mut self,
        prepared: &Prepared,
        suspected: &Suspected,
        examination: &mut Examination,
    ) {
        let Suspect { block, rank, .. } = suspected.suspect;
        let at = |statement| Occurrence {
            thread: ThreadIndex { block, rank },
            time: 0,
            stack: vec![statement],
        };
        let first = suspected.statement();
        let is_global = prepared.statement_at(first).is_some_and(|it| it.space() == Space::Global);
        match suspected.suspicion {
            Suspicion::BadAccess
                if let Some((problem, statement)) = self.bad_access(prepared, suspected) =>
            {
                examination.gpu_findings.push(GpuFinding::Access(problem, at(statement)));
            }
            Suspicion::Nan if is_global => {
                examination.gpu_findings.push(GpuFinding::Nan(at(first)));
                self.has_reported_nan = true;
            }
            suspicion => {
                let site = (self.shared.settings.locate)(&examination.code, first);
                self.omit(&examination.named.symbol, Omission::Unjudged(suspicion, site));
            }
        }
    }
}

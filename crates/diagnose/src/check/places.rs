//! Finds what the source calls the memory of a finding.

use crate::rerun::LaunchSetup;
use warpdbg_cuda::Space;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_inspect::{Declarations, Inspector, MemoryMap, Region, pointer_arguments};
use warpdbg_interp::check::Location;
use warpdbg_interp::{PageReader, State};
use warpdbg_report::{Nearest, Result};
use warpdbg_target::interpret;

/// Names places by the pointer arguments and the variables of one launch.
pub(super) struct PlaceNames {
    start: State,
    pointers: MemoryMap,
    declarations: Option<Declarations>,
}

impl PlaceNames {
    pub fn new(
        inspector: Inspector<'_>,
        setup: &LaunchSetup,
        start: State,
        read_page: PageReader<'_>,
    ) -> Result<Self> {
        // The arguments are read through a thread.
        let cpu = interpret(&setup.code, start.clone(), setup.grid, inspector.context);
        cpu.halt_at_entry(read_page);
        let lane = cpu.warps(None)?.first().map(|warp| cpu.lane(warp.first)).transpose()?.flatten();
        let thread = lane.map(|lane| inspector.thread_on(&*cpu, lane));
        let pointers = thread.as_ref().map(pointer_arguments).unwrap_or_default();
        let declarations = thread.and_then(|thread| thread.frames().next()?.declarations());
        Ok(Self { start, pointers, declarations })
    }

    /// Returns the argument through which a place was reached, or else the buffer or variable.
    fn region(&self, place: &Location) -> Option<Region> {
        let warpdbg_interp::check::Region { name, bytes, .. } = place.region.as_ref()?;
        let argument = place.argument.and_then(|at| self.start.memory().read(at, 8));
        let pointer =
            self.pointers.starting_at(argument.map_or(bytes.start, |it| little_endian(&it)));
        if let Some(pointer) = pointer.filter(|_| place.space == Space::Global) {
            return Some(pointer.clone());
        }
        let (layout, size) =
            (self.start.launch().program().layout(), Some(bytes.end - bytes.start));
        // Memory without a symbol has a description, such as "a block from malloc".
        Some(match self.declarations.as_ref().filter(|_| !name.contains(' ')) {
            Some(declarations) => {
                Region { size, ..declarations.variable(layout, name, bytes.start) }
            }
            None => Region::variable(name.clone(), bytes.start, size, None),
        })
    }

    pub fn nearest(&self, place: &Location) -> Option<Nearest> {
        Some(self.region(place)?.locate(place.space, place.address))
    }

    pub fn name(&self, place: &Location) -> String {
        match (self.region(place), place.space) {
            (Some(region), space) => region.name_at(space, place.address, place.size),
            (None, Space::Local) => "local memory".to_owned(),
            (None, Space::Shared) => format!("shared memory at {:#x}", place.address),
            (None, _) => format!("the memory at {:#x}", place.address),
        }
    }
}

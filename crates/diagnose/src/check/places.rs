//! What the source calls the memory of a finding.

use crate::rerun::Stage;
use std::sync::Arc;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_inspect::{Base, Declarations, Inspector, PointerArgument, element_at, element_of};
use warpdbg_inspect::{place_in, pointer_arguments};
use warpdbg_interp::check::{Location, Region};
use warpdbg_interp::{PageReader, State};
use warpdbg_ptx::syntax::Space;
use warpdbg_report::{Nearest, Result};
use warpdbg_source::names;
use warpdbg_source::types::Type;
use warpdbg_target::{Machine, interpret};

pub(super) struct Places {
    start: State,
    pointers: Vec<PointerArgument>,
    declarations: Option<Declarations>,
}

/// What holds a place.
enum Owner<'a> {
    Pointer(&'a PointerArgument),
    Variable(Arc<Type>),
    /// Of no known type.
    Bytes,
}

impl Places {
    pub fn new(
        inspector: Inspector<'_>,
        stage: &Stage,
        start: State,
        supply: PageReader<'_>,
    ) -> Result<Self> {
        // The arguments are read through a thread.
        let cpu = interpret(&stage.code, start.clone(), stage.grid, inspector.context);
        cpu.halt_at_entry(supply);
        let lane = cpu.warps(None)?.first().map(|warp| cpu.lane(warp.first)).transpose()?.flatten();
        let thread = lane.map(|lane| inspector.thread_on(&*cpu, lane));
        Ok(Self {
            pointers: thread.as_ref().map(pointer_arguments).unwrap_or_default(),
            declarations: thread.and_then(|own| own.frames().next()?.declarations()),
            start,
        })
    }

    fn declared(&self, Region { name, bytes, .. }: &Region) -> Option<Arc<Type>> {
        let layout = self.start.launch().program().layout();
        self.declarations.as_ref()?.type_of(layout, name, bytes.start)
    }

    fn find(&self, place: &Location) -> Option<(Nearest, Owner<'_>)> {
        let region = place.region.as_ref()?;
        let given = place.argument.and_then(|at| self.start.memory().read(at, 8));
        let given = given.map_or(region.bytes.start, |own| little_endian(&own));
        let pointer = self.pointers.iter().find(|own| own.address == given);
        let (name, start, owner) = match pointer.filter(|_| place.space == Space::Global) {
            Some(own) => (own.name.clone(), own.address, Owner::Pointer(own)),
            None if region.name.contains(' ') => {
                (region.name.clone(), region.bytes.start, Owner::Bytes)
            }
            None => {
                let name = names::variable_name(&region.name);
                let declared = self.declared(region);
                (name, region.bytes.start, declared.map_or(Owner::Bytes, Owner::Variable))
            }
        };
        let element = match &owner {
            Owner::Pointer(pointer) => Some(pointer.target.clone()),
            Owner::Variable(ty) => element_of(ty),
            Owner::Bytes => None,
        };
        let base = Base { name, address: start, element, declared: None, size: None };
        Some((base.locate(place.space, place.address), owner))
    }

    pub fn nearest(&self, place: &Location) -> Option<Nearest> {
        self.find(place).map(|(nearest, _)| nearest)
    }

    pub fn name(&self, place: &Location) -> String {
        let Some((Nearest { name, offset, element }, owner)) = self.find(place) else {
            return match place.space {
                Space::Local => "local memory".to_owned(),
                Space::Shared => format!("shared memory at {:#x}", place.address),
                _ => format!("the memory at {:#x}", place.address),
            };
        };
        let bytes = place.address..place.address.saturating_add(place.size);
        let is_whole = place.region.as_ref().is_some_and(|own| own.bytes == bytes);
        let exact = match owner {
            Owner::Pointer(own) => element_at(&name, &own.target, offset),
            Owner::Variable(ty) => place_in(&name, &ty, offset),
            Owner::Bytes => is_whole.then(|| name.clone()),
        };
        let indexed = || element.map(|element| format!("{name}[{element}]"));
        exact.or_else(indexed).unwrap_or_else(|| format!("byte {offset} of {name}"))
    }
}

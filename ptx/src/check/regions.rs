//! The buffers of a launch, and the pointers into them.

use super::{Location, Region};
use crate::machine::Touch;
use crate::syntax::Space;
use crate::{Root, State};
use rustc_hash::FxHashMap;

pub(super) struct Pointer {
    pub region: usize,
    argument: Option<u64>,
    /// It has reached something in its own region, so it is not the end of the one before.
    pub is_used: bool,
}

pub(super) struct Regions {
    /// The shared ones and then the global ones, each in order.
    all: Vec<(Space, Region)>,
    /// No store of the kernel's can lead there, so its reads need not be kept.
    is_constant: Vec<bool>,
    pub pointers: Vec<Pointer>,
    numbers: FxHashMap<(usize, Option<u64>), u32>,
}

impl Regions {
    pub fn new(start: &State, given: Vec<Region>) -> Self {
        let (launch, memory) = (start.launch(), start.memory());
        let layout = launch.program().layout();
        let shared = layout.shared_variables().iter().map(|(name, at, size)| {
            let end = if *size == 0 { launch.shared_bytes().max(*at) } else { at + size };
            (Space::Shared, Region { name: name.clone(), bytes: *at..end })
        });
        let buffers = memory.buffers().iter().filter(|own| !own.is_heap()).map(|own| Region {
            name: own.name.to_string(),
            bytes: own.address..own.address + own.size,
        });
        let mut all: Vec<_> =
            shared.chain(buffers.chain(given).map(|own| (Space::Global, own))).collect();
        all.sort_by_key(|(space, own)| (*space == Space::Global, own.bytes.start));
        let (pointers, numbers) = Default::default();
        let mut this = Self { is_constant: vec![true; all.len()], all, pointers, numbers };
        for root in layout.stores().through {
            let target = match root {
                Root::Private => continue,
                Root::Variable(address) => Some(address),
                Root::Argument(at) => {
                    memory.read(at, 8).and_then(|own| own.try_into().ok()).map(u64::from_le_bytes)
                }
                _ => None,
            };
            match target.map(|at| [at, at.wrapping_sub(1)].map(|at| this.find(Space::Global, at))) {
                Some(near) => {
                    near.into_iter().flatten().for_each(|at| this.is_constant[at] = false)
                }
                None => this.is_constant.fill(false),
            }
        }
        this
    }

    /// The one that holds an address, or else ends at it.
    pub fn find(&self, space: Space, address: u64) -> Option<usize> {
        let wanted = (space == Space::Global, address);
        let after =
            self.all.partition_point(|(own, at)| (*own == Space::Global, at.bytes.start) <= wanted);
        after
            .checked_sub(1)
            .filter(|&at| self.all[at].0 == space && address <= self.all[at].1.bytes.end)
    }

    pub fn pointer(&mut self, space: Space, address: u64, argument: Option<u64>) -> Option<u32> {
        let region = self.find(space, address)?;
        Some(*self.numbers.entry((region, argument)).or_insert_with(|| {
            self.pointers.push(Pointer { region, argument, is_used: false });
            self.pointers.len() as u32 - 1
        }))
    }

    /// `None` if the region is in another space.
    pub fn holds(&self, region: usize, touch: &Touch) -> Option<bool> {
        let (space, Region { bytes, .. }) = &self.all[region];
        let end = touch.address.saturating_add(touch.size);
        (*space == touch.space).then_some(bytes.start <= touch.address && end <= bytes.end)
    }

    /// Whether the bytes are in a global region that ends where this one starts.
    pub fn is_just_before(&self, region: usize, touch: &Touch) -> bool {
        region.checked_sub(1).is_some_and(|before| {
            touch.space == Space::Global
                && self.all[before].1.bytes.end == self.all[region].1.bytes.start
                && self.holds(before, touch) == Some(true)
        })
    }

    pub fn is_constant(&self, region: usize) -> bool {
        self.all[region].0 == Space::Global && self.is_constant[region]
    }

    pub fn locate(&self, touch: &Touch, pointer: Option<u32>) -> Location {
        let pointer = pointer.map(|own| &self.pointers[own as usize]);
        let pointer = pointer.filter(|own| self.all[own.region].0 == touch.space);
        let region = pointer.map(|own| own.region).or(self.find(touch.space, touch.address));
        Location {
            space: touch.space,
            address: touch.address,
            size: touch.size,
            region: region.map(|at| self.all[at].1.clone()),
            argument: pointer.and_then(|own| own.argument),
        }
    }
}

//! The buffers of a launch, and the pointers into them.

use super::log::Moment;
use super::{Location, Region};
use crate::State;
use crate::machine::Touch;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use warpdbg_ptx::PointerOrigin;
use warpdbg_ptx::syntax::Space;

/// About how much memory the check needs for each call of `malloc`.
const BLOCK_BYTES: usize = 256;

pub(super) struct Pointer {
    pub region: usize,
    argument: Option<u64>,
    /// Whether the pointer has reached its own region, and so is not the end of the one before.
    pub is_used: bool,
}

pub(super) struct Regions {
    /// The shared regions and then the global ones, each in order. Blocks from `malloc` and stack
    /// variables follow.
    all: Vec<(Space, Region)>,
    /// For each of the sorted regions, whether no store can reach it, so that reads cannot race.
    is_constant: Vec<bool>,
    /// The blocks from `malloc`, by address. A freed block stays until another takes its place.
    blocks: BTreeMap<u64, usize>,
    freed: FxHashMap<usize, Moment>,
    /// The regions of stack variables, by their local addresses.
    stack_variables: FxHashMap<Range<u64>, usize>,
    pub pointers: Vec<Pointer>,
    numbers: FxHashMap<(usize, Option<u64>), u32>,
}

impl Regions {
    pub fn new(start: &State, given: Vec<Region>) -> Self {
        let (launch, memory) = (start.launch(), start.memory());
        let layout = launch.layout();
        let shared = layout.shared_variables().iter().map(|(name, at, size)| {
            let end = if *size == 0 { launch.shared_bytes().max(*at) } else { at + size };
            (Space::Shared, Region::new(name, *at..end))
        });
        let buffers = memory.buffers().iter().filter(|it| !it.is_heap()).map(|buffer| Region {
            name: buffer.name.to_string(),
            bytes: buffer.address..buffer.address + buffer.size,
            is_pool: buffer.is_pool(),
        });
        let mut all: Vec<_> =
            shared.chain(buffers.chain(given).map(|region| (Space::Global, region))).collect();
        all.sort_by_key(|(space, region)| (*space == Space::Global, region.bytes.start));
        let (is_constant, (blocks, freed, stack_variables, pointers, numbers)) =
            (vec![true; all.len()], Default::default());
        let mut this = Self { all, is_constant, blocks, freed, stack_variables, pointers, numbers };
        for root in layout.stores().through {
            let target = match root {
                PointerOrigin::Private => continue,
                PointerOrigin::Variable(address) => Some(address),
                PointerOrigin::Argument(at) => {
                    memory.read(at, 8).and_then(|it| it.try_into().ok()).map(u64::from_le_bytes)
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

    /// Returns the region that holds an address, or else ends at it.
    pub fn find(&self, space: Space, address: u64) -> Option<usize> {
        let wanted = (space == Space::Global, address);
        let after = self.all[..self.is_constant.len()]
            .partition_point(|(it, at)| (*it == Space::Global, at.bytes.start) <= wanted);
        let reaches = |&at: &usize| self.all[at].0 == space && address <= self.all[at].1.bytes.end;
        let block = || self.blocks.range(..=address).next_back().map(|(_, at)| *at);
        after.checked_sub(1).filter(reaches).or_else(|| block().filter(reaches))
    }

    pub fn allocate(&mut self, bytes: Range<u64>) {
        let overlaid = self.blocks.range(..=bytes.end).rev();
        let overlaid = overlaid.take_while(|(_, at)| self.all[**at].1.bytes.end >= bytes.start);
        for address in Vec::from_iter(overlaid.map(|(address, _)| *address)) {
            self.blocks.remove(&address);
        }
        self.blocks.insert(bytes.start, self.all.len());
        self.all.push((Space::Global, Region::new("a block from malloc", bytes)));
    }

    /// Marks a block as freed, and returns its addresses.
    pub fn free(&mut self, address: u64, moment: Moment) -> Option<Range<u64>> {
        let region = *self.blocks.get(&address)?;
        self.freed.insert(region, moment);
        Some(self.all[region].1.bytes.clone())
    }

    /// Returns when the block that a pointer came from was freed, if it has been.
    pub fn freed(&self, pointer: u32) -> Option<Moment> {
        self.freed.get(&self.pointers[pointer as usize].region).copied()
    }

    /// Returns the addresses of the block from `malloc` that holds a global address.
    #[inline]
    pub fn block(&self, address: u64) -> Option<Range<u64>> {
        let (_, region) = self.blocks.range(..=address).next_back()?;
        Some(self.all[*region].1.bytes.clone()).filter(|block| block.contains(&address))
    }

    pub fn bytes(&self) -> usize {
        self.all.len() * BLOCK_BYTES
    }

    pub fn pointer(&mut self, space: Space, address: u64, argument: Option<u64>) -> Option<u32> {
        Some(self.number(self.find(space, address)?, argument))
    }

    /// Returns a pointer to a shared variable. Its name tells `extern __shared__` arrays apart.
    pub fn shared_pointer(&mut self, symbol: &str, address: u64) -> Option<u32> {
        let is_meant = |(space, region): &(Space, Region)| {
            (*space, region.bytes.start, &*region.name) == (Space::Shared, address, symbol)
        };
        Some(self.number(self.all.iter().position(is_meant)?, None))
    }

    /// Returns a pointer to the stack variable with these local addresses.
    pub fn stack_pointer(&mut self, bytes: Range<u64>) -> u32 {
        let region = *self.stack_variables.entry(bytes.clone()).or_insert_with(|| {
            self.all.push((Space::Local, Region::new("a stack variable", bytes)));
            self.all.len() - 1
        });
        self.number(region, None)
    }

    fn number(&mut self, region: usize, argument: Option<u64>) -> u32 {
        *self.numbers.entry((region, argument)).or_insert_with(|| {
            self.pointers.push(Pointer { region, argument, is_used: false });
            self.pointers.len() as u32 - 1
        })
    }

    /// Returns whether two pointers are into the same bytes, under any name.
    pub fn is_one_buffer(&self, a: u32, b: u32) -> bool {
        let [a, b] = [a, b].map(|it| &self.all[self.pointers[it as usize].region]);
        a.0 == b.0 && a.1.bytes == b.1.bytes
    }

    /// Returns whether a region holds an access, or `None` if the region is in another space.
    pub fn holds(&self, region: usize, touch: &Touch) -> Option<bool> {
        let (space, Region { bytes, .. }) = &self.all[region];
        let end = touch.address.saturating_add(touch.size);
        (*space == touch.space).then_some(bytes.start <= touch.address && end <= bytes.end)
    }

    /// Returns whether an access lies within the region of a pointer, and that has not been freed.
    pub fn allows(&self, pointer: u32, touch: &Touch) -> bool {
        self.holds(self.pointers[pointer as usize].region, touch) == Some(true)
            && self.freed(pointer).is_none()
    }

    pub fn has_heap_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Returns whether an access is in a global region that ends where `region` starts.
    pub fn is_just_before(&self, region: usize, touch: &Touch) -> bool {
        region.checked_sub(1).filter(|_| region < self.is_constant.len()).is_some_and(|before| {
            touch.space == Space::Global
                && self.all[before].1.bytes.end == self.all[region].1.bytes.start
                && self.holds(before, touch) == Some(true)
        })
    }

    pub fn has_used_pool(&self) -> bool {
        self.pointers.iter().any(|pointer| pointer.is_used && self.all[pointer.region].1.is_pool)
    }

    pub fn is_constant(&self, region: usize) -> bool {
        self.all[region].0 == Space::Global && self.is_constant.get(region) == Some(&true)
    }

    pub fn locate(&self, touch: &Touch, pointer: Option<u32>) -> Location {
        let pointer = pointer.map(|number| &self.pointers[number as usize]);
        let pointer = pointer.filter(|it| self.all[it.region].0 == touch.space);
        let region = pointer.map(|it| it.region).or(self.find(touch.space, touch.address));
        Location {
            space: touch.space,
            address: touch.address,
            size: touch.size,
            region: region.map(|at| self.all[at].1.clone()),
            argument: pointer.and_then(|it| it.argument),
        }
    }
}

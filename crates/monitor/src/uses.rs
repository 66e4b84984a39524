//! Works out which buffers a launch's arguments point into, and what it may do with each allocation.

use crate::calls::Process;
use crate::driver::{Driver, words};
use crate::kernels::PtxCode;
use crate::{MemoryName, Provenance};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use warpdbg_instrument::{ArgumentWord, Plan, Root};
use warpdbg_interp::GPU_ADDRESSES;

/// A kernel has at most so many copies that are made for its arguments. Then one serves for all.
const MAX_COPIES: usize = 8;

/// What a launch may do with one allocation.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Use {
    pub is_read: bool,
    pub is_written: bool,
}

/// The allocations that a launch may use, by their starts.
pub(crate) type Uses = BTreeMap<u64, Use>;

fn word_at(arguments: &[u8], offset: u32) -> u64 {
    words(arguments.get(offset as usize..offset as usize + 8).unwrap_or_default())
        .first()
        .copied()
        .unwrap_or(0)
}

impl Process {
    /// Returns the allocations that words among a launch's arguments point into.
    pub fn pointed_to(&self, arguments: &[u8]) -> BTreeSet<u64> {
        let sources =
            words(arguments).into_iter().filter_map(|word| self.allocations.source_of(word));
        sources.filter(|it| it.is_live()).map(|it| it.about.bytes.start).collect()
    }

    /// Returns the buffer that a word among the arguments points into, if it is a pointer.
    fn provenance(&mut self, driver: &mut Driver, word: u64) -> Option<Provenance> {
        const PAGEABLE_MEMORY_ACCESS: u64 = 88;
        const MEMORY_TYPE: u64 = 2;
        let known = self.allocations.source_of(word).map(|allocation| allocation.about.clone());
        if known.as_ref().is_some_and(|it| it.freed_by.is_none())
            || !(1 << 22..GPU_ADDRESSES.end).contains(&word)
        {
            return known;
        }
        let is_gpus = driver.ask("cuPointerGetAttribute", &[MEMORY_TYPE, word]).is_ok();
        if known.is_some() {
            return known
                .filter(|_| !(is_gpus && self.has_unlogged_memory) || self.is_quarantined(word));
        }
        // A small number could be an offset that only looks like an address of the host's.
        let is_hosts = !is_gpus && GPU_ADDRESSES.contains(&word) && driver.read(word, 1).is_ok();
        let device = is_hosts.then(|| driver.ask("cuCtxGetDevice", &[]).ok())??;
        let is_foreign =
            driver.ask("cuDeviceGetAttribute", &[PAGEABLE_MEMORY_ACCESS, device]) == Ok(0);
        is_foreign.then_some(Provenance {
            bytes: word..word,
            name: MemoryName::AllocatedAt(0),
            freed_by: None,
            is_foreign,
        })
    }

    /// Returns the plan for a launch's arguments, what those are, and the buffer of each root.
    pub fn plan(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        general: &Arc<Plan>,
        arguments: &[u8],
    ) -> (Arc<Plan>, Vec<ArgumentWord>, Vec<Provenance>) {
        let (mut kinds, mut sources) = (Vec::new(), BTreeMap::new());
        for offset in &general.unknown_words {
            let word = word_at(arguments, *offset);
            sources.extend(self.provenance(driver, word).map(|source| (*offset, source)));
            kinds.push(match sources.contains_key(offset) {
                true if self.allocations.is_ambiguous(word) => ArgumentWord::Unknown,
                true => ArgumentWord::Pointer,
                false => ArgumentWord::Number,
            });
        }
        if ptx.plans.len() >= MAX_COPIES && !ptx.plans.contains_key(&kinds) {
            kinds.fill(ArgumentWord::Unknown);
        }
        let plan = ptx.plans.entry(kinds.clone()).or_insert_with(|| {
            let index = |offset| general.unknown_words.iter().position(|known| *known == offset);
            let plan = Plan::new(ptx.layout.clone(), &|offset| {
                index(offset).map_or(ArgumentWord::Unknown, |it| kinds[it])
            });
            plan.map_or(general.clone(), Arc::new)
        });
        let source = |root: &Root| match root {
            Root::Argument(offset) => sources.get(offset).cloned(),
            Root::Variable(symbol) => {
                let (_, bytes) = ptx.variables.iter().find(|(known, _)| known == symbol)?;
                Some(Provenance {
                    bytes: bytes.clone(),
                    name: MemoryName::Variable(symbol.clone()),
                    freed_by: None,
                    is_foreign: false,
                })
            }
        };
        (plan.clone(), kinds, plan.roots.iter().filter_map(source).collect())
    }

    /// Returns what a launch may do with each allocation. Without a plan, it may do anything.
    pub fn uses(
        &self,
        plan: Option<(&Plan, &[Provenance])>,
        ptx: &PtxCode,
        arguments: &[u8],
    ) -> Uses {
        let (mut uses, behaviour) = (Uses::new(), plan.map(|(plan, _)| &plan.behaviour));
        let anywhere = behaviour.map_or(Use { is_read: true, is_written: true }, |it| Use {
            is_read: !it.through_table.reads.is_empty(),
            is_written: !it.through_table.writes.is_empty(),
        });
        if anywhere.is_read || anywhere.is_written {
            uses.extend(self.allocations.live().map(|it| (it.about.bytes.start, anywhere)));
        }
        if behaviour.is_some_and(|it| it.unfollowed.is_some()) {
            uses.extend(
                self.pointed_to(arguments)
                    .into_iter()
                    .map(|start| (start, Use { is_read: true, is_written: true })),
            );
        }
        for (root, used) in
            plan.iter().flat_map(|(plan, roots)| roots.iter().zip(&plan.behaviour.roots))
        {
            if self.allocations.holding(root.bytes.start).is_some() {
                let known = uses.entry(root.bytes.start).or_default();
                known.is_read |= !used.reads.is_empty();
                known.is_written |= !used.writes.is_empty();
            }
        }
        let constants = ptx
            .variables
            .iter()
            .filter(|(name, _)| plan.is_some_and(|(plan, _)| plan.constants.contains(name)));
        constants.for_each(|(_, bytes)| uses.entry(bytes.start).or_default().is_read = true);
        uses
    }
}

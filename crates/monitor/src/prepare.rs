//! Works out what a launch may touch, and gets its checked copy and its memory ready.

use crate::allocations::Allocation;
use crate::calls::Process;
use crate::device_buffers::{Purpose, queue_helper};
use crate::driver::{Driver, DriverError, Result, words};
use crate::kernels::{CheckedCopy, CopyKey, PtxCode};
use crate::submission::Submission;
use crate::{Omission, Provenance};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use warpdbg_agent::log::Launch;
use warpdbg_instrument::shadow::LAST_EPOCH;
use warpdbg_instrument::{
    ArgumentWord, Buffer, Context, Plan, ResultsLayout, Root, Tracking, Variant, encode_table,
    helpers,
};
use warpdbg_interp::{AddressSet, GPU_ADDRESSES};
use warpdbg_ptx::syntax::Statement;

/// A kernel has at most so many copies that are made for its arguments. Then one serves for all.
const MAX_COPIES: usize = 8;
const MAX_TABLE_ENTRIES: usize = 1 << 19;
/// The GPU memory that the checks may use beside shadow memory, however little the program has.
pub(crate) const LEAST_BUDGET: u64 = 64 << 20;

/// What a launch may do with one allocation.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Use {
    pub is_read: bool,
    pub is_written: bool,
}

/// The allocations that a launch may use, by their starts.
pub(crate) type Uses = BTreeMap<u64, Use>;

/// A launch whose checked copy is ready to run.
pub(crate) struct Prepared {
    pub plan: Arc<Plan>,
    pub key: CopyKey,
    pub context: Context,
    /// The allocation of each root, and of each entry in the table.
    pub roots: Vec<Provenance>,
    pub table: Vec<u64>,
    encoded_table: Vec<u8>,
    /// The helper that digests the kinds, if there are any.
    digest_kernel: Option<u64>,
    /// What was set of the allocations that no kernel had used before, by their starts.
    pub set_at_entry: BTreeMap<u64, AddressSet>,
}

fn word_at(arguments: &[u8], offset: u32) -> u64 {
    words(arguments.get(offset as usize..offset as usize + 8).unwrap_or_default())
        .first()
        .copied()
        .unwrap_or(0)
}

/// Returns the most registers that a copy may have, so that its launches are as legal as before.
fn register_limit(ptx: &PtxCode, submission: &Submission) -> u64 {
    const REGISTER_FILE: u64 = 65536;
    // Blocks that wait for each other must all fit on the GPU, as the original's do.
    let must_fit = submission.is_cooperative || ptx.patience.is_some();
    let room = if must_fit { 32 } else { REGISTER_FILE / submission.threads().next_power_of_two() };
    room.max(ptx.registers.next_multiple_of(8)).min(255)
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
            name: Ok(0),
            freed_by: None,
            is_foreign,
        })
    }

    /// Returns the plan for a launch's arguments, what those are, and the buffer of each root.
    fn plan(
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
                    name: Err(symbol.clone()),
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

    /// Gets the shadow of an allocation ready, and returns the tracking that its accesses need.
    fn prepare_shadow(
        &mut self,
        driver: &mut Driver,
        start: u64,
        used: Use,
        stream: u64,
    ) -> Result<Tracking> {
        let Some(allocation) = self.allocations.get_mut(start) else { return Ok(Tracking::None) };
        if !used.is_written && !(used.is_read && allocation.may_be_unset) {
            return Ok(Tracking::None);
        } else if allocation.context != driver.call.context {
            return Err(DriverError::TooLarge);
        }
        let buffers = self.contexts.entry(allocation.context).or_default();
        let has_had_shadow = allocation.shadow.is_some();
        buffers.update_shadow(driver, allocation, stream)?;
        let has_old_epochs =
            used.is_written && allocation.shadow.as_ref().is_some_and(|it| it.epoch >= self.epoch);
        let may_be_full =
            has_had_shadow && !used.is_written && allocation.changes >= allocation.next_sweep;
        if has_old_epochs || may_be_full {
            allocation.may_be_unset &=
                buffers.sweep(driver, allocation, &allocation.bytes(), stream)?.count > 0;
            allocation.next_sweep = 2 * allocation.changes.max(1);
            allocation.shadow.iter_mut().for_each(|shadow| shadow.epoch = 0);
        }
        allocation.changes += u64::from(used.is_written);
        Ok(match (used.is_written, allocation.may_be_unset) {
            (true, _) => Tracking::Full,
            (_, true) => Tracking::Unset,
            _ => Tracking::None,
        })
    }

    /// Gets ready the shadows of all that a launch may use, and returns the tracking of each.
    fn prepare_shadows(
        &mut self,
        driver: &mut Driver,
        uses: &Uses,
        submission: &Submission,
        omissions: &mut Vec<Omission>,
    ) -> BTreeMap<u64, Tracking> {
        self.epoch = self.epoch % LAST_EPOCH + 1;
        let mut tracking = BTreeMap::new();
        for (start, used) in uses {
            let prepared = self.prepare_shadow(driver, *start, *used, submission.stream);
            if let (Err(error), Some(allocation)) = (prepared, self.allocations.get_mut(*start)) {
                tracing::debug!(start, %error, "an allocation has no shadow");
                allocation.mark_all_set();
                omissions.push(Omission::NoShadow);
            }
            tracking.insert(*start, prepared.unwrap_or(Tracking::None));
        }
        tracking
    }

    /// Prepares a launch of a checked copy. An error says why the
    /// original must run. Also returns what the launch may use.
    pub fn prepare(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        submission: &Submission,
        launch: &Launch,
        omissions: &mut Vec<Omission>,
    ) -> std::result::Result<(Prepared, Uses), String> {
        let general = ptx.general.clone().map_err(|refusal| refusal.to_string())?;
        self.has_unlogged_memory |= general.behaviour.uses_heap;
        let (plan, kinds, roots) = self.plan(driver, ptx, &general, &launch.arguments);
        let (behaviour, uses) =
            (&plan.behaviour, self.uses(Some((&plan, &roots)), ptx, &launch.arguments));
        let needs_table = behaviour.through_table.is_used();
        if self.has_unlogged_memory && needs_table {
            self.allocations.forget_freed();
        }
        if submission.blocks() > ResultsLayout::MAX_BLOCKS
            || (needs_table && self.allocations.iter().count() > MAX_TABLE_ENTRIES)
        {
            return Err("has more blocks or allocations than the checks can tell apart".to_owned());
        }
        let is_new = |it: &&Allocation| it.may_be_unset && it.shadow.is_none();
        let new = uses.keys().filter_map(|start| self.allocations.get(*start)).filter(is_new);
        let set_at_entry = new.map(|it| (it.about.bytes.start, it.newly_set())).collect();
        let tracked = self.prepare_shadows(driver, &uses, submission, omissions);
        let tracking_of = |start: u64| tracked.get(&start).copied().unwrap_or(Tracking::None);
        let live_tracking = |root: &Provenance| {
            if root.freed_by.is_none() { tracking_of(root.bytes.start) } else { Tracking::None }
        };
        let variant = Variant {
            tracking: roots.iter().map(live_tracking).collect(),
            has_extents: self.streams.are_several,
        };
        let key = (kinds, variant, register_limit(ptx, submission));
        if !ptx.copies.contains_key(&key) {
            let started = std::time::Instant::now();
            ptx.copies
                .insert(key.clone(), ptx.compile(driver, &plan, &key, self.shared.settings.locate));
            tracing::debug!(submission.described.symbol, ?key, time = ?started.elapsed(), "compiled a checked copy");
        }
        ptx.copies[&key].as_ref().map_err(String::clone)?;
        for allocation in self
            .allocations
            .iter_mut()
            .filter(|it| tracking_of(it.about.bytes.start) != Tracking::None)
        {
            allocation
                .shadow
                .iter_mut()
                .for_each(|shadow| shadow.epoch = shadow.epoch.max(self.epoch));
        }
        let table = if needs_table {
            self.allocations.table(|it| tracking_of(it.about.bytes.start) != Tracking::None)
        } else {
            Vec::new()
        };
        let starts = Vec::from_iter(table.iter().map(|entry| entry.buffer.start));
        let buffer = |root: &Provenance| match self
            .allocations
            .get(root.bytes.start)
            .filter(|_| !root.is_foreign)
        {
            Some(allocation) => allocation.buffer(true),
            None => Buffer {
                start: root.bytes.start,
                size: root.bytes.end - root.bytes.start,
                shadow: None,
            },
        };
        let mut context = Context {
            results_layout: ResultsLayout {
                has_extents: key.1.has_extents,
                roots: roots.len(),
                table_entries: table.len(),
                kinds: if behaviour.has_kinds { submission.blocks() } else { 0 },
            },
            epoch: self.epoch,
            dynamic_shared_bytes: launch.shared_bytes,
            roots: roots.iter().map(buffer).collect(),
            root_entries: roots
                .iter()
                .map(|root| starts.binary_search(&root.bytes.start).ok())
                .collect(),
            ..Context::default()
        };
        let encoded_table = if needs_table {
            encode_table(&table, GPU_ADDRESSES.start..1 << 57)
        } else {
            Vec::new()
        };
        let digest_kernel = self
            .find_room(driver, ptx, &key, &mut context, encoded_table.len() as u64)
            .map_err(|error| format!("cannot be launched with its checks ({error})"))?;
        Ok((
            Prepared {
                plan,
                key,
                context,
                roots,
                table: starts,
                encoded_table,
                digest_kernel,
                set_at_entry,
            },
            uses,
        ))
    }

    /// Finds room for a launch's results and its table, and gives its copy the kernel's attributes.
    /// Returns the helper for its kinds.
    fn find_room(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        key: &CopyKey,
        context: &mut Context,
        table_bytes: u64,
    ) -> Result<Option<u64>> {
        let Some(Ok(copy)) = ptx.copies.get_mut(key) else { return Err(DriverError::Gone) };
        copy.copy_attributes(driver, ptx.function, self.attribute_changes)?;
        let buffers = self.contexts.entry(driver.call.context).or_default();
        if self.patience.is_none() {
            buffers
                .trim(driver, self.allocations.live_bytes.max(buffers.shadow_bytes + LEAST_BUDGET));
        }
        context.results =
            buffers.reserve(driver, Purpose::Results, context.results_layout.bytes())?;
        context.table = buffers.reserve(driver, Purpose::Table, table_bytes)?;
        (context.results_layout.kinds > 0)
            .then(|| buffers.helper(driver, helpers::DIGEST))
            .transpose()
    }
}

impl Prepared {
    pub fn statement_at(&self, address: u64) -> Option<&Statement> {
        let (function, index) = self.plan.layout.statement_at(address)?;
        self.plan.layout.body(function)?.statements.get(index)
    }

    /// Queues all that the copy must be told before its launch.
    pub fn queue_context(&self, driver: &mut Driver, copy: &CheckedCopy, stream: u64) {
        let Self { context, encoded_table, .. } = self;
        if !encoded_table.is_empty() {
            driver.queue_upload(context.table, encoded_table, stream);
        }
        for (constant, original) in &copy.constants {
            driver.queue(
                "cuMemcpyDtoDAsync_v2",
                &[*constant, original.start, original.end - original.start, stream],
            );
        }
        driver.queue(
            "cuMemsetD32Async",
            &[context.results, 0, context.results_layout.bytes() / 4, stream],
        );
        driver.queue_upload(copy.context, &context.encode(), stream);
    }

    /// Queues a read of the launch's results, which waits for it. Of the kinds, only a digest comes.
    pub fn queue_results(&self, driver: &mut Driver, stream: u64) {
        let (results, layout) = (self.context.results, &self.context.results_layout);
        if let Some(kernel) = self.digest_kernel {
            let (kinds, digest) =
                (results + layout.kinds_offset(), results + ResultsLayout::DIGEST_OFFSET);
            queue_helper(driver, kernel, [kinds, layout.kinds, digest], stream);
        }
        driver.queue_download(results, layout.kinds_offset(), stream);
    }
}

//! Gets a launch's checked copy ready, with the context that it is told and room for its results.

use crate::allocations::Allocation;
use crate::calls::Process;
use crate::children::MAX_RECORDS_BYTES;
use crate::device_buffers::{Purpose, queue_helper};
use crate::driver::{Driver, DriverError, Result};
use crate::kernels::{CheckedCopy, CopyKey, PtxCode};
use crate::shadows::Tracked;
use crate::submission::Submission;
use crate::uses::Uses;
use crate::{NotRewritten, Omission, Provenance};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpdbg_agent::log::Launch;
use warpdbg_instrument::{
    Buffer, Context, Plan, ResultsLayout, Tracking, Variant, encode_table, helpers,
};
use warpdbg_interp::{AddressSet, GPU_ADDRESSES};
use warpdbg_ptx::syntax::Statement;

const MAX_TABLE_ENTRIES: usize = 1 << 19;
/// The GPU memory that the checks may use beside shadow memory, however little the program has.
pub(crate) const LEAST_BUDGET: u64 = 64 << 20;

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

/// Returns the most registers that a copy may have, so that its launches are as legal as before.
fn register_limit(ptx: &PtxCode, submission: &Submission) -> u64 {
    const REGISTER_FILE: u64 = 65536;
    // Blocks that wait for each other must all fit on the GPU, as the original's do.
    let must_fit = submission.is_cooperative || ptx.patience.is_some();
    let room = if must_fit { 32 } else { REGISTER_FILE / submission.threads().next_power_of_two() };
    room.max(ptx.registers.next_multiple_of(8)).min(255)
}

impl Process {
    /// Prepares a launch of a checked copy, and returns it with what it may use.
    pub fn prepare(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        submission: &Submission,
        launch: &Launch,
        omissions: &mut Vec<Omission>,
    ) -> std::result::Result<(Prepared, Uses), NotRewritten> {
        let general = ptx.general.clone()?;
        self.has_unlogged_memory |= general.behaviour.uses_heap;
        let (plan, arguments, roots) = self.plan(driver, ptx, &general, &launch.arguments);
        let uses = self.uses(Some((&plan, &roots)), ptx, &launch.arguments);
        let needs_table = plan.behaviour.through_table.is_used();
        if self.has_unlogged_memory && needs_table {
            self.allocations.forget_freed();
        }
        let threads = submission.blocks().saturating_mul(submission.threads());
        let records_bytes =
            threads.saturating_mul(plan.children.per_thread * plan.children.record_bytes);
        if submission.blocks() > ResultsLayout::MAX_BLOCKS
            || records_bytes > MAX_RECORDS_BYTES
            || (needs_table && self.allocations.iter().count() > MAX_TABLE_ENTRIES)
        {
            return Err(NotRewritten::TooLarge);
        }
        let set_at_entry = self.set_before_first_use(&uses);
        let tracked = self.prepare_shadows(driver, &uses, submission.stream, omissions);
        let (variant, registers) =
            (self.variant(&roots, &tracked), register_limit(ptx, submission));
        let key = CopyKey { arguments, variant, registers };
        ptx.compile_once(driver, &plan, &key, self.shared.settings.locate)?;

        let (mut table, mut encoded_table) = (Vec::new(), Vec::new());
        if needs_table {
            let entries = self.allocations.table(|it| tracked.contains_key(&it.about.bytes.start));
            table.extend(entries.iter().map(|entry| entry.buffer.start));
            encoded_table = encode_table(&entries, GPU_ADDRESSES.start..1 << 57);
        }
        let results_layout = ResultsLayout {
            has_extents: key.variant.has_extents,
            roots: roots.len(),
            table_entries: table.len(),
            kinds: if plan.behaviour.has_kinds { submission.blocks() } else { 0 },
        };
        let entry = |root: &Provenance| table.binary_search(&root.bytes.start).ok();
        let context = Context {
            results_layout,
            epoch: self.epoch,
            dynamic_shared_bytes: launch.shared_bytes,
            roots: roots.iter().map(|root| self.buffer(root)).collect(),
            root_entries: roots.iter().map(entry).collect(),
            ..Context::default()
        };
        let mut prepared = Prepared {
            plan,
            key,
            context,
            roots,
            table,
            encoded_table,
            digest_kernel: None,
            set_at_entry,
        };
        self.find_room(driver, ptx, &mut prepared, records_bytes).map_err(NotRewritten::Launch)?;
        Ok((prepared, uses))
    }

    /// Returns what the host has set of those allocations that no kernel has used yet.
    fn set_before_first_use(&self, uses: &Uses) -> BTreeMap<u64, AddressSet> {
        let is_new = |it: &&Allocation| it.may_be_unset && it.shadow.is_none();
        let new = uses.keys().filter_map(|start| self.allocations.get(*start)).filter(is_new);
        new.map(|it| (it.about.bytes.start, it.newly_set())).collect()
    }

    fn variant(&self, roots: &[Provenance], tracked: &Tracked) -> Variant {
        let tracking = |root: &Provenance| {
            let live = tracked.get(&root.bytes.start).filter(|_| root.freed_by.is_none());
            live.copied().unwrap_or(Tracking::None)
        };
        Variant {
            tracking: roots.iter().map(tracking).collect(),
            has_extents: self.streams.are_several,
        }
    }

    fn buffer(&self, Provenance { bytes, is_foreign, .. }: &Provenance) -> Buffer {
        match self.allocations.get(bytes.start).filter(|_| !is_foreign) {
            Some(allocation) => allocation.buffer(true),
            None => Buffer { start: bytes.start, size: bytes.end - bytes.start, shadow: None },
        }
    }

    /// Finds room for a launch's results, table and children, and gives its copy the kernel's attributes.
    fn find_room(
        &mut self,
        driver: &mut Driver,
        ptx: &mut PtxCode,
        prepared: &mut Prepared,
        records_bytes: u64,
    ) -> Result {
        let Prepared { key, context, encoded_table, digest_kernel, .. } = prepared;
        let Some(Ok(copy)) = ptx.copies.get_mut(key) else { return Err(DriverError::Gone) };
        copy.copy_attributes(driver, ptx.function, self.attribute_changes)?;
        let buffers = self.contexts.entry(driver.call.context).or_default();
        if self.patience.is_none() {
            buffers
                .trim(driver, self.allocations.live_bytes.max(buffers.shadow_bytes + LEAST_BUDGET));
        }
        context.results =
            buffers.reserve(driver, Purpose::Results, context.results_layout.bytes())?;
        context.table = buffers.reserve(driver, Purpose::Table, encoded_table.len() as u64)?;
        context.children = buffers.reserve(driver, Purpose::Children, records_bytes)?;
        if context.results_layout.kinds > 0 {
            *digest_kernel = Some(buffers.helper(driver, helpers::DIGEST)?);
        }
        Ok(())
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

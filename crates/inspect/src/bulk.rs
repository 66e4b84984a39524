//! Reads many threads of a live GPU at once.

use crate::{Inspector, Thread};
use std::collections::HashSet;
use warpdbg_report::Result;
use warpdbg_target::{BulkReader, Extent, Lane, Machine};

/// Up to this many live threads are read one by one. For more, a bulk read is quicker.
const BULK_THRESHOLD: usize = 128;
/// The most PCs at which a thread is sampled. With more, all memory is taken to be needed.
const MAX_TRIED_PLACES: usize = 256;

impl Inspector<'_> {
    /// Calls `read` with a machine on which all these lanes can be read quickly.
    ///
    /// A bulk read costs more if it includes memory. So `sample` is first run on one thread at each
    /// PC, and must ask of that thread what `read` will ask of each.
    pub fn reading_many<T>(
        &self,
        lanes: &[Lane],
        sample: impl Fn(&Thread<'_>),
        read: impl FnOnce(&dyn Machine) -> Result<T>,
    ) -> Result<T> {
        let machine = self.machine()?;
        let is_worthwhile =
            |bulk: &&dyn BulkReader| lanes.len() > BULK_THRESHOLD || bulk.has_all_threads();
        let Some(bulk) = machine.bulk_reader().filter(is_worthwhile) else {
            machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect::<Vec<_>>());
            return read(machine);
        };
        // What another lane needs beyond the samples is read from the live GPU.
        let (reads_before, mut places) = (bulk.private_reads(), HashSet::new());
        for lane in lanes.iter().filter(|lane| places.insert(lane.pc)).take(MAX_TRIED_PLACES) {
            sample(&self.thread_on(machine, *lane));
        }
        let needs_memory = places.len() >= MAX_TRIED_PLACES || bulk.private_reads() != reads_before;
        read(&*bulk.all_threads(if needs_memory { Extent::Memory } else { Extent::Registers })?)
    }
}

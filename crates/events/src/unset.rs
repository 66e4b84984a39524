//! Follows which device memory nothing has set, in the order in which work really runs.

use crate::{Hazard, Work};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::ByteSet;

/// Updates the `unset` bytes for work that has run. Returns a hazard if the work is a copy that
/// brings only unset bytes to the host.
pub(crate) fn follow<S: Clone>(unset: &mut Arc<ByteSet>, work: &Work<S>) -> Option<Hazard<S>> {
    let Work { accesses, rows, .. } = work;
    let is_unset_export = |(source, destination): &(Range<u64>, Option<u64>)| {
        destination.is_none() && unset.covers(source.clone())
    };
    let export = rows.first().zip(accesses.first()).filter(|_| rows.iter().all(is_unset_export));
    // A copy within the device leaves unset whatever it takes from unset memory.
    let mut carried = Vec::new();
    for (source, destination) in rows {
        let moved = |run: Range<u64>| {
            let start = (*destination)? + (run.start - source.start);
            Some(start..start + (run.end - run.start))
        };
        carried.extend(unset.runs(source.clone()).into_iter().filter_map(moved));
    }
    for access in accesses.iter().filter(|access| access.usage.is_write) {
        Arc::make_mut(unset).subtract(&access.bytes);
    }
    carried.into_iter().for_each(|run| Arc::make_mut(unset).insert(run));
    export.map(|((first, _), access)| Hazard::UnsetCopy {
        copy: access.source.clone(),
        address: first.start,
    })
}

//! Tells the analysis of races between streams which bytes a launch has used.

use crate::Source;
use crate::calls::Process;
use crate::kernels::PtxCode;
use crate::launch::Finished;
use crate::prepare::Prepared;
use std::sync::Arc;
use warpdbg_cuda::Usage;
use warpdbg_events::{Density, Span};
use warpdbg_instrument::{Extent, RootUse};

/// Returns the extents of a buffer whose use has not been measured: all of it, in each way that the
/// kernel's code can use it.
fn possible_extents(used: &RootUse, size: u64) -> Vec<Extent> {
    let usages = [(Usage::READ, &used.reads), (Usage::WRITE, &used.writes)].into_iter();
    let possible = usages.filter(|(_, statements)| !statements.is_empty());
    possible.map(|(usage, _)| Extent { usage, offsets: 0..size, is_dense: false }).collect()
}

impl Process {
    pub fn spans(&self, ptx: &PtxCode, finished: &Finished) -> Vec<Span<Arc<Source>>> {
        let Some(Prepared { plan, context, roots, table, .. }) = &finished.prepared else {
            return Vec::new();
        };
        let (layout, results) = (&context.results_layout, &finished.results);
        let of_roots = roots.iter().zip(&plan.behaviour.roots).enumerate();
        let of_roots = of_roots.map(|(index, (root, used))| {
            (
                root.bytes.start,
                layout.has_extents.then(|| layout.root_extents(results, index)),
                used,
            )
        });
        let of_table = table.iter().enumerate().map(|(index, start)| {
            let measured = layout.has_extents.then(|| layout.entry_extents(results, index));
            (*start, measured, &plan.behaviour.through_table)
        });
        let may_signal = self.streams.has_unseen_order || ptx.patience.is_some();
        let mut spans = Vec::new();
        for (start, measured, used) in of_roots.chain(of_table) {
            let Some(allocation) = self.allocations.holding(start) else { continue };
            let measured = measured.filter(|_| allocation.size() < u32::MAX.into());
            let sparse = if measured.is_some() { Density::Ends } else { Density::Unknown };
            let extents = measured.unwrap_or_else(|| possible_extents(used, allocation.size()));
            for Extent { usage, offsets, is_dense } in extents {
                let source = Arc::new(Source::Launch {
                    named: finished.named.clone(),
                    code: ptx.code.clone(),
                    statements: if usage.is_write { &used.writes } else { &used.reads }.clone(),
                });
                let bytes = start + offsets.start..start + offsets.end;
                let density = if is_dense { Density::All } else { sparse };
                spans.push(Span { source, usage, bytes, density, may_signal });
            }
        }
        spans
    }
}

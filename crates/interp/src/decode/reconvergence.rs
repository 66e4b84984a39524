//! The order in which diverged lanes run, so that they meet again as early as they can.

use petgraph::graphmap::DiGraphMap;
use warpdbg_ptx::syntax::Body;

/// Loops that nest deeper keep the order of the text.
const MAX_NESTING: u32 = 32;

/// Returns each statement's rank. A statement comes after all that lead to it, apart from the end
/// of its own loop, and what follows a loop comes after the whole loop.
pub(super) fn ranks(body: &Body) -> Vec<u32> {
    let mut order = Vec::new();
    arrange(body, &Vec::from_iter(0..body.blocks.len()), None, 0, &mut order);
    let mut ranks = vec![0; body.statements.len()];
    let statements = order.into_iter().flat_map(|block| body.blocks[block].statements.clone());
    statements.zip(0..).for_each(|(statement, rank)| ranks[statement] = rank);
    ranks
}

/// Appends the sorted `blocks` to `order`. Without the edges to its `head`, a loop falls into
/// parts.
fn arrange(body: &Body, blocks: &[usize], head: Option<usize>, depth: u32, order: &mut Vec<usize>) {
    let mut graph = DiGraphMap::<usize, (), rustc_hash::FxBuildHasher>::default();
    for &from in blocks {
        graph.add_node(from);
        for &to in &body.blocks[from].successors {
            if Some(to) != head && blocks.binary_search(&to).is_ok() {
                graph.add_edge(from, to, ());
            }
        }
    }
    for mut part in petgraph::algo::kosaraju_scc(&graph).into_iter().rev() {
        part.sort_unstable();
        if part.len() == 1 || depth == MAX_NESTING {
            order.extend(part);
            continue;
        }
        let is_entered = |&block: &usize| {
            let mut sources = graph.neighbors_directed(block, petgraph::Incoming);
            sources.any(|from| part.binary_search(&from).is_err())
        };
        let head = part.iter().copied().find(is_entered).unwrap_or(part[0]);
        arrange(body, &part, Some(head), depth + 1, order);
    }
}

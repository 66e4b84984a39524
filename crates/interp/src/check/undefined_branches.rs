//! Branches on a value that was shuffled from a lane that took no part.
//!
//! In a reduction over part of a warp, the upper lanes compute with such values, and their results are
//! thrown away. They may branch meanwhile, as `w > v ? w : v` and a 64-bit division do. That is no use
//! of the value if both arms only compute. What either arm assigns is then undefined in its turn, from
//! where the arms meet.

use super::StatementCheck;
use super::plan::Plan;
use super::tags::{Event, Tag};
use petgraph::algo::dominators::simple_fast;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxBuildHasher;
use std::rc::Rc;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, ControlFlow, Space, Statement, Synchronisation};

/// Calls that nest deeper are taken to have effects.
const MAX_CALL_DEPTH: u32 = 6;

/// The statements that a guard decides about, if they only compute.
pub(super) struct Arms {
    /// The statement at which the arms meet again.
    join: usize,
    /// The rows that the arms assign.
    rows: Vec<usize>,
}

/// Lanes that have branched on an undefined value, and have not come to the join yet.
pub(super) struct OpenBranch {
    arms: Rc<Arms>,
    /// The function, and the first row of its call.
    call: (usize, usize),
    lanes: u32,
    tag: Tag,
}

/// Returns whether a statement changes only registers and the parameters of calls.
fn only_computes(layout: &Layout, statement: &Statement, depth: u32) -> bool {
    if let Some((callee, _)) = statement.call() {
        let function = callee.and_then(|name| layout.function(name));
        let body = function.and_then(|index| layout.body(index));
        return body.filter(|_| depth < MAX_CALL_DEPTH).is_some_and(|body| {
            body.statements.iter().all(|inner| only_computes(layout, inner, depth + 1))
        });
    }
    let is_private = |(_, space)| space == Space::Parameter;
    statement.destination().is_none_or(is_private)
        && !statement.has("sync")
        && statement.effects().sync != Synchronisation::Block
        && statement.effects().control != ControlFlow::Exit
}

/// Returns the first block that every path from `block` reaches.
fn post_dominator(body: &Body, block: usize) -> Option<usize> {
    let (mut reversed, end) =
        (DiGraphMap::<usize, (), FxBuildHasher>::default(), body.blocks.len());
    for (from, node) in body.blocks.iter().enumerate() {
        for &to in node.successors.iter().chain(node.successors.is_empty().then_some(&end)) {
            reversed.add_edge(to, from, ());
        }
    }
    reversed.add_node(end);
    simple_fast(&reversed, end).immediate_dominator(block).filter(|join| *join != end)
}

impl Arms {
    /// Finds the arms of the guarded statement at `index`, or `None` if they have any side effect.
    fn of(layout: &Layout, body: &Body, plans: &[Plan], index: usize) -> Option<Self> {
        let join = match body.statements[index].ends_block() {
            true => body.blocks[post_dominator(body, body.block_of(index))?].statements.start,
            false => index + 1,
        };
        let arms = body.reachable_from(index, |at| at != join).filter(|at| *at != join);
        let inside = Vec::from_iter(arms.chain([index]));
        let rows = inside.iter().flat_map(|at| plans[*at].written_rows()).collect();
        let is_harmless = inside.iter().all(|at| only_computes(layout, &body.statements[*at], 0));
        is_harmless.then_some(Self { join, rows })
    }
}

impl StatementCheck<'_> {
    /// Takes note that a lane's guard has this tag.
    pub fn branch_on(&mut self, tag: Tag, lane: usize) {
        let is_shuffled = matches!(tag, Tag::Unwritten(cause)
            if matches!(self.causes.get(cause).event, Event::UndefinedLane(..)));
        let Some(arms) = is_shuffled.then(|| self.arms()).flatten() else {
            return self.depend_on(tag, lane);
        };
        let call = (self.step.function, self.step.first_row);
        let open = &mut self.block.open_branches[self.step.first.warp()];
        let is_known = |branch: &OpenBranch| {
            Rc::ptr_eq(&branch.arms, &arms) && branch.call == call && branch.lanes >> lane & 1 == 1
        };
        if !open.iter().any(is_known) {
            open.push(OpenBranch { arms, call, lanes: 1 << lane, tag });
        }
    }

    fn arms(&mut self) -> Option<Rc<Arms>> {
        let (layout, step, plans) = (self.launch.layout(), self.step, self.plans);
        let body = layout.body(step.function)?;
        let find = || Arms::of(layout, body, plans, step.statement).map(Rc::new);
        self.arms.entry(step.address).or_insert_with(find).clone()
    }

    /// Tags what the arms have assigned, in the lanes that have come to where those meet.
    pub fn close_branches(&mut self) {
        let (step, warp) = (self.step, self.step.first.warp());
        let is_here = |branch: &mut OpenBranch| {
            (branch.call, branch.arms.join) == ((step.function, step.first_row), step.statement)
                && branch.lanes & step.lanes != 0
        };
        for OpenBranch { arms, lanes, tag, .. } in
            self.block.open_branches[warp].extract_if(.., is_here)
        {
            let tags = &mut self.block.tags[warp];
            arms.rows.iter().for_each(|row| tags.fill(step.first_row + row, lanes, tag));
        }
    }
}

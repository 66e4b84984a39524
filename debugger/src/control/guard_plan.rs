//! Compiles what a breakpoint asks of a thread into a guard for one of its addresses.

use super::BreakRequest;
use crate::coordinates::Selection;
use crate::inspect::expression::{Expression, Unfiltered};
use crate::inspect::{ArgumentNames, Thread};
use crate::target::detours::Room;
use crate::target::snapshot::Snapshot;
use crate::target::{Image, Lane, Modules};
use std::sync::Arc;
use warpdbg_dwarf::Pc;
use warpdbg_guard::{Detour, Obstacle, Relation, Special, Test, Value};

/// Why the host judges threads that the GPU could have left out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Shortfall {
    #[error(transparent)]
    Condition(#[from] Unfiltered),
    #[error(transparent)]
    Code(#[from] Obstacle),
    #[error("too few registers are free there, or not every way to it can be guarded")]
    Cramped,
    #[error("it names a register, which a guard may overwrite")]
    Register,
    #[error("guards are only for sm_90")]
    Architecture,
    #[error("another breakpoint is at the same instruction, or just before it")]
    Neighbour,
    #[error("there is no room for more guards")]
    Full,
}

/// The guard, and why it does not do the whole job if it does not.
pub(super) fn plan(
    image: &Arc<Image>,
    site: Pc,
    request: &BreakRequest,
    room: Room,
    names: Option<&ArgumentNames>,
) -> Result<(Detour, Option<Shortfall>), Shortfall> {
    let function = image.module.function_at(site).filter(|_| image.module.sm() == 90);
    let function = function.ok_or(Shortfall::Architecture)?;
    if request.condition.iter().chain(request.traced()).any(Expression::names_register) {
        return Err(Shortfall::Register);
    }
    let lane = Lane::imagined_at(site);
    let blank = Snapshot::blank(lane.thread, Modules(vec![image.clone()]));
    let mut thread = Thread::new(&blank, lane);
    thread.argument_names = names;
    let (mut tests, mut gap) = (selection_tests(&request.selection), None);
    if let Some((condition, frame)) = request.condition.as_ref().zip(thread.frames().next()) {
        let (test, left_out) = frame.filter(condition);
        gap = left_out.map(Shortfall::from);
        tests.push(test);
    }
    match Detour::build(&function, site, &Test::All(tests), room.start, room.switch) {
        Ok(detour) => {
            let gap = gap.or((!detour.is_whole).then_some(Shortfall::Cramped));
            Ok((detour, gap))
        }
        // With nothing left to test, the cause is the condition.
        Err(obstacle @ Obstacle::NoRegisters) => Err(gap.unwrap_or(obstacle.into())),
        Err(obstacle) => Err(obstacle.into()),
    }
}

fn selection_tests(selection: &Selection) -> Vec<Test> {
    let spans = [
        (&selection.blocks, Special::BlockIdx as fn(u8) -> Special),
        (&selection.threads, Special::ThreadIdx),
    ];
    let mut tests = Vec::new();
    for (span, index) in spans {
        for (axis, range) in (0..).zip(span.iter().flat_map(|own| own.axes())) {
            let mut test = |relation: Relation, bound: u32| {
                tests.push(Test::compare(
                    relation,
                    Value::special(index(axis)),
                    Value::word(bound),
                ));
            };
            match range.into_inner() {
                (first, last) if first == last => test(Relation::EQUAL, first),
                (0, u32::MAX) => {}
                (first, last) => {
                    test(Relation::LESS.negated(), first);
                    test(Relation::GREATER.negated(), last);
                }
            }
        }
    }
    tests
}

/// For the tests, which have no GPU: the guard and its shortfall, or why there is none.
#[doc(hidden)]
pub fn compile_guard(
    image: &Arc<Image>,
    site: Pc,
    request: &BreakRequest,
    start: Pc,
    switch: u64,
) -> Result<(Detour, Option<String>), String> {
    let planned = plan(image, site, request, Room { start, switch }, None);
    planned
        .map(|(detour, gap)| (detour, gap.map(|own| own.to_string())))
        .map_err(|own| own.to_string())
}

//! Compiles what a breakpoint asks of a thread into a guard for one of its addresses.

use crate::BreakRequest;
use std::sync::Arc;
use warpdbg_cuda::{Arch, Pc, Register, Selection, Space};
use warpdbg_guard::{Detour, Filter, GuardError, MAX_WORDS, Memory, Relation, Special};
use warpdbg_guard::{TraceOutput, Value};
use warpdbg_inspect::{ArgumentNames, Expression, Thread, Unfiltered, inputs_of};
use warpdbg_target::{GuardRoom, Image, Input, Lane, Modules, Snapshot};

/// Why the host must evaluate threads that a guard could have left out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortfall {
    #[error(transparent)]
    Condition(#[from] Unfiltered),
    #[error(transparent)]
    Code(#[from] GuardError),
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
    #[error(
        "each hit stops the GPU, because the trace follows a pointer or a varying index, or reads over {MAX_WORDS} words"
    )]
    Unrecordable,
    #[error("each hit stops the GPU, because there is no buffer for this trace")]
    Unbuffered,
}

/// A compiled guard for one address.
pub(crate) struct Plan {
    pub detour: Detour,
    /// Why the guard leaves some of the job to the host.
    pub shortfall: Option<Shortfall>,
    /// What the guard writes to the trace buffer, if it writes there.
    pub inputs: Option<Vec<Input>>,
}

/// The trace buffer's address, and the tag for this guard's records.
pub(crate) type Outlet = (u64, u16);

pub(crate) fn plan(
    image: &Arc<Image>,
    site: Pc,
    request: &BreakRequest,
    room: GuardRoom,
    outlet: Option<Outlet>,
    names: Option<&ArgumentNames>,
) -> Result<Plan, Shortfall> {
    let function = image.module.function_at(site).filter(|_| image.module.arch() == Arch::SM_90);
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
    let test = Filter::All(tests);
    if !request.stops() {
        let recorded = outlet.ok_or(Shortfall::Unbuffered).and_then(|(buffer, tag)| {
            let expressions = request.condition.iter().chain(request.traced());
            let inputs = inputs_of(expressions, image, site, names);
            let inputs =
                inputs.filter(|inputs| inputs.len() <= MAX_WORDS).ok_or(Shortfall::Unrecordable)?;
            let words = inputs.iter().map(|input| value_of(*input, function.is_kernel));
            let words = &words.collect::<Option<Vec<_>>>().ok_or(Shortfall::Unrecordable)?;
            let recording = TraceOutput { buffer, tag, words };
            let detour =
                Detour::build(&function, site, &test, room.start, room.switch, Some(recording))?;
            Ok(Plan::of(detour, gap.clone(), Some(inputs)))
        });
        match recorded {
            Ok(plan) => return Ok(plan),
            Err(why) => gap = gap.or(Some(why)),
        }
    }
    match Detour::build(&function, site, &test, room.start, room.switch, None) {
        Ok(detour) => Ok(Plan::of(detour, gap, None)),
        // With nothing left to test, the cause is the condition.
        Err(obstacle @ GuardError::NoRegisters) => Err(gap.unwrap_or(obstacle.into())),
        Err(obstacle) => Err(obstacle.into()),
    }
}

impl Plan {
    fn of(detour: Detour, gap: Option<Shortfall>, inputs: Option<Vec<Input>>) -> Self {
        Self { shortfall: gap.or((!detour.is_whole).then_some(Shortfall::Cramped)), detour, inputs }
    }
}

fn value_of(input: Input, is_kernel: bool) -> Option<Value> {
    let (memory, base, offset) = match input {
        Input::Register(Register::General(number)) => return Some(Value::register(number)),
        Input::Register(Register::Predicate(number)) => return Some(Value::predicate(number)),
        Input::Word(Space::Local, offset) => {
            (Memory::Local, value_of(Input::Register(Register::STACK_POINTER), is_kernel)?, offset)
        }
        Input::Word(Space::Shared, offset) => (Memory::Shared, Value::word(0), offset),
        Input::Word(Space::Parameter, offset) if is_kernel => {
            (Memory::Parameters, Value::word(0), offset)
        }
        _ => return None,
    };
    Some(Value::load(memory, base, offset))
}

fn selection_tests(selection: &Selection) -> Vec<Filter> {
    let spans = [
        (&selection.blocks, Special::BlockIdx as fn(u8) -> Special),
        (&selection.threads, Special::ThreadIdx),
    ];
    let mut tests = Vec::new();
    for (span, index) in spans {
        for (axis, range) in (0..).zip(span.iter().flat_map(|span| span.axes())) {
            let mut test = |relation: Relation, bound: u32| {
                let coordinate = Value::special(index(axis));
                tests.push(Filter::compare(relation, coordinate, Value::word(bound)));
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

/// Compiles a guard without a GPU, for tests. Returns the guard and its shortfall, or why there is
/// none.
#[doc(hidden)]
pub fn compile_guard(
    image: &Arc<Image>,
    site: Pc,
    request: &BreakRequest,
    start: Pc,
    switch: u64,
) -> Result<(Detour, Option<String>), String> {
    let planned = plan(image, site, request, GuardRoom { start, switch }, None, None);
    planned
        .map(|plan| (plan.detour, plan.shortfall.map(|shortfall| shortfall.to_string())))
        .map_err(|shortfall| shortfall.to_string())
}

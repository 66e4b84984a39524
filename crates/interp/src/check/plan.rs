//! What a check needs to know of each statement. It is worked out once.

use super::LineLookup;
use super::callers::Caller;
use super::deferred::plan_deferrals;

use super::idioms::{
    constant, ends_logarithm, expf_argument, joins_zero_tests, library_code, sets_field,
};
use super::pipeline::AsyncRole;
use super::regions::Regions;
use super::strength::{AccessMode, RegisterUses, access_mode, ordering};
use super::tags::Tag;
use super::unassigned::{Assignments, plan_assignments};
use crate::Launch;
use crate::decode::Action;
use crate::machine::{Destination, Source};
use std::ops::Range;

use warpdbg_ptx::syntax::{Class, Family, MemoryEffect, Opcode, Operand, Space, Statement};
use warpdbg_ptx::syntax::{RegisterId, Synchronisation, Type};

/// How a statement passes the tags of its inputs on to its results.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum TagRule {
    Copy,
    Select,
    /// The maths library's choice of -∞ for the logarithm of 0.
    Logarithm,
    /// The inputs from this one on are added.
    Sum(usize),
    Difference,
    /// `and` or `or`, with the value of one input that makes the other count for nothing.
    Mask(u64),
    Bits,
    Compare,
    Float {
        result: Type,
        operand: Type,
    },
    Matrix(Type),
    Other,
    Load(Type),
    Store(Type),
    Atomic(Type),
    /// A texture lookup, whose results may mix several texels.
    Sample,
    /// Any other memory access. It gives memory no tags.
    Transfer,
    /// An operation on an mbarrier.
    Signal,
    Fence,
    /// The statement's inputs decide where lanes go.
    Control,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub row: Option<usize>,
    pub value: Source,
    /// The tag of an input that is a variable's address.
    pub fixed: Tag,
    pub is_nan: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub place: Destination,
    pub is_read: bool,
}

/// What a check needs to know of one statement.
pub(super) struct Plan {
    pub rule: TagRule,
    pub opcode: Opcode,
    /// The last type that the statement names.
    pub ty: Type,
    /// The size of the smallest type that the statement names.
    pub narrowest_bytes: u64,
    pub assignments: Assignments,
    pub guard: Option<usize>,
    /// The value operands. The product that ends an `expf` has that function's argument as a third.
    pub inputs: Vec<Input>,
    pub addresses: Vec<Input>,
    /// The coordinates of a tile, or the handle and the coordinates of a texture or a surface.
    pub coordinates: Vec<Input>,
    /// The results, with `None` for `_`.
    pub outputs: Vec<Option<Output>>,
    pub mode: AccessMode,
    pub async_role: Option<AsyncRole>,
    /// The statement names shared memory as that of its own block, and not of its cluster.
    pub is_for_own_block: bool,
    /// For `ldmatrix` and `stmatrix`, whether it transposes.
    pub moves_matrices: Option<bool>,
    pub ends_thread: bool,
    /// The statement publishes its thread's earlier accesses.
    pub releases: bool,
    /// The statement orders its thread's later accesses after the releases that the thread has read.
    pub acquires: bool,
    /// The statement is a swap or an exchange whose result is used.
    pub may_take_lock: bool,
    /// The statement is a load whose value an optimised build may not use.
    pub may_be_discarded: bool,
    pub ends_block: bool,
    /// The bytes, in the call's frame, of the stack variable whose address the statement takes.
    pub stack_variable: Option<Range<u32>>,
    /// The statement is `mbarrier.inval`.
    pub invalidates: bool,
    pub is_together: bool,
    pub is_collective: bool,
    pub is_parameter: bool,
    /// The statement waits for an mbarrier.
    pub waits: bool,
    /// What the statement finds in memory does not matter to what it leaves.
    pub overwrites: bool,
    /// For a `wmma` load or store, the number of elements from one row to the next.
    pub stride: Option<Source>,
    /// The statement adds +∞, as the maths library does to overflow.
    pub overflows: bool,
    pub in_library: bool,
    /// The statement is how a maths function could give an infinity without computing it.
    pub may_overflow: bool,
    pub is_from_bits: bool,
    pub sets_field: bool,
    /// The statement is an `or` that any operand other than 0 decides.
    pub joins_zero_tests: bool,
}

impl Plan {
    /// Returns the row of an input, if the statement has that input and it is a register.
    pub fn input_row(&self, input: usize) -> Option<usize> {
        self.inputs.get(input)?.row
    }

    /// Returns everything that the statement reads but its guard, with the inputs first.
    pub fn operands(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().chain(&self.addresses).chain(&self.coordinates)
    }

    pub fn read_rows(&self) -> impl Iterator<Item = usize> {
        self.operands().filter_map(|input| input.row).chain(self.guard)
    }

    pub fn written_rows(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().flatten().map(|output| output.place.low as usize)
    }
}

pub(super) fn rule(statement: &Statement) -> TagRule {
    use Opcode::{Bfe, Bfi, Lop3, Movmatrix, Prmt, Shf, Shl, Shr, Xor};
    let (opcode, effects, types) =
        (statement.opcode(), statement.effects(), || statement.mnemonic.types());
    let [first, last] = [types().next(), types().next_back()].map(|ty| ty.unwrap_or(Type::B32));
    let has_list = statement.operands.iter().any(|operand| operand.items().len() > 1);
    match (opcode.family(), opcode) {
        (_, Opcode::St | Opcode::Red) if statement.has("async") => TagRule::Transfer,
        (Family::Load, _) | (_, Opcode::Suld) => TagRule::Load(last),
        (Family::Store, _) | (_, Opcode::Sust) => TagRule::Store(last),
        (_, Opcode::Tex | Opcode::Tld4) => TagRule::Sample,
        (Family::Atomic, _) => TagRule::Atomic(last),
        _ if effects.sync == Synchronisation::Mbarrier => TagRule::Signal,
        (Family::AsyncCopy | Family::Matrix | Family::TensorMap, _)
            if effects.memory != MemoryEffect::None =>
        {
            TagRule::Transfer
        }
        (_, Opcode::Mma | Opcode::Wmma) => TagRule::Matrix(first),
        (Family::Fence, _) => TagRule::Fence,
        (Family::Barrier, _) | (_, Opcode::Brx | Opcode::Call) => TagRule::Control,
        (_, Opcode::Selp) => TagRule::Select,
        (_, Opcode::Setp | Opcode::Set | Opcode::Testp | Opcode::Isspacep) => TagRule::Compare,
        (_, Opcode::Mov) if has_list => TagRule::Bits,
        (_, Opcode::Mov | Opcode::Cvta | Opcode::Mapa) => TagRule::Copy,
        _ if first.format().or(last.format()).is_some() => {
            TagRule::Float { result: first, operand: last }
        }
        (_, Opcode::Cvt) => TagRule::Copy,
        (_, Opcode::Add) => TagRule::Sum(0),
        (_, Opcode::Mad) => TagRule::Sum(2),
        (_, Opcode::Sub) => TagRule::Difference,
        (_, Opcode::And) => TagRule::Mask(0),
        (_, Opcode::Or) => TagRule::Mask(last.mask()),
        (_, Xor | Lop3 | Prmt | Bfi | Bfe | Shl | Shr | Shf | Movmatrix) => TagRule::Bits,
        _ => TagRule::Other,
    }
}

pub(super) fn plans(
    launch: &Launch,
    function: usize,
    regions: &mut Regions,
    lines: &LineLookup,
    has_retesting_atomic: bool,
    caller: &Caller,
) -> Vec<Plan> {
    let layout = launch.layout();
    let Some(body) = layout.body(function) else { return Vec::new() };
    let (code, uses) = (
        launch.code(function),
        RegisterUses::of(body, function == layout.kernel(), has_retesting_atomic),
    );
    let (frame, is_read) = (&code.frame, &uses.is_read);
    let in_library = library_code(layout, function, lines);
    let stack_offsets: Vec<_> =
        body.statements.iter().filter_map(|statement| body.stack_offset(statement)).collect();
    let stack_variable = |offset: u32| {
        let next = stack_offsets.iter().filter(|next| **next > offset).min();
        let end = next.map_or(frame.depot.end, |next| frame.depot.start.saturating_add(*next));
        Some(frame.depot.start.checked_add(offset)?..end).filter(|bytes| !bytes.is_empty())
    };
    let plan = |(index, statement): (usize, &Statement)| {
        let rule = if ends_logarithm(body, index) { TagRule::Logarithm } else { rule(statement) };
        let mut sources = Vec::from_iter(statement.sources());
        sources.extend(expf_argument(body, statement));
        let ty = statement.mnemonic.types().next_back().unwrap_or(Type::B64);
        let mut input = |leaf: &Operand| {
            let register = match leaf {
                Operand::Register(register) | Operand::Not(register) => {
                    Some(frame.register(*register))
                }
                _ => None,
            };
            let owner = matches!(leaf, Operand::Variable(..)).then_some(function);
            let pointer = leaf.name().and_then(|name| match layout.variable(owner, name)? {
                (Space::Shared, at) => regions.shared_pointer(name, at),
                (Space::Global | Space::Constant, at) => regions.pointer(Space::Global, at, None),
                _ => None,
            });
            let bits = Source::constant(leaf.bits_as(ty).unwrap_or(0));
            Input {
                row: register.map(|rows| rows.low as usize),
                value: register.map_or(bits, |rows| rows.source()),
                fixed: pointer.map_or(Tag::None, Tag::Pointer),
                is_nan: register.is_none()
                    && matches!(ty.class, Class::Float(_) | Class::Bits)
                    && constant(body, leaf).is_some_and(f64::is_nan),
            }
        };
        let (addresses, values): (Vec<&Operand>, Vec<_>) =
            sources.iter().partition(|it| it.is_address());
        // In `[map, {x, y}]`, only the first part is an address. A texture's handle is none.
        let bases = usize::from(statement.opcode().family() != Family::Texture);
        let coordinates =
            addresses.iter().flat_map(|address| address.leaves().into_iter().skip(bases));
        let addresses =
            addresses.iter().flat_map(|address| address.leaves().into_iter().take(bases));
        let results = statement.operands.iter().take(usize::from(!statement.defines.is_empty()));
        let output = |item: &Operand| {
            item.register().map(|it| Output { place: frame.register(it), is_read: is_read[it.0] })
        };
        let is_float = |it: RegisterId| body.registers[it.0].ty.format().is_some();
        let is_move = statement.opcode() == Opcode::Mov;
        let mut read = values.iter().flat_map(|value| value.leaves()).filter_map(Operand::register);
        let is_from_bits =
            is_move && statement.defines.iter().all(|it| is_float(*it)) && !read.all(is_float);
        let is_choice = rule == TagRule::Select
            || (is_move && statement.defines.iter().any(|it| body.only_definition(*it).is_none()));
        let stride = match (statement.opcode(), &statement.operands[..]) {
            (Opcode::Wmma, [_, _, stride]) if rule == TagRule::Transfer => {
                Some(input(stride).value)
            }
            _ => None,
        };
        let is_refused = matches!(code.instructions[index].action, Action::Refused(_));
        let (releases, acquires) = ordering(statement, rule);
        let mode = access_mode(body, index, rule, &uses, caller);
        Plan {
            in_library: in_library[index],
            may_overflow: in_library[index]
                && (is_from_bits || is_choice)
                && statement.defines.len() == 1,
            is_from_bits,
            sets_field: sets_field(body, index),
            joins_zero_tests: joins_zero_tests(body, index),
            narrowest_bytes: statement.mnemonic.types().map(Type::bytes).min().unwrap_or(0),
            assignments: Assignments::default(),
            rule,
            ty,
            opcode: statement.opcode(),
            guard: statement.guard.map(|it| frame.register(it.register).low as usize),
            overflows: statement.opcode() == Opcode::Add
                && values.iter().any(|value| constant(body, value) == Some(f64::INFINITY)),
            inputs: values.into_iter().flat_map(Operand::leaves).map(&mut input).collect(),
            coordinates: coordinates.map(&mut input).collect(),
            addresses: addresses.map(input).collect(),
            outputs: results.flat_map(Operand::items).map(output).collect(),
            mode,
            may_take_lock: (statement.has("cas") || statement.has("exch")) && mode.decides,
            async_role: AsyncRole::of(statement),
            is_for_own_block: statement.space() == Space::Shared
                && !statement.mnemonic.modifiers().any(|name| name == "shared::cluster"),
            moves_matrices: matches!(statement.opcode(), Opcode::Ldmatrix | Opcode::Stmatrix)
                .then(|| statement.has("trans")),
            ends_thread: statement.opcode() == Opcode::Exit
                || (statement.opcode() == Opcode::Ret && function == layout.kernel()),
            releases,
            acquires,
            may_be_discarded: false,
            ends_block: statement.ends_block(),
            stack_variable: body.stack_offset(statement).and_then(stack_variable),
            invalidates: statement.has("inval"),
            is_collective: statement.effects().sync == Synchronisation::Lanes && !is_refused,
            is_parameter: statement.space() == Space::Parameter,
            waits: statement.has("test_wait") || statement.has("try_wait"),
            overwrites: statement.has("exch") || statement.has("init"),
            stride,
            is_together: statement.effects().sync == Synchronisation::Warp,
        }
    };
    let mut plans: Vec<_> = body.statements.iter().enumerate().map(plan).collect();
    plan_assignments(body, &mut plans);
    if !layout.module().is_debug_build() {
        plan_deferrals(body, &mut plans);
    }
    plans
}

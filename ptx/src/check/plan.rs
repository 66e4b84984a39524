//! What a check needs to know of each statement. It is worked out once.

use super::Lines;
use super::idioms::{
    constant, ends_logarithm, exponentials_argument, is_polled, is_written_back,
    library_statements, sets_field,
};
use super::order::Strength;
use super::regions::Regions;
use super::tags::Tag;
use super::unassigned::{Assignments, plan_assignments};
use crate::Launch;
use crate::decode::{Action, Frame};
use crate::machine::{Destination, Source};
use crate::syntax::{Body, Class, Operand, Space, Statement, Type, Virtual};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flow {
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
    /// Any other access. It gives memory no tags.
    Transfer,
    /// An mbarrier's.
    Signal,
    Fence,
    /// Its inputs decide where lanes go.
    Control,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub row: Option<usize>,
    pub value: Source,
    /// That of a variable's address.
    pub fixed: Tag,
    pub is_nan: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub place: Destination,
    pub is_read: bool,
}

pub(super) struct Plan {
    pub flow: Flow,
    pub operation: String,
    /// The last that it names.
    pub ty: Type,
    /// The size of the smallest that it names.
    pub narrowest_bytes: u64,
    pub assignments: Assignments,
    pub guard: Option<usize>,
    /// The product that ends an `expf` has its argument as a third.
    pub inputs: Vec<Input>,
    pub addresses: Vec<Input>,
    /// `None` for `_`.
    pub outputs: Vec<Option<Output>>,
    pub strength: Strength,
    pub releases: bool,
    pub is_together: bool,
    pub is_collective: bool,
    pub is_parameter: bool,
    /// For an mbarrier.
    pub waits: bool,
    /// What it finds in memory does not matter to what it leaves.
    pub overwrites: bool,
    /// A `wmma` load or store with this many elements from one row to the next.
    pub stride: Option<Source>,
    /// It adds +∞, as the maths library does to overflow.
    pub overflows: bool,
    pub in_library: bool,
    /// It is how a maths function could give an infinity without computing it.
    pub may_overflow: bool,
    pub is_from_bits: bool,
    pub sets_field: bool,
}

fn types(statement: &Statement) -> impl Iterator<Item = Type> {
    statement.opcode.split('.').filter_map(Type::parse)
}

fn flow(statement: &Statement) -> Flow {
    let types: Vec<_> = types(statement).collect();
    let [first, last] = [types.first(), types.last()].map(|ty| ty.copied().unwrap_or(Type::B32));
    let has_list = statement.operands.iter().any(|own| own.items().len() > 1);
    match statement.operation() {
        "ld" | "ldu" => Flow::Load(last),
        "st" => Flow::Store(last),
        "atom" | "red" => Flow::Atomic(last),
        "mbarrier" => Flow::Signal,
        "cp" if statement.has("arrive") => Flow::Signal,
        "mma" => Flow::Matrix(first),
        "wmma" if statement.has("mma") => Flow::Matrix(first),
        "cp" | "wmma" | "ldmatrix" | "stmatrix" => Flow::Transfer,
        "membar" | "fence" => Flow::Fence,
        "brx" | "call" | "bar" | "barrier" => Flow::Control,
        "selp" => Flow::Select,
        "setp" | "set" | "testp" | "isspacep" => Flow::Compare,
        "mov" if has_list => Flow::Bits,
        "mov" | "cvta" => Flow::Copy,
        _ if first.format().is_some() || last.format().is_some() => {
            Flow::Float { result: first, operand: last }
        }
        "cvt" => Flow::Copy,
        "add" => Flow::Sum(0),
        "mad" => Flow::Sum(2),
        "sub" => Flow::Difference,
        "and" => Flow::Mask(0),
        "or" => Flow::Mask(last.mask()),
        "xor" | "lop3" | "prmt" | "bfi" | "bfe" | "shl" | "shr" | "shf" | "movmatrix" => Flow::Bits,
        _ => Flow::Other,
    }
}

fn strength(body: &Body, index: usize) -> Strength {
    let statement = &body.statements[index];
    let has = |names: &[&str]| names.iter().any(|name| statement.has(name));
    match statement.operation() {
        "atom" | "red" if has(&["cas"]) => Strength::Swap,
        "atom" | "red" if has(&["add", "inc", "dec", "xor"]) => Strength::Atomic,
        "atom" | "red" => Strength::Idempotent,
        "ld" if has(&["volatile"]) && is_written_back(body, index) => Strength::Plain,
        "ld" if has(&["volatile"]) && !is_polled(body, index) => Strength::Glance,
        "ld" | "st" if has(&["volatile", "relaxed", "acquire", "release"]) => Strength::Atomic,
        _ => Strength::Plain,
    }
}

pub(super) fn plans(
    launch: &Launch,
    function: usize,
    regions: &mut Regions,
    lines: &Lines,
) -> Vec<Plan> {
    let layout = launch.program().layout();
    let Some(body) = &layout.module().functions[function].body else { return Vec::new() };
    let (frame, mut is_read): (&Frame, _) =
        (&launch.code(function).frame, vec![false; body.registers.len()]);
    for leaf in body.statements.iter().flat_map(Statement::sources).flat_map(Operand::leaves) {
        if let Operand::Register(own) | Operand::Not(own) = leaf {
            is_read[own.0] = true;
        }
    }
    let in_library = library_statements(layout, function, lines);
    let plan = |(index, statement): (usize, &Statement)| {
        let flow = if ends_logarithm(body, index) { Flow::Logarithm } else { flow(statement) };
        let mut sources = Vec::from_iter(statement.sources());
        sources.extend(exponentials_argument(body, statement));
        let ty = statement.opcode.rsplit('.').find_map(Type::parse).unwrap_or(Type::B64);
        let mut input = |leaf: &Operand| {
            let register = match leaf {
                Operand::Register(own) | Operand::Not(own) => Some(frame.register(*own)),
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
                row: register.map(|own| own.low as usize),
                value: register.map_or(bits, |own| own.source()),
                fixed: pointer.map_or(Tag::None, Tag::Pointer),
                is_nan: register.is_none()
                    && matches!(ty.class, Class::Float(_) | Class::Bits)
                    && constant(body, leaf).is_some_and(f64::is_nan),
            }
        };
        let (addresses, values): (Vec<&Operand>, Vec<_>) =
            sources.iter().partition(|own| matches!(own, Operand::Address(..)));
        let results = statement.operands.iter().take(usize::from(!statement.defines.is_empty()));
        let output = |item: &Operand| {
            item.register()
                .map(|own| Output { place: frame.register(own), is_read: is_read[own.0] })
        };
        let is_float = |own: Virtual| body.registers[own.0].ty.format().is_some();
        let is_move = statement.operation() == "mov";
        let is_from_bits = is_move
            && statement.defines.iter().all(|own| is_float(*own))
            && values
                .iter()
                .flat_map(|own| own.leaves())
                .filter_map(Operand::register)
                .any(|own| !is_float(own));
        let is_choice = flow == Flow::Select
            || (is_move
                && statement.defines.iter().any(|own| body.only_definition(*own).is_none()));
        let stride = match (statement.operation(), &statement.operands[..]) {
            ("wmma", [_, _, stride]) if flow == Flow::Transfer => Some(input(stride).value),
            _ => None,
        };
        Plan {
            in_library: in_library[index],
            may_overflow: in_library[index]
                && (is_from_bits || is_choice)
                && statement.defines.len() == 1,
            is_from_bits,
            sets_field: sets_field(body, index),
            narrowest_bytes: types(statement).map(Type::bytes).min().unwrap_or(0),
            assignments: Assignments::default(),
            flow,
            ty,
            operation: statement.operation().to_owned(),
            guard: statement.guard.map(|own| frame.register(own.register).low as usize),
            overflows: statement.operation() == "add"
                && values.iter().any(|own| constant(body, own) == Some(f64::INFINITY)),
            inputs: values.into_iter().flat_map(Operand::leaves).map(&mut input).collect(),
            addresses: addresses.into_iter().flat_map(Operand::leaves).map(input).collect(),
            outputs: results.flat_map(Operand::items).map(output).collect(),
            strength: strength(body, index),
            releases: statement.has("release") || statement.has("acq_rel") || flow == Flow::Signal,
            is_collective: matches!(
                launch.code(function).instructions[index].action,
                Action::Collective(_)
            ),
            is_parameter: statement.has("param"),
            waits: statement.has("test_wait") || statement.has("try_wait"),
            overwrites: statement.has("exch") || statement.has("init"),
            stride,
            is_together: statement.operation().contains("mma")
                || statement.operation().ends_with("matrix"),
        }
    };
    let mut plans: Vec<_> = body.statements.iter().enumerate().map(plan).collect();
    plan_assignments(body, &mut plans);
    plans
}

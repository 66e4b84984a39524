//! What a kernel's PTX takes its data for, where no declaration gives a type.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use warpdbg_ptx::syntax::{Body, Class, Format, Opcode, Operand, RegisterId, Statement, Type};
use warpdbg_ptx::{Layout, PointerOrigin};

/// The operations whose integer type says that a value is an integer. Compilers also use integer
/// types to move, shift and mask floats.
const ARITHMETIC: [Opcode; 12] = [
    Opcode::Add,
    Opcode::Sub,
    Opcode::Mul,
    Opcode::Mad,
    Opcode::Div,
    Opcode::Rem,
    Opcode::Min,
    Opcode::Max,
    Opcode::Abs,
    Opcode::Neg,
    Opcode::Setp,
    Opcode::Cvt,
];

/// How one instruction treats an element. Each variant holds the element's size in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    /// A float that NumPy has too.
    Float(u64),
    /// A bfloat16 or an fp8, which NumPy can hold only as an integer.
    OtherFloat(u64),
    Integer(u64),
    /// The element is only moved, so many bytes at a time.
    Bits(u64),
    /// A load of integers steps so many bytes from one to the next, which is more than it reads. An
    /// optimiser loads only the low bytes where it needs no more.
    Stride(u64),
}

impl Usage {
    /// Returns whether NumPy elements of this kind letter and size would be read rightly.
    pub fn accepts(self, letter: char, size: u64) -> bool {
        match self {
            Self::Float(bytes) => letter == 'f' && size == bytes,
            Self::OtherFloat(bytes) | Self::Integer(bytes) => letter != 'f' && size == bytes,
            // One access may move several elements, but not part of one.
            Self::Bits(bytes) => size <= bytes,
            Self::Stride(bytes) => letter != 'f' && size == bytes,
        }
    }

    fn of_float(ty: Type) -> Option<Self> {
        let bytes = u64::from(ty.bits / 8);
        Some(match ty.format()? {
            Format::Half | Format::Tf32 | Format::Single | Format::Double => Self::Float(bytes),
            _ => Self::OtherFloat(bytes),
        })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(bytes) => write!(f, "float{}", bytes * 8),
            Self::OtherFloat(2) => write!(f, "bfloat16"),
            Self::OtherFloat(_) => write!(f, "fp8"),
            Self::Integer(bytes) => write!(f, "{}-bit integers", bytes * 8),
            Self::Bits(bytes) => write!(f, "{bytes}-byte elements"),
            Self::Stride(bytes) => write!(f, "integers {bytes} bytes apart"),
        }
    }
}

/// The usages of each kernel argument and each variable of the module.
#[derive(Default)]
pub(crate) struct Usages {
    /// Of the memory that an argument points to, or that a variable is.
    in_memory: HashMap<u64, BTreeSet<Usage>>,
    /// Of an argument itself.
    of_value: HashMap<u64, BTreeSet<Usage>>,
    /// The arguments and variables whose memory any instruction but a store may use.
    read: BTreeSet<u64>,
}

impl Usages {
    pub fn of(layout: &Layout) -> Self {
        let mut usages = Self::default();
        for &function in layout.reached_functions() {
            let Some(body) = &layout.module().functions[function].body else { continue };
            let index = RegisterIndex::new(body);
            for (statement, roots) in layout.memory_accesses(function) {
                let address = statement.operands.iter().find_map(|operand| match operand {
                    Operand::Address(base, 0) => layout.variable(Some(function), base.name()?),
                    _ => None,
                });
                if let Some((_, address)) = address.filter(|_| statement.has("param")) {
                    usages.of_value.entry(address).or_default().extend(index.usages(statement));
                }
                for root in roots {
                    if let PointerOrigin::Argument(address) | PointerOrigin::Variable(address) =
                        root
                    {
                        usages
                            .in_memory
                            .entry(address)
                            .or_default()
                            .extend(index.usages(statement));
                        usages.read.extend((statement.opcode() != Opcode::St).then_some(address));
                    }
                }
            }
        }
        usages
    }

    /// Returns how the memory behind the argument or variable at `address` is used. It is empty if
    /// that cannot be told.
    pub fn in_memory(&self, address: u64) -> Vec<Usage> {
        most_telling(self.in_memory.get(&address))
    }

    /// Returns whether a load or an atomic goes straight to the memory at `address`.
    pub fn is_read(&self, address: u64) -> bool {
        self.read.contains(&address)
    }

    /// Returns how the argument at `address` is itself used.
    pub fn of_value(&self, address: u64) -> Vec<Usage> {
        most_telling(self.of_value.get(&address))
    }
}

/// Returns the usages that say most about a type. Plain moves count only where there is no other.
fn most_telling(usages: Option<&BTreeSet<Usage>>) -> Vec<Usage> {
    let mut all = Vec::from_iter(usages.into_iter().flatten().copied());
    // Anything can be copied or viewed a byte at a time.
    all.retain(|usage| *usage != Usage::Bits(1));
    if all.iter().all(|usage| matches!(usage, Usage::Stride(_))) {
        all.clear();
    } else if all.iter().any(|usage| !matches!(usage, Usage::Bits(_) | Usage::Stride(_))) {
        all.retain(|usage| !matches!(usage, Usage::Bits(_)));
    }
    all
}

/// Returns the constant by which the index in an access's address is scaled.
fn stride(body: &Body, access: &Statement) -> Option<u64> {
    let definition = |operand: &Operand| Some(body.only_definition(operand.register()?)?.1);
    let scale = |statement: &Statement| match (statement.opcode(), statement.sources()) {
        (Opcode::Mul | Opcode::Mad, [_, Operand::Integer(factor), ..]) => {
            u64::try_from(*factor).ok()
        }
        (Opcode::Shl, [_, Operand::Integer(bits)]) => 1_u64.checked_shl(u32::try_from(*bits).ok()?),
        _ => None,
    };
    let sum = definition(access.sources().first()?.leaves().first()?)?;
    scale(sum).or_else(|| sum.sources().iter().filter_map(definition).find_map(scale))
}

fn registers(statement: &Statement) -> impl Iterator<Item = RegisterId> + '_ {
    let values = statement.operands.iter().filter(|it| !matches!(it, Operand::Address(..)));
    values.flat_map(Operand::leaves).filter_map(Operand::register)
}

/// For each register of a function, the statements that have it as a value.
struct RegisterIndex<'a> {
    body: &'a Body,
    statements: Vec<Vec<&'a Statement>>,
}

impl<'a> RegisterIndex<'a> {
    fn new(body: &'a Body) -> Self {
        let mut index = vec![Vec::new(); body.registers.len()];
        for statement in &body.statements {
            registers(statement).for_each(|register| index[register.0].push(statement));
        }
        Self { body, statements: index }
    }

    /// Returns what the elements of a load, store or atomic are taken for. Unless the access itself
    /// names a float, that shows in the instructions that use or make the value, past any moves.
    fn usages(&self, access: &Statement) -> Vec<Usage> {
        let element = access.mnemonic.types().next_back();
        let is_plain = [Opcode::Ld, Opcode::Ldu, Opcode::St, Opcode::Atom, Opcode::Red]
            .contains(&access.opcode());
        let Some(element) = element.filter(|_| is_plain) else { return Vec::new() };
        if let Some(float) = Usage::of_float(element) {
            return vec![float];
        }
        let mut pending = Vec::from_iter(registers(access));
        let (mut seen, mut usages) = (BTreeSet::new(), vec![Usage::Bits(element.bytes())]);
        while let Some(register) = pending.pop() {
            for statement in
                self.statements[register.0].iter().filter(|_| !seen.contains(&register))
            {
                if statement.opcode() == Opcode::Mov {
                    pending.extend(registers(statement));
                } else {
                    usages.extend(usage_in(statement, register, element));
                }
            }
            seen.insert(register);
        }
        let is_float = |usage: &Usage| matches!(usage, Usage::Float(_) | Usage::OtherFloat(_));
        if access.opcode() == Opcode::Ld
            && !["v2", "v4", "v8"].iter().any(|count| access.has(count))
            && !usages.iter().any(is_float)
        {
            usages.extend(
                stride(self.body, access)
                    .filter(|bytes| *bytes > element.bytes())
                    .map(Usage::Stride),
            );
        }
        usages
    }
}

/// Returns what `statement` takes `register` for, which holds all or part of an `element`.
fn usage_in(statement: &Statement, register: RegisterId, element: Type) -> Option<Usage> {
    let operation = statement.opcode();
    // This scales an index. Narrower shifts also turn a bfloat16 into a float.
    if operation == Opcode::Shl && element.bits == 64 {
        return Some(Usage::Integer(8));
    }
    if !ARITHMETIC.contains(&operation)
        && ![Opcode::Fma, Opcode::Sqrt, Opcode::Rcp, Opcode::Ex2].contains(&operation)
    {
        return None;
    }
    // A conversion names the type of its result first, and that of its source last.
    let mut types = statement.mnemonic.types();
    let ty = if statement.defines.contains(&register) { types.next() } else { types.next_back() }?;
    let is_whole_integer = matches!(ty.class, Class::Signed | Class::Unsigned)
        && ty.bits == element.bits
        // A conversion between integers may only be cutting a packed value apart.
        && (operation != Opcode::Cvt || statement.mnemonic.modifiers().any(|it| it.starts_with('f')));
    Usage::of_float(ty).or(is_whole_integer.then_some(Usage::Integer(ty.bytes())))
}

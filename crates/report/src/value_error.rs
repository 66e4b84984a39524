//! Why an expression has no meaning, or its value cannot be used as a command asks.

use crate::{Error, NoValue};
use std::path::PathBuf;

/// An expression parses, but its value does not serve. Most variants hold the expression's text.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("the index is not known to lie within the vector, whose size is {0}")]
    OutsideVector(u64),
    #[error("there is no memory there")]
    NoMemory,
    #[error("the memory at {0:#x} cannot be read")]
    Unreadable(u64),
    #[error("a {0} in device memory cannot be read from here")]
    PointersOnDevice(String),
    #[error("{specification} cannot show {expression}, which is {value}")]
    WrongFormat { specification: String, expression: String, value: String },
    #[error("the address does not tell the size of a float; write /fw, /fg or /fh")]
    UnknownFloatSize,
    #[error("a byte can be either kind of fp8; cast the pointer to one")]
    AmbiguousFp8,
    #[error("warpdbg disassembles GPU code; `gdb x/i` shows the host's")]
    HostCode,
    #[error("{expression} is {value}")]
    Unusable { expression: String, value: String },
    #[error("some of {expression} is {value}")]
    PartlyMissing { expression: String, value: String },
    #[error("{expression} is no address; it is {value}")]
    NotAddress { expression: String, value: String },
    #[error("{0} is in doubt; `why` says more")]
    InDoubt(String),
    #[error("{0} is no array; for a pointer, give a slice such as {0}[0..64]")]
    NotArray(String),
    #[error(
        "{0} is no array, and points into no known allocation; give a slice such as {0}[0..64]"
    )]
    NotBuffer(String),
    #[error("the length of {0} is not known; give a slice such as {0}[0..64]")]
    UnknownLength(String),
    #[error(
        "{0} points into a framework's pool, so its own length is not known; give a slice such as {0}[0..64]"
    )]
    InPool(String),
    #[error("the elements of {0} are no numbers")]
    NotNumbers(String),
    #[error("the elements of {0} are no numbers; cast it, as in ((float*)p)[0..n]")]
    NeedsCast(String),
    #[error("{0} has no elements")]
    Empty(String),
    #[error("{expression} has more than {limit} {unit}")]
    TooLarge { expression: String, limit: u64, unit: &'static str },
    #[error("{0} is an array, not a condition")]
    ArrayAsCondition(String),
    #[error("{0} is a function; `list {0}` shows its declaration")]
    Function(String),
    #[error("{0} is not in one place; name a variable, an element or a slice")]
    NotWatchable(String),
    #[error("{0} is no plain number; name a member or an element")]
    NotPlainNumber(String),
    #[error("{0} has lost its register; go back a little")]
    LostRegister(String),
    #[error("{0} is not stored in one place; name a variable or an element")]
    NotStored(String),
    #[error("{}: {problem}", path.display())]
    BadNpy { path: PathBuf, problem: String },
    #[error("{}: its dtype is {dtype}; save it as plain floats or integers", path.display())]
    UnsupportedDtype { path: PathBuf, dtype: String },
    #[error("{}: it has {in_file} elements, and {expression} has {in_buffer}", path.display())]
    OtherLength { path: PathBuf, in_file: usize, expression: String, in_buffer: usize },
    #[error(transparent)]
    Expression(ExpressionError),
}

/// An expression parses, but its names or types are wrong. Unlike an [`Error`] this can be cloned,
/// for each thread that stands at the same place.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ExpressionError {
    #[error("no variable '{name}' here")]
    NoSuchVariable { name: String, suggestion: Option<String> },
    #[error(
        "the kernel has ended, and '{0}' is neither an argument nor a global; `run` starts it again"
    )]
    GoneWithKernel(String),
    #[error("the kernel has ended, so it has no registers; `run` starts it again")]
    NoRegistersAfterEnd,
    #[error("there is no type {0}")]
    NoSuchType(String),
    #[error("{0} has no debug information")]
    NoDebugInfo(String),
    #[error(
        "the code of {0} keeps no variables; `rerun` goes to its twin, which has them as tiles"
    )]
    OnlyInTritonTwin(String),
    #[error("{ty} has no member '{name}'{}{}", if known.is_empty() { "" } else { "; it has " }, known.join(", "))]
    NoSuchMember { ty: String, name: String, known: Vec<String> },
    #[error("there is no register ${0}; try $R5, $P0, $UR4, $pc or $laneid")]
    NoSuchRegister(String),
    #[error("this function has no PTX register %{0}; `registers` lists them")]
    NoSuchPtxRegister(String),
    #[error("warpdbg keeps no values by number; `history EXPR` lists a variable's earlier ones")]
    NumberedValue,
    #[error("'{name}' could be {}", meanings.join(" or "))]
    Ambiguous { name: String, meanings: Vec<String> },
    #[error(
        "{count} different types are named {name}, and the debug information does not give their scopes"
    )]
    AmbiguousType { name: String, count: usize },
    #[error("this kernel has several shared variables named {0}")]
    AmbiguousShared(String),
    #[error("{0} may be another variable here; `shared::{0}` is the kernel's shared one")]
    MaybeNotShared(String),
    #[error(
        "only the unchanged source of {function} can show that no constant or static member hides {full_name}; write {full_name} to read it"
    )]
    NeedsSource { function: String, full_name: String },
    #[error(
        "'{name}' may be what {line} declares, which has no debug information here; write {qualified} for the other"
    )]
    Hidden { name: String, line: String, qualified: String },
    #[error(
        "'{name}' may be {rival}, which has no debug information; write {owner}::{name} for the inherited member"
    )]
    HiddenMember { name: String, rival: String, owner: String },
    #[error(
        "'{name}' may be a member of {base}, which cannot be decoded; write ::{name} for a global"
    )]
    UndecodedBase { name: String, base: String },
    #[error("a {from} cannot be converted to a {to}: {why}; reinterpret_cast keeps the address")]
    BadClassCast { from: String, to: String, why: &'static str },
    #[error("this {from} does not have the bytes of a {to}")]
    BadBitCast { from: String, to: String },
    #[error("a number cannot be converted to {0}")]
    BadNumberCast(String),
    #[error("a {0} is not a number; name one of its members")]
    NotNumber(String),
    #[error("a {0} is no array or pointer")]
    NotIndexable(String),
    #[error("a void pointer must be cast first, as in *(float *)p")]
    VoidPointer,
    #[error("'{0}' needs integers")]
    NeedsIntegers(&'static str),
    #[error(
        "cannot call {0}: this kernel's code has no such function. The compiler keeps only those that are called and not inlined"
    )]
    NoSuchFunction(String),
    #[error(
        "cannot call {0}: this kernel's code has no such function. If it is virtual, cast the object to its own class"
    )]
    NoSuchVirtualMethod(String),
    #[error(
        "cannot tell which function C++ would call. This kernel's code has {}. Give every argument, each cast to its parameter's type; the function's source must be at hand",
        .0.join(" and ")
    )]
    NoOverload(Vec<String>),
    #[error(
        "a function cannot be called through a pointer; print the pointer, and call it by name"
    )]
    CallThroughPointer,
    #[error("{0} returns nothing, or a class with its own copy constructor")]
    NoResult(String),
    #[error("{0} can be called only on the CPU; `rerun` runs this block again there")]
    CallOnGpu(String),
    #[error("a {ty} has no data for get<{index}>; `print/r` shows its members")]
    NoSuchElement { ty: String, index: u64 },
    #[error("the dimension must be written as a number below {0}")]
    BadAxis(usize),
    #[error("write `*` before an optional for its value, or `.has_value()` after it")]
    OptionalAsNumber,
    #[error("a {0} has no rows to slice; give it a shape, as in ((float (*)[64])p)[0..4][8..16]")]
    NoRows(String),
    #[error("a slice with two dimensions works only in GPU code")]
    WindowOnHost,
    #[error("an index must be an integer")]
    BadIndex,
    #[error("the bounds of a slice must be integers")]
    BadBound,
    #[error("a bound of the slice has no value here")]
    MissingBound,
    #[error(transparent)]
    BoundOutside(NoValue),
    #[error("the slice ends before it starts")]
    BackwardSlice,
    #[error("only what is in memory can be read as an array, as in *p@16")]
    ArrayNotInMemory,
    #[error("that is not in memory, so it has no address")]
    NoAddress,
    #[error("the length of this {0} is not known")]
    UnknownSize(String),
}

/// A failed lookup becomes the error that callers look for, to try another frame or give advice.
impl From<ExpressionError> for Error {
    fn from(error: ExpressionError) -> Self {
        use ExpressionError::{NoDebugInfo, NoSuchType, NoSuchVariable};
        match error {
            NoSuchVariable { name, suggestion } => Self::NoSuchVariable { name, suggestion },
            NoSuchType(name) => Self::no_such("type", name),
            NoDebugInfo(function) => Self::NoDebugInfo(function),
            other => Self::Value(ValueError::Expression(other)),
        }
    }
}

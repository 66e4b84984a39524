//! Makes the text of a checked module.
//!
//! The original's statements are kept as they were written, and ours are put between them. Most
//! tests have no branch: a thread keeps its last failure in registers, and reports that as it leaves
//! the function. The rarer work is done by the functions in `library.ptx`.

/// Appends a line of PTX to a [`writer::Writer`].
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.line(&line)
    }};
}

mod bounds;
mod function;
mod fusion;
mod kinds;
mod lines;
mod table;
mod tracking;
mod values;
mod writer;

use crate::plan::{Plan, is_private};
use crate::results::{CHILD_COUNT, SLOT_BYTES, SLOTS_SYMBOL, Slot};
use crate::{CONTEXT_SYMBOL, Refusal, children, context, shadow};
pub use lines::LineOf;
use lines::Lines;
use std::fmt::Write;
use std::ops::Range;
use warpdbg_ptx::syntax::{Space, Variable};

/// Computes the ranks of the block and of the thread in `%warpdbg_block` and `%warpdbg_rank`.
const RANKS: &str = "mov.u32 %warpdbg_block, %ctaid.z;
    mov.u32 %warpdbg_a, %nctaid.y;
    mov.u32 %warpdbg_b, %ctaid.y;
    mad.lo.u32 %warpdbg_block, %warpdbg_block, %warpdbg_a, %warpdbg_b;
    mov.u32 %warpdbg_a, %nctaid.x;
    mov.u32 %warpdbg_b, %ctaid.x;
    mad.lo.u32 %warpdbg_block, %warpdbg_block, %warpdbg_a, %warpdbg_b;
    mov.u32 %warpdbg_rank, %tid.z;
    mov.u32 %warpdbg_a, %ntid.y;
    mov.u32 %warpdbg_b, %tid.y;
    mad.lo.u32 %warpdbg_rank, %warpdbg_rank, %warpdbg_a, %warpdbg_b;
    mov.u32 %warpdbg_a, %ntid.x;
    mov.u32 %warpdbg_b, %tid.x;
    mad.lo.u32 %warpdbg_rank, %warpdbg_rank, %warpdbg_a, %warpdbg_b;";
/// The first version of PTX that has all that the checks use.
const OLDEST_VERSION: (u32, u32) = (6, 4);

/// What is checked of the accesses through a root, beyond their bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    None,
    /// The launch only reads the buffer, of which some may be unset.
    Unset,
    /// Races too.
    Full,
}

/// The choices that a checked module is compiled for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    /// The tracking of each root. With any, its buffer must have shadow memory.
    pub tracking: Vec<Tracking>,
    pub has_extents: bool,
}

/// A module with one checked kernel, under the original's name.
pub struct Instrumented {
    pub ptx: String,
    pub slots: Vec<Slot>,
}

/// Returns the functions that a plan's checks call.
fn library(plan: &Plan) -> String {
    let constants = [
        ("CHILDREN", context::CHILDREN),
        ("CHILD_COUNT", CHILD_COUNT),
        ("HEADER_BYTES", children::HEADER_BYTES),
        ("RECORD_BYTES", plan.children.record_bytes),
        ("RESULTS", context::RESULTS),
        ("TABLE", context::TABLE),
        ("TABLE_LENGTH", context::TABLE_LENGTH),
        ("EPOCH", context::EPOCH),
        ("KEYS", context::KEYS),
        ("ENTRY_BYTES", context::ENTRY_BYTES),
        ("WRITE", shadow::WRITE.into()),
        ("BLOCK_BITS", shadow::BLOCK_BITS.into()),
        ("THREAD_BITS", shadow::THREAD_BITS.into()),
        ("SEVERAL_BLOCKS", shadow::SEVERAL_BLOCKS.into()),
    ];
    let mut text = include_str!("library.ptx").replace("<RANKS>", RANKS);
    if plan.children.per_thread > 0 {
        text += include_str!("children.ptx");
    }
    constants
        .iter()
        .fold(text, |text, (name, value)| text.replace(&format!("<{name}>"), &value.to_string()))
}

fn part<'t>(text: &'t str, span: &Range<usize>) -> Result<&'t str, Refusal> {
    text.get(span.clone()).ok_or(Refusal::Text)
}

/// Returns the declaration of a variable that the checked module has for itself.
fn declaration(text: &str, variable: &Variable) -> Result<String, Refusal> {
    let Variable { name, alignment, size, .. } = variable;
    Ok(match variable.space {
        Space::Global if !is_private(variable) => String::new(),
        Space::Constant if !variable.initial.relocations.is_empty() && !is_private(variable) => {
            format!(".visible .const .align {alignment} .b8 {name}[{size}];")
        }
        _ if !variable.initial.relocations.is_empty() => {
            return Err(Refusal::Variable(name.clone()));
        }
        Space::Constant => format!(".visible {}", part(text, &variable.span)?),
        _ if variable.has("extern") => format!(".extern {}", part(text, &variable.span)?),
        _ => part(text, &variable.span)?.to_owned(),
    })
}

/// Writes the checks into a kernel. `text` is the PTX that the plan's module was parsed from.
pub fn instrument(
    plan: &Plan,
    text: &str,
    variant: &Variant,
    line_of: LineOf<'_>,
) -> Result<Instrumented, Refusal> {
    let mut source_lines = Lines::new(line_of);
    let (module, mut slots, mut bodies) = (plan.layout.module(), Vec::new(), String::new());
    let (major, minor) = module.version.split_once('.').ok_or(Refusal::Text)?;
    let version = major.parse().ok().zip(minor.parse().ok()).ok_or(Refusal::Text)?;
    let (major, minor) = OLDEST_VERSION.max(version);
    let target =
        Vec::from_iter(module.target.iter().map(String::as_str).filter(|it| *it != "debug"));
    let mut lines =
        vec![format!(".version {major}.{minor}\n.target {}\n.address_size 64", target.join(", "))];
    for variable in &plan.variables {
        lines.push(declaration(text, &module.variables[*variable])?);
    }
    for function in plan.system_calls.iter().map(|index| &module.functions[*index]) {
        lines.push(format!(".extern {};", part(text, &function.head)?));
    }
    for planned in &plan.functions {
        let function = &module.functions[planned.index];
        let (head, linkage) =
            (part(text, &function.head)?, if function.is_kernel { ".visible" } else { "" });
        lines.extend((!function.is_kernel).then(|| format!("{head};")));
        let body = function::rewrite(plan, planned, variant, text, &mut slots, &mut source_lines)?;
        writeln!(bodies, "{linkage} {head}\n{body}").ok();
    }
    let (context_bytes, slot_bytes) =
        (context::root_field(plan.roots.len(), 0), slots.len().max(1) * SLOT_BYTES);
    lines.push(format!(".visible .const .align 16 .b8 {CONTEXT_SYMBOL}[{context_bytes}];"));
    lines.push(format!(".visible .global .align 8 .b8 {SLOTS_SYMBOL}[{slot_bytes}];"));
    lines.extend([library(plan), bodies, source_lines.files()]);
    Ok(Instrumented { ptx: lines.join("\n"), slots })
}

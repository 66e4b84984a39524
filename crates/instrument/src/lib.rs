//! Writes checks into a kernel's PTX, so that a GPU checks every block at nearly full speed.
//!
//! A [`Plan`] works out which buffer each pointer comes from, and what the kernel does through it.
//! [`instrument`] then makes a module with that one kernel, which takes the same arguments and
//! computes the same bits. Before each launch it needs a [`Context`], and afterwards it has:
//!
//! - [`Suspect`]s. A bad access is certain, and has been skipped. The rest are for the interpreter
//!   to judge, since the GPU cannot tell what is meant.
//! - Each block's *kind*: a hash of its shared addresses and its synchronisation. Blocks of one kind
//!   have the same races in shared memory, so the interpreter checks one of them.
//! - The launches of its [`Children`], which it has recorded and not made.
//! - On request, the first and the last byte that it has used of each buffer.
//!
//! Races between blocks and unset memory are found through [`shadow`] memory. Nothing here does I/O,
//! or depends on an architecture.

mod children;
mod context;
mod emit;
pub mod helpers;
mod plan;
mod results;
pub mod shadow;

pub use children::{ChildLaunch, Children};
pub use context::{Buffer, CONTEXT_SYMBOL, Context, TableEntry, encode_table};
pub use emit::{Instrumented, LineOf, Tracking, Variant, instrument};
pub use plan::{ArgumentWord, Behaviour, Plan, Root, RootUse, Window, is_private, polls};
pub use results::{Check, Extent, Member, Place, ResultsLayout, Slot, Suspect, Suspicion};
pub use results::{SLOT_BYTES, SLOTS_SYMBOL, USAGES, words};

/// Why a kernel cannot have checks written into it. Each completes "…, since it".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Code addresses in memory would lead from one module into the other.
    #[error("uses virtual functions or pointers to functions")]
    FunctionPointers,
    #[error("launches kernels in a loop or a function, or may wait for them")]
    ChildLaunch,
    #[error("calls {0}, whose PTX is not there")]
    UndefinedFunction(String),
    #[error("has the variable {0}, which cannot be shared with a copy of the kernel")]
    Variable(String),
    #[error("has PTX whose text is damaged")]
    Text,
}

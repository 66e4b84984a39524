//! PTX as typed data, and what can be learnt from it without running it.
//!
//! [`syntax`] parses the text, and gives each instruction a typed opcode and its effects. A
//! [`Layout`] gives addresses to one kernel's code and data, and answers questions about that
//! kernel: which pointers it stores through, and which products the assembler fuses into sums.
//!
//! Nothing here opens a file. Malformed text gives an [`Error`] with its line, never a panic.

mod error;
mod float;
mod fusion;
mod layout;
mod link;
mod probe;
mod stores;
pub mod syntax;

pub use error::{Error, LayoutError, Result};
pub use float::{Arithmetic, Round};
pub use fusion::{Fusion, Fusions, Lowering, Lowerings};
pub use layout::{BUFFER_SPACING, GROUP_SCRATCH, Layout, Placement, STATEMENT_BYTES};
pub use layout::{LOCAL_WINDOW, SHARED_START, SHARED_WINDOW, WINDOW_BYTES};
pub use link::{link, units_to_link};
pub use probe::{Probe, ProbeAction, ProbePoint};
pub use stores::{PointerOrigin, StoreTargets};

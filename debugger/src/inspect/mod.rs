//! Turns raw state into variables, for one thread or for many.

mod arguments;
mod arrays;
mod assign;
mod describe;
mod disassembly;
pub mod expression;
mod frame;
pub(crate) mod groups;
mod handle;
mod host;
mod lanes;
mod live_dumps;
pub mod memory;
mod number;
mod path;
mod printed;
pub mod ranges;
mod reach;
mod scope;
mod stats;
mod survey;
mod thread;
mod value;
mod variables;
mod why;

pub(crate) use arguments::{ArgumentNames, PointerArgument, kernel_arguments, pointer_arguments};
pub(crate) use disassembly::Listings;
pub(crate) use frame::{Frame, site_of};
pub use handle::{MemoryAddress, ValueHandle};
pub(crate) use host::host_site;
pub(crate) use live_dumps::LiveDumps;
pub use path::ValuePath;
pub use scope::Scope;
pub(crate) use survey::every_lane;
pub(crate) use thread::{Call, Code, Thread};
pub use variables::Viewpoint;

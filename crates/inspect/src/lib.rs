//! Turns raw state into frames, variables and values, for one thread or for many.
//!
//! An [`Inspector`] is the way in. Invariants:
//! - A GPU variable's value comes from our own decoder, and never from cuda-gdb's evaluator.
//! - Looking never moves the focus or the program.
//! - A dead variable never has a value, and a gap in our knowledge is never called dead.

mod arguments;
mod arrays;
mod assign;
mod buffer;
mod bulk;
mod calls;
mod containers;
mod declarations;
mod descriptors;
mod difference;
mod disassembly;
mod examine;
mod expression;
mod frame;
mod gdb_text;
mod groups;
mod handle;
mod host;
mod inspector;
mod lanes;
mod launches;
mod locals;
mod memory;
mod memory_map;
mod number;
mod number_array;
mod origin;
mod parts;
mod path;
mod polled;
mod ranges;
mod reach;
mod reader;
mod recomputed;
mod results;
mod scope;
mod shared_arrays;
mod stats;
mod strided;
mod survey;
mod symbolic;
mod thread;
mod tiles;
mod types;
mod value;
mod variables;
mod virtual_bases;
mod waits;
mod watched;
mod why;

pub use arguments::{ArgumentNames, kernel_arguments, pointer_arguments};
pub use declarations::Declarations;
pub use difference::Tolerance;
pub use expression::{Bindings, Expression, Format, PlainNumber, Unfiltered, inputs_of, unquoted};
pub use frame::{Frame, site_of};
pub use groups::{group_at, group_by_line, users_frame};
pub use handle::{MemoryAddress, ValueHandle};
pub use host::host_site;
pub use inspector::{Caches, Inspector, OrLog};
pub use launches::logged_arguments;
pub use memory_map::{MemoryMap, Region};
pub use origin::{Element, OriginTracer};
pub use path::ValuePath;
pub use polled::address_of;
pub use ranges::charts;
pub use scope::Scope;
pub use survey::every_lane;
pub use thread::{Call, Thread};
pub use variables::Viewpoint;
pub use waits::{WaitState, sites_at};
pub use watched::WatchedPlace;

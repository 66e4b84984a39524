//! The runtime's public functions, by family. Each takes its arguments from the [`Call`] in order,
//! checks them, and adds the call's steps.

mod arrays;
mod copies;
mod device;
mod graphs;
mod launches;
mod memory;
mod registration;
mod streams;
mod tensor_maps;
mod textures;

use crate::call::Call;
use crate::device::Device;
use crate::error::{Result, Unsupported};
use crate::objects::library_of;
pub(crate) use arrays::Array;
use std::rc::Rc;

/// The major version of a program's runtime, as far as that changes arguments or structs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Version {
    /// CUDA 12, or an earlier one.
    Cuda12,
    Cuda13,
}

/// What must be in order for a function to work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// The driver, which a process lacks if it was forked from one that was using it.
    Driver,
    /// A context, which a kernel's fault spoils.
    Context,
}

type Handler = fn(&mut Device, &mut Call) -> Result;

/// Functions that share a handler: their names, with spaces between them.
type Row = (&'static str, Needs, Handler);

const FAMILIES: &[&[Row]] = &[
    arrays::FUNCTIONS,
    copies::FUNCTIONS,
    device::FUNCTIONS,
    graphs::FUNCTIONS,
    launches::FUNCTIONS,
    memory::FUNCTIONS,
    registration::FUNCTIONS,
    streams::FUNCTIONS,
    tensor_maps::FUNCTIONS,
    textures::FUNCTIONS,
];

/// A function that a program can call, as one of its symbols names it.
pub(crate) struct Function {
    /// The name, without the suffixes of the symbol.
    pub name: Rc<str>,
    pub version: Version,
    /// Whether the symbol ends in `_v2` or `_v3`.
    pub is_revised: bool,
    /// Whether the stream 0 means the calling thread's own.
    pub is_per_thread: bool,
    /// Whether the name ends in `Async`, and so the last argument is a stream.
    pub is_async: bool,
    pub implementation: std::result::Result<(Needs, Handler), Unsupported>,
}

fn without_stream_suffix(symbol: &str) -> &str {
    symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds")
}

fn plain_name(symbol: &str) -> &str {
    without_stream_suffix(symbol).trim_end_matches("_v2").trim_end_matches("_v3")
}

fn find(symbol: &str) -> Option<&'static Row> {
    let mut rows = FAMILIES.iter().copied().flatten();
    rows.find(|(names, ..)| names.split_whitespace().any(|name| name == plain_name(symbol)))
}

pub(crate) fn is_implemented(symbol: &str) -> bool {
    find(symbol).is_some()
}

/// Returns whether NVIDIA's own code for a function works without a driver, and so can stay.
pub(crate) fn needs_no_device(symbol: &str) -> bool {
    let names = ["GetErrorName", "GetErrorString", "CreateChannelDesc", "RuntimeGetVersion"];
    symbol.strip_prefix("cuda").is_some_and(|name| names.contains(&name))
}

/// Accepts a call that only tunes a GPU's speed.
fn accept_hint(_: &mut Device, _: &mut Call) -> Result {
    Ok(())
}

impl Function {
    pub fn named(symbol: &str, version: Version) -> Self {
        let name = plain_name(symbol);
        let lacking = || match library_of(symbol) {
            Some(library) => Unsupported::Library { library, function: name.to_owned() },
            None => Unsupported::Function(name.to_owned()),
        };
        Self {
            name: name.into(),
            version,
            is_revised: name != without_stream_suffix(symbol),
            is_per_thread: symbol != without_stream_suffix(symbol),
            is_async: name.ends_with("Async"),
            implementation: find(symbol).map(|(_, needs, it)| (*needs, *it)).ok_or_else(lacking),
        }
    }

    /// Returns the name by which users know the function. The compiler's own calls have a prefix.
    pub fn public_name(&self) -> &str {
        self.name.trim_start_matches('_')
    }
}

//! Asks `python/_warpdbg/tensors.py` what a launch's arguments are, unless its kernel is a library's.
//!
//! That takes the interpreter's lock, as the launching thread does when it returns to Python. A library
//! may launch while it holds a lock of its own, which is one more reason to leave those launches out.

use crate::log::Launch;
use crate::protocol::{is_library_file, is_library_symbol};
use crate::stack::{self, Depth};
use crate::{driver, fork, recorder};
use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

/// Takes the arguments and room for a description, each with its size. Returns the size that it has used.
type Describer = unsafe extern "C" fn(*const u8, usize, *mut u8, usize) -> usize;

static DESCRIBER: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn warpdbg_set_describer(describer: Option<Describer>) {
    DESCRIBER.store(describer.map_or(0, |function| function as usize), Ordering::SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn warpdbg_is_on_gpu(address: u64) -> u32 {
    (driver::knows_address(address) == Some(true)).into()
}

/// What a launch is to the Python program that makes it.
pub enum Role {
    /// There is no framework to ask.
    Unknown,
    /// The kernel is a library's, and this is its first launch or a later one.
    Library { is_first: bool },
    /// The kernel is the program's own. Holds the launch's description in JSON, if the framework has given one.
    Own(Option<String>),
}

/// Returns whether the code that is calling the driver, or its runtime, is a library's.
fn is_called_by_library() -> bool {
    let frames = stack::capture(Depth::Whole).frames();
    let is_glue = |object: &&str| object.contains("/libcuda.so") || object.contains("/libcudart");
    frames.iter().map(|frame| &*frame.object).find(|it| !is_glue(it)).is_some_and(is_library_file)
}

pub fn role(launch: &Launch, symbol: &str) -> Role {
    let (describer, kernel) = (DESCRIBER.load(Ordering::SeqCst), launch.kernel as usize);
    let known = || recorder::with(|recorder| recorder.kernels.counters[kernel].is_from_library);
    let Some(known) = (describer != 0).then(known).flatten() else { return Role::Unknown };
    let is_from_library = known.unwrap_or_else(|| {
        let found = is_library_symbol(symbol) || is_called_by_library();
        recorder::with(|recorder| recorder.kernels.counters[kernel].is_from_library = Some(found));
        found
    });
    if is_from_library {
        return Role::Library { is_first: known.is_none() };
    }
    let (arguments, mut text) = (&launch.arguments, vec![0; MAX_DESCRIPTION_BYTES]);
    // SAFETY: only a `Describer` is stored, and it is given the sizes of both buffers.
    let size = fork::allowed(|| unsafe {
        let describer = std::mem::transmute::<usize, Describer>(describer);
        describer(arguments.as_ptr(), arguments.len(), text.as_mut_ptr(), text.len())
    });
    text.truncate(size);
    Role::Own(String::from_utf8(text).ok().filter(|text| !text.is_empty()))
}

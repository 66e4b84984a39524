//! The agent's own calls to the driver. Each returns `None` if the driver is too old for it.

use crate::interpose::{self, Arguments, Function};
use crate::system;
use std::ffi::CStr;
use std::sync::OnceLock;

fn library() -> Option<usize> {
    static FOUND: OnceLock<usize> = OnceLock::new();
    let find =
        || system::loaded_library(c"libcuda.so.1").map(|handle| *FOUND.get_or_init(|| handle));
    FOUND.get().copied().or_else(find)
}

/// # Safety
/// The arguments must suit the function.
pub unsafe fn invoke(function: usize, arguments: &[usize]) -> u32 {
    let mut all = Arguments::default();
    all[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = all;
    // SAFETY: a C function ignores arguments beyond its own.
    unsafe {
        std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    }
}

/// Returns the address of the driver's own function, and not of the agent's stand-in for it.
pub fn find(name: &CStr) -> Option<usize> {
    system::symbol(library()?, name).map(interpose::unwrapped)
}

/// The address of a driver function, which is looked up only once.
macro_rules! address_of {
    ($name:literal) => {{
        static FOUND: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        FOUND.get().copied().unwrap_or_else(|| {
            // Outside the lock, since the loader may be waiting for this thread's.
            let found = $crate::driver::find($name);
            *FOUND.get_or_init(|| found)
        })
    }};
}

/// Calls a driver function, and gives `Some(())` if it succeeds.
macro_rules! ask {
    ($name:literal $(, $argument:expr)*) => {{
        let arguments = [$($argument as usize),*];
        let function = $crate::driver::address_of!($name);
        // SAFETY: each use gives the arguments that `cuda.h` declares.
        function.filter(|&function| unsafe { $crate::driver::invoke(function, &arguments) } == 0).map(drop)
    }};
}
pub(crate) use {address_of, ask};

/// The handle of the stream that waits for all blocking streams.
pub const LEGACY_STREAM: usize = 1;
/// The handle that names a different stream in each thread.
pub const PER_THREAD_STREAM: usize = 2;

pub fn context() -> u64 {
    let mut context = 0_u64;
    ask!(c"cuCtxGetCurrent", &raw mut context);
    context
}

pub fn device() -> Option<u32> {
    let mut device = 0_u32;
    ask!(c"cuCtxGetDevice", &raw mut device).map(|()| device)
}

/// Returns a `CUdevice_attribute` of the current device.
pub fn device_attribute(which: u32) -> Option<u32> {
    let mut value = 0_u32;
    ask!(c"cuDeviceGetAttribute", &raw mut value, which, device()?).map(|()| value)
}

/// Returns whether a stream is capturing, so that its work goes into a graph and does not run.
pub fn is_capturing(stream: usize) -> bool {
    let mut status = 0_u32;
    stream != LEGACY_STREAM
        && ask!(c"cuStreamIsCapturing", stream, &raw mut status).is_some()
        && status != 0
}

/// Returns whether the driver has any memory at an address, through whatever call it came.
pub fn knows_address(address: u64) -> Option<bool> {
    const MEMORY_TYPE: u32 = 2;
    let (mut kind, attribute) = (0_u64, MEMORY_TYPE);
    let result = &raw mut kind;
    ask!(c"cuPointerGetAttributes", 1, &raw const attribute, &raw const result, address)
        .map(|()| kind != 0)
}

/// Returns an error's name and description.
pub fn error_text(code: u32) -> [String; 2] {
    let (mut name, mut description) = (0_usize, 0_usize);
    ask!(c"cuGetErrorName", code, &raw mut name);
    ask!(c"cuGetErrorString", code, &raw mut description);
    // SAFETY: the driver gives static strings, or leaves the null.
    [name, description].map(|string| unsafe { system::text(string) })
}

//! The few functions of the driver's API that a program may link to: those for tensor maps, which
//! the runtime's API lacks, and those that name their errors.

use crate::entry::{THUNK_BYTES, warpdbg_thunks};
use std::ffi::{CStr, c_char};

const INVALID_VALUE: u32 = 1;

/// Exports a function that jumps to the thunk with its index in `protocol::DRIVER_FUNCTIONS`.
macro_rules! forwarded {
    ($name:ident, $number:literal) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $name() {
            std::arch::naked_asm!("jmp {} + {}", sym warpdbg_thunks, const $number * THUNK_BYTES)
        }
    };
}

forwarded!(cuTensorMapEncodeTiled, 0);
forwarded!(cuTensorMapReplaceAddress, 1);

/// Gives the text for success or for an invalid value, which is all that those functions return.
fn describe(code: u32, texts: [&'static CStr; 2], out: Option<&mut *const c_char>) -> u32 {
    let (text, Some(out)) = (texts.get(code as usize), out) else { return INVALID_VALUE };
    *out = text.map_or(std::ptr::null(), |text| text.as_ptr());
    if text.is_some() { 0 } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, out: Option<&mut *const c_char>) -> u32 {
    describe(code, [c"CUDA_SUCCESS", c"CUDA_ERROR_INVALID_VALUE"], out)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, out: Option<&mut *const c_char>) -> u32 {
    describe(code, [c"no error", c"invalid argument"], out)
}

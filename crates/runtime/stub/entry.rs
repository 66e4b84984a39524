//! Makes the runtime's functions jump here, and passes their arguments on.

use crate::protocol::{self, MAX_FUNCTIONS, REGISTER_WORDS, Record, STACK_WORDS};
use crate::{connection, system};
use std::cell::Cell;
use std::io::{self, Write};

pub const THUNK_BYTES: u64 = 16;

// Each thunk loads its own number. The common part stores that and the argument registers below the
// return address, so that `forward` finds all arguments in one place.
std::arch::global_asm!(
    ".text",
    ".balign 16",
    ".hidden warpdbg_thunks",
    ".globl warpdbg_thunks",
    ".type warpdbg_thunks, @function",
    "warpdbg_thunks:",
    ".cfi_startproc",
    ".set warpdbg_number, 0",
    ".rept {count}",
    "movl $warpdbg_number, %eax",
    "jmp 2f",
    ".balign 16",
    ".set warpdbg_number, warpdbg_number + 1",
    ".endr",
    "2:",
    ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax",
    "pushq %\\register",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    "movq %rsp, %rdi",
    "call {forward}",
    "addq $56, %rsp",
    ".cfi_adjust_cfa_offset -56",
    "ret",
    ".cfi_endproc",
    ".size warpdbg_thunks, . - warpdbg_thunks",
    count = const MAX_FUNCTIONS,
    forward = sym forward,
    options(att_syntax),
);

unsafe extern "C" {
    pub fn warpdbg_thunks();
}

/// Returns the address of the stub's function with this number.
pub fn thunk(function: u64) -> u64 {
    warpdbg_thunks as *const () as u64 + function * THUNK_BYTES
}

/// The top of the stack, as a thunk leaves it.
#[repr(C)]
struct SavedCall {
    function: u64,
    registers: [u64; REGISTER_WORDS],
    _return_address: u64,
    stack: [u64; STACK_WORDS],
}

extern "C" fn forward(call: &SavedCall) -> u64 {
    let words = [&[call.function][..], &call.registers, &call.stack, &system::return_addresses()];
    connection::ask(Record::new(protocol::CALL, words.concat())).unwrap_or_else(|error| {
        writeln!(io::stderr(), "warpdbg can no longer run this program's CUDA calls: {error}").ok();
        system::_exit(1)
    })
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3([u32; 3]);

/// What stands between `<<<` and `>>>`: the grid, the block, the shared bytes and the stream.
#[derive(Clone, Copy)]
struct Configuration(Dim3, Dim3, usize, usize);

/// A launch's arguments are evaluated after its configuration, and may launch kernels themselves.
struct Pushed(Configuration, *mut Pushed);

thread_local! {
    static PUSHED: Cell<*mut Pushed> = const { Cell::new(std::ptr::null_mut()) };
}

extern "C" fn push_configuration(grid: Dim3, block: Dim3, shared: usize, stream: usize) -> u32 {
    let pushed = Pushed(Configuration(grid, block, shared, stream), PUSHED.get());
    PUSHED.set(Box::into_raw(pushed.into()));
    0
}

extern "C" fn pop_configuration(
    grid: &mut Dim3,
    block: &mut Dim3,
    shared: &mut usize,
    stream: &mut usize,
) -> u32 {
    const MISSING_CONFIGURATION: u32 = 52;
    if PUSHED.get().is_null() {
        return MISSING_CONFIGURATION;
    }
    // SAFETY: `push_configuration` has boxed it, and nothing else refers to it.
    let Pushed(configuration, earlier) = *unsafe { Box::from_raw(PUSHED.get()) };
    Configuration(*grid, *block, *shared, *stream) = configuration;
    PUSHED.set(earlier);
    0
}

/// Overwrites the start of a function with a jump to the stub's function of this number.
///
/// cuda-gdb keeps a breakpoint of its own after the prologue of `cudaGraphLaunch`, and rewrites that
/// byte at every stop. So where a function's `size` allows, a short jump first leads past its prologue.
///
/// # Safety
/// `address` must start a function that has 12 bytes to itself, and that no thread is running.
pub unsafe fn patch(address: u64, function: u64, size: u64) -> io::Result<()> {
    let target = match function {
        protocol::PUSH_CONFIGURATION => push_configuration as *const () as u64,
        protocol::POP_CONFIGURATION => pop_configuration as *const () as u64,
        _ => thunk(function),
    };
    const PAST_PROLOGUE: u8 = 16;
    // SAFETY: as the caller promises, and all that is written lies within the function.
    unsafe {
        if size < 2 * u64::from(PAST_PROLOGUE) {
            return redirect(address, target);
        }
        redirect(address + u64::from(PAST_PROLOGUE), target)?;
        overwrite(address, &[0xeb, PAST_PROLOGUE - 2])
    }
}

/// Overwrites the start of a function with a jump to `target`.
///
/// # Safety
/// As for [`patch`].
pub unsafe fn redirect(address: u64, target: u64) -> io::Result<()> {
    // movabs $target, %rax; jmp *%rax
    let jump = [&[0x48, 0xb8][..], &target.to_le_bytes(), &[0xff, 0xe0]].concat();
    // SAFETY: as the caller promises.
    unsafe { overwrite(address, &jump) }
}

/// Writes a jump into code.
///
/// # Safety
/// No thread may be running those bytes.
unsafe fn overwrite(address: u64, jump: &[u8]) -> io::Result<()> {
    let page = address - address % system::PAGE_BYTES;
    let size = address + jump.len() as u64 - page;
    // SAFETY: as the caller promises. The pages stay executable, for the other code in them.
    unsafe {
        if system::mprotect(page, size, system::READ_WRITE | system::READ_EXECUTE) != 0 {
            return Err(io::Error::last_os_error());
        }
        std::ptr::copy_nonoverlapping(jump.as_ptr(), address as *mut u8, jump.len());
        system::mprotect(page, size, system::READ_EXECUTE);
    }
    Ok(())
}

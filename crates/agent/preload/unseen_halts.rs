//! Lets the GPU's kernels end before the C library loads code or starts a process.
//!
//! cuda-gdb halts the host at those calls, and takes its breakpoints out for a moment. A kernel that
//! stands at one of them then runs on, and the hit is never reported. Each stand-in jumps to the real
//! function, since `dlopen` goes by its caller's address and `vfork` returns twice.

use crate::{calls, loader, pending, process, system};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The driver may hold its own locks as it loads one of its parts.
fn is_in_driver(address: usize) -> bool {
    let object = loader::object_at(address);
    object.is_some_and(|(path, _)| path.contains("/libcuda") || path.contains("/libnvidia"))
}

/// Waits if a debugger has the process, and returns the C library's function of a name.
fn prepare(name: &CStr, known: &AtomicUsize, caller: usize) -> usize {
    if pending::has_tracked_work() {
        calls::unless_busy(|| process::is_traced() && !is_in_driver(caller) && pending::wait(&[]));
    }
    if known.load(Ordering::Relaxed) == 0 {
        known.store(system::symbol(system::RTLD_NEXT, name).unwrap_or(0), Ordering::Relaxed);
    }
    known.load(Ordering::Relaxed)
}

/// Defines stand-ins for functions that take up to six words.
macro_rules! stand_ins {
    ($($function:ident $name:literal),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function() {
            extern "C" fn real(caller: usize) -> usize {
                static KNOWN: AtomicUsize = AtomicUsize::new(0);
                prepare($name, &KNOWN, caller)
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
                "mov rdi, [rsp + 56]", "call {real}",
                "pop r9", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
                real = sym real
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x0, x1, [sp, #-64]!", "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]",
                "str x30, [sp, #48]", "mov x0, x30", "bl {real}", "mov x16, x0", "ldr x30, [sp, #48]",
                "ldp x4, x5, [sp, #32]", "ldp x2, x3, [sp, #16]", "ldp x0, x1, [sp], #64", "br x16",
                real = sym real
            );
        }
    )*};
}

stand_ins!(
    dlopen c"dlopen",
    dlclose c"dlclose",
    fork c"fork",
    vfork c"vfork",
    posix_spawn c"posix_spawn",
    posix_spawnp c"posix_spawnp",
    popen c"popen",
    system c"system"
);

//! Gets between the program and the driver, without defining any of the driver's names.
//!
//! A preloaded `cuInit` would take the place of every symbol of that name: a library's variable, a
//! weak reference that should be null, or another version's function. So the loader is left to
//! resolve all names by its own rules. Once the driver or NVRTC is loaded, we change the values in
//! that library's symbol table to our stand-ins, which covers every later link and `dlsym`. Links
//! that were made as it was loaded are changed in place.

use crate::interpose::{self, Target};
use crate::loader::{self, Object};
use crate::{calls, fork, recorder, system};
use std::ffi::c_char;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

const WATCHED_LIBRARIES: [&str; 2] = ["libcuda.so", "libnvrtc"];

/// Whether hooks can be made yet. A sanitizer calls `dlsym` before the C library can be used.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static SEEN_LOAD_COUNT: AtomicU64 = AtomicU64::new(0);

/// Hooks the libraries that are loaded by now. From here on, each `dlsym` looks for more.
pub fn start() {
    HAS_STARTED.store(true, Ordering::Relaxed);
    hook_new_libraries();
}

/// The C library's start-up code calls this in each object that is loaded, after its links are made
/// and before its constructors run. A program that is built with `-pg` has its own.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    start();
}

/// Catches a library whose start-up code has not called [`__gmon_start__`]. It jumps to the real
/// function rather than calling it, since the answer depends on the caller's address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: usize, name: *const c_char) -> usize {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rdi", "push rsi", "push rax", "call {prepare}", "pop rcx", "pop rsi", "pop rdi", "jmp rax",
        prepare = sym prepare_dlsym
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "bl {prepare}", "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16",
        prepare = sym prepare_dlsym
    );
}

extern "C" fn prepare_dlsym() -> system::Dlsym {
    if HAS_STARTED.load(Ordering::Relaxed) {
        hook_new_libraries();
    }
    system::real_dlsym()
}

fn hook_new_libraries() {
    fork::excluded(|| {
        let mut is_hooked = true;
        // The work is done within a visit, so that other threads wait for it at the loader's lock.
        loader::visit_objects(&mut |first| {
            if SEEN_LOAD_COUNT.swap(first.load_count, Ordering::Relaxed) != first.load_count {
                is_hooked = write_words(&changes()).is_ok();
            }
            ControlFlow::Break(())
        });
        if !is_hooked {
            recorder::with(recorder::Recorder::give_up);
        }
    });
}

fn is_watched(object: &Object) -> bool {
    let soname = object.soname().unwrap_or_default().to_bytes();
    WATCHED_LIBRARIES.iter().any(|start| soname.starts_with(start.as_bytes()))
}

/// Returns the address and the new value of each word that still leads past our stand-ins.
fn changes() -> Vec<(usize, usize)> {
    let (mut changes, mut stand_ins) = (Vec::new(), Vec::new());
    loader::visit_objects(&mut |object| {
        for export in is_watched(object).then(|| object.exports()).into_iter().flatten() {
            let target =
                export.name.to_str().ok().and_then(|name| target_named(name, export.address));
            if let Some(stand_in) =
                target.map(interpose::wrap).filter(|&wrapped| wrapped != export.address)
            {
                changes.push((export.value_at, stand_in.wrapping_sub(object.bias)));
                stand_ins.push((export.address, stand_in));
            }
        }
        ControlFlow::Continue(())
    });
    if stand_ins.is_empty() {
        return changes;
    }
    stand_ins.sort_unstable();
    loader::visit_objects(&mut |object| {
        for slot in (!is_watched(object)).then(|| object.import_slots()).into_iter().flatten() {
            // SAFETY: the loader writes a word there, so it is mapped.
            let linked = unsafe { (slot as *const usize).read_unaligned() };
            if let Ok(index) = stand_ins.binary_search_by_key(&linked, |(real, _)| *real) {
                changes.push((slot, stand_ins[index].1));
            }
        }
        ControlFlow::Continue(())
    });
    changes
}

fn target_named(name: &str, real: usize) -> Option<Target> {
    let plain = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
    let watched = calls::exported_as(plain.unwrap_or(name))?;
    Some(Target { real, watched, is_per_thread: plain.is_some() })
}

/// Writes through `/proc`, as a debugger does, so that read-only pages keep their protection.
fn write_words(changes: &[(usize, usize)]) -> std::io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let memory = File::options().write(true).open("/proc/self/mem")?;
    changes
        .iter()
        .try_for_each(|(address, word)| memory.write_all_at(&word.to_ne_bytes(), *address as u64))
}

//! The functions of the C library that the stub uses.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};

pub const PAGE_BYTES: u64 = 4096;
pub const READ_WRITE: c_int = 3;
pub const READ_EXECUTE: c_int = 5;
/// `MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE`
pub const PRIVATE_AT_ADDRESS: c_int = 0x2 | 0x20 | 0x4000 | 0x10_0000;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
pub struct LoadedObject {
    pub bias: u64,
    pub name: *const c_char,
    pub segments: *const Segment,
    pub segment_count: u16,
}

/// `Elf64_Phdr`
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    _flags_and_offset: [u32; 3],
    pub address: u64,
    _physical_address_and_file_size: [u64; 2],
    pub size: u64,
    _alignment: u64,
}

/// `struct sigaction`
#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct SignalAction {
    pub handler: usize,
    pub mask: [u64; 16],
    pub flags: c_int,
    pub restorer: usize,
}

pub type Visitor = unsafe extern "C" fn(&LoadedObject, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    pub static stdout: *mut c_void;
    pub static stderr: *mut c_void;
    pub fn fwrite(bytes: *const u8, size: usize, count: usize, stream: *mut c_void) -> usize;
    pub fn fflush(stream: *mut c_void) -> c_int;
    pub fn mmap(at: u64, size: u64, protection: c_int, flags: c_int, fd: c_int, offset: i64)
    -> u64;
    pub fn munmap(at: u64, size: u64) -> c_int;
    pub fn mprotect(at: u64, size: u64, protection: c_int) -> c_int;
    pub fn sigaction(signal: c_int, new: *const SignalAction, old: *mut SignalAction) -> c_int;
    pub fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int;
    pub safe fn __errno_location() -> *mut c_int;
    pub safe fn raise(signal: c_int) -> c_int;
    pub safe fn _exit(status: c_int) -> !;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> u64;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    fn pthread_setcanceltype(new: c_int, old: *mut c_int) -> c_int;
    fn backtrace(addresses: *mut u64, most: c_int) -> c_int;
}

/// Returns the handle of a library, if the program has loaded it.
pub fn loaded_library(name: &CStr) -> Option<*mut c_void> {
    /// `RTLD_LAZY | RTLD_NOLOAD`
    const IF_LOADED: c_int = 1 | 4;
    // SAFETY: the name is a C string, and nothing is loaded.
    Some(unsafe { dlopen(name.as_ptr(), IF_LOADED) }).filter(|handle| !handle.is_null())
}

/// Returns the address of the function that would have this name without the stub.
pub fn next_definition(name: &CStr) -> u64 {
    /// `RTLD_NEXT`
    const NEXT: *mut c_void = usize::MAX as *mut c_void;
    // SAFETY: the name is a C string.
    unsafe { dlsym(NEXT, name.as_ptr()) }
}

/// Makes a system call, and returns its result or its negated error number. The C library's
/// `syscall` would lead back into the stub.
///
/// # Safety
/// The arguments must suit the call.
unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [u64; 6]) -> i64 {
    let result;
    // SAFETY: as the caller promises.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Clears the error of a failed lookup, which the program would take for its own.
pub fn forget_loader_error() {
    dlerror();
}

/// Makes a system call as the C library does: a failure sets `errno`, and returns -1.
pub fn call(number: c_long, arguments: [u64; 6], is_cancellable: bool) -> i64 {
    const ERRORS: std::ops::Range<i64> = -4095..0;
    const ASYNCHRONOUS: c_int = 1;
    let mut earlier = 0;
    // SAFETY: this is the call that the program has asked for, and `earlier` is an `int`.
    unsafe {
        if is_cancellable {
            pthread_setcanceltype(ASYNCHRONOUS, &mut earlier);
        }
        let result = syscall(number, arguments);
        if is_cancellable {
            pthread_setcanceltype(earlier, &mut earlier);
        }
        if ERRORS.contains(&result) {
            *__errno_location() = -result as c_int;
            return -1;
        }
        result
    }
}

/// Returns Linux's id for the calling thread.
pub fn thread_id() -> u64 {
    const GETTID: c_long = 186;
    // SAFETY: this system call takes nothing, and cannot fail.
    unsafe { syscall(GETTID, [0; 6]) as u64 }
}

/// Returns the return addresses on the calling thread's stack, innermost first.
pub fn return_addresses() -> Vec<u64> {
    let mut addresses = vec![0; 32];
    // SAFETY: there is room for so many.
    let count = unsafe { backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    addresses.truncate(count.max(0) as usize);
    addresses
}

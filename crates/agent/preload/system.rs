//! The functions of the C library that the agent uses.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::sync::atomic::{AtomicUsize, Ordering};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
const READ_AND_WRITE: c_int = 3;

unsafe extern "C" {
    fn dlvsym(handle: usize, name: *const c_char, version: *const c_char) -> usize;
    fn dlopen(name: *const c_char, flags: c_int) -> usize;
    fn dlerror() -> *const c_char;
    fn mmap(
        at: usize,
        size: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut u8;
    fn memfd_create(name: *const c_char, flags: c_int) -> c_int;
    fn munmap(at: *mut u8, size: usize) -> c_int;
    fn posix_fallocate(fd: c_int, offset: i64, size: i64) -> c_int;
    fn process_vm_readv(
        pid: c_int,
        to: &[usize; 2],
        one: usize,
        from: &[usize; 2],
        also_one: usize,
        flags: usize,
    ) -> isize;
    fn syscall(number: c_long, ...) -> c_long;
    pub fn prctl(option: c_int, ...) -> c_int;
    pub fn pthread_atfork(
        before: extern "C" fn(),
        parent: extern "C" fn(),
        child: extern "C" fn(),
    ) -> c_int;
    pub fn backtrace(addresses: *mut *mut c_void, most: c_int) -> c_int;
}

pub type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// Returns the C library's own `dlsym`, whose name the agent has taken.
pub fn real_dlsym() -> Dlsym {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    let versions = [c"GLIBC_2.2.5", c"GLIBC_2.17", c"GLIBC_2.34"];
    if FOUND.load(Ordering::Relaxed) == 0 {
        // SAFETY: both strings end in a NUL.
        let mut found =
            versions.iter().map(|v| unsafe { dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), v.as_ptr()) });
        FOUND.store(found.find(|&address| address != 0).unwrap_or(0), Ordering::Relaxed);
    }
    // SAFETY: every glibc has one of those versions, and it has this signature.
    unsafe { std::mem::transmute(FOUND.load(Ordering::Relaxed)) }
}

/// Looks up a symbol, and leaves no error behind for the program's next `dlerror`.
pub fn symbol(handle: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is the loader's, and the name ends in a NUL.
    unsafe {
        let found = Some(real_dlsym()(handle, name.as_ptr())).filter(|&address| address != 0);
        found.or_else(|| {
            dlerror();
            None
        })
    }
}

/// Returns the handle of a library that is loaded already.
pub fn loaded_library(name: &CStr) -> Option<usize> {
    // SAFETY: the name ends in a NUL, and nothing is loaded by this.
    Some(unsafe { dlopen(name.as_ptr(), RTLD_LAZY_NOLOAD) }).filter(|&handle| handle != 0)
}

/// # Safety
/// `pointer` must be null or lead to a C string.
pub unsafe fn text(pointer: usize) -> String {
    // SAFETY: as the caller promises.
    let string = (pointer != 0).then(|| unsafe { CStr::from_ptr(pointer as *const c_char) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

/// Copies this process's memory with no risk of a crash. Returns whether it could all be read.
pub fn copy_from(address: usize, bytes: &mut [u8]) -> bool {
    let (to, from) = ([bytes.as_mut_ptr() as usize, bytes.len()], [address, bytes.len()]);
    // SAFETY: the kernel checks the source, and the destination is ours.
    unsafe {
        process_vm_readv(std::process::id() as c_int, &to, 1, &from, 1, 0) == bytes.len() as isize
    }
}

/// Returns Linux's id for the calling thread. That of the main thread is the PID.
pub fn thread_id() -> u32 {
    const GETTID: c_long = if cfg!(target_arch = "aarch64") { 178 } else { 186 };
    // SAFETY: this system call takes nothing, and cannot fail.
    unsafe { syscall(GETTID) as u32 }
}

/// A mapped file, which other processes see as it is written.
pub struct SharedMap {
    pub start: *mut u8,
    pub size: usize,
}

// SAFETY: it is plain memory, which its owner guards.
unsafe impl Send for SharedMap {}

impl SharedMap {
    /// Maps a file, and first reserves its space, since a write to a full disk kills the program.
    pub fn new(file: &File, size: usize) -> Option<Self> {
        const SHARED_AND_POPULATED: c_int = 0x8001;
        // SAFETY: a new mapping of an open file disturbs nothing.
        unsafe {
            (posix_fallocate(file.as_raw_fd(), 0, size as i64) == 0).then_some(())?;
            let start = mmap(0, size, READ_AND_WRITE, SHARED_AND_POPULATED, file.as_raw_fd(), 0);
            (start as isize != -1).then(|| Self { start, size })
        }
    }
}

impl Drop for SharedMap {
    fn drop(&mut self) {
        // SAFETY: it was mapped by `new`, and nothing borrows it.
        unsafe { munmap(self.start, self.size) };
    }
}

/// Returns the address of lasting memory that takes no room until it is used.
pub fn untouched_memory(size: usize) -> Option<usize> {
    /// `MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE`
    const UNRESERVED: c_int = 0x4022;
    // SAFETY: a new mapping disturbs nothing.
    Some(unsafe { mmap(0, size, READ_AND_WRITE, UNRESERVED, -1, 0) } as usize)
        .filter(|&at| at != usize::MAX)
}

/// Returns the address and descriptor of lasting memory that a debugger can open. It takes no room
/// until it is used, and all its addresses have the same upper word.
pub fn shareable_memory(size: usize) -> Option<(usize, c_int)> {
    const CLOSE_ON_EXEC: c_int = 1;
    const SHARED: c_int = 1;
    // SAFETY: the descriptor is new, and so are the mappings.
    unsafe {
        let descriptor = memfd_create(c"warpdbg-traces".as_ptr(), CLOSE_ON_EXEC);
        let file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?;
        file.set_len(size as u64).ok()?;
        let mut maps =
            (0..2).map(|_| mmap(0, size, READ_AND_WRITE, SHARED, descriptor, 0) as usize);
        let start = maps.find(|&at| at != usize::MAX && at >> 32 == (at + size) >> 32)?;
        Some((start, file.into_raw_fd()))
    }
}

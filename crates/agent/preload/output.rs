//! Catches what kernels print while a check waits for them, since the program has not waited yet.
//!
//! The driver writes that to the C library's `stdout`, which is a variable. For the time of the wait
//! it names a stream of ours, which passes on what other threads write.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

/// `cookie_io_functions_t`
#[repr(C)]
struct StreamFunctions {
    read: usize,
    write: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> isize,
    seek: usize,
    close: usize,
}

unsafe extern "C" {
    static mut stdout: *mut c_void;
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, with: StreamFunctions) -> *mut c_void;
    fn setbuf(stream: *mut c_void, buffer: *mut c_char);
    fn fwrite(bytes: *const u8, size: usize, count: usize, stream: *mut c_void) -> usize;
    fn fflush(stream: *mut c_void) -> c_int;
}

/// The program's own stream, once ours has taken its place.
static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
/// The address of our stream. It is never closed, since another thread may still be using it.
static CATCHER: Mutex<usize> = Mutex::new(0);

thread_local! {
    static CAUGHT: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

unsafe extern "C" fn write(_: *mut c_void, bytes: *const u8, size: usize) -> isize {
    // SAFETY: the C library gives so many bytes.
    let text = unsafe { std::slice::from_raw_parts(bytes, size) };
    match CAUGHT.try_with(|caught| caught.borrow_mut().as_mut().map(|all| all.extend(text))) {
        Ok(Some(())) => size as isize,
        // SAFETY: the original is set before our stream is used.
        _ => unsafe { fwrite(bytes, 1, size, ORIGINAL.load(SeqCst)) as isize },
    }
}

/// Starts to catch what this thread prints. warpdbg asks that of one thread at a time.
pub fn catch() {
    let mut catcher = CATCHER.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the functions suit a stream that is only written, and `stdout` may be assigned.
    unsafe {
        if *catcher == 0 {
            let functions = StreamFunctions { read: 0, write, seek: 0, close: 0 };
            let stream = fopencookie(std::ptr::null_mut(), c"w".as_ptr(), functions);
            if stream.is_null() {
                return;
            }
            setbuf(stream, std::ptr::null_mut());
            *catcher = stream as usize;
        }
        if stdout as usize != *catcher && CAUGHT.try_with(|it| it.replace(Some(Vec::new()))).is_ok()
        {
            ORIGINAL.store(stdout, SeqCst);
            stdout = *catcher as *mut c_void;
        }
    }
}

/// Ends any catching, and returns the text.
pub fn take() -> Vec<u8> {
    let caught = CAUGHT.try_with(RefCell::take).ok().flatten();
    // SAFETY: that was the program's stream when the catching began.
    caught.inspect(|_| unsafe { stdout = ORIGINAL.load(SeqCst) }).unwrap_or_default()
}

/// Prints some text, and all that the program has printed before it.
pub fn print(text: &[u8]) {
    // SAFETY: `stdout` is a stream for as long as the process lasts.
    unsafe {
        fwrite(text.as_ptr(), 1, text.len(), stdout);
        fflush(stdout);
    }
}

//! Tells warpdbg of each executable and library before its constructors can call the runtime.

use crate::connection;
use crate::protocol::{OBJECT, Record};
use crate::system::{self, LoadedObject};
use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;

/// The words and the path of each object that warpdbg has been told of, and that is still loaded.
static ANNOUNCED: Mutex<Vec<(Vec<u64>, Vec<u8>)>> = Mutex::new(Vec::new());

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = __gmon_start__;

/// Announces the objects that are new. The start-up code of every object calls this profiling hook
/// before the object's constructors, also in a library that is loaded later.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    let mut loaded = Vec::<Record>::new();
    // SAFETY: `describe` takes the list that is passed here.
    unsafe { system::dl_iterate_phdr(describe, (&raw mut loaded).cast()) };
    let Ok(mut announced) = ANNOUNCED.try_lock() else { return };
    let earlier = std::mem::take(&mut *announced);
    for object in loaded {
        let key = (object.words.clone(), object.bytes.clone());
        // Before the C library is set up, asking fails. The next object then asks again.
        if earlier.contains(&key) || connection::ask(object).is_ok() {
            announced.push(key);
        }
    }
}

unsafe extern "C" fn describe(object: &LoadedObject, _size: usize, list: *mut c_void) -> c_int {
    const LOADED_SEGMENT: u32 = 1;
    // SAFETY: the loader's pointers are valid during this call, and `list` is the caller's.
    let (segments, name, list) = unsafe {
        let segments = std::slice::from_raw_parts(object.segments, object.segment_count.into());
        (segments, CStr::from_ptr(object.name), &mut *list.cast::<Vec<Record>>())
    };
    let segments = segments.iter().filter(|segment| segment.kind == LOADED_SEGMENT);
    let start = segments.clone().map(|segment| segment.address).min().unwrap_or(0);
    let end = segments.map(|segment| segment.address + segment.size).max().unwrap_or(0);
    let [start, end] = [start, end].map(|address| address.wrapping_add(object.bias));
    // The stub's own frames are of no interest.
    if !(start..end).contains(&(describe as *const () as u64)) {
        let record = Record::new(OBJECT, [object.bias, start, end]);
        list.push(Record { bytes: name.to_bytes().to_vec(), ..record });
    }
    0
}

//! Puts the debugger's guards into the GPU's code, between two launches.

use crate::calls::Call;
use crate::driver::{self, ask};
use crate::protocol::guards::*;
use crate::system;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

const AREA_BYTES: usize = STORES_OFFSET + STORE_BYTES * MAX_STORES;

/// It is the program's own memory, so it outlasts a reset of the device.
#[repr(C, align(4096))]
struct Area([AtomicU64; AREA_BYTES / 8]);

#[unsafe(export_name = "warpdbg_guard_area")]
static AREA: Area = Area([const { AtomicU64::new(0) }; _]);

/// Guards serve only the first context that launches a kernel.
struct Installer {
    context: u64,
    store_kernel: usize,
    has_traces: bool,
}

fn word(offset: usize) -> &'static AtomicU64 {
    &AREA.0[offset / 8]
}

/// Lets the GPU use the program's memory, at the same address.
fn share(address: usize, size: usize) -> Option<()> {
    const MAPPED: u32 = 2;
    let mut on_gpu = 0_usize;
    ask!(c"cuMemHostRegister_v2", address, size, MAPPED)?;
    ask!(c"cuMemHostGetDevicePointer_v2", &raw mut on_gpu, address, 0)?;
    (on_gpu == address).then_some(())
}

fn context_id() -> Option<u64> {
    let mut id = 0_u64;
    ask!(c"cuCtxGetId", driver::context(), &raw mut id).map(|()| id)
}

impl Installer {
    fn load() -> Option<Self> {
        share(&raw const AREA as usize, size_of::<Area>())?;
        let (text, mut module) = (CString::new(ptx()).ok()?, 0_usize);
        ask!(c"cuModuleLoadData", &raw mut module, text.as_ptr())?;
        // Asking for a function loads it.
        let function = |name: &str| {
            let (name, mut found) = (CString::new(name).ok()?, 0_usize);
            ask!(c"cuModuleGetFunction", &raw mut found, module, name.as_ptr()).map(|()| found)
        };
        function(SPARE_KERNEL)?;
        let (name, switches) =
            (CString::new(SWITCHES_SYMBOL).ok()?, word(SWITCHES_OFFSET).as_ptr());
        ask!(c"cuModuleGetGlobal_v2", switches, 0, module, name.as_ptr())?;
        if let Some((address, descriptor)) = system::shareable_memory(TRACE_BYTES) {
            word(TRACE_ADDRESS_OFFSET).store(address as u64, Ordering::SeqCst);
            word(TRACE_DESCRIPTOR_OFFSET).store(descriptor as u64, Ordering::SeqCst);
        }
        let (context, store_kernel) = (context_id()?, function("warpdbg_store")?);
        Some(Self { context, store_kernel, has_traces: false })
    }

    fn store(&mut self, count: u64) -> Option<()> {
        if word(TRACE_NEEDED_OFFSET).load(Ordering::SeqCst) == 1 && !self.has_traces {
            share(word(TRACE_ADDRESS_OFFSET).load(Ordering::SeqCst) as usize, TRACE_BYTES)?;
            self.has_traces = true;
        }
        let stores = &raw const AREA as usize + STORES_OFFSET;
        let arguments = [&raw const stores as usize, &raw const count as usize];
        ask!(c"cuLaunchKernel", self.store_kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments.as_ptr(), 0)?;
        ask!(c"cuCtxSynchronize")
    }
}

static OPEN_CAPTURES: AtomicUsize = AtomicUsize::new(0);

/// A wait for the GPU would spoil a graph that any stream is capturing.
pub fn is_capture_open() -> bool {
    OPEN_CAPTURES.load(Ordering::SeqCst) > 0
}

pub fn begin_capture(call: &Call) -> u32 {
    between_turns(|| {
        let code = call.pass();
        OPEN_CAPTURES.fetch_add((code == 0).into(), Ordering::SeqCst);
        code
    })
}

pub fn end_capture(call: &Call) -> u32 {
    // Even a call that fails can end it.
    let is_open = || driver::is_capturing(call.stream(0));
    let (was_open, code) = (is_open(), call.pass());
    OPEN_CAPTURES.fetch_sub((was_open && !is_open()).into(), Ordering::SeqCst);
    code
}

/// The debugger sees a kernel's code only once it is loaded, which its first launch would do too late.
pub fn load_kernel(handle: usize, is_kernel: bool) {
    let mut function = 0_usize;
    match is_kernel {
        true => ask!(c"cuKernelGetFunction", &raw mut function, handle),
        false => ask!(c"cuFuncLoad", handle),
    };
}

/// The inner `None` is for one that could not be loaded.
static INSTALLER: RwLock<Option<Option<Installer>>> = RwLock::new(None);

/// For a call that starts a kernel or a capture, neither of which may meet the stores.
pub fn between_turns<T>(call: impl FnOnce() -> T) -> T {
    let _held = INSTALLER.read().unwrap_or_else(PoisonError::into_inner);
    call()
}

/// One thread's right to install guards.
pub struct Turn(RwLockWriteGuard<'static, Option<Option<Installer>>>);

impl Turn {
    /// `None` if none can be installed, and the program need not be held up.
    pub fn take() -> Option<Self> {
        const CAPABILITY: [u32; 2] = [75, 76];
        (CAPABILITY.map(driver::device_attribute) == [Some(9), Some(0)]).then_some(())?;
        let held = INSTALLER.write().unwrap_or_else(PoisonError::into_inner);
        let serves = |own: &Option<Installer>| {
            own.as_ref().is_some_and(|own| context_id() == Some(own.context))
        };
        (!is_capture_open() && held.as_ref().is_none_or(serves)).then_some(Self(held))
    }

    /// Makes the stores that the debugger has asked for during `stop`. The GPU must be idle.
    pub fn offer(mut self, stop: impl FnOnce()) {
        let installer = self.0.get_or_insert_with(Installer::load).as_mut();
        word(OFFER_OFFSET).store(installer.is_some().into(), Ordering::SeqCst);
        stop();
        word(OFFER_OFFSET).store(0, Ordering::SeqCst);
        let count = word(COUNT_OFFSET).swap(0, Ordering::SeqCst);
        installer.filter(|_| count > 0).and_then(|own| own.store(count));
    }
}

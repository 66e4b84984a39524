//! Puts the debugger's guards into the GPU's code, between two launches.

use crate::driver::{self, ask};
use crate::protocol::guards::*;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

const AREA_BYTES: usize = STORES_OFFSET + STORE_BYTES * MAX_STORES;

/// It is the program's own memory, so it outlasts a reset of the device.
#[repr(C, align(4096))]
struct Area([AtomicU64; AREA_BYTES / 8]);

#[unsafe(export_name = "warpdbg_guard_area")]
static AREA: Area = Area([const { AtomicU64::new(0) }; _]);

/// Guards serve only the first context that launches a kernel.
#[derive(Clone, Copy)]
struct Installer {
    context: u64,
    store_kernel: usize,
}

fn context_id() -> Option<u64> {
    let mut id = 0_u64;
    ask!(c"cuCtxGetId", driver::context(), &raw mut id).map(|()| id)
}

impl Installer {
    fn load() -> Option<Self> {
        const CAPABILITY: [u32; 2] = [75, 76];
        const MAPPED: u32 = 2;
        (CAPABILITY.map(driver::device_attribute) == [Some(9), Some(0)]).then_some(())?;
        let (area, mut on_gpu) = (&raw const AREA, 0_usize);
        ask!(c"cuMemHostRegister_v2", area, size_of::<Area>(), MAPPED)?;
        ask!(c"cuMemHostGetDevicePointer_v2", &raw mut on_gpu, area, 0)?;
        (on_gpu == area as usize).then_some(())?;
        let (text, mut module) = (CString::new(ptx()).ok()?, 0_usize);
        ask!(c"cuModuleLoadData", &raw mut module, text.as_ptr())?;
        // Asking for a function loads it.
        let function = |name: &str| {
            let (name, mut found) = (CString::new(name).ok()?, 0_usize);
            ask!(c"cuModuleGetFunction", &raw mut found, module, name.as_ptr()).map(|()| found)
        };
        function(SPARE_KERNEL)?;
        Some(Self { context: context_id()?, store_kernel: function("warpdbg_store")? })
    }

    fn store(self, count: u64) -> Option<()> {
        let stores = &raw const AREA as usize + STORES_OFFSET;
        let arguments = [&raw const stores as usize, &raw const count as usize];
        ask!(c"cuLaunchKernel", self.store_kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments.as_ptr(), 0)?;
        ask!(c"cuCtxSynchronize")
    }
}

/// The debugger sees a kernel's code only once it is loaded, which its first launch would do too late.
pub fn load_kernel(handle: usize, is_kernel: bool) {
    let mut function = 0_usize;
    match is_kernel {
        true => ask!(c"cuKernelGetFunction", &raw mut function, handle),
        false => ask!(c"cuFuncLoad", handle),
    };
}

/// Makes the stores that the debugger has asked for during `stop`. The GPU must be idle.
pub fn offer(stop: impl FnOnce()) {
    static INSTALLER: Mutex<Option<Option<Installer>>> = Mutex::new(None);
    // Held throughout, so that another thread's stop cannot change the list.
    let mut held = INSTALLER.lock().unwrap_or_else(PoisonError::into_inner);
    let installer =
        held.get_or_insert_with(Installer::load).filter(|own| context_id() == Some(own.context));
    AREA.0[OFFER_OFFSET / 8].store(installer.is_some().into(), Ordering::SeqCst);
    stop();
    AREA.0[OFFER_OFFSET / 8].store(0, Ordering::SeqCst);
    let count = AREA.0[COUNT_OFFSET / 8].swap(0, Ordering::SeqCst);
    installer.filter(|_| count > 0).and_then(|own| own.store(count));
}

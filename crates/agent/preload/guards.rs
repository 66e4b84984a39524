//! Puts the debugger's guards into the GPU's code, between two launches.

use crate::captures::IdleGpu;
use crate::driver::{self, ask};
use crate::protocol::guards::*;
use crate::system;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

const AREA_BYTES: usize = STORES_OFFSET + STORE_BYTES * MAX_STORES;

/// The memory that the debugger writes guards to. It is host memory, and outlasts a device reset.
#[repr(C, align(4096))]
struct Area([AtomicU64; AREA_BYTES / 8]);

#[unsafe(export_name = "warpdbg_guard_area")]
static AREA: Area = Area([const { AtomicU64::new(0) }; _]);

/// The module that installs guards. It serves only the first context that launches a kernel.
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

/// The installer, once loading has been tried. The inner `None` means that loading failed.
static INSTALLER: Mutex<Option<Option<Installer>>> = Mutex::new(None);

/// Why no guards can be installed before a launch.
pub enum Refusal {
    /// This GPU or this context can have no guards.
    Unsupported,
    /// A capture is open or work is still running, so the next launch may try again.
    Busy,
}

/// One thread's right to install guards.
pub struct Offer {
    installer: MutexGuard<'static, Option<Option<Installer>>>,
    _gpu: IdleGpu,
}

impl Offer {
    pub fn prepare() -> Result<Self, Refusal> {
        const CAPABILITY: [u32; 2] = [75, 76];
        if CAPABILITY.map(driver::device_attribute) != [Some(9), Some(0)] {
            return Err(Refusal::Unsupported);
        }
        let gpu = IdleGpu::acquire().ok_or(Refusal::Busy)?;
        let installer = INSTALLER.lock().unwrap_or_else(PoisonError::into_inner);
        let serves_context = |loaded: &Option<Installer>| {
            loaded.as_ref().is_some_and(|loaded| context_id() == Some(loaded.context))
        };
        match installer.as_ref().is_none_or(serves_context) {
            true => Ok(Self { installer, _gpu: gpu }),
            false => Err(Refusal::Unsupported),
        }
    }

    /// Makes the stores that the debugger has asked for during `stop`.
    pub fn make(mut self, stop: impl FnOnce()) {
        let installer = self.installer.get_or_insert_with(Installer::load).as_mut();
        word(OFFER_OFFSET).store(installer.is_some().into(), Ordering::SeqCst);
        stop();
        word(OFFER_OFFSET).store(0, Ordering::SeqCst);
        let count = word(COUNT_OFFSET).swap(0, Ordering::SeqCst);
        installer.filter(|_| count > 0).and_then(|installer| installer.store(count));
    }
}

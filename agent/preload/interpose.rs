//! Gets between the program and the driver, by each of the three ways to a driver function: the
//! linker, `dlsym` and `cuGetProcAddress`.
//!
//! Every function that we watch takes up to 11 integers or pointers, so one signature serves all.

use crate::calls::{self, Call, Watched};
use crate::system::{self, RTLD_DEFAULT, RTLD_NEXT};
use crate::{driver, fork, stack};
use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

pub type Function = unsafe extern "C" fn(
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
) -> u32;

/// `CUDA_ERROR_NOT_INITIALIZED`
const NO_DRIVER: u32 = 3;

/// A driver function that has been handed out.
#[derive(Clone, Copy)]
pub struct Target {
    pub real: usize,
    pub watched: &'static Watched,
    /// For it, stream 0 is the thread's own.
    pub is_per_thread: bool,
}

static TARGETS: [OnceLock<Target>; 256] = [const { OnceLock::new() }; 256];

#[allow(clippy::too_many_arguments)]
extern "C" fn stand_in<const HIGH: usize, const LOW: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
    i: usize,
    j: usize,
    k: usize,
) -> u32 {
    let call = |target: &Target| {
        calls::run(&Call { target: *target, arguments: [a, b, c, d, e, f, g, h, i, j, k] })
    };
    TARGETS[HIGH * 16 + LOW].get().map_or(NO_DRIVER, call)
}

macro_rules! stand_ins {
    ($($high:literal)*) => { [$(stand_ins!($high: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($high:literal: $($low:literal)*) => { [$(stand_in::<$high, $low> as Function),*] };
}

static STAND_INS: [[Function; 16]; 16] = stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// The function to hand out for this one. When all are taken, that is the function itself.
pub fn wrap(target: Target) -> usize {
    let is_ours = |slot: &OnceLock<Target>| slot.get_or_init(|| target).real == target.real;
    let slot = TARGETS.iter().position(is_ours);
    slot.map_or(target.real, |slot| STAND_INS.as_flattened()[slot] as usize)
}

fn target_named(name: &str, real: usize) -> Option<Target> {
    let plain = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
    let watched = calls::exported_as(plain.unwrap_or(name))?;
    Some(Target { real, watched, is_per_thread: plain.is_some() })
}

/// Jumps rather than calls, since `RTLD_NEXT` depends on the caller's address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: usize, name: *const c_char) -> usize {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rdi", "push rsi", "push rax", "call {choose}", "pop rcx", "pop rsi", "pop rdi", "jmp rax",
        choose = sym choose_dlsym
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "bl {choose}", "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16",
        choose = sym choose_dlsym
    );
}

unsafe extern "C" fn choose_dlsym(handle: usize, name: *const c_char) -> system::Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    let is_watched = handle != RTLD_NEXT && target_named(name, 0).is_some();
    if is_watched { watched_dlsym } else { system::real_dlsym() }
}

unsafe extern "C" fn watched_dlsym(handle: usize, name: *const c_char) -> usize {
    // SAFETY: these are the arguments of `dlsym`.
    fork::held_back(|| unsafe { find_and_wrap(handle, name) })
}

unsafe fn find_and_wrap(handle: usize, name: *const c_char) -> usize {
    // SAFETY: these are the arguments of `dlsym`.
    let (mut found, own) = unsafe { (system::real_dlsym()(handle, name), CStr::from_ptr(name)) };
    if found != 0 && stack::is_ours(found) {
        // Without us, the search would have gone on, and perhaps found nothing.
        found = match behind_us(own).filter(|_| handle == RTLD_DEFAULT) {
            Some(real) => real,
            // SAFETY: as above.
            None => unsafe { system::real_dlsym()(RTLD_NEXT, name) },
        };
    }
    let target = target_named(own.to_str().unwrap_or_default(), found).filter(|_| found != 0);
    target.map_or(found, wrap)
}

/// What the caller would have been linked to.
fn behind_us(name: &CStr) -> Option<usize> {
    let in_callers = || {
        system::symbol(system::loaded_library(&CString::new(stack::calling_object()?).ok()?)?, name)
    };
    let is_other = |address: &usize| !stack::is_ours(*address);
    system::symbol(RTLD_NEXT, name).or_else(|| in_callers().filter(is_other))
}

fn call_linked(name: &'static CStr, known: &OnceLock<Target>, arguments: [usize; 11]) -> u32 {
    let find = || {
        let real = behind_us(name).or_else(|| system::symbol(driver::library()?, name))?;
        target_named(name.to_str().ok()?, real)
    };
    let find_and_keep = || {
        let target = find()?;
        // A process can hold several versions of NVRTC, but only one driver.
        Some(if name.to_bytes().starts_with(b"cu") {
            *known.get_or_init(|| target)
        } else {
            target
        })
    };
    let Some(target) = known.get().copied().or_else(|| fork::held_back(find_and_keep)) else {
        return NO_DRIVER;
    };
    calls::run(&Call { target, arguments })
}

macro_rules! export {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, clippy::too_many_arguments)]
        extern "C" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
            g: usize, h: usize, i: usize, j: usize, k: usize,
        ) -> u32 {
            static KNOWN: OnceLock<Target> = OnceLock::new();
            let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
            call_linked(name.unwrap_or_default(), &KNOWN, [a, b, c, d, e, f, g, h, i, j, k])
        }
    )*};
}

export! {
    cuInit cuGetProcAddress cuGetProcAddress_v2 nvrtcCreateProgram
    cuLaunchKernel cuLaunchKernel_ptsz cuLaunchKernelEx cuLaunchKernelEx_ptsz
    cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz
    cuGraphInstantiate_v2 cuGraphInstantiateWithFlags cuGraphInstantiateWithParams
    cuGraphInstantiateWithParams_ptsz cuGraphExecUpdate_v2 cuGraphExecKernelNodeSetParams_v2
    cuGraphExecNodeSetParams cuGraphNodeSetEnabled cuGraphExecChildGraphNodeSetParams cuGraphExecDestroy
    cuGraphLaunch cuGraphLaunch_ptsz
    cuMemAlloc_v2 cuMemAllocManaged cuMemAllocPitch_v2 cuMemAllocAsync cuMemAllocAsync_ptsz
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz cuMemCreate cuMemMap cuMemUnmap
    cuMemAllocHost_v2 cuMemHostAlloc cuMemHostRegister_v2 cuMemHostUnregister
    cuMemFree_v2 cuMemFreeHost cuMemFreeAsync cuMemFreeAsync_ptsz
    cuModuleGetGlobal_v2 cuLibraryGetGlobal
    cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz
    cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds
    cuModuleLoad cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuModuleUnload
    cuLibraryLoadData cuLibraryLoadFromFile cuLibraryUnload
    cuCtxSynchronize cuCtxSynchronize_v2 cuStreamSynchronize cuStreamSynchronize_ptsz cuEventSynchronize
    cuCtxDestroy_v2 cuDevicePrimaryCtxReset_v2
}

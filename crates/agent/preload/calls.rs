//! The calls that are watched, and what is logged for each.

use crate::interpose::{self, Arguments, Target};
use crate::log::{Failure, Module, Record, Source, Subject};
use crate::remote::TracedLaunch;
use crate::stack::{self, Depth};
use crate::{
    captures, contexts, driver, fork, graphs, kernels, launches, memory, process, recorder, remote,
    stops, system,
};
use std::cell::{Cell, RefCell};

/// The longest NVRTC source that is kept.
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_DETAILS: usize = 8;
/// The results that only say that the program is ending, or that work is not done yet.
const HARMLESS: [u32; 2] = [4, 600];
/// The error by which the runtime learns that it has yet to set up a context.
const NO_CONTEXT: u32 = 201;

/// A driver function that the agent intercepts, with its handler.
pub struct Watched {
    /// The function's name, as `cuGetProcAddress` knows it.
    pub name: &'static str,
    /// The suffixes of the exported names that have the signature which the handler expects.
    suffixes: &'static [&'static str],
    /// The CUDA version from which `cuGetProcAddress` gives that signature.
    since: u32,
    handle: fn(&Call) -> u32,
}

const fn plain(name: &'static str, handle: fn(&Call) -> u32) -> Watched {
    Watched { name, suffixes: &[""], since: 0, handle }
}

const fn second(name: &'static str, since: u32, handle: fn(&Call) -> u32) -> Watched {
    Watched { name, suffixes: &["_v2"], since, handle }
}

const fn either(name: &'static str, handle: fn(&Call) -> u32) -> Watched {
    Watched { name, suffixes: &["", "_v2"], since: 0, handle }
}

/// All intercepted functions. Where one has several signatures, the newest comes last.
static WATCHED: &[Watched] = &[
    plain("cuInit", initialise),
    either("cuGetProcAddress", get_proc_address),
    plain("nvrtcCreateProgram", keep_source),
    plain("cuLaunchKernel", launches::plain),
    plain("cuLaunchCooperativeKernel", launches::cooperative),
    plain("cuLaunchKernelEx", launches::configured),
    plain("cuModuleGetFunction", kernels::find_in_module),
    plain("cuLibraryGetKernel", kernels::find_in_library),
    plain("cuKernelGetFunction", kernels::function_of_kernel),
    either("cuStreamWaitValue32", |call| launches::hold_up(call, call.stream(0))),
    either("cuStreamWaitValue64", |call| launches::hold_up(call, call.stream(0))),
    either("cuStreamBatchMemOp", |call| launches::hold_up(call, call.stream(0))),
    plain("cuStreamAddCallback", |call| launches::hold_up(call, call.stream(0))),
    either("cuLaunchHostFunc", |call| launches::hold_up(call, call.stream(0))),
    plain("cuWaitExternalSemaphoresAsync", |call| launches::hold_up(call, call.stream(3))),
    either("cuGraphInstantiate", graphs::instantiate),
    plain("cuGraphInstantiateWithFlags", graphs::instantiate),
    plain("cuGraphInstantiateWithParams", graphs::instantiate),
    either("cuGraphExecUpdate", graphs::update),
    either("cuGraphExecKernelNodeSetParams", graphs::set_kernel_node),
    plain("cuGraphExecNodeSetParams", graphs::set_node),
    plain("cuGraphExecChildGraphNodeSetParams", graphs::set_child_graph_node),
    plain("cuGraphNodeSetEnabled", graphs::enable_node),
    plain("cuGraphExecDestroy", graphs::destroy),
    plain("cuGraphLaunch", graphs::launch),
    either("cuStreamBeginCapture", captures::begin),
    plain("cuStreamBeginCaptureToGraph", captures::begin),
    plain("cuStreamEndCapture", captures::end),
    second("cuMemAlloc", 3020, memory::allocate),
    plain("cuMemAllocManaged", memory::allocate),
    plain("cuMemAllocAsync", memory::allocate),
    plain("cuMemAllocFromPoolAsync", memory::allocate),
    second("cuMemAllocPitch", 3020, memory::allocate_pitched),
    plain("cuMemCreate", memory::create),
    plain("cuMemMap", memory::map),
    plain("cuMemUnmap", memory::unmap),
    second("cuMemAllocHost", 3020, memory::allocate_on_host),
    plain("cuMemHostAlloc", memory::allocate_on_host),
    either("cuMemHostRegister", memory::register),
    plain("cuMemHostUnregister", memory::free),
    either("cuIpcOpenMemHandle", memory::import),
    plain("cuIpcCloseMemHandle", memory::free),
    plain("cuMemPoolImportPointer", memory::import),
    plain("cuExternalMemoryGetMappedBuffer", memory::import),
    either("cuGraphicsResourceGetMappedPointer", memory::borrow),
    second("cuMemFree", 3020, memory::free),
    plain("cuMemFreeHost", memory::free),
    plain("cuMemFreeAsync", memory::free_in_stream),
    second("cuModuleGetGlobal", 3020, memory::find_symbol),
    plain("cuLibraryGetGlobal", memory::find_symbol),
    plain("cuLibraryGetManaged", memory::find_symbol),
    second("cuMemcpyHtoD", 3020, Call::checked),
    second("cuMemcpyDtoH", 3020, Call::checked),
    either("cuStreamCreate", Call::checked_in_context),
    either("cuStreamCreateWithPriority", Call::checked_in_context),
    either("cuGreenCtxStreamCreate", Call::checked_in_context),
    either("cuMemcpyAsync", Call::checked_in_context),
    either("cuMemcpyPeerAsync", Call::checked_in_context),
    either("cuMemcpyHtoDAsync", Call::checked_in_context),
    either("cuMemcpyDtoHAsync", Call::checked_in_context),
    either("cuMemcpyDtoDAsync", Call::checked_in_context),
    either("cuMemcpyHtoAAsync", Call::checked_in_context),
    either("cuMemcpyAtoHAsync", Call::checked_in_context),
    either("cuMemcpy2DAsync", Call::checked_in_context),
    either("cuMemcpy3DAsync", Call::checked_in_context),
    either("cuMemcpy3DPeerAsync", Call::checked_in_context),
    either("cuMemcpyBatchAsync", Call::checked_in_context),
    either("cuMemcpy3DBatchAsync", Call::checked_in_context),
    plain("cuModuleLoad", load_module),
    plain("cuModuleLoadData", load_module),
    plain("cuModuleLoadDataEx", load_module),
    plain("cuModuleLoadFatBinary", load_module),
    plain("cuLibraryLoadData", load_module),
    plain("cuLibraryLoadFromFile", load_module),
    plain("cuModuleUnload", contexts::unload_module),
    plain("cuLibraryUnload", contexts::unload_module),
    plain("cuCtxSynchronize", contexts::wait_for_current),
    second("cuCtxSynchronize", 13000, contexts::wait_for_context),
    plain("cuStreamSynchronize", contexts::wait_for_stream),
    plain("cuEventSynchronize", Call::checked),
    either("cuCtxDestroy", contexts::destroy),
    plain("cuCtxDetach", contexts::destroy),
    plain("cuGreenCtxDestroy", contexts::destroy_green),
    either("cuDevicePrimaryCtxReset", contexts::reset_primary),
    either("cuDevicePrimaryCtxRelease", contexts::release_primary),
];

/// The functions that are intercepted only during a check, which must know of all writes and waits.
static WATCHED_IN_CHECK: &[Watched] = &{
    let names = [
        "cuMemcpy",
        "cuMemcpyPeer",
        "cuMemcpyDtoD",
        "cuMemcpyAtoD",
        "cuMemcpyDtoA",
        "cuMemcpyAtoH",
        "cuMemcpyHtoA",
        "cuMemcpy2D",
        "cuMemcpy2DUnaligned",
        "cuMemcpy3D",
        "cuMemcpy3DPeer",
        "cuMemsetD8",
        "cuMemsetD16",
        "cuMemsetD32",
        "cuMemsetD8Async",
        "cuMemsetD16Async",
        "cuMemsetD32Async",
        "cuMemsetD2D8",
        "cuMemsetD2D16",
        "cuMemsetD2D32",
        "cuMemsetD2D8Async",
        "cuMemsetD2D16Async",
        "cuMemsetD2D32Async",
        "cuStreamWriteValue32",
        "cuStreamWriteValue64",
        "cuEventRecord",
        "cuEventRecordWithFlags",
        "cuStreamWaitEvent",
        "cuEventQuery",
        "cuStreamQuery",
        "cuEventElapsedTime",
        "cuIpcGetMemHandle",
        "cuPointerSetAttribute",
        "cuMemPoolExportPointer",
        "cuFuncSetAttribute",
        "cuKernelSetAttribute",
        "cuLibraryGetModule",
        "cuGraphExecMemcpyNodeSetParams",
        "cuGraphExecMemsetNodeSetParams",
        "cuGraphExecHostNodeSetParams",
        "cuGraphExecEventRecordNodeSetEvent",
        "cuGraphExecEventWaitNodeSetEvent",
    ];
    let (mut all, mut index) = ([const { either("", Call::checked_in_context) }; 42], 0);
    while index < names.len() {
        all[index].name = names[index];
        index += 1;
    }
    all
};

fn watched() -> impl DoubleEndedIterator<Item = &'static Watched> {
    WATCHED.iter().chain(if remote::is_checking() { WATCHED_IN_CHECK } else { &[] })
}

pub fn exported_as(name: &str) -> Option<&'static Watched> {
    let is_named = |found: &&Watched| {
        name.strip_prefix(found.name).is_some_and(|s| found.suffixes.contains(&s))
    };
    watched().find(is_named)
}

/// One call of the program to an intercepted function.
pub struct Call {
    pub target: Target,
    pub arguments: Arguments,
}

/// How a call reaches the driver.
#[expect(clippy::large_enum_variant, reason = "a route is made once, and moved once")]
pub enum Route {
    /// During a check, warpdbg decides how. It is told of any launch that the call makes.
    Check(Option<TracedLaunch>),
    Direct,
}

thread_local! {
    /// Whether a handler is running, whose calls to the driver are not the program's.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
    /// What the driver has logged during this thread's call.
    static DETAILS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub fn run(call: &Call) -> u32 {
    unless_busy(|| (call.target.watched.handle)(call)).unwrap_or_else(|| call.pass())
}

/// Does some of the agent's work, unless this thread is in the middle of that already.
pub fn unless_busy<T>(work: impl FnOnce() -> T) -> Option<T> {
    if IS_BUSY.replace(true) {
        return None;
    }
    let result = fork::excluded(work);
    IS_BUSY.set(false);
    Some(result)
}

/// Takes the driver's messages. The thread's storage may be gone, in a call from a destructor.
fn take_details() -> Vec<String> {
    DETAILS.try_with(RefCell::take).unwrap_or_default()
}

impl Call {
    pub fn pass(&self) -> u32 {
        self.pass_by(Route::Check(None))
    }

    fn pass_by(&self, route: Route) -> u32 {
        take_details();
        let is_setup = ["cuInit", "cuGetProcAddress", "nvrtcCreateProgram"]
            .contains(&self.target.watched.name);
        let forwarded = match route {
            Route::Check(launch) if !is_setup => remote::forward(self, launch),
            _ => None,
        };
        // SAFETY: these are the arguments that the program gave.
        forwarded.unwrap_or_else(|| {
            fork::allowed(|| unsafe { driver::invoke(self.target.real, &self.arguments) })
        })
    }

    /// Passes the call on to the driver, and logs any failure.
    pub fn checked(&self) -> u32 {
        self.checked_as(|_| None)
    }

    pub fn checked_as(&self, subject: impl FnOnce(u32) -> Option<Subject>) -> u32 {
        self.checked_by(Route::Check(None), subject)
    }

    /// Does as [`Self::checked_as`], by a given route.
    pub fn checked_by(&self, route: Route, subject: impl FnOnce(u32) -> Option<Subject>) -> u32 {
        let code = self.pass_by(route);
        if code != 0 {
            let details = take_details();
            log_failure(self.target.watched.name, code, details, subject(code));
        }
        code
    }

    /// Passes on a call that the runtime may try before it has a context, and logs any other failure.
    pub fn checked_in_context(&self) -> u32 {
        let code = self.pass();
        if code != 0 && code != NO_CONTEXT {
            log_failure(self.target.watched.name, code, take_details(), None);
        }
        code
    }

    /// Returns the stream in an argument, with an explicit handle in place of the default stream.
    pub fn stream(&self, index: usize) -> usize {
        self.explicit_stream(self.arguments[index])
    }

    pub fn explicit_stream(&self, stream: usize) -> usize {
        match stream {
            0 if self.target.is_per_thread => driver::PER_THREAD_STREAM,
            0 => driver::LEGACY_STREAM,
            named => named,
        }
    }

    /// # Safety
    /// The argument must point to a word, as it does for a result once the call has succeeded.
    pub unsafe fn result(&self, index: usize) -> usize {
        // SAFETY: as the caller promises.
        unsafe { *(self.arguments[index] as *const usize) }
    }
}

fn log_failure(call: &str, code: u32, details: Vec<String>, subject: Option<Subject>) {
    if HARMLESS.contains(&code) {
        return;
    }
    let [error, description] = driver::error_text(code);
    recorder::log_from(stack::capture(Depth::Whole), |recorder, stack| {
        let (clock, call) = (recorder.tick(), call.to_owned());
        Record::Failure(Failure { clock, call, code, error, description, details, stack, subject })
    });
}

/// Takes a message from the driver, which from CUDA 12.9 on reports every call that fails.
extern "C" fn on_driver_log(_: usize, _level: u32, message: *const u8, length: usize) {
    // SAFETY: the driver gives so many bytes.
    let message = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(message, length) });
    let message = message.trim_end_matches(['\0', '\n']);
    // As in `Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemsetD8_v2`.
    let outcome = message.split_once("Returning ").and_then(|(_, rest)| {
        let (code, rest) = rest.split_once(" (")?;
        let (error, call) = rest.split_once(") from ")?;
        Some((code.parse().ok()?, error, call.trim()))
    });
    match outcome {
        None => {
            DETAILS
                .try_with(|all| {
                    let mut all = all.borrow_mut();
                    if all.len() == MAX_DETAILS {
                        all.remove(0);
                    }
                    all.push(message.to_owned());
                })
                .ok();
        }
        Some(_) if IS_BUSY.get() => {}
        Some((code, ..)) if HARMLESS.contains(&code) || code == NO_CONTEXT => drop(take_details()),
        // The driver must not be called from here, so there is no description.
        Some((code, error, call)) => {
            let (call, error, details) = (call.to_owned(), error.to_owned(), take_details());
            let record = |recorder: &mut recorder::Recorder, stack| {
                let clock = recorder.tick();
                Record::Failure(Failure {
                    clock,
                    call,
                    code,
                    error,
                    details,
                    stack,
                    ..Failure::default()
                })
            };
            fork::excluded(|| recorder::log_from(stack::capture(Depth::Whole), record));
        }
    }
}

fn initialise(call: &Call) -> u32 {
    process::begin_using_cuda();
    let code = call.checked();
    if code == 0
        && recorder::with(|recorder| !std::mem::replace(&mut recorder.has_log_hook, true))
            == Some(true)
    {
        let mut handle = 0_usize;
        driver::ask!(c"cuLogsRegisterCallback", on_driver_log as *const (), 0, &raw mut handle);
    }
    code
}

/// Handles `cuGetProcAddress(name, &function, version, flags, …)`.
fn get_proc_address(call: &Call) -> u32 {
    const PER_THREAD: usize = 2;
    process::begin_using_cuda();
    let ([name, result, version, flags, ..], code) = (call.arguments, call.pass());
    if code == 0 {
        // SAFETY: the call has succeeded, so both are what it takes.
        let (name, real) = unsafe { (system::text(name), call.result(1)) };
        let is_match =
            |found: &&Watched| found.name == name && version as u32 >= found.since && real != 0;
        if let Some(watched) = watched().rfind(is_match) {
            let target = Target { real, watched, is_per_thread: flags & PER_THREAD != 0 };
            // SAFETY: the driver has just written there.
            unsafe { *(result as *mut usize) = interpose::wrap(target) };
        }
    }
    code
}

/// Handles `nvrtcCreateProgram(&program, text, name, count, header texts, header names)`.
fn keep_source(call: &Call) -> u32 {
    let ([_, text, name, count, texts, names, ..], code) = (call.arguments, call.pass());
    // SAFETY: the call has succeeded, so these are lists of so many strings.
    let item = |list: usize, index| unsafe { *(list as *const usize).add(index) };
    let headers = (0..count as u32 as usize).map(|index| (item(texts, index), item(names, index)));
    for (text, name) in [(text, name)].into_iter().chain(headers).take_while(|_| code == 0) {
        // SAFETY: as above.
        let source = unsafe { Source { name: system::text(name), text: system::text(text) } };
        if source.text.len() <= MAX_SOURCE_BYTES {
            recorder::with(|recorder| {
                recorder.append_alone(&Record::Source(source));
                recorder.mark_new_sources()
            });
        }
    }
    code
}

fn load_module(call: &Call) -> u32 {
    stops::wait_before_loading();
    let code = call.checked();
    if code == 0 {
        let call = call.target.watched.name.to_owned();
        // Even under Python, the native frames tell which library the code comes from.
        recorder::log_from(stack::capture(Depth::Whole), |_, stack| {
            Record::Module(Module { call, stack })
        });
    }
    code
}

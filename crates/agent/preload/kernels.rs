//! What the handles of kernels stand for.

use crate::calls::Call;
use crate::driver::{address_of, ask};
use crate::hash::Map;
use crate::log::{Kernel, Omission, Parameter, Record};
use crate::{recorder, system};
use std::sync::Arc;

/// The kernel that a function handle stands for.
pub struct Function {
    /// The kernel's number in the log.
    pub kernel: u64,
    pub symbol: String,
    /// The kernel's parameters, or `None` if the driver is too old to tell.
    pub parameters: Option<Vec<Parameter>>,
    /// The handle is a `CUkernel`, and not a `CUfunction`.
    pub is_kernel: bool,
}

/// What is counted for one kernel.
#[derive(Default)]
pub struct Counters {
    pub launches: u64,
    /// How often each word of the arguments has been probed, by its offset.
    pub probes: Map<u32, u8>,
    /// The offsets of the words that have been logged as stray pointers.
    pub reported: Vec<u32>,
    /// The request for guards that the kernel has last stopped for.
    pub guard_stop: u64,
    /// Whether a library launches the kernel, once a Python program has launched it.
    pub is_from_library: Option<bool>,
}

#[derive(Clone, Default)]
struct Name {
    symbol: String,
    is_kernel: bool,
}

/// The kernels that the program has launched, by handle and by number.
#[derive(Default)]
pub struct Kernels {
    functions: Map<usize, Arc<Function>>,
    /// By handle, the names that the program has asked for. They are kept only for a driver that
    /// cannot tell them.
    requested_names: Map<usize, Name>,
    /// Each kernel's number, by its name and parameters.
    numbers: Map<(String, Vec<(u32, u32)>), u64>,
    /// Each kernel's counters, by its number.
    pub counters: Vec<Counters>,
}

impl Kernels {
    pub fn forget_handles(&mut self) {
        self.functions.clear();
    }
}

fn name_of(handle: usize) -> Name {
    let mut symbol = 0_usize;
    let is_kernel = ask!(c"cuFuncGetName", &raw mut symbol, handle).is_none();
    if is_kernel && ask!(c"cuKernelGetName", &raw mut symbol, handle).is_none() {
        let requested =
            recorder::with(|recorder| recorder.kernels.requested_names.get(&handle).cloned());
        return requested.flatten().unwrap_or_default();
    }
    // SAFETY: the driver has given a string.
    Name { symbol: unsafe { system::text(symbol) }, is_kernel }
}

fn parameters_of(handle: usize, is_kernel: bool) -> Option<Vec<Parameter>> {
    let parameter = |index: usize| {
        let (mut offset, mut size) = (0_usize, 0_usize);
        match is_kernel {
            true => ask!(c"cuKernelGetParamInfo", handle, index, &raw mut offset, &raw mut size)?,
            false => ask!(c"cuFuncGetParamInfo", handle, index, &raw mut offset, &raw mut size)?,
        }
        Some(Parameter { offset: offset as u32, size: size as u32 })
    };
    address_of!(c"cuFuncGetParamInfo").map(|_| (0..).map_while(parameter).collect())
}

/// Returns what a handle stands for, and logs its kernel if that is new.
pub fn function(handle: usize) -> Option<Arc<Function>> {
    if let Some(known) =
        recorder::with(|recorder| recorder.kernels.functions.get(&handle).cloned())?
    {
        return Some(known);
    }
    let Name { symbol, is_kernel } = name_of(handle);
    let parameters = parameters_of(handle, is_kernel);
    recorder::with(|recorder| {
        let (kernels, listed) = (&mut recorder.kernels, parameters.clone().unwrap_or_default());
        let layout = listed.iter().map(|parameter| (parameter.offset, parameter.size)).collect();
        let next = kernels.counters.len() as u64;
        // Nothing shows that two handles without a name are one kernel.
        let kernel = match symbol.is_empty() {
            true => next,
            false => *kernels.numbers.entry((symbol.clone(), layout)).or_insert(next),
        };
        let function = Arc::new(Function { kernel, symbol: symbol.clone(), parameters, is_kernel });
        kernels.functions.insert(handle, function.clone());
        if kernel == next {
            kernels.counters.push(Counters::default());
            recorder.append_alone(&Record::Kernel(Kernel {
                number: kernel,
                symbol,
                parameters: listed,
                launches: 0,
            }));
        }
        if function.parameters.is_none() {
            recorder.note_omission(Omission::Arguments);
        }
        function
    })
}

/// Passes on a call that gives a handle, and keeps its name if the driver cannot tell that later.
fn keep_name(call: &Call, name: impl FnOnce(&Kernels) -> Option<Name>) -> u32 {
    let code = call.checked_in_context();
    if code == 0 && address_of!(c"cuFuncGetName").is_none() {
        // SAFETY: the call has written its result.
        let handle = unsafe { call.result(0) };
        recorder::with(|recorder| {
            let name = name(&recorder.kernels).unwrap_or_default();
            recorder.kernels.requested_names.insert(handle, name);
        });
    }
    code
}

fn find_by_name(call: &Call, is_kernel: bool) -> u32 {
    // SAFETY: this runs only once the driver has accepted the string.
    keep_name(call, |_| {
        Some(Name { symbol: unsafe { system::text(call.arguments[2]) }, is_kernel })
    })
}

/// Handles `cuModuleGetFunction(&function, module, name)`.
pub fn find_in_module(call: &Call) -> u32 {
    find_by_name(call, false)
}

/// Handles `cuLibraryGetKernel(&kernel, library, name)`.
pub fn find_in_library(call: &Call) -> u32 {
    find_by_name(call, true)
}

/// Handles `cuKernelGetFunction(&function, kernel)`.
pub fn function_of_kernel(call: &Call) -> u32 {
    keep_name(call, |kernels| {
        Some(Name { is_kernel: false, ..kernels.requested_names.get(&call.arguments[1])?.clone() })
    })
}

/// Loads a kernel ahead of its first launch, since only then does the debugger see its code.
pub fn load(handle: usize) -> Option<()> {
    let mut loaded = 0_usize;
    match function(handle)?.is_kernel {
        true => ask!(c"cuKernelGetFunction", &raw mut loaded, handle),
        false => ask!(c"cuFuncLoad", handle),
    }
}

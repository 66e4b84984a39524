//! Logs launches, and passes them on.

use crate::calls::{Call, Route};
use crate::driver::{self, ask};
use crate::frameworks::{self, Role};
use crate::log::{Description, HiddenLaunches, Launch, Parameter, Record, RefusedLaunch, Subject};
use crate::orders::DescribedLaunch;
use crate::stack::{self, Depth, Trace};
use crate::stops::{self, Stop};
use crate::{captures, kernels, pending, pointers, recorder, remote};

/// The start of `CUDA_KERNEL_NODE_PARAMS_v2`, which serves for every kind of launch.
#[repr(C)]
#[derive(Default)]
pub struct Request {
    function: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    /// The address of a list with a pointer to each argument, or 0.
    pointers: usize,
    /// The address of a list that names one buffer with all arguments, if `pointers` is 0.
    extra: usize,
    kernel: usize,
    context: usize,
}

#[repr(C)]
struct Configuration {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: usize,
}

impl Request {
    /// Reads a graph node's parameters. Their first version ends before `kernel`, and always has a
    /// `function`.
    ///
    /// # Safety
    /// The driver must have accepted the parameters at this address.
    pub unsafe fn read(address: usize) -> Self {
        let mut request = Self::default();
        // SAFETY: as the caller promises, and no more is read than their version has.
        unsafe {
            let has_function = *(address as *const usize) != 0;
            let size =
                if has_function { std::mem::offset_of!(Self, kernel) } else { size_of::<Self>() };
            (&raw mut request).cast::<u8>().copy_from_nonoverlapping(address as *const u8, size);
        }
        request
    }

    /// Reads the arguments `(function, grid…, block…, shared bytes, stream, pointers)` of a call.
    fn of(call: &Call) -> Self {
        let [function, x, y, z, width, height, depth, shared, _, pointers, ..] = call.arguments;
        let (grid, block) =
            ([x, y, z].map(|side| side as u32), [width, height, depth].map(|side| side as u32));
        Self { function, grid, block, shared_bytes: shared as u32, pointers, ..Self::default() }
    }

    /// # Safety
    ///
    /// The request must be one that the driver is about to read too.
    unsafe fn arguments(&self, parameters: &[Parameter]) -> Option<Box<[u8]>> {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        // SAFETY: as the caller promises.
        unsafe {
            let item = |list: usize, index| {
                Some(*(list as *const usize).add(index)).filter(|&item| item != 0)
            };
            let bytes = |at: usize, size| std::slice::from_raw_parts(at as *const u8, size);
            let mut all = vec![0; parameters.iter().map(|p| p.offset + p.size).max()? as usize];
            if self.pointers == 0 {
                let keys = (0..).step_by(2).map_while(|index| {
                    Some((item(Some(self.extra).filter(|&e| e != 0)?, index)?, index))
                });
                let value =
                    |wanted| item(self.extra, keys.clone().find(|(key, _)| *key == wanted)?.1 + 1);
                let size = item(value(SIZE)?, 0)?.min(all.len());
                all[..size].copy_from_slice(bytes(value(BUFFER)?, size));
                return Some(all.into());
            }
            for (index, Parameter { offset, size }) in parameters.iter().enumerate() {
                all[*offset as usize..][..*size as usize]
                    .copy_from_slice(bytes(item(self.pointers, index)?, *size as usize));
            }
            Some(all.into())
        }
    }

    fn handle(&self) -> Option<usize> {
        [self.kernel, self.function].into_iter().find(|&handle| handle != 0)
    }

    /// Adds to this request's launch what a check needs to find the kernel's code.
    pub fn for_check(
        &self,
        launch: Launch,
        description: Option<String>,
    ) -> Option<DescribedLaunch> {
        let (handle, function) = (self.handle()? as u64, kernels::function(self.handle()?)?);
        let kernel = launch.kernel as usize;
        let is_from_library = recorder::with(|it| it.kernels.counters[kernel].is_from_library)?;
        Some(DescribedLaunch {
            launch,
            symbol: function.symbol.clone(),
            parameters: function.parameters.clone().unwrap_or_default(),
            handle,
            is_kernel: function.is_kernel,
            is_from_library: is_from_library == Some(true),
            description,
        })
    }

    pub fn describe(&self) -> Option<Launch> {
        let function = kernels::function(self.handle()?)?;
        Some(Launch {
            kernel: function.kernel,
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            // SAFETY: a request is made only from a launch's own arguments, or by the driver.
            arguments: function
                .parameters
                .as_ref()
                .and_then(|layout| unsafe { self.arguments(layout) })
                .unwrap_or_default(),
            ..Launch::default()
        })
    }

    fn refusal(&self, launch: Launch) -> Option<Subject> {
        let is_kernel = kernels::function(self.function)?.is_kernel;
        let kernel = |which: u32| {
            let mut value = 0_u32;
            match is_kernel {
                true => ask!(
                    c"cuKernelGetAttribute",
                    &raw mut value,
                    which,
                    self.function,
                    driver::device().unwrap_or(0)
                ),
                false => ask!(c"cuFuncGetAttribute", &raw mut value, which, self.function),
            };
            value
        };
        // The numbers are those of `CUdevice_attribute` and `CUfunction_attribute`.
        let device = |which| driver::device_attribute(which).unwrap_or(0);
        Some(Subject::Launch(RefusedLaunch {
            launch,
            max_block: [2, 3, 4].map(device),
            max_grid: [5, 6, 7].map(device),
            max_threads: device(1),
            max_registers: device(12),
            kernel_max_threads: kernel(0),
            kernel_registers: kernel(4),
            kernel_max_shared_bytes: kernel(8),
        }))
    }

    fn launch(&self, call: &Call, stream: usize) -> u32 {
        let mut launch = self.describe();
        let function = launch.as_ref().zip(kernels::function(self.function));
        let role =
            function.map_or(Role::Unknown, |(it, found)| frameworks::role(it, &found.symbol));
        if driver::is_capturing(stream) {
            return call.checked_as(|_| self.refusal(launch?));
        }
        let description = if let Role::Own(json) = &role { json.clone() } else { None };
        let trace = stack::capture(Depth::Quick);
        let checked_trace = remote::is_checking().then(|| trace.clone());
        let kernel = Lone { handle: self.function, description: description.clone() };
        let clock = log(launch.as_mut_slice(), trace, stream, Some(kernel), false);
        let code = submit(stream, clock, launch.as_slice(), || {
            let traced = |trace| Some((self.for_check(launch.clone()?, description)?, trace));
            let route = match role {
                Role::Library { is_first: false } => {
                    remote::note_unsent_launch();
                    Route::Direct
                }
                _ => Route::Check(checked_trace.and_then(traced)),
            };
            call.checked_by(route, |_| self.refusal(launch.clone()?))
        });
        if code == 0 {
            stops::wait_after_launch();
        }
        code
    }
}

/// What more is known of a launch that is no part of a graph.
pub struct Lone {
    /// The handle of the kernel, which may not be loaded yet.
    handle: usize,
    description: Option<String>,
}

/// Numbers and logs launches, makes any stop that is due before them, and returns their last clock.
///
/// They are logged before they are made, since a fault can stop the program at once. `has_hidden`
/// says that the GPU adds launches of its own choice.
pub fn log(
    launches: &mut [Launch],
    trace: Trace,
    stream: usize,
    lone: Option<Lone>,
    has_hidden: bool,
) -> u64 {
    let (handle, mut description) =
        lone.map_or((None, None), |it| (Some(it.handle), it.description));
    let (context, stream, mut suspects) = (driver::context(), stream as u64, Vec::new());
    let logged = recorder::with_stack(trace, |recorder, stack| {
        for launch in &mut *launches {
            let counts = &mut recorder.kernels.counters[launch.kernel as usize];
            counts.launches += 1;
            (launch.number, launch.clock) = (counts.launches, recorder.tick());
            (launch.context, launch.stream, launch.stack) = (context, stream, stack);
            let record = Record::Launch(std::mem::take(launch));
            recorder.append(&record);
            if let Record::Launch(logged) = record {
                *launch = logged;
            }
            if let Some(json) = description.take() {
                recorder.append(&Record::Description(Description { clock: launch.clock, json }));
            }
            pointers::find_suspects(recorder, launch, &mut suspects);
        }
        if has_hidden {
            let clock = recorder.tick();
            recorder.append(&Record::HiddenLaunches(HiddenLaunches {
                clock,
                context,
                stream,
                stack,
            }));
        }
        let clock = if launches.is_empty() { recorder.tick() } else { recorder.clock };
        (clock, Stop::before(recorder, launches, has_hidden))
    });
    suspects.into_iter().for_each(|(stray, region)| pointers::confirm(stray, region));
    let (clock, stop) = logged.unwrap_or_default();
    if let Some(stop) = stop {
        stop.make(launches, handle);
    }
    clock
}

/// Runs the call that puts work into a stream, and follows that work if anything may wait for it.
pub fn submit(stream: usize, clock: u64, launches: &[Launch], pass: impl FnOnce() -> u32) -> u32 {
    captures::submitting(|| {
        let code = pass();
        if code == 0 && stops::tracks_work() {
            pending::track(stream, clock, launches.iter().map(|launch| launch.kernel).collect());
        }
        code
    })
}

/// Handles a call that launches nothing, but can block a stream until the program acts later.
pub fn hold_up(call: &Call, stream: usize) -> u32 {
    if driver::is_capturing(stream) {
        return call.checked();
    }
    let clock = recorder::with(recorder::Recorder::tick).unwrap_or_default();
    submit(stream, clock, &[], || call.checked())
}

pub fn plain(call: &Call) -> u32 {
    Request { extra: call.arguments[10], ..Request::of(call) }.launch(call, call.stream(8))
}

pub fn cooperative(call: &Call) -> u32 {
    Request::of(call).launch(call, call.stream(8))
}

/// Handles `cuLaunchKernelEx(&configuration, function, pointers, extra)`.
pub fn configured(call: &Call) -> u32 {
    let [configuration, function, pointers, extra, ..] = call.arguments;
    // SAFETY: the driver is about to read it too.
    match unsafe { (configuration as *const Configuration).as_ref() } {
        Some(&Configuration { grid, block, shared_bytes, stream }) => {
            Request { function, grid, block, shared_bytes, pointers, extra, ..Request::default() }
                .launch(call, call.explicit_stream(stream))
        }
        None => call.checked(),
    }
}

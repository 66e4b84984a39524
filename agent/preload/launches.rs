//! Launches, alone or in graphs.

use crate::calls::Call;
use crate::driver::{self, ask};
use crate::hash::Map;
use crate::log::{Kernel, Launch, Parameter, Record, RefusedLaunch, StrayPointer, Subject};
use crate::memory::Region;
use crate::protocol::{GUARD_STOP, LOADING_STOPS, MAX_STOPS, STOPS_FILE};
use crate::recorder::{self, Recorder};
use crate::stack::{self, Depth};
use crate::system::{self, SharedMap};
use crate::{guards, nans, process};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Asking what an unknown word points to takes microseconds, so it is done this often for each
/// word of a kernel's arguments.
const MAX_PROBES: u8 = 8;
/// No pointer lies outside these.
const ADDRESSES: std::ops::Range<u64> = 0x40_0000..1 << 48;
const MAX_GRAPH_DEPTH: u32 = 16;

/// What a handle stands for.
struct Function {
    kernel: u64,
    parameters: Vec<Parameter>,
    /// It is a `CUkernel`, and not a `CUfunction`.
    is_kernel: bool,
}

#[derive(Default)]
struct Tally {
    launches: u64,
    /// How often each word has been probed, by its offset.
    probes: Map<u32, u8>,
    reported: Vec<u32>,
    /// The request for guards that it has last stopped for.
    guard_stop: u64,
}

struct Stop {
    is_for_number: bool,
    loads_kernel: bool,
    offers_guards: bool,
}

pub struct Launches {
    functions: Map<usize, Arc<Function>>,
    /// By name and parameters.
    kernels: Map<(String, Vec<(u32, u32)>), u64>,
    /// By a kernel's number.
    tallies: Vec<Tally>,
    graphs: Map<usize, Vec<Launch>>,
    stops: Option<SharedMap>,
}

impl Launches {
    pub fn new(folder: &Path) -> Self {
        let stops = std::fs::File::options().read(true).write(true).open(folder.join(STOPS_FILE));
        let (functions, kernels, tallies, graphs) = Default::default();
        let stops = stops.ok().and_then(|file| SharedMap::new(&file, MAX_STOPS * 8));
        Self { functions, kernels, tallies, graphs, stops }
    }

    pub fn forget_handles(&mut self) {
        self.functions.clear();
    }

    fn stops(&self) -> impl Iterator<Item = u64> {
        // SAFETY: the map holds so many words, which the debugger writes.
        let word = |map: &SharedMap, index: usize| {
            unsafe { AtomicU64::from_ptr(map.start.cast::<u64>().add(index)) }
                .load(Ordering::Relaxed)
        };
        let words = self
            .stops
            .iter()
            .flat_map(move |map| (0..MAX_STOPS).map(move |index| word(map, index)));
        words.take_while(|&stop| stop != 0)
    }

    fn stop_before(&mut self, launches: &[Launch]) -> Option<Stop> {
        let is_ours = |stop: &u64| {
            stop & GUARD_STOP != 0 && [0, std::process::id()].contains(&(*stop as u32))
        };
        let guard_stop = self.stops().find(is_ours).filter(|_| !guards::is_capture_open());
        let is_for_number =
            launches.iter().any(|launch| self.stops().any(|own| own == launch.number));
        let mut is_stop = is_for_number;
        for (wanted, launch) in guard_stop.iter().cycle().zip(launches) {
            let known = &mut self.tallies[launch.kernel as usize].guard_stop;
            is_stop |= std::mem::replace(known, *wanted) != *wanted;
        }
        is_stop.then(|| Stop {
            is_for_number,
            loads_kernel: self.stops().any(|own| own == LOADING_STOPS),
            offers_guards: guard_stop.is_some(),
        })
    }
}

/// The debugger has a breakpoint here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn warpdbg_before_launch() {
    // SAFETY: it only keeps the call from being optimised away.
    unsafe { std::arch::asm!("nop") };
}

fn function(handle: usize) -> Option<Arc<Function>> {
    if let Some(known) =
        recorder::with(|recorder| recorder.launches.functions.get(&handle).cloned())?
    {
        return Some(known);
    }
    let mut name = 0_usize;
    let is_kernel = ask!(c"cuFuncGetName", &raw mut name, handle).is_none();
    if is_kernel {
        ask!(c"cuKernelGetName", &raw mut name, handle);
    }
    let parameter = |index: usize| {
        let (mut offset, mut size) = (0_usize, 0_usize);
        match is_kernel {
            true => ask!(c"cuKernelGetParamInfo", handle, index, &raw mut offset, &raw mut size)?,
            false => ask!(c"cuFuncGetParamInfo", handle, index, &raw mut offset, &raw mut size)?,
        }
        Some(Parameter { offset: offset as u32, size: size as u32 })
    };
    // SAFETY: the driver has given a string, or left the null.
    let (symbol, parameters) =
        (unsafe { system::text(name) }, Vec::from_iter((0..).map_while(parameter)));
    recorder::with(|recorder| {
        let (launches, layout) =
            (&mut recorder.launches, parameters.iter().map(|p| (p.offset, p.size)));
        let next = launches.tallies.len() as u64;
        let kernel = *launches.kernels.entry((symbol.clone(), layout.collect())).or_insert(next);
        let function = Arc::new(Function { kernel, parameters: parameters.clone(), is_kernel });
        launches.functions.insert(handle, function.clone());
        if kernel == next {
            launches.tallies.push(Tally::default());
            recorder.append_alone(&Record::Kernel(Kernel {
                number: kernel,
                symbol,
                parameters,
                launches: 0,
            }));
        }
        function
    })
}

/// The start of `CUDA_KERNEL_NODE_PARAMS_v2`, which serves for every kind of launch.
#[repr(C)]
#[derive(Default)]
struct Request {
    function: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    /// A pointer to each argument.
    pointers: usize,
    /// Or a list that names one buffer of them all.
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
    /// From `(function, grid…, block…, shared bytes, stream, pointers)`.
    fn of(call: &Call) -> Self {
        let [function, x, y, z, width, height, depth, shared, _, pointers, _] = call.arguments;
        let (grid, block) =
            ([x, y, z].map(|side| side as u32), [width, height, depth].map(|side| side as u32));
        Self { function, grid, block, shared_bytes: shared as u32, pointers, ..Self::default() }
    }

    /// # Safety
    /// It must be what the driver is about to read too.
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

    fn describe(&self) -> Option<Launch> {
        let function =
            function([self.function, self.kernel].into_iter().find(|&handle| handle != 0)?)?;
        Some(Launch {
            kernel: function.kernel,
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            // SAFETY: a request is made only from a launch's own arguments, or by the driver.
            arguments: unsafe { self.arguments(&function.parameters) }.unwrap_or_default(),
            ..Launch::default()
        })
    }

    fn refusal(&self, launch: Launch) -> Option<Subject> {
        let is_kernel = function(self.function)?.is_kernel;
        let own = |which: u32| {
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
            kernel_max_threads: own(0),
            kernel_registers: own(4),
            kernel_max_shared_bytes: own(8),
        }))
    }

    fn launch(&self, call: &Call, stream: usize) -> u32 {
        let mut launch = self.describe();
        let runs = !driver::is_capturing(stream);
        if runs {
            log(launch.as_mut_slice(), stream, Some(self.function));
        }
        let code = guards::between_turns(|| call.checked_as(|_| self.refusal(launch.clone()?)));
        launch.filter(|_| runs && code == 0 && nans::is_wanted()).and_then(|own| nans::scan(&own));
        code
    }
}

/// They are logged before they are made, since a fault can stop the program at once. `handle` is
/// that of a kernel which may not be loaded yet.
fn log(launches: &mut [Launch], stream: usize, handle: Option<usize>) {
    let (context, mut odd_words) = (driver::context(), Vec::new());
    let stop = recorder::with_stack(stack::capture(Depth::Quick), |recorder, stack| {
        for launch in &mut *launches {
            let tally = &mut recorder.launches.tallies[launch.kernel as usize];
            tally.launches += 1;
            (launch.number, launch.clock) = (tally.launches, recorder.tick());
            (launch.context, launch.stream, launch.stack) = (context, stream as u64, stack);
            let record = Record::Launch(std::mem::take(launch));
            recorder.append(&record);
            if let Record::Launch(logged) = record {
                *launch = logged;
            }
            find_odd_words(recorder, launch, &mut odd_words);
        }
        recorder.launches.stop_before(launches)
    });
    odd_words.into_iter().for_each(|(stray, region)| confirm(stray, region));
    let Some(stop) = stop.flatten().filter(|_| process::is_traced()) else { return };
    let turn = stop.offers_guards.then(guards::Turn::take).flatten();
    if turn.is_none() && !stop.is_for_number {
        return;
    }
    // Earlier launches must be over: they could hit the breakpoint, or lose a fault at the stop.
    let is_idle = ask!(c"cuCtxSynchronize").is_some();
    let handle = handle.filter(|_| is_idle && (stop.loads_kernel || turn.is_some()));
    if let Some((handle, known)) = handle.and_then(|own| Some((own, function(own)?))) {
        guards::load_kernel(handle, known.is_kernel);
    }
    match turn.filter(|_| is_idle) {
        Some(turn) => turn.offer(|| warpdbg_before_launch()),
        None => warpdbg_before_launch(),
    }
}

fn find_odd_words(
    recorder: &mut Recorder,
    launch: &Launch,
    found: &mut Vec<(StrayPointer, Region)>,
) {
    let tally = &mut recorder.launches.tallies[launch.kernel as usize];
    for (offset, word) in (0..).step_by(8).zip(launch.arguments.as_chunks().0) {
        let address = u64::from_le_bytes(*word);
        let region = if ADDRESSES.contains(&address) {
            recorder.memory.region(address)
        } else {
            Region::Live
        };
        if region != Region::Live && !tally.reported.contains(&offset) {
            let probes = tally.probes.entry(offset).or_default();
            if *probes < MAX_PROBES || region == Region::Freed {
                *probes = probes.saturating_add(1);
                found.push((
                    StrayPointer {
                        launch: launch.clone(),
                        offset,
                        address,
                        ..StrayPointer::default()
                    },
                    region,
                ));
            }
        }
    }
}

/// Memory can come by ways that we do not watch, so the driver has the last word.
fn confirm(mut stray: StrayPointer, region: Region) {
    const READS_HOST_MEMORY: u32 = 88;
    let is_on_host = || system::is_readable(stray.address as usize);
    let is_stray = match (driver::knows_address(stray.address), is_on_host()) {
        (Some(false), true) => driver::device_attribute(READS_HOST_MEMORY) == Some(0),
        (Some(false), false) => region == Region::Freed,
        // A kernel is loaded for its first launch, and its code can take the freed place.
        (Some(true), false) => region == Region::Freed && stray.launch.number == 1,
        _ => false,
    };
    if is_stray {
        stray.is_freed = !is_on_host();
        recorder::with(|recorder| {
            recorder.launches.tallies[stray.launch.kernel as usize].reported.push(stray.offset);
            recorder.append(&Record::StrayPointer(stray));
        });
    }
}

pub fn plain(call: &Call) -> u32 {
    Request { extra: call.arguments[10], ..Request::of(call) }.launch(call, call.stream(8))
}

pub fn cooperative(call: &Call) -> u32 {
    Request::of(call).launch(call, call.stream(8))
}

/// `(&configuration, function, pointers, extra)`
pub fn configured(call: &Call) -> u32 {
    let [configuration, function, pointers, extra, ..] = call.arguments;
    // SAFETY: the driver is about to read it too.
    match unsafe { (configuration as *const Configuration).as_ref() } {
        Some(&Configuration { grid, block, shared_bytes, stream }) => {
            Request { function, grid, block, shared_bytes, pointers, extra, ..Request::default() }
                .launch(call, call.spelled_out(stream))
        }
        None => call.checked(),
    }
}

fn collect_kernels(graph: usize, depth: u32, found: &mut Vec<Launch>) -> Option<()> {
    const KERNEL: u32 = 0;
    const CHILD_GRAPH: u32 = 4;
    let mut count = 0_usize;
    ask!(c"cuGraphGetNodes", graph, 0, &raw mut count)?;
    let mut nodes = vec![0_usize; Some(count).filter(|&count| count > 0)?];
    ask!(c"cuGraphGetNodes", graph, nodes.as_mut_ptr(), &raw mut count)?;
    for node in nodes {
        let (mut kind, mut request, mut child) = (u32::MAX, Request::default(), 0_usize);
        ask!(c"cuGraphNodeGetType", node, &raw mut kind);
        if kind == KERNEL
            && ask!(c"cuGraphKernelNodeGetParams_v2", node, &raw mut request).is_some()
        {
            found.extend(request.describe().map(|launch| Launch { is_from_graph: true, ..launch }));
        } else if kind == CHILD_GRAPH
            && depth < MAX_GRAPH_DEPTH
            && ask!(c"cuGraphChildGraphNodeGetGraph", node, &raw mut child).is_some()
        {
            collect_kernels(child, depth + 1, found);
        }
    }
    Some(())
}

fn remember_graph(executable: usize, graph: usize) {
    let mut kernels = Vec::new();
    collect_kernels(graph, 0, &mut kernels);
    recorder::with(|recorder| recorder.launches.graphs.insert(executable, kernels));
}

/// `(&executable, graph, …)`
pub fn instantiate(call: &Call) -> u32 {
    let code = call.checked();
    if code == 0 {
        // SAFETY: the call has written its result.
        remember_graph(unsafe { call.result(0) }, call.arguments[1]);
    }
    code
}

/// `(executable, graph, …)`. Programs try it, and instantiate afresh if it fails.
pub fn update_graph(call: &Call) -> u32 {
    let code = call.pass();
    if code == 0 {
        remember_graph(call.arguments[0], call.arguments[1]);
    }
    code
}

/// `(executable, …)`. We do not follow the change, so its arguments are no longer known.
pub fn change_graph(call: &Call) -> u32 {
    recorder::with(|recorder| {
        let kernels = recorder.launches.graphs.get_mut(&call.arguments[0]);
        kernels.into_iter().flatten().for_each(|launch| launch.arguments = Box::default());
    });
    call.checked()
}

pub fn destroy_graph(call: &Call) -> u32 {
    recorder::with(|recorder| recorder.launches.graphs.remove(&call.arguments[0]));
    call.checked()
}

/// `(executable, stream)`
pub fn graph(call: &Call) -> u32 {
    let kernels =
        recorder::with(|recorder| recorder.launches.graphs.get(&call.arguments[0]).cloned());
    if let Some(mut kernels) = kernels.flatten().filter(|_| !driver::is_capturing(call.stream(1))) {
        log(&mut kernels, call.stream(1), None);
    }
    guards::between_turns(|| call.checked())
}

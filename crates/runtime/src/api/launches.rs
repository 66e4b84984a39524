//! The functions that launch kernels, and that describe and tune them.

use super::Needs::Context;
use super::Row;
use super::streams::take_stream;
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, Unsupported, require};
use crate::graph::Work;
use crate::host_memory::halves;
use crate::modules::Kernel;
use crate::properties::{self, Limits, MAX_SHARED_BYTES};
use std::rc::Rc;
use warpdbg_interp::{BufferKind, Geometry};

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaLaunchKernel __cudaLaunchKernel", Context, |device, call| launch(device, call, false)),
    ("cudaLaunchCooperativeKernel", Context, |device, call| launch(device, call, true)),
    ("cudaLaunchKernelExC", Context, launch_with_attributes),
    (
        "cudaOccupancyMaxActiveClusters cudaOccupancyMaxPotentialClusterSize",
        Context,
        count_clusters,
    ),
    ("cudaFuncGetAttributes", Context, describe_kernel),
    ("cudaFuncSetAttribute cudaKernelSetAttributeForDevice", Context, set_attribute),
    ("cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig", Context, |device, call| {
        take_kernel(device, call).map(drop)
    }),
    ("cudaFuncGetName", Context, |device, call| {
        let [out, stub] = call.words();
        let kernel = device.registry.kernels.get(&stub).ok_or(Code::INVALID_FUNCTION)?;
        call.host.write_words(out, &[kernel.symbol_address])
    }),
    (
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor \
         cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        Context,
        |device, call| {
            let (out, kernel) = (call.word(), take_kernel(device, call)?);
            let (threads, shared) = (call.int(), call.word());
            require(threads as i32 > 0, Code::INVALID_VALUE)?;
            call.host.write_int(out, properties::resident_blocks(&kernel, threads.into(), shared))
        },
    ),
];

fn take_kernel(device: &mut Device, call: &mut Call) -> Result<Rc<Kernel>> {
    let stub = call.word();
    device.kernel(call, stub)
}

fn geometry(grid: [u32; 3], block: [u32; 3], shared: u64) -> Geometry {
    Geometry {
        grid,
        block,
        cluster: None,
        dynamic_shared_bytes: shared.try_into().unwrap_or(u32::MAX),
    }
}

/// Returns the geometry in a struct that has a grid and a block in these three words.
pub(super) fn packed_geometry(words: [u64; 3], shared: u64) -> Geometry {
    let [[a, b], [c, x], [y, z]] = words.map(halves);
    geometry([a, b, c], [x, y, z], shared)
}

/// Checks a launch, and returns it as work. The heap is made for the first kernel that needs it.
pub(super) fn plan(
    device: &mut Device,
    call: &mut Call,
    [stub, arguments]: [u64; 2],
    geometry: Geometry,
    is_cooperative: bool,
) -> Result<Work> {
    let launch = device.plan_launch(call, stub, geometry, arguments, is_cooperative)?;
    if device.limits.heap.is_none() && launch.kernel.layout.function("malloc").is_some() {
        let addresses = device.allocations.reserve(device.limits.values[Limits::HEAP].max(1))?;
        device.memory.map("the heap", addresses.clone(), BufferKind::Heap);
        device.limits.heap = Some(addresses);
    }
    Ok(Work::Kernel(launch))
}

fn launch(device: &mut Device, call: &mut Call, is_cooperative: bool) -> Result {
    let (stub, grid, block, [arguments, shared]) =
        (call.word(), call.dim3(), call.dim3(), call.words());
    let stream = take_stream(device, call)?;
    let work =
        plan(device, call, [stub, arguments], geometry(grid, block, shared), is_cooperative)?;
    device.submit(call, stream, work).map(drop)
}

/// What a `cudaLaunchConfig_t` asks for.
struct Configuration {
    geometry: Geometry,
    stream: u64,
    is_cooperative: bool,
}

fn take_configuration(call: &mut Call, address: u64) -> Result<Configuration> {
    const ATTRIBUTE_BYTES: u64 = 72;
    const COOPERATIVE: u32 = 2;
    const CLUSTER: u32 = 4;
    const EVENTS: [u32; 2] = [7, 12];
    let [a, b, c, shared, stream, attributes, count] = call.host.read_words(address)?;
    let (mut geometry, mut is_cooperative) = (packed_geometry([a, b, c], shared), false);
    for index in 0..u64::from(count as u32) {
        let words = call.host.read_words(attributes.wrapping_add(index * ATTRIBUTE_BYTES))?;
        match words.map(halves) {
            [[COOPERATIVE, _], [value, _], _] => is_cooperative = value != 0,
            [[CLUSTER, _], [x, y], [z, _]] => {
                geometry.cluster = Some([x, y, z]).filter(|sides| *sides != [0; 3])
            }
            [[id, _], ..] if EVENTS.contains(&id) => {
                return Err(Unsupported::Feature("a launch that records an event").into());
            }
            // The others tune a GPU's speed, or let launches overlap that may also run in turn.
            _ => {}
        }
    }
    Ok(Configuration { geometry, stream, is_cooperative })
}

fn launch_with_attributes(device: &mut Device, call: &mut Call) -> Result {
    let [configuration, stub, arguments] = call.words();
    let Configuration { geometry, stream, is_cooperative } =
        take_configuration(call, configuration)?;
    let stream = device.stream(call, stream)?;
    let work = plan(device, call, [stub, arguments], geometry, is_cooperative)?;
    device.submit(call, stream, work).map(drop)
}

/// Answers how many clusters of a launch the device holds at a time, or how large one can be.
fn count_clusters(device: &mut Device, call: &mut Call) -> Result {
    let (out, kernel, configuration) = (call.word(), take_kernel(device, call)?, call.word());
    let geometry = take_configuration(call, configuration)?.geometry;
    let resident = properties::resident_blocks(
        &kernel,
        geometry.threads(),
        geometry.dynamic_shared_bytes.into(),
    );
    let (room, largest) =
        (resident * properties::MULTIPROCESSORS, properties::max_cluster_blocks(&kernel));
    if call.function.name.ends_with("Size") {
        return call.host.write_int(out, room.min(largest));
    }
    let cluster = geometry.cluster.or(properties::required_cluster(&kernel));
    let blocks = Geometry { cluster, ..geometry }.cluster_blocks();
    require((1..=largest as usize).contains(&blocks), Code::INVALID_CLUSTER_SIZE)?;
    call.host.write_int(out, room / blocks as u32)
}

/// Writes the start of a `cudaFuncAttributes`, up to and with its members for clusters.
fn describe_kernel(device: &mut Device, call: &mut Call) -> Result {
    const NO_CARVEOUT: u32 = u32::MAX;
    let (out, kernel) = (call.word(), take_kernel(device, call)?);
    let (module, layout) = (kernel.layout.module(), &kernel.layout);
    let depots = layout.reached_bodies().filter_map(|(_, body)| Some(body.depot()?.size));
    let constants = module.variables.iter().filter(|it| it.space == warpdbg_cuda::Space::Constant);
    let sizes =
        [kernel.static_shared_bytes().into(), constants.map(|it| it.size).sum(), depots.sum()];
    let numbers = [
        properties::max_threads(&kernel),
        kernel.registers().unwrap_or(0),
        module.sm().unwrap_or(0),
        warpdbg_cuda::Arch::SM_90.0,
        0,
        properties::max_dynamic_shared(&kernel),
        NO_CARVEOUT,
    ];
    let mut bytes = Vec::from_iter(sizes.into_iter().flat_map(u64::to_le_bytes));
    let [width, height, depth] = properties::required_cluster(&kernel).unwrap_or_default();
    let needs_cluster = kernel.declaration().directive("explicitcluster").is_some();
    let clusters =
        [needs_cluster.into(), width, height, depth, 0, kernel.allows_large_clusters.get().into()];
    bytes.extend(numbers.into_iter().chain(clusters).flat_map(u32::to_le_bytes));
    call.host.write(out, &bytes)
}

fn set_attribute(device: &mut Device, call: &mut Call) -> Result {
    const MAX_DYNAMIC_SHARED: u32 = 8;
    const CLUSTER_SIDES: std::ops::RangeInclusive<u32> = 11..=13;
    const ALLOWS_LARGE_CLUSTERS: u32 = 14;
    let (kernel, attribute, value) = (take_kernel(device, call)?, call.int(), call.int());
    if attribute == MAX_DYNAMIC_SHARED {
        let room = MAX_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes());
        if value > room {
            let detail =
                format!("the kernel can have at most {room} bytes of dynamic shared memory");
            return Err(Code::INVALID_VALUE.because(detail));
        }
        kernel.max_dynamic_shared.set(Some(value));
    } else if CLUSTER_SIDES.contains(&attribute) {
        let mut sides = kernel.cluster_attribute.get();
        sides[(attribute - CLUSTER_SIDES.start()) as usize] = value;
        kernel.cluster_attribute.set(sides);
    } else if attribute == ALLOWS_LARGE_CLUSTERS {
        kernel.allows_large_clusters.set(value != 0);
    }
    Ok(())
}

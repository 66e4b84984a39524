//! What the device says of itself. It has the limits of an H100, but few multiprocessors, since
//! programs size their grids by that number.

use crate::api::Version;
use crate::modules::Kernel;
use std::ops::Range;
use std::sync::LazyLock;
use warpdbg_interp::MAX_CLUSTER_BLOCKS;

pub(crate) const NAME: &str = "warpdbg on the CPU";
pub(crate) const MULTIPROCESSORS: u32 = 8;
pub(crate) const MAX_THREADS: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub(crate) const MAX_REGISTERS: u32 = 65536;
/// The shared memory that a block may have, unless its kernel has asked for more, and then at most.
const USUAL_SHARED_BYTES: u32 = 48 << 10;
pub(crate) const MAX_SHARED_BYTES: u32 = 227 << 10;
/// The shared memory that the driver takes for each block.
const RESERVED_SHARED_BYTES: u32 = 1 << 10;
const RESIDENT_THREADS: u32 = 2048;
const RESIDENT_BLOCKS: u32 = 32;
pub(crate) const PITCH_ALIGNMENT: u64 = 512;
/// The last `cudaDeviceAttr` that CUDA 13.0 has.
const LAST_ATTRIBUTE: u32 = 147;

/// Returns the size of the device's memory: three quarters of this machine's.
pub(crate) fn total_memory() -> u64 {
    static TOTAL: LazyLock<u64> = LazyLock::new(|| {
        nix::sys::sysinfo::sysinfo().map_or(4 << 30, |info| info.ram_total() / 4 * 3)
    });
    *TOTAL
}

/// Returns the value of a `cudaDeviceAttr`. A feature that this runtime lacks has the value 0.
pub(crate) fn attribute(number: u32) -> Option<u32> {
    Some(match number {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[number as usize - 2],
        5..=7 => MAX_GRID[number as usize - 5],
        8 => USUAL_SHARED_BYTES,
        9 => 64 << 10,         // constant memory
        10 | 51 => 32,         // a warp's size, and the alignment of a texture's pitch
        11 => i32::MAX as u32, // the largest pitch
        12 | 82 => MAX_REGISTERS,
        13 | 36 => 1_000_000, // clocks, in kHz
        14 | 30 => PITCH_ALIGNMENT as u32,
        16 => MULTIPROCESSORS,
        // The largest textures and surfaces.
        21 | 22 | 56 | 70 => 131_072,
        23 | 57 => 65_536,
        24..=26 | 58..=60 => 16_384,
        27 | 28 | 42 | 45 | 46 | 49 | 52 | 53 | 55 | 61 | 63 | 64 | 66 | 67 | 73 | 74 | 77 => {
            32_768
        }
        29 | 43 | 62 | 65 => 2048,
        47 | 48 => 8192,
        54 | 68 => 2046,
        69 => 1 << 28,
        71 => 65_000,
        72 => 2_097_120,
        37 => 64,      // the memory bus, in bits
        38 => 4 << 20, // the L2 cache
        39 => RESIDENT_THREADS,
        40 | 87 => 2, // copy engines, and how much slower doubles are
        75 => 9,      // compute capability 9.0
        81 => MAX_SHARED_BYTES + RESERVED_SHARED_BYTES,
        97 => MAX_SHARED_BYTES,
        106 => RESIDENT_BLOCKS,
        111 => RESERVED_SHARED_BYTES,
        // Overlap, mapped, managed and registered memory, priorities, caches, cooperation, pools and
        // clusters.
        15 | 19 | 31 | 41 | 78..=80 | 83 | 89..=91 | 95 | 99 | 115 | 120 => 1,
        0..=LAST_ATTRIBUTE if number > 0 => 0,
        _ => return None,
    })
}

/// The members of `cudaDeviceProp` from `sharedMemPerBlock` on, each as the number of its attribute.
/// An `L` marks a `size_t`, and a `-` a member that CUDA 13 has dropped.
const MEMBERS: &str = "8L 12 10 11L 1 2 3 4 5 6 7 -13 9L 75 76 14L 51L -15 16 -17 18 19 -20 21 77 -69 \
    22 23 73 74 70 71 72 45 46 24 25 26 47 48 49 52 42 43 27 28 29 53 54 55 56 57 58 59 60 61 62 63 64 \
    65 66 67 68 30L 31 32 33 34 50 35 40 41 -36 37 38 108 39 78 79 80 81L 82 83 84 85 86 -87 88 89 90 \
    91 95 -96 97L 100 101 106 109 111L";
/// The members that follow from CUDA 12 on.
const LATER_MEMBERS: &str = " 99 112 113 114 115 116 117 118 119 121 125 120 129";
/// The members that follow from CUDA 13 on.
const LATEST_MEMBERS: &str = " 130 131 133 134 139 140 143";

/// Returns a `cudaDeviceProp` without its reserved end. `is_short` asks for that of CUDA 11.
pub(crate) fn device_properties(version: Version, is_short: bool) -> Vec<u8> {
    const BEFORE_MEMORY: usize = 288;
    let mut bytes = NAME.as_bytes().to_vec();
    bytes.resize(BEFORE_MEMORY, 0);
    bytes.extend(total_memory().to_le_bytes());
    let members = match version {
        Version::Cuda13 => [MEMBERS, LATER_MEMBERS, LATEST_MEMBERS].concat(),
        Version::Cuda12 => [MEMBERS, if is_short { "" } else { LATER_MEMBERS }].concat(),
    };
    let members = members.split_whitespace();
    for member in members.filter(|member| version == Version::Cuda12 || !member.starts_with('-')) {
        let size = if member.ends_with('L') { 8 } else { 4 };
        let value = member.trim_matches(['-', 'L']).parse().ok().and_then(attribute).unwrap_or(0);
        bytes.resize(bytes.len().next_multiple_of(size), 0);
        bytes.extend(&u64::from(value).to_le_bytes()[..size]);
    }
    bytes
}

/// Returns the most threads in a block that a kernel's `__launch_bounds__` allow.
pub(crate) fn declared_threads(kernel: &Kernel) -> u32 {
    let sides = kernel.declaration().directive("maxntid").unwrap_or_default().iter();
    let product = sides.copied().reduce(u64::saturating_mul);
    product.unwrap_or(u64::MAX).min(MAX_THREADS.into()) as u32
}

/// Returns how many of a kernel's warps a multiprocessor has registers for. Each of its four
/// partitions gives them out in units of eight a thread.
fn warps_by_registers(kernel: &Kernel) -> u32 {
    let per_thread = kernel.registers().unwrap_or(0).next_multiple_of(8).max(8);
    MAX_REGISTERS / 4 / (per_thread * 32) * 4
}

/// Returns the most threads that a block of a kernel can have.
pub(crate) fn max_threads(kernel: &Kernel) -> u32 {
    declared_threads(kernel).min(warps_by_registers(kernel) * 32)
}

pub(crate) fn max_dynamic_shared(kernel: &Kernel) -> u32 {
    let usual = || USUAL_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes());
    kernel.max_dynamic_shared.get().unwrap_or_else(usual)
}

/// Returns how many blocks of a kernel one multiprocessor holds at a time.
pub(crate) fn resident_blocks(kernel: &Kernel, threads: u64, dynamic_shared: u64) -> u32 {
    const SHARED_UNIT: u32 = 128;
    if threads > max_threads(kernel).into() || dynamic_shared > max_dynamic_shared(kernel).into() {
        return 0;
    }
    let shared = kernel.static_shared_bytes() + dynamic_shared as u32 + RESERVED_SHARED_BYTES;
    let by_shared =
        (MAX_SHARED_BYTES + RESERVED_SHARED_BYTES) / shared.next_multiple_of(SHARED_UNIT);
    let warps = warps_by_registers(kernel).min(RESIDENT_THREADS / 32);
    (warps / (threads as u32).div_ceil(32).max(1)).min(by_shared).min(RESIDENT_BLOCKS)
}

/// Returns the cluster that all launches of a kernel must have, if there is one.
pub(crate) fn required_cluster(kernel: &Kernel) -> Option<[u32; 3]> {
    let attribute = Some(kernel.cluster_attribute.get()).filter(|sides| *sides != [0; 3]);
    kernel.declaration().sides("reqnctapercluster").or(attribute)
}

/// Returns the most blocks that a cluster of a kernel may have.
pub(crate) fn max_cluster_blocks(kernel: &Kernel) -> u32 {
    const PORTABLE: u32 = 8;
    let declared =
        kernel.declaration().directive("maxclusterrank").and_then(|it| it.first().copied());
    let allowed =
        if kernel.allows_large_clusters.get() { MAX_CLUSTER_BLOCKS as u32 } else { PORTABLE };
    declared.map_or(allowed, |declared| declared.min(allowed.into()) as u32)
}

/// The settings of a device that a program can change.
pub(crate) struct Limits {
    /// Each `cudaLimit`, by its number. Only the size of the heap has an effect.
    pub values: [u64; 7],
    pub device_flags: u32,
    /// The addresses of the heap, once a kernel has needed it.
    pub heap: Option<Range<u64>>,
}

impl Limits {
    pub const HEAP: usize = 2;
}

impl Default for Limits {
    fn default() -> Self {
        const MAP_HOST: u32 = 8;
        Self {
            values: [1024, 8448 << 10, 8 << 20, 2, 2048, 64, 0],
            device_flags: MAP_HOST,
            heap: None,
        }
    }
}

//! CUDA arrays, and the copies to and from them. An array's texels lie densely, row after row, in
//! an allocation whose address the program never learns.

use super::Needs::Context;
use super::Row;
use super::copies::{require_direction, submit};
use crate::allocations::MemoryKind;
use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result, Unsupported};
use crate::host_memory::halves;
use crate::transfer::{Extent, Pitched};
use warpdbg_events::Awaited;
use warpdbg_interp::{ChannelKind, Image, ImageShape, TexelFormat};

/// The flags of `cudaMalloc3DArray` that are supported.
const LAYERED: u32 = 0x1;
const SURFACE_LOAD_STORE: u32 = 0x2;
const TEXTURE_GATHER: u32 = 0x8;
/// Whether a copy's destination and its source are arrays.
const TO_ARRAY: [bool; 2] = [true, false];
const FROM_ARRAY: [bool; 2] = [false, true];
const BETWEEN_ARRAYS: [bool; 2] = [true; 2];
/// The kinds of channel, in the order of their values in `cudaChannelFormatKind`.
const CHANNEL_KINDS: [ChannelKind; 3] =
    [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float];

/// A `cudaArray_t`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Array {
    pub image: Image,
    /// The size as the program has given it, with 0 for an absent axis.
    extent: [u64; 3],
    flags: u32,
}

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaMallocArray", Context, |device, call| {
        let ([out, format, width, height], flags) = (call.words(), call.int());
        allocate(device, call, out, format, [width, height, 0], flags)
    }),
    ("cudaMalloc3DArray", Context, |device, call| {
        let ([out, format], extent, flags) = (call.words(), call.structure(), call.int());
        allocate(device, call, out, format, extent, flags)
    }),
    ("cudaFreeArray", Context, |device, call| {
        let handle @ 1.. = call.word() else { return Ok(()) };
        let address = device.array(handle)?.image.address;
        device.require_no_strict_capture(call)?;
        device.arrays.remove(&handle);
        call.steps.extend([Step::Synchronise(Awaited::Device), Step::Free(address)]);
        Ok(())
    }),
    ("cudaArrayGetInfo", Context, |device, call| {
        let [format_out, extent_out, flags_out, handle] = call.words();
        let Array { image, extent, flags } = device.array(handle)?;
        let (format, extent) = (format_bytes(image.format), extent.map(u64::to_le_bytes).concat());
        let answers =
            [(format_out, format), (extent_out, extent), (flags_out, flags.to_le_bytes().into())];
        answers
            .iter()
            .filter(|(out, _)| *out != 0)
            .try_for_each(|(out, bytes)| call.host.write(*out, bytes))
    }),
    ("cudaGetChannelDesc", Context, |device, call| {
        let [out, handle] = call.words();
        call.host.write(out, &format_bytes(device.array(handle)?.image.format))
    }),
    ("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync", Context, |device, call| {
        let [array, x, y, from, pitch, width, rows] = call.words();
        let to = device.array(array)?.part([x, y, 0], [width, rows, 1])?;
        copy(device, call, TO_ARRAY, to, Pitched::rows(from, pitch), [width, rows, 1])
    }),
    ("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync", Context, |device, call| {
        let [to, pitch, array, x, y, width, rows] = call.words();
        let from = device.array(array)?.part([x, y, 0], [width, rows, 1])?;
        copy(device, call, FROM_ARRAY, Pitched::rows(to, pitch), from, [width, rows, 1])
    }),
    ("cudaMemcpy2DArrayToArray", Context, |device, call| {
        let [to, to_x, to_y, from, from_x, from_y, width, rows] = call.words();
        let to = device.array(to)?.part([to_x, to_y, 0], [width, rows, 1])?;
        let from = device.array(from)?.part([from_x, from_y, 0], [width, rows, 1])?;
        copy(device, call, BETWEEN_ARRAYS, to, from, [width, rows, 1])
    }),
    ("cudaMemcpyToArray cudaMemcpyToArrayAsync", Context, |device, call| {
        let [array, x, y, from, size] = call.words();
        let to = device.array(array)?.bytes_from(x, y)?;
        copy(device, call, TO_ARRAY, to, Pitched::linear(from), [size, 1, 1])
    }),
    ("cudaMemcpyFromArray cudaMemcpyFromArrayAsync", Context, |device, call| {
        let [to, array, x, y, size] = call.words();
        let from = device.array(array)?.bytes_from(x, y)?;
        copy(device, call, FROM_ARRAY, Pitched::linear(to), from, [size, 1, 1])
    }),
    ("cudaMemcpyArrayToArray", Context, |device, call| {
        let [to, to_x, to_y, from, from_x, from_y, size] = call.words();
        let to = device.array(to)?.bytes_from(to_x, to_y)?;
        let from = device.array(from)?.bytes_from(from_x, from_y)?;
        copy(device, call, BETWEEN_ARRAYS, to, from, [size, 1, 1])
    }),
];

impl Array {
    /// Returns a box within the array. Its position and its extent count bytes along x.
    pub fn part(&self, position: [u64; 3], extent: Extent) -> Result<Pitched> {
        let Image { address, pitch, size: [_, rows, slices], .. } = self.image;
        let room = [pitch, rows.into(), slices.into()];
        if (0..3).any(|axis| position[axis].saturating_add(extent[axis]) > room[axis]) {
            let units = "bytes, rows and slices";
            let detail =
                format!("it copies {extent:?} {units} at {position:?} of an array of {room:?}");
            return Err(Code::INVALID_VALUE.because(detail));
        }
        Ok(Pitched::at([address, pitch, pitch, rows.into()], position))
    }

    /// Returns the array's bytes from byte `x` of row `y` on, as if it were one long row.
    fn bytes_from(&self, x: u64, y: u64) -> Result<Pitched> {
        Ok(Pitched::linear(self.part([x, y, 0], [0, 1, 1])?.address))
    }
}

impl Device {
    pub(crate) fn array(&self, handle: u64) -> Result<Array> {
        let unknown =
            || Code::INVALID_HANDLE.because("the array was never allocated, or has been freed");
        self.arrays.get(&handle).copied().ok_or_else(unknown)
    }
}

/// Takes the kind of a copy with an array, and submits the copy.
fn copy(
    device: &mut Device,
    call: &mut Call,
    arrays: [bool; 2],
    to: Pitched,
    from: Pitched,
    extent: Extent,
) -> Result {
    let kind = call.int();
    require_direction(kind, arrays)?;
    let work = device.plan_copy(to, from, extent, kind)?;
    submit(device, call, work)
}

/// Reads a `cudaChannelFormatDesc`.
pub(super) fn read_format(call: &Call, address: u64) -> Result<TexelFormat> {
    let [[x, y], [z, w]] = call.host.read_words(address)?.map(halves);
    let [[_, kind]] = call.host.read_words(address.wrapping_add(12))?.map(halves);
    const NO_KIND: u32 = 3;
    if kind > NO_KIND {
        return Err(
            Unsupported::Feature("a packed, normalised or compressed channel format").into()
        );
    }
    let channels = [x, y, z, w].iter().take_while(|bits| **bits == x).count();
    let are_equal = [x, y, z, w][channels..].iter().all(|bits| *bits == 0);
    let format =
        CHANNEL_KINDS.get(kind as usize).and_then(|kind| TexelFormat::new(*kind, x, channels));
    format.filter(|_| are_equal).ok_or_else(|| {
        Code::INVALID_CHANNELS.because("a texel has 1, 2 or 4 equal channels of 8, 16 or 32 bits")
    })
}

/// Returns the bytes of a format's `cudaChannelFormatDesc`.
fn format_bytes(format: TexelFormat) -> Vec<u8> {
    let bits =
        (0..4).map(|channel| if channel < format.channels() { format.channel_bits() } else { 0 });
    let kind = CHANNEL_KINDS.iter().take_while(|kind| **kind != format.kind()).count();
    bits.chain([kind as u32]).flat_map(u32::to_le_bytes).collect()
}

/// Returns the shape of an array with this extent, if an H100 allows it.
fn shape_of(extent: [u64; 3], flags: u32) -> Option<ImageShape> {
    let (shape, limits) = match (extent.map(|side| side > 0), flags & LAYERED != 0) {
        ([true, false, false], false) => (ImageShape::Line, [1 << 17, 0, 0]),
        ([true, true, false], false) => (ImageShape::Plane, [1 << 17, 1 << 16, 0]),
        ([true, true, true], false) if extent[2] > 1 << 14 => {
            (ImageShape::Volume, [1 << 13, 1 << 13, 1 << 15])
        }
        ([true, true, true], false) => (ImageShape::Volume, [1 << 14; 3]),
        ([true, false, true], true) => (ImageShape::LayeredLine, [1 << 15, 0, 1 << 11]),
        ([true, true, true], true) => (ImageShape::LayeredPlane, [1 << 15, 1 << 15, 1 << 11]),
        _ => return None,
    };
    let fits = extent.iter().zip(limits).all(|(size, limit)| *size <= limit);
    (fits && (flags & TEXTURE_GATHER == 0 || shape == ImageShape::Plane)).then_some(shape)
}

/// Allocates an array whose format is described at `format`, and writes its handle to `out`.
fn allocate(
    device: &mut Device,
    call: &mut Call,
    out: u64,
    format: u64,
    extent: [u64; 3],
    flags: u32,
) -> Result {
    if flags & !(LAYERED | SURFACE_LOAD_STORE | TEXTURE_GATHER) != 0 {
        return Err(Unsupported::Feature("a cubemap, or an array that is sparse or shared").into());
    }
    let format = read_format(call, format)?;
    let misfit = || {
        Code::INVALID_VALUE
            .because(format!("no array has the size {extent:?} and the flags {flags}"))
    };
    let (shape, size) =
        (shape_of(extent, flags).ok_or_else(misfit)?, extent.map(|side| side.max(1)));
    device.require_no_strict_capture(call)?;
    call.host.write_words(out, &[0])?;
    let pitch = size[0] * format.bytes();
    let address = device.allocate(call, pitch * size[1] * size[2], MemoryKind::Internal)?;
    let image = Image { address, format, shape, size: size.map(|side| side as u32), pitch };
    let handle = device.new_handle();
    device.arrays.insert(handle, Array { image, extent, flags });
    call.host.write_words(out, &[handle])
}

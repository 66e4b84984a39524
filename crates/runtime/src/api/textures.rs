//! The functions that create and destroy texture and surface objects.

use super::Needs::Context;
use super::Row;
use super::arrays::read_format;
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, Unsupported, require};
use crate::host_memory::halves;
use warpdbg_interp::{AddressMode, ChannelKind, Image, ImageShape, Sampler, Texture};

/// The values of `cudaResourceType`.
const ARRAY: u32 = 0;
const LINEAR: u32 = 2;
const PITCHED: u32 = 3;
/// What the address and the pitch of a texture's memory must be multiples of.
const ADDRESS_ALIGNMENT: u64 = 512;
const PITCH_ALIGNMENT: u64 = 32;
const MAX_LINEAR_TEXELS: u64 = 1 << 28;
const MAX_PITCHED_SIZE: [u64; 2] = [1 << 17, 65000];

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaCreateTextureObject", Context, |device, call| {
        let [out, resource, sampler, view] = call.words();
        if view != 0 {
            return Err(Unsupported::Feature("a texture with a resource view").into());
        }
        let image = read_resource(device, call, resource)?;
        let (sampler, handle) = (read_sampler(call, sampler, &image)?, device.new_handle());
        call.host.write_words(out, &[handle])?;
        device.memory.add_texture(handle, Texture { image, sampler });
        Ok(())
    }),
    ("cudaCreateSurfaceObject", Context, |device, call| {
        let [out, resource] = call.words();
        let [kind, array] = call.host.read_words(resource)?;
        if kind as u32 != ARRAY {
            return Err(Code::INVALID_VALUE.because("a surface needs an array"));
        }
        let (array, handle) = (device.array(array)?, device.new_handle());
        call.host.write_words(out, &[handle])?;
        device.memory.add_surface(handle, array.image);
        Ok(())
    }),
    ("cudaDestroyTextureObject", Context, |device, call| {
        let handle = call.word();
        require(device.memory.remove_texture(handle).is_some() || handle == 0, Code::INVALID_VALUE)
    }),
    ("cudaDestroySurfaceObject", Context, |device, call| {
        let handle = call.word();
        require(device.memory.remove_surface(handle).is_some() || handle == 0, Code::INVALID_VALUE)
    }),
];

/// Reads a `cudaResourceDesc`. CUDA 13 has made it longer, but has moved none of these fields.
fn read_resource(device: &mut Device, call: &Call, description: u64) -> Result<Image> {
    let [kind, address, _, _, _, width, height, pitch] = call.host.read_words(description)?;
    if kind as u32 == ARRAY {
        return Ok(device.array(address)?.image);
    }
    require(matches!(kind as u32, LINEAR | PITCHED), Code::INVALID_VALUE)?;
    let format = read_format(call, description + 16)?;
    let (shape, size, limits, pitch) = match kind as u32 {
        // Linear memory has its size in bytes in the place of the width.
        LINEAR => (ImageShape::Buffer, [width / format.bytes(), 1], [MAX_LINEAR_TEXELS, 1], 0),
        _ => (ImageShape::Plane, [width, height], MAX_PITCHED_SIZE, pitch),
    };
    let problem = if device.allocations.holding(address).is_none() {
        format!("the pointer {}", device.describe(address))
    } else if address % ADDRESS_ALIGNMENT != 0 {
        format!("the pointer is no multiple of {ADDRESS_ALIGNMENT}")
    } else if size.iter().zip(limits).any(|(side, limit)| !(1..=limit).contains(side)) {
        format!("it has {size:?} texels, and the limit is {limits:?}")
    } else if shape == ImageShape::Plane
        && (pitch % PITCH_ALIGNMENT != 0 || pitch < width * format.bytes())
    {
        format!("the pitch must hold a row, and be a multiple of {PITCH_ALIGNMENT}")
    } else {
        return Ok(Image {
            address,
            format,
            shape,
            size: [size[0] as u32, size[1] as u32, 1],
            pitch,
        });
    };
    Err(Code::INVALID_VALUE.because(problem))
}

/// Reads a `cudaTextureDesc`, and checks that it fits the texels.
fn read_sampler(call: &Call, description: u64, image: &Image) -> Result<Sampler> {
    let [
        [x, y],
        [z, filter],
        [read_mode, is_srgb],
        [red, green],
        [blue, alpha],
        [is_normalized, _],
    ] = call.host.read_words(description)?.map(halves);
    if is_srgb != 0 {
        return Err(Unsupported::Feature("an sRGB texture").into());
    }
    let modes = [AddressMode::Wrap, AddressMode::Clamp, AddressMode::Mirror, AddressMode::Border];
    let mode = |number: u32| modes.get(number as usize).copied().ok_or(Code::INVALID_VALUE);
    let format = image.format;
    let is_integer = format.kind() != ChannelKind::Float;
    let (is_linear, normalizes_integers) = (filter != 0, read_mode != 0);
    if normalizes_integers && !(is_integer && format.channel_bits() < 32) {
        return Err(Code::INVALID_NORMALISATION
            .because("only integers of 8 or 16 bits can be read as floats"));
    }
    if is_linear && is_integer && !normalizes_integers {
        return Err(
            Code::INVALID_FILTER.because("a linear filter needs texels that are read as floats")
        );
    }
    Ok(Sampler {
        address_modes: [mode(x)?, mode(y)?, mode(z)?],
        has_normalized_coordinates: is_normalized != 0,
        is_linear,
        normalizes_integers,
        border: [red, green, blue, alpha],
    })
}

//! Tensor maps and matrix descriptors in words, and what they have to do with a bad address.

use crate::plural;
use std::fmt;
use warpdbg_cuda::{MatrixDescriptor, TensorMap};
use warpdbg_interp::Indirection;

/// Returns numbers that count from the innermost axis as C's subscripts, outermost first.
pub fn subscripts<T: fmt::Display>(innermost_first: &[T]) -> String {
    innermost_first.iter().rev().map(|number| format!("[{number}]")).collect()
}

/// Returns a tensor's type and shape as C would declare them, such as `bf16[512][64]`.
fn tensor_type(map: &TensorMap) -> String {
    let name = TensorMap::ELEMENTS.get(map.element).map_or("?", |(name, _)| name);
    format!("{name}{}", subscripts(&map.sizes[..map.rank.min(map.sizes.len())]))
}

/// Describes the bytes of a tensor map, or says that they are none.
pub fn describe_tensor_map(map: &TensorMap) -> String {
    if map.is_im2col {
        return format!("a tensor map for im2col, at {:#x}", map.address);
    }
    if !(TensorMap { interleave: 0, ..*map }).is_tiled() || map.address == 0 {
        return "no tensor map".to_owned();
    }
    let (rank, mut parts) = (map.rank, Vec::new());
    parts.push(format!("a tensor map of {} at {:#x}", tensor_type(map), map.address));
    let strides = Vec::from_iter((0..rank).map(|axis| map.stride(axis)));
    parts.push(format!("strides {} bytes", subscripts(&strides)));
    parts.push(format!("tiles {} with {}", subscripts(&map.tile[..rank]), map.swizzle));
    if map.steps[..rank].iter().any(|step| *step != 1) {
        parts.push(format!("steps {}", subscripts(&map.steps[..rank])));
    }
    parts.extend(
        (map.interleave != 0).then(|| format!("interleaved by {} bytes", 8 << map.interleave)),
    );
    parts.extend(map.rounds_to_tf32.then(|| "rounded to tf32".to_owned()));
    parts.push(format!("{} outside", if map.fills_with_nan { "NaNs" } else { "zeros" }));
    parts.join(", ")
}

/// Describes the bits of a matrix descriptor, or says that they are none.
pub fn describe_matrix_descriptor(bits: u64) -> String {
    let MatrixDescriptor { start, leading_offset, stride_offset, base_offset, swizzle } =
        MatrixDescriptor::decode(bits);
    let mut text = format!(
        "a matrix at shared[{start:#x}] with {swizzle}, leading offset {leading_offset} bytes, stride offset {stride_offset} bytes"
    );
    if base_offset != 0 {
        text += &format!(", base offset {base_offset}");
    }
    if bits & MatrixDescriptor::UNUSED_BITS != 0 {
        text += &format!(", and the stray bits {:#x}", bits & MatrixDescriptor::UNUSED_BITS);
    }
    text
}

/// Says how a tensor map or a descriptor has led an access of `size` bytes to its address.
pub fn describe_indirection(through: &Indirection, size: u64) -> String {
    match through {
        Indirection::Tensor { map, coordinates } => {
            let offset = |axis: &usize| coordinates[*axis] as u128 * u128::from(map.stride(*axis));
            let axis = (0..map.rank).max_by_key(offset).unwrap_or(0);
            let (element, tensor) = (subscripts(&coordinates[..map.rank]), tensor_type(map));
            let start = format!(
                "The copy is at element {element} of a tensor map of {tensor} at {:#x}",
                map.address
            );
            match (axis, coordinates[axis]) {
                (_, 0) | (0, _) => format!("{start}."),
                (_, at) => format!(
                    "{start}. The coordinate {at}, times its stride of {}, adds {} bytes.",
                    plural(map.stride(axis), "byte"),
                    offset(&axis)
                ),
            }
        }
        Indirection::Tile => format!("The tensor map makes a tile {}.", plural(size, "byte")),
        Indirection::Descriptor { bits, is_b } => {
            let factor = if *is_b { "B" } else { "A" };
            format!("The descriptor of {factor} names {}.", describe_matrix_descriptor(*bits))
        }
    }
}

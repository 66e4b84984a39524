//! The driver's functions that make tensor maps, and the runtime's that finds them.

use super::Needs::{Driver, Nothing};
use super::Row;
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result, Unsupported};
use crate::properties::MAX_SHARED_BYTES;
use crate::protocol::{DRIVER_FUNCTIONS, Record, STORE_FUNCTION};
use warpdbg_cuda::{MAX_TENSOR_RANK, Swizzle, TensorMap};

/// The alignment of a tensor, of its strides and of a tile's rows.
const ALIGNMENT: u64 = 16;
const MAP_ALIGNMENT: u64 = 64;
const MAX_STRIDE: u64 = (1 << 40) - ALIGNMENT;
const MAX_SIZE: u64 = 1 << 32;
const MAX_TILE_SIDE: u32 = 256;
const MAX_STEP: u32 = 8;
/// A tile must fit the shared memory of a multiprocessor, which is 1 KiB more than a block's.
const MAX_TILE_BYTES: u64 = MAX_SHARED_BYTES as u64 + 1024;

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaGetDriverEntryPoint cudaGetDriverEntryPointByVersion", Driver, find_entry_point),
    ("cuTensorMapEncodeTiled", Nothing, encode),
    ("cuTensorMapReplaceAddress", Nothing, |_, call| {
        let [out, address] = call.words();
        let bytes = call.host.read(out, TensorMap::FIELD_BYTES as u64)?;
        let mut bytes = bytes.try_into().map_err(|_| Code::INVALID_VALUE)?;
        let map = TensorMap { address, ..TensorMap::decode(&bytes) };
        check_address(&map)?;
        map.encode(&mut bytes);
        call.host.write(out, &bytes)
    }),
];

fn find_entry_point(_: &mut Device, call: &mut Call) -> Result {
    const FOUND: u32 = 0;
    let [name, out] = call.words();
    let (name, takes_version) =
        (call.host.read_string(name)?, call.function.name.ends_with("Version"));
    let number = DRIVER_FUNCTIONS.iter().position(|known| *known == name);
    let number = number.ok_or(Unsupported::Function(name))?;
    let [_flags, second, third] = call.words();
    // The stub stores the pointer, and relies on this write to refuse a bad address.
    call.host.write_words(out, &[0])?;
    call.actions.push(Record::new(STORE_FUNCTION, [out, number as u64]));
    match if takes_version { third } else { second } {
        0 => Ok(()),
        status => call.host.write_int(status, FOUND),
    }
}

/// Fails with a sentence about the argument that is wrong, unless a condition holds.
fn demand(holds: bool, mistake: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(Code::INVALID_VALUE.because(mistake())) }
}

fn invalid(argument: &str, value: u32) -> Error {
    Code::INVALID_VALUE.because(format!("{argument} cannot be {value}"))
}

fn check_address(map: &TensorMap) -> Result {
    let alignment = if map.interleave == 2 { 2 * ALIGNMENT } else { ALIGNMENT };
    demand(map.address.is_multiple_of(alignment), || {
        format!("globalAddress is no multiple of {alignment}")
    })
}

/// Returns the type that a `CUtensorMapDataType` stands for, and whether it is rounded to `tf32`.
fn element_of(number: u32) -> Option<(usize, bool)> {
    Some(match number {
        0..8 => (number as usize, false),
        8 | 9 => (number as usize + 1, false),
        10 | 12 => (TensorMap::FLUSHING_SINGLE, number == 12),
        11 => (TensorMap::SINGLE, true),
        _ => return None,
    })
}

fn check_shape(map: &TensorMap) -> Result {
    for axis in 0..map.rank {
        let (size, side, step) = (map.sizes[axis], map.tile[axis], map.steps[axis]);
        demand((1..=MAX_SIZE).contains(&size), || {
            format!("globalDim[{axis}] is {size}, and not from 1 to 2^32")
        })?;
        demand((1..=MAX_TILE_SIDE).contains(&side), || {
            format!("boxDim[{axis}] is {side}, and not from 1 to {MAX_TILE_SIDE}")
        })?;
        demand((1..=MAX_STEP).contains(&step), || {
            format!("elementStrides[{axis}] is {step}, and not from 1 to {MAX_STEP}")
        })?;
    }
    for (index, stride) in map.strides.into_iter().enumerate() {
        demand(stride.is_multiple_of(ALIGNMENT) && stride <= MAX_STRIDE, || {
            format!(
                "globalStrides[{index}] is {stride} bytes, and must be a multiple of {ALIGNMENT} below 2^40"
            )
        })?;
    }
    let (row, swizzle) = (map.row_bytes(), map.swizzle);
    demand(u64::from(row).is_multiple_of(ALIGNMENT), || {
        format!("boxDim[0] makes a row of {row} bytes, which is no multiple of {ALIGNMENT}")
    })?;
    demand(map.interleave != 0 || swizzle == Swizzle::None || row <= swizzle.width(), || {
        format!("boxDim[0] makes a row of {row} bytes, which is too long for {swizzle}")
    })?;
    let bytes = map.row_count() * u64::from(row);
    demand(bytes <= MAX_TILE_BYTES, || {
        format!("boxDim makes a tile of {bytes} bytes, which no shared memory holds")
    })
}

fn encode(_: &mut Device, call: &mut Call) -> Result {
    let (out, ty, rank) = (call.word(), call.int(), call.int() as usize);
    let [address, sizes, strides, tile, steps] = call.words();
    let [interleave, swizzle, l2_promotion, fill] = [(); 4].map(|()| call.int());
    demand(out.is_multiple_of(MAP_ALIGNMENT), || {
        format!("the CUtensorMap is not aligned to {MAP_ALIGNMENT} bytes")
    })?;
    let (element, rounds_to_tf32) = element_of(ty).ok_or_else(|| invalid("tensorDataType", ty))?;
    let is_float = TensorMap::ELEMENTS[element].0.contains('f');
    let choices = [
        ("tensorRank", rank as u32, (1..=MAX_TENSOR_RANK).contains(&rank)),
        ("interleave", interleave, interleave == 0 || (interleave <= 2 && rank >= 3)),
        ("l2Promotion", l2_promotion, l2_promotion <= 3),
        ("oobFill", fill, fill <= is_float.into()),
    ];
    if let Some((argument, value, _)) = choices.into_iter().find(|(.., is_valid)| !is_valid) {
        return Err(invalid(argument, value));
    }
    let mut map = TensorMap {
        address,
        rank,
        element,
        interleave,
        swizzle: *Swizzle::ALL.get(swizzle as usize).ok_or_else(|| invalid("swizzle", swizzle))?,
        fills_with_nan: fill == 1,
        rounds_to_tf32,
        l2_promotion,
        sizes: [1; _],
        steps: [1; _],
        tile: [1; _],
        ..TensorMap::default()
    };
    map.sizes[..rank].copy_from_slice(&call.host.read_list(sizes, rank as u64)?);
    map.strides[..rank - 1].copy_from_slice(&call.host.read_list(strides, rank as u64 - 1)?);
    for (list, address) in [(&mut map.tile, tile), (&mut map.steps, steps)] {
        let bytes = call.host.read(address, 4 * rank as u64)?;
        list.iter_mut()
            .zip(bytes.as_chunks().0)
            .for_each(|(item, bytes)| *item = u32::from_le_bytes(*bytes));
    }
    check_address(&map).and_then(|()| check_shape(&map))?;
    let mut fields = [0; TensorMap::FIELD_BYTES];
    map.encode(&mut fields);
    call.host.write(out, &[&fields[..], &[0; TensorMap::BYTES - TensorMap::FIELD_BYTES]].concat())
}

//! Copies of tiles through a tensor map, and the instructions that build such a map.

use super::atomic::{OPERATIONS, reduction};
use super::copies::{BulkCopy, Completion};
use super::decoder::{Address, Decoded, Decoder, Refusal, require};
use super::memory::{is_ordering_or_cache, skip_cache_policy};
use crate::machine::{Access, BadAccess, Core, FaultKind, Indirection, Landing, Outcome, Payload};
use crate::machine::{
    Place, Plane, Purpose, Request, Source, Undefined, Unsupported, WarpOp, lanes,
};
use warpdbg_cuda::{MAX_TENSOR_RANK, Swizzle, TensorMap, TileRow};
use warpdbg_ptx::syntax::{Format, Operand, Space, Type};

const MAP_ALIGNMENT: u64 = 64;
const TILE_ALIGNMENT: u64 = 128;
const CHUNK_BYTES: usize = Swizzle::CHUNK_BYTES as usize;
/// The NaN that fills each 16 bits of a tile outside its tensor, whatever the elements' type.
const NAN_FILL: [u8; 2] = 0x7ff7_u16.to_le_bytes();

type MapBytes = [u8; TensorMap::FIELD_BYTES];

/// The operand `[map, {coordinates}]`.
struct TileOperand {
    map: Address,
    corner: Vec<Source>,
    corner_unset: Vec<Source>,
}

/// The tile that one lane copies.
#[derive(Clone, Copy)]
struct Tile {
    lane: usize,
    map: TensorMap,
    corner: [i64; MAX_TENSOR_RANK],
    /// Whether the map or the coordinates have unset bits.
    is_unknown: bool,
}

fn undefined<T>(what: Undefined) -> Outcome<T> {
    Err(FaultKind::Undefined(what).into())
}

fn place_of_map(core: &Core<'_>, lane: usize, address: &Address, access: Access) -> Outcome<Place> {
    let (space, address, size) = (address.space, address.get(core)[lane], TensorMap::BYTES as u64);
    let (alignment, purpose) = (MAP_ALIGNMENT, Purpose::TensorMap);
    let request = Request { lane, space, address, size, alignment, access, purpose };
    core.place(request).map_err(BadAccess::into_fault)
}

/// Rounds an `f32` to the `tf32` that a load gives.
fn to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = 0x1fff;
    match f32::from_bits(bits).is_nan() {
        true => Format::Single.nan() as u32 & !DROPPED,
        false => (bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED,
    }
}

impl TileOperand {
    fn decode(d: &mut Decoder<'_>, rank: usize) -> Decoded<Self> {
        let Operand::Address(inner, 0) = d.operand()? else { return Err(Refusal::Form) };
        let [map, corner] = inner.items() else { return Err(Refusal::Form) };
        let map = d.address_of(map, Space::Generic)?;
        d.tracking.addresses.push(map);
        let corner = corner.items().iter().map(|item| d.source_of(item, Type::B32));
        let corner = corner.collect::<Decoded<Vec<_>>>()?;
        require(corner.len() == rank)?;
        Ok(Self { map, corner_unset: d.tracking.value_bits(&corner), corner })
    }

    /// Reads a lane's map and coordinates, and checks them as the copy engine does.
    fn tile(&self, core: &mut Core<'_>, lane: usize) -> Outcome<Tile> {
        let place = place_of_map(core, lane, &self.map, Access::Read)?;
        let [mut bytes, mut unset]: [MapBytes; 2] = [[0; _]; 2];
        core.read(place, lane, Plane::Values, &mut bytes);
        let mut is_unknown = false;
        if core.is_tracking() {
            core.read(place, lane, Plane::Unset, &mut unset);
            is_unknown = unset != [0; _]
                || self.corner_unset.iter().any(|bits| core.get(bits, lane) as u32 != 0);
        }
        if is_unknown && core.memory.overlay.device.is_some() {
            return Err(FaultKind::UnknownValue.into());
        }
        let (map, mut corner) = (TensorMap::decode(&bytes), [0; MAX_TENSOR_RANK]);
        for (at, source) in corner.iter_mut().zip(&self.corner) {
            *at = (core.get(source, lane) as i32).into();
        }
        let rank = self.corner.len();
        match map {
            _ if matches!(place, Place::Shared(_) | Place::Local(_)) => {
                undefined(Undefined::MapSpace)
            }
            TensorMap { interleave: 1 | 2, .. } => Err(Unsupported::InterleavedTensor.into()),
            _ if !map.is_tiled() => undefined(Undefined::TensorMap),
            _ if map.rank != rank => undefined(Undefined::TensorRank { copy: rank, map: map.rank }),
            _ if corner[0] * i64::from(map.element_bytes()) % CHUNK_BYTES as i64 != 0 => {
                undefined(Undefined::UnalignedCoordinate(corner[0]))
            }
            _ => Ok(Tile { lane, map, corner, is_unknown }),
        }
    }
}

impl Tile {
    /// Checks the tile's place in shared memory. Returns the request, and the offset of its start.
    fn in_shared(
        &self,
        core: &Core<'_>,
        address: u64,
        access: Access,
    ) -> Outcome<(Request, usize)> {
        let (Self { lane, map, .. }, space) = (*self, Space::Shared);
        let (size, purpose) =
            (map.row_count() * u64::from(map.pitch()), Purpose::Tile(map.swizzle));
        let request =
            Request { lane, space, address, size, alignment: TILE_ALIGNMENT, access, purpose };
        match core.place(request) {
            Ok(Place::Shared(offset)) => Ok((request, offset)),
            Ok(_) => undefined(Undefined::TensorMap),
            Err(bad) => Err(BadAccess { through: Some(Indirection::Tile), ..bad }.into_fault()),
        }
    }

    /// Returns the offset from the tile's start of the chunk that would lie at `offset` unswizzled.
    fn swizzled(&self, start: u64, offset: usize) -> usize {
        (self.map.swizzle.apply(start as u32 + offset as u32, 0) - start as u32) as usize
    }

    fn rows(&self) -> impl Iterator<Item = TileRow> {
        (0..self.map.row_count() as u32).map(|index| self.map.row(self.corner, index))
    }

    /// Checks the global memory of a row. Returns its place and its bytes in the row, unless the row
    /// lies outside the tensor.
    fn in_global(
        &self,
        core: &Core<'_>,
        row: &TileRow,
        access: Access,
    ) -> Outcome<Option<(Place, std::ops::Range<usize>)>> {
        let (Self { lane, map, .. }, element) = (self, self.map.element_bytes() as usize);
        let (coordinates, start) =
            (row.element(row.inside.start), row.inside.start as usize * element);
        let (space, address, purpose) = (Space::Global, map.address_of(coordinates), Purpose::Data);
        let run = |size: usize| {
            let request = Request {
                lane: *lane,
                space,
                address,
                size: size as u64,
                alignment: 1,
                access,
                purpose,
            };
            core.place(request).map(|place| Some((place, start..start + size)))
        };
        let size = row.inside.len() * element;
        if size == 0 {
            return Ok(None);
        }
        // A store fills its last 16 bytes even past the end of the tensor's row. Where that would
        // leave the buffer, a GPU has padding.
        let filled =
            (access == Access::Write).then(|| run(size.next_multiple_of(CHUNK_BYTES)).ok());
        filled.flatten().map_or_else(|| run(size), Ok).map_err(|bad| {
            let through = Some(Indirection::Tensor { map: (*map).into(), coordinates });
            BadAccess { through, ..bad }.into_fault()
        })
    }

    fn load(&self, core: &mut Core<'_>, address: u64) -> Outcome<BulkCopy> {
        let (Self { lane, map, .. }, is_tracked) = (*self, core.is_tracking());
        let (target, start) = self.in_shared(core, address, Access::Write)?;
        let (row_bytes, mut payload) = (map.row_bytes() as usize, Payload::default());
        let mut row_data = Payload::default();
        row_data.add(lane, Landing::Shared(0), row_bytes, is_tracked);
        for row in self.rows() {
            let fill = if map.fills_with_nan { NAN_FILL } else { [0; 2] };
            row_data.bytes.values.as_chunks_mut().0.fill(fill);
            row_data.bytes.unset.fill(0);
            if let Some((place, bytes)) = self.in_global(core, &row, Access::Read)? {
                core.gather(place, lane, &mut row_data, bytes.start, bytes.len());
                for word in row_data.bytes.values[bytes]
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .filter(|_| map.rounds_to_tf32)
                {
                    *word = to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
                }
            }
            row_data.bytes.mark(0..if self.is_unknown { row_bytes } else { 0 }, false);
            for at in (0..row_bytes).step_by(CHUNK_BYTES) {
                let to = start + self.swizzled(address, row.offset as usize + at);
                payload.push(
                    lane,
                    Landing::Shared(to),
                    &row_data.bytes,
                    at..row_bytes.min(at + CHUNK_BYTES),
                );
            }
        }
        Ok(BulkCopy { payload, bytes: map.row_count() * row_bytes as u64, target: Some(target) })
    }

    fn store(
        &self,
        core: &mut Core<'_>,
        address: u64,
        operation: Option<&'static str>,
    ) -> Outcome<BulkCopy> {
        let Self { lane, map, corner, .. } = *self;
        if let Some(negative) = corner.into_iter().find(|at| *at < 0) {
            return undefined(Undefined::NegativeCoordinate(negative));
        }
        let (whole, _) = self.in_shared(core, address, Access::Read)?;
        let ty = Type::parse(TensorMap::ELEMENTS[map.element].0).unwrap_or(Type::B32);
        let flushes = map.element == TensorMap::FLUSHING_SINGLE;
        let mut payload =
            Payload::reducing(operation.map(|name| reduction(name, ty, true, flushes)));
        for row in self.rows() {
            if let Some((place, bytes)) = self.in_global(core, &row, Access::Write)? {
                let first =
                    payload.add(lane, core.landing(place)?, bytes.len(), core.is_tracking());
                for at in bytes.clone().step_by(CHUNK_BYTES) {
                    let address = address + self.swizzled(address, row.offset as usize + at) as u64;
                    let size = CHUNK_BYTES.min(bytes.end - at);
                    let chunk = Request {
                        address,
                        size: size as u64,
                        alignment: 1,
                        purpose: Purpose::Data,
                        ..whole
                    };
                    let from = core.place(chunk).map_err(BadAccess::into_fault)?;
                    core.gather(from, lane, &mut payload, first + at - bytes.start, size);
                }
            }
        }
        Ok(BulkCopy { payload, bytes: 0, target: None })
    }
}

/// Decodes `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`, in the tiled mode.
pub(super) fn decode(d: &mut Decoder<'_>, reduces: bool) -> Decoded<WarpOp> {
    let rank = usize::from(d.choice(&["1d", "2d", "3d", "4d", "5d"])?.as_bytes()[0] - b'0');
    d.ignore(|name| name == "tile" || name == "cta_group::1");
    let operation = reduces.then(|| d.choice(&OPERATIONS)).transpose()?;
    let is_load = [d.space(), d.space()] == [Space::Shared, Space::Global];
    let (shared, tile) = match is_load {
        true => (d.address(Space::Shared)?, TileOperand::decode(d, rank)?),
        false => {
            let tile = TileOperand::decode(d, rank)?;
            (d.address(Space::Shared)?, tile)
        }
    };
    let completion = Completion::decode(d)?;
    skip_cache_policy(d)?;
    Ok(completion.issue(move |core, lane, completion| {
        let (tile, address) = (tile.tile(core, lane)?, shared.get(core)[lane]);
        let first = completion.receivers(core, lane, address).first().copied();
        let copy = |address| match is_load {
            true => tile.load(core, address),
            false => tile.store(core, address, operation),
        };
        first.map(copy).transpose()
    }))
}

/// Decodes `tensormap.cp_fenceproxy`, with which a warp copies a map to global memory.
fn publish(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    d.ignore(|name| {
        is_ordering_or_cache(name) || ["tensormap::generic", "sync", "aligned"].contains(&name)
    });
    let (to, from) = (d.space(), d.space());
    let (to, from) = (d.address(to)?, d.address(from)?);
    require(d.integer()? == TensorMap::BYTES as u64)?;
    Ok(Box::new(move |core| {
        let lane = core.mask.trailing_zeros() as usize;
        let source = place_of_map(core, lane, &from, Access::Read)?;
        let target = place_of_map(core, lane, &to, Access::Write)?;
        for plane in
            [Plane::Values, Plane::Unset].into_iter().take(1 + usize::from(core.is_tracking()))
        {
            let mut bytes = [0; TensorMap::BYTES];
            core.read(source, lane, plane, &mut bytes);
            core.write(target, lane, plane, &bytes);
        }
        Ok(())
    }))
}

/// Sets one field of a map to an operand of `tensormap.replace`. Returns `None` if there is no such
/// axis or value.
fn replace(map: &mut TensorMap, field: &str, axis: usize, value: u64) -> Option<()> {
    /// The number of the first type that rounds to `tf32`.
    const TF32: usize = TensorMap::ELEMENTS.len();
    let number = value as u32 as usize;
    match field {
        "global_address" => map.address = value,
        "rank" => map.rank = number + 1,
        "box_dim" => *map.tile.get_mut(axis)? = value as u32,
        "global_dim" => *map.sizes.get_mut(axis)? = value,
        "global_stride" => *map.strides.get_mut(axis)? = value,
        "element_stride" => *map.steps.get_mut(axis)? = value as u32,
        "elemtype" if number < TF32 => (map.element, map.rounds_to_tf32) = (number, false),
        "elemtype" if number < TF32 + 2 => {
            (map.element, map.rounds_to_tf32) = (TensorMap::SINGLE + number - TF32, true);
        }
        "interleave_layout" => map.interleave = value as u32,
        "swizzle_mode" => map.swizzle = *Swizzle::ALL.get(number)?,
        "fill_mode" => map.fills_with_nan = number == 1,
        // Only the 16 bytes that sm_90 always moves together are known here.
        "swizzle_atomicity" if number == 0 => {}
        _ => return None,
    }
    Some(())
}

/// Decodes the instructions whose opcode is `tensormap`.
pub(super) fn edit(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    const BY_AXIS: [&str; 4] = ["box_dim", "global_dim", "global_stride", "element_stride"];
    const MODES: [&str; 5] =
        ["elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode"];
    if d.flag("cp_fenceproxy") {
        return publish(d);
    }
    require(d.flag("replace") && d.flag("tile") && d.flag("b1024"))?;
    let field = d.choice(&[&BY_AXIS[..], &MODES, &["global_address", "rank"]].concat())?;
    let (space, ty) = (d.space(), d.ty()?);
    let address = d.address(space)?;
    let axis = if BY_AXIS.contains(&field) { d.integer()? as usize } else { 0 };
    let value = d.source(ty)?;
    let unset = d.tracking.value_bits(&[value]);
    let refusal = Unsupported::Instruction(d.statement.mnemonic.to_string());
    Ok(Box::new(move |core| {
        for lane in lanes(core.mask) {
            let (place, mut bytes) = (place_of_map(core, lane, &address, Access::Write)?, [0; _]);
            core.read(place, lane, Plane::Values, &mut bytes);
            let mut map = TensorMap::decode(&bytes);
            replace(&mut map, field, axis, core.get(&value, lane) & ty.mask())
                .ok_or_else(|| refusal.clone())?;
            map.encode(&mut bytes);
            core.write(place, lane, Plane::Values, &bytes);
            if core.is_tracking() && unset.iter().any(|bits| core.get(bits, lane) & ty.mask() != 0)
            {
                core.write(place, lane, Plane::Unset, &[0xff; TensorMap::FIELD_BYTES]);
            }
        }
        Ok(())
    }))
}

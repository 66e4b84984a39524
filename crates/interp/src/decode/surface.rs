//! `suld.b` and `sust.b`, which load and store a surface's bytes without converting them.

use super::decoder::{Decoded, Decoder, require};
use super::memory::shape;
use super::texture::ImageOperand;
use crate::machine::{Access, Core, FaultKind, LANES, Outcome, Place, Undefined, WarpOp};
use crate::machine::{lanes, little_endian};
use warpdbg_ptx::syntax::{Opcode, Space, Type};

/// What an access outside a surface does.
#[derive(Clone, Copy)]
enum Boundary {
    Trap,
    Clamp,
    /// A load gives zeros, and a store is dropped.
    Zero,
}

/// The bytes of a surface that an instruction addresses.
struct SurfaceAccess {
    operand: ImageOperand,
    boundary: Boundary,
    size: u64,
}

impl SurfaceAccess {
    /// Returns a lane's address, or `None` if its access is outside the surface and ignored.
    fn address(&self, core: &Core<'_>, lane: usize) -> Outcome<Option<u64>> {
        let (handle, position) = self.operand.get(core, lane);
        let image = core.memory.objects.surface(handle, &self.operand.instruction)?;
        self.operand.require_shape(image.shape == self.operand.shape)?;
        let mut position = position.map(|bits| i64::from(bits as i32));
        // A layer's index has no sign.
        if image.shape.is_layered() {
            position[2] &= i64::from(u32::MAX);
        }
        let size = self.size as i64;
        if position[0] % size != 0 {
            return Err(FaultKind::Undefined(Undefined::SurfaceAlignment).into());
        }
        let [width, height, depth] = image.size.map(i64::from);
        let last = [(width * image.format.bytes() as i64 / size - 1) * size, height - 1, depth - 1];
        for (at, last) in position.iter_mut().zip(last) {
            match self.boundary {
                _ if (0..=last).contains(at) => {}
                Boundary::Clamp if last >= 0 => *at = (*at).clamp(0, last),
                Boundary::Trap => return Err(FaultKind::Undefined(Undefined::SurfaceBounds).into()),
                _ => return Ok(None),
            }
        }
        let [x, y, z] = position;
        Ok(Some(image.row_address(y as u32, z as u32).wrapping_add(x as u64)))
    }

    /// Checks every running lane's access, and returns the places of those that are not ignored.
    fn locate(&self, core: &Core<'_>, access: Access) -> Outcome<[Option<Place>; LANES]> {
        let mut addresses = [None; LANES];
        for lane in lanes(core.mask) {
            addresses[lane] = self.address(core, lane)?;
        }
        let wanted = |lane: usize| addresses[lane].map_or((0, 0), |address| (address, self.size));
        let places = core.locate(Space::Global, access, 1, wanted)?;
        Ok(std::array::from_fn(|lane| addresses[lane].map(|_| places[lane])))
    }
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    require(d.flag("b"))?;
    let boundary = match d.choice(&["trap", "clamp", "zero"])? {
        "trap" => Boundary::Trap,
        "clamp" => Boundary::Clamp,
        _ => Boundary::Zero,
    };
    let ((ty, count), plane) = (shape(d)?, d.plane);
    let results = (d.opcode == Opcode::Suld).then(|| d.destinations()).transpose()?;
    let (element, size) = (ty.bytes() as usize, ty.bytes() as usize * count);
    let operand = ImageOperand::decode(d, Type::B32)?;
    let target = SurfaceAccess { operand, boundary, size: size as u64 };
    d.tracking.moves_bits = true;
    if let Some(results) = results {
        require(results.len() == count)?;
        return Ok(Box::new(move |core| {
            let places = target.locate(core, Access::Read)?;
            for lane in lanes(core.mask) {
                let mut bytes = [0; 32];
                if let Some(place) = places[lane] {
                    core.read(place, lane, plane, &mut bytes[..size]);
                }
                for (result, bytes) in results.iter().zip(bytes.chunks(element)) {
                    result.set(core.rows, lane, little_endian(bytes));
                }
            }
            Ok(())
        }));
    }
    let values = d.operand()?.items().iter().map(|item| d.moved_of(item, ty));
    let values = values.collect::<Decoded<Vec<_>>>()?;
    require(values.len() == count)?;
    Ok(Box::new(move |core| {
        for (lane, place) in target.locate(core, Access::Write)?.into_iter().enumerate() {
            let (Some(place), mut bytes) = (place, [0; 32]) else { continue };
            for (value, bytes) in values.iter().zip(bytes.chunks_mut(element)) {
                bytes.copy_from_slice(&core.get(value, lane).to_le_bytes()[..element]);
            }
            if core.touches.is_some() {
                let mut found = [0; 32];
                core.read(place, lane, plane, &mut found[..size]);
                core.note_overwrite(lane, &found[..size], &bytes[..size]);
            }
            core.write(place, lane, plane, &bytes[..size]);
        }
        Ok(())
    }))
}

//! `tex` and `tld4` on texture objects.

use super::decoder::{Decoded, Decoder, Refusal, require};
use crate::machine::{Access, Core, ImageShape, LANES, Lookup, MAX_TAPS, Outcome, Plane, Source};
use crate::machine::{Tap, Texture, Unsupported, WarpOp, lanes};
use warpdbg_ptx::syntax::{Opcode, Operand, Space, Type};

/// The operand `[handle, {coordinates}]` of a texture or surface instruction.
pub(super) struct ImageOperand {
    /// The shape that the instruction names.
    pub shape: ImageShape,
    /// The instruction's name, for refusals.
    pub instruction: String,
    handle: Source,
    /// The x, the y, and the z or the layer's index. An absent one is 0.
    position: [Source; 3],
}

impl ImageOperand {
    /// Decodes the operand, whose coordinates have the type `ty`, and the modifier for its shape.
    pub fn decode(d: &mut Decoder<'_>, ty: Type) -> Decoded<Self> {
        let shape = match d.choice(&["1d", "2d", "3d", "a1d", "a2d"])? {
            "1d" => ImageShape::Line,
            "2d" => ImageShape::Plane,
            "3d" => ImageShape::Volume,
            "a1d" => ImageShape::LayeredLine,
            _ => ImageShape::LayeredPlane,
        };
        let Operand::Address(parts, 0) = d.operand()? else { return Err(Refusal::Form) };
        let [handle @ Operand::Register(_), coordinates] = parts.items() else {
            return Err(Refusal::Form);
        };
        let (mut coordinates, mut position) =
            (coordinates.items().iter(), [Source::constant(0); 3]);
        if shape.is_layered() {
            position[2] = d.source_of(coordinates.next().ok_or(Refusal::Form)?, Type::B32)?;
        }
        for axis in &mut position[..shape.dimensions()] {
            *axis = d.source_of(coordinates.next().ok_or(Refusal::Form)?, ty)?;
        }
        let (handle, instruction) =
            (d.source_of(handle, Type::B64)?, d.statement.mnemonic.to_string());
        Ok(Self { shape, instruction, handle, position })
    }

    /// Returns a lane's handle, and the bits of its coordinates.
    pub fn get(&self, core: &Core<'_>, lane: usize) -> (u64, [u32; 3]) {
        (core.get(&self.handle, lane), self.position.map(|axis| core.get(&axis, lane) as u32))
    }

    /// Refuses the instruction unless the object has a shape on which its result is known.
    pub fn require_shape(&self, is_known: bool) -> Outcome {
        let refusal = || format!("{} on an object of another shape", self.instruction);
        if is_known { Ok(()) } else { Err(Unsupported::Instruction(refusal()).into()) }
    }
}

/// Reads the texels that each running lane's lookup needs, on one plane, and returns its results.
fn sample(
    core: &mut Core<'_>,
    operand: &ImageOperand,
    lookup: Lookup,
    plane: Plane,
) -> Outcome<[[u32; 4]; LANES]> {
    let mut requests: Vec<(usize, Texture, [Tap; MAX_TAPS])> = Vec::with_capacity(LANES);
    for lane in lanes(core.mask) {
        let (handle, position) = operand.get(core, lane);
        let texture = core.memory.objects.texture(handle, &operand.instruction)?;
        operand.require_shape(texture.accepts(lookup, operand.shape))?;
        requests.push((lane, texture, texture.taps(lookup, position)));
    }
    let mut texels = [[[0; 16]; MAX_TAPS]; LANES];
    for tap in 0..MAX_TAPS {
        let mut wanted = [(0, 0); LANES];
        for (lane, texture, taps) in &requests {
            if let Some(address) = taps[tap].address {
                wanted[*lane] = (address, texture.image.format.bytes());
            }
        }
        if wanted.iter().all(|(_, size)| *size == 0) {
            continue;
        }
        let places = core.locate(Space::Global, Access::Read, 1, |lane| wanted[lane])?;
        for (lane, (_, size)) in wanted.into_iter().enumerate().filter(|(_, (_, size))| *size > 0) {
            core.read(places[lane], lane, plane, &mut texels[lane][tap][..size as usize]);
        }
    }
    let mut results = [[0; 4]; LANES];
    for (lane, texture, taps) in &requests {
        results[*lane] = match plane {
            Plane::Values => texture.result(lookup, taps, &texels[*lane]),
            Plane::Unset => texture.unset_result(lookup, &texels[*lane]),
        };
    }
    Ok(results)
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (result_type, coordinate_type) = (d.ty()?, d.ty()?);
    require(d.flag("v4") && result_type.width() == 32 && !result_type.is_pair)?;
    let lookup = match (d.opcode, coordinate_type.format()) {
        (Opcode::Tex, None) => Lookup::Fetch,
        (Opcode::Tex, Some(_)) => Lookup::Sample,
        (Opcode::Tld4, Some(_)) => {
            let channel =
                d.take(|name| ["r", "g", "b", "a"].iter().position(|known| *known == name));
            Lookup::Gather(channel.ok_or(Refusal::Form)?)
        }
        _ => return Err(Refusal::Form),
    };
    let (results, plane) = (d.destinations()?, d.plane);
    let operand = ImageOperand::decode(d, coordinate_type)?;
    // No texture here has mipmaps, so every level of detail is the first.
    if lookup == Lookup::Sample && d.flag("level") {
        d.source(coordinate_type)?;
    }
    require(results.len() == 4)?;
    d.tracking.moves_bits = true;
    Ok(Box::new(move |core| {
        let values = sample(core, &operand, lookup, plane)?;
        for (channel, result) in results.iter().enumerate() {
            core.set_row(result.low, &values.map(|texel| texel[channel]));
        }
        Ok(())
    }))
}

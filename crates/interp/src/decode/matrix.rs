//! Matrices that a warp holds in its registers: `mma`, `wmma`, `ldmatrix` and their like.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::fragment::{Fragment, Role, parse_shape};
use super::tensor_core::Product;
use crate::machine::{Access, Plane, Source, WarpOp, little_endian};
use warpdbg_ptx::syntax::{Class, Format, Opcode, Statement, Type};

fn shape(name: &str) -> Option<[usize; 3]> {
    let is_known = |[m, n, k]: &[usize; 3]| {
        [m, n].iter().all(|side| [8, 16, 32].contains(side)) && [4, 8, 16, 32].contains(k)
    };
    parse_shape(name).filter(is_known)
}

/// Returns the types and the shape of an `mma` or a `wmma.mma`.
pub(crate) fn product_of(statement: &Statement) -> Option<(Product, [usize; 3])> {
    let half = Type { class: Class::Float(Format::Half), bits: 16, is_pair: false };
    let ([result, a, b, sum], saturates) = match Vec::from_iter(statement.mnemonic.types())[..] {
        [result, sum] => ([result, half, half, sum], false),
        [result, a, b, sum] => {
            ([result, a, b, sum], a.format().is_none() && statement.has("satfinite"))
        }
        _ => return None,
    };
    let shape = statement.mnemonic.modifiers().find_map(shape)?;
    Some((Product { a, b, sum, result, saturates }, shape))
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    require(d.flag("sync"))?;
    d.flag("aligned");
    let opcode = d.opcode;
    match opcode {
        Opcode::Wmma if !d.flag("mma") => transfer(d),
        Opcode::Mma | Opcode::Wmma => multiply(d),
        Opcode::Ldmatrix | Opcode::Stmatrix | Opcode::Movmatrix => tiles(d),
        _ => Err(Refusal::Form),
    }
}

fn multiply(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let ((product, shape), plane) = (product_of(d.statement).ok_or(Refusal::Form)?, d.plane);
    let (Product { a, b, sum, result, saturates }, [_, n, k]) = (product, shape);
    d.ignore(|name| {
        parse_shape(name).is_some()
            || Type::parse(name).is_some()
            || (saturates && name == "satfinite")
    });
    // A fragment of `wmma` is the same whichever way it was loaded.
    let (layouts, is_wmma) =
        ([d.one_of(&["row", "col"]), d.one_of(&["row", "col"])], d.opcode == Opcode::Wmma);
    require(is_wmma || layouts == [Some("row"), Some("col")])?;
    let formats = [a, b, sum, result].map(Type::format);
    let is_accumulator = |format| matches!(format, Some(Format::Half | Format::Single));
    require(match formats[0] {
        Some(Format::Double) => formats == [formats[0]; 4],
        Some(Format::Half | Format::Bfloat | Format::Tf32) => {
            a == b && is_accumulator(formats[2]) && is_accumulator(formats[3])
        }
        _ => formats == [None; 4] && [a, b, sum, result].map(|ty| ty.bits) == [8, 8, 32, 32],
    })?;
    let fragment = |role, ty| Fragment::new(role, ty, shape).ok_or(Refusal::Form);
    let inputs = [fragment(Role::A, a)?, fragment(Role::B, b)?, fragment(Role::Sum, sum)?];
    let (output, results) = (fragment(Role::Sum, result)?, d.destinations()?);
    output.check(results.len())?;
    let mut read = |index: usize| d.operand().and_then(|operand| inputs[index].sources(d, operand));
    let sources = [read(0)?, read(1)?, read(2)?];
    if formats[0] == Some(Format::Double) {
        return Ok(Box::new(move |core| {
            let [left, right, mut sums] =
                [0, 1, 2].map(|at| inputs[at].read::<u64>(core, &sources[at]));
            for (index, sum) in sums.iter_mut().enumerate() {
                let pairs =
                    left[index / n * k..][..k].iter().zip(right[index % n..].iter().step_by(n));
                *sum = pairs.fold(*sum, |sum, (&x, &y)| match plane {
                    Plane::Unset => u64::from(sum | x | y != 0).wrapping_neg(),
                    _ => {
                        f64::from_bits(x).mul_add(f64::from_bits(y), f64::from_bits(sum)).to_bits()
                    }
                });
            }
            output.write(core, &results, &sums);
            Ok(())
        }));
    }
    // The number of products that the hardware adds in one step.
    let batch = if is_wmma && a.format() == Some(Format::Tf32) { 4 } else { k };
    Ok(Box::new(move |core| {
        let [left, right, mut sums] =
            [0, 1, 2].map(|at| inputs[at].read::<u32>(core, &sources[at]));
        for (step, right) in right.chunks(batch * n).enumerate() {
            let left =
                Vec::from_iter(left.chunks(batch).skip(step).step_by(k / batch).flatten().copied());
            match plane {
                Plane::Unset => Product::spread_unset(&left, right, &mut sums, batch),
                Plane::Values => product.multiply(&left, right, &mut sums, batch),
            }
        }
        output.write(core, &results, &sums);
        Ok(())
    }))
}

/// Decodes `wmma.load` and `wmma.store`.
fn transfer(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let is_load = d.choice(&["load", "store"])? == "load";
    let role = match d.choice(&["a", "b", "c", "d"])? {
        "a" => Role::A,
        "b" => Role::B,
        _ => Role::Sum,
    };
    let by_rows = d.choice(&["row", "col"])? == "row";
    let (space, fragment) = (
        d.space(),
        Fragment::new(role, d.ty()?, d.take(shape).ok_or(Refusal::Form)?).ok_or(Refusal::Form)?,
    );
    let results = if is_load { d.destinations()? } else { Vec::new() };
    let address = d.address(space)?;
    let sources = if is_load {
        fragment.check(results.len()).map(|()| Vec::new())?
    } else {
        d.operand().and_then(|operand| fragment.sources(d, operand))?
    };
    let dense = Source::constant(if by_rows { fragment.columns } else { fragment.rows } as u64);
    let (stride, size) =
        (if d.left() > 0 { d.source(Type::B32)? } else { dense }, fragment.ty.bytes());
    let plane = d.plane;
    d.tracking.moves_bits = true;
    Ok(Box::new(move |core| {
        let (starts, access) =
            (address.get(core), if is_load { Access::Read } else { Access::Write });
        let places = (0..fragment.elements()).map(|element| {
            core.locate(address.space, access, size, |lane| {
                let (row, column) = fragment.position(lane, element);
                let (major, minor) = if by_rows { (row, column) } else { (column, row) };
                let index = major as u64 * (core.get(&stride, lane) & 0xffff_ffff) + minor as u64;
                (starts[lane].wrapping_add(index * size), size)
            })
        });
        let (places, mut matrix) =
            (places.collect::<Result<Vec<_>, _>>()?, fragment.read::<u64>(core, &sources));
        for (element, places) in places.iter().enumerate() {
            for (lane, &place) in places.iter().enumerate() {
                let (row, column) = fragment.position(lane, element);
                let bits = &mut matrix[row * fragment.columns + column];
                if is_load {
                    let mut bytes = [0; 8];
                    core.read(place, lane, plane, &mut bytes[..size as usize]);
                    *bits = u64::from_le_bytes(bytes);
                } else {
                    core.write(place, lane, plane, &bits.to_le_bytes()[..size as usize]);
                }
            }
        }
        fragment.write(core, &results, &matrix);
        Ok(())
    }))
}

/// Decodes `ldmatrix`, `stmatrix` and `movmatrix`, which work on tiles of 8 by 8 halves.
fn tiles(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (opcode, transposes, ty) = (d.opcode, d.flag("trans"), d.ty()?);
    require(d.flag("m8n8") && ty.width() == 16)?;
    let tile = Fragment::new(Role::A, ty, [8, 8, 8]).ok_or(Refusal::Form)?;
    let turned = move |matrix: &[u64]| {
        Vec::from_iter((0..64).map(|at| matrix[if transposes { at % 8 * 8 + at / 8 } else { at }]))
    };
    if opcode == Opcode::Movmatrix {
        let (to, from) = (d.destination()?, d.moved(Type::B32)?);
        return Ok(Box::new(move |core| {
            let matrix = turned(&tile.read(core, &[from]));
            tile.write(core, &[to], &matrix);
            Ok(())
        }));
    }
    let count = usize::from(d.choice(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let (space, plane, is_load) = (d.space(), d.plane, opcode == Opcode::Ldmatrix);
    let results = if is_load { d.destinations()? } else { Vec::new() };
    let address = d.address(space)?;
    let items = if is_load { &[] } else { d.operand()?.items() };
    let sources =
        items.iter().map(|item| d.moved_of(item, Type::B32)).collect::<Decoded<Vec<_>>>()?;
    require(results.len() + sources.len() == count)?;
    d.tracking.moves_bits = true;
    if plane == Plane::Unset {
        // A lane's address does not decide what that lane gets.
        d.tracking.operands.clear();
    }
    Ok(Box::new(move |core| {
        // Each of the first lanes gives the address of one row.
        let (addresses, access) =
            (address.get(core), if is_load { Access::Read } else { Access::Write });
        let wanted = |lane: usize| (addresses[lane], if lane < 8 * count { 16 } else { 0 });
        let places = core.locate(address.space, access, 16, wanted)?;
        for (index, rows) in places.chunks(8).take(count).enumerate() {
            let mut bytes = [[0; 16]; 8];
            if is_load {
                for (&row, bytes) in rows.iter().zip(&mut bytes) {
                    core.read(row, 0, plane, bytes);
                }
                let halves = Vec::from_iter(bytes.as_flattened().chunks(2).map(little_endian));
                tile.write(core, &results[index..=index], &turned(&halves));
            } else {
                let matrix = turned(&tile.read(core, &sources[index..=index]));
                let halves = bytes.as_flattened_mut().as_chunks_mut().0.iter_mut();
                halves.zip(matrix).for_each(|(half, bits)| *half = (bits as u16).to_le_bytes());
                rows.iter().zip(&bytes).for_each(|(&row, bytes)| core.write(row, 0, plane, bytes));
            }
        }
        Ok(())
    }))
}

//! `atom` and `red`. Lanes take their turns in order.

use super::decoder::{Decoded, Decoder, require};
use super::lanewise::elements;
use super::memory::{note_poll, shape, skip_cache_policy};
use crate::machine::{Access, LANES, Plane, Reduce, Source, WarpOp, lanes, little_endian, resolve};
use warpdbg_ptx::syntax::{Format, Opcode, Space, Type};
use warpdbg_ptx::{Arithmetic, Round};

/// The operations of `atom`. Those on floats come first.
pub(super) const OPERATIONS: [&str; 10] =
    ["add", "min", "max", "exch", "cas", "and", "or", "xor", "inc", "dec"];

/// Returns what an asynchronous reduction does to each element of its target.
pub(super) fn reduction(name: &'static str, ty: Type, is_global: bool, flushes: bool) -> Reduce {
    let size = ty.bytes() as usize;
    std::sync::Arc::new(move |found, brought| {
        for (old, term) in found.chunks_exact_mut(size).zip(brought.chunks_exact(size)) {
            let new = combine(
                name,
                ty,
                (is_global, flushes),
                [little_endian(old), little_endian(term), 0],
            );
            old.copy_from_slice(&new.to_le_bytes()[..size]);
        }
    })
}

/// Returns an atomic's new value. Global memory prefers the other NaN. `flushes` is for `f32` sums.
fn combine(name: &str, ty: Type, (is_global, flushes): (bool, bool), [old, a, b]: [u64; 3]) -> u64 {
    match (name, ty.format()) {
        ("exch", _) => a,
        ("cas", _) if old == a => b,
        ("cas", _) => old,
        ("add", Some(format @ Format::Single)) => {
            let value = |bits| f32::from_bits(format.flushed(bits, flushes) as u32);
            format.flushed(format.nearest((value(old) + value(a)).into()), flushes)
        }
        ("add", Some(format)) => {
            let terms = if is_global { [old, a, 0] } else { [a, old, 0] };
            format.compute(Arithmetic::Add, terms, Round::NearestTiesToEven)
        }
        (_, Some(format)) => format.extreme([old, a], name == "min", false),
        ("add", None) => old.wrapping_add(a),
        ("and", None) => old & a,
        ("or", None) => old | a,
        ("xor", None) => old ^ a,
        ("inc", None) if old >= a => 0,
        ("inc", None) => old + 1,
        ("dec", None) if old == 0 || old > a => a,
        ("dec", None) => old - 1,
        _ if (ty.integer(old) < ty.integer(a)) == (name == "min") => old,
        _ => a,
    }
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (name, space, (ty, count)) = (d.choice(&OPERATIONS)?, d.space(), shape(d)?);
    require(ty.format().is_none() || OPERATIONS[..3].contains(&name))?;
    d.flag("noftz");
    let is_atom = d.opcode == Opcode::Atom;
    let results = if is_atom { d.destinations()? } else { vec![d.frame.sink(); count] };
    let (address, plane, size) = (d.address(space)?, d.plane, ty.bytes() as usize);
    let operands = d.operand()?.items().iter().map(|item| d.moved_of(item, ty));
    let operands = operands.collect::<Decoded<Vec<_>>>()?;
    let swapped = if name == "cas" { d.moved(ty)? } else { Source::constant(0) };
    skip_cache_policy(d)?;
    require(results.len() == count && operands.len() == count)?;
    let is_float_sum = name == "add" && ty.format().is_some();
    Ok(Box::new(move |core| {
        let (addresses, total) = (address.get(core), (size * count) as u64);
        let places =
            core.locate(address.space, Access::Write, total, |lane| (addresses[lane], total))?;
        let mut seen = [0; LANES];
        for lane in lanes(core.mask) {
            let is_global = resolve(address.space, addresses[lane]).0 == Space::Global;
            let mut bytes = [0; 32];
            core.read(places[lane], lane, plane, &mut bytes[..size * count]);
            let found = bytes;
            for ((bytes, to), operand) in bytes.chunks_mut(size).zip(&results).zip(&operands) {
                // On a GPU, the threads came in another order.
                if plane == Plane::Unset && core.memory.overlay.device.is_some() {
                    bytes.fill(0xff);
                    to.set(core.rows, lane, u64::MAX);
                    continue;
                }
                let old = little_endian(bytes);
                let all = [old, core.get(operand, lane), core.get(&swapped, lane)];
                let new = elements(ty, |all: [u64; 3]| match plane {
                    Plane::Unset if name != "exch" => {
                        if all == [0; 3] {
                            0
                        } else {
                            u64::MAX
                        }
                    }
                    _ => combine(name, ty, (is_global, is_global), all),
                })(all);
                if is_float_sum && plane == Plane::Values && core.touches.is_some() {
                    core.sums.push((lane, [old, all[1], new]));
                }
                bytes.copy_from_slice(&new.to_le_bytes()[..size]);
                to.set(core.rows, lane, old);
                seen[lane] = old;
            }
            if plane == Plane::Values && core.memory.overlay.device.is_none() {
                core.unchanged |= u32::from(bytes == found && name != "exch") << lane;
            }
            if plane == Plane::Values {
                core.note_overwrite(lane, &found[..size * count], &bytes[..size * count]);
            }
            core.write(places[lane], lane, plane, &bytes[..size * count]);
        }
        if is_atom && plane == Plane::Values {
            note_poll(core, &addresses, &seen);
        }
        Ok(())
    }))
}

//! Copies between registers, special registers, and conversions of addresses.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, each_to, map};
use crate::machine::{LANES, Source, Unsupported, Value, WarpOp, Word, resolve};
use warpdbg_ptx::syntax::{Opcode, Operand, Space, Type};
use warpdbg_ptx::{GROUP_SCRATCH, LOCAL_WINDOW, SHARED_WINDOW};

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    match d.opcode {
        Opcode::Mov => copy(d),
        Opcode::Activemask => {
            let (_, to) = (d.ty()?, d.destination()?);
            Ok(Box::new(move |core| {
                u32::write(core, &to, &[core.mask; LANES]);
                Ok(())
            }))
        }
        Opcode::Isspacep => {
            let (space, to) = (d.space(), d.destination()?);
            require(matches!(space, Space::Global | Space::Shared | Space::Local))?;
            Ok(each(to, d.sources(Type::B64)?, move |[at]| {
                (resolve(Space::Generic, at).0 == space).into()
            }))
        }
        Opcode::Cvta => {
            let (is_to, space, ty, to) = (d.flag("to"), d.space(), d.ty()?, d.destination()?);
            let window = match space {
                Space::Shared => SHARED_WINDOW,
                Space::Local => LOCAL_WINDOW,
                _ => 0,
            };
            require(ty.bits == 64)?;
            let step = if is_to { window.wrapping_neg() } else { window };
            Ok(map(to, d.sources(ty)?, move |[address]: [u64; 1]| address.wrapping_add(step)))
        }
        _ => Err(Refusal::Form),
    }
}

fn copy(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (ty, results, operand) = (d.ty()?, d.destinations()?, d.operand()?);
    let parts = results.len().max(operand.items().len()) as u32;
    require(matches!(parts, 1 | 2 | 4) && ty.width() >= parts)?;
    let part = if parts == 1 { ty } else { Type { bits: ty.width() / parts, ..Type::B32 } };
    let (bits, mask) = (part.bits, part.mask());
    let moved = |item: &Operand| d.moved_of(item, if results.len() > 1 { ty } else { part });
    let sources = operand.items().iter().map(moved).collect::<Decoded<Vec<_>>>()?;
    Ok(match (&results[..], &sources[..]) {
        (&[to], &[from]) => Box::new(move |core| {
            core.set_row(to.low, &core.word(from.low));
            if let Some(high) = to.high {
                core.set_row(high, &core.word(from.high));
            }
            Ok(())
        }),
        (&[to], &[a, b]) => map(to, [a, b], move |[a, b]: [u64; 2]| a & mask | b << bits),
        (&[to], &[a, b, c, e]) => each(to, [a, b, c, e], move |all| {
            all.iter().rev().fold(0, |whole, part| whole << bits | part & mask)
        }),
        (&[a, b], &[from]) => each_to([a, b], [from], move |[all]| [all & mask, all >> bits]),
        (&[a, b, c, e], &[from]) => each_to([a, b, c, e], [from], move |[all]| {
            [0, 1, 2, 3].map(|at| all >> (at * bits) & mask)
        }),
        _ => return Err(Refusal::Form),
    })
}

/// Decodes the register that holds the bits of the grid workspace's address from `shift` on.
fn grid_workspace(d: &mut Decoder<'_>, name: &str, shift: u32) -> Decoded<Source> {
    let (name, instruction) = (name.to_owned(), d.statement.mnemonic.to_string());
    let refusal = Unsupported::GridBarrier { name, instruction };
    d.run_first(Box::new(move |core| {
        core.memory.grid_workspace.map(drop).ok_or_else(|| refusal.clone().into())
    }));
    d.computed(move |core| [(core.memory.grid_workspace.unwrap_or(0) >> shift) as u32; LANES])
}

pub(super) fn special(d: &mut Decoder<'_>, name: &str) -> Decoded<Source> {
    let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|known| *known == axis);
    let by_lane = |d: &mut Decoder<'_>, value: fn(u32) -> u32| {
        d.computed(move |_| std::array::from_fn(|lane| value(lane as u32)))
    };
    let gpu_only = ["%clock", "%globaltimer", "%smid", "%nsmid", "%warpid", "%gridid"];
    d.tracking.is_unknowable |= gpu_only.iter().any(|start| name.starts_with(start));
    match (stem, axis) {
        ("%tid", Some(axis)) => {
            d.computed(move |core| core.geometry.thread_indices(core.warp, axis))
        }
        ("%ntid", Some(axis)) => d.computed(move |core| [core.geometry.block[axis]; LANES]),
        ("%nctaid", Some(axis)) => d.computed(move |core| [core.geometry.grid[axis]; LANES]),
        ("%ctaid", Some(axis)) => {
            d.computed(move |core| [core.geometry.block_index(core.block)[axis]; LANES])
        }
        ("%laneid", _) => by_lane(d, |lane| lane),
        ("%lanemask_eq", _) => by_lane(d, |lane| 1 << lane),
        ("%lanemask_lt", _) => by_lane(d, |lane| !(u32::MAX << lane)),
        ("%lanemask_le", _) => by_lane(d, |lane| u32::MAX >> (31 - lane)),
        ("%lanemask_gt", _) => by_lane(d, |lane| !(u32::MAX >> (31 - lane))),
        ("%lanemask_ge", _) => by_lane(d, |lane| u32::MAX << lane),
        ("%dynamic_smem_size", _) => d.computed(|core| [core.geometry.dynamic_shared_bytes; LANES]),
        _ if name == GROUP_SCRATCH.0 => Ok(Source::constant(GROUP_SCRATCH.1)),
        ("%envreg1", _) => grid_workspace(d, name, 32),
        ("%envreg2", _) => grid_workspace(d, name, 0),
        ("%warpid", _) => d.computed(|core| [core.warp; LANES]),
        ("%nwarpid", _) => Ok(Source::constant(64)),
        ("%smid", _) => Ok(Source::constant(0)),
        ("%nsmid" | "%gridid", _) => Ok(Source::constant(1)),
        // Time passes as the warp runs, so that a loop which waits for it ends.
        ("%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", _) => {
            let mut word = |shift: u32| -> Decoded<Word> {
                Ok(d.computed(move |core| [((core.executed * 16) >> shift) as u32; LANES])?.low)
            };
            Ok(Source { low: word(0)?, high: word(32)? })
        }
        _ => Err(Refusal::Name(name.to_owned())),
    }
}

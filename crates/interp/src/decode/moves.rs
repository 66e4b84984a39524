//! Copies between registers, special registers, and conversions of addresses.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, each_to, map};
use crate::machine::{LANES, Source, Unsupported, Value, WarpOp, Word, resolve};
use crate::machine::{member_start, split_shared};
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
            let (space, to, address) = (d.space(), d.destination()?, d.source(Type::B64)?);
            require(matches!(space, Space::Global | Space::Shared | Space::Local))?;
            let (is_any_block, member) = (d.statement.has("cluster"), own_member(d)?);
            Ok(each(to, [address, member], move |[at, member]| {
                let (found, at) = resolve(Space::Generic, at);
                let is_elsewhere = split_shared(at).0.is_some_and(|named| named as u64 != member);
                (found == space && (is_any_block || space != Space::Shared || !is_elsewhere)).into()
            }))
        }
        Opcode::Mapa | Opcode::Getctarank => {
            let window = if d.space() == Space::Generic { SHARED_WINDOW } else { 0 };
            let (ty, to) = (d.ty()?, d.destination()?);
            let (address, is_mapa) = (d.source(ty)?, d.opcode == Opcode::Mapa);
            let member = if is_mapa { d.source(Type::B32)? } else { own_member(d)? };
            Ok(each(to, [address, member], move |[address, member]| {
                let (named, offset) = split_shared(address.wrapping_sub(window) & 0xffff_ffff);
                match is_mapa {
                    true => window + member_start(member & 0xff) + offset,
                    false => named.map_or(member, |named| named as u64),
                }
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

fn own_member(d: &mut Decoder<'_>) -> Decoded<Source> {
    d.computed(|core| [core.member as u32; LANES])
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
        ("%clusterid" | "%cluster_ctaid", Some(axis)) => {
            let part = usize::from(stem == "%cluster_ctaid");
            d.computed(move |core| [core.geometry.cluster_indices(core.block)[part][axis]; LANES])
        }
        ("%nclusterid", Some(axis)) => {
            d.computed(move |core| [core.geometry.clusters()[axis]; LANES])
        }
        ("%cluster_nctaid", Some(axis)) => {
            d.computed(move |core| [core.geometry.cluster_sides()[axis]; LANES])
        }
        ("%cluster_ctarank", _) => own_member(d),
        ("%cluster_nctarank", _) => {
            d.computed(|core| [core.geometry.cluster_blocks() as u32; LANES])
        }
        ("%is_explicit_cluster", _) => {
            d.computed(|core| [core.geometry.cluster.is_some().into(); LANES])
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

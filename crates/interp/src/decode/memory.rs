//! Loads, stores, and the instructions that only order or hint.

use super::decoder::{Decoded, Decoder, require};
use super::lanewise::map;
use crate::machine::{Core, LANES, Plane, Row, Source, Value, WarpOp, lanes, vectorised};
use std::hash::{Hash, Hasher};
use warpdbg_ptx::syntax::{Opcode, Space, Type};

const POLLING: [&str; 3] = ["volatile", "relaxed", "acquire"];

/// Returns whether a modifier only affects ordering or caching, which the interpreter can ignore.
pub(super) fn is_ordering_or_cache(name: &str) -> bool {
    let ordering = ["weak", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "gl", "sys"];
    let cache = ["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];
    POLLING.iter().chain(&ordering).chain(&cache).any(|known| *known == name)
        || name.starts_with("L1")
        || name.starts_with("L2")
}

pub(super) fn skip_cache_policy(d: &mut Decoder<'_>) -> Decoded<()> {
    if d.statement.has("cache_hint") { d.operand().map(drop) } else { Ok(()) }
}

/// Decodes the type and the number of the elements of an access.
pub(super) fn shape(d: &mut Decoder<'_>) -> Decoded<(Type, usize)> {
    d.ignore(is_ordering_or_cache);
    let count =
        d.one_of(&["v2", "v4", "v8"]).map_or(1, |name| usize::from(name.as_bytes()[1] - b'0'));
    let ty = d.ty()?;
    require(ty.bytes() as usize * count <= 32 && ty.bits >= 8)?;
    Ok((ty, count))
}

pub(super) fn note_poll<T: Hash>(
    core: &mut Core<'_>,
    addresses: &[u64; LANES],
    values: &[T; LANES],
) {
    let mut digest = rustc_hash::FxHasher::default();
    lanes(core.mask).for_each(|lane| (addresses[lane], &values[lane]).hash(&mut digest));
    core.polls.note(digest.finish());
}

pub(super) fn load(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (space, (ty, count), results) = (d.space(), shape(d)?, d.destinations()?);
    let (address, plane, size) = (d.address(space)?, d.plane, ty.bytes() as usize);
    let polls = plane == Plane::Values && POLLING.iter().any(|name| d.statement.has(name));
    (d.tracking.moves_bits, d.tracking.is_polling) = (true, polls);
    skip_cache_policy(d)?;
    require(results.len() == count)?;
    if let ([to], 4, false) = (&results[..], size, polls)
        && to.high.is_none()
    {
        let to = to.low;
        return Ok(Box::new(move |core| {
            vectorised(
                #[inline(always)]
                || {
                    let mut rows = [[0; LANES]];
                    core.load((address.space, plane, &address.get(core)), 4, &mut rows)?;
                    core.set_row(to, &rows[0]);
                    Ok(())
                },
            )
        }));
    }
    let extend = Type { bits: ty.width(), ..ty }.extender();
    Ok(Box::new(move |core| {
        vectorised(
            #[inline(always)]
            || {
                let (addresses, mut rows) = (address.get(core), [[0; LANES]; 8]);
                let words = &mut rows[..(size * count).div_ceil(4)];
                core.load((address.space, plane, &addresses), size * count, words)?;
                for (index, to) in results.iter().enumerate() {
                    let (word, shift, mut values) =
                        (index * size / 4, index * size % 4 * 8, [0; LANES]);
                    let (low, high) = (&rows[word], &rows[(word + 1) % 8]);
                    for lane in 0..LANES {
                        values[lane] =
                            extend((u64::from(high[lane]) << 32 | u64::from(low[lane])) >> shift);
                    }
                    u64::write(core, to, &values);
                }
                if polls {
                    note_poll(core, &addresses, &rows[0]);
                }
                Ok(())
            },
        )
    }))
}

/// Records what a store is about to replace, if the run is observed and the store can race.
#[inline(always)]
fn note_overwrite(
    core: &mut Core<'_>,
    target: (Space, Plane, &[u64; LANES]),
    size: usize,
    words: &[Row],
) {
    if core.touches.is_some()
        && !matches!(target, (Space::Local | Space::Parameter, ..) | (_, Plane::Unset, _))
    {
        // This load is none of the program's, so the observer must not see it.
        let (touches, mut found) = (core.touches.take(), [[0; LANES]; 8]);
        if core.load(target, size, &mut found[..words.len()]).is_ok() {
            core.overwrite.set_rows(size, &found, words);
        }
        core.touches = touches;
    }
}

pub(super) fn store(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let (space, (ty, count)) = (d.space(), shape(d)?);
    let (address, plane, size) = (d.address(space)?, d.plane, ty.bytes() as usize);
    let values = d.operand()?.items().iter().map(|item| d.moved_of(item, ty));
    let values = values.collect::<Decoded<Vec<_>>>()?;
    skip_cache_policy(d)?;
    require(values.len() == count)?;
    if let (&[value], 4) = (&values[..], size) {
        let space = address.space;
        return Ok(Box::new(move |core| {
            vectorised(
                #[inline(always)]
                || {
                    let (target, words) =
                        ((space, plane, &address.get(core)), [core.word(value.low)]);
                    note_overwrite(core, target, 4, &words);
                    core.store(target, 4, &words)
                },
            )
        }));
    }
    let mask = u32::MAX >> 32_u32.saturating_sub(ty.width());
    Ok(Box::new(move |core| {
        let mut rows: [Row; 8] = [[0; LANES]; 8];
        for (index, value) in values.iter().enumerate() {
            let (word, shift) = (index * size / 4, index * size % 4 * 8);
            for (packed, bits) in rows[word].iter_mut().zip(core.word(value.low)) {
                *packed |= (bits & mask) << shift;
            }
            if size == 8 {
                rows[word + 1] = core.word(value.high);
            }
        }
        let words = &rows[..(size * count).div_ceil(4)];
        let target = (address.space, plane, &address.get(core));
        note_overwrite(core, target, size * count, words);
        core.store(target, size * count, words)
    }))
}

pub(super) fn hint(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    d.ignore(|_| true);
    let policy = (d.opcode == Opcode::Createpolicy).then(|| d.destination()).transpose()?;
    while d.operand().is_ok() {}
    d.tracking.is_unknowable = true;
    Ok(match policy {
        Some(to) => map(to, [Source::constant(0)], |[none]: [u64; 1]| none),
        None => Box::new(|_| Ok(())),
    })
}

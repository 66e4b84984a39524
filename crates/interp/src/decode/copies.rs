//! `cp.async`. A copy lands at once, so there is never one to wait for.

use super::decoder::{Decoded, Decoder, require};
use super::mbarrier::{self, Change};
use super::memory::{is_ordering_or_cache, skip_cache_policy};
use crate::machine::{Access, Core, FaultKind, Plane, Source, Undefined, WarpOp, lanes};
use warpdbg_ptx::syntax::{Class, Operand, Space, Type};

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    require(d.flag("async"))?;
    let is_bulk = d.flag("bulk");
    if d.one_of(&["commit_group", "wait_group", "wait_all"]).is_some() {
        d.flag("read");
        d.integer().ok();
        return Ok(Box::new(|_| Ok(())));
    }
    if d.flag("mbarrier") && d.flag("arrive") {
        let (arrivals, space, _) = (u64::from(d.flag("noinc")), d.space(), d.ty()?);
        let address = d.address(space)?;
        let arrive = move |_: &Core<'_>, _| Change { arrivals, ..Change::default() };
        return Ok(Box::new(move |core| mbarrier::change(core, &address, arrive).map(drop)));
    }
    d.ignore(|name| is_ordering_or_cache(name) || name == "bulk_group");
    let (to, from) = (d.space(), d.space());
    let (to, from, size) = (d.address(to)?, d.address(from)?, d.source(Type::B32)?);
    let barrier =
        d.flag("mbarrier::complete_tx::bytes").then(|| d.address(Space::Shared)).transpose()?;
    // How much is read, or a predicate that says that nothing is. Zeros fill the rest.
    let (mut read, mut skips) = (size, Source::constant(0));
    if !is_bulk && d.left() > usize::from(d.statement.has("cache_hint")) {
        let register = d.peek().and_then(Operand::register).map(|r| d.body.registers[r.0].ty);
        match register.filter(|ty| ty.class == Class::Predicate) {
            Some(ty) => skips = d.source(ty)?,
            None => read = d.source(Type::B32)?,
        }
    }
    skip_cache_policy(d)?;
    Ok(Box::new(move |core| {
        let (targets, sources) = (to.get(core), from.get(core));
        let sizes: [_; 32] = std::array::from_fn(|lane| {
            let read = if core.get(&skips, lane) == 1 { 0 } else { core.get(&read, lane) };
            (core.get(&size, lane) & 0xffff_ffff, read & 0xffff_ffff)
        });
        let alignment = if is_bulk { 16 } else { sizes[0].0.max(1) };
        let is_bad = |(size, read): (u64, u64)| read > size || size % alignment != 0;
        if lanes(core.mask).any(|lane| is_bad(sizes[lane])) {
            return Err(FaultKind::Undefined(Undefined::CopySize).into());
        }
        let sources =
            core.locate(from.space, Access::Read, alignment, |l| (sources[l], sizes[l].1))?;
        let targets =
            core.locate(to.space, Access::Write, alignment, |l| (targets[l], sizes[l].0))?;
        if let Some(barrier) = &barrier {
            let landed =
                |lane: usize| Change { bytes: -(sizes[lane].0 as i64), ..Change::default() };
            mbarrier::change(core, barrier, |_, lane| landed(lane))?;
        }
        for lane in lanes(core.mask).filter(|&lane| sizes[lane].0 > 0) {
            let (size, read) = sizes[lane];
            let planes = 1 + usize::from(!core.shared.unset.is_empty());
            for plane in [Plane::Values, Plane::Unset].into_iter().take(planes) {
                let mut bytes = vec![0; size as usize];
                if read > 0 {
                    core.read(sources[lane], lane, plane, &mut bytes[..read as usize]);
                }
                core.write(targets[lane], lane, plane, &bytes);
            }
        }
        Ok(())
    }))
}

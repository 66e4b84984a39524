//! `wgmma`, with which the four warps of a warpgroup multiply matrices in shared memory.
//!
//! Each warp computes its own 16 rows as it issues the instruction, and the warps meet where they
//! commit it. So once any of them has waited, all have read their operands. The accumulators hold
//! their results from the issue on, since compilers copy them before the wait.

use super::Action;
use super::control::{Barrier, BarrierKind};
use super::decoder::{Decoded, Decoder, Refusal, require};
use super::fragment::{Fragment, Role, parse_shape};
use super::tensor_core::Product;
use crate::machine::{Access, BadAccess, Core, FaultKind, Indirection, Outcome, Place, Plane};
use crate::machine::{Purpose, Request, Source, Undefined, WarpOp};
use warpdbg_cuda::{MatrixDescriptor, Swizzle};
use warpdbg_ptx::syntax::{Operand, Space, Statement, Type};

/// The number of warps in a warpgroup.
pub(crate) const WARPGROUP_WARPS: u32 = 4;
/// The number of rows of a product that one warp computes.
const WARP_ROWS: usize = 16;
/// The size of one row of `a`, whatever its type.
const ROW_BYTES: usize = 32;
const CHUNK_BYTES: usize = Swizzle::CHUNK_BYTES as usize;

/// The parts of a `wgmma.mma_async` that are fixed in its text.
pub(crate) struct WgmmaForm<'a> {
    pub product: Product,
    /// The shape of one warp's part.
    pub shape: [usize; 3],
    /// The accumulators, `a`, `b`, and the predicate that says whether the accumulators are added.
    pub operands: [&'a Operand; 4],
    /// For `a` and for `b`, whether it is negated, and whether it is transposed in memory.
    pub is_negated: [bool; 2],
    pub is_transposed: [bool; 2],
}

impl<'a> WgmmaForm<'a> {
    /// Reads a statement, or returns `None` if it is no dense product that the hardware has.
    pub fn of(statement: &'a Statement) -> Option<Self> {
        let [64, n @ 8..=256, k] = statement.mnemonic.modifiers().find_map(parse_shape)? else {
            return None;
        };
        let [sum, a, b] = Vec::from_iter(statement.mnemonic.types()).try_into().ok()?;
        let ([sums, left, right, adds], flags) = statement.operands.split_first_chunk()?;
        let is_in_memory = !matches!(left, Operand::List(_));
        let (signs, transposes) =
            flags.split_at_checked(if a.format().is_some() { 2 } else { 0 })?;
        let is = |flag: Option<&Operand>, value| flag == Some(&Operand::Integer(value));
        let is_valid = k * a.bytes() as usize == ROW_BYTES
            && a.bits == b.bits
            && [b, sum].iter().all(|ty| ty.format().is_some() == a.format().is_some())
            && (sum.bits == 32 || sum.format() == Some(warpdbg_ptx::syntax::Format::Half))
            && a.bits <= 32
            && a.format() != Some(warpdbg_ptx::syntax::Format::Single)
            && (a.bits == 8 || a == b)
            && transposes.len() == if a.bits == 16 { 1 + usize::from(is_in_memory) } else { 0 };
        is_valid.then(|| Self {
            product: Product { a, b, sum, result: sum, saturates: statement.has("satfinite") },
            shape: [WARP_ROWS, n, k],
            operands: [sums, left, right, adds],
            is_negated: [is(signs.first(), -1), is(signs.last(), -1)],
            is_transposed: [is_in_memory && is(transposes.first(), 1), is(transposes.last(), 1)],
        })
    }

    /// Returns one warp's view of `a` or `b` as a matrix in shared memory.
    pub fn factor(&self, role: Role) -> SharedFactor {
        let ([m, n, k], is_b) = (self.shape, role == Role::B);
        let (lines, is_transposed) =
            (if is_b { n } else { m }, self.is_transposed[usize::from(is_b)]);
        SharedFactor { is_b, lines, k, is_transposed }
    }
}

/// A factor of a `wgmma` in shared memory. A *line* is a row of `a`, or a column of `b`.
#[derive(Clone, Copy)]
pub(crate) struct SharedFactor {
    is_b: bool,
    /// The number of lines that one warp reads.
    lines: usize,
    k: usize,
    is_transposed: bool,
}

impl SharedFactor {
    fn element_bytes(self) -> usize {
        ROW_BYTES / self.k
    }

    /// Returns the shared address of element `inner` of one of a warp's lines.
    #[inline]
    pub fn address(
        self,
        descriptor: &MatrixDescriptor,
        warp: u32,
        line: usize,
        inner: usize,
    ) -> u32 {
        let line = line + if self.is_b { 0 } else { (warp % WARPGROUP_WARPS) as usize * WARP_ROWS };
        let (row, element) = if self.is_transposed { (inner, line) } else { (line, inner) };
        descriptor.address(row as u32, (element * self.element_bytes()) as u32, self.is_transposed)
    }

    /// Returns the line and the index within it at which each chunk of 16 bytes starts.
    pub fn chunks(self) -> impl Iterator<Item = (usize, usize)> {
        let run = CHUNK_BYTES / self.element_bytes();
        let (across, along) = if self.is_transposed { (run, 1) } else { (1, run) };
        let lines = (0..self.lines).step_by(across);
        lines.flat_map(move |line| (0..self.k).step_by(along).map(move |inner| (line, inner)))
    }

    /// Returns the lines that a chunk has elements of, given the one at which it starts.
    pub fn lines_of_chunk(self, first: usize) -> std::ops::Range<usize> {
        first..first + if self.is_transposed { CHUNK_BYTES / self.element_bytes() } else { 1 }
    }

    /// Reads the warp's part of the factor, row by row.
    fn read(self, core: &Core<'_>, bits: u64, plane: Plane) -> Outcome<Vec<u32>> {
        let (descriptor, size) = (MatrixDescriptor::decode(bits), self.element_bytes());
        let (line_step, inner_step) = if self.is_b { (1, self.lines) } else { (self.k, 1) };
        let step = if self.is_transposed { line_step } else { inner_step };
        let mut matrix = vec![0; self.lines * self.k];
        for (line, inner) in self.chunks() {
            let request = Request {
                lane: 0,
                space: Space::Shared,
                address: self.address(&descriptor, core.warp, line, inner).into(),
                size: CHUNK_BYTES as u64,
                alignment: 1,
                access: Access::Read,
                purpose: Purpose::Factor(descriptor.swizzle),
            };
            let through = || Some(Indirection::Descriptor { bits, is_b: self.is_b });
            let place = core.place(request).map_err(|bad| BadAccess { through: through(), ..bad });
            let Place::Shared(offset) = place.map_err(BadAccess::into_fault)? else { continue };
            let chunk = &core.shared.get(plane)[offset..offset + CHUNK_BYTES];
            let elements = matrix[line * line_step + inner * inner_step..].iter_mut().step_by(step);
            match size {
                1 => elements.zip(chunk).for_each(|(element, byte)| *element = (*byte).into()),
                2 => elements
                    .zip(chunk.as_chunks().0)
                    .for_each(|(element, bytes)| *element = u16::from_le_bytes(*bytes).into()),
                _ => elements
                    .zip(chunk.as_chunks().0)
                    .for_each(|(element, bytes)| *element = u32::from_le_bytes(*bytes)),
            }
        }
        Ok(matrix)
    }
}

enum Factor {
    Registers(Fragment, Vec<Source>),
    Shared(SharedFactor, Source),
}

impl Factor {
    fn decode(d: &mut Decoder<'_>, form: &WgmmaForm<'_>, role: Role) -> Decoded<Self> {
        match form.operands[if role == Role::A { 1 } else { 2 }] {
            registers @ Operand::List(_) if role == Role::A => {
                let fragment =
                    Fragment::new(role, form.product.a, form.shape).ok_or(Refusal::Form)?;
                fragment.sources(d, registers).map(|sources| Self::Registers(fragment, sources))
            }
            descriptor => Ok(Self::Shared(form.factor(role), d.source_of(descriptor, Type::B64)?)),
        }
    }

    fn read(&self, core: &Core<'_>, plane: Plane) -> Outcome<Vec<u32>> {
        match self {
            Self::Registers(fragment, sources) => Ok(fragment.read(core, sources)),
            Self::Shared(factor, descriptor) => factor.read(core, core.get(descriptor, 0), plane),
        }
    }
}

fn multiply(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    let form = WgmmaForm::of(d.statement).ok_or(Refusal::Form)?;
    d.ignore(|name| {
        name == "satfinite" || parse_shape(name).is_some() || Type::parse(name).is_some()
    });
    let (product, [sums, .., adds], [.., k], plane) =
        (form.product, form.operands, form.shape, d.plane);
    let results = d.destinations()?;
    while d.operand().is_ok() {}
    let fragment = Fragment::new(Role::Sum, product.sum, form.shape).ok_or(Refusal::Form)?;
    let (sums, adds) = (fragment.sources(d, sums)?, d.source_of(adds, Type::PREDICATE)?);
    let (a, b) = (Factor::decode(d, &form, Role::A)?, Factor::decode(d, &form, Role::B)?);
    let sign = u32::from(form.is_negated[0] != form.is_negated[1]) << (product.a.bits - 1);
    Ok(Box::new(move |core| {
        let warpgroup_end = (core.warp / WARPGROUP_WARPS + 1) * WARPGROUP_WARPS * 32;
        if u64::from(warpgroup_end) > core.geometry.threads() {
            return Err(FaultKind::Undefined(Undefined::PartialWarpgroup).into());
        }
        let (mut a, b) = (a.read(core, plane)?, b.read(core, plane)?);
        let mut sums = match core.get(&adds, 0) & 1 {
            0 => vec![0; fragment.rows * fragment.columns],
            _ => fragment.read(core, &sums),
        };
        if plane == Plane::Unset {
            Product::spread_unset(&a, &b, &mut sums, k);
        } else {
            a.iter_mut().for_each(|element| *element ^= sign);
            product.multiply(&a, &b, &mut sums, k);
        }
        fragment.write(core, &results, &sums);
        Ok(())
    }))
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<Action> {
    require(d.flag("sync") && d.flag("aligned"))?;
    Ok(match d.choice(&["mma_async", "commit_group", "wait_group", "fence"])? {
        "mma_async" => Action::Together(multiply(d)?),
        "commit_group" => Action::Barrier(Barrier::plain(BarrierKind::Warpgroup, true).into()),
        name => {
            (name == "wait_group").then(|| d.integer()).transpose()?;
            Action::Together(Box::new(|_| Ok(())))
        }
    })
}

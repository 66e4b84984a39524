//! Follows a value backwards through the instructions in which a warp works as one, or a copy engine
//! works for it: matrix products, `ldmatrix` and `stmatrix`, and asynchronous copies.

use super::executed::{Executed, Wanted};
use super::trace::{Definition, OperandValue, TensorElement, Tracer};
use super::{State, ThreadIndex};
use crate::decode::{Fragment, Role, WgmmaForm, product_of, product_term};
use crate::machine::{LANES, little_endian};
use warpdbg_cuda::{MAX_TENSOR_RANK, MatrixDescriptor, TensorMap};
use warpdbg_ptx::syntax::{Opcode, Operand, Space, Statement, Type};

/// The size of one row of a tile of `ldmatrix` or `stmatrix`, which has eight halves.
const TILE_ROW_BYTES: u64 = 16;

/// One element of a factor of a matrix product.
#[derive(Debug, Clone, Copy)]
struct FactorElement {
    bits: u32,
    /// The element's address in shared memory, or else its lane times 256 plus its index in that lane.
    place: u32,
}

/// The product that matters most in one element of a matrix instruction's result: one that is not
/// finite, or else the largest.
#[derive(Debug, Clone, Copy)]
pub(super) struct MainTerm([FactorElement; 2]);

/// A matrix product's types and operands, whichever instruction it is.
struct Multiplication<'a> {
    types: [Type; 3],
    shape: [usize; 3],
    /// The operands for `a`, `b` and the addend.
    operands: [&'a Operand; 3],
    wgmma: Option<WgmmaForm<'a>>,
}

impl<'a> Multiplication<'a> {
    fn of(statement: &'a Statement) -> Option<Self> {
        if statement.opcode() == Opcode::Wgmma {
            let form = WgmmaForm::of(statement)?;
            let ([sums, a, b, _], product) = (form.operands, form.product);
            let types = [product.a, product.b, product.sum];
            return Some(Self {
                types,
                shape: form.shape,
                operands: [a, b, sums],
                wgmma: Some(form),
            });
        }
        let is_product = statement.opcode() == Opcode::Mma || statement.has("mma");
        let ((product, shape), [_, a, b, sums]) = (product_of(statement)?, &statement.operands[..])
        else {
            return None;
        };
        let types = [product.a, product.b, product.sum];
        (is_product && product.a.bits <= 32).then_some(Self {
            types,
            shape,
            operands: [a, b, sums],
            wgmma: None,
        })
    }

    fn fragment(&self, role: Role) -> Option<Fragment> {
        Fragment::new(role, self.types[role as usize], self.shape)
    }

    /// Returns the form of the `wgmma`, if it reads this factor from shared memory.
    fn in_memory(&self, role: Role) -> Option<&WgmmaForm<'a>> {
        self.wgmma.as_ref().filter(|_| !matches!(self.operands[role as usize], Operand::List(_)))
    }

    /// Reads the row of `a` or the column of `b` that goes into an element of a thread's result.
    fn line(
        &self,
        state: &State,
        thread: ThreadIndex,
        (role, fragment): (Role, &Fragment),
        line: usize,
    ) -> Option<Vec<FactorElement>> {
        let (operand, ty) = (self.operands[role as usize], self.types[role as usize]);
        let leaf = |lane, operand| {
            Some(state.thread(thread.in_lane(lane))?.calls().next()?.leaf(operand)?.value)
        };
        let descriptor =
            leaf(0, operand).or(operand.bits_as(Type::B64)).map(MatrixDescriptor::decode);
        let element = |inner: usize| {
            if let Some(form) = self.in_memory(role) {
                let place =
                    form.factor(role).address(&descriptor?, thread.warp() as u32, line, inner);
                let bytes =
                    state.read(thread, Space::Shared, place.into(), ty.bytes() as usize)?.value;
                return Some(FactorElement { bits: little_endian(&bytes) as u32, place });
            }
            let (row, column) = if role == Role::A { (line, inner) } else { (inner, line) };
            let (lane, index) = fragment.holder(row, column)?;
            let word = leaf(lane, operand.items().get(index / fragment.per_register())?)?;
            let bits = word >> (index % fragment.per_register() * ty.bits as usize) & ty.mask();
            Some(FactorElement { bits: bits as u32, place: (lane << 8 | index) as u32 })
        };
        (0..self.shape[2]).map(element).collect()
    }
}

/// Returns the main term of each of a thread's elements, if it is about to run a matrix product.
pub(super) fn main_terms(
    state: &State,
    thread: ThreadIndex,
    statement: &Statement,
) -> Option<Box<[MainTerm]>> {
    let product = Multiplication::of(statement)?;
    let (sums, [a, b, _]) = (product.fragment(Role::Sum)?, product.types);
    let (left, right) = (product.fragment(Role::A)?, product.fragment(Role::B)?);
    let mut rows = rustc_hash::FxHashMap::default();
    let term = |element| {
        let (row, column) = sums.position(thread.lane(), element);
        let row =
            rows.entry(row).or_insert_with(|| product.line(state, thread, (Role::A, &left), row));
        let column = product.line(state, thread, (Role::B, &right), column)?;
        // A NaN counts as larger than any number.
        let size = |(x, y): &(&FactorElement, FactorElement)| {
            (product_term(a, x.bits) * product_term(b, y.bits)).abs()
        };
        let (x, y) =
            row.as_ref()?.iter().zip(column).rev().max_by(|p, q| size(p).total_cmp(&size(q)))?;
        Some(MainTerm([*x, y]))
    };
    (0..sums.elements()).map(term).collect()
}

/// Returns the lane and the register's half that hold one element of a tile of 8 by 8 halves.
fn tile_holder(statement: &Statement, row: u64, column: u64) -> (usize, u64) {
    let (row, column) = if statement.has("trans") { (column, row) } else { (row, column) };
    ((4 * row + column / 2) as usize, column % 2)
}

impl Executed<'_> {
    /// Returns an element of a matrix in registers, by its lane and its index in that lane.
    fn in_fragment(
        &self,
        operand: &Operand,
        (lane, index): (usize, usize),
        ty: Type,
        bits: u64,
    ) -> Option<OperandValue> {
        let (per_register, thread) = ((32 / ty.bits as usize).max(1), self.thread.in_lane(lane));
        let value = self.reading(operand.items().get(index / per_register)?, bits, ty);
        Some(OperandValue { thread, skipped: (index % per_register) as u64 * ty.bytes(), ..value })
    }

    /// Returns what a matrix product has computed an element from: its main term, and the addend.
    /// The element starts `skipped` bytes into the result with this index.
    pub(super) fn multiplied(&self, register: usize, made: &OperandValue) -> Option<Definition> {
        let product = Multiplication::of(self.statement)?;
        let ty = product.types[2];
        let index = register * (32 / ty.bits as usize) + (made.skipped / ty.bytes()) as usize;
        let MainTerm(factors) =
            self.visit.terms.as_ref()?.get(index).filter(|_| made.ty.bits == ty.bits)?;
        let mut operands = Vec::new();
        for (role, FactorElement { bits, place }) in [Role::A, Role::B].into_iter().zip(*factors) {
            let (operand, ty) = (product.operands[role as usize], product.types[role as usize]);
            operands.push(match product.in_memory(role) {
                Some(_) => OperandValue {
                    in_shared: Some(place.into()),
                    ..self.reading(operand, bits.into(), ty)
                },
                None => self.in_fragment(
                    operand,
                    (place as usize >> 8, place as usize & 0xff),
                    ty,
                    bits.into(),
                )?,
            });
        }
        let is_added = product.wgmma.as_ref().map_or(Some(true), |form| {
            Some(self.operand(form.operands[3], Type::PREDICATE)?.bits & 1 == 1)
        });
        if is_added? {
            let whole = self.operand(product.operands[2].items().get(register)?, Type::B32)?;
            let bits = whole.bits >> (8 * made.skipped);
            operands.push(OperandValue { bits, ty, skipped: made.skipped, ..whole });
        }
        Some(Definition::Computed { mnemonic: self.statement.mnemonic.clone(), operands })
    }

    /// Returns the size of the row that this lane of an `stmatrix` names, if it names one.
    pub(super) fn stored_row_bytes(&self) -> Option<u64> {
        (self.thread.lane() < 8 * self.statement.operands.get(1)?.items().len())
            .then_some(TILE_ROW_BYTES)
    }

    /// Returns the register from which an `stmatrix` has filled the wanted bytes of this lane's row.
    pub(super) fn stored_tile(&self, offset: u64, wanted: &Wanted) -> Option<OperandValue> {
        let (row, registers) = (self.thread.lane() as u64, self.statement.operands.get(1)?.items());
        let (lane, half) = tile_holder(self.statement, row % 8, offset / 2);
        let skipped = 2 * half + offset % 2;
        let room = if self.statement.has("trans") { 2 - offset % 2 } else { 4 - skipped };
        let value = self.reading(registers.get(row as usize / 8)?, wanted.bits, wanted.ty);
        (wanted.ty.bytes() <= room).then(|| OperandValue {
            thread: self.thread.in_lane(lane),
            skipped,
            ..value
        })
    }

    /// Returns the tensor map that a copy goes through with its address, and the tile's corner.
    fn tile(
        &self,
        state: &State,
        operand: &Operand,
    ) -> Option<(TensorMap, u64, [i64; MAX_TENSOR_RANK])> {
        let Operand::Address(inner, _) = operand else { return None };
        let ([map, coordinates], mut corner) = (inner.items(), [0; MAX_TENSOR_RANK]) else {
            return None;
        };
        for (at, coordinate) in corner.iter_mut().zip(coordinates.items()) {
            *at = (self.operand(coordinate, Type::B32)?.bits as i32).into();
        }
        let address = self.operand(map, Type::B64)?.bits;
        let bytes = state.read(self.thread, Space::Generic, address, TensorMap::FIELD_BYTES)?.value;
        Some((TensorMap::decode(&bytes.try_into().ok()?), address, corner))
            .filter(|(map, ..)| map.is_tiled())
    }

    /// Returns whether a copy to shared memory, which names this block's, reaches that of `owner`.
    fn reaches(&self, state: &State, named: u64, owner: u64) -> Option<bool> {
        if !self.statement.has("multicast") {
            return Some(named == owner);
        }
        let mask =
            self.statement.operands.iter().nth_back(self.statement.has("cache_hint").into())?;
        Some(
            self.operand(mask, Type::B32)?.bits >> state.launch().geometry().member_of(owner) & 1
                == 1,
        )
    }

    /// Returns where a copy through a tensor map has taken the wanted bytes from, if it wrote them.
    /// `state` is that just before the copy.
    pub(super) fn tensor_copied(&self, state: &State, wanted: &Wanted) -> Option<Definition> {
        let [to, from, ..] = &self.statement.operands[..] else { return None };
        let is_load = self.statement.space() == Space::Shared;
        let (shared, tensor) = if is_load { (to, from) } else { (from, to) };
        let ((map, map_address, corner), tile) =
            (self.tile(state, tensor)?, self.target(shared, Space::Shared)?);
        let (size, start) = (u64::from(map.element_bytes()), tile.address as u32);
        if is_load {
            let offset = map.swizzle.apply(wanted.address as u32, 0).checked_sub(start)?;
            let (row, byte) = (offset / map.pitch(), offset % map.pitch());
            let is_inside = wanted.space == Space::Shared
                && u64::from(row) < map.row_count()
                && byte < map.row_bytes();
            (is_inside && self.reaches(state, tile.block, wanted.block)?).then_some(())?;
            let (row, index) = (map.row(corner, row), byte / size as u32);
            let coordinates = row.element(index);
            let is_filled = !row.inside.contains(&index);
            let tensor = Some(TensorElement { map, map_address, coordinates, is_filled }.into());
            let (address, pointer) =
                (map.address_of(coordinates).wrapping_add(u64::from(byte) % size), tile.pointer);
            let (space, size) = (Space::Global, wanted.ty.bytes());
            return Some(Definition::Loaded {
                pointer,
                space,
                address,
                size,
                stored: None,
                atomic: None,
                tensor,
            });
        }
        let in_row = |index: u32| {
            let row = map.row(corner, index);
            let byte = wanted.address.checked_sub(map.address_of(row.coordinates))?;
            (byte < u64::from(row.inside.end) * size).then_some(row.offset + byte as u32)
        };
        let offset = (0..map.row_count() as u32)
            .find_map(in_row)
            .filter(|_| wanted.space == Space::Global)?;
        Some(self.moved_from_shared(
            tile.pointer,
            map.swizzle.apply(start + offset, 0).into(),
            wanted,
        ))
    }

    fn moved_from_shared(
        &self,
        pointer: OperandValue,
        address: u64,
        wanted: &Wanted,
    ) -> Definition {
        let value =
            OperandValue { bits: wanted.bits, ty: wanted.ty, in_shared: Some(address), ..pointer };
        if self.statement.has("reduce") { Definition::NotFound } else { Definition::Moved(value) }
    }

    /// Returns where a copy of plain bytes has taken the wanted ones from, if it wrote them.
    pub(super) fn copied(&self, state: &State, wanted: &Wanted) -> Option<Definition> {
        let [to, from, size, ..] = &self.statement.operands[..] else { return None };
        let [target_space, source_space] =
            Vec::from_iter(self.statement.mnemonic.spaces()).try_into().ok()?;
        let (target, source) = (self.target(to, target_space)?, self.target(from, source_space)?);
        let offset = wanted.address.checked_sub(target.address)?;
        let is_inside = target.space == wanted.space
            && offset < self.operand(size, Type::B32)?.bits & 0xffff_ffff;
        (is_inside
            && (target.space != Space::Shared
                || self.reaches(state, target.block, wanted.block)?))
        .then_some(())?;
        let (pointer, space, address, size) =
            (source.pointer, source.space, source.address + offset, wanted.ty.bytes());
        if space == Space::Shared {
            return Some(self.moved_from_shared(pointer, address, wanted));
        }
        // Past the bytes that it reads, a copy writes zeros.
        let there = state.read(self.thread, space, address, size as usize).map(|bytes| bytes.value);
        let is_copied =
            there.is_some_and(|bytes| bytes == wanted.bits.to_le_bytes()[..bytes.len()]);
        let load = Definition::Loaded {
            pointer,
            space,
            address,
            size,
            stored: None,
            atomic: None,
            tensor: None,
        };
        Some(if is_copied { load } else { Definition::NotFound })
    }
}

impl Tracer<'_> {
    /// Returns the load that has filled a part of one result of an `ldmatrix`.
    pub(super) fn loaded_tile(
        &self,
        step: Executed<'_>,
        register: usize,
        made: &OperandValue,
    ) -> Option<Definition> {
        let (lane, is_transposed) = (made.thread.lane() as u64, step.statement.has("trans"));
        let (outer, inner) = (lane / 4, 2 * (lane % 4) + made.skipped / 2);
        let (row, column) = if is_transposed { (inner, outer) } else { (outer, inner) };
        (made.skipped % 2 + made.ty.bytes() <= if is_transposed { 2 } else { 4 }).then_some(())?;
        // Another lane has named the row.
        let thread = made.thread.in_lane((8 * register + row as usize) % LANES);
        let (history, done) = self.partner(thread, made);
        let other =
            self.before(&history, thread, done).find(|it| it.visit.address == made.address)?;
        self.load(other, other.statement.operands.get(1)?, 2 * column + made.skipped % 2, made)
    }
}

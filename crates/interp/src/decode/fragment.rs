//! How a matrix is spread over the registers of a warp.

use super::decoder::{Decoded, Decoder, require};
use crate::machine::{Core, Destination, LANES, Source, Value};
use warpdbg_ptx::syntax::{Operand, Type};

/// The part that a matrix plays in `a · b + sum`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    A,
    B,
    Sum,
}

/// One matrix in a warp's registers. Four lanes share each row of a tile of eight rows. For `b`,
/// they share a column.
#[derive(Clone)]
pub(crate) struct Fragment {
    pub ty: Type,
    pub rows: usize,
    pub columns: usize,
    /// For each of a lane's elements, the index in the matrix of each lane's, row by row.
    indices: Vec<[u16; LANES]>,
}

/// Parses a shape such as `m16n8k16`.
pub(crate) fn parse_shape(name: &str) -> Option<[usize; 3]> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

impl Fragment {
    /// Creates the fragment for one role in a product of this shape, if there can be one.
    pub fn new(role: Role, ty: Type, [m, n, k]: [usize; 3]) -> Option<Self> {
        let (rows, columns) = match role {
            Role::A => (m, k),
            Role::B => (k, n),
            Role::Sum => (m, n),
        };
        // How many neighbouring elements one lane holds.
        let run = if role == Role::Sum { 2 } else { (32 / ty.bits as usize).max(1) };
        let (lines, length) = if role == Role::B { (columns, rows) } else { (rows, columns) };
        let (down, across) = (lines / 8, length / (4 * run));
        let index = |element: usize, lane: usize| {
            let tile = element / run;
            let (line, place) = match role {
                Role::B => (tile / across, tile % across),
                _ => (tile % down, tile / down),
            };
            let (line, place) = (line * 8 + lane / 4, (place * 4 + lane % 4) * run + element % run);
            (if role == Role::B { place * columns + line } else { line * columns + place }) as u16
        };
        let fits = ty.bits >= 8 && !ty.is_pair && length % (4 * run) == 0 && lines % 8 == 0;
        let indices =
            (0..rows * columns / LANES).map(|at| std::array::from_fn(|lane| index(at, lane)));
        fits.then(|| Self { ty, rows, columns, indices: indices.collect() })
    }

    pub fn per_register(&self) -> usize {
        (32 / self.ty.bits as usize).max(1)
    }

    /// Returns how many elements each lane holds.
    pub fn elements(&self) -> usize {
        self.indices.len()
    }

    /// Returns the row and column of one of a lane's elements.
    pub fn position(&self, lane: usize, element: usize) -> (usize, usize) {
        let index = usize::from(self.indices[element % self.elements()][lane]);
        (index / self.columns, index % self.columns)
    }

    /// Returns the lane that holds the element at a row and column, and which of its elements it is.
    pub fn holder(&self, row: usize, column: usize) -> Option<(usize, usize)> {
        let index = row * self.columns + column;
        let found = self.indices.as_flattened().iter().position(|at| usize::from(*at) == index)?;
        Some((found % LANES, found / LANES))
    }

    /// Checks the number of registers. `wmma` may have a multiple of it, which repeats the elements.
    pub(super) fn check(&self, registers: usize) -> Decoded<()> {
        let elements = registers * self.per_register();
        require(elements > 0 && elements.is_multiple_of(self.elements()))
    }

    /// Decodes the registers that an operand lists. Their unset bits are the instruction's to follow.
    pub(super) fn sources(&self, d: &mut Decoder<'_>, operand: &Operand) -> Decoded<Vec<Source>> {
        let ty = if self.ty.bits < 32 { Type::B32 } else { self.ty };
        self.check(operand.items().len())?;
        operand.items().iter().map(|item| d.moved_of(item, ty)).collect()
    }

    /// Reads the whole matrix from the warp's registers, row by row.
    pub fn read<T: Element>(&self, core: &Core<'_>, registers: &[Source]) -> Vec<T> {
        let mut matrix = vec![T::default(); self.rows * self.columns];
        for (register, parts) in registers.iter().zip(self.indices.chunks(self.per_register())) {
            let words = T::read(core, register);
            for (part, indices) in (0..).zip(parts) {
                for (index, word) in indices.iter().zip(words) {
                    matrix[usize::from(*index)] =
                        T::cut(word.into() >> (part * self.ty.bits) & self.ty.mask());
                }
            }
        }
        matrix
    }

    pub fn write<T: Element>(&self, core: &mut Core<'_>, registers: &[Destination], matrix: &[T]) {
        for (register, parts) in
            registers.iter().zip(self.indices.chunks(self.per_register()).cycle())
        {
            let mut words = [T::default(); LANES];
            for (part, indices) in (0..).zip(parts) {
                for (index, word) in indices.iter().zip(&mut words) {
                    let bits = matrix[usize::from(*index)].into() & self.ty.mask();
                    *word = T::cut((*word).into() | bits << (part * self.ty.bits));
                }
            }
            T::write(core, register, &words);
        }
    }
}

/// An integer that holds the bits of one element of a matrix.
pub(crate) trait Element: Value + Into<u64> {
    fn cut(bits: u64) -> Self;
}

impl Element for u32 {
    fn cut(bits: u64) -> Self {
        bits as Self
    }
}

impl Element for u64 {
    fn cut(bits: u64) -> Self {
        bits
    }
}

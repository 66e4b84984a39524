//! Matrices that a warp holds in its registers: `mma`, `wmma`, `ldmatrix` and their like.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::tensor_core::{Term, dot};
use crate::machine::{Access, Core, Destination, LANES, Plane, Source, WarpOp, little_endian};
use warpdbg_ptx::syntax::{Class, Format, Opcode, Operand, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    A,
    /// The right factor. It is kept transposed, so that its rows are as long as those of A.
    B,
    Sum,
}

/// How one matrix is spread over a warp. Four lanes share each row of a tile of eight rows.
#[derive(Clone, Copy)]
struct Fragment {
    role: Role,
    ty: Type,
    rows: usize,
    columns: usize,
}

impl Fragment {
    fn new(role: Role, ty: Type, [m, n, k]: [usize; 3]) -> Decoded<Self> {
        let (rows, columns) = match role {
            Role::A => (m, k),
            Role::B => (n, k),
            Role::Sum => (m, n),
        };
        let fragment = Self { role, ty, rows, columns };
        require(ty.bits >= 8 && !ty.is_pair && columns % (4 * fragment.run()) == 0)
            .map(|()| fragment)
    }

    fn per_register(&self) -> usize {
        (32 / self.ty.bits as usize).max(1)
    }

    /// Returns how many neighbouring elements of a row one lane holds.
    fn run(&self) -> usize {
        if self.role == Role::Sum { 2 } else { self.per_register() }
    }

    /// Checks the number of registers. `wmma` may have a multiple of it, which repeats the
    /// elements.
    fn check(&self, registers: usize) -> Decoded<()> {
        let elements = registers * self.per_register() * LANES;
        require(elements > 0 && elements.is_multiple_of(self.rows * self.columns))
    }

    /// Returns the row and column of one of a lane's elements.
    fn position(&self, lane: usize, element: usize) -> (usize, usize) {
        let run = self.run();
        let (tile, down, across) = (element / run, self.rows / 8, self.columns / (4 * run));
        let (row, column) = match self.role {
            Role::B => (tile / across % down, tile % across),
            _ => (tile % down, tile / down % across),
        };
        (row * 8 + lane / 4, (column * 4 + lane % 4) * run + element % run)
    }

    fn elements(&self) -> usize {
        self.rows * self.columns / LANES
    }

    fn element(&self, core: &Core<'_>, registers: &[Source], lane: usize, element: usize) -> u64 {
        let (register, part) = (element / self.per_register(), element % self.per_register());
        core.get(&registers[register], lane) >> (part as u32 * self.ty.bits) & self.ty.mask()
    }

    /// Reads the whole matrix from the warp's registers, row by row.
    fn read(&self, core: &Core<'_>, registers: &[Source]) -> Vec<u64> {
        let mut matrix = vec![0; self.rows * self.columns];
        for (lane, element) in
            (0..LANES).flat_map(|lane| (0..self.elements()).map(move |e| (lane, e)))
        {
            let (row, column) = self.position(lane, element);
            matrix[row * self.columns + column] = self.element(core, registers, lane, element);
        }
        matrix
    }

    fn write(&self, core: &mut Core<'_>, registers: &[Destination], matrix: &[u64]) {
        for (index, register) in registers.iter().enumerate() {
            for lane in 0..LANES {
                let part = |part: usize| {
                    let (row, column) = self.position(lane, index * self.per_register() + part);
                    (matrix[row * self.columns + column] & self.ty.mask())
                        << (part as u32 * self.ty.bits)
                };
                register.set(core.rows, lane, (0..self.per_register()).map(part).sum());
            }
        }
    }
}

fn shape(name: &str) -> Option<[usize; 3]> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let shape = [m.parse().ok()?, n.parse().ok()?, k.parse().ok()?];
    (shape[..2].iter().all(|side| [8, 16, 32].contains(side)) && [4, 8, 16, 32].contains(&shape[2]))
        .then_some(shape)
}

fn registers<'a>(
    d: &mut Decoder<'a>,
    fragment: &Fragment,
    read: fn(&mut Decoder<'a>, &Operand, Type) -> Decoded<Source>,
) -> Decoded<Vec<Source>> {
    let ty = if fragment.ty.bits < 32 { Type::B32 } else { fragment.ty };
    let items = d.operand()?.items();
    fragment.check(items.len())?;
    items.iter().map(|item| read(d, item, ty)).collect()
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
    let (shape, is_wmma) = (d.take(shape).ok_or(Refusal::Form)?, d.opcode == Opcode::Wmma);
    // A fragment of `wmma` is the same whichever way it was loaded.
    let layouts = [d.one_of(&["row", "col"]), d.one_of(&["row", "col"])];
    require(is_wmma || layouts == [Some("row"), Some("col")])?;
    let half = Type { class: Class::Float(Format::Half), bits: 16, is_pair: false };
    let (result, (a, b)) =
        (d.ty()?, if d.types().len() == 1 { (half, half) } else { (d.ty()?, d.ty()?) });
    let fragment = |role, ty| Fragment::new(role, ty, shape);
    let inputs = [fragment(Role::A, a)?, fragment(Role::B, b)?, fragment(Role::Sum, d.ty()?)?];
    let (output, results) = (fragment(Role::Sum, result)?, d.destinations()?);
    output.check(results.len())?;
    let mut read = |index: usize| registers(d, &inputs[index], Decoder::source_of);
    let sources = [read(0)?, read(1)?, read(2)?];
    let ([_, n, k], saturates) = (shape, a.format().is_none() && d.flag("satfinite"));
    let formats = [a, b, inputs[2].ty, result].map(Type::format);
    match formats {
        [Some(Format::Double), ..] => require(formats == [formats[0]; 4])?,
        [Some(Format::Half | Format::Bfloat | Format::Tf32), _, Some(_), Some(_)] => {
            require(a == b)?
        }
        _ => require(formats == [None; 4] && a.bits == 8 && b.bits == 8)?,
    }
    // The number of products that the hardware adds in one step.
    let batch = if is_wmma && a.format() == Some(Format::Tf32) { 4 } else { k };
    Ok(Box::new(move |core| {
        let [left, right, mut sums] =
            [0, 1, 2].map(|index| inputs[index].read(core, &sources[index]));
        let terms = |all: &[u64]| {
            Vec::from_iter(all.iter().filter_map(|&it| Some(Term::new(formats[0]?, it))))
        };
        let (left_terms, right_terms) = (terms(&left), terms(&right));
        for (index, sum) in sums.iter_mut().enumerate() {
            let (row, column) =
                (index / n * k..index / n * k + k, index % n * k..index % n * k + k);
            let pairs = left[row.clone()].iter().zip(&right[column.clone()]);
            *sum = match formats {
                [Some(Format::Double), ..] => pairs.fold(*sum, |sum, (&x, &y)| {
                    f64::from_bits(x).mul_add(f64::from_bits(y), f64::from_bits(sum)).to_bits()
                }),
                [_, _, Some(from), Some(to)] => {
                    let batches =
                        left_terms[row].chunks(batch).zip(right_terms[column].chunks(batch));
                    let add = |(from, sum), (x, y)| (to, dot(x, y, Term::new(from, sum), to));
                    batches.fold((from, *sum), add).1
                }
                _ => match pairs.map(|(&x, &y)| a.integer(x) * b.integer(y)).sum::<i128>()
                    + result.integer(*sum)
                {
                    total if saturates => result.saturate(total),
                    total => total as u64,
                },
            };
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
    let by_rows = (d.choice(&["row", "col"])? == "row") != (role == Role::B);
    let (space, fragment) =
        (d.space(), Fragment::new(role, d.ty()?, d.take(shape).ok_or(Refusal::Form)?)?);
    let results = if is_load { d.destinations()? } else { Vec::new() };
    let address = d.address(space)?;
    let sources = if is_load {
        fragment.check(results.len()).map(|()| Vec::new())?
    } else {
        registers(d, &fragment, Decoder::moved_of)?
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
            (places.collect::<Result<Vec<_>, _>>()?, vec![0; fragment.rows * fragment.columns]);
        for (element, places) in places.iter().enumerate() {
            for (lane, &place) in places.iter().enumerate() {
                if is_load {
                    let (row, column) = fragment.position(lane, element);
                    let mut bytes = [0; 8];
                    core.read(place, lane, plane, &mut bytes[..size as usize]);
                    matrix[row * fragment.columns + column] = u64::from_le_bytes(bytes);
                } else {
                    let bits = fragment.element(core, &sources, lane, element);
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
    let tile = Fragment::new(Role::A, ty, [8, 8, 8])?;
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

//! Registers, as rows of 32 lanes that vectorise.

use super::{Core, LANES};

/// 32 bits of one register, in each lane. The bits above a narrower register are arbitrary.
pub(crate) type Row = [u32; LANES];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Word {
    Row(u32),
    Constant(u32),
}

/// The two halves of an operand that an instruction reads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source {
    pub low: Word,
    pub high: Word,
}

impl Source {
    pub const fn constant(bits: u64) -> Self {
        Self { low: Word::Constant(bits as u32), high: Word::Constant((bits >> 32) as u32) }
    }

    /// Returns the operand's value in one lane.
    pub fn get(&self, rows: &[Row], lane: usize) -> u64 {
        let word = |word| match word {
            Word::Row(row) => rows[row as usize][lane],
            Word::Constant(bits) => bits,
        };
        u64::from(word(self.high)) << 32 | u64::from(word(self.low))
    }
}

/// The rows of a register. Only a 64-bit register has a high row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Destination {
    pub low: u32,
    pub high: Option<u32>,
}

impl Destination {
    /// Sets the register in one lane.
    pub fn set(&self, rows: &mut [Row], lane: usize, bits: u64) {
        rows[self.low as usize][lane] = bits as u32;
        if let Some(high) = self.high {
            rows[high as usize][lane] = (bits >> 32) as u32;
        }
    }

    pub fn source(&self) -> Source {
        Source { low: Word::Row(self.low), high: self.high.map_or(Word::Constant(0), Word::Row) }
    }
}

/// Runs `work` with the widest instructions that this processor has. It must be inlined whole.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

impl Core<'_> {
    #[inline(always)]
    pub fn word(&self, word: Word) -> Row {
        match word {
            Word::Row(row) => self.rows[row as usize],
            Word::Constant(bits) => [bits; LANES],
        }
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: u32, values: &Row) {
        let (row, mask) = (&mut self.rows[row as usize], self.mask);
        if mask == self.alive {
            *row = *values;
        } else {
            for lane in 0..LANES {
                let chosen = 0_u32.wrapping_sub(mask >> lane & 1);
                row[lane] = values[lane] & chosen | row[lane] & !chosen;
            }
        }
    }

    /// Returns the lanes in which a row has any of these bits.
    pub fn lanes_with(&self, row: u32, bits: u32) -> u32 {
        let row = &self.rows[row as usize];
        vectorised(
            #[inline(always)]
            || (0..LANES).fold(0, |found, lane| found | u32::from(row[lane] & bits != 0) << lane),
        )
    }

    pub fn get(&self, source: &Source, lane: usize) -> u64 {
        source.get(self.rows, lane)
    }
}

/// An integer type that operations compute in, which can be read from and written to rows.
pub(crate) trait Value: Copy + Default + 'static {
    fn read(core: &Core<'_>, source: &Source) -> [Self; LANES];
    fn write(core: &mut Core<'_>, destination: &Destination, values: &[Self; LANES]);
}

impl Value for u32 {
    #[inline(always)]
    fn read(core: &Core<'_>, source: &Source) -> Row {
        core.word(source.low)
    }

    #[inline(always)]
    fn write(core: &mut Core<'_>, destination: &Destination, values: &Row) {
        core.set_row(destination.low, values);
        if let Some(high) = destination.high {
            core.set_row(high, &[0; LANES]);
        }
    }
}

impl Value for u64 {
    #[inline(always)]
    fn read(core: &Core<'_>, source: &Source) -> [u64; LANES] {
        let (low, high, mut values) = (core.word(source.low), core.word(source.high), [0; LANES]);
        for lane in 0..LANES {
            values[lane] = u64::from(high[lane]) << 32 | u64::from(low[lane]);
        }
        values
    }

    #[inline(always)]
    fn write(core: &mut Core<'_>, destination: &Destination, values: &[u64; LANES]) {
        let (mut low, mut high) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            (low[lane], high[lane]) = (values[lane] as u32, (values[lane] >> 32) as u32);
        }
        core.set_row(destination.low, &low);
        if let Some(row) = destination.high {
            core.set_row(row, &high);
        }
    }
}

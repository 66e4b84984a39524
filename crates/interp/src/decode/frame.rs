//! Where a call keeps its registers and its stack variables.

use crate::machine::Destination;
use std::collections::BTreeMap;
use std::ops::Range;
use warpdbg_ptx::Fusions;
use warpdbg_ptx::syntax::{Body, RegisterId, Space};

/// The number of rows for the special registers and addresses that one instruction reads.
const TEMPORARIES: u32 = 4;

/// The layout of one function's register rows and stack variables.
pub(crate) struct Frame {
    /// The rows per register word: 2 if each is followed by a row of unset bits, and else 1.
    pub stride: u32,
    pub rows: u32,
    registers: Vec<Destination>,
    /// Where each product that is fused into a sum leaves its factors, by the index of its statement.
    pub factors: BTreeMap<usize, [Destination; 2]>,
    pub fusions: Fusions,
    /// The rows that probes write.
    slots: Range<u32>,
    /// The bytes of each stack variable, counted from the start of the frame.
    pub variables: Vec<Option<Range<u32>>>,
    pub depot: Range<u32>,
    pub bytes: u32,
    pub alignment: u32,
}

impl Frame {
    pub(super) fn new(
        body: &Body,
        fusions: Fusions,
        is_kernel: bool,
        is_tracking: bool,
        slots: u32,
    ) -> Self {
        let stride = 1 + u32::from(is_tracking);
        let mut rows = (2 + TEMPORARIES) * stride;
        let mut next = || {
            rows += stride;
            rows - stride
        };
        let registers = body.registers.iter().map(|register| Destination {
            low: next(),
            high: (register.ty.width() > 32).then(&mut next),
        });
        let registers = registers.collect();
        let mut factors = BTreeMap::new();
        for fusion in fusions.values() {
            let is_wide = body.statements[fusion.product].element_size() == Some(8);
            let factor = |_| Destination { low: next(), high: is_wide.then(&mut next) };
            factors.entry(fusion.product).or_insert_with(|| std::array::from_fn(factor));
        }
        let (mut bytes, mut alignment) = (0_u64, 16);
        let variables = body.variables.iter().enumerate().map(|(index, variable)| {
            let is_argument = is_kernel && index < body.parameters().len();
            (matches!(variable.space, Space::Local | Space::Parameter) && !is_argument).then(|| {
                alignment = alignment.max(variable.alignment as u32);
                // A frame this large overflows the stack before it is used.
                let mut start = bytes.next_multiple_of(variable.alignment);
                // A GPU's stack grows down from a multiple of 16. More alignment would hide faults.
                if is_kernel && Some(index) == body.depot_index() && variable.alignment <= 8 {
                    start = start.next_multiple_of(16) + variable.size.next_multiple_of(8) % 16;
                }
                let start = start.min(1 << 30);
                bytes = (start + variable.size).min(1 << 30);
                start as u32..bytes as u32
            })
        });
        let (variables, slots) = (Vec::from_iter(variables), rows..rows + 3 * slots * stride);
        let depot =
            body.depot_index().and_then(|index| variables[index].clone()).unwrap_or_default();
        let (rows, bytes) = (slots.end, bytes as u32);
        Self {
            stride,
            rows,
            registers,
            factors,
            fusions,
            slots,
            variables,
            depot,
            bytes,
            alignment,
        }
    }

    pub fn register(&self, register: RegisterId) -> Destination {
        self.registers[register.0]
    }

    /// Returns the rows of a register, or `None` if this function has no such register.
    pub fn find(&self, register: RegisterId) -> Option<Destination> {
        self.registers.get(register.0).copied()
    }

    /// Returns the row that receives results written to `_`.
    pub fn sink(&self) -> Destination {
        Destination { low: 0, high: None }
    }

    pub(super) fn carry(&self) -> Destination {
        Destination { low: self.stride, high: None }
    }

    pub(super) fn temporary(&self, number: u32) -> Option<Destination> {
        (number < TEMPORARIES)
            .then_some(Destination { low: (2 + number) * self.stride, high: None })
    }

    /// Returns the temporaries as two 64-bit values, for a float instruction, which needs no
    /// others.
    pub(super) fn scratch(&self) -> [Destination; 2] {
        let row = |number: u32| (2 + number) * self.stride;
        [0, 2].map(|number| Destination { low: row(number), high: Some(row(number + 1)) })
    }

    /// Returns the rows of the tag and the value in a probe's slot.
    pub fn slot(&self, slot: u32) -> Option<(u32, Destination)> {
        let tag = self.slots.start.checked_add(slot.checked_mul(3 * self.stride)?)?;
        let value = Destination { low: tag + self.stride, high: Some(tag + 2 * self.stride) };
        self.slots.contains(&tag).then_some((tag, value))
    }

    pub fn tags(&self) -> impl Iterator<Item = u32> {
        self.slots.clone().step_by(3 * self.stride as usize)
    }
}

impl Destination {
    /// Returns the rows that hold this register's unset bits.
    pub fn unset(self) -> Self {
        Self { low: self.low + 1, high: self.high.map(|row| row + 1) }
    }
}

//! Tests the computed floats that a statement stores, for NaNs and infinities.

use super::writer::{Condition, Width, Writer};
use crate::results::{Check, Member, Place, Suspicion};
use warpdbg_cuda::Usage;
use warpdbg_ptx::syntax::{Family, Format, Opcode, Operand, Statement};

/// Returns a format's width, the least magnitude that is not finite, and the least NaN.
fn limits(format: Format) -> (u32, [u64; 2]) {
    match format {
        Format::Double => (64, [0x7ff << 52, (0x7ff << 52) + 1]),
        Format::Single | Format::Tf32 => (32, [0x7f80_0000, 0x7f80_0001]),
        Format::Bfloat => (16, [0x7f80, 0x7f81]),
        Format::Half => (16, [0x7c00, 0x7c01]),
        Format::E5m2 => (8, [0x7c, 0x7d]),
        Format::E4m3 => (8, [0x7f, 0x7f]),
    }
}

impl Writer<'_> {
    /// Returns bits that have a sign set for each float in `value` whose magnitude is at least `least`.
    fn flag_magnitudes(
        &mut self,
        value: &str,
        width: Width,
        float_bits: u32,
        least: u64,
    ) -> (String, u64) {
        let bits = if width == Width::Wide { 64 } else { 32 };
        let repeated = |part: u64| {
            (0..bits / float_bits).fold(0, |all, index| all | part << (index * float_bits))
        };
        let sign = 1 << (float_bits - 1);
        let magnitudes = self.compute(
            width,
            &format!("and.b{bits}"),
            &[&value, &format!("{:#x}", repeated(sign - 1))],
        );
        (
            self.compute(
                width,
                &format!("add.u{bits}"),
                &[&magnitudes, &format!("{:#x}", repeated(sign - least))],
            ),
            repeated(sign),
        )
    }

    pub fn test_stored_floats(&mut self, index: usize, statement: &Statement, runs: &Condition) {
        let stores = matches!(statement.opcode().family(), Family::Store | Family::Atomic)
            || statement.opcode() == Opcode::Stmatrix
            || (statement.opcode() == Opcode::Wmma && statement.has("store"));
        let values = statement
            .sources()
            .iter()
            .filter(|it| stores && !it.is_address())
            .flat_map(Operand::items);
        let mut found: [Option<String>; 2] = [None, None];
        for (value, register) in values.filter_map(|it| Some((it, it.register()?))) {
            let (format, held) = (
                self.function.computed_floats[register.0],
                self.body.registers[register.0].ty.width(),
            );
            let Some((float_bits, least)) =
                format.map(limits).filter(|(bits, _)| (*bits..=64).contains(&held))
            else {
                continue;
            };
            let (width, bits) = if held == 64 { (Width::Wide, 64) } else { (Width::Word, 32) };
            let value = self.value(value, width);
            for (found, least) in found.iter_mut().zip(least) {
                let (flags, signs) = self.flag_magnitudes(&value, width, float_bits, least);
                let flags =
                    self.compute(width, &format!("and.b{bits}"), &[&flags, &format!("{signs:#x}")]);
                *found = Some(match found.take() {
                    Some(earlier) => self.compute(
                        Width::Predicate,
                        &format!("setp.ne.or.u{bits}"),
                        &[&flags, &0, &earlier],
                    ),
                    None => self.test(&format!("ne.u{bits}"), &flags, &0, &None),
                });
            }
        }
        let member = Member {
            statement: self.statement_address(index),
            offset: 0,
            size: 0,
            alignment: 1,
            usage: Usage::WRITE,
        };
        let check = Check { place: Place::Table, members: vec![member] };
        for (suspicion, found) in [Suspicion::Infinity, Suspicion::Nan].into_iter().zip(found) {
            let Some(failed) = found.map(|found| self.both(&found, runs)) else { continue };
            self.defer(suspicion, &check, &failed, None);
        }
    }
}

//! Floating-point arithmetic.

use super::decoder::{Decoded, Decoder, Refusal, require};
use super::lanewise::{each, elements, map};
use crate::machine::{Destination, Source, WarpOp};
use warpdbg_ptx::syntax::{Format, Opcode, Type};
use warpdbg_ptx::{Arithmetic, Round};

const NEAREST: Round = Round::NearestTiesToEven;

/// The parts that all float instructions have.
#[derive(Clone, Copy)]
struct Form {
    ty: Type,
    format: Format,
    to: Destination,
    flushes: bool,
}

impl Form {
    /// Builds an operation that flushes operands and result, and handles both halves of a pair.
    fn each<const N: usize>(
        self,
        sources: [Source; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> WarpOp {
        let flush = move |bits| self.format.flushed(bits, self.flushes);
        let flushed = move |all: [u64; N]| flush(function(all.map(flush)));
        each(self.to, sources, elements(self.ty, flushed))
    }

    /// Builds an `f32` operation that rounds to nearest, in the host's own arithmetic.
    fn single<const N: usize>(
        self,
        sources: [Source; N],
        function: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
    ) -> WarpOp {
        let bits = |result: f32| if result.is_nan() { 0x7fff_ffff } else { result.to_bits() };
        if !self.flushes {
            return map(self.to, sources, move |all: [u32; N]| {
                bits(function(all.map(f32::from_bits)))
            });
        }
        let flush = |bits: u32| if bits & 0x7f80_0000 == 0 { bits & 1 << 31 } else { bits };
        map(self.to, sources, move |all: [u32; N]| {
            flush(bits(function(all.map(|a| f32::from_bits(flush(a))))))
        })
    }

    /// Builds an `f32` product or quotient, which can round up to the least normal number.
    fn scaling(
        self,
        sources: [Source; 3],
        what: impl Fn() -> Arithmetic + Copy + Send + Sync + 'static,
        function: impl Fn([f32; 3]) -> f32 + Send + Sync + 'static,
    ) -> WarpOp {
        if !self.flushes {
            return self.single(sources, function);
        }
        let least = f64::from(f32::MIN_POSITIVE) * (1.0 - 2_f64.powi(-25));
        self.single(sources, move |all| match function(all) {
            result if what().wide(all.map(f64::from)).abs() < least => 0_f32.copysign(result),
            result => result,
        })
    }

    /// Builds an `f64` operation. `what` is a closure so that each operation is specialised.
    fn double(
        self,
        sources: [Source; 3],
        what: impl Fn() -> Arithmetic + Send + Sync + 'static,
    ) -> WarpOp {
        map(self.to, sources, move |all: [u64; 3]| match what().wide(all.map(f64::from_bits)) {
            result if result.is_nan() => Format::Double.nan_from(what().by_priority(all)),
            result => result.to_bits(),
        })
    }
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Decoded<WarpOp> {
    use Opcode::{Add, Div, Fma, Mad, Mul, Rcp, Sub};
    let (opcode, ty) = (d.opcode, d.ty()?);
    let is_arithmetic = |format: &Format| {
        matches!(format, Format::Half | Format::Bfloat | Format::Single | Format::Double)
    };
    let format = ty.format().filter(is_arithmetic).ok_or(Refusal::Form)?;
    let form = Form { ty, format, to: d.destination()?, flushes: d.flag("ftz") };
    let (sign, is_single) = (format.sign(), ty.width() == 32 && format == Format::Single);
    Ok(match opcode {
        _ if d.flag("approx") || d.flag("full") => approximate(d, form)?,
        Add | Sub | Fma if is_single && !d.types().is_empty() => mixed(d, form)?,
        Add | Sub | Mul | Div | Rcp | Fma | Mad => arithmetic(d, form)?,
        Opcode::Sqrt => match (d.rounding("").ok_or(Refusal::Form)?, format) {
            (NEAREST, Format::Single) => form.single(d.sources(ty)?, |[a]| a.sqrt()),
            (round, _) => form.each(d.sources(ty)?, move |[a]| format.square_root(a, round)),
        },
        Opcode::Abs if is_single => form.single(d.sources(ty)?, |[a]| a.abs()),
        Opcode::Neg if is_single => form.single(d.sources(ty)?, |[a]| -a),
        Opcode::Abs | Opcode::Neg => {
            let is_abs = opcode == Opcode::Abs;
            form.each(d.sources(ty)?, move |[a]| match format.value(a).is_nan() {
                true => format.nan_from([a]),
                false if is_abs => a & !sign,
                false => a ^ sign,
            })
        }
        Opcode::Copysign => each(form.to, d.sources(ty)?, move |[a, b]| a & sign | b & !sign),
        Opcode::Min | Opcode::Max => extreme(d, form)?,
        Opcode::Testp => {
            let classes = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
            let class = d.choice(&classes)?;
            each(form.to, d.sources(ty)?, move |[a]| {
                let value = format.value(a);
                u64::from(match class {
                    "finite" => value.is_finite(),
                    "infinite" => value.is_infinite(),
                    "number" => !value.is_nan(),
                    "notanumber" => value.is_nan(),
                    "normal" => value.is_finite() && !format.is_subnormal(a),
                    _ => format.is_subnormal(a),
                })
            })
        }
        _ => return Err(Refusal::Form),
    })
}

/// Carries out the statement's part in a fused multiply-add. A product saves its factors, and a sum
/// becomes a multiply-add of those. Returns the operation that is left to do, and its operands.
fn fuse(
    d: &mut Decoder<'_>,
    Form { ty, format, .. }: Form,
    what: Arithmetic,
    sources: [Source; 3],
) -> (Arithmetic, [Source; 3]) {
    let frame = d.frame;
    for (saved, factor) in frame.factors.get(&d.index).into_iter().flatten().zip(sources) {
        d.run_first(map(*saved, [factor], |[bits]: [u64; 1]| bits));
    }
    let Some(fusion) = frame.fusions.get(&d.index) else { return (what, sources) };
    let [first, second] = frame.factors[&fusion.product].map(|saved| saved.source());
    let is_subtracted = |operand| what == Arithmetic::Subtract && operand == 1;
    let mut signed = |source: Source, is_negated: bool, scratch: Destination| {
        if !is_negated {
            return source;
        }
        let signs = elements(ty, move |[]| format.sign())([]);
        d.run_first(map(scratch, [source], move |[bits]: [u64; 1]| bits ^ signs));
        scratch.source()
    };
    let ([for_factor, for_term], other) = (frame.scratch(), 1 - fusion.operand);
    let first = signed(first, fusion.is_negated != is_subtracted(fusion.operand), for_factor);
    (Arithmetic::Fused, [first, second, signed(sources[other], is_subtracted(other), for_term)])
}

fn arithmetic(d: &mut Decoder<'_>, form: Form) -> Decoded<WarpOp> {
    use Arithmetic::{Add, Divide, Fused, Multiply, Subtract};
    let (opcode, Form { ty, format, .. }) = (d.opcode, form);
    let what = match opcode {
        Opcode::Add => Add,
        Opcode::Sub => Subtract,
        Opcode::Mul => Multiply,
        Opcode::Div | Opcode::Rcp => Divide,
        _ => Fused,
    };
    let (round, saturates, rectifies) =
        (d.rounding("").unwrap_or(NEAREST), d.flag("sat"), d.flag("relu"));
    let a =
        if opcode == Opcode::Rcp { Source::constant(format.nearest(1.0)) } else { d.source(ty)? };
    let (b, c) = (d.source(ty)?, if what == Fused { d.source(ty)? } else { Source::constant(0) });
    let (what, [a, b, c]) = fuse(d, form, what, [a, b, c]);
    let is_plain = round == NEAREST && !saturates && !rectifies && !ty.is_pair;
    Ok(match (is_plain, format, what) {
        (true, Format::Single, Add) => form.single([a, b], |[a, b]| a + b),
        (true, Format::Single, Subtract) => form.single([a, b], |[a, b]| a - b),
        (true, Format::Single, Multiply) => form.scaling([a, b, c], || Multiply, |[a, b, _]| a * b),
        (true, Format::Single, Divide) => form.scaling([a, b, c], || Divide, |[a, b, _]| a / b),
        (true, Format::Single, Fused) => {
            form.scaling([a, b, c], || Fused, |[a, b, c]| a.mul_add(b, c))
        }
        (true, Format::Double, Add) => form.double([a, b, c], || Add),
        (true, Format::Double, Subtract) => form.double([a, b, c], || Subtract),
        (true, Format::Double, Multiply) => form.double([a, b, c], || Multiply),
        (true, Format::Double, Divide) => form.double([a, b, c], || Divide),
        (true, Format::Double, Fused) => form.double([a, b, c], || Fused),
        _ => form.each([a, b, c], move |operands| {
            let mut result = format.compute(what, operands, round);
            if form.flushes {
                let exact = what.wide(operands.map(|bits| format.value(bits)));
                result = format.flushed_result(result, exact, round);
            }
            match result {
                result if saturates => format.within_unit(result),
                result if rectifies => format.rectified(result),
                result => result,
            }
        }),
    })
}

/// Decodes the sums of sm_100 whose last operand is an `f32`, and whose others have 16 bits.
fn mixed(d: &mut Decoder<'_>, Form { ty, format, to, .. }: Form) -> Decoded<WarpOp> {
    let narrow = d.ty()?;
    let half =
        narrow.format().filter(|_| narrow.width() == 16 && !narrow.is_pair).ok_or(Refusal::Form)?;
    let (round, saturates) = (d.rounding("").unwrap_or(NEAREST), d.flag("sat"));
    let (a, is_product) = (d.source(narrow)?, d.opcode == Opcode::Fma);
    let b = if is_product { d.source(narrow)? } else { Source::constant(half.nearest(1.0)) };
    let sign = if d.opcode == Opcode::Sub { format.sign() } else { 0 };
    Ok(each(to, [a, b, d.source(ty)?], move |[a, b, c]| {
        let [a, b] = [a, b].map(|bits| format.nearest(half.value(bits & narrow.mask())));
        let result = format.compute(Arithmetic::Fused, [a, b, c & ty.mask() ^ sign], round);
        if saturates { format.within_unit(result) } else { result }
    }))
}

/// Decodes an `.approx` form as the true value, rounded. A GPU's is within the manual's bound.
fn approximate(d: &mut Decoder<'_>, form: Form) -> Decoded<WarpOp> {
    let Form { ty, format, .. } = form;
    let function: fn(f64) -> f64 = match d.opcode {
        Opcode::Div => {
            require(format == Format::Single && !ty.is_pair)?;
            let is_full = d.statement.has("full");
            // The GPU multiplies by a reciprocal, which is flushed to zero for a huge divisor.
            return Ok(form.single(d.sources(ty)?, move |[a, b]| {
                if !is_full && b.abs() > 2_f32.powi(126) { a * 0_f32.copysign(b) } else { a / b }
            }));
        }
        Opcode::Rcp => f64::recip,
        Opcode::Sqrt => f64::sqrt,
        Opcode::Rsqrt => |a| a.sqrt().recip(),
        Opcode::Sin => libm::sin,
        Opcode::Cos => libm::cos,
        Opcode::Lg2 => libm::log2,
        Opcode::Ex2 => libm::exp2,
        Opcode::Tanh => libm::tanh,
        _ => return Err(Refusal::Form),
    };
    // The quick forms for doubles read and write only the upper word.
    let kept = if format == Format::Double && form.flushes { u64::MAX << 32 } else { u64::MAX };
    Ok(form.each(d.sources(ty)?, move |[a]| match function(format.value(a & kept)) {
        result if result.is_nan() => format.nan(),
        result => format.nearest(result) & kept,
    }))
}

fn extreme(d: &mut Decoder<'_>, form: Form) -> Decoded<WarpOp> {
    let (Form { ty, format, .. }, is_min) = (form, d.opcode == Opcode::Min);
    let (keeps_nan, by_magnitude) = (d.flag("NaN"), d.flag("xorsign"));
    if d.left() == 3 {
        require(format == Format::Single && !ty.is_pair && !by_magnitude)?;
        let sign = if d.flag("abs") { format.sign() } else { 0 };
        let extreme =
            move |a: u64, b: u64| format.extreme([a & !sign, b & !sign], is_min, keeps_nan);
        return Ok(form.each(d.sources(ty)?, move |[a, b, c]| extreme(extreme(a, b), c)));
    }
    require(by_magnitude == d.flag("abs"))?;
    if format == Format::Single && !(keeps_nan || by_magnitude || ty.is_pair) {
        return Ok(form.single(d.sources(ty)?, move |[a, b]| {
            if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_lt() == is_min) { a } else { b }
        }));
    }
    Ok(form.each(d.sources(ty)?, move |[a, b]| {
        let sign = if by_magnitude { format.sign() } else { 0 };
        match format.extreme([a & !sign, b & !sign], is_min, keeps_nan) {
            chosen if format.value(chosen).is_nan() => chosen,
            chosen => chosen | (a ^ b) & sign,
        }
    }))
}

//! Turns the texels of a lookup into its results. NVIDIA does not publish this arithmetic, so it has
//! been fitted to what an H200 returns.

use super::sampling::ONE;
use super::{ChannelKind, Lookup, MAX_TAPS, Tap, Texture};
use warpdbg_ptx::Round;
use warpdbg_ptx::syntax::Format;

/// The bytes of each texel of a lookup.
type Texels = [[u8; 16]; MAX_TAPS];

/// The taps whose texels a gather returns, in the order of its results.
const GATHER_ORDER: [usize; 4] = [2, 3, 1, 0];
/// How many bits a filter keeps below the last bit of its largest texel.
const GUARD_BITS: i32 = 4;

/// Returns the bits of the `f32` that equals a half. A NaN keeps its sign and its payload.
fn widen_half(bits: u32) -> u32 {
    match Format::Half.value(bits.into()) {
        value if value.is_nan() => bits >> 15 << 31 | 0x7f80_0000 | (bits & 0x3ff) << 13,
        value => (value as f32).to_bits(),
    }
}

/// Returns the weighted mean of floats as the bits of an `f32`. A tap that plays no part is `None`.
///
/// The four texels of each slice are cut to a common exponent and summed exactly. The two slices are
/// aligned and added, and that is rounded to the texels' own precision, with ties away from zero.
fn mix_floats(terms: [Option<(u32, f64)>; MAX_TAPS], format: Format) -> u32 {
    let (precision, least_exponent, nan) = match format {
        Format::Half => (11, -13, widen_half(0x7fff)),
        _ => (24, -125, 0x7fff_ffff),
    };
    let values = || terms.iter().flatten().map(|(_, value)| *value);
    match values().sum::<f64>() {
        sum if sum.is_nan() => return nan,
        sum if sum.is_infinite() => return (sum as f32).to_bits(),
        _ => {}
    }
    let exponent = |value: f64| match value == 0.0 {
        true => least_exponent,
        false => libm::frexp(value).1.max(least_exponent),
    };
    let last_bit = |value: f64| libm::ldexp(1.0, exponent(value) - precision);
    let slices = [&terms[..4], &terms[4..]].map(|slice| {
        let weighted = || slice.iter().flatten().filter(|(weight, _)| *weight > 0);
        let largest = weighted().fold(0.0, |largest, (_, value)| value.abs().max(largest));
        let unit = libm::ldexp(last_bit(largest), -GUARD_BITS);
        let products =
            weighted().map(|(weight, value)| f64::from(*weight) * (value / unit).trunc());
        (products.sum::<f64>() * unit, exponent(largest))
    });
    // The slices are aligned in steps of four bits.
    let common_exponent = ((slices[0].1.max(slices[1].1) + 1) & !3) - 2;
    let unit = libm::ldexp(1.0, common_exponent - precision - GUARD_BITS);
    let mean =
        slices.iter().map(|(sum, _)| (sum / unit).floor()).sum::<f64>() * unit / f64::from(ONE);
    let rounded = ((mean / last_bit(mean)).round() * last_bit(mean)) as f32;
    match mean == 0.0 {
        true => u32::from(values().all(f64::is_sign_negative)) << 31,
        false => Format::Single.flushed(rounded.to_bits().into(), true) as u32,
    }
}

impl Texture {
    /// Returns the number in an integer channel.
    fn integer(&self, bits: u32) -> i64 {
        let unused = 32 - self.image.format.channel_bits();
        match self.image.format.kind() {
            ChannelKind::Signed => ((bits << unused) as i32 >> unused).into(),
            _ => bits.into(),
        }
    }

    /// Returns the integer that stands for 1.0 in a normalised channel of this width.
    fn unit(&self, width: u32) -> f32 {
        (u32::MAX >> (32 - width) >> u32::from(self.image.format.kind() == ChannelKind::Signed))
            as f32
    }

    /// Returns the 32 bits that a kernel gets for one channel of one texel, without a filter.
    fn convert(&self, bits: u32) -> u32 {
        match (self.image.format.kind(), self.image.format.channel_bits()) {
            (ChannelKind::Float, 16) => widen_half(bits),
            (ChannelKind::Float, _) => bits,
            (_, width) if self.sampler.normalizes_integers => {
                (self.integer(bits) as f32 / self.unit(width)).max(-1.0).to_bits()
            }
            _ => self.integer(bits) as u32,
        }
    }

    /// Returns one channel of the border's colour, in the format of the texels.
    fn border(&self, channel: usize) -> u32 {
        let (format, bits) = (self.image.format, self.sampler.border[channel]);
        let (width, colour) = (format.channel_bits(), f64::from(f32::from_bits(bits)));
        let stored = match format.kind() {
            _ if channel >= format.channels() => 0,
            ChannelKind::Float if width == 16 => {
                Format::Half.round(colour, Round::TowardZero) as u32
            }
            kind if self.sampler.normalizes_integers => {
                let least = if kind == ChannelKind::Signed { -1.0 } else { 0.0 };
                let unit = f64::from(self.unit(width));
                let steps = libm::ldexp(unit + 1.0, GUARD_BITS);
                let cut = (colour.clamp(least, 1.0).abs() * steps).trunc() / steps;
                // A tie is rounded toward zero.
                (cut * unit - 0.5).ceil().copysign(colour) as i32 as u32
            }
            _ => bits,
        };
        stored & u32::MAX >> (32 - width)
    }

    /// Returns the weighted mean of one channel. Integers are mixed with 16 bits of precision.
    fn mix(&self, taps: &[Tap; MAX_TAPS], bits: [u32; MAX_TAPS]) -> u32 {
        let (kind, width) = (self.image.format.kind(), self.image.format.channel_bits());
        if kind == ChannelKind::Float {
            let format = if width == 16 { Format::Half } else { Format::Single };
            let value = |tap: usize| format.value(format.flushed(bits[tap].into(), width == 32));
            return mix_floats(
                std::array::from_fn(|tap| Some((taps[tap].weight?, value(tap)))),
                format,
            );
        }
        let terms = taps.iter().zip(bits);
        let sum: i64 =
            terms.map(|(tap, bits)| i64::from(tap.weight.unwrap_or(0)) * self.integer(bits)).sum();
        let mean = match (kind, width) {
            (ChannelKind::Signed, 8) => sum + ((257 * (sum >> 4) + 1024) >> 11),
            (_, 8) => (257 * sum + 128) >> 8,
            _ => (sum + 128) >> 8,
        };
        (mean as f32 / self.unit(16)).max(-1.0).to_bits()
    }

    /// Returns the results of a lookup that has read these texels.
    pub(crate) fn result(
        &self,
        lookup: Lookup,
        taps: &[Tap; MAX_TAPS],
        texels: &Texels,
    ) -> [u32; 4] {
        let bits = |tap: usize, channel: usize| match taps[tap] {
            Tap { address: None, weight: Some(_) } if lookup != Lookup::Fetch => {
                self.border(channel)
            }
            _ => self.image.format.split(texels[tap])[channel],
        };
        std::array::from_fn(|index| match lookup {
            Lookup::Gather(channel) => self.convert(bits(GATHER_ORDER[index], channel)),
            _ if index >= self.image.format.channels() => 0,
            Lookup::Sample if self.sampler.is_linear => {
                self.mix(taps, std::array::from_fn(|tap| bits(tap, index)))
            }
            _ => self.convert(bits(0, index)),
        })
    }

    /// Returns the unset bits of a lookup's results, given those of its texels.
    pub(crate) fn unset_result(&self, lookup: Lookup, texels: &Texels) -> [u32; 4] {
        let is_unset =
            |tap: usize, channel: usize| self.image.format.split(texels[tap])[channel] != 0;
        let flags = match lookup {
            Lookup::Gather(channel) => GATHER_ORDER.map(|tap| is_unset(tap, channel)),
            _ => std::array::from_fn(|channel| (0..MAX_TAPS).any(|tap| is_unset(tap, channel))),
        };
        flags.map(|is_unset| if is_unset { u32::MAX } else { 0 })
    }
}

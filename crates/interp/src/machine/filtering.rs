//! Turns the texels of a lookup into its results.

use super::sampling::ONE;
use super::{ChannelKind, Lookup, MAX_TAPS, Tap, Texture};
use warpdbg_ptx::syntax::Format;

/// The bytes of each texel of a lookup.
type Texels = [[u8; 16]; MAX_TAPS];

/// The taps whose texels a gather returns, in the order of its results.
const GATHER_ORDER: [usize; 4] = [2, 3, 1, 0];

impl Texture {
    fn signed(&self, bits: u32) -> i32 {
        let unused = 32 - self.image.format.channel_bits();
        (bits << unused) as i32 >> unused
    }

    /// Returns the 32 bits that a kernel gets for one channel of one texel.
    fn convert(&self, bits: u32) -> u32 {
        let width = self.image.format.channel_bits();
        let largest = u32::MAX >> (32 - width);
        match (self.image.format.kind(), self.sampler.normalizes_integers) {
            (ChannelKind::Float, _) if width == 16 => {
                (Format::Half.value(bits.into()) as f32).to_bits()
            }
            (ChannelKind::Float, _) | (ChannelKind::Unsigned, false) => bits,
            (ChannelKind::Signed, false) => self.signed(bits) as u32,
            (ChannelKind::Unsigned, true) => (bits as f32 / largest as f32).to_bits(),
            (ChannelKind::Signed, true) => {
                (self.signed(bits) as f32 / (largest / 2) as f32).max(-1.0).to_bits()
            }
        }
    }

    /// Returns the results of a lookup that has read these texels.
    pub(crate) fn result(
        &self,
        lookup: Lookup,
        taps: &[Tap; MAX_TAPS],
        texels: &Texels,
    ) -> [u32; 4] {
        let value = |tap: usize, channel: usize| match taps[tap].address {
            Some(_) => self.convert(self.image.format.split(texels[tap])[channel]),
            None if lookup == Lookup::Fetch => 0,
            None => self.sampler.border[channel],
        };
        match lookup {
            Lookup::Gather(channel) => GATHER_ORDER.map(|tap| value(tap, channel)),
            Lookup::Sample if self.sampler.is_linear => std::array::from_fn(|channel| {
                let term = |tap| {
                    f64::from(f32::from_bits(value(tap, channel))) * f64::from(taps[tap].weight)
                };
                let used = (0..MAX_TAPS).filter(|tap| taps[*tap].weight > 0);
                ((used.map(term).sum::<f64>() / f64::from(ONE)) as f32).to_bits()
            }),
            _ => std::array::from_fn(|channel| value(0, channel)),
        }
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

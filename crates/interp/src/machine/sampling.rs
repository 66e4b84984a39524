//! Finds the texels that a texture lookup reads, and the weight of each.

use super::{AddressMode, ImageShape, Texture};

/// The most texels that one lookup reads: the corners of a cube.
pub(crate) const MAX_TAPS: usize = 8;
/// The weight 1. A GPU keeps eight bits of a coordinate's fraction.
pub(super) const ONE: u32 = 256;

/// What an instruction asks of a texture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// The texel at integer coordinates.
    Fetch,
    /// The value at float coordinates, filtered as the sampler says.
    Sample,
    /// This channel of each of the four texels that a linear filter would mix.
    Gather(usize),
}

/// One texel of a lookup. Bit `n` of its index in the lookup says on which side of axis `n` it is.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tap {
    /// The texel's address, or `None` if it is the border or plays no part.
    pub address: Option<u64>,
    /// The texel's share of the result, out of [`ONE`], or `None` if it plays no part. A share that
    /// is rounded to 0 still passes on a NaN or an infinity.
    pub weight: Option<u32>,
}

/// Returns the index of the texel that stands for `index` on an axis, or `None` for the border.
fn wrap(mode: AddressMode, index: i64, size: i64) -> Option<u32> {
    let inside = match mode {
        AddressMode::Wrap => index.rem_euclid(size),
        AddressMode::Clamp => index.clamp(0, size - 1),
        AddressMode::Mirror => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
        AddressMode::Border => index,
    };
    (0..size).contains(&inside).then_some(inside as u32)
}

/// Returns the weights of a cube's corners, given how far along each axis the point lies.
fn weights([x, y, z]: [u32; 3]) -> [u32; MAX_TAPS] {
    let share = |whole: u32, fraction: u32| (whole * fraction + ONE / 2) / ONE;
    let mut all = [0; MAX_TAPS];
    for (corners, slice) in all.chunks_mut(4).zip([ONE - z, z]) {
        let right = share(slice, x);
        let (left, far_right) = (slice - right, share(right, y));
        let near_left = share(left, ONE - y);
        corners.copy_from_slice(&[near_left, right - far_right, left - near_left, far_right]);
    }
    all
}

impl Texture {
    /// Returns whether the result is known of a lookup by an instruction for this shape.
    pub(crate) fn accepts(&self, lookup: Lookup, shape: ImageShape) -> bool {
        let is_flat = |shape| matches!(shape, ImageShape::Line | ImageShape::Plane);
        match lookup {
            Lookup::Fetch => (shape, self.image.shape) == (ImageShape::Line, ImageShape::Buffer),
            Lookup::Sample => {
                shape == self.image.shape || (is_flat(shape) && is_flat(self.image.shape))
            }
            Lookup::Gather(_) => shape == self.image.shape && shape == ImageShape::Plane,
        }
    }

    /// Returns the texels on both sides of a coordinate, and the weight of the second. Without
    /// `interpolates`, the first is the texel that holds the coordinate.
    fn neighbours(
        &self,
        axis: usize,
        coordinate: f32,
        interpolates: bool,
    ) -> ([Option<u32>; 2], u32) {
        let size = self.image.size[axis].max(1);
        let is_normalized = self.sampler.has_normalized_coordinates;
        let mode = match self.sampler.address_modes[axis] {
            AddressMode::Wrap | AddressMode::Mirror if !is_normalized => AddressMode::Clamp,
            mode => mode,
        };
        let mut at = if coordinate.is_normal() || coordinate.is_infinite() {
            coordinate.into()
        } else {
            0.0_f64
        };
        at = at.clamp(-f64::from(1 << 24), f64::from(1 << 24));
        if is_normalized {
            // A GPU keeps 21 bits of the fraction, and one or two more for a long axis.
            let steps =
                f64::from(1 << (21 + u32::from(size > 1 << 13) + u32::from(size > 1 << 16)));
            at = (at * steps).floor() / steps * f64::from(size);
        }
        let (one, size) = (i64::from(ONE), i64::from(size));
        let mut fixed = match interpolates {
            true => (at * f64::from(ONE) + 0.5).floor() as i64 - one / 2,
            false => at.floor() as i64 * one,
        };
        if mode == AddressMode::Clamp && self.sampler.is_linear {
            fixed = fixed.clamp(0, (size - 1) * one);
        }
        let first = fixed.div_euclid(one);
        ([first, first + 1].map(|index| wrap(mode, index, size)), fixed.rem_euclid(one) as u32)
    }

    /// Returns the texels of a lookup. `position` has the bits of x, y, and z or the layer's index.
    pub(crate) fn taps(&self, lookup: Lookup, position: [u32; 3]) -> [Tap; MAX_TAPS] {
        let (image, is_gather) = (&self.image, matches!(lookup, Lookup::Gather(_)));
        let axes: [_; 3] = std::array::from_fn(|axis| match (position[axis], image.size[axis]) {
            (index, size) if lookup == Lookup::Fetch => ([(index < size).then_some(index); 2], 0),
            // A line is sampled as a plane of one row, at y = 0.
            (bits, _)
                if axis < image.shape.dimensions()
                    || (axis, image.shape) == (1, ImageShape::Line) =>
            {
                self.neighbours(axis, f32::from_bits(bits), is_gather || self.sampler.is_linear)
            }
            (layer, size) => ([Some(layer.min(size.saturating_sub(1))); 2], 0),
        });
        let weights = weights(axes.map(|(_, fraction)| fraction));
        std::array::from_fn(|corner| {
            let is_used = match is_gather {
                true => corner < 4,
                false => (0..3).all(|axis| corner >> axis & 1 == 0 || axes[axis].1 > 0),
            };
            let address = || {
                let [x, y, z] = [0, 1, 2].map(|axis| axes[axis].0[corner >> axis & 1]);
                let offset = u64::from(x?) * image.format.bytes();
                Some(image.row_address(y?, z?).wrapping_add(offset))
            };
            Tap {
                address: is_used.then(address).flatten(),
                weight: is_used.then_some(weights[corner]),
            }
        })
    }
}

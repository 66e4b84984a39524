//! Texture and surface objects. Their texels lie in ordinary buffers, row after row.

use super::{FaultKind, Memory, Outcome, Undefined, Unsupported};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How the bits of a texel's channel are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelKind {
    Signed,
    Unsigned,
    Float,
}

/// The format of a texel: one, two or four channels of one type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TexelFormat {
    kind: ChannelKind,
    channel_bits: u32,
    channels: usize,
}

impl TexelFormat {
    /// Returns the format, or `None` if no GPU has it.
    pub fn new(kind: ChannelKind, channel_bits: u32, channels: usize) -> Option<Self> {
        let is_type =
            matches!(channel_bits, 16 | 32) || (channel_bits == 8 && kind != ChannelKind::Float);
        (is_type && matches!(channels, 1 | 2 | 4)).then_some(Self { kind, channel_bits, channels })
    }

    pub fn kind(self) -> ChannelKind {
        self.kind
    }

    pub fn channel_bits(self) -> u32 {
        self.channel_bits
    }

    pub fn channels(self) -> usize {
        self.channels
    }

    /// Returns the size of one texel.
    pub fn bytes(self) -> u64 {
        u64::from(self.channel_bits / 8) * self.channels as u64
    }

    /// Returns the bits of each channel of a texel, with 0 for the channels that it lacks.
    pub(crate) fn split(self, texel: [u8; 16]) -> [u32; 4] {
        let (bits, mask) = (u128::from_le_bytes(texel), u32::MAX >> (32 - self.channel_bits));
        [0, 1, 2, 3].map(|channel| (bits >> (channel * self.channel_bits)) as u32 & mask)
    }
}

/// The axes that an [`Image`] has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageShape {
    /// Linear memory, which is read by index and never filtered.
    Buffer,
    Line,
    Plane,
    Volume,
    LayeredLine,
    LayeredPlane,
}

impl ImageShape {
    /// Returns the number of coordinates, not counting a layer's index.
    pub(crate) fn dimensions(self) -> usize {
        match self {
            Self::Buffer | Self::Line | Self::LayeredLine => 1,
            Self::Plane | Self::LayeredPlane => 2,
            Self::Volume => 3,
        }
    }

    pub(crate) fn is_layered(self) -> bool {
        matches!(self, Self::LayeredLine | Self::LayeredPlane)
    }
}

/// The texels behind a texture or a surface: an array, or linear or pitched memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Image {
    pub address: u64,
    pub format: TexelFormat,
    pub shape: ImageShape,
    /// The width, the height, and the depth or number of layers. An absent axis has the size 1.
    pub size: [u32; 3],
    /// The distance in bytes from one row to the next.
    pub pitch: u64,
}

impl Image {
    /// Returns the address of the row `y` in the slice or layer `z`.
    pub fn row_address(&self, y: u32, z: u32) -> u64 {
        let row = u64::from(z) * u64::from(self.size[1]) + u64::from(y);
        self.address.wrapping_add(row.wrapping_mul(self.pitch))
    }
}

/// What a texture gives for a coordinate outside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressMode {
    Wrap,
    Clamp,
    Mirror,
    Border,
}

/// How a texture turns coordinates into values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sampler {
    pub address_modes: [AddressMode; 3],
    /// Whether coordinates run from 0 to 1, and not from 0 to the size.
    pub has_normalized_coordinates: bool,
    /// Whether neighbouring texels are interpolated. Otherwise the nearest is taken.
    pub is_linear: bool,
    /// Whether integers of 8 or 16 bits are read as floats from 0, or from -1, to 1.
    pub normalizes_integers: bool,
    /// The bits of each channel of the border's colour.
    pub border: [u32; 4],
}

/// A texture object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Texture {
    pub image: Image,
    pub sampler: Sampler,
}

/// The texture and surface objects of a program, by their handles.
#[derive(Clone, Default)]
pub(crate) struct ObjectTable {
    textures: Arc<BTreeMap<u64, Texture>>,
    surfaces: Arc<BTreeMap<u64, Image>>,
    /// Whether the table has all the program's objects, so that any other handle is a bug.
    pub is_complete: bool,
}

impl ObjectTable {
    /// Returns whether this table is an unchanged copy of another.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.textures, &other.textures) && Arc::ptr_eq(&self.surfaces, &other.surfaces)
    }

    /// Returns a texture. An unknown handle fails, as a bug or else as an unsupported `instruction`.
    pub fn texture(&self, handle: u64, instruction: &str) -> Outcome<Texture> {
        self.textures.get(&handle).copied().ok_or_else(|| self.unknown_handle(instruction))
    }

    /// Returns a surface. An unknown handle fails, as a bug or else as an unsupported `instruction`.
    pub fn surface(&self, handle: u64, instruction: &str) -> Outcome<Image> {
        self.surfaces.get(&handle).copied().ok_or_else(|| self.unknown_handle(instruction))
    }

    fn unknown_handle(&self, instruction: &str) -> Box<FaultKind> {
        match self.is_complete {
            true => FaultKind::Undefined(Undefined::ObjectHandle).into(),
            false => Unsupported::Instruction(instruction.to_owned()).into(),
        }
    }
}

impl Memory {
    /// Lets kernels use a texture by a handle.
    pub fn add_texture(&mut self, handle: u64, texture: Texture) {
        Arc::make_mut(&mut self.objects.textures).insert(handle, texture);
    }

    pub fn remove_texture(&mut self, handle: u64) -> Option<Texture> {
        Arc::make_mut(&mut self.objects.textures).remove(&handle)
    }

    /// Lets kernels use an image as a surface, by a handle.
    pub fn add_surface(&mut self, handle: u64, image: Image) {
        Arc::make_mut(&mut self.objects.surfaces).insert(handle, image);
    }

    pub fn remove_surface(&mut self, handle: u64) -> Option<Image> {
        Arc::make_mut(&mut self.objects.surfaces).remove(&handle)
    }
}

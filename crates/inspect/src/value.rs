//! A typed value that has been found but perhaps not read.

use crate::Frame;
use crate::recomputed::Kept;
use std::sync::Arc;
use warpdbg_cuda::{Place, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{Assignment, DeadCause, DeadReason, Doubt, Piece};
use warpdbg_report::UnknownReason;
use warpdbg_source::types::{BitField, Kind, Member, Type};
use warpdbg_target::Unavailable;

/// Why there is no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    Dead(DeadCause),
    Unknown(UnknownReason),
    /// It was computed from something that nothing has set.
    Spoiled,
    /// The same in a rerun, where that may also be something that only the GPU knew.
    Unknowable,
    /// The value lies in a virtual base, and the class of the complete object was not found.
    UnknownClass,
    /// An element that its array does not have.
    Outside {
        index: i64,
        length: u64,
    },
}

impl Gap {
    pub const NOT_SAVED: Self = Self::Dead(DeadCause { reason: DeadReason::NotSaved, line: None });
    pub const UNASSIGNED: Self =
        Self::Dead(DeadCause { reason: DeadReason::Unassigned, line: None });

    /// For a value in memory whose address is what is missing.
    pub fn unknown_place(self) -> Self {
        match self {
            Self::Dead(_) => Self::Unknown(UnknownReason::Unreadable),
            unknown => unknown,
        }
    }
}

impl From<Unavailable> for Gap {
    fn from(why: Unavailable) -> Self {
        Self::Unknown(match why {
            Unavailable::NotCaptured => UnknownReason::NotInDump,
            Unavailable::Unreadable => UnknownReason::Unreadable,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Value {
    pub ty: Arc<Type>,
    pub storage: Storage,
    pub bits: Option<BitField>,
    pub doubt: Doubt,
    /// The value was reached through a pointer, so it may be a base within an object of a derived class.
    pub may_be_base: bool,
}

#[derive(Debug, Clone)]
pub enum Storage {
    Memory(Space, u64),
    /// In registers and spill slots, from this byte of them on.
    Pieces(Arc<[Piece]>, u64),
    /// In the interpreter's registers, from this byte of them on.
    Kept(Arc<Kept>, u64),
    Computed(Vec<u8>),
    Missing(Gap),
}

/// The bytes of a value.
pub struct Loaded {
    pub bytes: Vec<u8>,
    /// The registers and slots that they came from.
    pub places: Vec<Place>,
    pub doubt: Doubt,
}

impl Value {
    pub fn new(ty: Arc<Type>, storage: Storage) -> Self {
        Self { ty, storage, bits: None, doubt: Doubt::NONE, may_be_base: false }
    }

    /// An integer, or the bits of a float, cut to the size of its type.
    pub fn computed(ty: Arc<Type>, bits: u128) -> Self {
        let bytes = bits.to_le_bytes().into_iter().take(ty.size as usize).collect();
        Self::new(ty, Storage::Computed(bytes))
    }

    /// The value of this type that lies `offset` bytes further on.
    pub fn part(&self, ty: Arc<Type>, offset: u64) -> Self {
        let storage = match &self.storage {
            Storage::Memory(space, address) => {
                Storage::Memory(*space, address.wrapping_add(offset))
            }
            Storage::Pieces(pieces, start) => {
                Storage::Pieces(pieces.clone(), start.saturating_add(offset))
            }
            Storage::Kept(kept, start) => Storage::Kept(kept.clone(), start.saturating_add(offset)),
            Storage::Computed(bytes) => {
                Storage::Computed(bytes.get(offset as usize..).unwrap_or_default().to_vec())
            }
            missing => missing.clone(),
        };
        Self { ty, storage, bits: None, doubt: self.doubt, may_be_base: false }
    }

    /// The element of this type that lies `index` elements further on.
    pub fn element(&self, ty: &Arc<Type>, index: u64) -> Self {
        Self { may_be_base: self.may_be_base, ..self.part(ty.clone(), index.wrapping_mul(ty.size)) }
    }

    /// A member at its place in a complete object. [`Frame::member_of`] finds virtual bases too.
    pub fn member(&self, member: &Member) -> Self {
        Self { bits: member.bits, ..self.part(member.ty.clone(), member.offset) }
    }

    /// The bits that it occupies, from its first byte.
    pub fn bit_range(&self) -> std::ops::Range<u64> {
        let field = |bits: BitField| bits.shift.into()..u64::from(bits.shift + bits.width);
        self.bits.map_or(0..self.ty.size.saturating_mul(8), field)
    }
}

impl Frame<'_> {
    pub fn load(&self, value: &Value) -> Result<Loaded, Gap> {
        let size = value.bit_range().end.div_ceil(8) as usize;
        let mut loaded = Loaded { bytes: Vec::new(), places: Vec::new(), doubt: value.doubt };
        match &value.storage {
            Storage::Missing(gap) => return Err(*gap),
            Storage::Kept(kept, start) => loaded.bytes = kept.load(*start, value.bit_range())?,
            Storage::Computed(bytes) => {
                loaded.bytes =
                    bytes.get(..size).ok_or(Gap::Unknown(UnknownReason::Unreadable))?.to_vec();
            }
            Storage::Memory(space, address) => {
                match self.assignment(value) {
                    Assignment::Never => return Err(self.unset_gap(value)),
                    Assignment::Sometimes if self.is_recomputed() => {
                        return Err(self.unset_gap(value));
                    }
                    Assignment::Sometimes => loaded.doubt |= Doubt::UNASSIGNED,
                    Assignment::Always => {}
                }
                loaded.bytes = self.thread.memory(*space, *address, size)?;
            }
            Storage::Pieces(pieces, start) => {
                self.load_pieces(pieces, *start, size, &mut loaded)?
            }
        }
        if let Some(bits) = value.bits {
            loaded.bytes = extract(&loaded.bytes, bits, &value.ty);
        }
        Ok(loaded)
    }

    /// On a GPU, only the stack makes a claim about assignment.
    pub fn assignment(&self, value: &Value) -> Assignment {
        match value.storage {
            Storage::Memory(space, address) if self.is_recomputed() => self
                .thread
                .exact_assignment(space, address, value.bit_range())
                .unwrap_or(Assignment::Always),
            Storage::Memory(space, address) => match self.thread.resolve(space, address) {
                (Space::Local, address) => self.thread.stack_assignment(address, value.bit_range()),
                _ => Assignment::Always,
            },
            _ => Assignment::Always,
        }
    }

    fn load_pieces(
        &self,
        pieces: &[Piece],
        start: u64,
        size: usize,
        into: &mut Loaded,
    ) -> Result<(), Gap> {
        let mut skip = start as usize;
        for piece in pieces {
            let wanted = size - into.bytes.len();
            if skip < piece.size as usize && wanted > 0 {
                let (place, word) = self.read_piece(piece)?;
                into.bytes
                    .extend(word.to_le_bytes()[skip..piece.size as usize].iter().take(wanted));
                into.places.push(place);
            }
            skip = skip.saturating_sub(piece.size as usize);
        }
        if into.bytes.len() == size { Ok(()) } else { Err(Gap::Unknown(UnknownReason::Unreadable)) }
    }

    /// In a caller, the first place may have been lost while another survives.
    fn read_piece(&self, piece: &Piece) -> Result<(Place, u32), Gap> {
        let mut worst = Gap::NOT_SAVED;
        for &place in piece.places.as_ref().map_err(|cause| Gap::Dead(*cause))? {
            match self.thread.locate(self.depth, place).and_then(|raw| self.thread.word(raw)) {
                Ok(word) if matches!(place, Place::UpperHalf(_)) => return Ok((place, word >> 16)),
                Ok(word) => return Ok((place, word)),
                Err(Gap::Dead(_)) => {}
                Err(unknown) => worst = unknown,
            }
        }
        Err(worst)
    }

    /// What a pointer or reference points to. One without a value is never followed.
    pub fn follow(&self, pointer: &Value) -> Option<Value> {
        let (Kind::Pointer(kind) | Kind::Reference(kind)) = &pointer.ty.kind else { return None };
        Some(match self.load(pointer) {
            Ok(loaded) => Value {
                doubt: loaded.doubt,
                may_be_base: true,
                ..Value::new(
                    kind.target(),
                    Storage::Memory(kind.space, little_endian(&loaded.bytes)),
                )
            },
            Err(gap) => Value::new(kind.target(), Storage::Missing(gap)),
        })
    }

    /// A reference stands for its target; anything else for itself.
    pub fn referent(&self, value: Value) -> Value {
        let is_reference = matches!(value.ty.kind, Kind::Reference(_));
        is_reference.then(|| self.follow(&value)).flatten().unwrap_or(value)
    }
}

fn extract(bytes: &[u8], bits: BitField, ty: &Type) -> Vec<u8> {
    let whole = bytes.iter().rev().fold(0_u128, |sum, &byte| sum << 8 | u128::from(byte));
    let unused = 128 - bits.width.max(1);
    let top_aligned = whole >> bits.shift << unused;
    let signed =
        matches!(ty.kind, Kind::Integer { signed: true } | Kind::Enum { signed: true, .. });
    let field =
        if signed { (top_aligned as i128 >> unused) as u128 } else { top_aligned >> unused };
    field.to_le_bytes().into_iter().take(ty.size as usize).collect()
}

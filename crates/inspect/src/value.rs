//! A typed value that has been found but perhaps not read.

use crate::Frame;
use crate::number::is_signed;
use crate::recomputed::PtxValue;
use crate::strided::StridedArray;
use std::sync::Arc;
use tracing::debug;
use warpdbg_cuda::{Place, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{Assignment, Doubt, Piece};
use warpdbg_report::NoValue;
use warpdbg_source::types::{BitField, Kind, Member, Type};
use warpdbg_target::Unavailable;

/// A typed place or result in one frame. [`Frame::load`] reads its bytes.
#[derive(Debug, Clone)]
pub struct Value {
    pub ty: Arc<Type>,
    pub storage: Storage,
    pub bits: Option<BitField>,
    pub doubt: Doubt,
    /// Whether the value was reached through a pointer, and so may be a base of a derived object.
    pub may_be_base: bool,
}

/// Where the bytes of a [`Value`] are.
#[derive(Debug, Clone)]
pub enum Storage {
    Memory(Space, u64),
    /// In registers and spill slots, from this byte offset on.
    Pieces(Arc<[Piece]>, u64),
    /// In the interpreter's registers, from this byte offset on.
    Ptx(Arc<PtxValue>, u64),
    /// In an array with gaps or in another order, from this offset in the packed array on.
    Strided(Arc<StridedArray>, u64),
    Computed(Vec<u8>),
    Missing(NoValue),
}

/// The bytes of a value.
pub struct Loaded {
    pub bytes: Vec<u8>,
    /// The registers and slots that the bytes came from.
    pub places: Vec<Place>,
    pub doubt: Doubt,
}

impl Value {
    pub fn new(ty: Arc<Type>, storage: Storage) -> Self {
        Self { ty, storage, bits: None, doubt: Doubt::NONE, may_be_base: false }
    }

    pub(crate) fn missing(ty: Arc<Type>, why: NoValue) -> Self {
        Self::new(ty, Storage::Missing(why))
    }

    pub(crate) fn in_pieces(ty: Arc<Type>, pieces: &[Piece]) -> Self {
        Self::new(ty, Storage::Pieces(pieces.into(), 0))
    }

    /// Makes a value from an integer or the bits of a float, cut to the size of its type.
    pub fn computed(ty: Arc<Type>, bits: u128) -> Self {
        let bytes = bits.to_le_bytes().into_iter().take(ty.size as usize).collect();
        Self::new(ty, Storage::Computed(bytes))
    }

    /// Returns the value of this type that lies `offset` bytes further on.
    pub fn part(&self, ty: Arc<Type>, offset: u64) -> Self {
        use Storage::{Computed, Memory, Missing, Pieces, Ptx, Strided};
        let storage = match &self.storage {
            Memory(space, address) => Memory(*space, address.wrapping_add(offset)),
            Pieces(pieces, start) => Pieces(pieces.clone(), start.saturating_add(offset)),
            Ptx(held, start) => Ptx(held.clone(), start.saturating_add(offset)),
            Strided(array, start) => Strided(array.clone(), start.wrapping_add(offset)),
            Computed(bytes) => Computed(bytes.get(offset as usize..).unwrap_or_default().to_vec()),
            Missing(why) => Missing(*why),
        };
        Self { doubt: self.doubt, ..Self::new(ty, storage) }
    }

    /// Returns the element of this type that lies `index` elements further on.
    pub fn element(&self, ty: &Arc<Type>, index: u64) -> Self {
        let mut element = self.part(ty.clone(), index.wrapping_mul(ty.size));
        if let Storage::Strided(array, offset) = &element.storage
            && ty.size <= array.element_size
        {
            let (space, address) = array.place_of(*offset);
            element.storage = Storage::Memory(space, address);
        }
        Self { may_be_base: self.may_be_base, ..element }
    }

    /// Returns the value's first byte.
    pub(crate) fn first_byte(&self) -> Self {
        self.element(&Type::integer(1, false), 0)
    }

    /// Returns a member of a complete object. [`Frame::member_of`] finds virtual bases too.
    pub fn member(&self, member: &Member) -> Self {
        Self { bits: member.bits, ..self.part(member.ty.clone(), member.offset) }
    }

    /// Returns the bits that the value occupies, counted from its first byte.
    pub(crate) fn bit_range(&self) -> std::ops::Range<u64> {
        let field = |bits: BitField| bits.shift.into()..u64::from(bits.shift + bits.width);
        self.bits.map_or(0..self.ty.size.saturating_mul(8), field)
    }
}

impl Frame<'_> {
    /// Reads the bytes of a value. Memory that is unassigned on every path has no value, and
    /// memory that is so on some paths has a doubtful one.
    pub fn load(&self, value: &Value) -> Result<Loaded, NoValue> {
        let size = value.bit_range().end.div_ceil(8) as usize;
        let mut loaded = Loaded { bytes: Vec::new(), places: Vec::new(), doubt: value.doubt };
        match &value.storage {
            Storage::Missing(why) => return Err(*why),
            Storage::Ptx(kept, start) => loaded.bytes = kept.load(*start, value.bit_range())?,
            Storage::Computed(bytes) => {
                loaded.bytes = bytes.get(..size).ok_or(NoValue::Unreadable)?.to_vec();
            }
            Storage::Memory(space, address) => {
                match self.assignment(value) {
                    Assignment::Never => return Err(self.why_unset(value)),
                    Assignment::Sometimes if self.is_recomputed() => {
                        return Err(self.why_unset(value));
                    }
                    Assignment::Sometimes => loaded.doubt |= Doubt::UNASSIGNED,
                    Assignment::Always => {}
                }
                loaded.bytes = self.thread.memory(*space, *address, size)?;
            }
            Storage::Strided(array, start) => {
                self.load_strided(array, *start, size as u64, &mut loaded)?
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

    /// Returns whether a value in memory has been assigned. A GPU can tell only for the stack.
    pub fn assignment(&self, value: &Value) -> Assignment {
        let Storage::Memory(space, address) = value.storage else { return Assignment::Always };
        if self.is_recomputed() {
            let exact = self.thread.exact_assignment(space, address, value.bit_range());
            return exact.unwrap_or(Assignment::Always);
        }
        match self.thread.resolve(space, address) {
            (Space::Local, address) => self.thread.stack_assignment(address, value.bit_range()),
            _ => Assignment::Always,
        }
    }

    fn load_pieces(
        &self,
        pieces: &[Piece],
        start: u64,
        size: usize,
        into: &mut Loaded,
    ) -> Result<(), NoValue> {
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
        if into.bytes.len() == size { Ok(()) } else { Err(NoValue::Unreadable) }
    }

    /// Reads a piece from the first of its places that survives. In a caller, some may be lost.
    fn read_piece(&self, piece: &Piece) -> Result<(Place, u32), NoValue> {
        let mut worst = NoValue::NOT_SAVED;
        for &place in piece.places.as_ref().map_err(|cause| NoValue::Dead(*cause))? {
            match self
                .thread
                .locate(self.depth, place)
                .and_then(|location| self.thread.word(location))
            {
                Ok(word) if matches!(place, Place::UpperHalf(_)) => return Ok((place, word >> 16)),
                Ok(word) => return Ok((place, word)),
                Err(NoValue::Dead(_)) => {}
                Err(unknown) => worst = unknown,
            }
        }
        Err(worst)
    }

    /// Returns the target of a pointer or reference. It is missing if the pointer has no value.
    pub fn follow(&self, pointer: &Value) -> Option<Value> {
        let (Kind::Pointer(kind) | Kind::Reference(kind)) = &pointer.ty.kind else { return None };
        Some(match self.load(pointer) {
            Ok(Loaded { bytes, doubt, .. }) => {
                let storage = Storage::Memory(kind.space, little_endian(&bytes));
                Value { doubt, may_be_base: true, ..Value::new(kind.target(), storage) }
            }
            Err(why) => Value::missing(kind.target(), why),
        })
    }

    /// Returns the space and the address of a value in memory, with a generic address resolved.
    pub(crate) fn memory_address(&self, value: &Value) -> Option<(Space, u64)> {
        let Storage::Memory(space, address) = value.storage else { return None };
        Some(self.thread.resolve(space, address))
    }

    /// Returns the target of a reference, or any other value unchanged.
    pub(crate) fn referent(&self, value: Value) -> Value {
        let is_reference = matches!(value.ty.kind, Kind::Reference(_));
        is_reference.then(|| self.follow(&value)).flatten().unwrap_or(value)
    }
}

/// Extracts a bit field from its bytes, widened to the size of its type.
fn extract(bytes: &[u8], bits: BitField, ty: &Type) -> Vec<u8> {
    let unused = 128 - bits.width.max(1);
    let top = crate::number::bits_of(bytes) >> bits.shift << unused;
    let field = if is_signed(ty) { (top as i128 >> unused) as u128 } else { top >> unused };
    field.to_le_bytes().into_iter().take(ty.size as usize).collect()
}

/// Returns why a value is unknown, given that a machine has failed to supply its bytes.
pub(crate) fn no_value(why: Unavailable) -> NoValue {
    debug!(?why, "a register or memory is unavailable");
    match why {
        Unavailable::NotCaptured => NoValue::NotInDump,
        Unavailable::Unreadable => NoValue::Unreadable,
    }
}

//! Recognises tensor maps and matrix descriptors among values, and decodes them.

use crate::Frame;
use crate::value::{Storage, Value};
use warpdbg_cuda::{Space, TensorMap};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_interp::GPU_ADDRESSES;
use warpdbg_report::{describe_matrix_descriptor, describe_tensor_map};
use warpdbg_source::types::{Kind, Type};

/// The names that CUDA and CUTLASS have for the type of a tensor map, and of a matrix descriptor.
const MAP_TYPES: [&str; 3] = ["CUtensorMap", "CUtensorMap_st", "TmaDescriptor"];
const DESCRIPTOR_TYPE: &str = "GmmaDescriptor";

fn is_named(ty: &Type, name: &str) -> bool {
    ty.name.rsplit([' ', ':']).find(|word| *word != "const") == Some(name)
}

/// Returns whether a type is that of a tensor map.
pub(crate) fn is_map_type(name: &str) -> bool {
    name.split([' ', ':']).any(|word| MAP_TYPES.contains(&word)) && !name.contains(['*', '[', '<'])
}

/// Returns whether an encoder can have made a map: it has an address, and nothing past its rank.
fn is_plausible(map: &TensorMap) -> bool {
    map.is_tiled()
        && GPU_ADDRESSES.contains(&map.address)
        && (map.rank..map.sizes.len()).all(|axis| (map.sizes[axis], map.tile[axis]) == (1, 1))
}

impl Frame<'_> {
    fn decode_map(&self, value: &Value) -> Option<TensorMap> {
        let fields = Type::new("", TensorMap::FIELD_BYTES as u64, Kind::Unsupported);
        let loaded = self.load(&value.part(fields, 0)).ok()?;
        Some(TensorMap::decode(&loaded.bytes.try_into().ok()?))
    }

    /// Returns the tensor map that a value is. Its type must say so, unless it is a kernel's argument
    /// of no known type, as Triton's are, and has the size and the bytes of a map.
    pub(crate) fn tensor_map(&self, value: &Value) -> Option<TensorMap> {
        let is_raw_argument = matches!(value.storage, Storage::Memory(Space::Parameter, _))
            && matches!(&value.ty.kind, Kind::Array { element, .. } if element.size == 1);
        match value.ty.size == TensorMap::BYTES as u64 {
            true if is_map_type(&value.ty.name) => self.decode_map(value),
            true if is_raw_argument => self.decode_map(value).filter(is_plausible),
            _ => None,
        }
    }

    /// Describes a value that is a tensor map or a matrix descriptor. With `is_asked`, any 64-bit
    /// number is taken for a descriptor, and any larger object or a pointer's target for a map.
    pub(crate) fn descriptor_text(&self, value: &Value, is_asked: bool) -> Option<String> {
        let is_large = value.ty.size >= TensorMap::BYTES as u64;
        let map = match is_asked {
            true if is_large => self.decode_map(value),
            true if let Some(target) = self.follow(value) => Some(self.decode_map(&target)?),
            _ => self.tensor_map(value),
        };
        if let Some(map) = map {
            return Some(describe_tensor_map(&map));
        }
        let is_descriptor =
            value.ty.size == 8 && (is_asked || is_named(&value.ty, DESCRIPTOR_TYPE));
        let bytes = is_descriptor.then(|| self.load(value).ok())??.bytes;
        Some(describe_matrix_descriptor(little_endian(&bytes)))
    }
}

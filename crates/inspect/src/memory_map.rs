//! Names an address by the pointer, variable or allocation that it belongs to.
//!
//! Each caller fills a [`MemoryMap`] with the regions that it knows of. The search and the naming
//! are the same for a GPU's fault, the interpreter's, a check, an origin and a hang.

use crate::parts::{Part, part_at};
use crate::reader::RAW_BYTE;
use std::sync::Arc;
use warpdbg_cuda::{Space, Tensor};
use warpdbg_interp::State;
use warpdbg_report::{Load, Nearest};
use warpdbg_source::types::{Kind, Type};

/// Memory with a name: a variable, an allocation, or whatever a pointer leads to.
#[derive(Debug, Clone, Default)]
pub struct Region {
    pub name: String,
    pub address: u64,
    /// The size in bytes. A pointer has none, so distances are measured from its address alone.
    pub size: Option<u64>,
    /// The type that a pointer points to, or that of a variable's innermost elements.
    pub element: Option<Arc<Type>>,
    /// The type of a variable.
    pub declared: Option<Arc<Type>>,
    /// Whether a framework cuts its arrays from this allocation.
    pub is_pool: bool,
    /// The framework's tensor that starts at the address.
    pub tensor: Option<Tensor>,
}

/// The regions of one memory space by which an address can be named.
#[derive(Debug, Default)]
pub struct MemoryMap(pub Vec<Region>);

impl MemoryMap {
    /// Returns the buffers of a launch on the CPU, without the heap of `malloc`.
    pub fn of_buffers(state: &State) -> Self {
        let buffers = state.memory().buffers().iter().filter(|buffer| !buffer.is_heap());
        let regions = buffers.map(|buffer| Region {
            is_pool: buffer.is_pool(),
            ..Region::variable(buffer.name.to_string(), buffer.address, Some(buffer.size), None)
        });
        Self(regions.collect())
    }

    /// Returns the region that holds an address, or else the closest. The first wins a tie.
    pub fn nearest(&self, space: Space, address: u64) -> Option<&Region> {
        let rank = |region: &&Region| (!region.holds(space, address), region.gap(space, address));
        self.0.iter().min_by_key(rank)
    }

    /// Returns the region that holds an address.
    pub fn holding(&self, space: Space, address: u64) -> Option<&Region> {
        self.nearest(space, address).filter(|region| region.holds(space, address))
    }

    /// Returns the first region that starts exactly at an address.
    pub fn starting_at(&self, address: u64) -> Option<&Region> {
        self.0.iter().find(|region| region.address == address)
    }
}

impl Region {
    /// Returns the memory behind a pointer, whose target type may be unknown.
    pub fn pointer(name: String, address: u64, target: Option<Arc<Type>>) -> Self {
        Self { name, address, element: target, ..Self::default() }
    }

    /// Returns a variable or an allocation, whose type may be unknown.
    pub fn variable(name: String, address: u64, size: Option<u64>, ty: Option<Arc<Type>>) -> Self {
        let element = ty.as_ref().and_then(innermost_element);
        Self { name, address, size, element, declared: ty, ..Self::default() }
    }

    /// Returns the memory behind a value, which has a target type only if `ty` is a pointer.
    pub(crate) fn behind(name: String, address: u64, ty: Option<&Type>) -> Self {
        let target = match ty.map(|ty| &ty.kind) {
            Some(Kind::Pointer(pointer) | Kind::Reference(pointer)) => Some(pointer.target()),
            _ => None,
        };
        Self::pointer(name, address, target)
    }

    /// Adds the tensor that a pointer leads to. Its type stands in for one that the pointer lacks.
    pub(crate) fn in_tensor(self, tensor: Option<&Tensor>) -> Self {
        let elements =
            tensor.and_then(|it| it.elements.as_ref()).filter(|_| self.stride().is_none());
        let element = elements.and_then(|it| Type::builtin(&it.type_name())).or(self.element);
        Self { element, tensor: tensor.cloned(), ..self }
    }

    /// Says what tensor a pointer leads to, as in `x is a bfloat16[6, 100]`.
    pub fn tensor_in_words(&self) -> Option<String> {
        Some(format!("{} is {}", self.name, self.tensor.as_ref()?.in_words(&self.name)?))
    }

    /// Returns the size of an element, if that is known.
    pub fn stride(&self) -> Option<u64> {
        self.element.as_ref().map(|element| element.size).filter(|&size| size > 0)
    }

    /// Returns how far an address lies from the start. Only global addresses have 64 bits.
    pub fn offset(&self, space: Space, address: u64) -> i64 {
        let offset = address.wrapping_sub(self.address) as i64;
        if space == Space::Global { offset } else { (offset as i32).into() }
    }

    /// Returns how far an address lies from the nearer end of the region.
    pub fn gap(&self, space: Space, address: u64) -> u64 {
        let offset = self.offset(space, address);
        offset
            .unsigned_abs()
            .min(offset.wrapping_sub_unsigned(self.size.unwrap_or(0)).unsigned_abs())
    }

    pub fn holds(&self, space: Space, address: u64) -> bool {
        (0..self.size.unwrap_or(0) as i64).contains(&self.offset(space, address))
    }

    /// Returns where an address lies. It has an index only if an element of known size starts
    /// there.
    pub fn locate(&self, space: Space, address: u64) -> Nearest {
        self.locate_access(space, address, 0)
    }

    /// Does as [`Self::locate`], for an access of so many bytes.
    pub fn locate_access(&self, space: Space, address: u64, size: u64) -> Nearest {
        let (offset, stride) = (self.offset(space, address), self.stride().unwrap_or(0) as i64);
        let element = (offset.checked_rem(stride) == Some(0)).then(|| offset / stride);
        let elements = self.tensor.iter().flat_map(|it| &it.elements).find(|it| it.shape.len() > 1);
        // One element past the end is most often a column too many, and a vector a row.
        let indices = elements.and_then(|it| match size as i64 == stride {
            true => it.index_in_rows(offset),
            false => it.index_at(offset),
        });
        Nearest {
            element,
            indices: indices.unwrap_or_default(),
            ..Nearest::byte(&self.name, offset)
        }
    }

    /// Names `size` bytes at an offset. Returns `None` for padding, and outside a typed variable.
    pub(crate) fn part(&self, offset: i64, size: u64) -> Option<Part> {
        match (&self.declared, self.element.as_ref().filter(|element| element.size > 0)) {
            (Some(ty), _) => part_at(self.name.clone(), ty, offset as u64, size),
            (None, Some(element)) => self.part_of_element(element, offset, size),
            _ if offset == 0 && self.size == Some(size) => Some((self.name.clone(), None)),
            _ => Some((Nearest::byte(&self.name, offset).to_string(), None)),
        }
    }

    /// Names some bytes as if the region were an endless array of `element`, in both directions.
    fn part_of_element(&self, element: &Arc<Type>, offset: i64, size: u64) -> Option<Part> {
        let stride = i64::try_from(element.size).ok()?;
        let name = format!("{}[{}]", self.name, offset.checked_div_euclid(stride)?);
        part_at(name, element, offset.rem_euclid(stride) as u64, size)
    }

    /// Names the plain member or element that starts at an offset, even past an array's bounds.
    fn member(&self, offset: i64) -> Option<String> {
        let (name, ty) = match self.declared.as_ref().map(|ty| &ty.kind) {
            Some(Kind::Array { element, .. }) => self.part_of_element(element, offset, u64::MAX)?,
            _ => self.part(offset, u64::MAX)?,
        };
        ty.map(|_| name)
    }

    /// Names an access as exactly as the types allow: `cells[3].id`, `out[7]` or `byte 6 of out`.
    pub fn name_at(&self, space: Space, address: u64, size: u64) -> String {
        let nearest = self.locate_access(space, address, size);
        let name = match self.declared {
            _ if !nearest.indices.is_empty() => None,
            None if self.stride().is_none() => {
                self.part(nearest.offset, size).map(|(name, _)| name)
            }
            _ => self.member(nearest.offset),
        };
        name.unwrap_or_else(|| nearest.to_string())
    }

    /// Names a place such as `tile[7][6]`, in a variable for which one index will not do.
    pub fn nested_name(&self, space: Space, address: u64) -> Option<String> {
        let ty = self.declared.as_ref()?;
        let outer = if let Kind::Array { element, .. } = &ty.kind { element } else { ty };
        self.member(self.offset(space, address)).filter(|_| outer.is_aggregate())
    }

    /// Names what a load has read, with its index apart if it has just one.
    pub(crate) fn load(&self, space: Space, address: u64, size: u64) -> Load {
        let is_scalar = match &self.declared {
            Some(ty) if self.stride().is_some() => !ty.is_aggregate(),
            _ => self.size == Some(size),
        };
        let (name, element) = match self.locate(space, address) {
            // An array of bytes often holds wider values, and one byte is not the value.
            found if size > 1 && self.stride() == Some(1) => {
                (Nearest::byte(&found.name, found.offset).to_string(), None)
            }
            _ if let Some(name) = self.nested_name(space, address) => (name, None),
            found if !found.indices.is_empty() => (found.to_string(), None),
            Nearest { name, offset: 0, .. } if is_scalar => (name, None),
            Nearest { name, element: element @ Some(_), .. } => (name, element),
            bytes => (bytes.to_string(), None),
        };
        Load { name, element }
    }

    /// Returns the memory behind a pointer that is stored at `address` in this region.
    pub(crate) fn follow(&self, space: Space, address: u64, pointer: u64) -> Self {
        match self.part(self.offset(space, address), 8) {
            Some((name, Some(ty))) => Self::behind(name, pointer, Some(&ty)),
            _ => Self::pointer(self.load(space, address, 8).to_string(), pointer, None),
        }
    }
}

/// Returns the type of a variable's innermost elements, unless those are only raw bytes.
fn innermost_element(ty: &Arc<Type>) -> Option<Arc<Type>> {
    match &ty.kind {
        Kind::Array { element, .. } if element.name == RAW_BYTE => None,
        Kind::Array { element, .. } => innermost_element(element),
        _ => Some(ty.clone()),
    }
}

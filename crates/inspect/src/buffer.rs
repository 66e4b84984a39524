//! Reads an array, a slice or a pointer's whole allocation in bulk, in GPU or host code.

use crate::arrays::{require_length, too_large, unusable};
use crate::expression::{HostVectors, VectorKind};
use crate::number_array::NumberArray;
use crate::strided::Axis;
use crate::value::{Storage, Value};
use crate::{Expression, Frame, Inspector, MemoryMap, OrLog, Region, Viewpoint};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_interp::check::may_store_to;
use warpdbg_report::{Elements, Error, Reading, Result, Scalar, ValueError, Variable};
use warpdbg_source::types::Type;
use warpdbg_target::HostScope;

/// The size of one read. It is small enough that malloc reuses the memory, in gdb too, since fresh
/// pages cost more than the read.
const CHUNK_BYTES: u64 = 8 << 20;
const MAX_BYTES: u64 = 8 << 30;
/// The longest chain of typedefs that is followed.
const MAX_ALIASES: usize = 6;

/// The numbers of an array, all read at once and all beyond doubt.
#[derive(Debug)]
pub struct Buffer {
    pub numbers: NumberArray,
    /// The index of the buffer's first element in the array that was sliced.
    pub first: i64,
    /// The expression that an index follows to name an element, if there is one.
    pub base: Option<String>,
    /// The length of each dimension. An array of arrays has more than one.
    pub shape: Vec<u64>,
    pub is_recomputed: bool,
    /// Whether the shape is that of a framework's tensor, whose elements are named as in Python.
    pub is_tensor: bool,
}

impl Buffer {
    /// Returns an element's index in each dimension, if this is a tensor with several.
    pub(crate) fn indices(&self, index: usize) -> Option<Vec<u64>> {
        warpdbg_report::unravel(self.tensor_shape()?, index as u64)
    }

    /// Returns the shape, if this is a tensor with several dimensions.
    pub(crate) fn tensor_shape(&self) -> Option<&[u64]> {
        (self.is_tensor && self.shape.len() > 1).then_some(&self.shape)
    }
}

impl Elements for Buffer {
    fn count(&self) -> usize {
        self.numbers.len()
    }

    fn get(&self, index: usize) -> f64 {
        self.numbers.get(index)
    }

    fn exact(&self, index: usize) -> Scalar {
        self.numbers.exact(index)
    }

    fn name(&self, index: usize) -> Option<String> {
        let base = self.base.as_ref()?;
        Some(match self.indices(index) {
            Some(indices) => format!("{base}{indices:?}"),
            None if self.shape.len() > 1 => {
                let indices = warpdbg_report::unravel(&self.shape, index as u64)?;
                format!("{base}{}", String::from_iter(indices.iter().map(|at| format!("[{at}]"))))
            }
            None => format!("{base}[{}]", self.first + index as i64),
        })
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn is_recomputed(&self) -> bool {
        self.is_recomputed
    }
}

/// The address and the shape of a buffer that has not been read yet.
struct Extent {
    element: Arc<Type>,
    address: u64,
    first: i64,
    shape: Vec<u64>,
    source: ExtentSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExtentSource {
    /// A type, a slice or an allocation.
    Plain,
    Tensor,
    /// A framework's whole pool, which holds other arrays too.
    Pool,
}

impl Extent {
    /// Returns the size in bytes, or the reason why the extent cannot be read as numbers.
    fn bytes(&self, text: &str) -> Result<u64> {
        let size = self.shape.iter().try_fold(self.element.size, |all, n| all.checked_mul(*n));
        let error = match size {
            _ if self.source == ExtentSource::Pool => ValueError::InPool,
            _ if !NumberArray::can_hold(&self.element) => ValueError::NeedsCast,
            Some(0) => ValueError::Empty,
            Some(size @ ..=MAX_BYTES) if self.address.checked_add(size).is_some() => {
                return Ok(size);
            }
            _ => return Err(too_large(text, MAX_BYTES >> 30, "GiB")),
        };
        Err(error(text.to_owned()).into())
    }
}

/// Returns the extent and the value of the launch's tensor that starts at `first`, if there is one.
fn tensor_at(frame: &Frame<'_>, address: u64, first: &Value) -> Option<(Extent, Value)> {
    let description = frame.thread.launch_description()?;
    let tensor = description.tensor_at(address)?;
    let own_type = tensor.elements.as_ref().and_then(|it| Type::builtin(&it.type_name()));
    // A pointer that has been cast to another number reads the same bytes as that.
    let is_alike = |ty: &Arc<Type>| ty.size == first.ty.size || !NumberArray::can_hold(&first.ty);
    let (element, axes) = match tensor.elements.as_ref().zip(own_type.filter(is_alike)) {
        Some((elements, own_type)) => {
            let axis =
                |(length, stride): (&u64, &i64)| Axis { length: *length, stride: *stride as u64 };
            let element =
                if NumberArray::can_hold(&first.ty) { first.ty.clone() } else { own_type };
            (element, Vec::from_iter(elements.shape.iter().zip(&elements.strides).map(axis)))
        }
        None => {
            let length = tensor.storage.end.checked_sub(address)?.checked_div(first.ty.size)?;
            (first.ty.clone(), vec![Axis { length, stride: first.ty.size }])
        }
    };
    let axes = if axes.is_empty() { vec![Axis { length: 1, stride: 0 }] } else { axes };
    let shape = axes.iter().map(|axis| axis.length).collect();
    let start = Value::new(element.clone(), Storage::Memory(Space::Global, address));
    let extent = Extent { element, address, first: 0, shape, source: ExtentSource::Tensor };
    Some((extent, Value { doubt: first.doubt, ..start }.spread_over(axes)?))
}

fn no_buffer(text: &str) -> Error {
    ValueError::NotBuffer(text.to_owned()).into()
}

impl Inspector<'_> {
    /// Returns the allocation that holds an address, and whether it is a framework's pool.
    fn allocation(&self, address: u64) -> Option<(Range<u64>, bool)> {
        let mut map = self
            .target
            .interpreter()
            .map(|cpu| MemoryMap::of_buffers(&cpu.shown()))
            .unwrap_or_default();
        if let Some(log) = self.log()
            && let Some((&start, last)) = log.journal.live.range(..=address).next_back()
        {
            let (size, is_pool) = (Some(last.size), log.is_pooled(last));
            map.0.push(Region { address: start, size, is_pool, ..Region::default() });
        }
        let region = map.holding(Space::Global, address)?;
        Some((region.address..region.address.saturating_add(region.size?), region.is_pool))
    }

    /// Returns the extent that a bare pointer stands for: the whole allocation around it.
    fn whole_allocation(&self, element: Arc<Type>, pointer: u64) -> Option<Extent> {
        let ((all, is_pool), size) = (self.allocation(pointer)?, element.size);
        let before = (pointer - all.start).checked_div(size)?;
        let (address, first) = (pointer - before * size, -(before as i64));
        let source = if is_pool { ExtentSource::Pool } else { ExtentSource::Plain };
        Some(Extent { element, address, first, source, shape: vec![(all.end - address) / size] })
    }

    /// Warns if blocks that have not run on the CPU yet may write to the buffer at `address`. A GPU
    /// would have run them side by side, so a user may not expect their results to be missing.
    pub fn warn_of_missing_blocks(&self, address: u64) {
        let Some(cpu) = self.target.interpreter().filter(|_| address != 0) else { return };
        let state = cpu.shown();
        let has_others = match state.launch().rerun() {
            Some(_) => cpu.grid().blocks.volume() > 1,
            None => state.next_block().is_some() && may_store_to(&state, Vec::new(), address),
        };
        if has_others {
            self.context
                .warn("not all blocks have run here, so what the others would write is missing");
        }
    }

    /// Reads an extent in chunks. `read` gets the offset and the size of each.
    fn read_extent(
        &self,
        extent: Extent,
        expression: &Expression,
        read: impl Fn(u64, u64) -> Result<Vec<u8>>,
    ) -> Result<Buffer> {
        let (text, size) = (&expression.text, extent.bytes(&expression.text)?);
        let Extent { element, address, first, shape, source } = extent;
        let is_tensor = source == ExtentSource::Tensor;
        let allocation = self.allocation(address).filter(|_| !is_tensor);
        if let Some((all, _)) = allocation.filter(|(all, _)| all.end < address + size) {
            let count = (all.end - address) / element.size;
            let warning =
                format!("only the first {count} elements of {text} lie in its allocation");
            self.context.warn(warning);
        }
        self.warn_of_missing_blocks(address);
        let mut bytes = Vec::new();
        for start in (0..size).step_by(CHUNK_BYTES as usize) {
            self.show_bytes_read(start, size)?;
            bytes.extend(read(start, CHUNK_BYTES.min(size - start))?);
        }
        // The rows of a slice or a window are numbered as in the array that they are cut from.
        let is_cut = expression.is_slice() && shape.len() > 1;
        let base = expression.indexed().filter(|_| !is_cut);
        let is_recomputed = self.target.interpreter().is_some();
        let numbers = NumberArray::new(element, bytes);
        Ok(Buffer { numbers, first, base, shape, is_recomputed, is_tensor })
    }

    fn gpu_extent(&self, frame: &Frame<'_>, expression: &Expression) -> Result<(Extent, Value)> {
        let (value, text) = (frame.value(expression)?, &expression.text);
        let global_address = |value: &Value| match frame.memory_address(value)? {
            (Space::Global, address) => Some(address),
            _ => None,
        };
        if let Some(target) = frame.follow(&value) {
            if let Some(tensor) =
                global_address(&target).and_then(|at| tensor_at(frame, at, &target))
            {
                return Ok(tensor);
            }
            let whole = |address| self.whole_allocation(target.ty.clone(), address);
            let extent = global_address(&target).and_then(whole).ok_or_else(|| no_buffer(text))?;
            let storage = Storage::Memory(Space::Global, extent.address);
            return Ok((extent, Value { storage, ..target }));
        }
        require_length(&value, text)?;
        let (element, shape) = value.ty.shape();
        if shape.is_empty() {
            return Err(no_buffer(text));
        }
        let address = global_address(&value.first_byte()).unwrap_or(0);
        let first = frame.first_number_index(expression, &value);
        Ok((Extent { element, address, first, shape, source: ExtentSource::Plain }, value))
    }

    fn host_extent(&self, scope: HostScope, expression: &Expression) -> Result<Extent> {
        let (host, text) = (self.live_host()?, &expression.text);
        let base = expression.slice_base().unwrap_or(expression.clone());
        let Variable { reading, type_name, .. } = self.host_evaluate(scope, &base)?;
        if !reading.has_value() || reading.doubt().is_some() {
            return Err(unusable(text, &reading));
        }
        let vectors = HostVectors { host, scope };
        let (start, count) = match VectorKind::of(&type_name).and_then(|_| vectors.vector(&base)) {
            Some(_) if expression.is_slice() => vectors.opened(expression)?.host_parts()?,
            Some(vector) => vector.first_elements(text, vector.length).host_parts()?,
            None => expression.host_parts()?,
        };
        let number = |part: &str| host.number(scope, part).ok_or_else(|| no_buffer(text));
        let address = number(&format!("&{start}"))?;
        let type_of = |name: &String| host.type_of(name).or_log("a buffer's type is not known");
        let mut names = std::iter::successors(type_of(&start), type_of).take(MAX_ALIASES);
        let element = names.find_map(|name| Type::spelled(&name)).unwrap_or_else(Type::void);
        let Some(count) = count.as_deref().map(number).transpose()?.or(reading.length()) else {
            return self.whole_allocation(element, address).ok_or_else(|| no_buffer(text));
        };
        let first = self.host_first_index(scope, expression);
        Ok(Extent { element, address, first, shape: vec![count], source: ExtentSource::Plain })
    }

    /// Returns whether an expression is an array of numbers, or points into a known allocation.
    pub fn is_buffer_pointer(&self, expression: &Expression) -> bool {
        let extent = self.viewpoint().and_then(|at| match at.host_scope() {
            Some(scope) => self.host_extent(scope, expression),
            None => self.in_frame(at, |frame| Ok(self.gpu_extent(frame, expression)?.0)),
        });
        extent.is_ok_and(|extent| NumberArray::can_hold(&extent.element))
    }

    /// Reads a whole buffer. It fails unless every element has a value that is beyond doubt.
    pub fn buffer(&self, at: Viewpoint, expression: &Expression) -> Result<Buffer> {
        if let Some(scope) = at.host_scope() {
            let (extent, host) = (self.host_extent(scope, expression)?, self.live_host()?);
            let start = extent.address;
            let read = |at, size| host.read_anywhere(scope, start + at..start + at + size);
            return self.read_extent(extent, expression, read);
        }
        self.in_frame(at, |frame| {
            let (extent, whole) = self.gpu_extent(frame, expression)?;
            self.read_extent(extent, expression, |offset, size| {
                let part = whole.part(Type::array_of(Type::integer(1, false), Some(size)), offset);
                let expression = expression.text.clone();
                Err(Error::Value(match frame.load(&part).map_err(Reading::from) {
                    Ok(loaded) if loaded.doubt.is_none() => return Ok(loaded.bytes),
                    Ok(_) => ValueError::InDoubt(expression),
                    Err(part) => ValueError::PartlyMissing { expression, value: part.labelled() },
                }))
            })
        })
    }
}

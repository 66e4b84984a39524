//! Reads an array, a slice or a pointer's whole allocation in bulk, in GPU or host code.

use crate::arrays::require_length;
use crate::numbers::Numbers;
use crate::value::{Storage, Value};
use crate::{Expression, Frame, Inspector, Viewpoint};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::Doubt;
use warpdbg_interp::check::may_store_to;
use warpdbg_report::{Elements, Error, Reading, Result, Scalar, ValueError};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::{Focus, HostScope};

/// Small enough that malloc uses its memory again, in gdb too. Fresh pages cost more than the read.
const CHUNK_BYTES: u64 = 8 << 20;
const MAX_BYTES: u64 = 8 << 30;
/// A typedef of a typedef, and so on.
const MAX_ALIASES: usize = 6;

#[derive(Debug)]
pub struct Buffer {
    pub numbers: Numbers,
    /// The index of its first element.
    pub first: i64,
    /// What an index goes after to name an element, if anything does.
    pub base: Option<String>,
    /// More than one side for an array of arrays.
    pub shape: Vec<u64>,
    pub is_recomputed: bool,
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
        self.base.as_ref().map(|base| format!("{base}[{}]", self.first + index as i64))
    }

    fn row_length(&self) -> Option<u64> {
        self.shape[1..].last().copied()
    }

    fn is_recomputed(&self) -> bool {
        self.is_recomputed
    }
}

/// Where a buffer is.
struct Extent {
    element: Arc<Type>,
    address: u64,
    first: i64,
    shape: Vec<u64>,
    /// The extent is a framework's whole pool, which holds other arrays too.
    is_pool: bool,
}

impl Extent {
    fn bytes(&self, text: &str) -> Result<u64> {
        if self.is_pool {
            return Err(Error::Value(ValueError::Other(format!(
                "{text} points into a framework's pool, so its own length is not known; give a slice such as {text}[0..64]"
            ))));
        }
        if !Numbers::can_hold(&self.element) {
            return Err(Error::Value(ValueError::Other(format!(
                "the elements of {text} are no numbers; cast it, as in ((float*)p)[0..n]"
            ))));
        }
        let size =
            self.shape.iter().try_fold(self.element.size, |all, side| all.checked_mul(*side));
        match size.filter(|&size| size <= MAX_BYTES && self.address.checked_add(size).is_some()) {
            Some(0) => Err(Error::Value(ValueError::Other(format!("{text} has no elements")))),
            Some(size) => Ok(size),
            None => Err(Error::Value(ValueError::Other(format!(
                "{text} has more than {} GiB",
                MAX_BYTES >> 30
            )))),
        }
    }
}

fn no_buffer(text: &str) -> Error {
    Error::Value(ValueError::Other(format!(
        "{text} is no array, and points into no known allocation; give a slice such as {text}[0..64]"
    )))
}

impl Inspector<'_> {
    /// The allocation that holds an address, and whether a framework cuts its arrays from that.
    fn allocation(&self, address: u64) -> Option<(Range<u64>, bool)> {
        let on_cpu = self.target.interpreter().and_then(|cpu| {
            let state = cpu.shown();
            let buffers = state.memory().buffers().iter().filter(|buffer| !buffer.is_heap());
            buffers
                .map(|buffer| (buffer.address..buffer.address + buffer.size, buffer.is_pool()))
                .find(|(bytes, _)| bytes.contains(&address))
        });
        on_cpu.or_else(|| {
            let log = self.log()?;
            let (_, found) = log.journal.live.range(..=address).next_back()?;
            found.contains(address).then(|| (found.bytes(), log.is_pooled(found)))
        })
    }

    /// What a bare pointer stands for.
    fn whole_allocation(&self, element: Arc<Type>, pointer: u64) -> Option<Extent> {
        let ((all, is_pool), size) = (self.allocation(pointer)?, element.size);
        let before = (pointer - all.start).checked_div(size)?;
        let (address, first) = (pointer - before * size, -(before as i64));
        Some(Extent { element, address, first, is_pool, shape: vec![(all.end - address) / size] })
    }

    /// A GPU would have run them side by side, so a user may not expect the gap.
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

    /// `read` gets an offset and a size.
    fn read_extent(
        &self,
        (extent, expression): (Extent, &Expression),
        read: impl Fn(u64, u64) -> Result<Vec<u8>>,
    ) -> Result<Buffer> {
        let (text, size) = (&expression.text, extent.bytes(&expression.text)?);
        if let Some((all, _)) =
            self.allocation(extent.address).filter(|(all, _)| all.end < extent.address + size)
        {
            let count = (all.end - extent.address) / extent.element.size;
            self.context
                .warn(format!("only the first {count} elements of {text} lie in its allocation"));
        }
        self.warn_of_missing_blocks(extent.address);
        let mut bytes = Vec::new();
        for start in (0..size).step_by(CHUNK_BYTES as usize) {
            self.show_bytes_read(start, size)?;
            bytes.extend(read(start, CHUNK_BYTES.min(size - start))?);
        }
        let Extent { element, first, shape, .. } = extent;
        let base = Some(expression.indexed()).filter(|_| shape.len() == 1).flatten();
        Ok(Buffer {
            numbers: Numbers::new(element, bytes),
            first,
            base,
            shape,
            is_recomputed: self.target.interpreter().is_some(),
        })
    }

    fn gpu_extent(&self, frame: &Frame<'_>, expression: &Expression) -> Result<(Extent, Value)> {
        let value = frame.value(expression)?;
        let global = |value: &Value| match value.storage {
            Storage::Memory(space, address) => {
                Some(frame.thread.resolve(space, address)).filter(|own| own.0 == Space::Global)
            }
            _ => None,
        };
        if let Some(target) = frame.follow(&value) {
            let extent =
                global(&target).and_then(|(_, at)| self.whole_allocation(target.ty.clone(), at));
            let extent = extent.ok_or_else(|| no_buffer(&expression.text))?;
            let storage = Storage::Memory(Space::Global, extent.address);
            return Ok((extent, Value { storage, ..target }));
        }
        require_length(&value, &expression.text)?;
        let (mut element, mut shape) = (value.ty.clone(), Vec::new());
        while let Kind::Array { element: inner, count } = &element.kind {
            shape.push(count.unwrap_or(0));
            element = inner.clone();
        }
        if shape.is_empty() {
            return Err(no_buffer(&expression.text));
        }
        let (address, first) =
            (global(&value).map_or(0, |(_, at)| at), frame.first_index(expression));
        Ok((Extent { element, address, first, shape, is_pool: false }, value))
    }

    fn host_extent(&self, scope: HostScope, expression: &Expression) -> Result<Extent> {
        let (host, text) = (self.live_host()?, &expression.text);
        let (start, count) = expression.host_parts()?;
        let reading = self
            .host_evaluate(scope, &expression.slice_base().unwrap_or(expression.clone()))?
            .reading;
        if !reading.state.has_value() || reading.doubt().is_some() {
            return Err(Error::Value(ValueError::Other(format!(
                "{text} is {}",
                reading.labelled()
            ))));
        }
        let number =
            |text: &str| host.number(scope, text).ok_or_else(|| no_buffer(&expression.text));
        let address = number(&format!("&{start}"))?;
        let names =
            std::iter::successors(host.type_of(&start).ok(), |name| host.type_of(name).ok());
        let element = names
            .take(MAX_ALIASES)
            .find_map(|name| Type::spelled(&name))
            .unwrap_or_else(Type::void);
        let count = match (count, reading.length) {
            (Some(count), _) => number(&count)?,
            (None, Some(length)) => length,
            (None, None) => {
                return self.whole_allocation(element, address).ok_or_else(|| no_buffer(text));
            }
        };
        Ok(Extent {
            element,
            address,
            first: self.host_first_index(scope, expression),
            shape: vec![count],
            is_pool: false,
        })
    }

    /// Whether it is a pointer to numbers, in an allocation that is known.
    pub fn is_buffer_pointer(&self, expression: &Expression) -> bool {
        let extent = |at: Viewpoint| match at.focus {
            Focus::Host(thread) => {
                self.host_extent(HostScope { thread, frame: at.frame }, expression)
            }
            Focus::Gpu(_) => self.in_frame(at, |frame| Ok(self.gpu_extent(frame, expression)?.0)),
        };
        self.viewpoint().and_then(extent).is_ok_and(|own| Numbers::can_hold(&own.element))
    }

    /// It is refused unless every element has a value that is beyond doubt.
    pub fn buffer(&self, at: Viewpoint, expression: &Expression) -> Result<Buffer> {
        let text = &expression.text;
        if let Focus::Host(thread) = at.focus {
            let scope = HostScope { thread, frame: at.frame };
            let (extent, host) = (self.host_extent(scope, expression)?, self.live_host()?);
            let address = extent.address;
            let read =
                |offset, size| host.read_anywhere(scope, address + offset..address + offset + size);
            return self.read_extent((extent, expression), read);
        }
        self.in_frame(at, |frame| {
            let (extent, value) = self.gpu_extent(frame, expression)?;
            self.read_extent((extent, expression), |offset, size| {
                let part = value.part(Type::array_of(Type::integer(1, false), Some(size)), offset);
                match frame.load(&part) {
                    Ok(loaded) if loaded.doubt == Doubt::NONE => Ok(loaded.bytes),
                    Ok(_) => Err(Error::Value(ValueError::Other(format!(
                        "{text} is in doubt; `why` says more"
                    )))),
                    Err(gap) => Err(Error::Value(ValueError::Other(format!(
                        "some of {text} is {}",
                        Reading::from(gap).labelled()
                    )))),
                }
            })
        })
    }
}

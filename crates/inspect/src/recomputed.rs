//! Variables and registers in the interpreter, which knows bit by bit what a thread has assigned.

use crate::value::{Storage, Value};
use crate::{Frame, Thread};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Assignment, ProbedLocation, SlotState, Variable};
use warpdbg_interp::{Bits, CallView};
use warpdbg_ptx::syntax::{Class, Format, RegisterId};
use warpdbg_report::NoValue;
use warpdbg_source::types::Type;
use warpdbg_target::{Code, ptx_space};

/// A copy of a value that the interpreter holds in PTX registers.
#[derive(Debug)]
pub struct PtxValue {
    /// The bytes, with `None` for one that the compiler keeps nowhere.
    bytes: Vec<Option<Bits<u8>>>,
    /// The names of the registers, with commas between them.
    pub names: Option<Arc<str>>,
    /// The register and the slot to write, if the code would read what is written there.
    pub target: Option<(RegisterId, u32)>,
    /// The register that holds the value now, if one still does.
    pub register: Option<RegisterId>,
    /// Why the value is missing, if it has unset bits.
    if_unset: NoValue,
}

fn bytes_of(Bits { value, unset }: Bits<u64>, size: u64) -> impl Iterator<Item = Option<Bits<u8>>> {
    let bytes = value.to_le_bytes().into_iter().zip(unset.to_le_bytes());
    bytes.take(size as usize).map(|(value, unset)| Some(Bits { value, unset }))
}

fn assignment(unset: &[u8], bits: Range<u64>) -> Assignment {
    let is_set =
        |bit: u64| unset.get(bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 0);
    let of_bit = |bit| if is_set(bit) { Assignment::Always } else { Assignment::Never };
    match unset.iter().all(|byte| *byte == 0) {
        true => Assignment::Always,
        false => bits.map(of_bit).reduce(Assignment::join).unwrap_or(Assignment::Always),
    }
}

impl PtxValue {
    fn into_value(self, ty: Arc<Type>) -> Value {
        Value::new(ty, Storage::Ptx(Arc::new(self), 0))
    }

    pub(crate) fn is_wider_than(&self, size: usize) -> bool {
        self.bytes.len() > size
    }

    /// Returns the bytes from `start` on that hold these bits, if all of the bits are set.
    pub fn load(&self, start: u64, bits: Range<u64>) -> Result<Vec<u8>, NoValue> {
        let rest = self.bytes.get(start as usize..).ok_or(NoValue::Unreadable)?;
        let bytes = rest.get(..bits.end.div_ceil(8) as usize).ok_or(NoValue::Unreadable)?;
        let bytes: Vec<_> =
            Option::from_iter(bytes.iter().copied()).ok_or(NoValue::OPTIMIZED_AWAY)?;
        match assignment(&Vec::from_iter(bytes.iter().map(|byte| byte.unset)), bits) {
            Assignment::Always => Ok(bytes.iter().map(|byte| byte.value).collect()),
            _ => Err(self.if_unset),
        }
    }
}

impl Thread<'_> {
    /// Looks at the interpreter's call at this depth. Returns `None` on any other machine.
    pub(crate) fn in_call<T>(
        &self,
        depth: usize,
        look: impl FnOnce(CallView<'_>) -> Option<T>,
    ) -> Option<T> {
        let state = self.machine.interpreter_state()?;
        look(state.thread(self.lane.thread.into())?.calls().nth(depth)?)
    }

    /// Returns whether these bits of memory have been set, if the machine is an interpreter.
    pub(crate) fn exact_assignment(
        &self,
        space: Space,
        address: u64,
        bits: Range<u64>,
    ) -> Option<Assignment> {
        let (state, size) = (self.machine.interpreter_state()?, bits.end.div_ceil(8) as usize);
        // In a rerun, this read fetches the memory from the GPU.
        self.memory(space, address, size).ok();
        let read = state.read(self.lane.thread.into(), ptx_space(space), address, size);
        Some(read.map_or(Assignment::Always, |read| assignment(&read.unset, bits)))
    }
}

/// Clears the bits beyond a register's width.
fn narrowed(code: &Code, register: RegisterId, bits: Bits<u64>) -> Bits<u64> {
    let width = code.function.statements().map_or(64, |body| body.registers[register.0].ty.width());
    let mask = u64::MAX >> 64_u32.saturating_sub(width);
    Bits { value: bits.value & mask, unset: bits.unset & mask }
}

impl Frame<'_> {
    pub(crate) fn is_in_rerun(&self) -> bool {
        let state = self.thread.machine.interpreter_state();
        state.is_some_and(|state| state.launch().rerun().is_some())
    }

    /// Returns why a value in memory is missing, given that it has unset bits.
    pub(crate) fn why_unset(&self, value: &Value) -> NoValue {
        let is_in_flight = |(space, address)| {
            let (state, thread) =
                (self.thread.machine.interpreter_state(), self.thread.lane.thread);
            let size = value.ty.size as usize;
            state.is_some_and(|it| it.is_in_flight(thread.into(), ptx_space(space), address, size))
        };
        match self.memory_address(value) {
            Some(place) if is_in_flight(place) => NoValue::InFlight,
            _ if self.is_in_rerun() => NoValue::UnsetInRerun,
            Some((Space::Global, _)) if self.is_recomputed() => NoValue::Poison,
            _ => NoValue::UNASSIGNED,
        }
    }

    /// Finds a variable in the interpreter. A probe has copied its value into a slot as it was
    /// assigned, so it outlives its register. Unset bits make it unassigned or poisoned.
    pub(crate) fn recomputed_value(&self, code: &Code, variable: &Variable) -> Value {
        let (slot, ty) = (variable.slot(), variable.ty.clone());
        let (tag, bits) = match slot.map(|slot| self.thread.in_call(self.depth, |c| c.slot(slot))) {
            Some(Some(copy)) => copy,
            Some(None) => return Value::missing(ty, NoValue::NotInDump),
            None => (0, Bits { value: 0, unset: 0 }),
        };
        let if_unset = match (self.is_in_rerun(), ty.is_aggregate()) {
            (true, _) => NoValue::UnsetInRerun,
            (false, true) => NoValue::UNASSIGNED,
            (false, false) => NoValue::Poison,
        };
        let state = SlotState { tag, is_unset: if_unset == NoValue::Poison && bits.unset & 1 == 1 };
        let (location, doubt) = code.function.locate_probed(variable, code.offset, state);
        let name = |register: RegisterId| {
            code.function.statements().map_or("", |body| &body.registers[register.0].name)
        };
        let held = |bytes, names: &str, target: Option<(RegisterId, u32)>| {
            let names = (!names.is_empty()).then(|| names.into());
            let register = target.map(|(register, _)| register);
            PtxValue { bytes, names, target, register, if_unset }.into_value(ty.clone())
        };
        let mut value = match location {
            ProbedLocation::Kept(register) => {
                let bits = narrowed(code, register, bits);
                let slot = slot.filter(|_| self.register_bits(register) == Some(bits));
                let bytes = bytes_of(bits, ty.size).collect();
                held(bytes, name(register), slot.map(|slot| (register, slot)))
            }
            ProbedLocation::Parts(parts) => {
                let bytes = parts.iter().flat_map(|&(register, size)| {
                    let bits = register.and_then(|register| self.register_bits(register));
                    bits.map_or_else(|| vec![None; size as usize], |b| bytes_of(b, size).collect())
                });
                let names = Vec::from_iter(parts.iter().filter_map(|part| part.0.map(name)));
                held(bytes.collect(), &names.join(","), None)
            }
            ProbedLocation::Behind(_) if bits.unset != 0 => Value::missing(ty, if_unset),
            ProbedLocation::Behind(offset) => {
                let address = bits.value.wrapping_add_signed(offset);
                Value::new(ty, Storage::Memory(Space::Generic, address))
            }
            ProbedLocation::Other(location) => self.value_in(variable, &location),
        };
        value.doubt |= doubt;
        // After a branch on an unset value, a GPU may have gone the other way.
        let has_guessed = self.thread.machine.interpreter_state().is_some_and(|state| {
            let thread = state.thread(self.thread.lane.thread.into());
            thread.is_some_and(|thread| thread.first_unset_branch().is_some())
        });
        value.doubt.maybe_unassigned |= has_guessed && !variable.is_parameter;
        value
    }

    /// Returns why a value is missing, given that it was computed from something unset.
    pub(crate) fn why_computed_unset(&self) -> NoValue {
        if self.is_in_rerun() { NoValue::UnsetInRerun } else { NoValue::Poison }
    }

    /// Makes a value that lies nowhere from bytes that the interpreter has computed.
    pub(crate) fn value_of_bits(&self, ty: Arc<Type>, bits: Bits<Vec<u8>>) -> Value {
        let bytes = bits
            .value
            .into_iter()
            .zip(bits.unset)
            .map(|(value, unset)| Some(Bits { value, unset }));
        let (bytes, if_unset) = (bytes.collect(), self.why_computed_unset());
        PtxValue { bytes, names: None, target: None, register: None, if_unset }.into_value(ty)
    }

    /// Finds a PTX register and its type. The name `r5` means `%r5`.
    pub(crate) fn ptx_register(&self, name: &str) -> Option<(RegisterId, Arc<Type>)> {
        let body = self.code()?.function.statements()?;
        let register = body.register(&format!("%{name}")).or(body.register(name))?;
        let declared = body.registers[register.0].ty;
        let ty = match declared.class {
            Class::Predicate => Type::bool(),
            Class::Float(Format::Single) => Type::float(),
            Class::Float(Format::Double) => Type::double(),
            class => Type::integer(declared.bytes().min(8), class == Class::Signed),
        };
        Some((register, ty))
    }

    fn register_bits(&self, register: RegisterId) -> Option<Bits<u64>> {
        let bits = self.thread.in_call(self.depth, |call| call.register(register))?;
        Some(narrowed(self.code()?, register, bits))
    }

    pub(crate) fn register_value(&self, register: RegisterId, ty: Arc<Type>) -> Value {
        let Some(bits) = self.register_bits(register) else {
            return Value::missing(ty, NoValue::NotInDump);
        };
        let (bytes, register) = (bytes_of(bits, ty.size).collect(), Some(register));
        let if_unset = if self.is_in_rerun() { NoValue::UnsetInRerun } else { NoValue::UNASSIGNED };
        PtxValue { bytes, names: None, target: None, register, if_unset }.into_value(ty)
    }

    /// Reads the PTX registers that have a value. Returns `None` unless the frame's code is PTX.
    pub(crate) fn ptx_registers(&self) -> Option<Vec<warpdbg_report::Variable>> {
        let describe = |name: &str| {
            let (register, ty) = self.ptx_register(name)?;
            Some(self.reader().named(&format!("${name}"), &self.register_value(register, ty)))
        };
        let all = self.code()?.function.statements()?.registers.iter();
        let all = all.filter_map(|register| describe(register.name.trim_start_matches('%')));
        Some(all.filter(|register| register.reading.has_value()).collect())
    }
}

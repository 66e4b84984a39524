//! Variables and registers in the interpreter, which knows bit by bit what a thread has assigned.

use crate::describe::Page;
use crate::value::{Gap, Storage, Value};
use crate::{Frame, Thread};
use std::ops::Range;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Assignment, DeadCause, DeadReason, ProbedLocation, SlotState, Variable};
use warpdbg_interp::{Bits, CallView};
use warpdbg_ptx::syntax::{Class, Format, RegisterId};
use warpdbg_report::UnknownReason;
use warpdbg_source::types::Type;
use warpdbg_target::{Code, ptx_space};

/// A value that has been taken from PTX registers.
#[derive(Debug)]
pub struct Kept {
    /// `None` for a byte that the compiler keeps nowhere.
    bytes: Vec<Option<Bits<u8>>>,
    pub place: String,
    /// The register and the slot to write, if the code would read what is written there.
    pub target: Option<(RegisterId, u32)>,
    /// The one that holds it now.
    pub register: Option<RegisterId>,
    /// What its unset bits mean.
    gap: Gap,
}

fn bytes_of(Bits { value, unset }: Bits<u64>, size: u64) -> impl Iterator<Item = Option<Bits<u8>>> {
    let bytes = value.to_le_bytes().into_iter().zip(unset.to_le_bytes());
    bytes.take(size as usize).map(|(value, unset)| Some(Bits { value, unset }))
}

fn assignment(unset: &[u8], bits: Range<u64>) -> Assignment {
    let of_bit = |bit: u64| match unset.get(bit as usize / 8).map(|byte| byte >> (bit % 8) & 1) {
        Some(0) => Assignment::Always,
        _ => Assignment::Never,
    };
    match unset.iter().all(|byte| *byte == 0) {
        true => Assignment::Always,
        false => bits.map(of_bit).reduce(Assignment::join).unwrap_or(Assignment::Always),
    }
}

impl Kept {
    pub fn is_wider_than(&self, size: usize) -> bool {
        self.bytes.len() > size
    }

    /// The bytes from `start` on that hold these bits.
    pub fn load(&self, start: u64, bits: Range<u64>) -> Result<Vec<u8>, Gap> {
        let bytes = self
            .bytes
            .get(start as usize..)
            .and_then(|rest| rest.get(..bits.end.div_ceil(8) as usize));
        let bytes = bytes
            .ok_or(Gap::Unknown(UnknownReason::Unreadable))?
            .iter()
            .copied()
            .collect::<Option<Vec<_>>>();
        let bytes =
            bytes.ok_or(Gap::Dead(DeadCause { reason: DeadReason::OptimizedAway, line: None }))?;
        match assignment(&Vec::from_iter(bytes.iter().map(|byte| byte.unset)), bits) {
            Assignment::Always => Ok(bytes.iter().map(|byte| byte.value).collect()),
            _ => Err(self.gap),
        }
    }
}

impl Thread<'_> {
    /// `None` unless the machine is an interpreter.
    pub(crate) fn in_call<T>(
        &self,
        depth: usize,
        look: impl FnOnce(CallView<'_>) -> Option<T>,
    ) -> Option<T> {
        look(
            self.machine
                .interpreter_state()?
                .thread(self.lane.thread.into())?
                .calls()
                .nth(depth)?,
        )
    }

    /// Whether these bits of memory have been set, if the machine knows.
    pub(crate) fn exact_assignment(
        &self,
        space: Space,
        address: u64,
        bits: Range<u64>,
    ) -> Option<Assignment> {
        let state = self.machine.interpreter_state()?;
        // In a rerun, that fetches it.
        self.memory(space, address, bits.end.div_ceil(8) as usize).ok();
        let read = || {
            state.read(
                self.lane.thread.into(),
                ptx_space(space),
                address,
                bits.end.div_ceil(8) as usize,
            )
        };
        Some(read().map_or(Assignment::Always, |read| assignment(&read.unset, bits)))
    }
}

/// The bits of a register that count.
fn narrowed(code: &Code, register: RegisterId, bits: Bits<u64>) -> Bits<u64> {
    let width = code.function.statements().map_or(64, |body| body.registers[register.0].ty.width());
    let mask = u64::MAX >> 64_u32.saturating_sub(width);
    Bits { value: bits.value & mask, unset: bits.unset & mask }
}

impl Frame<'_> {
    fn is_in_rerun(&self) -> bool {
        self.thread
            .machine
            .interpreter_state()
            .is_some_and(|state| state.launch().rerun().is_some())
    }

    /// Why unset bits of memory have no value.
    pub(crate) fn unset_gap(&self, value: &Value) -> Gap {
        match value.storage {
            _ if self.is_in_rerun() => Gap::Unknowable,
            Storage::Memory(space, at)
                if self.is_recomputed() && self.thread.resolve(space, at).0 == Space::Global =>
            {
                Gap::Spoiled
            }
            _ => Gap::UNASSIGNED,
        }
    }

    pub(crate) fn recomputed_value(&self, code: &Code, variable: &Variable) -> Value {
        let stored = |storage| Value::new(variable.ty.clone(), storage);
        let (slot, size) = (variable.slot(), variable.ty.size);
        let kept = slot.and_then(|slot| self.thread.in_call(self.depth, |call| call.slot(slot)));
        let (tag, bits) = match kept {
            Some(kept) => kept,
            None if slot.is_some() => {
                return stored(Storage::Missing(Gap::Unknown(UnknownReason::NotInDump)));
            }
            None => (0, Bits { value: 0, unset: 0 }),
        };
        let gap = match (self.is_in_rerun(), variable.ty.is_aggregate()) {
            (true, _) => Gap::Unknowable,
            (false, true) => Gap::UNASSIGNED,
            (false, false) => Gap::Spoiled,
        };
        let binding = SlotState { tag, is_unset: gap == Gap::Spoiled && bits.unset & 1 == 1 };
        let (whereabouts, doubt) = code.function.locate_probed(variable, code.offset, binding);
        let read = |register| {
            Some(narrowed(
                code,
                register,
                self.thread.in_call(self.depth, |call| call.register(register))?,
            ))
        };
        let name = |register: RegisterId| {
            code.function.statements().map_or("", |body| &body.registers[register.0].name)
        };
        let in_registers = |kept| stored(Storage::Kept(Arc::new(kept), 0));
        let mut value = match whereabouts {
            ProbedLocation::Kept(register) => {
                let bits = narrowed(code, register, bits);
                let target =
                    slot.filter(|_| read(register) == Some(bits)).map(|slot| (register, slot));
                in_registers(Kept {
                    bytes: bytes_of(bits, size).collect(),
                    place: name(register).to_owned(),
                    target,
                    register: target.map(|(register, _)| register),
                    gap,
                })
            }
            ProbedLocation::Parts(parts) => {
                let part =
                    |&(register, size): &(Option<RegisterId>, u64)| match register.and_then(read) {
                        Some(bits) => bytes_of(bits, size).collect(),
                        None => vec![None; size as usize],
                    };
                let place =
                    Vec::from_iter(parts.iter().filter_map(|(register, _)| register.map(name)))
                        .join(",");
                in_registers(Kept {
                    bytes: parts.iter().flat_map(part).collect(),
                    place,
                    target: None,
                    register: None,
                    gap,
                })
            }
            ProbedLocation::Behind(_) if bits.unset != 0 => stored(Storage::Missing(gap)),
            ProbedLocation::Behind(offset) => {
                stored(Storage::Memory(Space::Generic, bits.value.wrapping_add_signed(offset)))
            }
            ProbedLocation::Other(verdict) => self.value_by(variable, &verdict),
        };
        value.doubt |= doubt;
        // A GPU may have gone the other way.
        let has_guessed = self.thread.machine.interpreter_state().is_some_and(|state| {
            state
                .thread(self.thread.lane.thread.into())
                .is_some_and(|own| own.first_unset_branch().is_some())
        });
        value.doubt.maybe_unassigned |= has_guessed && !variable.is_parameter;
        value
    }

    /// `$r5` is the PTX register `%r5`.
    pub fn ptx_register(&self, name: &str) -> Option<(RegisterId, Arc<Type>)> {
        let body = self.code()?.function.statements()?;
        let register = body.register(&format!("%{name}")).or(body.register(name))?;
        let own = body.registers[register.0].ty;
        Some((
            register,
            match own.class {
                Class::Predicate => Type::bool(),
                Class::Float(Format::Single) => Type::float(),
                Class::Float(Format::Double) => Type::double(),
                class => Type::integer(own.bytes().min(8), class == Class::Signed),
            },
        ))
    }

    pub fn register_value(&self, register: RegisterId, ty: Arc<Type>) -> Value {
        let found =
            self.code().zip(self.thread.in_call(self.depth, |call| call.register(register)));
        let kept = |(code, bits)| Kept {
            bytes: bytes_of(narrowed(code, register, bits), ty.size).collect(),
            place: String::new(),
            target: None,
            register: Some(register),
            gap: if self.is_in_rerun() { Gap::Unknowable } else { Gap::UNASSIGNED },
        };
        let storage = found
            .map_or(Storage::Missing(Gap::Unknown(UnknownReason::NotInDump)), |found| {
                Storage::Kept(Arc::new(kept(found)), 0)
            });
        Value::new(ty, storage)
    }

    /// Those that have a value. `None` unless its code is PTX.
    pub(crate) fn ptx_registers(&self) -> Option<Vec<warpdbg_report::Variable>> {
        let describe = |name: &str| {
            let ((register, ty), name) = (self.ptx_register(name)?, format!("${name}"));
            Some(self.describer(None, Page::NORMAL).describe(
                &name,
                &name,
                &self.register_value(register, ty),
            ))
        };
        let all = self.code()?.function.statements()?.registers.iter();
        let all = all.filter_map(|register| describe(register.name.trim_start_matches('%')));
        Some(all.filter(|register| register.reading.state.has_value()).collect())
    }
}

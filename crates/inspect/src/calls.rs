//! Runs a device function for an expression, on a copy of the interpreter's state.

use crate::Frame;
use crate::number::is_signed;
use crate::value::{Storage, Value};
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::Doubt;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_interp::{Bits, CallFailure, Passed, Returned};
use warpdbg_ptx::syntax::Space;
use warpdbg_report::NoValue;
use warpdbg_source::types::{Kind, Type};

/// The largest object that is copied into a call or out of it.
const MAX_COPIED_BYTES: u64 = 64 << 10;
/// PTX passes a smaller integer in a parameter of this size.
const PROMOTED_BYTES: usize = 4;

impl Frame<'_> {
    /// Calls the function that starts at `start`. Each argument is paired with whether it is passed
    /// by reference, and has its parameter's type already. A reference result stands for its target.
    pub(crate) fn call(
        &self,
        start: Pc,
        arguments: &[(Value, bool)],
        result: &Arc<Type>,
    ) -> Result<Value, NoValue> {
        let mut doubt = Doubt::NONE;
        let pass = |(value, is_reference): &_| self.pass(value, *is_reference, &mut doubt);
        let passed: Vec<_> = arguments.iter().map(pass).collect::<Result<_, _>>()?;
        let returned = self.thread.machine.call(self.thread.lane.thread, start, &passed);
        let returned = returned.map_err(|failure| match failure {
            CallFailure::Unsupported => NoValue::CallUnsupported,
            CallFailure::Faulted => NoValue::CallFaults,
            CallFailure::Waits => NoValue::CallWaits,
            CallFailure::TooLong => NoValue::CallTooLong,
            CallFailure::Undecided => self.why_computed_unset(),
        })?;
        let value = match &result.kind {
            Kind::Reference(to) => self.target_of_result(&returned, to.target())?,
            _ => self.copy_of_result(&returned, returned.result.clone(), result.clone()),
        };
        Ok(Value { doubt, ..value })
    }

    fn pass(
        &self,
        value: &Value,
        is_reference: bool,
        doubt: &mut Doubt,
    ) -> Result<Passed, NoValue> {
        *doubt |= value.doubt;
        if is_reference && let Some(address) = self.address_of(value) {
            return Ok(Passed::Value(Bits::known(self.load(&address)?.bytes)));
        }
        let mut bits = match value.ty.is_aggregate() {
            true => self.bits_of_object(value)?,
            false => Bits::known(self.load(value)?.bytes),
        };
        if is_reference {
            return Ok(Passed::Temporary(bits));
        }
        let is_integer =
            matches!(value.ty.kind, Kind::Integer { .. } | Kind::Bool | Kind::Enum { .. });
        if is_integer && bits.value.len() < PROMOTED_BYTES {
            let is_negative =
                is_signed(&value.ty) && bits.value.last().is_some_and(|top| *top >= 0x80);
            bits.value.resize(PROMOTED_BYTES, if is_negative { 0xff } else { 0 });
            bits.unset.resize(PROMOTED_BYTES, 0);
        }
        Ok(Passed::Value(bits))
    }

    /// Returns the bytes of an object, in which those that have no value are unset.
    fn bits_of_object(&self, object: &Value) -> Result<Bits<Vec<u8>>, NoValue> {
        if object.ty.size > MAX_COPIED_BYTES {
            return Err(NoValue::CallUnsupported);
        }
        let byte = Type::integer(1, false);
        let read = |offset| match self.load(&object.element(&byte, offset)) {
            Ok(loaded) => (loaded.bytes[0], 0),
            Err(_) => (0, 0xff),
        };
        let (value, unset) = (0..object.ty.size).map(read).unzip();
        Ok(Bits { value, unset })
    }

    /// Returns what a result refers to: the place itself, unless the call has made or changed it.
    fn target_of_result(&self, returned: &Returned, ty: Arc<Type>) -> Result<Value, NoValue> {
        if returned.result.unset.iter().any(|bits| *bits != 0) {
            return Err(self.why_computed_unset());
        }
        let (thread, address) =
            (self.thread.lane.thread.into(), little_endian(&returned.result.value));
        let place = Value::new(ty.clone(), Storage::Memory(warpdbg_cuda::Space::Generic, address));
        if ty.size > MAX_COPIED_BYTES {
            return Err(NoValue::CallUnsupported);
        }
        let read = |state: &warpdbg_interp::State| {
            state.read(thread, Space::Generic, address, ty.size as usize)
        };
        // In a rerun, this fetches the memory from the GPU.
        self.assignment(&place);
        let before = self.thread.machine.interpreter_state().and_then(|state| read(&state));
        Ok(match read(&returned.state) {
            Some(after) if before.as_ref() != Some(&after) => {
                self.copy_of_result(returned, after, ty)
            }
            _ => Value { may_be_base: true, ..place },
        })
    }

    /// Makes a value of bytes that a call has left. A pointer into the call's own stack has no value.
    fn copy_of_result(&self, returned: &Returned, mut bits: Bits<Vec<u8>>, ty: Arc<Type>) -> Value {
        for (word, unset) in bits.value.chunks_exact(8).zip(bits.unset.chunks_exact_mut(8)) {
            if returned.scratch.contains(&little_endian(word)) {
                unset.fill(0xff);
            }
        }
        self.value_of_bits(ty, bits)
    }
}

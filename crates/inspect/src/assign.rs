//! Assigns to variables, for `set var`.

use crate::thread::WordLocation;
use crate::value::{Storage, Value};
use crate::{Expression, Frame, Inspector, Viewpoint, number};
use warpdbg_cuda::{Place, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{DeadReason, Piece};
use warpdbg_report::{Error, Reading, Result};
use warpdbg_target::{Process, USUAL_ELEMENTS};

impl Inspector<'_> {
    /// Writes a value to a variable, an element or a member. Run control must be told afterwards.
    pub fn write(&self, at: Viewpoint, place: &Expression, new: &Expression) -> Result<()> {
        let refuse = |why: &str| Error::CannotAssign { name: place.text.clone(), why: why.into() };
        if let Some(scope) = at.host_scope() {
            let host = self.live_host()?;
            if place.relocated(&|place, used| host.on_device(scope, place, used))?
                != place.for_gdb()?
            {
                return Err(refuse("it is in device memory; set it from a GPU thread"));
            }
            let assignment = format!("{} = {}", place.text, new.text);
            return host.value(scope, &assignment, USUAL_ELEMENTS).map(drop);
        }
        self.in_frame(at, |frame| {
            let target = frame.value(place)?;
            if let Err(why) = frame.load(&target) {
                let reading = Reading::from(why);
                let unassigned = reading.dead_reason() == Some(DeadReason::Unassigned);
                let advice = if unassigned { "; step past its first assignment" } else { "" };
                return Err(refuse(&format!("it is {} ({why}){advice}", reading.state().word())));
            } else if target.bits.is_some() {
                return Err(refuse("bit fields cannot be set"));
            }
            let missing = || refuse(&format!("{} has no value here", new.text));
            let (value, _) = frame.number_for(new, &target.ty)?.ok_or_else(missing)?;
            if number::is_out_of_range(&target.ty, &value) {
                return Err(refuse(&format!("{value} does not fit in {}", target.ty.name)));
            }
            let bits = number::encode(&target.ty, &value);
            let bytes = bits.ok_or_else(|| refuse("it is not a number"))?.to_le_bytes();
            let bytes = &bytes[..target.ty.size.min(16) as usize];
            self.store(frame, &target, bytes, &refuse).map_err(|error| match error {
                Error::GdbRefused(why) => refuse(&why),
                Error::Value(why) => refuse(&why.to_string()),
                other => other,
            })
        })
    }

    fn store(
        &self,
        frame: &Frame<'_>,
        target: &Value,
        bytes: &[u8],
        refuse: &dyn Fn(&str) -> Error,
    ) -> Result<()> {
        let id = frame.thread.lane.thread;
        if let (Storage::Ptx(held, 0), Some(cpu)) = (&target.storage, self.target.interpreter())
            && !held.is_wider_than(bytes.len())
        {
            let why = match held.register {
                Some(_) => "set the variable that it holds",
                None if held.names.is_none() => "it is not a variable",
                None => "the code has reused its register, and does not read it again",
            };
            let place = held.target.ok_or_else(|| refuse(why))?;
            return cpu.write_kept(id, frame.depth, place, little_endian(bytes));
        }
        let process = self.process()?;
        match &target.storage {
            Storage::Memory(Space::Parameter, _) => {
                Err(refuse("the kernel has already read its arguments, which are constant"))
            }
            Storage::Memory(space, address) => {
                let (space, address) = frame.thread.resolve(*space, *address);
                process.write_memory(id, space, address, bytes)
            }
            Storage::Pieces(pieces, 0) => {
                let words = bytes.chunks(4).map(|word| little_endian(word) as u32);
                let mut pairs = pieces.iter().zip(words);
                pairs.try_for_each(|(piece, word)| store_piece(process, frame, piece, word))
            }
            _ => Err(refuse("it is not a variable")),
        }
    }
}

/// Writes every copy of a piece, since the code may read any of them next.
fn store_piece(process: &dyn Process, frame: &Frame<'_>, piece: &Piece, value: u32) -> Result<()> {
    let (thread, id) = (frame.thread, frame.thread.lane.thread);
    for &place in piece.places.iter().flatten() {
        let Ok(location) = thread.locate(frame.depth, place) else { continue };
        let shift = if matches!(place, Place::UpperHalf(_)) { 16 } else { 0 };
        // A byte lives in a 16-bit PTX register, and the word's other half holds another value.
        let mask = if piece.size <= 2 { 0xffff << shift } else { u32::MAX };
        let word = thread.word(location).unwrap_or(0) & !mask | value << shift;
        match location {
            WordLocation::Register(register) => process.write_register(id, register, word)?,
            WordLocation::Local(address) => {
                process.write_memory(id, Space::Local, address, &word.to_le_bytes())?
            }
        }
    }
    Ok(())
}

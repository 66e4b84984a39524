//! `set var`.

use crate::thread::Raw;
use crate::value::{Storage, Value};
use crate::{Expression, Frame, Inspector, Viewpoint, number};
use warpdbg_cuda::{Place, Space};
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{DeadReason, Piece};
use warpdbg_report::{Error, Reading, Reason, Result, ValueError};
use warpdbg_target::{Focus, HostScope, Process, USUAL_ELEMENTS};

impl Inspector<'_> {
    /// Writes a value to a variable, an element or a member. Run control must be told afterwards.
    pub fn write(&self, at: Viewpoint, place: &Expression, new: &Expression) -> Result<()> {
        if let Focus::Host(thread) = at.focus {
            let scope = HostScope { thread, frame: at.frame };
            let on_device = place.for_gdb(&|place| self.live_host()?.on_device(scope, place))?;
            if on_device.contains("@global") {
                let why = "it is in device memory; set it from a GPU thread".to_owned();
                return Err(Error::CannotAssign { name: place.text.clone(), why });
            }
            self.live_host()?.value(
                scope,
                &format!("{} = {}", place.text, new.text),
                USUAL_ELEMENTS,
            )?;
            return Ok(());
        }
        let refuse = |why: String| Error::CannotAssign { name: place.text.clone(), why };
        self.in_frame(at, |frame| {
            let target = frame.value(place)?;
            match frame.load(&target) {
                Err(gap) => {
                    let reading = Reading::from(gap);
                    let unassigned = reading.reason == Some(Reason::Dead(DeadReason::Unassigned));
                    let advice = if unassigned { "; step past its first assignment" } else { "" };
                    return Err(refuse(format!(
                        "it is {} ({}){advice}",
                        reading.state.word(),
                        reading.summary()
                    )));
                }
                Ok(_) if target.bits.is_some() => {
                    return Err(refuse("bit fields cannot be set".into()));
                }
                Ok(_) => {}
            }
            let (value, _) = frame
                .number_for(new, &target.ty)?
                .ok_or_else(|| refuse(format!("{} has no value here", new.text)))?;
            if number::is_out_of_range(&target.ty, &value) {
                return Err(refuse(format!("{value} does not fit in {}", target.ty.name)));
            }
            let bits = number::encode(&target.ty, &value)
                .ok_or_else(|| refuse("it is not a number".into()))?;
            let bytes = &bits.to_le_bytes()[..target.ty.size.min(16) as usize];
            let stored = match (&target.storage, self.target.interpreter()) {
                (Storage::Kept(kept, 0), Some(cpu)) if !kept.is_wider_than(bytes.len()) => {
                    match kept.target {
                        Some(place) => cpu.write_kept(
                            frame.thread.lane.thread,
                            frame.depth,
                            place,
                            bits as u64,
                        ),
                        None if kept.register.is_some() => Err(Error::Value(ValueError::Other(
                            "set the variable that it holds".into(),
                        ))),
                        None => Err(Error::Value(ValueError::Other(
                            "the code has reused its register, and does not read it again".into(),
                        ))),
                    }
                }
                _ => store(self.process()?, frame, &target, bytes),
            };
            stored.map_err(|error| match error {
                Error::GdbRefused(why) => refuse(why),
                Error::Value(why) => refuse(why.to_string()),
                other => other,
            })
        })
    }
}

fn store(process: &dyn Process, frame: &Frame<'_>, target: &Value, bytes: &[u8]) -> Result<()> {
    let cannot = |why: &str| Err(Error::Value(ValueError::Other(why.to_owned())));
    match &target.storage {
        Storage::Memory(Space::Parameter, _) => {
            cannot("the kernel has already read its arguments, which are constant")
        }
        Storage::Memory(space, address) => {
            let (space, address) = frame.thread.resolve(*space, *address);
            process.write_memory(frame.thread.lane.thread, space, address, bytes)
        }
        Storage::Pieces(pieces, 0) => {
            pieces.iter().zip(bytes.chunks(4)).try_for_each(|(piece, bytes)| {
                store_piece(process, frame, piece, little_endian(bytes) as u32)
            })
        }
        _ => cannot("it is not a variable"),
    }
}

/// Writes every copy, since the code may read any of them next.
fn store_piece(process: &dyn Process, frame: &Frame<'_>, piece: &Piece, value: u32) -> Result<()> {
    let thread = frame.thread;
    for &place in piece.places.iter().flatten() {
        let Ok(raw) = thread.locate(frame.depth, place) else { continue };
        let shift = if matches!(place, Place::UpperHalf(_)) { 16 } else { 0 };
        // A byte lives in a 16-bit PTX register, whose other half belongs to someone else.
        let mask = if piece.size <= 2 { 0xffff << shift } else { u32::MAX };
        let word = thread.word(raw).unwrap_or(0) & !mask | value << shift;
        match raw {
            Raw::Register(register) => {
                process.write_register(thread.lane.thread, register, word)?
            }
            Raw::Local(address) => process.write_memory(
                thread.lane.thread,
                Space::Local,
                address,
                &word.to_le_bytes(),
            )?,
        }
    }
    Ok(())
}

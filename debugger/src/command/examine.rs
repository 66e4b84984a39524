//! gdb's `x`.

use super::clauses::optional_number;
use super::{Action, action};
use crate::Session;
use std::sync::Arc;
use warpdbg_cuda::{Pc, Space};
use warpdbg_inspect::{Expression, Format};
use warpdbg_report::{Error, Examined, ExaminedRow, Report, Result, Scalar, ValueError};
use warpdbg_source::types::{Kind, Type};

const MAX_COUNT: u32 = 4096;
const ROW_BYTES: u64 = 16;
const MAX_COLUMNS: u64 = 8;

#[derive(Clone, Copy)]
enum Shape {
    /// Units in this format, with their size in bytes if the command gives one.
    Units(Format, Option<u64>),
    Strings,
    Instructions,
}

fn shape(letters: &str) -> Result<Shape> {
    let size = letters.chars().find_map(|letter| "bhwg".find(letter)).map(|power| 1 << power);
    Ok(match &*letters.replace(['b', 'h', 'w', 'g'], "") {
        "s" => Shape::Strings,
        "i" => Shape::Instructions,
        "" | "x" => Shape::Units(Format::PaddedHex, size),
        "a" => Shape::Units(Format::Hex, Some(8)),
        "c" => Shape::Units(Format::Character, size.or(Some(1))),
        letter => Shape::Units(Format::parse(letter)?, size),
    })
}

pub(crate) fn examine(text: &str) -> Result<Action> {
    let (options, text) = match text.strip_prefix('/') {
        Some(rest) => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        None => ("", text),
    };
    if options.starts_with('-') {
        return Err(Error::syntax("it reads forwards; start earlier, as in `x/2dw p - 2`"));
    }
    if text.is_empty() {
        return Err(Error::syntax("it needs an address each time, as in `x/4fw p + 4`"));
    }
    let letters = options.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u32 = optional_number(&options[..options.len() - letters.len()])?.unwrap_or(1);
    if count > MAX_COUNT {
        return Err(Error::syntax(format!(
            "it reads at most {MAX_COUNT} units; `dump` takes a whole buffer"
        )));
    }
    let (shape, expression) = (shape(letters)?, Expression::parse(text)?);
    action(move |session| show(session, &expression, shape, count))
}

/// Returns the type of the units to show. With no `size`, a pointer to floats gives their size.
fn unit(format: Format, size: Option<u64>, element: Option<Arc<Type>>) -> Result<Arc<Type>> {
    if format != Format::Float {
        return Ok(Type::integer(size.unwrap_or(4), format == Format::Signed));
    }
    let fits = |ty: &Arc<Type>| {
        matches!(ty.kind, Kind::Float(_)) && size.is_none_or(|size| size == ty.size)
    };
    if size.is_none() && element.as_ref().is_none_or(|ty| ty.size != 4 && !fits(ty)) {
        return Err(ValueError::UnknownFloatSize.into());
    }
    let named = || {
        Type::builtin(match size {
            Some(1) => return None,
            Some(2) => "__half",
            Some(8) => "double",
            _ => "float",
        })
    };
    element.filter(fits).or_else(named).ok_or_else(|| ValueError::AmbiguousFp8.into())
}

fn show(session: &Session, expression: &Expression, shape: Shape, count: u32) -> Result<()> {
    let at = session.inspect().viewpoint()?;
    let mut next = session.inspect().start_of(at, expression)?;
    let (space, mut rows) = (next.space, Vec::new());
    match shape {
        Shape::Instructions if session.inspect().gpu_focus().is_err() => {
            return Err(ValueError::HostCode.into());
        }
        Shape::Instructions => {
            let (mut code, pc) = (
                session.inspect().disassemble_around(Pc(next.address), count)?,
                session.inspect().in_frame(at, |frame| Ok(frame.call.pc))?,
            );
            code.instructions.retain(|instruction| {
                instruction.address.as_integer() >= Some(next.address.into())
            });
            code.instructions.truncate(count as usize);
            code.instructions.iter_mut().for_each(|instruction| {
                instruction.current = instruction.address == Scalar::Address(pc.0)
            });
            session.context().report(Report::Disassembly(code));
            return Ok(());
        }
        Shape::Strings => {
            for _ in 0..count {
                let (text, size) = session.inspect().string_at(at, &next)?;
                rows.push(ExaminedRow {
                    address: Scalar::Address(next.address),
                    values: vec![text],
                });
                next = next.moved(size);
            }
        }
        Shape::Units(format, size) => {
            let unit = unit(format, size, next.element.clone())?;
            let columns = (ROW_BYTES / unit.size).min(MAX_COLUMNS);
            for values in session
                .inspect()
                .examine(at, &next, &unit, Some(format), count.into())?
                .chunks(columns as usize)
            {
                rows.push(ExaminedRow {
                    address: Scalar::Address(next.address),
                    values: values.to_vec(),
                });
                next = next.moved(columns * unit.size);
            }
        }
    }
    let space =
        matches!(space, Space::Shared | Space::Local | Space::Parameter).then(|| space.to_string());
    session.context().report(Report::Memory(Examined { space, rows }));
    Ok(())
}

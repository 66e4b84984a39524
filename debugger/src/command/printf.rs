//! gdb's `printf`. A value that is missing or in doubt says so in its place.

use super::{Action, reporting};
use crate::Session;
use fish_printf::{Arg, printf_c_locale};
use warpdbg_inspect::{Expression, unquoted};
use warpdbg_report::{Error, Report, Result, Scalar, ValueError, plural};
use warpdbg_source::scanner::scan;
use warpdbg_source::types::Type;

/// The most digits that a width or a precision may have.
const MAX_DIGITS: usize = 3;

/// A conversion, with the text before it.
struct Field {
    before: String,
    /// The conversion, without a length such as `l`.
    specification: String,
    /// The bits that a length such as `l` asks for. Without one, a value brings its own size.
    bits: Option<u32>,
    letter: char,
}

/// Splits a format into its conversions, and the text after the last one.
fn fields(format: &str) -> Result<(Vec<Field>, String)> {
    let (mut all, mut plain, mut rest) = (Vec::new(), String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        plain += before;
        let lengths = after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c));
        let (options, mut letters) = (
            &after[..after.len() - lengths.len()],
            lengths.trim_start_matches(['h', 'l', 'L', 'z', 'j', 't']).chars(),
        );
        if options
            .split(|c: char| !c.is_ascii_digit())
            .any(|digits| digits.trim_start_matches('0').len() > MAX_DIGITS)
        {
            return Err(Error::syntax(format!(
                "a width or precision has at most {MAX_DIGITS} digits"
            )));
        }
        let bits = match &lengths[..lengths.len() - letters.as_str().len()] {
            "" => None,
            "hh" => Some(8),
            "h" => Some(16),
            _ => Some(64),
        };
        match letters.next() {
            Some('%') => plain.push('%'),
            Some(letter) if "diuxXocfFeEgGaAsp".contains(letter) => all.push(Field {
                before: std::mem::take(&mut plain),
                specification: format!("%{options}{letter}"),
                letter,
                bits,
            }),
            _ => {
                return Err(Error::syntax(
                    "a % needs one of the letters d, u, x, o, c, f, e, g, s or p",
                ));
            }
        }
        rest = letters.as_str();
    }
    Ok((all, plain + rest))
}

impl Field {
    fn fill(&self, session: &Session, expression: &Expression) -> Result<String> {
        let at = session.inspect().viewpoint()?;
        let variable = session.inspect().evaluate(at, expression)?;
        let reading = match self.letter == 's' && variable.reading.has_value() {
            true => {
                session.inspect().string_at(at, &session.inspect().start_of(at, expression)?)?.0
            }
            false => variable.reading,
        };
        if !reading.has_value() {
            return Ok(reading.brief());
        }
        // A typedef hides the size, and then only a negative number's own digits tell it.
        let bits = |number: i128| {
            Type::spelled(&variable.type_name)
                .map_or(if i32::try_from(number).is_ok() { 32 } else { 64 }, |ty| {
                    8 * ty.size.clamp(4, 8) as u8
                })
        };
        let argument = reading.value().and_then(|value| {
            let cut = |number: i128| match self.bits.map(|bits| 128 - bits) {
                Some(unused) if "di".contains(self.letter) => number << unused >> unused,
                Some(unused) => ((number as u128) << unused >> unused) as i128,
                None => number,
            };
            Some(match (self.letter, value, value.as_integer().map(cut)) {
                ('s', text, _) => Arg::String(text.to_string()),
                ('c', _, Some(code)) => Arg::UInt((code as u8).into()),
                ('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A', ..) => Arg::Float(value.as_f64()?),
                ('d' | 'i', Scalar::Single(_) | Scalar::Double(_), _) => Arg::SInt(
                    value.as_f64().filter(|number| number.abs() < i64::MAX as f64)? as i64,
                    64,
                ),
                ('d' | 'i', _, Some(number)) => Arg::SInt(number.try_into().ok()?, 64),
                (_, _, Some(number @ ..0)) => {
                    Arg::UInt(number as u64 & u64::MAX >> (64 - bits(number)))
                }
                (_, _, number) => Arg::UInt(number?.try_into().ok()?),
            })
        });
        let mut text = String::new();
        let written = argument.and_then(|argument| {
            printf_c_locale(&mut text, &*self.specification, &mut [argument]).ok()
        });
        written.ok_or_else(|| ValueError::WrongFormat {
            specification: self.specification.clone(),
            expression: expression.text.clone(),
            value: reading.brief(),
        })?;
        Ok(text + if reading.doubt().is_some() { "?" } else { "" })
    }
}

pub(crate) fn printf(text: &str) -> Result<Action> {
    let literal = scan(text).next().map_or("", |first| first.text);
    let format = unquoted(literal, '"')
        .ok_or_else(|| Error::syntax("it needs a format in quotes, with C's escapes"))?;
    let (fields, end) = fields(&String::from_utf8_lossy(&format))?;
    let values = match text[literal.len()..].trim() {
        "" => Vec::new(),
        rest => Expression::parse_list(
            rest.strip_prefix(',')
                .ok_or_else(|| Error::syntax("a comma is missing after the format"))?,
        )?,
    };
    if fields.len() != values.len() {
        return Err(Error::syntax(format!(
            "the format takes {}, but has {}",
            plural(fields.len() as u64, "value"),
            values.len()
        )));
    }
    reporting(move |session| {
        let filled = fields
            .iter()
            .zip(&values)
            .map(|(field, value)| Ok(field.before.clone() + &field.fill(session, value)?));
        let text = filled.collect::<Result<String>>()? + &end;
        Ok(Report::message(text.strip_suffix('\n').unwrap_or(&text)))
    })
}

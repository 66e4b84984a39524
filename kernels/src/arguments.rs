//! Turns `--arg` values into the bytes that a kernel's parameters call for.

use crate::parameters::Parameter;
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use warpdbg_debugger::npy;
use warpdbg_dwarf::types::{FloatFormat, Kind, Type};

const MAX_BUFFER_BYTES: u64 = 16 << 30;
/// Random integers lie below this; random floats lie in [0, 1).
const RANDOM_INTEGERS: f64 = 100.0;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Argument {
    Scalar(String),
    Zeros(u64),
    /// 0, 1, 2 and so on.
    Count(u64),
    Random {
        length: u64,
        seed: u64,
    },
    Npy(PathBuf),
}

impl FromStr for Argument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number =
            |digits: &str| digits.parse().map_err(|_| Error::ArgumentSyntax(text.to_owned()));
        Ok(match text.split(':').collect::<Vec<_>>()[..] {
            _ if text.ends_with(".npy") => Self::Npy(text.into()),
            ["zeros", length] => Self::Zeros(number(length)?),
            ["count" | "iota", length] => Self::Count(number(length)?),
            ["random", length] => Self::Random { length: number(length)?, seed: 0 },
            ["random", length, seed] => {
                Self::Random { length: number(length)?, seed: number(seed)? }
            }
            [value] if value.parse::<f64>().is_ok() || value.parse::<bool>().is_ok() => {
                Self::Scalar(value.to_owned())
            }
            _ => return Err(Error::ArgumentSyntax(text.to_owned())),
        })
    }
}

pub(crate) struct Encoded {
    /// The bytes go to GPU memory, and the kernel gets their address.
    pub is_buffer: bool,
    pub bytes: Vec<u8>,
    /// How a buffer is saved.
    pub layout: Option<npy::Layout>,
}

/// What is wrong with one argument.
type Checked<T> = std::result::Result<T, String>;

pub(crate) fn encode(
    kernel: &str,
    parameters: &[Parameter],
    given: &[Argument],
) -> Result<Vec<Encoded>> {
    if parameters.len() != given.len() {
        let signature =
            parameters.iter().map(Parameter::declaration).collect::<Vec<_>>().join(", ");
        let (kernel, expected, given) = (kernel.to_owned(), parameters.len(), given.len());
        return Err(Error::ArgumentCount { kernel, signature, expected, given });
    }
    let one = |(parameter, argument): (&Parameter, &Argument)| {
        let encoded = parameter.type_for(argument).and_then(|ty| encode_one(&ty, argument));
        encoded.map_err(|problem| Error::Argument { parameter: parameter.declaration(), problem })
    };
    parameters.iter().zip(given).map(one).collect()
}

fn encode_one(ty: &Type, argument: &Argument) -> Checked<Encoded> {
    let value = |bytes| Encoded { is_buffer: false, bytes, layout: None };
    let target = match (&ty.kind, argument) {
        (Kind::Pointer(_), Argument::Scalar(text)) if text == "0" => return Ok(value(vec![0; 8])),
        (Kind::Pointer(pointer), _) => pointer.target(),
        (_, Argument::Scalar(text)) => return scalar(ty, text).map(value),
        _ => return Err("must be a number, not a buffer".into()),
    };
    let element = innermost(&target);
    let size = |length: u64| {
        let bytes = length
            .checked_mul(target.size.max(1))
            .filter(|bytes| (1..=MAX_BUFFER_BYTES).contains(bytes));
        bytes.ok_or(format!("must have from 1 element to {} GiB", MAX_BUFFER_BYTES >> 30))
    };
    let fill = |length, value: &mut dyn FnMut(u64) -> f64| -> Checked<Vec<u8>> {
        let values =
            (0..size(length)? / element.size.max(1)).map(|index| bits(&element, value(index)));
        let values: Option<Vec<_>> = values.collect();
        let values = values.ok_or(format!(
            "points to {}, which can only be zeros:N or a .npy file",
            target.name
        ))?;
        Ok(values
            .iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(element.size as usize))
            .collect())
    };
    let bytes = match argument {
        Argument::Scalar(_) => {
            return Err("must be a buffer: zeros:N, count:N, random:N[:SEED] or FILE.npy".into());
        }
        Argument::Zeros(length) => vec![0; size(*length)? as usize],
        Argument::Count(length) => fill(*length, &mut |index| index as f64)?,
        Argument::Random { length, seed } => {
            let scale = if matches!(element.kind, Kind::Float(_)) { 1.0 } else { RANDOM_INTEGERS };
            let mut random = fastrand::Rng::with_seed(*seed);
            fill(*length, &mut |_| f64::from(random.f32()) * scale)?
        }
        Argument::Npy(path) => {
            let (bytes, layout) = read_npy(path, &target)
                .map_err(|problem| format!("is {}, but {problem}", path.display()))?;
            return Ok(Encoded { is_buffer: true, bytes, layout: Some(layout) });
        }
    };
    let dtype = dtypes(&target).into_iter().next();
    let item = if dtype.is_some() { element.size } else { 1 };
    let (length, parts) = (bytes.len() as u64 / target.size.max(1), target.size / item);
    let shape = if parts > 1 { vec![length, parts] } else { vec![length] };
    let layout = npy::Layout::new(dtype.as_deref().unwrap_or("|u1"), shape);
    Ok(Encoded { is_buffer: true, bytes, layout: Some(layout) })
}

/// `float` for a `float4`, and for any struct or array whose parts are all alike.
fn innermost(ty: &Arc<Type>) -> Arc<Type> {
    match &ty.kind {
        Kind::Array { element, .. } => innermost(element),
        Kind::Struct(members)
            if !members.is_empty() && members.iter().all(|m| m.ty.name == members[0].ty.name) =>
        {
            innermost(&members[0].ty)
        }
        _ => ty.clone(),
    }
}

fn bits(ty: &Type, value: f64) -> Option<u64> {
    Some(match ty.kind {
        Kind::Integer { .. } | Kind::Enum { .. } if ty.size <= 8 => value as u64,
        Kind::Bool => value as u64 % 2,
        Kind::Float(FloatFormat::Double) => value.to_bits(),
        Kind::Float(FloatFormat::Single) => (value as f32).to_bits().into(),
        Kind::Float(FloatFormat::Half) => half::f16::from_f64(value).to_bits().into(),
        Kind::Float(FloatFormat::Bfloat16) => half::bf16::from_f64(value).to_bits().into(),
        _ => return None,
    })
}

fn scalar(ty: &Type, text: &str) -> Checked<Vec<u8>> {
    let value = match ty.kind {
        Kind::Bool => ["0", "1", "false", "true"]
            .iter()
            .position(|word| *word == text)
            .map(|index| index as u64 % 2),
        Kind::Integer { signed } | Kind::Enum { signed, .. } if (1..=8).contains(&ty.size) => {
            let values = 1_i128 << (8 * ty.size);
            let range = if signed { -values / 2..values / 2 } else { 0..values };
            text.parse().ok().filter(|value| range.contains(value)).map(|value: i128| value as u64)
        }
        _ => text.parse().ok().and_then(|value| bits(ty, value)),
    };
    let value = value.ok_or(format!("is {text}, which does not fit that type"))?;
    Ok(value.to_le_bytes()[..ty.size as usize].to_vec())
}

/// The dtypes that hold this type. NumPy has no bfloat16, fp8 or CUDA struct, so those come as
/// integers or records of their size. Empty means any.
fn dtypes(target: &Arc<Type>) -> Vec<String> {
    let element = innermost(target);
    let dtype = |letter, size| format!("{}{letter}{size}", if size == 1 { '|' } else { '<' });
    let letters: &[char] = match element.kind {
        Kind::Bool => &['b'],
        Kind::Integer { signed: true } => &['i'],
        Kind::Integer { signed: false } => &['u'],
        Kind::Enum { .. } => &['i', 'u'],
        Kind::Float(FloatFormat::Double | FloatFormat::Single | FloatFormat::Half) => &['f'],
        Kind::Float(_) => &['u', 'i', 'V'],
        _ => &[],
    };
    let mut all: Vec<_> = letters.iter().map(|&letter| dtype(letter, element.size)).collect();
    if letters == ['f'] && element.size >= 4 && target.size == 2 * element.size {
        all.push(dtype('c', target.size));
    }
    all
}

fn read_npy(path: &Path, target: &Arc<Type>) -> Checked<(Vec<u8>, npy::Layout)> {
    let file = std::fs::read(path).map_err(|error| format!("that cannot be read: {error}"))?;
    let (layout, data) = npy::read(&file)?;
    let (found, wanted) = (layout.dtype.replace('\'', ""), dtypes(target));
    let is_alike = |dtype: &String| {
        *dtype == found || (dtype.contains('V') && found.get(1..) == dtype.get(1..))
    };
    if let Some(first) = wanted.first().filter(|_| !wanted.iter().any(is_alike)) {
        let advice = match wanted.iter().any(|dtype| dtype.contains('V')) {
            true => format!(
                "convert it to {}, and save .view('{first}')",
                innermost(target).name.trim_start_matches("const ")
            ),
            false => format!("convert it with .astype('{first}')"),
        };
        return Err(format!("its dtype is {found} and not {first}; {advice}"));
    }
    if !(data.len() as u64).is_multiple_of(target.size.max(1)) {
        return Err(format!("its {} bytes are no whole number of {}", data.len(), target.name));
    }
    Ok((data.to_vec(), layout))
}

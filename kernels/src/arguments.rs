//! Turns `--arg` and `--symbol` values into the bytes that a kernel calls for.
//!
//! The bytes go straight to files, so that a large buffer is never held here.

use crate::arrays::{check_dtype, dtypes, innermost, value_bits};
use crate::parameters::Parameter;
use crate::{Error, Result, initializer};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use warpdbg_debugger::target::BufferFormat;
use warpdbg_debugger::target::Contents;
use warpdbg_debugger::{arrays, files, npy};
use warpdbg_source::types::{FloatFormat, Kind, Type};

const MAX_BUFFER_BYTES: u64 = 16 << 30;
/// Random integers lie below this; random floats lie in [0, 1).
const RANDOM_INTEGERS: f64 = 100.0;

/// A value for a kernel's parameter, as the user gives it.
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
    /// Values in braces: the members of a struct, or the elements of an array or a buffer.
    List(Vec<Argument>),
}

impl Argument {
    /// Makes a relative path start at `folder`.
    pub fn within(self, folder: &Path) -> Self {
        match self {
            Self::Npy(path) => Self::Npy(folder.join(path)),
            Self::List(items) => {
                Self::List(items.into_iter().map(|item| item.within(folder)).collect())
            }
            other => other,
        }
    }

    /// Lists the files that this value comes from, so that no output replaces one.
    pub(crate) fn note_inputs(&self) {
        match self {
            Self::Npy(path) => files::note_input(&arrays::split(path).0),
            Self::List(items) => items.iter().for_each(Self::note_inputs),
            _ => {}
        }
    }
}

impl FromStr for Argument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number =
            |digits: &str| digits.parse().map_err(|_| Error::ArgumentSyntax(text.to_owned()));
        if let Some(items) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            let items = initializer::split(items).ok_or(Error::ArgumentSyntax(text.to_owned()))?;
            return items.into_iter().map(str::parse).collect::<Result<_>>().map(Self::List);
        }
        Ok(match text.split(':').collect::<Vec<_>>()[..] {
            _ if arrays::is_array_file(text) => Self::Npy(text.into()),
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

/// An argument whose bytes have been written to a file.
pub(crate) struct Encoded {
    pub contents: Contents,
    /// Set if the bytes go to GPU memory, and the kernel gets their address.
    pub buffer: Option<BufferFormat>,
    /// A warning for each file that may not be what the kernel reads.
    pub warnings: Vec<String>,
}

/// What is wrong with one argument.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// Encodes each of a kernel's arguments into a file in `folder`.
pub(crate) fn encode(
    kernel: &str,
    parameters: &[Parameter],
    given: &[Argument],
    folder: &Path,
) -> Result<Vec<Encoded>> {
    if parameters.len() != given.len() {
        let signature =
            parameters.iter().map(Parameter::declaration).collect::<Vec<_>>().join(", ");
        let (kernel, expected, given) = (kernel.to_owned(), parameters.len(), given.len());
        return Err(Error::ArgumentCount { kernel, signature, expected, given });
    }
    let one = |(index, (parameter, argument)): (usize, (&Parameter, &Argument))| {
        let file = folder.join(format!("argument-{index}"));
        let encoded = parameter.type_for(argument).and_then(|ty| match (&ty.kind, argument) {
            (Kind::Pointer(_), Argument::Scalar(text)) if text == "0" => {
                encode_value(&[0; 8], file)
            }
            (Kind::Pointer(pointer), _) => {
                encode_buffer(parameter, &pointer.target(), argument, file)
            }
            (Kind::Struct(_) | Kind::Unsupported, _) | (_, Argument::List(_)) => {
                initializer::encode(&parameter.name, &ty, argument, file)
            }
            (_, Argument::Scalar(text)) => encode_value(&scalar(&ty, text)?, file),
            _ => Err("must be a number, not a buffer".into()),
        });
        encoded.map_err(|problem| Error::Argument { parameter: parameter.declaration(), problem })
    };
    parameters.iter().zip(given).enumerate().map(one).collect()
}

/// Encodes the value of a `__constant__` or `__device__` variable, or of its first elements.
pub(crate) fn encode_variable(
    variable: &Parameter,
    argument: &Argument,
    file: PathBuf,
) -> Result<Encoded> {
    let mut element = variable.ty.clone().unwrap_or_else(Type::void);
    while let Kind::Array { element: inner, .. } = &element.kind {
        element = inner.clone();
    }
    let encoded = match argument {
        Argument::List(_) => variable
            .type_for(argument)
            .and_then(|ty| initializer::encode(&variable.name, &ty, argument, file)),
        Argument::Scalar(text) if variable.ty.as_ref().is_none_or(|ty| !ty.is_aggregate()) => {
            variable.type_for(argument).and_then(|ty| encode_value(&scalar(&ty, text)?, file))
        }
        _ => encode_buffer(variable, &element, argument, file),
    };
    let fitting = encoded.and_then(|encoded| match encoded.contents.size {
        size if size <= variable.size => Ok(encoded),
        size => Err(format!("has {size} bytes, and the variable only {}", variable.size)),
    });
    fitting.map_err(|problem| Error::Argument { parameter: variable.declaration(), problem })
}

fn write_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Checked<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        write(&mut file)?;
        file.flush()
    });
    written.map_err(|error| format!("cannot be kept in {}: {error}", path.display()))
}

pub(crate) fn encode_value(bytes: &[u8], file: PathBuf) -> Checked<Encoded> {
    write_file(&file, |output| output.write_all(bytes))?;
    let contents = Contents::new(file, bytes.len() as u64);
    Ok(Encoded { contents, buffer: None, warnings: Vec::new() })
}

/// Encodes an array whose elements have the type `target`.
pub(crate) fn encode_buffer(
    parameter: &Parameter,
    target: &Arc<Type>,
    argument: &Argument,
    file: PathBuf,
) -> Checked<Encoded> {
    let element = innermost(target);
    let length = match argument {
        Argument::Scalar(_) => {
            return Err("must be a buffer: zeros:N, count:N, random:N[:SEED] or FILE.npy".into());
        }
        Argument::Npy(path) => {
            return encode_npy(parameter, target, path, file)
                .map_err(|problem| format!("is {}, but {problem}", path.display()));
        }
        Argument::Zeros(length) | Argument::Count(length) | Argument::Random { length, .. } => {
            *length
        }
        Argument::List(items) => items.len() as u64,
    };
    let size = length.checked_mul(target.size.max(1));
    let size = size.filter(|bytes| (1..=MAX_BUFFER_BYTES).contains(bytes));
    let size = size.ok_or(format!("must have from 1 element to {} GiB", MAX_BUFFER_BYTES >> 30))?;
    let fill = |value: &mut dyn FnMut(u64) -> f64| {
        if bits(&element, 0.0).is_none() {
            return Err(format!(
                "points to {}, which can only be zeros:N or a .npy file",
                target.name
            ));
        }
        write_file(&file, |output| {
            let mut all = (0..size / element.size.max(1)).flat_map(|it| bits(&element, value(it)));
            all.try_for_each(|bits| output.write_all(&bits.to_le_bytes()[..element.size as usize]))
        })
    };
    let buffer = Some(buffer_format(target, length));
    match argument {
        Argument::List(_) => {
            let array = Type::array_of(target.clone(), Some(length));
            let encoded = initializer::encode(&parameter.name, &array, argument, file)?;
            return Ok(Encoded { buffer, ..encoded });
        }
        Argument::Count(_) => fill(&mut |index| index as f64),
        Argument::Random { seed, .. } => {
            let scale = if matches!(element.kind, Kind::Float(_)) { 1.0 } else { RANDOM_INTEGERS };
            let mut random = fastrand::Rng::with_seed(*seed);
            fill(&mut |_| f64::from(random.f32()) * scale)
        }
        _ => write_file(&file, |_| Ok(())),
    }?;
    Ok(Encoded { contents: Contents::new(file, size), buffer, warnings: Vec::new() })
}

/// Returns how to save a buffer of `length` elements of type `target`.
fn buffer_format(target: &Arc<Type>, length: u64) -> BufferFormat {
    let (element, dtype) = (innermost(target), dtypes(target).into_iter().next());
    let parts = target.size / if dtype.is_some() { element.size.max(1) } else { 1 };
    let shape = if parts > 1 { vec![length, parts] } else { vec![length] };
    let header = npy::Layout::new(dtype.as_deref().unwrap_or("|u1"), shape).header();
    BufferFormat { header, value_bits: value_bits(target) }
}

fn is_same_float(a: &Type, b: &Type) -> bool {
    matches!((&a.kind, &b.kind), (Kind::Float(a), Kind::Float(b)) if a == b)
}

fn encode_npy(
    parameter: &Parameter,
    target: &Arc<Type>,
    path: &Path,
    file: PathBuf,
) -> Checked<Encoded> {
    let array = arrays::Array::read(path, &parameter.name)?;
    let (data, element) = (array.elements(), innermost(target));
    let doubt = match array.narrow_float {
        // A kernel without types takes its bytes as they are.
        Some(_) if element.size == 0 => None,
        Some(name) if Type::builtin(name).is_some_and(|it| is_same_float(&it, &element)) => None,
        Some(name) => return Err(format!("it holds {name}, and not {}", element.name)),
        None => check_dtype(&array.layout.dtype, target, &parameter.memory_usages)?,
    };
    let size = data.len() as u64;
    if !size.is_multiple_of(target.size.max(1)) {
        return Err(format!("its {size} bytes are no whole number of {}", target.name));
    }
    write_file(&file, |output| output.write_all(data))
        .map_err(|problem| format!("it {problem}"))?;
    // The file's own header is right for any dtype, in whatever encoding NumPy chose for it.
    let header = array.header().to_vec();
    let warning = doubt.map(|doubt| {
        format!("{} is passed as it is for `{}`, but {doubt}", path.display(), parameter.name)
    });
    let buffer = Some(BufferFormat { header, value_bits: value_bits(target) });
    Ok(Encoded { contents: Contents::new(file, size), buffer, warnings: Vec::from_iter(warning) })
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

/// Returns the bytes of a number of type `ty`.
pub(crate) fn scalar(ty: &Type, text: &str) -> Checked<Vec<u8>> {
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

//! Reads one array from a `.npy`, `.npz` or `.safetensors` file. In the last two, `FILE:NAME` chooses it.

use crate::{files, npy};
use safetensors::{Dtype, SafeTensors};
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

const ARCHIVES: [&str; 2] = [".npz", ".safetensors"];
const PICKLES: [&str; 2] = [".pt", ".pth"];
/// The most that an array in a `.npz` file may unpack to.
const MAX_BYTES: u64 = 8 << 30;
const SHOWN_NAMES: usize = 12;

/// An array, in the form of a `.npy` file.
pub struct Array {
    pub layout: npy::Layout,
    /// The C++ type of its floats, if NumPy has none like it. Its dtype then gives only their size.
    pub narrow_float: Option<&'static str>,
    file: Vec<u8>,
    header_bytes: usize,
}

/// Returns whether a user's word names an array in a file.
pub fn is_array_file(text: &str) -> bool {
    let (path, _) = split(Path::new(text));
    let has_ending = |ending: &&str| path.to_string_lossy().ends_with(ending);
    [".npy"].iter().chain(&ARCHIVES).chain(&PICKLES).any(has_ending)
}

/// Returns the file that a path means, and the name of the array that follows it.
pub fn split(path: &Path) -> (PathBuf, Option<String>) {
    let text = path.to_string_lossy();
    let named = ARCHIVES.iter().find_map(|ending| {
        let (start, name) = text.split_once(&format!("{ending}:"))?;
        Some((format!("{start}{ending}").into(), Some(name.to_owned())))
    });
    named.unwrap_or((path.to_owned(), None))
}

/// Chooses among an archive's arrays: the one that the user has named, the only one, or `likely`.
fn choose(mut names: Vec<&str>, named: Option<&str>, likely: &str) -> Result<String, String> {
    let only = names.first().copied().filter(|_| names.len() == 1);
    let wanted = named.or(only).unwrap_or(likely);
    if names.contains(&wanted) {
        return Ok(wanted.to_owned());
    }
    names.sort_unstable();
    let more = if names.len() > SHOWN_NAMES { ", …" } else { "" };
    let listed = names[..names.len().min(SHOWN_NAMES)].join(", ");
    Err(format!("it has no array '{wanted}'; write FILE:NAME with one of: {listed}{more}"))
}

fn from_npz(file: &[u8], named: Option<&str>, likely: &str) -> Result<Vec<u8>, String> {
    let damaged = |error: &dyn std::fmt::Display| format!("that is no .npz file: {error}");
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).map_err(|it| damaged(&it))?;
    let members = Vec::from_iter(archive.file_names().flatten());
    let names = members.iter().filter_map(|name| name.strip_suffix(".npy"));
    let name = choose(names.collect(), named, likely)?;
    let member = archive.by_name(&format!("{name}.npy")).map_err(|it| damaged(&it))?;
    if member.size() > MAX_BYTES {
        return Err(format!("its array '{name}' has more than {} GiB", MAX_BYTES >> 30));
    }
    let mut bytes = Vec::new();
    member.take(MAX_BYTES).read_to_end(&mut bytes).map_err(|it| damaged(&it))?;
    Ok(bytes)
}

fn from_safetensors(
    file: &[u8],
    named: Option<&str>,
    likely: &str,
) -> Result<(Vec<u8>, Option<&'static str>), String> {
    let damaged = |error| format!("that is no .safetensors file: {error}");
    let all = SafeTensors::deserialize(file).map_err(damaged)?;
    let tensor = all.tensor(&choose(all.names(), named, likely)?).map_err(damaged)?;
    let (letter, narrow_float) = match tensor.dtype() {
        Dtype::BOOL => ('b', None),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => ('u', None),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => ('i', None),
        Dtype::F16 | Dtype::F32 | Dtype::F64 => ('f', None),
        Dtype::BF16 => ('u', Some("__nv_bfloat16")),
        Dtype::F8_E4M3 => ('u', Some("__nv_fp8_e4m3")),
        Dtype::F8_E5M2 => ('u', Some("__nv_fp8_e5m2")),
        other => return Err(format!("its type {other:?} is not supported; convert it to floats")),
    };
    let size = tensor.dtype().bitsize() / 8;
    let dtype = format!("{}{letter}{size}", if size == 1 { '|' } else { '<' });
    let layout = npy::Layout::new(&dtype, tensor.shape().iter().map(|it| *it as u64).collect());
    Ok(([&layout.header(), tensor.data()].concat(), narrow_float))
}

impl Array {
    /// Reads an array. `likely` is the name that it has in an archive, unless the path gives one.
    pub fn read(path: &Path, likely: &str) -> Result<Self, String> {
        let (path, named) = split(path);
        let whole = files::read(&path).map_err(|error| format!("that cannot be read: {error}"))?;
        let (file, narrow_float) = match path.extension().and_then(|it| it.to_str()) {
            Some("npz") => (from_npz(&whole, named.as_deref(), likely)?, None),
            Some("safetensors") => from_safetensors(&whole, named.as_deref(), likely)?,
            Some("pt" | "pth") => {
                return Err("only PyTorch can read that; convert it with safetensors.torch.save_file({'x': torch.load(FILE)}, 'x.safetensors')".into());
            }
            _ => (whole, None),
        };
        let (layout, elements) = npy::read(&file)?;
        let header_bytes = file.len() - elements.len();
        Ok(Self { layout, narrow_float, file, header_bytes })
    }

    pub fn header(&self) -> &[u8] {
        &self.file[..self.header_bytes]
    }

    pub fn elements(&self) -> &[u8] {
        &self.file[self.header_bytes..]
    }
}

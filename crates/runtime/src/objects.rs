//! Finds the runtime's functions in the program's executable and libraries.

use crate::api::{self, Version};
use crate::error::Unsupported;
use crate::protocol::{DRIVER_ERROR_FUNCTIONS, DRIVER_FUNCTIONS};
use object::elf::FileHeader64;
use object::read::elf::ElfFile;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use std::path::Path;
use warpdbg_system::files;

/// The bytes that a jump to the stub takes, and the alignment that leaves any function so many.
const JUMP_BYTES: u64 = 12;
const FUNCTION_ALIGNMENT: u64 = 16;

/// The functions without which a program cannot use a library of NVIDIA's, by the starts of their
/// names.
const LIBRARY_ENTRIES: [(&str, &[&str]); 9] = [
    ("cuBLAS", &["cublasCreate_v2", "cublasLtCreate", "cublasXtCreate", "cublasInit"]),
    ("cuFFT", &["cufftCreate", "cufftPlan1d", "cufftPlan2d", "cufftPlan3d", "cufftPlanMany"]),
    ("cuRAND", &["curandCreateGenerator"]),
    ("cuSPARSE", &["cusparseCreate"]),
    ("cuSOLVER", &["cusolverDnCreate", "cusolverSpCreate"]),
    ("cuDNN", &["cudnnCreate"]),
    ("NCCL", &["ncclCommInit"]),
    ("nvJPEG", &["nvjpegCreate"]),
    ("NPP", &["nppi", "npps"]),
];

/// A function that the stub is to stand in for.
pub(crate) struct EntryPoint {
    pub name: String,
    /// The address, as the object's own symbols count.
    pub address: u64,
    pub size: u64,
    pub version: Version,
}

/// Returns the library of NVIDIA's that a function opens.
pub(crate) fn library_of(function: &str) -> Option<&'static str> {
    let is_entry = |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
    // A generator on the host needs no GPU.
    let entries = LIBRARY_ENTRIES.iter().filter(|_| !function.ends_with("GeneratorHost"));
    entries.filter(|(_, starts)| is_entry(starts)).map(|(library, _)| *library).next()
}

fn has_prefix(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

fn is_like_runtime(name: &str) -> bool {
    has_prefix(name.trim_start_matches('_'), "cuda")
}

/// Returns whether a symbol is one of the static runtime's own, whose names are disguised.
fn is_private(name: &str) -> bool {
    name.starts_with("libcudart_static_") || name.starts_with("__cudart")
}

/// Returns the functions to stand in for in an object. Fails if it uses CUDA in a way that the stub
/// could not see.
pub(crate) fn entry_points(path: &Path) -> Result<Vec<EntryPoint>, Unsupported> {
    let Ok(file) = files::map(path) else { return Ok(Vec::new()) };
    let Ok(elf) = ElfFile::<FileHeader64<LittleEndian>>::parse((*file).as_ref()) else {
        return Ok(Vec::new());
    };
    let imports = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    let imports = Vec::from_iter(imports.filter_map(|symbol| symbol.name().ok()));
    let is_served =
        |name: &str| DRIVER_FUNCTIONS.contains(&name) || DRIVER_ERROR_FUNCTIONS.contains(&name);
    if let Some(function) = imports.iter().find(|name| has_prefix(name, "cu") && !is_served(name)) {
        return Err(Unsupported::Driver { object: path.into(), function: (*function).into() });
    }
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let defined = symbols.filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
    let mut functions =
        Vec::from_iter(defined.filter_map(|it| Some((it.address(), it.size(), it.name().ok()?))));
    functions.sort_unstable();
    functions.dedup();
    let has = |wanted: &str| functions.iter().any(|(.., name)| *name == wanted);
    let is_new = has("cudaLibraryLoadData") && !has("cudaGetDeviceProperties_v2");
    let version = if is_new { Version::Cuda13 } else { Version::Cuda12 };
    let has_runtime = has("__cudaRegisterFatBinary");
    let is_shared_runtime = has_runtime && !functions.iter().any(|(.., name)| is_private(name));
    // A program may have a function of its own with a name like the runtime's, but not among those.
    let runs =
        Vec::from_iter(functions.chunk_by(|a, b| is_like_runtime(a.2) == is_like_runtime(b.2)));
    let mut found = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let before = index.checked_sub(1).and_then(|before| runs[before].last());
        let after = runs.get(index + 1).and_then(|after| after.first());
        let is_enclosed =
            [before, after].iter().all(|side| side.is_some_and(|it| is_private(it.2)));
        for &(address, size, name) in *run {
            let is_runtime = has_runtime
                && is_like_runtime(name)
                && (is_shared_runtime || is_enclosed || api::is_implemented(name))
                && !api::needs_no_device(name);
            let has_room = size >= JUMP_BYTES || address % FUNCTION_ALIGNMENT == 0;
            if has_room && (is_runtime || library_of(name).is_some()) {
                found.push(EntryPoint { name: name.to_owned(), address, size, version });
            }
        }
    }
    // NVIDIA's own libraries hide their runtimes too, but their entries stop the program first.
    let is_hidden = !has_runtime && !imports.contains(&"__cudaRegisterFatBinary");
    if is_hidden && elf.section_by_name(".nvFatBinSegment").is_some() && !is_from_nvidia(path) {
        return Err(Unsupported::Stripped(path.into()));
    }
    Ok(found)
}

fn is_from_nvidia(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libcu", "libnv", "libnpp", "libnccl"].iter().any(|start| name.starts_with(start))
}

/// Fails if a program's executable shows that it cannot run on the CPU.
pub fn require_runnable(program: &Path) -> Result<(), Unsupported> {
    match cfg!(target_arch = "x86_64") {
        true => entry_points(program).map(drop),
        false => Err(Unsupported::Architecture),
    }
}

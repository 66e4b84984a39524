//! Finds a kernel's PTX in a file.

use crate::elf::Elf;
use crate::ptx::SECTION_PREFIX;
use crate::{Error, Function, Module, Pc, SourceFile, SourceReader, fatbin, names};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use warpdbg_ptx::{Layout, LayoutError, Placement, syntax};

/// The architecture that the interpreter follows. PTX for a later one is the last resort.
const BEST_SM: u32 = 90;
const LISTED_KERNELS: usize = 12;

/// One kernel as PTX, with all that it can call.
pub struct PtxKernel {
    pub layout: Arc<Layout>,
    /// The debug information of the kernel and its callees, with PTX statements as instructions.
    pub module: Module,
    pub kernel: Arc<Function>,
    pub text: String,
}

/// The reason why a kernel's PTX could not be taken from a file.
#[derive(Debug, thiserror::Error)]
pub enum PtxError {
    #[error(transparent)]
    File(#[from] Error),
    #[error(transparent)]
    Syntax(#[from] warpdbg_ptx::Error),
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("it holds no PTX; build it with -G, -lineinfo or -arch=sm_XX")]
    NoPtx,
    #[error("its PTX has no kernel {name}; it has {known}")]
    NoKernel { name: String, known: String },
    #[error("{name} could be {known}")]
    Ambiguous { name: String, known: String },
}

struct Candidate<'a> {
    module: Arc<syntax::Module>,
    symbol: String,
    text: &'a [u8],
    cubin: Option<&'a [u8]>,
}

fn listed(symbols: &BTreeSet<String>, word: &str) -> String {
    let short: BTreeSet<_> = symbols.iter().map(|symbol| names::short_name(symbol)).collect();
    let all = if short.len() == symbols.len() { &short } else { symbols };
    let mut shown: Vec<_> = all.iter().take(LISTED_KERNELS).map(String::as_str).collect();
    shown.extend((all.len() > LISTED_KERNELS).then_some("more"));
    if shown.is_empty() { "none".to_owned() } else { shown.join(word) }
}

/// Lists the kernels in PTX text without parsing it, since a library has thousands.
fn kernel_symbols(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text);
    let symbol = |rest: &str| {
        Some(rest.trim_start().split(|c: char| c == '(' || c <= ' ').next()?.to_owned())
    };
    text.split(".entry").skip(1).filter_map(symbol).collect()
}

impl PtxKernel {
    /// Finds a kernel in `file`, which is PTX, a cubin, or anything with a fatbin. Of several
    /// copies it prefers one that the interpreter can run, and then a debug build. Code without
    /// lines gets those of the PTX itself, under the name `text_path`. Fails unless `name` fits
    /// exactly one kernel.
    pub fn find(
        file: &[u8],
        name: &str,
        placement: &Placement,
        text_path: &Path,
        sources: SourceReader,
    ) -> Result<Self, PtxError> {
        let (texts, cubins) = match fatbin::is_binary(file) {
            true => (fatbin::ptx_texts(file)?, fatbin::cubins(file).unwrap_or_default()),
            false => (vec![file.to_vec()], Vec::new()),
        };
        let mut all: Vec<_> = texts.iter().map(|text| (&text[..], None)).collect();
        for cubin in &cubins {
            let elf = Elf::parse(cubin)?;
            let embedded =
                elf.sections().filter(|section| elf.name(section).starts_with(SECTION_PREFIX));
            all.extend(embedded.map(|section| (elf.data(&section), Some(&cubin[..]))));
        }
        let (mut known, mut candidates) = (BTreeSet::new(), Vec::new());
        for &(text, cubin) in &all {
            let symbols = kernel_symbols(text);
            if symbols.iter().any(|symbol| names::is_named(symbol, name))
                || !fatbin::is_binary(file)
            {
                let module = Arc::new(syntax::Module::parse(text)?);
                for (_, function, _) in module.definitions() {
                    if function.is_kernel && names::is_named(&function.name, name) {
                        let (module, symbol) = (module.clone(), function.name.clone());
                        candidates.push(Candidate { module, symbol, text, cubin });
                    }
                }
            }
            known.extend(symbols);
        }
        if candidates.iter().any(|found| found.symbol == name) {
            candidates.retain(|found| found.symbol == name);
        }
        let named = BTreeSet::from_iter(candidates.iter().map(|found| found.symbol.clone()));
        let name = name.to_owned();
        let merit = |found: &Candidate<'_>| {
            let sm = found.module.sm().unwrap_or(0);
            (sm <= BEST_SM, found.module.is_debug_build(), found.cubin.is_none(), sm)
        };
        match candidates.iter().max_by_key(|found| merit(found)) {
            _ if named.len() > 1 => {
                Err(PtxError::Ambiguous { name, known: listed(&named, " or ") })
            }
            Some(best) => best.lift(&candidates, placement, text_path, sources),
            None if all.is_empty() => Err(PtxError::NoPtx),
            None => Err(PtxError::NoKernel { name, known: listed(&known, ", ") }),
        }
    }
}

impl Candidate<'_> {
    /// Builds the kernel's module. One of the `others` may be the same PTX, inside its cubin.
    fn lift(
        &self,
        others: &[Self],
        placement: &Placement,
        text_path: &Path,
        sources: SourceReader,
    ) -> Result<PtxKernel, PtxError> {
        let mut layout = Layout::new(self.module.clone(), &self.symbol, placement)?;
        let assembled = others.iter().filter(|other| other.module.target == self.module.target);
        if let Some((cubin, embedded)) =
            assembled.filter_map(|other| Some((other.cubin?, &other.module))).next()
            && !self.module.is_debug_build()
        {
            super::assembly::follow(&mut layout, &Module::parse(cubin, sources.clone())?, embedded);
        }
        let layout = Arc::new(layout);
        let ptx_file = Arc::new(SourceFile { path: text_path.to_owned(), size: None });
        let module = super::module(layout.clone(), self.cubin, ptx_file, sources)?;
        let kernel = module.function_at(Pc(layout.function_address(layout.kernel())));
        let kernel = kernel.ok_or(LayoutError::NoKernel(self.symbol.clone()))?;
        let text = String::from_utf8_lossy(self.text).replace('\0', "\n");
        Ok(PtxKernel { kernel, layout, module, text })
    }
}

/// Returns the `__device__` and `__constant__` variables of a cubin that the driver has loaded.
pub fn loaded_variables(cubin: &[u8]) -> Vec<(String, Range<u64>)> {
    let Ok(elf) = Elf::parse(cubin) else { return Vec::new() };
    let is_data = |name: &str| name.starts_with(".nv.global") || name.starts_with(".nv.constant");
    let mut symbols = elf.symbols();
    // The compiler numbers its own strings anew in each build, and they never change.
    symbols.retain(|symbol| {
        symbol.value >> 32 != 0
            && !symbol.name.starts_with('$')
            && !symbol.name.starts_with("__unnamed")
            && elf.section(symbol.section).is_some_and(|section| is_data(elf.name(&section)))
    });
    let placed = |it: crate::elf::Symbol| Some((it.name, it.value..it.value.checked_add(it.size)?));
    symbols.into_iter().filter_map(placed).filter(|(_, at)| !at.is_empty()).collect()
}

//! Finds a kernel's PTX in a file.

use crate::elf::Elf;
use crate::ptx::SECTION_PREFIX;
use crate::{Error, Function, Module, Pc, SourceFile, SourceReader, fatbin, names};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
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
    /// The cubin that the text is taken from, if any. Only that then has its lines.
    pub cubin: Option<Arc<[u8]>>,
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

/// All copies of PTX in a file. Each is parsed when a kernel of it is first asked for.
pub struct PtxFile(Vec<PtxCopy>);

/// One PTX module, which stands alone or is embedded in a cubin.
#[derive(Clone)]
struct PtxCopy {
    /// The text of each source. There are several if they have been linked.
    units: Vec<Vec<u8>>,
    cubin: Option<Arc<[u8]>>,
    kernels: BTreeSet<String>,
    parsed: OnceCell<Arc<syntax::Module>>,
}

fn listed(symbols: &BTreeSet<String>, word: &str) -> String {
    let short: BTreeSet<_> = symbols.iter().map(|symbol| names::short_name(symbol)).collect();
    let all = if short.len() == symbols.len() { &short } else { symbols };
    let mut shown: Vec<_> = all.iter().take(LISTED_KERNELS).map(String::as_str).collect();
    shown.extend((all.len() > LISTED_KERNELS).then_some("more"));
    if shown.is_empty() { "none".to_owned() } else { shown.join(word) }
}

/// Lists the kernels in PTX text without parsing it, since a library has thousands.
fn kernel_symbols(text: &[u8]) -> BTreeSet<String> {
    let text = String::from_utf8_lossy(text);
    let symbol = |rest: &str| {
        Some(rest.trim_start().split(|c: char| c == '(' || c <= ' ').next()?.to_owned())
    };
    text.split(".entry").skip(1).filter_map(symbol).collect()
}

impl PtxKernel {
    /// Finds a kernel in `file`, as [`PtxFile::kernel`] does.
    pub fn find(
        file: &[u8],
        name: &str,
        placement: &Placement,
        text_path: &Path,
        sources: SourceReader,
    ) -> Result<Self, PtxError> {
        PtxFile::read(file)?.kernel(name, placement, text_path, sources)
    }
}

impl PtxCopy {
    fn new(units: Vec<Vec<u8>>, cubin: Option<Arc<[u8]>>) -> Self {
        let kernels = units.iter().flat_map(|text| kernel_symbols(text)).collect();
        Self { kernels, units, cubin, parsed: OnceCell::new() }
    }

    /// Replaces those copies that refer to each other with one in which they are linked. All must
    /// stand alone, or be in one cubin.
    fn link(mut copies: Vec<Self>) -> Result<Vec<Self>, PtxError> {
        copies.sort_by_key(|copy| copy.kernels.is_empty());
        let texts = Vec::from_iter(copies.iter().map(|copy| &copy.units[0][..]));
        let chosen = if texts.len() > 1 { warpdbg_ptx::units_to_link(&texts) } else { Vec::new() };
        let Some(&first) = chosen.first() else { return Ok(copies) };
        let units = warpdbg_ptx::link(&Vec::from_iter(chosen.iter().map(|at| texts[*at])))?;
        let linked = Self::new(units, copies[first].cubin.clone());
        let others = copies.into_iter().enumerate().filter(|(at, _)| !chosen.contains(at));
        Ok(others.map(|(_, copy)| copy).chain([linked]).collect())
    }

    fn module(&self) -> Result<&Arc<syntax::Module>, PtxError> {
        if let Some(module) = self.parsed.get() {
            return Ok(module);
        }
        // A cubin's tables count the lines of each unit from its own start.
        let counts_on = |byte: &&u8| **byte == b'\n' && self.cubin.is_none();
        let units = self.units.iter().scan(1, |line, text| {
            let count = text.iter().filter(counts_on).count() as u32;
            Some((&text[..], std::mem::replace(line, *line + count)))
        });
        let module = syntax::Module::parse_units(units)?;
        Ok(self.parsed.get_or_init(|| module.into()))
    }

    /// Returns a module with only the version and the target of this one, which is quick to parse.
    fn header(&self) -> syntax::Module {
        const AFTER_TARGET: &[u8] = b".address_size";
        let text = &self.units[0];
        let end = text.windows(AFTER_TARGET.len()).position(|word| word == AFTER_TARGET);
        syntax::Module::parse(&text[..end.unwrap_or(0)]).unwrap_or_default()
    }

    /// Ranks the copies of one source: first those that the interpreter can run, then debug builds.
    fn merit(&self) -> impl Ord + use<> {
        let header = self.header();
        let sm = header.sm().unwrap_or(0);
        (sm <= BEST_SM, header.is_debug_build(), self.cubin.is_none(), sm)
    }
}

impl PtxFile {
    /// Reads a file that is PTX, a cubin, or anything with a fatbin.
    pub fn read(file: &[u8]) -> Result<Self, PtxError> {
        if !fatbin::is_binary(file) {
            let mut only = PtxCopy::new(vec![file.to_vec()], None);
            let definitions = only.module()?.definitions().filter(|(_, it, _)| it.is_kernel);
            only.kernels = definitions.map(|(_, kernel, _)| kernel.name.clone()).collect();
            return Ok(Self(vec![only]));
        }
        let (mut by_target, mut copies) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for copy in fatbin::ptx_texts(file)?.into_iter().map(|text| PtxCopy::new(vec![text], None))
        {
            by_target.entry(copy.header().sm()).or_default().push(copy);
        }
        for alike in by_target.into_values() {
            copies.extend(PtxCopy::link(alike)?);
        }
        for cubin in fatbin::cubins(file).unwrap_or_default().into_iter().map(Arc::<[u8]>::from) {
            let elf = Elf::parse(&cubin)?;
            let sections = elf.sections().filter(|it| elf.name(it).starts_with(SECTION_PREFIX));
            let embedded =
                sections.map(|it| PtxCopy::new(vec![elf.data(&it).to_vec()], Some(cubin.clone())));
            copies.extend(PtxCopy::link(embedded.collect())?);
        }
        Ok(Self(copies))
    }

    /// Links the files of sources that the device linker has joined. Each holds the builds of one
    /// source, of which the best counts. Files that refer to no other stay as they are.
    pub fn link(files: Vec<Self>) -> Result<Vec<Self>, PtxError> {
        let best = |file: &Self| {
            let copy =
                file.0.iter().filter(|copy| copy.cubin.is_none()).max_by_key(|copy| copy.merit());
            copy.map_or(Vec::new(), |copy| copy.units.concat())
        };
        let texts = Vec::from_iter(files.iter().filter(|_| files.len() > 1).map(best));
        let chosen = warpdbg_ptx::units_to_link(&Vec::from_iter(texts.iter().map(Vec::as_slice)));
        let copies = chosen.iter().map(|at| PtxCopy::new(vec![texts[*at].clone()], None));
        let linked = PtxCopy::link(copies.collect())?.into_iter().map(|copy| Self(vec![copy]));
        let others = files.into_iter().enumerate().filter(|(at, _)| !chosen.contains(at));
        Ok(others.map(|(_, file)| file).chain(linked).collect())
    }

    /// Returns the file with only its copies for one architecture, such as 90 for `sm_90a`.
    pub fn for_architecture(&self, sm: u32) -> Self {
        Self(self.0.iter().filter(|copy| copy.header().sm() == Some(sm)).cloned().collect())
    }

    /// Returns the best copy, in a file that holds the builds of one source for several GPUs.
    pub fn best_module(&self) -> Result<Arc<syntax::Module>, PtxError> {
        self.0.iter().max_by_key(|copy| copy.merit()).ok_or(PtxError::NoPtx)?.module().cloned()
    }

    /// Returns the one kernel that `name` fits, from its best copy. Code without lines gets those of
    /// the PTX itself, under the name `text_path`.
    pub fn kernel(
        &self,
        name: &str,
        placement: &Placement,
        text_path: &Path,
        sources: SourceReader,
    ) -> Result<PtxKernel, PtxError> {
        let symbol = self.symbol_of(name)?;
        let copies = self.0.iter().filter(|copy| copy.kernels.contains(&symbol));
        let best = copies.clone().max_by_key(|copy| copy.merit()).ok_or(PtxError::NoPtx)?;
        let ptx = best.module()?;
        let mut layout = Layout::new(ptx.clone(), &symbol, placement)?;
        // The same PTX inside a cubin shows how the assembler has fused its arithmetic.
        let mut twins = copies.filter(|copy| copy.header().target == ptx.target);
        if let Some((cubin, embedded)) = twins.find_map(|copy| Some((copy.cubin.as_ref()?, copy)))
            && !ptx.is_debug_build()
        {
            let assembled = Module::parse(cubin, sources.clone())?;
            super::assembly::follow(&mut layout, &assembled, embedded.module()?);
        }
        let layout = Arc::new(layout);
        let ptx_file = Arc::new(SourceFile { path: text_path.to_owned(), size: None });
        let module = super::module(layout.clone(), best.cubin.as_deref(), ptx_file, sources)?;
        let kernel = module.function_at(Pc(layout.function_address(layout.kernel())));
        let kernel = kernel.ok_or(LayoutError::NoKernel(symbol))?;
        let text = String::from_utf8_lossy(&best.units.concat()).replace('\0', "\n");
        Ok(PtxKernel { kernel, layout, module, text, cubin: best.cubin.clone() })
    }

    fn symbol_of(&self, name: &str) -> Result<String, PtxError> {
        if self.0.iter().any(|copy| copy.kernels.contains(name)) {
            return Ok(name.to_owned());
        }
        let known = BTreeSet::from_iter(self.0.iter().flat_map(|copy| &copy.kernels).cloned());
        let mut named = known.clone();
        named.retain(|symbol| names::is_named(symbol, name));
        let name = name.to_owned();
        match named.first() {
            Some(symbol) if named.len() == 1 => Ok(symbol.clone()),
            Some(_) => Err(PtxError::Ambiguous { name, known: listed(&named, " or ") }),
            None if self.0.is_empty() => Err(PtxError::NoPtx),
            None => Err(PtxError::NoKernel { name, known: listed(&known, ", ") }),
        }
    }
}

/// Returns whether a file is a cubin whose symbols the driver has given addresses.
pub fn is_loaded(cubin: &[u8]) -> bool {
    Elf::parse(cubin).is_ok_and(|elf| elf.symbols().iter().any(|symbol| symbol.value >> 32 != 0))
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

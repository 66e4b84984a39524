//! The cubins that a target has loaded.

use crate::dump::Dump;
use crate::{Machine, Sources, Target};
use std::path::Path;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{Function, Module, SourceReader, fatbin};
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_system::files;

/// A module with the bytes that it came from, which a recording keeps.
pub struct Image {
    pub cubin: Vec<u8>,
    pub module: Module,
}

impl Image {
    pub fn parse(cubin: Vec<u8>, sources: SourceReader) -> warpdbg_dwarf::Result<Arc<Self>> {
        Ok(Arc::new(Self { module: Module::parse(&cubin, sources)?, cubin }))
    }
}

/// Loaded modules, in the order in which they were loaded.
#[derive(Clone, Default)]
pub struct Modules(pub Vec<Arc<Image>>);

impl Modules {
    pub fn at(&self, pc: Pc) -> Option<Arc<Image>> {
        // The user's modules load after the driver's own.
        self.0.iter().rfind(|image| image.module.function_at(pc).is_some()).cloned()
    }
}

/// One instruction of a loaded function.
#[derive(Clone)]
pub struct Code {
    pub image: Arc<Image>,
    pub function: Arc<Function>,
    pub offset: u32,
}

impl Code {
    /// Returns the instruction at `pc`, if a loaded module holds it.
    pub fn at(machine: &dyn Machine, pc: Pc) -> Option<Self> {
        let image = machine.image_at(pc)?;
        let function = image.module.function_at(pc)?;
        Some(Self { offset: function.offset(pc), function, image })
    }
}

/// Returns the modules in an executable, library, object file, fatbin, cubin or dump.
pub fn modules_in(path: &Path, sources: &Arc<Sources>) -> Result<Modules> {
    let modules = read_modules(path, sources)?;
    let written = path.metadata().and_then(|found| found.modified()).ok();
    modules.0.iter().for_each(|image| sources.check_against(image, written));
    Ok(modules)
}

fn read_modules(path: &Path, sources: &Arc<Sources>) -> Result<Modules> {
    let open = || files::unpacked(files::map(path)?).map_err(Error::file("unpack", path));
    match Dump::from_bytes(path, open()?, &sources.reader()) {
        Err(Error::BadFile { problem: FileProblem::NotDump, .. }) => {}
        dump => return Ok(dump?.modules()),
    }
    let file = open()?;
    let parse = |cubins: Vec<_>| {
        cubins.into_iter().map(|cubin| Image::parse(cubin, sources.reader())).collect()
    };
    fatbin::cubins((*file).as_ref())
        .and_then(parse)
        .map(Modules)
        .map_err(|error| Error::bad_file(path, error))
}

//! The code that the program has loaded, and the way from a kernel's handle to its PTX.

use crate::MemoryName;
use crate::allocations::{Allocation, Kind};
use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result, words};
use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use warpdbg_agent::protocol::is_library_file;
use warpdbg_dwarf::PtxFile;
use warpdbg_dwarf::bytes::little_endian;

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const FATBIN_MAGIC: u32 = 0xba55_ed50;
/// The version of a fatbin's wrapper from the device linker, which lists the fatbins that it linked.
const LINKED_WRAPPER: u64 = 2;

/// A fatbin, a cubin or PTX that has been loaded.
struct Image {
    /// The bytes, or else the address of the runtime's wrapper, which lasts as long as the module.
    contents: std::result::Result<Vec<u8>, u64>,
    is_from_library: bool,
    /// The PTX by architecture, once it has been asked for. There is one file for each source.
    parsed: HashMap<u32, Vec<PtxFile>>,
}

#[derive(Default)]
pub(crate) struct Images {
    /// The images by the handle of their module or library.
    by_handle: HashMap<u64, Image>,
    /// The library that each module or function has come from, where the program has asked for it.
    owners: HashMap<u64, u64>,
    /// By context, module and symbol, the addresses of each variable that has been asked for.
    variables: HashMap<(u64, u64, String), Option<Range<u64>>>,
}

/// Returns whether an address of a process lies in one of NVIDIA's libraries, or PyTorch.
fn is_in_library(pid: u32, address: u64) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let holds = |line: &&str| {
        let mut bounds =
            line.split(['-', ' ']).map(|word| u64::from_str_radix(word, 16).unwrap_or(0));
        (bounds.next().unwrap_or(0)..bounds.next().unwrap_or(0)).contains(&address)
    };
    maps.lines().find(holds).is_some_and(is_library_file)
}

/// Reads the fatbin, cubin or text at an address.
fn read_image(driver: &mut Driver, address: u64) -> Result<Vec<u8>> {
    let start = driver.read(address, 8)?;
    if little_endian(&start[..4]) == u64::from(FATBIN_MAGIC) {
        let size = driver.read_word(address + 8)?;
        driver.read(address, little_endian(&start[6..]).saturating_add(size))
    } else if start.starts_with(b"\x7fELF") {
        // The tables of segments and of sections come last.
        let header = driver.read(address, 64)?;
        let field = |at: usize, size: usize| little_endian(&header[at..at + size]);
        let end =
            |offset, entry| field(offset, 8).saturating_add(field(entry, 2) * field(entry + 2, 2));
        driver.read(address, end(32, 54).max(end(40, 58)))
    } else {
        driver.read_text(address)
    }
}

/// Reads a wrapper's fatbin, and then any that were linked into it. Only those have PTX of their own.
fn read_wrapped(driver: &mut Driver, wrapper: u64) -> Result<Vec<Vec<u8>>> {
    let [header, address, list] = words(&driver.read(wrapper, 24)?)[..] else {
        return Err(DriverError::Gone);
    };
    let mut parts = vec![read_image(driver, address)?];
    while header >> 32 == LINKED_WRAPPER
        && let part @ 1.. = driver.read_word(list + 8 * (parts.len() as u64 - 1))?
    {
        parts.push(read_image(driver, part)?);
    }
    Ok(parts)
}

impl Images {
    /// Returns the handle of the image that a function or its module has come from.
    pub fn owner(&self, function: u64, module: u64) -> Option<u64> {
        let candidates = [self.owners.get(&function), self.owners.get(&module), Some(&module)];
        candidates.into_iter().flatten().copied().find(|handle| self.by_handle.contains_key(handle))
    }

    /// Asks each of the user's libraries whether a module is its own.
    pub fn search(&self, driver: &mut Driver, module: u64) -> Option<u64> {
        let wrapped = self
            .by_handle
            .iter()
            .filter(|(_, image)| image.contents.is_err() && !image.is_from_library);
        wrapped
            .map(|(handle, _)| *handle)
            .find(|library| driver.ask("cuLibraryGetModule", &[*library]) == Ok(module))
    }

    pub fn is_from_library(&self, image: u64) -> bool {
        self.by_handle.get(&image).is_some_and(|image| image.is_from_library)
    }

    /// Returns an image's PTX for an architecture.
    pub fn ptx(&mut self, driver: &mut Driver, image: u64, sm: u32) -> &[PtxFile] {
        let Some(Image { contents, parsed, .. }) = self.by_handle.get_mut(&image) else {
            return &[];
        };
        parsed.entry(sm).or_insert_with(|| {
            let parts = contents
                .clone()
                .map(|bytes| vec![bytes])
                .or_else(|wrapper| read_wrapped(driver, wrapper));
            let files = parts.iter().flatten().filter_map(|part| PtxFile::read(part).ok());
            PtxFile::link(files.map(|file| file.for_architecture(sm)).collect()).unwrap_or_default()
        })
    }

    pub fn forget_variables(&mut self, context: u64) {
        self.variables.retain(|(owner, ..), _| *owner != context);
    }
}

impl Process {
    /// Returns the addresses of a module's variable, which then counts as an allocation.
    pub fn variable(
        &mut self,
        driver: &mut Driver,
        module: u64,
        symbol: &str,
    ) -> Option<Range<u64>> {
        let key = (driver.call.context, module, symbol.to_owned());
        if let Some(known) = self.images.variables.get(&key) {
            return known.clone();
        }
        let (answers, name) = (driver.reserve(16), driver.put_text(symbol));
        driver.queue("cuModuleGetGlobal_v2", &[answers, answers + 8, module, name]);
        driver.queue_read(answers, 16);
        let bytes = driver.run().ok().map(|answers| words(&answers)).map(|it| it[0]..it[0] + it[1]);
        bytes.iter().for_each(|bytes| self.add_variable(bytes.clone(), symbol.to_owned(), key.0));
        self.images.variables.insert(key, bytes.clone());
        bytes
    }

    fn add_variable(&mut self, bytes: Range<u64>, symbol: String, context: u64) {
        if self.allocations.holding(bytes.start).is_none_or(|known| known.bytes() != bytes) {
            self.add_allocation(Allocation::new(
                bytes,
                MemoryName::Variable(symbol),
                Kind::Other,
                context,
            ));
        }
    }

    /// Follows a call that loads or unloads code, or asks for part of it.
    pub fn module_call(&mut self, driver: &mut Driver) -> Result {
        let (function, [first, second]) =
            (driver.call.function.clone(), [0, 1].map(|index| driver.argument(index)));
        driver.pass()?;
        match &*function {
            "cuModuleLoad"
            | "cuLibraryLoadFromFile"
            | "cuModuleLoadData"
            | "cuModuleLoadDataEx"
            | "cuModuleLoadFatBinary"
            | "cuLibraryLoadData" => {
                let (pid, is_file) =
                    (self.report.pid, function == "cuModuleLoad" || function.ends_with("File"));
                let is_wrapper = !is_file && driver.read_word(second)? as u32 == WRAPPER_MAGIC;
                let is_from_library = !is_file && is_in_library(pid, second);
                let contents = if is_file {
                    let (folder, name) = (format!("/proc/{pid}/cwd"), driver.read_text(second)?);
                    Ok(std::fs::read(
                        std::path::Path::new(&folder).join(std::ffi::OsStr::from_bytes(&name)),
                    )
                    .unwrap_or_default())
                } else if is_wrapper || is_from_library {
                    Err(second)
                } else {
                    Ok(read_image(driver, second)?)
                };
                let image = Image { contents, is_from_library, parsed: HashMap::new() };
                self.images.by_handle.insert(driver.read_word(first)?, image);
            }
            "cuLibraryGetModule" | "cuLibraryGetKernel" => {
                self.images.owners.insert(driver.read_word(first)?, second);
            }
            "cuKernelGetFunction" => {
                let library = self
                    .images
                    .owners
                    .get(&second)
                    .copied()
                    .or_else(|| driver.ask("cuKernelGetLibrary", &[second]).ok());
                self.images.owners.extend(driver.read_word(first).ok().zip(library));
            }
            "cuModuleGetGlobal" | "cuLibraryGetGlobal" | "cuLibraryGetManaged" => {
                let (start, size, name) = (
                    driver.read_word(first)?,
                    driver.read_word(second)?,
                    driver.read_text(driver.argument(3))?,
                );
                self.add_variable(
                    start..start + size,
                    String::from_utf8_lossy(&name).into_owned(),
                    driver.call.context,
                );
            }
            "cuModuleUnload" | "cuLibraryUnload" => self.unload(driver, first),
            _ => {}
        }
        Ok(())
    }

    /// Forgets an image, whose handles and addresses the driver can now use again.
    fn unload(&mut self, driver: &mut Driver, image: u64) {
        self.images.by_handle.remove(&image);
        self.images.owners.retain(|_, owner| *owner != image);
        let gone =
            self.kernels.extract_if(|_, kernel| kernel.image.is_none_or(|owner| owner == image));
        for (_, kernel) in Vec::from_iter(gone) {
            kernel.checked_modules().for_each(|module| driver.queue("cuModuleUnload", &[module]));
            self.images.variables.retain(|(_, module, _), _| *module != kernel.module);
        }
        driver.run().ok();
    }
}

//! The program's fatbins, with their kernels and variables.

use crate::allocations::{Allocation, MemoryKind};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, Unsupported};
use crate::host_memory::{HostMemory, halves};
use crate::protocol::{MAP, Record};
use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_agent::log;
use warpdbg_dwarf::{PtxError, PtxFile, PtxKernel, SourceReader, fatbin};
use warpdbg_interp::BufferKind;
use warpdbg_ptx::syntax::{self, Space, Variable};
use warpdbg_ptx::{Layout, Placement, SHARED_START};
use warpdbg_source::names;

/// The version of a fatbin's wrapper from the device linker, which lists the fatbins that it linked.
const LINKED_WRAPPER: u32 = 2;

/// What the program has registered before `main`. A forked child inherits it.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    /// The address of each fatbin's wrapper. A module's handle is its index here, plus 1.
    pub fatbins: Vec<u64>,
    /// Each kernel by the address of its host stub, which also serves as its `cudaKernel_t`.
    pub kernels: HashMap<u64, Registered>,
    /// Each variable by the address of its twin on the host.
    pub variables: HashMap<u64, Registered>,
    /// Each `__managed__` variable by the address of the host's pointer to it.
    pub managed: HashMap<u64, Registered>,
}

/// A kernel or a variable of a module.
#[derive(Clone)]
pub(crate) struct Registered {
    pub module: u64,
    pub symbol: String,
    /// Where the program keeps that symbol as a C string.
    pub symbol_address: u64,
}

/// A fatbin whose variables have been given addresses and values.
pub(crate) struct Module {
    fatbin: Vec<u8>,
    /// The executable or library that holds the fatbin.
    path: PathBuf,
    /// The PTX of each source that was linked into the module.
    units: Vec<Unit>,
}

struct Unit {
    file: PtxFile,
    ptx: Arc<syntax::Module>,
    placement: Placement,
}

/// A kernel that the program has launched or asked about.
pub struct Kernel {
    /// The kernel's number in the log.
    pub number: u64,
    pub symbol: String,
    module: Rc<Module>,
    unit: usize,
    pub(crate) layout: Layout,
    pub(crate) launches: Cell<u64>,
    /// The most dynamic shared memory that a launch may have, if the program has set that.
    pub(crate) max_dynamic_shared: Cell<Option<u32>>,
    /// The sides of a cluster as far as the program has set them for all launches, and else 0.
    pub(crate) cluster_attribute: Cell<[u32; 3]>,
    pub(crate) allows_large_clusters: Cell<bool>,
    /// Whether a launch has used host memory that none of its arguments points to.
    pub follows_pointers: Cell<bool>,
    registers: OnceCell<Option<u32>>,
    may_signal: OnceCell<bool>,
}

impl Kernel {
    /// Returns the kernel with its debug information, and with the addresses of this process.
    pub fn lift(
        &self,
        text_path: &Path,
        sources: SourceReader,
    ) -> std::result::Result<PtxKernel, PtxError> {
        let Unit { file, placement, .. } = &self.module.units[self.unit];
        file.kernel(&self.symbol, placement, text_path, sources)
    }

    /// Returns the executable or library that holds the kernel.
    pub fn path(&self) -> &Path {
        &self.module.path
    }

    pub(crate) fn declaration(&self) -> &syntax::Function {
        &self.layout.module().functions[self.layout.kernel()]
    }

    /// Returns whether the kernel has any store, atomic or fence of system scope. Only those promise the
    /// host an order or atomicity.
    pub(crate) fn may_signal(&self) -> bool {
        *self.may_signal.get_or_init(|| {
            let mut statements =
                self.layout.reached_bodies().flat_map(|(_, body)| &body.statements);
            statements.any(|it| it.has("sys") && it.opcode() != syntax::Opcode::Ld)
        })
    }

    pub(crate) fn static_shared_bytes(&self) -> u32 {
        let ends = self.layout.shared_variables().iter().filter(|(.., size)| *size > 0);
        let end = ends.map(|(_, address, size)| address + size).max().unwrap_or(SHARED_START);
        end.saturating_sub(SHARED_START).try_into().unwrap_or(u32::MAX)
    }

    /// Returns the registers that each thread has in the kernel's machine code, if there is any.
    pub(crate) fn registers(&self) -> Option<u32> {
        *self.registers.get_or_init(|| {
            let cubins = fatbin::cubins(&self.module.fatbin).unwrap_or_default();
            cubins
                .iter()
                .filter_map(|cubin| warpdbg_dwarf::register_count(cubin, &self.symbol))
                .min()
        })
    }
}

/// Reads the fatbin that starts at an address of the program's.
fn read_fatbin(host: HostMemory, address: u64) -> Result<Vec<u8>> {
    let [header, size] = host.read_words(address)?;
    host.read(address, (header >> 48).saturating_add(size))
}

fn is_placed(variable: &Variable) -> bool {
    matches!(variable.space, Space::Global | Space::Constant) && !variable.has("extern")
}

impl Module {
    fn read(host: HostMemory, wrapper: u64, path: PathBuf, wanted: &str) -> Result<Self> {
        let [header, address, list] = host.read_words(wrapper)?;
        let fatbin = read_fatbin(host, address)?;
        let mut parts = Vec::new();
        while halves(header)[1] == LINKED_WRAPPER
            && let [part] = host.read_words(list + 8 * parts.len() as u64)?
            && part != 0
        {
            parts.push(read_fatbin(host, part)?);
        }
        let parts = if parts.is_empty() { std::slice::from_ref(&fatbin) } else { &parts };
        let files =
            parts.iter().map(|part| PtxFile::read(part)).collect::<std::result::Result<_, _>>();
        let mut units = Vec::new();
        for file in files.and_then(PtxFile::link).map_err(|why| bad_ptx(wanted, why))? {
            match file.best_module() {
                Ok(ptx) => units.push(Unit { file, ptx, placement: Placement::default() }),
                Err(PtxError::NoPtx) => {}
                Err(why) => return Err(bad_ptx(wanted, why).into()),
            }
        }
        Ok(Self { fatbin, path, units })
    }

    fn address_of(&self, symbol: &str) -> Option<u64> {
        self.units.iter().find_map(|unit| unit.placement.variables.get(symbol)).copied()
    }
}

fn bad_ptx(symbol: &str, why: impl ToString) -> Unsupported {
    Unsupported::BadPtx { name: names::short_name(symbol), why: why.to_string() }
}

impl Device {
    /// Returns the module of a kernel or a variable, and loads it on its first use.
    pub(crate) fn module(&mut self, call: &mut Call, of: &Registered) -> Result<Rc<Module>> {
        if let Some(loaded) = self.modules.get(&of.module) {
            return Ok(loaded.clone());
        }
        let wrapper = self.registry.fatbins.get(of.module.wrapping_sub(1) as usize);
        let wrapper = *wrapper.ok_or(Code::INVALID_HANDLE)?;
        let path = self.object_at(wrapper).map(|object| object.path.clone()).unwrap_or_default();
        let mut module = Module::read(call.host, wrapper, path.into(), &of.symbol)?;
        let mut linked = HashMap::<String, u64>::new();
        for Unit { ptx, placement, .. } in &mut module.units {
            for variable in ptx.variables.iter().filter(|variable| is_placed(variable)) {
                let is_shared = variable.has("visible") || variable.has("weak");
                let address = match linked.get(&variable.name).filter(|_| is_shared) {
                    Some(address) => *address,
                    None => self.place_variable(call, of.module, variable)?,
                };
                linked.extend(is_shared.then(|| (variable.name.clone(), address)));
                placement.variables.insert(variable.name.clone(), address);
            }
        }
        for Unit { ptx, placement, .. } in &mut module.units {
            for name in ptx.variables.iter().filter(|it| it.has("extern")).map(|it| &it.name) {
                placement
                    .variables
                    .extend(linked.get(name).map(|address| (name.clone(), *address)));
            }
            self.initialise_variables(call, ptx, placement)?;
        }
        Ok(self.modules.entry(of.module).or_insert(module.into()).clone())
    }

    fn place_variable(&mut self, call: &mut Call, module: u64, variable: &Variable) -> Result<u64> {
        let addresses = self.allocations.reserve(variable.size.max(1))?;
        let (address, name) = (addresses.start, variable.name.clone());
        let mut managed = self.registry.managed.iter();
        let kind = match managed.find(|(_, it)| (it.module, &it.symbol) == (module, &name)) {
            Some((pointer, _)) => {
                call.actions.push(Record::new(MAP, [address, variable.size]));
                call.host.write_words(*pointer, &[address])?;
                MemoryKind::Managed
            }
            None => {
                let is_constant = variable.space == Space::Constant;
                let kind = if is_constant { BufferKind::ReadOnly } else { BufferKind::Plain };
                self.memory.map(&name, addresses.clone(), kind);
                MemoryKind::Internal
            }
        };
        self.allocations.insert(Allocation { addresses, kind, name });
        Ok(address)
    }

    fn initialise_variables(
        &mut self,
        call: &mut Call,
        ptx: &Arc<syntax::Module>,
        placement: &Placement,
    ) -> Result {
        // Functions have the same addresses in the layouts of all kernels of a module.
        let kernel = ptx.definitions().find(|(_, function, _)| function.is_kernel);
        let code = kernel.and_then(|(_, it, _)| Layout::new(ptx.clone(), &it.name, placement).ok());
        let address = |name: &str| {
            let variable = placement.variables.get(name).copied();
            variable.or_else(|| code.as_ref().map_or(Some(0), |code| code.address(name)))
        };
        for variable in ptx.variables.iter().filter(|variable| is_placed(variable)) {
            let lacking = |name| bad_ptx(&variable.name, format!("{name} has no address"));
            let bytes = variable.initial.resolve(address).map_err(lacking)?;
            let start = placement.variables[&variable.name];
            let work = crate::graph::Work::Initialise(start, bytes.into());
            match self.allocations.holding(start).is_some_and(|it| it.kind.is_on_host()) {
                // The stub has yet to map it.
                true => call
                    .steps
                    .push_back(crate::call::Step::Run(warpdbg_events::Stream::Legacy, work)),
                false => self.transfer(call.host, &work)?,
            }
        }
        Ok(())
    }

    /// Returns the kernel whose host stub is at an address.
    pub(crate) fn kernel(&mut self, call: &mut Call, stub: u64) -> Result<Rc<Kernel>> {
        if let Some(known) = self.kernels.get(&stub) {
            return Ok(known.clone());
        }
        let registered = self.registry.kernels.get(&stub).cloned();
        let registered =
            registered.ok_or_else(|| Code::INVALID_HANDLE.because("that is no kernel"))?;
        let (module, symbol) = (self.module(call, &registered)?, registered.symbol);
        let is_defined = |unit: &Unit| unit.ptx.definitions().any(|(_, it, _)| it.name == symbol);
        let unit = module.units.iter().position(is_defined);
        let unit = unit.ok_or_else(|| Unsupported::NoPtx(names::short_name(&symbol)))?;
        let Unit { ptx, placement, .. } = &module.units[unit];
        let layout = Layout::new(ptx.clone(), &symbol, placement);
        let layout = layout.map_err(|why| bad_ptx(&symbol, why))?;
        let (number, first) = (self.journal.kernels.len() as u64 + 1, layout.parameters().first());
        let parameters = layout.parameters().iter().zip(&ptx.functions[layout.kernel()].parameters);
        let parameters = Vec::from_iter(parameters.map(|(address, parameter)| log::Parameter {
            offset: (address - first.unwrap_or(address)) as u32,
            size: parameter.size as u32,
        }));
        let logged = log::Kernel { number, symbol: symbol.clone(), parameters, launches: 0 };
        self.journal.apply(log::Record::Kernel(logged));
        let (launches, max_dynamic_shared, follows_pointers, registers, may_signal) =
            Default::default();
        let kernel = Kernel {
            number,
            symbol,
            module,
            unit,
            layout,
            launches,
            max_dynamic_shared,
            cluster_attribute: Cell::default(),
            allows_large_clusters: Cell::default(),
            follows_pointers,
            registers,
            may_signal,
        };
        Ok(self.kernels.entry(stub).or_insert(kernel.into()).clone())
    }

    /// Returns the allocation of the variable whose twin on the host is at an address.
    pub(crate) fn variable(&mut self, call: &mut Call, twin: u64) -> Result<Allocation> {
        let address = match self.registry.variables.get(&twin).cloned() {
            Some(registered) => {
                let address = self.module(call, &registered)?.address_of(&registered.symbol);
                address.ok_or_else(|| Unsupported::NoPtx(names::short_name(&registered.symbol)))?
            }
            // The host reaches a `__managed__` variable itself, and no twin.
            None if self
                .registry
                .managed
                .keys()
                .any(|at| call.host.read_words(*at).ok() == Some([twin])) =>
            {
                twin
            }
            None => return Err(Code::INVALID_SYMBOL.because("that is no variable of the device's")),
        };
        Ok(self.allocations.starting_at(address).cloned().ok_or(Code::INVALID_SYMBOL)?)
    }
}

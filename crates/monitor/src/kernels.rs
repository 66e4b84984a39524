//! A kernel of the program's, and the checked copies of it that the driver has compiled.

use crate::calls::{FIRST_PATIENCE, Process};
use crate::driver::{Driver, DriverError, Result, words};
use crate::kinds::Sampling;
use crate::{Locate, NotRewritten, Omission, children};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use warpdbg_agent::log::Parameter;
use warpdbg_agent::orders::DescribedLaunch;
use warpdbg_dwarf::PtxKernel;
use warpdbg_instrument::{
    ArgumentWord, CONTEXT_SYMBOL, Plan, Refusal, Root, SLOTS_SYMBOL, Slot, Variant, instrument,
    is_private, polls,
};
use warpdbg_ptx::{Layout, Placement};
use warpdbg_source::names;
use warpdbg_target::KernelCode;

// These are values of `CUfunction_attribute`.
const MAX_THREADS: u64 = 0;
const REGISTERS: u64 = 4;
const PTX_VERSION: u64 = 5;
/// The attributes that a program can set: its dynamic shared memory, carveout and clusters.
const SETTABLE: [u64; 7] = [8, 9, 14, 11, 12, 13, 15];
/// Parts of the symbols of libraries' kernels, for those that are loaded from elsewhere.
const LIBRARY_SYMBOLS: [&str; 9] = [
    "_ZN2at6native",
    "_ZN2at4cuda",
    "_ZN3c10",
    "cublas",
    "cudnn",
    "nccl",
    "nvjet_",
    "_xmma_",
    "ampere_",
];

pub(crate) struct Kernel {
    /// The handles of the image and of the module that the kernel is in.
    pub image: Option<u64>,
    pub module: u64,
    pub ptx: std::result::Result<Box<PtxCode>, Omission>,
}

/// A kernel whose PTX is known.
pub(crate) struct PtxCode {
    pub function: u64,
    pub code: KernelCode,
    pub layout: Arc<Layout>,
    pub text: Arc<str>,
    pub cubin: Option<Arc<[u8]>>,
    /// The module's variables that the driver has given addresses.
    pub variables: Vec<(String, Range<u64>)>,
    /// The plan for arguments of which nothing is known.
    pub general: std::result::Result<Arc<Plan>, Refusal>,
    /// A launch of each kernel that this one can launch, with no arguments yet.
    pub children: Vec<DescribedLaunch>,
    /// The plans by what the general one's unknown words are.
    pub plans: BTreeMap<Vec<ArgumentWord>, Arc<Plan>>,
    pub copies: BTreeMap<CopyKey, std::result::Result<CheckedCopy, NotRewritten>>,
    pub max_threads: u64,
    pub registers: u64,
    /// How long a launch is waited for, if it can wait for something outside itself.
    pub patience: Option<Duration>,
    pub sampling: Sampling,
    pub has_bad_accesses: bool,
}

/// What a checked copy is made for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CopyKey {
    pub arguments: Vec<ArgumentWord>,
    pub variant: Variant,
    /// The most registers that a thread may have.
    pub registers: u64,
}

/// A checked copy of a kernel, as the driver has loaded it.
pub(crate) struct CheckedCopy {
    module: u64,
    pub function: u64,
    pub context: u64,
    pub slots_address: u64,
    pub slots: Vec<Slot>,
    /// How often the interpreter has found nothing behind each slot's suspect, or the most once the
    /// slot takes no more.
    pub dismissals: Vec<u8>,
    /// Each constant variable's copy, with the original.
    pub constants: Vec<(u64, Range<u64>)>,
    /// The count of changes at which the original's attributes were copied.
    attribute_changes: Option<u64>,
}

impl Kernel {
    pub fn checked_modules(&self) -> impl Iterator<Item = u64> {
        self.ptx.iter().flat_map(|ptx| ptx.copies.values().flatten()).map(|copy| copy.module)
    }
}

impl Process {
    /// Finds the code of a kernel that has not been launched before.
    pub fn find_kernel(&mut self, driver: &mut Driver, launch: &DescribedLaunch) -> Result<Kernel> {
        let DescribedLaunch { symbol, handle, is_kernel, .. } = launch;
        let function =
            if *is_kernel { driver.ask("cuKernelGetFunction", &[*handle])? } else { *handle };
        let module = driver.ask("cuFuncGetModule", &[function])?;
        let library =
            is_kernel.then(|| driver.ask("cuKernelGetLibrary", &[*handle]).ok()).flatten();
        let image = self
            .images
            .owner(*handle, library.unwrap_or(module))
            .or_else(|| self.images.search(driver, module));
        let kernel = |ptx| Ok(Kernel { image, module, ptx });
        if launch.is_from_library || image.is_some_and(|it| self.images.is_from_library(it)) {
            return kernel(Err(Omission::Library));
        }
        let mut attribute = |which| driver.ask("cuFuncGetAttribute", &[which, function]);
        let (sm, max_threads, registers) =
            (attribute(PTX_VERSION)? as u32, attribute(MAX_THREADS)?, attribute(REGISTERS)?);
        let Some(unplaced) =
            image.and_then(|image| self.lift(driver, image, sm, symbol, &Placement::default()))
        else {
            let is_from_library = LIBRARY_SYMBOLS.iter().any(|part| symbol.contains(part));
            return kernel(Err(if is_from_library { Omission::Library } else { Omission::NoPtx }));
        };
        let named = unplaced.layout.globals.iter().filter(|(variable, _)| !is_private(variable));
        let variables = Vec::from_iter(named.filter_map(|(it, _)| {
            Some((it.name.clone(), self.variable(driver, module, &it.name)?))
        }));
        let mut placement = Placement::default();
        placement
            .variables
            .extend(variables.iter().map(|(name, bytes)| (name.clone(), bytes.start)));
        let placed = image
            .filter(|_| !variables.is_empty())
            .and_then(|image| self.lift(driver, image, sm, symbol, &placement));
        let found = placed.unwrap_or(unplaced);
        let (layout, text) = (found.layout.clone(), Arc::<str>::from(&*found.text));
        let general = Plan::new(layout.clone(), &|_| ArgumentWord::Unknown).and_then(|plan| {
            let shared = plan
                .roots
                .iter()
                .filter_map(|root| if let Root::Variable(name) = root { Some(name) } else { None });
            match { shared }.find(|name| !placement.variables.contains_key(*name)) {
                Some(missing) => Err(Refusal::Variable(names::short_name(missing))),
                None => Ok(Arc::new(plan)),
            }
        });
        let children = general.as_ref().map_err(Clone::clone).and_then(|plan| {
            children::find(driver, module, &plan.children).map_err(|_| Refusal::ChildLaunch)
        });
        kernel(Ok(Box::new(PtxCode {
            function,
            cubin: found.cubin.clone(),
            code: KernelCode::tracking(found),
            patience: polls(&layout).then_some(FIRST_PATIENCE),
            layout,
            text,
            variables,
            general: children.clone().and(general),
            children: children.unwrap_or_default(),
            plans: BTreeMap::new(),
            copies: BTreeMap::new(),
            max_threads,
            registers,
            sampling: Sampling::default(),
            has_bad_accesses: false,
        })))
    }

    fn lift(
        &mut self,
        driver: &mut Driver,
        image: u64,
        sm: u32,
        symbol: &str,
        placement: &Placement,
    ) -> Option<PtxKernel> {
        let (path, sources) = (
            PathBuf::from(format!("{}.ptx", names::plain_name(symbol))),
            &self.shared.settings.sources,
        );
        let files = self.images.ptx(driver, image, sm).iter();
        let found = files.map(|file| file.kernel(symbol, placement, &path, sources.reader()));
        let found = found.filter_map(|it| {
            it.inspect_err(|why| tracing::debug!(symbol, %why, "no PTX here")).ok()
        });
        let found = { found }.find(|it| it.kernel.symbol == symbol)?;
        sources.embed(path, &found.text);
        Some(found)
    }
}

impl PtxCode {
    /// Returns a launch's arguments as the PTX lays them out. The driver's offsets differ from one
    /// architecture to another, where a parameter has a large alignment.
    pub fn arguments(
        &self,
        DescribedLaunch { launch, parameters, .. }: &DescribedLaunch,
    ) -> Box<[u8]> {
        let (starts, mut packed) = (self.layout.parameters(), Vec::new());
        for (start, Parameter { offset, size }) in starts.iter().zip(parameters) {
            packed.resize((start - starts[0]) as usize, 0);
            packed.extend(launch.arguments.iter().skip(*offset as usize).take(*size as usize));
        }
        packed.into()
    }

    /// Makes sure that there is a checked copy for a key.
    pub fn compile_once(
        &mut self,
        driver: &mut Driver,
        plan: &Plan,
        key: &CopyKey,
        locate: Locate,
    ) -> std::result::Result<(), NotRewritten> {
        if !self.copies.contains_key(key) {
            let (started, symbol) = (Instant::now(), &self.code.kernel.symbol);
            let copy = self.compile(driver, plan, key, locate);
            tracing::debug!(%symbol, ?key, time = ?started.elapsed(), "compiled a checked copy");
            self.copies.insert(key.clone(), copy);
        }
        self.copies[key].as_ref().map(drop).map_err(Clone::clone)
    }

    /// Has the driver compile a checked copy, which it also keeps in its cache on disk.
    fn compile(
        &self,
        driver: &mut Driver,
        plan: &Plan,
        CopyKey { variant, registers, .. }: &CopyKey,
        locate: Locate,
    ) -> std::result::Result<CheckedCopy, NotRewritten> {
        // These are values of `CUjit_option`.
        const OPTIONS: [u32; 4] = [MAX_REGISTERS, ERROR_LOG, ERROR_LOG_BYTES, LINE_INFO];
        const MAX_REGISTERS: u32 = 0;
        const ERROR_LOG: u32 = 5;
        const ERROR_LOG_BYTES: u32 = 6;
        const LINE_INFO: u32 = 13;
        const LOG_BYTES: u64 = 512;
        let line_of = |statement| {
            let site = locate(&self.code, statement);
            Some((site.source?.path.clone(), site.line?))
        };
        let checked = instrument(plan, &self.text, variant, &line_of)?;
        // The log comes first in the scratch memory, so that it is still there after a failure.
        let (log, text) = (driver.put(&[0; LOG_BYTES as usize]), driver.put_text(&checked.ptx));
        let options = driver.put(OPTIONS.map(u32::to_le_bytes).as_flattened());
        let values = driver.put_words(&[*registers, log, LOG_BYTES - 1, 1]);
        let module = driver
            .ask("cuModuleLoadDataEx", &[text, OPTIONS.len() as u64, options, values])
            .map_err(|error| {
                let log = String::from_utf8_lossy(&driver.read_text(log).unwrap_or_default())
                    .into_owned();
                NotRewritten::Compile(log.lines().next().map_or(error.to_string(), str::to_owned))
            })?;
        self.load(driver, plan, module, checked.slots).map_err(NotRewritten::Load)
    }

    fn load(
        &self,
        driver: &mut Driver,
        plan: &Plan,
        module: u64,
        slots: Vec<Slot>,
    ) -> Result<CheckedCopy> {
        let name = driver.put_text(&self.code.kernel.symbol);
        let function = driver.ask("cuModuleGetFunction", &[module, name])?;
        let mut address = |symbol: &str| {
            let name = driver.put_text(symbol);
            driver.ask("cuModuleGetGlobal_v2", &[0, module, name])
        };
        let (context, slots_address) = (address(CONTEXT_SYMBOL)?, address(SLOTS_SYMBOL)?);
        let originals = self.variables.iter().filter(|(name, _)| plan.constants.contains(name));
        let constants = originals
            .map(|(name, bytes)| Ok((address(name)?, bytes.clone())))
            .collect::<Result<_>>()?;
        let dismissals = vec![0; slots.len()];
        Ok(CheckedCopy {
            module,
            function,
            context,
            slots_address,
            slots,
            dismissals,
            constants,
            attribute_changes: None,
        })
    }
}

impl CheckedCopy {
    /// Gives this copy the attributes of the original, if any have been set since it last had them.
    pub fn copy_attributes(&mut self, driver: &mut Driver, original: u64, changes: u64) -> Result {
        if changes == 0 || self.attribute_changes.replace(changes) == Some(changes) {
            return Ok(());
        }
        let values = driver.put(&[0; 16 * SETTABLE.len()]);
        for (place, (which, function)) in (values..)
            .step_by(8)
            .zip(SETTABLE.iter().flat_map(|it| [(*it, original), (*it, self.function)]))
        {
            driver.queue("cuFuncGetAttribute", &[place, which, function]);
        }
        driver.queue_read(values, 16 * SETTABLE.len() as u64);
        for (which, pair) in
            SETTABLE.iter().zip(words(&driver.run()?).chunks(2)).filter(|(_, it)| it[0] != it[1])
        {
            driver.queue(
                "cuFuncSetAttribute",
                &[self.function, *which, *pair.first().ok_or(DriverError::Gone)?],
            );
        }
        driver.run().map(drop)
    }
}

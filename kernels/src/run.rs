//! From a file and a kernel's name to a target that a session can open.

use crate::arguments::{self, Encoded};
use crate::compile::{Compiled, compile};
use crate::launch::CUBIN;
use crate::parameters::{self, Parameter};
use crate::symbols::{self, Variable};
use crate::usage::Usages;
use crate::{Error, Geometry, Request, Symbol, gpu};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use warpdbg_debugger::files::OutputFile;
use warpdbg_debugger::report::{Advice, Message};
use warpdbg_debugger::target::{Contents, Context, KernelArgument, KernelLaunch};
use warpdbg_debugger::{Debuggee, Launch, files};
use warpdbg_dwarf::{Function, Module, PtxError, PtxKernel, SharedArray, fatbin};

/// A kernel with its arguments, as `warpdbg kernel` runs it.
#[derive(Debug, Clone)]
pub struct Run {
    /// The kernel. The source may also be PTX, a cubin, or anything with a fatbin.
    pub request: Request,
    pub geometry: Geometry,
    /// Whether to use the CPU even if there is a GPU.
    pub on_cpu: bool,
    pub saves: Vec<Save>,
    pub symbols: Vec<Symbol>,
}

/// A buffer, and the `.npy` file that gets it when the kernel ends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Save {
    /// An argument's number, counted from 0, or a buffer's name such as `row.cells`.
    buffer: String,
    path: PathBuf,
}

/// A kernel that is compiled, with its arguments checked.
pub struct Prepared {
    /// What a session opens. On a GPU, that is this program again, as `warpdbg __launch`.
    pub target: Debuggee,
    /// A note for the user, if the kernel runs on the CPU.
    pub note: Option<String>,
    /// What the kernel may be given that the user does not expect.
    pub warnings: Vec<Message>,
}

/// Why a kernel cannot be prepared.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Kernel(#[from] Error),
    #[error(transparent)]
    Debugger(#[from] warpdbg_debugger::Error),
    #[error("{}: {problem}", path.display())]
    Ptx { path: PathBuf, problem: PtxError },
    #[error("'{0}' says nothing to save; write N=FILE.npy, with arguments counted from 0")]
    SaveSyntax(String),
    #[error("argument {0} is no buffer, so it cannot be saved; arguments are counted from 0")]
    NoBuffer(String),
    #[error("{} is compiled already, so it takes no compiler options", .0.display())]
    Compiled(PathBuf),
    #[error("'{0}' sets no variable; write NAME=FILE.npy, or NAME=VALUE as for --arg")]
    SymbolSyntax(String),
    #[error("there is no __constant__ or __device__ variable {name}; the file has {known}")]
    NoSymbol { name: String, known: String },
    #[error("{name} could be any of {known}")]
    AmbiguousSymbol { name: String, known: String },
}

impl RunError {
    /// Returns the error's text, with its advice left for a front end to word.
    pub fn message(&self) -> Message {
        match self {
            Self::Kernel(error) => error.message(),
            Self::Debugger(error) => error.message(),
            other => other.to_string().into(),
        }
    }
}

type Result<T> = std::result::Result<T, RunError>;

impl Save {
    /// Makes a relative path start at `folder`.
    pub fn within(self, folder: &Path) -> Self {
        Self { path: folder.join(self.path), ..self }
    }
}

impl FromStr for Save {
    type Err = RunError;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
        let save = parts.map(|(buffer, path)| Self { buffer: buffer.into(), path: path.into() });
        save.ok_or_else(|| RunError::SaveSyntax(text.to_owned()))
    }
}

/// A kernel that is ready for its arguments.
struct Found {
    kernel: Arc<Function>,
    parameters: Vec<Parameter>,
    variables: Vec<Variable>,
    /// Whether the PTX shows that the kernel has an `extern __shared__` array.
    uses_dynamic_shared: bool,
    /// What a GPU loads.
    image: Vec<u8>,
}

fn uses_dynamic_shared(layout: &warpdbg_ptx::Layout) -> bool {
    SharedArray::all_in(layout).iter().any(|array| array.size == 0)
}

fn in_cubins(file: &[u8], name: &str, sm: u32) -> Option<Found> {
    let found = |image: Vec<u8>| {
        // Machine code runs on later GPUs of its own generation.
        let module = Module::parse(&image, Arc::new(|_| None))
            .ok()
            .filter(|m| m.arch().runs_on(warpdbg_cuda::Arch(sm)))?;
        let mut kernels = module.functions_named(name);
        kernels.retain(|function| function.is_kernel);
        let kernel = kernels.pop().filter(|_| kernels.is_empty())?;
        let ptx = PtxKernel::find(
            file,
            &kernel.symbol,
            &Default::default(),
            Path::new(""),
            Arc::new(|_| None),
        )
        .ok();
        let ptx = ptx.map(|ptx| (Usages::of(&ptx.layout), ptx.layout));
        let parameters =
            parameters::of(&kernel, ptx.as_ref().map(|(usages, layout)| (&**layout, usages)));
        let variables = match &ptx {
            Some((usages, layout)) => symbols::in_ptx(layout, &module, usages),
            None => symbols::in_cubin(&image, &module),
        };
        let uses_dynamic_shared = ptx.is_some_and(|(_, layout)| uses_dynamic_shared(&layout));
        Some(Found { kernel, parameters, variables, uses_dynamic_shared, image })
    };
    fatbin::cubins(file).ok()?.into_iter().rev().find_map(found)
}

impl Run {
    pub fn new(request: Request, geometry: Geometry) -> Self {
        Self { request, geometry, on_cpu: false, saves: Vec::new(), symbols: Vec::new() }
    }

    /// Lists the files that it will read, so that no output replaces one.
    pub fn note_inputs(&self) {
        files::note_input(&self.request.source);
        for argument in self.request.arguments.iter().chain(self.symbols.iter().map(|it| &it.value))
        {
            argument.note_inputs();
        }
    }

    /// Compiles and checks, and leaves what the target needs in `folder`. `context` names the
    /// toolkit, and shows and cancels a compilation.
    pub fn prepare(&self, folder: &Path, context: &Context) -> Result<Prepared> {
        self.note_inputs();
        let (source, sm) =
            (&self.request.source, (!self.on_cpu).then(gpu).and_then(|found| Some(found.ok()?.1)));
        let mut file = std::fs::read(source).map_err(Error::file(source))?;
        let is_source = !fatbin::is_binary(&file)
            && source.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("ptx"));
        let (mut name, mut warnings) = (self.request.kernel.clone(), Vec::new());
        if is_source {
            Compiled { code: file, kernel: name, warnings } = compile(&self.request, sm, context)?;
        } else if !self.request.options.is_empty() {
            return Err(RunError::Compiled(source.clone()));
        }
        let found = match sm.and_then(|sm| in_cubins(&file, &name, sm)) {
            Some(found) => found,
            None => self.in_ptx(&file, &name, is_source)?,
        };
        let (cubin, given) = (folder.join(CUBIN), &self.request.arguments);
        let encoded = arguments::encode(&found.kernel.name, &found.parameters, given, folder)?;
        std::fs::write(&cubin, &found.image).map_err(Error::file(&cubin))?;
        warnings.extend(encoded.iter().flat_map(|it| &it.warnings).map(Message::from));
        let Geometry { grid, block, shared_bytes } = self.geometry;
        let launch = KernelLaunch {
            code: if is_source {
                cubin
            } else {
                std::path::absolute(source).map_err(Error::file(source))?
            },
            kernel: found.kernel.symbol.clone(),
            grid,
            block,
            shared_bytes,
            arguments: self.describe(&found.parameters, encoded)?,
            symbols: self.encode_symbols(&found.variables, folder, &mut warnings)?,
        };
        launch.write(folder)?;
        if sm.is_some() {
            // The CPU stops at the first such access, but a GPU may let it pass.
            if found.uses_dynamic_shared && shared_bytes == 0 {
                let problem = "the kernel uses dynamic shared memory, and has none; give it some ";
                warnings.push(Message::from(problem).then(Advice::InSharedBytes));
            }
            return Ok(Prepared {
                target: self.on_gpu(folder, &launch.kernel)?,
                note: None,
                warnings,
            });
        }
        let why = if self.on_cpu { "" } else { ", as there is no GPU here" };
        let note = format!(
            "The kernel runs on the CPU{why}. On a GPU, a race can end differently, and approximate floats can have other last bits."
        );
        Ok(Prepared { target: Debuggee::Kernel(Box::new(launch)), note: Some(note), warnings })
    }

    fn in_ptx(&self, file: &[u8], name: &str, is_source: bool) -> Result<Found> {
        let path = &self.request.source;
        let found = PtxKernel::find(file, name, &Default::default(), path, Arc::new(|_| None))
            .map_err(|problem| match problem {
                PtxError::NoKernel { .. } if is_source => {
                    Error::NoKernel(self.request.kernel.clone()).into()
                }
                problem => RunError::Ptx { path: path.clone(), problem },
            });
        let PtxKernel { layout, module, kernel, text, .. } = found?;
        let usages = Usages::of(&layout);
        let parameters = parameters::of(&kernel, Some((&layout, &usages)));
        let variables = symbols::in_ptx(&layout, &module, &usages);
        let uses_dynamic_shared = uses_dynamic_shared(&layout);
        Ok(Found { kernel, parameters, variables, uses_dynamic_shared, image: text.into_bytes() })
    }

    /// Encodes the `--symbol` values, and warns of each variable that is left at zero.
    fn encode_symbols(
        &self,
        variables: &[Variable],
        folder: &Path,
        warnings: &mut Vec<Message>,
    ) -> Result<Vec<(String, Contents)>> {
        let mut values = Vec::new();
        for (index, Symbol { name, value }) in self.symbols.iter().enumerate() {
            let (variable, file) =
                (symbols::find(variables, name)?, folder.join(format!("symbol-{index}")));
            let encoded = arguments::encode_variable(&variable.declaration, value, file)?;
            warnings.extend(encoded.warnings.iter().map(Message::from));
            values.push((variable.symbol.clone(), encoded.contents));
        }
        let is_set =
            |variable: &Variable| values.iter().any(|(symbol, _)| *symbol == variable.symbol);
        for variable in variables.iter().filter(|it| it.is_left_zero && !is_set(it)) {
            let name = &variable.declaration.name;
            let state = if variable.may_be_stored { "starts as" } else { "is" };
            warnings.push(format!(
                "{name} {state} all zeros, as no host program sets it here; --symbol {name}=FILE.npy gives it values"
            ).into());
        }
        Ok(values)
    }

    fn describe(
        &self,
        parameters: &[Parameter],
        encoded: Vec<Encoded>,
    ) -> Result<Vec<KernelArgument>> {
        let describe = |(parameter, Encoded { contents, buffer, .. }): (&Parameter, Encoded)| {
            KernelArgument { name: parameter.name.clone(), contents, buffer, saves: Vec::new() }
        };
        let mut all: Vec<_> = parameters.iter().zip(encoded).map(describe).collect();
        // Better to learn of a bad name now than after a long run. All are held at once, so that
        // no two can be the same file.
        let mut reserved = Vec::new();
        for Save { buffer: name, path } in &self.saves {
            let argument = match name.parse::<usize>() {
                Ok(index) => all.get_mut(index),
                Err(_) => all.iter_mut().find_map(|argument| argument.find_mut(name)),
            };
            let buffer = argument.filter(|argument| argument.buffer.is_some());
            let buffer = buffer.ok_or_else(|| RunError::NoBuffer(name.clone()))?;
            reserved.push(OutputFile::reserve(path)?);
            buffer.saves.push(std::path::absolute(path).map_err(Error::file(path))?);
        }
        Ok(all)
    }

    fn on_gpu(&self, folder: &Path, symbol: &str) -> Result<Debuggee> {
        let program = std::env::current_exe().map_err(Error::file("warpdbg itself"))?;
        let Geometry { grid: [a, b, c], block: [x, y, z], shared_bytes } = self.geometry;
        let shape = [
            format!("--grid={a},{b},{c}"),
            format!("--block={x},{y},{z}"),
            format!("--shared={shared_bytes}"),
        ];
        let mut arguments = vec!["__launch".into(), folder.into(), symbol.into()];
        arguments.extend(shape.map(Into::into));
        Ok(Debuggee::Program(Launch {
            program,
            arguments,
            is_lone_kernel: true,
            ..Launch::default()
        }))
    }
}

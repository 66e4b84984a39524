//! From a file and a kernel's name to a target that a session can open.

use crate::arguments::{self, Encoded};
use crate::compile::{Output, compile};
use crate::launch::{CUBIN, argument_file, store};
use crate::parameters::{self, Parameter};
use crate::{Argument, Error, Geometry, Request, gpu};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use warpdbg_debugger::{KernelArgument, KernelLaunch, Launch, Target, files};
use warpdbg_dwarf::{Function, Module, PtxKernel, PtxProblem, fatbin};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Run {
    /// Its source may also be PTX, a cubin, or anything with a fatbin.
    pub request: Request,
    pub geometry: Geometry,
    /// Even if there is a GPU.
    pub on_cpu: bool,
    pub saves: Vec<Save>,
}

/// An argument, counted from 0, and the `.npy` file that gets it when the kernel ends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Save {
    argument: usize,
    path: PathBuf,
}

#[non_exhaustive]
pub struct Prepared {
    /// On a GPU, it runs this program again as `warpdbg __launch`.
    pub target: Target,
    /// For the user, if it runs on the CPU.
    pub note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    #[error(transparent)]
    Kernel(#[from] Error),
    #[error(transparent)]
    Debugger(#[from] warpdbg_debugger::Error),
    #[error("{}: {problem}", path.display())]
    Ptx { path: PathBuf, problem: PtxProblem },
    #[error("'{0}' says nothing to save; write N=FILE.npy, with arguments counted from 0")]
    SaveSyntax(String),
    #[error("argument {0} is no buffer, so it cannot be saved; arguments are counted from 0")]
    NoBuffer(usize),
    #[error("{} is compiled already, so it takes no options for NVRTC", .0.display())]
    Compiled(PathBuf),
}

type Result<T> = std::result::Result<T, RunError>;

impl Save {
    /// A relative path then starts at this folder.
    pub fn within(self, folder: &Path) -> Self {
        Self { path: folder.join(self.path), ..self }
    }
}

impl FromStr for Save {
    type Err = RunError;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').filter(|(_, path)| !path.is_empty());
        let save = parts.and_then(|(number, path)| {
            Some(Self { argument: number.parse().ok()?, path: path.into() })
        });
        save.ok_or_else(|| RunError::SaveSyntax(text.to_owned()))
    }
}

/// A kernel that is ready for its arguments.
struct Found {
    kernel: Arc<Function>,
    parameters: Vec<Parameter>,
    /// What a GPU loads.
    image: Vec<u8>,
}

fn in_cubins(file: &[u8], name: &str, sm: u32) -> Option<Found> {
    let found = |image: Vec<u8>| {
        // Machine code runs on later GPUs of its own generation.
        let module = Module::parse(&image, Arc::new(|_| None))
            .ok()
            .filter(|m| m.sm() / 10 == sm / 10 && m.sm() <= sm)?;
        let mut kernels = module.functions_named(name);
        kernels.retain(|function| function.is_kernel);
        let kernel = kernels.pop().filter(|_| kernels.is_empty())?;
        Some(Found { parameters: parameters::of(&kernel, None), kernel, image })
    };
    fatbin::cubins(file).ok()?.into_iter().rev().find_map(found)
}

impl Run {
    pub fn new(request: Request, geometry: Geometry) -> Self {
        Self { request, geometry, on_cpu: false, saves: Vec::new() }
    }

    /// The files that it reads.
    pub fn inputs(&self) -> Vec<&Path> {
        let arrays = self.request.arguments.iter().filter_map(|argument| match argument {
            Argument::Npy(path) => Some(path.as_path()),
            _ => None,
        });
        arrays.chain([self.request.source.as_path()]).collect()
    }

    /// Compiles and checks, and leaves what the target needs in `folder`.
    pub fn prepare(&self, folder: &Path) -> Result<Prepared> {
        let (source, sm) =
            (&self.request.source, (!self.on_cpu).then(gpu).and_then(|found| Some(found.ok()?.1)));
        let mut file = std::fs::read(source).map_err(Error::file(source))?;
        let is_source = !fatbin::is_binary(&file)
            && source.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("ptx"));
        let mut name = self.request.kernel.clone();
        if is_source {
            (file, name) = compile(&self.request, sm.map_or(Output::Ptx, Output::Cubin))?;
        } else if !self.request.options.is_empty() {
            return Err(RunError::Compiled(source.clone()));
        }
        let found = match sm.and_then(|sm| in_cubins(&file, &name, sm)) {
            Some(found) => found,
            None => self.in_ptx(&file, &name)?,
        };
        let encoded =
            arguments::encode(&found.kernel.name, &found.parameters, &self.request.arguments)?;
        store(folder, &found.image, &encoded)?;
        let mut launch = KernelLaunch::default();
        launch.code = if is_source {
            folder.join(CUBIN)
        } else {
            std::path::absolute(source).map_err(Error::file(source))?
        };
        launch.kernel.clone_from(&found.kernel.symbol);
        Geometry { grid: launch.grid, block: launch.block, shared_bytes: launch.shared_bytes } =
            self.geometry;
        launch.arguments = self.describe(&found.parameters, &encoded, folder)?;
        let on_cpu = launch.write(folder)?;
        if sm.is_some() {
            return Ok(Prepared { target: self.on_gpu(folder, &launch.kernel)?, note: None });
        }
        let why = if self.on_cpu { "" } else { ", as there is no GPU here" };
        let note = format!(
            "The kernel runs on the CPU{why}. On a GPU, a race can end differently, and approximate or fused floats can have other last bits."
        );
        Ok(Prepared { target: on_cpu, note: Some(note) })
    }

    fn in_ptx(&self, file: &[u8], name: &str) -> Result<Found> {
        let path = &self.request.source;
        let found =
            PtxKernel::find(file, name, path, Arc::new(|_| None)).map_err(
                |problem| match problem {
                    PtxProblem::NoKernel { .. } if name != self.request.kernel => {
                        Error::NoKernel(self.request.kernel.clone()).into()
                    }
                    problem => RunError::Ptx { path: path.clone(), problem },
                },
            );
        let PtxKernel { layout, kernel, text, .. } = found?;
        let parameters = parameters::of(&kernel, Some(&layout.module().functions[layout.kernel()]));
        Ok(Found { kernel, parameters, image: text.into_bytes() })
    }

    fn describe(
        &self,
        parameters: &[Parameter],
        encoded: &[Encoded],
        folder: &Path,
    ) -> Result<Vec<KernelArgument>> {
        let describe = |(index, (parameter, encoded)): (usize, (&Parameter, &Encoded))| {
            let mut argument = KernelArgument::default();
            (argument.name, argument.is_buffer) = (parameter.name.clone(), encoded.is_buffer);
            argument.file = argument_file(folder, index, encoded.is_buffer);
            argument
        };
        let mut all: Vec<_> = parameters.iter().zip(encoded).enumerate().map(describe).collect();
        for Save { argument, path } in &self.saves {
            let layout = encoded.get(*argument).and_then(|own| own.layout.as_ref());
            let header = layout.ok_or(RunError::NoBuffer(*argument))?.header();
            files::check_not_input(path, self.inputs())?;
            let whole = std::path::absolute(path).map_err(Error::file(path))?;
            // Better to learn now than after a long run.
            whole
                .parent()
                .map_or(Ok(()), |folder| folder.metadata().map(drop))
                .map_err(Error::file(path))?;
            all[*argument].saves.push((whole, header));
        }
        Ok(all)
    }

    fn on_gpu(&self, folder: &Path, symbol: &str) -> Result<Target> {
        let program = std::env::current_exe().map_err(Error::file("warpdbg itself"))?;
        let Geometry { grid: [a, b, c], block: [x, y, z], shared_bytes } = self.geometry;
        let shape = [
            format!("--grid={a},{b},{c}"),
            format!("--block={x},{y},{z}"),
            format!("--shared={shared_bytes}"),
        ];
        let mut arguments = vec!["__launch".into(), folder.into(), symbol.into()];
        arguments.extend(shape.map(Into::into));
        Ok(Target::Program(Launch { program, arguments, ..Launch::default() }))
    }
}

//! A twin is a `-G` build of a release kernel's source. It lends its names only if it does the
//! same.

use super::{Rerunner, rerun_deadline};
use crate::Diagnoser;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_dwarf::{Module, PtxError, fatbin};
use warpdbg_interp::{State, ThreadIndex};
use warpdbg_ptx::{Layout, syntax};
use warpdbg_report::{Error, Note, Refusal, Result, is_users_file};
use warpdbg_source::names;
use warpdbg_system::files;
use warpdbg_system::nvcc::{self, BuildError, Compilation, Product};
use warpdbg_target::{BlockRun, BlockRunner, Context, GpuLaunch, KernelCode, Sources};

/// Builds differ in what they fuse and approximate.
const TOLERANCE: f64 = 1e-3;

const SHOWN_ERROR_LINES: usize = 6;

/// Returns the PTX of a `-G` build for `arch`, and notes for the user on where its flags came from.
fn compile(context: &Context, source: &Path, arch: &str) -> Result<(files::Bytes, Vec<Note>)> {
    let compilation =
        Compilation { source, product: Product::Ptx, arch, options: &[], epilogue: None };
    match context.compile(&compilation) {
        Ok(ptx) => Ok((files::map(&ptx.path)?, ptx.notes)),
        Err(BuildError::Rejected { errors, notes }) => {
            let errors = errors.lines().take(SHOWN_ERROR_LINES).join("\n");
            let advice = match &notes[..] {
                [] => {
                    "A compile_commands.json gives it the build's flags, or name a -G build".into()
                }
                notes => notes.iter().join(" "),
            };
            Err(Refusal::TwinDoesNotCompile { advice, errors }.into())
        }
        Err(BuildError::Other(error)) => Err(error),
    }
}

/// Refuses a twin whose sources differ from the release build's, as far as sizes and times tell.
/// Returns whether they could tell.
fn check_sources(sources: &Sources, release: &Module, twin: &Module, file: &[u8]) -> Result<bool> {
    let cubins = fatbin::cubins(file).unwrap_or_default();
    let stamped = cubins.iter().flat_map(|it| Module::parse(it, Arc::new(|_| None))).collect_vec();
    let (used, mut is_checked) = (twin.source_files(), false);
    for source in release.source_files().iter().filter(|it| it.size.is_some() && is_users_file(it))
    {
        let Some(path) = used.iter().find(|it| it.name() == source.name()).map(|it| &it.path)
        else {
            continue;
        };
        let by_stamp = stamped.iter().find_map(|module| {
            let files = module.named_files();
            let file = files.iter().find(|it| it.path == *path && it.size.is_some())?;
            let is_as_old = module.source_modified(file) == release.source_modified(source);
            Some(file.size == source.size && (*path != source.path || is_as_old))
        });
        match by_stamp.or_else(|| sources.is_copy_of(source, path)) {
            Some(false) => Err(Refusal::TwinSourceDiffers { file: source.name() })?,
            is_same => is_checked |= is_same.is_some(),
        }
    }
    Ok(is_checked)
}

/// Returns whether two words are equal, or close when read as floats, halves or a double. Bits
/// that look like a tiny float are taken for an integer, which must be exact.
fn are_alike(first: &[u8], second: &[u8], scale: f64) -> bool {
    let near = |a: f64, b: f64| {
        (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(scale) || (a.is_nan() && b.is_nan())
    };
    let all_close = |width, is_close: &dyn Fn(u64, u64) -> bool| {
        let mut pairs = first.chunks_exact(width).zip(second.chunks_exact(width));
        pairs.all(|(a, b)| a == b || is_close(little_endian(a), little_endian(b)))
    };
    let singles = |a, b| {
        let [a, b] = [a, b].map(|bits| f32::from_bits(bits as u32));
        !a.is_subnormal() && !b.is_subnormal() && near(a.into(), b.into())
    };
    let halves = |a: u64, b: u64| (a & 0x7fff).min(b & 0x7fff) >= 0x2000 && a.abs_diff(b) <= 1;
    let doubles = |a, b| {
        let [a, b] = [a, b].map(f64::from_bits);
        a.is_normal() && b.is_normal() && near(a, b)
    };
    all_close(4, &singles) || all_close(2, &halves) || all_close(8, &doubles)
}

/// Returns the first address at which two runs of a block have left different things.
pub(super) fn first_difference(first: &BlockRun, second: &BlockRun) -> Option<u64> {
    let is_whole =
        |run: &BlockRun| run.summary.is_complete && run.summary.abandoned_warps.is_empty();
    let words = |state: &State| {
        BTreeSet::from_iter(state.stored().flat_map(|at| at.start / 8..at.end.div_ceil(8)))
    };
    let (first_words, second_words) = (words(&first.end), words(&second.end));
    let unpaired = first_words.symmetric_difference(&second_words).next();
    if let Some(word) = unpaired.filter(|_| is_whole(first) && is_whole(second)) {
        return Some(word * 8);
    }
    let anyone = ThreadIndex { block: first.rerun.block, rank: 0 };
    let pairs = first_words.intersection(&second_words).filter_map(|word| {
        let read = |run: &BlockRun| run.end.read(anyone, syntax::Space::Global, word * 8, 8);
        let (mut a, mut b) = (read(first)?, read(second)?);
        for at in (0..8).filter(|&at| a.unset[at] | b.unset[at] != 0) {
            (a.value[at], b.value[at]) = (0, 0);
        }
        Some((word * 8, a.value, b.value))
    });
    let pairs: Vec<_> = pairs.collect();
    // A sum that cancels is only as exact as its terms, whose size its neighbours suggest.
    let words = pairs.iter().flat_map(|(_, bytes, _)| bytes.as_chunks().0);
    let sizes = words.map(|word| f32::from_le_bytes(*word).abs()).filter(|it| it.is_normal());
    let sizes = sizes.sorted_by(f32::total_cmp).collect_vec();
    let scale = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0).into();
    pairs.iter().find(|(_, a, b)| !are_alike(a, b, scale)).map(|(address, ..)| *address)
}

/// Refuses a twin in which a global or shared variable has another size.
fn check_sizes(launch: &GpuLaunch, original: &Layout, twin: &Layout) -> Result<()> {
    let globals = launch.variables().into_iter().map(|(name, at)| (name, at.end - at.start));
    let shared = original.shared_variables().iter().map(|(name, _, size)| (name.clone(), *size));
    for (name, size) in globals.chain(shared) {
        let global = twin.module().variables.iter().find(|it| it.name == name).map(|it| it.size);
        let shared = twin.shared_variables().iter().find(|it| it.0 == name).map(|it| it.2);
        // The compiler numbers its own strings and tables anew in each build.
        let is_generated = name.starts_with(['$', '.']) || name.starts_with("__unnamed");
        if global.or(shared).is_some_and(|in_twin| in_twin != size) && !is_generated {
            return Err(Refusal::TwinSizeDiffers { variable: names::short_name(&name) }.into());
        }
    }
    Ok(())
}

/// A twin that has done the same as the kernel's own code, in one block.
pub(super) struct Twin {
    pub code: KernelCode,
    pub run: BlockRun,
    pub warnings: Vec<Note>,
}

impl Twin {
    /// Loads or compiles a twin, and repeats in it the block that `runner` has run. It is refused
    /// unless it has the same variables and sources as the kernel, and stores the same.
    pub fn load(
        context: &Context,
        path: &Path,
        runner: BlockRunner,
        run: &BlockRun,
    ) -> Result<Self> {
        let (launch, layout, sources) =
            (runner.launch, runner.code.program.layout(), &context.sources);
        let release = Module::parse(&launch.cubin, Arc::new(|_| None));
        let release = release.map_err(Refusal::by_interpreter)?;
        let (mut file, mut warnings) = (files::map(path)?, Vec::new());
        if !fatbin::is_binary((*file).as_ref()) && path.extension().is_none_or(|it| it != "ptx") {
            let target =
                layout.module().target.first().map_or(nvcc::INTERPRETED_ARCH, String::as_str);
            (file, warnings) = compile(context, path, target)?;
        }
        let (file, mut placement) = ((*file).as_ref(), launch.placement());
        let shared = layout.shared_variables().iter().map(|(name, at, _)| (name.clone(), *at));
        placement.variables.extend(shared);
        let found = launch.find_in(file, &placement, sources).map_err(|problem| match problem {
            PtxError::NoKernel { known, .. } => {
                let kernel = runner.code.kernel.name.to_string();
                Refusal::TwinLacksKernel { path: path.into(), kernel, known }
            }
            other => Refusal::by_interpreter(other).in_file(path),
        });
        let code = KernelCode::tracking(found?);
        if !code.kernel.has_variables() {
            return Err(Refusal::TwinLacksVariables(path.into()).into());
        }
        check_sizes(launch, layout, code.program.layout())?;
        sources.check_against(&code.image, None);
        let is_checked = check_sources(sources, &release, &code.image.module, file)?;
        let interrupted = &rerun_deadline(context);
        let again = BlockRunner { code: &code, interrupted, ..runner }.run(run.rerun.clone())?;
        if let Some(address) = first_difference(run, &again) {
            let notes = warnings.iter().map(|note| format!("\n{note}")).collect();
            return Err(Refusal::TwinStoresDiffer { address, notes }.into());
        }
        warnings.extend((!is_checked).then_some(Note::TwinSourcesUnchecked));
        Ok(Self { code, run: again, warnings })
    }
}

impl Rerunner<'_> {
    /// Returns the twin of a Triton kernel with its run of a block. If it is refused, a warning says why.
    pub(super) fn triton_twin(&self, run: &BlockRun) -> Option<(KernelCode, BlockRun)> {
        let twin = self.with_runner(|runner| Twin::of_triton(self.inspector.context, runner, run));
        let refuse = |why| self.warnings.borrow_mut().push(Note::TwinRefused(Refusal::from(why)));
        twin.map_err(refuse).ok()?.map(|twin| (twin.code, twin.run))
    }

    /// Returns the checked twin and its run of a block, or `None` if the user has named no twin.
    pub(super) fn twin(&self, run: &BlockRun) -> Result<Option<(KernelCode, BlockRun)>> {
        let Some(path) = &self.twin else { return Ok(None) };
        let twin =
            self.with_runner(|runner| Twin::load(self.inspector.context, path, runner, run))?;
        self.warnings.borrow_mut().extend(twin.warnings);
        Ok(Some((twin.code, twin.run)))
    }
}

impl Diagnoser<'_> {
    /// Names a `-G` build of the same source, or the `.cu` file, for reruns to take variables from.
    pub fn set_twin(&mut self, path: &Path) -> Result<()> {
        path.metadata().map_err(Error::file("open", path))?;
        files::note_input(path);
        self.state.twin.replace(Some(path.to_owned()));
        self.controller.leave_rerun()?;
        self.state.reruns.take();
        self.open_capture()?;
        self.enter_twin_at_fault()
    }
}

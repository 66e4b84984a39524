//! A twin is a `-G` build of a release kernel's source. It lends its names only if it does the same.

use super::{Rerunner, rerun_deadline, twin_build};
use crate::Diagnoser;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use warpdbg_dwarf::{Module, PtxError, fatbin};
use warpdbg_inspect::Inspector;
use warpdbg_interp::{PageReader, State, ThreadIndex};
use warpdbg_ptx::{Layout, syntax};
use warpdbg_report::{Error, Note, Refusal, Result, is_users_file};
use warpdbg_source::{SourceFile, names};
use warpdbg_system::files;
use warpdbg_target::{BlockRun, GpuLaunch, KernelCode};

/// Builds differ in what they fuse and approximate.
const TOLERANCE: f64 = 1e-3;

/// Refuses a twin whose sources differ from the release build's, as far as sizes and times tell.
/// Returns a warning if they cannot tell.
fn check_sources(
    inspector: Inspector<'_>,
    release: &Module,
    twin: &Module,
    file: &[u8],
) -> Result<Option<Note>> {
    let cubins = fatbin::cubins(file).unwrap_or_default();
    let stamped: Vec<_> =
        cubins.iter().filter_map(|it| Module::parse(it, Arc::new(|_| None)).ok()).collect();
    let used = twin.source_files();
    let mut is_checked = false;
    for source in release.source_files().iter().filter(|it| it.size.is_some() && is_users_file(it))
    {
        let Some(in_twin) = used.iter().find(|other| other.name() == source.name()) else {
            continue;
        };
        let is_it = |other: &Arc<SourceFile>| other.path == in_twin.path && other.size.is_some();
        let stamp = stamped.iter().find_map(|module| {
            module
                .named_files()
                .into_iter()
                .find(is_it)
                .map(|file| (file.size, module.source_modified(&file)))
        });
        let is_same = match stamp {
            Some((size, time)) => {
                size == source.size
                    && (in_twin.path != source.path || time == release.source_modified(source))
            }
            None => match inspector.context.sources.is_copy_of(source, &in_twin.path) {
                Some(is_copy) => is_copy,
                None => continue,
            },
        };
        if !is_same {
            return Err(Refusal::TwinSourceDiffers { file: source.name() }.into());
        }
        is_checked = true;
    }
    Ok((!is_checked).then_some(Note::TwinSourcesUnchecked))
}

fn are_alike(ours: &[u8], theirs: &[u8], scale: f64) -> bool {
    let near = |a: f64, b: f64| {
        (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(scale) || (a.is_nan() && b.is_nan())
    };
    let single = |bytes: &[u8; 4]| {
        Some(f32::from_le_bytes(*bytes)).filter(|own| !own.is_subnormal()).map(f64::from)
    };
    let double = |bytes: &[u8]| {
        Some(f64::from_le_bytes(bytes.try_into().ok()?)).filter(|own| own.is_normal())
    };
    let half =
        |bytes: &[u8; 2]| Some(u16::from_le_bytes(*bytes)).filter(|own| own & 0x7fff >= 0x2000);
    let as_singles =
        || {
            ours.len() >= 4
                && ours.as_chunks().0.iter().zip(theirs.as_chunks().0).all(|(a, b)| {
                    a == b || single(a).zip(single(b)).is_some_and(|(a, b)| near(a, b))
                })
        };
    let as_halves = || {
        ours.len() >= 2
            && ours.as_chunks().0.iter().zip(theirs.as_chunks().0).all(|(a, b)| {
                a == b || half(a).zip(half(b)).is_some_and(|(a, b)| a.abs_diff(b) <= 1)
            })
    };
    ours == theirs
        || as_singles()
        || as_halves()
        || double(ours).zip(double(theirs)).is_some_and(|(a, b)| near(a, b))
}

/// Returns the first address at which two runs of a block have left different things.
fn first_difference(first: &BlockRun, second: &BlockRun) -> Option<u64> {
    let is_whole =
        |run: &BlockRun| run.summary.is_complete && run.summary.abandoned_warps.is_empty();
    let words = |state: &State| {
        BTreeSet::from_iter(state.stored().flat_map(|at| at.start / 8..at.end.div_ceil(8)))
    };
    let (own_words, other_words) = (words(&first.end), words(&second.end));
    if let Some(word) = own_words
        .symmetric_difference(&other_words)
        .next()
        .filter(|_| is_whole(first) && is_whole(second))
    {
        return Some(word * 8);
    }
    let anyone = ThreadIndex { block: first.rerun.block, rank: 0 };
    let pairs = own_words.intersection(&other_words).filter_map(|word| {
        let read = |run: &BlockRun| run.end.read(anyone, syntax::Space::Global, word * 8, 8);
        let (mut a, mut b) = (read(first)?, read(second)?);
        for at in (0..8).filter(|&at| a.unset[at] | b.unset[at] != 0) {
            (a.value[at], b.value[at]) = (0, 0);
        }
        Some((word * 8, a.value, b.value))
    });
    let pairs: Vec<_> = pairs.collect();
    // A sum that cancels is only as exact as its terms, whose size its neighbours suggest.
    let floats = pairs
        .iter()
        .flat_map(|(_, bytes, _)| bytes.as_chunks().0)
        .map(|word| f32::from_le_bytes(*word).abs());
    let mut sizes: Vec<_> = floats.filter(|size| size.is_normal()).collect();
    sizes.sort_by(f32::total_cmp);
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

/// Loads or compiles a twin, and returns its code, its run of the same block, and any warnings. It
/// is refused unless it has the same variables and sources as the kernel, and stores the same.
pub(super) fn checked(
    inspector: Inspector<'_>,
    path: &Path,
    (launch, original, run): (&GpuLaunch, &KernelCode, &BlockRun),
    read_page: PageReader<'_>,
) -> Result<(KernelCode, BlockRun, Vec<Note>)> {
    let release = Module::parse(&launch.cubin, Arc::new(|_| None))
        .map_err(|why| Refusal::Interpreter(Arc::new(why)))?;
    let (mut file, layout) = (files::map(path)?, original.program.layout());
    let mut warnings = Vec::new();
    if !fatbin::is_binary((*file).as_ref()) && path.extension().is_none_or(|ending| ending != "ptx")
    {
        let target = layout.module().target.first().map_or("sm_90", String::as_str);
        let (ptx, notes) = twin_build::compiled(inspector, path, target)?;
        (file, warnings) = (Box::new(ptx), notes);
    }
    let mut placement = launch.placement();
    placement
        .variables
        .extend(layout.shared_variables().iter().map(|(name, at, _)| (name.clone(), *at)));
    let found = launch.find_in((*file).as_ref(), &placement, &inspector.context.sources);
    let found = found.map_err(|problem| match problem {
        PtxError::NoKernel { known, .. } => {
            let kernel = original.kernel.name.to_string();
            Refusal::TwinLacksKernel { path: path.into(), kernel, known }
        }
        other => Refusal::by_interpreter(other).in_file(path),
    })?;
    let twin = KernelCode::tracking(found);
    if !twin.kernel.has_variables() {
        return Err(Refusal::TwinLacksVariables(path.into()).into());
    }
    check_sizes(launch, layout, twin.program.layout())?;
    inspector.context.sources.check_against(&twin.image, None);
    let warning = check_sources(inspector, &release, &twin.image.module, (*file).as_ref())?;
    let block = (run.rerun.block, run.rerun.memory.clone());
    let again = launch.run_block(&twin, block, read_page, &rerun_deadline(inspector))?;
    if let Some(address) = first_difference(run, &again) {
        let notes = warnings.iter().map(|note| format!("\n{note}")).collect();
        return Err(Refusal::TwinStoresDiffer { address, notes }.into());
    }
    warnings.extend(warning);
    Ok((twin, again, warnings))
}

impl Rerunner<'_> {
    /// Returns the checked twin and its run of a block, or `None` if the user has named no twin.
    pub(super) fn twin(&self, run: &BlockRun) -> Result<Option<(KernelCode, BlockRun)>> {
        let Some(path) = &self.twin else { return Ok(None) };
        let (code, again, warning) =
            checked(self.inspector, path, (&self.launch, &self.original, run), &self.read_page())?;
        self.warnings.borrow_mut().extend(warning);
        Ok(Some((code, again)))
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

//! Finds the launch behind a kernel in the agent's log, and judges its pointers.

use crate::investigator::Investigator;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use warpdbg_agent::log::{Allocation, Launch, StrayPointer};
use warpdbg_dwarf::host;
use warpdbg_inspect::{Region, Thread, logged_arguments, pointer_arguments};
use warpdbg_report::{
    Buffer, Cause, Diagnosis, LaunchInfo, Memory, Note, Pointer, Result, Scalar, Variable,
};
use warpdbg_source::names;

use warpdbg_system::files;
use warpdbg_target::Log;

const SHOWN_POINTERS: usize = 8;
/// The most allocations that each lane's address is measured against.
const MAX_LANDMARKS: usize = 2000;
const SHOWN_SITES: usize = 4;

/// Returns the allocations that a thread's launch may use, by address. That includes freed ones,
/// since the host runs ahead, and may already wait in a call that frees one. The launch's tensors
/// take the places of their parts of a pool.
pub(crate) fn usable(log: &Log, thread: &Thread<'_>) -> BTreeMap<u64, Allocation> {
    let first = thread.possible_launches(log).first().copied();
    let (launched, description) = (first.map(|launch| launch.clock), thread.launch_description());
    let was_live = |freed: &&Allocation| {
        let life = freed.clock..freed.release.as_ref().map_or(0, |release| release.clock);
        launched.is_some_and(|clock| life.contains(&clock))
    };
    let all = log.journal.freed.iter().filter(was_live).chain(log.journal.live.values());
    let cut = |whole: &Allocation| match description.as_ref().zip(first) {
        Some((description, launch)) if log.is_pooled(whole) => {
            let piece = |(bytes, is_tensor): (Range<u64>, bool)| Allocation {
                address: bytes.start,
                size: bytes.end - bytes.start,
                stack: if is_tensor { launch.stack } else { whole.stack },
                ..whole.clone()
            };
            description.pieces_of(whole.bytes()).into_iter().map(piece).collect()
        }
        _ => vec![whole.clone()],
    };
    all.flat_map(cut).map(|allocation| (allocation.address, allocation)).collect()
}

/// Returns the start of an allocation as a place to measure a bad address from.
pub(crate) fn landmark(address: u64, size: u64, location: &str) -> Region {
    Region::pointer(format!("the {size} bytes allocated at {location}"), address, None)
}

/// Returns the latest live allocations, as places to measure a bad address from.
pub(crate) fn allocations(log: &Log) -> Vec<Region> {
    let (mut live, mut places) = (Vec::from_iter(log.journal.live.values()), HashMap::new());
    live.sort_by_key(|found| std::cmp::Reverse(found.clock));
    let landmarks = live.into_iter().take(MAX_LANDMARKS).map(|found| {
        let place = places.entry(found.stack).or_insert_with(|| log.caller(found.stack).location());
        landmark(found.address, found.size, place)
    });
    landmarks.collect()
}

/// Returns what a pointer led to at the time of a launch, if the log tells that.
fn judge(log: &Log, launch: &Launch, name: String, address: u64) -> Option<Pointer> {
    let journal = &log.journal;
    let is_it =
        |stray: &&StrayPointer| stray.launch.kernel == launch.kernel && stray.address == address;
    let stray = journal.stray_pointers.iter().find(is_it);
    let former =
        journal.allocation_at(address, launch.clock).or(stray.and_then(|s| s.freed.as_ref()));
    let release =
        former.and_then(|found| found.release.as_ref()).filter(|r| r.clock < launch.clock);
    let memory = match (former, release, stray) {
        (Some(found), None, _) if found.is_on_host => Memory::Pinned,
        (Some(found), None, _) if log.is_pooled(found) => Memory::Pool,
        (Some(_), None, _) => Memory::Device,
        (.., Some(stray)) if stray.is_freed => Memory::Freed,
        (.., Some(_)) => Memory::Host,
        // Only the driver can say whether something else lies there now.
        _ => return None,
    };
    let allocation = former.filter(|_| memory != Memory::Host).map(|found| Buffer {
        bytes: found.size,
        offset: address.wrapping_sub(found.address),
        allocated: log.caller(found.stack),
        freed: release.map(|release| log.caller(release.stack)),
    });
    let tensor = log.description(launch).and_then(|it| it.tensor_at(address).cloned());
    Some(Pointer { name, address: Scalar::Address(address), memory, allocation, tensor })
}

/// Returns the words among untyped arguments that lead into an allocation, and so are pointers.
fn untyped_pointers(log: &Log, launch: &Launch, arguments: &[Variable]) -> Vec<Pointer> {
    let mut pointers = Vec::new();
    for (bytes, Variable { name, .. }) in logged_arguments(log, launch).into_iter().zip(arguments) {
        let bytes = bytes.unwrap_or_default();
        for (offset, word) in (0..).step_by(8).zip(bytes.as_chunks().0) {
            let part = format!("the word at byte {offset} of {name}");
            let name = if bytes.len() == 8 { name.clone() } else { part };
            pointers.extend(judge(log, launch, name, u64::from_le_bytes(*word)));
        }
    }
    pointers.into_iter().filter(|pointer| pointer.allocation.is_some()).collect()
}

/// Describes launches between which a thread's own cannot be told.
fn alike_launches(log: &Log, launches: &[&Launch]) -> Option<Note> {
    let (first, last) = (launches.first()?, launches.last()?);
    let stacks = launches.iter().map(|launch| launch.stack).sorted().dedup();
    let caller = |stack| Some(log.callers(stack, Some(log.symbol(first))).first()?.to_string());
    let mut callers = stacks.filter_map(caller).dedup().collect_vec();
    if callers.len() > SHOWN_SITES {
        callers.splice(SHOWN_SITES.., ["elsewhere".to_owned()]);
    }
    let (count, callers) = (launches.len(), callers.join(" or "));
    Some(Note::AlikeLaunches { count, first: first.number, last: last.number, callers })
}

/// Returns the name of a stray pointer's argument, if its type says that it is a pointer.
fn pointer_name(log: &Log, stray: &StrayPointer) -> Option<String> {
    let kernel = log.journal.kernels.get(&stray.launch.kernel)?;
    let index =
        kernel.parameters.iter().position(|at| (at.offset, at.size) == (stray.offset, 8))?;
    let types = names::parameter_types(&kernel.symbol)
        .filter(|all| all.len() == kernel.parameters.len())?;
    types[index].rsplit('>').next().filter(|outer| outer.contains('*'))?;
    let in_host = |path: &std::path::PathBuf| {
        let file = files::map(path).ok()?;
        let name =
            host::Parameters::of((*file).as_ref(), &kernel.symbol)?.iter().nth(index)?.0.to_owned();
        Some(name).filter(|name| !name.is_empty() && !name.starts_with("__"))
    };
    Some(log.objects(stray.launch.stack).iter().find_map(in_host).unwrap_or(format!("arg{index}")))
}

/// Returns each launch that was given a freed or a host pointer, with that pointer.
pub(crate) fn stray_launches(log: &Log) -> impl Iterator<Item = (LaunchInfo, Pointer)> {
    // cuBLAS passes host pointers that it does not follow, and Python's stacks do not show it.
    let is_from_user = |stray: &StrayPointer| {
        let objects = log.objects(stray.launch.stack);
        let is_library = |name: &str| name.starts_with("libcu") && !name.starts_with("libcudart");
        !objects.is_empty()
            && !objects.iter().filter_map(|path| path.file_name()?.to_str()).any(is_library)
    };
    let strays = log.journal.stray_pointers.iter();
    strays.filter(move |stray| stray.is_freed || is_from_user(stray)).filter_map(|stray| {
        let pointer = judge(log, &stray.launch, pointer_name(log, stray)?, stray.address)?;
        Some((log.describe(&stray.launch), pointer))
    })
}

/// Explains the first launch that was given freed memory. A host pointer is no cause, since a
/// kernel that had followed it would have faulted.
pub(crate) fn use_after_free(log: &Log) -> Option<Diagnosis> {
    let (launch, pointer) = stray_launches(log).find(|(_, it)| it.memory == Memory::Freed)?;
    let summary = Note::StrayPointer { kernel: launch.kernel.clone(), pointer: pointer.clone() };
    let mut report = Diagnosis::new(Cause::IllegalAddress, summary.to_string());
    (report.kernel, report.pointers) = (Some(launch.kernel.clone()), vec![pointer]);
    Some(Diagnosis { notes: vec![Note::Launch(launch.clone())], launch: Some(launch), ..report })
}

impl Investigator<'_> {
    /// Adds what the log knows of the kernel that is in focus.
    pub(crate) fn add_launch(&self, found: &mut Diagnosis, log: &Log) -> Result<()> {
        let Ok(id) = self.inspector.gpu_focus() else { return Ok(()) };
        let thread = self.inspector.thread(id)?;
        let (launches, notes) = (thread.possible_launches(log), &mut found.notes);
        let Some(&first) = launches.first() else {
            notes.push(match log.journal.unfinished_hidden_launches() {
                Some(graph) => Note::LaunchInGraph { at: log.caller(graph.stack).location() },
                None => Note::LaunchNotLogged,
            });
            return Ok(());
        };
        found.launch = (launches.len() == 1).then(|| log.describe(first));
        let note = found.launch.clone().map(Note::Launch);
        notes.splice(..0, note.or_else(|| alike_launches(log, &launches)));
        let typed = pointer_arguments(&thread).0;
        let judge_all = |launch: &Launch| match typed.is_empty() {
            true => untyped_pointers(log, launch, &found.arguments),
            false => typed
                .iter()
                .flat_map(|it| judge(log, launch, it.name.clone(), it.address))
                .collect(),
        };
        // A verdict must hold whichever launch it was.
        let latest = judge_all(launches[launches.len() - 1]);
        found.pointers = judge_all(first);
        found.pointers.retain(|pointer| latest.contains(pointer));
        if found.cause == Cause::IllegalAddress {
            note_pointers(found);
        }
        Ok(())
    }
}

/// Tells what each pointer led to, bad ones first, in place of the guesses from the GPU's memory.
fn note_pointers(diagnosis: &mut Diagnosis) {
    let (notes, mut shown) = (&mut diagnosis.notes, Vec::from_iter(&diagnosis.pointers));
    let is_known = |name: &String| shown.iter().any(|pointer| pointer.name == *name);
    notes.retain(|note| !matches!(note, Note::NoMemoryAt { pointer } if is_known(pointer)));
    shown.sort_by_key(|pointer| !matches!(pointer.memory, Memory::Freed | Memory::Host));
    let is_unbounded = |it: &&Pointer| it.memory == Memory::Pool && it.tensor.is_none();
    let has_pool = shown.iter().any(is_unbounded);
    shown.retain(|pointer| !is_unbounded(pointer));
    notes.extend(shown.into_iter().take(SHOWN_POINTERS).cloned().map(Note::Pointer));
    notes.extend(has_pool.then_some(Note::PoolBounds));
}

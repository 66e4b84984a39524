//! A fault in the interpreter. It stops before the statement has any effect, so all is known.

use crate::investigator::Investigator;
use warpdbg_cuda::ThreadId;
use warpdbg_dwarf::SharedArray;
use warpdbg_inspect::{Base, Historian, kernel_arguments, pointer_arguments};
use warpdbg_interp::Fault;
use warpdbg_interp::State;
use warpdbg_interp::{Access, BadAccess, FaultKind, Violation};
use warpdbg_ptx::syntax::Space;
use warpdbg_report::plural;
use warpdbg_report::{Cause, Culprit, Diagnosis, Nearest, Result, Scalar, Site, is_users};
use warpdbg_source::names;
use warpdbg_target::Interpreter;

/// Further from every buffer than a 32-bit index of any element reaches, an address has no name.
const REACH: u64 = 1 << 36;

/// Something with a name, that an access may have been meant for.
struct Region {
    name: String,
    address: u64,
    size: u64,
}

fn nearest_region(state: &State, bad: &BadAccess) -> Option<Region> {
    let region =
        |name: &str, address, size| Region { name: names::short_name(name), address, size };
    let all: Vec<_> = match bad.space {
        Space::Shared => {
            let named = |SharedArray { name, address, size, .. }| match size {
                0 => region(&name, address, state.launch().shared_bytes().saturating_sub(address)),
                size => region(&name, address, size),
            };
            SharedArray::all_in(state.launch().program().layout()).into_iter().map(named).collect()
        }
        Space::Local => Vec::new(),
        _ if state.launch().rerun().is_some() => Vec::new(),
        _ => {
            let allocated = state
                .memory()
                .allocations()
                .map(|(address, size)| region("a block from malloc", address, size));
            let buffers = state.memory().buffers().iter().filter(|buffer| !buffer.is_heap());
            allocated
                .chain(buffers.map(|buffer| region(&buffer.name, buffer.address, buffer.size)))
                .collect()
        }
    };
    let distance = |own: &Region| {
        offset_in(own, bad)
            .unsigned_abs()
            .min((offset_in(own, bad).wrapping_sub_unsigned(own.size)).unsigned_abs())
    };
    let holds = |own: &Region| (0..own.size as i64).contains(&offset_in(own, bad));
    all.into_iter()
        .filter(|own| distance(own) < REACH)
        .min_by_key(|own| (!holds(own), distance(own)))
}

fn offset_in(region: &Region, bad: &BadAccess) -> i64 {
    let offset = bad.address.wrapping_sub(region.address) as i64;
    if bad.space == Space::Shared { (offset as i32).into() } else { offset }
}

fn access_in_words(state: &State, bad: &BadAccess) -> String {
    let what = if bad.access == Access::Read { "read" } else { "write" };
    let problem = match (bad.violation, nearest_region(state, bad)) {
        (Violation::Misaligned, _) => "is not aligned".to_owned(),
        (Violation::ReadOnly, Some(region)) => format!("is to {}, which is constant", region.name),
        _ if state.memory().may_be_in_earlier_heap(bad.address) => {
            "is in no buffer here. On the GPU, it may be in a block that an earlier launch had from malloc".to_owned()
        }
        (_, Some(region)) => {
            let side =
                if offset_in(&region, bad) < 0 { "before the start" } else { "past the end" };
            format!("goes {side} of {}, which has {}", region.name, plural(region.size, "byte"))
        }
        _ if bad.space == Space::Local => "lies outside the thread's stack".to_owned(),
        _ if bad.space == Space::Shared => {
            "is in shared memory, and the kernel has none".to_owned()
        }
        _ if bad.address < 1 << 32 => "goes through a null pointer, or near one".to_owned(),
        _ if state.launch().rerun().is_some() => "is where the GPU has no memory".to_owned(),
        _ => "lies far from every buffer".to_owned(),
    };
    format!("The {what} of {} {problem}.", plural(bad.size, "byte"))
}

/// As in `Block 1, thread 13 read keys[70], at a.cu:24.`
pub(crate) fn access_sentence(
    id: ThreadId,
    bad: &BadAccess,
    (nearest, base): (Option<&Nearest>, Option<&Base>),
    site: &Site,
) -> String {
    let what = match (nearest, bad.space) {
        _ if let Some(place) = base.and_then(|own| own.nested_place(bad.space, bad.address)) => {
            place
        }
        (Some(Nearest { name, element: Some(element), .. }), _) => format!("{name}[{element}]"),
        (Some(own), _) => format!("byte {} of {}", own.offset, own.name),
        (None, Space::Local) => "outside its stack".to_owned(),
        (None, _) => format!("the memory at {:#x}", bad.address),
    };
    let verb = if bad.access == Access::Read { "read" } else { "wrote" };
    format!(
        "Block {}, thread {} {verb} {what}, at {}.",
        id.block.brief(),
        id.thread().brief(),
        site.location()
    )
}

fn cause_and_note(state: &State, kind: &FaultKind) -> (Cause, Option<String>) {
    match kind {
        FaultKind::BadAccess(all) => {
            let is_misaligned =
                all.first().is_some_and(|bad| bad.violation == Violation::Misaligned);
            let cause =
                if is_misaligned { Cause::MisalignedAddress } else { Cause::IllegalAddress };
            (cause, all.first().map(|bad| access_in_words(state, bad)))
        }
        FaultKind::BadFree(address) => (
            Cause::IllegalAddress,
            Some(format!("{address:#x} is not from malloc, or has been freed already.")),
        ),
        FaultKind::UnknownValue => (
            Cause::Exception,
            Some("What comes next depends on a value that only the GPU knew: an atomic's result, a volatile read, or memory that is absent or may have been overwritten. That says nothing against the kernel.".into()),
        ),
        FaultKind::Trap => (Cause::Trap, None),
        FaultKind::Assert => (Cause::Assert, None),
        FaultKind::StackOverflow => (Cause::StackOverflow, None),
        FaultKind::Undefined(what) => (Cause::IllegalInstruction, Some(format!("It is {what}."))),
        FaultKind::Unsupported(what) => (
            Cause::Exception,
            Some(format!(
                "The interpreter does not support {what}. That says nothing against the kernel; run it on a GPU."
            )),
        ),
        _ => (Cause::Exception, None),
    }
}

impl Investigator<'_> {
    pub(crate) fn explain_interpreted(
        &self,
        cpu: &dyn Interpreter,
        fault: &Fault,
        words: &str,
    ) -> Result<Diagnosis> {
        if fault.kind == FaultKind::Deadlock {
            let block = cpu.id(fault.at.first).block;
            let notes = vec![format!(
                "Every thread of block {block} waits for another, so none will ever move."
            )];
            let mut found = self.explain_hang()?;
            found.notes = notes;
            return Ok(found);
        }
        let (state, ids) =
            (cpu.shown(), Vec::from_iter(fault.at.threads().map(|thread| cpu.id(thread))));
        let thread =
            self.inspector.thread(ids.first().copied().unwrap_or(cpu.id(fault.at.first)))?;
        let mut frames: Vec<_> = thread
            .frames()
            .filter(|frame| !frame.source().function.starts_with("__assert"))
            .collect();
        let sites: Vec<_> = frames.iter().map(|frame| frame.site()).collect();
        let site =
            sites.iter().find(|site| is_users(site)).or(sites.first()).cloned().unwrap_or_default();
        frames.retain(|frame| frame.has_debug_info() && is_users(&frame.site()));
        let pointers = pointer_arguments(&thread);
        let culprit = |id: &ThreadId| {
            let all = if let FaultKind::BadAccess(all) = &fault.kind { &all[..] } else { &[] };
            let bad = all.iter().find(|bad| bad.lane == id.lane());
            let nearest = bad.and_then(|bad| {
                let region = nearest_region(&state, bad)?;
                let pointer = pointers.iter().find(|own| own.address == region.address);
                let stride = pointer.map(|own| own.stride() as i64);
                let offset = offset_in(&region, bad);
                let element = stride
                    .filter(|&stride| offset.checked_rem(stride) == Some(0))
                    .map(|stride| offset / stride);
                Some(Nearest {
                    name: pointer.map_or(region.name, |own| own.name.clone()),
                    offset,
                    element,
                })
            });
            Culprit {
                coordinates: id.coordinates(),
                address: bad.map(|bad| Scalar::Address(bad.address)),
                partial_address: false,
                nearest,
            }
        };
        let ((cause, note), kernel) = (
            cause_and_note(&state, &fault.kind),
            thread.kernel().map(|code| code.function.name.to_string()),
        );
        let has_others =
            thread.lane.thread.grid.blocks.volume() > 1 || state.warps().nth(1).is_some();
        let open =
            has_others.then(|| Diagnosis::open_count_note("the run stopped at the first warp"));
        let mut found = Diagnosis {
            cause,
            summary: format!(
                "{words} in kernel {}, at {}.",
                kernel.as_deref().unwrap_or("??"),
                site.location()
            ),
            kernel,
            instruction: Some(format!("PTX line {}: {}", fault.line, fault.instruction)),
            culprits: ids.iter().map(culprit).collect(),
            arguments: kernel_arguments(&thread),
            variables: frames.first().map(|frame| frame.locals()).unwrap_or_default(),
            notes: note.into_iter().chain(open.filter(|_| cause != Cause::Exception)).collect(),
            frames: sites,
            ..self.pointing_at(&site)
        };
        if let (FaultKind::BadAccess(all), Some(lead)) = (&fault.kind, found.culprits.first_mut()) {
            let origin = cpu.trace(|tracer| {
                let (historian, id) =
                    (Historian { cpu, tracer, thread: &thread }, thread.lane.thread);
                let bad = all.first()?;
                let base = historian.faulting_base(id.into(), bad);
                let nearest = base.as_ref().map(|base| base.locate(bad.space, bad.address));
                lead.nearest = nearest.or(lead.nearest.take());
                let subject =
                    access_sentence(id, bad, (lead.nearest.as_ref(), base.as_ref()), &site);
                Some(historian.fault_origin(subject, id.into(), bad))
            });
            origin.into_iter().for_each(|origin| found.set_origin(origin));
        }
        Ok(found)
    }
}

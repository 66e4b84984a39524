//! A fault in the interpreter. It stops before the statement has any effect, so all is known.

use crate::fault_report::{FaultReport, add_values};
use crate::investigator::Investigator;
use warpdbg_cuda::Space;
use warpdbg_dwarf::SharedArray;
use warpdbg_inspect::{MemoryMap, OriginTracer, Region, pointer_arguments};
use warpdbg_interp::{
    Access, BadAccess, EndlessWait, Fault, FaultKind, Indirection, State, Violation,
};
use warpdbg_report::{AccessProblem, Cause, Culprit, Diagnosis, Nearest, Note, Result, Site};
use warpdbg_report::{Advice, Message, Uncounted, describe_indirection, plural, users_site};
use warpdbg_source::names;
use warpdbg_target::{Interpreter, exception};

/// No 32-bit index reaches this far, so a buffer at this distance does not name an address.
const REACH: u64 = 1 << 36;

/// Returns the shared variable or the buffer that a bad access was most likely meant for.
fn intended_region(state: &State, bad: &BadAccess) -> Option<Region> {
    let meant = match &bad.through {
        Some(Indirection::Tensor { map, .. }) => map.address,
        _ => bad.address,
    };
    region_near(state, bad.space, meant)
}

/// Returns the shared variable or the buffer that holds an address, or else the nearest in reach.
fn region_near(state: &State, space: Space, address: u64) -> Option<Region> {
    let (launch, mut map) = (state.launch(), MemoryMap::default());
    let region =
        |name: &str, address, size| Region::variable(name.into(), address, Some(size), None);
    if space == Space::Shared {
        for it in SharedArray::all_in(launch.program().layout()) {
            let dynamic = launch.shared_bytes().saturating_sub(it.address);
            map.0.push(region(&it.name, it.address, if it.size == 0 { dynamic } else { it.size }));
        }
    } else if space != Space::Local && launch.rerun().is_none() {
        let blocks = state.memory().allocations();
        map.0.extend(blocks.map(|(address, size)| region("a block from malloc", address, size)));
        map.0.extend(MemoryMap::of_buffers(state).0);
    }
    let nearest = map.nearest(space, address)?;
    let is_near = nearest.gap(space, address) < REACH;
    is_near.then(|| Region { name: names::short_name(&nearest.name), ..nearest.clone() })
}

fn access_note(
    state: &State,
    bad: &BadAccess,
    intended: Option<Region>,
    known: Option<AccessProblem>,
) -> Note {
    let problem = match (bad.violation, intended) {
        _ if let Some(problem) = known => problem,
        (Violation::Misaligned, _) => AccessProblem::Misaligned,
        (Violation::ExitedBlock(member), _) => AccessProblem::ExitedBlock(member),
        (Violation::AbsentBlock(member), _) => AccessProblem::AbsentBlock(member),
        (Violation::ReadOnly, Some(region)) => AccessProblem::Constant(region.name),
        _ if state.memory().may_be_in_earlier_heap(bad.address) => AccessProblem::EarlierHeap,
        (_, Some(region)) => {
            let is_before = region.offset(bad.space, bad.address) < 0;
            let side = if is_before { "before the start" } else { "past the end" };
            let bytes = plural(region.size.unwrap_or(0), "byte");
            AccessProblem::Overrun { side, name: region.name, bytes }
        }
        _ if bad.space == Space::Local => AccessProblem::OutsideStack,
        _ if bad.space == Space::Shared => AccessProblem::NoSharedMemory,
        _ if bad.address < 1 << 32 => AccessProblem::Null,
        _ if state.launch().rerun().is_some() => AccessProblem::Unmapped,
        _ => AccessProblem::Wild,
    };
    let access = if bad.access == Access::Read { "read" } else { "write" };
    Note::BadAccess { access, bytes: plural(bad.size, "byte"), problem }
}

/// Returns what a tensor map or a descriptor has to do with a bad access, and for a tile past the end
/// of a shared array, which stage that would be.
pub(crate) fn indirection_notes(state: &State, bad: &BadAccess) -> Vec<Note> {
    let Some(through) = &bad.through else { return Vec::new() };
    let is_overrun = (through, bad.violation) == (&Indirection::Tile, Violation::OutOfBounds);
    let stage = intended_region(state, bad).filter(|_| is_overrun).and_then(|region| {
        let offset =
            bad.address.checked_sub(region.address).filter(|it| it.is_multiple_of(bad.size))?;
        let stages = offset.checked_div(bad.size)?;
        Some(Note::Stage { stages, room: region.size? / bad.size, name: region.name })
    });
    [Note::Indirection(describe_indirection(through, bad.size))].into_iter().chain(stage).collect()
}

/// Returns advice for a lone kernel, if a bad access lies past the end of dynamic shared memory.
fn shared_size_advice(state: &State, bad: &BadAccess) -> Option<Note> {
    let region = intended_region(state, bad).filter(|_| bad.space == Space::Shared)?;
    let arrays = SharedArray::all_in(state.launch().layout());
    let is_dynamic = arrays.iter().any(|array| array.size == 0 && array.address == region.address);
    let is_past_end =
        bad.violation == Violation::OutOfBounds && region.offset(bad.space, bad.address) >= 0;
    (is_dynamic && is_past_end).then(|| {
        let given = plural(state.launch().geometry().dynamic_shared_bytes.into(), "byte");
        let fact = format!("The launch has {given} of dynamic shared memory; give it more ");
        Note::Advice(Message::from(fact).then(Advice::InSharedBytes).then("."))
    })
}

/// Returns the subject of a fault's origin, such as `Block 1, thread 13 read keys[70], at a.cu:24.`
pub(crate) fn access_sentence(
    who: &Culprit,
    bad: &BadAccess,
    base: Option<&Region>,
    at: &Site,
) -> String {
    let nested = base.and_then(|base| base.nested_name(bad.space, bad.address));
    let place = match nested.or(who.nearest.as_ref().map(Nearest::to_string)) {
        Some(name) => name,
        None if bad.space == Space::Local => "outside its stack".to_owned(),
        None => format!("the memory at {:#x}", bad.address),
    };
    let verb = if bad.access == Access::Read { "read" } else { "wrote" };
    let (block, thread) = (who.coordinates.block.brief(), who.coordinates.thread.brief());
    format!("Block {block}, thread {thread} {verb} {place}, at {}.", at.location())
}

impl Investigator<'_> {
    /// Explains the fault at which the interpreter stands, and traces the first bad address back.
    pub fn explain_interpreted(&self, cpu: &dyn Interpreter, fault: &Fault) -> Result<Diagnosis> {
        if fault.kind == FaultKind::Deadlock {
            let notes = vec![Note::Deadlock(cpu.id(fault.at.first).block)];
            return Ok(Diagnosis { notes, ..self.explain_hang()? });
        }
        if let FaultKind::EndlessWait(EndlessWait { address, barrier }) = fault.kind {
            let (space, access, violation) = (Space::Shared, Access::Read, Violation::OutOfBounds);
            let place =
                BadAccess { lane: 0, space, address, size: 8, access, violation, through: None };
            let region = intended_region(&cpu.shown(), &place);
            let name = region
                .map_or(format!("at shared[{address:#x}]"), |it| it.name_at(space, address, 8));
            let (stuck, state) = (Note::Deadlock(cpu.id(fault.at.first).block), barrier.into());
            return Ok(Diagnosis {
                notes: vec![stuck, Note::EndlessWait { name, state }],
                ..self.explain_hang()?
            });
        }
        let (state, exception) = (cpu.shown(), exception(&fault.kind));
        let id = cpu.id(fault.at.threads().next().unwrap_or(fault.at.first));
        let (thread, cause) = (&self.inspector.thread(id)?, exception.cause());
        let frames = thread.frames().map(|frame| frame.site()).collect();
        let kernel = thread.kernel().map(|code| code.function.name.to_string());
        let title = exception.to_string();
        let report = FaultReport { cause, title, kernel, frames, has_code: true };
        let mut report = report.assemble(|site| self.inspector.line_text(site));
        report.instruction = Some(format!("PTX line {}: {}", fault.line, fault.instruction));
        add_values(&mut report, thread, true);

        let accesses = if let FaultKind::BadAccess(all) = &fault.kind { &all[..] } else { &[] };
        let pointers = pointer_arguments(thread);
        let traced = accesses.first().map(|bad| {
            cpu.trace(|tracer| {
                let origins = OriginTracer { cpu, tracer, thread };
                (
                    origins.faulting_base(id.into(), bad),
                    origins.fault_origin(String::new(), id.into(), bad),
                )
            })
        });
        let (base, origin) = traced.unzip();
        let base = base.flatten();
        // A large index can land nearer to another buffer than to the one that its pointer is from.
        // The first lane's pointer is traced, and stands for those that land beside the same buffer.
        let nearest_start = |bad| intended_region(&state, bad).map(|region| region.address);
        let first_nearest = accesses.first().and_then(nearest_start);
        let pointers_buffer = |space| {
            let address = base.as_ref()?.address;
            region_near(&state, space, address).filter(|buffer| buffer.holds(space, address))
        };
        let intended = |bad| {
            let is_like_first = nearest_start(bad) == first_nearest && bad.through.is_none();
            is_like_first
                .then(|| pointers_buffer(bad.space))
                .flatten()
                .or_else(|| intended_region(&state, bad))
        };
        for guilty in fault.at.threads().map(|thread| cpu.id(thread)) {
            let bad = accesses.iter().find(|bad| bad.lane == guilty.lane());
            let nearest = bad.and_then(|bad| {
                let region = intended(bad)?;
                let region = pointers.starting_at(region.address).unwrap_or(&region);
                Some(region.locate(bad.space, bad.address))
            });
            let address = bad.map(|bad| bad.address);
            report.culprits.push(Culprit::new(guilty.coordinates(), address, nearest));
        }
        report.notes.extend(match &fault.kind {
            FaultKind::BadFree(address) => Some(Note::BadFree(*address)),
            FaultKind::UnknownValue => Some(Note::UnknownValue),
            FaultKind::Undefined(what) => Some(Note::Undefined(*what)),
            FaultKind::Unsupported(what) => Some(Note::Unsupported(what.clone())),
            _ => accesses
                .first()
                .map(|bad| access_note(&state, bad, intended(bad), self.wrong_memory(bad))),
        });
        if let Some(bad) = accesses.first()
            && let Some(AccessProblem::OnHost(part)) = self.wrong_memory(bad)
        {
            report.notes.push(self.host_pointer_note(thread, bad, part));
        }
        report
            .notes
            .extend(accesses.first().into_iter().flat_map(|bad| indirection_notes(&state, bad)));
        if cpu.is_lone_kernel() {
            report.notes.extend(accesses.first().and_then(|bad| shared_size_advice(&state, bad)));
        }
        let has_other_warps = id.grid.blocks.volume() > 1 || state.warps().nth(1).is_some();
        if has_other_warps && cause != Cause::Exception {
            report.notes.push(Note::MoreMayBeGuilty(Uncounted::FirstWarp));
        }
        if let (Some(bad), Some(lead), Some(mut origin)) =
            (accesses.first(), report.culprits.first_mut(), origin)
        {
            let nearest = base.as_ref().map(|base| base.locate(bad.space, bad.address));
            lead.nearest = nearest.or(lead.nearest.take());
            origin.subject = access_sentence(lead, bad, base.as_ref(), &users_site(&report.frames));
            report.set_origin(origin);
        }
        Ok(report)
    }
}

//! Puts the interpreter's findings in the user's own names and lines.

use super::pipeline_lines::PipelineFunctions;
use crate::rerun::{Relaunch, site_at};
use std::cell::OnceCell;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_inspect::{Declarations, Inspector, MemoryMap, Region, pointer_arguments};
use warpdbg_interp::check::{CheckResult, CoverageGap, LaneAbsence, Location, MathOperation};
use warpdbg_interp::check::{Problem, RaceCause, Remark, Scope};
use warpdbg_interp::{Access, FaultKind, State, Unsupported, Violation, check};
use warpdbg_ptx::syntax::{Opcode, Space};
use warpdbg_report::{
    CheckReport, Finding, FindingKind, Participant, Result, Scalar, Site, UncheckedReason,
};
use warpdbg_report::{is_users, plural};
use warpdbg_target::{exception, interpret};

pub(super) const POOL_NOTE: &str = "A pointer may lead into a framework's pool, to an array whose bounds are not known. An overrun of that cannot be seen.";

/// Turns the interpreter's findings and gaps for one launch into parts of a report.
pub(super) struct FindingWriter<'a> {
    inspector: Inspector<'a>,
    pub launch: &'a Relaunch<'a>,
    /// The state at the beginning of the launch.
    pub start: State,
    pointers: MemoryMap,
    declarations: Option<Declarations>,
    pub pipeline_functions: OnceCell<PipelineFunctions>,
}

pub(super) fn verb(access: Access) -> &'static str {
    if access == Access::Read { "reads" } else { "writes" }
}

/// Returns a number as a `float` if that is exact, and else as a `double`.
fn scalar(value: f64) -> Scalar {
    let single = value as f32;
    if f64::from(single) == value { Scalar::Single(single) } else { Scalar::Double(value) }
}

fn formula(operation: Option<MathOperation>, operands: &[Scalar]) -> String {
    let Some(operation) = operation else {
        return "a constant, as a maths function does for a bad or too large argument".to_owned();
    };
    let opcode =
        if let MathOperation::Instruction(opcode) = operation { opcode } else { Opcode::Unknown };
    match (opcode, operands) {
        (Opcode::Add, [a, b]) => format!("{a} + {b}"),
        (Opcode::Sub, [a, b]) => format!("{a} - {b}"),
        (Opcode::Mul, [a, b]) => format!("{a} * {b}"),
        (Opcode::Div, [a, b]) => format!("{a} / {b}"),
        (Opcode::Rcp, [a]) => format!("1 / {a}"),
        (Opcode::Fma | Opcode::Mad, [a, b, c]) => format!("{a} * {b} + {c}"),
        (Opcode::Cvt, [a]) => format!("{a}, converted to a narrower type"),
        (Opcode::Mma, _) => "a matrix product".to_owned(),
        (_, all) => {
            let name = operation.name().replace("ex2", "exp2").replace("lg2", "log2");
            format!("{name}({})", Vec::from_iter(all.iter().map(Scalar::to_string)).join(", "))
        }
    }
}

impl<'a> FindingWriter<'a> {
    pub fn new(inspector: Inspector<'a>, launch: &'a Relaunch<'a>, start: State) -> Result<Self> {
        // The arguments are read through a thread.
        let cpu =
            interpret(&launch.setup.code, start.clone(), launch.setup.grid, inspector.context);
        cpu.halt_at_entry(&launch.read_page());
        let lane = cpu.warps(None)?.first().map(|warp| cpu.lane(warp.first)).transpose()?.flatten();
        let thread = lane.map(|lane| inspector.thread_on(&*cpu, lane));
        let pointers = thread.as_ref().map(pointer_arguments).unwrap_or_default();
        let declarations = thread.and_then(|thread| thread.frames().next()?.declarations());
        Ok(Self {
            inspector,
            launch,
            start,
            pointers,
            declarations,
            pipeline_functions: OnceCell::new(),
        })
    }

    /// Returns the argument through which a place was reached, or else its buffer or variable.
    fn region(&self, place: &Location) -> Option<Region> {
        let check::Region { name, bytes, .. } = place.region.as_ref()?;
        let argument = place.argument.and_then(|at| self.start.memory().read(at, 8));
        let start = argument.map_or(bytes.start, |bytes| little_endian(&bytes));
        let (layout, size) =
            (self.launch.setup.code.program.layout(), Some(bytes.end - bytes.start));
        // Memory without a symbol has a description, such as "a block from malloc".
        let declarations = self.declarations.as_ref().filter(|_| !name.contains(' '));
        Some(match (self.pointers.starting_at(start), declarations) {
            (Some(pointer), _) if place.space == Space::Global => pointer.clone(),
            (_, Some(known)) => Region { size, ..known.variable(layout, name, bytes.start) },
            _ => Region::variable(name.clone(), bytes.start, size, None),
        })
    }

    pub fn name(&self, place: &Location) -> String {
        match (self.region(place), place.space) {
            (Some(region), space) => region.name_at(space, place.address, place.size),
            (None, Space::Local) => "local memory".to_owned(),
            (None, Space::Shared) => format!("shared memory at {:#x}", place.address),
            (None, _) => format!("the memory at {:#x}", place.address),
        }
    }

    pub fn site(&self, stack: &[u64]) -> Site {
        let mut all = stack.iter().map(|address| site_at(&self.launch.setup.code, *address));
        all.clone().find(is_users).or(all.next()).unwrap_or_default()
    }

    /// Returns the file and line by which findings are folded, or the statement if it has no line.
    pub fn line(&self, stack: &[u64]) -> (Option<String>, u64) {
        let site = self.site(stack);
        (site.file, site.line.map_or(stack[0], u64::from))
    }

    pub fn party(&self, party: &check::Occurrence, is_in_pipeline: bool) -> Participant {
        let site =
            if is_in_pipeline { self.pipeline_site(&party.stack) } else { self.site(&party.stack) };
        let coordinates = Some(self.launch.setup.thread(party.thread).coordinates());
        Participant { coordinates, text: self.inspector.line_text(&site), site, launch: None }
    }

    pub fn overrun(place: &Location) -> String {
        let is_local = place.space == Space::Local;
        let Some(check::Region { bytes, .. }) = &place.region else {
            return if is_local { "outside its stack" } else { "in no buffer" }.to_owned();
        };
        let offset = place.address.wrapping_sub(bytes.start) as i64;
        let is_before = if place.space == Space::Shared { (offset as i32) < 0 } else { offset < 0 };
        let size = plural(bytes.end - bytes.start, "byte");
        match place.address.saturating_add(place.size) <= bytes.end {
            _ if is_before => format!("before the start of its {size}"),
            true if is_local => "whose function has returned".to_owned(),
            true => "which is constant".to_owned(),
            false => format!("past the end of its {size}"),
        }
    }

    /// Returns the report of one of the interpreter's findings.
    pub fn finding(&self, found: &check::Finding) -> Finding {
        let is_in_pipeline = self.concerns_pipeline(found);
        let (kernel, party) =
            (&self.launch.setup.code.kernel.name, self.party(&found.primary, is_in_pipeline));
        let mut finding = Finding::new(kind_of(&found.problem), kernel, party);
        (finding.count, finding.other) =
            (found.threads, found.other.as_ref().map(|it| self.party(it, is_in_pipeline)));
        if let Problem::NotFinite { operation, operands, .. } = &found.problem {
            finding.operands = operands.iter().copied().map(scalar).collect();
            finding.operation = operation.map(|it| it.name().to_owned());
        }
        if let Problem::Async(hazard) = &found.problem {
            finding.wait = hazard.wait().and_then(|wait| Some(self.pipeline_site(wait.stack()?)));
        }
        if let Some(place) = found.problem.place() {
            finding.address = Some(Scalar::Address(place.address));
            let locate = |it: Region| it.locate_access(place.space, place.address, place.size);
            finding.nearest = self.region(place).map(locate);
        }
        finding.in_input = matches!(found.problem, Problem::InputNan { .. });
        let mut summary = self.summary(&found.problem, &finding);
        let tensor = found.problem.place().and_then(|place| self.region(place)?.tensor_in_words());
        summary.extend(tensor.map(|words| format!(" {words}.")));
        Finding { summary, ..finding }
    }

    /// Says in a sentence what the two accesses of a race lack.
    fn cause_in_words(&self, cause: &RaceCause) -> String {
        let at = |stack: &[u64]| self.site(stack).location();
        let reach = |scope: &Scope| if *scope == Scope::Block { "block" } else { "cluster" };
        match cause {
            RaceCause::Unordered => "Nothing orders the two.".into(),
            RaceCause::OnlyExchange => "Only a shuffle or a vote lies between the two, and unlike __syncwarp it does not order memory.".into(),
            RaceCause::OnlyVolatile => "Nothing orders the two, and volatile does not.".into(),
            RaceCause::NarrowAtomic(scope) => format!("Both are atomic, but one is so only within its {}.", reach(scope)),
            RaceCause::NoRelease(signal) => format!("The write at {} signals between the two, but no fence before it releases the access.", at(signal)),
            RaceCause::NarrowRelease(scope, fence) => format!("The release at {} reaches only its own {}.", at(fence), reach(scope)),
            RaceCause::NoAcquire(Some(read)) => format!("A flag lies between the two, but no fence or acquire follows its read at {}.", at(read)),
            RaceCause::NoAcquire(None) => "A flag lies between the two, but no fence or acquire follows its read.".into(),
            RaceCause::NarrowAcquire(scope, fence) => format!("The acquire at {} reaches only its own {}.", at(fence), reach(scope)),
            RaceCause::UnfencedLock(taken) => format!("Both hold a lock, but no fence follows where it is taken at {}.", at(taken)),
        }
    }

    /// Says in a sentence or two who does what, and where.
    fn summary(&self, problem: &Problem, finding: &Finding) -> String {
        let Finding { party, other, operands, .. } = finding;
        let (who, at) = (party.who(), party.site.location());
        let other = other.as_ref().map(|other| (other.who_beside(party), other.site.location()));
        let (them, there) = other.unwrap_or_default();
        let name = |place| self.name(place);
        let stores = |place| {
            let subject = them[..1].to_uppercase() + &them[1..];
            format!("{subject} stores the outcome to {} at {there}", name(place))
        };
        match problem {
            Problem::Race(place, accesses, cause) => {
                let (name, [first, second]) = (name(place), accesses.map(verb));
                format!(
                    "Race on {name}: {who} {first} it at {at}, and {them} {second} it at {there}. {}",
                    self.cause_in_words(cause)
                )
            }
            Problem::Async(hazard) => self.hazard_in_words(hazard, finding),
            Problem::Indirect(place, bad) => self.indirect_access_in_words(place, bad, party),
            Problem::Fault(FaultKind::EndlessWait(wait)) => self.endless_wait_in_words(wait, party),
            Problem::Unwritten(place) => format!(
                "Uninitialised: {who} reads {} at {at}, and nothing has written that. The value is used at {there}.",
                name(place)
            ),
            Problem::Unassigned => format!(
                "Uninitialised: {who} takes a variable that nothing has assigned at {at}. The value is used at {there}."
            ),
            Problem::UndefinedLane(lane, absence) => {
                let why = match absence {
                    LaneAbsence::OutsideBlock => "which the block does not have",
                    LaneAbsence::Exited => "which has exited",
                    LaneAbsence::NotInMask => "which its mask leaves out",
                };
                format!(
                    "Undefined lane: {who} shuffles from lane {lane} at {at}, {why}. The value is used at {there}."
                )
            }
            Problem::OutOfBounds(place, access) => {
                let (verb, name) = (verb(*access), name(place));
                format!("Out of bounds: {who} {verb} {name} at {at}, {}.", Self::overrun(place))
            }
            Problem::Freed(place, access) => {
                let (verb, name) = (verb(*access), name(place));
                format!(
                    "Use after free: {who} {verb} {name} at {at}, and {them} has freed that at {there}."
                )
            }
            Problem::Misaligned(place, access) => {
                let (verb, size) = (verb(*access), plural(place.size, "byte"));
                format!("Misaligned: {who} {verb} {size} from {} at {at}.", name(place))
            }
            Problem::NotFinite { value, operation, in_library, stored, .. } => {
                let title = if value.is_nan() { "NaN" } else { "Infinity" };
                let mut formula = formula(*operation, operands);
                if *in_library && operation.is_some() {
                    formula += ", which seems to be a step of a maths function";
                }
                format!("{title}: {who} makes it at {at}, from {formula}. {}.", stores(stored))
            }
            Problem::InputNan { loaded, stored } => {
                let (name, stores) = (name(loaded), stores(stored));
                format!(
                    "NaN in the input: {name} is one before the launch, and {who} reads it at {at}. {stores}."
                )
            }
            Problem::PartialBarrier { is_elsewhere: true } => format!(
                "Divergent barrier: {who} waits at {at}, but {them} waits at another at {there}."
            ),
            Problem::PartialBarrier { .. } => format!(
                "Divergent barrier: {who} waits at {at}, but {them} goes round it, and carries on at {there}."
            ),
            Problem::MixedMasks([given, other]) => format!(
                "Divergent barrier: {who} gives the mask {given:#010x} at {at}, but a lane in that mask gives {other:#010x}."
            ),
            Problem::LaneNotInMask(mask) => format!(
                "Divergent barrier: {who} is not in the mask {mask:#010x} that it gives at {at}."
            ),
            Problem::Fault(FaultKind::Deadlock) => format!(
                "Divergent barrier: {who} waits for ever at {at}, as does the rest of its block."
            ),
            Problem::Fault(FaultKind::Undefined(what)) => {
                format!("Undefined: {who} runs {what}, at {at}.")
            }
            Problem::Fault(kind) => format!("{}: {who}, at {at}.", exception(kind)),
        }
    }

    /// Drops accesses to unknown memory that the GPU does have, since the agent can miss some.
    pub fn discard_unfounded(&self, verdict: &mut CheckResult, report: &mut CheckReport) {
        verdict.findings.retain(|finding| match &finding.problem {
            Problem::OutOfBounds(Location { space: Space::Global, region: None, address, .. }, _)
                if self.launch.read_page()(*address, 1).is_some() =>
            {
                let at = self.site(&finding.primary.stack).location();
                report.leave_out(UncheckedReason::UnknownBounds, Some(&self.launch.setup.code.kernel.name), format!("The access at {at} is to memory that the GPU has, but that no argument leads to."));
                false
            }
            _ => true,
        });
    }

    pub fn tell(&self, verdict: &CheckResult, report: &mut CheckReport) {
        report.findings.extend(verdict.findings.iter().map(|finding| self.finding(finding)));
        self.tell_doubts(verdict, report);
    }

    /// Reports what a run has left out or let pass.
    pub fn tell_doubts(&self, verdict: &CheckResult, report: &mut CheckReport) {
        let kernel = Some(&*self.launch.setup.code.kernel.name);
        for (gap, stack) in &verdict.gaps {
            let summary = gap_in_words(gap, &self.site(stack).location());
            report.leave_out(reason_of(gap), kernel, summary);
        }
        if verdict.has_used_pool {
            report.leave_out(UncheckedReason::PoolBounds, kernel, POOL_NOTE);
        }
        for (remark, stack) in &verdict.remarks {
            let at = self.site(stack).location();
            report.note(format!("Let pass, at {at}: {}.", remark_in_words(*remark)));
        }
    }
}

fn kind_of(problem: &Problem) -> FindingKind {
    match problem {
        Problem::Race(..) => FindingKind::Race,
        Problem::Unwritten(_) | Problem::Unassigned => FindingKind::Uninitialised,
        Problem::UndefinedLane(..) => FindingKind::UndefinedLane,
        Problem::Async(_) | Problem::Fault(FaultKind::EndlessWait(_)) => FindingKind::Async,
        Problem::Indirect(_, bad) => match bad.violation {
            Violation::Misaligned => FindingKind::Misaligned,
            Violation::ExitedBlock(_) => FindingKind::Async,
            _ => FindingKind::OutOfBounds,
        },
        Problem::OutOfBounds(..) => FindingKind::OutOfBounds,
        Problem::Freed(..) => FindingKind::UseAfterFree,
        Problem::Misaligned(..) => FindingKind::Misaligned,
        Problem::NotFinite { value, .. } if !value.is_nan() => FindingKind::Inf,
        Problem::NotFinite { .. } | Problem::InputNan { .. } => FindingKind::Nan,
        Problem::PartialBarrier { .. }
        | Problem::MixedMasks(_)
        | Problem::LaneNotInMask(_)
        | Problem::Fault(FaultKind::Deadlock) => FindingKind::DivergentBarrier,
        Problem::Fault(_) => FindingKind::Fault,
    }
}

fn reason_of(gap: &CoverageGap) -> UncheckedReason {
    match gap {
        CoverageGap::Unsupported(_) => UncheckedReason::Unsupported,
        CoverageGap::UnknownValue => UncheckedReason::UnknownValue,
        CoverageGap::UnwrittenInput | CoverageGap::GlobalProxyFence => UncheckedReason::NotFollowed,
        CoverageGap::EarlierHeap => UncheckedReason::UnknownBounds,
        CoverageGap::TooManyAccesses | CoverageGap::ComplexOrdering | CoverageGap::OutOfMemory => {
            UncheckedReason::TooLarge
        }
    }
}

fn gap_in_words(gap: &CoverageGap, at: &str) -> String {
    match gap {
        CoverageGap::Unsupported(what @ Unsupported::GridBarrier { .. }) => format!(
            "The rerun ended at {at}, since the interpreter lacks grid-wide barriers ({what})."
        ),
        CoverageGap::Unsupported(what) => {
            format!("The rerun ended at {at}, since the interpreter lacks {what}.")
        }
        CoverageGap::TooManyAccesses => format!(
            "The access at {at} follows more accesses by other threads than a check can remember."
        ),
        CoverageGap::UnknownValue => format!(
            "Blocks ended at {at}, which needs a value that only the GPU knew. A check from the kernel's entry has all values."
        ),
        CoverageGap::GlobalProxyFence => format!(
            "The copy at {at} reads data or a tensor map that this launch has written to global memory. That needs a proxy fence, which could not be confirmed."
        ),
        CoverageGap::UnwrittenInput => format!(
            "Unwritten memory that is read at {at} goes into a matrix instruction or a copy, and is not followed."
        ),
        CoverageGap::EarlierHeap => format!(
            "The access at {at} is to no buffer, unless an earlier launch had the address from malloc."
        ),
        CoverageGap::ComplexOrdering => {
            format!("Whether flags order the access at {at} could not be told.")
        }
        CoverageGap::OutOfMemory => {
            "The launch touches more memory than a check can follow.".into()
        }
    }
}

fn remark_in_words(remark: Remark) -> &'static str {
    match remark {
        Remark::SameValue => "threads write one place in no order, but all write the same value",
        Remark::ReadBesideAtomic => {
            "a plain read looks at what atomics change, which is safe only if an atomic makes the test again"
        }
        Remark::VolatileRead => {
            "a volatile read is tested as a flag is, and may come before or after another thread's write"
        }
        Remark::SharedWord => {
            "an atomic covers a whole word, and another thread uses a part that it does not change"
        }
        Remark::Lockstep => {
            "lanes share volatile memory with no __syncwarp, which is safe only in lockstep"
        }
        Remark::ReadBeforeExchange => {
            "a lane overwrites what another has read, with no __syncwarp, but a shuffle or a vote makes it wait for that read"
        }
        Remark::ReadBeforeProgress => {
            "only a relaxed flag lies between another block's read and this write, but that block had used the value before it raised the flag"
        }
        Remark::UncachedAfterFlag => {
            "no fence follows the reading of the flag that orders this access, but the access is volatile or otherwise goes past the cache"
        }
        Remark::LastBlock => {
            "no fence follows the atomic that counts the finished blocks, which is safe only while no cache has an older copy of their results"
        }
        Remark::ExitedBeforeBarrier => {
            "some threads of the block exit without coming to this barrier, which a GPU allows from sm_70 on"
        }
        Remark::BarrierCopies => {
            "threads meet at different copies of this barrier, which is wrong if they call it from different branches"
        }
        Remark::UnswizzledTile => {
            "a wgmma reads with a swizzle what was copied without one, which is right only if the data was swizzled before"
        }
        Remark::Padding => "unwritten bytes beside written ones are copied, and taken for padding",
        Remark::LostInfinity => "an infinity is made, and rsqrt turns it into 0",
        Remark::IntendedInfinity => {
            "an infinity from a constant or from the input is stored, and taken to be meant"
        }
        Remark::LostNan => "a NaN is made, and then lost in a minimum, a maximum or a conversion",
    }
}

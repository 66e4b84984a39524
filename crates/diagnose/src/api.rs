//! CUDA calls that fail, or that should have, as cuda-gdb shows them. It serves `catch api`, and
//! runs without the agent.

use crate::investigator::Investigator;
use crate::launch::landmark;
use itertools::Itertools;
use std::collections::BTreeMap;
use warpdbg_agent::protocol::PROBING_CALLS;
use warpdbg_cuda::Selection;
use warpdbg_dwarf::elf::Elf;
use warpdbg_inspect::{Region, host_site};
use warpdbg_report::{Allocation, ApiFailure, Cause, Diagnosis, Result, Site, is_users};
use warpdbg_report::{CallError, FailedCall, Note};
use warpdbg_source::names;
use warpdbg_system::files;
use warpdbg_target::{BreakpointId, Halt, HaltReason, HostScope, Location, Program};

/// After a kernel faults, every later call returns an error that ends in one of these.
const KERNEL_FAULTS: [&str; 9] = [
    "illegaladdress",
    "misalignedaddress",
    "invalidaddressspace",
    "illegalinstruction",
    "invalidpc",
    "hardwarestackerror",
    "launchfailure",
    "launchfailed",
    "assert",
];
const ALLOCATORS: [&str; 3] = ["cudaMalloc", "cudaMallocManaged", "cudaMallocAsync"];
const RELEASERS: [&str; 2] = ["cudaFree", "cudaFreeAsync"];
const SYMBOL_COPIES: [&str; 2] = ["cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync"];
/// How many calls are watched, since each of them stops the program.
const MAX_WATCHED_CALLS: u32 = 400;
/// The first four arguments of a host call.
const ARGUMENTS: [&str; 4] = if cfg!(target_arch = "aarch64") {
    ["$x0", "$x1", "$x2", "$x3"]
} else {
    ["$rdi", "$rsi", "$rdx", "$rcx"]
};
const RESULT: &str = if cfg!(target_arch = "aarch64") { "$w0" } else { "$eax" };

/// Follows the host's CUDA calls through breakpoints and cuda-gdb's reports of errors.
#[derive(Default)]
pub(crate) struct ApiCalls {
    entries: Vec<BreakpointId>,
    pub has_agent: bool,
    seen: u32,
    /// Allocations that have not returned yet.
    pending: Vec<PendingAllocation>,
    /// The size and the caller of each allocation, by device address.
    allocated: BTreeMap<u64, (u64, Site)>,
    failure: Option<ApiFailure>,
    /// What the driver has logged about the failure.
    details: Vec<Note>,
    /// The error of the first call that returned a kernel's fault.
    pub passed_fault: Option<String>,
}

struct PendingAllocation {
    at_return: Vec<BreakpointId>,
    thread: u32,
    /// Where the call puts the address.
    result: u64,
    size: u64,
    site: Site,
}

impl ApiCalls {
    pub(crate) fn is_failed_call(&self, function: &str) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.call == function)
    }

    /// Returns the allocations that have been seen, as places to measure a bad address from.
    pub(crate) fn allocations(&self) -> impl Iterator<Item = Region> {
        self.allocated.iter().map(|(&at, (size, site))| landmark(at, *size, &site.location()))
    }

    /// Breaks at copies to symbols and, unless the agent logs them, at allocations.
    pub(crate) fn set_breakpoints(&mut self, program: &dyn Program, has_agent: bool) -> Result<()> {
        let allocating = ALLOCATORS.iter().chain(&RELEASERS).filter(|_| !has_agent);
        for function in allocating.chain(&SYMBOL_COPIES) {
            let location = Location::Function((*function).to_owned());
            self.entries.extend(program.insert_breakpoint(&location, &Selection::default())?);
        }
        Ok(())
    }

    /// Handles a halt in a CUDA call, and returns a few words on it if the call has failed.
    pub fn on_halt(&mut self, program: &dyn Program, halt: &Halt) -> Result<Option<String>> {
        let scope = HostScope { thread: halt.host_thread, frame: 0 };
        self.failure = None;
        if let HaltReason::ApiError(message) = &halt.reason {
            self.on_error(message, &program.take_messages());
        } else if let HaltReason::Breakpoint(Some(id)) = &halt.reason {
            let is_return = |call: &PendingAllocation| {
                call.at_return.contains(id) && call.thread == scope.thread
            };
            if self.entries.contains(id) {
                self.enter(program, scope)?;
            } else if let Some(index) = self.pending.iter().position(is_return) {
                self.leave(program, scope, index)?;
            }
        }
        Ok(self.failure.as_ref().map(|it| format!("{}: {}", it.call, it.error.name())))
    }

    /// Takes in cuda-gdb's report of an error, and the lines that the driver has printed.
    fn on_error(&mut self, message: &str, lines: &[String]) {
        let logged = lines.iter().filter_map(|line| line.split_once("Driver error detected: "));
        let details = logged.map(|(_, text)| text).filter(|it| !it.starts_with("Returning "));
        self.details = details.dedup().map(|text| Note::DriverSays(text.to_owned())).collect();
        let failure = parse_failure(message);
        // Such a call is innocent, and cuda-gdb can report it before the fault itself.
        let error = failure.error.name().replace('_', "").to_lowercase();
        if KERNEL_FAULTS.iter().any(|fault| error.ends_with(fault)) {
            self.passed_fault.get_or_insert(failure.error.name().to_owned());
        } else if !(self.has_agent && PROBING_CALLS.contains(&failure.call.as_str())) {
            self.failure = Some(failure);
        }
    }

    fn enter(&mut self, program: &dyn Program, scope: HostScope) -> Result<()> {
        let frames = program.frames(scope.thread)?;
        let [called, caller, ..] = frames.as_slice() else { return Ok(()) };
        let arguments = ARGUMENTS.map(|name| program.number(scope, name));
        let [Some(first), Some(second), Some(third), Some(fourth)] = arguments else {
            return Ok(());
        };
        // The C++ templates of the same names have a source line, and call these in turn.
        let function = if called.source.is_none() { called.function.as_str() } else { "" };
        if ALLOCATORS.contains(&function) {
            let site =
                frames.iter().map(host_site).find(is_users).unwrap_or_else(|| host_site(caller));
            let at_return = program.insert_at(&[caller.pc])?;
            let (thread, result, size) = (scope.thread, first, second);
            self.pending.push(PendingAllocation { at_return, thread, result, size, site });
        } else if RELEASERS.contains(&function) {
            self.allocated.remove(&first);
        } else if SYMBOL_COPIES.contains(&function) {
            let (call, error) = (function.to_owned(), CallError::Overrun);
            let overrun = overrun(program, first, third, fourth);
            self.failure = overrun.map(|description| ApiFailure { call, error, description });
        }
        self.seen += 1;
        if self.seen == MAX_WATCHED_CALLS {
            self.delete_breakpoints(program)?;
        }
        Ok(())
    }

    pub(crate) fn delete_breakpoints(&mut self, program: &dyn Program) -> Result<()> {
        program.delete_breakpoints(&std::mem::take(&mut self.entries))
    }

    fn leave(&mut self, program: &dyn Program, scope: HostScope, index: usize) -> Result<()> {
        let PendingAllocation { at_return, result, size, site, .. } = self.pending.remove(index);
        if program.number(scope, RESULT) == Some(0) {
            let address = program.number(scope, &format!("*(void**){result:#x}"));
            self.allocated.extend(address.map(|address| (address, (size, site))));
        }
        program.delete_breakpoints(&at_return)
    }
}

/// Adds up the counts and bytes of allocations by host line, and puts the largest sum first.
pub(crate) fn by_site(parts: impl Iterator<Item = (Site, u64, u64)>) -> Vec<Allocation> {
    let mut sums = Vec::<Allocation>::new();
    for (site, count, bytes) in parts {
        match sums.iter_mut().find(|sum| sum.site == site) {
            Some(sum) => {
                sum.count = sum.count.saturating_add(count);
                sum.bytes = sum.bytes.saturating_add(bytes);
            }
            None => sums.push(Allocation { site, count, bytes }),
        }
    }
    sums.sort_by_key(|sum| std::cmp::Reverse(sum.bytes));
    sums
}

/// Describes a copy past the end of a `__device__` variable, by its host shadow of equal size.
fn overrun(program: &dyn Program, twin: u64, count: u64, offset: u64) -> Option<String> {
    let (file, name, _) = program.symbol_at(twin)?;
    let file = files::map(&file).inspect_err(|error| tracing::debug!(%error)).ok()?;
    let elf = Elf::parse((*file).as_ref()).ok()?;
    let size = elf.symbols().iter().find(|symbol| symbol.name == name)?.size;
    let name = names::short_name(&name);
    (offset.saturating_add(count) > size)
        .then(|| format!("it copies {count} bytes to offset {offset} of {name}, which has {size}"))
}

/// Parses `Cuda Runtime API error detected: CALL returned ERROR(CUresult=1): description`.
fn parse_failure(message: &str) -> ApiFailure {
    let message = message.split_once("detected: ").map_or(message, |(_, rest)| rest).trim();
    let (call, rest) = message.split_once(" returned ").unwrap_or(("a CUDA call", message));
    let error = rest.split(['(', ':']).next().filter(|name| !name.is_empty()).unwrap_or(rest);
    let description = rest.split_once(": ").map_or("", |(_, description)| description);
    let error = CallError::Returned(error.trim().to_owned());
    ApiFailure { call: call.to_owned(), error, description: description.to_owned() }
}

impl Investigator<'_> {
    /// Explains the failed call at which the host has stopped.
    pub(crate) fn explain_api_error(&self) -> Result<Diagnosis> {
        let (calls, inspector) = (&self.state.evidence.borrow().calls, self.inspector);
        let api = calls.failure.clone().unwrap_or_else(|| parse_failure(""));
        let summary =
            |site: &Site| FailedCall { failure: api.clone(), at: site.location() }.to_string();
        let mut report = self.on_host(Cause::ApiError, summary)?;
        report.notes = calls.details.clone();
        if calls.is_failed_call("cudaLaunchKernel") {
            let focus = inspector.viewpoint()?.focus;
            let stub = inspector.backtrace(focus)?.into_iter().nth(inspector.users_level(focus)?);
            report.kernel =
                stub.map(|it| it.site).filter(|it| !it.is_python()).map(|it| it.function);
        }
        if ["MemoryAllocation", "OUT_OF_MEMORY"].iter().any(|it| api.error.name().contains(it)) {
            let held = calls.allocated.values().cloned();
            report.allocations = by_site(held.map(|(bytes, site)| (site, 1, bytes)));
            report.notes.extend(calls.pending.last().map(|call| Note::RequestedBytes(call.size)));
            if calls.seen >= MAX_WATCHED_CALLS {
                report.notes.push(Note::AllocationsFollowed(MAX_WATCHED_CALLS));
            }
        }
        Ok(Diagnosis { api: Some(api), ..report })
    }
}

//! A GPU exception: the instruction, its line, and the guilty threads.

use crate::guilt::{Findings, MAX_LIVE_WARPS};
use crate::investigator::Investigator;
use warpdbg_cuda::{Dim3, Space, ThreadId};
use warpdbg_inspect::{Thread, fold, kernel_arguments, pointer_arguments, site_of};
use warpdbg_report::{Cause, Diagnosis, Group, RerunVerdict, Result, Site, is_users, plural};
use warpdbg_target::{Code, Exception, Fault};

impl Investigator<'_> {
    pub(crate) fn explain_fault(&self, fault: &Fault) -> Result<Diagnosis> {
        let machine = self.inspector.machine()?;
        let most_warps = if machine.is_whole_copy() { usize::MAX } else { MAX_LIVE_WARPS };
        let (mut findings, exact) = (self.findings(fault, most_warps)?, self.faulting_code(fault));
        let rerun = if findings.overflowed { None } else { self.fault_rerun() };
        let origin =
            rerun.iter().flatten().find_map(|own| own.correct(self.inspector, &mut findings));
        let guilty = findings.culprits.first().map(|(id, _)| *id);
        let thread =
            guilty.or(self.witness(fault)).map(|id| self.inspector.thread(id)).transpose()?;
        // A thread that only ran the same kernel says nothing of the way to the fault.
        let involved = thread.as_ref().filter(|_| guilty.or(fault.thread).is_some());
        let code = exact.clone().or_else(|| involved?.call(0)?.code.clone());
        let inlined = code.iter().flat_map(|code| code.function.frames(code.offset).to_vec());
        let mut frames: Vec<Site> = inlined.rev().map(|frame| site_of(&frame)).collect();
        let is_in_function = |own: &Code| {
            code.as_ref().is_some_and(|code| code.function.start == own.function.start)
        };
        let depth = involved.and_then(|thread| {
            thread.calls().position(|call| call.code.as_ref().is_some_and(is_in_function))
        });
        let callers = involved.iter().flat_map(|thread| thread.frames());
        frames.extend(
            callers.filter(|frame| frame.depth > depth.unwrap_or(0)).map(|frame| frame.site()),
        );
        frames.retain(|frame| !frame.function.starts_with("__assert"));
        let site = frames
            .iter()
            .find(|site| is_users(site))
            .or(frames.first())
            .cloned()
            .unwrap_or_default();
        let kernel = thread.as_ref().and_then(|thread| thread.kernel());
        let kernel = kernel.or(code.as_ref().filter(|code| code.function.is_kernel));
        let kernel = kernel.map(|code| code.function.name.to_string());

        let (cause, what) = name(fault, &findings, code.as_ref());
        let mut notes = [&findings.doubts[..], &findings.notes].concat();
        notes.extend(thread.as_ref().and_then(|thread| count_note(&findings, thread.lane.thread)));
        notes.extend(match (fault.thread, &code) {
            (None, _) => Some("The GPU reported it after the warp had exited; `explain --memcheck` can tell the thread."),
            _ if exact.is_none() && !matches!(cause, Cause::Assert | Cause::StackOverflow) => {
                Some("The line is where the warp had got to, which can be a little after the fault.")
            }
            _ => None,
        }.map(str::to_owned));
        if code.is_some() && site.line.is_none() {
            notes.push(
                "There is no line information; building with -lineinfo adds it and costs no speed."
                    .to_owned(),
            );
        }
        if let Some(thread) = &thread {
            match (cause, fault.exception.kind) {
                (Cause::StackOverflow, _) => notes.push(format!(
                    "The thread is {} calls deep. cudaDeviceSetLimit(cudaLimitStackSize, bytes) gives it more stack.",
                    thread.calls().count()
                )),
                (_, Exception::IllegalAddress) => notes.extend(stray_pointers(thread)),
                (_, Exception::OutOfRange | Exception::Other) => notes.extend(self.absent_neighbours(thread.lane.thread)),
                _ => {}
            }
        }
        let frame = thread
            .iter()
            .filter(|_| guilty.is_some())
            .flat_map(|thread| thread.frames())
            .find(|frame| frame.has_debug_info() && is_users(&frame.site()));
        let place = match (&kernel, &code) {
            (Some(kernel), _) => format!(" in kernel {kernel}, at {}", site.location()),
            (None, Some(_)) => format!(" at {}", site.location()),
            (None, None) => String::new(),
        };
        findings.suspects.sort_by_key(|lane| lane.thread.order());
        // They are suspected of the fault, wherever they stand now.
        findings.suspects.iter_mut().for_each(|lane| {
            lane.pc = code.as_ref().map_or(lane.pc, |code| code.function.pc(code.offset))
        });
        let suspects = fold(machine, &findings.suspects).into_iter();
        let mut found = Diagnosis {
            cause,
            summary: format!("{what}{place}."),
            kernel,
            instruction: exact
                .filter(|_| fault.trap().is_none())
                .and_then(|code| self.instruction_text(&code)),
            frames,
            culprits: findings.culprits.into_iter().map(|(_, culprit)| culprit).collect(),
            arguments: thread.as_ref().map(kernel_arguments).unwrap_or_default(),
            variables: frame.as_ref().map(|frame| frame.locals()).unwrap_or_default(),
            groups: suspects.map(|group| Group { waiting: None, ..group }).collect(),
            notes,
            ..self.pointing_at(&site)
        };
        match rerun {
            Some(Ok(agreed)) => agreed.complete(self.inspector, &mut found, origin),
            Some(Err(why)) => {
                found.notes.push(format!("A rerun on the CPU is left out: {why}."));
                found.rerun = Some(RerunVerdict { agrees: false, reason: Some(why) });
            }
            None => {}
        }
        Ok(found)
    }

    /// The blocks of a cluster start together, so one that is missing has exited.
    fn absent_neighbours(&self, thread: ThreadId) -> Option<String> {
        let machine = self.inspector.machine().ok()?;
        let size = machine.cluster_size(thread).filter(|size| size.volume() <= 64)?;
        let member = |rank| {
            let within = size.unravel(rank).0;
            Dim3([0, 1, 2].map(|axis| {
                (thread.block.0[axis] / size.0[axis] * size.0[axis]).saturating_add(within[axis])
            }))
        };
        let has_exited = |block: &Dim3| {
            machine
                .warps(Some(*block))
                .is_ok_and(|warps| warps.iter().all(|warp| warp.first.grid != thread.grid))
        };
        let gone: Vec<_> = (0..size.volume())
            .map(member)
            .filter(has_exited)
            .map(|block| block.to_string())
            .collect();
        (!gone.is_empty()).then(|| format!(
            "In the cluster of block {}, block {} has exited. A cluster.sync() before the end keeps its shared memory there.",
            thread.block,
            gone.join(" and block ")
        ))
    }

    /// nvdisasm's text where that is installed, and our own description of the access.
    fn instruction_text(&self, code: &Code) -> Option<String> {
        let accesses = code.function.code.at(code.offset)?.accesses();
        let access = accesses.iter().map(ToString::to_string);
        let text = self
            .inspector
            .listing(code)
            .ok()
            .and_then(|listing| listing.get(&code.offset).cloned());
        let parts: Vec<_> = text.into_iter().chain(access).collect();
        (!parts.is_empty())
            .then(|| format!("{}+{:#x}: {}", code.function.name, code.offset, parts.join(", a ")))
    }
}

/// Says so if the culprits are likely to be only some of the guilty.
fn count_note(findings: &Findings, thread: ThreadId) -> Option<String> {
    let launched = thread.grid.blocks.volume().saturating_mul(thread.grid.threads.volume());
    let (guilty, unseen) =
        (findings.culprits.len() as u64, launched.saturating_sub(findings.judged));
    let why = match findings.skipped_warps as u64 {
        _ if guilty == 0 || findings.is_counted => return None,
        skipped @ 1.. => {
            format!("{} were not examined; in a dump, all are", plural(skipped, "other warp"))
        }
        _ if !findings.suspects.is_empty() => "the suspects cannot be told apart".to_owned(),
        _ if guilty > 1 && unseen > 0 => {
            let others = plural(unseen, "other thread");
            format!("{others} had exited, had not come this far, or kept no evidence")
        }
        _ => return None,
    };
    Some(Diagnosis::open_count_note(&why))
}

/// The pointer arguments at which the GPU has no memory, where others show that we can tell.
fn stray_pointers(thread: &Thread<'_>) -> Vec<String> {
    let (machine, pointers) = (thread.machine, pointer_arguments(thread));
    // One that ends a buffer points just past it.
    let is_mapped = |address: u64| {
        [address, address - 1].iter().any(|&at| thread.memory(Space::Global, at, 1).is_ok())
    };
    let can_tell = machine.has_global_memory(0..=u64::MAX) == Some(true)
        || pointers.iter().any(|p| is_mapped(p.address));
    let stray = pointers.iter().filter(|pointer| can_tell && !is_mapped(pointer.address));
    stray.map(|pointer| no_memory_note(&pointer.name)).collect()
}

pub(crate) fn no_memory_note(pointer: &str) -> String {
    format!("No device memory lies at {pointer}: it may be a host pointer, or have been freed.")
}

fn name<'a>(fault: &'a Fault, findings: &Findings, code: Option<&Code>) -> (Cause, &'a str) {
    // With -G, each prologue checks the stack and traps.
    let is_prologue = |code: &Code| {
        code.function.has_variables()
            && code.offset < code.function.body_start()
            && code.function.has_lines()
    };
    if findings.overflowed || (fault.trap().is_some() && code.is_some_and(is_prologue)) {
        return (Cause::StackOverflow, "Stack overflow");
    }
    let cause = match fault.exception.kind {
        _ if fault.trap().is_some() => Cause::Trap,
        Exception::Assert => Cause::Assert,
        Exception::StackOverflow => Cause::StackOverflow,
        Exception::IllegalAddress | Exception::OutOfRange | Exception::InvalidAddressSpace => {
            Cause::IllegalAddress
        }
        Exception::Misaligned => Cause::MisalignedAddress,
        Exception::IllegalInstruction
            if findings.culprits.iter().any(|(_, c)| c.address.is_some()) =>
        {
            return (Cause::IllegalAddress, "Illegal address (reported as an illegal instruction)");
        }
        Exception::IllegalInstruction => Cause::IllegalInstruction,
        Exception::InvalidPc | Exception::Other => Cause::Exception,
    };
    (cause, &fault.exception.words)
}

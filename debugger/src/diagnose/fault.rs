//! A GPU exception: the instruction, its line, and the guilty threads.

use super::address::{Inquiry, Landmark};
use crate::coordinates::ThreadId;
use crate::inspect::groups::is_users;
use crate::inspect::{Call, Code, Thread, kernel_arguments, site_of};
use crate::report::{Cause, Culprit, Diagnosis, Scalar, Site, Variable};
use crate::target::dump::Extent;
use crate::target::{Exception, Lane, Machine};
use crate::{Result, Session};
use warpdbg_dwarf::Register;
use warpdbg_dwarf::sass::Control;

/// Of a dump's faulted warps, only so many are examined.
const MAX_WARPS: usize = 256;

/// The guilty threads of one or more warps.
#[derive(Default)]
pub(super) struct Findings {
    pub culprits: Vec<(ThreadId, Culprit)>,
    pub notes: Vec<String>,
    /// The bad address came from a stack that has run out.
    pub overflowed: bool,
}

impl Findings {
    pub fn accusing(lanes: &[Lane]) -> Self {
        let culprit = |lane: &Lane| {
            let coordinates = lane.thread.coordinates();
            (
                lane.thread,
                Culprit { coordinates, address: None, partial_address: false, nearest: None },
            )
        };
        Self { culprits: lanes.iter().map(culprit).collect(), ..Self::default() }
    }

    pub fn none(why: impl Into<String>) -> Self {
        Self { notes: vec![why.into()], ..Self::default() }
    }
}

impl Session {
    /// The thread that focus should go to.
    pub(crate) fn guilty_thread(&self) -> Result<Option<ThreadId>> {
        let Some((exception, Some(reported))) = self.evidence.fault else { return Ok(None) };
        Ok(self.examine_warps(exception, reported)?.culprits.first().map(|(id, _)| *id))
    }

    fn examine_warps(&self, exception: Exception, reported: ThreadId) -> Result<Findings> {
        let machine = self.machine()?;
        let mut warps = vec![reported];
        if let Some(dump) = &self.dump {
            let same_fault = |id: &ThreadId| {
                let has_exception =
                    |lanes: Vec<Lane>| lanes.iter().any(|lane| lane.exception == Some(exception));
                dump.error_pc(*id) == dump.error_pc(reported)
                    && dump.lanes(*id).is_ok_and(has_exception)
            };
            warps = dump
                .warps(None)?
                .iter()
                .map(|warp| warp.first)
                .filter(same_fault)
                .take(MAX_WARPS)
                .collect();
        }
        let landmarks = self.landmarks(&self.thread(reported)?);
        let mut all = Findings::default();
        for warp in warps {
            let mut lanes = machine.lanes(warp)?;
            // At the entry of `__assert_fail`, no lane has an exception yet.
            let any_marked = lanes.iter().any(|lane| lane.exception.is_some());
            lanes.retain(|lane| if any_marked { lane.exception.is_some() } else { lane.active });
            let past_stack = if exception == Exception::OutOfRange {
                self.past_their_stack(&lanes)
            } else {
                Vec::new()
            };
            let found = match exception {
                _ if !past_stack.is_empty() => {
                    Findings { overflowed: true, ..Findings::accusing(&past_stack) }
                }
                Exception::IllegalAddress
                | Exception::OutOfRange
                | Exception::Misaligned
                | Exception::InvalidAddressSpace => {
                    Inquiry { machine, exception, landmarks: &landmarks }.examine(&lanes)
                }
                _ => Findings::accusing(&lanes),
            };
            all.overflowed |= found.overflowed;
            all.culprits.extend(found.culprits);
            all.notes.extend(
                found
                    .notes
                    .into_iter()
                    .filter(|note| !all.notes.contains(note))
                    .collect::<Vec<_>>(),
            );
        }
        Ok(all)
    }

    /// Optimised code does not check its stack, so the GPU reports only a bad local address. A dump
    /// shows where each stack ends.
    fn past_their_stack(&self, lanes: &[Lane]) -> Vec<Lane> {
        let is_called =
            |lane: &Lane| self.thread(lane.thread).is_ok_and(|thread| thread.call(1).is_some());
        let dump = lanes.iter().any(is_called).then(|| self.as_dump(Extent::Memory));
        let Some(Ok(dump)) = dump else { return Vec::new() };
        let is_past = |lane: &Lane| {
            let top = dump.state(lane.thread).ok()?.registers.get(Register::STACK_POINTER)?;
            Some(u64::from(top) < dump.stack_limit(lane.thread)?)
        };
        lanes
            .iter()
            .copied()
            .filter(|lane| is_called(lane) && is_past(lane) == Some(true))
            .collect()
    }

    fn landmarks(&self, thread: &Thread<'_>) -> Vec<Landmark> {
        let mut landmarks = Vec::new();
        for (argument, stride) in kernel_arguments(thread) {
            for Variable { expression, reading, .. } in argument.leaves() {
                if let Some(Scalar::Address(address @ 1..)) = reading.value {
                    landmarks.push(Landmark { name: expression.clone(), address, stride });
                }
            }
        }
        landmarks.extend(self.evidence.calls.landmarks());
        landmarks
    }

    pub(super) fn explain_fault(
        &self,
        exception: Exception,
        reported: Option<ThreadId>,
    ) -> Result<Diagnosis> {
        let Some(reported) = reported else {
            let (cause, what) = name(exception, None);
            let summary = format!(
                "{what}. The GPU reported it after the warp had gone; `explain --memcheck` finds the line."
            );
            return Ok(Diagnosis { cause, summary, ..Diagnosis::default() });
        };
        let (machine, findings) = (self.machine()?, self.examine_warps(exception, reported)?);
        let thread = self.thread(findings.culprits.first().map_or(reported, |(id, _)| *id))?;
        // An assert's error PC lies in the driver.
        let error_pc = machine.error_pc(reported).filter(|_| exception != Exception::Assert);
        let code = error_pc
            .and_then(|pc| Call::at(machine, pc).code)
            .or_else(|| thread.call(0)?.code.clone());
        let mut frames: Vec<Site> = code
            .iter()
            .flat_map(|code| code.function.frames(code.offset).to_vec())
            .map(|f| site_of(&f))
            .collect();
        frames.reverse();
        frames.extend(thread.frames().filter(|frame| frame.depth > 0).map(|frame| frame.site()));
        frames.retain(|frame| !frame.function.starts_with("__assert"));
        let site = frames
            .iter()
            .find(|site| is_users(site))
            .or(frames.first())
            .cloned()
            .unwrap_or_default();
        let kernel = thread.kernel().map(|code| code.function.name.to_string());

        let exception = if findings.overflowed { Exception::StackOverflow } else { exception };
        let (cause, what) = name(exception, code.as_ref());
        let mut notes = findings.notes;
        if site.line.is_none() {
            notes.push(
                "There is no line information; building with -lineinfo adds it and costs no speed."
                    .to_owned(),
            );
        }
        if cause == Cause::StackOverflow {
            let depth = thread.calls().count();
            notes.push(format!("The thread is {depth} calls deep. cudaDeviceSetLimit(cudaLimitStackSize, bytes) gives it more stack."));
        }
        let users = thread.frames().find(|frame| frame.has_debug_info() && is_users(&frame.site()));
        Ok(Diagnosis {
            cause,
            summary: format!(
                "{what} in kernel {}, at {}.",
                kernel.as_deref().unwrap_or("??"),
                site.location()
            ),
            kernel,
            instruction: code
                .filter(|_| error_pc.is_some())
                .and_then(|code| self.instruction_text(&code)),
            frames,
            culprits: findings.culprits.into_iter().map(|(_, culprit)| culprit).collect(),
            arguments: kernel_arguments(&thread)
                .into_iter()
                .map(|(argument, _)| argument)
                .collect(),
            variables: users.as_ref().map(|frame| frame.locals()).unwrap_or_default(),
            notes,
            ..self.pointing_at(&site)
        })
    }

    /// nvdisasm's text where that is installed, and our own description of the access.
    fn instruction_text(&self, code: &Code) -> Option<String> {
        let access = code.function.code.at(code.offset)?.access().map(|access| access.to_string());
        let text = self.listing(code).ok().and_then(|listing| listing.get(&code.offset).cloned());
        let parts: Vec<_> = text.into_iter().chain(access).collect();
        (!parts.is_empty())
            .then(|| format!("{}+{:#x}: {}", code.function.name, code.offset, parts.join(", a ")))
    }
}

fn name(exception: Exception, code: Option<&Code>) -> (Cause, &'static str) {
    let is_trap = |code: &&Code| {
        let own =
            code.function.code.at(code.offset).map(|instruction| instruction.control(code.offset));
        own == Some(Control::Trap) || code.previous_control() == Some(Control::Trap)
    };
    match (exception, code.filter(is_trap)) {
        (Exception::Assert, _) => (Cause::Assert, "Failed assertion"),
        (Exception::StackOverflow, _) => (Cause::StackOverflow, "Stack overflow"),
        // With -G, each prologue checks the stack and traps.
        (_, Some(code))
            if code.function.has_variables() && code.offset < code.function.body_start() =>
        {
            (Cause::StackOverflow, "Stack overflow")
        }
        (_, Some(_)) => (Cause::Trap, "Trap"),
        (Exception::IllegalAddress, _) => (Cause::IllegalAddress, "Illegal address"),
        (Exception::OutOfRange, _) => {
            (Cause::IllegalAddress, "Address outside shared or local memory")
        }
        (Exception::InvalidAddressSpace, _) => {
            (Cause::IllegalAddress, "Address in the wrong memory space")
        }
        (Exception::Misaligned, _) => (Cause::MisalignedAddress, "Misaligned address"),
        (Exception::IllegalInstruction, _) => (Cause::IllegalInstruction, "Illegal instruction"),
        (Exception::InvalidPc, _) => (Cause::Exception, "Jump to an address that holds no code"),
        (Exception::Other, _) => (Cause::Exception, "GPU exception"),
    }
}

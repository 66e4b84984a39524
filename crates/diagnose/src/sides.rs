//! Names the use of host memory in a kernel, or of device memory on the host, in a program on the CPU.

use crate::investigator::Investigator;
use warpdbg_cuda::Space;
use warpdbg_inspect::{Expression, Thread, Viewpoint};
use warpdbg_interp::{BadAccess, Violation};
use warpdbg_report::{AccessProblem, Note};
use warpdbg_source::names;
use warpdbg_target::{Focus, HostScope};

/// How far past `this` an access can lie, and still be taken for one to a member.
const MEMBER_BYTES: u64 = 1 << 16;

/// Returns the users' word for a mapping of the host's, by the name that Linux gives it.
fn host_part(mapping: &str) -> &'static str {
    match mapping {
        "[stack]" => "stack",
        "[heap]" => "heap",
        _ if mapping.starts_with('/') => "executable or libraries",
        _ => "own memory",
    }
}

impl Investigator<'_> {
    /// Returns what is wrong with a kernel's access, if it is to freed memory or to the host's.
    pub(crate) fn wrong_memory(&self, bad: &BadAccess) -> Option<AccessProblem> {
        self.inspector.target.simulator()?;
        (bad.space == Space::Global && bad.violation == Violation::OutOfBounds).then_some(())?;
        let log = self.inspector.log()?;
        match log.journal.allocation_at(bad.address, u64::MAX) {
            Some(found) => {
                Some(AccessProblem::Freed(log.caller(found.release.as_ref()?.stack).location()))
            }
            // The rest of the last page of pinned or managed memory is mapped on the host too.
            None if warpdbg_runtime::is_device_address(bad.address) => None,
            None => Some(AccessProblem::OnHost(host_part(
                &self.inspector.target.host()?.mapping_at(bad.address)?,
            ))),
        }
    }

    /// Names the mistake behind a kernel's access to this part of the host's memory.
    pub(crate) fn host_pointer_note(
        &self,
        thread: &Thread<'_>,
        bad: &BadAccess,
        part: &str,
    ) -> Note {
        let symbol = self.inspector.target.host().and_then(|host| host.symbol_at(bad.address));
        if let Some((_, symbol, _)) = symbol.filter(|(_, symbol, _)| symbol.starts_with("_ZTV")) {
            return Note::HostVirtualTable(names::short_name(&format!("_Z{}", &symbol[4..])));
        }
        let this = Expression::parse("(unsigned long long)this").ok();
        let object = |frame| {
            let at = Viewpoint { focus: Focus::Gpu(thread.lane.thread), frame };
            self.inspector.evaluate(at, this.as_ref()?).ok()?.reading.value()?.as_integer()
        };
        let mut objects = (0..thread.frames().count()).filter_map(object);
        match objects.any(|object| bad.address.wrapping_sub(object as u64) < MEMBER_BYTES) {
            true => Note::HostThis(part.to_owned()),
            false => {
                Note::WrongSide(format!("The kernel was given a pointer into the host's {part}"))
            }
        }
    }

    /// Names the mistake behind a crash of the host's, if it has used a device pointer.
    pub(crate) fn device_pointer_note(&self) -> Option<Note> {
        self.inspector.target.simulator()?;
        let Some(Focus::Host(thread)) = self.inspector.focus else { return None };
        let (host, log) = (self.inspector.live_host().ok()?, self.inspector.log()?);
        let address =
            host.number(HostScope { thread, frame: 0 }, "$_siginfo._sifields._sigfault.si_addr")?;
        let Some(found) = log.journal.allocation_at(address, u64::MAX) else {
            let is_near = warpdbg_runtime::is_device_address(address);
            return is_near.then_some(Note::HostOutsideAllocations(address));
        };
        let (offset, at) = (address - found.address, log.caller(found.stack).location());
        Some(match &found.release {
            Some(release) => {
                Note::HostUsedFreed { at, freed: log.caller(release.stack).location() }
            }
            None => Note::WrongSide(format!(
                "The host used a device pointer, to byte {offset} of the allocation from {at}"
            )),
        })
    }
}

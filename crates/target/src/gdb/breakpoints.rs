//! cuda-gdb's breakpoints. They are all unconditional; conditions are ours.

use super::Gdb;
use crate::mi::Value;
use crate::{Binding, BreakpointId, Location, mi};
use warpdbg_cuda::Pc;
use warpdbg_report::{Error, Result};

/// Below this, an address is an offset in code that is not loaded yet.
const LOWEST_LOADED_ADDRESS: u64 = 0x40_0000;

/// A further breakpoint of cuda-gdb's, which counts as part of the breakpoint `of`.
pub(super) struct Companion {
    pub id: BreakpointId,
    pub of: BreakpointId,
    pub symbol: String,
}

pub(super) fn insertion(location: &Location) -> Option<String> {
    let linespec = match location {
        Location::Line { file, line } if file.contains('\'') => {
            return Some(format!("-break-insert -f --source {} --line {line}", mi::quote(file)));
        }
        Location::Line { file, line } => format!("'{file}':{line}"),
        Location::Function(name) => {
            return Some(format!("-break-insert -f --function {}", mi::quote(name)));
        }
        Location::Address(pc) => format!("*{pc}"),
        Location::Launch => return None,
    };
    Some(format!("-break-insert -f {}", mi::quote(&linespec)))
}

impl Gdb {
    /// Inserts a breakpoint. Returns `None` for a launch, which is a setting of cuda-gdb's.
    pub fn break_at(&self, location: &Location) -> Result<Option<BreakpointId>> {
        let Some(command) = insertion(location) else { return Ok(None) };
        Ok(self.note_binding(self.ask(command)?.fields.get("bkpt")))
    }

    /// Returns all of cuda-gdb's breakpoints that make up one of ours.
    pub(super) fn parts(&self, breakpoint: BreakpointId) -> Vec<BreakpointId> {
        let all = self.companions.borrow();
        let companions =
            all.iter().filter(|companion| companion.of == breakpoint).map(|companion| companion.id);
        std::iter::once(breakpoint).chain(companions).collect()
    }

    pub(super) fn whole_of(&self, part: BreakpointId) -> BreakpointId {
        self.companions
            .borrow()
            .iter()
            .find(|companion| companion.id == part)
            .map_or(part, |companion| companion.of)
    }

    pub(super) fn enable_part(
        &self,
        breakpoint: BreakpointId,
        on: bool,
        which: impl Fn(Pc) -> bool,
    ) -> Result<()> {
        let describe = || {
            let answer = self.ask(format!("-break-info {}", breakpoint.0))?;
            answer.fields.rows().next().cloned().ok_or(Error::GdbAnswer("a breakpoint"))
        };
        let record = describe()?;
        // With one address, the record has no list.
        let listed: Vec<_> = record.get("locations").items().collect();
        let places = if listed.is_empty() { vec![&record] } else { listed };
        let chosen =
            (1..).zip(places).filter(|(_, place)| place.number("addr").map(Pc).is_some_and(&which));
        let mut numbers: String =
            chosen.map(|(number, _)| format!(" {}.{number}", breakpoint.0)).collect();
        // Turning off its only address has turned off the whole breakpoint.
        if on {
            numbers += &format!(" {}", breakpoint.0);
        }
        if !numbers.is_empty() {
            self.ask(format!("-break-{}{numbers}", if on { "enable" } else { "disable" }))?;
        }
        self.absorb_notices();
        self.note_binding(&describe()?);
        Ok(())
    }

    pub(super) fn note_binding(&self, record: &Value) -> Option<BreakpointId> {
        let number = BreakpointId(record.number("number")?);
        // Until its module loads, a kernel's line is bound, disabled, to the host stub.
        let places = std::iter::once(record).chain(record.get("locations").items());
        let bound =
            |place: &&Value| place.text("enabled") == Some("y") && place.number("addr").is_some();
        let places: Vec<_> = places.filter(bound).collect();
        let addresses = places.iter().filter_map(|place| place.number("addr"));
        let addresses: Vec<_> =
            addresses.filter(|&at| at >= LOWEST_LOADED_ADDRESS).map(Pc).collect();
        let line = places.iter().find_map(|place| place.number("line")).map(|line| line as u32);
        let path = places.iter().find_map(|place| place.text("fullname")).map(str::to_owned);
        self.bindings.borrow_mut().insert(number, Binding { addresses, line, path });
        Some(number)
    }
}

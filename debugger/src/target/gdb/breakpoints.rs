//! cuda-gdb's breakpoints. They are all unconditional; conditions are ours.

use super::Gdb;
use crate::mi::{self, Value};
use crate::target::{Binding, BreakpointId, Location, Machine};
use crate::{Error, Result};
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc};

/// Below this, an address is an offset in code that is not loaded yet.
const LOWEST_LOADED_ADDRESS: u64 = 0x40_0000;

/// A further breakpoint of cuda-gdb's, which counts as another.
pub(super) struct Companion {
    id: BreakpointId,
    of: BreakpointId,
    symbol: String,
}

fn insertion(location: &Location) -> Option<String> {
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
    /// `None` for a launch, which is a setting and no breakpoint.
    pub fn break_at(&self, location: &Location) -> Result<Option<BreakpointId>> {
        let Some(command) = insertion(location) else { return Ok(None) };
        Ok(self.note_binding(self.ask(command)?.fields.get("bkpt")))
    }

    /// Makes a breakpoint apply to the function with this mangled name too. Without debug
    /// information, that is the only name by which cuda-gdb finds a template.
    pub fn also_break_at(&self, breakpoint: BreakpointId, symbol: &str) -> Result<()> {
        let is_there = |own: &Companion| own.of == breakpoint && own.symbol == symbol;
        if !self.companions.borrow().iter().any(is_there)
            && let Some(id) = self.break_at(&Location::Function(symbol.to_owned()))?
        {
            let companion = Companion { id, of: breakpoint, symbol: symbol.to_owned() };
            self.companions.borrow_mut().push(companion);
        }
        Ok(())
    }

    /// In an optimised kernel, cuda-gdb can take inlined code for the prologue, and put a function's
    /// breakpoint behind stores and barriers.
    pub fn move_to_entry(&self, breakpoint: BreakpointId) -> Result<()> {
        for late in self.binding(breakpoint).addresses {
            let kernel = self.image_at(late).and_then(|image| image.module.function_at(late));
            let kernel = kernel.filter(|own| own.is_kernel && !own.has_variables());
            let Some(kernel) = kernel.filter(|own| own.offset(late) > INSTRUCTION_BYTES) else {
                continue;
            };
            // The first instruction only sets the stack pointer.
            if let [id] = self.insert_at(&[kernel.pc(INSTRUCTION_BYTES)])?[..] {
                self.companions.borrow_mut().push(Companion {
                    id,
                    of: breakpoint,
                    symbol: String::new(),
                });
                self.enable_addresses(breakpoint, false, |pc| pc == late)?;
            }
        }
        Ok(())
    }

    /// All of cuda-gdb's breakpoints that make up one of ours.
    fn parts(&self, breakpoint: BreakpointId) -> Vec<BreakpointId> {
        let all = self.companions.borrow();
        let own = all.iter().filter(|own| own.of == breakpoint).map(|own| own.id);
        std::iter::once(breakpoint).chain(own).collect()
    }

    pub(super) fn whole_of(&self, part: BreakpointId) -> BreakpointId {
        self.companions.borrow().iter().find(|own| own.id == part).map_or(part, |own| own.of)
    }

    pub fn insert_at(&self, addresses: &[Pc]) -> Result<Vec<BreakpointId>> {
        let commands: Vec<_> =
            addresses.iter().filter_map(|&pc| insertion(&Location::Address(pc))).collect();
        let answers = self.connection.borrow_mut().ask_all(&commands)?;
        let numbers =
            answers.into_iter().flatten().filter_map(|a| a.fields.get("bkpt").number("number"));
        Ok(numbers.map(BreakpointId).collect())
    }

    pub fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()> {
        if breakpoints.is_empty() || self.is_lost() {
            return Ok(());
        }
        let breakpoints = Vec::from_iter(breakpoints.iter().flat_map(|&own| self.parts(own)));
        self.companions.borrow_mut().retain(|own| !breakpoints.contains(&own.id));
        self.bindings.borrow_mut().retain(|number, _| !breakpoints.contains(number));
        let numbers: String = breakpoints.iter().map(|number| format!(" {}", number.0)).collect();
        self.ask(format!("-break-delete{numbers}")).map(drop)
    }

    /// Turns some of a breakpoint's addresses on or off.
    pub fn enable_addresses(
        &self,
        breakpoint: BreakpointId,
        on: bool,
        which: impl Fn(Pc) -> bool,
    ) -> Result<()> {
        self.parts(breakpoint).into_iter().try_for_each(|part| self.enable_part(part, on, &which))
    }

    fn enable_part(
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

    pub fn stop_at_api_errors(&self, on: bool) -> Result<()> {
        self.console(&format!("set cuda api_failures {}", if on { "stop" } else { "hide" }))
            .map(drop)
    }

    pub fn binding(&self, breakpoint: BreakpointId) -> Binding {
        let all = self.bindings.borrow();
        let parts = self.parts(breakpoint).into_iter().filter_map(|part| all.get(&part).cloned());
        let join = |mut whole: Binding, part: Binding| {
            whole.addresses.extend(part.addresses);
            Binding { line: whole.line.or(part.line), path: whole.path.or(part.path), ..whole }
        };
        parts.reduce(join).unwrap_or_default()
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

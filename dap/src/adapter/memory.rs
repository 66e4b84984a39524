//! Raw memory and machine code.
//!
//! A memory reference is `0x…` for the GPU's global memory and code. Other memory has its space
//! in front, as in `shared:0x40`, and is that of the GPU thread in focus.

use super::Adapter;
use crate::error::{Error, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::cuda::{INSTRUCTION_BYTES, Pc, Space};
use warpdbg_debugger::inspect::{MemoryAddress, ValueHandle};
use warpdbg_debugger::report::WrongState;
use warpdbg_debugger::{Error as EngineError, Focus};

const MAX_BYTES: usize = 1 << 20;
const MAX_INSTRUCTIONS: u32 = 10_000;
const NAMED_SPACES: [Space; 3] = [Space::Shared, Space::Local, Space::Parameter];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadMemory {
    memory_reference: String,
    offset: Option<i64>,
    count: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disassemble {
    memory_reference: String,
    offset: Option<i64>,
    instruction_offset: Option<i32>,
    instruction_count: u32,
}

fn address(text: &str, offset: i64) -> Result<u64> {
    let base = text.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
    base.and_then(|base| base.checked_add_signed(offset))
        .ok_or_else(|| Error::MemoryReference(text.to_owned()))
}

pub fn code_address(reference: &str, offset: i64) -> Result<Pc> {
    address(reference, offset).map(Pc)
}

impl Adapter {
    pub(super) fn memory_reference(&self, item: &ValueHandle) -> Option<String> {
        let inspector =
            self.inspect().ok().filter(|_| self.client_info.supports_memory_references)?;
        match item.address(&inspector)? {
            MemoryAddress::Host(to) => Some(format!("host:{to:#x}")),
            MemoryAddress::Gpu(space, to) if NAMED_SPACES.contains(&space) => {
                Some(format!("{space}:{to:#x}"))
            }
            MemoryAddress::Gpu(_, to) => Some(format!("{to:#x}")),
        }
    }

    pub(super) fn read_memory(&self, args: ReadMemory) -> Result<Value> {
        let (inspector, reference) = (self.inspect()?, &args.memory_reference);
        let (prefix, start) = reference.split_once(':').unwrap_or(("", reference));
        let start = address(start, args.offset.unwrap_or(0))?;
        let gpu = self.gpu.ok_or(WrongState::NoGpuThread);
        let named = NAMED_SPACES.into_iter().find(|space| space.to_string() == prefix);
        let (of, space) = match (prefix, named) {
            (_, Some(space)) => (gpu?, space),
            ("", _) => (gpu?, Space::Generic),
            ("host", _) => {
                let threads = inspector.live_host()?.threads()?;
                (Focus::Host(threads.first().map_or(1, |(number, _)| *number)), Space::Generic)
            }
            _ => return Err(Error::MemoryReference(reference.clone())),
        };
        let size = args.count.min(MAX_BYTES);
        let bytes = inspector.read_memory(of, space, start, size)?;
        let (data, missing) = (STANDARD.encode(&bytes), size - bytes.len());
        Ok(json!({"address": format!("{start:#x}"), "data": data, "unreadableBytes": missing}))
    }

    /// Handles `disassemble`. The protocol wants exactly the count asked for, so the list is
    /// padded.
    pub(super) fn disassemble(&mut self, args: Disassemble) -> Result<Value> {
        let base = code_address(&args.memory_reference, args.offset.unwrap_or(0))?;
        let first = args.instruction_offset.unwrap_or(0);
        let count = args.instruction_count.min(MAX_INSTRUCTIONS);
        let reach = first.unsigned_abs().saturating_add(count);
        let listing = match self.inspect()?.disassemble_around(base, reach) {
            Ok(found) => found.instructions,
            Err(EngineError::NoSuch { .. }) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        let faulting = self.inspect()?.faulting_pc();
        let mut rows = Vec::new();
        for index in (i64::from(first)..).take(count as usize) {
            let pc = base.0.wrapping_add_signed(index * i64::from(INSTRUCTION_BYTES));
            let address = format!("{pc:#x}");
            let found = listing.binary_search_by_key(&Some(pc.into()), |i| i.address.as_integer());
            let Ok(instruction) = found.map(|index| &listing[index]) else {
                rows.push(
                    json!({"address": address, "instruction": "??", "presentationHint": "invalid"}),
                );
                continue;
            };
            let site = self.inspect()?.site_at(Pc(pc)).unwrap_or_default();
            let fault = (faulting == Some(Pc(pc))).then(|| "← this instruction faulted".to_owned());
            let held =
                instruction.variables.iter().map(|(place, name)| format!("{place} = {name}"));
            let held = Vec::from_iter(fault.into_iter().chain(held));
            let comment =
                if held.is_empty() { String::new() } else { format!("  // {}", held.join(", ")) };
            rows.push(json!({
                "address": address,
                "instruction": instruction.text.clone() + &comment,
                "symbol": site.function,
                "location": self.source(&site),
                "line": site.line.map(|line| self.client_info.line_to_client(line)),
            }));
        }
        Ok(json!({"instructions": rows}))
    }
}

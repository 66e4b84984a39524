//! SASS, with each register named by the variable that it holds. The text is nvdisasm's.
//! On the CPU it is PTX.

use crate::{Inspector, Viewpoint};
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use warpdbg_cuda::{INSTRUCTION_BYTES, Pc, Place};
use warpdbg_dwarf::{Callee, Function, ProbedLocation, VariableLocation};
use warpdbg_report::{Disassembly, Error, Instruction, Result, Scalar};
use warpdbg_source::names;
use warpdbg_system::{files, tools};
use warpdbg_target::Code;

/// The text of each instruction, by its offset.
pub(crate) type Listing = Arc<BTreeMap<u32, String>>;

impl Inspector<'_> {
    /// Returns the text of every instruction of a function. SASS needs nvdisasm.
    pub fn listing(&self, code: &Code) -> Result<Listing> {
        if let Some(body) = code.function.statements() {
            let texts = body.statements.iter().map(|statement| body.text(statement));
            return Ok(Arc::new((0..).step_by(INSTRUCTION_BYTES as usize).zip(texts).collect()));
        }
        let bytes = code.function.code.bytes();
        if let Some(known) = self.caches.listings.borrow().get(&bytes) {
            return Ok(known.clone());
        }
        let nvdisasm =
            tools::toolkit_program("nvdisasm", self.context.options.cuda_gdb.as_deref())?;
        let folder = files::private_folder()?;
        let path = folder.path().join("code.bin");
        std::fs::write(&path, &bytes).map_err(Error::file("write", &path))?;
        let mut command = Command::new(&nvdisasm);
        let output =
            command.arg(format!("--binary=SM{}", code.image.module.arch().0)).arg(path).output();
        let output = output.map_err(Error::file("start", nvdisasm))?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(Error::ToolFailed { tool: "nvdisasm", message: message.into() });
        }
        let printed = String::from_utf8_lossy(&output.stdout);
        let listing: Listing = Arc::new(printed.lines().filter_map(parse_line).collect());
        self.caches.listings.borrow_mut().insert(bytes, listing.clone());
        Ok(listing)
    }

    /// Disassembles the instructions within `reach` of the selected frame's PC.
    pub fn disassemble(&self, at: Viewpoint, reach: u32) -> Result<Disassembly> {
        let pc = self.in_frame(at, |frame| Ok(frame.call.pc))?;
        self.disassemble_around(pc, reach)
    }

    pub fn disassemble_around(&self, pc: Pc, reach: u32) -> Result<Disassembly> {
        let code =
            Code::at(self.machine()?, pc).ok_or_else(|| Error::no_such("GPU code at", pc))?;
        let (function, reach) = (&code.function, reach.saturating_mul(INSTRUCTION_BYTES));
        let listing = self.listing(&code)?;
        let instruction = |(&offset, text): (&u32, &String)| Instruction {
            address: Scalar::Address(function.pc(offset).0),
            offset,
            text: with_callee(function, offset, text),
            line: function.frames(offset).last().and_then(|frame| Some(frame.line.as_ref()?.line)),
            current: offset == code.offset,
            variables: variables_in(function, offset, text),
        };
        let shown =
            listing.range(code.offset.saturating_sub(reach)..=code.offset.saturating_add(reach));
        let instructions = shown.map(instruction).collect();
        Ok(Disassembly { function: function.name.to_string(), instructions })
    }
}

fn parse_line(line: &str) -> Option<(u32, String)> {
    let (offset, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
    let text = rest.split(';').next()?.split_whitespace().collect::<Vec<_>>().join(" ");
    Some((u32::from_str_radix(offset, 16).ok()?, text))
}

/// Names the target of an absolute call, for whose address the image holds only a placeholder.
fn with_callee(function: &Function, offset: u32, text: &str) -> String {
    let Some((call, _)) = text.split_once(" 0x").filter(|_| text.contains("CALL.ABS")) else {
        return text.to_owned();
    };
    match function.callee(offset) {
        Callee::Symbol(symbol) => format!("{call} {}", names::short_name(&symbol)),
        Callee::Unknown | Callee::Helper => format!("{call} ?"),
    }
}

/// Names the variables that an instruction's operands hold before it, and its result after it.
fn variables_in(function: &Function, offset: u32, text: &str) -> Vec<(String, String)> {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let mut found = Vec::new();
    for at in [offset, offset + INSTRUCTION_BYTES] {
        for variable in function.frames(at).iter().flat_map(|frame| &frame.variables) {
            if let Some(body) = function.statements()
                && let (ProbedLocation::Kept(register), _) =
                    function.locate_for_any_thread(variable, at)
            {
                let entry = (body.registers[register.0].name.clone(), variable.name.clone());
                if words.contains(&entry.0.trim_start_matches('%')) && !found.contains(&entry) {
                    found.push(entry);
                }
            }
            let VariableLocation::Held { pieces } = &function.locate(variable, at).location else {
                continue;
            };
            for place in pieces.iter().flat_map(|piece| piece.places.iter().flatten()) {
                let name = place.to_string();
                let mentioned = match place {
                    Place::Slot { .. } => text.contains(name.trim_start_matches("local")),
                    _ => words.contains(&name.as_str()),
                };
                let entry = (name, variable.name.clone());
                if mentioned && !found.contains(&entry) {
                    found.push(entry);
                }
            }
        }
    }
    found
}

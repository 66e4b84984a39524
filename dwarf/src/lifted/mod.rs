//! A module whose code is PTX, for the interpreter. Each statement counts as one instruction.
//!
//! PTX from a compiler carries its own debug sections. That inside a cubin has lost them, so the
//! cubin's are carried back from machine code to statements.

mod assembly;
mod find;
mod placement;
mod rows;
mod symbols;

use crate::cubin::{CodeSymbol, Cubin};
use crate::module_data::ModuleData;
use crate::ptx::{Body, Opcode, Statement};
use crate::sass::{Code, Control, Instruction};
use crate::{
    Arch, Function, INSTRUCTION_BYTES, Module, Parameter, Pc, Result, SourceFile, SourceReader,
    names,
};
pub use find::{PtxError, PtxFile, PtxKernel, is_loaded, loaded_variables};
use placement::{Lifting, Origin};
use std::sync::Arc;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::Synchronisation;

const DEBUG_SECTIONS: [&str; 5] =
    [".debug_info", ".debug_abbrev", ".debug_loc", ".debug_ranges", ".debug_str"];

/// What a [`Module`] needs in order to present a kernel's PTX as its code.
pub(crate) struct Lifted {
    pub layout: Arc<Layout>,
    /// The cubin that the debug information is from, if it is not the PTX's own.
    origin: Option<Origin>,
}

/// Builds the module for a layout. `text` stands in for the source of code that has no lines.
fn module(
    layout: Arc<Layout>,
    cubin: Option<&[u8]>,
    text: Arc<SourceFile>,
    sources: SourceReader,
) -> Result<Module> {
    let origin = cubin.map(|cubin| Origin::new(cubin, &layout, sources.clone())).transpose()?;
    let (sections, lines) = match &origin {
        Some(Origin { module, .. }) => {
            let sections =
                DEBUG_SECTIONS.map(|name| (name, module.data.cubin.section(name).to_vec()));
            (sections.to_vec(), rows::from_cubin(&layout, module, &text))
        }
        None => {
            let sections = placement::assemble(&layout);
            let strings = sections.iter().find(|(name, _)| *name == ".debug_str");
            let lines = rows::from_locs(&layout, strings.map_or(&[], |(_, bytes)| bytes), &text);
            (sections, lines)
        }
    };
    let symbol = |&index: &usize| {
        let function = &layout.module().functions[index];
        Some(CodeSymbol {
            name: function.name.clone(),
            start: Pc(layout.function_address(index)),
            is_kernel: function.is_kernel,
            subroutines: Vec::new(),
            code: 0..function.body.as_ref()?.statements.len() * INSTRUCTION_BYTES as usize,
        })
    };
    let symbols = layout.reached_functions().iter().filter_map(symbol).collect();
    let file =
        Cubin::of_sections(sections.into_iter(), symbols, Arch(layout.module().sm().unwrap_or(0)));
    let data = ModuleData::new(file, sources, Some(lines));
    Ok(Module::new(data, Some(Lifted { layout, origin })))
}

impl Lifted {
    /// Returns the address translation for a function, or for what lies outside all functions.
    pub fn placement(&self, symbol: Option<&CodeSymbol>) -> Lifting<'_> {
        Lifting::new(&self.layout, self.origin.as_ref(), symbol)
    }

    pub fn function(&self, data: &Arc<ModuleData>, symbol: &CodeSymbol) -> Option<Function> {
        let layout = &self.layout;
        let declared = &layout.module().functions[layout.function_at(symbol.start.0)?];
        let (body, placement) = (declared.body.clone()?, self.placement(Some(symbol)));
        let entry =
            placement.described_start().and_then(|start| data.types().info.functions.get(&start));
        let parameters =
            layout.parameters().iter().zip(&declared.parameters).filter(|_| symbol.is_kernel);
        Some(Function {
            name: names::short_name(&symbol.name).into(),
            symbol: symbol.name.clone(),
            start: symbol.start,
            is_kernel: symbol.is_kernel,
            code: control_flow(&body, symbol.is_kernel, data.cubin.arch),
            parameters: parameters
                .map(|(&address, it)| Parameter { address, size: it.size })
                .collect(),
            dynamic_shared_start: Some(layout.dynamic_shared_start()),
            subroutines: Vec::new(),
            rows: data.lines().rows(&symbol.addresses()).to_vec(),
            // Optimised code describes its inlined calls, and no variables.
            scopes: entry
                .filter(|_| layout.module().is_debug_build())
                .map(|&root| data.reader(root, &placement).function())
                .unwrap_or_default(),
            register_map: Default::default(),
            frame_program: None,
            statements: Some(body),
            data: data.clone(),
            caches: Default::default(),
        })
    }
}

/// Returns the control flow of PTX, with one instruction for each statement.
fn control_flow(body: &Body, is_kernel: bool, arch: Arch) -> Code {
    let offset = |statement: usize| statement as u32 * INSTRUCTION_BYTES;
    let instruction = |statement: &Statement| {
        let control = match (statement.opcode(), &statement.targets[..]) {
            (Opcode::Bra, &[target]) => {
                Control::Jump { target: offset(target), conditional: statement.is_guarded() }
            }
            (Opcode::Brx, _) => Control::IndirectJump,
            (Opcode::Call, _) => Control::Call,
            (Opcode::Ret, _) if !is_kernel => Control::Return,
            (Opcode::Ret | Opcode::Exit, _) => Control::Exit,
            (Opcode::Trap, _) => Control::Trap,
            _ if statement.effects().sync == Synchronisation::Block => Control::Barrier,
            _ => Control::Next,
        };
        Instruction::of_statement(control, statement.is_guarded(), arch)
    };
    let tables = body.statements.iter().enumerate().filter(|(_, s)| s.opcode() == Opcode::Brx);
    let tables =
        tables.map(|(at, jump)| (offset(at), jump.targets.iter().copied().map(offset).collect()));
    Code::new(body.statements.iter().map(instruction).collect(), tables.collect())
}

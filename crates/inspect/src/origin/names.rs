//! What the source calls an operand.

use super::OriginTracer;
use crate::Region;
use crate::arguments::argument_at;
use warpdbg_cuda::{Pc, Space};
use warpdbg_dwarf::ProbedLocation;
use warpdbg_dwarf::bytes::little_endian;
use warpdbg_interp::{Definition, GPU_ADDRESSES, OperandValue};
use warpdbg_ptx::syntax;
use warpdbg_ptx::syntax::Opcode;
use warpdbg_source::names;
use warpdbg_target::Code;

fn index_name(register: &str) -> Option<String> {
    let (stem, axis) = register.split_once('.')?;
    let known = [
        ("%tid", "threadIdx"),
        ("%ntid", "blockDim"),
        ("%ctaid", "blockIdx"),
        ("%nctaid", "gridDim"),
    ];
    known.iter().find(|(ptx, _)| *ptx == stem).map(|(_, name)| format!("{name}.{axis}"))
}

impl OriginTracer<'_> {
    /// Returns the name of the variable that lives in an operand's register, where that is read.
    pub(super) fn variable_name(&self, value: &OperandValue) -> Option<String> {
        let (code, register) = (Code::at(self.cpu, Pc(value.address))?, value.register()?);
        let frames = code.function.frames(code.offset);
        let variables = frames.iter().rev().flat_map(|frame| &frame.variables);
        let place = |variable| code.function.locate_for_any_thread(variable, code.offset).0;
        let mut named = variables.filter(|variable| !variable.name.starts_with("__"));
        Some(named.find(|it| place(it) == ProbedLocation::Kept(register))?.name.clone())
    }

    pub(super) fn name_of(&self, value: &OperandValue) -> Option<String> {
        self.variable_name(value).or_else(|| match self.source(value.clone()) {
            (made, Definition::Argument(at)) => {
                Some(argument_at(self.thread, at, made.ty.bytes())?.0)
            }
            (made, Definition::Constant) => {
                made.operand.name().map(|it| index_name(it).unwrap_or(names::variable_name(it)))
            }
            (_, Definition::Loaded { pointer, space, address, size, tensor, .. })
                if space != syntax::Space::Local =>
            {
                Some(self.load(&pointer, (space, address, size), tensor.as_deref()).to_string())
            }
            (made, Definition::Computed { mnemonic, operands })
                if matches!(mnemonic.opcode, Opcode::Cvt | Opcode::Cvta) =>
            {
                self.name_of(operands.first().filter(|from| from.number() == made.number())?)
            }
            _ => None,
        })
    }

    /// Returns what the argument at this address points to, if it is a pointer.
    pub fn pointer_argument(&self, at: u64) -> Option<Region> {
        let (name, ty) = argument_at(self.thread, at, 8)?;
        let address = little_endian(&self.thread.memory(Space::Parameter, at, 8).ok()?);
        let base = Region::behind(name, address, ty.as_deref());
        (base.element.is_some() || GPU_ADDRESSES.contains(&address)).then_some(base)
    }

    /// Returns the variable that an operand names.
    pub(super) fn variable_at(&self, value: &OperandValue) -> Option<Region> {
        let (state, symbol) = (self.cpu.shown(), value.operand.leaves().first()?.name()?);
        let layout = state.launch().program().layout();
        let owner = layout.statement_at(value.address).map(|(function, _)| function);
        let (_, address) = layout.variable(owner, symbol).or(layout.variable(None, symbol))?;
        self.array(symbol, address)
    }

    /// Returns the variable with this symbol, with its type if that is known.
    fn array(&self, symbol: &str, address: u64) -> Option<Region> {
        let (state, declarations) =
            (self.cpu.shown(), self.thread.frames().next()?.declarations()?);
        Some(declarations.variable(state.launch().program().layout(), symbol, address))
    }

    /// Returns the global or shared variable at this address.
    pub fn global_variable(&self, address: u64) -> Option<Region> {
        let state = self.cpu.shown();
        let (symbol, _) =
            state.launch().program().layout().variables().find(|(_, at)| *at == address)?;
        self.array(symbol, address)
    }
}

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
    known.iter().find(|(own, _)| *own == stem).map(|(_, name)| format!("{name}.{axis}"))
}

impl OriginTracer<'_> {
    /// The variable whose register it is, where it is read.
    pub(super) fn variable_name(&self, datum: &OperandValue) -> Option<String> {
        let (code, register) = (Code::at(self.cpu, Pc(datum.address))?, datum.operand.register()?);
        let frames = code.function.frames(code.offset);
        let mut variables = frames.iter().rev().flat_map(|frame| &frame.variables);
        let found = variables.find(|own| {
            !own.name.starts_with("__")
                && code.function.locate_for_any_thread(own, code.offset).0
                    == ProbedLocation::Kept(register)
        });
        found.map(|own| own.name.clone())
    }

    pub(super) fn name_of(&self, datum: &OperandValue) -> Option<String> {
        self.variable_name(datum).or_else(|| match self.source(datum.clone()) {
            (made, Definition::Argument(at)) => {
                Some(argument_at(self.thread, at, made.ty.bytes())?.0)
            }
            (made, Definition::Constant) => {
                made.operand.name().map(|own| index_name(own).unwrap_or(names::variable_name(own)))
            }
            (_, Definition::Loaded { pointer, space, address, size, .. })
                if space != syntax::Space::Local =>
            {
                Some(self.load(&pointer, space, address, size).to_string())
            }
            (made, Definition::Computed { mnemonic, operands })
                if matches!(mnemonic.opcode, Opcode::Cvt | Opcode::Cvta) =>
            {
                self.name_of(operands.first().filter(|own| own.number() == made.number())?)
            }
            _ => None,
        })
    }

    /// The argument at this address, if it is a pointer.
    pub fn pointer_argument(&self, at: u64) -> Option<Region> {
        let (name, ty) = argument_at(self.thread, at, 8)?;
        let address = little_endian(&self.thread.memory(Space::Parameter, at, 8).ok()?);
        let base = Region::behind(name, address, ty.as_deref());
        (base.element.is_some() || GPU_ADDRESSES.contains(&address)).then_some(base)
    }

    /// The variable that an operand names.
    pub(super) fn variable_at(&self, datum: &OperandValue) -> Option<Region> {
        let (state, symbol) = (self.cpu.shown(), datum.operand.leaves().first()?.name()?);
        let layout = state.launch().program().layout();
        let owner = layout.statement_at(datum.address).map(|(function, _)| function);
        let (_, address) = layout.variable(owner, symbol).or(layout.variable(None, symbol))?;
        self.array(symbol, address)
    }

    /// Returns the variable with this symbol, with its type if that is known.
    fn array(&self, symbol: &str, address: u64) -> Option<Region> {
        let (state, declarations) =
            (self.cpu.shown(), self.thread.frames().next()?.declarations()?);
        Some(declarations.variable(state.launch().program().layout(), symbol, address))
    }

    /// The global or shared variable at this address.
    pub fn global_variable(&self, address: u64) -> Option<Region> {
        let state = self.cpu.shown();
        let (symbol, _) =
            state.launch().program().layout().variables().find(|(_, at)| *at == address)?;
        self.array(symbol, address)
    }
}

//! A module's `__constant__` and `__device__` variables, which a host program would have set.

use crate::parameters::Parameter;
use crate::usage::Usages;
use crate::{Argument, RunError};
use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use warpdbg_dwarf::Module;
use warpdbg_dwarf::elf::Elf;
use warpdbg_ptx::syntax::{Operand, Space};
use warpdbg_ptx::{Layout, PointerOrigin};
use warpdbg_source::{names, types::Type};

/// A variable's name and the value that it gets before the launch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Symbol {
    pub(crate) name: String,
    pub(crate) value: Argument,
}

impl Symbol {
    /// Makes a relative path start at `folder`.
    pub fn within(self, folder: &Path) -> Self {
        Self { value: self.value.within(folder), ..self }
    }
}

impl FromStr for Symbol {
    type Err = RunError;

    fn from_str(text: &str) -> Result<Self, RunError> {
        let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) = parts.ok_or_else(|| RunError::SymbolSyntax(text.to_owned()))?;
        Ok(Self { name: name.to_owned(), value: value.parse()? })
    }
}

/// A variable that a host can set.
pub(crate) struct Variable {
    /// The mangled name.
    pub symbol: String,
    /// The variable's name, size and type, as if it were a parameter.
    pub declaration: Parameter,
    /// Whether the kernel may read the variable, which has no initial value but zero.
    pub is_left_zero: bool,
    /// Whether the kernel may also write the variable, and so perhaps before it reads it.
    pub may_be_stored: bool,
}

/// Returns whether a host program would set this variable. That rules out those of the compiler and
/// the toolkit, and a function's static ones.
fn is_users(symbol: &str) -> bool {
    // The compiler numbers its copies of a variable, after a `$` that no demangler knows.
    let name = names::short_name(symbol.split('$').next().unwrap_or(symbol));
    !["$", "__", "_ZZ", "_ZT"].iter().any(|start| symbol.starts_with(start))
        && !["cuda::", "thrust::", "cub::"].iter().any(|namespace| name.contains(namespace))
}

fn declared_type(module: &Module, symbol: &str, size: u64) -> Option<Arc<Type>> {
    let name = names::plain_name(symbol);
    let mut namesakes = module.globals().iter().filter(|it| names::last_word(&it.name) == name);
    let only = namesakes.next().filter(|_| namesakes.next().is_none())?;
    Some(only.ty.clone()).filter(|ty| ty.size == size)
}

/// Returns the variables of the PTX that `layout` places. `module` may have their types.
pub(crate) fn in_ptx(layout: &Layout, module: &Module, usages: &Usages) -> Vec<Variable> {
    let ptx = layout.module();
    let bodies = layout.reached_functions().iter().flat_map(|&index| &ptx.functions[index].body);
    let operands = bodies.flat_map(|body| &body.statements).flat_map(|it| &it.operands);
    let used = HashSet::<_>::from_iter(operands.flat_map(Operand::leaves).flat_map(Operand::name));
    let stores = layout.stores();
    let settable = ptx.variables.iter().filter(|variable| {
        matches!(variable.space, Space::Constant | Space::Global) && is_users(&variable.name)
    });
    let describe = |variable: &warpdbg_ptx::syntax::Variable| {
        let (symbol, size) = (variable.name.clone(), variable.size);
        let address = layout.variable(None, &symbol)?.1;
        let may_be_stored = variable.space == Space::Global
            && [&stores.through, &stores.escaped]
                .iter()
                .any(|it| it.contains(&PointerOrigin::Variable(address)));
        let is_only_stored = may_be_stored
            && !usages.is_read(address)
            && !stores.escaped.contains(&PointerOrigin::Variable(address));
        let usages = usages.in_memory(address);
        let declaration = Parameter {
            name: names::short_name(&symbol),
            ty: declared_type(module, &symbol, size),
            size,
            value_usages: usages.clone(),
            memory_usages: usages,
        };
        let is_left_zero =
            used.contains(&*symbol) && variable.initial.bytes.is_empty() && !is_only_stored;
        Some(Variable { symbol, declaration, is_left_zero, may_be_stored })
    };
    settable.filter_map(describe).collect()
}

/// Returns the variables of a cubin that has no PTX. Which of them the kernel uses is not known.
pub(crate) fn in_cubin(cubin: &[u8], module: &Module) -> Vec<Variable> {
    let Ok(elf) = Elf::parse(cubin) else { return Vec::new() };
    let describe = |symbol: warpdbg_dwarf::elf::Symbol| {
        let section = elf.section(symbol.section)?;
        let is_constant = elf.name(&section) == ".nv.constant3";
        let is_settable = is_constant || elf.name(&section).starts_with(".nv.global");
        if !is_settable || symbol.size == 0 || !is_users(&symbol.name) {
            return None;
        }
        let mut initial =
            elf.data(&section).iter().skip(symbol.value as usize).take(symbol.size as usize);
        let declaration = Parameter {
            name: names::short_name(&symbol.name),
            ty: declared_type(module, &symbol.name, symbol.size),
            size: symbol.size,
            value_usages: Vec::new(),
            memory_usages: Vec::new(),
        };
        let is_left_zero = initial.all(|byte| *byte == 0);
        Some(Variable {
            symbol: symbol.name,
            declaration,
            is_left_zero,
            may_be_stored: !is_constant,
        })
    };
    elf.symbols().into_iter().filter_map(describe).collect()
}

/// Returns the one variable that a user means by `name`.
pub(crate) fn find<'a>(variables: &'a [Variable], name: &str) -> Result<&'a Variable, RunError> {
    let list = |all: Vec<&Variable>| {
        let names = Vec::from_iter(all.iter().map(|variable| &*variable.declaration.name));
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    };
    let exact = variables.iter().find(|it| it.symbol == name || it.declaration.name == name);
    let matches = Vec::from_iter(variables.iter().filter(|it| names::is_named(&it.symbol, name)));
    match (exact, &matches[..]) {
        (Some(variable), _) | (None, &[variable]) => Ok(variable),
        (None, []) => {
            Err(RunError::NoSymbol { name: name.into(), known: list(variables.iter().collect()) })
        }
        (None, _) => Err(RunError::AmbiguousSymbol { name: name.into(), known: list(matches) }),
    }
}

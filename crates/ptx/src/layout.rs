//! Gives an address to each function, variable and parameter that one kernel can reach.

use crate::fusion::{Fusions, fusions};
use crate::syntax::{Body, Module, Opcode, Operand, Space, Statement, Variable};
use crate::{LayoutError, Lowerings};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The distance between the addresses of two statements, as between machine instructions.
pub const STATEMENT_BYTES: u64 = warpdbg_cuda::INSTRUCTION_BYTES as u64;
/// The generic address of shared address 0. The window of local memory follows it.
pub const SHARED_WINDOW: u64 = 0x7f00_0000_0000;
pub const LOCAL_WINDOW: u64 = SHARED_WINDOW + WINDOW_BYTES;
pub const WINDOW_BYTES: u64 = 1 << 24;

const CODE_START: u64 = 0x7e00_0000_0000;
/// The distance between buffers. A wild 32-bit index still lands nearest to its own buffer.
pub const BUFFER_SPACING: u64 = 1 << 37;
const FIRST_BUFFER: u64 = SHARED_WINDOW + BUFFER_SPACING;
/// The first shared address of a kernel. From sm_90 on, the driver reserves what lies below.
pub const SHARED_START: u64 = 0x400;
/// The register that locates the scratch space of cooperative groups, with its value.
pub const GROUP_SCRATCH: (&str, u64) = ("%reserved_smem_offset_1", 0);

/// Addresses that a GPU or another build has already chosen, and that a [`Layout`] must keep.
#[derive(Debug, Default)]
pub struct Placement {
    /// The address of each variable, by name. A global variable that is named here gets no buffer
    /// from the interpreter, unless it is a table of virtual functions.
    pub variables: std::collections::HashMap<String, u64>,
    pub dynamic_shared_start: Option<u64>,
}

/// The addresses of one kernel's code and data, as the interpreter and the debugger see them.
#[derive(Debug, Default)]
pub struct Layout {
    module: Arc<Module>,
    kernel: usize,
    /// The address of each function, by its index.
    code: Vec<u64>,
    /// The indices of the functions with code that the kernel can reach, in order.
    reached: Vec<usize>,
    /// The index of each function's definition, or of its declaration if it has none.
    functions: FxHashMap<String, usize>,
    /// The space and address of each variable, by its declaring function (if any) and its name.
    variables: FxHashMap<(Option<usize>, String), (Space, u64)>,
    /// The global and constant variables, each with its address.
    pub globals: Vec<(Variable, u64)>,
    shared: Vec<(String, u64, u64)>,
    /// The lowest shared address that the kernel may use.
    pub shared_start: u64,
    dynamic_shared_start: u64,
    /// The address of each of the kernel's parameters.
    parameters: Vec<u64>,
    pub next_buffer: u64,
    maps_shared_addresses: bool,
    /// What the cubin shows of each function's float arithmetic, by the function's index.
    lowerings: FxHashMap<usize, Lowerings>,
}

/// Returns whether a variable is a C++ table of virtual functions, which no program changes.
fn is_virtual_table(variable: &Variable) -> bool {
    ["_ZTV", "_ZTC"].iter().any(|prefix| variable.name.starts_with(prefix))
        && !variable.has("extern")
}

impl Layout {
    /// Lays out the kernel with this symbol, keeping the addresses that are `given`.
    pub fn new(module: Arc<Module>, kernel: &str, given: &Placement) -> Result<Self, LayoutError> {
        if module.address_bits != Some(64) {
            return Err(LayoutError::AddressSize);
        }
        let declared = module.functions.iter().enumerate();
        let defined = module.definitions().map(|(index, function, _)| (index, function));
        let mut functions: FxHashMap<_, _> =
            declared.chain(defined).map(|(index, f)| (f.name.clone(), index)).collect();
        for (alias, name) in &module.aliases {
            functions.extend(functions.get(name).map(|&index| (alias.clone(), index)));
        }
        let is_kernel = |&index: &usize| {
            module.functions[index].is_kernel && module.functions[index].body.is_some()
        };
        let index = functions.get(kernel).copied().filter(is_kernel);
        // A gap after each function, so that an end is never a start.
        let sizes = module.functions.iter().map(|function| {
            function.body.as_ref().map_or(0, |body| body.statements.len() as u64) + 1
        });
        let code = sizes.scan(CODE_START, |next, size| {
            Some(std::mem::replace(next, *next + size * STATEMENT_BYTES))
        });
        let mut layout = Self {
            kernel: index.ok_or_else(|| LayoutError::NoKernel(kernel.to_owned()))?,
            code: code.collect(),
            functions,
            shared_start: SHARED_START,
            dynamic_shared_start: SHARED_START,
            next_buffer: FIRST_BUFFER + BUFFER_SPACING,
            module: module.clone(),
            ..Self::default()
        };
        layout.place_variables(&module, given);
        let maps = |it: &Statement| matches!(it.opcode(), Opcode::Mapa | Opcode::Getctarank);
        let is_mapping = layout.reached_bodies().any(|(_, body)| body.statements.iter().any(maps));
        layout.maps_shared_addresses = is_mapping;
        Ok(layout)
    }

    /// Makes a function fuse its products and sums as its cubin does.
    pub fn set_lowerings(&mut self, function: usize, lowerings: Lowerings) {
        self.lowerings.insert(function, lowerings);
    }

    /// Returns the sums of a function that take an unrounded product.
    pub fn fusions(&self, function: usize, body: &Body) -> Fusions {
        fusions(body, self.module.is_debug_build(), self.lowerings.get(&function))
    }

    fn place_variables(&mut self, module: &Module, given: &Placement) {
        let mut next = FIRST_BUFFER;
        for parameter in &module.functions[self.kernel].parameters {
            let address = next.next_multiple_of(parameter.alignment.max(1));
            self.parameters.push(address);
            let key = (Some(self.kernel), parameter.name.clone());
            self.variables.insert(key, (Space::Parameter, address));
            next = address + parameter.size;
        }
        let reached = self.reachable_names(module);
        if reached.contains(GROUP_SCRATCH.0) {
            self.shared_start = GROUP_SCRATCH.1;
        }
        let functions = module.definitions().filter(|(_, it, _)| reached.contains(&*it.name));
        self.reached = functions.map(|(index, ..)| index).collect();
        let bodies =
            self.reached.iter().filter_map(|&at| Some((at, module.functions[at].body.as_ref()?)));
        let locals =
            bodies.flat_map(|(at, body)| body.variables.iter().map(move |v| (Some(at), v)));
        let mut all: Vec<_> = module.variables.iter().map(|v| (None, v)).chain(locals).collect();
        // Dynamic shared memory comes after all the rest, and the most strictly aligned decides.
        all.sort_by_key(|(_, v)| {
            let is_free = !given.variables.contains_key(&v.name);
            // The assembler puts these behind the ones that the code names.
            let is_unused = v.space == Space::Shared && !reached.contains(&*v.name);
            ((v.size == 0).then_some(std::cmp::Reverse(v.alignment)), is_free, is_unused)
        });
        for (owner, variable) in all {
            let placed = given.variables.get(&variable.name).copied();
            let address = match variable.space {
                Space::Shared if owner.is_some() || reached.contains(&*variable.name) => {
                    let floor = given.dynamic_shared_start.filter(|_| variable.size == 0);
                    let free = self.dynamic_shared_start.max(floor.unwrap_or(0));
                    let start = placed.unwrap_or(free.next_multiple_of(variable.alignment.max(1)));
                    self.dynamic_shared_start = free.max(start + variable.size);
                    self.shared.push((variable.name.clone(), start, variable.size));
                    start
                }
                Space::Global | Space::Constant if let Some(address) = placed => {
                    // The GPU's table holds addresses of machine code, so ours takes its place.
                    if is_virtual_table(variable) {
                        self.globals.push((variable.clone(), address));
                    }
                    address
                }
                Space::Global | Space::Constant if !variable.has("extern") => {
                    let address = self.next_buffer;
                    self.next_buffer = address.saturating_add(BUFFER_SPACING);
                    self.globals.push((variable.clone(), address));
                    address
                }
                _ => continue,
            };
            self.variables.insert((owner, variable.name.clone()), (variable.space, address));
        }
    }

    /// Returns each function and variable that the kernel mentions, directly or indirectly.
    fn reachable_names<'m>(&self, module: &'m Module) -> FxHashSet<&'m str> {
        let variables: FxHashMap<_, _> = module.variables.iter().map(|v| (&*v.name, v)).collect();
        let (mut pending, mut seen) =
            (vec![&*module.functions[self.kernel].name], FxHashSet::default());
        while let Some(name) = pending.pop() {
            if !seen.insert(name) {
                continue;
            }
            if let Some(function) = self.function(name).map(|index| &module.functions[index]) {
                let statements = function.body.iter().flat_map(|body| &body.statements);
                let leaves = statements.clone().flat_map(|s| &s.operands).flat_map(Operand::leaves);
                pending.extend(leaves.filter_map(Operand::name).chain([&*function.name]));
                // An object that an earlier launch has made can lead to any of the tables.
                if statements.filter_map(Statement::call).any(|(callee, _)| callee.is_none()) {
                    let tables = module.variables.iter().filter(|table| is_virtual_table(table));
                    pending.extend(tables.map(|table| &*table.name));
                }
            }
            let initial = variables.get(name).map(|variable| &variable.initial.relocations);
            pending.extend(initial.into_iter().flatten().map(|place| &*place.symbol));
        }
        seen
    }

    pub fn module(&self) -> &Arc<Module> {
        &self.module
    }

    /// Returns the kernel's index among the module's functions.
    pub fn kernel(&self) -> usize {
        self.kernel
    }

    /// Returns the indices of the kernel and of the functions with code that it can reach.
    pub fn reached_functions(&self) -> &[usize] {
        &self.reached
    }

    /// Returns the index and code of the kernel, and of each function that it can reach.
    pub fn reached_bodies(&self) -> impl Iterator<Item = (usize, &Body)> {
        self.reached.iter().filter_map(|&index| Some((index, self.body(index)?)))
    }

    /// Returns whether the kernel can tell one block's shared addresses from another's.
    pub fn maps_shared_addresses(&self) -> bool {
        self.maps_shared_addresses
    }

    /// Returns the code of a function, or `None` if it is only declared.
    #[inline]
    pub fn body(&self, function: usize) -> Option<&Body> {
        self.module.functions[function].body.as_deref()
    }

    pub fn statement_address(&self, function: usize, statement: usize) -> u64 {
        self.code[function] + statement as u64 * STATEMENT_BYTES
    }

    pub fn function(&self, name: &str) -> Option<usize> {
        self.functions.get(name).copied()
    }

    pub fn function_address(&self, function: usize) -> u64 {
        self.code[function]
    }

    /// Returns the index of the function that starts at an address.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        self.code.binary_search(&address).ok()
    }

    /// Returns the space and address of a variable of function `owner`, or else of the module.
    /// Stack variables have no fixed address.
    pub fn variable(&self, owner: Option<usize>, name: &str) -> Option<(Space, u64)> {
        self.variables.get(&(owner, name.to_owned())).copied()
    }

    /// Returns the name and address of every variable that has an address.
    pub fn variables(&self) -> impl Iterator<Item = (&str, u64)> {
        self.variables.iter().map(|((_, name), (_, address))| (name.as_str(), *address))
    }

    /// Returns the size of a variable in bytes, which is 0 for dynamic shared memory.
    pub fn variable_size(&self, name: &str) -> Option<u64> {
        let bodies = self.module.definitions().flat_map(|(.., body)| &body.variables);
        let mut all = self.module.variables.iter().chain(bodies);
        all.find(|variable| variable.name == name).map(|variable| variable.size)
    }

    /// Returns the address of a function or of a variable of the module.
    pub fn address(&self, name: &str) -> Option<u64> {
        let code = || self.function(name).map(|index| self.code[index]);
        self.variable(None, name).map(|(_, address)| address).or_else(code)
    }

    /// Returns the address of each kernel argument. They lie in read-only global memory.
    pub fn parameters(&self) -> &[u64] {
        &self.parameters
    }

    /// Returns whether this is the twin of a Triton kernel, which keeps its variables.
    pub fn is_triton_twin(&self) -> bool {
        self.twin_variables().is_some()
    }

    /// For the twin of a Triton kernel, returns the table of its variables in JSON.
    pub fn twin_variables(&self) -> Option<&[u8]> {
        let table = self.module.variables.iter().find(|it| it.name == "warpdbg_variables")?;
        Some(&table.initial.bytes)
    }

    /// Returns each shared variable's name, address and size. The size is 0 if it is dynamic.
    pub fn shared_variables(&self) -> &[(String, u64, u64)] {
        &self.shared
    }

    /// Returns the indices of the function and of the statement at a code address.
    pub fn statement_at(&self, address: u64) -> Option<(usize, usize)> {
        let function = self.code.partition_point(|start| *start <= address).checked_sub(1)?;
        Some((function, ((address - self.code[function]) / STATEMENT_BYTES) as usize))
    }

    /// Returns whether an address lies among the kernel's arguments.
    pub fn is_argument(&self, address: u64) -> bool {
        let mut all = self.parameters.iter().zip(&self.module.functions[self.kernel].parameters);
        all.any(|(start, parameter)| (*start..start + parameter.size).contains(&address))
    }

    pub fn dynamic_shared_start(&self) -> u64 {
        self.dynamic_shared_start
    }
}

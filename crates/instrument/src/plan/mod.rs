//! What a kernel does with memory, and through which pointers.

pub(crate) mod accesses;
mod floats;
pub(crate) mod origins;

use crate::Refusal;
use crate::children::{Children, RUNTIME_CALLS, gets_buffer, is_wrapper, named_kernels};
use accesses::{Access, accesses, is_strong, is_unfollowed, read_registers};
use origins::{Origin, Origins, Solver, imports_values, pointer_operands};
use std::collections::BTreeSet;
use std::sync::Arc;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{
    Body, Format, Opcode, Operand, Space, Statement, Synchronisation, Variable,
};

/// The functions that the driver gives to every module.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// What eight bytes among a launch's arguments hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArgumentWord {
    Number,
    /// A pointer into a known buffer.
    Pointer,
    /// Anything. The kernel looks it up as it does a pointer that it loads.
    Unknown,
}

/// A pointer to global memory whose buffer is known before the launch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Root {
    /// The word at this offset among the arguments.
    Argument(u32),
    /// The address of a variable of the original module.
    Variable(String),
}

/// A variable of the checked module's own, such as a shared array or part of a stack frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    pub space: Space,
    pub symbol: String,
    /// The distance from `symbol`.
    pub offset: u64,
    /// `None` for dynamic shared memory.
    pub size: Option<u64>,
}

/// What a kernel may do through a pointer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RootUse {
    /// The address of each statement that reads through it, and of each that writes.
    pub reads: Vec<u64>,
    pub writes: Vec<u64>,
}

/// What a kernel may do, on any path.
#[derive(Debug, Clone, Default)]
pub struct Behaviour {
    pub roots: Vec<RootUse>,
    /// The accesses through pointers that are looked up in the table.
    pub through_table: RootUse,
    /// A statement that uses global memory in a way that no check follows, such as a bulk copy.
    pub unfollowed: Option<u64>,
    pub may_store_pointers: bool,
    pub uses_heap: bool,
    pub prints: bool,
    /// Whether it prints, asserts, launches kernels or writes to a surface.
    pub has_other_effects: bool,
    /// Whether it has atomics or volatile accesses whose results are used.
    pub reads_signals: bool,
    /// Whether it has shared memory or synchronises, so that its blocks are sorted into kinds.
    pub has_kinds: bool,
    /// Whether it has variables in memory, whose unassigned values only the interpreter sees.
    pub has_stack: bool,
}

/// What is known of one function.
pub(crate) struct FunctionPlan {
    pub index: usize,
    pub origins: Origins,
    /// Each statement's accesses, with the origins of their addresses.
    pub accesses: Vec<Vec<(Access, Origin)>>,
    /// For each register, whether it needs a companion with its entry in the table.
    pub has_companion: Vec<bool>,
    pub computed_floats: Vec<Option<Format>>,
}

/// The analysis of a kernel, for launches whose arguments have pointers in the same places.
pub struct Plan {
    pub layout: Arc<Layout>,
    pub roots: Vec<Root>,
    pub behaviour: Behaviour,
    /// The offsets of the [unknown](ArgumentWord::Unknown) arguments that addresses come from.
    pub unknown_words: BTreeSet<u32>,
    /// The symbols of the constant variables, of which a checked module has copies.
    pub constants: Vec<String>,
    pub children: Children,
    pub(crate) functions: Vec<FunctionPlan>,
    /// The indices of the module's variables that the code names, and of the system calls.
    pub(crate) variables: BTreeSet<usize>,
    pub(crate) system_calls: BTreeSet<usize>,
}

/// Returns whether a variable is one of the compiler's constants, of which each module may have a copy.
pub fn is_private(variable: &Variable) -> bool {
    let is_generated = [
        "$",
        "__unnamed",
        "__cudart",
        "__const",
        "__PRETTY",
        "__func__",
        "__FUNCTION",
        "assert",
        "printfFormat",
        "printfPrefix",
        "_$_",
    ];
    is_generated.iter().any(|start| variable.name.starts_with(start))
        && !variable.initial.bytes.is_empty()
}

/// Returns whether a kernel can wait for something outside itself, by reading a signal in a loop.
pub fn polls(layout: &Layout) -> bool {
    layout.reached_bodies().any(|(function, body)| {
        let is_read = read_registers(body);
        let is_kernel = layout.module().functions[function].is_kernel;
        let is_poll = |(index, statement): (usize, &Statement)| {
            reads_signal(statement, &is_read)
                && (!is_kernel || body.reachable_from(index, |_| true).any(|next| next == index))
        };
        body.statements.iter().enumerate().any(is_poll)
    })
}

fn reads_signal(statement: &Statement, is_read: &[bool]) -> bool {
    (is_strong(statement) || statement.has("cv"))
        && matches!(statement.opcode(), Opcode::Ld | Opcode::Atom)
        && statement.space() != Space::Shared
        && statement.defines.iter().any(|register| is_read[register.0])
}

/// Returns whether an access must be looked up in the table.
pub(crate) fn needs_table(access: &Access, origin: Origin) -> bool {
    matches!(access.space, Space::Global | Space::Generic)
        && matches!(
            origin,
            Origin::Undefined
                | Origin::Constant
                | Origin::Integer
                | Origin::Dynamic
                | Origin::Mixed
        )
}

impl Plan {
    /// Analyses a kernel. `arguments` says what the word at an offset among its arguments is.
    pub fn new(
        layout: Arc<Layout>,
        arguments: &dyn Fn(u32) -> ArgumentWord,
    ) -> Result<Self, Refusal> {
        let (roots, behaviour, unknown_words, constants, functions, variables, system_calls) =
            Default::default();
        let mut plan = Self {
            layout: layout.clone(),
            roots,
            behaviour,
            unknown_words,
            constants,
            children: Children::default(),
            functions,
            variables,
            system_calls,
        };
        let mut pending = vec![layout.kernel()];
        while let Some(index) = pending.pop() {
            if plan.functions.iter().any(|known| known.index == index) {
                continue;
            }
            let name = &layout.module().functions[index].name;
            match layout.body(index) {
                _ if RUNTIME_CALLS.contains(&&**name) && plan.children.per_thread > 0 => {
                    plan.behaviour.has_other_effects = true;
                }
                Some(body) => {
                    if !is_wrapper(name) {
                        plan.take_children(index, body)?;
                    }
                    pending.extend(plan.take_names(body)?);
                    plan.analyse(index, body, arguments);
                }
                None if SYSTEM_CALLS.contains(&&**name) => {
                    plan.behaviour.uses_heap |= name == "malloc" || name == "free";
                    plan.behaviour.prints |= name == "vprintf";
                    plan.behaviour.has_other_effects = true;
                    plan.system_calls.insert(index);
                }
                None => return Err(Refusal::UndefinedFunction(name.clone())),
            }
        }
        plan.behaviour.roots.resize_with(plan.roots.len(), RootUse::default);
        Ok(plan)
    }

    /// Notes the kernels that a function launches. They will start only once the kernel has ended,
    /// so nothing may wait for them.
    fn take_children(&mut self, function: usize, body: &Body) -> Result<(), Refusal> {
        let layout = &self.layout;
        if body.statements.iter().any(gets_buffer) || named_kernels(layout, body).next().is_some() {
            let can_record = function == layout.kernel() && !polls(layout);
            let children = Children::of(layout, body).filter(|_| can_record);
            self.children = children.ok_or(Refusal::ChildLaunch)?;
        }
        Ok(())
    }

    /// Notes the variables that a function names, and returns its callees.
    fn take_names(&mut self, body: &Body) -> Result<Vec<usize>, Refusal> {
        let (module, mut callees) = (self.layout.module(), Vec::new());
        let is_shared =
            |it: &&Variable| matches!(it.space, Space::Global | Space::Constant | Space::Generic);
        if let Some(variable) = body.variables.iter().find(is_shared) {
            return Err(Refusal::Variable(variable.name.clone()));
        }
        for statement in &body.statements {
            if let Some((callee, _)) = statement.call() {
                let index = callee.and_then(|name| self.layout.function(name));
                let is_direct = |index: &usize| Some(&*module.functions[*index].name) == callee;
                callees.push(index.filter(is_direct).ok_or(Refusal::FunctionPointers)?);
                continue;
            }
            for operand in statement.operands.iter().flat_map(Operand::leaves) {
                let Operand::Name(name) = operand else { continue };
                if self.layout.function(name).is_some_and(|at| !module.functions[at].is_kernel) {
                    return Err(Refusal::FunctionPointers);
                }
                let named = module.variables.iter().enumerate().filter(|(_, it)| it.name == *name);
                let Some((index, variable)) = named.max_by_key(|(_, it)| !it.has("extern")) else {
                    continue;
                };
                let is_copied = variable.space == Space::Constant || is_private(variable);
                if variable.ty.is_none() || (is_copied && variable.has("extern")) {
                    return Err(Refusal::Variable(name.clone()));
                }
                if self.variables.insert(index) && is_copied && !is_private(variable) {
                    self.constants.push(name.clone());
                }
            }
        }
        Ok(callees)
    }

    fn analyse(&mut self, index: usize, body: &Body, arguments: &dyn Fn(u32) -> ArgumentWord) {
        let layout = self.layout.clone();
        let solver = &mut Solver {
            layout: &layout,
            function: index,
            body,
            roots: &mut self.roots,
            arguments,
        };
        let (mut origins, is_read) = (solver.solve(), read_registers(body));
        let describe = |statement| {
            let locate = |access: Access| {
                let origin = solver.operand(&mut origins, &access.base);
                (access, origin)
            };
            Vec::from_iter(accesses(body, statement, &is_read).into_iter().map(locate))
        };
        let accesses = Vec::from_iter(body.statements.iter().map(describe));
        let looked_up =
            accesses.iter().flatten().filter(|(access, origin)| needs_table(access, *origin));
        let mut pending =
            Vec::from_iter(looked_up.filter_map(|(access, _)| access.base.register()));
        let (mut has_companion, mut is_visited) =
            (vec![false; body.registers.len()], vec![false; body.registers.len()]);
        while let Some(register) = pending.pop() {
            if std::mem::replace(&mut is_visited[register.0], true) {
                continue;
            }
            has_companion[register.0] = origins.of_register(register) == Origin::Dynamic;
            for statement in body.definitions(register).iter().map(|at| &body.statements[*at]) {
                let element = statement.defines.iter().position(|it| *it == register).unwrap_or(0);
                if imports_values(statement) && has_companion[register.0] {
                    self.unknown_words.extend(solver.argument_offset(
                        &mut origins,
                        statement,
                        element,
                    ));
                }
                pending.extend(pointer_operands(statement).iter().filter_map(Operand::register));
            }
        }
        // Variables that are only passed on are roots too.
        for operand in body.statements.iter().flat_map(Statement::sources) {
            solver.operand(&mut origins, operand);
        }
        let computed_floats = floats::computed_floats(body);
        let function = FunctionPlan { index, origins, accesses, has_companion, computed_floats };
        self.note_behaviour(&function, body, &is_read);
        self.functions.push(function);
    }

    fn note_behaviour(&mut self, function: &FunctionPlan, body: &Body, is_read: &[bool]) {
        let behaviour = &mut self.behaviour;
        behaviour.roots.resize_with(self.roots.len(), RootUse::default);
        behaviour.has_stack |= body.depot().is_some() || self.layout.module().is_debug_build();
        behaviour.has_kinds |= !self.layout.shared_variables().is_empty();
        for (index, statement) in body.statements.iter().enumerate() {
            let (address, sync) =
                (self.layout.statement_address(function.index, index), statement.effects().sync);
            behaviour.unfollowed =
                behaviour.unfollowed.or(is_unfollowed(statement).then_some(address));
            behaviour.has_other_effects |= statement.opcode() == Opcode::Sust;
            behaviour.reads_signals |= reads_signal(statement, is_read);
            behaviour.has_kinds |= !matches!(sync, Synchronisation::None | Synchronisation::Fence);
            for (access, origin) in &function.accesses[index] {
                let used = match origin {
                    Origin::Root(root)
                        if matches!(access.space, Space::Global | Space::Generic) =>
                    {
                        &mut behaviour.roots[*root]
                    }
                    _ if needs_table(access, *origin) => &mut behaviour.through_table,
                    _ => continue,
                };
                used.reads.extend(access.needs_value.then_some(address));
                used.writes.extend(access.usage.is_write.then_some(address));
                let is_word = statement.element_size() == Some(8) && !statement.has("f64");
                behaviour.may_store_pointers |= access.usage.is_write && is_word;
            }
        }
    }
}

impl Behaviour {
    /// Returns whether the kernel has any code that stores to global memory, or prints.
    pub fn has_output(&self) -> bool {
        let stores =
            self.roots.iter().chain([&self.through_table]).any(|used| !used.writes.is_empty());
        stores || self.unfollowed.is_some() || self.has_other_effects
    }
}

impl RootUse {
    pub fn is_used(&self) -> bool {
        !self.reads.is_empty() || !self.writes.is_empty()
    }
}

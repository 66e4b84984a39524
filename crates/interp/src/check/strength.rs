//! Works out how a statement accesses memory: how strongly, in which scope, and for what purpose.

use super::Scope;
use super::callers::Caller;
use super::idioms::{is_polled, is_written_back};
use super::plan::TagRule;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{
    Body, Family, Opcode, Operand, RegisterId, Space, Statement, Synchronisation,
};

/// How many definitions an address is followed through, to learn which space it came from.
const ADDRESS_REACH: usize = 6;

/// How far an access is protected against races. All but `Plain` are strong in PTX's terms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Strength {
    #[default]
    Plain,
    /// A volatile load that waits for nothing.
    VolatileRead,
    VolatileStore,
    /// A relaxed, acquiring or releasing load or store, or a volatile load in a loop that waits.
    Atomic,
    /// An atomic whose every run counts, such as a sum.
    Update,
    /// An atomic that programs often test for first, such as a maximum.
    Idempotent,
    Swap,
}

/// How a statement accesses memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct AccessMode {
    pub strength: Strength,
    pub scope: Scope,
    /// Whether the value that the statement reads may decide a branch, an address or an atomic.
    /// Otherwise it is only data. For an atomic, whether its result is used at all.
    pub decides: bool,
    /// Whether the access goes past the multiprocessor's cache, so that it sees no stale copy.
    pub is_uncached: bool,
    /// The size of one element, if the access is to a vector.
    pub element_bytes: Option<u8>,
}

impl AccessMode {
    /// Packs into six bits what later accesses need to know of the mode.
    pub fn to_bits(self) -> u8 {
        self.strength as u8 | (self.scope as u8) << 3 | u8::from(self.decides) << 5
    }

    pub fn from_bits(bits: u8) -> Self {
        use Strength::{Atomic, Idempotent, Plain, Swap, Update, VolatileRead, VolatileStore};
        let strengths =
            [Plain, VolatileRead, VolatileStore, Atomic, Update, Idempotent, Swap, Plain];
        let scopes = [Scope::Block, Scope::Cluster, Scope::Device, Scope::Device];

        let (strength, scope) =
            (strengths[usize::from(bits & 7)], scopes[usize::from(bits >> 3 & 3)]);
        Self { strength, scope, decides: bits >> 5 == 1, ..Self::default() }
    }
}

/// What the value of each register of a function may be used for, on any path.
pub(super) struct RegisterUses {
    pub is_read: Vec<bool>,
    /// Whether it matters what plain loads decide. If not, all have one mode, which is faster.
    follows_plain_loads: bool,
    decides: Vec<bool>,
}

fn registers(operands: &[Operand]) -> impl Iterator<Item = RegisterId> {
    operands.iter().flat_map(Operand::leaves).filter_map(|leaf| match leaf {
        Operand::Register(register) | Operand::Not(register) => Some(*register),
        _ => None,
    })
}

/// Returns whether a store puts its value where the thread or its block will use it again: on the
/// stack, in a parameter, or in shared memory. In a device function, any pointer may lead there.
fn keeps_value(body: &Body, store: &Statement, is_kernel: bool) -> bool {
    let base = |statement: &Statement| registers(statement.sources()).next();
    let definition = |register: &RegisterId| Some(body.only_definition(*register)?.1);
    let chain = std::iter::successors(base(store), |register| base(definition(register)?));
    let is_near = |register: RegisterId| {
        body.registers[register.0].name.starts_with("%SP")
            || definition(&register)
                .is_some_and(|it| it.opcode() == Opcode::Cvta && it.space() == Space::Shared)
    };
    match store.space() {
        Space::Generic => !is_kernel || chain.take(ADDRESS_REACH).any(is_near),
        space => space != Space::Global,
    }
}

/// Returns for each register whether anything computed from it is among the operands that `sinks`
/// gives for some statement.
fn reaches<'a>(body: &'a Body, sinks: impl Fn(&'a Statement) -> &'a [Operand]) -> Vec<bool> {
    let mut pending = Vec::from_iter(body.statements.iter().flat_map(|it| registers(sinks(it))));
    let mut found = vec![false; body.registers.len()];
    while let Some(register) = pending.pop() {
        if !std::mem::replace(&mut found[register.0], true) {
            let definitions = body.definitions(register).iter().map(|at| &body.statements[*at]);
            pending.extend(definitions.flat_map(|definition| registers(definition.sources())));
        }
    }
    found
}

impl RegisterUses {
    /// Follows the values of a function through its registers. A value that goes into a call or
    /// onto the stack cannot be followed, and is taken to be used for everything.
    pub fn of(body: &Body, is_kernel: bool, follows_plain_loads: bool) -> Self {
        let mut is_read = vec![false; body.registers.len()];
        body.statements
            .iter()
            .flat_map(|it| registers(it.sources()))
            .for_each(|it| is_read[it.0] = true);
        let is_kept =
            |it: &Statement| it.opcode() == Opcode::St && keeps_value(body, it, is_kernel);
        let decides = reaches(body, |statement| {
            let sources = statement.sources();
            let tests_again = ["cas", "min", "max", "and", "or"].iter().any(|it| statement.has(it));
            match statement.opcode() {
                Opcode::Setp | Opcode::Set | Opcode::Slct | Opcode::Brx | Opcode::Call => sources,
                Opcode::Atom | Opcode::Red if tests_again => sources,
                _ if is_kept(statement) => sources,
                _ => &sources[..sources.iter().take_while(|source| source.is_address()).count()],
            }
        });
        Self { is_read, follows_plain_loads, decides }
    }
}

/// Returns how the statement at `index` accesses memory, or which scope it has if it is a fence.
pub(super) fn access_mode(
    body: &Body,
    index: usize,
    rule: TagRule,
    uses: &RegisterUses,
    caller: &Caller,
) -> AccessMode {
    let statement = &body.statements[index];
    let has = |names: &[&str]| names.iter().any(|name| statement.has(name));
    let result_is = |table: &[bool]| statement.defines.iter().any(|result| table[result.0]);
    let is_used = matches!(rule, TagRule::Atomic(_))
        && statement.defines.iter().any(|result| caller.is_used(body, *result));
    let stores_constant =
        || statement.sources().last().is_some_and(|it| caller.is_constant(body, it));
    let strength = match statement.opcode() {
        Opcode::Atom | Opcode::Red if has(&["cas"]) => Strength::Swap,
        Opcode::Atom | Opcode::Red if is_update(statement) => Strength::Update,
        // An exchange overwrites what others left, unless all store one constant or test the result.
        Opcode::Atom if has(&["exch"]) && !is_used && !stores_constant() => Strength::Update,
        Opcode::Atom | Opcode::Red => Strength::Idempotent,
        Opcode::Ld if has(&["volatile"]) && is_written_back(body, index) => Strength::Plain,
        Opcode::Ld if has(&["volatile"]) && !is_polled(body, index) => Strength::VolatileRead,
        Opcode::St if has(&["volatile"]) => Strength::VolatileStore,
        Opcode::Ld | Opcode::St if has(&["volatile", "relaxed", "acquire", "release"]) => {
            Strength::Atomic
        }
        _ => Strength::Plain,
    };
    let names = |name| statement.mnemonic.modifiers().any(|modifier| modifier == name);
    let scope = match rule {
        // An mbarrier orders the blocks that can reach it. Libraries leave its scope at `.cta`
        // for arrivals from other blocks of a cluster, and the hardware honours that.
        TagRule::Signal | TagRule::Transfer => Scope::Cluster,
        _ if names("cta") => Scope::Block,
        _ if names("cluster") => Scope::Cluster,
        _ => Scope::Device,
    };
    let is_load = matches!(rule, TagRule::Load(_));
    AccessMode {
        strength,
        scope,
        decides: match (strength, is_load) {
            (Strength::Plain, _) if !(is_load && uses.follows_plain_loads) => false,
            (_, true) => result_is(&uses.decides),
            (_, false) => is_used,
        },
        element_bytes: ["v2", "v4", "v8"].iter().any(|name| statement.has(name)).then(|| {
            statement.mnemonic.types().next_back().map_or(1, |ty| ty.bytes().max(1) as u8)
        }),
        is_uncached: strength != Strength::Plain || has(&["volatile", "cg", "cv", "wt"]),
    }
}

/// Returns whether a statement releases, and whether it acquires.
pub(super) fn ordering(statement: &Statement, rule: TagRule) -> (bool, bool) {
    let has = |name| statement.has(name);
    match rule {
        // These order only the asynchronous proxy, or the making of an mbarrier.
        TagRule::Fence if has("proxy") || has("mbarrier_init") => (false, false),
        TagRule::Fence => (!has("acquire"), !has("release")),
        TagRule::Signal | TagRule::Transfer => (!has("relaxed"), !has("relaxed")),
        _ => (has("release") || has("acq_rel"), has("acquire") || has("acq_rel")),
    }
}

/// Returns whether a kernel has an atomic that can repeat a test that a plain read has made.
pub(super) fn has_retesting_atomic(layout: &Layout) -> bool {
    let mut statements = layout.reached_bodies().flat_map(|(_, body)| &body.statements);
    statements.any(|it| it.opcode().family() == Family::Atomic && !is_update(it))
}

/// Returns whether every run of an atomic counts, whatever it finds.
fn is_update(atomic: &Statement) -> bool {
    ["add", "inc", "dec", "xor"].iter().any(|name| atomic.has(name))
}

/// Returns whether a kernel can order some threads' accesses without their whole warp or block.
pub(super) fn orders_threads_apart(layout: &Layout) -> bool {
    layout.reached_bodies().flat_map(|(_, body)| &body.statements).any(|statement| {
        match (statement.effects().sync, statement.sources(), super::plan::rule(statement)) {
            (_, _, TagRule::Control) if statement.has("cluster") => true,
            (Synchronisation::Lanes, [mask], TagRule::Control) => *mask != Operand::Integer(-1),
            (Synchronisation::Block, operands, _) => {
                operands.len() > 1 + usize::from(statement.has("red"))
            }
            _ if matches!(statement.opcode().family(), Family::AsyncCopy | Family::Matrix) => false,
            (.., rule) => ordering(statement, rule).0,
        }
    })
}

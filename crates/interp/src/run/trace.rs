//! Follows a value backwards, one statement at a time, by running the past again.

use super::executed::{Executed, Target, Wanted, locate};
use super::history::{History, Visit};
use super::{
    Arrival, Breakpoint, Interrupted, State, StatementFilter, ThreadIndex, Time, Timeline,
};
use crate::decode::shuffle_source;
use crate::machine::little_endian;
use crate::{BadAccess, Indirection};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use warpdbg_cuda::{MAX_TENSOR_RANK, TensorMap};
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Mnemonic, Opcode, Operand, RegisterId, Space, Statement, Type};

const HISTORIES_PER_THREAD: usize = 3;

/// The value of an operand, as one thread read it at one time.
#[derive(Debug, Clone)]
pub struct OperandValue {
    pub thread: ThreadIndex,
    /// The time just before the statement that read the operand, which is at `address`.
    pub time: Time,
    pub address: u64,
    pub operand: Operand,
    /// The part of the operand that is meant. The bits above the type's width are arbitrary.
    pub bits: u64,
    pub ty: Type,
    /// The address of each call that the statement is inside, innermost first.
    pub callers: Box<[u64]>,
    /// How many of the operand's bytes lie below the part that is meant.
    pub(super) skipped: u64,
    /// Set if the statement has read the value from this shared address, through the operand.
    pub(super) in_shared: Option<u64>,
    /// Set if the statement is a copy from global memory, which has read the value in this way.
    pub(super) copied: Option<Box<Definition>>,
}

/// One element of the tensor that a tensor map describes.
#[derive(Debug, Clone)]
pub struct TensorElement {
    pub map: TensorMap,
    /// The generic address of the map itself.
    pub map_address: u64,
    pub coordinates: [i64; MAX_TENSOR_RANK],
    /// Whether the element lies outside the tensor, so that the copy has filled it in.
    pub is_filled: bool,
}

/// How an [`OperandValue`] was produced.
#[derive(Debug, Clone)]
pub enum Definition {
    /// The operand is a constant, a special register or a variable's address.
    Constant,
    /// The value is at this address among the kernel's arguments.
    Argument(u64),
    /// The value was copied, from this thread or another.
    Moved(OperandValue),
    Loaded {
        /// The load's pointer, before the statement's own offset is added.
        pointer: OperandValue,
        space: Space,
        address: u64,
        size: u64,
        /// The value that this block had stored at the address, if any.
        stored: Option<OperandValue>,
        /// The pointer of the atomic that read the value, or of this block's atomic that left it.
        atomic: Option<Box<OperandValue>>,
        /// The element that a copy through a tensor map has read. `pointer` is then the copy's target.
        tensor: Option<Box<TensorElement>>,
    },
    /// The value was computed. Of a matrix product's terms, only the main one is among the operands.
    Computed { mnemonic: Mnemonic, operands: Vec<OperandValue> },
    /// The statement that produced the value was not found.
    NotFound,
}

/// Finds where values came from, by repeating parts of a [`Timeline`]'s past.
pub struct Tracer<'a> {
    timeline: &'a Timeline,
    interrupted: Interrupted<'a>,
    /// Each thread's histories, with the one that was used last first.
    histories: RefCell<FxHashMap<ThreadIndex, Vec<Rc<History>>>>,
    /// For a thread's register at a depth of calls, times after one of its writes and up to the next.
    unchanged: RefCell<FxHashMap<(ThreadIndex, usize, RegisterId), RangeInclusive<Time>>>,
}

impl<'a> Tracer<'a> {
    pub fn new(timeline: &'a Timeline, interrupted: Interrupted<'a>) -> Self {
        Self { timeline, interrupted, histories: RefCell::default(), unchanged: RefCell::default() }
    }

    fn layout(&self) -> &'a Layout {
        self.timeline.state().launch().layout()
    }

    /// Returns a history with what a thread ran before a time.
    pub(super) fn history(&self, thread: ThreadIndex, time: Time) -> Rc<History> {
        let mut all = self.histories.borrow_mut();
        let recent = all.entry(thread).or_default();
        let record = |end| Rc::new(History::record(self.timeline, thread, end, self.interrupted));
        if recent.is_empty() {
            recent.push(record(Time::MAX));
        }
        let known = recent.iter().position(|history| history.serves(time));
        let history = known.map_or_else(|| record(time), |index| recent.remove(index));
        recent.insert(0, history.clone());
        recent.truncate(HISTORIES_PER_THREAD);
        history
    }

    /// Returns a history of a thread, with the time up to which it can have taken part in a collective
    /// statement that another lane has run. It may have come to the statement later.
    pub(super) fn partner(&self, thread: ThreadIndex, made: &OperandValue) -> (Rc<History>, Time) {
        let done = self.history(made.thread, made.time + 1).after(made.time);
        (self.history(thread, done), done)
    }

    fn step<'v>(&'v self, thread: ThreadIndex, visit: &'v Visit) -> Option<Executed<'v>> {
        let statement = self.layout().body(visit.function)?.statements.get(visit.statement)?;
        Some(Executed {
            thread,
            visit,
            statement,
            geometry: &self.timeline.state().launch.geometry,
        })
    }

    /// Returns the statements that a thread ran before a time, the latest first.
    pub(super) fn before<'v>(
        &'v self,
        history: &'v History,
        thread: ThreadIndex,
        time: Time,
    ) -> impl Iterator<Item = Executed<'v>> {
        history.before(time).filter_map(move |visit| self.step(thread, visit))
    }

    /// Returns the current value of a register in the call at this depth, unless it is unset.
    pub fn register(
        &self,
        thread: ThreadIndex,
        depth: usize,
        register: RegisterId,
        ty: Type,
    ) -> Option<OperandValue> {
        let state = self.timeline.state();
        let view = state.thread(thread)?;
        let call = view.calls().nth(depth)?;
        let callers = view.calls().skip(depth + 1).map(|call| call.address()).collect();
        let bits = call.register(register).filter(|bits| bits.unset & ty.mask() == 0)?.value;
        let (time, address, operand) = (state.time(), call.address(), Operand::Register(register));
        Some(OperandValue {
            thread,
            time,
            address,
            operand,
            bits,
            ty,
            skipped: 0,
            in_shared: None,
            copied: None,
            callers,
        })
    }

    /// Returns the last store to bytes that a thread sees now, if its block made one. A copy counts
    /// from its issue.
    pub fn last_store(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        ty: Type,
    ) -> Option<OperandValue> {
        let state = self.timeline.state();
        let size = ty.bytes() as usize;
        let present = || state.read(thread, space, address, size).map(|bytes| bytes.value);
        let bits =
            little_endian(&state.in_flight_to(thread, space, address, size).or_else(present)?);
        let (space, address, block) = locate(&state.launch.geometry, thread.block, space, address);
        match self.writer(thread, state.time(), Wanted { space, address, block, bits, ty })? {
            Definition::Moved(stored) => Some(stored),
            _ => None,
        }
    }

    /// Returns the pointer or the matrix descriptor through which a thread has made a bad access.
    pub fn faulting_pointer(&self, thread: ThreadIndex, bad: &BadAccess) -> Option<OperandValue> {
        let (history, state) = (self.history(thread, Time::MAX), self.timeline.state());
        let step = self.before(&history, thread, Time::MAX).next()?;
        let spaces = step.statement.mnemonic.spaces().chain([Space::Generic]);
        let targets = step.statement.addresses().zip(spaces);
        let mut targets = targets.filter_map(|(operand, space)| step.target(operand, space));
        // A check skips a bad access, and so leaves no fault.
        state.fault().is_none_or(|fault| fault.at.address == step.visit.address).then_some(())?;
        if let Some(Indirection::Descriptor { is_b, .. }) = bad.through {
            return step.operand(step.statement.operands.get(1 + usize::from(is_b))?, Type::B64);
        }
        targets.find(|target| target.address == bad.address).map(|target| target.pointer)
    }

    /// Returns a value as the statement that produced it left it, and how it was produced. That
    /// statement is the last one in the same call that wrote the register.
    pub fn definition(&self, value: &OperandValue) -> (OperandValue, Definition) {
        if let Some(load) = &value.copied {
            return (value.clone(), (**load).clone());
        }
        if let Some(address) = value.in_shared {
            let (space, block, &OperandValue { bits, ty, .. }) =
                (Space::Shared, value.thread.block, value);
            let pointer = OperandValue { in_shared: None, ..value.clone() };
            return (
                value.clone(),
                self.loaded(pointer, value, Wanted { space, address, block, bits, ty }),
            );
        }
        let (Operand::Register(register) | Operand::Not(register)) = value.operand else {
            return (value.clone(), Definition::Constant);
        };
        let after = self.last_write(value, register).map(|time| time + 1);
        let history = after.map(|time| self.history(value.thread, time));
        let found = history.as_ref().zip(after);
        let Some(step) = found.and_then(|(all, time)| self.before(all, value.thread, time).next())
        else {
            tracing::debug!(?value, "no write of the register is in the thread's history");
            return (value.clone(), Definition::NotFound);
        };
        let Visit { time, address, .. } = *step.visit;
        let made = OperandValue { time, address, ..value.clone() };
        let definition = self.explain(step, &made).unwrap_or_else(|| {
            tracing::debug!(step.statement.line, "cannot follow a value through a statement");
            Definition::NotFound
        });
        (made, definition)
    }

    /// Returns the time of the last statement in the same call that wrote an operand's register.
    fn last_write(&self, value: &OperandValue, register: RegisterId) -> Option<Time> {
        let (thread, depth) = (value.thread, value.callers.len());
        // A value from before a long loop is asked for in each turn.
        let known = self.unchanged.borrow().get(&(thread, depth, register)).cloned();
        if let Some(times) = known.filter(|times| times.contains(&value.time)) {
            return Some(times.start() - 1);
        }
        let ends_search = |step: &Executed<'_>| {
            let callers = step.visit.callers.len();
            callers < depth || callers == depth && step.statement.defines.contains(&register)
        };
        let written_at =
            |step: Executed<'_>| (step.visit.callers.len() == depth).then_some(step.visit.time);
        let history = self.history(thread, value.time);
        let time = match self.before(&history, thread, value.time).find(ends_search) {
            Some(step) => written_at(step)?,
            None => {
                let (function, _) = self.layout().statement_at(value.address)?;
                let is_candidate = |of: usize, statement: &Statement| {
                    statement.call().is_some()
                        || of == function && statement.defines.contains(&register)
                };
                let look = |_: &State, step: Executed<'_>| {
                    (step.thread == thread && ends_search(&step)).then(|| written_at(step))
                };
                self.search((thread.block, thread.block), history.cut_at()?, is_candidate, look)??
            }
        };
        self.unchanged.borrow_mut().insert((thread, depth, register), time + 1..=value.time);
        Some(time)
    }

    /// Searches the past before a time backwards, at some statements of the blocks from one to another.
    /// Of several lanes that `look` accepts, the highest counts.
    fn search<T>(
        &self,
        (first, last): (u64, u64),
        time: Time,
        is_candidate: impl Fn(usize, &Statement) -> bool,
        look: impl Fn(&State, Executed<'_>) -> Option<T>,
    ) -> Option<T> {
        let (layout, geometry) = (self.layout(), self.timeline.state().launch().geometry());
        let [first, last] = [first, last].map(|block| geometry.block_index(block));
        let (blocks, mut places) = ([0, 1, 2].map(|axis| first[axis]..=last[axis]), Vec::new());
        for (function, body) in layout.reached_bodies() {
            for (index, statement) in body.statements.iter().enumerate() {
                if is_candidate(function, statement) {
                    let anywhere =
                        Breakpoint::everywhere(layout.statement_address(function, index));
                    places.push(Breakpoint { blocks: blocks.clone(), ..anywhere });
                }
            }
        }
        let look = |state: &State, arrival: Arrival| {
            let look = |thread| look(state, self.step(thread, &Visit::of(state, thread)?)?);
            arrival.threads().filter_map(look).last()
        };
        let filter = StatementFilter::Breakpoints(places);
        self.timeline.search_back((&filter, time), self.interrupted, look).next()
    }

    fn explain(&self, step: Executed<'_>, made: &OperandValue) -> Option<Definition> {
        let statement = step.statement;
        let types = Vec::from_iter(statement.mnemonic.types());
        let results = statement.operands.first()?.items();
        let element = results.iter().position(|it| it.register() == made.operand.register())?;
        let start = element as u64 * types.last()?.bytes();
        let same = |step: Executed<'_>, operand, skipped| {
            let value = step.reading(operand, made.bits, made.ty);
            Some(Definition::Moved(OperandValue { skipped, ..value }))
        };
        match (statement.opcode(), statement.sources()) {
            (Opcode::Mov, [Operand::List(parts)]) => {
                let size = (types[0].bytes() / parts.len().max(1) as u64).max(1);
                let is_within = made.skipped % size + made.ty.bytes() <= size;
                let part = parts.get((made.skipped / size) as usize).filter(|_| is_within)?;
                same(step, part, made.skipped % size)
            }
            (Opcode::Mov, [source]) => {
                same(step, source, start / results.len() as u64 + made.skipped)
            }
            (Opcode::Cvta, [source]) => step.operand(source, Type::B64).map(Definition::Moved),
            (Opcode::Selp, [a, b, test]) => {
                let holds = step.operand(test, Type::PREDICATE)?.bits & 1 == 1;
                same(step, if holds { a } else { b }, made.skipped)
            }
            (Opcode::Shfl, [_, by, limits, _]) if element == 0 => {
                let [by, limits] = [by, limits].map(|it| step.operand(it, Type::B32));
                let mode = ["up", "down", "bfly", "idx"].into_iter().find(|m| statement.has(m))?;
                let (mode, reader) = (mode.as_bytes()[0], made.thread.lane());
                let thread =
                    made.thread.in_lane(shuffle_source(mode, reader, by?.bits, limits?.bits).0);
                let (lender, done) = self.partner(thread, made);
                let mut shuffles = self.before(&lender, thread, done);
                let other = shuffles.find(|it| it.statement.mnemonic == statement.mnemonic)?;
                let value = other.statement.sources().first()?;
                let given = other.operand(value, Type::B32)?.bits >> (8 * made.skipped);
                ((given ^ made.bits) & made.ty.mask() == 0)
                    .then(|| same(other, value, made.skipped))?
            }
            (Opcode::Ld | Opcode::Ldu, [address, ..]) if made.skipped + made.ty.bytes() <= 8 => {
                self.load(step, address, start + made.skipped, made)
            }
            (Opcode::Atom, [operand, ..]) => {
                let Target { space, address, block, .. } =
                    step.target(operand, statement.space())?;
                let address = address.wrapping_add(start + made.skipped);
                step.atomic(Wanted { space, address, block, bits: made.bits, ty: made.ty })
            }
            (Opcode::Ldmatrix, _) => self.loaded_tile(step, element, made),
            (Opcode::Mma | Opcode::Wgmma | Opcode::Wmma, _) if types[0].bits <= 32 => {
                step.multiplied(element, made)
            }
            (Opcode::Prmt, [a, b, choice]) if statement.mnemonic.modifiers().count() == 1 => {
                let choice = step.operand(choice, Type::B32)?.bits >> (4 * made.skipped);
                let (first, count) = (choice & 15, made.ty.bytes());
                let is_run = (0..count).all(|at| choice >> (4 * at) & 15 == first + at);
                match is_run && first < 8 && first % 4 + count <= 4 {
                    true => same(step, if first < 4 { a } else { b }, first % 4),
                    false => step.computed(made),
                }
            }
            _ if statement.destination().is_none() => step.computed(made),
            _ => None,
        }
    }

    pub(super) fn load(
        &self,
        step: Executed<'_>,
        operand: &Operand,
        skipped: u64,
        made: &OperandValue,
    ) -> Option<Definition> {
        let Target { pointer, space, address: start, block } =
            step.target(operand, step.statement.space())?;
        // A narrow load is extended to its register.
        let is_tile = step.statement.opcode() == Opcode::Ldmatrix;
        let bits =
            made.ty.bits.min(if is_tile { 32 } else { 8 * step.statement.element_size()? as u32 });
        let ty = Type { bits, ..made.ty };
        let wanted =
            Wanted { space, address: start.wrapping_add(skipped), block, bits: made.bits, ty };
        if space == Space::Global && self.layout().is_argument(wanted.address) {
            return Some(Definition::Argument(wanted.address));
        }
        if let (Operand::Variable(_, index), Space::Local) = (&pointer.operand, space)
            && step.statement.space() == Space::Parameter
        {
            return self.passed(
                step,
                *index,
                Wanted { address: wanted.address - pointer.bits, ..wanted },
            );
        }
        Some(self.loaded(pointer, made, wanted))
    }

    /// Returns the definition of a value that was read from memory, with the write that it comes from.
    fn loaded(&self, pointer: OperandValue, made: &OperandValue, wanted: Wanted) -> Definition {
        let (stored, atomic) = match self.writer(made.thread, made.time, wanted) {
            Some(Definition::Moved(stored)) => (Some(stored), None),
            Some(Definition::Loaded { atomic: atomic @ Some(_), .. }) => (None, atomic),
            Some(ref load @ Definition::Loaded { ref pointer, .. }) => {
                let (Wanted { bits, ty, .. }, copied) = (wanted, Some(load.clone().into()));
                (Some(OperandValue { bits, ty, copied, ..pointer.clone() }), None)
            }
            Some(other) => return other,
            None => (None, None),
        };
        let (Wanted { space, address, .. }, size) = (wanted, wanted.ty.bytes());
        Definition::Loaded { pointer, space, address, size, stored, atomic, tensor: None }
    }

    /// Follows a parameter into the caller's frame, or a call's result into the callee's.
    /// The wanted address counts from the start of `variable`.
    fn passed(&self, load: Executed<'_>, variable: usize, wanted: Wanted) -> Option<Definition> {
        let functions = &self.layout().module().functions;
        let (thread, &Visit { time, function, .. }) = (load.thread, load.visit);
        let callers = load.visit.callers.len();
        let history = self.history(thread, time);
        let mut earlier = self.before(&history, thread, time);
        let (start, time) = if variable < functions[function].parameters.len() {
            let call = earlier.find(|step| step.visit.callers.len() < callers)?;
            let argument = call.statement.call()?.1.get(variable)?;
            (call.operand(argument, Type::B32)?.bits, call.visit.time)
        } else {
            let is_call = |it: &Executed<'_>| {
                it.visit.callers.len() == callers && it.statement.call().is_some()
            };
            let result = earlier.take_while(|store| !is_call(store)).find_map(|store| {
                let (Operand::Address(base, _), _) = store.statement.destination()? else {
                    return None;
                };
                let result = functions[store.visit.function].results.first()?;
                (store.visit.callers.len() == callers + 1 && base.name() == Some(&result.name))
                    .then(|| store.operand(base, Type::B32))?
            });
            (result?.bits, time)
        };
        self.writer(thread, time, Wanted { address: start.wrapping_add(wanted.address), ..wanted })
    }

    /// Finds the last write to the wanted bytes by the thread's cluster, if there was one. Local
    /// memory mostly needs only the thread's history. Otherwise the stores are searched backwards.
    fn writer(&self, thread: ThreadIndex, mut time: Time, wanted: Wanted) -> Option<Definition> {
        let examine = |step: Executed<'_>| {
            let offset = step.overlap(&wanted)?;
            let stored = step.stored(offset, &wanted).map(Definition::Moved);
            Some(stored.or_else(|| step.atomic(wanted)).unwrap_or(Definition::NotFound))
        };
        let is_local = wanted.space == Space::Local;
        if is_local {
            let history = self.history(thread, time);
            if let Some(found) = self.before(&history, thread, time).find_map(examine) {
                return Some(found);
            }
            time = history.cut_at()?;
        }
        let geometry = self.timeline.state().launch().geometry();
        let member = |rank| geometry.member(geometry.cluster_of(thread.block), rank);
        let is_store = |_, statement: &Statement| {
            let may_reach = |space| is_local || [Space::Generic, wanted.space].contains(&space);
            statement.destination().is_some_and(|(_, space)| may_reach(space))
        };
        let written = |state: &State, step: Executed<'_>| match step.statement.opcode() {
            _ if is_local && step.thread != thread => None,
            Opcode::Cp if step.statement.has("tensor") => step.tensor_copied(state, &wanted),
            Opcode::Cp => step.copied(state, &wanted),
            _ => examine(step),
        };
        let blocks = (member(0), member(geometry.cluster_blocks() - 1));
        let found = self.search(blocks, time, is_store, written);
        found.or((self.interrupted)().then_some(Definition::NotFound))
    }
}

impl OperandValue {
    /// Returns the register that holds the value. One that only points to the value does not count.
    pub fn register(&self) -> Option<RegisterId> {
        self.operand.register().filter(|_| self.in_shared.is_none() && self.copied.is_none())
    }

    /// Returns the value as a number. It is exact for an integer of up to 53 bits.
    pub fn number(&self) -> f64 {
        match self.ty.format() {
            Some(format) => format.value(self.bits & self.ty.mask()),
            None => self.integer() as f64,
        }
    }

    pub fn integer(&self) -> i128 {
        self.ty.integer(self.bits)
    }
}

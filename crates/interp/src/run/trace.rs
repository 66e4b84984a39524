//! Follows a value backwards, one statement at a time, by running the past again.

use super::history::{History, Visit};
use super::{Bits, Breakpoint, Interrupted, StatementFilter, ThreadIndex, Time, Timeline};
use crate::decode::shuffle_source;
use crate::machine::{little_endian, resolve};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Family, Mnemonic, Opcode, Operand, RegisterId, Space, Statement, Type};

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
    skipped: u64,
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
    },
    Computed {
        mnemonic: Mnemonic,
        operands: Vec<OperandValue>,
    },
    /// The statement that produced the value was not found.
    NotFound,
}

/// Finds where values came from, by repeating parts of a [`Timeline`]'s past.
pub struct Tracer<'a> {
    timeline: &'a Timeline,
    interrupted: Interrupted<'a>,
    histories: RefCell<FxHashMap<ThreadIndex, Rc<History>>>,
}

/// A statement that one thread has run, with the values of its operands.
#[derive(Clone, Copy)]
struct Executed<'a> {
    thread: ThreadIndex,
    visit: &'a Visit,
    statement: &'a Statement,
}

/// The loaded bytes whose writer is sought, and what they held.
#[derive(Clone, Copy)]
struct Wanted {
    space: Space,
    address: u64,
    bits: u64,
    ty: Type,
}

impl Executed<'_> {
    /// Returns the value of a register, constant or name in the statement, unless it was unset.
    fn operand(&self, operand: &Operand, ty: Type) -> Option<OperandValue> {
        let Bits { value, unset } = match operand.bits_as(ty) {
            Some(value) => Bits { value, unset: 0 },
            None => self.visit.value(self.statement, operand)?,
        };
        (unset & ty.mask() == 0).then(|| self.reading(operand, value, ty))
    }

    fn reading(&self, operand: &Operand, bits: u64, ty: Type) -> OperandValue {
        let (thread, &Visit { time, address, .. }) = (self.thread, self.visit);
        let (operand, callers) = (operand.clone(), self.visit.callers.clone());
        OperandValue { thread, time, address, operand, bits, ty, skipped: 0, callers }
    }

    /// Returns the base pointer of a memory operand, and the resolved address.
    fn target(&self, operand: &Operand, space: Space) -> Option<(OperandValue, Space, u64)> {
        let Operand::Address(base, offset) = operand else { return None };
        let narrow = matches!(space, Space::Shared | Space::Local);
        let pointer = self.operand(base, if narrow { Type::B32 } else { Type::B64 })?;
        let (space, address) = resolve(space, pointer.bits.wrapping_add_signed(*offset));
        Some((pointer, space, address))
    }

    /// Returns the offset of the wanted bytes in what the statement writes, if it writes any.
    fn overlap(&self, wanted: &Wanted) -> Option<i64> {
        let (operand, space) = self.statement.destination()?;
        let (_, space, start) = self.target(operand, space)?;
        let size = match (self.statement.opcode(), &self.statement.operands[..]) {
            (Opcode::Cp, [_, _, size, ..]) => self.operand(size, Type::B32)?.bits & 0xffff_ffff,
            (_, [.., values]) => self.statement.element_size()? * values.items().len() as u64,
            _ => return None,
        };
        let offset = wanted.address.wrapping_sub(start) as i64;
        (space == wanted.space && offset < size as i64 && offset > -(wanted.ty.bytes() as i64))
            .then_some(offset)
    }

    /// Returns the definition of the wanted bytes, if the statement is an atomic.
    fn atomic(&self, Wanted { space, address, ty, .. }: Wanted) -> Option<Definition> {
        let is_atomic = self.statement.opcode().family() == Family::Atomic;
        let (operand, named) = self.statement.destination().filter(|_| is_atomic)?;
        let (pointer, ..) = self.target(operand, named)?;
        let atomic = Some(Box::new(pointer.clone()));
        Some(Definition::Loaded { pointer, space, address, size: ty.bytes(), stored: None, atomic })
    }

    /// Returns the part of a store's value at this offset, if it covers all the wanted bytes.
    fn stored(&self, offset: i64, wanted: &Wanted) -> Option<OperandValue> {
        let (Opcode::St, [_, values, ..]) = (self.statement.opcode(), &self.statement.operands[..])
        else {
            return None;
        };
        let (ty, offset) =
            (self.statement.mnemonic.types().next_back()?, u64::try_from(offset).ok()?);
        let (value, skipped) =
            (values.items().get((offset / ty.bytes()) as usize)?, offset % ty.bytes());
        let whole = self.operand(value, ty).or_else(|| {
            // The padding beside it may be unset.
            Some(self.reading(value, self.visit.value(self.statement, value)?.value, ty))
        })?;
        let bits = whole.bits >> (8 * skipped);
        (skipped + wanted.ty.bytes() <= ty.bytes() && (bits ^ wanted.bits) & wanted.ty.mask() == 0)
            .then_some(OperandValue { bits: wanted.bits, ty: wanted.ty, skipped, ..whole })
    }
}

impl<'a> Tracer<'a> {
    pub fn new(timeline: &'a Timeline, interrupted: Interrupted<'a>) -> Self {
        Self { timeline, interrupted, histories: RefCell::default() }
    }

    fn layout(&self) -> &'a Layout {
        self.timeline.state().launch().layout()
    }

    fn history(&self, thread: ThreadIndex) -> Rc<History> {
        let record = || Rc::new(History::record(self.timeline, thread, self.interrupted));
        self.histories.borrow_mut().entry(thread).or_insert_with(record).clone()
    }

    fn step<'v>(&'v self, thread: ThreadIndex, visit: &'v Visit) -> Option<Executed<'v>> {
        let statement = self.layout().body(visit.function)?.statements.get(visit.statement)?;
        Some(Executed { thread, visit, statement })
    }

    /// Returns the statements that a thread ran before a time, the latest first.
    fn before<'v>(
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
        Some(OperandValue { thread, time, address, operand, bits, ty, skipped: 0, callers })
    }

    /// Returns the last store to bytes that a thread sees now, if its block made one.
    pub fn last_store(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        ty: Type,
    ) -> Option<OperandValue> {
        let state = self.timeline.state();
        let bytes = state.read(thread, space, address, ty.bytes() as usize)?.value;
        let bits = little_endian(&bytes);
        let (space, address) = resolve(space, address);
        match self.writer(thread, state.time(), Wanted { space, address, bits, ty })? {
            Definition::Moved(stored) => Some(stored),
            _ => None,
        }
    }

    /// Returns the pointer through which a thread has faulted at this address.
    pub fn faulting_pointer(&self, thread: ThreadIndex, address: u64) -> Option<OperandValue> {
        let (history, state) = (self.history(thread), self.timeline.state());
        let step = self.before(&history, thread, Time::MAX).next()?;
        let spaces = step.statement.mnemonic.spaces().chain([Space::Generic]);
        let targets = step.statement.addresses().zip(spaces);
        let mut targets = targets.filter_map(|(operand, space)| step.target(operand, space));
        state.fault().filter(|fault| fault.at.address == step.visit.address)?;
        targets.find(|(.., target)| *target == address).map(|(pointer, ..)| pointer)
    }

    /// Returns a value as the statement that produced it left it, and how it was produced. That
    /// statement is the last one in the same call that wrote the register.
    pub fn definition(&self, value: &OperandValue) -> (OperandValue, Definition) {
        let (Operand::Register(register) | Operand::Not(register)) = value.operand else {
            return (value.clone(), Definition::Constant);
        };
        let history = self.history(value.thread);
        let same_call = self.before(&history, value.thread, value.time);
        let mut same_call =
            same_call.take_while(|step| step.visit.callers.len() >= value.callers.len());
        let found = same_call.find(|step| {
            step.visit.callers.len() == value.callers.len()
                && step.statement.defines.contains(&register)
        });
        let Some(step) = found else {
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
                // The other lane may have come to it later.
                let (lender, done) =
                    (self.history(thread), self.history(made.thread).after(made.time));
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
                let (_, space, address) = step.target(operand, statement.space())?;
                let address = address.wrapping_add(start + made.skipped);
                step.atomic(Wanted { space, address, bits: made.bits, ty: made.ty })
            }
            (_, sources) if made.skipped == 0 && statement.destination().is_none() => {
                let is_wide = statement.has("wide");
                let operand = |(index, source): (usize, &Operand)| {
                    let ty = match (statement.opcode(), index, *types.last()?) {
                        (Opcode::Shl | Opcode::Shr, 1, _) => Type::B32,
                        (Opcode::Mad, 2, ty) if is_wide => Type { bits: 2 * ty.bits, ..ty },
                        (.., ty) => ty,
                    };
                    step.operand(source, ty)
                };
                let operands = sources.iter().enumerate().map(operand).collect::<Option<_>>()?;
                Some(Definition::Computed { mnemonic: statement.mnemonic.clone(), operands })
            }
            _ => None,
        }
    }

    fn load(
        &self,
        step: Executed<'_>,
        operand: &Operand,
        skipped: u64,
        made: &OperandValue,
    ) -> Option<Definition> {
        let (pointer, space, start) = step.target(operand, step.statement.space())?;
        // A narrow load is extended to its register.
        let bits = made.ty.bits.min(8 * step.statement.element_size()? as u32);
        let ty = Type { bits, ..made.ty };
        let wanted = Wanted { space, address: start.wrapping_add(skipped), bits: made.bits, ty };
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
        let (stored, atomic) = match self.writer(made.thread, made.time, wanted) {
            Some(Definition::Moved(stored)) => (Some(stored), None),
            Some(Definition::Loaded { atomic: atomic @ Some(_), .. }) => (None, atomic),
            Some(other) => return Some(other),
            None => (None, None),
        };
        let (address, size) = (wanted.address, ty.bytes());
        Some(Definition::Loaded { pointer, space, address, size, stored, atomic })
    }

    /// Follows a parameter into the caller's frame, or a call's result into the callee's.
    /// The wanted address counts from the start of `variable`.
    fn passed(&self, load: Executed<'_>, variable: usize, wanted: Wanted) -> Option<Definition> {
        let functions = &self.layout().module().functions;
        let (thread, &Visit { time, function, .. }) = (load.thread, load.visit);
        let callers = load.visit.callers.len();
        let history = self.history(thread);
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

    /// Returns the load that a `cp.async` amounts to, if its source still holds the wanted bits.
    fn copied(&self, step: Executed<'_>, offset: i64, wanted: Wanted) -> Option<Definition> {
        let copy = Some(step.statement).filter(|it| it.opcode() == Opcode::Cp)?;
        let source = copy.operands.get(1)?;
        let (pointer, space, start) = step.target(source, Space::Global)?;
        let (address, size) = (start.wrapping_add_signed(offset), wanted.ty.bytes());
        let there = self.timeline.state().read(step.thread, space, address, size as usize)?.value;
        let load = Definition::Loaded { pointer, space, address, size, stored: None, atomic: None };
        (there == wanted.bits.to_le_bytes()[..there.len()]).then_some(load)
    }

    /// Finds the last write to the wanted bytes by the thread's block, if there was one. Local
    /// memory needs only the thread's history; for other spaces, the block's stores are searched
    /// backwards.
    fn writer(&self, thread: ThreadIndex, time: Time, wanted: Wanted) -> Option<Definition> {
        let examine = |step: Executed<'_>| {
            let offset = step.overlap(&wanted)?;
            let stored = step.stored(offset, &wanted).map(Definition::Moved);
            let found = stored
                .or_else(|| self.copied(step, offset, wanted))
                .or_else(|| step.atomic(wanted));
            Some(found.unwrap_or(Definition::NotFound))
        };
        if wanted.space == Space::Local {
            return self.before(&self.history(thread), thread, time).find_map(examine);
        }
        let (layout, geometry) = (self.layout(), self.timeline.state().launch().geometry());
        let (blocks, mut stores) =
            (geometry.block_index(thread.block).map(|at| at..=at), Vec::new());
        for (function, body) in layout.reached_bodies() {
            for (index, statement) in body.statements.iter().enumerate() {
                if let Some((_, space)) = statement.destination()
                    && [Space::Generic, wanted.space].contains(&space)
                {
                    let address = layout.statement_address(function, index);
                    stores.push(Breakpoint { address, blocks: blocks.clone() });
                }
            }
        }
        let filter = StatementFilter::Breakpoints(stores);
        let mut found =
            self.timeline.search_back((&filter, time), self.interrupted, |state, arrival| {
                // Of several lanes, the highest wins.
                let visits = arrival.threads().filter_map(|it| Some((it, Visit::of(state, it)?)));
                visits.filter_map(|(writer, visit)| examine(self.step(writer, &visit)?)).last()
            });
        found.next().or((self.interrupted)().then_some(Definition::NotFound))
    }
}

impl OperandValue {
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

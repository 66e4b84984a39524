//! Follows a value backwards, one statement at a time, by running the past again.

use super::trail::{Trail, Visit};
use super::{Bits, Breakpoint, ThreadIndex, Time, Timeline, Watch};
use crate::decode::shuffle_source;
use crate::layout::STATEMENT_BYTES;
use crate::machine::resolve;
use crate::syntax::{Operand, Space, Statement, Type, Virtual};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// An operand, as one thread read it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Datum {
    pub thread: ThreadIndex,
    /// Just before the statement that read it, which is at `address`.
    pub time: Time,
    pub address: u64,
    pub operand: Operand,
    /// The part of the operand that is meant. Above the type's bits lies anything.
    pub bits: u64,
    pub ty: Type,
    /// The address of each call that the statement is inside, innermost first.
    pub callers: Box<[u64]>,
    /// How many of the operand's bytes lie below that part.
    skipped: u64,
}

/// How a value came about.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Making {
    /// A constant, a special register or a variable's address, as the datum's operand says.
    Given,
    /// The bytes at this address among the kernel's arguments.
    Argument(u64),
    /// It was copied, from this thread or another.
    Moved(Datum),
    Loaded {
        /// The load's pointer, before the statement's own offset is added.
        pointer: Datum,
        space: Space,
        address: u64,
        size: u64,
        /// What this block had stored there, if it had.
        stored: Option<Datum>,
        /// The pointer of the atomic that read it, or else of one that this block left there last.
        atomic: Option<Box<Datum>>,
    },
    Computed {
        opcode: String,
        operands: Vec<Datum>,
    },
    /// Its maker was not found.
    Lost,
}

pub struct Tracer<'a> {
    timeline: &'a Timeline,
    interrupted: &'a (dyn Fn() -> bool + Sync),
    trails: RefCell<FxHashMap<ThreadIndex, Rc<Trail>>>,
}

/// A visit, with what is needed to make sense of it.
#[derive(Clone, Copy)]
struct Scene<'a> {
    thread: ThreadIndex,
    visit: &'a Visit,
    statement: &'a Statement,
}

/// Bytes that were loaded, and what they held.
#[derive(Clone, Copy)]
struct Wanted {
    space: Space,
    address: u64,
    bits: u64,
    ty: Type,
}

impl Scene<'_> {
    fn types(&self) -> Vec<Type> {
        self.statement.opcode.split('.').filter_map(Type::parse).collect()
    }

    /// `operand` is a register, a constant or a name of the statement. `None` if it was unset.
    fn datum(&self, operand: &Operand, ty: Type) -> Option<Datum> {
        let Bits { value, unset } = match operand.bits_as(ty) {
            Some(value) => Bits { value, unset: 0 },
            None => self.visit.value(self.statement, operand)?,
        };
        (unset & ty.mask() == 0).then(|| self.reading(operand, value, ty))
    }

    fn reading(&self, operand: &Operand, bits: u64, ty: Type) -> Datum {
        let (&Visit { time, address, .. }, callers) = (self.visit, self.visit.callers.clone());
        Datum {
            thread: self.thread,
            time,
            address,
            operand: operand.clone(),
            bits,
            ty,
            skipped: 0,
            callers,
        }
    }

    /// The pointer of an address operand, and where the operand leads.
    fn target(&self, operand: &Operand, space: Space) -> Option<(Datum, Space, u64)> {
        let Operand::Address(base, offset) = operand else { return None };
        let narrow = matches!(space, Space::Shared | Space::Local);
        let pointer = self.datum(base, if narrow { Type::B32 } else { Type::B64 })?;
        let (space, address) = resolve(space, pointer.bits.wrapping_add_signed(*offset));
        Some((pointer, space, address))
    }

    /// How far into what it writes the wanted bytes begin, if it writes any of them.
    fn overlap(&self, wanted: &Wanted) -> Option<i64> {
        let (operand, space) = self.statement.destination()?;
        let (_, space, start) = self.target(operand, space)?;
        let size = match (self.statement.operation(), &self.statement.operands[..]) {
            ("cp", [_, _, size, ..]) => self.datum(size, Type::B32)?.bits & 0xffff_ffff,
            (_, [.., values]) => self.statement.element_size()? * values.items().len() as u64,
            _ => return None,
        };
        let offset = wanted.address.wrapping_sub(start) as i64;
        (space == wanted.space && offset < size as i64 && offset > -(wanted.ty.bytes() as i64))
            .then_some(offset)
    }

    /// What an atomic reads, or leaves, where the wanted bytes are.
    fn atomic(&self, Wanted { space, address, ty, .. }: Wanted) -> Option<Making> {
        let is_atomic = matches!(self.statement.operation(), "atom" | "red");
        let (operand, named) = self.statement.destination().filter(|_| is_atomic)?;
        let (pointer, ..) = self.target(operand, named)?;
        let atomic = Some(Box::new(pointer.clone()));
        Some(Making::Loaded { pointer, space, address, size: ty.bytes(), stored: None, atomic })
    }

    /// The part of a store's value that begins at this offset, if that is all that was loaded.
    fn stored(&self, offset: i64, wanted: &Wanted) -> Option<Datum> {
        let ("st", [_, values, ..]) = (self.statement.operation(), &self.statement.operands[..])
        else {
            return None;
        };
        let (ty, offset) = (*self.types().last()?, u64::try_from(offset).ok()?);
        let (value, skipped) =
            (values.items().get((offset / ty.bytes()) as usize)?, offset % ty.bytes());
        let whole = self.datum(value, ty).or_else(|| {
            // The padding beside it may be unset.
            Some(self.reading(value, self.visit.value(self.statement, value)?.value, ty))
        })?;
        let bits = whole.bits >> (8 * skipped);
        (skipped + wanted.ty.bytes() <= ty.bytes() && (bits ^ wanted.bits) & wanted.ty.mask() == 0)
            .then_some(Datum { bits: wanted.bits, ty: wanted.ty, skipped, ..whole })
    }
}

impl<'a> Tracer<'a> {
    pub fn new(timeline: &'a Timeline, interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { timeline, interrupted, trails: RefCell::default() }
    }

    fn trail(&self, thread: ThreadIndex) -> Rc<Trail> {
        let record = || Rc::new(Trail::record(self.timeline, thread, self.interrupted));
        self.trails.borrow_mut().entry(thread).or_insert_with(record).clone()
    }

    fn scene<'v>(&'v self, thread: ThreadIndex, visit: &'v Visit) -> Option<Scene<'v>> {
        let layout = self.timeline.state().launch().program().layout();
        let body = layout.module().functions[visit.function].body.as_ref()?;
        Some(Scene { thread, visit, statement: body.statements.get(visit.statement)? })
    }

    /// The statements that a thread ran before a time, the latest first.
    fn before<'v>(
        &'v self,
        trail: &'v Trail,
        thread: ThreadIndex,
        time: Time,
    ) -> impl Iterator<Item = Scene<'v>> {
        trail.before(time).filter_map(move |visit| self.scene(thread, visit))
    }

    /// A register as it is now, in the call at this depth.
    pub fn register(
        &self,
        thread: ThreadIndex,
        depth: usize,
        register: Virtual,
        ty: Type,
    ) -> Option<Datum> {
        let state = self.timeline.state();
        let view = state.thread(thread)?;
        let (call, callers) = (
            view.calls().nth(depth)?,
            view.calls().skip(depth + 1).map(|call| call.address()).collect(),
        );
        let bits = call.register(register).filter(|bits| bits.unset & ty.mask() == 0)?.value;
        let (time, address, operand) = (state.time(), call.address(), Operand::Register(register));
        Some(Datum { thread, time, address, operand, bits, ty, skipped: 0, callers })
    }

    /// The last store to bytes that a thread sees now, if its block made one.
    pub fn last_store(
        &self,
        thread: ThreadIndex,
        space: Space,
        address: u64,
        ty: Type,
    ) -> Option<Datum> {
        let state = self.timeline.state();
        let bytes = state.read(thread, space, address, ty.bytes() as usize)?.value;
        let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let (space, address) = resolve(space, address);
        match self.writer(thread, state.time(), Wanted { space, address, bits, ty })? {
            Making::Moved(stored) => Some(stored),
            _ => None,
        }
    }

    /// The pointer with which a thread has faulted at this address.
    pub fn faulting_pointer(&self, thread: ThreadIndex, address: u64) -> Option<Datum> {
        let (trail, state) = (self.trail(thread), self.timeline.state());
        let scene = self.before(&trail, thread, Time::MAX).next()?;
        let spaces = scene.statement.opcode.split('.').filter_map(Space::parse);
        let addresses =
            scene.statement.operands.iter().filter(|o| matches!(o, Operand::Address(..)));
        let targets = addresses.zip(spaces.chain([Space::Generic]));
        let mut targets = targets.filter_map(|(operand, space)| scene.target(operand, space));
        state.fault().filter(|fault| fault.at.address == scene.visit.address)?;
        targets.find(|(.., own)| *own == address).map(|(pointer, ..)| pointer)
    }

    /// How a datum came about, and the datum as its maker left it.
    pub fn making(&self, datum: &Datum) -> (Datum, Making) {
        let (Operand::Register(register) | Operand::Not(register)) = datum.operand else {
            return (datum.clone(), Making::Given);
        };
        let trail = self.trail(datum.thread);
        let own_call = self.before(&trail, datum.thread, datum.time);
        let mut own_call =
            own_call.take_while(|scene| scene.visit.callers.len() >= datum.callers.len());
        let found = own_call.find(|scene| {
            scene.visit.callers.len() == datum.callers.len()
                && scene.statement.defines.contains(&register)
        });
        let Some(scene) = found else { return (datum.clone(), Making::Lost) };
        let made = Datum { time: scene.visit.time, address: scene.visit.address, ..datum.clone() };
        let making = self.explain(&trail, scene, &made).unwrap_or(Making::Lost);
        (made, making)
    }

    fn explain(&self, trail: &Trail, scene: Scene<'_>, made: &Datum) -> Option<Making> {
        let (statement, types) = (scene.statement, scene.types());
        let results = statement.operands.first()?.items();
        let element = results.iter().position(|own| own.register() == made.operand.register())?;
        let start = element as u64 * types.last()?.bytes();
        let same = |scene: Scene<'_>, operand, skipped| {
            Some(Making::Moved(Datum { skipped, ..scene.reading(operand, made.bits, made.ty) }))
        };
        match (statement.operation(), statement.sources()) {
            ("mov", [Operand::List(parts)]) => {
                let size = (types[0].bytes() / parts.len().max(1) as u64).max(1);
                let is_within = made.skipped % size + made.ty.bytes() <= size;
                let part = parts.get((made.skipped / size) as usize).filter(|_| is_within)?;
                same(scene, part, made.skipped % size)
            }
            ("mov", [source]) => same(scene, source, start / results.len() as u64 + made.skipped),
            ("cvta", [source]) => scene.datum(source, Type::B64).map(Making::Moved),
            ("selp", [a, b, test]) => {
                let holds = scene.datum(test, Type::PREDICATE)?.bits & 1 == 1;
                same(scene, if holds { a } else { b }, made.skipped)
            }
            ("shfl", [_, by, limits, _]) if element == 0 => {
                let [by, limits] = [by, limits].map(|own| scene.datum(own, Type::B32));
                let mode = ["up", "down", "bfly", "idx"].into_iter().find(|m| statement.has(m))?;
                let own = made.thread.lane();
                let (lane, _) = shuffle_source(mode.as_bytes()[0], own, by?.bits, limits?.bits);
                let thread = ThreadIndex {
                    rank: made.thread.rank - own as u32 + lane as u32,
                    ..made.thread
                };
                // The other lane may have come to it later.
                let (theirs, done) = (self.trail(thread), trail.after(made.time));
                let mut shuffles = self.before(&theirs, thread, done);
                let other = shuffles.find(|own| own.statement.opcode == statement.opcode)?;
                let value = other.statement.sources().first()?;
                let given = other.datum(value, Type::B32)?.bits >> (8 * made.skipped);
                ((given ^ made.bits) & made.ty.mask() == 0)
                    .then(|| same(other, value, made.skipped))?
            }
            ("ld" | "ldu", [address, ..]) if made.skipped + made.ty.bytes() <= 8 => {
                self.load(trail, scene, address, start + made.skipped, made)
            }
            ("atom", [operand, ..]) => {
                let (_, space, address) = scene.target(operand, statement.space())?;
                let address = address.wrapping_add(start + made.skipped);
                scene.atomic(Wanted { space, address, bits: made.bits, ty: made.ty })
            }
            (_, sources) if made.skipped == 0 && statement.destination().is_none() => {
                let is_wide = statement.has("wide");
                let operand = |(index, source): (usize, &Operand)| {
                    let ty = match (statement.operation(), index, *types.last()?) {
                        ("shl" | "shr", 1, _) => Type::B32,
                        ("mad", 2, ty) if is_wide => Type { bits: 2 * ty.bits, ..ty },
                        (.., ty) => ty,
                    };
                    scene.datum(source, ty)
                };
                let operands = sources.iter().enumerate().map(operand).collect::<Option<_>>()?;
                Some(Making::Computed { opcode: statement.opcode.clone(), operands })
            }
            _ => None,
        }
    }

    fn load(
        &self,
        trail: &Trail,
        scene: Scene<'_>,
        operand: &Operand,
        skipped: u64,
        made: &Datum,
    ) -> Option<Making> {
        let (pointer, space, start) = scene.target(operand, scene.statement.space())?;
        // A narrow load is extended to its register.
        let bits = made.ty.bits.min(8 * scene.statement.element_size()? as u32);
        let ty = Type { bits, ..made.ty };
        let wanted = Wanted { space, address: start.wrapping_add(skipped), bits: made.bits, ty };
        let layout = self.timeline.state().launch().program().layout();
        if space == Space::Global && layout.is_argument(wanted.address) {
            return Some(Making::Argument(wanted.address));
        }
        if let (Operand::Variable(_, index), Space::Local) = (&pointer.operand, space)
            && scene.statement.has("param")
        {
            return self.passed(trail, scene, *index, wanted.address - pointer.bits, wanted);
        }
        let (stored, atomic) = match self.writer(made.thread, made.time, wanted) {
            Some(Making::Moved(stored)) => (Some(stored), None),
            Some(Making::Loaded { atomic: atomic @ Some(_), .. }) => (None, atomic),
            Some(other) => return Some(other),
            None => (None, None),
        };
        let (address, size) = (wanted.address, ty.bytes());
        Some(Making::Loaded { pointer, space, address, size, stored, atomic })
    }

    /// A function's parameter comes from its caller's frame, and a result from its callee's.
    fn passed(
        &self,
        trail: &Trail,
        load: Scene<'_>,
        variable: usize,
        offset: u64,
        wanted: Wanted,
    ) -> Option<Making> {
        let functions = &self.timeline.state().launch().program().layout().module().functions;
        let (thread, &Visit { time, function, .. }) = (load.thread, load.visit);
        let callers = load.visit.callers.len();
        let mut earlier = self.before(trail, thread, time);
        let (start, time) = if variable < functions[function].parameters.len() {
            let call = earlier.find(|scene| scene.visit.callers.len() < callers)?;
            let argument = call.statement.call()?.1.get(variable)?;
            (call.datum(argument, Type::B32)?.bits, call.visit.time)
        } else {
            let is_call = |own: &Scene<'_>| {
                own.visit.callers.len() == callers && own.statement.call().is_some()
            };
            let result = earlier.take_while(|own| !is_call(own)).find_map(|own| {
                let (Operand::Address(base, _), _) = own.statement.destination()? else {
                    return None;
                };
                let result = functions[own.visit.function].results.first()?;
                (own.visit.callers.len() == callers + 1 && base.name() == Some(&result.name))
                    .then(|| own.datum(base, Type::B32))?
            });
            (result?.bits, time)
        };
        self.writer(thread, time, Wanted { address: start.wrapping_add(offset), ..wanted })
    }

    /// What the last write to these bytes in this block amounts to, if there was one.
    fn writer(&self, thread: ThreadIndex, time: Time, wanted: Wanted) -> Option<Making> {
        let judge = |scene: Scene<'_>| {
            let offset = scene.overlap(&wanted)?;
            let copied = || {
                let ("cp", [_, source, ..]) =
                    (scene.statement.operation(), &scene.statement.operands[..])
                else {
                    return None;
                };
                let (pointer, space, start) = scene.target(source, Space::Global)?;
                let address = start.wrapping_add_signed(offset);
                let there = self.timeline.state().read(
                    thread,
                    space,
                    address,
                    wanted.ty.bytes() as usize,
                )?;
                (there.value == wanted.bits.to_le_bytes()[..there.value.len()]).then_some(
                    Making::Loaded {
                        pointer,
                        space,
                        address,
                        size: wanted.ty.bytes(),
                        stored: None,
                        atomic: None,
                    },
                )
            };
            Some(
                scene
                    .stored(offset, &wanted)
                    .map(Making::Moved)
                    .or_else(copied)
                    .or_else(|| scene.atomic(wanted))
                    .unwrap_or(Making::Lost),
            )
        };
        if wanted.space == Space::Local {
            return self.before(&self.trail(thread), thread, time).find_map(judge);
        }
        let launch = self.timeline.state().launch();
        let (layout, block) =
            (launch.program().layout(), launch.geometry().block_index(thread.block));
        let stores = layout.reached_functions().iter().flat_map(|&index| {
            let statements =
                layout.module().functions[index].body.iter().flat_map(|body| &body.statements);
            let placed = (layout.function_address(index)..)
                .step_by(STATEMENT_BYTES as usize)
                .zip(statements);
            placed.filter(|(_, own)| {
                own.destination()
                    .is_some_and(|(_, space)| [Space::Generic, wanted.space].contains(&space))
            })
        });
        let blocks = block.map(|at| at..=at);
        let watch = Watch::Breakpoints(
            stores.map(|(address, _)| Breakpoint { address, blocks: blocks.clone() }).collect(),
        );
        let mut found =
            self.timeline.search_back((&watch, time), self.interrupted, |state, arrival| {
                // Of several lanes, the highest wins.
                let visits =
                    arrival.threads().filter_map(|own| Some((own, Visit::of(state, own)?)));
                visits.filter_map(|(own, visit)| judge(self.scene(own, &visit)?)).last()
            });
        found.next().or((self.interrupted)().then_some(Making::Lost))
    }
}

impl Datum {
    /// It is exact for an integer of up to 53 bits.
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

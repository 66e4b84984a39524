//! Takes the modifiers and operands of one statement. Whatever is left over refuses it.

use super::{Action, Frame, Tracking, moves};
use crate::machine::{Core, Destination, LANES, Plane, Source, Value, WarpOp, Word, member_start};
use warpdbg_ptx::syntax::{Body, Opcode, Operand, RegisterId, Space, Statement, Type, parse_space};
use warpdbg_ptx::{Layout, Round};

/// The reason why the interpreter cannot run a statement.
#[derive(Debug)]
pub(super) enum Refusal {
    /// The opcode, a modifier or the shape of the operands is not supported.
    Form,
    /// An operand has this name, which is not supported.
    Name(String),
}

pub(super) type Decoded<T> = Result<T, Refusal>;

pub(super) fn require(holds: bool) -> Decoded<()> {
    if holds { Ok(()) } else { Err(Refusal::Form) }
}

/// A decoded memory operand.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Address {
    pub space: Space,
    base: Source,
    offset: u64,
    is_in_frame: bool,
}

impl Address {
    #[inline(always)]
    pub fn get(&self, core: &Core<'_>) -> [u64; LANES] {
        let frame = if self.is_in_frame { core.frame.start.into() } else { 0 };
        let (mut addresses, offset) =
            (u64::read(core, &self.base), self.offset.wrapping_add(frame));
        // Shared and local addresses have 32 bits, and wrap there.
        let is_narrow = matches!(self.space, Space::Shared | Space::Local);
        let mask = if is_narrow { u32::MAX.into() } else { u64::MAX };
        for address in &mut addresses {
            *address = address.wrapping_add(offset) & mask;
        }
        addresses
    }

    /// Returns the lanes whose base register is unset. Assignment must be tracked.
    pub fn unset_lanes(&self, core: &Core<'_>) -> u32 {
        let of =
            |word| if let Word::Row(row) = word { core.lanes_with(row + 1, u32::MAX) } else { 0 };
        of(self.base.low) | of(self.base.high)
    }
}

/// The modifiers and operands of one statement that have not been decoded yet.
pub(super) struct Decoder<'a> {
    pub layout: &'a Layout,
    function: usize,
    pub body: &'a Body,
    pub frame: &'a Frame,
    pub statement: &'a Statement,
    pub opcode: Opcode,
    /// The statement's index in the body.
    pub index: usize,
    pub plane: Plane,
    /// How unset bits pass through the parts that have been decoded.
    pub tracking: Tracking,
    modifiers: Vec<&'a str>,
    operands: std::slice::Iter<'a, Operand>,
    /// The operations that fill temporary rows before the instruction runs.
    prelude: Vec<WarpOp>,
}

impl<'a> Decoder<'a> {
    pub fn new(
        layout: &'a Layout,
        function: usize,
        body: &'a Body,
        frame: &'a Frame,
        index: usize,
    ) -> Self {
        let statement = &body.statements[index];
        Self {
            layout,
            function,
            body,
            frame,
            statement,
            opcode: statement.opcode(),
            index,
            plane: Plane::Values,
            tracking: Tracking::default(),
            modifiers: statement.mnemonic.modifiers().collect(),
            operands: statement.operands.iter(),
            prelude: Vec::new(),
        }
    }

    pub fn finish(&mut self, action: Action) -> Decoded<Action> {
        require(self.modifiers.is_empty() && self.left() == 0)?;
        let prelude = std::mem::take(&mut self.prelude);
        match action {
            _ if prelude.is_empty() => Ok(action),
            Action::Compute(main) => Ok(Action::Compute(Box::new(move |core| {
                prelude.iter().try_for_each(|operation| operation(core))?;
                main(core)
            }))),
            _ => Err(Refusal::Form),
        }
    }

    /// Removes the first modifier that `read` accepts, and returns what `read` made of it.
    pub fn take<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, found) =
            self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, read(name)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(|known| (known == name).then_some(())).is_some()
    }

    pub fn one_of(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.take(|known| names.iter().copied().find(|name| *name == known))
    }

    /// Removes the first of `names` among the modifiers. Refuses the statement if it has none.
    pub fn choice(&mut self, names: &[&'static str]) -> Decoded<&'static str> {
        self.one_of(names).ok_or(Refusal::Form)
    }

    /// Removes the modifiers that cannot change a result in the interpreter.
    pub fn ignore(&mut self, is_harmless: impl Fn(&str) -> bool) {
        self.modifiers.retain(|name| !is_harmless(name));
    }

    pub fn types(&self) -> Vec<Type> {
        self.modifiers.iter().filter_map(|name| Type::parse(name)).collect()
    }

    pub fn ty(&mut self) -> Decoded<Type> {
        self.take(Type::parse).filter(|ty| ty.width() <= 64).ok_or(Refusal::Form)
    }

    pub fn space(&mut self) -> Space {
        self.take(parse_space).unwrap_or(Space::Generic)
    }

    /// Takes a rounding modifier. `suffix` is `i` for rounding to a whole number.
    pub fn rounding(&mut self, suffix: &str) -> Option<Round> {
        self.take(|name| match name.strip_suffix(suffix)? {
            "rn" => Some(Round::NearestTiesToEven),
            "rz" => Some(Round::TowardZero),
            "rm" => Some(Round::TowardNegative),
            "rp" => Some(Round::TowardPositive),
            _ => None,
        })
    }

    pub fn left(&self) -> usize {
        self.operands.len()
    }

    pub fn peek(&self) -> Option<&'a Operand> {
        self.operands.clone().next()
    }

    pub fn operand(&mut self) -> Decoded<&'a Operand> {
        self.operands.next().ok_or(Refusal::Form)
    }

    pub fn integer(&mut self) -> Decoded<u64> {
        let Operand::Integer(value) = self.operand()? else { return Err(Refusal::Form) };
        Ok(*value as u64)
    }

    fn rows(&self, register: RegisterId) -> Decoded<Destination> {
        require(self.body.registers[register.0].ty.width() <= 64)?;
        Ok(self.frame.register(register))
    }

    pub fn writes(&mut self, rows: Destination) -> Destination {
        let unset = rows.unset();
        self.tracking.results.extend([unset.low].into_iter().chain(unset.high));
        if self.plane == Plane::Unset { unset } else { rows }
    }

    pub fn reads(&mut self, rows: Destination, ty: Type) -> Source {
        let (unset, bits) = (rows.unset(), u32::MAX >> 32_u32.saturating_sub(ty.width()));
        let high = unset.high.filter(|_| ty.width() > 32).map(|row| (row, u32::MAX));
        self.tracking.operands.extend([(unset.low, bits)].into_iter().chain(high));
        rows.source()
    }

    pub fn destination_of(&mut self, operand: &Operand) -> Decoded<Destination> {
        match operand {
            Operand::Register(register) => self.rows(*register).map(|rows| self.writes(rows)),
            Operand::Name(name) if name == "_" => Ok(self.frame.sink()),
            Operand::Name(name) => Err(Refusal::Name(name.clone())),
            Operand::List(items) if items.len() == 1 => self.destination_of(&items[0]),
            _ => Err(Refusal::Form),
        }
    }

    pub fn destination(&mut self) -> Decoded<Destination> {
        self.operand().and_then(|operand| self.destination_of(operand))
    }

    pub fn destinations(&mut self) -> Decoded<Vec<Destination>> {
        self.operand()?.items().iter().map(|item| self.destination_of(item)).collect()
    }

    /// Returns a temporary row that `fill` computes just before the instruction runs.
    pub fn computed(
        &mut self,
        fill: impl Fn(&Core<'_>) -> [u32; LANES] + Send + Sync + 'static,
    ) -> Decoded<Source> {
        let row = self.frame.temporary(self.prelude.len() as u32).ok_or(Refusal::Form)?;
        self.prelude.push(Box::new(move |core| {
            core.set_row(row.low, &fill(core));
            Ok(())
        }));
        Ok(row.source())
    }

    /// Adds an operation that runs just before the instruction.
    pub fn run_first(&mut self, operation: WarpOp) {
        self.prelude.push(operation);
    }

    /// Decodes an operand whose value the instruction computes with.
    pub fn source_of(&mut self, operand: &Operand, ty: Type) -> Decoded<Source> {
        match operand {
            Operand::Register(register) => self.rows(*register).map(|rows| self.reads(rows, ty)),
            Operand::Not(register) => {
                let predicate = self.source_of(&Operand::Register(*register), ty)?;
                self.computed(move |core| core.word(predicate.low).map(|bit| bit ^ 1))
            }
            Operand::Name(name) if name.starts_with('%') => moves::special(self, name),
            Operand::Name(_) | Operand::Variable(..) | Operand::Sum(..) => {
                match self.address_of(operand, Space::Generic)? {
                    Address { is_in_frame: true, offset, .. } => self.computed(move |core| {
                        [core.frame.start.wrapping_add(offset as u32); LANES]
                    }),
                    Address { space: Space::Shared, offset, .. }
                        if self.layout.maps_shared_addresses() =>
                    {
                        self.computed(move |core| {
                            [member_start(core.member as u64).wrapping_add(offset) as u32; LANES]
                        })
                    }
                    Address { offset, .. } if operand.leaves()[0].name().is_some() => {
                        Ok(Source::constant(offset))
                    }
                    _ => Err(Refusal::Form),
                }
            }
            Operand::List(items) if items.len() == 1 => self.source_of(&items[0], ty),
            constant => constant.bits_as(ty).map(Source::constant).ok_or(Refusal::Form),
        }
    }

    pub fn source(&mut self, ty: Type) -> Decoded<Source> {
        self.operand().and_then(|operand| self.source_of(operand, ty))
    }

    pub fn sources<const N: usize>(&mut self, ty: Type) -> Decoded<[Source; N]> {
        let mut sources = [Source::constant(0); N];
        for source in &mut sources {
            *source = self.source(ty)?;
        }
        Ok(sources)
    }

    /// Decodes an operand whose bits the instruction only moves, so that unset bits move too.
    pub fn moved_of(&mut self, operand: &Operand, ty: Type) -> Decoded<Source> {
        self.tracking.moves_bits = true;
        match (self.plane, operand.items()) {
            (Plane::Values, _) => self.source_of(operand, ty),
            (_, [Operand::Register(register) | Operand::Not(register)]) => {
                Ok(self.rows(*register)?.unset().source())
            }
            _ => Ok(Source::constant(0)),
        }
    }

    pub fn moved(&mut self, ty: Type) -> Decoded<Source> {
        self.operand().and_then(|operand| self.moved_of(operand, ty))
    }

    /// Decodes a predicate and whether it is negated, for an instruction that has no prelude.
    pub fn predicate(&mut self) -> Decoded<(Source, bool)> {
        match self.operand()? {
            Operand::Not(register) => {
                Ok((self.source_of(&Operand::Register(*register), Type::PREDICATE)?, true))
            }
            plain => Ok((self.source_of(plain, Type::PREDICATE)?, false)),
        }
    }

    /// Decodes an address in `space`. The address of a variable is in that variable's space.
    pub fn address_of(&mut self, operand: &Operand, space: Space) -> Decoded<Address> {
        let base = Source::constant(0);
        let fixed = |space, offset| Address { space, base, offset, is_in_frame: false };
        let missing = |name: &String| Refusal::Name(name.clone());
        Ok(match operand {
            Operand::Address(base, offset) | Operand::Sum(base, offset) => {
                let address = self.address_of(base, space)?;
                Address { offset: address.offset.wrapping_add_signed(*offset), ..address }
            }
            Operand::Register(_) => {
                Address { base: self.source_of(operand, Type::B64)?, ..fixed(space, 0) }
            }
            Operand::Integer(address) => fixed(space, *address as u64),
            Operand::Variable(name, index) => match &self.frame.variables[*index] {
                Some(bytes) => {
                    Address { is_in_frame: true, ..fixed(Space::Local, bytes.start.into()) }
                }
                None => {
                    let found = self.layout.variable(Some(self.function), name);
                    found.map(|(space, at)| fixed(space, at)).ok_or_else(|| missing(name))?
                }
            },
            Operand::Name(name) => {
                let code = || Some((Space::Generic, self.layout.address(name)?));
                let found = self.layout.variable(None, name).or_else(code);
                found.map(|(space, at)| fixed(space, at)).ok_or_else(|| missing(name))?
            }
            _ => return Err(Refusal::Form),
        })
    }

    pub fn address(&mut self, space: Space) -> Decoded<Address> {
        let operand = self.operand()?;
        require(matches!(operand, Operand::Address(..)))?;
        self.address_of(operand, space).inspect(|address| self.tracking.addresses.push(*address))
    }
}

//! Turns a condition into a term that the interpreter evaluates for a whole warp.
//!
//! A term has the value that [`Frame::evaluate`] would give beyond doubt, or else is undecided.

use super::Expression;
use super::bind::Binder;
use super::bound::{Bound, Coordinates, Number, Term as Node};
use super::operators::{Operator, Rule};
use crate::Frame;
use crate::number::{bits_of, is_signed};
use crate::value::Storage;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Address, ProbedLocation, Variable, VariableLocation};
use warpdbg_interp::condition::{NumberKind, Operation, Term};
use warpdbg_ptx::syntax::RegisterId;
use warpdbg_source::types::{FloatFormat, Kind, Type};
use warpdbg_target::ptx_space;

const ADDRESS: NumberKind = NumberKind::Unsigned { bytes: 8 };

/// Where the first byte of a value is.
enum Place {
    Memory(Space, Term),
    /// So many bytes into a variable that registers hold.
    Held(Arc<Variable>, u64),
    /// So many bytes into `threadIdx` or its like.
    Coordinates(Coordinates, u64),
    Constant(Vec<u8>),
}

fn kind_of(ty: &Type) -> Option<NumberKind> {
    let bytes = Some(ty.size as u32).filter(|_| (1..=8).contains(&ty.size))?;
    Some(match ty.kind {
        Kind::Bool => NumberKind::Bool,
        _ if is_signed(ty) => NumberKind::Signed { bytes },
        Kind::Integer { .. } | Kind::Enum { .. } | Kind::Pointer(_) => {
            NumberKind::Unsigned { bytes }
        }
        Kind::Float(FloatFormat::Single) => NumberKind::Single,
        Kind::Float(FloatFormat::Double) => NumberKind::Double,
        _ => return None,
    })
}

fn binary(operation: Operation, kind: NumberKind, left: Term, right: Term) -> Term {
    Term::Binary(operation, kind, [left, right].into())
}

fn convert(from: NumberKind, to: NumberKind, term: Term) -> Term {
    if from == to { term } else { Term::Convert { from, to, operand: term.into() } }
}

fn offset_by(address: Term, bytes: u64) -> Term {
    if bytes == 0 {
        address
    } else {
        binary(Operation::Add, ADDRESS, address, Term::Constant(bytes))
    }
}

fn negated(truth: Term) -> Term {
    binary(Operation::Equal, NumberKind::Bool, truth, Term::Constant(0))
}

impl Place {
    fn offset_by(self, bytes: u64) -> Option<Self> {
        Some(match self {
            Self::Memory(space, address) => Self::Memory(space, offset_by(address, bytes)),
            Self::Held(variable, offset) => Self::Held(variable, offset.checked_add(bytes)?),
            Self::Coordinates(which, offset) => {
                Self::Coordinates(which, offset.checked_add(bytes)?)
            }
            Self::Constant(all) => {
                Self::Constant(all.get(usize::try_from(bytes).ok()?..)?.to_vec())
            }
        })
    }
}

impl Frame<'_> {
    /// Translates a condition for this frame's statement. Returns `None` if it could rule nothing out.
    pub fn warp_test(&self, condition: &Expression) -> Option<Term> {
        self.converted_term(&Binder::new(self).number(&condition.root).ok()?, NumberKind::Bool)
    }

    fn converted_term(&self, number: &Number, to: NumberKind) -> Option<Term> {
        Some(convert(kind_of(&number.value.ty)?, to, self.term(&number.value)?))
    }

    fn term(&self, bound: &Bound) -> Option<Term> {
        let kind = kind_of(&bound.ty)?;
        match &bound.term {
            Node::LaneId => Some(Term::Lane),
            Node::Cast(operand, 0) => self.converted_term(operand, kind),
            Node::Binary(operator, sides) => self.binary_term(operator, sides),
            Node::Choice(parts) => {
                let [condition, yes, no] = &**parts;
                let condition = self.converted_term(condition, NumberKind::Bool)?;
                let [yes, no] = [yes, no].map(|it| self.converted_term(it, kind));
                Some(Term::Choice([condition, yes?, no?].into()))
            }
            Node::Call(function, arguments) => {
                let (apply, argument_type) = function.as_real()?;
                let given = argument_type.map_or(Some(NumberKind::Double), kind_of)?;
                let [x, y] = [arguments.first()?, arguments.last()?].map(|argument| {
                    Some(convert(given, NumberKind::Double, self.converted_term(argument, given)?))
                });
                Some(convert(NumberKind::Double, kind, Term::Maths(apply, [x?, y?].into())))
            }
            _ => {
                Some(Term::Decode(kind, self.bits_at(self.place_of(bound)?, bound.ty.size)?.into()))
            }
        }
    }

    fn binary_term(&self, operator: &Operator, [left, right]: &[Number; 2]) -> Option<Term> {
        let kind = match &operator.rule {
            Rule::Logical => {
                let sides = [left, right].map(|side| self.converted_term(side, NumberKind::Bool));
                let sides = sides.map(|side| side.unwrap_or(Term::Undecided));
                return Some(Term::Logical(operator.symbol == "||", sides.into()));
            }
            Rule::Comparison(common) => kind_of(common)?,
            Rule::Arithmetic | Rule::Shift => kind_of(&operator.ty)?,
            Rule::PointerAndCount | Rule::CountAndPointer | Rule::Distance => return None,
        };
        let right_kind = if matches!(operator.rule, Rule::Shift) { ADDRESS } else { kind };
        let (a, b) = (self.converted_term(left, kind)?, self.converted_term(right, right_kind)?);
        let operation = match operator.symbol {
            ">" => return Some(binary(Operation::Less, kind, b, a)),
            ">=" => return Some(binary(Operation::LessOrEqual, kind, b, a)),
            "!=" => return Some(negated(binary(Operation::Equal, kind, a, b))),
            "<" => Operation::Less,
            "<=" => Operation::LessOrEqual,
            "==" => Operation::Equal,
            "+" => Operation::Add,
            "-" => Operation::Subtract,
            "*" => Operation::Multiply,
            "/" => Operation::Divide,
            "%" => Operation::Remainder,
            "&" => Operation::And,
            "|" => Operation::Or,
            "^" => Operation::Xor,
            "<<" => Operation::ShiftLeft,
            ">>" => Operation::ShiftRight,
            _ => return None,
        };
        Some(binary(operation, kind, a, b))
    }

    fn place_of(&self, bound: &Bound) -> Option<Place> {
        match &bound.term {
            Node::Fixed(value) if value.doubt.is_none() && value.bits.is_none() => {
                match &value.storage {
                    Storage::Computed(bytes) => Some(Place::Constant(bytes.clone())),
                    Storage::Memory(space, address) => {
                        Some(Place::Memory(*space, Term::Constant(*address)))
                    }
                    _ => None,
                }
            }
            Node::Local(variable) | Node::Global(variable) => {
                self.referred_place(self.variable_place(variable)?, &variable.ty)
            }
            Node::Coordinates(which) => Some(Place::Coordinates(*which, 0)),
            Node::Member(whole, path) => {
                let mut place = self.place_of(whole)?;
                for member in path {
                    let is_plain = member.bits.is_none() && !member.is_virtual;
                    place = place.offset_by(member.offset).filter(|_| is_plain)?;
                }
                self.referred_place(place, &path.last()?.ty)
            }
            Node::Deref(base) => self.first_element(base),
            Node::Element { base, index, .. } => self.element_place(base, index, bound.ty.size),
            _ => None,
        }
    }

    /// Returns the place of a reference's target, or any other place as it is.
    fn referred_place(&self, place: Place, ty: &Type) -> Option<Place> {
        let Kind::Reference(to) = &ty.kind else { return Some(place) };
        Some(Place::Memory(to.space, self.bits_at(place, 8)?))
    }

    fn first_element(&self, base: &Bound) -> Option<Place> {
        match &base.ty.kind {
            Kind::Array { .. } => self.place_of(base),
            // The space of a choice between two pointers is not in its type.
            Kind::Pointer(_) if matches!(base.term, Node::Choice(_)) => None,
            Kind::Pointer(to) => Some(Place::Memory(to.space, self.term(base)?)),
            _ => None,
        }
    }

    fn element_place(&self, base: &Bound, index: &Number, size: u64) -> Option<Place> {
        let Place::Memory(space, start) = self.first_element(base)? else { return None };
        let (NumberKind::Signed { .. } | NumberKind::Unsigned { .. }) = kind_of(index.ty())? else {
            return None;
        };
        let mut index = self.converted_term(index, ADDRESS)?;
        if let Kind::Array { count, .. } = base.ty.kind {
            // As an unsigned number, a negative index is outside too.
            let length = Term::Constant(count.unwrap_or(u32::MAX.into()));
            let is_inside = binary(Operation::Less, ADDRESS, index.clone(), length);
            index = Term::Choice([is_inside, index, Term::Undecided].into());
        }
        let distance = binary(Operation::Multiply, ADDRESS, index, Term::Constant(size));
        Some(Place::Memory(space, binary(Operation::Add, ADDRESS, start, distance)))
    }

    fn variable_place(&self, variable: &Arc<Variable>) -> Option<Place> {
        let code = self.code()?;
        let locations = code.function.certain_locations(variable, code.offset);
        let Some(slot) = variable.slot() else {
            let (_, ProbedLocation::Other(location)) = locations.first()? else { return None };
            return self.fixed_place(location);
        };
        let behind = locations.iter().filter_map(|(tag, location)| match location {
            ProbedLocation::Behind(offset) => {
                Some((*tag, offset_by(Term::Slot(slot, u64::MAX), *offset as u64)))
            }
            _ => None,
        });
        Some(match Vec::from_iter(behind) {
            none if none.is_empty() => Place::Held(variable.clone(), 0),
            addresses => Place::Memory(Space::Generic, Term::ByTag(slot, addresses)),
        })
    }

    fn fixed_place(&self, location: &VariableLocation) -> Option<Place> {
        Some(match location {
            VariableLocation::Constant(bits) => Place::Constant(bits.to_le_bytes().into()),
            VariableLocation::InMemory(Address::Static(space, address)) => {
                Place::Memory(*space, Term::Constant(*address))
            }
            VariableLocation::InMemory(Address::Frame(offset)) => {
                Place::Memory(Space::Local, offset_by(Term::Depot, *offset as u64))
            }
            VariableLocation::InMemory(Address::DynamicShared) => {
                let start = self.code()?.function.dynamic_shared_start;
                Place::Memory(
                    Space::Shared,
                    Term::Constant(
                        start.filter(|_| self.code().is_some_and(|it| it.function.is_kernel))?,
                    ),
                )
            }
            _ => return None,
        })
    }

    /// Returns the bits of the `size` bytes at a place.
    fn bits_at(&self, place: Place, size: u64) -> Option<Term> {
        match place {
            Place::Memory(space, address) => size
                .is_power_of_two()
                .then(|| Term::Load(ptx_space(space), address.into(), size as usize)),
            Place::Constant(bytes) => {
                Some(Term::Constant(bits_of(bytes.get(..size as usize)?) as u64))
            }
            Place::Coordinates(which, offset) => {
                let axis = [0, 4, 8].iter().position(|at| (*at, 4) == (offset, size))?;
                Some(match which {
                    Coordinates::ThreadIdx => Term::ThreadIndex(axis),
                    Coordinates::BlockIdx => Term::BlockIndex(axis),
                    Coordinates::BlockDim => Term::BlockSize(axis),
                    Coordinates::GridDim => Term::GridSize(axis),
                })
            }
            Place::Held(variable, offset) => {
                let (code, slot) = (self.code()?, variable.slot()?);
                let locations = code.function.certain_locations(&variable, code.offset).into_iter();
                let cases = locations.filter_map(|(tag, location)| {
                    Some((tag, self.held_bits(slot, location, offset, size)?))
                });
                Some(Term::ByTag(slot, cases.collect()))
            }
        }
    }

    /// Returns the bits of `size` bytes of a variable, which must lie in one register.
    fn held_bits(
        &self,
        slot: u32,
        location: ProbedLocation,
        offset: u64,
        size: u64,
    ) -> Option<Term> {
        let mask = |register: RegisterId, offset: u64| {
            let width = self.code()?.function.statements()?.registers[register.0].ty.width();
            let wanted =
                (offset + size <= 8).then(|| u64::MAX >> (64 - 8 * size) << (8 * offset))?;
            Some(wanted & u64::MAX >> 64_u32.saturating_sub(width))
        };
        let shifted = |bits, bytes| match bytes {
            0 => bits,
            _ => binary(Operation::ShiftRight, ADDRESS, bits, Term::Constant(8 * bytes)),
        };
        match location {
            ProbedLocation::Kept(register) => {
                Some(shifted(Term::Slot(slot, mask(register, offset)?), offset))
            }
            ProbedLocation::Parts(parts) => {
                let mut within = offset;
                let holds_start = |(_, bytes): &(_, u64)| {
                    within.checked_sub(*bytes).map(|rest| within = rest).is_none()
                };
                let (register, bytes) = parts.into_iter().find(holds_start)?;
                let register = register.filter(|_| within + size <= bytes)?;
                Some(shifted(Term::Register(register, mask(register, within)?), within))
            }
            ProbedLocation::Other(fixed) => {
                self.bits_at(self.fixed_place(&fixed)?.offset_by(offset)?, size)
            }
            ProbedLocation::Behind(_) => None,
        }
    }
}

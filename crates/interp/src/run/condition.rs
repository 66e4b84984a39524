//! A breakpoint's condition, evaluated for a whole warp as it comes there.
//!
//! The test only rules lanes out. Where anything is unset, unreadable or undefined, a lane halts, and the
//! debugger's own evaluator has the last word. The result depends on the state alone, so a repeat of
//! the run halts in the same places.

use crate::decode::Frame;
use crate::machine::{Core, Destination, LANES, Plane, Row, lanes, lanes_where};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use warpdbg_ptx::syntax::{RegisterId, Space};

/// The test that some lane must pass, for its warp to halt at a breakpoint.
#[derive(Debug)]
pub struct Condition {
    /// A term of the kind [`NumberKind::Bool`].
    pub test: Term,
    /// The indices that a thread must have, along each axis.
    pub threads: [RangeInclusive<u32>; 3],
    /// Set once one of those threads has come to the breakpoint.
    pub was_tested: Arc<AtomicBool>,
}

/// Two conditions are equal only if they are one.
impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Condition {}

/// The type of a number. In a term an integer is extended to 64 bits, and any float is a double.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumberKind {
    Bool,
    Signed { bytes: u32 },
    Unsigned { bytes: u32 },
    Single,
    Double,
}

/// One of C's binary operators.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Equal,
}

/// An expression with a value in each lane.
#[derive(Debug, Clone)]
pub enum Term {
    /// Only the debugger can evaluate it.
    Undecided,
    Constant(u64),
    ThreadIndex(usize),
    BlockIndex(usize),
    BlockSize(usize),
    GridSize(usize),
    Lane,
    /// The local address of the function's depot.
    Depot,
    /// The bits of a register that a mask selects.
    Register(RegisterId, u64),
    /// The bits that a mask selects, of the value that a probe has saved in a slot.
    Slot(u32, u64),
    /// The term that goes with the tag of a slot.
    ByTag(u32, Vec<(u32, Term)>),
    /// The 1, 2, 4 or 8 bytes at an address.
    Load(Space, Box<Term>, usize),
    /// The number whose bits, as memory holds them, a term gives.
    Decode(NumberKind, Box<Term>),
    Convert {
        from: NumberKind,
        to: NumberKind,
        operand: Box<Term>,
    },
    /// Both sides are of the kind, except for the count of a shift. A comparison gives 0 or 1.
    Binary(Operation, NumberKind, Box<[Term; 2]>),
    /// `||` if the flag is set, and otherwise `&&`. Either side can settle it.
    Logical(bool, Box<[Term; 2]>),
    /// A condition, and the values if it holds and if it does not.
    Choice(Box<[Term; 3]>),
    /// A function of two doubles.
    Maths(fn(f64, f64) -> f64, Box<[Term; 2]>),
}

/// A term's value in each lane, with the mask of the lanes in which it has none.
struct Values {
    bits: [u64; LANES],
    undecided: u32,
}

impl Values {
    fn from_fn(value: impl Fn(usize) -> u64) -> Self {
        Self { bits: std::array::from_fn(value), undecided: 0 }
    }

    /// Joins the halves of a register, and keeps the bits that a mask selects.
    fn of_rows(low: &Row, high: &Row, mask: u64) -> Self {
        Self::from_fn(|lane| (u64::from(high[lane]) << 32 | u64::from(low[lane])) & mask)
    }

    /// Replaces each lane's value. A lane for which `change` gives `None` becomes undecided.
    #[inline(always)]
    fn change(mut self, change: impl Fn(usize, u64) -> Option<u64>) -> Self {
        for (lane, bits) in self.bits.iter_mut().enumerate() {
            let changed = change(lane, *bits);
            self.undecided |= u32::from(changed.is_none()) << lane;
            *bits = changed.unwrap_or(0);
        }
        self
    }

    #[inline(always)]
    fn combine(mut self, other: &Self, combine: impl Fn(u64, u64) -> Option<u64>) -> Self {
        self.undecided |= other.undecided;
        self.change(|lane, bits| combine(bits, other.bits[lane]))
    }

    /// Returns the lanes in which the value is certain, and is or is not zero.
    fn surely(&self, truth: bool) -> u32 {
        lanes_where(u32::MAX, |lane| (self.bits[lane] != 0) == truth) & !self.undecided
    }

    /// Takes the values of some lanes from another.
    fn merge(mut self, other: &Self, chosen: u32) -> Self {
        lanes(chosen).for_each(|lane| self.bits[lane] = other.bits[lane]);
        self.undecided = self.undecided & !chosen | other.undecided & chosen;
        self
    }
}

impl NumberKind {
    fn is_float(self) -> bool {
        matches!(self, Self::Single | Self::Double)
    }

    /// Wraps integers or rounds doubles, so that they are numbers of this kind.
    fn narrow(self, values: Values) -> Values {
        let unused = |bytes| 64 - 8 * bytes;
        match self {
            Self::Bool => values.change(|_, bits| Some((bits != 0).into())),
            Self::Signed { bytes } => values
                .change(|_, bits| Some(((bits << unused(bytes)) as i64 >> unused(bytes)) as u64)),
            Self::Unsigned { bytes } => {
                values.change(|_, bits| Some(bits & u64::MAX >> unused(bytes)))
            }
            Self::Single => {
                values.change(|_, bits| Some(f64::from(f64::from_bits(bits) as f32).to_bits()))
            }
            Self::Double => values,
        }
    }

    fn convert(self, to: Self, values: Values) -> Values {
        /// A double holds every integer up to this.
        const EXACT: u64 = 1 << 53;
        let real = f64::from_bits;
        to.narrow(match (self, to) {
            _ if self.is_float() == to.is_float() => values,
            (_, Self::Bool) => values.change(|_, bits| Some((real(bits) != 0.0).into())),
            // C leaves a float undefined that is out of the integer's range.
            (_, Self::Signed { bytes } | Self::Unsigned { bytes }) => {
                let end = (1_u64 << (8 * bytes - 1)) as f64;
                let range = if to == (Self::Signed { bytes }) { -end..end } else { 0.0..end };
                values
                    .change(|_, bits| range.contains(&real(bits)).then(|| real(bits) as i64 as u64))
            }
            (Self::Signed { .. }, _) => values.change(|_, bits| {
                ((bits as i64).unsigned_abs() <= EXACT).then(|| (bits as i64 as f64).to_bits())
            }),
            _ => values.change(|_, bits| (bits <= EXACT).then(|| (bits as f64).to_bits())),
        })
    }
}

impl Operation {
    fn apply(self, kind: NumberKind, left: Values, right: &Values) -> Values {
        let (real, is_signed) = (f64::from_bits, matches!(kind, NumberKind::Signed { .. }));
        let width = match kind {
            NumberKind::Signed { bytes } | NumberKind::Unsigned { bytes } => 8 * u64::from(bytes),
            _ => 0,
        };
        macro_rules! each {
            (|$a:ident, $b:ident| $value:expr) => {
                left.combine(right, |$a, $b| $value)
            };
        }
        let result = match self {
            Self::Less if kind.is_float() => return each!(|a, b| Some((real(a) < real(b)).into())),
            Self::Less if is_signed => return each!(|a, b| Some(((a as i64) < b as i64).into())),
            Self::Less => return each!(|a, b| Some((a < b).into())),
            Self::LessOrEqual if kind.is_float() => {
                return each!(|a, b| Some((real(a) <= real(b)).into()));
            }
            Self::LessOrEqual if is_signed => {
                return each!(|a, b| Some((a as i64 <= b as i64).into()));
            }
            Self::LessOrEqual => return each!(|a, b| Some((a <= b).into())),
            Self::Equal if kind.is_float() => {
                return each!(|a, b| Some((real(a) == real(b)).into()));
            }
            Self::Equal => return each!(|a, b| Some((a == b).into())),
            Self::Add if kind.is_float() => each!(|a, b| Some((real(a) + real(b)).to_bits())),
            Self::Subtract if kind.is_float() => each!(|a, b| Some((real(a) - real(b)).to_bits())),
            Self::Multiply if kind.is_float() => each!(|a, b| Some((real(a) * real(b)).to_bits())),
            Self::Divide if kind.is_float() => each!(|a, b| Some((real(a) / real(b)).to_bits())),
            Self::Add => each!(|a, b| Some(a.wrapping_add(b))),
            Self::Subtract => each!(|a, b| Some(a.wrapping_sub(b))),
            Self::Multiply => each!(|a, b| Some(a.wrapping_mul(b))),
            Self::Divide if is_signed => {
                each!(|a, b| Some((a as i64).checked_div(b as i64)? as u64))
            }
            Self::Divide => each!(|a, b| a.checked_div(b)),
            Self::Remainder if is_signed => {
                each!(|a, b| Some((a as i64).checked_rem(b as i64)? as u64))
            }
            Self::Remainder => each!(|a, b| a.checked_rem(b)),
            Self::And => each!(|a, b| Some(a & b)),
            Self::Or => each!(|a, b| Some(a | b)),
            Self::Xor => each!(|a, b| Some(a ^ b)),
            Self::ShiftLeft => each!(|a, b| (b < width).then(|| a << b)),
            Self::ShiftRight if is_signed => {
                each!(|a, b| (b < width).then(|| (a as i64 >> b) as u64))
            }
            Self::ShiftRight => each!(|a, b| (b < width).then(|| a >> b)),
        };
        kind.narrow(result)
    }
}

/// The lanes of one warp, in the call that has come to a breakpoint.
pub(super) struct Arrived<'a, 'core> {
    pub core: &'a mut Core<'core>,
    pub frame: &'a Frame,
    pub lanes: u32,
    /// The lanes whose path has depended on something unset, so that their variables are in doubt.
    pub doubtful: u32,
}

impl Arrived<'_, '_> {
    /// Returns whether a lane may meet the condition.
    pub fn may_meet(&mut self, condition: &Condition) -> bool {
        let mut selected = self.lanes;
        for (axis, range) in
            condition.threads.iter().enumerate().filter(|(_, it)| **it != (0..=u32::MAX))
        {
            let indices = self.core.geometry.thread_indices(self.core.warp, axis);
            selected = lanes_where(selected, |lane| range.contains(&indices[lane]));
        }
        if selected == 0 {
            return false;
        }
        // Other cores read this too, so it is written only once.
        if !condition.was_tested.load(Ordering::Relaxed) {
            condition.was_tested.store(true, Ordering::Relaxed);
        }
        selected & (self.doubtful | !self.evaluate(&condition.test, selected).surely(false)) != 0
    }

    fn rows(&self, place: Option<Destination>, mask: u64) -> Values {
        let Some(place) = place else { return self.undecided() };
        let read = |place: Destination| {
            let high = place.high.map_or(&[0; LANES], |row| &self.core.rows[row as usize]);
            Values::of_rows(&self.core.rows[place.low as usize], high, mask)
        };
        let undecided = if self.core.is_tracking() { read(place.unset()).surely(true) } else { 0 };
        Values { undecided, ..read(place) }
    }

    fn load(
        &mut self,
        space: Space,
        addresses: &Values,
        wanted: u32,
        size: usize,
    ) -> Option<Values> {
        let known = Some(wanted & !addresses.undecided).filter(|lanes| *lanes != 0)?;
        let is_tracking = self.core.is_tracking();
        let mut read = |plane| {
            let [low, high] = self.core.peek((space, plane, &addresses.bits), known, size)?;
            Some(Values::of_rows(&low, &high, u64::MAX))
        };
        let unset = if is_tracking { read(Plane::Unset)?.surely(true) } else { 0 };
        Some(Values { undecided: unset | !known, ..read(Plane::Values)? })
    }

    fn undecided(&self) -> Values {
        Values { bits: [0; LANES], undecided: u32::MAX }
    }

    /// Evaluates a term. Only the `wanted` lanes need a value.
    fn evaluate(&mut self, term: &Term, wanted: u32) -> Values {
        let (same, geometry) = (|bits: u64| Values::from_fn(|_| bits), self.core.geometry);
        match term {
            Term::Undecided => self.undecided(),
            Term::Constant(bits) => same(*bits),
            Term::ThreadIndex(axis) => {
                let indices = geometry.thread_indices(self.core.warp, *axis);
                Values::from_fn(|lane| indices[lane].into())
            }
            Term::BlockIndex(axis) => same(geometry.block_index(self.core.block)[*axis].into()),
            Term::BlockSize(axis) => same(geometry.block[*axis].into()),
            Term::GridSize(axis) => same(geometry.grid[*axis].into()),
            Term::Lane => Values::from_fn(|lane| lane as u64),
            Term::Depot => same((self.core.frame.start + self.frame.depot.start).into()),
            Term::Register(register, mask) => self.rows(self.frame.find(*register), *mask),
            Term::Slot(slot, mask) => {
                self.rows(self.frame.slot(*slot).map(|(_, value)| value), *mask)
            }
            Term::ByTag(slot, cases) => {
                let Some((row, _)) = self.frame.slot(*slot) else { return self.undecided() };
                let (tags, mut found) = (self.core.rows[row as usize], self.undecided());
                for (tag, term) in cases {
                    match lanes_where(wanted, |lane| tags[lane] == *tag) {
                        0 => {}
                        all if all == wanted => return self.evaluate(term, wanted),
                        some => found = found.merge(&self.evaluate(term, some), some),
                    }
                }
                found
            }
            Term::Load(space, address, size) => {
                let addresses = self.evaluate(address, wanted);
                self.load(*space, &addresses, wanted, *size).unwrap_or_else(|| self.undecided())
            }
            Term::Decode(NumberKind::Single, bits) => (self.evaluate(bits, wanted))
                .change(|_, bits| Some(f64::from(f32::from_bits(bits as u32)).to_bits())),
            Term::Decode(kind, bits) => kind.narrow(self.evaluate(bits, wanted)),
            Term::Convert { from, to, operand } => {
                from.convert(*to, self.evaluate(operand, wanted))
            }
            Term::Binary(operation, kind, sides) => {
                let left = self.evaluate(&sides[0], wanted);
                operation.apply(*kind, left, &self.evaluate(&sides[1], wanted))
            }
            Term::Logical(decisive, sides) => {
                let left = self.evaluate(&sides[0], wanted);
                let open = wanted & !left.surely(*decisive);
                if open == 0 {
                    return left;
                }
                let right = self.evaluate(&sides[1], open);
                // Where the left side is undecided, the right one counts only if it settles the result.
                let taken = open & (!left.undecided | right.surely(*decisive));
                left.merge(&right, taken)
            }
            Term::Choice(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| self.evaluate(part, wanted));
                let chosen = no.merge(&yes, condition.surely(true));
                Values { undecided: chosen.undecided | condition.undecided, ..chosen }
            }
            Term::Maths(function, arguments) => {
                let [x, y] = arguments.each_ref().map(|argument| self.evaluate(argument, wanted));
                x.combine(&y, |x, y| Some(function(f64::from_bits(x), f64::from_bits(y)).to_bits()))
            }
        }
    }
}

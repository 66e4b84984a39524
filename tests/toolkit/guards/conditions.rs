//! Random conditions over the variables of `operands.cu`, with what C makes of them.

use fastrand::Rng;

/// A value of one of C's arithmetic types.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Number {
    Int(i32),
    Unsigned(u32),
    Long(i64),
    UnsignedLong(u64),
    Float(f32),
    Double(f64),
}
use Number::*;

/// Evaluates an expression on a [`Number`], whichever type that has.
macro_rules! each {
    ($number:expr, $inner:ident => $result:expr) => {
        match $number {
            Int($inner) => $result,
            Unsigned($inner) => $result,
            Long($inner) => $result,
            UnsignedLong($inner) => $result,
            Float($inner) => $result,
            Double($inner) => $result,
        }
    };
}

const TYPES: [&str; 6] = ["int", "unsigned", "long long", "unsigned long long", "float", "double"];

impl Number {
    /// Returns the type's place in `TYPES`, where the usual conversions go upwards.
    fn rank(self) -> usize {
        match self {
            Int(_) => 0,
            Unsigned(_) => 1,
            Long(_) => 2,
            UnsignedLong(_) => 3,
            Float(_) => 4,
            Double(_) => 5,
        }
    }

    #[allow(clippy::unnecessary_cast)]
    fn to(self, rank: usize) -> Self {
        each!(self, x => [Int(x as i32), Unsigned(x as u32), Long(x as i64), UnsignedLong(x as u64), Float(x as f32), Double(x as f64)][rank])
    }

    fn whole(self) -> i128 {
        each!(self, x => x as i128)
    }

    fn real(self) -> f64 {
        let Double(real) = self.to(5) else { unreachable!() };
        real
    }

    pub fn bits(self) -> u64 {
        match self {
            Float(real) => real.to_bits().into(),
            Double(real) => real.to_bits(),
            integer => integer.whole() as u64,
        }
    }

    /// Returns a number that is often at an edge, and often small, so that two are equal.
    pub fn random(rank: usize, random: &mut Rng) -> Self {
        let specials = [f64::NAN, f64::INFINITY, -f64::INFINITY];
        let reals = [&specials[..], &[-0.0, 0.1, 0.1_f32.into(), -0.7, 1e-40, 1e300]].concat();
        match random.u8(..4) {
            0 | 1 => Int(random.i32(-3..9)),
            _ if rank >= 4 => Double(reals[random.usize(..reals.len())]),
            2 => UnsignedLong(
                (1_u64 << [31, 32, 63][random.usize(..3)]).wrapping_add_signed(random.i64(-1..=1)),
            ),
            _ => UnsignedLong(random.u64(..)),
        }
        .to(rank)
    }

    fn apply(self, operator: &str, other: Self) -> Self {
        let is_shift = matches!(operator, "<<" | ">>");
        let rank = if is_shift { self.rank() } else { self.rank().max(other.rank()) };
        let (a, b) = (self.to(rank), other.to(rank));
        match (operator, a, b) {
            ("+", Float(a), Float(b)) => return Float(a + b),
            ("-", Float(a), Float(b)) => return Float(a - b),
            ("*", Float(a), Float(b)) => return Float(a * b),
            ("+", Double(a), Double(b)) => return Double(a + b),
            ("-", Double(a), Double(b)) => return Double(a - b),
            ("*", Double(a), Double(b)) => return Double(a * b),
            _ => {}
        }
        let (a, b) = (a.whole(), b.whole());
        let whole = match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a.wrapping_mul(b),
            "/" => a / b,
            "%" => a % b,
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "<<" => a << b,
            _ => a >> b,
        };
        UnsignedLong(whole as u64).to(rank)
    }
}

/// The variables that conditions name, each with its type's rank.
pub const VARIABLES: [(&str, usize); 17] = [
    ("i", 0),
    ("u", 1),
    ("l", 2),
    ("ul", 3),
    ("f", 4),
    ("d", 5),
    ("s", 0),
    ("c", 0),
    ("b", 0),
    ("count", 0),
    ("pair.high", 0),
    ("pair.weight", 4),
    ("tile[5]", 0),
    ("stack[2]", 0),
    ("threadIdx.y", 1),
    ("blockIdx.z", 1),
    ("gridDim.y", 1),
];

/// Works out a result from the values of `VARIABLES`.
type Work<T> = Box<dyn Fn(&[Number]) -> T>;

struct Term {
    text: String,
    rank: usize,
    work: Work<Number>,
}

impl Term {
    fn constant(value: Number) -> Self {
        let text = match value {
            Float(_) | Double(_) if !value.real().is_finite() => {
                return Self::constant(Double(0.3));
            }
            Float(_) | Double(_) => format!("{:e}", value.real()),
            _ => format!("{}ull", value.bits()),
        };
        let text = format!("({})({text})", TYPES[value.rank()]);
        Self { text, rank: value.rank(), work: Box::new(move |_| value) }
    }

    fn random(depth: u8, random: &mut Rng) -> Self {
        if depth == 0 || random.u8(..4) == 0 {
            let index = random.usize(..VARIABLES.len());
            let (name, rank) = VARIABLES[index];
            return Self { text: name.to_owned(), rank, work: Box::new(move |all| all[index]) };
        }
        let Self { text, rank, work } = Self::random(depth - 1, random);
        let (is_real, bits) = (rank >= 4, if rank < 2 { 32 } else { 64 });
        let operator = ["cast", "abs", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]
            [random.usize(..if is_real { 5 } else { 12 })];
        let other = match operator {
            "abs" if is_real => {
                let work = Box::new(move |all: &[_]| Double(work(all).real().abs()).to(rank));
                return Self { text: format!("fabs({text})"), rank, work };
            }
            "cast" | "abs" => {
                let rank = random.usize(if is_real { 4 } else { 0 }..6);
                let text = format!("({})({text})", TYPES[rank]);
                return Self { text, rank, work: Box::new(move |all| work(all).to(rank)) };
            }
            "<<" | ">>" => Self::constant(Int(random.i32(0..bits))),
            "/" | "%" if bits == 32 && random.bool() => {
                Self::constant(Int(random.i32(1..) >> random.u8(..31) | 1))
            }
            "/" | "%" if bits == 32 => Self::constant(Int([1, 3, 6, 32, 1000][random.usize(..5)])),
            "/" | "%" => Self::constant(Long(1 << random.u8(..63))),
            _ => loop {
                let other = Self::operand(depth - 1, rank, random);
                if other.rank < 4 || "+-*".contains(operator) {
                    break other;
                }
            },
        };
        let text = format!("({text} {operator} {})", other.text);
        let rank = if matches!(operator, "<<" | ">>") { rank } else { rank.max(other.rank) };
        Self { text, rank, work: Box::new(move |all| work(all).apply(operator, (other.work)(all))) }
    }

    /// Returns a random operand for a term of this rank.
    fn operand(depth: u8, rank: usize, random: &mut Rng) -> Self {
        match random.u8(..4) {
            0 => Self::constant(Number::random(rank, random)),
            1 => Self::constant(Number::random(if rank == 4 { 5 } else { 0 }, random)),
            _ => Self::random(depth, random),
        }
    }
}

type Property = fn(f64) -> bool;
type Relation = fn(&Number, &Number) -> bool;

/// A condition as C text, and as a function that says whether it holds.
pub struct Condition {
    pub text: String,
    pub holds: Work<bool>,
}

impl Condition {
    pub fn random(depth: u8, random: &mut Rng) -> Self {
        if depth == 0 || random.bool() {
            return Self::simple(random);
        }
        let (a, b) = (Self::random(depth - 1, random), Self::random(depth - 1, random));
        let (text, holds): (_, Work<bool>) = match random.u8(..5) {
            0 => (format!("!({})", a.text), Box::new(move |all| !(a.holds)(all))),
            1 | 2 => (
                format!("({} && {})", a.text, b.text),
                Box::new(move |all| (a.holds)(all) && (b.holds)(all)),
            ),
            _ => (
                format!("({} || {})", a.text, b.text),
                Box::new(move |all| (a.holds)(all) || (b.holds)(all)),
            ),
        };
        Self { text, holds }
    }

    fn simple(random: &mut Rng) -> Self {
        let Term { text, rank, work } = Term::random(2, random);
        let tests: [(_, Property); 4] = [
            ("", |x| x != 0.0),
            ("isnan", f64::is_nan),
            ("isinf", f64::is_infinite),
            ("isfinite", f64::is_finite),
        ];
        if random.u8(..4) == 0 {
            let (name, test) = tests[random.usize(..if rank >= 4 { 4 } else { 1 })];
            let holds = Box::new(move |all: &[_]| test(work(all).real()));
            return Self { text: format!("{name}({text})"), holds };
        }
        let relations: [(_, Relation); 6] = [
            ("<", Number::lt),
            ("<=", Number::le),
            (">", Number::gt),
            (">=", Number::ge),
            ("==", Number::eq),
            ("!=", Number::ne),
        ];
        let ((symbol, relation), other) =
            (relations[random.usize(..6)], Term::operand(1, rank, random));
        let (text, rank) = (format!("{text} {symbol} {}", other.text), rank.max(other.rank));
        let holds = move |all: &[_]| relation(&work(all).to(rank), &(other.work)(all).to(rank));
        Self { text, holds: Box::new(holds) }
    }
}

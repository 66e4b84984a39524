//! Runs a guard's test for one thread, from the text that `nvdisasm` gives for it. It knows nothing
//! of the encoding, and refuses any form that it does not expect.

use super::SWITCH;
use crate::support::Run;
use crate::support::needs::tool;
use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use warpdbg_cuda::{Pc, Register, Space};
use warpdbg_guard::Detour;

/// Writes a branch's target as a listing has it. A branch reaches less far than the addresses that
/// an unloaded cubin is given.
pub fn target(pc: Pc) -> String {
    format!("{:#x}", pc.0 & ((1 << 56) - 1))
}

/// The text of each piece of code, with branches as they would be at its address. One run of
/// `nvdisasm` serves all.
pub fn disassemble(pieces: &[(Pc, &[u128])]) -> Vec<Vec<String>> {
    if pieces.is_empty() {
        return Vec::new();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let words = pieces.iter().flat_map(|(_, code)| *code);
    std::fs::write(&file, Vec::from_iter(words.flat_map(|word| word.to_le_bytes()))).unwrap();
    let listing =
        Run::of(Command::new(tool("nvdisasm")).args(["-b", "SM90", "-ndf"]).arg(file.path()));
    let listing = listing.expect_status(0).stdout;
    let mut lines = listing.lines().filter_map(|line| {
        let (offset, text) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        Some((u64::from_str_radix(offset, 16).unwrap(), text.trim().trim_end_matches([';', ' '])))
    });
    let mut text_at = |pc: u64| match lines.next().unwrap() {
        (offset, text) if text.contains("BRA") => {
            let (branch, to) = text.rsplit_once(' ').unwrap();
            format!("{branch} {}", target(Pc(number(to).wrapping_sub(offset).wrapping_add(pc))))
        }
        (_, text) => text.to_owned(),
    };
    pieces
        .iter()
        .map(|(start, code)| (start.0..).step_by(16).take(code.len()).map(&mut text_at).collect())
        .collect()
}

pub fn disassemble_all<'a>(all: impl Iterator<Item = &'a Detour>) -> Vec<Vec<String>> {
    disassemble(&Vec::from_iter(all.map(|detour| (detour.start, &detour.code[..]))))
}

fn number(text: &str) -> u64 {
    match text.strip_prefix('-') {
        Some(rest) => number(rest).wrapping_neg(),
        None => u64::from_str_radix(text.strip_prefix("0x").expect(text), 16).unwrap(),
    }
}

/// The state of one simulated thread.
#[derive(Clone)]
pub struct Thread<'a> {
    pub registers: HashMap<Register, u32>,
    /// The special registers, by their names in a listing.
    pub specials: HashMap<String, u32>,
    pub memory: &'a dyn Fn(Space, u64) -> u32,
    pub is_switched_on: bool,
    pub written: BTreeSet<Register>,
}

impl<'a> Thread<'a> {
    pub fn new(
        block: [u32; 3],
        thread: [u32; 3],
        lane: u32,
        memory: &'a dyn Fn(Space, u64) -> u32,
    ) -> Self {
        let axes = |name: &'static str, values: [u32; 3]| {
            ["X", "Y", "Z"].map(|axis| format!("SR_{name}.{axis}")).into_iter().zip(values)
        };
        let others = [("SR_LANEID".to_owned(), lane), ("SR_CgaCtaId".to_owned(), 3)];
        let specials = axes("CTAID", block).chain(axes("TID", thread)).chain(others).collect();
        let (registers, written) = Default::default();
        Self { registers, specials, memory, is_switched_on: true, written }
    }

    /// Runs a guard's test, and returns whether the thread comes to the breakpoint.
    pub fn passes(&mut self, listing: &[String], site: Pc) -> bool {
        let end = listing.iter().position(|text| text.contains("BRA")).unwrap();
        listing[..end].iter().for_each(|text| self.run(text));
        // The branch must not divide a warp.
        let predicate =
            listing[end - 1].strip_prefix("VOTE.ANY ").unwrap().split(',').next().unwrap();
        assert_eq!(listing[end], format!("@{predicate} BRA {}", target(site)));
        self.holds(predicate)
    }

    pub fn holds(&self, text: &str) -> bool {
        match text.strip_prefix('!') {
            Some(rest) => !self.holds(rest),
            None => text == "PT" || self.word(text) == 1,
        }
    }

    pub fn word(&self, text: &str) -> u32 {
        match (text.split_at(1), Register::parse(text)) {
            (_, Some(register)) => {
                *self.registers.get(&register).unwrap_or_else(|| panic!("{text} is not set"))
            }
            (("R", "Z"), _) => 0,
            (("-", rest), _) => self.word(rest).wrapping_neg(),
            (("~", rest), _) => !self.word(rest),
            _ => number(text) as u32,
        }
    }

    fn pair(&self, text: &str) -> u64 {
        match Register::parse(text) {
            Some(Register::General(low)) if low % 2 == 0 => {
                u64::from(self.word(&format!("R{}", low + 1))) << 32 | u64::from(self.word(text))
            }
            _ => panic!("{text} is no pair"),
        }
    }

    fn real(&self, text: &str, is_double: bool) -> f64 {
        match text.trim_start_matches(['+', '-']) {
            rest if text.starts_with("-R") => -self.real(rest, is_double),
            "QNAN" => f64::NAN,
            rest if rest.starts_with('R') && is_double => f64::from_bits(self.pair(rest)),
            rest if rest.starts_with('R') => f32::from_bits(self.word(rest)).into(),
            _ => text.parse::<f32>().expect(text).into(),
        }
    }

    pub fn set(&mut self, text: &str, value: u32) {
        let register = Register::parse(text).expect(text);
        self.registers.insert(register, value);
        self.written.insert(register);
    }

    fn set_real(&mut self, text: &str, value: f64, is_double: bool) {
        if !is_double {
            return self.set(text, (value as f32).to_bits());
        }
        let low: u8 = text[1..].parse().unwrap();
        assert_eq!(low % 2, 0);
        self.set(text, value.to_bits() as u32);
        self.set(&format!("R{}", low + 1), (value.to_bits() >> 32) as u32);
    }

    /// Evaluates an operand such as `[R2+0x10]`, whose register is a pair.
    pub fn global_address(&self, text: &str) -> u64 {
        let mut terms = text.trim_matches(['[', ']']).split('+');
        self.pair(terms.next().unwrap()) + terms.map(number).sum::<u64>()
    }

    /// Evaluates an operand such as `[R1+0x10]` or `c[0x0][R2]`.
    fn address(&self, text: &str) -> u64 {
        let inside = text.trim_start_matches("c[0x0]").trim_matches(['[', ']']);
        inside.split('+').map(|term| u64::from(self.word(term))).sum()
    }

    pub fn run(&mut self, text: &str) {
        let mut words = text.split([' ', ',']).filter(|word| !word.is_empty()).peekable();
        if words.next_if(|word| word.starts_with('@')).is_some_and(|guard| !self.holds(&guard[1..]))
        {
            return;
        }
        let (name, operands) = (words.next().unwrap(), Vec::from_iter(words));
        let parts = Vec::from_iter(name.split('.'));
        match (&parts[..], &operands[..]) {
            (["NOP"], []) => {}
            (["VOTE", "ANY"], [to, from]) => self.set(to, self.holds(from).into()),
            (["ISETP" | "FSETP" | "DSETP", ..], [to, "PT", rest @ ..]) => {
                self.set(to, self.compare(&parts, rest).into())
            }
            (["IADD3"], [to, carry, a, b, "RZ"]) => {
                // A negated operand is its complement plus one, so subtracting 0 carries.
                let b = b
                    .strip_prefix("-R")
                    .map_or(self.word(b).into(), |_| u64::from(!self.word(&b[1..])) + 1);
                let sum = u64::from(self.word(a)) + b;
                self.set(to, sum as u32);
                self.set(carry, (sum >> 32) as u32);
            }
            ([operation @ ("FADD" | "FMUL" | "DADD" | "DMUL")], [to, a, b]) => {
                let is_double = operation.starts_with('D');
                let [a, b] = [a, b].map(|operand| self.real(operand, is_double));
                let result = if operation.ends_with("ADD") { a + b } else { a * b };
                self.set_real(to, result, is_double);
            }
            (["F2F", to_size, from_size], [to, from]) => {
                self.set_real(to, self.real(from, *from_size == "F64"), *to_size == "F64")
            }
            (["I2F", sizes @ ..], [to, from]) => {
                let whole = match sizes.strip_prefix(&["F64"]).unwrap_or(sizes) {
                    [] => i128::from(self.word(from) as i32),
                    ["U32"] => self.word(from).into(),
                    ["S64"] => (self.pair(from) as i64).into(),
                    ["U64"] => self.pair(from).into(),
                    _ => panic!("{text}"),
                };
                let is_double = sizes.first() == Some(&"F64");
                let rounded = if is_double { whole as f64 } else { (whole as f32).into() };
                self.set_real(to, rounded, is_double);
            }
            (_, [to, rest @ ..]) => self.set(to, self.result(&parts, rest).expect(text)),
            _ => panic!("{text}"),
        }
    }

    fn result(&self, name: &[&str], operands: &[&str]) -> Option<u32> {
        let (word, read) = (|text| self.word(text), self.memory);
        Some(match (name, operands) {
            (["MOV"], [from]) => word(from),
            (["S2R"], [which]) => self.specials[*which],
            (["SEL"], [a, b, which]) => word(if self.holds(which) { a } else { b }),
            (["IADD3"], [a, b, "RZ"]) => word(a).wrapping_add(word(b)),
            (["IADD3", "X"], [a, b, "RZ", carry, "!PT"]) => {
                word(a).wrapping_add(word(b)).wrapping_add(self.holds(carry).into())
            }
            // The other names are `nvdisasm`'s for certain operands.
            (["IMAD"] | ["IMAD", "MOV" | "SHL" | "IADD"], [a, b, c]) => {
                word(a).wrapping_mul(word(b)).wrapping_add(word(c))
            }
            (["IMAD", "HI", "U32"], [a, b, "RZ"]) => {
                ((u64::from(word(a)) * u64::from(word(b))) >> 32) as u32
            }
            (["LOP3", "LUT"], [a, b, "RZ", table, "!PT"]) => {
                let bit = |at: u32| {
                    word(table) >> (4 * (word(a) >> at & 1) + 2 * (word(b) >> at & 1)) & 1
                };
                (0..32).map(|at| bit(at) << at).sum()
            }
            (["SHF", direction, kind, half @ ..], [low, count, high]) => {
                let whole = u64::from(word(high)) << 32 | u64::from(word(low));
                let shifted = match (*direction, *kind) {
                    ("L", "U64") => whole << word(count),
                    ("R", "U64") => whole >> word(count),
                    ("R", "S64") => (whole as i64 >> word(count)) as u64,
                    _ => return None,
                };
                (if half == ["HI"] { shifted >> 32 } else { shifted }) as u32
            }
            (["LDL"], [at]) => read(Space::Local, self.address(at)),
            (["LDC"], [at]) => read(Space::Parameter, self.address(at)),
            (["LDS"], [at]) => read(
                Space::Shared,
                self.address(at) - (u64::from(self.specials["SR_CgaCtaId"]) << 24),
            ),
            (["LDG", "E", "STRONG", "SYS"], [at]) if self.global_address(at) == SWITCH => {
                self.is_switched_on.into()
            }
            _ => return None,
        })
    }

    /// Evaluates a comparison such as `ISETP.LT.U32.AND.EX`.
    fn compare(&self, name: &[&str], operands: &[&str]) -> bool {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let (a, b, has) = (operands[0], operands[1], |modifier| name.contains(&modifier));
        let order = match name[0] {
            "ISETP" if has("U32") => Some(self.word(a).cmp(&self.word(b))),
            "ISETP" => Some((self.word(a) as i32).cmp(&(self.word(b) as i32))),
            opcode => self.real(a, opcode == "DSETP").partial_cmp(&self.real(b, opcode == "DSETP")),
        };
        let holds = match (name[1], order) {
            (_, Some(Equal)) if has("EX") => self.holds(operands[3]),
            ("T", _) | ("NAN", None) | ("NUM", Some(_)) => true,
            ("F" | "NAN" | "NUM", _) => false,
            (relation, None) => relation.len() == 3,
            (relation, Some(Less)) => ["LT", "LE", "NE"].contains(&&relation[..2]),
            (relation, Some(Equal)) => ["EQ", "LE", "GE"].contains(&&relation[..2]),
            (relation, Some(Greater)) => ["GT", "GE", "NE"].contains(&&relation[..2]),
        };
        assert!(!has("FTZ") && has("AND") != has("OR"), "{name:?}");
        if has("AND") { holds && self.holds(operands[2]) } else { holds || self.holds(operands[2]) }
    }
}

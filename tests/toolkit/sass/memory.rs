//! Every memory opcode, with random operands and modifiers, is decoded as nvdisasm prints it.

use crate::support::Run;
use crate::support::needs::{Need, tool, trial};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::process::Command;
use warpdbg_cuda::{Arch, Register, Space};
use warpdbg_sass::{Access, AccessKind, Instruction};

const ARCHITECTURES: [u32; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

/// An instruction without a guard or a scoreboard, whose opcode and operands are all zero.
const BLANK: u128 = 0x000f_c000_0000_0000_0000_0000_0000_7000;
/// The bits between the guard and the scheduling information.
const OPERAND_BITS: std::ops::Range<u32> = 16..105;
const HAS_UNIFORM: u128 = 1 << 91;

/// The mnemonics that write memory, and whose addresses are left unknown.
const UNDECODED_STORES: [&str; 13] = [
    "SUST", "SUATOM", "SURED", "STAS", "REDAS", "ARRIVES", "UTMALDG", "UTMASTG", "UTMAREDG",
    "UBLKCP", "UBLKRED", "UMEMSETS", "UTCBAR",
];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let for_architecture = |sm: u32| {
        let name = format!("every memory opcode of sm_{sm} is decoded as nvdisasm does");
        trial(name, &[Need::Tool("nvdisasm")], move || check_all_opcodes(sm))
    };
    let mut trials = Vec::from(ARCHITECTURES.map(for_architecture));
    trials.extend(crate::trials![&[]; a_later_architecture_is_not_guessed_at]);
    trials
}

fn a_later_architecture_is_not_guessed_at() {
    // nvdisasm prints it as `STG.E [R4], R8` for each architecture that it knows.
    let store = BLANK | 0x386 | 4 << 24 | 8 << 32 | 1 << 72 | 4 << 73 | 1 << 84;
    assert_eq!(check(Instruction::new(store, Arch(120)), "STG.E [R4], R8"), Ok(()));
    let later = Instruction::new(store, Arch(130));
    assert!(later.accesses().is_empty() && later.is_undecoded_store());
}

/// Finds the memory opcodes among all 4,096, and then varies the bits of each.
fn check_all_opcodes(sm: u32) {
    let mut random = fastrand::Rng::with_seed(sm.into());
    let mut flip = |word: u128, most: u32| {
        (0..random.u32(1..=most)).fold(word, |word, _| word ^ 1 << random.u32(OPERAND_BITS))
    };
    // Some opcodes are legal only with one of these sets of modifiers.
    let modifiers =
        [0, 1 << 72 | 4 << 73 | 1 << 70 | 1 << 90, 1 << 72 | 1 << 84 | 5 << 77, 1 << 88 | 1 << 90];
    let opcodes = (0..4096).flat_map(|opcode| [BLANK | opcode, BLANK | opcode | HAS_UNIFORM]);
    let mut listing = disassemble(sm, opcodes.flat_map(|word| modifiers.map(|bits| word | bits)));
    for _generation in 0..2 {
        let mut by_opcode = BTreeMap::<u128, Vec<u128>>::new();
        for (word, text) in &listing {
            if access_class(mnemonic(text)).is_some() {
                by_opcode.entry(word & (0xfff | HAS_UNIFORM)).or_default().push(*word);
            }
        }
        let parents = by_opcode.values().flat_map(|words| words.iter().cycle().take(600));
        let children = Vec::from_iter(parents.map(|word| flip(*word, 24)));
        listing.extend(disassemble(sm, children));
    }

    let (mut problems, mut decoded) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
    // nvdisasm marks the modifiers that have no meaning, and so gives no answer for them.
    let is_valid = |text: &str| !text.contains("INVALID") && !text.contains("???");
    for (word, text) in listing.iter().filter(|(_, text)| is_valid(text)) {
        let instruction = Instruction::new(*word, Arch(sm));
        if let Err(problem) = check(instruction, text) {
            problems.insert(word & 0xfff, format!("{word:#034x} {text}: {problem}"));
        }
        *decoded.entry(mnemonic(text)).or_default() += instruction.accesses().len();
    }
    assert!(problems.is_empty(), "{}", Vec::from_iter(problems.into_values()).join("\n"));
    let mut expected = vec!["LD", "LDG", "LDL", "LDS", "LDSM", "ST", "STG", "STL", "STS"];
    expected.extend(["ATOM", "ATOMG", "ATOMS", if sm < 90 { "RED" } else { "REDG" }]);
    expected.extend((sm >= 80).then_some("LDGSTS").into_iter().chain((sm >= 90).then_some("STSM")));
    for name in expected {
        assert!(decoded.get(name).is_some_and(|count| *count >= 20), "{name} in {decoded:?}");
    }
}

/// Returns nvdisasm's text for each word that is a legal instruction.
fn disassemble(sm: u32, words: impl IntoIterator<Item = u128>) -> BTreeMap<u128, String> {
    let mut words = Vec::from_iter(BTreeSet::from_iter(words));
    let file = tempfile::NamedTempFile::new().unwrap();
    let index = |digits: &str| Some(usize::from_str_radix(digits.trim(), 16).ok()? / 16);
    loop {
        std::fs::write(&file, Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
            .unwrap();
        let mut nvdisasm = Command::new(tool("nvdisasm"));
        let run = Run::of(nvdisasm.args(["-ndf", "-b", &format!("SM{sm}")]).arg(file.path()));
        if run.status == 0 {
            let entry = |line: &str| {
                let (offset, text) = line.trim().strip_prefix("/*")?.split_once("*/")?;
                Some((words[index(offset)?], text.split(';').next()?.trim().to_owned()))
            };
            return run.stdout.lines().filter_map(entry).collect();
        }
        // It prints nothing until the words that it has complained of are gone.
        let offsets = run.stderr.lines().filter_map(|line| line.split_once("at address 0x"));
        let illegal: HashSet<_> =
            offsets.filter_map(|(_, digits)| Some(words[index(digits.get(..8)?)?])).collect();
        assert!(!illegal.is_empty(), "{}", run.stderr);
        words.retain(|word| !illegal.contains(word));
    }
}

/// Returns the operation with its modifiers, and the operands.
fn split(text: &str) -> (&str, Vec<&str>) {
    let mut words =
        text.split([' ', ',']).filter(|word| !word.is_empty() && !word.starts_with('@'));
    (words.next().unwrap_or_default(), words.collect())
}

fn mnemonic(text: &str) -> &str {
    split(text).0.split('.').next().unwrap()
}

/// Returns what a mnemonic does to memory, if it is one whose address must be decoded.
fn access_class(mnemonic: &str) -> Option<(AccessKind, Space)> {
    use AccessKind::{Atomic, Load, Store};
    Some(match mnemonic {
        "LD" => (Load, Space::Generic),
        "LDG" | "LDGSTS" => (Load, Space::Global),
        "LDL" => (Load, Space::Local),
        "LDS" | "LDSM" => (Load, Space::Shared),
        "ST" => (Store, Space::Generic),
        "STG" => (Store, Space::Global),
        "STL" => (Store, Space::Local),
        "STS" | "STSM" => (Store, Space::Shared),
        "ATOM" => (Atomic, Space::Generic),
        "ATOMG" | "RED" | "REDG" => (Atomic, Space::Global),
        "ATOMS" => (Atomic, Space::Shared),
        _ => return None,
    })
}

/// Returns `count` registers from one such as `R4` on, and none for `RZ` or `URZ`.
fn registers(name: &str, count: u32) -> Vec<Register> {
    let (prefix, digits) = name.split_at(name.find('R').unwrap() + 1);
    let numbers = digits.parse::<u32>().into_iter().flat_map(|first| first..first + count);
    let numbers = numbers.filter(|number| *number < 255);
    numbers.filter_map(|number| Register::parse(&format!("{prefix}{number}"))).collect()
}

/// Reads an operand such as `desc[UR4][R2.64+0x10]` or `[R3.X4+UR5+-0x8]`.
fn parse_address(operand: &str, (kind, space): (AccessKind, Space), size: u32) -> Access {
    let (base, uniform, results) = Default::default();
    let mut access =
        Access { kind, space, size, base, scale: 1, uniform, offset: 0, results, lanes: u32::MAX };
    let address_words = if matches!(space, Space::Generic | Space::Global) { 2 } else { 1 };
    for term in operand.rsplit('[').next().unwrap().trim_end_matches(']').split('+') {
        let (name, suffix) = term.split_once('.').unwrap_or((term, ""));
        if let Some((sign, digits)) = term.split_once("0x") {
            access.offset = i64::from_str_radix(&format!("{sign}{digits}"), 16).unwrap();
        } else if name.starts_with("UR") {
            access.uniform = registers(name, address_words);
        } else {
            access.base = registers(name, if suffix == "U32" { 1 } else { address_words });
            access.scale = suffix.strip_prefix('X').map_or(1, |factor| factor.parse().unwrap());
        }
    }
    access
}

/// Returns the accesses that nvdisasm's text describes. It is `None` for a form that no compiler
/// emits for 64-bit code, or whose meaning is not known.
fn described_accesses(text: &str) -> Option<Vec<Access>> {
    let (operation, operands) = split(text);
    let modifiers = Vec::from_iter(operation.split('.'));
    let has = |modifier: &str| modifiers.contains(&modifier);
    let Some(class @ (_, space)) = access_class(modifiers[0]) else { return Some(Vec::new()) };
    let is_matrix = matches!(modifiers[0], "LDSM" | "STSM");
    if matches!(space, Space::Generic | Space::Global) && !has("E")
        || is_matrix && !(has("16") && (has("M88") || has("MT88")))
    {
        return None;
    }
    let size_of = |modifier: &&str| match *modifier {
        "U8" | "S8" => Some(1),
        "U16" | "S16" => Some(2),
        "64" | "S64" | "F64" | "F32x2" | "F16x4" | "BF16x4" => Some(8),
        "128" | "F32x4" | "F16x8" | "BF16x8" | "M88" | "MT88" => Some(16),
        "256" => Some(32),
        _ => None,
    };
    let size = modifiers.iter().find_map(size_of).unwrap_or(4);
    let addresses = Vec::from_iter(operands.iter().filter(|operand| operand.contains('[')));
    if let [to, from] = addresses[..] {
        let store = parse_address(to, (AccessKind::Store, Space::Shared), size);
        return Some(vec![parse_address(from, class, size), store]);
    }
    let mut access = parse_address(addresses[0], class, size);
    let matrices = modifiers.last()?.parse().unwrap_or(1);
    let result_words = if is_matrix { matrices } else { size.div_ceil(4).min(4) };
    let before_address = operands.iter().take_while(|operand| !operand.contains('['));
    let results = before_address.filter(|operand| operand.starts_with('R'));
    access.results = results.flat_map(|name| registers(name, result_words)).collect();
    if is_matrix {
        access.lanes = ((1_u64 << (8 * matrices)) - 1) as u32;
    }
    Some(vec![access])
}

/// Puts an access into a form in which equal addresses are equal.
fn normalized(mut access: Access) -> Access {
    access.results.sort_by_key(Register::to_string);
    // Before sm_100 this is the zero register, which may end a pair.
    access.uniform.retain(|register| *register != Register::Uniform(63));
    if access.base.is_empty() {
        access.scale = 1;
    }
    access
}

/// Compares our decoding of an instruction's addresses with nvdisasm's text for it.
pub fn check(instruction: Instruction, text: &str) -> Result<(), String> {
    let decoded = Vec::from_iter(instruction.accesses().into_iter().map(normalized));
    let described = described_accesses(text).unwrap_or_default();
    let described = Vec::from_iter(described.into_iter().map(normalized));
    if decoded != described {
        return Err(format!("decoded {decoded:?}, and not {described:?}"));
    }
    let name = mnemonic(text);
    let stores = UNDECODED_STORES.contains(&name)
        || text.contains("SYNCS.ARRIVE")
        || access_class(name).is_some_and(|(kind, _)| kind != AccessKind::Load);
    if stores && decoded.is_empty() && !instruction.is_undecoded_store() {
        return Err("it is not known to store".into());
    }
    Ok(())
}

//! A guard passes every thread whose condition holds and, if it is whole, no other.

use super::conditions::{Condition, Number, VARIABLES};
use super::simulator::{Thread, disassemble_all};
use super::{SPARE, SWITCH, compiled, guard_if};
use crate::support::line_of;
use fastrand::Rng;
use std::collections::HashMap;
use std::sync::Arc;
use warpdbg_cuda::{Pc, Place, Register, Space};
use warpdbg_debugger::control::{BreakRequest, compile_guard};
use warpdbg_debugger::cuda::{Selection, Span};
use warpdbg_debugger::target::Image;
use warpdbg_debugger::target::Location;
use warpdbg_dwarf::{Address, VariableLocation};

const STACK_POINTER: u64 = 0xfff000;
/// The offset of `gridDim.y` among the parameters, in the code that nvcc makes for it.
const GRID_HEIGHT: u64 = 0x10;

pub fn marked(name: &str, flags: &str, mark: &str) -> (Arc<Image>, Pc) {
    let (image, line) = (compiled(name, flags).1, line_of(name, mark) as u32);
    let site = image.module.addresses_of(|at| at.line == line && at.file.name() == name)[0];
    (image, site)
}

/// The registers and memory of a thread of `operands.cu`.
#[derive(Default)]
struct State {
    registers: HashMap<Register, u32>,
    memory: HashMap<(Space, u64), u32>,
}

impl State {
    /// Puts words into a variable, from one of its words on.
    fn assign(&mut self, image: &Image, site: Pc, name: &str, first: usize, words: &[u32]) {
        let function = image.module.function_at(site).unwrap();
        let (offset, frames) = (function.offset(site), function.frames(function.offset(site)));
        let variable = frames[0].variables.iter().find(|variable| variable.name == name).unwrap();
        let (space, start) = match &function.locate(variable, offset).location {
            VariableLocation::Held { pieces } => {
                for (piece, &word) in pieces[first..].iter().zip(words) {
                    match piece.places.as_ref().unwrap()[0] {
                        Place::Register(register) => self.registers.insert(register, word),
                        Place::Slot { base: 1, offset } => self
                            .memory
                            .insert((Space::Local, STACK_POINTER + u64::from(offset)), word),
                        other => panic!("{name} is in {other:?}"),
                    };
                }
                return;
            }
            VariableLocation::InMemory(Address::Static(space, address)) => (*space, *address),
            VariableLocation::InMemory(Address::Frame(at)) => (
                Space::Local,
                STACK_POINTER
                    .wrapping_add_signed(function.unwind_row(offset).unwrap().cfa_offset + at),
            ),
            other => panic!("{name} is {other:?}"),
        };
        self.memory.extend(
            (start + 4 * first as u64..)
                .step_by(4)
                .map(|at| (space, at))
                .zip(words.iter().copied()),
        );
    }

    /// Returns a random state, and the values that `VARIABLES` have in it.
    fn random(image: &Image, site: Pc, random: &mut Rng) -> (Self, Vec<Number>) {
        let (mut state, mut values) = (Self::default(), Vec::new());
        state.registers.insert(Register::STACK_POINTER, STACK_POINTER as u32);
        for (name, rank) in VARIABLES {
            let mut value = Number::random(rank, random);
            let (bits, mut words) = (value.bits(), vec![value.bits() as u32]);
            words.extend([2, 3, 5].contains(&rank).then_some((bits >> 32) as u32));
            // What lies beside a short or a char in its word must not matter.
            match name {
                "s" => value = Number::Int((bits as i16).into()),
                "c" => value = Number::Int((bits as u8).into()),
                "b" => (value, words) = (Number::Int(bits as i32 & 1), vec![bits as u32 & 1]),
                "pair.high" => value = Number::Int(bits as i32 >> 16),
                _ => {}
            }
            match name {
                "threadIdx.y" | "blockIdx.z" => {}
                "gridDim.y" => drop(state.memory.insert((Space::Parameter, GRID_HEIGHT), words[0])),
                "pair.high" => state.assign(image, site, "pair", 0, &words),
                "pair.weight" => state.assign(image, site, "pair", 1, &words),
                "tile[5]" => state.assign(image, site, "tile", 5, &words),
                "stack[2]" => state.assign(image, site, "stack", 2, &words),
                _ => state.assign(image, site, name, 0, &words),
            }
            values.push(value);
        }
        (state, values)
    }

    fn passes(&self, listing: &[String], site: Pc, [y, z]: [u32; 2], is_switched_on: bool) -> bool {
        let memory = |space, address| self.memory[&(space, address)];
        let thread = Thread::new([0, 0, z], [0, y, 0], 0, &memory);
        Thread { registers: self.registers.clone(), is_switched_on, ..thread }.passes(listing, site)
    }
}

pub fn random_conditions_agree_with_rust() {
    const CONDITIONS: usize = 1500;
    for (seed, flags) in [(1, "-G"), (2, "-G -maxrregcount=24")] {
        let ((image, site), mut random) =
            (marked("operands.cu", flags, "// here"), Rng::with_seed(seed));
        let states = Vec::from_iter((0..40).map(|_| State::random(&image, site, &mut random)));
        let conditions = (0..CONDITIONS).map(|_| Condition::random(2, &mut random));
        let guards = Vec::from_iter(conditions.filter_map(|condition| {
            Some((guard_if(&image, site, &condition.text).ok()?, condition))
        }));
        let listings = disassemble_all(guards.iter().map(|((detour, _), _)| detour));
        for (((_, shortfall), condition), listing) in guards.iter().zip(&listings) {
            for (state, values) in &states {
                let coordinates = [values[14], values[15]].map(|value| value.bits() as u32);
                let (passes, holds) =
                    (state.passes(listing, site, coordinates, true), (condition.holds)(values));
                assert!(
                    passes == holds || passes && shortfall.is_some(),
                    "{} is {holds} for {values:?}: {listing:#?}",
                    condition.text
                );
            }
            assert!(states[0].0.passes(listing, site, [0; 2], false), "{listing:#?}");
        }
        let whole = guards.iter().filter(|((_, shortfall), _)| shortfall.is_none()).count();
        println!("{flags}: {whole} of {CONDITIONS} are whole");
        assert!(whole > CONDITIONS / 3, "{flags}: only {whole} are whole");
    }
}

pub fn clauses_select_their_threads() {
    let selection =
        Selection { blocks: Span::parse("16383, *").ok(), threads: Span::parse("4..8, 1-2").ok() };
    for flags in ["-G", "-O3 -lineinfo"] {
        let (image, site) = marked("loop.cu", flags, "out[threadIdx.x]");
        let request = BreakRequest {
            selection: selection.clone(),
            ..BreakRequest::at(Location::Address(site))
        };
        let (detour, shortfall) = compile_guard(&image, site, &request, SPARE, SWITCH).unwrap();
        let listing = disassemble_all([&detour].into_iter()).remove(0);
        let passes = |block, thread| {
            Thread::new(block, thread, 0, &|_, _| unreachable!()).passes(&listing, site)
        };
        let threads =
            (0..10).flat_map(|x| (0..4).flat_map(move |y| (0..2).map(move |z| [x, y, z])));
        let passed = Vec::from_iter(threads.filter(|&thread| passes([16383, 77, 0], thread)));
        assert_eq!(passed, Vec::from_iter((4..8).flat_map(|x| [[x, 1, 0], [x, 2, 0]])));
        assert_eq!(
            (passes([16382, 0, 0], [4, 1, 0]), passes([16383, 0, 1], [4, 1, 0]), shortfall),
            (false, false, None)
        );
    }
}

pub fn what_cannot_be_compiled_passes() {
    let (image, site) = marked("operands.cu", "-G", "// here");
    for (condition, why) in [
        ("out[0] > 1", "reads memory"),
        ("i == 1 || sqrtf(f) > 2", "only the host"),
        ("i / count > 1", "only the host"),
        ("i == 1 && $R4 == 7", "names a register"),
        ("nobody", "cannot be evaluated"),
    ] {
        assert!(guard_if(&image, site, condition).unwrap_err().contains(why), "{condition}");
    }
    let (early, before) = marked("operands.cu", "-G", "double d =");
    assert_eq!(guard_if(&early, before, "d > 0").unwrap_err(), "d has no certain value there");

    // An index outside its array leaves the host unable to decide, and must not be read.
    let conditions = ["i == 2 && out[0] > 1", "tile[i] == 12", "!(stack[(long long)i] != 12)"];
    let guards = conditions.map(|condition| guard_if(&image, site, condition).unwrap());
    let listings = disassemble_all(guards.iter().map(|(detour, _)| detour));
    let passed = |listing: &Vec<String>| {
        let passes = |i: &i32| {
            let (mut state, _) = State::random(&image, site, &mut Rng::with_seed(1));
            state.assign(&image, site, "i", 0, &[*i as u32]);
            state.assign(&image, site, "tile", 0, &Vec::from_iter(10..18));
            state.assign(&image, site, "stack", 0, &[0, 12, 0, 0]);
            state.passes(listing, site, [0; 2], true)
        };
        Vec::from_iter((-1..9).filter(passes))
    };
    assert_eq!(
        Vec::from_iter(listings.iter().map(passed)),
        [&[2][..], &[-1, 2, 8], &[-1, 1, 4, 5, 6, 7, 8]]
    );
    assert_eq!(guards.map(|(_, shortfall)| shortfall.is_some()), [true, false, false]);
}

pub fn the_benchmarks_conditions_are_whole() {
    let cases = [
        ("haystack.cu", "-G", "// stored", "isnan(w)"),
        ("haystack.cu", "-G", "// called", "isnan(r)"),
        ("haystack.cu", "-O3 -lineinfo", "// plain", "blockIdx.x == 16382"),
        ("net.cu", "-G", "int early", "blockIdx.x == 16383 && threadIdx.x == 37"),
        ("loop.cu", "-G", "// added", "i == 1500"),
        ("loop.cu", "-G", "sum += 2", "i == 7"),
    ];
    for (name, flags, mark, condition) in cases {
        let (image, site) = marked(name, flags, mark);
        assert_eq!(
            guard_if(&image, site, condition).map(|(_, shortfall)| shortfall),
            Ok(None),
            "{condition}"
        );
    }
}

//! A variable is read from where the code has it. The register map can name another place.

use crate::support::needs::{Need, build, other_cubins, tool};
use crate::support::{Run, line_of, named, run};
use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::sync::Arc;
use warpdbg_cuda::{Place, Register, Space};
use warpdbg_dwarf::{Function, Module, Variable, VariableLocation};
use warpdbg_sass::{AccessKind, Control, Instruction};

const TIGHT: &str = "-G -maxrregcount=24 -cubin -arch=sm_90";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("nvdisasm")];
        a_spill_is_found_where_it_was_stored,
        all_places_of_a_word_hold_one_value,
    ]
}

fn a_spill_is_found_where_it_was_stored() {
    let (cubin, line) = (build("operands.cu", TIGHT), line_of("operands.cu", "// here"));
    let chart = run(&["ranges", "--json", &cubin, "operands"]).expect_status(0).one("ranges");
    let place = |name: &str| {
        let lines = named(&chart["variables"], name)["lines"].as_array().unwrap();
        lines.iter().find(|state| state["line"] == line).unwrap()["where"]
            .as_str()
            .unwrap_or_else(|| panic!("{name}"))
    };
    // The next line reads them all.
    let [u, f, ..] = ["u", "f", "i", "l", "ul", "d", "s", "c", "b"].map(place);
    let listing = Run::of(Command::new(tool("nvdisasm")).args(["-c", "-g", &cubin])).stdout;
    for (place, declaration) in [(u, "unsigned u ="), (f, "float f =")] {
        let start = format!(", line {}\n", line_of("operands.cu", declaration));
        let code = listing.split(&start).nth(1).unwrap().split("//##").next().unwrap();
        assert!(code.contains(&place.replace("local", "STL ")), "{place}: {code}");
    }
}

/// Returns the places of each word of a variable.
fn places(function: &Function, variable: &Variable, offset: u32) -> Vec<Vec<Place>> {
    match &function.locate(variable, offset).location {
        VariableLocation::Held { pieces } => {
            pieces.iter().map(|piece| piece.places.clone().unwrap_or_default()).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns what a move, a spill or a reload copies, as (to, from).
fn copies(instruction: Instruction) -> Vec<(Place, Place)> {
    let register = |at: u32, word: u32| {
        Place::Register(Register::General(
            ((instruction.word >> at) as u8).saturating_add(word as u8),
        ))
    };
    match instruction
        .access()
        .filter(|access| access.space == Space::Local && access.base == [Register::STACK_POINTER])
    {
        Some(access) => (0..access.size.div_ceil(4))
            .map(|word| {
                let slot = Place::Slot { base: 1, offset: access.offset as u32 + 4 * word };
                if access.kind == AccessKind::Load {
                    (register(16, word), slot)
                } else {
                    (slot, register(32, word))
                }
            })
            .collect(),
        None => Vec::from_iter(
            (instruction.word & 0xfff == 0x202).then(|| (register(16, 0), register(32, 0))),
        ),
    }
}

/// What each place holds within a straight line of code: the XOR of some instructions' results.
#[derive(Default)]
struct Contents(HashMap<Place, BTreeSet<(u32, Place)>>);

impl Contents {
    fn run(&mut self, offset: u32, instruction: Instruction) {
        let register = |at: u32| Place::Register(Register::General((instruction.word >> at) as u8));
        let mut known = Vec::from_iter(
            copies(instruction).into_iter().map(|(to, from)| (to, self.0.get(&from).cloned())),
        );
        if instruction.word & 0xfff == 0x212 && (instruction.word >> 72) as u8 == 0x3c {
            let sides = self.0.get(&register(24)).zip(self.0.get(&register(32)));
            known.push((register(16), sides.map(|(a, b)| a ^ b)));
        }
        match instruction
            .written_registers()
            .filter(|_| instruction.control(offset) != Control::Call)
        {
            Some(all) => {
                let all = all.map(|number| Place::Register(Register::General(number as u8)));
                self.0.extend(all.map(|place| (place, [(offset, place)].into())));
            }
            None => self.0.clear(),
        }
        // What is copied from an unknown place is unknown too.
        for (to, content) in known {
            match content.filter(|_| instruction.guard().is_none()) {
                Some(content) => self.0.insert(to, content),
                None => self.0.remove(&to),
            };
        }
        self.0.remove(&Place::Register(Register::General(Register::ZERO)));
    }
}

/// Follows values forwards, which warpdbg does not. Gives how many pairs of places agree, and where
/// a word's places differ or its value changes on a line that does not assign it.
fn check_places(function: &Function) -> (usize, Vec<String>) {
    let (mut contents, mut shown, mut agreed, mut wrong) =
        (Contents::default(), HashMap::new(), 0, Vec::new());
    for (offset, instruction) in function.code.iter() {
        let before = offset.wrapping_sub(16);
        // The check of the stack jumps over a trap, and changes nothing.
        let follows_trap = function
            .code
            .at(before)
            .is_some_and(|previous| previous.control(before) == Control::Trap);
        if offset == 0 {
            let arguments = (4..16).map(|number| Place::Register(Register::General(number)));
            contents.0.extend(arguments.map(|place| (place, [(before, place)].into())));
        } else if function.code.predecessors(offset) != [before] && !follows_trap {
            contents = Contents::default();
        }
        let earlier = std::mem::take(&mut shown);
        for variable in function
            .frames(offset)
            .iter()
            .flat_map(|frame| &frame.variables)
            .filter(|variable| variable.ty.size >= 4)
        {
            for (word, places) in places(function, variable, offset).iter().enumerate() {
                let key = (Arc::as_ptr(variable), word);
                let Some(first) = places.first().and_then(|place| contents.0.get(place)) else {
                    continue;
                };
                let is_assigned = || {
                    function
                        .line_for(variable, before)
                        .is_none_or(|line| function.assignment_lines(variable).contains(&line))
                };
                let last = earlier.get(&key).filter(|content| *content == first || !is_assigned());
                for other in
                    places[1..].iter().filter_map(|place| contents.0.get(place)).chain(last)
                {
                    match other == first {
                        true => agreed += 1,
                        false => wrong.push(format!(
                            "word {word} of {} at {offset:#x} of {}",
                            variable.name, function.symbol
                        )),
                    }
                }
                shown.insert(key, first.clone());
            }
        }
        contents.run(offset, instruction);
    }
    (agreed, wrong)
}

fn all_places_of_a_word_hold_one_value() {
    let ours = ["operands.cu", "spills.cu", "net.cu"].map(|name| build(name, TIGHT));
    let (mut agreed, mut wrong) = (0, Vec::new());
    for path in ours.into_iter().chain(other_cubins()) {
        let module = Module::parse(&std::fs::read(&path).unwrap(), Arc::new(|_| None)).unwrap();
        for function in module.symbols().filter_map(|(_, start)| module.function_at(start)) {
            let (count, found) = check_places(&function);
            agreed += count;
            wrong.extend(
                found.first().map(|first| format!("{path}: {first}, and {} in all", found.len())),
            );
        }
    }
    println!("{agreed} pairs agree");
    assert!(wrong.is_empty() && agreed > 50, "{wrong:#?}");
}

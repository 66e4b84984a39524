//! A guard does not change what the program computes.

use super::simulator::{Thread, disassemble, disassemble_all, target};
use super::{compiled, guard_if, sources};
use crate::support::needs::{other_cubins, scratch, tool};
use crate::support::{Run, dump};
use std::collections::HashMap;
use std::process::Command;
use warpdbg_agent::protocol::guards::{SPARE_INSTRUCTIONS, SPARE_KERNEL, ptx};
use warpdbg_cuda::{Pc, Register};
use warpdbg_debugger::target::Image;
use warpdbg_guard::Detour;

const SAMPLES: [&str; 7] =
    ["net.cu", "types.cu", "accesses.cu", "features.cu", "failures.cu", "groups.cu", "tiled.cu"];
const BUILDS: [&str; 3] = ["-G", "-G -maxrregcount=24", "-O3 -lineinfo"];
/// A condition that takes several registers and predicates, and is valid anywhere.
const CONDITION: &str = "blockIdx.x * blockDim.x == 5 || threadIdx.x > 1 && threadIdx.y < 7ll";

/// How `nvdisasm` marks each register at each instruction, by function and offset: `v` if it is
/// read, `^` if it is written, `x` for both, and `:` if it is only live.
fn life_marks(cubin: &str) -> HashMap<(String, u32), HashMap<Register, char>> {
    let listing =
        Run::of(Command::new(tool("nvdisasm")).args(["-c", "-plr", "-lrm", "narrow", cubin]));
    let (mut all, mut function, mut classes) = (HashMap::new(), String::new(), Vec::new());
    for line in listing.expect_status(0).stdout.lines() {
        let (code, table) = line.split_once("// |").unwrap_or((line, ""));
        if let Some(name) = code.trim().strip_prefix(".text.") {
            function = name.trim_end_matches(':').to_owned();
        } else if table.contains(" GPR ") {
            classes = Vec::from_iter(table.split('|').map(|title| title.trim().to_owned()));
        } else if let Some((offset, _)) =
            code.trim().strip_prefix("/*").and_then(|rest| rest.split_once("*/"))
        {
            let mut marked = HashMap::new();
            for (class, column) in classes.iter().zip(table.split('|')) {
                let class = match &**class {
                    "GPR" => Register::General,
                    "PRED" => Register::Predicate,
                    _ => continue,
                };
                // A count of varying width comes first.
                let marks = column.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
                let marks = marks.chars().skip(1);
                marked.extend((0..=u8::MAX).map(class).zip(marks).filter(|(_, mark)| *mark != ' '));
            }
            all.insert((function.clone(), u32::from_str_radix(offset, 16).unwrap()), marked);
        }
    }
    all
}

/// Returns a guard for each start of a line that can have one, and how many starts there are.
fn guards_of_lines(image: &std::sync::Arc<Image>) -> (Vec<Detour>, usize) {
    let sites = image.module.addresses_of(|line| line.file.name().ends_with(".cu"));
    let guard = |&site: &Pc| {
        let whole = guard_if(image, site, CONDITION);
        Some(whole.or_else(|_| guard_if(image, site, "blockIdx.x == 5")).ok()?.0)
    };
    (sites.iter().filter_map(guard).collect(), sites.len())
}

fn check_operands(image: &Image, marks: &HashMap<(String, u32), HashMap<Register, char>>) {
    let all = Vec::from_iter((0..64).map(Register::General).chain((0..7).map(Register::Predicate)));
    for function in image.module.symbols().filter_map(|(_, start)| image.module.function_at(start))
    {
        for (offset, instruction) in function.code.iter() {
            let Some(marks) = marks.get(&(function.symbol.clone(), offset)) else { continue };
            let is_right = |register: &&Register| match marks.get(register) {
                Some('x') => instruction.may_read(**register),
                Some('v') => {
                    instruction.may_read(**register) && !instruction.overwrites(**register)
                }
                Some('^') => true,
                _ => !instruction.overwrites(**register),
            };
            let wrong = Vec::from_iter(all.iter().filter(|register| !is_right(register)));
            assert!(
                wrong.is_empty(),
                "{wrong:?} at {offset:#x} of {}: {:?}",
                function.symbol,
                disassemble(&[(Pc(0), &[instruction.word])])
            );
        }
    }
}

fn others() -> impl Iterator<Item = (String, std::sync::Arc<Image>)> {
    other_cubins().map(|path| {
        let image = Image::parse(std::fs::read(&path).unwrap(), sources().reader()).unwrap();
        (path, image)
    })
}

pub fn only_dead_registers_change() {
    let ours = SAMPLES.iter().flat_map(|name| BUILDS.map(|flags| compiled(name, flags)));
    let mut counts = HashMap::<_, [usize; 2]>::new();
    for (path, image) in ours.chain(others()) {
        let (marks, (guards, sites)) = (life_marks(&path), guards_of_lines(&image));
        check_operands(&image, &marks);
        for (detour, listing) in guards.iter().zip(disassemble_all(guards.iter())) {
            let function = image.module.function_at(detour.site).unwrap();
            let (offset, mut thread) =
                (function.offset(detour.site), Thread::new([5, 0, 0], [0; 3], 0, &|_, _| 1));
            assert!(thread.passes(&listing, detour.site));
            let (free, marks) =
                (function.scratch_registers(offset), &marks[&(function.symbol.clone(), offset)]);
            assert!(thread.written.iter().all(|register| free.contains(register)), "{listing:#?}");
            let lost = Vec::from_iter(
                free.iter().filter(|register| marks.get(register).is_some_and(|mark| *mark != '^')),
            );
            assert!(
                lost.is_empty(),
                "{path}: {lost:?} are live at {offset:#x} of {}",
                function.symbol
            );
        }
        let [guarded, all] = counts.entry(image.module.has_variables()).or_default();
        (*guarded, *all) = (*guarded + guards.len(), *all + sites);
    }
    println!("line starts that can have a guard, and all, by whether the build is -G: {counts:?}");
    assert!(counts.values().all(|[guarded, all]| 3 * guarded > *all), "{counts:?}");
}

/// Checks that each copied instruction reads as its original does, and that control goes on where
/// it would have.
fn check_copies(image: &std::sync::Arc<Image>) -> usize {
    let (guards, _) = guards_of_lines(image);
    let word_at = |pc: Pc| {
        let function = image.module.function_at(pc).unwrap();
        function.code.at(function.offset(pc)).unwrap().word
    };
    let places = |detour: &Detour| {
        Vec::from_iter([detour.site].into_iter().chain(detour.patches.iter().map(|patch| patch.at)))
    };
    let originals = guards.iter().flat_map(places).map(|pc| (pc, [word_at(pc)]));
    let patches = guards
        .iter()
        .flat_map(|detour| &detour.patches)
        .map(|patch| (patch.at, [patch.replacement]));
    let [mut originals, mut patches] =
        [Vec::from_iter(originals), Vec::from_iter(patches)].map(|all| {
            disassemble(&Vec::from_iter(all.iter().map(|(pc, word)| (*pc, &word[..]))))
                .into_iter()
                .flatten()
        });
    for (detour, listing) in guards.iter().zip(disassemble_all(guards.iter())) {
        let first = listing.len() - 2 * places(detour).len();
        let guarded = |text: String| text.replace(&target(detour.site), &target(detour.start));
        for (index, place) in (first..).step_by(2).zip(places(detour)) {
            let (copy, next) = (Pc(detour.start.0 + 16 * index as u64), Pc(place.0 + 16));
            let original = originals.next().unwrap().replace(".reuse", "");
            assert_eq!(
                listing[index..index + 2],
                [original, format!("BRA {}", target(next))].map(guarded)
            );
            assert_eq!(
                [copy, Pc(copy.0 + 16)].map(|pc| detour.origin(pc)),
                [Some(place), Some(next)]
            );
            assert!(place == detour.site || patches.next().unwrap() == format!("BRA {copy}"));
            // The loader writes return addresses and callees into such instructions.
            let relocated = ["CALL", "LEPC", "BSSY", "MOV R20, 0x0", "MOV R21, 0x0"];
            let copied = &listing[index];
            assert!(!relocated.iter().any(|form| copied.contains(form)), "{copied}");
        }
        assert!(detour.patches.iter().all(|patch| patch.original == word_at(patch.at)));
        for (word, text) in detour.code[..first].iter().zip(&listing) {
            let is_late = ["S2R", "LD", "I2F", "F2F"].iter().any(|name| text.starts_with(name));
            // In a `-G` build's instructions, these bits name the scoreboards to wait for and to set.
            assert_eq!((word >> 116 & 63, word >> 110 & 7 != 7), (63, is_late), "{text}");
        }
    }
    guards.len()
}

pub fn displaced_instructions_stay_the_same() {
    let mut images =
        Vec::from_iter(SAMPLES.iter().flat_map(|name| BUILDS.map(|flags| compiled(name, flags).1)));
    // Its cubin is as the driver has loaded it.
    let loaded = super::open(dump("diverge_G").as_ref());
    let function = loaded
        .modules()
        .0
        .iter()
        .find_map(|image| image.module.functions_named("fibonacci").pop())
        .unwrap();
    let relocated =
        function.code.iter().filter(|(offset, _)| function.is_relocated(*offset)).count();
    assert_eq!(relocated, 2 * 2, "each of its calls has two words of a return address");
    images.extend(loaded.modules().at(function.start));
    assert!(images.iter().map(check_copies).sum::<usize>() > 500);
}

/// On a GPU, a kernel with `REG:20` faults at a write to R18, and one with `REG:12` has 16.
pub fn free_registers_are_allocated() {
    let ours = ["stack.cu", "loop.cu", "net.cu"]
        .into_iter()
        .flat_map(|name| BUILDS.map(|flags| compiled(name, flags)));
    for (path, image) in ours.chain(others()) {
        let usage = Run::of(Command::new(tool("cuobjdump")).args(["-res-usage", &path])).stdout;
        let functions =
            image.module.symbols().filter_map(|(_, start)| image.module.function_at(start));
        for kernel in functions.filter(|function| function.is_kernel) {
            let figures = usage.split_once(&format!("Function {}:", kernel.symbol)).unwrap().1;
            let count: u8 =
                figures.split_whitespace().next().unwrap()["REG:".len()..].parse().unwrap();
            let sites = image.module.addresses_of(|_| true).into_iter().map(|pc| kernel.offset(pc));
            let mut free = sites
                .filter(|&at| at < kernel.code.size())
                .flat_map(|at| kernel.scratch_registers(at));
            let outside = free.find(
                |register| matches!(register, Register::General(number) if *number >= count.max(16) - 2),
            );
            assert_eq!(outside, None, "{} in {path} has {count}", kernel.symbol);
        }
    }
}

pub fn the_agents_kernels_compile() {
    let (text, cubin) = (scratch().join("guards.ptx"), scratch().join("guards.cubin"));
    std::fs::write(&text, ptx()).unwrap();
    Run::of(Command::new(tool("nvcc")).args(["-cubin", "-arch=sm_90", "-o"]).args([&cubin, &text]))
        .expect_status(0);
    let image = Image::parse(std::fs::read(cubin).unwrap(), sources().reader()).unwrap();
    assert!(
        image.module.functions_named(SPARE_KERNEL)[0].code.iter().count() >= SPARE_INSTRUCTIONS
    );
    let store = image.module.functions_named("warpdbg_store").remove(0);
    let sizes = store
        .code
        .iter()
        .filter_map(|(_, instruction)| instruction.access())
        .map(|access| access.size);
    assert!(sizes.eq([16; 5]), "an instruction must be replaced at one stroke");
}

pub fn a_function_that_never_returns_keeps_its_callers_registers() {
    let (image, site) = super::arithmetic::marked("operands.cu", "-G", "// leaving");
    let function = image.module.function_at(site).unwrap();
    let free = function.scratch_registers(function.offset(site));
    // The calling convention has a callee keep R2.
    assert!(free.len() > 3 && !free.contains(&Register::General(2)), "{free:?}");
}

//! Our decoding of machine code agrees with NVIDIA's disassembler.

mod memory;

use crate::support::needs::{Need, build, other_cubins, scratch, tool, trial};
use crate::support::{Run, on_dump, text};
use std::process::Command;
use std::sync::Arc;
use warpdbg_cuda::Register;
use warpdbg_dwarf::Module;
use warpdbg_dwarf::elf::Elf;
use warpdbg_sass::{Control, Instruction, Wait};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let needs = [Need::Tool("nvcc"), Need::Tool("cuobjdump"), Need::Tool("nvdisasm")];
    let for_architecture = |sm: u32| {
        trial(format!("sm_{sm} is decoded as nvdisasm does"), &needs, move || {
            let debug = ["net.cu", "types.cu"].map(|name| (name, "-G"));
            let release = ["bugs.cu", "accesses.cu", "atomics.cu"].map(|name| (name, "-O3"));
            let cubin = |(name, flags)| build(name, &format!("{flags} -cubin -arch=sm_{sm}"));
            let cubins = debug.into_iter().chain(release).map(cubin);
            let checked: usize = cubins.map(|path| check_cubin(&path)).sum();
            assert!(checked > 2000, "only {checked} instructions");
        })
    };
    let mut all = crate::trials![&[Need::Tool("nvdisasm")]; a_listing_names_callees_and_variables, x_shows_instructions_from_the_pc];
    all.push(trial("uniform registers above 63", &needs, high_uniform_registers_are_decoded));
    all.extend(crate::trials![&needs; waits_are_told_apart, a_copied_barrier_has_its_own_line, hoisting_is_noticed, shared_arrays_lie_where_the_code_has_them, an_unused_shared_variable_moves_no_other]);
    all.extend([75, 80, 90, 100, 120].map(for_architecture));
    let others = Vec::from_iter(other_cubins());
    let ignores_others = others.is_empty();
    let check_others =
        move || assert!(others.iter().map(|path| check_cubin(path)).sum::<usize>() > 0);
    all.push(
        trial("other cubins are decoded as nvdisasm does", &needs, check_others)
            .with_ignored_flag(ignores_others),
    );
    all.extend(memory::trials());
    all
}

fn a_listing_names_callees_and_variables() {
    let listing = on_dump("diverge_G", &["disassemble 4"]).expect_status(0).one("disassembly");
    let instructions = listing["instructions"].as_array().unwrap();
    let call = "CALL.ABS.NOINC fibonacci";
    assert!(instructions.iter().any(|line| line["text"] == call), "{listing}");
    // The thread stands at `result += 1000`.
    let current = instructions.iter().find(|line| line["current"] == true).unwrap();
    assert!(current["text"].as_str().unwrap().contains("0x3e8"));
    assert_eq!(current["variables"][0][1], "result");
}

fn x_shows_instructions_from_the_pc() {
    let listing = on_dump("net_G.line31", &["x/3i $pc"]).expect_status(0).one("disassembly");
    let instructions = listing["instructions"].as_array().unwrap();
    let current = Vec::from_iter(instructions.iter().map(|found| found["current"] == true));
    assert_eq!(current, [true, false, false]);
}

/// No small kernel needs so many, so each instruction that has a uniform register gets UR70.
fn high_uniform_registers_are_decoded() {
    let mut cubin = std::fs::read(build("accesses.cu", "-O3 -cubin -arch=sm_100")).unwrap();
    let code = Elf::parse(&cubin).map(|elf| {
        elf.sections().find(|found| elf.name(found).starts_with(".text._Z7uniform"))?.range
    });
    let words = cubin[code.unwrap().unwrap()].as_chunks_mut::<16>().0.iter_mut();
    let is_shared_load = |word: &&mut [u8; 16]| word[0] == 0x84 && word[1] & 0xf == 9;
    assert!(
        words.filter(is_shared_load).map(|word| (word[4], word[11]) = (70, word[11] | 8)).count()
            > 0
    );
    let path = scratch().join("uniform.cubin");
    std::fs::write(&path, cubin).unwrap();
    assert!(check_cubin(text(&path)) > 100);
}

fn release_module(name: &str) -> (String, Module) {
    let path = build(name, "-O3 -lineinfo -cubin -arch=sm_90");
    let module = Module::parse(&std::fs::read(&path).unwrap(), Arc::new(|_| None)).unwrap();
    (path, module)
}

fn waits_are_told_apart() {
    let kinds = |source: &str, kernel: &str| {
        let code = &release_module(source).1.functions_named(kernel)[0].code;
        let waits = (0..code.size()).step_by(16).filter_map(|at| code.wait_at(at));
        let kinds = waits.filter_map(|wait| match wait {
            Wait::Loop(_, Some(poll)) => Some(if poll.is_mbarrier { "mbarrier" } else { "poll" }),
            Wait::ClusterBarrier(_) => Some("cluster"),
            Wait::Lanes(_) => Some("lanes"),
            _ => None,
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(kinds))
    };
    assert_eq!(kinds("waits.cu", "lanes"), ["lanes", "poll"]);
    assert_eq!(kinds("waits.cu", "cluster"), ["cluster", "poll"]);
    assert_eq!(kinds("waits.cu", "slow"), [""; 0]);
    assert!(kinds("failures.cu", "pipeline").contains(&"mbarrier"));
}

fn a_copied_barrier_has_its_own_line() {
    let function = release_module("crowds.cu").1.functions_named("rounds").remove(0);
    let code = &function.code;
    let is_copy = |&at: &u32| {
        code.at(at).unwrap().control(at) == Control::Barrier && code.is_in_collective(at)
    };
    let copies = (0..code.size()).step_by(16).filter(is_copy);
    let mut lines =
        Vec::from_iter(copies.map(|at| function.frames(at)[0].line.as_ref().unwrap().line));
    lines.dedup();
    let marks = ["// first meeting", "// left waiting", "// last meeting"];
    assert_eq!(lines, marks.map(|mark| crate::support::line_of("crowds.cu", mark) as u32));
}

fn hoisting_is_noticed() {
    let function = release_module("hoisted.cu").1.functions_named("hoisted").remove(0);
    let line = |mark| crate::support::line_of("hoisted.cu", mark) as u32;
    let passed =
        |line: u32| function.line_starts().find_map(|at| function.line_passed_by(at, line));
    assert_eq!([passed(line("// first")), passed(line("// passed"))], [None, None]);
    assert_eq!(passed(line("// hoisted")), Some(line("// passed")));
}

/// The code reaches each array from the start of shared memory, by a constant.
fn shared_arrays_lie_where_the_code_has_them() {
    let (path, module) = release_module("layout.cu");
    let arrays = module.shared_arrays(&module.functions_named("layout")[0]).unwrap();
    let listing = Run::of(Command::new(tool("cuobjdump")).args(["-sass", &path])).stdout;
    assert_eq!((arrays.len(), &*arrays[0].name, arrays[0].address), (8, "outer", 0x400));
    for array in &arrays[1..] {
        let offset = array.address - 0x400;
        let forms = [format!(", {offset:#x}, URZ"), format!("+{offset:#x}]")];
        assert!(forms.iter().any(|form| listing.contains(form)), "{array:?}");
    }
}

fn an_unused_shared_variable_moves_no_other() {
    let (path, module) = release_module("unused.ptx");
    let arrays = module.shared_arrays(&module.functions_named("unused")[0]).unwrap();
    let listing = Run::of(Command::new(tool("cuobjdump")).args(["-sass", &path])).stdout;
    let stored = listing.lines().filter(|line| line.contains("STS")).map(|line| {
        let offset = line.split_once("+0x").and_then(|(_, rest)| rest.split_once(']'));
        0x400 + offset.map_or(0, |(digits, _)| u64::from_str_radix(digits, 16).unwrap())
    });
    let ours = ["first", "second"]
        .map(|name| arrays.iter().find(|array| array.name == name).unwrap().address);
    assert_eq!(Vec::from_iter(stored), ours);
}

fn check_cubin(path: &str) -> usize {
    let module = Module::parse(&std::fs::read(path).unwrap(), Arc::new(|_| None)).unwrap();
    let listing =
        Run::of(Command::new(tool("cuobjdump")).args(["-sass", path])).expect_status(0).stdout;
    let mut checked = 0;
    for part in listing.split("Function : ").skip(1) {
        let function = &module.functions_named(part.lines().next().unwrap())[0];
        for line in part.lines().filter(|line| line.contains(';')) {
            let (offset, text) = line.trim().trim_start_matches("/*").split_once("*/").unwrap();
            let offset = u32::from_str_radix(offset, 16).unwrap();
            check(
                function.code.at(offset).unwrap(),
                offset,
                text.split(';').next().unwrap().trim(),
            );
            checked += 1;
        }
    }
    checked
}

/// Checks our decoding against nvdisasm's `text`, such as `@!P0 LDG.E.64 R2,
/// desc[UR4][R2.64+0x10]`.
fn check(ours: Instruction, offset: u32, text: &str) {
    let mut words = text.split([' ', ',']).filter(|word| !word.is_empty()).peekable();
    let guard = words.next_if(|word| word.starts_with('@'));
    let (operation, operands) = (words.next().unwrap(), words.collect::<Vec<_>>());
    let (name, modifiers) =
        (operation.split('.').next().unwrap(), operation.split('.').collect::<Vec<_>>());
    if guard.is_none_or(|guard| !guard.contains("UP") && !guard.contains("PT")) {
        let found =
            ours.guard().map(|g| format!("@{}{}", if g.wanted { "" } else { "!" }, g.predicate));
        assert_eq!(found.as_deref(), guard, "{text}");
    }

    let control = ours.control(offset);
    match name {
        "BRA" => assert!(
            matches!(control, Control::Jump { target, .. } if text.ends_with(&format!(" {target:#x}"))),
            "{text}: {control:?}"
        ),
        "BRX" => assert_eq!(control, Control::IndirectJump, "{text}"),
        "CALL" => assert_eq!(control, Control::Call, "{text}"),
        "RET" => assert_eq!(control, Control::Return, "{text}"),
        "EXIT" => assert_eq!(control, Control::Exit, "{text}"),
        "BAR" => assert_eq!(control, Control::Barrier, "{text}"),
        "BPT" => assert_eq!(control, Control::Trap, "{text}"),
        _ => assert_eq!(control, Control::Next, "{text}"),
    }

    let has = |modifier| modifiers.contains(&modifier);
    memory::check(ours, text).unwrap_or_else(|problem| panic!("{text}: {problem}"));
    let written = operands.iter().take(3).filter_map(|operand| Register::parse(operand));
    let is_compare = name.ends_with("SETP") || ["IADD3", "LEA", "LOP3"].contains(&name);
    for predicate in written.filter(|found| is_compare && matches!(found, Register::Predicate(_))) {
        assert!(ours.may_write_predicate(predicate), "{text}");
    }
    if let Some(result @ Register::Uniform(_)) =
        operands.first().and_then(|first| Register::parse(first))
    {
        assert!(ours.may_write_uniform(result) || ["BRA", "BRXU"].contains(&name), "{text}");
    }

    // Claiming that a register keeps its value when it does not would give a wrong number.
    let is_result = !["RET", "BRX", "CALL", "WARPSYNC", "NANOSLEEP", "BAR"].contains(&name);
    let result = operands
        .first()
        .filter(|_| is_result)
        .and_then(|first| first.strip_prefix('R')?.parse::<u32>().ok());
    if let (Some(first), Some(written)) = (result, ours.written_registers()) {
        let is_wide = has("64") || has("WIDE") || ["DADD", "DMUL", "DFMA"].contains(&name);
        let words = if has("128") { 4 } else { 1 + u32::from(is_wide) };
        assert!(written.start == first && written.end >= first + words, "{text}: {written:?}");
    }
}

//! Our decoding of machine code agrees with NVIDIA's disassembler.

use crate::support::needs::{Need, build, tool, trial};
use crate::support::{Run, on_dump};
use std::process::Command;
use std::sync::Arc;
use warpdbg_dwarf::Module;
use warpdbg_dwarf::sass::{Control, Instruction};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let needs = [Need::Tool("nvcc"), Need::Tool("cuobjdump"), Need::Tool("nvdisasm")];
    let for_architecture = |sm: u32| {
        trial(format!("sm_{sm} is decoded as nvdisasm does"), &needs, move || {
            let builds = [("net.cu", "-G"), ("types.cu", "-G"), ("bugs.cu", "-O3")];
            let checked: usize = builds
                .iter()
                .map(|(name, flags)| {
                    check_cubin(&build(name, &format!("{flags} -cubin -arch=sm_{sm}")))
                })
                .sum();
            assert!(checked > 2000, "only {checked} instructions");
        })
    };
    let mut all = crate::trials![&[Need::Tool("nvdisasm")]; a_listing_names_callees_and_variables];
    all.extend([75, 80, 90, 100, 120].map(for_architecture));
    all
}

fn a_listing_names_callees_and_variables() {
    let listing = on_dump("diverge_G", &["disassemble 4"]).expect_status(0).one("disassembly");
    let instructions = listing["instructions"].as_array().unwrap();
    assert!(
        instructions.iter().any(|found| found["text"] == "CALL.ABS.NOINC fibonacci"),
        "{listing}"
    );
    // The thread stands at `result += 1000`.
    let current = instructions.iter().find(|found| found["current"] == true).unwrap();
    assert!(
        current["text"].as_str().unwrap().contains("0x3e8")
            && current["variables"][0][1] == "result"
    );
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

/// `text` is such as `@!P0 LDG.E.64 R2, desc[UR4][R2.64+0x10]`.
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

    let is_store = ["ST", "STG", "STL", "STS"].contains(&name);
    let has = |modifier| modifiers.contains(&modifier);
    if is_store || ["LD", "LDG", "LDL", "LDS"].contains(&name) {
        let sizes = [("U8", 1), ("S8", 1), ("U16", 2), ("S16", 2), ("64", 8), ("128", 16)];
        let size = sizes.iter().find(|(modifier, _)| has(modifier)).map_or(4, |(_, size)| *size);
        let access = ours.access().unwrap_or_else(|| panic!("{text}"));
        let address = |text: &str| {
            let inside = text.rsplit('[').next().unwrap().split(']').next().unwrap();
            let plain =
                inside.replace(".64", "").replace(".U32", "").replace(".X", "*").replace("+-", "-");
            plain.replace("URZ", "0x0").replace("RZ+", "").replace("RZ", "0x0")
        };
        assert_eq!((access.size, address(&access.to_string())), (size, address(text)), "{text}");
    }

    // Claiming that a register keeps its value when it does not would give a wrong number.
    let is_result = !["RET", "BRX", "CALL", "WARPSYNC"].contains(&name);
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

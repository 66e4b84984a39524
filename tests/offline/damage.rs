//! Cut and damaged files give a clear error or less information: never a panic or a hang.
//!
//! `demo.plain.fatbin`, `demo.lz4.fatbin` and `demo.zstd.fatbin` are made in `kernels/samples`,
//! with `none`, `speed` and `size` as MODE:
//! `nvcc -fatbin -gencode arch=compute_90,code=sm_90 -Xfatbin -compress-all --compress-mode=MODE demo.cu`
//!
//! `crash.so.gz` comes from `nvcc -arch=sm_90 -g -shared -cudart none -Xcompiler -fPIC crash.cu`.

use crate::edits::{EDIT_BYTES, Entries, RECORDING_HEADER_BYTES, Sample, cubin_in, gunzip, slim};
use crate::exercise::{LOOKING, Probe, REPLAYING};
use crate::support::root;
use crate::{exercise, seeded, support};
use proptest::prelude::*;
use proptest::sample::Index;
use std::sync::LazyLock;
use warpdbg_debugger::report::FileProblem;
use warpdbg_debugger::{Debuggee, Error};
use warpdbg_dwarf::{Error as Format, fatbin, host};

/// Where a fatbin's first entry gives the size that it unpacks to.
const UNPACKED_SIZE: std::ops::Range<usize> = 72..80;

static DUMPS: LazyLock<[Sample; 4]> = LazyLock::new(|| {
    ["types_G", "net_spill.line31", "bugs_G.overflow", "bugs_O3.shared"]
        .map(|name| Sample::elf(dump(name)))
});
static FATBINS: LazyLock<[Sample; 3]> = LazyLock::new(|| {
    ["plain", "lz4", "zstd"].map(|name| Sample::plain(fixture(&format!("demo.{name}.fatbin"))))
});
static LIBRARY: LazyLock<Sample> = LazyLock::new(|| Sample::elf(gunzip(&fixture("crash.so.gz"))));
static RECORDING: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("format1.wdr"));
static ENTRIES: LazyLock<Entries> = LazyLock::new(|| Entries::of(&RECORDING, 8));

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures").join(name)).unwrap()
}

fn dump(name: &str) -> Vec<u8> {
    slim(&gunzip(&std::fs::read(support::dump(name)).unwrap()))
}

fn script(most_edits: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<[u8; EDIT_BYTES]>(), 1..=most_edits).prop_map(|all| all.concat())
}

/// Damage inside these sections may lose information, but the module still opens.
fn cubin_survives_damage_to(sections: &[&str]) {
    let cubins = ["diverge_G", "net_spill.line31"]
        .map(|name| Sample::elf(cubin_in(&dump(name))).aimed_at(sections));
    proptest!(seeded::cases(16), |(pick: Index, phase: u32, script in script(24))| {
        prop_assert!(exercise::cubin(&pick.get(&cubins).damaged(&script), phase).is_ok());
    });
}

#[test]
fn damaged_entries_and_types() {
    cubin_survives_damage_to(&["debug_info", "debug_abbrev", "debug_str"]);
}

#[test]
fn damaged_locations_and_register_maps() {
    cubin_survives_damage_to(&["debug_loc", "debug_ranges", "reg_sass"]);
}

#[test]
fn damaged_line_and_frame_tables() {
    cubin_survives_damage_to(&["debug_line", "debug_frame"]);
}

#[test]
fn damaged_ptx() {
    cubin_survives_damage_to(&["ptx_txt"]);
}

#[test]
fn damaged_code() {
    cubin_survives_damage_to(&["text"]);
}

#[test]
fn damaged_symbols_and_relocations() {
    cubin_survives_damage_to(&["symtab", "strtab", "rel", "nv.info"]);
}

/// Without this, the other tests could pass by never getting far.
#[test]
fn sound_files_answer_everything() {
    assert!(exercise::cubin(&cubin_in(&DUMPS[1].bytes), 0).unwrap() > 100);
    assert_eq!(Probe::open(Debuggee::Dump, &DUMPS[0].damaged(&[])).unwrap().look(0), LOOKING.len());
    let mut replay = Probe::open(Debuggee::Recording, &ENTRIES.damaged(&[])).unwrap();
    assert_eq!(replay.run_all(&["next", "locals", "back"]), 3);
    let declared = host::declarations(&LIBRARY.bytes, |name| name == "main").unwrap();
    assert!(declared.iter().any(|found| found.name == "cells"));
    assert!(!fatbin::cubins(&LIBRARY.bytes).unwrap().is_empty());
    let cubins = FATBINS.each_ref().map(|file| fatbin::cubins(&file.bytes).unwrap());
    for found in &cubins {
        // Only the compiler's options, which a cubin notes, differ.
        assert_eq!((found.len(), exercise::cubin(&found[0], 0)), (1, Ok(0)));
    }
}

proptest! {
    #![proptest_config(seeded::cases(64))]

    #[test]
    fn a_cut_dump_is_refused(pick: Index, end: Index) {
        let whole = &pick.get(&*DUMPS).bytes;
        let opened = Probe::open(Debuggee::Dump, &whole[..end.index(whole.len())]);
        prop_assert!(matches!(opened, Err(Error::BadFile { .. })), "{:?}", opened.err());
    }

    #[test]
    fn a_damaged_dump_is_refused_or_can_be_read(pick: Index, variable: usize, script in script(12)) {
        match Probe::open(Debuggee::Dump, &pick.get(&*DUMPS).damaged(&script)) {
            Ok(mut probe) => drop(probe.look(variable)),
            Err(error) => prop_assert!(matches!(error, Error::BadFile { .. }), "{error}"),
        }
    }

    #[test]
    fn a_damaged_gzipped_dump_is_refused(at: Index, bit in 0..8) {
        let mut file = fixture("bugs_O3.shared.nvcudmp.gz");
        // No checksum covers the ten bytes of the header.
        let at = 10 + at.index(file.len() - 20);
        file[at] ^= 1_u8 << bit;
        let whole = || gunzip(&file) == gunzip(&fixture("bugs_O3.shared.nvcudmp.gz"));
        match Probe::open(Debuggee::Dump, &file) {
            Ok(_) => prop_assert!(whole()),
            Err(error) => prop_assert!(error.to_string().contains("cannot unpack"), "{error}"),
        }
    }

    #[test]
    fn a_cut_recording_warns_or_is_refused(end: Index) {
        // With one byte of a further entry, a cut between two entries shows too.
        let cut = [&RECORDING[..end.index(RECORDING.len())], &[1]].concat();
        match Probe::open(Debuggee::Recording, &cut) {
            Ok(probe) => prop_assert!(probe.reports()[0].text().contains("is cut short")),
            Err(error) => prop_assert!(matches!(error, Error::BadFile { .. }), "{error}"),
        }
    }

    #[test]
    fn a_recording_with_damaged_entries_is_refused_or_replays(variable: usize, script in script(4)) {
        match Probe::open(Debuggee::Recording, &ENTRIES.damaged(&script)) {
            Ok(mut probe) => drop((probe.look(variable), probe.run_all(REPLAYING))),
            Err(error) => prop_assert!(matches!(error, Error::BadFile { .. }), "{error}"),
        }
    }
}

proptest! {
    #![proptest_config(seeded::cases(500))]

    #[test]
    fn a_cut_fatbin_is_refused(pick: Index, end: Index) {
        let whole = &pick.get(&*FATBINS).bytes;
        prop_assert!(fatbin::cubins(&whole[..end.index(whole.len())]).is_err());
    }

    #[test]
    fn a_damaged_host_library_stays_small(script in script(8)) {
        let file = LIBRARY.damaged(&script);
        let declared = host::declarations(&file, |name| name == "main").unwrap_or_default();
        let cubins = fatbin::cubins(&file).unwrap_or_default();
        prop_assert!(declared.len() < file.len() && cubins.concat().len() <= 256 * file.len());
    }

    #[test]
    fn a_damaged_fatbin_stays_small(pick: Index, script in script(4)) {
        let file = pick.get(&*FATBINS).damaged(&script);
        for cubin in fatbin::cubins(&file).unwrap_or_default() {
            prop_assert!(cubin.len() <= 256 * file.len());
            let _ = exercise::cubin(&cubin, 0);
        }
    }
}

#[test]
fn a_fatbin_is_not_believed_about_its_size() {
    let claiming = |sample: &Sample, size: u64| {
        let mut file = sample.bytes.clone();
        file[UNPACKED_SIZE].copy_from_slice(&size.to_le_bytes());
        fatbin::cubins(&file)
    };
    let [_, lz4, zstd] = &*FATBINS;
    assert_eq!(claiming(lz4, 1 << 30), Err(Format::Damaged("fatbin")));
    assert!(matches!(claiming(zstd, u64::MAX), Err(Format::TooLarge { .. })));
}

#[test]
fn a_recording_is_not_believed_about_its_size() {
    let mut file = RECORDING.clone();
    file[RECORDING_HEADER_BYTES..][..4].fill(0xff);
    let refusal = Probe::open(Debuggee::Recording, &file).err();
    assert!(matches!(refusal, Some(Error::BadFile { problem: FileProblem::EmptyRecording, .. })));
}

#[test]
fn a_bad_file_gives_status_2_and_says_why() {
    let (packed, whole) = (fixture("types_G.nvcudmp.gz"), &DUMPS[0].bytes);
    let newer = [&RECORDING[..RECORDING_HEADER_BYTES - 4], &[99, 0, 0, 0]].concat();
    let cases: [(&str, &[u8], &str); 8] = [
        ("--core", &[], "not a GPU core dump"),
        ("--core", &cubin_in(whole), "not a GPU core dump"),
        ("--core", &whole[..whole.len() / 2], "cut short or damaged"),
        ("--core", &packed[..packed.len() / 2], "cannot unpack"),
        ("--core", b"\x28\xb5\x2f\xfd\xff\xff", "cannot unpack"),
        ("--replay", whole, "not a warpdbg recording"),
        ("--replay", &RECORDING[..100], "no whole step"),
        ("--replay", &newer, "newer warpdbg"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (flag, bytes, words) in cases {
        std::fs::write(&file, bytes).unwrap();
        support::run(&["batch", "-e", "locals", flag, support::text(file.path())])
            .expect_error(2, words);
    }
}

#[test]
fn a_struct_that_contains_itself_is_not_searched_for_ever() {
    let mut file = DUMPS[0].bytes.clone();
    let after =
        |text: &[u8]| file.windows(text.len()).position(|w| w == text).unwrap() + text.len();
    // The type follows a base's name, and a variable's name, file and line.
    let (bases, ring) =
        ([after(b"__b_5Named\0"), after(b"__b_5Sized\0")], after(b"ring\0\x01") + 1);
    for base in bases {
        file.copy_within(ring..ring + 4, base);
    }
    let mut probe = Probe::open(Debuggee::Dump, &file).unwrap();
    assert_eq!(probe.run_all(&["up", "print ring", "print ring.next"]), 3);
    assert!(probe.run("print ring.id").unwrap_err().to_string().contains("no member 'id'"));
}

//! No false statement about a fault: real dumps, some with another exception code written in.

use crate::support::failures::{HARD_CASES, assert_hard_case, guilty_threads};
use crate::support::*;
use warpdbg_dwarf::elf::Elf;

const SM_TABLE: u32 = 0x8000_000b;
const WARP_TABLE: u32 = 0x8000_000e;
const LANE_TABLE: u32 = 0x8000_000f;

fn explain(path: &str) -> Value {
    run(&["explain", "--json", "--core", path]).expect_status(0).one("explain")
}

/// Returns a copy of a dump, after `edit` has had each row of each of its tables.
fn edited(name: &str, edit: impl Fn(u32, &mut [u8])) -> tempfile::NamedTempFile {
    let mut bytes = crate::edits::gunzip(&std::fs::read(dump(name)).unwrap());
    let tables: Vec<_> =
        Elf::parse(&bytes).unwrap().sections().filter(|found| found.entry_size > 0).collect();
    for table in tables {
        let rows = bytes[table.range.unwrap()].chunks_exact_mut(table.entry_size as usize);
        rows.for_each(|row| edit(table.kind, row));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn with_code(name: &str, code: u32) -> tempfile::NamedTempFile {
    edited(name, |table, row| {
        let field = match table {
            SM_TABLE => &mut row[8..12],
            LANE_TABLE => &mut row[32..36],
            _ => return,
        };
        if field != [0; 4] {
            field.copy_from_slice(&code.to_le_bytes());
        }
    })
}

#[test]
fn each_hard_case_has_its_answer() {
    for (program, case) in HARD_CASES {
        assert_hard_case(case, &explain(&dump(&format!("{program}_O3.{case}"))));
    }
    assert_hard_case("trap", &explain(&dump("failures_G.trap")));
}

#[test]
fn a_trapped_thread_is_shown_at_its_trap() {
    let found = on_dump("failures_O3.trap", &["focus", "backtrace"]);
    assert_eq!(found.one("focus")["thread"], json!([43, 0, 0]));
    assert_eq!(found.one("backtrace")["frames"][0]["line"], line_of("failures.cu", "@trap0"));
}

#[test]
fn a_breakpoint_just_after_a_trap_is_no_trap() {
    // The lanes that went round the trap stand at the same instruction.
    let others = edited("failures_O3.trap", |table, row| {
        if table == WARP_TABLE && row[16..20] == (1_u32 << 11).to_le_bytes() {
            row[16..20].copy_from_slice(&(!(1_u32 << 11)).to_le_bytes());
        }
    });
    assert_eq!(explain(text(others.path()))["cause"], "none");
}

#[test]
fn an_exception_outlives_its_warp() {
    let found = explain(&dump("fill_O3.exited"));
    assert_has(&found, json!({"cause": "illegal-address", "kernel": "fill"}));
    assert_has(&found, json!({"line": 12, "culprits": []}));
}

#[test]
fn the_lane_is_found_whatever_the_hardware_calls_a_bad_address() {
    for code in [30, 4, u32::MAX] {
        let found = explain(text(with_code("crash_O3.store", code).path()));
        assert_eq!(guilty_threads(&found), [(1, 6)], "{found}");
        assert_eq!(found["cause"], if code == u32::MAX { "exception" } else { "illegal-address" });
    }
}

#[test]
fn a_suspect_is_not_guilty_and_shows_no_variables() {
    let found = explain(&dump("bugs_G.local"));
    assert_eq!(json!([found["culprits"], found["variables"]]), json!([[], []]), "{found}");
    let suspects = &found["groups"][0]["ranges"][0]["threads"];
    assert!(suspects[0][0].as_u64() <= Some(11) && suspects[1][0].as_u64() >= Some(11), "{found}");
}

#[test]
fn an_open_count_is_said_to_be_one() {
    let text = |name| run(&["explain", "--core", &dump(name)]).stdout;
    // Of the four warps that fail, the dump has one.
    assert!(text("failures_O3.assert").contains("Guilty: at least 32 threads"));
    assert!(text("failures_O3.smem").contains("Guilty: 96 threads"));
}

#[test]
fn a_dump_with_nothing_in_it_is_no_all_clear() {
    let empty = edited("net_G.line31", |table, row| {
        if table == LANE_TABLE {
            row[16..20].copy_from_slice(&99_u32.to_le_bytes());
        }
    });
    run(&["explain", "--core", text(empty.path())]).expect_error(2, "cannot tell");
}

#[test]
fn a_struct_of_unknown_layout_is_shown_as_bytes() {
    let found = explain(&dump("failures_O3.deep"));
    let bytes = named(&found["arguments"], "p")["children"].as_array().unwrap();
    // Its last member is 4096.
    assert_eq!(
        json!([bytes.len(), bytes[24]["display"], bytes[25]["display"]]),
        json!([32, "0x00", "0x10"])
    );
}

//! The log tells what the program did with contexts, graphs and other processes' memory.

use super::{CLIENT, client_line, compile, journal_of, launches, with_agent};
use crate::support::*;
use std::path::Path;
use std::process::Command;
use warpdbg_agent::log::Omission;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[Need::Tool("cc")];
        a_handle_is_learnt_again_after_its_context,
        a_context_takes_only_its_own_memory_and_waits,
        graph_launches_follow_changes_to_nodes,
        an_old_driver_keeps_kernels_apart,
    ];
    all.extend(crate::trials![&[Need::Tool("cc"), Need::Tool("cuda-gdb")];
        memory_is_freed_with_its_context,
        imported_memory_is_not_called_freed,
        conditional_nodes_are_known_to_be_uncounted,
        check_takes_failed_calls_from_the_log,
        a_launch_of_another_size_does_not_make_up_for_a_refusal,
    ]);
    all
}

fn a_handle_is_learnt_again_after_its_context() {
    let journal = journal_of("stale");
    assert_eq!(launches(&journal), [("three", 1), ("one", 1)]);
}

fn a_context_takes_only_its_own_memory_and_waits() {
    let journal = journal_of("two_contexts");
    assert_eq!(Vec::from_iter(journal.live.values().map(|allocation| allocation.size)), [64]);
    assert_eq!(Vec::from_iter(journal.freed.iter().map(|allocation| allocation.size)), [128]);
    assert!(!journal.has_finished(&journal.launches[0]));
}

fn memory_is_freed_with_its_context() {
    let freed = &explain(&[&CLIENT, "after_reset"], 1)["pointers"][0]["allocation"]["freed"];
    assert_eq!(freed["line"], client_line("// takes the memory"));
}

fn graph_launches_follow_changes_to_nodes() {
    let journal = journal_of("graphs");
    let expected =
        [("first", 1), ("second", 1), ("second", 2), ("second", 3), ("first", 2), ("third", 1)];
    assert_eq!(launches(&journal), expected);
    let facts = journal.launches.iter().map(|launch| (launch.grid[0], launch.arguments[0]));
    assert_eq!(Vec::from_iter(facts), [(1, 7), (2, 7), (2, 7), (2, 8), (1, 8), (3, 9)]);
    assert_eq!(journal.hidden_launches, None);
}

fn conditional_nodes_are_known_to_be_uncounted() {
    assert!(journal_of("conditional").unfinished_hidden_launches().is_some());
    let commands = ["break first launch 2", "run", "launches"];
    let printed = batch(&[&CLIENT, "conditional"], &commands).expect_status(0).stdout;
    assert!(printed.contains("those launches are not counted"), "{printed}");
    assert!(printed.contains("does not watch launch 2 of first"), "{printed}");
}

fn imported_memory_is_not_called_freed() {
    for way in ["ipc", "graphics"] {
        assert!(explain(&[&CLIENT, way], 0)["pointers"].is_null());
    }
    // The size is the last word of the handle, which is passed by value.
    assert_eq!(journal_of("ipc").live.values().next().unwrap().size, 4096);
    assert!(journal_of("graphics").omissions.contains(&Omission::Memory));
}

fn an_old_driver_keeps_kernels_apart() {
    let driver =
        compile("strict_driver.c", "old/libcuda.so.1", &[DRIVER_FLAGS, &["-DOLD"]].concat());
    let mut client = Command::new(&*CLIENT);
    client.arg("two_kernels").env("LD_LIBRARY_PATH", Path::new(&driver).parent().unwrap());
    let journal = with_agent(&mut client).1.unwrap();
    assert_eq!(launches(&journal), [("_Z5firstPf", 1), ("_Z6secondPf", 1), ("_Z5firstPf", 2)]);
    assert!(journal.omissions.contains(&Omission::Arguments));
}

fn a_launch_of_another_size_does_not_make_up_for_a_refusal() {
    let report = explain(&[&CLIENT, "halos"], 1);
    assert!(
        report["cause"] == "api-error" && report["line"] == client_line("// packs"),
        "{report}"
    );
    assert_eq!(report["notes"][0], "The grid's y is 75000, and must be from 1 to 65535.");
}

fn check_takes_failed_calls_from_the_log() {
    let report = check(&[&CLIENT, "long_copy"], 1);
    assert_has(
        &report["findings"][0],
        json!({"what": "api-error", "line": client_line("// copies")}),
    );
}

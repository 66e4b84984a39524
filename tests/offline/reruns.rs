//! Reruns of real faults, from dumps. Expected values are the kernels' own arithmetic.

use crate::support::{dump, line_of, named, on_dump, plain, run, source_flags, text};
use crate::{edits, support};
use serde_json::{Value, json};

fn explain(name: &str) -> Value {
    on_dump(name, &["explain"]).one("explain")
}

/// Each as its block, thread, pointer and element.
fn guilty(found: &Value) -> Vec<Value> {
    let facts = |own: &Value| {
        json!([
            own["block"][0],
            own["thread"][0],
            own["nearest"]["name"],
            own["nearest"]["element"]
        ])
    };
    found["culprits"].as_array().unwrap().iter().map(facts).collect()
}

fn loads(steps: &Value) -> Vec<Value> {
    let all = steps.as_array().unwrap().iter().filter(|step| !step["load"].is_null());
    all.map(|step| {
        json!([
            step["line"],
            step["thread"][0],
            step["load"]["name"],
            step["load"]["element"],
            step["value"]
        ])
    })
    .collect()
}

fn line(mark: &str) -> u64 {
    line_of("reruns.cu", &format!("// {mark}"))
}

#[test]
fn a_bad_address_has_its_threads_its_pointer_and_its_element() {
    let outside = (32..128).map(|thread| json!([0, thread, "buf", thread * 16])).collect();
    let cases = [
        ("failures_O3.deep", vec![json!([1, 13, "p.<byte 0>", null])]),
        ("failures_O3.smem", outside),
        ("crash_O3.store", vec![json!([1, 6, "cells", -70_i64 << 25])]),
        ("bugs_O3.null", vec![json!([0, 7, "spare", 7])]),
        // Slot 133 is that of thread 5 in block 2. It is mirrored to 58, and shuffled to 59.
        ("reruns_O3.relay", vec![json!([2, 59, "table", 100_000 * 4096])]),
        ("reruns_O3.wrap", vec![json!([1, 36, "table", 100_i32.wrapping_mul(30_000_000)])]),
        ("reruns_O3.symbols", vec![json!([0, 37, "table", 99_999 * 8192])]),
        // That lies nearer to `out`.
        ("reruns_G.symbols", vec![json!([0, 37, "table", 99_999 * 8192])]),
        ("reruns_O3.in_place", vec![json!([0, 37, "cells", 99_999 * 4096])]),
    ];
    for (name, expected) in cases {
        let found = explain(name);
        assert_eq!(
            (guilty(&found), &found["rerun"], &found["groups"]),
            (expected, &json!({"agrees": true}), &json!([])),
            "{name}"
        );
        assert!(!found["notes"].to_string().contains("More threads"), "{name}");
    }
}

#[test]
fn the_origin_crosses_a_call_a_shuffle_and_shared_memory() {
    let origin = explain("reruns_O3.relay")["origin"].take();
    let places = Vec::from_iter(
        origin.as_array().unwrap().iter().map(|step| json!([step["line"], step["thread"][0]])),
    );
    let expected = [
        ("widen", 59),
        ("shuffled", 59),
        ("mirrored", 58),
        ("shared", 5),
        ("loaded", 5),
        ("loaded", 5),
    ];
    assert_eq!(places, expected.map(|(mark, thread)| json!([line(mark), thread])));
    assert_eq!(
        loads(&origin),
        [
            json!([line("mirrored"), 58, "tile", 5, 100_000]),
            json!([line("loaded"), 5, "slots", 133, 99_999])
        ]
    );
}

/// Without the host program, the members of a struct among the arguments have no types.
#[test]
fn a_pointer_of_unknown_type_has_offsets_in_bytes() {
    let found = explain("failures_O3.deep");
    assert_eq!(found["culprits"][0]["nearest"]["offset"], 4 * ((1_i64 << 32) + 3));
    let page = format!("byte {} of p.<byte 8>", 4 * 77);
    assert_eq!(loads(&found["origin"]), [json!([27, 13, page, null, 1 << 20])]);
}

#[test]
fn the_answer_reads_as_a_sentence() {
    let dump = dump("reruns_O3.symbols");
    let flags = source_flags();
    let found = run(&[
        &["explain", "--core", &dump],
        &Vec::from_iter(flags.iter().map(String::as_str))[..],
    ]
    .concat());
    let expected = format!(
        "◆ Block 0, thread 37 read table[819191808], at reruns.cu:{}.\n    line {}  shifts[37] is 99999, times scale 8192\n",
        line("symbols"),
        line("scaled")
    );
    assert!(found.stdout.contains(&expected), "{}", found.stdout);
}

#[test]
fn a_wrapped_index_is_called_so() {
    let step = explain("reruns_O3.wrap")["origin"][0].take();
    assert_eq!((&step["line"], &step["wrapped"]), (&json!(line("product")), &json!(true)));
    assert!(step["text"].as_str().unwrap().contains("3000000000 overflows 32 bits"));
    assert!(!explain("crash_O3.store")["origin"].to_string().contains("wrap"));
}

#[test]
fn a_pointer_that_leads_nowhere_is_the_origin_itself() {
    let found = explain("failures_O3.hostptr");
    assert_eq!(
        guilty(&found),
        Vec::from_iter((0..64).map(|thread| json!([0, thread, "src", thread])))
    );
    assert!(found["origin"][0]["text"].as_str().unwrap().starts_with("src is 0x"), "{found}");
}

#[test]
fn nothing_is_recomputed_from_what_cannot_be_known() {
    let cases = [
        ("reruns_O3.overwritten", "may have overwritten"),
        ("reruns_O3.ticket", "an atomic's result"),
        ("bare_O3.relay", "--keep-memory"),
    ];
    for (name, why) in cases {
        let found = on_dump(name, &["explain", "rerun"]);
        let answer = found.one("explain");
        assert_eq!(
            (&answer["rerun"]["agrees"], &answer["origin"], guilty(&answer)),
            (&json!(false), &Value::Null, vec![]),
            "{name}"
        );
        assert!(answer["rerun"]["reason"].as_str().unwrap().contains(why), "{answer}");
        assert!(!found.stdout.contains("recomputed") && !found.stdout.contains('◆'));
        found.expect_error(2, "cannot be rerun");
    }
}

/// Memory is changed in the dump, as another kernel or a race might have changed it.
#[test]
fn a_rerun_that_the_registers_contradict_is_refused() {
    let mut dump = edits::gunzip(&std::fs::read(dump("reruns_O3.relay")).unwrap());
    let neighbours: Vec<_> =
        [132 % 7, 99_999, 134 % 7].into_iter().flat_map(i32::to_le_bytes).collect();
    let at = dump.windows(12).position(|bytes| bytes == neighbours).unwrap() + 4;
    for (slot, why) in [(99_998_i32, "other addresses"), (3, "does not meet this fault")] {
        dump[at..at + 4].copy_from_slice(&slot.to_le_bytes());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &dump).unwrap();
        let found = run(&["explain", "--json", "--core", text(file.path())]).one("explain");
        assert!(found["rerun"]["reason"].as_str().unwrap().contains(why), "{found}");
        assert_eq!((guilty(&found), &found["origin"]), (vec![], &Value::Null));
    }
}

#[test]
fn a_rerun_gives_dead_variables_their_last_values() {
    let commands = ["locals", "rerun", "locals", "rerun off", "locals", "explain"];
    let found = on_dump("crash_G.assert", &commands);
    let [before, again, after] = &found.all("locals")[..] else { panic!("{}", found.stdout) };
    assert_eq!((before, &named(&before["variables"], "slot")["state"]), (after, &json!("dead")));
    for variables in [&again["variables"], &found.one("explain")["variables"]] {
        let (me, slot) = (named(variables, "me"), named(variables, "slot"));
        assert_eq!(
            json!([me["value"], slot["value"], slot["state"]]),
            json!([200, 999, "recomputed"])
        );
    }
}

#[test]
fn the_gpu_s_variables_tell_the_turn_of_a_loop() {
    let commands = [
        "focus block 0 thread 2",
        "rerun",
        "print i",
        "next 3",
        "print i",
        "origin w",
        "moment 1",
        "print i",
    ];
    let found = on_dump("net_G.line35", &commands).expect_status(0);
    assert_eq!(
        Vec::from_iter(found.all("print").iter().map(|own| plain(&own["variable"]))),
        [0, 1, 1]
    );
    // Node 2 has its weights from 8 on, and each is a quarter of its index.
    let load = &loads(&found.one("origin")["steps"])[0];
    assert_eq!((&load[3], &load[4]), (&json!(9), &json!(2.25)));
}

#[test]
fn the_screen_shows_the_world_and_goes_to_an_origin() {
    let (dump, flags) = (dump("reruns_G.symbols"), source_flags());
    let words =
        [&["--core", &dump], &Vec::from_iter(flags.iter().map(String::as_str))[..]].concat();
    let mut screen = support::pty::Terminal::start(&words);
    screen
        .shows("table[819191808]")
        .press(" ")
        .press("R")
        .shows("RERUN ON THE CPU")
        .shows("◆ recomputed at");
    screen.press("O").shows("go to that moment").press("\r").shows("not assigned");
    screen.press("R").shows("Back on the GPU").press("q");
    screen.exit_status();
}

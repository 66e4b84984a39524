//! Reruns of real faults, from dumps. Expected values are the kernels' own arithmetic.

use crate::edits;
use crate::support::failures::culprits;
use crate::support::*;

fn explain(name: &str) -> Value {
    on_dump(name, &["explain"]).one("explain")
}

/// Returns the line, the thread, the array, the element and the value of each step that is a load.
fn loads(steps: &Value) -> Vec<Value> {
    let loads = items(steps).iter().filter(|step| !step["load"].is_null());
    loads.map(|step| fields(step, "line thread.0 load.name load.element value")).collect()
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
        let report = explain(name);
        assert_eq!(items(&culprits(&report)), expected, "{name}");
        assert_has(&report, json!({"rerun": {"agrees": true}, "groups": []}));
        assert!(!report["notes"].to_string().contains("More threads"), "{name}");
    }
}

#[test]
fn the_origin_crosses_a_call_a_shuffle_and_shared_memory() {
    let origin = explain("reruns_O3.relay")["origin"].take();
    let marks = ["widen", "shuffled", "mirrored", "shared", "loaded", "loaded"];
    assert_eq!(column(&origin, "line"), json!(marks.map(line)));
    assert_eq!(column(&origin, "thread.0"), json!([59, 59, 58, 5, 5, 5]));
    let mirrored = json!([line("mirrored"), 58, "tile", 5, 100_000]);
    assert_eq!(loads(&origin), [mirrored, json!([line("loaded"), 5, "slots", 133, 99_999])]);
}

/// Without the host program, the members of a struct among the arguments have no types.
#[test]
fn a_pointer_of_unknown_type_has_offsets_in_bytes() {
    let report = explain("failures_O3.deep");
    assert_eq!(report["culprits"][0]["nearest"]["offset"], 4 * ((1_i64 << 32) + 3));
    let page = format!("byte {} of p.<byte 8>", 4 * 77);
    assert_eq!(loads(&report["origin"]), [json!([27, 13, page, null, 1 << 20])]);
}

#[test]
fn the_answer_reads_as_a_sentence() {
    let outcome = run(&["explain", "--core", &dump("reruns_O3.symbols")]);
    let expected = format!(
        "◆ Block 0, thread 37 read table[819191808], at reruns.cu:{}.\n    line {}  shifts[37] is 99999, times scale 8192\n",
        line("symbols"),
        line("scaled")
    );
    assert_says(&outcome.stdout, &expected);
}

#[test]
fn a_wrapped_index_is_called_so() {
    let step = explain("reruns_O3.wrap")["origin"][0].take();
    assert_eq!((&step["line"], &step["wrapped"]), (&json!(line("product")), &json!(true)));
    assert_says(&step["text"], "3000000000 overflows 32 bits");
    assert!(!explain("crash_O3.store")["origin"].to_string().contains("wrap"));
}

#[test]
fn a_pointer_that_leads_nowhere_is_the_origin_itself() {
    let report = explain("failures_O3.hostptr");
    let expected = Value::from_iter((0..64).map(|thread| json!([0, thread, "src", thread])));
    assert_eq!(culprits(&report), expected);
    assert!(report["origin"][0]["text"].as_str().unwrap().starts_with("src is 0x"), "{report}");
}

#[test]
fn nothing_is_recomputed_from_what_cannot_be_known() {
    let cases = [
        ("reruns_O3.overwritten", "may have overwritten"),
        ("reruns_O3.ticket", "an atomic's result"),
        ("bare_O3.relay", "--keep-memory"),
    ];
    for (name, why) in cases {
        let run = on_dump(name, &["explain", "rerun"]);
        let answer = run.one("explain");
        assert_has(&answer, json!({"rerun.agrees": false, "origin": null, "culprits": []}));
        assert_says(&answer["rerun"]["reason"], why);
        assert!(!run.stdout.contains("recomputed") && !run.stdout.contains('◆'));
        run.expect_error(2, "cannot be rerun");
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
        let report = run(&["explain", "--json", "--core", text(file.path())]).one("explain");
        assert_says(&report["rerun"]["reason"], why);
        assert_has(&report, json!({"culprits": [], "origin": null}));
    }
}

#[test]
fn a_rerun_gives_dead_variables_their_last_values() {
    let commands = ["locals", "rerun", "locals", "rerun off", "locals", "explain"];
    let run = on_dump("crash_G.assert", &commands);
    let [before, again, after] = &run.all("locals")[..] else { panic!("{}", run.stdout) };
    assert_eq!((before, &named(&before["variables"], "slot")["state"]), (after, &json!("dead")));
    for variables in [&again["variables"], &run.one("explain")["variables"]] {
        let (me, slot) = (named(variables, "me"), named(variables, "slot"));
        assert_eq!(
            json!([me["value"], slot["value"], slot["state"]]),
            json!([200, 999, "recomputed"])
        );
    }
}

#[test]
fn the_gpu_s_variables_tell_the_turn_of_a_loop() {
    let forwards = ["focus block 0 thread 2", "rerun", "print i", "next 3", "print i"];
    let commands = [&forwards[..], &["origin w", "moment 1", "print i"]].concat();
    let run = on_dump("net_G.line35", &commands).expect_status(0);
    assert_eq!(run.printed(), json!([0, 1, 1]));
    // Node 2 has its weights from 8 on, and each is a quarter of its index.
    let load = &loads(&run.one("origin")["steps"])[0];
    assert_eq!((&load[3], &load[4]), (&json!(9), &json!(2.25)));
}

#[test]
fn the_screen_shows_the_world_and_goes_to_an_origin() {
    let mut screen = Terminal::start(&["--core", &dump("reruns_G.symbols")]);
    screen.shows("table[819191808]").press(" ");
    screen.press("R").shows("RERUN ON THE CPU").shows("◆ recomputed at");
    screen.press("O").shows("go to that moment").press("\r").shows("not assigned");
    screen.press("R").shows("Back on the GPU").press("q");
    screen.exit_status();
}

#[test]
fn a_device_function_is_called_in_a_rerun_and_not_on_the_gpu() {
    let (focus, call) = ("focus block 1 thread 37", "print scale(2.f, 3)");
    on_dump("net_G.line31", &[focus, call]).expect_error(2, "`rerun`");
    // `scale` multiplies by `gain[3]`, which is 4.
    assert_eq!(on_dump("net_G.line31", &[focus, "rerun", call]).value(), 8.0);
}

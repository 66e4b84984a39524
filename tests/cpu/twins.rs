//! A `-G` twin lends a release kernel its variables, unless it is another kernel.

use crate::support::manual::{Suite, run_examples};
use crate::support::*;
use std::path::PathBuf;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC;
        a_fault_has_the_source_s_variables_and_a_past,
        struct_members_get_their_names,
        an_assert_has_its_variables,
        what_the_launch_has_changed_has_no_value,
        a_stop_in_a_release_kernel_has_variables_in_any_block,
        a_twin_from_edited_source_is_refused,
        flags_come_from_the_build_and_the_result_is_kept,
        an_editor_says_which_world_it_shows,
        a_capture_takes_a_twin,
        the_manuals_twin_prints_what_is_shown,
    ]
}

fn with_twin(name: &str, twin: &str, commands: &[&str]) -> Run {
    let words = ["batch", "--json", "--twin", twin, "--core", &dump(name)];
    Run::of(scripted(&words, commands).env("XDG_CACHE_HOME", scratch()))
}

fn a_fault_has_the_source_s_variables_and_a_past() {
    let built = [DEBUG, "-G -cubin"].map(|flags| build("reruns.cu", flags));
    for twin in [text(&source("reruns.cu")), &built[0], &built[1]] {
        let at_fault = ["explain", "print tile[5]", "lanes own"];
        let commands = [at_fault, ["reverse-step 2", "print width", "origin slot"]].concat();
        let run = with_twin("reruns_O3.relay", twin, &commands).expect_status(0);
        let variables = &run.one("explain")["variables"];
        let variables = ["me", "own", "gain", "slot"].map(|name| named(variables, name));
        assert_eq!(json!(variables.map(plain)), json!([187, 187 % 7 + 1, 93.5, 100_000]));
        assert!(variables.iter().all(|variable| variable["state"] == "recomputed"));
        assert_eq!(run.printed(), json!([100_000, 4096]));
        assert_eq!(run.one("lanes")["lanes"][0]["value"], 160 % 7 + 1);
        assert_eq!(run.one("origin")["steps"][0]["line"], line_of("reruns.cu", "// shuffled"));
    }
}

fn struct_members_get_their_names() {
    let report =
        with_twin("failures_O3.deep", text(&source("failures.cu")), &["explain"]).one("explain");
    assert_eq!(
        report["culprits"][0]["nearest"],
        json!({"name": "p.keys", "offset": (4_i64 << 32) + 12, "element": (1_i64 << 32) + 3})
    );
    assert_eq!(report["origin"][1]["load"], json!({"name": "p.pages", "element": 77}));
    assert_eq!(report["origin"][1]["value"], 1 << 20);
}

fn an_assert_has_its_variables() {
    let run = with_twin("crash_O3.assert", text(&source("crash.cu")), &["print me", "print slot"]);
    assert_eq!(run.expect_status(0).printed(), json!([200, 999]));
}

fn what_the_launch_has_changed_has_no_value() {
    let commands = ["print before", "print turn", "print cells[3]", "print slot", "print slots[3]"];
    let run = with_twin("reruns_O3.in_place", &build("reruns.cu", DEBUG), &commands);
    assert_eq!(run.printed(), json!([null, null, null, 99_999, 3]));
    assert!(run.all("print")[..3].iter().all(|print| print["variable"]["state"] == "unknown"));
    for dump in ["reruns_O3.overwritten", "reruns_O3.ticket", "bare_O3.relay"] {
        let run = with_twin(dump, &build("reruns.cu", DEBUG), &["explain", "locals"]);
        assert!(!run.expect_output("twin is not used").stdout.contains("recomputed"));
    }
}

fn a_stop_in_a_release_kernel_has_variables_in_any_block() {
    let end = format!("until {}", line_of("reruns.cu", "// relay"));
    let resident = ["focus thread 9", "rerun", "print own", "print slot"];
    let other_block = ["rerun block 3 thread 4", &end, "print at", "continue", "print width"];
    let commands = [&resident[..], &other_block].concat();
    let run = with_twin("reruns_O3.sound", &build("reruns.cu", DEBUG), &commands).expect_status(0);
    assert_eq!(run.printed(), json!([9 % 7 + 1, null, ((192 + 58) % 7 + 1) * 4096, 4096]));
    assert_eq!(run.all("print")[3]["variable"]["state"], "live");
}

fn copy(edit: impl Fn(String) -> String) -> PathBuf {
    written("reruns.cu", edit(std::fs::read_to_string(source("reruns.cu")).unwrap()))
}

fn a_twin_from_edited_source_is_refused() {
    // All but the first keep the file's size.
    let edits = [
        ("float gain", "int spare = 1;\nfloat gain", "is not the one"),
        ("me * 0.5f", "me * 0.7f", "leaves something else"),
        ("slots[me] + 1", "slots[me] + 2", "same fault"),
        ("int tile[64]", "int tile[96]", "another size"),
        ("int shifts[64]", "int shifts[96]", "another size"),
        ("*out, int width", "*out,long width", "has no kernel"),
        ("float gain", "flout gain", "cannot compile"),
    ];
    let mut twins = Vec::from(
        edits.map(|(old, new, why)| (text(&copy(|code| code.replace(old, new))).to_owned(), why)),
    );
    twins.push((build("reruns.cu", OPTIMISED), "not built with -G"));
    for (twin, why) in twins {
        let run = with_twin("reruns_O3.relay", &twin, &["explain", "locals"]);
        let run = run.expect_output("twin is refused").expect_output(why);
        assert!(!run.stdout.contains("\"recomputed\""), "{}", run.stdout);
        assert_eq!(run.one("explain")["culprits"][0]["thread"][0], 59);
    }
    let converted = copy(|code| format!("\u{feff}{}", code.replace('\n', "\r\n")));
    assert_eq!(
        with_twin("reruns_O3.relay", text(&converted), &["print gain"]).printed(),
        json!([93.5])
    );
}

fn flags_come_from_the_build_and_the_result_is_kept() {
    let twin = copy(|code| code.replace("me * 0.5f", "me * HALF"));
    let (folder, cache) = (twin.parent().unwrap(), tempfile::tempdir_in(scratch()).unwrap());
    let entry = json!([{"directory": folder, "file": "reruns.cu", "command": "nvcc -O3 -include 'half way.h' -c reruns.cu -o reruns.o"}]);
    std::fs::create_dir(folder.join("build")).unwrap();
    std::fs::write(folder.join("build/compile_commands.json"), entry.to_string()).unwrap();
    let gain = || {
        let mut command = warpdbg();
        command
            .args(["batch", "--json", "-e", "print gain", "--twin", text(&twin), "--core"])
            .arg(dump("reruns_O3.relay"));
        let found = Run::of(command.env("XDG_CACHE_HOME", cache.path())).printed();
        let kept = cache.path().join("warpdbg/builds").read_dir().unwrap().next().unwrap().unwrap();
        (found, kept.path().join("reruns.ptx").metadata().unwrap().modified().unwrap())
    };
    std::fs::write(folder.join("half way.h"), "#define HALF 0.5f\n").unwrap();
    let first = gain();
    assert_eq!((&first.0, &first), (&json!([93.5]), &gain()));
    std::fs::write(folder.join("half way.h"), "#define HALF 0.25f\n").unwrap();
    assert_eq!(gain().0, json!([]));
}

fn an_editor_says_which_world_it_shows() {
    let twin = build("reruns.cu", DEBUG);
    let mut client = Client::launch(json!({"coreFile": dump("reruns_O3.relay"), "twin": twin}));
    client.stop_after("configurationDone", json!({}));
    let is_rerun = |client: &mut Client| {
        client.request("threads", json!({}))["threads"][0]["name"].to_string().contains("rerun")
    };
    assert!(is_rerun(&mut client));
    assert_eq!(client.local("me"), "187");
    client.request("evaluate", json!({"expression": "rerun off", "context": "repl"}));
    client.event("stopped");
    assert!(!is_rerun(&mut client));
}

fn a_capture_takes_a_twin() {
    tiled::check_capture(&fixture_path("format1.wdc"));
}

fn the_manuals_twin_prints_what_is_shown() {
    let (commands, lines) = run_examples(&Shell::new(), Suite::Cpu, &["docs/reruns.md"]);
    assert!(commands > 0 && lines > 0);
}

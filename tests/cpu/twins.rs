//! A `-G` twin lends a release kernel its variables, unless it is another kernel.

use crate::support::dap_client::Client;
use crate::support::manual::{Suite, run_examples};
use crate::support::needs::{DEBUG, OPTIMISED, build, scratch};
use crate::support::shell::Shell;
use crate::support::{Run, binary, dump, line_of, named, plain, source, text, warpdbg};
use serde_json::{Value, json};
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
    let mut command = warpdbg();
    command.args(crate::support::source_flags()).args([
        "batch",
        "--json",
        "--twin",
        twin,
        "--core",
        &dump(name),
    ]);
    Run::of(
        command
            .args(commands.iter().flat_map(|line| ["-e", line]))
            .env("XDG_CACHE_HOME", scratch()),
    )
}

fn printed(found: &Run) -> Value {
    found.all("print").iter().map(|own| plain(&own["variable"])).collect()
}

fn a_fault_has_the_source_s_variables_and_a_past() {
    let twins = [
        text(&source("reruns.cu")).to_owned(),
        build("reruns.cu", DEBUG),
        build("reruns.cu", "-G -cubin"),
    ];
    for twin in twins {
        let commands = [
            "explain",
            "print tile[5]",
            "lanes own",
            "reverse-step 2",
            "print width",
            "origin slot",
        ];
        let found = with_twin("reruns_O3.relay", &twin, &commands).expect_status(0);
        let variables = &found.one("explain")["variables"];
        let expected = [
            ("me", json!(187)),
            ("own", json!(187 % 7 + 1)),
            ("gain", json!(93.5)),
            ("slot", json!(100_000)),
        ];
        for (name, value) in expected {
            assert_eq!(
                (&named(variables, name)["state"], plain(named(variables, name))),
                (&json!("recomputed"), value)
            );
        }
        assert_eq!(printed(&found), json!([100_000, 4096]));
        assert_eq!(found.one("lanes")["lanes"][0]["value"], 160 % 7 + 1);
        assert_eq!(found.one("origin")["steps"][0]["line"], line_of("reruns.cu", "// shuffled"));
    }
}

fn struct_members_get_their_names() {
    let found =
        with_twin("failures_O3.deep", text(&source("failures.cu")), &["explain"]).one("explain");
    assert_eq!(
        found["culprits"][0]["nearest"],
        json!({"name": "p.keys", "offset": (4_i64 << 32) + 12, "element": (1_i64 << 32) + 3})
    );
    assert_eq!(
        (&found["origin"][1]["load"], &found["origin"][1]["value"]),
        (&json!({"name": "p.pages", "element": 77}), &json!(1 << 20))
    );
}

fn an_assert_has_its_variables() {
    let found =
        with_twin("crash_O3.assert", text(&source("crash.cu")), &["print me", "print slot"]);
    assert_eq!(printed(&found.expect_status(0)), json!([200, 999]));
}

fn what_the_launch_has_changed_has_no_value() {
    let commands = ["print before", "print turn", "print cells[3]", "print slot", "print slots[3]"];
    let found = with_twin("reruns_O3.in_place", &build("reruns.cu", DEBUG), &commands);
    assert_eq!(printed(&found), json!([null, null, null, 99_999, 3]));
    assert!(found.all("print")[..3].iter().all(|own| own["variable"]["state"] == "unknown"));
    for dump in ["reruns_O3.overwritten", "reruns_O3.ticket", "bare_O3.relay"] {
        let found = with_twin(dump, &build("reruns.cu", DEBUG), &["explain", "locals"]);
        assert!(
            found.stdout.contains("twin is not used") && !found.stdout.contains("recomputed"),
            "{}",
            found.stdout
        );
    }
}

fn a_stop_in_a_release_kernel_has_variables_in_any_block() {
    let end = format!("until {}", line_of("reruns.cu", "// relay"));
    let commands = [
        "focus thread 9",
        "rerun",
        "print own",
        "print slot",
        "rerun block 3 thread 4",
        &end,
        "print at",
        "continue",
        "print width",
    ];
    let found =
        with_twin("reruns_O3.sound", &build("reruns.cu", DEBUG), &commands).expect_status(0);
    assert_eq!(printed(&found), json!([9 % 7 + 1, null, ((192 + 58) % 7 + 1) * 4096, 4096]));
    assert_eq!(found.all("print")[3]["variable"]["state"], "live");
}

fn copy(edit: impl Fn(String) -> String) -> PathBuf {
    let path = tempfile::tempdir_in(scratch()).unwrap().keep().join("reruns.cu");
    std::fs::write(&path, edit(std::fs::read_to_string(source("reruns.cu")).unwrap())).unwrap();
    path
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
        edits.map(|(old, new, why)| (text(&copy(|own| own.replace(old, new))).to_owned(), why)),
    );
    twins.push((build("reruns.cu", OPTIMISED), "not built with -G"));
    for (twin, why) in twins {
        let found = with_twin("reruns_O3.relay", &twin, &["explain", "locals"]);
        assert!(
            found.stdout.contains("twin is refused") && found.stdout.contains(why),
            "{why}: {}",
            found.stdout
        );
        assert!(!found.stdout.contains("\"recomputed\""), "{}", found.stdout);
        assert_eq!(found.one("explain")["culprits"][0]["thread"][0], 59);
    }
    let converted = copy(|own| format!("\u{feff}{}", own.replace('\n', "\r\n")));
    assert_eq!(
        printed(&with_twin("reruns_O3.relay", text(&converted), &["print gain"])),
        json!([93.5])
    );
}

fn flags_come_from_the_build_and_the_result_is_kept() {
    let twin = copy(|own| own.replace("me * 0.5f", "me * HALF"));
    let (folder, cache) = (twin.parent().unwrap(), tempfile::tempdir_in(scratch()).unwrap());
    let entry = json!([{"directory": folder, "file": "reruns.cu", "command": "nvcc -O3 -include 'half way.h' -c reruns.cu -o reruns.o"}]);
    std::fs::create_dir(folder.join("build")).unwrap();
    std::fs::write(folder.join("build/compile_commands.json"), entry.to_string()).unwrap();
    let gain = || {
        let mut command = warpdbg();
        command
            .args(["batch", "--json", "-e", "print gain", "--twin", text(&twin), "--core"])
            .arg(dump("reruns_O3.relay"));
        let found = printed(&Run::of(command.env("XDG_CACHE_HOME", cache.path())));
        let kept = cache.path().join("warpdbg/twins").read_dir().unwrap().next().unwrap().unwrap();
        (found, kept.metadata().unwrap().modified().unwrap())
    };
    std::fs::write(folder.join("half way.h"), "#define HALF 0.5f\n").unwrap();
    let first = gain();
    assert_eq!((&first.0, &first), (&json!([93.5]), &gain()));
    std::fs::write(folder.join("half way.h"), "#define HALF 0.25f\n").unwrap();
    assert_eq!(gain().0, json!([]));
}

fn an_editor_says_which_world_it_shows() {
    let mut client = Client::start(&binary());
    client.request("initialize", json!({"adapterID": "warpdbg"}));
    client.request(
        "launch",
        json!({"coreFile": dump("reruns_O3.relay"), "twin": build("reruns.cu", DEBUG)}),
    );
    client.request("configurationDone", json!({}));
    let thread = client.event("stopped")["threadId"].take();
    let is_rerun = |client: &mut Client| {
        client.request("threads", json!({}))["threads"][0]["name"]
            .as_str()
            .unwrap()
            .contains("rerun")
    };
    assert!(is_rerun(&mut client));
    assert_eq!(crate::front_ends::local(&mut client, &thread, "me"), "187 (recomputed)");
    client.request("evaluate", json!({"expression": "rerun off", "context": "repl"}));
    client.event("stopped");
    assert!(!is_rerun(&mut client));
}

fn a_capture_takes_a_twin() {
    let stored = crate::support::root().join("tests/fixtures/format1.wdc");
    crate::support::tiled::check_capture(text(&stored));
}

fn the_manuals_twin_prints_what_is_shown() {
    let (commands, lines) = run_examples(&Shell::new(), Suite::Cpu, &["docs/reruns.md"]);
    assert!(commands > 0 && lines > 0);
}

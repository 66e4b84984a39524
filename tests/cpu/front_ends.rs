//! The screen and an editor, on the demo's kernel. Neither needs the toolkit.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![crate::NVCC; the_screen_zooms_to_a_nan_and_opens_a_finding, a_key_goes_to_the_other_side_of_a_race];
    all.extend(crate::trials![&[]; the_demo_goes_anywhere_without_a_gpu, an_editor_steps_both_ways, an_editor_has_data_breakpoints]);
    all
}

fn the_demo_goes_anywhere_without_a_gpu() {
    let mut screen = Terminal::start_with((100, 30), &[("CUDA_VISIBLE_DEVICES", "-1")], &["demo"]);
    screen.shows("running on the CPU");
    screen.shows("◆ recomputed me 37").shows("○ dead peak not assigned");
    screen.press("n").shows("◆ recomputed peak *37").press("N").shows("○ dead peak *not assigned");
    screen.press(":focus block 3 thread 30\r").shows("◆ recomputed me 126").press("q");
    assert_eq!(screen.exit_status(), 0);
    screen.assert_restored();
}

pub fn editor_on_demo() -> Client {
    let demo = source("demo.cu");
    let launch = json!({
        "program": "demo.ptx", "cwd": demo.parent(), "sourceDirs": ["."], "kernel": "score", "cpu": true,
        "grid": [4], "block": 32, "args": "count:256 zeros:128", "stopAtEntry": true,
    });
    Client::launch(launch)
}

fn an_editor_steps_both_ways() {
    let mut client = editor_on_demo();
    let wanted =
        json!([{"line": line_of("demo.cu", "float sample ="), "condition": "me == 70 && i == 1"}]);
    assert_eq!(client.set_breakpoints("demo.cu", wanted)["verified"], true);
    client.stop_after("configurationDone", json!({}));
    for (command, total) in [("continue", 70 + 40), ("next", 110), ("next", 150), ("stepBack", 110)]
    {
        client.stop_after(command, json!({}));
        assert!(client.local("total").starts_with(&total.to_string()), "{command}");
    }
    client.request("continue", json!({"threadId": client.thread}));
    assert_eq!(client.event("exited")["exitCode"], 0);
    client.request("disconnect", json!({}));
}

fn an_editor_has_data_breakpoints() {
    let mut client = editor_on_demo();
    client.stop_after("configurationDone", json!({}));
    let place = client.request("dataBreakpointInfo", json!({"name": "scores[70]"}));
    let wanted = json!([{"dataId": place["dataId"], "accessType": "write"}]);
    let set = client.request("setDataBreakpoints", json!({"breakpoints": wanted}));
    assert_eq!(set["breakpoints"][0]["verified"], true, "{set}");
    for command in ["continue", "reverseContinue"] {
        let stop = client.stop_after(command, json!({}));
        let id = &set["breakpoints"][0]["id"];
        assert_has(&stop, json!({"reason": "data breakpoint", "hitBreakpointIds.0": id}));
        assert!(client.local("me").starts_with("70"));
    }
    client.request("disconnect", json!({}));
}

fn the_screen_zooms_to_a_nan_and_opens_a_finding() {
    let program = build("silent.cu", DEBUG);
    let launch = ["roots", "--grid=512", "--block=128", "--arg=count:65536", "--arg=zeros:65536"];
    let mut screen = Terminal::start(&[&["kernel", "--cpu", &program], &launch[..]].concat());
    screen.shows("roots").press("C").shows("from sqrt(-4)").press("\r").shows("recomputed shifted");
    screen.press(":next\r:next\r:next\r:map out by 128\r").shows("1 NaN");
    screen.press("\r\r\r").shows("out[300] = NaN");
    screen.press("O").shows("sqrt gives NaN").press(" q");
    assert_eq!(screen.exit_status(), 1);
}

fn a_key_goes_to_the_other_side_of_a_race() {
    let code = "__global__ void race(int *out) {
          if (threadIdx.x == 0) out[0] = 1;
          if (threadIdx.x == 32) out[1] = out[0];
        }";
    let file = written("race_on_screen.cu", code);
    let mut screen =
        Terminal::start(&["kernel", "--cpu", text(&file), "race", "--block=64", "--arg=zeros:2"]);
    screen.shows("race<<<1,64>>>").press("C").shows("x to its other side").press("\r");
    screen.shows("thread (32,0,0)").shows("3 ▶").press("x").shows("thread (0,0,0)").shows("2 ▶");
    screen.press("x").shows("3 ▶");
}

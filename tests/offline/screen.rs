//! The screen and the prompt, in a pseudo-terminal.

use crate::support::*;

fn arrow_at(text: &str) -> String {
    format!("{} ▶", line_of("demo.cu", text))
}

#[test]
fn the_demo_opens_on_all_three_states() {
    let mut screen = Terminal::start(&["demo", "--recorded"]);
    screen.shows("This is a recording").shows("● live »samples[me] 37");
    screen.shows("◐ spilled me 37").shows("○ dead peak not assigned").press("q");
    assert_eq!(screen.exit_status(), 0);
    screen.assert_restored();
}

#[test]
fn a_recording_steps_forwards_and_backwards() {
    let mut screen = Terminal::start_with((80, 36), &[], &["--replay", &recording()]);
    screen.shows(&arrow_at("double peak")).press("n").shows("● live peak *37");
    screen.press("n").shows("◐ spilled peak *37");
    screen.press(":next 4\r").shows("○ dead peak").shows("was 37");
    screen.press("N").shows(&arrow_at("float total"));
    screen.press(":back 5\r").shows("○ dead peak *not assigned");
}

#[test]
fn keys_and_commands_move_the_focus() {
    let mut screen = Terminal::start(&["--core", &dump("net_G.line31")]);
    screen.shows("propagate<<<4,64>>>");
    screen.press(":focus block 1 thread 37\r").shows("thread (37,0,0)");
    screen.shows("early 1303").press("]").shows("thread (38,0,0)").shows("early 1306");
    screen.press(":lcoals\r").shows("locals").press("?").shows("Choosing a thread");
}

#[test]
fn a_fault_is_explained_on_its_thread() {
    Terminal::start(&["--core", &dump("crash_O3.store")])
        .shows("thread (6,0,0)")
        .shows("Illegal address");
}

#[test]
fn no_color_is_obeyed() {
    let has_colour = |environment: &[(&str, &str)]| {
        let mut screen = Terminal::start_with((80, 24), environment, &["demo", "--recorded"]);
        screen.shows("◐ spilled me");
        let parser = screen.parser.lock().unwrap();
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            parser.screen().cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    };
    assert!(has_colour(&[]));
    assert!(!has_colour(&[("NO_COLOR", "1")]));
}

#[test]
fn a_signal_restores_the_terminal() {
    for signal in ["TERM", "HUP"] {
        let mut screen = Terminal::start(&["demo", "--recorded"]);
        let pid = screen.shows("◐ spilled me").child.process_id().unwrap();
        kill(signal, pid);
        screen.exit_status();
        screen.assert_restored();
    }
}

#[test]
fn the_prompt_completes_and_remembers() {
    let mut prompt = Terminal::start(&["--plain", "--core", &dump("net_G.line31")]);
    prompt.shows("(warpdbg)").press("focus block 1 thread 37\r").shows("thread (37,0,0)");
    prompt.press("print ear\t").shows("print early").press("\r").shows("early 1303");
    prompt.press("\x1b[A + 1\r").shows("1304").press("quit\r");
    assert_eq!(prompt.exit_status(), 0);
}

#[test]
fn a_paste_is_text_and_not_keys() {
    let mut screen = Terminal::start(&["--core", &dump("net_G.line31")]);
    screen.shows("propagate<<<4,64>>>").press("\x1b[200~p sqrt(1764)\r\np 6 * 9\r\x1b[201~");
    screen.shows("(warpdbg) p sqrt(1764)⏎p 6 * 9").press("\r").shows("6 * 9 54");
}

#[test]
fn a_long_line_and_a_long_place_go_on_below() {
    let core = dump("net_G.line44");
    let folder = format!("--source-dir={}", root().join("kernels/samples").display());
    let mut screen = Terminal::start_with((50, 50), &[], &["--core", &core, &folder]);
    screen.shows("tile[63 - threadIdx.x];").press("k").shows("shared[0x400]");
}

#[test]
fn a_key_is_not_lost_behind_a_held_one() {
    let mut screen = Terminal::start(&["--replay", &recording()]);
    screen.shows(&arrow_at("double peak")).press("nnnN:print 6 * 9\r").shows("6 * 9 54");
    screen.shows(&arrow_at("long long ticket"));
}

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

#[test]
fn every_key_of_a_burst_acts_on_what_the_one_before_has_left() {
    let mut screen = Terminal::start(&["--core", &dump("net_G.line31")]);
    screen.press(":focus block 1 thread 37\r]]]]]").shows("thread (42,0,0)");
    // Esc closes the command line, and the key that follows at once is a key again.
    screen.press(":typo\x1b]").shows("thread (43,0,0)");
    let mut screen = Terminal::start(&["--replay", &recording()]);
    screen.press("nnnnnnn").shows("RECORDING 8/").press("wn").shows("RECORDING 9/");
}

/// Starts the demo on the CPU, where it is with or without a GPU.
fn demo_on_cpu() -> Terminal {
    let mut screen = Terminal::start_with((120, 32), &[("CUDA_VISIBLE_DEVICES", "-1")], &["demo"]);
    screen.shows("running on the CPU").shows(&arrow_at("double peak"));
    screen
}

#[test]
fn the_keys_that_step_can_go_backwards() {
    let mut screen = demo_on_cpu();
    screen.press("nnn").shows(&arrow_at("int bucket"));
    screen.press("<nn").shows("BACKWARDS").shows(&arrow_at("double spread"));
    screen.press(">nd").shows(&arrow_at("long long ticket")).shows("─ PTX ─");
}

#[test]
fn a_search_moves_the_cursor_and_goes_round() {
    let mut screen = demo_on_cpu();
    let stop = |text| format!("break demo.cu:{}", line_of("demo.cu", text));
    screen.press("/range.\rb").shows(&stop("float raised"));
    screen.press("/\rb").shows(&stop("float result"));
    screen.press("/RANGE\r").shows("No line has 'RANGE'.");
}

#[test]
fn a_kernel_that_has_ended_shows_its_buffers() {
    let mut screen = demo_on_cpu();
    screen.shows("Step with n").press("c").shows("These are the kernel's");
    screen.press("\x1b[Ha").shows("samples[0..256]").shows("[8] 8 9 10");
    assert!(!screen.text().contains("Step with n"));
}

#[test]
fn the_mouse_sets_breakpoints_and_opens_variables() {
    /// Clicks the first character of some text.
    fn click(screen: &mut Terminal, text: &str) {
        screen.shows(text.split_whitespace().next().unwrap());
        let rows = Vec::from_iter(screen.parser.lock().unwrap().screen().rows(0, u16::MAX));
        let find =
            |(y, row): (usize, &String)| Some((row.split_once(text)?.0.chars().count() + 1, y));
        let (x, y) = (1..).zip(&rows).find_map(find).unwrap();
        screen.press(&format!("\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m"));
    }
    let (mut screen, line) = (demo_on_cpu(), line_of("demo.cu", "float total"));
    click(&mut screen, &format!("{line}     float total"));
    screen.shows(&format!("break demo.cu:{line}")).press("c").shows(&arrow_at("float total"));
    click(&mut screen, "▸ range");
    screen.shows("recomputed high 40").press("q");
    assert_eq!(screen.exit_status(), 0);
    screen.assert_restored();
}

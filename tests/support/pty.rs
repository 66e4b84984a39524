//! Runs warpdbg in a pseudo-terminal, and reads the screen as a user would.

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A running warpdbg, with the screen that a terminal would show.
pub struct Terminal {
    pub parser: Arc<Mutex<vt100::Parser>>,
    pub child: Box<dyn Child + Send + Sync>,
    pub master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    _home: tempfile::TempDir,
}

/// Polls until `check` gives something.
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = check() {
            return Some(found);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}

pub fn kill(signal: &str, pid: u32) {
    let line = format!("kill -{signal} {pid}");
    std::process::Command::new("sh").args(["-c", &line]).status().unwrap();
}

impl Terminal {
    /// Starts warpdbg in an empty folder, on a screen of 80 by 24.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with((80, 24), &[], arguments)
    }

    pub fn start_with(
        (cols, rows): (u16, u16),
        environment: &[(&str, &str)],
        arguments: &[&str],
    ) -> Self {
        let pty =
            native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let home = tempfile::tempdir().unwrap();
        let mut command = CommandBuilder::new(super::binary());
        command.args(super::source_flags());
        command.args(arguments);
        command.cwd(home.path());
        command.env("XDG_STATE_HOME", home.path());
        command.env("TERM", "xterm-256color");
        command.env_remove("NO_COLOR");
        environment.iter().for_each(|&(name, value)| command.env(name, value));
        let child = pty.slave.spawn_command(command).unwrap();
        let parser = vt100::Parser::new(rows.try_into().unwrap(), cols.try_into().unwrap(), 0);
        let parser = Arc::new(Mutex::new(parser));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), parser.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shared.lock().unwrap().process(&buffer[..count]);
            }
        });
        let keys = pty.master.take_writer().unwrap();
        Self { parser, child, keys, master: pty.master, _home: home }
    }

    /// Returns the rows of the screen, with every run of spaces made one.
    pub fn text(&self) -> String {
        let parser = self.parser.lock().unwrap();
        let rows = parser.screen().rows(0, u16::MAX);
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn shows(&mut self, words: &str) -> &mut Self {
        let is_shown = eventually(|| self.text().contains(words).then_some(())).is_some();
        assert!(is_shown, "no '{words}' in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> u32 {
        eventually(|| self.child.try_wait().unwrap()).expect("it did not exit").exit_code()
    }

    /// Checks that the terminal is back on its normal screen, with a cursor and in the usual input
    /// mode.
    #[track_caller]
    pub fn assert_restored(&self) {
        let is_normal = |screen: &vt100::Screen| {
            let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            !screen.alternate_screen() && !screen.hide_cursor() && !has_mouse
        };
        eventually(|| is_normal(self.parser.lock().unwrap().screen()).then_some(())).unwrap();
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        assert!(modes.contains("ICANON") && modes.contains("ECHO "), "{modes}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
    }
}

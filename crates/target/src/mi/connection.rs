//! The cuda-gdb process: sends commands, and sorts what comes back into answers and notices.

use super::{Record, Value, parse_line};
use crate::Interrupt;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};
use warpdbg_report::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
/// How long an answer may take before Ctrl-C gives up on it. Sooner, Ctrl-C is for the program.
const CANCEL_AFTER: Duration = Duration::from_secs(2);
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// How long an answer may take after the deadline. A dump of a full GPU takes half of it.
const OVERDUE_PATIENCE: Duration = Duration::from_secs(20);
/// Past this many unread records, cuda-gdb has to wait.
const MAX_UNREAD: usize = 1 << 16;
const KEPT_MESSAGES: usize = 40;
const MAX_LINE_BYTES: u64 = 1 << 30;

/// What a command returned and printed.
#[derive(Debug)]
pub struct Answer {
    pub fields: Value,
    pub printed: String,
}

/// The pipes to one cuda-gdb, which speaks GDB/MI.
pub struct Connection {
    child: Child,
    to_gdb: Option<Sender<String>>,
    from_gdb: Receiver<Record>,
    next_token: u64,
    /// `*stopped` and `=breakpoint-modified` records that nobody has asked for yet.
    notices: VecDeque<(String, Value)>,
    /// What cuda-gdb has said lately, apart from answers.
    messages: VecDeque<String>,
    interrupt: Interrupt,
    /// How long cuda-gdb may take over an answer.
    patience: Duration,
    deadline: Option<Instant>,
    has_answered: bool,
    lost: Option<&'static str>,
}

impl Connection {
    pub fn spawn(
        mut command: Command,
        interrupt: Interrupt,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let failed = || Error::file("start", &program);
        let (reader, writer) = std::io::pipe().map_err(failed())?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone().map_err(failed())?).stderr(writer);
        // In a group of its own, so that Ctrl-C at our terminal reaches only us.
        let mut child = command.process_group(0).spawn().map_err(failed())?;

        let log = std::env::var_os("WARPDBG_MI_LOG");
        let log = || File::options().create(true).append(true).open(log.as_ref()?).ok();
        let (records, from_gdb) = mpsc::sync_channel(MAX_UNREAD);
        let (to_gdb, commands) = mpsc::channel();
        let (read_log, write_log, stdin) = (log(), log(), child.stdin.take());
        thread::spawn(move || read_records(reader, &records, read_log));
        // A thread of its own, because a write blocks when cuda-gdb stops reading.
        thread::spawn(move || write_commands(stdin?, &commands, write_log));
        let patience = std::env::var("WARPDBG_GDB_TIMEOUT").ok().and_then(|text| text.parse().ok());
        Ok(Self {
            child,
            to_gdb: Some(to_gdb),
            from_gdb,
            next_token: 1,
            notices: VecDeque::new(),
            messages: VecDeque::new(),
            interrupt,
            patience: Duration::from_secs(patience.unwrap_or(120)),
            deadline,
            has_answered: false,
            lost: None,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    pub fn ask(&mut self, command: impl Into<String>) -> Result<Answer> {
        self.ask_all(&[command.into()])?.pop().unwrap_or(Err(Error::GdbAnswer("a result")))
    }

    /// Sends all commands at once. The inner results are cuda-gdb's refusals.
    pub(crate) fn ask_all(&mut self, commands: &[String]) -> Result<Vec<Result<Answer>>> {
        let first = self.send(commands);
        let (mut answers, mut printed) = (Vec::new(), String::new());
        let (started, mut last_answer) = (Instant::now(), Instant::now());
        while answers.len() < commands.len() {
            let record = self.receive(POLL)?;
            // Other output is no sign of progress.
            if matches!(record, Some(Record::Result { token: Some(_), .. })) {
                (last_answer, self.has_answered) = (Instant::now(), true);
            }
            if started.elapsed() > CANCEL_AFTER {
                self.interrupt.check()?;
            }
            if last_answer.elapsed() > self.patience() {
                return Err(self.give_up("stopped answering"));
            }
            match record.unwrap_or(Record::Prompt) {
                Record::Console(text) => printed += &text,
                Record::Result { token, class, fields } => {
                    let printed = std::mem::take(&mut printed);
                    // An answer with another token is to a command that was cancelled.
                    if token == Some(first + answers.len() as u64) {
                        answers.push(match fields.text("msg").filter(|_| class == "error") {
                            Some(refusal) => {
                                let command = &commands[answers.len()];
                                tracing::debug!(command, refusal, "cuda-gdb refused a command");
                                Err(Error::GdbRefused(refusal.trim().to_owned()))
                            }
                            None => Ok(Answer { fields, printed }),
                        });
                    }
                }
                _ => {}
            }
        }
        Ok(answers)
    }

    fn patience(&self) -> Duration {
        match self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            true if self.has_answered => self.patience.min(OVERDUE_PATIENCE),
            true => self.patience.min(CANCEL_AFTER),
            false => self.patience,
        }
    }

    /// Sends commands without waiting, and returns the first one's token.
    pub fn send(&mut self, commands: &[String]) -> u64 {
        let first = self.next_token;
        self.next_token += commands.len() as u64;
        let lines = (first..).zip(commands).map(|(token, command)| format!("{token}{command}\n"));
        if let Some(to_gdb) = &self.to_gdb {
            // If it has gone, the reader finds out.
            to_gdb.send(lines.collect()).ok();
        }
        first
    }

    /// Returns the next notice. With `waits`, one that comes within a moment counts too.
    pub(crate) fn next_notice(&mut self, waits: bool) -> Result<Option<(String, Value)>> {
        while self.notices.is_empty()
            && let Some(record) = self.receive(if waits { POLL } else { Duration::ZERO })?
        {
            match record {
                // A command that resumed the program can fail after it has said `running`.
                Record::Result { class, fields, .. } if class == "error" => {
                    return Ok(Some((class, fields)));
                }
                _ if waits => break,
                _ => {}
            }
        }
        Ok(self.notices.pop_front())
    }

    pub(crate) fn take_notices(&mut self) -> VecDeque<(String, Value)> {
        std::mem::take(&mut self.notices)
    }

    pub fn take_messages(&mut self) -> Vec<String> {
        self.messages.drain(..).collect()
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Record>> {
        if let Some(what) = self.lost {
            return Err(self.give_up(what));
        }
        let record = match self.from_gdb.recv_timeout(patience) {
            Ok(record) => record,
            // The program may keep the pipe open after cuda-gdb has died.
            Err(RecvTimeoutError::Timeout) if matches!(self.child.try_wait(), Ok(None)) => {
                return Ok(None);
            }
            Err(_) => return Err(self.give_up("ended unexpectedly")),
        };
        match record {
            Record::Notice { class, fields } => {
                if matches!(&*class, "stopped" | "breakpoint-modified" | "thread-group-started") {
                    self.notices.push_back((class, fields));
                }
                return Ok(Some(Record::Prompt));
            }
            Record::Console(ref text) | Record::Log(ref text) if !text.trim().is_empty() => {
                if self.messages.len() == KEPT_MESSAGES {
                    self.messages.pop_front();
                }
                self.messages.push_back(text.trim().to_owned());
            }
            _ => {}
        }
        Ok(Some(record))
    }

    pub fn give_up(&mut self, what: &'static str) -> Error {
        self.lost = Some(what);
        self.child.kill().ok();
        let last = self.messages.iter().skip(self.messages.len().saturating_sub(4));
        Error::GdbLost { what, last_words: last.cloned().collect::<Vec<_>>().join(" / ") }
    }

    /// Lets cuda-gdb exit, which kills a program that it started and detaches from any other.
    pub fn close(&mut self) {
        self.send(&["-gdb-exit".to_owned()]);
        self.to_gdb = None;
        let deadline = Instant::now() + if self.has_answered { EXIT_GRACE } else { CANCEL_AFTER };
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn note(log: &mut Option<File>, direction: &str, text: &[u8]) {
    if let Some(log) = log.as_mut().filter(|_| !text.is_empty()) {
        let millis = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() % 1_000_000;
        log.write_all(&[format!("{millis:06} {direction} ").as_bytes(), text].concat()).ok();
    }
}

fn read_records(
    pipe: impl Read,
    records: &SyncSender<Record>,
    mut log: Option<File>,
) -> Option<()> {
    let (mut pipe, mut line) = (BufReader::with_capacity(1 << 16, pipe), Vec::new());
    while pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0 {
        let record = parse_line(&line);
        if record != Record::Prompt {
            note(&mut log, "<", &line);
            records.send(record).ok()?;
        }
        line.clear();
    }
    Some(())
}

fn write_commands(
    mut pipe: impl Write,
    commands: &Receiver<String>,
    mut log: Option<File>,
) -> Option<()> {
    commands.iter().try_for_each(|lines| {
        note(&mut log, ">", lines.as_bytes());
        pipe.write_all(lines.as_bytes()).ok()
    })
}

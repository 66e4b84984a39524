//! A small Debug Adapter Protocol client, for machines that have a GPU but no Node.js.

use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Client {
    server: Child,
    messages: Receiver<Value>,
    /// Those that came while something else was awaited.
    events: VecDeque<Value>,
    seq: u64,
    /// The text of all `output` events so far.
    pub output: String,
}

impl Client {
    pub fn start(warpdbg: &Path) -> Self {
        Self::of(Command::new(warpdbg))
    }

    /// Starts the server with this command, to which it adds the argument `dap`.
    pub fn of(mut command: Command) -> Self {
        command.arg("dap").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().expect("warpdbg starts");
        let mut stdout = BufReader::new(server.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            std::iter::from_fn(|| read_message(&mut stdout)).try_for_each(|m| sender.send(m).ok())
        });
        Self { server, messages, events: VecDeque::new(), seq: 0, output: String::new() }
    }

    /// The body of the response, which must be a success.
    pub fn request(&mut self, command: &str, arguments: Value) -> Value {
        let mut response = self.response(command, &arguments);
        let output = &self.output;
        assert_eq!(response["success"], true, "{command} {arguments} gave {response}\n{output}");
        response["body"].take()
    }

    /// Sends a request, and returns the whole response, which may be a failure.
    pub fn response(&mut self, command: &str, arguments: &Value) -> Value {
        self.seq += 1;
        let body =
            json!({"seq": self.seq, "type": "request", "command": command, "arguments": arguments})
                .to_string();
        let stdin = self.server.stdin.as_mut().unwrap();
        write!(stdin, "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        loop {
            let message = self.receive(command);
            if message["request_seq"] == self.seq {
                return message;
            }
            self.events.push_back(message);
        }
    }

    /// The body of the next event of this name. Others before it are dropped.
    pub fn event(&mut self, name: &str) -> Value {
        loop {
            let mut message = self.events.pop_front().unwrap_or_else(|| self.receive(name));
            if message["event"] == name {
                return message["body"].take();
            }
            assert_ne!(message["event"], "terminated", "no {name} came\n{}", self.output);
        }
    }

    fn receive(&mut self, awaited: &str) -> Value {
        let message = self.messages.recv_timeout(PATIENCE);
        let message = message.unwrap_or_else(|why| panic!("{awaited}: {why}\n{}", self.output));
        if message["event"] == "output" {
            self.output += message["body"]["output"].as_str().unwrap();
        }
        message
    }
}

impl Drop for Client {
    /// `wait` closes the server's input, which makes it end the program and leave.
    fn drop(&mut self) {
        self.server.wait().ok();
    }
}

fn read_message(input: &mut impl BufRead) -> Option<Value> {
    let mut header = String::new();
    while !header.ends_with("\r\n\r\n") {
        input.read_line(&mut header).ok().filter(|&count| count > 0)?;
    }
    let mut body = vec![0; header.strip_prefix("Content-Length:")?.trim().parse().ok()?];
    input.read_exact(&mut body).ok()?;
    serde_json::from_slice(&body).ok()
}

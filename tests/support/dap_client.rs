//! A small Debug Adapter Protocol client, for machines that have a GPU but no Node.js.

use super::{named, source};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(90);

/// An editor's side of one `warpdbg dap` process.
pub struct Client {
    server: Child,
    messages: Receiver<Value>,
    /// Events that came while something else was awaited.
    events: VecDeque<Value>,
    seq: u64,
    /// The text of all `output` events so far.
    pub output: String,
    /// The thread of the last stop that [`Self::stopped`] has seen.
    pub thread: Value,
}

impl Client {
    /// Starts the server, and launches a configuration with these attributes.
    pub fn launch(attributes: Value) -> Self {
        let mut client = Self::of(Command::new(super::binary()));
        client.request("initialize", json!({"adapterID": "warpdbg"}));
        client.request("launch", attributes);
        client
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
        let (events, seq, output, thread) = Default::default();
        Self { server, messages, events, seq, output, thread }
    }

    /// Sends a request that must succeed, and returns the body of its response.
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

    /// Returns the body of the next event of this name, and drops the events before it.
    pub fn event(&mut self, name: &str) -> Value {
        loop {
            let mut message = self.events.pop_front().unwrap_or_else(|| self.receive(name));
            if message["event"] == name {
                return message["body"].take();
            }
            assert_ne!(message["event"], "terminated", "no {name} came\n{}", self.output);
        }
    }

    /// Waits for the next stop, and returns its body.
    pub fn stopped(&mut self) -> Value {
        let stop = self.event("stopped");
        self.thread = stop["threadId"].clone();
        stop
    }

    /// Sends a request for the thread of the last stop, and returns the stop that follows.
    pub fn stop_after(&mut self, command: &str, mut arguments: Value) -> Value {
        arguments["threadId"] = self.thread.clone();
        self.request(command, arguments);
        self.stopped()
    }

    /// Sets the breakpoints of a sample, and returns the server's answer for the first.
    pub fn set_breakpoints(&mut self, sample: &str, breakpoints: Value) -> Value {
        let arguments = json!({"source": {"path": source(sample)}, "breakpoints": breakpoints});
        self.request("setBreakpoints", arguments)["breakpoints"][0].clone()
    }

    pub fn frame(&mut self) -> Value {
        self.request("stackTrace", json!({"threadId": self.thread}))["stackFrames"][0].take()
    }

    pub fn scope(&mut self, name: &str) -> Value {
        let frame = self.frame();
        named(&self.request("scopes", json!({"frameId": frame["id"]}))["scopes"], name).clone()
    }

    pub fn children(&mut self, parent: &Value) -> Value {
        let arguments = json!({"variablesReference": parent["variablesReference"]});
        self.request("variables", arguments)["variables"].take()
    }

    pub fn variable(&mut self, scope: &str, name: &str) -> Value {
        let scope = self.scope(scope);
        named(&self.children(&scope), name).clone()
    }

    /// Returns the text that an editor shows for a local variable.
    pub fn local(&mut self, name: &str) -> String {
        self.variable("Locals", name)["value"].as_str().unwrap().to_owned()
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

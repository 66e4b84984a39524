//! A terminal of the client's, lent to the program.

use crate::client::Client;
use crate::error::{Error, Result};
use crate::inbox::{Inbox, TICK};
use serde_json::json;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use warpdbg_debugger::files;
use warpdbg_debugger::target::Interrupt;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A script that writes down the name of its terminal, and then keeps the user's shell from reading
/// there until we are done or dead.
const HOLDING_SCRIPT: &str = r#"trap '' INT; tty > "$1"; while [ -e "$1" ] && kill -0 "$2" 2> /dev/null; do sleep 0.2; done"#;

/// A terminal that the client has opened for the program's input and output.
pub struct Terminal {
    pub path: PathBuf,
    /// The script's folder. Removing it ends the script.
    _folder: tempfile::TempDir,
}

impl Terminal {
    pub fn open(kind: &str, client: &Client, inbox: &Inbox, cancel: &Interrupt) -> Result<Self> {
        let folder = files::private_folder()?;
        let (note, pid) = (folder.path().join("tty"), std::process::id().to_string());
        // The script goes in a file, since the client shows the command line to the user.
        let script = folder.path().join("lend-terminal");
        std::fs::write(&script, HOLDING_SCRIPT).map_err(Error::file("write", &script))?;
        let args = ["/bin/sh", &script.to_string_lossy(), &note.to_string_lossy(), &pid];
        let arguments = json!({"kind": kind, "title": "warpdbg", "cwd": "", "args": args});
        client.request("runInTerminal", arguments);
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            let written = std::fs::read_to_string(&note).unwrap_or_default();
            match (written.strip_suffix('\n'), inbox.take_refusal()) {
                (Some(path), _) if path.starts_with('/') => {
                    return Ok(Self { path: path.into(), _folder: folder });
                }
                (Some(problem), _) => return Err(Error::Terminal(problem.to_owned())),
                (_, Some(refusal)) => return Err(Error::Terminal(refusal)),
                _ if cancel.take() => return Err(Error::CANCELLED),
                _ => std::thread::sleep(TICK),
            }
        }
        Err(Error::Terminal("it did not open one in time".to_owned()))
    }
}

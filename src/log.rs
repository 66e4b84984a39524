//! The log that says why a value is unknown, or why a step went as it did.

use std::sync::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use warpdbg_debugger::{Error, Result};

/// Holds a level such as `debug`, or a list such as `warpdbg_dwarf=debug,warpdbg_target=trace`.
const FILTER_VARIABLE: &str = "WARPDBG_LOG";
/// Names a file to append the log to. Without it the log goes to standard error, over any screen.
const FILE_VARIABLE: &str = "WARPDBG_LOG_FILE";

/// Starts the log, if the environment asks for one.
pub fn install() -> Result<()> {
    let Ok(filter) = std::env::var(FILTER_VARIABLE) else { return Ok(()) };
    let filter = filter.parse::<Targets>();
    let filter = filter.map_err(|error| Error::syntax(format!("{FILTER_VARIABLE}: {error}")))?;
    let writer = match std::env::var_os(FILE_VARIABLE) {
        Some(path) => {
            let file = std::fs::File::options().create(true).append(true).open(&path);
            BoxMakeWriter::new(Mutex::new(file.map_err(Error::file("write", path))?))
        }
        None => BoxMakeWriter::new(std::io::stderr),
    };
    let lines = tracing_subscriber::fmt::layer().without_time().with_writer(writer);
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

//! Writes reports as text, JSON lines or CSV, each as soon as it comes.

use crate::failure::Failure;
use crate::signals;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use warpdbg_debugger::Error;
use warpdbg_debugger::events::{Event, Listener};
use warpdbg_debugger::report::{Report, csv, printable};
use warpdbg_tui::Spinner;

/// Where launchers put a process's rank: torchrun, Open MPI, MPICH, PMIx, MVAPICH and Slurm.
const RANK_VARIABLES: [&str; 6] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

pub struct Output {
    format: Format,
    reports: Mutex<Box<dyn Write + Send>>,
    /// Otherwise the program's output goes to standard error.
    program: Option<File>,
    spinner: Spinner,
    /// The first write that failed, other than to a closed pipe.
    problem: Mutex<Option<io::Error>>,
}

/// Fills in `{rank}` and `{pid}`.
pub fn file_name(pattern: &str) -> String {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    pattern
        .replace("{rank}", &rank.unwrap_or(0).to_string())
        .replace("{pid}", &std::process::id().to_string())
}

fn create(pattern: &str) -> Result<File, Error> {
    let name = file_name(pattern);
    File::create(&name).map_err(Error::file("create", name))
}

impl Output {
    pub fn standard(format: Format) -> Self {
        let reports = Mutex::new(Box::new(io::stdout()) as Box<_>);
        Self {
            format,
            reports,
            program: None,
            spinner: Spinner::default(),
            problem: Mutex::default(),
        }
    }

    pub fn open(
        format: Format,
        reports: Option<&str>,
        program: Option<&str>,
    ) -> Result<Arc<Self>, Failure> {
        let mut output =
            Self { program: program.map(create).transpose()?, ..Self::standard(format) };
        if let Some(pattern) = reports {
            output.reports = Mutex::new(Box::new(create(pattern)?));
        }
        if format == Format::Csv {
            output.write(&csv::line(&csv::HEADER));
        }
        Ok(Arc::new(output))
    }

    /// Passes on the reports that `wanted` accepts, and all other events.
    pub fn listener(
        self: &Arc<Self>,
        wanted: impl Fn(&Report) -> bool + Send + Sync + 'static,
    ) -> Listener {
        let output = self.clone();
        Arc::new(move |event| match event {
            Event::Report(report) if wanted(&report) => output.report(&report),
            Event::Output(bytes) => output.program_output(&bytes),
            Event::Progress(text) => output.spinner.show(text),
            Event::Report(_) | Event::Running => {}
        })
    }

    pub fn report(&self, report: &Report) {
        self.spinner.clear();
        let is_aside = matches!(report, Report::Error { .. } | Report::Warning { .. });
        match (self.format, (self.format == Format::Csv).then(|| csv::rows(report)).flatten()) {
            (Format::Json, _) => self.write(format!("{}\n", report.json()).as_bytes()),
            (_, Some(rows)) => {
                self.write(&rows.iter().flat_map(|row| csv::line(row)).collect::<Vec<_>>())
            }
            (Format::Text, _) if !is_aside => self.write(format!("{}\n", report.text()).as_bytes()),
            _ => aside(&format!("{}\n", report.text())),
        }
        if self.format == Format::Json && matches!(report, Report::Error { .. }) {
            aside(&format!("{}\n", report.text()));
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut reports = self.reports.lock().unwrap_or_else(PoisonError::into_inner);
        self.check(reports.write_all(bytes).and_then(|()| reports.flush()));
    }

    fn program_output(&self, bytes: &[u8]) {
        self.spinner.clear();
        match self.program.as_ref() {
            Some(mut file) => self.check(file.write_all(bytes)),
            None if io::stderr().is_terminal() => {
                aside(&printable(&String::from_utf8_lossy(bytes)))
            }
            None => drop(io::stderr().write_all(bytes)),
        }
    }

    fn check(&self, written: io::Result<()>) {
        if let Err(error) = written {
            signals::shut_down();
            if error.kind() != io::ErrorKind::BrokenPipe {
                self.problem.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            }
        }
    }

    /// Fails if something could not be written.
    pub fn finish(&self) -> Result<(), Error> {
        self.spinner.clear();
        let problem = self.problem.lock().unwrap_or_else(PoisonError::into_inner).take();
        problem.map_or(Ok(()), |error| Err(Error::file("write", "the output")(error)))
    }
}

/// Unlike `eprint!`, it does not panic when standard error has been closed.
fn aside(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

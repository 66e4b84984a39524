//! Writes reports as text, JSON lines or CSV, each as soon as it comes.

use crate::destination::Destination;
use crate::failure::Failure;
use crate::signals;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use warpdbg_debugger::Error;
use warpdbg_debugger::events::{Event, ExtendedListener, Listener};
use warpdbg_debugger::report::{ExtendedReport, Report, csv, printable};
use warpdbg_tui::Spinner;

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
    program: Option<Mutex<Destination>>,
    needs_header: AtomicBool,
    spinner: Spinner,
    /// The first write that failed, other than to a closed pipe.
    problem: Mutex<Option<io::Error>>,
}

impl Output {
    pub fn standard(format: Format) -> Self {
        let reports = Mutex::new(Box::new(io::stdout()) as Box<_>);
        Self {
            format,
            reports,
            program: None,
            needs_header: false.into(),
            spinner: Spinner::default(),
            problem: Mutex::default(),
        }
    }

    /// Neither file may be one of `inputs`.
    pub fn open(
        format: Format,
        reports: Option<&str>,
        program: Option<&str>,
        inputs: &[&Path],
    ) -> Result<Arc<Self>, Failure> {
        let open = |pattern| Destination::open(pattern, inputs);
        let mut output = Self {
            program: program.map(open).transpose()?.map(Mutex::new),
            needs_header: (format == Format::Csv).into(),
            ..Self::standard(format)
        };
        if let Some(pattern) = reports {
            output.reports = Mutex::new(Box::new(open(pattern)?));
        }
        Ok(Arc::new(output))
    }

    pub fn extended_listener(self: &Arc<Self>) -> ExtendedListener {
        let output = self.clone();
        Arc::new(move |report| output.report_extended(report))
    }

    pub fn report_extended(&self, report: &ExtendedReport) {
        self.spinner.clear();
        match self.format {
            Format::Json => self.write(format!("{}\n", report.json()).as_bytes()),
            _ => self.report(&report.clone().into_report()),
        }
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
        if self.needs_header.swap(false, Ordering::SeqCst) {
            self.check(reports.write_all(&csv::line(&csv::HEADER)));
        }
        self.check(reports.write_all(bytes).and_then(|()| reports.flush()));
    }

    fn program_output(&self, bytes: &[u8]) {
        self.spinner.clear();
        match self.program.as_ref() {
            Some(file) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                self.check(file.write_all(bytes).and_then(|()| file.flush()))
            }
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
        // A run without results still replaces those of the last.
        self.write(&[]);
        self.program_output(&[]);
        let problem = self.problem.lock().unwrap_or_else(PoisonError::into_inner).take();
        problem.map_or(Ok(()), |error| Err(Error::file("write", "the output")(error)))
    }
}

/// Unlike `eprint!`, it does not panic when standard error has been closed.
fn aside(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

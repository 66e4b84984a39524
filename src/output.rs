//! Writes reports as text, JSON lines or CSV, as they come.

use crate::failure::Failure;
use crate::signals;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use warpdbg_debugger::Error;
use warpdbg_debugger::files::OutputFile;
use warpdbg_debugger::report::{Report, csv, printable};
use warpdbg_debugger::target::{Event, Listener};
use warpdbg_tui::Spinner;

/// A trace's hits can come by the million, so they are gathered for this long, or up to so many.
const TRACE_DELAY: Duration = Duration::from_millis(20);
const MAX_GATHERED: usize = 1024;

/// Where launchers put a process's rank: torchrun, Open MPI, MPICH, PMIx, MVAPICH and Slurm.
const RANK_VARIABLES: [&str; 6] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

/// Fills in `{rank}` and `{pid}`.
pub fn file_name(pattern: &str) -> PathBuf {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    pattern
        .replace("{rank}", &rank.unwrap_or(0).to_string())
        .replace("{pid}", &std::process::id().to_string())
        .into()
}

/// The form in which reports are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

/// Reports that are ready to be written. One format uses only `rows`, and the others only `text`.
#[derive(Default)]
struct Formatted {
    rows: csv::Lines,
    text: Vec<u8>,
    count: usize,
}

impl Formatted {
    /// Formats a report. Returns false for one that belongs on standard error.
    fn add(&mut self, format: Format, report: &Report) -> bool {
        self.count += 1;
        match (format, report) {
            (Format::Csv, _) => self.rows.add(report),
            (Format::Json, _) => writeln!(self.text, "{}", report.json()).is_ok(),
            (Format::Text, Report::Error { .. } | Report::Warning { .. }) => false,
            (Format::Text, _) => writeln!(self.text, "{}", report.text()).is_ok(),
        }
    }

    fn into_bytes(self) -> Vec<u8> {
        [self.rows.into_bytes(), self.text].concat()
    }
}

/// Where reports and the program's own output go.
pub struct Output {
    format: Format,
    reports: Mutex<Box<dyn Write + Send>>,
    /// The hits that have not been written yet.
    traces: Mutex<Option<Formatted>>,
    /// The file for the program's output. Without one, that goes to standard error.
    program: Option<Mutex<OutputFile>>,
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
            traces: Mutex::default(),
            program: None,
            needs_header: false.into(),
            spinner: Spinner::default(),
            problem: Mutex::default(),
        }
    }

    /// Reserves the files for the reports and for the program's output, but does not touch them yet.
    pub fn open(
        format: Format,
        reports: Option<&str>,
        program: Option<&str>,
    ) -> Result<Arc<Self>, Failure> {
        let open = |pattern| OutputFile::reserve(&file_name(pattern));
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

    /// Passes on the reports that `wanted` accepts, and all other events.
    pub fn listener(
        self: &Arc<Self>,
        wanted: impl Fn(&Report) -> bool + Send + Sync + 'static,
    ) -> Listener {
        let output = self.clone();
        Arc::new(move |event| match event {
            Event::Report(report) if wanted(&report) => match *report {
                Report::Trace(_) => output.gather(&report),
                _ => output.report(&report),
            },
            Event::Output(bytes) => output.program_output(&bytes),
            Event::Progress(text) => output.spinner.show(text),
            Event::Report(_) | Event::Running => {}
        })
    }

    pub fn report(&self, report: &Report) {
        self.spinner.clear();
        self.write_traces();
        let mut formatted = Formatted::default();
        match formatted.add(self.format, report) {
            true => self.write(&formatted.into_bytes()),
            false => aside(&format!("{}\n", report.text())),
        }
        if self.format == Format::Json && matches!(report, Report::Error { .. }) {
            aside(&format!("{}\n", report.text()));
        }
    }

    fn gather(self: &Arc<Self>, hit: &Report) {
        self.spinner.clear();
        let mut traces = locked(&self.traces);
        let gathered = traces.get_or_insert_with(|| {
            let output = self.clone();
            std::thread::spawn(move || {
                std::thread::sleep(TRACE_DELAY);
                output.write_traces();
            });
            Formatted::default()
        });
        gathered.add(self.format, hit);
        if gathered.count == MAX_GATHERED {
            self.write_now(&std::mem::take(gathered).into_bytes());
        }
    }

    fn write_traces(&self) {
        // The lock is held, so that nothing later is written first.
        let mut traces = locked(&self.traces);
        if let Some(gathered) = traces.take() {
            self.write_now(&gathered.into_bytes());
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        self.write_traces();
        self.write_now(bytes);
    }

    fn write_now(&self, bytes: &[u8]) {
        let mut reports = locked(&self.reports);
        if self.needs_header.swap(false, Ordering::SeqCst) {
            self.check(reports.write_all(csv::HEADER.as_bytes()));
        }
        self.check(reports.write_all(bytes).and_then(|()| reports.flush()));
    }

    fn program_output(&self, bytes: &[u8]) {
        self.spinner.clear();
        self.write_traces();
        match self.program.as_ref() {
            Some(file) => {
                let mut file = locked(file);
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
                locked(&self.problem).get_or_insert(error);
            }
        }
    }

    /// Writes what is pending. Fails if anything could not be written.
    pub fn finish(&self) -> Result<(), Error> {
        // A run without results still replaces those of the last.
        self.write(&[]);
        self.program_output(&[]);
        let problem = locked(&self.problem).take();
        problem.map_or(Ok(()), |error| Err(Error::file("write", "the output")(error)))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes to standard error. Unlike `eprint!`, it does not panic when that is full or closed.
pub fn aside(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

//! Assembles the report of a fault, whether a GPU, the interpreter or compute-sanitizer found it.

use warpdbg_inspect::{Frame, Thread, kernel_arguments};
use warpdbg_report::{Cause, Diagnosis, Site, is_users, users_site};

/// What every source of faults can tell of one.
pub(crate) struct FaultReport {
    pub cause: Cause,
    /// The first words of the summary, such as `Illegal address`.
    pub title: String,
    pub kernel: Option<String>,
    /// The faulting line and its callers, innermost first.
    pub frames: Vec<Site>,
    /// Whether the faulting code is known, so that the summary can name a line without a kernel.
    pub has_code: bool,
}

impl FaultReport {
    /// Returns a diagnosis that points at the user's innermost line.
    pub fn assemble(self, line_text: impl Fn(&Site) -> Option<String>) -> Diagnosis {
        let Self { cause, title, kernel, mut frames, has_code } = self;
        frames.retain(|frame| !is_assert_handler(frame));
        let site = users_site(&frames);
        let summary = match &kernel {
            Some(kernel) => format!("{title} in kernel {kernel}, at {}.", site.location()),
            None if has_code => format!("{title} at {}.", site.location()),
            None => format!("{title}."),
        };
        let (text, file, line) = (line_text(&site), site.file, site.line);
        Diagnosis { cause, summary, kernel, file, line, text, frames, ..Diagnosis::default() }
    }
}

/// Returns whether a frame belongs to the toolkit's handling of a failed assertion.
pub(crate) fn is_assert_handler(frame: &Site) -> bool {
    frame.function.starts_with("__assert")
}

/// Returns the innermost frame of a thread that is the user's and has variables.
pub(crate) fn frame_with_variables<'a>(thread: &'a Thread<'_>) -> Option<Frame<'a>> {
    thread.frames().find(|frame| frame.has_debug_info() && is_users(&frame.site()))
}

/// Adds the arguments of a thread's launch to a report, and its variables if it is guilty.
pub(crate) fn add_values(report: &mut Diagnosis, thread: &Thread<'_>, is_guilty: bool) {
    report.arguments = kernel_arguments(thread);
    let frame = is_guilty.then(|| frame_with_variables(thread)).flatten();
    report.variables = frame.map(|frame| frame.locals()).unwrap_or_default();
}

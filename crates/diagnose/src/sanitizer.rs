//! Starts compute-sanitizer and reads its log, for `explain --memcheck`.

use std::ffi::OsString;
use std::path::Path;
use warpdbg_cuda::{Coordinates, Dim3};
use warpdbg_report::{Nearest, Site};
use warpdbg_source::names;
use warpdbg_target::Launch;

pub(crate) const SANITIZER: &str = "compute-sanitizer";
const BANNER: &str = "COMPUTE-SANITIZER";

/// Returns a launch that runs a program under memcheck.
pub(crate) fn wrap(launch: &Launch, sanitizer: &Path, log: &Path) -> Launch {
    // Without a gap after each allocation, an overrun into the next one is a valid access.
    let flags = [
        "--tool=memcheck",
        "--print-limit=200",
        "--report-api-errors=no",
        "--padding=4096",
        "--show-backtrace=yes",
    ];
    let mut arguments = Vec::from(flags.map(OsString::from));
    arguments.extend(["--log-file".into(), log.into(), launch.program.clone().into()]);
    arguments.extend_from_slice(&launch.arguments);
    Launch { program: sanitizer.to_owned(), arguments, ..launch.clone() }
}

/// The lines that compute-sanitizer has logged, without their prefix.
pub(crate) struct SanitizerLog(Vec<String>);

/// One paragraph of the log, which is never empty.
pub(crate) struct Record<'a>(&'a [String]);

impl SanitizerLog {
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let lines = text.lines().filter_map(|line| line.strip_prefix("========="));
        Self(lines.map(|line| line.trim().to_owned()).collect())
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let paragraphs = self.0.split(|line| line.is_empty() || line == BANNER);
        paragraphs.filter(|lines| !lines.is_empty()).map(Record)
    }

    /// Returns the number of errors in the summaries of all processes, if there is a summary.
    pub fn error_count(&self) -> Option<u64> {
        let counts = self.0.iter().filter_map(|line| {
            let (count, noun) = line.strip_prefix("ERROR SUMMARY: ")?.split_once(' ')?;
            count.parse().ok().filter(|_| ["error", "errors"].contains(&noun))
        });
        counts.reduce(u64::saturating_add)
    }

    /// Returns whether the tool itself has failed.
    pub fn has_failed(&self) -> bool {
        let is_failure = |line: &str| {
            line.starts_with("Error: ") || line.starts_with("Internal Sanitizer Error")
        };
        self.0.iter().any(|line| is_failure(line))
    }

    /// Returns the first few lines that are no summary, for a log that we do not understand.
    pub fn excerpt(&self) -> String {
        let lines = self.records().flat_map(|record| record.0).map(String::as_str);
        Vec::from_iter(lines.filter(|line| !line.starts_with("ERROR SUMMARY")).take(4)).join(" / ")
    }
}

impl Record<'_> {
    /// Returns the first line without its underscores, as in `Invalid global read of size 4 bytes`.
    pub fn title(&self) -> String {
        self.0[0].replace("__", "")
    }

    pub fn is_invalid_access(&self) -> bool {
        self.0[0].starts_with("Invalid __")
    }

    pub fn is_misaligned(&self) -> bool {
        self.0.iter().any(|line| line.ends_with("is misaligned"))
            || self.access().is_some_and(|line| line.contains("misaligned"))
    }

    /// Returns the rest of each line that has this prefix.
    fn after(&self, prefix: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |line| line.strip_prefix(prefix))
    }

    fn access(&self) -> Option<&str> {
        self.after("Address ").chain(self.after("Access ")).next()
    }

    /// Returns the thread in a line such as `by thread (4,0,0) in block (0,0,0)`.
    pub fn thread(&self) -> Option<Coordinates> {
        let (thread, block) = self.after("by thread ").next()?.split_once(" in block ")?;
        coordinates(block, thread)
    }

    /// Returns the GPU thread's frames, innermost first.
    pub fn frames(&self) -> Vec<Site> {
        self.after("at ").take(1).chain(self.after("Device Frame:")).map(parse_frame).collect()
    }

    /// Returns the frames in lines such as `Host Frame: main in bugs.cu:59 [0x90b0] in bugs`.
    pub fn host_frames(&self) -> Vec<Site> {
        let frames = self.after("Host Frame:").filter_map(|frame| frame.split(" [0x").next());
        frames.map(parse_frame).collect()
    }

    pub fn address(&self) -> Option<u64> {
        first_hex(self.access()?)
    }

    /// Reads a line such as `and is 1 bytes after the nearest allocation at 0x7f00 of size 400
    /// bytes`.
    pub fn nearest(&self) -> Option<Nearest> {
        let text = self.after("and is ").next()?;
        let (start, size) = (first_hex(text)?, text.split_once("of size ")?.1);
        let name = format!("the allocation of {size} at {start:#x}");
        Some(Nearest::byte(&name, self.address()?.wrapping_sub(start) as i64))
    }
}

fn coordinates(block: &str, thread: &str) -> Option<Coordinates> {
    Some(Coordinates { block: Dim3::parse(block, 0).ok()?, thread: Dim3::parse(thread, 0).ok()? })
}

/// Parses a frame such as `void bump<(int)4>(float *, long long)+0x150 in crash.cu:6`.
fn parse_frame(text: &str) -> Site {
    let (function, place) = text.trim().rsplit_once(" in ").unwrap_or((text.trim(), ""));
    let place = place.rsplit_once(':').and_then(|(path, line)| {
        Some((Path::new(path).file_name()?.to_string_lossy().into_owned(), line.parse().ok()?))
    });
    let (file, line) = place.unzip();
    let function = function.rsplit_once("+0x").map_or(function, |(name, _)| name);
    Site { function: names::without_signature(function).to_owned(), file, line, ..Site::default() }
}

fn first_hex(text: &str) -> Option<u64> {
    text.split(' ').find_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
}

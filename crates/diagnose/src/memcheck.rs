//! Overruns too small to fault, found by compute-sanitizer.

use crate::unattended::run_program;
use std::collections::HashSet;
use std::path::Path;
use std::process::{Command, ExitStatus};
use warpdbg_cuda::{Coordinates, Dim3};
use warpdbg_report::{Cause, Culprit, Diagnosis, Error, Nearest, Result, Scalar, Site, plural};
use warpdbg_source::names;
use warpdbg_system::{files, tools};
use warpdbg_target::{Interrupt, Launch, Options};

const PREFIX: &str = "=========";
pub(crate) const NO_CACHING: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";
/// Without a gap after each allocation, an overrun into the next one is a valid access.
pub(crate) const PADDING: &str = "--padding=4096";
const MAX_HOST_FRAMES: usize = 8;

/// One diagnosis for each line with findings, or one that says that there are none.
pub fn run(launch: &Launch, options: &Options, interrupt: &Interrupt) -> Result<Vec<Diagnosis>> {
    let (program, folder) = (tools::program(launch.program.as_os_str())?, files::private_folder()?);
    let log = folder.path().join("memcheck.log");
    let mut command =
        Command::new(tools::toolkit_program("compute-sanitizer", options.cuda_gdb.as_deref())?);
    command.args([
        "--tool=memcheck",
        PADDING,
        "--print-limit=200",
        "--show-backtrace=yes",
        "--report-api-errors=no",
    ]);
    command.arg("--log-file").arg(&log).arg(program).args(&launch.arguments);
    // Within one of PyTorch's large allocations, an overrun of a tensor cannot be seen.
    command.envs(std::env::var_os(NO_CACHING).is_none().then_some((NO_CACHING, "1")));
    let (status, stopped) = run_program(&mut command, options, interrupt, || false)?;
    let log = std::fs::read(&log).map_err(Error::file("read", &log))?;
    conclude(&String::from_utf8_lossy(&log), status, stopped)
}

pub(crate) fn log_lines(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| line.strip_prefix(PREFIX)).map(str::trim).collect()
}

/// Only the sanitizer's own summary can say that all is well.
fn conclude(log: &str, status: ExitStatus, stopped: bool) -> Result<Vec<Diagnosis>> {
    let lines = log_lines(log);
    let count = |line: &&str| {
        let (count, rest) = line.strip_prefix("ERROR SUMMARY: ")?.split_once(' ')?;
        count.parse::<u64>().ok().filter(|_| ["error", "errors"].contains(&rest))
    };
    let errors = lines.iter().filter_map(count).reduce(u64::saturating_add);
    let mut found = parse(&lines);
    let listed = found.iter().map(|found| found.culprits.len() as u64).sum();
    for diagnosis in &mut found {
        let mut seen = HashSet::new();
        diagnosis.culprits.retain(|culprit| seen.insert(culprit.coordinates));
        diagnosis.notes.extend(
            match errors {
                Some(errors) if errors <= listed => None,
                Some(errors) => Some(format!(
                    "compute-sanitizer counted {errors} errors, of which {listed} are shown"
                )),
                None => Some("compute-sanitizer did not finish".to_owned()),
            }
            .map(|why| Diagnosis::open_count_note(&why)),
        );
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let is_own = |line: &&&str| {
        !line.is_empty() && **line != "COMPUTE-SANITIZER" && !line.starts_with("ERROR SUMMARY")
    };
    let said = lines.iter().filter(is_own).take(4).copied().collect::<Vec<_>>().join(" / ");
    let has_failed = lines.iter().any(|line| {
        ["Error: ", "Internal Sanitizer Error"].iter().any(|start| line.starts_with(start))
    });
    let (cause, summary) = match errors {
        _ if stopped => (Cause::Hang, "The program was stopped before compute-sanitizer had a verdict. It runs far slower there.".to_owned()),
        None if said.is_empty() => return Err(failure(format!("it ended without a verdict ({status})"))),
        None => return Err(failure(said)),
        Some(_) if has_failed => return Err(failure(said)),
        Some(errors @ 1..) => (Cause::Exception, format!("compute-sanitizer found {}: {said}", plural(errors, "error"))),
        Some(0) if status.success() => (Cause::None, "compute-sanitizer found no bad access.".to_owned()),
        Some(0) => (Cause::ExitStatus, format!("compute-sanitizer found no bad access. The program failed ({status}).")),
    };
    let scope = "It cannot see an overrun within one allocation, such as from one array of CuPy's or JAX's pool into the next.";
    let notes = Vec::from_iter((errors == Some(0) && !stopped).then(|| scope.to_owned()));
    Ok(vec![Diagnosis { cause, summary, notes, ..Diagnosis::default() }])
}

fn failure(message: String) -> Error {
    Error::ToolFailed { tool: "compute-sanitizer", message: message.into() }
}

fn parse(lines: &[&str]) -> Vec<Diagnosis> {
    let mut all = Vec::<Diagnosis>::new();
    for found in lines
        .split(|line| line.is_empty() || *line == "COMPUTE-SANITIZER")
        .filter_map(parse_finding)
    {
        match all.iter_mut().find(|known| known.summary == found.summary) {
            Some(known) => known.culprits.extend(found.culprits),
            None => all.push(found),
        }
    }
    all
}

fn parse_finding(lines: &[&str]) -> Option<Diagnosis> {
    let after = |prefix: &str| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let (thread, block) = after("by thread ")?.split_once(" in block ")?;
    let coordinates =
        Coordinates { block: Dim3::parse(block, 0).ok()?, thread: Dim3::parse(thread, 0).ok()? };
    let callers = lines.iter().filter_map(|line| line.strip_prefix("Device Frame:"));
    let mut frames: Vec<_> = after("at ").into_iter().chain(callers).map(parse_frame).collect();
    frames.retain(|frame| !frame.function.starts_with("__assert"));
    let access = after("Address ").or(after("Access ")).unwrap_or_default();
    let culprit = Culprit {
        coordinates,
        address: hex_in(access).map(Scalar::Address),
        partial_address: false,
        nearest: hex_in(access)
            .zip(after("and is "))
            .and_then(|(address, text)| nearest(address, text)),
    };
    let cause = match lines[0] {
        _ if access.contains("misaligned") => Cause::MisalignedAddress,
        title if title.starts_with("Invalid __") => Cause::IllegalAddress,
        title if title.starts_with("Stack overflow") => Cause::StackOverflow,
        "Warp assert" => Cause::Assert,
        "Trace/breakpoint trap" => Cause::Trap,
        _ => Cause::Exception,
    };
    let mut notes = Vec::from_iter(host_backtrace(lines));
    if matches!(cause, Cause::Assert | Cause::Trap) {
        notes.push(
            "compute-sanitizer does not tell its exact line; `explain` without --memcheck does."
                .to_owned(),
        );
    }
    let site = frames.first().cloned().unwrap_or_default();
    let kernel = frames.last().map(|frame| frame.function.clone());
    let place =
        kernel.as_ref().map(|kernel| format!(" in kernel {kernel}, at {}", site.location()));
    Some(Diagnosis {
        cause,
        summary: format!("{}{}.", lines[0].replace("__", ""), place.unwrap_or_default()),
        kernel,
        file: site.file,
        line: site.line,
        frames,
        culprits: vec![culprit],
        notes,
        ..Diagnosis::default()
    })
}

/// From lines such as `Host Frame: main in bugs.cu:59 [0x90b0] in bugs`.
fn host_backtrace(lines: &[&str]) -> Option<String> {
    let frames = lines.iter().filter_map(|line| line.strip_prefix("Host Frame:"));
    let mut frames: Vec<_> =
        frames.filter_map(|frame| frame.split(" [0x").next()).map(parse_frame).collect();
    let has_lines = frames.iter().any(|frame| frame.line.is_some());
    frames
        .retain(|frame| if has_lines { frame.line.is_some() } else { !frame.function.is_empty() });
    let frames: Vec<_> = frames.iter().take(MAX_HOST_FRAMES).map(Site::to_string).collect();
    (!frames.is_empty()).then(|| format!("Launched from {}.", frames.join(", called from ")))
}

/// `void bump<(int)4>(float *, long long)+0x150 in crash.cu:6`
pub(crate) fn parse_frame(text: &str) -> Site {
    let (function, place) = text.trim().rsplit_once(" in ").unwrap_or((text.trim(), ""));
    let place = place
        .rsplit_once(':')
        .and_then(|(file, line)| Some((Path::new(file).file_name()?, line.parse().ok()?)));
    let function = function.rsplit_once("+0x").map_or(function, |(name, _)| name);
    Site {
        function: names::without_signature(function).to_owned(),
        file: place.map(|(file, _)| file.to_string_lossy().into_owned()),
        line: place.map(|(_, line)| line),
        ..Site::default()
    }
}

fn hex_in(text: &str) -> Option<u64> {
    text.split(' ').find_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
}

/// `1 bytes after the nearest allocation at 0x7f00 of size 400 bytes`
fn nearest(address: u64, text: &str) -> Option<Nearest> {
    let (start, size) = (hex_in(text)?, text.split_once("of size ")?.1);
    let name = format!("the allocation of {size} at {start:#x}");
    Some(Nearest { name, offset: address.wrapping_sub(start) as i64, element: None })
}

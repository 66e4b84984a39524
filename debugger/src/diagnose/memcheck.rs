//! Overruns too small to fault, found by compute-sanitizer.

use super::unattended::run_program;
use crate::coordinates::{Coordinates, Dim3};
use crate::events::Interrupt;
use crate::report::{Cause, Culprit, Diagnosis, Nearest, Scalar, Site};
use crate::{Error, Launch, Options, Result, files, tools};
use std::path::Path;
use std::process::Command;

const PREFIX: &str = "=========";

/// One diagnosis for each line with findings, or one that says that there are none.
pub fn run(launch: &Launch, options: &Options, interrupt: &Interrupt) -> Result<Vec<Diagnosis>> {
    let (program, folder) = (tools::program(launch.program.as_os_str())?, files::private_folder()?);
    let log = folder.path().join("memcheck.log");
    let mut command =
        Command::new(tools::toolkit_program("compute-sanitizer", options.cuda_gdb.as_deref())?);
    command.args([
        "--tool=memcheck",
        "--print-limit=200",
        "--show-backtrace=device",
        "--report-api-errors=no",
    ]);
    command.arg("--log-file").arg(&log).arg(program).args(&launch.arguments);
    let (status, _) = run_program(&mut command, options, interrupt, || false)?;
    let text = String::from_utf8_lossy(&std::fs::read(&log).map_err(Error::file("read", &log))?)
        .into_owned();
    let found = parse(&text);
    if !found.is_empty() {
        return Ok(found);
    }
    if let Some(problem) =
        text.lines().find_map(|line| line.strip_prefix(PREFIX)?.trim().strip_prefix("Error: "))
    {
        return Err(Error::ToolFailed { tool: "compute-sanitizer", message: problem.to_owned() });
    }
    let (cause, end) = if status.success() {
        (Cause::None, String::new())
    } else {
        (Cause::ExitStatus, format!(" The program failed ({status})."))
    };
    Ok(vec![Diagnosis {
        cause,
        summary: format!("compute-sanitizer found no bad access.{end}"),
        ..Diagnosis::default()
    }])
}

fn parse(log: &str) -> Vec<Diagnosis> {
    let lines: Vec<_> =
        log.lines().filter_map(|line| line.strip_prefix(PREFIX)).map(str::trim).collect();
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
    let frames: Vec<_> = after("at ").into_iter().chain(callers).map(parse_frame).collect();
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
        _ => Cause::Exception,
    };
    let (site, kernel) = (frames.first()?.clone(), frames.last()?.function.clone());
    Some(Diagnosis {
        cause,
        summary: format!(
            "{} in kernel {kernel}, at {}.",
            lines[0].replace("__", ""),
            site.location()
        ),
        kernel: Some(kernel),
        file: site.file,
        line: site.line,
        frames,
        culprits: vec![culprit],
        ..Diagnosis::default()
    })
}

/// `bump(float *, long long)+0x150 in crash.cu:6`
fn parse_frame(text: &str) -> Site {
    let (function, place) = text.trim().rsplit_once(" in ").unwrap_or((text.trim(), ""));
    let place = place
        .rsplit_once(':')
        .and_then(|(file, line)| Some((Path::new(file).file_name()?, line.parse().ok()?)));
    Site {
        function: function
            .split(['(', '+'])
            .next()
            .unwrap_or(function)
            .trim_start_matches("void ")
            .to_owned(),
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

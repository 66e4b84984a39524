//! Plays cuda-gdb from a transcript.

use std::path::Path;
use std::process::ExitCode;

/// Stands for the folder in which cuda-gdb keeps the cubins.
pub const FOLDER: &str = "@FOLDER@";
pub const LOG: &str = "mi.log";

/// Each run has a terminal of its own.
fn steady(command: &str) -> &str {
    command.split("/dev/pts").next().unwrap_or(command)
}

pub fn play(transcript: &Path) -> ExitCode {
    let folder = std::env::temp_dir().join("cuda-dbg").join(std::process::id().to_string());
    let file =
        std::io::BufReader::new(std::fs::File::open(transcript).expect("it has been recorded"));
    let waiting = folder.with_extension("waiting");
    tar::Archive::new(lzma_rust2::XzReader::new(file, true)).unpack(&waiting).unwrap();
    let log = std::fs::read_to_string(waiting.join(LOG))
        .unwrap()
        .replace(FOLDER, folder.to_str().unwrap());
    let mut commands = std::io::stdin().lines().map(Result::unwrap);
    for line in log.lines() {
        // The cubins appear once the GPU has been seen.
        if line.contains("CudaFocus") && waiting.exists() {
            std::fs::rename(&waiting, &folder).unwrap();
        }
        match line.split_at(2) {
            ("< ", answer) => println!("{answer}"),
            (_, recorded) => {
                let given = commands.next().unwrap_or_default();
                if steady(&given) != steady(recorded) {
                    println!("the transcript has {recorded} and not {given}");
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    ExitCode::SUCCESS
}

//! Plays cuda-gdb, and the agent's side of their shared folder, from a transcript.

use crate::dialogue::Dialogue;
use crate::place::{AGENT_LOG, CHILD_WAITS, CUBIN_FOLDER, LOG, Place, cubin_folder};
use crate::support::pty::eventually;
use std::fs;
use std::path::Path;
use std::process::ExitCode;
use warpdbg_agent::protocol::{INVITATION_FILE, LOG_EXTENSION};

/// The file in the temporary folder that says how warpdbg has departed from the transcript.
const DEPARTURE: &str = "departure";

/// Fails if a player in this temporary folder has given up. warpdbg itself may have let that pass.
#[track_caller]
pub fn assert_followed(temporary: &Path) {
    assert_eq!(fs::read_to_string(temporary.join(DEPARTURE)).ok(), None);
}

pub fn play(transcript: &Path) -> ExitCode {
    let (place, cubins) = (Place::of_this_process(), cubin_folder(std::process::id()));
    let archive =
        std::io::BufReader::new(fs::File::open(transcript).expect("it has been recorded"));
    let unpacked = cubins.with_extension("unpacked");
    tar::Archive::new(lzma_rust2::XzReader::new(archive, true)).unpack(&unpacked).unwrap();
    let files = unpacked.join(place.part);
    let log = fs::read_to_string(files.join(LOG)).unwrap();
    let mut dialogue = Dialogue::new(&log.replace(CUBIN_FOLDER, cubins.to_str().unwrap()));
    let in_agent_folder = |name: String| place.agent_folder.as_ref().unwrap().join(name);
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (token, command) = line.split_at(line.find('-').unwrap());
        let output = match dialogue.answer(&place.logged(command)) {
            Ok(output) => output,
            Err(departure) => {
                fs::write(std::env::temp_dir().join(DEPARTURE), &departure).unwrap();
                println!("{departure}");
                return ExitCode::FAILURE;
            }
        };
        for line in output {
            // The cubins appear once the GPU has been seen, or the agent has stopped before a launch.
            if (line.contains("CudaFocus") || line.starts_with(AGENT_LOG)) && !cubins.exists() {
                std::os::unix::fs::symlink(&files, &cubins).unwrap();
            }
            if let Some(copy) = line.strip_prefix(AGENT_LOG) {
                let log = in_agent_folder(format!("{}.{LOG_EXTENSION}", place.pid));
                fs::rename(files.join(copy), log).unwrap();
            } else if line == CHILD_WAITS {
                // warpdbg attaches only to a process that exists, so the player names itself.
                let invitation =
                    in_agent_folder(format!("{INVITATION_FILE}.{}", std::process::id()));
                fs::write(&invitation, "").unwrap();
                eventually(|| (!invitation.exists()).then_some(()));
            } else {
                println!("{}{line}", if line.starts_with('^') { token } else { "" });
            }
        }
    }
    ExitCode::SUCCESS
}

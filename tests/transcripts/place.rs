//! Where the files of one cuda-gdb lie, for the recorder and the player alike.
//!
//! A transcript is an archive of one cuda-gdb's log, cubins and copies of the agent's log. Those
//! of a second cuda-gdb, which has attached to a child, are in its folder `child`.

use std::path::PathBuf;
use warpdbg_agent::protocol::{FIRST_REQUEST, FOLDER_VARIABLE, STOPS_FILE};

pub const LOG: &str = "mi.log";
/// In a log, this stands for the folder in which cuda-gdb keeps the cubins.
pub const CUBIN_FOLDER: &str = "@FOLDER@";
/// In a log, this stands for the agent's folder.
pub const AGENT_FOLDER: &str = "@AGENT@";
/// The line of a log at which a child begins to wait for a debugger.
pub const CHILD_WAITS: &str = "!child";
/// What a line of a log begins with, if the agent's log has become the file that it names.
pub const AGENT_LOG: &str = "!log ";

/// What the stand-in for cuda-gdb knows from the way in which warpdbg has started it.
pub struct Place {
    /// The folder within the transcript.
    pub part: &'static str,
    /// The program's number in the transcript. It is above the largest that Linux gives, so that
    /// it names no process where it is played.
    pub pid: u32,
    pub agent_folder: Option<PathBuf>,
}

impl Place {
    pub fn of_this_process() -> Self {
        let Some(child) = std::env::args().skip_while(|word| word != "-p").nth(1) else {
            let agent_folder = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
            return Self { part: "", pid: 99_999_999, agent_folder };
        };
        let environment = std::fs::read_to_string(format!("/proc/{child}/environ")).unwrap();
        let mut entries = environment.split('\0').filter_map(|entry| entry.split_once('='));
        let folder = entries.find(|(name, _)| *name == FOLDER_VARIABLE);
        Self { part: "child", pid: 99_999_998, agent_folder: folder.map(|(_, path)| path.into()) }
    }

    /// Returns a command as a log has it. One that resumes the program also lists the launches
    /// before which the agent is to stop, since warpdbg asks for those through a file.
    pub fn logged(&self, command: &str) -> String {
        let Some(folder) = &self.agent_folder else { return command.into() };
        let command = command.replace(folder.to_str().unwrap(), AGENT_FOLDER);
        if !command.contains("-exec-run") && !command.contains("-exec-continue") {
            return command;
        }
        let stops = std::fs::read(folder.join(STOPS_FILE)).unwrap();
        let words = stops.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let launches = Vec::from_iter(words.filter(|word| (1..FIRST_REQUEST).contains(word)));
        format!("{command} # stops before launches {launches:?}")
    }
}

/// Returns the folder in which the cuda-gdb with this process number keeps its cubins.
pub fn cubin_folder(pid: u32) -> PathBuf {
    std::env::temp_dir().join("cuda-dbg").join(pid.to_string())
}

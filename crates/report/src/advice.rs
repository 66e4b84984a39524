//! Advice on how to start or configure warpdbg, which each front end words in its own way.

use serde::{Serialize, Serializer};
use std::fmt;

/// Something that the user could change, with a flag in a terminal or an attribute in an editor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Advice {
    Attach,
    OpenDump,
    AddSourceFolder,
    WhatNamesSources,
    /// Completes "name its folder …".
    InSourceFolders,
    WhereArgumentsGo,
    /// Completes "3 arguments were given …".
    InKernelArguments,
    AddTwin,
    /// Says how to run a program's kernels on the CPU.
    UseCpu,
    /// Completes "name it …", said of cuda-gdb.
    InCudaGdbPath,
    CheckCudaGdbPath,
    /// Completes "open the dump …".
    ThroughCudaGdb,
    /// Says what a file was expected to be.
    NotDump,
    /// Says how files other than programs are opened.
    WhatIsNoProgram,
    /// Says how to debug a kernel in a file that has no `main`.
    RunLoneKernel,
    /// Completes "give it more …", said of a lone kernel's dynamic shared memory.
    InSharedBytes,
}

/// A front end's words for each piece of advice.
pub type Wording = fn(Advice) -> &'static str;

impl Advice {
    /// The [`Wording`] of the command line, which JSON and CSV use too.
    pub fn on_command_line(self) -> &'static str {
        match self {
            Self::Attach => "start `warpdbg --pid PID`",
            Self::OpenDump => "start `warpdbg --core FILE`",
            Self::AddSourceFolder => "start warpdbg with --source-dir FOLDER",
            Self::WhatNamesSources => "--source-dir names a folder with sources that have moved",
            Self::InSourceFolders => "with --source-dir",
            Self::WhereArgumentsGo => "the program's arguments go on warpdbg's own command line",
            Self::InKernelArguments => "with --arg",
            Self::UseCpu => "--cpu runs them on the CPU",
            Self::AddTwin => "--twin FILE.cu adds the source's variables.",
            Self::InCudaGdbPath => "with --cuda-gdb PATH",
            Self::CheckCudaGdbPath => "check --cuda-gdb",
            Self::ThroughCudaGdb => "with --via-cuda-gdb",
            Self::NotDump => "not a GPU core dump",
            Self::WhatIsNoProgram => "a dump needs --core, and a recording --replay",
            Self::RunLoneKernel => "`warpdbg kernel FILE NAME` runs one of its kernels",
            Self::InSharedBytes => "with --shared BYTES",
        }
    }
}

/// Text for the user, with any advice in it left for the front end to word.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Message(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Advice(Advice),
}

impl Message {
    /// Returns this message with more text or advice after it.
    pub fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    pub fn worded(&self, wording: Wording) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Advice(advice) => wording(*advice),
        });
        parts.collect()
    }
}

impl<T: AsRef<str>> From<T> for Message {
    fn from(text: T) -> Self {
        Self(vec![Part::Text(text.as_ref().to_owned())])
    }
}

impl From<Advice> for Message {
    fn from(advice: Advice) -> Self {
        Self(vec![Part::Advice(advice)])
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(Advice::on_command_line))
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

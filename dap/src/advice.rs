//! Advice in an editor's terms: its user has launch attributes, and no flags.

use warpdbg_debugger::report::Advice;

/// Words advice for an editor. This is a [`Wording`](warpdbg_debugger::report::Wording).
pub fn for_editors(advice: Advice) -> &'static str {
    match advice {
        Advice::Attach => "use an attach configuration with `processId`",
        Advice::OpenDump => "use the launch attribute `coreFile`",
        Advice::AddSourceFolder => "use the launch attribute `sourceDirs`",
        Advice::WhatNamesSources => {
            "the launch attribute `sourceDirs` names a folder with sources that have moved"
        }
        Advice::InSourceFolders => "in the launch attribute `sourceDirs`",
        Advice::WhereArgumentsGo => "the program's arguments go in the launch attribute `args`",
        Advice::InKernelArguments => "in the launch attribute `args`",
        Advice::UseCpu => "\"cpu\": true runs them on the CPU",
        Advice::AddTwin => {
            "The launch attribute `twin`, or the command `twin FILE.cu`, adds the source's variables."
        }
        Advice::InCudaGdbPath => "with the launch attribute `debuggerPath`",
        Advice::CheckCudaGdbPath => "check the launch attribute `debuggerPath`",
        Advice::ThroughCudaGdb => "with the launch attribute `viaCudaGdb`",
        Advice::RunLoneKernel => "the launch attribute `kernel` runs one of its kernels",
        Advice::InSharedBytes => "with the launch attribute `shared`",
        Advice::NotDump => "not a GPU core dump, as `coreFile` must be",
        Advice::WhatIsNoProgram => {
            "a dump needs the launch attribute `coreFile`, and a recording `recording`"
        }
    }
}

//! Programs whose kernels launch other kernels.
//!
//! cuda-gdb can swallow the fault of such a child kernel: it does not stop, and the program's next
//! wait returns no error. That is seen with optimised code. Without a debugger the program gets its
//! error, which the agent logs.

use crate::unattended;
use std::collections::BTreeSet;
use std::path::Path;
use warpdbg_dwarf::elf::Elf;
use warpdbg_report::{Diagnosis, Note, Result};
use warpdbg_system::{files, tools};
use warpdbg_target::{Interrupt, Launch, Log, Options, Sources, modules_in};

pub(crate) const MAY_BE_SWALLOWED: &str = "this program's kernels can launch others, and cuda-gdb can swallow a fault in those. `explain --unattended` loses none.";

/// Returns whether a file is linked with the device runtime. That needs relocatable device code,
/// and registers a variable by name, so stripping does not hide it.
fn has_device_runtime(path: &Path) -> bool {
    const VARIABLE: &[u8] = b"__CNPRT_VERSION_NUMBER__";
    let Ok(file) = files::map(path) else { return false };
    Elf::parse((*file).as_ref()).is_ok_and(|elf| {
        !elf.named("__nv_relfatbin").is_empty()
            && elf.named(".rodata").windows(VARIABLE.len()).any(|bytes| bytes == VARIABLE)
    })
}

/// Returns whether any file that has loaded or launched GPU code has the device runtime.
pub(crate) fn are_possible_in(log: &Log) -> bool {
    let launches = log.journal.launches.iter().map(|launch| launch.stack);
    let stacks: BTreeSet<_> =
        launches.chain(log.journal.modules.iter().map(|module| module.stack)).collect();
    let objects: BTreeSet<_> = stacks.into_iter().flat_map(|stack| log.objects(stack)).collect();
    objects.iter().any(|path| has_device_runtime(path))
}

/// Returns whether a program's own file has the device runtime.
pub(crate) fn are_possible(launch: &Launch) -> bool {
    tools::program(launch.program.as_os_str()).is_ok_and(|path| has_device_runtime(&path))
}

/// Returns whether a program has optimised kernels that launch others, which cuda-gdb disturbs.
pub fn forbid_debugger(launch: &Launch) -> bool {
    let Ok(program) = tools::program(launch.program.as_os_str()) else { return false };
    has_device_runtime(&program) && {
        let modules = modules_in(&program, &Sources::new(Vec::new())).unwrap_or_default();
        !modules.0.iter().any(|image| image.module.has_variables())
    }
}

/// Explains a run without a debugger, and keeps no dump.
pub fn explain_run(
    launch: &Launch,
    options: &Options,
    interrupt: &Interrupt,
) -> Result<Vec<Diagnosis>> {
    let folder = files::private_folder()?;
    let mut answers = unattended::explain_run(launch, options, folder.path(), interrupt, false)?;
    answers.iter_mut().for_each(|answer| answer.dumps.clear());
    if let Some(first) = answers.first_mut() {
        first.notes.push(Note::RanWithoutDebugger);
    }
    Ok(answers)
}

//! `warpdbg doctor`

use crate::demo;
use crate::failure::{Failure, Status};
use crate::output::{Format, Output};
use std::process::Command;
use std::time::{Duration, Instant};
use warpdbg_debugger::report::Report;
use warpdbg_debugger::{Focus, Options, files, tools};

const KERNEL_PATIENCE: Duration = Duration::from_secs(60);
/// The demo stops in block 1, thread 5, of blocks of 32.
const EXPECTED_INDEX: i128 = 37;

/// What was found, or what is wrong and how to mend it.
type Check = Result<String, String>;

pub fn run(options: &Options) -> Result<Status, Failure> {
    let output = Output::standard(Format::Text);
    let show = |name: &str, needed: bool, check: Check| {
        let mark = if check.is_ok() {
            "ok"
        } else if needed {
            "FAILED"
        } else {
            "missing"
        };
        let passed = check.is_ok();
        output.report(&Report::message(format!(
            "{mark:<8}{name:<19}{}",
            check.unwrap_or_else(|problem| problem)
        )));
        passed
    };
    let helper = |name, purpose| {
        let found = tools::toolkit_program(name, options.cuda_gdb.as_deref());
        found
            .map(|path| path.display().to_string())
            .map_err(|_| format!("{purpose} needs it; put the CUDA toolkit's bin folder on PATH"))
    };
    let has_gdb = show("cuda-gdb", true, cuda_gdb(options));
    let has_gpu = show("driver", true, driver()) & show("GPU", true, gpu());
    show("nvdisasm", false, helper("nvdisasm", "stepping and `disassemble`"));
    show("compute-sanitizer", false, helper("compute-sanitizer", "`explain --memcheck`"));
    let tried = if has_gdb && has_gpu {
        kernel_breakpoint(options)
    } else {
        Err("not tried; mend the failures above first".into())
    };
    let works = show("kernel breakpoint", true, tried);
    if !works {
        output.report(&Report::message(
            "Dumps, recordings, `ranges` and `demo` work without any of these. Programs run on the CPU with only gdb.",
        ));
    }
    output.finish()?;
    Ok(Status::failed_if(!works))
}

fn cuda_gdb(options: &Options) -> Check {
    let path = tools::cuda_gdb(options.cuda_gdb.as_deref()).map_err(|error| error.to_string())?;
    let output = Command::new(&path)
        .arg("--version")
        .output()
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let text = String::from_utf8_lossy(if output.status.success() {
        &output.stdout
    } else {
        &output.stderr
    });
    tools::check_cuda_gdb_version(&text).map_err(|error| error.to_string())?;
    // The launcher script prints lines of its own first.
    let first = text
        .lines()
        .find(|line| line.starts_with("NVIDIA"))
        .or(text.lines().next())
        .unwrap_or_default();
    match output.status.success() && text.to_lowercase().contains("cuda") {
        true => Ok(format!("{first} at {}", path.display())),
        false => Err(format!(
            "{} is no working cuda-gdb ({first}); reinstall it, or name another with --cuda-gdb",
            path.display()
        )),
    }
}

fn driver() -> Check {
    let version = std::fs::read_to_string("/sys/module/nvidia/version")
        .map(|text| format!("version {}", text.trim()));
    let advice = "not loaded; install NVIDIA's driver or, in a container, start it with --gpus all";
    version.ok().or(tools::has_gpu().then(|| "loaded".to_owned())).ok_or(advice.to_owned())
}

fn gpu() -> Check {
    match warpdbg_kernels::gpu() {
        Ok((name, sm @ 70..)) => Ok(format!("{name}, sm_{sm}")),
        Ok((name, sm)) => Err(format!("{name} is sm_{sm}; warpdbg needs sm_70 or later")),
        Err(warpdbg_kernels::Error::NoGpu(why)) => {
            Err(format!("{why}; check nvidia-smi and CUDA_VISIBLE_DEVICES"))
        }
        Err(error) => Err(error.to_string()),
    }
}

fn kernel_breakpoint(options: &Options) -> Check {
    let attempt = || -> Result<_, Failure> {
        let folder = files::private_folder()?;
        let deadline = Some(Instant::now() + KERNEL_PATIENCE);
        let session = demo::stopped(Options { deadline, ..options.clone() }, folder.path())?;
        let in_kernel =
            session.inspect().viewpoint().ok().filter(|at| matches!(at.focus, Focus::Gpu(_)));
        let index = in_kernel.map(|at| session.inspect().evaluate_text(at, "me")).transpose()?;
        Ok(index.and_then(|index| index.reading.value()?.as_integer()))
    };
    match attempt().map_err(|failure| failure.to_string())? {
        Some(EXPECTED_INDEX) => Ok("stopped in a kernel and read the right value".into()),
        Some(other) => Err(format!("read {other} and not {EXPECTED_INDEX}; please report this")),
        None => Err(
            "the kernel did not stop. cuda-gdb must be as new as the driver, and ptrace must be \
             allowed (in Docker: --cap-add=SYS_PTRACE)"
                .into(),
        ),
    }
}

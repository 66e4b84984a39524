//! Compiles the file that holds a kernel: with nvcc if possible, and otherwise with NVRTC.

use crate::{Error, Request, Result, nvrtc};
use warpdbg_debugger::nvcc::{self, BuildError, Compilation, Product};
use warpdbg_debugger::report::Message;
use warpdbg_debugger::target::Context;
use warpdbg_debugger::tools;

/// A variable that is added to the source, and holds the address of a template's instance. That
/// makes nvcc compile the instance, and shows its mangled name in the PTX.
const INSTANCE_VARIABLE: &str = "__warpdbg_kernel";
/// The file name under which nvcc reports errors in that variable's definition.
const INSTANCE_FILE: &str = "warpdbg-kernel-name";

/// The device code of a source file.
pub(crate) struct Compiled {
    /// PTX, or a cubin.
    pub code: Vec<u8>,
    /// The kernel's mangled name if the compiler has told it, or else the user's name for it.
    pub kernel: String,
    pub warnings: Vec<Message>,
}

/// Compiles to a cubin for the architecture `sm`, or without one to PTX.
///
/// NVRTC also gets its turn when nvcc fails, since it needs no host compiler and has options of its
/// own. If both fail, the errors are nvcc's.
pub(crate) fn compile(request: &Request, sm: Option<u32>, context: &Context) -> Result<Compiled> {
    let cuda_gdb = context.options.cuda_gdb.as_deref();
    let with_nvrtc = |warnings| {
        let (code, kernel) = nvrtc::compile(request, sm, tools::toolkit(cuda_gdb).as_deref())?;
        Ok(Compiled { code, kernel, warnings })
    };
    if let Err(error) = nvcc::find(cuda_gdb) {
        tracing::debug!(%error, "the kernel is left to NVRTC");
        return with_nvrtc(Vec::new());
    }
    let errors = match with_nvcc(request, sm, context) {
        Ok(compiled) => return Ok(compiled),
        Err(BuildError::Other(error)) => return Err(error.into()),
        Err(BuildError::Rejected { errors, .. }) => errors,
    };
    let first_error = errors.lines().find(|line| line.contains("error") || line.contains("fatal"));
    if first_error.is_some_and(|line| line.contains(INSTANCE_FILE)) {
        return Err(Error::NoKernel(request.kernel.clone()));
    }
    let reason = first_error.or(errors.lines().next()).unwrap_or_default();
    let warning = format!("NVRTC has compiled the kernel, because nvcc cannot: {reason}");
    // A fatal error is about nvcc's options or its host compiler, and not about the source.
    let has_read_source = !reason.starts_with("nvcc fatal");
    with_nvrtc(vec![warning.into()]).map_err(|error: Error| match error {
        Error::Compile(log) if !has_read_source => {
            Error::Compile(format!("{errors}\nNVRTC: {log}"))
        }
        _ => {
            tracing::debug!(%error, "NVRTC cannot compile the kernel either");
            Error::Compile(errors)
        }
    })
}

fn with_nvcc(
    request: &Request,
    sm: Option<u32>,
    context: &Context,
) -> std::result::Result<Compiled, BuildError> {
    let name = &request.kernel;
    let epilogue = name.contains('<').then(|| {
        format!(
            "#line 1 \"{INSTANCE_FILE}\"\n__device__ void *{INSTANCE_VARIABLE} = (void *)({name});"
        )
    });
    let artifact = context.compile(&Compilation {
        source: &request.source,
        product: if sm.is_some() { Product::Cubin } else { Product::Ptx },
        arch: &sm.map_or(nvcc::INTERPRETED_ARCH.to_owned(), |sm| format!("sm_{sm}")),
        options: &Vec::from_iter(request.options.iter().map(|option| with_absolute_folder(option))),
        epilogue: epilogue.as_deref(),
    })?;
    let code = std::fs::read(&artifact.path)
        .map_err(warpdbg_debugger::Error::file("read", &artifact.path))?;
    let kernel = epilogue.and_then(|_| instance_symbol(&code)).unwrap_or_else(|| name.clone());
    let warnings = artifact.notes.iter().map(|note| note.to_string().into()).collect();
    Ok(Compiled { code, kernel, warnings })
}

/// Makes the folder of an `-I` option absolute, since nvcc may run in a build's own folder.
fn with_absolute_folder(option: &str) -> String {
    let folder = option.strip_prefix("-I").or(option.strip_prefix("--include-path="));
    match folder.map(|folder| std::path::absolute(folder.trim_start())) {
        Some(Ok(folder)) => format!("-I{}", folder.display()),
        _ => option.to_owned(),
    }
}

/// Returns the symbol that [`INSTANCE_VARIABLE`] is set to. A `-G` cubin holds its PTX as text too.
fn instance_symbol(code: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(code);
    let (_, definition) = text.split_once(&format!("{INSTANCE_VARIABLE} = "))?;
    Some(definition.split_once(';')?.0.to_owned())
}

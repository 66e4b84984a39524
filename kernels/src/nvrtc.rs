//! Compiles one kernel with NVRTC, where nvcc is missing or cannot be used.

use crate::byte_order_marks::{Unmarked, unmarked};
use crate::{Error, Request, Result};
use cudarc::nvrtc::{result, sys};
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use warpdbg_debugger::nvcc::INTERPRETED_ARCH;

/// Returns the toolkit's folders with these names. They are at its top, or under `targets`.
fn folders(toolkit: Option<&Path>, names: &[&str]) -> Vec<PathBuf> {
    let target = format!("targets/{}-linux", std::env::consts::ARCH);
    let roots = toolkit.into_iter().flat_map(|root| [root.to_owned(), root.join(&target)]);
    roots
        .flat_map(|root| names.iter().map(move |name| root.join(name)))
        .filter(|path| path.is_dir())
        .collect()
}

fn load_nvrtc(toolkit: Option<&Path>) -> Result<()> {
    let folders = folders(toolkit, &["lib64", "lib"]);
    let mut files = folders
        .iter()
        .flat_map(|folder| ["libnvrtc.so.13", "libnvrtc.so.12"].map(|name| folder.join(name)));
    // SAFETY: NVRTC's initialisers have no preconditions. Once loaded, it is found by its name.
    unsafe {
        if !sys::is_culib_present() {
            std::mem::forget(files.find_map(|file| libloading::Library::new(file).ok()));
        }
        if sys::is_culib_present() { Ok(()) } else { Err(Error::NoCompiler) }
    }
}

struct Program(sys::nvrtcProgram);

impl Program {
    /// Creates an NVRTC program. Each header is a name and a text.
    fn new(
        source: &CStr,
        name: &CStr,
        headers: &[(CString, CString)],
    ) -> std::result::Result<Self, result::NvrtcError> {
        let (names, texts): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
        let (mut program, count) = (std::ptr::null_mut(), headers.len() as i32);
        // SAFETY: both lists have `count` strings, which NVRTC copies.
        let status = unsafe {
            let (source, name) = (source.as_ptr(), name.as_ptr());
            sys::nvrtcCreateProgram(
                &raw mut program,
                source,
                name,
                count,
                texts.as_ptr(),
                names.as_ptr(),
            )
        };
        status.result().map(|()| Self(program))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is valid, and is not used again.
        unsafe { result::destroy_program(self.0).ok() };
    }
}

/// Returns a cubin for the architecture `sm`, or without one PTX, and the kernel's mangled name.
pub(crate) fn compile(
    request: &Request,
    sm: Option<u32>,
    toolkit: Option<&Path>,
) -> Result<(Vec<u8>, String)> {
    let path = std::path::absolute(&request.source).map_err(Error::file(&request.source))?;
    let file = std::fs::read(&path).map_err(Error::file(&request.source))?;
    load_nvrtc(toolkit)?;
    let includes = path
        .parent()
        .map(Path::to_owned)
        .into_iter()
        .chain(folders(toolkit, &["include", "include/cccl"]));
    let architecture = match sm {
        Some(sm) => format!("-arch=sm_{sm}"),
        None => format!("-arch={}", INTERPRETED_ARCH.replace("sm", "compute")),
    };
    let mut options = vec!["-G".to_owned(), architecture];
    options.extend(
        includes
            .map(|folder| format!("-I{}", folder.display()))
            .chain(request.options.iter().cloned()),
    );

    let named = request.options.iter().filter_map(|option| {
        Some(option.strip_prefix("-I").or(option.strip_prefix("--include-path="))?.trim_start())
    });
    let user_folders = path.parent().into_iter().chain(named.map(Path::new)).map(Path::to_owned);
    let Unmarked { source, headers } = unmarked(&path, &file, &Vec::from_iter(user_folders));
    let c_string = |bytes: &[u8]| {
        CString::new(bytes)
            .map_err(|_| Error::Compile("it holds a NUL byte; save it as UTF-8".into()))
    };
    let (source, name) = (c_string(&source)?, c_string(path.as_os_str().as_encoded_bytes())?);
    let kernel = c_string(request.kernel.as_bytes())?;
    let failed = |error: result::NvrtcError| Error::Compile(error.to_string());
    let headers =
        headers.iter().map(|(name, text)| Ok((c_string(name.as_bytes())?, c_string(text)?)));
    let headers = headers.collect::<Result<Vec<_>>>()?;
    let program = Program::new(&source, &name, &headers).map_err(failed)?;
    // SAFETY: the program and the strings outlive these calls, and the buffer has the size asked for.
    unsafe {
        sys::nvrtcAddNameExpression(program.0, kernel.as_ptr()).result().map_err(failed)?;
        if result::compile_program(program.0, &options).is_err() {
            let log = result::get_program_log(program.0).map_err(failed)?;
            return Err(explain_log(&CStr::from_ptr(log.as_ptr()).to_string_lossy(), request));
        }
        let (mut size, mut symbol) = (0, std::ptr::null());
        let is_ptx = sm.is_none();
        let measure = if is_ptx { sys::nvrtcGetPTXSize } else { sys::nvrtcGetCUBINSize };
        measure(program.0, &raw mut size).result().map_err(failed)?;
        let (mut code, fetch) =
            (vec![0_u8; size], if is_ptx { sys::nvrtcGetPTX } else { sys::nvrtcGetCUBIN });
        fetch(program.0, code.as_mut_ptr().cast()).result().map_err(failed)?;
        sys::nvrtcGetLoweredName(program.0, kernel.as_ptr(), &raw mut symbol)
            .result()
            .map_err(failed)?;
        Ok((code, CStr::from_ptr(symbol).to_string_lossy().into_owned()))
    }
}

fn explain_log(log: &str, request: &Request) -> Error {
    // NVRTC looks the kernel's name up in a file of its own making.
    if log
        .lines()
        .find(|line| line.contains("error"))
        .is_some_and(|line| line.starts_with("__nv_name_map"))
    {
        return Error::NoKernel(request.kernel.clone());
    }
    let has_host_code = log.contains("cannot open source file") || log.contains("host functions");
    let advice = if has_host_code {
        "\nNVRTC has no host headers or host code. nvcc has, and `conda install -c conda-forge cuda-nvcc` installs it."
    } else {
        ""
    };
    Error::Compile(format!("{}{advice}", log.trim_end()))
}

//! Launches a prepared kernel through cudarc.

use crate::arguments::Encoded;
use crate::{Error, Result};
use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use warpdbg_debugger::KernelLaunch;

/// It may also be PTX.
pub(crate) const CUBIN: &str = "kernel.cubin";

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// The first GPU's name and SM number.
pub fn gpu() -> Result<(String, u32)> {
    use sys::CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    // It must stay loaded: cuda-gdb loses track of a driver that is unloaded and loaded again,
    // which cudarc's own probe would do.
    // SAFETY: the driver's initialisers have no preconditions.
    if unsafe { libloading::Library::new("libcuda.so.1") }.map(std::mem::forget).is_err() {
        return Err(Error::NoGpu("the driver (libcuda.so.1) is not installed".into()));
    }
    let query = || {
        result::init()?;
        let device = result::device::get(0)?;
        // SAFETY: the device is one that the driver has just given us.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) };
        Ok((result::device::get_name(device)?, (attribute(MAJOR)? * 10 + attribute(MINOR)?) as u32))
    };
    query().map_err(|error: cudarc::driver::DriverError| Error::NoGpu(error.to_string()))
}

pub(crate) fn argument_file(folder: &Path, index: usize, is_buffer: bool) -> PathBuf {
    folder.join(format!("{index}.{}", if is_buffer { "buffer" } else { "scalar" }))
}

pub(crate) fn store(folder: &Path, cubin: &[u8], arguments: &[Encoded]) -> Result<()> {
    let arguments = arguments
        .iter()
        .enumerate()
        .map(|(i, a)| (argument_file(folder, i, a.is_buffer), &a.bytes[..]));
    let mut files = arguments.chain([(folder.join(CUBIN), cubin)]);
    files.try_for_each(|(path, bytes)| std::fs::write(&path, bytes).map_err(Error::file(path)))
}

/// Runs the kernel that [`crate::prepare`] left in `folder`, and waits for it.
pub fn launch(folder: &Path, symbol: &str, geometry: Geometry) -> Result<()> {
    gpu()?;
    let read = |path: PathBuf| std::fs::read(&path).map_err(Error::file(path));
    let stream = CudaContext::new(0)?.default_stream();
    let (mut buffers, mut values) = (Vec::new(), Vec::new());
    for index in 0.. {
        let Some(is_buffer) =
            [true, false].into_iter().find(|&kind| argument_file(folder, index, kind).exists())
        else {
            break;
        };
        let bytes = read(argument_file(folder, index, is_buffer))?;
        if is_buffer {
            let buffer = stream.clone_htod(&bytes)?;
            values.push(buffer.device_ptr(&stream).0);
            buffers.push((index, buffer));
        } else {
            values.push(warpdbg_dwarf::bytes::little_endian(&bytes));
        }
    }
    let mut pointers: Vec<*mut c_void> =
        values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
    let (mut cubin, Geometry { grid, block, shared_bytes }) = (read(folder.join(CUBIN))?, geometry);
    // PTX must end in one.
    cubin.push(0);
    let name = CString::new(symbol).map_err(|_| Error::NoKernel(symbol.to_owned()))?;
    // SAFETY: `prepare` checked the arguments against the kernel, and they outlive the launch.
    unsafe {
        let function =
            result::module::get_function(result::module::load_data(cubin.as_ptr().cast())?, name)?;
        // Past 48 KiB in all, a kernel has to ask.
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        result::function::set_function_attribute(
            function,
            limit,
            shared_bytes.try_into().unwrap_or(i32::MAX),
        )
        .map_err(|_| Error::Argument {
            parameter: "--shared".to_owned(),
            problem: format!("is {shared_bytes} bytes, which is more than this GPU gives a block"),
        })?;
        result::launch_kernel(
            function,
            grid.into(),
            block.into(),
            shared_bytes,
            stream.cu_stream(),
            &mut pointers,
        )?;
    }
    stream.synchronize()?;
    let unsaved = |error: warpdbg_debugger::Error| Error::Argument {
        parameter: "--save".to_owned(),
        problem: format!("failed: {error}"),
    };
    let arguments = KernelLaunch::read(folder).map_err(unsaved)?.unwrap_or_default().arguments;
    for (index, buffer) in &buffers {
        if let Some(argument) = arguments.get(*index).filter(|argument| !argument.saves.is_empty())
        {
            argument.save(&stream.clone_dtoh(buffer)?).map_err(unsaved)?;
        }
    }
    Ok(())
}

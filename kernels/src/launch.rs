//! Launches a prepared kernel through cudarc.

use crate::{Error, Result};
use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use std::ffi::{CString, c_void};
use std::path::Path;
use warpdbg_debugger::target::{KernelArgument, KernelLaunch};
use warpdbg_interp::Bits;

/// The file that holds the kernel's code, which may also be PTX.
pub(crate) const CUBIN: &str = "kernel.cubin";

/// The grid, the block and the dynamic shared memory of a launch.
#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// Returns the first GPU's name and SM number.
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

/// Runs the kernel that [`crate::Run::prepare`] left in `folder`, and waits for it.
pub fn launch(folder: &Path, symbol: &str, geometry: Geometry) -> Result<()> {
    gpu()?;
    let KernelLaunch { arguments, symbols, .. } = KernelLaunch::read(folder)?.unwrap_or_default();
    let stream = CudaContext::new(0)?.default_stream();
    let mut buffers = Vec::new();
    let mut allocate = |argument: &KernelArgument, bytes: Vec<u8>| {
        let buffer = stream.clone_htod(&bytes)?;
        let address = buffer.device_ptr(&stream).0;
        buffers.push((argument.clone(), buffer));
        Ok::<_, Error>(address)
    };
    let mut values = Vec::new();
    for argument in &arguments {
        let bytes = argument.contents.link(&mut allocate)?;
        values.push(match argument.buffer {
            Some(_) => allocate(argument, bytes)?.to_le_bytes().to_vec(),
            None => bytes,
        });
    }
    let mut pointers: Vec<*mut c_void> =
        values.iter_mut().map(|value| value.as_mut_ptr().cast()).collect();
    let Geometry { grid, block, shared_bytes } = geometry;
    let mut cubin = std::fs::read(folder.join(CUBIN)).map_err(Error::file(folder.join(CUBIN)))?;
    // PTX must end in a NUL.
    cubin.push(0);
    let name = CString::new(symbol).map_err(|_| Error::NoKernel(symbol.to_owned()))?;
    // SAFETY: the arguments and variables were checked against the kernel when it was prepared, and
    // they outlive the launch.
    unsafe {
        let module = result::module::load_data(cubin.as_ptr().cast())?;
        let function = result::module::get_function(module, name)?;
        for (variable, contents) in &symbols {
            let name = CString::new(&**variable).unwrap_or_default();
            let (mut address, mut size) = (0, 0);
            sys::cuModuleGetGlobal_v2(&raw mut address, &raw mut size, module, name.as_ptr())
                .result()?;
            result::memcpy_htod_sync(address, &contents.link(&mut allocate)?)?;
        }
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
    for (argument, buffer) in buffers.iter().filter(|(argument, _)| !argument.saves.is_empty()) {
        let bytes = stream.clone_dtoh(buffer)?;
        // A GPU does not tell which bytes nothing has set.
        argument
            .save(|range| Some(Bits { unset: Vec::new(), value: bytes.get(range)?.to_vec() }))?;
    }
    Ok(())
}

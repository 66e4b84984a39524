//! Records what a GPU gives for every instruction form, for `tests/suite/instructions`.
//!
//! `record RESULTS.gz [FOLDER]` needs sm_90. The folder gets each form's whole output, with which
//! the test can name the operands that differ. `record --ptx` prints the kernels.

#[allow(dead_code)]
#[path = "../tests/suite/instructions/form.rs"]
mod form;
#[path = "../tests/suite/instructions/forms.rs"]
mod forms;
#[path = "../tests/suite/instructions/pipelines.rs"]
mod pipelines;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use flate2::{Compression, write::GzEncoder};
use form::{BLOCK_THREADS, BLOCKS, Form, HEADER, RESULT_BYTES, THREADS};
use rayon::prelude::*;
use std::io::Write;
use std::path::Path;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const FORMS_IN_A_MODULE: usize = 100;

fn module(forms: &[Form]) -> String {
    let kernels = forms.iter().enumerate().map(|(index, form)| form.kernel(&format!("k{index}")));
    HEADER.to_owned() + &kernels.collect::<String>()
}

fn run(forms: &[Form]) -> Result<Vec<Vec<u8>>> {
    let context = CudaContext::new(0)?;
    let (stream, module) = (context.default_stream(), context.load_module(module(forms).into())?);
    let shape = LaunchConfig {
        grid_dim: (BLOCKS, 1, 1),
        block_dim: (BLOCK_THREADS, 1, 1),
        shared_mem_bytes: 0,
    };
    let one = |(index, form): (usize, &Form)| {
        let (input, mut output) =
            (stream.clone_htod(&form.input())?, stream.alloc_zeros::<u8>(THREADS * RESULT_BYTES)?);
        let kernel = module.load_function(&format!("k{index}"))?;
        // SAFETY: the kernel takes two buffers of these sizes.
        unsafe { stream.launch_builder(&kernel).arg(&input).arg(&mut output).launch(shape) }?;
        stream.clone_dtoh(&output).map_err(|error| format!("{}: {error}", form.text).into())
    };
    forms.iter().enumerate().map(one).collect()
}

fn main() -> Result<()> {
    let (forms, mut arguments) = (forms::all(), std::env::args().skip(1));
    let (path, folder) = (arguments.next().ok_or("name the file to write")?, arguments.next());
    if path == "--ptx" {
        return Ok(std::io::stdout().write_all(module(&forms).as_bytes())?);
    }
    let outputs = forms.par_chunks(FORMS_IN_A_MODULE).map(run).collect::<Result<Vec<_>>>()?;
    let mut file = GzEncoder::new(std::fs::File::create(path)?, Compression::best());
    for (index, (form, output)) in forms.iter().zip(outputs.iter().flatten()).enumerate() {
        writeln!(file, "{}\t{}", form.text, form.summary(output))?;
        if let Some(folder) = &folder {
            std::fs::write(Path::new(folder).join(index.to_string()), output)?;
        }
    }
    Ok(file.try_finish()?)
}

//! The interpreter's tests, which run small kernels that are written in PTX.

mod cooperative;
mod gpu_memory;
mod heap;
mod instructions;
mod runs;
mod textures;

use std::sync::Arc;
use warpdbg_interp::{Geometry, Program, RunRequest, State, Stop, Timeline};
use warpdbg_ptx::{Layout, Placement, syntax::Module};

/// Returns the program of the kernel `k`, or `None` if there is no such kernel.
fn program(module: Module, placement: &Placement, is_tracking: bool) -> Option<Arc<Program>> {
    let layout = Layout::new(module.into(), "k", placement).ok()?;
    Some(Program::new(layout.into(), is_tracking.then(|| Box::new(|_| Vec::new()) as _)).into())
}

fn compile(text: &str) -> Arc<Program> {
    program(Module::parse(text.as_bytes()).unwrap(), &Placement::default(), false).unwrap()
}

fn linear(blocks: u32, threads: u32) -> Geometry {
    Geometry {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        cluster: None,
        dynamic_shared_bytes: 0,
    }
}

fn finish(start: State) -> (Stop, Timeline) {
    let mut timeline = Timeline::new(start);
    (timeline.run(RunRequest::default(), &[], None, &|| false, &mut drop), timeline)
}

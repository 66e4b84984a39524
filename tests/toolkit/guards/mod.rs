//! Guards, without a GPU. `nvdisasm` reads their code back, and a simulator runs what it prints.

#[allow(dead_code)]
#[path = "../../truth/answers.rs"]
mod answers;
mod arithmetic;
mod conditions;
mod layout;
mod records;
mod simulator;
mod truth;

use crate::support::needs::{Need, build};
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_debugger::control::{BreakRequest, compile_guard};
use warpdbg_debugger::inspect::Expression;
use warpdbg_debugger::target::Location;
use warpdbg_debugger::target::Sources;
use warpdbg_debugger::target::{Context, Image, Options, Target, open_dump};
use warpdbg_guard::Detour;

fn open(dump: &std::path::Path) -> std::rc::Rc<dyn Target> {
    let options = Options {
        source_folders: vec![answers::folder().join("truth/kernels")],
        ..Options::default()
    };
    open_dump(dump, &Context::new(options, Arc::new(drop), Default::default())).unwrap()
}

/// Where guards are laid out: above the code of a cubin on disk, and below that of a dump.
const SPARE: Pc = Pc(0x7f12_3456_7800);
const SWITCH: u64 = 0x7f00_dead_be00;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("nvdisasm")];
        arithmetic::random_conditions_agree_with_rust,
        arithmetic::clauses_select_their_threads,
        arithmetic::what_cannot_be_compiled_passes,
        arithmetic::the_benchmarks_conditions_are_whole,
        layout::only_dead_registers_change,
        layout::free_registers_are_allocated,
        layout::displaced_instructions_stay_the_same,
        layout::a_function_that_never_returns_keeps_its_callers_registers,
        layout::the_agents_kernels_compile,
        records::a_record_is_read_once_when_it_is_whole,
        records::a_full_buffer_loses_no_hit,
        truth::conditions_hold_on_real_state,
    ]
}

fn sources() -> Arc<Sources> {
    Sources::new(vec![answers::folder().join("truth/kernels")])
}

/// Compiles a sample for sm_90, and returns the path and the image of its cubin.
fn compiled(name: &str, flags: &str) -> (String, Arc<Image>) {
    let path = build(name, &format!("{flags} -cubin -arch=sm_90"));
    let image = Image::parse(std::fs::read(&path).unwrap(), sources().reader()).unwrap();
    (path, image)
}

fn guard_if(
    image: &Arc<Image>,
    site: Pc,
    condition: &str,
) -> Result<(Detour, Option<String>), String> {
    let condition = Some(Expression::parse(condition).unwrap());
    let request = BreakRequest { condition, ..BreakRequest::at(Location::Address(site)) };
    compile_guard(image, site, &request, SPARE, SWITCH)
}

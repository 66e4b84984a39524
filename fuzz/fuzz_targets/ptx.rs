//! The input is tried as a PTX module and as a kernel's body, and what parses is run.
#![no_main]

use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::PtxKernel;
use warpdbg_interp::{Argument, Geometry, Launch, Program, RunRequest, Timeline};

const HEAD: &[u8] = b".version 8.0\n.target sm_90\n.address_size 64
.entry k(.param .u64 a) { .reg .b16 %h<4>; .reg .b32 %r<4>; .reg .b64 %d<4>; .reg .pred %p<2>;
.shared .b8 s[256]; .local .b8 l[16]; ld.param.u64 %d0, [a]; mov.u32 %r0, %tid.x;\n";

fn run(text: &[u8]) -> Option<()> {
    let found =
        PtxKernel::find(text, "k", &Default::default(), "k.ptx".as_ref(), Arc::new(|_| None))
            .ok()?;
    let PtxKernel { layout, module, .. } = found;
    let places = layout.clone();
    let probes =
        move |index| Some(module.function_at(Pc(places.function_address(index)))?.probes());
    let program = Program::new(layout, Some(Box::new(move |at| probes(at).unwrap_or_default())));
    let geometry =
        Geometry { grid: [1; 3], block: [40, 1, 1], cluster: None, dynamic_shared_bytes: 0 };
    let buffer = Argument::Buffer { name: "a".into(), bytes: vec![1; 256] };
    let state = Launch::begin(Arc::new(program), geometry, &[buffer], None).ok()?;
    // It is interrupted at the first chance, since it may be endless.
    Timeline::new(state).run(RunRequest::default(), &[], None, &|| true, &mut drop);
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(input);
    run(&[HEAD, input, b"\n}"].concat());
    run(&[HEAD, b"}\n", input].concat());
});

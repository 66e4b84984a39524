//! How textures and surfaces meet the rest of the interpreter. The values that they give are held
//! against a GPU's by the whole program `tests/programs/textures.cu`.

use crate::{finish, linear, program};
use std::sync::Arc;
use warpdbg_cuda::ByteSet;
use warpdbg_interp::check::{Check, Problem};
use warpdbg_interp::{AddressMode, ChannelKind, Image, ImageShape, Sampler, TexelFormat, Texture};
use warpdbg_interp::{
    Argument, BufferKind, FaultKind, Launch, LaunchOptions, Memory, Rerun, State,
};
use warpdbg_interp::{ThreadIndex, Undefined, Unsupported};
use warpdbg_ptx::Placement;
use warpdbg_ptx::syntax::{Module, Space};

const TEXELS: u64 = 0x7000_0000_0000;
const WIDTH: u32 = 4096;
const SAMPLE: &str = "tex.1d.v4.f32.f32 {%v0, %v1, %v2, %v3}, [%object, {%x}];";
const PUBLISH: &str = "st.global.b32 [%out], %v0;";

/// Returns memory in which handle 1 is both a filtered texture and a surface of [`WIDTH`] floats.
fn resident() -> LaunchOptions {
    let (mut memory, pitch) = (Memory::default(), u64::from(4 * WIDTH));
    memory.map("an array", TEXELS..TEXELS + pitch, BufferKind::Plain);
    let format = TexelFormat::new(ChannelKind::Float, 32, 1).unwrap();
    let image =
        Image { address: TEXELS, format, shape: ImageShape::Line, size: [WIDTH, 1, 1], pitch };
    let sampler = Sampler {
        address_modes: [AddressMode::Clamp; 3],
        has_normalized_coordinates: false,
        is_linear: true,
        normalizes_integers: false,
        border: [0; 4],
    };
    memory.add_texture(1, Texture { image, sampler });
    memory.add_surface(1, image);
    LaunchOptions { resident: Some(memory), ..LaunchOptions::default() }
}

/// Starts blocks of one thread. `%at` is the byte offset of the block's texel.
fn begin(body: &str, blocks: u32, options: &LaunchOptions, is_tracking: bool) -> State {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .entry k(.param .u64 out) {{
        .reg .b32 %v<4>, %x, %at, %never; .reg .b64 %out, %object; .reg .pred %p;
        ld.param.u64 %out, [out]; mov.u64 %object, 1; shl.b32 %at, %ctaid.x, 2;
        {body} }}"
    );
    let module = Module::parse(text.as_bytes()).unwrap();
    let program = program(module, &Placement::default(), is_tracking).unwrap();
    let out = Argument::Buffer { name: "out".into(), bytes: vec![0; 4] };
    Launch::begin(program, linear(blocks, 1), &[out], Some(options)).unwrap()
}

fn fault(body: &str, options: &LaunchOptions) -> FaultKind {
    finish(begin(body, 1, options, false)).1.state().fault().unwrap().kind.clone()
}

/// Returns whether the word that the kernel has stored counts as unset.
fn stores_unset(start: State) -> bool {
    let (out, timeline) = (start.launch().buffer_address(0).unwrap(), finish(start).1);
    let stored = timeline.state().read(ThreadIndex::default(), Space::Global, out, 4).unwrap();
    stored.unset.iter().any(|bits| *bits != 0)
}

/// Checks a launch in which only the first texel has been set.
fn check(body: &str, blocks: u32) -> (Vec<Problem>, Check) {
    let start = begin(body, blocks, &resident(), false);
    let (mut check, mut unset) =
        (Check::new(&start, Vec::new(), Box::new(|_| None)), ByteSet::default());
    unset.insert(TEXELS + 4..TEXELS + u64::from(4 * WIDTH));
    check.follow_program(Arc::new(unset));
    check.run((start, None), None, &mut |_, _| false);
    let findings = check.result(<[u64]>::to_vec).findings;
    (findings.into_iter().map(|finding| finding.problem).collect(), check)
}

#[test]
fn an_unknown_handle_is_a_bug_only_if_all_objects_are_known() {
    let refusal = Unsupported::Instruction("tex.1d.v4.f32.f32".into());
    assert_eq!(fault(SAMPLE, &LaunchOptions::default()), FaultKind::Unsupported(refusal));
    let destroyed = format!("mov.u64 %object, 2; {SAMPLE}");
    assert_eq!(fault(&destroyed, &resident()), FaultKind::Undefined(Undefined::ObjectHandle));
}

#[test]
fn a_rerun_passes_over_a_lookup_and_distrusts_its_result() {
    let options = LaunchOptions { rerun: Some(Rerun::default()), ..LaunchOptions::default() };
    assert!(stores_unset(begin(
        &format!("mov.f32 %x, 0.5; {SAMPLE} {PUBLISH}"),
        1,
        &options,
        true
    )));
}

#[test]
fn other_forms_are_refused_by_name() {
    let forms = [
        ("tex.cube.v4.f32.f32", "{%v0, %v1, %v2, %v3}, [%object, {%x, %x, %x, %x}]"),
        ("tex.1d.v4.f32.f32", "{%v0, %v1, %v2, %v3}, [%object, {%x}], {%at}"),
        ("sust.p.1d.b32.trap", "[%object, {%at}], {%x}"),
        ("txq.width.b32", "%v0, [%object]"),
    ];
    for (name, operands) in forms {
        let refusal = FaultKind::Unsupported(Unsupported::Instruction(name.into()));
        assert_eq!(fault(&format!("{name} {operands};"), &resident()), refusal);
    }
}

#[test]
fn a_surface_traps_outside_its_array() {
    let found = fault("suld.b.1d.b32.trap {%v0}, [%object, {16384}];", &resident());
    assert_eq!(found, FaultKind::Undefined(Undefined::SurfaceBounds));
}

#[test]
fn unset_bits_pass_through_texels_and_coordinates() {
    let run = |coordinate: &str| {
        let body =
            format!("sust.b.1d.b32.trap [%object, {{4}}], {{%never}}; mov.f32 %x, {coordinate};");
        stores_unset(begin(&format!("{body} {SAMPLE} {PUBLISH}"), 1, &resident(), true))
    };
    assert_eq!(["0.5", "0.75", "3.0", "%never"].map(run), [false, true, false, true]);
}

#[test]
fn a_check_sees_unwritten_texels_and_races() {
    let sample = |at: &str| check(&format!("mov.f32 %x, {at}; {SAMPLE} {PUBLISH}"), 1);
    let (problems, mut clean) = sample("0.5");
    assert!(problems.is_empty());
    let reads = clean.take_footprint().into_iter().find(|it| !it.usage.is_write).unwrap().bytes;
    assert!(reads.covers(TEXELS..TEXELS + 4) && !reads.covers(TEXELS + 4..TEXELS + 5));
    assert!(matches!(sample("0.75").0[..], [Problem::Unwritten(_)]));
    assert!(check("sust.b.1d.b32.trap [%object, {%at}], {%at};", 2).0.is_empty());
    let (problems, _) = check("sust.b.1d.b32.trap [%object, {0}], {%at};", 2);
    assert!(matches!(problems[..], [Problem::Race(..)]));
}

#[test]
fn a_block_that_runs_ahead_sees_the_texel_of_the_one_before() {
    let body = "mov.u32 %v3, 0; L: add.u32 %v3, %v3, 1; setp.lt.u32 %p, %v3, 300; @%p bra L;
        suld.b.1d.b32.trap {%v0}, [%object, {%at}]; add.u32 %v0, %v0, 1; add.u32 %at, %at, 4;
        sust.b.1d.b32.trap [%object, {%at}], {%v0};";
    let cores = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let last = cores.install(|| {
        finish(begin(body, 2000, &resident(), false)).1.state().memory().read(TEXELS + 8000, 4)
    });
    assert_eq!(last, Some(2000_u32.to_le_bytes().into()));
}

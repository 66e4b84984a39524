//! Launches a kernel on the interpreter as a monitor does on a GPU.

use std::sync::Arc;
use warpdbg_cuda::ByteSet;
use warpdbg_instrument::*;
use warpdbg_interp::check::{Check, Finding};
use warpdbg_interp::{
    Argument, Geometry, Launch, LaunchOptions, Program, RunRequest, State, Stop, Timeline,
};
use warpdbg_ptx::syntax::Module;
use warpdbg_ptx::{Layout, Placement};

pub const BLOCKS: u32 = 4;
pub const THREADS: u32 = 64;
/// A row has a cell for each thread.
pub const ROW_BYTES: u64 = 4 * (BLOCKS * THREADS) as u64;
pub const BUFFER_BYTES: u64 = 16 * ROW_BYTES;
/// The offset from which the input and the output are unset.
pub const UNSET_FROM: u64 = 12 * ROW_BYTES;

const INPUT: u64 = 0x10_0000_0000;
pub const OUTPUT: u64 = INPUT + BUFFER_BYTES + 512;
const POINTERS: u64 = OUTPUT + BUFFER_BYTES + 512;
const SHADOWS: u64 = 0x1_0000_0000;
const RESULTS: u64 = 0x20_0000_0000;
const TABLE: u64 = 0x30_0000_0000;
const CHILDREN: u64 = 0x40_0000_0000;

/// What a checked kernel has left behind.
pub struct Outcome {
    pub suspects: Vec<(Slot, Suspect)>,
    pub kinds: Vec<u32>,
    pub extents: Vec<Extent>,
    pub output: Vec<u8>,
    pub is_input_intact: bool,
    /// The kernels that it can launch, and the records of its launches.
    pub children: (Children, Vec<u8>),
}

pub fn layout(text: &str) -> Arc<Layout> {
    let module = Module::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"));
    Arc::new(Layout::new(module.into(), "random", &Placement::default()).unwrap())
}

fn numbers() -> Vec<u8> {
    (0..BUFFER_BYTES / 4).flat_map(|index| (index as f32 / 7.0).to_le_bytes()).collect()
}

fn begin(layout: Arc<Layout>, more: Vec<(u64, Vec<u8>)>) -> State {
    let own = [
        (INPUT, numbers()),
        (OUTPUT, numbers()),
        (POINTERS, [INPUT, OUTPUT].map(u64::to_le_bytes).concat()),
    ];
    let buffers = own
        .into_iter()
        .chain(more)
        .map(|(address, bytes)| (format!("{address:x}"), address, bytes));
    let options = LaunchOptions { buffers: buffers.collect(), ..LaunchOptions::default() };
    let geometry = Geometry {
        grid: [BLOCKS, 1, 1],
        block: [THREADS, 1, 1],
        cluster: None,
        dynamic_shared_bytes: 0,
    };
    let arguments =
        [INPUT, OUTPUT, POINTERS].map(|address| Argument::Value(address.to_le_bytes().into()));
    Launch::begin(Program::new(layout, None).into(), geometry, &arguments, Some(&options)).unwrap()
}

/// Returns what the interpreter's own check finds, and the output.
pub fn run_original(text: &str) -> (Vec<Finding>, Vec<u8>) {
    let start = begin(layout(text), Vec::new());
    let mut check = Check::new(&start, Vec::new(), Box::new(|_| None));
    check.follow_program(Arc::new(ByteSet::from_iter(
        [INPUT, OUTPUT].map(|at| at + UNSET_FROM..at + BUFFER_BYTES),
    )));
    let end = check.run((start, None), None, &mut |_, _| false);
    (
        check.result(<[u64]>::to_vec).findings,
        end.memory().read(OUTPUT, BUFFER_BYTES as usize).unwrap(),
    )
}

pub fn run_checked(text: &str, arguments: ArgumentWord) -> Outcome {
    let plan = Plan::new(layout(text), &|_| arguments).unwrap();
    let tracked = |start| Buffer { start, size: BUFFER_BYTES, shadow: Some(start + SHADOWS) };
    let buffers =
        [tracked(INPUT), tracked(OUTPUT), Buffer { start: POINTERS, size: 16, shadow: None }];
    let index = |root: &Root| {
        if let Root::Argument(offset) = root { *offset as usize / 8 } else { unreachable!() }
    };
    let indices = Vec::from_iter(plan.roots.iter().map(index));
    let tracking = indices
        .iter()
        .map(|index| [Tracking::Unset, Tracking::Full, Tracking::None][*index])
        .collect();
    let Instrumented { ptx, slots } =
        instrument(&plan, text, &Variant { tracking, has_extents: true }, &|_| None).unwrap();
    let results_layout = ResultsLayout {
        has_extents: true,
        roots: indices.len(),
        table_entries: buffers.len(),
        kinds: BLOCKS.into(),
    };
    let context = Context {
        results: RESULTS,
        results_layout: results_layout.clone(),
        table: TABLE,
        children: CHILDREN,
        epoch: 2,
        dynamic_shared_bytes: 0,
        roots: indices.iter().map(|index| buffers[*index].clone()).collect(),
        root_entries: indices.iter().copied().map(Some).collect(),
    };
    let entries = buffers.map(|buffer| TableEntry {
        reach: buffer.start..buffer.start + buffer.size + 256,
        buffer,
        is_start_ambiguous: false,
    });
    let tags = Vec::from_iter(
        (0..BUFFER_BYTES / 4).flat_map(|word| u32::from(4 * word < UNSET_FROM).to_le_bytes()),
    );
    let results = vec![0; results_layout.bytes() as usize];
    let more = vec![
        (INPUT + SHADOWS, tags.clone()),
        (OUTPUT + SHADOWS, tags),
        (RESULTS, results),
        (CHILDREN, vec![0; BUFFER_BYTES as usize]),
        (TABLE, encode_table(&entries, 1 << 32..1 << 48)),
    ];
    let (checked, address) =
        (layout(&ptx), |layout: &Layout, symbol| layout.address(symbol).unwrap());
    let mut start = begin(checked.clone(), more);
    start.initialize(address(&checked, CONTEXT_SYMBOL), &context.encode()).unwrap();
    let mut timeline = Timeline::new(start);
    let stop = timeline.run(RunRequest::default(), &[], None, &|| false, &mut drop);
    assert_eq!(stop, Stop::Finished, "{:?}", timeline.state().fault());
    let read = |address, size| timeline.state().memory().read(address, size as usize).unwrap();
    let (results, slot_bytes) = (
        read(RESULTS, results_layout.bytes()),
        read(address(&checked, SLOTS_SYMBOL), (slots.len() * SLOT_BYTES) as u64),
    );
    let suspects = Vec::from_iter(
        slots
            .into_iter()
            .zip(slot_bytes.as_chunks().0)
            .filter_map(|(slot, bytes)| Some((slot, Suspect::decode(bytes)?))),
    );
    assert_eq!(results_layout.has_suspects(&results), !suspects.is_empty());
    let of_roots = (0..indices.len()).flat_map(|root| results_layout.root_extents(&results, root));
    Outcome {
        suspects,
        kinds: words(&results[results_layout.kinds_offset() as usize..]).collect(),
        extents: of_roots
            .chain(
                (0..entries.len()).flat_map(|entry| results_layout.entry_extents(&results, entry)),
            )
            .collect(),
        output: read(OUTPUT, BUFFER_BYTES),
        is_input_intact: read(INPUT, BUFFER_BYTES) == numbers(),
        children: (
            plan.children.clone(),
            read(CHILDREN, results_layout.child_count(&results) * plan.children.record_bytes),
        ),
    }
}

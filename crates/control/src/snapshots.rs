//! Copies the raw state of a warp.

use std::collections::BTreeSet;
use std::sync::Arc;
use warpdbg_cuda::{Arch, Register, Space, ThreadId};
use warpdbg_inspect::{Frame, Thread};
use warpdbg_report::Result;
use warpdbg_target::{Chunk, Depth, Image, Machine, Modules, SavedLane, SavedWarp, Snapshot};

const PAGE_BYTES: u64 = 1024;
/// The global memory of one step is at most this many pages.
const MAX_GLOBAL_PAGES: usize = 64;
const MAX_STACK_BYTES: u64 = 64 * 1024;
/// A snapshot of one thread holds at most so much shared memory.
const QUICK_SHARED_BYTES: u64 = 4096;

pub(crate) fn snapshot(
    machine: &dyn Machine,
    focus: ThreadId,
    depth: Depth,
    stepped: bool,
) -> Result<Snapshot> {
    let lanes = machine.lanes(focus)?;
    let wanted = |id: ThreadId| depth == Depth::Warp || id == focus;
    machine.prefetch(
        &lanes.iter().map(|lane| lane.thread).filter(|&id| wanted(id)).collect::<Vec<_>>(),
    );
    let read = |thread, space, address, size: u64| {
        let bytes = machine.memory(thread, space, address, size as usize).ok()?;
        Some(Chunk { space, address, bytes: Arc::new(bytes) })
    };
    let mut snapshot = Snapshot::blank(focus, Modules::default());
    let (mut saved_lanes, mut memory, mut near, mut far) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for lane in &lanes {
        let (thread, id) = (Thread::new(machine, *lane), lane.thread);
        let calls = thread.calls().take(if wanted(id) { usize::MAX } else { 1 });
        calls
            .filter_map(|call| call.code.as_ref())
            .for_each(|code| add_image(&mut snapshot.modules, &code.image));
        let stack = || {
            let top = u64::from(thread.state().ok()?.registers.get(Register::STACK_POINTER)?);
            let bottom = thread.frame_address(thread.calls().count() - 1).ok()?;
            read(id, Space::Local, top, bottom.checked_sub(top)?.min(MAX_STACK_BYTES))
        };
        saved_lanes.push(SavedLane {
            lane: id.lane() as u8,
            pc: lane.pc,
            active: lane.active,
            halted: lane.halted,
            in_driver: lane.in_driver,
            exception: lane.exception,
            state: wanted(id).then(|| machine.state(id).ok()).flatten(),
            stack: wanted(id).then(stack).flatten(),
        });
        if id == focus {
            let parameters = thread.kernel().map_or(&[][..], |kernel| &kernel.function.parameters);
            let span = parameters.first().zip(parameters.last());
            memory.extend(span.and_then(|(first, last)| {
                let size = (last.address + last.size).saturating_sub(first.address);
                read(id, Space::Parameter, first.address, size)
            }));
        }
        if wanted(id) {
            let reach = if id == focus { &mut near } else { &mut far };
            thread.frames().for_each(|frame: Frame<'_>| {
                frame.reachable(depth == Depth::Warp, id == focus, reach)
            });
        }
    }
    let shared_size = machine.shared_size(focus);
    let shared = shared_size.unwrap_or(0).min(if depth == Depth::Warp {
        u64::MAX
    } else {
        QUICK_SHARED_BYTES
    });
    // From sm_90 on, the first page is the driver's.
    let is_reserved = snapshot.modules.0.iter().all(|image| image.module.arch() >= Arch::SM_90);
    let first = if depth == Depth::Thread && is_reserved { PAGE_BYTES } else { 0 };
    let starts = (first..shared).step_by(PAGE_BYTES as usize);
    memory.extend(
        starts
            .filter_map(|start| read(focus, Space::Shared, start, PAGE_BYTES.min(shared - start))),
    );
    // Two pages for each address, so that there is at least one whole page after it.
    let mut seen = BTreeSet::new();
    let pages = near
        .iter()
        .chain(&far)
        .flat_map(|address| [address / PAGE_BYTES, address / PAGE_BYTES + 1]);
    let pages = pages.filter(|&page| seen.insert(page)).take(MAX_GLOBAL_PAGES);
    let starts = pages.filter_map(|page| page.checked_mul(PAGE_BYTES));
    memory.extend(starts.filter_map(|start| read(focus, Space::Global, start, PAGE_BYTES)));
    snapshot.saved = SavedWarp {
        focus,
        stepped,
        windows: machine.windows(focus),
        shared_size,
        uniform: (depth == Depth::Warp).then(|| machine.uniform_registers(focus).ok()).flatten(),
        lanes: saved_lanes,
        memory,
    };
    Ok(snapshot)
}

fn add_image(modules: &mut Modules, image: &Arc<Image>) {
    if !modules.0.iter().any(|known| Arc::ptr_eq(known, image)) {
        modules.0.push(image.clone());
    }
}

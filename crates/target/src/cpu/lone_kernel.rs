//! Lays out the memory of a kernel that has no host program, and saves its buffers at the end.

use crate::{KernelArgument, KernelCode, KernelLaunch};
use warpdbg_interp::{Argument, Geometry, Launch, State, ThreadIndex};
use warpdbg_ptx::BUFFER_SPACING;
use warpdbg_ptx::syntax::Space;
use warpdbg_report::{Error, Refusal, Result};

/// Returns the state before any thread has run, and each of the launch's buffers with its address.
pub(super) fn begin(
    launch: &KernelLaunch,
    code: &KernelCode,
) -> Result<(State, Vec<(u64, KernelArgument)>)> {
    launch.check_room_on_cpu()?;
    let layout = code.program.layout();
    // The interpreter places the arguments' buffers and the heap. Those behind pointers follow.
    let (first_slot, mut inner_buffers) = (launch.arguments.len() + 1, Vec::new());
    let mut allocate = |buffer: &KernelArgument, bytes| {
        let slot = (first_slot + inner_buffers.len()) as u64;
        let address = layout.next_buffer.saturating_add(slot.saturating_mul(BUFFER_SPACING));
        inner_buffers.push((address, buffer.clone(), bytes));
        Ok::<_, Error>(address)
    };
    let (mut arguments, mut symbols) = (Vec::new(), Vec::new());
    for KernelArgument { name, contents, buffer, .. } in &launch.arguments {
        let bytes = contents.link(&mut allocate)?;
        arguments.push(match buffer {
            Some(_) => Argument::Buffer { name: name.clone(), bytes },
            None => Argument::Value(bytes),
        });
    }
    for (symbol, contents) in &launch.symbols {
        symbols.push((symbol, contents.link(&mut allocate)?));
    }

    let KernelLaunch { grid, block, shared_bytes, .. } = *launch;
    let geometry = Geometry { grid, block, cluster: None, dynamic_shared_bytes: shared_bytes };
    let mut state = Launch::begin(code.program.clone(), geometry, &arguments, None)
        .map_err(Refusal::by_interpreter)?;
    for (symbol, bytes) in symbols {
        let is_set = layout.address(symbol).and_then(|address| state.initialize(address, &bytes));
        is_set.ok_or_else(|| Error::no_such("variable", symbol))?;
    }
    let placed = |(index, argument): (usize, &KernelArgument)| {
        Some((state.launch().buffer_address(index)?, argument.clone()))
    };
    let mut buffers = Vec::from_iter(launch.arguments.iter().enumerate().filter_map(placed));
    for (address, buffer, bytes) in inner_buffers {
        state.add_buffer(&buffer.name, address, &bytes);
        buffers.push((address, buffer));
    }
    Ok((state, buffers))
}

/// Writes each buffer to its files. One that fails does not keep the others from being saved.
pub(super) fn save(state: &State, buffers: &[(u64, KernelArgument)]) -> Result<()> {
    let anyone = ThreadIndex { block: 0, rank: 0 };
    let save = |(address, buffer): &(u64, KernelArgument)| {
        buffer.save(|range| {
            state.read(anyone, Space::Global, address + range.start as u64, range.len())
        })
    };
    Vec::from_iter(buffers.iter().map(save)).into_iter().collect()
}

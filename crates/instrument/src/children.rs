//! The launches that a checked kernel makes.
//!
//! It only records them, in place of the device runtime. CUDA lets a child start as late as its
//! parent's end, so they can be made from the host afterwards, with checks of their own.

use crate::results::words;
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Body, Function, Operand, Statement};

const GET_BUFFER: &str = "__cudaCDP2GetParameterBufferV2";
/// The functions of the device runtime that `children.ptx` defines.
pub(crate) const RUNTIME_CALLS: [&str; 4] = [
    GET_BUFFER,
    "__cudaCDP2LaunchDeviceV2",
    "__cudaCDP2StreamCreateWithFlags",
    "__cudaCDP2StreamDestroy",
];
/// A record has the kernel's index, the grid, the block, the shared bytes and the stream. The
/// arguments follow at this offset.
pub(crate) const HEADER_BYTES: u64 = 48;
/// The most alignment that an argument may need.
const ALIGNMENT: u64 = 16;
/// `cudaStreamTailLaunch`
const TAIL_STREAM: u32 = 3;

/// The kernels that a kernel can launch.
#[derive(Debug, Clone, Default)]
pub struct Children {
    pub symbols: Vec<String>,
    /// The most launches that one thread can make.
    pub per_thread: u64,
    pub record_bytes: u64,
}

/// A launch that a checked kernel has recorded.
#[derive(Debug, PartialEq, Eq)]
pub struct ChildLaunch<'a> {
    /// The index among [`Children::symbols`].
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Whether it must wait for all of its parent's other launches.
    pub is_tail: bool,
    /// The arguments, and then padding.
    pub arguments: &'a [u8],
}

/// Returns whether a symbol is that of the toolkit's function around [`GET_BUFFER`], which `-G` keeps.
pub(crate) fn is_wrapper(symbol: &str) -> bool {
    symbol.contains("24cudaGetParameterBufferV2E")
}

/// Returns whether a statement begins a launch, by asking for room for its arguments.
pub(crate) fn gets_buffer(statement: &Statement) -> bool {
    let callee = statement.call().and_then(|(callee, _)| callee);
    callee.is_some_and(|name| name == GET_BUFFER || is_wrapper(name))
}

/// Returns the kernels whose addresses a function takes.
pub(crate) fn named_kernels<'a>(
    layout: &'a Layout,
    body: &'a Body,
) -> impl Iterator<Item = &'a Function> {
    let operands = body.statements.iter().flat_map(|it| &it.operands).flat_map(Operand::leaves);
    let named = operands.filter_map(|operand| layout.function(operand.name()?));
    named.map(|index| &layout.module().functions[index]).filter(|function| function.is_kernel)
}

impl Children {
    /// Describes the launches in a kernel's own body. Returns `None` if their number has no bound,
    /// or if the driver may lay out their arguments in another way than the kernel does.
    pub(crate) fn of(layout: &Layout, body: &Body) -> Option<Self> {
        let mut children = Self::default();
        for (index, _) in body.statements.iter().enumerate().filter(|(_, it)| gets_buffer(it)) {
            if body.reachable_from(index, |_| true).any(|next| next == index) {
                return None;
            }
            children.per_thread += 1;
        }
        for kernel in named_kernels(layout, body) {
            let mut end = HEADER_BYTES;
            for parameter in &kernel.parameters {
                let alignment = Some(parameter.alignment.max(1)).filter(|it| *it <= ALIGNMENT)?;
                end = end.next_multiple_of(alignment) + parameter.size;
            }
            children.record_bytes = children.record_bytes.max(end.next_multiple_of(ALIGNMENT));
            if !children.symbols.contains(&kernel.name) {
                children.symbols.push(kernel.name.clone());
            }
        }
        (children.symbols.is_empty() == (children.per_thread == 0)).then_some(children)
    }

    /// Returns the recorded launches, in an order in which they can run one at a time.
    pub fn decode<'a>(&self, records: &'a [u8]) -> Vec<ChildLaunch<'a>> {
        let decode = |record: &'a [u8]| {
            let (header, arguments) = record.split_at_checked(HEADER_BYTES as usize)?;
            let [kernel, x, y, z, width, height, depth, shared_bytes, stream, ..] =
                Vec::from_iter(words(header))[..]
            else {
                return None;
            };
            Some(ChildLaunch {
                kernel: kernel as usize,
                grid: [x, y, z],
                block: [width, height, depth],
                shared_bytes,
                is_tail: stream == TAIL_STREAM,
                arguments,
            })
        };
        let records = records.chunks(self.record_bytes.max(HEADER_BYTES) as usize);
        let mut launches = Vec::from_iter(records.filter_map(decode));
        launches.sort_by_key(|launch| launch.is_tail);
        launches
    }
}

//! Who made a call. Taking a trace is quick; naming its frames is done once for each.

use crate::log::Frame;
use crate::{loader, python, system};

/// The frames of a quick trace. The runtime's own frames and a kernel's stubs take about six.
const QUICK_FRAMES: usize = 14;
const MAX_FRAMES: usize = 32;

/// How much of a stack is captured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Python's frames if there are any, since unwinding PyTorch costs more than a launch does.
    Quick,
    Whole,
}

/// A captured call stack, whose frames have not been named yet.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Trace {
    native: Vec<usize>,
    python: Vec<python::Position>,
}

fn return_addresses(most: usize) -> Vec<usize> {
    let mut addresses = vec![0_usize; most];
    // SAFETY: there is room for so many.
    let count = unsafe { system::backtrace(addresses.as_mut_ptr().cast(), most as i32) };
    addresses.truncate(count.max(0) as usize);
    addresses
}

pub fn capture(depth: Depth) -> Trace {
    let python = python::positions();
    let native = match depth {
        Depth::Quick if !python.is_empty() => Vec::new(),
        Depth::Quick => return_addresses(QUICK_FRAMES + 6),
        Depth::Whole => return_addresses(MAX_FRAMES),
    };
    Trace { native, python }
}

fn agent_path() -> Option<String> {
    Some(loader::object_at(agent_path as *const () as usize)?.0)
}

impl Trace {
    /// Names this trace's frames. Only the thread that took it may do so, before it returns.
    pub fn frames(&self) -> Vec<Frame> {
        let agent = agent_path();
        let native = |&address: &usize| {
            let (object, address) = loader::object_at(address.wrapping_sub(1))?;
            let path = if object.is_empty() {
                std::env::current_exe()
            } else {
                std::path::absolute(&object)
            };
            let frame = Frame {
                object: path.ok()?.to_string_lossy().into_owned(),
                address: address as u64,
                ..Frame::default()
            };
            (Some(object) != agent).then_some(frame)
        };
        self.native
            .iter()
            .filter_map(native)
            .chain(self.python.iter().map(python::Position::frame))
            .collect()
    }
}

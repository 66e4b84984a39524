//! The global memory that a frame's variables lead to.

use crate::Frame;
use crate::arguments::argument_values;
use crate::value::{Storage, Value};
use warpdbg_cuda::Space;
use warpdbg_source::types::Kind;

/// How many pointers in a row are followed, and how deep members may nest.
const MAX_HOPS: u32 = 2;
const MAX_NESTING: u32 = 4;

impl Frame<'_> {
    /// Adds to `found` the addresses of the frame's variables and references that are in global
    /// memory. With `thoroughly`, it follows pointers too, and `with_globals` adds the module's.
    pub fn reachable(&self, thoroughly: bool, with_globals: bool, found: &mut Vec<u64>) {
        let globals = if thoroughly && with_globals { self.globals() } else { &[] };
        let mut values: Vec<_> =
            self.source().variables.iter().chain(globals).map(|v| self.value_of(v)).collect();
        if !self.has_debug_info() {
            values.extend(argument_values(self.thread).into_iter().map(|(_, value)| value));
        }
        for value in values {
            self.visit(&value, if thoroughly { MAX_HOPS } else { 0 }, MAX_NESTING, found);
        }
    }

    fn visit(&self, value: &Value, hops: u32, nesting: u32, found: &mut Vec<u64>) {
        if let Storage::Memory(space, address @ 1..) = value.storage
            && let (Space::Global | Space::Constant | Space::Generic, _) =
                self.thread.resolve(space, address)
        {
            found.push(address);
        }
        match &value.ty.kind {
            Kind::Struct(members) if nesting > 0 && hops > 0 => {
                for member in members.iter() {
                    self.visit(&value.member(member), hops, nesting - 1, found);
                }
            }
            _ if hops > 0
                && let Some(target) = self.follow(value) =>
            {
                self.visit(&target, hops - 1, MAX_NESTING, found);
            }
            _ => {}
        }
    }
}

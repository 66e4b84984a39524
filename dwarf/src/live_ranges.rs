//! The register map's entries for one PTX register, without those that only share its name.
//!
//! ptxas puts routines of its own in for such statements as `div` and `sqrt`. Their registers are
//! also called `%f1`, `%r1` and so on, and the map lists them among the function's.

use crate::Function;
use crate::ptx::{Phase, Statement};
use crate::register_map::LiveRange;
use std::sync::Arc;

impl Function {
    pub(crate) fn live_ranges(&self, name: &str) -> Arc<[LiveRange]> {
        self.caches.live_ranges.get(name.to_owned(), || self.without_namesakes(name).into())
    }

    fn without_namesakes(&self, name: &str) -> Vec<LiveRange> {
        let all = self.register_map.live_ranges(name);
        let Some(flow) = self.flow() else { return all.to_vec() };
        let register = flow.body.register(name);
        let reads = |own: &Statement| register.is_some_and(|register| own.reads(register));
        let statements_at = |offset: u32| {
            flow.positions
                .at(offset)
                .filter(|own| own.phase != Phase::Approaching)
                .map(|own| &own.statements)
        };
        // A routine's register lives and dies within its statement.
        let is_namesake = |own: &LiveRange| {
            let here = statements_at(own.start);
            let Some(range) = here.filter(|_| statements_at(own.end) == here) else { return false };
            let statements = &flow.body.statements[range.clone()];
            let defines =
                statements.iter().flat_map(|own| &own.defines).any(|&own| Some(own) == register);
            // A parameter's move can be credited to a statement near its own.
            let is_copy = self
                .code
                .at(own.start)
                .is_some_and(|first| first.copied_into(own.place, 1).is_some());
            if !defines && !is_copy && !statements.iter().any(reads) {
                return true;
            }
            let is_later = |other: &LiveRange| {
                other.word == own.word
                    && !other.place.is_slot()
                    && other.start > own.start
                    && statements_at(other.start) == here
            };
            let is_result = defines && !all.iter().any(is_later);
            !is_result && self.register_map.in_routines.iter().any(|&at| statements_at(at) == here)
        };
        all.iter().filter(|own| !is_namesake(own)).copied().collect()
    }
}

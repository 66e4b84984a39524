//! The register map's entries for one PTX register, without those that only share its name.
//!
//! ptxas puts routines of its own in for such statements as `div` and `sqrt`. Their registers are
//! also called `%f1`, `%r1` and so on, and the map lists them among the function's.

use crate::Function;
use crate::ptx::Phase;
use crate::register_map::LiveRange;
use std::sync::Arc;

impl Function {
    pub(crate) fn live_ranges(&self, name: &str) -> Arc<[LiveRange]> {
        self.caches.live_ranges.get(name.to_owned(), || self.without_routines(name).into())
    }

    fn without_routines(&self, name: &str) -> Vec<LiveRange> {
        let all = self.register_map.live_ranges(name);
        let Some(flow) = self.flow() else { return all.to_vec() };
        let register = flow.body.register(name);
        let statements_at = |offset: u32| {
            Some(&flow.positions.at(offset).filter(|at| at.phase != Phase::Approaching)?.statements)
        };
        // A routine's register lives and dies within its statement.
        let is_of_routine = |live: &LiveRange| {
            let here = statements_at(live.start);
            let Some(range) = here.filter(|_| statements_at(live.end) == here) else {
                return false;
            };
            let statements = &flow.body.statements[range.clone()];
            let mut defined = statements.iter().flat_map(|statement| &statement.defines);
            let defines = defined.any(|&defined| Some(defined) == register);
            let reads = |register| statements.iter().any(|statement| statement.reads(register));
            // A parameter's move can be credited to a statement near its own.
            let copy = self.code.at(live.start).and_then(|first| first.copied_into(live.place, 1));
            if !defines && copy.is_none() && !register.is_some_and(reads) {
                return true;
            }
            let is_later = |other: &LiveRange| {
                other.word == live.word
                    && !other.place.is_slot()
                    && other.start > live.start
                    && statements_at(other.start) == here
            };
            let is_result = defines && !all.iter().any(is_later);
            !is_result && self.register_map.in_routines.iter().any(|&at| statements_at(at) == here)
        };
        all.iter().filter(|range| !is_of_routine(range)).copied().collect()
    }
}

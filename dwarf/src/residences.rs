//! The register map's entries for one PTX register, without those that only share its name.
//!
//! ptxas puts routines of its own in for such statements as `div` and `sqrt`. Their registers are
//! also called `%f1`, `%r1` and so on, and the map lists them among the function's.

use crate::analysis::Analysis;
use crate::ptx::{Phase, Statement};
use crate::regmap::Residence;
use std::sync::Arc;

impl Analysis {
    pub(crate) fn residences(&self, name: &str) -> Arc<[Residence]> {
        self.lookups.residences.get(name.to_owned(), || self.own_residences(name).into())
    }

    fn own_residences(&self, name: &str) -> Vec<Residence> {
        let all = self.register_map.residences(name);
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
        let is_namesake = |own: &Residence| {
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
            let is_later = |other: &Residence| {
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

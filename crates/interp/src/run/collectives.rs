//! Runs the instructions that lanes have been waiting at for each other.

use super::warp::{Path, Status, Warp};
use super::{Context, LaneShare};
use crate::decode::{Action, Collective, Tracking};
use crate::machine::{FaultKind, LANES, Outcome, Planes, Undefined, lanes, lanes_where};
use warpdbg_ptx::syntax::Mnemonic;

impl Warp {
    /// Runs each collective whose lanes have all arrived. It is called after each arrival and exit.
    pub fn gather(&mut self, shared: &mut Planes, context: &mut Context<'_>) -> Outcome {
        self.merge();
        let is_rerun = context.launch.rerun.is_some();
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            let instruction = path.instruction(context.launch);
            match &instruction.action {
                _ if path.status != Status::Gathering => {}
                Action::Collective(collective) => {
                    self.collect(&collective.mnemonic, shared, context)
                }
                Action::Together(_) if path.lanes == u32::MAX => {
                    let observed = context.observer.zip(self.step(index, context));
                    let (next, core) =
                        (path.call.statement + 1, &mut self.core(index, shared, context));
                    let has_unknown_address =
                        |tracking: &Tracking| tracking.unknown_addresses(core) != 0;
                    if is_rerun && instruction.tracking.as_ref().is_some_and(has_unknown_address) {
                        return Err(FaultKind::UnknownValue.into());
                    }
                    observed.inspect(|(it, step)| it.borrow_mut().converge(step.first, step.time));
                    instruction.compute(core)?;
                    observed.inspect(|(it, step)| it.borrow_mut().after(core, step));
                    self.go_to(index, next, shared, context);
                }
                _ if self.alive != u32::MAX => {
                    return Err(FaultKind::Undefined(Undefined::PartialWarpMatrix).into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn collect(&mut self, name: &Mnemonic, shared: &mut Planes, context: &mut Context<'_>) {
        let (launch, is_tracking) = (context.launch, context.launch.program.is_tracking());
        let waits_here = |(index, path): (usize, &Path)| match &path.instruction(launch).action {
            Action::Collective(it) if path.status == Status::Gathering && it.mnemonic == *name => {
                Some((index, &**it))
            }
            _ => None,
        };
        let waiting: Vec<(usize, &Collective)> =
            self.paths.iter().enumerate().filter_map(waits_here).collect();
        let (mut operands, mut members, mut present, mut set) = ([[0; 3]; LANES], [0; LANES], 0, 0);
        for &(index, collective) in &waiting {
            let path = &self.paths[index];
            let rows = &self.rows[path.call.first_row..];
            for lane in lanes(path.lanes) {
                operands[lane] = collective.sources.map(|source| source.get(rows, lane));
                members[lane] = collective.members.get(rows, lane) as u32 & self.alive;
            }
            present |= path.lanes;
            if is_tracking {
                set |= lanes_where(path.lanes, |lane| {
                    collective.read.iter().all(|&(row, bits)| rows[row as usize][lane] & bits == 0)
                });
            }
        }
        let complete = lanes_where(present, |lane| members[lane] & !present == 0);
        let mut shares = Vec::new();
        for (index, collective) in waiting.into_iter().filter(|_| complete != 0) {
            if self.paths[index].lanes & complete == 0 {
                continue;
            }
            self.split(index, !complete);
            let step = self.step(index, context);
            let Path { lanes: done, call, .. } = &self.paths[index];
            let (rows, next) = (&mut self.rows[call.first_row..], call.statement + 1);
            for lane in lanes(*done) {
                let answer = (collective.rule)(&operands, lane, members[lane]);
                let (members, from) = (members[lane], answer.from);
                let mask = collective.members.get(rows, lane) as u32;
                shares.extend(step.map(|step| LaneShare { lane, step, mask, members, from }));
                // What comes from a lane that takes no part is undefined.
                let unset = [if from & !(set & members) == 0 { 0 } else { u64::MAX }, 0];
                for (position, result) in collective.results.iter().enumerate() {
                    result.set(rows, lane, answer.results[position]);
                    if is_tracking {
                        result.unset().set(rows, lane, unset[position]);
                    }
                }
            }
            self.go_to(index, next, shared, context);
        }
        if !shares.is_empty() {
            context.notify(|observer| observer.collective(&shares));
        }
    }
}

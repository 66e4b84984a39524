//! Runs a launch again up to a finding, to show that moment or to trace its address.

use crate::Diagnoser;
use crate::rerun::{LaunchSetup, finding_in_twin};
use std::mem::Discriminant;
use std::rc::Rc;
use warpdbg_inspect::{Inspector, OriginTracer};
use warpdbg_interp::check::{Occurrence, Problem};
use warpdbg_interp::{BadAccess, Input, State, Time, Timeline, Violation};
use warpdbg_report::{Error, OriginStep, Refusal, Result};
use warpdbg_target::{Interrupt, interpret};

/// A bad address is traced if it comes within so many instructions of warps.
const MAX_TRACED_TIME: Time = 1 << 22;

/// What it takes to run a launch again up to the moments of a finding.
#[derive(Clone)]
pub(crate) struct FindingReplay {
    pub setup: LaunchSetup,
    /// The blocks that ran out of their turn.
    pub first: Vec<u64>,
    /// What the launch has taken in from the rest of its program, on the CPU.
    pub inputs: Rc<Vec<Input>>,
    /// Each side of the finding, with the state from which its run began.
    pub parties: Vec<(State, Occurrence)>,
    pub problem: Discriminant<Problem>,
}

impl FindingReplay {
    fn run(&self, start: &State, until: Time, interrupt: &Interrupt) -> Timeline {
        let is_interrupted = || interrupt.is_raised();
        Timeline::replay_check(
            (start.clone(), &self.inputs),
            (&self.first, until),
            None,
            &is_interrupted,
        )
    }

    /// Returns the steps that have made the address of a bad access, or `None` for any other problem.
    pub fn address_origin(
        &self,
        inspector: Inspector<'_>,
        problem: &Problem,
    ) -> Option<Vec<OriginStep>> {
        let (place, access, violation) = match problem {
            Problem::OutOfBounds(place, access) => (place, *access, Violation::OutOfBounds),
            Problem::Misaligned(place, access) => (place, *access, Violation::Misaligned),
            _ => return None,
        };
        let (start, party) = self.parties.first().filter(|(_, it)| it.time < MAX_TRACED_TIME)?;
        let timeline = self.run(start, party.time + 1, &inspector.context.interrupt);
        let LaunchSetup { code, grid, .. } = &self.setup;
        let cpu = interpret(code, timeline.initial_state(), *grid, inspector.context);
        cpu.adopt(timeline);
        let id = self.setup.thread(party.thread);
        let thread = &inspector.thread_on(&*cpu, cpu.lane(id).ok()??);
        let (space, address, size) = (place.space, place.address, place.size);
        let bad =
            BadAccess { lane: id.lane(), space, address, size, access, violation, through: None };
        let origin = cpu.trace(|tracer| {
            OriginTracer { cpu: &*cpu, tracer, thread }.fault_origin(
                String::new(),
                party.thread,
                &bad,
            )
        });
        Some(origin.steps)
    }
}

impl Diagnoser<'_> {
    /// Goes to the moment of a finding of the last check, counted from 1, or to its other side.
    pub fn open_finding(&mut self, number: usize, is_other: bool) -> Result<()> {
        let replay = self.state.reruns.borrow().findings.get(number.wrapping_sub(1)).cloned();
        let missing = format!("{number} to open; `check` lists those of this stop");
        let replay = replay.ok_or(Error::no_such("finding", missing))?;
        let side = replay.parties.get(usize::from(is_other));
        let (start, party) =
            side.ok_or(Error::no_such("other side", format!("to finding {number}")))?;
        self.controller.leave_rerun()?;
        self.controller.context().progress("rerunning the launch up to that moment");
        let context = self.controller.context();
        let in_twin = (!is_other)
            .then(|| finding_in_twin(context, (&replay.setup, start), replay.problem, party));
        let in_twin =
            in_twin.transpose().map_err(|why| context.warn(Refusal::of_twin(why).to_string()));
        let (setup, start, party, first) = match in_twin.unwrap_or_default().flatten() {
            Some((setup, start, party)) => (setup, start, party.clone(), vec![party.thread.block]),
            None => (replay.setup.clone(), start.clone(), party.clone(), replay.first.clone()),
        };
        let timeline =
            FindingReplay { first, ..replay }.run(&start, party.time, &context.interrupt);
        context.interrupt.check()?;
        self.show_timeline(&setup, timeline, party.thread)
    }
}

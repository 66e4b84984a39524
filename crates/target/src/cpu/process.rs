//! The interpreter as a [`Process`].

use super::Cpu;
use super::machine::{exception, ptx_space};
use crate::{ArrivalQuery, Binding, BreakpointId, Event, Halt, HaltReason, Interpreter};
use crate::{Lane, Location, Machine, Process, Resume, ResumeMode, Target, Wanted};
use std::time::Instant;
use warpdbg_cuda::{Pc, Register, Selection, Space, Span, ThreadId};
use warpdbg_interp::{Arrival, Breakpoint, Edit, Goal, RunRequest, Stop, ThreadIndex};
use warpdbg_report::{Error, Result, ValueError};

impl Cpu {
    pub(super) fn all_breakpoints(&self) -> Vec<Breakpoint> {
        self.breakpoints.borrow().values().flatten().cloned().collect()
    }

    pub(super) fn has_breakpoint(&self, thread: ThreadId, address: u64) -> bool {
        let is_it = |place: &Breakpoint| place.address == address && place.applies(thread.block.0);
        self.breakpoints.borrow().values().flatten().any(is_it)
    }

    pub(super) fn run(&self, goal: Goal, more: &[Pc], deadline: Option<Instant>) -> Stop {
        let mut breakpoints = self.all_breakpoints();
        breakpoints.extend(more.iter().map(|pc| Breakpoint::everywhere(pc.0)));
        let (interrupt, listener) = (&self.context.interrupt, &self.context.listener);
        let interrupted =
            || interrupt.is_raised() || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let (supply, mut patience) = (self.supply(), self.patience.borrow_mut());
        // A block that runs out of its turn has nobody to give way to.
        let patience = patience.as_mut().filter(|_| !matches!(goal, Goal::Block(_)));
        let stop = self.change(|timeline| {
            let supply = supply.as_ref().map(|reader| reader as warpdbg_interp::PageReader<'_>);
            let turn = (RunRequest { breakpoints, goal }, patience);
            timeline.run_turn(turn, &self.watchpoints.borrow(), supply, &interrupted, &mut |text| {
                // A program gets its kernels' output itself, when it next waits.
                if self.program.is_none() {
                    listener(Event::Output(text));
                }
            })
        });
        self.arrivals.borrow_mut().extend(self.shown().arrivals());
        stop
    }

    /// Begins the turn of a program's launch, unless it has begun.
    fn begin_turn(&self) {
        let Some(simulator) = self.simulator().filter(|_| self.patience.borrow().is_none()) else {
            return;
        };
        if let Some(input) = simulator.take_input(&self.shown()) {
            self.change(|timeline| timeline.take_input(input));
        }
        self.patience.replace(simulator.patience());
    }

    /// Lets the program run, if the launch's patience is spent and the user is not waiting for a
    /// stop. Returns whether it has.
    fn give_way(&self, deadline: Option<Instant>) -> bool {
        let is_cut = self.context.interrupt.is_raised()
            || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let spent = self.patience.borrow_mut().take_if(|it| it.is_spent() && !is_cut);
        let turn = self.simulator().zip(spent);
        turn.map(|(simulator, spent)| simulator.give_way(&self.shown(), &spent, None)).is_some()
    }

    fn end(&self, status: i32) -> Result<Halt> {
        self.is_running.set(false);
        if let Some(buffers) = self.lone_buffers.as_ref().filter(|_| status == 0) {
            super::lone_kernel::save(&self.shown(), buffers)?;
        }
        Ok(Halt::new(HaltReason::Exited(status), None, 0))
    }

    fn breakpoint_at(&self, arrival: &Arrival) -> Option<BreakpointId> {
        let is_here = |all: &Vec<Breakpoint>| {
            all.iter().any(|breakpoint| breakpoint.address == arrival.address)
        };
        self.breakpoints.borrow().iter().find(|(_, all)| is_here(all)).map(|(id, _)| *id)
    }

    pub(super) fn halt(&self, stop: Stop, is_launch: bool) -> Result<Halt> {
        let (state, arrivals) = (self.shown(), self.arrivals.borrow());
        let leader = |arrival: &Arrival| arrival.threads().next().map(|thread| self.id(thread));
        let selected = self.selected.get().filter(|&id| state.thread(id.into()).is_some());
        let anyone = selected.or_else(|| leader(&state.warps().next()?.next));
        let hit = arrivals.iter().find_map(|arrival| Some((self.breakpoint_at(arrival)?, arrival)));
        let (reason, thread) = match (stop, state.fault(), hit) {
            (Stop::Finished, ..) => return self.end(0),
            (Stop::Watched(hit), ..) => {
                self.watch_hit.set(Some(hit));
                (HaltReason::Stepped, Some(self.id(hit.thread)))
            }
            (_, Some(fault), _) => (
                HaltReason::Fault(exception(&fault.kind), Some(Pc(fault.at.address))),
                leader(&fault.at),
            ),
            (Stop::Interrupted, ..) if self.context.interrupt.take() => {
                (HaltReason::Interrupted, anyone)
            }
            (Stop::Interrupted, ..) => (HaltReason::TimedOut, anyone),
            _ if is_launch => (HaltReason::Breakpoint(None), arrivals.first().and_then(leader)),
            (_, _, Some((id, arrival))) => (HaltReason::Breakpoint(Some(id)), leader(arrival)),
            _ => (HaltReason::Stepped, anyone),
        };
        Ok(Halt::new(reason, thread.or(anyone), 0))
    }

    pub(super) fn edit(&self, edit: Edit) -> Result<()> {
        let is_done = self.change(|timeline| timeline.edit(edit));
        if is_done { Ok(()) } else { Err(ValueError::NoMemory.into()) }
    }

    pub(super) fn lanes_of(&self, arrival: &Arrival) -> Vec<Lane> {
        arrival.threads().filter_map(|thread| self.lane(self.id(thread)).ok()?).collect()
    }
}

impl Process for Cpu {
    fn is_running(&self) -> bool {
        self.is_running.get()
    }

    fn select(&self, thread: ThreadId, _mode: ResumeMode) -> Result<()> {
        self.selected.set(Some(thread));
        Ok(())
    }

    fn resume(&self, request: &Resume<'_>) -> Result<Halt> {
        self.arrivals.borrow_mut().clear();
        if request.mode == ResumeMode::Run {
            self.rewind(0, None);
            self.selected.set(None);
        } else if self.shown().fault().is_some() {
            // A launch that has run by itself has yet to report its fault.
            let is_news = request.mode == ResumeMode::Wait;
            return if is_news { self.halt(Stop::Faulted, false) } else { self.end(1) };
        }
        self.begin_turn();
        let goal = match (request.mode, self.selected.get().map(ThreadIndex::from)) {
            (ResumeMode::ContinueStep, Some(thread)) => {
                Goal::Reach(thread, request.temporary.iter().map(|pc| pc.0).collect())
            }
            (ResumeMode::Instruction, Some(thread)) => {
                // Otherwise it would halt where it stands.
                self.edit(Edit::Halt(thread))?;
                Goal::Instruction(thread)
            }
            _ => Goal::Free,
        };
        let is_launch = request.mode == ResumeMode::Run && self.stops_at_launch.get();
        let mut more = Vec::from_iter(is_launch.then(|| self.entry()));
        more.extend(request.temporary.iter().filter(|_| request.mode == ResumeMode::Run));
        let stop = self.run(goal, &more, request.deadline);
        if stop == Stop::Interrupted && self.give_way(request.deadline) {
            return Ok(Halt::new(HaltReason::Launch, None, 0));
        }
        // Between two blocks there is no thread to show.
        let state = self.shown();
        if let Some(block) = state.next_block().filter(|_| state.warps().next().is_none()) {
            let order = RunRequest {
                breakpoints: vec![Breakpoint::everywhere(self.entry().0)],
                goal: Goal::Block(block),
            };
            self.change(|timeline| timeline.run(order, &[], None, &|| true, &mut drop));
            self.arrivals.borrow_mut().extend(self.shown().arrivals());
        }
        self.halt(if self.shown().is_finished() { Stop::Finished } else { stop }, is_launch)
    }

    fn release(&self, kill: bool) -> Result<()> {
        if !kill && self.shown().fault().is_none() {
            let kept = self.breakpoints.take();
            let stop = self.run(Goal::Free, &[], self.context.options.deadline);
            self.breakpoints.replace(kept);
            self.halt(stop, false)?;
        }
        self.is_running.set(false);
        Ok(())
    }

    fn insert_breakpoint(
        &self,
        location: &Location,
        selection: &Selection,
    ) -> Result<Option<BreakpointId>> {
        if *location == Location::Launch {
            return Ok(None);
        }
        // The whole block halts, so that its other threads are there to be looked at.
        let breakpoint = |pc: Pc| match selection.blocks.as_ref().map(Span::axes) {
            Some(blocks) => Breakpoint { blocks, ..Breakpoint::everywhere(pc.0) },
            None => Breakpoint::everywhere(pc.0),
        };
        self.last_breakpoint.update(|last| last + 1);
        let id = BreakpointId(self.last_breakpoint.get());
        self.breakpoints
            .borrow_mut()
            .insert(id, self.addresses(location).into_iter().map(breakpoint).collect());
        Ok(Some(id))
    }

    fn delete_breakpoints(&self, breakpoints: &[BreakpointId]) -> Result<()> {
        self.breakpoints.borrow_mut().retain(|id, _| !breakpoints.contains(id));
        Ok(())
    }

    fn binding(&self, breakpoint: BreakpointId) -> Binding {
        let all = self.breakpoints.borrow();
        let addresses: Vec<_> = all
            .get(&breakpoint)
            .into_iter()
            .flatten()
            .map(|breakpoint| Pc(breakpoint.address))
            .collect();
        let line = addresses.first().and_then(|&pc| self.code().line_at(pc)).map(|at| at.line);
        Binding { line, addresses, path: None }
    }

    fn stop_at_launches(&self, on: bool) -> Result<()> {
        self.stops_at_launch.set(on);
        Ok(())
    }

    fn arrivals(&self, query: &ArrivalQuery<'_>) -> Result<Vec<Lane>> {
        let is_launch = query.is_reported && query.halt.reason == HaltReason::Breakpoint(None);
        let is_here =
            |arrival: &&Arrival| is_launch || query.addresses.contains(&Pc(arrival.address));
        let all = self.arrivals.borrow();
        // All lanes are of one launch, so one stands for all.
        if !all
            .first()
            .is_some_and(|first| self.lanes_of(first).first().is_none_or(query.is_in_launch))
        {
            return Ok(Vec::new());
        }
        let arrived = all.iter().filter(is_here).flat_map(|arrival| arrival.threads());
        let mut threads: Vec<_> = arrived.map(|thread| self.id(thread)).collect();
        threads.retain(|&id| query.selection.contains(id));
        threads.sort_by_key(|id| id.order());
        match query.wanted {
            Wanted::All => {}
            Wanted::Stepped(stepped) => threads.retain(|&id| id == stepped),
            Wanted::One { preferred } => {
                threads = Vec::from_iter(
                    preferred.filter(|id| threads.contains(id)).or(threads.first().copied()),
                )
            }
        }
        threads.into_iter().filter_map(|id| self.lane(id).transpose()).collect()
    }

    fn write_memory(
        &self,
        thread: ThreadId,
        space: Space,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        self.fetch(address, bytes.len());
        let (space, bytes) = (ptx_space(space), bytes.to_vec());
        self.edit(Edit::Memory { thread: thread.into(), space, address, bytes })
    }

    fn write_register(&self, _thread: ThreadId, register: Register, _value: u32) -> Result<()> {
        Err(Error::no_such("register", format!("{register} on the CPU")))
    }
}

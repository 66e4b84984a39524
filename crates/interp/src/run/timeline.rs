//! A run with its past. It keeps the requests and edits so far, and states to repeat them from.

use super::lookahead::Lookahead;
use super::state::{Limits, Pause};
use super::watchpoints::WatchObserver;
use super::{
    Arrival, Edit, Goal, RunRequest, State, StatementFilter, Stop, Time, WatchHit, Watchpoint,
};
use crate::{Input, Interrupted, PageReader, Patience};
use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The time between checkpoints, and between looks for an interrupt.
const STRIDE: Time = 1 << 15;
/// The least time between the checkpoints that are made on the way back to a moment.
const FINE_STRIDE: Time = 1 << 7;
const MAX_CHECKPOINTS: usize = 64;

type Look<'a> = &'a mut dyn FnMut(&mut State, Option<Arrival>);
type Print<'a> = &'a mut dyn FnMut(Vec<u8>);

enum Event {
    Run(Arc<RunRequest>),
    Edit(Edit),
    Input(Input),
}

/// A run that can go back: it reaches any earlier time by running again from a checkpoint.
pub struct Timeline {
    state: State,
    /// The requests and edits, each with its start time. Each ends where the next begins.
    events: Vec<(Time, Event)>,
    /// Earlier states, in order. The first is the launch's start, and recent ones lie closest.
    checkpoints: Vec<State>,
    /// What the kernel has printed up to the present.
    output: Vec<u8>,
    /// The inputs that the run has gone back past, the latest first. The host has acted on the
    /// launch's first run and cannot go back, so each comes again at its time.
    future_inputs: Vec<Input>,
}

/// Runs a request until it stops, or until the time is up. `look` is shown the state at each
/// statement that the filter selects, and at each checkpoint interval.
fn advance(
    state: &mut State,
    request: &RunRequest,
    mut limits: Limits<'_>,
    look: Look<'_>,
) -> Stop {
    let (mut lookahead, mut pause) = (Lookahead::default(), state.clock + STRIDE);
    loop {
        match state.run(request, &Limits { until: limits.until.min(pause), ..limits }) {
            Pause::Stop(stop) => return stop,
            Pause::Watched(arrival) => {
                limits.seen = Some(state.clock);
                look(state, Some(arrival));
            }
            Pause::BetweenBlocks => lookahead.advance(state, request, &limits),
            Pause::Crowded => {}
            Pause::Time
                if state.clock >= limits.until || limits.must_pause() || (limits.interrupted)() =>
            {
                return Stop::Interrupted;
            }
            Pause::Time => {
                pause = state.clock + STRIDE;
                look(state, None);
                // A launch whose patience that look has found spent gives way at once.
                if (limits.interrupted)() {
                    return Stop::Interrupted;
                }
            }
        }
    }
}

/// Adds a checkpoint. If there are too many, drops the one that leaves the smallest gap for its
/// age.
fn keep(checkpoints: &mut Vec<State>, state: &State) {
    checkpoints.retain(|old| old.clock < state.clock);
    checkpoints.push(state.clone());
    if checkpoints.len() > MAX_CHECKPOINTS {
        let loss = |index: &usize| {
            let (before, after) = (checkpoints[index - 1].clock, checkpoints[index + 1].clock);
            (u128::from(after - before) << 32) / u128::from(state.clock - after + FINE_STRIDE)
        };
        checkpoints.remove((1..checkpoints.len() - 1).min_by_key(loss).unwrap_or(1));
    }
}

impl Timeline {
    pub fn new(state: State) -> Self {
        let (events, output, future_inputs) = Default::default();
        Self { checkpoints: vec![state.clone()], state, events, output, future_inputs }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Returns what the kernel has printed up to the present.
    pub fn output(&self) -> &[u8] {
        &self.output
    }

    /// Gives up the past, and returns the present with all that the kernel has printed.
    pub fn into_result(self) -> (State, Vec<u8>) {
        (self.state, self.output)
    }

    /// Runs a request until it stops, or until just after an access to a watched place. A rerun
    /// fetches the GPU's memory through `page_reader`. `print` receives what the kernel prints.
    pub fn run(
        &mut self,
        request: RunRequest,
        watchpoints: &[Watchpoint],
        page_reader: Option<PageReader<'_>>,
        interrupted: Interrupted<'_>,
        print: Print<'_>,
    ) -> Stop {
        self.run_turn((request, None), watchpoints, page_reader, interrupted, print)
    }

    /// Runs a request as [`Self::run`] does, but also ends as if interrupted once the patience is
    /// spent. The launch then goes on after [`Self::take_input`].
    pub fn run_turn(
        &mut self,
        (request, patience): (RunRequest, Option<&mut Patience>),
        watchpoints: &[Watchpoint],
        page_reader: Option<PageReader<'_>>,
        interrupted: Interrupted<'_>,
        print: Print<'_>,
    ) -> Stop {
        let watcher = RefCell::new(WatchObserver::new(&self.state, watchpoints, false));
        let observer = Some(&watcher as _).filter(|_| !watchpoints.is_empty());
        let limits = Limits { page_reader, observer, interrupted, ..Limits::until(Time::MAX) };
        let stop = self.run_within((request, patience), limits, print);
        let Some(hit) = watcher.into_inner().finish(&self.state) else { return stop };
        if self.state.clock > hit.time + 1 {
            self.rewind(hit.time + 1);
        }
        Stop::Watched(hit)
    }

    /// Returns the last access to a watched place, or `None` if there is none or on an interrupt.
    pub fn last_hit(
        &self,
        watchpoints: &[Watchpoint],
        interrupted: Interrupted<'_>,
    ) -> Option<WatchHit> {
        let mut end = self.state.clock;
        self.checkpoints.iter().rev().take_while(|_| !interrupted()).find_map(|start| {
            let (watcher, mut state) =
                (RefCell::new(WatchObserver::new(start, watchpoints, true)), start.clone());
            let limits = Limits::until(std::mem::replace(&mut end, start.clock));
            let limits = Limits { observer: Some(&watcher), interrupted, ..limits };
            let is_whole = self.repeat(&mut state, limits, &mut |_, _| {});
            watcher.into_inner().finish(&state).filter(|_| is_whole)
        })
    }

    /// Repeats a check's run, with the inputs that it took, up to time `until`. `first` has the blocks
    /// that ran out of their turn.
    pub fn replay_check(
        (mut start, inputs): (State, &[Input]),
        (first, until): (&[u64], Time),
        page_reader: Option<PageReader<'_>>,
        interrupted: Interrupted<'_>,
    ) -> Self {
        start.skip_faults_until = until;
        let mut timeline = Self::new(start);
        timeline.future_inputs.extend(inputs.iter().rev().cloned());
        for goal in first.iter().copied().map(Goal::Block).chain([Goal::Free]) {
            if timeline.state.clock < until {
                let (request, limits) =
                    (RunRequest { goal, ..RunRequest::default() }, Limits::until(until));
                timeline.run_within(
                    (request, None),
                    Limits { page_reader, interrupted, ..limits },
                    &mut drop,
                );
            }
        }
        timeline
    }

    /// Returns the state before any thread had run.
    pub fn initial_state(&self) -> State {
        State { skip_faults_until: 0, ..self.checkpoints[0].clone() }
    }

    /// Applies and records what has happened outside the launch since it gave way.
    pub fn take_input(&mut self, input: Input) {
        let time = self.state.clock;
        self.state.take_input(&input);
        self.events.push((time, Event::Input(input)));
    }

    /// Runs a request, and applies each input that it has had before when its time comes.
    fn run_within(
        &mut self,
        (request, patience): (RunRequest, Option<&mut Patience>),
        limits: Limits<'_>,
        print: Print<'_>,
    ) -> Stop {
        while let Some(due) = self.future_inputs.last().map(|input| input.time) {
            if self.state.clock < due {
                let limits = Limits { until: limits.until.min(due), ..limits };
                let stop = self.run_stretch((&request, None), limits, print);
                if matches!(stop, Stop::Finished | Stop::Faulted) {
                    // The program takes this memory, so it must have all that the others wrote.
                    while let Some(input) = self.future_inputs.pop() {
                        self.take_input(input);
                    }
                }
                if stop != Stop::Interrupted || self.state.clock < due {
                    return stop;
                }
            }
            if self.state.clock >= limits.until || limits.must_pause() {
                return Stop::Interrupted;
            }
            self.future_inputs.pop().into_iter().for_each(|input| self.take_input(input));
        }
        self.run_stretch((&request, patience), limits, print)
    }

    fn run_stretch(
        &mut self,
        (request, mut patience): (&RunRequest, Option<&mut Patience>),
        limits: Limits<'_>,
        print: Print<'_>,
    ) -> Stop {
        if patience.as_mut().is_some_and(|it| it.is_spent() || it.observe(&self.state)) {
            return Stop::Interrupted;
        }
        let last = self.events.iter().rev().find_map(|(_, event)| match event {
            Event::Run(last) => Some(last),
            _ => None,
        });
        let known = last.filter(|last| ***last == *request).cloned();
        // After an input the old request goes on, so another must be taken a second time.
        let takes = 1 + usize::from(self.state.is_resuming() && known.is_none());
        let request = known.unwrap_or_else(|| Arc::new(request.clone()));
        for _ in 0..takes {
            self.events.push((self.state.clock, Event::Run(request.clone())));
            self.state.take_request(&request);
        }
        let gives_way = AtomicBool::new(false);
        let interrupted = || gives_way.load(Ordering::Relaxed) || (limits.interrupted)();
        let limits = Limits { interrupted: &interrupted, ..limits };
        let mut drain = |state: &mut State| {
            let text = state.take_output();
            self.output.extend(&text);
            Some(text).filter(|text| !text.is_empty()).map(&mut *print)
        };
        let stop = advance(&mut self.state, &request, limits, &mut |state, _| {
            drain(state);
            keep(&mut self.checkpoints, state);
            // Lanes that have halted must be reported first.
            let is_spent = patience.as_mut().is_some_and(|patience| patience.observe(state));
            gives_way.store(is_spent && state.arrivals().is_empty(), Ordering::Relaxed);
        });
        patience.into_iter().for_each(|patience| patience.observe_stop(&self.state));
        drain(&mut self.state);
        keep(&mut self.checkpoints, &self.state);
        stop
    }

    /// Applies and records an edit. Returns false if there is no such place.
    pub fn edit(&mut self, edit: Edit) -> bool {
        let time = self.state.clock;
        self.state.edit(&edit).map(|()| self.events.push((time, Event::Edit(edit)))).is_some()
    }

    /// Moves an earlier state forwards through the recorded events. Returns false on an interrupt.
    fn repeat(&self, state: &mut State, limits: Limits<'_>, look: Look<'_>) -> bool {
        let until = limits.until;
        let first =
            self.events.partition_point(|(start, _)| *start <= state.clock).saturating_sub(1);
        for (index, (start, event)) in
            self.events.iter().enumerate().skip(first).take_while(|(_, (start, _))| *start < until)
        {
            let end = self.events.get(index + 1).map_or(until, |(next, _)| until.min(*next));
            match event {
                Event::Edit(edit) if state.clock == *start => drop(state.edit(edit)),
                Event::Input(input) if state.clock == *start => state.take_input(input),
                Event::Run(request) if state.clock < end => {
                    if state.clock == *start {
                        state.take_request(request);
                    }
                    let limits = Limits { until: end, ..limits };
                    advance(state, request, limits, &mut |state, arrival| {
                        state.take_output();
                        look(state, arrival);
                    });
                }
                _ => {}
            }
            if state.clock < end {
                return false;
            }
        }
        state.take_output();
        true
    }

    /// Moves an earlier state forwards as [`Self::repeat`] does, and adds checkpoints that lie ever
    /// closer towards the end, from where the next move backwards is likely to start.
    fn approach(
        &self,
        state: &mut State,
        limits: Limits<'_>,
        checkpoints: &mut Vec<State>,
    ) -> bool {
        loop {
            let left = limits.until.saturating_sub(state.clock);
            let until = limits.until - if left > FINE_STRIDE { (left / 4).min(STRIDE) } else { 0 };
            let is_whole = self.repeat(state, Limits { until, ..limits }, &mut |state, _| {
                keep(checkpoints, state)
            });
            keep(checkpoints, state);
            if !is_whole || until == limits.until {
                return is_whole;
            }
        }
    }

    fn checkpoint(&self, time: Time) -> &State {
        &self.checkpoints
            [self.checkpoints.partition_point(|state| state.clock <= time).saturating_sub(1)]
    }

    /// Shows `look` the state at each of these earlier times, which must be in order.
    pub fn visit(&self, times: impl IntoIterator<Item = Time>, mut look: impl FnMut(&State)) {
        let mut state = self.checkpoints[0].clone();
        for time in times {
            if self.checkpoint(time).clock > state.clock {
                state = self.checkpoint(time).clone();
            }
            let limits = Limits::until(time.min(self.state.clock));
            self.repeat(&mut state, limits, &mut |_, _| {});
            look(&state);
        }
    }

    /// Makes an earlier time the present, and forgets what came after it.
    pub fn rewind(&mut self, time: Time) {
        let time = time.min(self.state.clock);
        let mut state = self.checkpoint(time).clone();
        let mut checkpoints = std::mem::take(&mut self.checkpoints);
        self.approach(&mut state, Limits::until(time), &mut checkpoints);
        let kept = self.events.partition_point(|(start, _)| *start < time);
        for (_, event) in self.events.drain(kept..).rev() {
            if let Event::Input(input) = event {
                self.future_inputs.push(input);
            }
        }
        self.output.truncate(state.printed_bytes());
        (self.state, self.checkpoints) = (state, checkpoints);
        // From here on the run is not a check's, so bad accesses stop it again.
        for state in self.checkpoints.iter_mut().chain([&mut self.state]) {
            state.skip_faults_until = state.skip_faults_until.min(time);
        }
    }

    /// Returns what `look` makes of the selected statements that ran before a time, the latest
    /// first. `look` sees them forwards, one stretch between checkpoints at a time. An interrupt
    /// ends the list.
    pub fn search_back<'a, T: 'a>(
        &'a self,
        (filter, before): (&'a StatementFilter, Time),
        interrupted: Interrupted<'a>,
        mut look: impl FnMut(&State, Arrival) -> Option<T> + 'a,
    ) -> impl Iterator<Item = T> + 'a {
        let ends = self.checkpoints.iter().skip(1).chain([&self.state]);
        let mut stretches =
            Vec::from_iter(self.checkpoints.iter().map(Cow::Borrowed).zip(ends.map(Cow::Borrowed)));
        // A search of a thread's statements pauses at each, and mostly ends after a few.
        let (least, most) = match filter {
            StatementFilter::Thread(_) => (2 * FINE_STRIDE, 4 * STRIDE),
            StatementFilter::Breakpoints(_) => (4 * STRIDE, Time::MAX),
        };
        let before = before.min(self.state.clock);
        let found = std::iter::from_fn(move || {
            let (state, end) = stretches.pop()?;
            let mut found = Vec::new();
            if state.clock >= before
                || matches!(filter, StatementFilter::Thread(thread) if state.progress(*thread) == end.progress(*thread))
            {
                return Some(found);
            }
            let (mut state, until) = (state.into_owned(), end.clock.min(before));
            let limits = Limits { interrupted, ..Limits::until(until) };
            // A stretch is cut up first, unless it is no longer than what has been searched already.
            if until - state.clock > (2 * (before - until)).clamp(least, most) {
                let mut cuts = vec![state.clone()];
                let is_whole = self.approach(&mut state, limits, &mut cuts);
                cuts.retain(|cut| cut.clock < until);
                if cuts.len() > 1 {
                    let ends =
                        Vec::from_iter(cuts[1..].iter().cloned().map(Cow::Owned).chain([end]));
                    stretches.extend(cuts.into_iter().map(Cow::Owned).zip(ends));
                    return is_whole.then_some(found);
                }
                state = cuts.swap_remove(0);
            }
            let mut collect = |state: &mut State, at: Option<Arrival>| {
                found.extend(at.filter(|_| state.clock < before).and_then(|at| look(state, at)))
            };
            let limits = Limits { filter: Some(filter), ..limits };
            let is_whole = self.repeat(&mut state, limits, &mut collect);
            (is_whole && !interrupted()).then_some(found)
        });
        found.flat_map(|found| found.into_iter().rev())
    }
}

//! A run with its past. It keeps the orders and edits so far, and states to repeat them from.

use super::ahead::Lookahead;
use super::state::{Limits, Pause};
use super::watchpoints::Spy;
use super::{Arrival, Edit, Goal, Order, State, Stop, Time, Watch, WatchHit, Watchpoint};
use crate::Supply;
use std::cell::RefCell;
use std::sync::Arc;

/// A checkpoint is made so often, and as often the run looks for an interrupt.
const STRIDE: Time = 1 << 15;
const MAX_CHECKPOINTS: usize = 48;

type Interrupted<'a> = &'a (dyn Fn() -> bool + Sync);

enum Event {
    Run(Arc<Order>),
    Edit(Edit),
}

pub struct Timeline {
    state: State,
    /// Each with the time at which it began. It ends where the next begins.
    events: Vec<(Time, Event)>,
    /// In order. The first is the launch's beginning, and they lie closer together towards now.
    checkpoints: Vec<State>,
}

/// Runs an order until it stops, or until the time is up. `look` is shown the state whenever the
/// watch or the stride calls for it.
fn advance(
    state: &mut State,
    order: &Order,
    mut limits: Limits<'_>,
    interrupted: Interrupted<'_>,
    look: &mut dyn FnMut(&mut State, Option<Arrival>),
) -> Stop {
    let (mut lookahead, mut pause) = (Lookahead::default(), state.clock + STRIDE);
    loop {
        match state.run(order, &Limits { until: limits.until.min(pause), ..limits }) {
            Pause::Stop(stop) => return stop,
            Pause::Watched(arrival) => {
                limits.seen = Some(state.clock);
                look(state, Some(arrival));
            }
            Pause::BetweenBlocks => lookahead.advance(state, order, &limits, interrupted),
            Pause::Crowded => {}
            Pause::Time if state.clock >= limits.until || limits.has_enough() || interrupted() => {
                return Stop::Interrupted;
            }
            Pause::Time => {
                pause = state.clock + STRIDE;
                look(state, None);
            }
        }
    }
}

/// Drops the checkpoint that leaves the smallest gap for its age.
fn keep(checkpoints: &mut Vec<State>, state: &State) {
    checkpoints.retain(|old| old.clock < state.clock);
    checkpoints.push(state.clone());
    if checkpoints.len() > MAX_CHECKPOINTS {
        let loss = |index: &usize| {
            let (before, after) = (checkpoints[index - 1].clock, checkpoints[index + 1].clock);
            (u128::from(after - before) << 32) / u128::from(state.clock - after + STRIDE)
        };
        checkpoints.remove((1..checkpoints.len() - 1).min_by_key(loss).unwrap_or(1));
    }
}

impl Timeline {
    pub fn new(state: State) -> Self {
        Self { checkpoints: vec![state.clone()], state, events: Vec::new() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// `print` gets what the kernel prints.
    pub fn run(
        &mut self,
        order: Order,
        interrupted: Interrupted<'_>,
        print: &mut dyn FnMut(Vec<u8>),
    ) -> Stop {
        self.run_supplied(order, None, interrupted, print)
    }

    /// The same for a rerun, which may need more of the GPU's memory.
    pub fn run_supplied(
        &mut self,
        order: Order,
        supply: Option<Supply<'_>>,
        interrupted: Interrupted<'_>,
        print: &mut dyn FnMut(Vec<u8>),
    ) -> Stop {
        self.run_within(order, Limits { supply, ..Limits::until(Time::MAX) }, interrupted, print)
    }

    /// The same, but it stops just after an access to a watched place.
    pub fn run_watched(
        &mut self,
        (order, watchpoints): (Order, &[Watchpoint]),
        supply: Option<Supply<'_>>,
        interrupted: Interrupted<'_>,
        print: &mut dyn FnMut(Vec<u8>),
    ) -> Stop {
        let spy = RefCell::new(Spy::new(&self.state, watchpoints, false));
        let observer = Some(&spy as _).filter(|_| !watchpoints.is_empty());
        let limits = Limits { supply, observer, ..Limits::until(Time::MAX) };
        let stop = self.run_within(order, limits, interrupted, print);
        let Some(hit) = spy.into_inner().finish(&self.state) else { return stop };
        if self.state.clock > hit.time + 1 {
            self.rewind(hit.time + 1);
        }
        Stop::Watched(hit)
    }

    /// The last access to a watched place.
    pub fn last_hit(
        &self,
        watchpoints: &[Watchpoint],
        interrupted: Interrupted<'_>,
    ) -> Option<WatchHit> {
        let mut end = self.state.clock;
        self.checkpoints.iter().rev().take_while(|_| !interrupted()).find_map(|start| {
            let (spy, mut state) =
                (RefCell::new(Spy::new(start, watchpoints, true)), start.clone());
            let limits = Limits::until(std::mem::replace(&mut end, start.clock));
            let limits = Limits { observer: Some(&spy), ..limits };
            let is_whole = self.repeat(&mut state, limits, interrupted, &mut |_, _| {});
            spy.into_inner().finish(&state).filter(|_| is_whole)
        })
    }

    /// A run as a check made it, up to a time. `first` is the block that went out of its turn.
    pub fn of_check(
        mut start: State,
        (first, until): (Option<u64>, Time),
        supply: Option<Supply<'_>>,
        interrupted: Interrupted<'_>,
    ) -> Self {
        start.lenient_until = until;
        let mut timeline = Self::new(start);
        for goal in first.map(Goal::Block).into_iter().chain([Goal::Free]) {
            if timeline.state.clock < until {
                let (order, limits) = (Order { goal, ..Order::default() }, Limits::until(until));
                timeline.run_within(order, Limits { supply, ..limits }, interrupted, &mut drop);
            }
        }
        timeline
    }

    /// Before any thread had run.
    pub fn beginning(&self) -> State {
        State { lenient_until: 0, ..self.checkpoints[0].clone() }
    }

    fn run_within(
        &mut self,
        order: Order,
        limits: Limits<'_>,
        interrupted: Interrupted<'_>,
        print: &mut dyn FnMut(Vec<u8>),
    ) -> Stop {
        let known = self.events.last().and_then(|(_, last)| match last {
            Event::Run(last) if **last == order => Some(last.clone()),
            _ => None,
        });
        let order = known.unwrap_or_else(|| Arc::new(order));
        self.events.push((self.state.clock, Event::Run(order.clone())));
        self.state.take_order(&order);
        let mut drain = |state: &mut State| {
            Some(std::mem::take(&mut state.output)).filter(|text| !text.is_empty()).map(&mut *print)
        };
        let stop = advance(&mut self.state, &order, limits, interrupted, &mut |state, _| {
            drain(state);
            keep(&mut self.checkpoints, state);
        });
        drain(&mut self.state);
        keep(&mut self.checkpoints, &self.state);
        stop
    }

    /// False if there is no such place.
    pub fn edit(&mut self, edit: Edit) -> bool {
        let time = self.state.clock;
        self.state.edit(&edit).map(|()| self.events.push((time, Event::Edit(edit)))).is_some()
    }

    /// Repeats the past. False if it was interrupted.
    fn repeat(
        &self,
        state: &mut State,
        limits: Limits<'_>,
        interrupted: Interrupted<'_>,
        look: &mut dyn FnMut(&mut State, Option<Arrival>),
    ) -> bool {
        let until = limits.until;
        let first =
            self.events.partition_point(|(start, _)| *start <= state.clock).saturating_sub(1);
        for (index, (start, event)) in
            self.events.iter().enumerate().skip(first).take_while(|(_, (start, _))| *start < until)
        {
            let end = self.events.get(index + 1).map_or(until, |(next, _)| until.min(*next));
            match event {
                Event::Edit(edit) if state.clock == *start => drop(state.edit(edit)),
                Event::Run(order) if state.clock < end => {
                    if state.clock == *start {
                        state.take_order(order);
                    }
                    advance(
                        state,
                        order,
                        Limits { until: end, ..limits },
                        interrupted,
                        &mut |state, arrival| {
                            state.output.clear();
                            look(state, arrival);
                        },
                    );
                }
                _ => {}
            }
            if state.clock < end {
                return false;
            }
        }
        state.output.clear();
        true
    }

    fn checkpoint(&self, time: Time) -> &State {
        &self.checkpoints
            [self.checkpoints.partition_point(|state| state.clock <= time).saturating_sub(1)]
    }

    /// Shows the state at each of these earlier times, which are in order.
    pub fn visit(&self, times: impl IntoIterator<Item = Time>, mut look: impl FnMut(&State)) {
        let mut state = self.checkpoints[0].clone();
        for time in times {
            if self.checkpoint(time).clock > state.clock {
                state = self.checkpoint(time).clone();
            }
            self.repeat(
                &mut state,
                Limits::until(time.min(self.state.clock)),
                &|| false,
                &mut |_, _| {},
            );
            look(&state);
        }
    }

    /// Makes an earlier time the present, and forgets what came after it.
    pub fn rewind(&mut self, time: Time) {
        let time = time.min(self.state.clock);
        let mut state = self.checkpoint(time).clone();
        let mut checkpoints = std::mem::take(&mut self.checkpoints);
        self.repeat(&mut state, Limits::until(time), &|| false, &mut |state, _| {
            keep(&mut checkpoints, state)
        });
        keep(&mut checkpoints, &state);
        self.events.retain(|(start, _)| *start < time);
        (self.state, self.checkpoints) = (state, checkpoints);
        // What happens from here on is no check's any more.
        for state in self.checkpoints.iter_mut().chain([&mut self.state]) {
            state.lenient_until = state.lenient_until.min(time);
        }
    }

    /// What `look` makes of the watched statements that were run before a time, the latest first.
    /// It is shown them forwards, a stretch at a time. An interrupt ends the list early.
    pub fn search_back<'a, T: 'a>(
        &'a self,
        (watch, before): (&'a Watch, Time),
        interrupted: Interrupted<'a>,
        mut look: impl FnMut(&State, Arrival) -> Option<T> + 'a,
    ) -> impl Iterator<Item = T> + 'a {
        let ends = self.checkpoints.iter().skip(1).chain([&self.state]);
        let mut stretches: Vec<_> =
            self.checkpoints.iter().zip(ends).map(|(a, b)| (a.clone(), b.clone())).collect();
        let found = std::iter::from_fn(move || {
            let (mut state, end) = stretches.pop()?;
            let mut found = Vec::new();
            if state.clock >= before
                || matches!(watch, Watch::Thread(thread) if state.progress(*thread) == end.progress(*thread))
            {
                return Some(found);
            }
            // A long stretch is cut up first, so that little is watched and little is kept.
            if end.clock - state.clock > 4 * STRIDE {
                let mut cuts = vec![state.clone()];
                let is_whole = self.repeat(
                    &mut state,
                    Limits::until(end.clock),
                    interrupted,
                    &mut |state, _| keep(&mut cuts, state),
                );
                cuts.retain(|cut| cut.clock < end.clock);
                if cuts.len() > 1 {
                    let ends = cuts.iter().skip(1).chain([&end]);
                    stretches.extend(cuts.iter().zip(ends).map(|(a, b)| (a.clone(), b.clone())));
                    return is_whole.then_some(found);
                }
                state = cuts.swap_remove(0);
            }
            let mut collect = |state: &mut State, arrival: Option<Arrival>| {
                found
                    .extend(arrival.filter(|_| state.clock < before).and_then(|at| look(state, at)))
            };
            let is_whole = self.repeat(
                &mut state,
                Limits { watch: Some(watch), ..Limits::until(end.clock) },
                interrupted,
                &mut collect,
            );
            (is_whole && !interrupted()).then_some(found)
        });
        found.flat_map(|found| found.into_iter().rev())
    }
}

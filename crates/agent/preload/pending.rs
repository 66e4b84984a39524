//! The work that the GPU has not finished, and a bounded wait for it.
//!
//! The driver's own waits will not do. They never return if a kernel waits for a later launch, and
//! they spoil an open capture. So each submission is followed by an event in its stream, and a wait
//! polls those. It goes on for as long as work keeps finishing, and gives up on a stream once its
//! oldest work has had its time.

use crate::driver::{self, LEGACY_STREAM, PER_THREAD_STREAM, address_of, ask};
use crate::hash::Map;
use crate::log::{Completion, Record};
use crate::{captures, fork, recorder, system};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long one launch is waited for. A kernel that outlasts this gets less the next time, so that
/// one which always waits for a later launch costs little.
const TIMEOUT: Duration = Duration::from_secs(2);
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// How long a launch is waited for when a breakpoint could mistake it for another.
const LONG_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// Finished work is cleared away after so many submissions, even if nothing waits.
const SUBMISSIONS_BETWEEN_POLLS: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StreamId {
    context: u64,
    handle: usize,
    /// The thread that owns a per-thread stream, and otherwise 0.
    thread: u32,
}

struct Work {
    clock: u64,
    kernels: Vec<u64>,
    /// The event after this work. Without one, only later work or the program's wait shows its end.
    event: Option<usize>,
    timeout: Duration,
    /// The time spent waiting for this work. A clock would also count the debugger's stops.
    waited: Duration,
}

#[derive(Default)]
struct Pending {
    /// Each stream's work, oldest first.
    streams: Map<StreamId, VecDeque<Work>>,
    /// By context, the events that can be used again.
    spare_events: Map<u64, Vec<usize>>,
    /// Each timeout that is not [`TIMEOUT`], by a submission's first kernel.
    timeout: Map<Option<u64>, Duration>,
    submissions: u64,
}

static HAS_TRACKED_WORK: AtomicBool = AtomicBool::new(false);

/// Returns whether any work has ever been followed. It takes no lock.
pub fn has_tracked_work() -> bool {
    HAS_TRACKED_WORK.load(Ordering::Relaxed)
}

fn pending() -> MutexGuard<'static, Pending> {
    static PENDING: LazyLock<Mutex<Pending>> = LazyLock::new(Mutex::default);
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StreamId {
    fn new(context: u64, handle: usize) -> Self {
        let thread = if handle == PER_THREAD_STREAM { system::thread_id() } else { 0 };
        Self { context, handle, thread }
    }
}

/// Returns an event that follows all the work in a stream of the current context.
fn record_event(stream: StreamId) -> Option<usize> {
    const DISABLE_TIMING: u32 = 2;
    let mut owner = stream.context;
    if ![LEGACY_STREAM, PER_THREAD_STREAM].contains(&stream.handle) {
        ask!(c"cuStreamGetCtx", stream.handle, &raw mut owner);
    }
    (owner == stream.context).then_some(())?;
    let spare = pending().spare_events.get_mut(&stream.context).and_then(Vec::pop);
    let event = spare.or_else(|| {
        let mut event = 0_usize;
        ask!(c"cuEventCreate", &raw mut event, DISABLE_TIMING).map(|()| event)
    })?;
    if ask!(c"cuEventRecord", event, stream.handle).is_none() {
        pending().spare_events.entry(stream.context).or_default().push(event);
        return None;
    }
    Some(event)
}

/// Follows work that has just been submitted to a stream. `clock` is that of its last launch.
pub fn track(stream: usize, clock: u64, kernels: Vec<u64>) {
    let stream = StreamId::new(driver::context(), stream);
    let event = record_event(stream);
    HAS_TRACKED_WORK.store(true, Ordering::Relaxed);
    let submissions = {
        let mut pending = pending();
        let timeout = pending.timeout.get(&kernels.first().copied()).copied().unwrap_or(TIMEOUT);
        let queue = pending.streams.entry(stream).or_default();
        // Later work stands for earlier work that has no event.
        queue.pop_back_if(|last| last.event.is_none());
        queue.push_back(Work { clock, kernels, event, timeout, waited: Duration::ZERO });
        pending.submissions += 1;
        pending.submissions
    };
    if submissions.is_multiple_of(SUBMISSIONS_BETWEEN_POLLS) {
        poll();
    }
}

/// Clears away the work that has finished, and logs that. Returns `None` after a kernel's fault.
fn poll() -> Option<()> {
    const NOT_READY: u32 = 600;
    // It is looked up outside our lock, since that takes the loader's.
    let query = address_of!(c"cuEventQuery")?;
    let (mut finished, mut is_sound) = (Vec::new(), true);
    captures::relaxed(|| {
        let mut pending = pending();
        for (stream, queue) in &pending.streams {
            // SAFETY: an event is dropped from the queue before its context is destroyed.
            let codes = queue.iter().filter_map(|work| {
                Some((work.clock, unsafe { driver::invoke(query, &[work.event?]) }))
            });
            let done = codes.take_while(|&(_, code)| {
                is_sound &= code == 0 || code == NOT_READY;
                code == 0
            });
            finished.extend(done.last().map(|(clock, _)| (*stream, clock)));
        }
        for &(stream, clock) in &finished {
            pending.retire(|other| other == stream, clock);
        }
        for (stream, clock) in &mut finished {
            *clock = pending.finished_clock(*stream, *clock);
        }
    });
    for (stream, clock) in finished {
        let completion =
            Completion { clock, context: stream.context, stream: Some(stream.handle as u64) };
        recorder::with(|recorder| recorder.append_alone(&Record::Completion(completion)));
    }
    is_sound.then_some(())
}

impl Pending {
    /// Drops the work up to a clock in the chosen streams.
    fn retire(&mut self, is_chosen: impl Fn(StreamId) -> bool, clock: u64) {
        for (stream, queue) in self.streams.iter_mut().filter(|(stream, _)| is_chosen(**stream)) {
            while let Some(work) = queue.pop_front_if(|work| work.clock <= clock) {
                self.spare_events.entry(stream.context).or_default().extend(work.event);
                if !work.waited.is_zero() && work.waited < work.timeout {
                    let timeout = (work.timeout * 2).min(TIMEOUT);
                    self.timeout.insert(work.kernels.first().copied(), timeout);
                }
            }
        }
        self.streams.retain(|_, queue| !queue.is_empty());
    }

    /// Lowers a finished clock to what holds for all per-thread streams, which the log merges.
    fn finished_clock(&self, stream: StreamId, clock: u64) -> u64 {
        let namesakes = self
            .streams
            .iter()
            .filter(|(other, _)| (other.context, other.handle) == (stream.context, stream.handle));
        let unfinished =
            namesakes.filter_map(|(_, queue)| Some(queue.front()?.clock.saturating_sub(1)));
        unfinished.fold(clock, u64::min)
    }

    /// Charges a pause to the oldest work of each stream that is still worth waiting for. Returns
    /// whether there is any.
    fn charge(&mut self, pause: Duration, last_clock: u64, key_kernels: &[u64]) -> bool {
        let mut is_worth_waiting = false;
        for queue in self.streams.values_mut() {
            let is_key = queue
                .iter()
                .flat_map(|work| &work.kernels)
                .any(|kernel| key_kernels.contains(kernel));
            let Some(work) = queue.iter_mut().find(|work| work.event.is_some()) else { continue };
            if work.clock <= last_clock
                && work.waited < if is_key { LONG_TIMEOUT } else { work.timeout }
            {
                is_worth_waiting = true;
                work.waited += pause;
                if work.waited >= work.timeout {
                    let timeout = (work.timeout / 4).max(MIN_TIMEOUT);
                    self.timeout.insert(work.kernels.first().copied(), timeout);
                }
            }
        }
        is_worth_waiting
    }

    fn oldest_clock(&self) -> Option<u64> {
        self.streams.values().filter_map(|queue| Some(queue.front()?.clock)).min()
    }
}

/// Waits a bounded time for the work that has been submitted so far, and returns whether it has all
/// finished. Launches of `key_kernels` get longer.
pub fn wait(key_kernels: &[u64]) -> bool {
    let newest = pending().streams.values().filter_map(|queue| Some(queue.back()?.clock)).max();
    let Some(last_clock) = newest else { return true };
    let mut pause = FIRST_PAUSE;
    while poll().is_some() {
        let mut pending = pending();
        if pending.oldest_clock().is_none_or(|oldest| oldest > last_clock) {
            return true;
        }
        if !pending.charge(pause, last_clock, key_kernels) {
            break;
        }
        drop(pending);
        fork::allowed(|| std::thread::sleep(pause));
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    false
}

/// Notes that the program has waited for a stream, or for a whole context, up to a clock.
pub fn note_finished(context: u64, stream: Option<usize>, clock: u64) {
    let stream = stream.map(|handle| StreamId::new(context, handle));
    pending().retire(
        |other| other.context == context && stream.is_none_or(|stream| stream == other),
        clock,
    );
}

/// Destroys our events in a context, before a call that may destroy the context.
pub fn release_events(context: u64) {
    poll();
    let mut pending = pending();
    let mut events = pending.spare_events.remove(&context).unwrap_or_default();
    let queues = pending.streams.iter_mut().filter(|(stream, _)| stream.context == context);
    events.extend(queues.flat_map(|(_, queue)| queue).filter_map(|work| work.event.take()));
    drop(pending);
    for event in events {
        ask!(c"cuEventDestroy_v2", event);
    }
}

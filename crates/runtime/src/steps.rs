//! Takes the steps of a call, and starts each job once all that it waits for has ended.
//!
//! A job that waits for nothing runs during its call. So the queue is empty between calls, unless a
//! launch or a callback has given way.

use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::Work;
use crate::protocol::{ASK_AGAIN, MAX_MESSAGE_BYTES, PRINT, Record, START_WORKER};
use crate::queue::{Job, JobId, Submission};
use std::collections::HashSet;
use std::time::{Duration, Instant};
use warpdbg_events::{Awaited, Event, Marker, Stream};

/// How long a call waits for its own callback, which may in turn be waiting for the caller.
const CALLBACK_PATIENCE: Duration = Duration::from_millis(250);

/// Why a call cannot take its next step yet.
pub(crate) enum Progress {
    /// The stub must first carry out the call's actions, and then answer.
    NeedsStub,
    /// The device's owner must run a launch.
    Launch,
    /// The call waits for work that has given way, or for a callback.
    Waits,
    Done,
}

/// The state of the thread that runs a process's callbacks, one at a time.
#[derive(Default)]
pub(crate) struct Worker {
    is_started: bool,
    /// Whether the thread waits to be given a callback.
    is_idle: bool,
    /// The callback that has started, and its words until they are sent to the thread.
    job: Option<JobId>,
    pub unsent: Option<[u64; 4]>,
    /// The functions that have once kept a call waiting. No call waits for them again.
    slow_functions: HashSet<u64>,
}

impl Device {
    /// Takes a call's steps, for as long as it needs nobody else.
    pub(crate) fn advance(&mut self, call: &mut Call) -> Result<Progress> {
        loop {
            if self.run_ready_jobs() {
                return Ok(Progress::Launch);
            }
            if let Some((_, error)) = self.failed_job.take_if(|(id, _)| call.last_job == Some(*id))
            {
                return Err(error);
            }
            let Some(step) = call.steps.pop_front() else { return Ok(Progress::Done) };
            if self.must_wait(&step) {
                call.steps.push_front(step);
                return Ok(Progress::Waits);
            }
            if matches!(step, Step::Run(_, Work::Callback(_))) && !self.worker.is_started {
                self.worker.is_started = true;
                call.actions.push(Record::new(START_WORKER, []));
            }
            // Work may use the memory that the stub is about to map.
            if matches!(step, Step::Run(..)) && !call.actions.is_empty() {
                call.steps.push_front(step);
            } else if !self.take_step(call, step)? {
                continue;
            }
            call.actions.push(Record::new(ASK_AGAIN, []));
            return Ok(Progress::NeedsStub);
        }
    }

    /// Returns whether a step cannot be taken yet.
    pub(crate) fn must_wait(&self, step: &Step) -> bool {
        match step {
            Step::Await(jobs) => !jobs.iter().all(|job| self.queue.has_ended(*job)),
            Step::AwaitCallback { job, until, .. } => {
                self.queue.is_due(*job) && Instant::now() < *until
            }
            Step::AwaitQuiet(since) => !self.is_quiet_since(*since),
            _ => false,
        }
    }

    /// Takes one step, and returns whether the stub must carry out the call's actions before the next.
    fn take_step(&mut self, call: &mut Call, step: Step) -> Result<bool> {
        match step {
            Step::Run(_, work @ Work::Initialise(..)) => self.transfer(call.host, &work)?,
            Step::Run(stream, work) => self.enqueue(call, stream, work)?,
            Step::Record(stream, marker) => {
                if let Marker::Event(handle) = marker {
                    self.event(handle)?;
                }
                self.observe(|| Event::Record(stream, marker));
                self.queue.push(stream, Job::Record(marker));
            }
            Step::Wait(stream, marker) => {
                self.observe(|| Event::Wait(stream, marker));
                self.queue.push(stream, Job::Wait(self.queue.record_of(marker)));
            }
            Step::Synchronise(awaited) => {
                call.steps.push_front(Step::EndWait(awaited));
                call.steps.push_front(Step::Await(self.queue.awaited(awaited)));
            }
            Step::EndWait(awaited) => self.end_wait(call, awaited)?,
            Step::AwaitCallback { job, function, .. } if self.queue.is_due(job) => {
                tracing::debug!(function, "a callback takes long, so its caller goes on");
                self.worker.slow_functions.insert(function);
            }
            Step::Await(_) | Step::AwaitCallback { .. } | Step::AwaitQuiet(_) => {}
            Step::Free(address) => call.actions.extend(self.free(call.stack, address)),
            Step::Reset => self.reset(call),
            Step::Flush => self.flush_output(call),
            Step::Print(descriptor, bytes) => {
                call.actions.push(Record { bytes, ..Record::new(PRINT, [descriptor]) });
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn enqueue(&mut self, call: &mut Call, stream: Stream, work: Work) -> Result {
        // A graph's copy takes its bytes when it runs, and any other before its call returns.
        let is_staged = self.queue.holds_up(stream) && !matches!(stream, Stream::Branch(..));
        let staged = if is_staged { self.stage(call.host, &work)? } else { None };
        let callback =
            if let Work::Callback([function, ..]) = work { Some(function) } else { None };
        if callback.is_some() {
            // The program may tell its other threads from there that the work is over.
            self.observe(|| Event::HostWait(Awaited::Stream(stream)));
        }
        let ticket = callback.is_none().then(|| self.reserve_event()).flatten();
        let (function, stack) = (call.function.name.clone(), call.stack);
        let job =
            self.queue.push(stream, Job::Run(work, Submission { function, stack, ticket, staged }));
        call.last_job = Some(job);
        if let Some(function) = callback.filter(|it| !self.worker.slow_functions.contains(it)) {
            let until = Instant::now() + CALLBACK_PATIENCE;
            call.steps.push_front(Step::AwaitCallback { job, function, until });
        }
        Ok(())
    }

    /// Runs the jobs that wait for nothing. Returns true as soon as one is a launch, which the
    /// device's owner must run.
    pub(crate) fn run_ready_jobs(&mut self) -> bool {
        while let Some((id, job)) = self.queue.start_next(self.worker.is_idle) {
            match job {
                Job::Run(_, submission) if self.unseen_fault.or(self.sticky_error).is_some() => {
                    self.observe_nothing(id.stream, submission.ticket)
                }
                Job::Run(Work::Kernel(launch), submission) => {
                    self.start_launch(id, launch, &submission);
                    return true;
                }
                Job::Run(Work::Callback(words), _) => {
                    (self.worker.is_idle, self.worker.job) = (false, Some(id));
                    self.worker.unsent = Some(words);
                    continue;
                }
                Job::Run(work, submission) => self.run(id, &work, &submission),
                Job::Record(marker) => {
                    self.queue.end_record(id, marker);
                    if let Marker::Event(handle) = marker
                        && let Some(event) = self.events.get_mut(&handle)
                    {
                        event.recorded = Some(Instant::now());
                    }
                }
                Job::Wait(_) => {}
            }
            self.queue.end(id);
        }
        false
    }

    /// Runs work that is neither a launch nor a callback.
    fn run(&mut self, id: JobId, work: &Work, submission: &Submission) {
        let before = self.may_race(id.stream).then(|| self.memory.clone());
        let outcome = match (work, &submission.staged) {
            (&Work::Copy { to, extent, .. }, Some(bytes)) => self.unstage(to, extent, bytes),
            _ => self.transfer(self.host_behind_protection(), work),
        };
        if let Err(error) = outcome {
            self.failed_job = Some((id, error));
            return self.observe_nothing(id.stream, submission.ticket);
        }
        let before = before.filter(|_| !matches!(work, Work::Free(_)));
        self.observe_transfer(submission, id.stream, work, before);
        if let Work::Free(address) = *work {
            let unmapping = self.free(submission.stack, address);
            self.owed_actions.extend(unmapping);
        }
    }

    /// Notes that the thread for callbacks is ready for one, and so has ended any earlier one.
    pub(crate) fn on_idle_worker(&mut self) {
        self.worker.is_idle = true;
        self.worker.job.take().into_iter().for_each(|job| self.queue.end(job));
    }

    /// Ends a wait of the host's. First it gets what kernels have printed, and then any error.
    fn end_wait(&mut self, call: &mut Call, awaited: Awaited) -> Result {
        if !self.output.is_empty() || !self.error_output.is_empty() {
            call.steps.push_front(Step::EndWait(awaited));
            self.flush_output(call);
            return Ok(());
        }
        self.observe(|| Event::HostWait(awaited));
        self.sticky_error = self.sticky_error.or(self.unseen_fault.take());
        let failure = self.failed_job.take().map(|(_, error)| error);
        self.sticky_error.map(Code::into).or(failure).map_or(Ok(()), Err)
    }

    /// Makes a call's next steps print what kernels have printed.
    fn flush_output(&mut self, call: &mut Call) {
        for (descriptor, text) in [(2, &mut self.error_output), (1, &mut self.output)] {
            for chunk in std::mem::take(text).chunks(MAX_MESSAGE_BYTES / 2).rev() {
                call.steps.push_front(Step::Print(descriptor, chunk.to_vec()));
            }
        }
    }
}

//! The work that the program has asked for and that has not ended, in the order of its streams.

use crate::graph::Work;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use warpdbg_events::{Awaited, Marker, Stream, Ticket};

/// Names a job by its stream, and by its number among all jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct JobId {
    pub stream: Stream,
    number: u64,
}

/// The call that has asked for some work.
#[derive(Clone)]
pub(crate) struct Submission {
    pub function: Rc<str>,
    /// The number of the caller's stack in the log.
    pub stack: u64,
    /// During a check, the work's place among the program's events.
    pub ticket: Option<Ticket>,
    /// For a copy from ordinary host memory that had to wait, the bytes as they were at the call.
    pub staged: Option<Rc<[u8]>>,
}

/// What a stream does in one of its turns.
#[derive(Clone)]
pub(crate) enum Job {
    Run(Work, Submission),
    Record(Marker),
    /// Waits for the job that records a marker, if that has not ended.
    Wait(Option<JobId>),
}

struct Entry {
    number: u64,
    /// The job, until it is started.
    job: Option<Job>,
}

/// The unfinished jobs of a device.
#[derive(Default)]
pub(crate) struct Queue {
    /// The jobs of each stream that has any. Only the first of a stream can have started.
    streams: BTreeMap<Stream, VecDeque<Entry>>,
    /// The latest job that records each marker, until it ends.
    records: BTreeMap<Marker, JobId>,
    /// How many jobs have been added, and how many have ended.
    count: u64,
    ended: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    /// Returns how many jobs have ended.
    pub fn ended(&self) -> u64 {
        self.ended
    }

    /// Adds a job to the end of a stream.
    pub fn push(&mut self, stream: Stream, job: Job) -> JobId {
        self.count += 1;
        let id = JobId { stream, number: self.count };
        if let Job::Record(marker) = job {
            self.records.insert(marker, id);
        }
        self.streams
            .entry(stream)
            .or_default()
            .push_back(Entry { number: id.number, job: Some(job) });
        id
    }

    /// Returns whether a job that is added to this stream now would have to wait.
    pub fn holds_up(&self, stream: Stream) -> bool {
        self.streams.keys().any(|other| stream.follows(*other))
    }

    /// Returns whether all that a job waits for has ended, and the job itself has not.
    pub fn is_due(&self, id: JobId) -> bool {
        let mut firsts = self.streams.iter().filter_map(|(it, jobs)| Some((it, jobs.front()?)));
        !self.has_ended(id)
            && firsts.all(|(other, first)| first.number >= id.number || !id.stream.follows(*other))
    }

    pub fn has_ended(&self, id: JobId) -> bool {
        let first = self.streams.get(&id.stream).and_then(VecDeque::front);
        first.is_none_or(|first| first.number > id.number)
    }

    /// Returns the job that will record a marker, unless the marker has been reached.
    pub fn record_of(&self, marker: Marker) -> Option<JobId> {
        self.records.get(&marker).copied()
    }

    /// Returns the jobs whose ends the host must wait for, if it waits now.
    pub fn awaited(&self, awaited: Awaited) -> Vec<JobId> {
        let is_awaited = |other: Stream| match awaited {
            Awaited::Device => true,
            Awaited::Stream(Stream::Legacy) => Stream::Legacy.follows(other),
            Awaited::Stream(stream) => stream == other,
            Awaited::Marker(_) => false,
        };
        let streams = self.streams.iter().filter(|(stream, _)| is_awaited(**stream));
        let lasts = streams
            .filter_map(|(&stream, jobs)| Some(JobId { stream, number: jobs.back()?.number }));
        let record = if let Awaited::Marker(it) = awaited { self.record_of(it) } else { None };
        lasts.chain(record).collect()
    }

    /// Starts the oldest job that waits for nothing. Callbacks are passed over unless `can_call`.
    pub fn start_next(&mut self, can_call: bool) -> Option<(JobId, Job)> {
        let ready = self.streams.iter().filter_map(|(&stream, jobs)| {
            let Entry { number, job } = jobs.front()?;
            let can_start = match job.as_ref()? {
                Job::Wait(Some(record)) => self.has_ended(*record),
                Job::Run(Work::Callback(_), _) => can_call,
                _ => true,
            };
            Some(JobId { stream, number: *number }).filter(|id| can_start && self.is_due(*id))
        });
        let id = ready.min_by_key(|id| id.number)?;
        Some((id, self.streams.get_mut(&id.stream)?.front_mut()?.job.take()?))
    }

    /// Ends a job that has been started.
    pub fn end(&mut self, id: JobId) {
        self.ended += 1;
        if let Some(jobs) = self.streams.get_mut(&id.stream) {
            jobs.pop_front_if(|first| first.number == id.number);
        }
        self.streams.retain(|_, jobs| !jobs.is_empty());
    }

    /// Notes that a job has recorded a marker.
    pub fn end_record(&mut self, id: JobId, marker: Marker) {
        if self.record_of(marker) == Some(id) {
            self.records.remove(&marker);
        }
    }

    /// Drops all jobs, and returns those that had not started.
    pub fn clear(&mut self) -> Vec<(Stream, Job)> {
        self.records.clear();
        let streams = std::mem::take(&mut self.streams).into_iter();
        let unstarted = |(stream, jobs): (Stream, VecDeque<Entry>)| {
            jobs.into_iter().filter_map(move |entry| Some((stream, entry.job?)))
        };
        streams.flat_map(unstarted).collect()
    }
}

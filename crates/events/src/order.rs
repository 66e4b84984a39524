//! The order that a program asks for among its streams, kept as vector clocks.

use crate::{Awaited, Marker, Stream};
use std::collections::BTreeMap;

/// The number of a piece of work, counted over all streams.
pub(crate) type Time = u64;

/// For each stream, the latest of its work that is known to be over.
pub(crate) type Clock = BTreeMap<Stream, Time>;

fn join(clock: &mut Clock, other: &Clock) {
    for (stream, time) in other {
        let known = clock.entry(*stream).or_default();
        *known = (*known).max(*time);
    }
}

/// Says what comes before what. Work that the host has waited for is forgotten, since all later
/// work follows it.
#[derive(Default)]
pub(crate) struct Order {
    now: Time,
    /// What is over once a stream's work so far is over. Idle streams are left out.
    streams: BTreeMap<Stream, Clock>,
    markers: BTreeMap<Marker, Clock>,
}

impl Order {
    /// Returns what must be over before the next work in a stream can start.
    fn predecessors(&self, stream: Stream) -> Clock {
        let mut clock = Clock::new();
        for (other, known) in &self.streams {
            if stream.follows(*other) {
                join(&mut clock, known);
            }
        }
        clock
    }

    /// Adds work to a stream. Returns its time, and a clock of all that it follows.
    pub fn submit(&mut self, stream: Stream) -> (Time, &Clock) {
        self.now += 1;
        let mut clock = self.predecessors(stream);
        clock.insert(stream, self.now);
        self.streams.insert(stream, clock);
        (self.now, &self.streams[&stream])
    }

    pub fn record(&mut self, stream: Stream, marker: Marker) {
        let clock = self.submit(stream).1.clone();
        self.markers.insert(marker, clock);
    }

    pub fn wait(&mut self, stream: Stream, marker: Marker) {
        self.submit(stream);
        if let Some((clock, marked)) = self.streams.get_mut(&stream).zip(self.markers.get(&marker))
        {
            join(clock, marked);
        }
    }

    pub fn forget(&mut self, marker: Marker) {
        self.markers.remove(&marker);
    }

    /// Lets the host wait, and returns a clock of the work that is over as a result.
    pub fn host_wait(&mut self, awaited: Awaited) -> Clock {
        let over = match awaited {
            Awaited::Device => self.streams.keys().map(|stream| (*stream, self.now)).collect(),
            Awaited::Stream(Stream::Legacy) => self.predecessors(Stream::Legacy),
            Awaited::Stream(stream) => self.streams.get(&stream).cloned().unwrap_or_default(),
            Awaited::Marker(marker) => self.markers.get(&marker).cloned().unwrap_or_default(),
        };
        let keep_unfinished = |clock: &mut Clock| {
            clock.retain(|stream, time| over.get(stream) < Some(time));
            !clock.is_empty()
        };
        self.streams.retain(|_, clock| keep_unfinished(clock));
        self.markers.retain(|_, clock| keep_unfinished(clock));
        over
    }
}

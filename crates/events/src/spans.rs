//! Races between work of which only the first and the last bytes are known.

use crate::order::{Clock, Time};
use crate::{Gap, Hazard, Stream};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use warpdbg_cuda::Usage;

/// The most spans that are kept for a stream. Beyond that, the two oldest of one usage become one.
const MAX_SPANS: usize = 1024;

/// Which of a span's bytes are sure to be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Density {
    All,
    Ends,
    Unknown,
}

/// Some addresses that hold all that a launch or a copy uses of one buffer, in one way.
#[derive(Debug, Clone)]
pub struct Span<S> {
    pub source: S,
    pub usage: Usage,
    /// It is not empty.
    pub bytes: Range<u64>,
    pub density: Density,
    /// Whether a flag in memory, or something else that is no event, may order the work.
    pub may_signal: bool,
}

impl<S> Span<S> {
    fn is_sure_of(&self, address: u64) -> bool {
        match self.density {
            Density::All => self.bytes.contains(&address),
            Density::Ends => address == self.bytes.start || address + 1 == self.bytes.end,
            Density::Unknown => false,
        }
    }

    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

/// The spans of the work that the host has not waited for, by stream, oldest first.
pub(crate) struct PendingSpans<S>(BTreeMap<Stream, Vec<(Time, Span<S>)>>);

impl<S> Default for PendingSpans<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Clone> PendingSpans<S> {
    pub fn add(&mut self, stream: Stream, time: Time, new: Span<S>) {
        let known = self.0.entry(stream).or_default();
        known.retain(|(_, old)| {
            (old.usage, &old.bytes, old.density) != (new.usage, &new.bytes, new.density)
        });
        known.push((time, new));
        if known.len() > MAX_SPANS
            && let Some(next) =
                (1..known.len()).find(|next| known[*next].1.usage == known[0].1.usage)
        {
            let (Range { start, end }, (_, merged)) =
                (known.remove(0).1.bytes, &mut known[next - 1]);
            merged.bytes = merged.bytes.start.min(start)..merged.bytes.end.max(end);
            merged.density = Density::Unknown;
        }
    }

    pub fn retire(&mut self, over: &Clock) {
        self.0.retain(|stream, known| {
            known.retain(|(time, _)| over.get(stream) < Some(time));
            !known.is_empty()
        });
    }

    /// Forgets memory that has been freed, since the driver orders its next user by itself.
    pub fn forget(&mut self, addresses: &Range<u64>) {
        self.0.values_mut().for_each(|known| known.retain(|(_, span)| !span.overlaps(addresses)));
    }

    /// Holds a new span against all that it does not follow. Returns the races that are sure, and
    /// adds to `gaps` for those that are only possible.
    pub fn races(
        &self,
        new: &Span<S>,
        follows: &Clock,
        gaps: &mut BTreeSet<Gap>,
    ) -> Vec<Hazard<S>> {
        let mut races = Vec::new();
        for (stream, known) in &self.0 {
            let unordered =
                known.iter().rev().take_while(|(time, _)| follows.get(stream) < Some(time));
            for (_, old) in unordered
                .filter(|(_, old)| old.overlaps(&new.bytes) && old.usage.conflicts_with(new.usage))
            {
                let ends =
                    [old.bytes.start.max(new.bytes.start), old.bytes.end.min(new.bytes.end) - 1];
                match ends.into_iter().find(|end| old.is_sure_of(*end) && new.is_sure_of(*end)) {
                    _ if old.may_signal || new.may_signal => drop(gaps.insert(Gap::Flags)),
                    None => drop(gaps.insert(Gap::OverlappingSpans)),
                    Some(address) => races.push(Hazard::Race {
                        earlier: (old.source.clone(), old.usage),
                        later: (new.source.clone(), new.usage),
                        address,
                    }),
                }
            }
        }
        races
    }
}

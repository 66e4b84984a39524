//! Tells the analysis of the order that the program asks for among its streams.

use crate::calls::Process;
use crate::driver::{Driver, LEGACY_STREAM, PER_THREAD_STREAM, Result};
use crate::{ProgramHazard, Source};
use std::collections::HashSet;
use std::sync::Arc;
use warpdbg_events::{Analysis, Event, Hazard, Marker, Stream};

#[derive(Default)]
pub(crate) struct Streams {
    pub analysis: Analysis<Arc<Source>>,
    non_blocking: HashSet<u64>,
    /// Whether the program has any stream but the default one, so that its work can race.
    pub are_several: bool,
    pub has_host_memory: bool,
    /// Whether work can be ordered in ways that are no events, such as by a callback.
    pub has_unseen_order: bool,
}

impl Streams {
    /// Returns the stream that a handle of the calling thread's stands for.
    pub fn named(&mut self, driver: &Driver, handle: u64) -> Stream {
        let handle = driver.explicit_stream(handle);
        self.are_several |= handle != LEGACY_STREAM;
        match handle {
            LEGACY_STREAM => Stream::Legacy,
            PER_THREAD_STREAM => Stream::Blocking(driver.call.thread.into()),
            _ if self.non_blocking.contains(&handle) => Stream::NonBlocking(handle),
            _ => Stream::Blocking(handle),
        }
    }
}

/// Returns what tells the places of a hazard in the program from others.
fn places(hazard: &Hazard<Arc<Source>>) -> [u64; 2] {
    let mut places = match hazard {
        Hazard::Race { earlier: (a, _), later: (b, _), .. }
        | Hazard::SameValue { earlier: a, later: b } => [a.stack(), b.stack()],
        Hazard::UnsetCopy { copy, .. } => [copy.stack(), u64::MAX],
    };
    places.sort_unstable();
    places
}

impl Process {
    pub fn observe(&mut self, event: Event<Arc<Source>>) {
        self.streams.analysis.apply(event).into_iter().for_each(|hazard| self.add_hazard(hazard));
    }

    pub fn describe_hazard(&self, hazard: Hazard<Arc<Source>>) -> ProgramHazard {
        let memory = match hazard {
            Hazard::Race { address, .. } | Hazard::UnsetCopy { address, .. } => {
                self.allocations.holding(address)
            }
            Hazard::SameValue { .. } => None,
        };
        ProgramHazard {
            hazard,
            memory: memory.map(|allocation| allocation.about.clone()),
            count: 1,
        }
    }

    pub fn add_hazard(&mut self, hazard: Hazard<Arc<Source>>) {
        match self.report.hazards.iter_mut().find(|known| places(&known.hazard) == places(&hazard))
        {
            Some(known) => known.count += 1,
            None => self.report.hazards.push(self.describe_hazard(hazard)),
        }
    }

    /// Follows a call that makes a stream, or orders its work. None of those blocks.
    pub fn stream_call(&mut self, driver: &mut Driver) -> Result {
        const NON_BLOCKING: u64 = 1;
        let (function, [first, second]) =
            (driver.call.function.clone(), [0, 1].map(|index| driver.argument(index)));
        match &*function {
            "cuStreamCreate" | "cuStreamCreateWithPriority" | "cuGreenCtxStreamCreate" => {
                driver.pass()?;
                let handle = driver.read_word(first)?;
                self.streams.are_several = true;
                match second & NON_BLOCKING != 0 || function == "cuGreenCtxStreamCreate" {
                    true => self.streams.non_blocking.insert(handle),
                    false => self.streams.non_blocking.remove(&handle),
                };
            }
            "cuEventRecord" | "cuEventRecordWithFlags"
                if !driver.is_capturing(driver.explicit_stream(second)) =>
            {
                driver.pass()?;
                let stream = self.streams.named(driver, second);
                self.observe(Event::Record(stream, Marker::Event(first)));
            }
            "cuStreamWaitEvent" if !driver.is_capturing(driver.explicit_stream(first)) => {
                driver.pass()?;
                let stream = self.streams.named(driver, first);
                self.observe(Event::Wait(stream, Marker::Event(second)));
            }
            "cuStreamWaitValue32"
            | "cuStreamWaitValue64"
            | "cuStreamBatchMemOp"
            | "cuStreamAddCallback"
            | "cuLaunchHostFunc"
            | "cuWaitExternalSemaphoresAsync" => {
                self.expect_holds();
                self.streams.has_unseen_order = true;
                if function == "cuStreamBatchMemOp" {
                    self.assume_all_set();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

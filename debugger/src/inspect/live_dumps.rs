//! Reads many threads of a live GPU from one temporary dump.

use super::Thread;
use crate::events::Event;
use crate::target::dump::{Dump, Extent};
use crate::target::overlay::Overlay;
use crate::target::{Lane, Machine};
use crate::{Result, Session};
use std::cell::OnceCell;
use std::collections::HashSet;

/// Up to this many live threads are read one by one. For more, a dump is quicker.
const DUMP_THRESHOLD: usize = 128;
/// With threads at more places than this, we do not try out what they need.
const MAX_TRIED_PLACES: usize = 256;

/// The dumps that were made at this stop.
#[derive(Default)]
pub(crate) struct LiveDumps {
    registers: OnceCell<Dump>,
    memory: OnceCell<Dump>,
}

impl Session {
    /// The dump that is open, or one of the live GPU that holds at least so much.
    pub(crate) fn as_dump(&self, extent: Extent) -> Result<&Dump> {
        let slot = match extent {
            Extent::Registers => &self.caches.live_dumps.registers,
            Extent::Memory => &self.caches.live_dumps.memory,
        };
        if let Some(dump) =
            self.backend.dump().or(self.caches.live_dumps.memory.get()).or(slot.get())
        {
            return Ok(dump);
        }
        let (live, folder) = (self.live()?, crate::files::private_folder()?);
        self.notify(Event::Progress("reading all resident threads".to_owned()));
        let path = folder.path().join("threads.nvcudmp");
        live.write_dump(&path, extent)?;
        let dump = Dump::of_live(&path, &self.sources.reader(), &live.grids()?)?;
        Ok(slot.get_or_init(|| dump))
    }

    /// Gives `read` a machine on which all these lanes can be read quickly.
    pub(crate) fn reading_many<T>(
        &self,
        lanes: &[Lane],
        extent: impl FnOnce() -> Extent,
        read: impl FnOnce(&dyn Machine) -> Result<T>,
    ) -> Result<T> {
        let wants_dump =
            lanes.len() > DUMP_THRESHOLD || self.caches.live_dumps.memory.get().is_some();
        if let Some(live) = self.live().ok().filter(|_| wants_dump) {
            return read(&Overlay { dump: self.as_dump(extent())?, live });
        }
        let machine = self.machine()?;
        machine.prefetch(&lanes.iter().map(|lane| lane.thread).collect::<Vec<_>>());
        read(machine)
    }

    /// What `look` needs, going by one lane at each place. What another lane needs beyond that is
    /// read from the live GPU.
    pub(crate) fn extent_for(&self, lanes: &[Lane], look: impl Fn(&Thread<'_>)) -> Extent {
        let Ok(live) = self.live() else { return Extent::Memory };
        let (before, mut places) = (live.private_reads(), HashSet::new());
        for lane in lanes.iter().filter(|lane| places.insert(lane.pc)).take(MAX_TRIED_PLACES) {
            look(&self.thread_on(live, *lane));
        }
        let is_enough = places.len() < MAX_TRIED_PLACES && live.private_reads() == before;
        if is_enough { Extent::Registers } else { Extent::Memory }
    }
}

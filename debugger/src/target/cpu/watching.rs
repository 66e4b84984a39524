//! Watchpoints, forwards and backwards.

use super::Cpu;
use warpdbg_interp::{Goal, PageReader, RunRequest, WatchHit, Watchpoint};

impl Cpu {
    pub fn set_watchpoints(&self, all: Vec<Watchpoint>) {
        self.watchpoints.replace(all);
    }

    pub fn take_watch_hit(&self) -> Option<WatchHit> {
        self.watch_hit.take()
    }

    pub fn last_access(&self, watchpoints: &[Watchpoint]) -> Option<WatchHit> {
        let (timeline, interrupt) = (self.timeline.borrow(), &self.context.interrupt);
        let wanted = Some(watchpoints).filter(|_| !watchpoints.is_empty())?;
        timeline.last_hit(wanted, &|| interrupt.is_raised())
    }

    /// What `look` sees just before an access, and just after it.
    pub fn around<T>(&self, hit: &WatchHit, look: impl Fn() -> T) -> Vec<T> {
        let mut seen = Vec::new();
        let visit = |state: &_| seen.push(self.showing(state, &look));
        self.timeline.borrow().visit([hit.time, hit.time + 1], visit);
        seen
    }

    /// Runs one block to its end, past any breakpoint.
    pub fn finish_block(&self, block: u64) {
        let (interrupt, supply) = (&self.context.interrupt, self.supply());
        let (order, supply) = (
            RunRequest { goal: Goal::Block(block), ..RunRequest::default() },
            supply.as_ref().map(|own| own as PageReader<'_>),
        );
        self.change(|timeline| {
            timeline.run(order, &[], supply, &|| interrupt.is_raised(), &mut drop)
        });
    }
}

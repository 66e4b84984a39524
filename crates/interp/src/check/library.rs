//! Follows `malloc`, `free` and `printf`.

use super::StatementCheck;
use super::tags::Tag;
use crate::Access;
use crate::machine::Touch;
use crate::run::LibraryEvent;
use warpdbg_ptx::syntax::Space;

impl StatementCheck<'_> {
    pub fn library_event(&mut self, lane: usize, event: LibraryEvent) {
        let warp = self.step.first.warp();
        match event {
            LibraryEvent::Use(bytes) => {
                self.log.has_output = true;
                if let Some(&tag) = self.tags().local[lane].get(bytes.start) {
                    self.depend_on(tag, lane);
                }
            }
            LibraryEvent::Result(bytes, block) => {
                let pointer = block.and_then(|block| {
                    // The block's earlier owners have nothing to do with the new one.
                    self.shadow.clear(block.clone());
                    self.regions.allocate(block.clone());
                    self.regions.pointer(Space::Global, block.start, None)
                });
                let result = self.block.tags[warp].local[lane].get_mut(bytes);
                result.unwrap_or_default().fill(pointer.map_or(Tag::None, Tag::Pointer));
            }
            LibraryEvent::Free(address) => {
                let moment = self.log.moment(self.step, lane);
                let Some(block) = self.regions.free(address, moment) else { return };
                // A `free` races with any other use, as a write to the whole block would.
                let whole =
                    Touch::new(lane, Space::Global, address, block.end - address, Access::Write);
                self.race(&whole, moment.site);
            }
        }
    }
}

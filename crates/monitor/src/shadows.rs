//! Gets ready the shadow memory in which a launch's races and reads of unset memory are found.

use crate::Omission;
use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result};
use crate::uses::{Use, Uses};
use std::collections::BTreeMap;
use warpdbg_instrument::Tracking;
use warpdbg_instrument::shadow::LAST_EPOCH;

/// The allocations whose accesses a launch tracks, by their starts.
pub(crate) type Tracked = BTreeMap<u64, Tracking>;

impl Process {
    /// Gets the shadow of an allocation ready, and returns the tracking that its accesses need.
    fn prepare_shadow(
        &mut self,
        driver: &mut Driver,
        start: u64,
        used: Use,
        stream: u64,
    ) -> Result<Tracking> {
        let Some(allocation) = self.allocations.get_mut(start) else { return Ok(Tracking::None) };
        let needs_shadow = used.is_written || (used.is_read && allocation.may_be_unset);
        if !needs_shadow {
            return Ok(Tracking::None);
        } else if allocation.context != driver.call.context {
            return Err(DriverError::TooLarge);
        }
        let buffers = self.contexts.entry(allocation.context).or_default();
        let has_had_shadow = allocation.shadow.is_some();
        buffers.update_shadow(driver, allocation, stream)?;
        let has_old_epochs =
            used.is_written && allocation.shadow.as_ref().is_some_and(|it| it.epoch >= self.epoch);
        let may_be_full =
            has_had_shadow && !used.is_written && allocation.changes >= allocation.next_sweep;
        if has_old_epochs || may_be_full {
            allocation.may_be_unset &=
                buffers.sweep(driver, allocation, &allocation.bytes(), stream)?.count > 0;
            allocation.next_sweep = 2 * allocation.changes.max(1);
            allocation.shadow.iter_mut().for_each(|shadow| shadow.epoch = 0);
        }
        allocation.changes += u64::from(used.is_written);
        Ok(match (used.is_written, allocation.may_be_unset) {
            (true, _) => Tracking::Full,
            (_, true) => Tracking::Unset,
            _ => Tracking::None,
        })
    }

    /// Begins a new epoch, and gets ready the shadows of all that a launch may use.
    pub fn prepare_shadows(
        &mut self,
        driver: &mut Driver,
        uses: &Uses,
        stream: u64,
        omissions: &mut Vec<Omission>,
    ) -> Tracked {
        self.epoch = self.epoch % LAST_EPOCH + 1;
        let mut tracked = Tracked::new();
        for (start, used) in uses {
            let prepared = self.prepare_shadow(driver, *start, *used, stream);
            let Some(allocation) = self.allocations.get_mut(*start) else { continue };
            match (prepared, &mut allocation.shadow) {
                (Err(error), _) => {
                    tracing::debug!(start, %error, "an allocation has no shadow");
                    allocation.mark_all_set();
                    omissions.push(Omission::NoShadow);
                }
                (Ok(Tracking::None), _) | (_, None) => {}
                (Ok(tracking), Some(shadow)) => {
                    shadow.epoch = shadow.epoch.max(self.epoch);
                    tracked.insert(*start, tracking);
                }
            }
        }
        tracked
    }
}

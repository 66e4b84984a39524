//! Keeps what kernels print in its place among the program's own output.
//!
//! The driver prints that when the host next waits. A check waits after every launch, so it catches
//! the text, and holds it until the program itself waits.

use crate::calls::Process;
use crate::driver::{Driver, Result};
use warpdbg_agent::orders::Order;

/// No more is held than the driver's own buffer takes.
const MAX_HELD_BYTES: usize = 8 << 20;

/// Returns whether the driver prints the kernels' text in a call of this function.
pub(crate) fn is_flush(function: &str) -> bool {
    let is_blocking = ["cuMemcpy", "cuMemFree"].iter().any(|start| function.starts_with(start))
        && !function.ends_with("Async");
    let ends = ["Synchronize", "Query", "Callback", "HostFunc", "CtxDestroy", "CtxReset"];
    is_blocking || ends.iter().any(|end| function.ends_with(end))
}

impl Process {
    /// Does some work that waits for a kernel, and holds back what that has printed.
    pub fn holding_output(
        &mut self,
        driver: &mut Driver,
        work: impl FnOnce(&mut Self, &mut Driver) -> Result,
    ) -> Result {
        driver.order(Order::Catch(true));
        driver.run()?;
        let result = work(self, driver);
        driver.discard();
        driver.order(Order::Catch(false));
        self.report.held_output.extend(driver.run()?);
        if self.report.held_output.len() > MAX_HELD_BYTES {
            self.release_output(driver)?;
        }
        result
    }

    pub fn release_output(&mut self, driver: &mut Driver) -> Result {
        if self.report.held_output.is_empty() {
            return Ok(());
        }
        driver.order(Order::Print(std::mem::take(&mut self.report.held_output).into()));
        driver.run().map(drop)
    }
}

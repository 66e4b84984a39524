//! Makes the launches that a checked kernel has [recorded](warpdbg_instrument::Children).

use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result};
use crate::kernels::PtxCode;
use crate::launch::Finished;
use crate::submission::Submission;
use crate::{Omission, graphs};
use warpdbg_agent::log::Launch;
use warpdbg_agent::orders::DescribedLaunch;
use warpdbg_instrument::{ChildLaunch, Children};

/// The most GPU memory for the records of one launch's children.
pub(crate) const MAX_RECORDS_BYTES: u64 = 64 << 20;
/// `CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT`
const PENDING_LAUNCH_LIMIT: u64 = 4;

/// Describes a launch of each kernel that a kernel of this module can launch, with no arguments yet.
pub(crate) fn find(
    driver: &mut Driver,
    module: u64,
    children: &Children,
) -> Result<Vec<DescribedLaunch>> {
    let find = |symbol: &String| {
        let name = driver.put_text(symbol);
        let function = driver.ask("cuModuleGetFunction", &[module, name])?;
        // This is a `CUDA_KERNEL_NODE_PARAMS` with nothing but the function.
        let parameters = driver.put_words(&[function, 0, 0, 0, 0, 0, 0, 0, 0]);
        graphs::describe(driver, parameters)
    };
    children.symbols.iter().map(find).collect()
}

fn submission(ptx: &PtxCode, parent: &Finished, child: &ChildLaunch<'_>) -> Option<Submission> {
    let kernel = ptx.children.get(child.kernel)?;
    let size = kernel.parameters.iter().map(|it| it.offset + it.size).max().unwrap_or(0);
    let launch = Launch {
        grid: child.grid,
        block: child.block,
        shared_bytes: child.shared_bytes,
        arguments: child.arguments.get(..size as usize)?.into(),
        ..parent.named.launch.clone()
    };
    Some(Submission {
        node: Some((parent.order, launch.stack)),
        described: DescribedLaunch { launch, ..kernel.clone() },
        stream: parent.stream,
        is_cooperative: false,
        cluster: None,
    })
}

impl Process {
    /// Reads the launches that a checked kernel has recorded. They are the next to be made.
    pub fn take_children(&mut self, driver: &mut Driver, ptx: &PtxCode, parent: &Finished) {
        let Some(prepared) = &parent.prepared else { return };
        let (children, symbol) = (&prepared.plan.children, &parent.named.symbol);
        let count = prepared.context.results_layout.child_count(&parent.results);
        if count == 0 {
            return;
        }
        let (address, size) = (prepared.context.children, count * children.record_bytes);
        let records = driver.download(address, size, parent.stream).unwrap_or_default();
        let launches = children.decode(&records);
        let submissions = launches.iter().rev().filter_map(|it| submission(ptx, parent, it));
        self.waiting_children.extend(submissions);
        self.omit(symbol, Omission::ChildRaces);
        if let Ok(limit) = driver.ask("cuCtxGetLimit", &[PENDING_LAUNCH_LIMIT])
            && count > limit
        {
            self.omit(symbol, Omission::TooManyChildren(limit));
        }
    }

    /// Makes the waiting launches of children, each with all of its descendants before the next.
    /// The program's own call does not fail with them, as it would not have without a check.
    pub fn launch_children(&mut self, driver: &mut Driver) {
        let result = driver.result;
        while let Some(child) = self.waiting_children.pop() {
            let symbol = child.described.symbol.clone();
            match self.launch_alone(driver, child) {
                // A fault has ended the context, so every later launch would be refused.
                _ if self.report.unfinished.is_some() && self.unfinished.is_none() => {
                    self.waiting_children.clear();
                }
                Err(error @ DriverError::Code(_)) => {
                    self.omit(&symbol, Omission::RefusedChild(error));
                }
                _ => {}
            }
        }
        driver.result = result;
    }
}

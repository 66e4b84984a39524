//! A launch as the program has asked for it, and how to make it with another function.

use crate::driver::{Driver, DriverError, Result, words};
use warpdbg_agent::orders::{DescribedLaunch, Order};
use warpdbg_cuda::Dim3;
use warpdbg_events::Stream;

// These are values of `CUlaunchAttributeID`.
pub(crate) const COOPERATIVE: u64 = 2;
pub(crate) const CLUSTER_SHAPE: u64 = 4;
/// The words in a `CUlaunchAttribute`.
const ATTRIBUTE_WORDS: usize = 9;
const MAX_ATTRIBUTES: u64 = 64;

/// A launch that the program has asked for.
#[derive(Clone)]
pub(crate) struct Submission {
    pub described: DescribedLaunch,
    pub stream: u64,
    /// For a launch that is no call of the program's, as a graph's node or a child is not: its place
    /// in the order of streams, and the stack of the call that has led to it.
    pub node: Option<(Stream, u64)>,
    pub is_cooperative: bool,
    pub cluster: Option<[u32; 3]>,
}

/// Returns the shape of a cluster from an attribute's value, unless that says none.
pub(crate) fn cluster_shape(value: &[u64]) -> Option<[u32; 3]> {
    let shape = [*value.first()? as u32, (value[0] >> 32) as u32, *value.get(1)? as u32];
    (!shape.contains(&0)).then_some(shape)
}

impl Submission {
    pub fn of_call(driver: &mut Driver, described: DescribedLaunch) -> Result<Self> {
        let is_cooperative = driver.call.function == "cuLaunchCooperativeKernel";
        let mut submission = Self {
            stream: described.launch.stream,
            described,
            node: None,
            is_cooperative,
            cluster: None,
        };
        if driver.call.function == "cuLaunchKernelEx" {
            let [.., list, count] = words(&driver.read(driver.argument(0), 56)?)[..] else {
                return Err(DriverError::Gone);
            };
            let size = (count & 0xffff_ffff).min(MAX_ATTRIBUTES) * 8 * ATTRIBUTE_WORDS as u64;
            for attribute in words(&driver.read(list, size)?).chunks(ATTRIBUTE_WORDS) {
                match attribute[0] & 0xffff_ffff {
                    COOPERATIVE => submission.is_cooperative = attribute[1] as u32 != 0,
                    CLUSTER_SHAPE => submission.cluster = cluster_shape(&attribute[1..]),
                    _ => {}
                }
            }
        }
        Ok(submission)
    }

    pub fn blocks(&self) -> u64 {
        Dim3(self.described.launch.grid).volume()
    }

    pub fn threads(&self) -> u64 {
        Dim3(self.described.launch.block).volume()
    }

    /// Queues the launch of a function in the kernel's place.
    pub fn queue(&self, driver: &mut Driver, function: u64) {
        if self.node.is_none() {
            let mut arguments = driver.call.arguments.clone();
            arguments[usize::from(driver.call.function == "cuLaunchKernelEx")] = function;
            return driver.order(Order::Pass(arguments));
        }
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let cluster = self.cluster.map(|[x, y, z]| [CLUSTER_SHAPE, pair(x, y), z.into()]);
        let cooperative = self.is_cooperative.then_some([COOPERATIVE, 1, 0]);
        let attributes = Vec::from_iter(cluster.into_iter().chain(cooperative));
        let padded = attributes.iter().flat_map(|it| it.iter().chain(&[0; ATTRIBUTE_WORDS - 3]));
        let list = driver.put_words(&Vec::from_iter(padded.copied()));
        let launch = &self.described.launch;
        let ([x, y, z], [width, height, depth]) = (launch.grid, launch.block);
        let configuration = driver.put_words(&[
            pair(x, y),
            pair(z, width),
            pair(height, depth),
            launch.shared_bytes.into(),
            self.stream,
            list,
            attributes.len() as u64,
        ]);
        let (buffer, size) =
            (driver.put(&launch.arguments), driver.put_words(&[launch.arguments.len() as u64]));
        let extra = if launch.arguments.is_empty() {
            0
        } else {
            driver.put_words(&[1, buffer, 2, size, 0])
        };
        driver.queue("cuLaunchKernelEx", &[configuration, function, 0, extra]);
    }

    /// Launches the original kernel, and keeps the result for the program.
    pub fn run_original(&self, driver: &mut Driver) -> Result {
        self.queue(driver, self.described.handle);
        driver.run_as_call()
    }
}

//! The GPU memory that the checks use, and the upkeep of shadow memory.

use crate::allocations::{Allocation, Shadow};
use crate::driver::{Driver, DriverError, Result, words};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use warpdbg_instrument::helpers;
use warpdbg_instrument::shadow::{self, SET};

/// The jobs for which a context has one buffer that grows.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Results,
    Table,
    Snapshot,
    Children,
}

/// What the checks have allocated and loaded in one context.
#[derive(Default)]
pub(crate) struct DeviceBuffers {
    /// The address and size of the buffer for each [`Purpose`].
    buffers: [(u64, u64); 4],
    /// Blocks that are not in use. Freeing one waits for the whole GPU, so that is put off.
    spare: Vec<(u64, u64)>,
    /// Allocations that the program has freed, and whose addresses are kept from being used again.
    pub quarantine: VecDeque<Range<u64>>,
    pub shadow_bytes: u64,
    helper_module: Option<u64>,
    helpers: HashMap<&'static str, u64>,
}

/// The unset words among some tags.
pub(crate) struct UnsetWords {
    pub count: u64,
    /// The index of the first.
    pub first: u64,
}

impl DeviceBuffers {
    fn allocate(&mut self, driver: &mut Driver, size: u64) -> Result<u64> {
        match self.spare.iter().position(|(_, known)| *known == size) {
            Some(index) => Ok(self.spare.swap_remove(index).0),
            None => driver.ask("cuMemAlloc_v2", &[size]),
        }
    }

    /// Returns the address of a buffer of at least this size.
    pub fn reserve(&mut self, driver: &mut Driver, purpose: Purpose, size: u64) -> Result<u64> {
        const LEAST_BYTES: u64 = 1 << 20;
        if self.buffers[purpose as usize].1 < size {
            let size = size.next_multiple_of(LEAST_BYTES);
            let new = (self.allocate(driver, size)?, size);
            let old = std::mem::replace(&mut self.buffers[purpose as usize], new);
            self.spare.extend(Some(old).filter(|(_, size)| *size > 0));
        }
        Ok(self.buffers[purpose as usize].0)
    }

    /// Frees what is not in use, if all of ours together would otherwise be more than `budget` bytes.
    pub fn trim(&mut self, driver: &mut Driver, budget: u64) {
        let sizes = self.spare.iter().chain(&self.buffers).map(|(_, size)| size);
        if sizes.sum::<u64>() + self.shadow_bytes <= budget {
            return;
        }
        let snapshot = &mut self.buffers[Purpose::Snapshot as usize];
        if snapshot.1 > 0 && snapshot.1 + self.shadow_bytes > budget {
            self.spare.push(std::mem::take(snapshot));
        }
        if !self.spare.is_empty() {
            self.spare.drain(..).for_each(|(address, _)| driver.queue("cuMemFree_v2", &[address]));
            driver.run().ok();
        }
    }

    /// Frees the oldest allocations in the quarantine, until it has at most so many bytes.
    pub fn shorten_quarantine(&mut self, driver: &mut Driver, bytes: u64) {
        const MOST: usize = 256;
        while self.quarantine.len() > MOST
            || self.quarantine.iter().map(|it| it.end - it.start).sum::<u64>() > bytes
        {
            self.quarantine
                .pop_front()
                .inspect(|oldest| driver.queue("cuMemFree_v2", &[oldest.start]));
            driver.run().ok();
        }
    }

    pub fn release_shadow(&mut self, allocation: &mut Allocation) {
        if let Some(Shadow { block, .. }) = allocation.shadow.take() {
            let size = shadow::bytes_for(allocation.size());
            self.shadow_bytes -= size;
            self.spare.push((block, size));
        }
    }

    /// Gives an allocation a shadow that shows all that has been set so far.
    pub fn update_shadow(
        &mut self,
        driver: &mut Driver,
        allocation: &mut Allocation,
        stream: u64,
    ) -> Result {
        let mut is_changed = allocation.shadow.is_none();
        if is_changed {
            let size = shadow::bytes_for(allocation.size());
            let block = self.allocate(driver, size)?;
            self.shadow_bytes += size;
            allocation.shadow = Some(Shadow { block, epoch: 0 });
            let tag = if allocation.may_be_unset { 0 } else { SET };
            driver.queue("cuMemsetD32Async", &[block, tag.into(), size / 4, stream]);
            if tag == SET {
                allocation.take_newly_set();
            }
        }
        for bytes in allocation.take_newly_set().ranges() {
            let (address, count) = tags_of(allocation, bytes)?;
            driver.queue("cuMemsetD32Async", &[address, SET.into(), count, stream]);
            is_changed = true;
        }
        if is_changed { driver.run().map(drop) } else { Ok(()) }
    }

    /// Returns the handle of one of the [`helpers`].
    pub fn helper(&mut self, driver: &mut Driver, name: &'static str) -> Result<u64> {
        if let Some(kernel) = self.helpers.get(name) {
            return Ok(*kernel);
        }
        let module = match self.helper_module {
            Some(module) => module,
            None => {
                let text = driver.put_text(helpers::PTX);
                *self.helper_module.insert(driver.ask("cuModuleLoadData", &[text])?)
            }
        };
        let symbol = driver.put_text(name);
        let kernel = driver.ask("cuModuleGetFunction", &[module, symbol])?;
        Ok(*self.helpers.entry(name).or_insert(kernel))
    }

    /// Clears the epochs from the tags of some bytes, and counts those that are unset.
    pub fn sweep(
        &mut self,
        driver: &mut Driver,
        allocation: &Allocation,
        bytes: &Range<u64>,
        stream: u64,
    ) -> Result<UnsetWords> {
        let kernel = self.helper(driver, helpers::SWEEP)?;
        let ((tags, count), result) =
            (tags_of(allocation, bytes)?, self.reserve(driver, Purpose::Results, 16)?);
        driver.queue("cuMemsetD32Async", &[result, 0, 4, stream]);
        queue_helper(driver, kernel, [tags, count, result], stream);
        driver.queue_download(result, 16, stream);
        match words(&driver.run()?)[..] {
            [count, first] => Ok(UnsetWords { count, first: !first }),
            _ => Err(DriverError::Gone),
        }
    }
}

/// Queues a launch of one of the [`helpers`].
pub(crate) fn queue_helper(driver: &mut Driver, kernel: u64, arguments: [u64; 3], stream: u64) {
    const THREADS: u64 = 256;
    const WORDS_PER_THREAD: u64 = 16;
    const MOST_BLOCKS: u64 = 4096;
    let values = driver.put_words(&arguments);
    let pointers = driver.put_words(&[values, values + 8, values + 16]);
    let blocks = arguments[1].div_ceil(THREADS * WORDS_PER_THREAD).min(MOST_BLOCKS);
    driver.queue("cuLaunchKernel", &[kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, pointers, 0]);
}

/// Returns the address and the number of the tags of the words that hold some bytes.
pub(crate) fn tags_of(allocation: &Allocation, bytes: &Range<u64>) -> Result<(u64, u64)> {
    let ends = allocation.tag_address(bytes.start).zip(allocation.tag_address(bytes.end - 1));
    ends.map(|(first, last)| (first, (last - first) / 4 + 1)).ok_or(DriverError::TooLarge)
}

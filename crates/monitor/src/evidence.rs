//! Memory as a launch found it.
//!
//! What the launch does not write is still there afterwards. The rest is copied before the launch,
//! as far as time and room allow.

use crate::allocations::Allocation;
use crate::calls::Process;
use crate::device_buffers::Purpose;
use crate::driver::{Driver, Result};
use crate::prepare::LEAST_BUDGET;
use crate::uses::Uses;
use crate::{Provenance, lock};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use warpdbg_interp::AddressSet;
use warpdbg_interp::check::Region;

/// About how many bytes a GPU copies in a microsecond.
const BYTES_PER_MICROSECOND: u64 = 1 << 20;
/// How far snapshots may run ahead of their share, which is a quarter of the run's time.
const SNAPSHOT_CREDIT: Duration = Duration::from_millis(50);
/// Buffers that are only written are copied up to this size, so that a finding can be opened.
const SMALL_BYTES: u64 = 32 << 20;
/// The most that is copied to the host before a kernel's first launch, if the GPU has no room.
const MAX_HOST_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 32 << 10;

/// Where an allocation's earlier contents are.
pub(crate) enum Saved {
    OnGpu(u64),
    OnHost(Vec<u8>),
}

/// The copies that were made before a launch, by the starts of their allocations.
pub(crate) type Snapshot = BTreeMap<u64, Saved>;

/// One allocation that a launch may have used.
pub(crate) struct Held {
    pub about: Provenance,
    pub is_pool: bool,
    saved: Option<Saved>,
}

/// The memory of a launch that has just ended, while the program waits.
pub(crate) struct Evidence<'d> {
    driver: Mutex<&'d mut Driver>,
    stream: u64,
    pub allocations: BTreeMap<u64, Held>,
    /// The addresses that the launch may have read and then overwritten, with no copy.
    pub doubted: Arc<AddressSet>,
    /// Whether there is a copy of all that the launch may have written.
    pub is_faithful: bool,
    chunks: Mutex<HashMap<u64, Option<Arc<Vec<u8>>>>>,
}

impl Process {
    /// Saves what a launch may overwrite. The queue must be empty, and then has the copies.
    pub fn take_snapshot(
        &mut self,
        driver: &mut Driver,
        uses: &Uses,
        stream: u64,
        is_first: bool,
    ) -> Snapshot {
        let written = uses.iter().filter(|(_, used)| used.is_written);
        let mut written = Vec::from_iter(
            written.filter_map(|(start, used)| Some((self.allocations.get(*start)?, used.is_read))),
        );
        written.sort_by_key(|(allocation, is_read)| (!is_read, allocation.size()));
        let (buffers, now) =
            (self.contexts.entry(driver.call.context).or_default(), Instant::now());
        let room =
            self.allocations.live_bytes.saturating_sub(buffers.shadow_bytes).max(LEAST_BUDGET);
        self.snapshots_paid_until = self.snapshots_paid_until.max(now - SNAPSHOT_CREDIT);
        let has_time = is_first || self.snapshots_paid_until < now;
        let (mut on_gpu, mut total, mut snapshot, mut on_host) =
            (Vec::new(), 0, Snapshot::new(), 0);
        for (allocation, is_read) in written {
            let size = allocation.size().next_multiple_of(256);
            if total + size <= SMALL_BYTES
                || (total + size <= room && has_time && (is_read || is_first))
            {
                on_gpu.push((allocation, total));
                total += size;
            } else if is_first && is_read && on_host + size <= MAX_HOST_BYTES {
                let bytes =
                    driver.download(allocation.about.bytes.start, allocation.size(), stream);
                snapshot.extend(
                    bytes.map(|bytes| (allocation.about.bytes.start, Saved::OnHost(bytes))),
                );
                on_host += size;
            }
        }
        let Ok(buffer) = buffers.reserve(driver, Purpose::Snapshot, total) else { return snapshot };
        self.snapshots_paid_until += 4 * Duration::from_micros(total / BYTES_PER_MICROSECOND);
        for (allocation, offset) in on_gpu {
            driver.queue(
                "cuMemcpyAsync",
                &[buffer + offset, allocation.about.bytes.start, allocation.size(), stream],
            );
            snapshot.insert(allocation.about.bytes.start, Saved::OnGpu(buffer + offset));
        }
        snapshot
    }

    pub fn evidence<'d>(
        &self,
        driver: &'d mut Driver,
        uses: &Uses,
        mut snapshot: Snapshot,
        stream: u64,
    ) -> Evidence<'d> {
        let used = || {
            uses.iter().filter_map(|(start, used)| Some((self.allocations.holding(*start)?, used)))
        };
        let lost =
            Vec::from_iter(used().filter(|(it, used)| {
                used.is_written && !snapshot.contains_key(&it.about.bytes.start)
            }));
        let doubted = Arc::new(
            lost.iter().filter(|(_, used)| used.is_read).map(|(it, _)| it.bytes()).collect(),
        );
        let hold = |(it, _): (&Allocation, _)| {
            let start = it.about.bytes.start;
            (
                start,
                Held {
                    about: it.about.clone(),
                    is_pool: it.is_pool,
                    saved: snapshot.remove(&start),
                },
            )
        };
        let (allocations, is_faithful) = (used().map(hold).collect(), lost.is_empty());
        Evidence {
            driver: Mutex::new(driver),
            stream,
            allocations,
            doubted,
            is_faithful,
            chunks: Mutex::default(),
        }
    }
}

impl Held {
    pub fn region(&self) -> Region {
        let name = self.about.region_name().to_owned();
        Region { name, bytes: self.about.bytes.clone(), is_pool: self.is_pool }
    }
}

impl Evidence<'_> {
    pub fn bytes(&self) -> u64 {
        self.allocations.values().map(|it| it.about.bytes.end - it.about.bytes.start).sum()
    }

    pub fn download(&self, address: u64, size: u64) -> Result<Vec<u8>> {
        lock(&self.driver).download(address, size, self.stream)
    }

    /// Reads part of one allocation.
    pub fn read(&self, held: &Held, bytes: Range<u64>) -> Result<Vec<u8>> {
        let (offset, size) = (bytes.start - held.about.bytes.start, bytes.end - bytes.start);
        match &held.saved {
            Some(Saved::OnHost(saved)) => Ok(saved[offset as usize..][..size as usize].to_vec()),
            Some(Saved::OnGpu(saved)) => self.download(saved + offset, size),
            None => self.download(bytes.start, size),
        }
    }

    fn overlapping(&self, bytes: Range<u64>) -> impl Iterator<Item = &Held> {
        let earlier = self.allocations.range(..bytes.end).rev().map(|(_, held)| held);
        earlier.take_while(move |held| held.about.bytes.end > bytes.start)
    }

    /// Reads a page for the interpreter, with zeros beside the allocations. Its neighbours come too.
    pub fn read_page(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.overlapping(address..address.checked_add(size as u64)?).next()?;
        let start = address - address % CHUNK_BYTES;
        let read = || {
            let mut chunk = vec![0; CHUNK_BYTES as usize];
            for held in self.overlapping(start..start + CHUNK_BYTES) {
                let part = held.about.bytes.start.max(start)
                    ..held.about.bytes.end.min(start + CHUNK_BYTES);
                chunk[(part.start - start) as usize..(part.end - start) as usize]
                    .copy_from_slice(&self.read(held, part).ok()?);
            }
            Some(Arc::new(chunk))
        };
        let chunk = lock(&self.chunks).entry(start).or_insert_with(read).clone()?;
        chunk.get((address - start) as usize..)?.get(..size).map(<[u8]>::to_vec)
    }
}

//! What a log adds up to. It keeps all that is live, and only the latest of what is past.

use super::*;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt;

/// Several times as many as the driver lets a program queue.
const KEPT_LAUNCHES: usize = 4096;
const KEPT_RELEASES: usize = 4096;
const KEPT_OTHERS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Journal {
    pub process: Process,
    pub stacks: HashMap<u64, Vec<Frame>>,
    pub kernels: BTreeMap<u64, Kernel>,
    /// These and the other lists have the oldest first.
    pub launches: VecDeque<Launch>,
    /// By address.
    pub live: BTreeMap<u64, Allocation>,
    pub freed: VecDeque<Allocation>,
    pub failures: VecDeque<Failure>,
    pub stray_pointers: VecDeque<StrayPointer>,
    pub modules: VecDeque<Module>,
    pub sources: VecDeque<Source>,
    /// By context and stream.
    completed: BTreeMap<(u64, Option<u64>), u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogError {
    NotLog,
    Newer(u32),
    Damaged,
}

impl fmt::Display for LogError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLog => f.write_str("not a log of warpdbg's agent"),
            Self::Newer(version) => write!(f, "a log of format {version}, from a newer warpdbg"),
            Self::Damaged => f.write_str("the log is cut short or damaged"),
        }
    }
}

impl std::error::Error for LogError {}

fn keep<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    if list.len() == most {
        list.pop_front();
    }
    list.push_back(item);
}

/// As `keep`, but the first half stays, since the first to go wrong is often the cause.
fn keep_both_ends<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == KEPT_OTHERS {
        list.remove(KEPT_OTHERS / 2);
    }
    list.push_back(item);
}

impl Journal {
    pub fn read(file: &[u8]) -> Result<Self, LogError> {
        let rest = file.strip_prefix(MAGIC).ok_or(LogError::NotLog)?;
        let (version, rest) = rest.split_first_chunk().ok_or(LogError::Damaged)?;
        if let newer @ 2.. = u32::from_le_bytes(*version) {
            return Err(LogError::Newer(newer));
        }
        let (length, rest) = rest.split_first_chunk().ok_or(LogError::Damaged)?;
        let mut records =
            rest.get(..u64::from_le_bytes(*length) as usize).ok_or(LogError::Damaged)?;
        let mut journal = Self::default();
        while !records.is_empty() {
            journal.apply(Record::take(&mut records).ok_or(LogError::Damaged)?);
        }
        Ok(journal)
    }

    /// The shortest log that gives this journal, less the stacks that nothing names.
    pub fn write(&self) -> Vec<u8> {
        let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 8]].concat();
        let oldest = self.launches.front().map_or(0, |launch| launch.clock);
        let completed = self.completed.iter().filter(|(_, clock)| **clock >= oldest);
        let stack = |number| Some(Stack { number, frames: self.stacks.get(&number)?.clone() });
        let records = self
            .used_stacks()
            .into_iter()
            .filter_map(stack)
            .map(Record::Stack)
            .chain(self.kernels.values().cloned().map(Record::Kernel))
            .chain(self.launches.iter().cloned().map(Record::Launch))
            .chain(self.freed.iter().chain(self.live.values()).cloned().map(Record::Allocation))
            .chain(self.failures.iter().cloned().map(Record::Failure))
            .chain(self.stray_pointers.iter().cloned().map(Record::StrayPointer))
            .chain(self.modules.iter().cloned().map(Record::Module))
            .chain(self.sources.iter().cloned().map(Record::Source))
            .chain(completed.map(|(&(context, stream), &clock)| {
                Record::Completion(Completion { clock, context, stream })
            }))
            .chain([Record::Process(self.process.clone())]);
        records.for_each(|record| record.put(&mut file));
        let length = (file.len() - HEADER_BYTES) as u64;
        file[LENGTH_AT..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
        file
    }

    fn used_stacks(&self) -> HashSet<u64> {
        let strays = self.stray_pointers.iter();
        let allocations =
            self.live.values().chain(&self.freed).chain(strays.clone().flat_map(|s| &s.freed));
        let mut used: HashSet<_> =
            self.launches.iter().chain(strays.map(|s| &s.launch)).map(|l| l.stack).collect();
        used.extend(
            allocations
                .flat_map(|found| found.release.iter().map(|r| r.stack).chain([found.stack])),
        );
        used.extend(self.modules.iter().map(|module| module.stack));
        for failure in &self.failures {
            used.insert(failure.stack);
            if let Some(Subject::Memory(shortage)) = &failure.subject {
                used.extend(shortage.held.iter().map(|holding| holding.stack));
            }
        }
        used
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Process(process) => self.process = process,
            Record::Stack(stack) => drop(self.stacks.insert(stack.number, stack.frames)),
            Record::Kernel(kernel) => drop(self.kernels.insert(kernel.number, kernel)),
            Record::Launch(launch) => {
                if let Some(kernel) = self.kernels.get_mut(&launch.kernel) {
                    kernel.launches = kernel.launches.max(launch.number);
                }
                keep(&mut self.launches, launch, KEPT_LAUNCHES);
            }
            Record::Allocation(freed) if freed.release.is_some() => {
                keep(&mut self.freed, freed, KEPT_RELEASES)
            }
            Record::Allocation(allocation) => {
                if !allocation.is_on_host {
                    self.process.last_allocation = allocation.clock;
                }
                self.live.insert(allocation.address, allocation);
            }
            Record::Release(release) => {
                let starts = release.address..release.address.saturating_add(release.size);
                for (_, gone) in self.live.extract_if(starts, |_, _| true) {
                    let gone = Allocation { release: Some(release.clone()), ..gone };
                    keep(&mut self.freed, gone, KEPT_RELEASES);
                }
            }
            Record::Completion(Completion { clock, context, stream }) => {
                self.completed.insert((context, stream), clock);
            }
            Record::Failure(failure) => self.add_failure(failure),
            Record::StrayPointer(mut stray) => {
                let former = self
                    .allocation_at(stray.address, stray.launch.clock)
                    .filter(|_| stray.is_freed);
                stray.freed = stray.freed.take().or(former.cloned());
                keep_both_ends(&mut self.stray_pointers, stray);
            }
            Record::Module(module) => keep(&mut self.modules, module, KEPT_OTHERS),
            Record::Source(source) => keep(&mut self.sources, source, KEPT_OTHERS),
            Record::Reset(clock) => self.live.retain(|_, found| found.clock > clock),
        }
    }

    fn add_failure(&mut self, mut failure: Failure) {
        match &mut failure.subject {
            Some(Subject::Memory(Shortage { held, .. })) if held.is_empty() => {
                let mut by_stack = BTreeMap::<_, Holding>::new();
                for allocation in self.live.values().filter(|found| !found.is_on_host) {
                    let holding = by_stack.entry(allocation.stack).or_default();
                    holding.stack = allocation.stack;
                    holding.count += 1;
                    holding.bytes = holding.bytes.saturating_add(allocation.size);
                }
                held.extend(by_stack.into_values());
            }
            // It was logged before it was tried.
            Some(Subject::Launch(refused)) => {
                self.launches.retain(|l| l.clock != refused.launch.clock)
            }
            _ => {}
        }
        keep_both_ends(&mut self.failures, failure);
    }

    /// Whether the program has waited for it, and seen no error.
    pub fn has_finished(&self, launch: &Launch) -> bool {
        let waited = |stream| self.completed.get(&(launch.context, stream));
        waited(None).max(waited(Some(launch.stream))).is_some_and(|&clock| clock >= launch.clock)
    }

    /// The last allocation up to a clock that has held an address. It may have been freed by then.
    pub fn allocation_at(&self, address: u64, clock: u64) -> Option<&Allocation> {
        let live = self.live.range(..=address).next_back().map(|(_, found)| found);
        let all = live.into_iter().chain(&self.freed);
        all.filter(|found| found.contains(address) && found.clock < clock)
            .max_by_key(|found| found.clock)
    }
}

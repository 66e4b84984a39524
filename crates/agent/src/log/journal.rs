//! What a log adds up to. It keeps all that is live, and only the latest of what is past.

use super::*;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

/// How many launches are kept: several times as many as the driver lets a program queue.
const KEPT_LAUNCHES: usize = 4096;
const KEPT_RELEASES: usize = 4096;
const KEPT_OTHERS: usize = 256;

/// The state of one process, as the records of its log add up to it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Journal {
    pub process: Process,
    pub stacks: HashMap<u64, Vec<Frame>>,
    pub kernels: BTreeMap<u64, Kernel>,
    /// The latest launches. This list and all others have the oldest first.
    pub launches: VecDeque<Launch>,
    pub descriptions: VecDeque<Description>,
    /// The allocations that have not been freed, by address.
    pub live: BTreeMap<u64, Allocation>,
    pub freed: VecDeque<Allocation>,
    pub failures: VecDeque<Failure>,
    pub stray_pointers: VecDeque<StrayPointer>,
    pub modules: VecDeque<Module>,
    pub sources: VecDeque<Source>,
    /// By kernel, the launches that the scan for NaNs has left out.
    pub unscanned: BTreeMap<u64, Unscanned>,
    /// The latest launch of a graph whose kernels are not all among `launches`.
    pub hidden_launches: Option<HiddenLaunches>,
    pub omissions: BTreeSet<Omission>,
    /// By a refused launch's failure clock, whether its kernel's next launch repeated it.
    retries: BTreeMap<u64, bool>,
    /// The kernels that have not been launched since a refusal.
    refused_kernels: BTreeSet<u64>,
    /// The clock up to which work has finished, by context and stream.
    completed: BTreeMap<(u64, Option<u64>), u64>,
}

fn keep<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    if list.len() == most {
        list.pop_front();
    }
    list.push_back(item);
}

/// Appends to a bounded list whose first half stays, since the first fault is often the cause.
fn keep_both_ends<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == KEPT_OTHERS {
        list.remove(KEPT_OTHERS / 2);
    }
    list.push_back(item);
}

impl Journal {
    pub fn read(file: &[u8]) -> Result<Self, LogError> {
        let mut records = header::records(file)?;
        let mut journal = Self::default();
        while !records.is_empty() {
            journal.apply(Record::take(&mut records).ok_or(LogError::Damaged)?);
        }
        Ok(journal)
    }

    /// Encodes this journal as the shortest log, without the stacks that nothing names.
    pub fn write(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        let hidden = self.hidden_launches.iter().map(|graph| graph.clock);
        let oldest =
            self.launches.iter().map(|launch| launch.clock).chain(hidden).min().unwrap_or(0);
        let retries = self.failures.iter().filter_map(|failure| {
            Some(Retry {
                failure_clock: failure.clock,
                is_retried: *self.retries.get(&failure.clock)?,
            })
        });
        let completed = self.completed.iter().filter(|(_, clock)| **clock >= oldest);
        let stack = |number| Some(Stack { number, frames: self.stacks.get(&number)?.clone() });
        let records = self
            .used_stacks()
            .into_iter()
            .filter_map(stack)
            .map(Record::Stack)
            .chain(self.kernels.values().cloned().map(Record::Kernel))
            .chain(self.launches.iter().cloned().map(Record::Launch))
            .chain(self.descriptions.iter().cloned().map(Record::Description))
            .chain(self.freed.iter().chain(self.live.values()).cloned().map(Record::Allocation))
            .chain(retries.map(Record::Retry))
            .chain(self.failures.iter().cloned().map(Record::Failure))
            .chain(self.stray_pointers.iter().cloned().map(Record::StrayPointer))
            .chain(self.modules.iter().cloned().map(Record::Module))
            .chain(self.sources.iter().cloned().map(Record::Source))
            .chain(self.unscanned.values().cloned().map(Record::Unscanned))
            .chain(self.hidden_launches.clone().map(Record::HiddenLaunches))
            .chain(self.omissions.iter().copied().map(Record::Omission))
            .chain(completed.map(|(&(context, stream), &clock)| {
                Record::Completion(Completion { clock, context, stream })
            }))
            .chain([Record::Process(self.process.clone())]);
        records.for_each(|record| record.put(&mut encoded));
        header::file_with(&encoded)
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
        used.extend(self.hidden_launches.iter().map(|graph| graph.stack));
        for failure in &self.failures {
            used.insert(failure.stack);
            if let Some(Subject::Memory(shortage)) = &failure.subject {
                used.extend(shortage.held.iter().map(|memory| memory.stack));
            }
        }
        used
    }

    /// Adds the next record of the log.
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Process(process) => self.process = process,
            Record::Stack(stack) => drop(self.stacks.insert(stack.number, stack.frames)),
            Record::Kernel(kernel) => drop(self.kernels.insert(kernel.number, kernel)),
            Record::Launch(launch) => {
                if let Some(kernel) = self.kernels.get_mut(&launch.kernel) {
                    kernel.launches = kernel.launches.max(launch.number);
                }
                if self.refused_kernels.remove(&launch.kernel) {
                    self.note_retries(&launch);
                }
                keep(&mut self.launches, launch, KEPT_LAUNCHES);
            }
            Record::Description(description) => {
                keep(&mut self.descriptions, description, KEPT_LAUNCHES)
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
                let latest = self.completed.entry((context, stream)).or_default();
                *latest = clock.max(*latest);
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
            Record::Unscanned(more) => {
                let none_yet = Unscanned { count: 0, ..more };
                let known = self.unscanned.entry(more.kernel).or_insert(none_yet);
                known.count = known.count.saturating_add(more.count);
            }
            Record::HiddenLaunches(graph) => self.hidden_launches = Some(graph),
            Record::Omission(omission) => drop(self.omissions.insert(omission)),
            Record::Retry(retry) => {
                self.retries.insert(retry.failure_clock, retry.is_retried);
            }
        }
    }

    fn add_failure(&mut self, mut failure: Failure) {
        match &mut failure.subject {
            Some(Subject::Memory(Shortage { held, .. })) if held.is_empty() => {
                let mut by_stack = BTreeMap::<_, HeldMemory>::new();
                for allocation in self.live.values().filter(|found| !found.is_on_host) {
                    let memory = by_stack.entry(allocation.stack).or_default();
                    memory.stack = allocation.stack;
                    memory.count += 1;
                    memory.bytes = memory.bytes.saturating_add(allocation.size);
                }
                held.extend(by_stack.into_values());
            }
            Some(Subject::Launch(RefusedLaunch { launch: refused, .. })) => {
                // The launch was logged before it was tried.
                self.launches.retain(|launch| launch.clock != refused.clock);
                let is_later = |launch: &&Launch| {
                    launch.kernel == refused.kernel && launch.clock > failure.clock
                };
                match self.launches.iter().find(is_later) {
                    Some(next) => {
                        self.retries.entry(failure.clock).or_insert(next.repeats(refused));
                    }
                    None => drop(self.refused_kernels.insert(refused.kernel)),
                }
            }
            _ => {}
        }
        if self.failures.len() == KEPT_OTHERS {
            // The first failures stay, since they are often the cause. So does work that was left undone.
            let may_go = |failure: &Failure| {
                !failure.is_kernel_fault() && !self.is_launch_left_undone(failure)
            };
            let spare = (KEPT_OTHERS / 2..KEPT_OTHERS).find(|&index| may_go(&self.failures[index]));
            self.failures.remove(spare.unwrap_or(KEPT_OTHERS / 2));
        }
        self.failures.push_back(failure);
    }

    /// Notes for each refused launch of the same kernel whether `next` repeats it.
    fn note_retries(&mut self, next: &Launch) {
        for failure in &self.failures {
            if let Some(Subject::Launch(refused)) = &failure.subject
                && refused.launch.kernel == next.kernel
            {
                self.retries.entry(failure.clock).or_insert(next.repeats(&refused.launch));
            }
        }
    }

    /// Returns whether a failure is a refused launch that the program did not retry. It is retried
    /// if the kernel's next launch has the same arguments, as with a smaller block.
    pub fn is_launch_left_undone(&self, failure: &Failure) -> bool {
        matches!(failure.subject, Some(Subject::Launch(_)))
            && self.retries.get(&failure.clock) != Some(&true)
    }

    /// Returns whether the program or the agent has waited for a launch, and seen no error.
    pub fn has_finished(&self, launch: &Launch) -> bool {
        self.completed_clock(launch.context, launch.stream) >= Some(launch.clock)
    }

    /// Returns the latest launch of a graph with conditional nodes, unless it has surely finished.
    pub fn unfinished_hidden_launches(&self) -> Option<&HiddenLaunches> {
        let graph = self.hidden_launches.as_ref()?;
        (self.completed_clock(graph.context, graph.stream) < Some(graph.clock)).then_some(graph)
    }

    /// Returns the clock up to which a stream's work has finished.
    fn completed_clock(&self, context: u64, stream: u64) -> Option<u64> {
        let waited = |stream| self.completed.get(&(context, stream)).copied();
        waited(None).max(waited(Some(stream)))
    }

    /// Returns the last allocation before `clock` that held an address, even if it was freed.
    pub fn allocation_at(&self, address: u64, clock: u64) -> Option<&Allocation> {
        let live = self.live.range(..=address).next_back().map(|(_, found)| found);
        let all = live.into_iter().chain(&self.freed);
        all.filter(|found| found.contains(address) && found.clock < clock)
            .max_by_key(|found| found.clock)
    }
}

//! Gathers findings, and merges those that describe the same bug.

use super::{CheckResult, CoverageGap, Finding, Occurrence, Problem, Remark, Stack};
use crate::ThreadIndex;
use crate::run::Step;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::hash::Hash;

/// A statement within a chain of calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Site(pub u32);

/// One thread at one site and time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub thread: ThreadIndex,
    pub time: u64,
    pub site: Site,
}

/// The primary party of a finding, and the other if it has one.
pub(super) type Parties = (Moment, Option<Moment>);

/// The kinds of findings, in the order in which they are reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Fault,
    OutOfBounds,
    /// Just before the buffer of this pointer. It is a bug unless the pointer is an end pointer.
    Before(u32),
    Freed,
    Misaligned,
    Barrier,
    Async,
    Race,
    UndefinedLane,
    Unwritten,
    InputNan,
    Infinity,
    Nan,
}

#[derive(Clone)]
struct Entry {
    problem: Problem,
    primary: Moment,
    other: Option<Moment>,
    /// The lanes that have the problem, by block and warp.
    threads: FxHashMap<(u64, usize), u32>,
}

#[derive(Default)]
pub(super) struct FindingLog {
    stacks: Vec<Stack>,
    stack_numbers: FxHashMap<Stack, u32>,
    sites: Vec<(u32, u64)>,
    site_numbers: FxHashMap<(u32, u64), Site>,
    entries: FxHashMap<(Kind, Site, Option<Site>), Entry>,
    pub remarks: BTreeSet<(Remark, Site)>,
    pub gaps: BTreeSet<(CoverageGap, Site)>,
    pub has_output: bool,
    /// Whether a copy was left out, since its addresses were bad.
    pub has_skipped_copy: bool,
    /// By the site of an asynchronous operation, a wait that covered it only after its bytes were used.
    pub late_waits: FxHashMap<Site, Site>,
    /// By the time and the site at which a copy was recorded again, the time of its issue.
    issue_times: FxHashMap<(u64, Site), u64>,
}

impl Entry {
    fn order(&self) -> (ThreadIndex, u64) {
        (self.primary.thread, self.primary.time)
    }
}

impl FindingLog {
    /// Returns the number that stands for a chain of calls, outermost first.
    pub fn stack_number(&mut self, callers: Stack) -> u32 {
        *self.stack_numbers.entry(callers).or_insert_with_key(|callers| {
            self.stacks.push(callers.clone());
            self.stacks.len() as u32 - 1
        })
    }

    pub fn site_at(&mut self, stack: u32, address: u64) -> Site {
        *self.site_numbers.entry((stack, address)).or_insert_with(|| {
            self.sites.push((stack, address));
            Site(self.sites.len() as u32 - 1)
        })
    }

    pub fn occurrence(&self, Moment { thread, time, site }: Moment) -> Occurrence {
        let time = self.issue_times.get(&(time, site)).copied().unwrap_or(time);
        Occurrence { thread, time, stack: self.stack(site) }
    }

    /// Returns a moment that is ordered as one at `time`, but that findings show as `issue`.
    pub fn backdate(&mut self, time: u64, issue: Moment) -> Moment {
        self.issue_times.insert((time, issue.site), issue.time);
        Moment { time, ..issue }
    }

    pub fn site(&mut self, step: &Step) -> Site {
        self.site_at(step.stack, step.address)
    }

    pub fn moment(&mut self, step: &Step, lane: usize) -> Moment {
        Moment { thread: step.thread(lane), time: step.time, site: self.site(step) }
    }

    /// Returns the address of a site's own statement.
    pub fn address(&self, site: Site) -> u64 {
        self.sites[site.0 as usize].1
    }

    pub fn stack(&self, site: Site) -> Stack {
        let (stack, address) = self.sites[site.0 as usize];
        [address].into_iter().chain(self.stacks[stack as usize].iter().rev().copied()).collect()
    }

    pub fn has_findings(&self) -> bool {
        !self.entries.is_empty()
    }

    fn key(kind: Kind, (primary, other): Parties) -> (Kind, Site, Option<Site>) {
        let is_paired = matches!(kind, Kind::Race | Kind::Async | Kind::Barrier);
        (kind, primary.site, other.filter(|_| is_paired).map(|other| other.site))
    }

    /// Returns whether a finding would show these parties, since they have its lowest thread so far.
    pub fn would_show(&self, kind: Kind, parties: Parties) -> bool {
        self.entries
            .get(&Self::key(kind, parties))
            .is_none_or(|entry| parties.0.thread < entry.primary.thread)
    }

    /// Records a finding. `problem` is called only if this is the lowest thread so far.
    pub fn add(&mut self, kind: Kind, (primary, other): Parties, problem: impl Fn() -> Problem) {
        let key = Self::key(kind, (primary, other));
        let new = || Entry { problem: problem(), primary, other, threads: FxHashMap::default() };
        let entry = self.entries.entry(key).or_insert_with(new);
        if primary.thread < entry.primary.thread {
            (entry.problem, entry.primary, entry.other) = (problem(), primary, other);
        }
        let thread = primary.thread;
        *entry.threads.entry((thread.block, thread.warp())).or_default() |= 1 << thread.lane();
    }

    /// Merges and sorts the findings. `line` says which stacks count as one place, and `is_end`
    /// which pointers were only ever used as the end of the buffer before theirs.
    pub fn result<Line: Clone + Ord + Hash>(
        &self,
        line: impl Fn(&[u64]) -> Line,
        is_end: impl Fn(u32) -> bool,
    ) -> CheckResult {
        let (line, mut folded) = (|site| line(&self.stack(site)), FxHashMap::<_, Entry>::default());
        let mut remarks = self.remarks.clone();
        for (&(kind, site, other), entry) in &self.entries {
            let (kind, mut lines) = match (kind, &entry.problem, (line(site), other.map(line))) {
                (Kind::Before(pointer), ..) if is_end(pointer) => continue,
                (Kind::Before(_), _, lines) => (Kind::OutOfBounds, lines),
                // The compiler may have made two of one barrier.
                (_, Problem::PartialBarrier { is_elsewhere: true }, (first, Some(other)))
                    if first == other =>
                {
                    remarks.insert((Remark::BarrierCopies, site));
                    continue;
                }
                (Kind::Barrier, Problem::PartialBarrier { is_elsewhere: false }, (first, _)) => {
                    (kind, (first, None))
                }
                (.., lines) => (kind, lines),
            };
            if let (first, Some(other)) = &mut lines
                && other < first
            {
                std::mem::swap(first, other);
            }
            // An access to no buffer may be discarded later, and must not take the others along.
            let is_stray =
                matches!(&entry.problem, Problem::OutOfBounds(at, _) if at.region.is_none());
            let known = folded.entry(((kind, is_stray), lines)).or_insert_with(|| entry.clone());
            if entry.order() < known.order() {
                *known = Entry { threads: std::mem::take(&mut known.threads), ..entry.clone() };
            }
            for (warp, lanes) in &entry.threads {
                *known.threads.entry(*warp).or_default() |= lanes;
            }
        }
        // An asynchronous access is in shadow memory too, as one at its issue.
        let hazards = folded.keys().filter(|((kind, _), _)| *kind == Kind::Async);
        let hazards = BTreeSet::from_iter(hazards.map(|(_, lines)| lines.clone()));
        folded.retain(|((kind, _), lines), _| *kind != Kind::Race || !hazards.contains(lines));
        // A read that only came too early has been reported as a race.
        let races = folded.keys().filter(|((kind, _), _)| matches!(kind, Kind::Race | Kind::Async));
        let racing: BTreeSet<_> =
            races.flat_map(|(_, (a, b))| b.iter().chain([a]).cloned()).collect();
        folded.retain(|((kind, _), (at, _)), _| *kind != Kind::Unwritten || !racing.contains(at));
        let mut folded = Vec::from_iter(folded);
        folded.sort_by(|((a, these), x), ((b, active), y)| {
            (a, x.order(), these).cmp(&(b, y.order(), active))
        });
        let finding = |(_, entry): (_, Entry)| Finding {
            threads: entry.threads.values().map(|lanes| u64::from(lanes.count_ones())).sum(),
            primary: self.occurrence(entry.primary),
            other: entry.other.map(|other| self.occurrence(other)),
            problem: match (entry.problem, entry.other.and_then(|it| self.late_waits.get(&it.site)))
            {
                (Problem::Async(hazard), Some(wait)) => {
                    Problem::Async(hazard.with_late_wait(self.stack(*wait)).into())
                }
                (problem, _) => problem,
            },
        };
        CheckResult {
            findings: folded.into_iter().map(finding).collect(),
            remarks: remarks.iter().map(|(remark, site)| (*remark, self.stack(*site))).collect(),
            gaps: self.gaps.iter().map(|(gap, site)| (gap.clone(), self.stack(*site))).collect(),
            ..CheckResult::default()
        }
    }
}

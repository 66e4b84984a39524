//! Holds a debugger's values against the truth.

use super::answers::{self, Stop, Truth};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use warpdbg_debugger::control::FocusRequest;
use warpdbg_debugger::cuda::Dim3;
use warpdbg_debugger::inspect::Viewpoint;
use warpdbg_debugger::report::{DeadReason, Scalar};
use warpdbg_debugger::target::Interrupt;
use warpdbg_debugger::{Debuggee, Options, Session};

/// What a debugger says of one scalar.
#[derive(Debug, Clone, Default)]
pub struct Claim {
    pub value: Option<Scalar>,
    pub doubtful: bool,
    /// The mark that allows an assigned value to be wrong.
    pub maybe_stale: bool,
    /// The last value that it claims to have recovered.
    pub recovered: Option<Scalar>,
    pub called_unassigned: bool,
    /// It says that the compiler kept no value.
    pub called_dropped: bool,
}

/// A debugger's claims for the frames of some stops in one dump, by expression.
pub type Reader<'a> = &'a dyn Fn(&mut Session, &Path, &[Stop]) -> Vec<Vec<BTreeMap<String, Claim>>>;

#[derive(Default)]
pub struct Tally {
    pub pairs: u64,
    pub assigned: u64,
    /// Of the assigned ones: shown rightly, and of those, without a mark of doubt.
    pub shown: u64,
    pub certain: u64,
    /// Numbers shown without a mark of doubt.
    pub unmarked: u64,
    /// Those of them that are not assigned yet, or that differ from the truth.
    pub garbage: Vec<String>,
    pub wrong: Vec<String>,
    /// Earlier values that are shown with the mark `maybe_stale`.
    pub stale: u64,
    /// Assigned, but said to be dropped by the compiler, or not shown for another reason.
    pub dropped: u64,
    pub hidden: Vec<String>,
    pub miscalled_unassigned: Vec<String>,
}

fn agrees(value: &Scalar, truth: Truth) -> bool {
    match truth {
        Truth::Integer(integer) => value.as_integer() == Some(integer),
        Truth::Real(real) => value.as_f64() == Some(real),
        Truth::Unassigned | Truth::Incomparable => false,
    }
}

impl Tally {
    fn count(&mut self, what: impl Fn() -> String, truth: Truth, claim: &Claim) {
        self.pairs += 1;
        let (is_assigned, unmarked) =
            (truth != Truth::Unassigned, claim.value.is_some() && !claim.doubtful);
        self.assigned += u64::from(is_assigned);
        self.unmarked += u64::from(unmarked);
        let described = || format!("{}: {truth:?}, but {claim:?}", what());
        match claim.value.as_ref().or(claim.recovered.as_ref()).map(|value| agrees(value, truth)) {
            Some(true) if claim.value.is_some() => {
                self.shown += 1;
                self.certain += u64::from(unmarked);
            }
            Some(false) if is_assigned && claim.maybe_stale => self.stale += 1,
            Some(false) if is_assigned => self.wrong.push(described()),
            Some(false) if !claim.doubtful => self.garbage.push(described()),
            _ if is_assigned && claim.called_unassigned => {
                self.miscalled_unassigned.push(described())
            }
            _ if is_assigned && claim.called_dropped => self.dropped += 1,
            _ if is_assigned => self.hidden.push(described()),
            _ => {}
        }
    }

    pub fn count_stop(&mut self, run: &str, stop: &Stop, claims: Vec<BTreeMap<String, Claim>>) {
        for (level, (frame, claims)) in stop.frames.iter().zip(claims).enumerate() {
            for (path, truth) in frame.iter().filter(|(_, truth)| **truth != Truth::Incomparable) {
                let what =
                    || format!("{run}:{} frame {level} {path} thread {}", stop.line, stop.thread);
                self.count(what, *truth, &claims.get(path).cloned().unwrap_or_default());
            }
        }
    }

    pub fn share_of_assigned(&self, count: u64) -> f64 {
        100.0 * count as f64 / self.assigned as f64
    }
}

fn focus(session: &mut Session, thread: u32) -> Viewpoint {
    session
        .control
        .focus_gpu(FocusRequest { thread: Some(Dim3([thread, 0, 0])), ..FocusRequest::default() })
        .unwrap();
    Viewpoint { frame: 0, ..session.inspect().viewpoint().unwrap() }
}

pub fn warpdbg(
    session: &mut Session,
    _: &Path,
    stops: &[Stop],
) -> Vec<Vec<BTreeMap<String, Claim>>> {
    let mut claims = Vec::new();
    for stop in stops {
        let at = focus(session, stop.thread);
        assert_eq!(session.inspect().backtrace(at.focus).unwrap().len(), stop.frames.len());
        let claim = |frame, path: &String| {
            let Ok(variable) = session.inspect().evaluate_text(Viewpoint { frame, ..at }, path)
            else {
                return Claim::default();
            };
            let reading = variable.reading;
            Claim {
                called_unassigned: reading.dead_reason() == Some(DeadReason::Unassigned),
                called_dropped: reading.dead_reason() == Some(DeadReason::OptimizedAway),
                doubtful: reading.doubt().is_some(),
                maybe_stale: reading.maybe_stale(),
                recovered: reading.last().map(|last| last.value.clone()),
                value: reading.value().cloned(),
            }
        };
        let frames = stop.frames.iter().enumerate();
        claims.push(
            frames
                .map(|(level, frame)| {
                    frame.keys().map(|path| (path.clone(), claim(level, path))).collect()
                })
                .collect(),
        );
    }
    claims
}

/// Goes through every dump. The nth time that a thread stands on a line is the same moment on
/// the GPU as on the CPU.
pub fn tally(read: Reader<'_>, with_sources: bool) -> Tally {
    let mut tally = Tally::default();
    let source_folders =
        Vec::from_iter(with_sources.then(|| answers::folder().join("truth/kernels")));
    for (kernel, build) in
        answers::kernels().iter().flat_map(|kernel| answers::BUILDS.map(|build| (kernel, build)))
    {
        let folder = tempfile::tempdir().unwrap();
        let (arena, dumps) = answers::unpack(kernel, build, folder.path());
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        for stop in answers::stops(kernel, arena) {
            waiting.entry((stop.thread, stop.line)).or_default().push_back(stop);
        }
        for dump in dumps {
            let options = Options { source_folders: source_folders.clone(), ..Options::default() };
            let mut session = Session::open(
                Debuggee::Dump(dump.clone()),
                options,
                Arc::new(drop),
                Interrupt::default(),
            )
            .unwrap();
            let mut stops = Vec::new();
            for lane in session.inspect().warps().unwrap()[0].active_lanes() {
                let at = focus(&mut session, lane.thread.rank);
                let line = session.inspect().place(at).unwrap().site.line.unwrap();
                stops.extend(
                    waiting.get_mut(&(lane.thread.rank, line)).and_then(VecDeque::pop_front),
                );
            }
            for (stop, claims) in stops.iter().zip(read(&mut session, &dump, &stops)) {
                tally.count_stop(&format!("{kernel}_{build}"), stop, claims);
            }
        }
    }
    tally
}

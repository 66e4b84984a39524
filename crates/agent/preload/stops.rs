//! What the debugger has asked for around launches, and the stop that it gets before one.

use crate::guards::{self, Refusal};
use crate::log::{Launch, Omission};
use crate::protocol::{
    AWAIT_LAUNCHES, GUARD_STOP, LOADING_STOPS, MAX_STOPS, ONLY_PROCESS, STOPS_FILE, TRACK_LAUNCHES,
};
use crate::recorder::{self, Recorder};
use crate::system::SharedMap;
use crate::{captures, kernels, pending, process};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// The words of [`STOPS_FILE`].
pub struct Requests {
    words: Option<SharedMap>,
    /// Whether a debugger had the process at its first launch. None is invited later.
    was_traced: Option<bool>,
}

/// A stop that is due before a launch.
pub struct Stop {
    is_for_number: bool,
    loads_kernel: bool,
    offers_guards: bool,
}

impl Requests {
    pub fn open(folder: &Path) -> Self {
        let file = std::fs::File::options().read(true).write(true).open(folder.join(STOPS_FILE));
        Self {
            words: file.ok().and_then(|file| SharedMap::new(&file, MAX_STOPS * 8)),
            was_traced: None,
        }
    }

    fn iter(&self) -> impl Iterator<Item = u64> {
        // SAFETY: the map holds so many words, which the debugger writes.
        let word = |map: &SharedMap, index: usize| {
            unsafe { AtomicU64::from_ptr(map.start.cast::<u64>().add(index)) }
                .load(Ordering::Relaxed)
        };
        let words = self
            .words
            .iter()
            .flat_map(move |map| (0..MAX_STOPS).map(move |index| word(map, index)));
        words.take_while(|&word| word != 0)
    }

    fn are_for_another_process(&self) -> bool {
        let filter = self.iter().next().filter(|word| word >> 32 == ONLY_PROCESS >> 32);
        filter.is_some_and(|word| word as u32 != std::process::id())
    }

    fn contains(&self, wanted: u64) -> bool {
        self.iter().any(|word| word == wanted)
    }
}

/// Returns whether a request is made, and a debugger is there to gain by it.
fn is_requested(request: u64) -> bool {
    let answer = recorder::with(|Recorder { requests, .. }| {
        requests.contains(request) && *requests.was_traced.get_or_insert_with(process::is_traced)
    });
    answer == Some(true)
}

/// Returns whether anything may wait for the work that is submitted now.
pub fn tracks_work() -> bool {
    is_requested(TRACK_LAUNCHES)
}

/// Waits for a launch on request, since cuda-gdb can lose a fault that comes as the host stops.
pub fn wait_after_launch() {
    if is_requested(AWAIT_LAUNCHES) && process::is_traced() {
        pending::wait(&[]);
    }
}

/// Waits for the GPU, since cuda-gdb can miss a breakpoint that is hit while a graph is made or a
/// module is loaded.
pub fn wait_before_loading() {
    if is_requested(TRACK_LAUNCHES) && process::is_traced() {
        pending::wait(&[]);
    }
}

/// The function in which the debugger sets its breakpoint for stops before a launch.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn warpdbg_before_launch() {
    // SAFETY: it only keeps the call from being optimised away.
    unsafe { std::arch::asm!("nop") };
}

impl Stop {
    /// Returns the stop that is due before launches that have just been numbered. Hidden launches
    /// could be of any kernel, so they end the time of each launch that a breakpoint is open for.
    pub fn before(recorder: &mut Recorder, launches: &[Launch], has_hidden: bool) -> Option<Self> {
        let (requests, counters) = (&recorder.requests, &mut recorder.kernels.counters);
        if requests.are_for_another_process() {
            return None;
        }
        let guard_stop = requests.iter().find(|word| word & GUARD_STOP != 0);
        let guard_stop = guard_stop.filter(|_| !captures::is_open());
        let is_for_number = launches.iter().any(|launch| requests.contains(launch.number))
            || has_hidden && counters.iter().any(|counts| requests.contains(counts.launches));
        let mut is_due = is_for_number;
        for (wanted, launch) in guard_stop.iter().cycle().zip(launches) {
            is_due |= std::mem::replace(&mut counters[launch.kernel as usize].guard_stop, *wanted)
                != *wanted;
        }
        is_due.then(|| Self {
            is_for_number,
            loads_kernel: requests.contains(LOADING_STOPS),
            offers_guards: guard_stop.is_some(),
        })
    }

    /// Halts for the debugger. `handle` is that of a kernel which may not be loaded yet.
    pub fn make(self, launches: &[Launch], handle: Option<usize>) {
        if !process::is_traced() {
            return;
        }
        let launched_kernels = Vec::from_iter(launches.iter().map(|launch| launch.kernel));
        // Earlier launches should be over: they could hit the breakpoint, or lose a fault at the stop.
        let is_idle = !self.is_for_number || pending::wait(&launched_kernels);
        let offer = self.offers_guards.then(guards::Offer::prepare);
        if let Some(Err(Refusal::Busy)) = offer {
            recorder::with(|recorder| {
                let counters = &mut recorder.kernels.counters;
                launched_kernels
                    .iter()
                    .for_each(|&kernel| counters[kernel as usize].guard_stop = 0);
            });
        }
        let offer = offer.and_then(Result::ok);
        if offer.is_some() || self.is_for_number && self.loads_kernel {
            handle.and_then(kernels::load);
        }
        match offer {
            Some(offer) => offer.make(|| warpdbg_before_launch()),
            None if self.is_for_number => {
                if !is_idle {
                    recorder::with(|recorder| recorder.note_omission(Omission::StopWhileBusy));
                }
                warpdbg_before_launch();
            }
            None => {}
        }
    }
}

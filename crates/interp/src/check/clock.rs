//! Vector clocks over the threads of one block.

use crate::ThreadIndex;
use crate::run::Step;

/// A point in the run of some lanes of one warp. What those lanes do at `time` belongs to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch {
    /// The thread in the warp's lane 0.
    pub first: ThreadIndex,
    pub lanes: u32,
    pub time: u32,
}

impl Epoch {
    /// Returns the point at which some lanes of a warp run a statement.
    pub fn of_step(step: &Step, lanes: u32) -> Self {
        Self { first: step.first, lanes, time: step.time as u32 }
    }

    pub fn of_thread(thread: ThreadIndex, time: u32) -> Self {
        Self { first: thread.in_lane(0), lanes: 1 << thread.lane(), time }
    }
}

/// Some lanes of a warp, with the time before which their accesses are known.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    warp: usize,
    lanes: u32,
    time: u32,
}

/// For each thread of a block, the time before which its accesses are known to be over.
///
/// Threads mostly synchronise as whole blocks and whole warps, so the clock has one time for the
/// block, and lists only the groups of lanes that are ahead of that.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Clock {
    floor: u32,
    /// The parts are sorted by warp, and no lane is in two of them.
    parts: Vec<Part>,
}

impl Clock {
    /// Returns the time before which the accesses of the whole block are known.
    #[inline]
    pub fn floor(&self) -> u32 {
        self.floor
    }

    /// Returns the time before which the accesses of all lanes of a warp are known.
    pub fn whole_warp(&self, warp: usize) -> u32 {
        let parts = &self.parts[self.parts_of(warp)];
        let is_whole = parts.iter().fold(0, |lanes, part| lanes | part.lanes) == u32::MAX;
        parts.iter().map(|part| part.time).min().filter(|_| is_whole).unwrap_or(self.floor)
    }

    fn parts_of(&self, warp: usize) -> std::ops::Range<usize> {
        let start = self.parts.partition_point(|part| part.warp < warp);
        start..start + self.parts[start..].iter().take_while(|part| part.warp == warp).count()
    }

    /// Returns the lanes of a warp whose accesses at `time` are known.
    #[inline]
    pub fn known_lanes(&self, warp: usize, time: u32) -> u32 {
        if time < self.floor {
            return u32::MAX;
        }
        let later = self.parts[self.parts_of(warp)].iter().filter(|part| time < part.time);
        later.fold(0, |lanes, part| lanes | part.lanes)
    }

    /// Makes known what some lanes of a warp have done before `time`.
    pub fn advance(&mut self, warp: usize, lanes: u32, time: u32) {
        let behind = time.checked_sub(1).map_or(0, |last| lanes & !self.known_lanes(warp, last));
        if behind == 0 {
            return;
        }
        let (range, new) = (self.parts_of(warp), Part { warp, lanes: behind, time });
        let parts = &mut self.parts[range.clone()];
        parts.iter_mut().for_each(|part| part.lanes &= !behind);
        match parts.iter_mut().find(|part| part.time == time || part.lanes == 0) {
            Some(part) => *part = Part { lanes: part.lanes | behind, ..new },
            None => return self.parts.insert(range.end, new),
        }
        self.parts.extract_if(range, |part| part.lanes == 0).for_each(drop);
    }

    /// Makes known what the whole block has done before `time`.
    pub fn advance_block(&mut self, time: u32) {
        if time > self.floor {
            self.floor = time;
            self.parts.retain(|part| part.time > time);
        }
    }

    pub fn join(&mut self, other: &Self) {
        if self != other {
            self.advance_block(other.floor);
            other.parts.iter().for_each(|part| self.advance(part.warp, part.lanes, part.time));
        }
    }

    /// Returns about how much memory the clock takes, beside its own size.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.parts[..])
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn a_clock_agrees_with_a_time_for_each_thread() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut clocks, mut tables) = ([Clock::default(), Clock::default()], [[0; 96]; 2]);
        for step in 0..2000 {
            let (at, time) = (random.usize(..2), step / 8 + random.u32(..20));
            let (warp, lanes) = (random.usize(..3), random.u32(..) | random.u32(..));
            let mut raised = [0; 96];
            match random.u32(..20) {
                0 => {
                    clocks[at].advance_block(time / 2);
                    raised.fill(time / 2);
                }
                1..5 => {
                    let other = clocks[1 - at].clone();
                    clocks[at].join(&other);
                    raised = tables[1 - at];
                }
                _ => {
                    clocks[at].advance(warp, lanes, time);
                    crate::machine::lanes(lanes).for_each(|lane| raised[32 * warp + lane] = time);
                }
            }
            tables[at].iter_mut().zip(raised).for_each(|(time, new)| *time = new.max(*time));
            for (thread, &time) in tables[at].iter().enumerate() {
                let knows = |time| clocks[at].known_lanes(thread / 32, time) >> (thread % 32) & 1;
                assert!(knows(time) == 0 && (time == 0 || knows(time - 1) == 1));
            }
        }
    }
}

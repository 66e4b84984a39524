//! Holds keys back while a command runs, so that each acts on the screen that the one before it
//! has left. Keys that come in one burst then do what they would if they were typed slowly.

use crossterm::event::KeyEvent;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

/// How long keys wait for a command. After that the program is taken to be running, and they act.
const PATIENCE: Duration = Duration::from_secs(1);
/// The time between the repeats of a key that is held down. A burst is faster, and a finger slower.
const REPEAT_INTERVALS: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(100);

/// The keys that have been pressed, and have not acted yet.
#[derive(Default)]
pub struct Typeahead {
    keys: VecDeque<KeyEvent>,
    last: Option<(KeyEvent, Instant)>,
    /// Since when the screen has been waiting for the outcome of a command, if it is.
    busy_since: Option<Instant>,
}

impl Typeahead {
    /// Queues a key. Where `moves` says that it runs the program, the repeats of a held key are
    /// dropped during a command, so that the steps do not go on after it is let go.
    pub fn push(&mut self, key: KeyEvent, moves: bool, now: Instant) {
        let is_repeat = (self.last.replace((key, now)))
            .is_some_and(|(last, at)| last == key && REPEAT_INTERVALS.contains(&(now - at)));
        let is_behind = self
            .busy_since
            .is_some_and(|since| self.keys.back() == Some(&key) || now - since >= PATIENCE);
        if !(moves && is_repeat && is_behind) {
            self.keys.push_back(key);
        }
    }

    /// Returns the next key, unless it has to wait.
    pub fn pop(&mut self, now: Instant) -> Option<KeyEvent> {
        let is_free = self.busy_since.is_none_or(|since| now - since >= PATIENCE);
        self.keys.pop_front_if(|_| is_free)
    }

    /// Returns every key that waits, for an event that must come after them.
    pub fn take_all(&mut self) -> VecDeque<KeyEvent> {
        std::mem::take(&mut self.keys)
    }

    pub fn hold(&mut self, now: Instant) {
        self.busy_since.get_or_insert(now);
    }

    pub fn release(&mut self) {
        self.busy_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crossterm::event::KeyCode;

    /// Returns how many of ten presses during one command are kept.
    fn kept(interval_ms: u64) -> usize {
        let (mut typeahead, start) = (Typeahead::default(), Instant::now());
        typeahead.hold(start);
        for press in 0..10 {
            let now = start + Duration::from_millis(press * interval_ms);
            typeahead.push(KeyCode::Char('n').into(), true, now);
        }
        assert_eq!(typeahead.pop(start), None);
        typeahead.release();
        std::iter::from_fn(|| typeahead.pop(start)).count()
    }

    #[test]
    fn only_the_repeats_of_a_held_key_are_dropped() {
        assert_eq!([0, 30, 150].map(kept), [10, 1, 10]);
    }
}

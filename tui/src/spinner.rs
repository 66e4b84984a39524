//! Progress on standard error, if that is a terminal.

use indicatif::ProgressBar;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// A spinner with a message, which appears at the first [`Self::show`].
#[derive(Default)]
pub struct Spinner(Mutex<Option<ProgressBar>>);

impl Drop for Spinner {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Spinner {
    pub fn show(&self, text: String) {
        let start = || {
            let bar = ProgressBar::new_spinner();
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        };
        let mut bar = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        bar.get_or_insert_with(start).set_message(text + " (Ctrl-C stops)");
    }

    pub fn clear(&self) {
        if let Some(bar) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            bar.finish_and_clear();
        }
    }
}

//! The manual's examples that need a GPU.

use crate::support::manual::{Suite, run_examples};
use crate::support::*;

pub fn its_examples_run() {
    let pages = [
        "docs/tutorial.md",
        "docs/states.md",
        "docs/scripts.md",
        "docs/crashes.md",
        "docs/hangs.md",
        "docs/recordings.md",
    ];
    assert!(run_examples(&Shell::new(), Suite::Gpu, &pages).0 > 20);
}

pub fn its_rerun_examples_run() {
    let pages = ["docs/reruns.md", "docs/captures.md", "docs/wrong-results.md"];
    let (commands, lines) = run_examples(&Shell::new(), Suite::Gpu, &pages);
    assert!(commands > 8 && lines > 0);
}

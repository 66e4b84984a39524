//! Times the search for a NaN in `training.py`, beside the bare run and PyTorch's anomaly detection.

use crate::support::{root, text};
use crate::{checked, timed};

const STEP_MARKER: &str = "Seconds in a step: ";

fn step_time(printed: &str) -> f64 {
    let after = printed.split_once(STEP_MARKER).expect(printed).1;
    after.lines().next().unwrap().parse().unwrap()
}

pub fn measure(has_peers: bool) {
    let script = root().join("benches/check/training.py");
    println!("Milliseconds in a steady step, and seconds for the whole command:\n");
    println!("| Model | Bare | `check` | `detect_anomaly` |\n|---|---|---|---|");
    for size in ["small", "large"] {
        let program = ["python3", text(&script), size];
        let cell = |printed: &str, whole| format!("{:.1}, {whole:.1}", 1e3 * step_time(printed));
        let unchecked = |words: &[&str]| {
            let (run, whole) = timed(120.0, words);
            cell(&run.stdout, whole)
        };
        let (bare, (run, whole)) = (unchecked(&program), checked(&program));
        let ours = cell(&run.expect_status(0).stderr, whole);
        let peer = has_peers.then(|| unchecked(&[&program[..], &["anomaly"]].concat()));
        println!("| {size} | {bare} | {ours} | {} |", peer.unwrap_or_default());
    }
}

//! Whatever else the user does, each visit to a trace counts once.

use crate::debug;
use crate::support::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const BLOCKS: u64 = 3;
const MARKS: [&str; 4] = ["// noted", "// round", "// upper", "// stored"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC; each_visit_counts_once]
}

fn at(mark: &str) -> String {
    location("visits.cu", mark)
}

/// Every value of `turn` with which a thread comes to each mark, by the kernel's arithmetic.
fn turns(mark: &str, thread: u64) -> Vec<u64> {
    let count = thread % 3;
    match mark {
        "// round" => vec![0, count],
        "// upper" if thread & 4 == 0 => Vec::new(),
        "// stored" => Vec::from_iter((!thread.is_multiple_of(5)).then_some(2 * count)),
        _ => (0..2 * count).collect(),
    }
}

fn command() -> impl Strategy<Value = String> {
    let moves = ["next", "step", "stepi", "stepi 5", "next 3", "finish", "continue", "until"];
    let stop = (prop::sample::select(&MARKS[..]), 0..BLOCKS, 0..64, 0..4).prop_map(
        |(mark, block, thread, kind)| match kind {
            0 => format!("tbreak {}", at(mark)),
            1 => format!("tbreak {} block {block}", at(mark)),
            2 => format!("break {} block {block} thread {thread}", at(mark)),
            _ => format!("break {} limit 2 if threadIdx.x == {thread}", at(mark)),
        },
    );
    prop_oneof![
        6 => prop::sample::select(moves.to_vec()).prop_map(str::to_owned),
        2 => stop,
        2 => (0..BLOCKS, 0..64).prop_map(|(block, thread)| format!("focus block {block} thread {thread}")),
    ]
}

fn each_visit_counts_once() {
    let config = Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..Config::default()
    };
    let check = |commands: Vec<String>| {
        let traces = MARKS.map(|mark| format!("trace {} print turn", at(mark)));
        let all = traces.iter().chain(&commands).map(String::as_str).chain(["continue 1000"]);
        let run = debug("visits.cu", DEBUG, BLOCKS as u32, &Vec::from_iter(all));
        prop_assert!(run.status != 101 && !run.all("exited").is_empty(), "{}", run.stderr);
        // Going back to a thread that has exited repeats what comes after.
        prop_assume!(!run.stdout.contains("goes back"));
        let visits = rows(&run.list("trace"), "breakpoint block.0 thread.0 variables.0.value");
        let mut seen: Vec<[u64; 4]> = serde_json::from_value(visits).unwrap();
        let threads = (0..BLOCKS * 64)
            .flat_map(|rank| (2..).zip(MARKS).map(move |(number, mark)| (number, mark, rank)));
        let expected = threads.flat_map(|(number, mark, rank)| {
            turns(mark, rank % 64).into_iter().map(move |turn| [number, rank / 64, rank % 64, turn])
        });
        let mut expected: Vec<_> = expected.collect();
        seen.sort_unstable();
        expected.sort_unstable();
        prop_assert!(seen == expected, "{} visits, not {}", seen.len(), expected.len());
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(command(), 0..24), check).unwrap();
}

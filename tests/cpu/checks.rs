//! `check`, on the bugs and the look-alikes of `silent.cu`. What is expected is read off the source.

use crate::support::*;
use crate::{NVCC, kernel};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        check_finds_each_bug,
        check_passes_correct_kernels,
        check_gives_the_operands_of_a_nan,
        check_names_a_nan_in_the_input,
        check_opens_a_finding_at_its_moment,
        check_never_calls_a_part_clean,
    ]
}

/// A file of kernels that take `in` and `out`.
pub struct Samples(pub &'static str);

const SILENT: Samples = Samples("silent.cu");

/// A kernel and its one finding: the kind, the count of threads, the first, and the other side.
pub type Case = (&'static str, &'static str, u32, Value, Value);

impl Samples {
    /// Runs commands on a kernel that has 4 blocks, and `in[i] == i`.
    pub fn run(&self, name: &str, flags: &str, commands: &[&str]) -> Run {
        let launch = ["--grid=4", "--block=128", "--arg=count:512", "--arg=zeros:512"];
        kernel(&[&[&build(self.0, flags), name], &launch[..]].concat(), commands)
    }

    pub fn line(&self, mark: &str) -> u64 {
        line_of(self.0, &format!("// {mark}"))
    }

    pub fn at(&self, block: u32, thread: u32, mark: &str) -> Value {
        json!([block, thread, self.line(mark)])
    }

    pub fn nobody() -> Value {
        json!([null, null, null])
    }

    pub fn expect_findings(&self, cases: &[Case]) {
        for flags in [OPTIMISED, DEBUG] {
            cases.iter().for_each(|case| self.expect_finding(flags, case));
        }
    }

    pub fn expect_finding(&self, flags: &str, (name, what, count, first, other): &Case) {
        let run = self.run(name, flags, &["check"]);
        let facts = |finding: &Value| {
            json!([finding["what"], finding["count"], party(finding), party(&finding["other"])])
        };
        let found = Vec::from_iter(findings(&run).iter().map(facts));
        let report = run.one("check");
        assert_eq!(found, [json!([what, count, first, other])], "{name} {flags}: {report}");
        assert_eq!(run.expect_status(1).one("check")["complete"], true);
    }

    pub fn expect_clean(&self, names: &[&str]) {
        for flags in [OPTIMISED, DEBUG] {
            for name in names {
                let found = self.run(name, flags, &["check"]).expect_status(0).one("check");
                let verdict = json!([found["complete"], found["findings"]]);
                assert_eq!(verdict, json!([true, []]), "{name}");
                assert_eq!(found["launches"][0]["checked_blocks"], 4);
            }
        }
    }
}

pub fn silent(name: &str, flags: &str, commands: &[&str]) -> Run {
    SILENT.run(name, flags, commands)
}

pub fn line(mark: &str) -> u64 {
    SILENT.line(mark)
}

fn party(side: &Value) -> Value {
    json!([side["block"][0], side["thread"][0], side["line"]])
}

fn findings(run: &Run) -> Vec<Value> {
    run.one("check")["findings"].as_array().unwrap().clone()
}

fn check_finds_each_bug() {
    let (none, at) = (Samples::nobody(), |block, thread, mark| SILENT.at(block, thread, mark));
    let after = |thread: u32, mark| json!([0, thread, line(mark) + 1]);
    let barrier = "divergent-barrier";
    let cases = [
        ("late_barrier", "race", 4 * 32, at(0, 0, "racy sum"), at(0, 32, "racy sum")),
        ("lockstep", "race", 512, at(0, 0, "neighbour's read"), at(0, 1, "lane's write")),
        ("lost_update", "race", 4, at(0, 0, "across blocks"), at(1, 0, "across blocks")),
        ("unfenced", "race", 3, at(3, 0, "gathered"), at(0, 5, "partial result")),
        ("late_zero", "race", 1, at(0, 0, "zeroed"), at(1, 0, "added")),
        ("early_reset", "race", 1, at(0, 0, "counted"), at(3, 0, "reset")),
        ("half_filled", "uninitialised", 4 * 32, at(0, 96, "unfilled"), at(0, 96, "unfilled")),
        ("dirty_counts", "uninitialised", 512 / 8, at(0, 7, "uncounted"), at(0, 7, "uncounted")),
        ("one_past", "out-of-bounds", 1, at(3, 127, "one past"), none.clone()),
        ("into_neighbour", "out-of-bounds", 4, at(0, 127, "into right"), none.clone()),
        ("one_byte", "out-of-bounds", 1, at(1, 200 - 128, "one byte"), none.clone()),
        ("skewed", "misaligned", 1, at(0, 3, "skewed"), none),
        ("partial_barrier", barrier, 4 * 64, at(0, 0, "only half"), after(64, "only half")),
        ("idle_lanes", barrier, 4 * 64, at(0, 0, "even lanes"), after(1, "even lanes")),
        ("two_barriers", barrier, 4 * 32, at(0, 0, "first warp's"), at(0, 32, "the others'")),
        ("roots", "nan", 1, at(2, 300 - 256, "bad root"), at(2, 300 - 256, "root stored")),
    ];
    SILENT.expect_findings(&cases);
}

fn check_passes_correct_kernels() {
    let names = [
        "fenced",
        "doubled",
        "histogram",
        "swap_loop",
        "warp_sum",
        "padding",
        "masked_softmax",
        "early_return",
        "same_flag",
        "locked",
        "aggregated",
        "last_resets",
        "handed_on",
    ];
    SILENT.expect_clean(&names);
}

fn check_gives_the_operands_of_a_nan() {
    // The largest half is 65504, and 65520 rounds up from it.
    let too_wide = (0..).find(|me| me * 200 >= 65520).unwrap();
    for flags in [OPTIMISED, DEBUG] {
        let made = |name| {
            let report = silent(name, flags, &["check"]).one("check");
            rows(&report["findings"], "what operation operands count")
        };
        assert_eq!(made("roots"), json!([["nan", "sqrt", [-4.0], 1]]));
        assert_eq!(
            made("overflow"),
            json!([["inf", "exp", [100.0], 1], ["nan", "div", ["inf", "inf"], 1]])
        );
        let term: f64 = 2_f32.powi(127).to_string().parse().unwrap();
        assert_eq!(made("atomic_overflow"), json!([["inf", "add", [term, term], 1]]));
        assert_eq!(made("high_half"), json!([["inf", "mul", [260.0, 260.0], 1]]));
        let steep = (0..512).filter(|me| f64::from(me / 2 * 3).cosh().is_infinite()).count();
        for (name, count) in [("pole", 1), ("steep", steep)] {
            assert_eq!(rows(&made(name), "0 3"), json!([["inf", count]]), "{name} {flags}");
        }
        assert_eq!(made("log_of_zero"), json!([["inf", "log", [0.0], 1]]));
        assert_eq!(
            made("narrowed"),
            json!([["inf", "cvt", [f64::from(too_wide * 200)], 512 - too_wide]])
        );
    }
}

fn check_names_a_nan_in_the_input() {
    let values = floats((0..512).map(|at| if at == 130 { f32::NAN } else { 1.0 }));
    let input = format!("--arg={}", text(&written("one_nan.npy", npy("<f4", &values))));
    let program = build("silent.cu", DEBUG);
    let words = [&program, "doubled", "--grid=4", "--block=128", &input, "--arg=zeros:512"];
    let run = kernel(&words, &["check"]);
    let [report] = &findings(&run)[..] else { panic!("{}", run.stdout) };
    assert_has(report, json!({"in_input": true, "nearest.name": "in", "nearest.element": 130}));
    assert_eq!(
        json!([party(report), report["other"]["thread"][0]]),
        json!([[1, 2, line("given")], (127 - 2) ^ 1])
    );
}

fn check_opens_a_finding_at_its_moment() {
    let commands =
        ["check", "finding", "print shifted", "finding 1 other", "print root", "finding 2"];
    let run = silent("roots", DEBUG, &commands);
    let stops = run.all("stopped");
    assert_eq!(party(&stops[2]), json!([2, 44, line("root stored")]));
    assert_eq!(run.all("print").last().unwrap()["variable"]["value"], "NaN");
    assert_eq!(run.all("print")[0]["variable"]["value"], -4.0);
    assert_says(&run.stderr, "no finding 2");
    // The first four blocks' overruns lie before it, and have been passed over.
    let run = silent("one_past", DEBUG, &["check", "finding", "stepi"]);
    assert_eq!(run.one("explain")["culprits"][0]["nearest"]["element"], 512);
}

fn check_never_calls_a_part_clean() {
    let program = build("silent.cu", OPTIMISED);
    let launch = ["--grid=1,65535,65535", "--block=1", "--arg=zeros:1", "--arg=zeros:1"];
    let words = [&[&program, "same_flag", "--timeout=3"], &launch[..]].concat();
    let report = kernel(&words, &["check"]).expect_status(4).one("check");
    assert_eq!(json!([report["complete"], report["findings"]]), json!([false, []]));
    assert_eq!(report["unchecked"][0]["reason"], "time-limit");
    assert!(report["launches"][0]["checked_blocks"].as_u64().unwrap() < 65535 * 65535);
}

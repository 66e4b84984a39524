//! Whole buffers: `stats`, `dump`, `diff` and `map`.

use crate::NVCC;
use crate::checks::{line, silent};
use crate::support::needs::{DEBUG, scratch};
use crate::support::{Run, npy, read_npy, text};
use serde_json::json;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC; stats_takes_a_whole_allocation, dump_writes_for_numpy, diff_counts_and_sets_the_status]
}

/// With all of `out` stored but the last warp's part, from 480 on.
fn after_roots(commands: &[&str]) -> Run {
    silent("roots", DEBUG, &[&["watch -l out[479]", "continue"], commands].concat())
}

fn root(index: u16) -> f32 {
    if index == 300 { f32::NAN } else { f32::from(index).sqrt() * 2.0 + 1.0 }
}

fn stats_takes_a_whole_allocation() {
    let run = after_roots(&["stats out", "stats in + 12", "map out by 100"]);
    let [out, shifted] = &run.all("stats")[..] else { panic!("{}", run.stdout) };
    assert_eq!(
        json!([out["count"], out["nan"], out["first_nan"], out["max"]["index"]]),
        json!([512, 1, 300, 479])
    );
    assert_eq!(
        json!([shifted["mean"], shifted["min"]["index"], shifted["max"]["index"]]),
        json!([255.5, -12, 499])
    );
    assert_eq!(json!([run.one("map")["rows"], run.one("map")["columns"]]), json!([6, 100]));
}

fn dump_writes_for_numpy() {
    let path = scratch().join("with space.npy");
    let dump = |place| format!("dump \"{}\" {place}", text(&path));
    after_roots(&[&dump("out[4..7]")]).expect_status(0);
    let (header, bytes) = read_npy(&path);
    assert_eq!(header, "{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}");
    assert_eq!(bytes, [4, 5, 6].map(|at| root(at).to_le_bytes()).concat());
    // The upper halves of 1.0 and 2.0, as NumPy has no bfloat16.
    after_roots(&[&dump("((__nv_bfloat16*)in)[3..6]")]).expect_status(0);
    let written = read_npy(&path).1;
    assert_eq!(written, [1_f32, 0.0, 2.0].map(f32::to_le_bytes).concat());
    let stop = format!("tbreak silent.cu:{}", line("unfilled"));
    silent("half_filled", DEBUG, &[&stop, "continue", &dump("cell")])
        .expect_error(2, "some of cell is");
    assert_eq!(read_npy(&path).1, written);
}

fn diff_counts_and_sets_the_status() {
    let diff = |name: &str, file: Vec<u8>, more: &str| {
        let path = scratch().join(name);
        std::fs::write(&path, file).unwrap();
        after_roots(&[&format!("diff out[100..400] {} {more}", text(&path))])
    };
    let shifted = |at| {
        f64::from(root(at))
            + [(150, 0.01), (200, 0.5)].iter().find(|own| own.0 == at).map_or(0.0, |own| own.1)
    };
    let doubles = npy("<f8", &Vec::from_iter((100..400).flat_map(|at| shifted(at).to_le_bytes())));
    let found = diff("a.npy", doubles.clone(), "").expect_status(1).one("diff");
    assert_eq!(
        json!([found["differing"], found["first"]["index"], found["worst"]["index"]]),
        json!([2, 150, 200])
    );
    assert_eq!(diff("a.npy", doubles.clone(), "absolute 0.1").one("diff")["differing"], 1);
    diff("a.npy", doubles.clone(), "tolerance 0.1").expect_status(0);
    let big_endian = Vec::from_iter(
        (100..400).flat_map(|at| if at == 300 { 0.0 } else { root(at) }.to_be_bytes()),
    );
    let found = diff("b.npy", npy(">f4", &big_endian), "tolerance 9").expect_status(1).one("diff");
    assert_eq!(found["first"], json!({"index": 300, "value": "NaN", "expected": 0.0}));
    diff("c.npy", npy("<f4", &[0; 8]), "")
        .expect_error(2, "it has 2 elements, and out[100..400] has 300");
    diff("d.npy", doubles[..200].to_vec(), "").expect_error(2, "cut short");
}

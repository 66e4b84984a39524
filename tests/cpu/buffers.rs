//! Whole buffers: `stats`, `dump`, `diff` and `map`.

use crate::NVCC;
use crate::checks::{line, silent};
use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC; stats_takes_a_whole_allocation, dump_writes_for_numpy, diff_counts_and_sets_the_status, diff_reads_safetensors]
}

/// Runs commands once `roots` has stored all of `out` but the last warp's part, from 480 on.
fn after_roots(commands: &[&str]) -> Run {
    silent("roots", DEBUG, &[&["watch -l out[479]", "continue"], commands].concat())
}

fn root(index: u16) -> f32 {
    if index == 300 { f32::NAN } else { f32::from(index).sqrt() * 2.0 + 1.0 }
}

fn stats_takes_a_whole_allocation() {
    let run = after_roots(&["stats out", "stats in + 12", "map out by 100"]);
    let [out, shifted] = &run.all("stats")[..] else { panic!("{}", run.stdout) };
    assert_has(out, json!({"count": 512, "nan": 1, "first_nan": 300, "max.index": 479}));
    assert_has(shifted, json!({"mean": 255.5, "min.index": -12, "max.index": 499}));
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
    let saved = read_npy(&path).1;
    assert_eq!(saved, [1_f32, 0.0, 2.0].map(f32::to_le_bytes).concat());
    let stop = format!("tbreak silent.cu:{}", line("unfilled"));
    silent("half_filled", DEBUG, &[&stop, "continue", &dump("cell")])
        .expect_error(2, "some of cell is");
    assert_eq!(read_npy(&path).1, saved);
}

fn diff_reads_safetensors() {
    let header = r#"{"ramp": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]},
        "other": {"dtype": "F32", "shape": [3], "data_offsets": [6, 18]}}"#;
    // 1, 2 and 3 in bfloat16.
    let (ramp, length) = ([0x80, 0x3f, 0, 0x40, 0x40, 0x40], (header.len() as u64).to_le_bytes());
    let file = [&length[..], header.as_bytes(), &ramp, &floats([1.0, 5.0, 3.0])].concat();
    let (whole, cut) = (written("a.safetensors", &file), written("cut.safetensors", &file[..40]));
    let diff = |path, name: &str| after_roots(&[&format!("diff in[1..4] {}{name}", text(path))]);
    let first =
        |name| after_roots(&[&format!("diff in[1..4] {}:{name}", text(&whole))]).one("diff");
    assert_has(&first("ramp"), json!({"count": 3, "differing": 0}));
    assert_has(&first("other"), json!({"differing": 1, "first.expected": 5.0}));
    diff(&whole, "").expect_error(2, "one of: other, ramp");
    diff(&cut, "").expect_error(2, "no .safetensors file");
    diff(&written("saved.pt", "PK"), "").expect_error(2, "convert it with safetensors");
}

fn diff_counts_and_sets_the_status() {
    let diff = |name: &str, file: Vec<u8>, more: &str| {
        let path = written(name, file);
        after_roots(&[&format!("diff out[100..400] {} {more}", text(&path))])
    };
    let shifted = |at| {
        f64::from(root(at))
            + [(150, 0.01), (200, 0.5)]
                .iter()
                .find(|shift| shift.0 == at)
                .map_or(0.0, |shift| shift.1)
    };
    let doubles = npy("<f8", &Vec::from_iter((100..400).flat_map(|at| shifted(at).to_le_bytes())));
    let report = diff("a.npy", doubles.clone(), "").expect_status(1).one("diff");
    assert_has(&report, json!({"differing": 2, "first.index": 150, "worst.index": 200}));
    assert_eq!(diff("a.npy", doubles.clone(), "absolute 0.1").one("diff")["differing"], 1);
    diff("a.npy", doubles.clone(), "tolerance 0.1").expect_status(0);
    let big_endian = Vec::from_iter(
        (100..400).flat_map(|at| if at == 300 { 0.0 } else { root(at) }.to_be_bytes()),
    );
    let report = diff("b.npy", npy(">f4", &big_endian), "tolerance 9").expect_status(1).one("diff");
    assert_eq!(report["first"], json!({"index": 300, "value": "NaN", "expected": 0.0}));
    diff("c.npy", npy("<f4", &[0; 8]), "")
        .expect_error(2, "it has 2 elements, and out[100..400] has 300");
    diff("d.npy", doubles[..200].to_vec(), "").expect_error(2, "cut short");
}

//! The forms that sm_100 has added, which an H100 cannot run. The PTX manual defines each by
//! instructions that are held against the H100, and each must give what those give.

use super::form::Form;
use super::interpret;

#[track_caller]
fn assert_same(later: &str, earlier: &str, operands: [&str; 3]) {
    let operands = operands.map(str::to_owned);
    let run = |text: &str| {
        interpret(&Form { text: text.into(), operands: operands.clone(), bound: None }, false)
            .unwrap()
    };
    assert!(run(later) == run(earlier), "{later} differs from {earlier}");
}

#[test]
fn pairs_of_floats_are_computed_half_by_half() {
    for form in ["add.rn", "sub.rz", "mul.rp", "mul.rn.ftz", "add.ftz", "fma.rn", "fma.rm.ftz"] {
        let line = |ty: &str, part: &str| {
            let third = if form.starts_with("fma") { format!(", c{part}") } else { String::new() };
            format!("{form}.{ty} d{part}, a{part}, b{part}{third}")
        };
        let halves = format!("{}; {}; mov.b64 d64, {{d0, d1}}", line("f32", "0"), line("f32", "1"));
        assert_same(&(line("f32x2", "64") + "; mov.b64 {d0, d1}, d64"), &halves, ["f32"; 3]);
    }
}

#[test]
fn an_extreme_of_three_is_two_of_two() {
    for form in ["min", "max", "min.NaN", "max.ftz", "max.ftz.NaN"] {
        let twice = format!("{form}.f32 d0, a0, b0; {form}.f32 d0, d0, c0");
        assert_same(&format!("{form}.f32 d0, a0, b0, c0"), &twice, ["f32"; 3]);
        let magnitudes =
            ["a0", "b0", "c0"].map(|it| format!("and.b32 {it}, {it}, 0x7fffffff; ")).concat();
        assert_same(&format!("{form}.abs.f32 d0, a0, b0, c0"), &(magnitudes + &twice), ["f32"; 3]);
    }
}

#[test]
fn a_reduction_of_floats_is_a_tree_of_shuffles() {
    for form in ["min", "max", "min.NaN", "max.NaN"] {
        let step = |by| format!("; shfl.sync.bfly.b32 t0, d0, {by}, 31, -1; {form}.f32 d0, d0, t0");
        let tree = [1, 2, 4, 8, 16].map(step).concat();
        assert_same(
            &format!("redux.sync.{form}.f32 d0, a0, -1"),
            &format!("mov.b32 d0, a0{tree}"),
            ["f32"; 3],
        );
        assert_same(
            &format!("redux.sync.{form}.abs.f32 d0, a0, -1"),
            &format!("and.b32 d0, a0, 0x7fffffff{tree}"),
            ["f32"; 3],
        );
    }
}

#[test]
fn mixed_sums_widen_their_narrow_operands() {
    for narrow in ["f16", "bf16"] {
        let widened = format!("cvt.f32.{narrow} t0, a16; cvt.f32.{narrow} t1, b16;");
        let operands = [narrow, narrow, "f32"];
        for form in ["add.rn", "sub.rz", "sub.rm", "add.rp.sat"] {
            assert_same(
                &format!("{form}.f32.{narrow} d0, a16, c0"),
                &format!("{widened} {form}.f32 d0, t0, c0"),
                operands,
            );
        }
        assert_same(
            &format!("fma.rn.f32.{narrow} d0, a16, b16, c0"),
            &format!("{widened} fma.rn.f32 d0, t0, t1, c0"),
            operands,
        );
    }
}

#[test]
fn a_load_of_eight_words_is_two_of_four() {
    let halves =
        "ld.global.v4.b32 {d0, d1, d2, d3}, [ga]; ld.global.v4.b32 {d4, d5, d6, d7}, [ga+16]";
    assert_same(
        "ld.global.L2::evict_last.v8.b32 {d0, d1, d2, d3, d4, d5, d6, d7}, [ga]",
        halves,
        ["u32"; 3],
    );
}

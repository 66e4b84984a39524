//! The first NaN in the programs of `training.py`. The right answers are read off that file.

use super::*;
use libtest_mimic::Trial;
use std::process::Command;

const SOURCE: &str = "training.py";

/// Returns the trials that run on any device.
pub fn trials(needs: &[Need]) -> Vec<Trial> {
    let mut all = crate::trials![needs;
        a_saved_call_makes_its_nan_again,
        one_rank_is_named_for_all,
        a_scaler_does_not_hide_a_lasting_nan,
    ];
    for (arguments, operator, index) in [
        ("masked_row", "softmax", json!([5, 0])),
        ("masked_row compile", "softmax", json!([5, 0])),
        ("masked_row scaler", "softmax", json!([5, 0])),
        ("masked_row thread checkpoint", "softmax", json!([5, 0])),
        ("root_of_zero", "mul", json!([0, 0])),
        ("root_of_zero compile", "mul", json!([0, 0])),
        ("in_place", "log_", json!([6, 2])),
        ("overflow", "div", json!([0, 0])),
        ("narrow", "_to_copy", json!([0])),
        ("hidden_by_where", "sqrt", json!([0, 0])),
        ("unused_result", "log", json!([1])),
    ] {
        let test = move || assert_first_nan(arguments, operator, index);
        all.push(trial(format!("the_first_nan_is_named({arguments})"), needs, test));
    }
    all.push(trial("a_nan_in_the_data_is_told_apart", needs, || {
        let expected = json!({"in_input": true, "line": line_of(SOURCE, "# plants from_data")});
        assert_has(
            &checked("from_data bad").expect_status(1).one("check")["findings"][0],
            expected,
        );
    }));
    for arguments in ["masked_row scaler", "masked_row compile", "masked_again", "unset"] {
        let name = format!("healthy_training_is_unchanged({arguments})");
        all.push(trial(name, needs, move || assert_healthy(arguments)));
    }
    all
}

fn checked(arguments: &str) -> Run {
    let mut command = warpdbg();
    command.args(["check", "--json", "--", "python3"]).arg(source(SOURCE));
    Run::of(command.args(arguments.split(' ')).env("XDG_CACHE_HOME", scratch()))
}

pub fn assert_first_nan(arguments: &str, operator: &str, index: Value) {
    let report = checked(&format!("{arguments} bad")).expect_status(1).one("check");
    let layer = arguments.split(' ').next().unwrap();
    let line = line_of(SOURCE, &format!("# plants {layer}"));
    let expected = json!([["nan", line, format!("aten::{operator}"), index]]);
    assert_eq!(rows(&report["findings"], "what line operator.name operator.index"), expected);
    let (finding, at) = (&report["findings"][0], |mark| location(SOURCE, mark));
    match layer {
        "masked_row" if !arguments.contains("graph") => assert_says(finding, "is all -inf"),
        "root_of_zero" => {
            assert_has(finding, json!({"operator.backward": "PowBackward0"}));
            let root = at("# takes the root");
            assert_says(finding, &format!("SqrtBackward0, for the forward call at {root}"));
        }
        "overflow" => assert_says(finding, &format!("from aten::exp, at {}", at("# overflows"))),
        _ => {}
    }
}

pub fn assert_healthy(arguments: &str) {
    let bare = succeed(Command::new("python3").arg(source(SOURCE)).args(arguments.split(' ')));
    let run = checked(arguments).expect_status(0);
    assert!(run.stderr.contains(&bare.stdout), "{}\nagainst\n{}", run.stderr, bare.stdout);
    assert!(run.one("check")["operator_calls"].as_u64() > Some(100));
}

fn a_saved_call_makes_its_nan_again() {
    let report = checked("masked_row bad").one("check");
    assert_has(&report["findings"][0], json!({"operator.call": 4, "operator.step": 3}));
    let advice = items(&report["notes"]).iter().find_map(|it| it.as_str()?.split_once("call: "));
    let (load, call) = advice.unwrap().1.split_once("; ").unwrap();
    let script = format!("import torch; {load}; print({call}.isnan().nonzero()[0].tolist())");
    assert_eq!(succeed(Command::new("python3").args(["-c", &script])).stdout, "[5, 0]\n");
}

fn one_rank_is_named_for_all() {
    let ranks = ["python3", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"];
    let path = source(SOURCE);
    let report =
        check(&[&["--"], &ranks[..], &[text(&path), "masked_row", "ranks", "bad"]].concat(), 1);
    assert_eq!(column(&report["findings"], "operator.name"), json!(["aten::softmax"]));
}

fn a_scaler_does_not_hide_a_lasting_nan() {
    let report = checked("root_of_zero scaler long bad").expect_status(1).one("check");
    assert_eq!(report["findings"][0]["line"], line_of(SOURCE, "# plants root_of_zero"));
}

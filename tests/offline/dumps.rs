//! Values in real dumps. Every expected value follows from the kernel's own arithmetic.

use crate::support::net::{CASES, assert_case};
use crate::support::*;

#[test]
fn every_net_dump_reads_right() {
    CASES.iter().for_each(|case| assert_case(case, &[]));
}

#[test]
fn spilled_variables_say_so_and_where() {
    for (dump, at_least) in [("net_spill.line31", 2), ("net_spill.line58", 15)] {
        let locals = on_dump(dump, &["locals"]).one("locals");
        let variables = items(&locals["variables"]).iter();
        let spilled = Vec::from_iter(variables.filter(|variable| variable["state"] == "spilled"));
        assert!(spilled.len() >= at_least);
        spilled.iter().for_each(|variable| assert_says(&variable["where"], "local[R1+"));
    }
}

#[test]
fn a_kernel_from_nvrtc_reads_without_its_source_or_global_memory() {
    let run = on_dump("jit_cupy", &["focus thread 9", "locals", "print a[0]", "list"]);
    assert_locals(&run.one("locals"), &json!({"i": 9, "v": null}));
    let element = &run.one("print")["variable"];
    assert_eq!((&element["state"], &element["reason"]), (&json!("unknown"), &json!("not-in-dump")));
    run.expect_error(2, "--source-dir");
}

#[test]
fn registers_under_driver_code_give_no_number() {
    let locals = on_dump("crash_G.assert", &["locals"]).one("locals");
    assert_eq!((&locals["block"], &locals["thread"]), (&json!([3, 0, 0]), &json!([8, 0, 0])));
    assert_locals(&locals, &json!({"me": null, "slot": null, "limit": 16}));
    assert_eq!(named(&locals["variables"], "me")["reason"], "not-saved");
}

fn print_all(dump: &str, setup: &[&str], cases: &[(&str, serde_json::Value)]) {
    let variables = printed_in_dump(dump, setup, cases.iter().map(|(expression, _)| *expression));
    for ((expression, expected), variable) in cases.iter().zip(variables) {
        assert_eq!(&plain(&variable), expected, "{expression}: {variable}");
    }
}

#[test]
fn expressions_follow_c() {
    print_all(
        "net_G.line35",
        &["focus block 1 thread 37"],
        &[
            ("me + 2 * -3 % 4", json!(99)),
            ("me / 2 + wide", json!(100.5)),
            ("1u - 2", json!(u32::MAX)),
            ("-1 < 0u", json!(false)),
            ("(char)(me * 2) >> 1", json!(-27)),
            ("0x7fffffff + 1", json!(i32::MIN)),
            ("1ll << 40 | 1", json!((1_i64 << 40) + 1)),
            ("(int)-2.9f", json!(-2)),
            ("me > 100 ? hist[1] : 0.5", json!(102)),
            ("np->links[me % np->nodes]", json!({"count": 3, "first": 20})),
            ("(*np).weights[l.first..l.first + 2]", json!([5, 5.25])),
            ("*hist@2", json!([101, 102])),
            ("*(&hist[1] + 2)", json!(104)),
            ("&hist[3] - hist", json!(3)),
            ("((Link *)hist)->first", json!(102)),
            ("sizeof(Net) + sizeof hist + sizeof(float4)", json!(24 + 16 + 16)),
            ("blockIdx.x * blockDim.x + threadIdx.x + gridDim.x", json!(105)),
            ("gain[2] + launches", json!(10)),
            ("max(me, n) + abs(-1)", json!(257)),
            ("me / 0", json!(null)),
            ("1.0 / 0", json!("inf")),
        ],
    );
    let run = on_dump("net_G.line35", &["focus block 1 thread 37", "print me", "print/x me"]);
    let prints = run.all("print");
    assert_eq!(prints[1]["variable"]["display"], "0x65");
    let register = format!("${}", prints[0]["variable"]["where"].as_str().unwrap());
    print_all("net_G.line35", &["focus block 1 thread 37"], &[(&register, json!(101))]);
}

#[test]
fn death_carries_through_expressions() {
    let expressions = ["late + 1", "np->weights[late]", "hist[0]", "0 && late"];
    let variables = printed_in_dump("net_G.line24", &[], expressions);
    assert_eq!(column(&json!(variables), "state"), json!(["dead", "dead", "dead", "live"]));
    assert!(variables[..3].iter().all(|variable| variable.get("value").is_none()));
}

#[test]
fn types_as_cuda_programmers_use_them() {
    let in_method = [("held", json!(0.5)), ("this->held + more", json!(7.5))];
    print_all("types_G", &["focus thread 7"], &in_method);
    print_all(
        "types_G",
        &["focus thread 7", "up"],
        &[
            ("small", json!(7.5)),
            ("pair", json!({"x": 7, "y": -0.25})),
            ("brain", json!(-14)),
            ("tiny + coarse", json!(-22.5)),
            ("vector", json!({"x": 7, "y": 1, "z": 2, "w": 3})),
            ("bytes", json!({"x": 200, "y": 7})),
            ("odd && letter == 'h' && phase == Phase::Cold", json!(true)),
            ("phase", json!(-2)),
            ("flags", json!({"ready": 1, "level": -3, "id": 0x12_3456_789a_u64})),
            ("word", json!({"real": 1, "bits": 0x3f80_0000})),
            ("ring.next->next->next->size", json!(-1_i64 << 40)),
            ("ring.id + alias + *in_local", json!(21)),
            ("&alias == in_local", json!(true)),
            ("tile", json!([[0, 10, 20], [30, 40, 50]])),
            (
                "in_shared[1] + in_constant[3] + primes[0] + tables::primes[1]",
                json!(40 + 7 + 2 + 3),
            ),
            ("dynamic[30..32]", json!([1030, 1031])),
            ("settings", json!({"steps": 9, "rates": [0.5, 1.5, 2.5]})),
            ("scale", json!({"me": 7})),
            ("counter", json!(2.5)),
            ("big[298..300]", json!([298 * 298, 299 * 299])),
        ],
    );
    let prints = on_dump("types_G", &["up", "print big", "print phase"]).all("print");
    let big = &prints[0]["variable"];
    assert_eq!((&big["length"], items(&big["children"]).len()), (&json!(300), 100));
    assert_eq!(prints[1]["variable"]["display"], "Hot");
}

#[test]
fn the_drivers_rounded_size_is_not_given_as_a_length() {
    assert_eq!(
        on_dump("types_G", &["up", "print dynamic"]).one("print")["variable"]["type"],
        "int[]"
    );
    on_dump("types_G", &["up", "print sizeof dynamic"]).expect_error(2, "length of this int[]");
}

#[test]
fn why_names_the_lines() {
    let why = on_dump("net_G.line31", &["why late"]).one("why");
    let assignment = line_of("net.cu", "int late =");
    assert_has(&why, json!({"assigned_on": [assignment], "readable_on.0": assignment + 1}));
    assert_says(&why["explanation"], &format!("not assigned until line {assignment}"));
}

#[test]
fn ranges_charts_a_function_from_a_dump() {
    let chart = run(&["ranges", &dump("net_G.line12"), "scale"]).expect_status(0).stdout;
    insta::assert_snapshot!(chart, @r"
    scale in net.cu, sm_90
          ┌ v
          │ ┌ k
          │ │ ┌ g
          │ │ │ ┌ r
       10         __device__ __noinline__ float scale(float v, int k) {
       11 ● ● · ·   float g = gain[k & 3];
       12 ● ● ● ·   float r = v * g;
       13 ● ● ● ●   return r;
          ● live  ◐ spilled  ◌ maybe unassigned  ◍ maybe stale  · not assigned yet  ○ dead  ? unknown
    ");
}

#[test]
fn focus_by_warp_and_lane_and_its_refusals() {
    let focus = on_dump("net_G.line31", &["cuda block (2, 0, 0) warp 1 lane 5"]).one("focus");
    assert_eq!((&focus["block"], &focus["thread"]), (&json!([2, 0, 0]), &json!([37, 0, 0])));
    on_dump("net_G.line31", &["focus block 4"])
        .expect_error(2, "outside the grid, which has 4 blocks of 64 threads");
    on_dump("crash_G.assert", &["focus block 0 thread 0"]).expect_error(2, "has exited");
}

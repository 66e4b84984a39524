//! Values in real dumps. Every expected value follows from the kernel's own arithmetic.

use crate::support;
use crate::support::net::{CASES, assert_case};
use crate::support::{assert_locals, line_of, named, on_dump, plain, run};
use serde_json::json;

#[test]
fn every_net_dump_reads_right() {
    CASES.iter().for_each(|case| assert_case(case, &[]));
}

#[test]
fn spilled_variables_say_so_and_where() {
    for (dump, at_least) in [("net_spill.line31", 2), ("net_spill.line58", 15)] {
        let locals = on_dump(dump, &["locals"]).one("locals");
        let spilled: Vec<_> = locals["variables"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|v| v["state"] == "spilled")
            .collect();
        assert!(spilled.len() >= at_least);
        assert!(
            spilled
                .iter()
                .all(|variable| variable["where"].as_str().unwrap().contains("local[R1+"))
        );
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
    let prints: Vec<_> =
        cases.iter().map(|(expression, _)| format!("print {expression}")).collect();
    let commands: Vec<_> = setup.iter().copied().chain(prints.iter().map(String::as_str)).collect();
    for ((expression, expected), report) in
        cases.iter().zip(on_dump(dump, &commands).expect_status(0).all("print"))
    {
        assert_eq!(&plain(&report["variable"]), expected, "{expression}: {report}");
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
    print_all(
        "net_G.line35",
        &["focus block 1 thread 37"],
        &[(&format!("${}", prints[0]["variable"]["where"].as_str().unwrap()), json!(101))],
    );
}

#[test]
fn death_carries_through_expressions() {
    let run = on_dump(
        "net_G.line24",
        &["print late + 1", "print np->weights[late]", "print hist[0]", "print 0 && late"],
    );
    let states: Vec<_> =
        run.all("print").iter().map(|print| print["variable"]["state"].clone()).collect();
    assert_eq!(states, ["dead", "dead", "dead", "live"]);
    assert!(run.all("print")[..3].iter().all(|print| print["variable"].get("value").is_none()));
}

#[test]
fn types_as_cuda_programmers_use_them() {
    print_all(
        "types_G",
        &["focus thread 7"],
        &[("held", json!(0.5)), ("this->held + more", json!(7.5))],
    );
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
    assert_eq!((&big["length"], big["children"].as_array().unwrap().len()), (&json!(300), 100));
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
    assert_eq!(
        (&why["assigned_on"], &why["readable_on"][0]),
        (&json!([assignment]), &json!(assignment + 1))
    );
    assert!(
        why["explanation"]
            .as_str()
            .unwrap()
            .contains(&format!("not assigned until line {assignment}"))
    );
}

#[test]
fn ranges_charts_a_function_from_a_dump() {
    let chart = run(&["ranges", &support::dump("net_G.line12"), "scale"]).expect_status(0).stdout;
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

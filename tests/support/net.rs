//! What `net.cu` computes, worked out again in Rust.

use super::*;

/// Converts a number to JSON as [`plain`] does, so that 2.0 equals 2.
pub fn real(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}

/// The locals of `propagate` at the start of a line, in the first turn of its loop. `null` is dead.
pub fn propagate(me: u32, line: u64) -> Value {
    let (count, first) = (me % 8 % 3 + 1, me % 8 * 4);
    let total: f64 = (0..count).map(|i| f64::from(first + i) / 4.0 * f64::from(i + 1)).sum();
    let past = |text| line > line_of("net.cu", text);
    let sum = match (past("sum -= 1.f"), line >= line_of("net.cu", "bool odd")) {
        (true, _) => total + if me % 2 == 1 { 1.0 } else { -1.0 },
        (_, true) => total,
        _ => 0.0,
    };
    let mut variables = vec![
        ("me", "int me =", json!(me)),
        ("early", "int early", json!(3 * me + 1000)),
        ("mid", "int mid", json!(3 * me + 1007)),
        ("wide", "double wide", real(f64::from(me) / 2.0)),
        ("hist", "int hist", json!([me, me + 1, me + 2, me + 3])),
        ("sum", "float sum", real(sum)),
        ("odd", "bool odd", json!(me % 2 == 1)),
        ("late", "int late", json!(3 * me + (me & 3))),
    ];
    if past("for (int i = 0; i < l.count") && !past("sum += scale") {
        variables.push(("l", "Link l =", json!({"count": count, "first": first})));
        variables.push(("i", "i < l.count", json!(0)));
        variables.push(("w", "float w =", real(f64::from(first) / 4.0)));
    }
    let assigned = variables
        .into_iter()
        .map(|(name, text, value)| (name, if past(text) { value } else { Value::Null }));
    assigned.chain([("n", json!(256))]).collect()
}

pub const CASES: [&str; 7] = [
    "net_G.line24",
    "net_G.line31",
    "net_G.line35",
    "net_G.line12",
    "net_G.line44",
    "net_spill.line31",
    "net_spill.line58",
];

/// Checks the variables of a few threads in one of the dumps that [`CASES`] names.
pub fn assert_case(case: &str, flags: &[&str]) {
    let path = dump(case);
    let target = [flags, &["--core", &path]].concat();
    let threads = [(0, 0), (1, 37), (3, 62)];
    let focus = threads.map(|(block, thread)| format!("focus block {block} thread {thread}"));
    let looks: &[&str] =
        if case.ends_with("line12") { &["locals", "up", "locals"] } else { &["locals"] };
    let mut commands: Vec<_> =
        focus.iter().flat_map(|focus| [&[focus.as_str()], looks].concat()).collect();
    if case.ends_with("line31") {
        commands.extend(["print tile", "print *np"]);
    }
    let run = batch(&target, &commands).expect_status(0);
    for locals in run.all("locals") {
        let me = (locals["block"][0].as_u64().unwrap() * 64 + locals["thread"][0].as_u64().unwrap())
            as u32;
        let expected = match locals["function"].as_str().unwrap() {
            "scale" => json!({"g": 1, "r": null, "k": 0, "v": me % 8}),
            "pressure" => (0..40)
                .map(|k| (format!("v{k}"), json!(k)))
                .chain([("t".into(), json!(me))])
                .collect(),
            _ => propagate(me, locals["line"].as_u64().unwrap()),
        };
        assert_locals(&locals, &expected);
    }
    assert_eq!(run.all("locals").len(), threads.len() * looks.len().div_ceil(2));
    if let [tile, net] = run.all("print").as_slice() {
        let mids = Value::from_iter((192..256).map(|me| 3 * me + 1007));
        assert_eq!(plain(&tile["variable"]), mids);
        let net = plain(&net["variable"]);
        assert_eq!((&net["nodes"], &net["floor"]), (&json!(8), &json!(0.11)));
    }
}

//! What holds for a capture of `attention.py`, wherever it was made. The tiles are held against NumPy's.

use super::*;

pub const SOURCE: &str = "attention.py";

pub fn assert_tiles(capture: &Path, folder: &Path) {
    let tiles = folder.join("tiles.npz");
    let diff = |name: &str| format!("diff {name} {} tolerance 0.01 absolute 0.01", text(&tiles));
    let at_sum = format!("break {} block 1 thread 0 if start == 64", location(SOURCE, "# sums"));
    let mut commands = vec![at_sum, "continue".into(), "locals".into()];
    commands.extend(["offs_m", "k", "qk", "peak", "p", "acc", "Q"].map(diff));
    commands.extend(["print qk[3][40]", "stats acc", "map p"].map(String::from));
    commands.extend(["next", "next", "whatis p"].map(String::from));
    let run = batch(&["--capture", text(capture)], &as_strs(&commands)).expect_status(0);
    assert_eq!(column(&run.list("diff"), "differing"), json!([0, 0, 0, 0, 0, 0, 0]));
    let locals = &run.one("locals")["variables"];
    let types = ["qk", "p", "offs_m", "scale"].map(|name| named(locals, name)["type"].clone());
    assert_eq!(types, ["float[64][64]", "float[64][64]", "int32_t[64]", "float"]);
    assert_eq!(["scale", "ROWS"].map(|it| plain(named(locals, it))), [json!(0.125), json!(64)]);
    assert_eq!(named(locals, "offs_m")["display"], "int32_t[64]: 64 to 127");
    assert_eq!(run.value(), "-inf");
    assert_eq!(run.one("stats")["count"], 64 * 32);
    assert_says(&run.stdout, "type = __half[64][64]");
    let shown = super::run(&["batch", "--capture", text(capture), "-e", "stats Q"]).stdout;
    assert_says(&shown, "Q: 4096 elements, 128 × 32");
}

/// Steps from the loop's reduction over the kernel's own helper, and in the next turn into it.
pub fn assert_steps(capture: &Path) {
    let stop = format!("tbreak {} block 0 thread 0", location(SOURCE, "# reduces"));
    let over = ["locals", &stop, "continue", "next", "next"];
    let into = [&stop, "continue", "next", "step", "next", "next", "locals", "up", "print start"];
    let run = batch(&["--capture", text(capture)], &[&over[..], &into].concat()).expect_status(0);
    let [reduces, shifts] = ["# reduces", "# shifts"].map(|mark| line_of(SOURCE, mark));
    let lines = column(&run.list("stopped"), "line");
    let (over, into) = items(&lines)[items(&lines).len() - 8..].split_at(3);
    assert_eq!(over, [reduces, reduces + 1, reduces + 2]);
    assert_eq!(into, [reduces, reduces + 1, shifts - 1, shifts, shifts + 1]);
    assert_eq!(run.list("stopped")[items(&lines).len() - 1]["function"], "exponentials");
    assert_eq!(run.value(), 64);
    let locals = run.all("locals");
    assert_eq!(named(&locals[0]["variables"], "acc")["state"], "dead");
    assert_eq!(column(&locals[1]["variables"], "name"), json!(["scores", "peak", "shifted"]));
}

/// With no keys, two statements subtract -inf from -inf, and the compiler chooses their order.
pub fn assert_nan_of_empty_rows(findings: &Value) {
    let expected = ["# shifts", "# rescales"].map(|mark| json!([["nan", line_of(SOURCE, mark)]]));
    assert!(expected.contains(&rows(findings, "what line")), "{findings}");
}

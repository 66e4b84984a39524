//! What a gdb user types, on dumps.

use crate::support::*;

/// Block 1, thread 37.
const ME: i64 = 64 + 37;

/// Runs commands in the frame of `propagate`, which has called `scale`.
fn in_caller(commands: &[&str]) -> Run {
    let focus = ["cuda kernel 0 block 1,0,0 thread 37,0,0", "up"];
    on_dump("net_G.line12", &[&focus, commands].concat())
}

fn message(command: &str) -> String {
    in_caller(&[command]).expect_status(0).one("message")["message"].as_str().unwrap().to_owned()
}

#[test]
fn expressions_take_casts_escapes_and_maths() {
    let cases = [
        ("static_cast<float>(me) / 2", json!(50.5)),
        ("float(me) / 2", json!(50.5)),
        ("reinterpret_cast<const int *>(np)[0]", json!(8)),
        ("reinterpret_cast<long long &>(wide)", json!(50.5_f64.to_bits())),
        ("__float_as_uint(1.f)", json!(0x3f80_0000)),
        ("__float_as_int(1)", json!(0x3f80_0000)),
        ("__float_as_int(1.0)", json!(0x3f80_0000)),
        ("__double_as_longlong(0.5f)", json!(0.5_f64.to_bits())),
        ("__int_as_float(0x40200000ll)", json!(2.5)),
        (r"'\n' + '\x41' + '\101' + '\'' + '\0'", json!(10 + 65 + 65 + 39)),
        ("pow(2, 10) + floorf(-1.5f) + fmax(me, 3) + log2(8)", json!(1024 - 2 + ME + 3)),
        ("max(sqrt(-1), 1.0) + min(2, sqrtf(-1)) + fabs(-3) / 2", json!(4.5)),
        ("sizeof(sqrt(1.f)) + sizeof(fabsf(0.1)) + sizeof(sqrt(1))", json!(4 + 4 + 8)),
        ("rsqrtf(0)", json!("inf")),
        ("__popc(me) + __ffs(0) + __ffs(8)", json!(ME.count_ones() + 4)),
        ("expf(late)", Value::Null),
    ];
    for (expression, expected) in cases {
        let report = in_caller(&[&format!("p {expression}")]).one("print");
        assert_eq!(plain(&report["variable"]), expected, "{expression}");
    }
    in_caller(&["p 'ab'"]).expect_error(2, "not one character");
    in_caller(&["p std::bit_cast<double>(me)"]).expect_error(2, "does not have the bytes");
}

#[test]
fn a_register_or_an_integer_shows_its_bits_as_a_float() {
    let place = in_caller(&["p w"]).one("print")["variable"]["where"].take();
    let register = format!("p/f ${}", place.as_str().unwrap());
    let prints =
        in_caller(&[&register, "p/f 0x40200000", "p/f (short)0xc000", "p/f wide"]).list("print");
    assert_eq!(column(&prints, "variable.display"), json!(["5", "2.5", "-2", "50.5"]));
}

#[test]
fn x_reads_units_with_their_states() {
    let run =
        in_caller(&["x/6f np->weights", "x/2dw hist", "x/xh &tile[37]", "x/x 16"]).expect_status(0);
    let all = run.all("memory");
    assert_eq!(column(&all[0]["rows"][1]["values"], "value"), json!([1.0, 1.25]));
    assert_eq!(column(&all[1]["rows"][0]["values"], "value"), json!([ME, ME + 1]));
    let low = format!("{:#06x}", ((3 * ME + 1007) as f32).to_bits() as u16);
    assert_has(&all[2], json!({"space": "shared", "rows.0.values.0.display": low}));
    assert_eq!(all[3]["rows"][0]["values"][0]["state"], "unknown");
    in_caller(&["x/4x late"]).expect_error(2, "late is no address");
    in_caller(&["x/99999x np"]).expect_error(2, "at most 4096");
}

#[test]
fn printf_shows_no_number_for_a_dead_value() {
    let line = r##"printf "%4d|%-6.2f|%lu|%x|%c|%g%% \"#\"\n", me, wide, late, -1, ',', 1e-7"##;
    assert_eq!(message(line), r##" 101|50.50 |<dead>|ffffffff|,|1e-07% "#""##);
    assert_eq!(
        message(r#"printf "%hu %lx %hhd", (short)-3, -7, 200"#),
        "65533 fffffffffffffff9 -56"
    );
    in_caller(&[r#"printf "%d %d", me"#]).expect_error(2, "takes 2 values, but has 1");
    in_caller(&[r#"printf "%d", l"#]).expect_error(2, "%d cannot show l");
}

#[test]
fn types_and_frames_are_listed_as_in_gdb() {
    assert_eq!(message("whatis np->weights"), "type = float *");
    let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    assert_eq!(
        words(message("ptype struct Link")),
        "type = Link { int count; // at 0 int first; // at 4 } // 8 bytes"
    );
    assert!(words(message("ptype np")).contains("float *weights; // at 16"));
    let arguments = in_caller(&["i args"]).one("locals");
    assert_eq!(column(&arguments["variables"], "name"), json!(["np", "out", "n"]));
    for (command, name) in [("bt 1", "scale"), ("bt -1", "propagate")] {
        let backtrace = in_caller(&[command]).one("backtrace");
        assert_eq!(column(&backtrace["frames"], "function"), json!([name]));
    }
    let full = in_caller(&["bt full"]).list("locals");
    assert_eq!(column(&full, "function"), json!(["scale", "propagate"]));
    let listed = |command| in_caller(&[command]).one("source")["lines"].take();
    assert_eq!(listed("list scale")[7][0], line_of("net.cu", "float g ="));
    let includes = json!([[2, "#include <cstdlib>"], [3, "#include <cuda_runtime.h>"]]);
    assert_eq!(listed("list net.cu:2,3"), includes);
    let pages = in_caller(&["list 1,4", "list", "list -"]).list("source");
    assert_eq!(column(&pages, "lines.0.0"), json!([1, 5, 1]));
    assert!(words(message("info cuda kernels")).ends_with("(4,1,1) (64,1,1) 8 propagate"));
    assert!(words(message("info cuda devices")).ends_with("* 0 sm_90 1 8"));
    assert!(words(message("info cuda warps")).contains("* 1 (32,0,0) 0xffffffff"));
    assert!(words(message("info cuda lanes")).contains("* 5 (37,0,0) active"));
}

#[test]
fn settings_are_accepted_and_missing_commands_are_answered() {
    in_caller(&["set pagination off", "set print pretty on", "info reg", "wher", "cuda thread"])
        .expect_status(0);
    in_caller(&["set cuda break_on_launch application"]).expect_error(2, "`break launch`");
    in_caller(&["dprintf net.cu:3"]).expect_error(2, "`trace LOCATION");
    in_caller(&["hist[1]=me"]).expect_error(2, "set var hist[1]=me");
    in_caller(&["ptype scale"]).expect_error(2, "`list scale`");
    in_caller(&["x/2dw"]).expect_error(2, "an address each time");
    // These beginnings meant older commands first.
    assert_eq!(in_caller(&["wh me", "sta tile"]).expect_status(0).one("stats")["count"], 64);
}

#[test]
fn source_runs_a_file_up_to_its_first_mistake() {
    let folder = tempfile::tempdir().unwrap();
    let (path, endless) = (folder.path().join("a b.gdb"), folder.path().join("again"));
    std::fs::write(&path, "\u{feff}p me # one\r\np nothing\r\np n\r\n").unwrap();
    let run = in_caller(&[&format!("source {}", text(&path))]);
    assert_eq!(run.value(), ME);
    run.expect_error(2, "a b.gdb:2: no variable 'nothing'");
    std::fs::write(&endless, format!("source {}", text(&endless))).unwrap();
    in_caller(&[&format!("source {}", text(&endless))]).expect_error(2, "nests at most");
}

#[test]
fn a_large_float_is_not_padded_with_zeros() {
    let core = dump("net_G.line31");
    let shown = run(&["batch", "--core", &core, "-e", "p 16777216.f * 64"]).stdout;
    assert!(shown.contains("1.0737418e9"), "{shown}");
}

#[test]
fn a_pointer_moves_to_its_base_class_and_back() {
    let expressions = [
        "static_cast<Sized *>(&ring)->size == ring.size",
        "((Node *)(Sized *)&ring)->next == &ring",
        "(Sized *)&ring == &ring",
        "(long)(Sized *)&ring - (long)reinterpret_cast<Sized *>(&ring) == 8",
        "static_cast<Sized &>(ring).size == ring.size",
        "(Sized *)(Node *)0 == 0",
    ];
    let commands = expressions.map(|expression| format!("expect {expression}"));
    on_dump("types_G", &[vec!["up"], as_strs(&commands)].concat()).expect_status(0);
}

#[test]
fn a_pointer_to_an_array_is_written_and_cast_as_in_cpp() {
    let casts = ["p *(short (*)[3][2])&tile", "p reinterpret_cast<const int (*)[10]>(big)[2][3]"];
    let commands = ["up", "whatis &tile", "whatis &tile[1]", casts[0], casts[1]];
    let run = on_dump("types_G", &commands).expect_status(0);
    let types = json!(["type = short (*)[2][3]", "type = short (*)[3]"]);
    assert_eq!(column(&run.list("message"), "message"), types);
    assert_eq!(run.printed(), json!([[[0, 10], [20, 30], [40, 50]], 23 * 23]));
}

#[test]
fn a_table_of_a_slice_keeps_its_indices() {
    let core = dump("net_G.line31");
    let table = |command| run(&["batch", "--core", &core, "-e", command]).stdout;
    assert!(table("array tile[8..24]").contains("[16]  1055"));
    assert!(table("array tile[me + 8..24]").contains("+8  1055"));
}

#[test]
fn a_release_kernel_has_its_shared_arrays_by_name() {
    let run = on_dump("reruns_O3.relay", &["focus block 2", "p tile[4..7]", "whatis tile"]);
    // Each thread has stored its slot, which is its number modulo 7, plus 1. Thread 133's is bad.
    assert_eq!(plain(&run.one("print")["variable"]), json!([132 % 7 + 1, 100_000, 134 % 7 + 1]));
    assert_eq!(run.one("message")["message"], "type = int[64]");
}

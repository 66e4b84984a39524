//! What is said of a variable whose writes the compiler may have dropped, with and without the
//! source.

use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc")];
        each_line_has_the_state_that_its_comment_names,
        an_edit_that_keeps_the_size_is_noticed,
        a_copy_with_other_line_ends_is_the_same_source,
        two_files_of_one_name_are_kept_apart,
        a_struct_argument_has_the_members_that_the_host_knows,
    ]
}

fn ranges(cubin: &Path, flags: &[&str]) -> Vec<Value> {
    let run =
        Run::of(warpdbg().current_dir("/").args(["ranges", "--json", text(cubin)]).args(flags));
    run.expect_status(0).all("ranges")
}

/// Returns the state of the outermost `x` on a line.
fn state(charts: &[Value], line: usize) -> &'static str {
    let variables = charts.iter().flat_map(|chart| chart["variables"].as_array().unwrap());
    let mut states =
        variables.filter(|v| v["name"] == "x").flat_map(|x| x["lines"].as_array().unwrap());
    let report =
        states.find(|state| state["line"] == line).unwrap_or_else(|| panic!("line {line}"));
    match report["state"].as_str().unwrap() {
        "dead" => "dead",
        "unknown" => "unknown",
        _ if report["maybe_unassigned"] == true => "unassigned",
        _ if report["maybe_stale"] == true => "stale",
        _ => "certain",
    }
}

fn each_line_has_the_state_that_its_comment_names() {
    let charts = ranges(Path::new(&build("writes.cu", "-G -cubin -DGIVEN=x++")), &[]);
    let code = std::fs::read_to_string(source("writes.cu")).unwrap();
    let marks = (1..).zip(code.lines()).filter(|(_, text)| !text.starts_with("//"));
    let marks: Vec<_> =
        marks.filter_map(|(line, text)| Some((line, text.split_once(" // ")?.1))).collect();
    let found: Vec<_> = marks.iter().map(|&(line, _)| (line, state(&charts, line))).collect();
    assert_eq!(found, marks);
    assert!(marks.len() > 20);

    // No line of a header is taken for one of the kernel's.
    let chart = charts.iter().find(|chart| chart["function"] == "beside_a_header").unwrap();
    assert_eq!(named(&chart["variables"], "x")["lines"].as_array().unwrap().len(), 4, "{chart}");
}

/// A kernel in which `x` is not read after line 3.
const KERNEL: &str = "__global__ void k(int *out) {\n  int x = out[0], y = 0;\n  out[0] = x + y;\n  x += 5;\n  out[1] = 1;\n}\n";

fn compile(folder: &Path, files: &[&str], flags: &str) -> PathBuf {
    let mut nvcc = Command::new(tool("nvcc"));
    succeed(
        nvcc.current_dir(folder)
            .args(["-w", "-G", "-arch=sm_90", "-o", "built", flags])
            .args(files),
    );
    folder.join("built")
}

fn an_edit_that_keeps_the_size_is_noticed() {
    let (folder, copy) = (scratch().join("edited"), scratch().join("edited copy"));
    let (original, in_copy) = (folder.join("k.cu"), ["--source-dir", text(&copy)]);
    write_file(&original, KERNEL);
    let cubin = compile(&folder, &["k.cu"], "-cubin");
    assert_eq!(state(&ranges(&cubin, &[]), 5), "dead");

    // Taken at its word, it would make the old value certain.
    let edited = KERNEL.replace("x += 5", "y += 5");
    write_file(&copy.join("k.cu"), &edited);
    assert_eq!(state(&ranges(&cubin, &in_copy), 5), "dead", "the original is still there");
    write_file(&original, &edited);
    let later = SystemTime::now() + Duration::from_secs(2);
    std::fs::File::options().write(true).open(&original).unwrap().set_modified(later).unwrap();
    assert_eq!(state(&ranges(&cubin, &[]), 5), "stale");

    // A copy has no time to go by, but its declarations must be in their places.
    std::fs::remove_file(&original).unwrap();
    write_file(&copy.join("k.cu"), edited.replace("y", "z"));
    assert_eq!(state(&ranges(&cubin, &in_copy), 5), "stale");
}

fn a_copy_with_other_line_ends_is_the_same_source() {
    let windows = KERNEL.replace('\n', "\r\n");
    for (name, compiled, copied) in [("lf", KERNEL, &*windows), ("crlf", &windows, KERNEL)] {
        let (folder, copy) = (scratch().join(name), scratch().join(format!("{name} copy")));
        write_file(&folder.join("k.cu"), compiled);
        let cubin = compile(&folder, &["k.cu"], "-cubin");
        std::fs::remove_file(folder.join("k.cu")).unwrap();
        write_file(&copy.join("k.cu"), copied);
        assert_eq!(state(&ranges(&cubin, &["--source-dir", text(&copy)]), 5), "dead", "{name}");
    }
}

fn two_files_of_one_name_are_kept_apart() {
    let (folder, moved) = (scratch().join("twins"), scratch().join("twins moved"));
    write_file(&folder.join("a/kernel.cu"), KERNEL);
    write_file(
        &folder.join("b/kernel.cu"),
        KERNEL.replace("x += 5", "y += 5").replace(" k(", " j("),
    );
    write_file(&folder.join("both.cu"), "#include \"a/kernel.cu\"\n#include \"b/kernel.cu\"\n");
    compile(&folder, &["both.cu"], "-cubin");
    std::fs::rename(&folder, &moved).unwrap();
    let cubin = moved.join("built");
    let (first, second) = (moved.join("a"), moved.join("b"));
    let flags = ["--source-dir", text(&second), "--source-dir", text(&first)];
    let of = |name| state(&ranges(&cubin, &[&flags[..], &[name]].concat()), 5);
    assert_eq!([of("k"), of("j")], ["dead", "certain"]);
}

fn a_struct_argument_has_the_members_that_the_host_knows() {
    let program = build("failures.cu", "-g -O3 -lineinfo");
    let found = run(&["explain", "--json", "--exe", &program, "--core", &dump("failures_O3.deep")]);
    let found = found.one("explain");
    let members = &named(&found["arguments"], "p")["children"];
    let expected = [
        ["keys", "const float *"],
        ["pages", "const int *"],
        ["out", "float *"],
        ["page_size", "long long int"],
    ];
    assert_eq!(rows(members, "name type"), json!(expected));
    assert_eq!(named(members, "page_size")["value"], 4096);
}

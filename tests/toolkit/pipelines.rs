//! Pipelines, clusters and linked code in programs with no GPU. Each `.expected` file is what a GPU
//! printed, and the other answers follow from the programs' sources.

use crate::programs::{expected, output_of};
use crate::support::*;

const SOURCE: &str = "pipelines.cu";
const BUILDS: [&str; 2] = [
    "-g -G -arch=compute_90a -code=sm_90a,compute_90a",
    "-O3 -lineinfo -arch=compute_90a -code=sm_90a,compute_90a",
];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("cuda-gdb")];
        tensor_maps_are_encoded_and_refused_as_by_a_driver,
        clusters_are_launched_and_refused_as_on_a_gpu,
        right_pipelines_give_the_right_outputs_and_no_finding,
        a_copy_lands_only_at_its_wait,
        each_hazard_names_its_use_its_issue_and_its_wait,
        bad_values_are_followed_through_products_and_copies,
        a_copy_of_what_the_launch_has_stored_gets_no_all_clear,
        a_bad_tile_names_its_stage_or_its_stride,
        a_tensor_map_and_a_descriptor_are_decoded,
        an_origin_crosses_a_product_and_a_copy,
        a_capture_keeps_tensor_maps_and_warns_of_what_cannot_run,
        sources_that_were_compiled_apart_are_linked,
    ]
}

fn line(mark: &str) -> u64 {
    line_of(SOURCE, &format!("// {mark}"))
}

fn check_pipeline(flags: &str, case: &str, status: i32) -> Value {
    let program = build(SOURCE, flags);
    check(&[&["--cpu", &program], &case.split(' ').collect::<Vec<_>>()[..]].concat(), status)
}

fn tensor_maps_are_encoded_and_refused_as_by_a_driver() {
    assert_eq!(output_of(&[&build("tensor_maps.cu", "")], 7), expected("tensor_maps"));
}

fn clusters_are_launched_and_refused_as_on_a_gpu() {
    assert_eq!(output_of(&[&build("clusters.cu", ""), "all"], 1), expected("clusters"));
    assert_eq!(check(&["--cpu", &build("clusters.cu", DEBUG)], 0)["notes"], json!([]));
}

fn right_pipelines_give_the_right_outputs_and_no_finding() {
    let reversals = ["reverse", "reverse_signalled", "reverse_in_bulk", "reverse_in_cluster"];
    for flags in BUILDS {
        for kernel in ["product", "stored_product"].into_iter().chain(reversals) {
            assert_eq!(
                output_of(&[&build(SOURCE, flags), kernel, "none"], 0),
                "0 wrong\n",
                "{kernel}"
            );
            assert_eq!(
                check_pipeline(flags, &format!("{kernel} none"), 0)["notes"],
                json!([]),
                "{kernel}"
            );
        }
    }
}

fn a_copy_lands_only_at_its_wait() {
    // Of the zeros that shared memory starts with, one is right by chance.
    assert_eq!(output_of(&[&build(SOURCE, BUILDS[1]), "reverse", "no_wait"], 0), "511 wrong\n");
}

fn each_hazard_names_its_use_its_issue_and_its_wait() {
    #[rustfmt::skip]
    let cases = [
        ("product other_stage", ["multiplies", "loads a", "waits for the other stage"], "was for that at"),
        ("product early_refill", ["loads a", "multiplies", "waits for the product"], "may still be reading"),
        ("product loose_group", ["loads a", "multiplies", "leaves one product"], "leaves its group in flight"),
        ("product early_sum", ["uses a sum early", "multiplies", "waits for the product"], "an accumulator"),
        ("product other_swizzle", ["multiplies", "loads a", ""], "64-byte swizzle"),
        ("product extra_bytes", ["waits for the stage", "", ""], "and 16 bytes"),
        ("stored_product no_fence", ["multiplies what", "stores a factor", ""], "fence.proxy.async"),
        ("stored_product no_barrier", ["multiplies what", "stores a factor", ""], ""),
        ("reverse no_wait", ["reads a word", "copies a word", ""], "No wait covers it"),
        ("reverse late_wait", ["reads a word", "copies a word", "waits too late"], "only later"),
        ("reverse loose_group", ["reads a word", "copies a word", "leaves two copies"], "leaves its group"),
        ("reverse no_commit", ["reads a word", "copies a word", "waits for the word"], "committed"),
        ("reverse no_barrier", ["reads a word", "copies a word", ""], ""),
        ("reverse_signalled other_parity", ["reads what", "copies and", "waits for the phase"], "wrong parity"),
        ("reverse_signalled no_inval", ["reuses the mbarrier", "makes the mbarrier", ""], "mbarrier.inval"),
        ("reverse_in_bulk no_fence", ["stores in bulk", "fills the source", ""], "fence.proxy.async"),
        ("reverse_in_bulk reused_source", ["fills the source", "stores in bulk", ""], "may still be reading"),
        ("reverse_in_bulk source_only", ["reads the target", "stores in bulk", "waits for the source"], ".read"),
        ("reverse_in_bulk early_exit", ["stores in bulk", "", ""], "when the block that has it exits"),
        ("reverse_in_cluster no_barrier", ["reads the next block", "multicasts", "waits for its own"], ""),
        ("reverse_in_cluster early_exit", ["reads the next block", "", ""], "Early exit"),
    ];
    for flags in BUILDS {
        for (case, [first, second, wait], words) in cases {
            let report = check_pipeline(flags, case, 1);
            let is_at = |site: &Value, mark: &str| mark.is_empty() || site["line"] == line(mark);
            let is_meant = |finding: &Value| {
                let has_sides = |[first, second]: [&str; 2]| {
                    is_at(finding, first) && is_at(&finding["other"], second)
                };
                // Without a barrier, either side may come first.
                (has_sides([first, second]) || (words.is_empty() && has_sides([second, first])))
                    && is_at(&finding["wait"], wait)
                    && finding["what"] == "async"
                    && finding["summary"].to_string().contains(words)
            };
            assert!(items(&report["findings"]).iter().any(is_meant), "{case} {flags}: {report}");
        }
        let unordered = &check_pipeline(flags, "product unordered_setup", 1)["findings"][0];
        assert_has(
            unordered,
            json!({"what": "race", "line": line("waits for the stage"), "other.line": line("sets up")}),
        );
    }
}

fn bad_values_are_followed_through_products_and_copies() {
    let cases = [
        ("stored_product unwritten_row", "uninitialised", "multiplies what", "stores that product"),
        ("stored_product overflow", "inf", "multiplies what", "stores that product"),
        ("reverse_in_bulk unwritten_row", "uninitialised", "stores in bulk", "stores in bulk"),
    ];
    for flags in BUILDS {
        for (case, what, cause, stored) in cases {
            let found = rows(&check_pipeline(flags, case, 1)["findings"], "what line other.line");
            assert_eq!(found, json!([[what, line(cause), line(stored)]]), "{case} {flags}");
        }
    }
}

fn a_copy_of_what_the_launch_has_stored_gets_no_all_clear() {
    let report = check_pipeline(BUILDS[1], "reverse_in_cluster fresh_source", 4);
    assert_has(&report, json!({"findings": [], "unchecked.0.reason": "not-followed"}));
    assert_says(&report["unchecked"], &format!("{SOURCE}:{}", line("multicasts")));
}

fn a_bad_tile_names_its_stage_or_its_stride() {
    let program = build(SOURCE, BUILDS[1]);
    // A stage has 10,240 bytes, and the matrix 64 rows of 512 bytes.
    for (mistake, words) in [
        ("unwrapped_stage", "a tile 8192 bytes"),
        ("long_stride", "The coordinate 32, times its stride of 1024 bytes"),
    ] {
        assert_says(report("explain", &["--cpu", &program, "product", mistake], 1), words);
        let findings =
            check_pipeline(BUILDS[1], &format!("product {mistake}"), 1)["findings"].clone();
        assert_has(&findings[0], json!({"what": "out-of-bounds", "line": line("loads a")}));
        assert_says(&findings[0], words);
    }
    let finding = &check_pipeline(BUILDS[1], "product far_factor", 1)["findings"][0];
    assert_has(finding, json!({"what": "out-of-bounds", "line": line("multiplies")}));
    assert_says(finding, "The descriptor of B names a matrix at");
}

fn a_tensor_map_and_a_descriptor_are_decoded() {
    let stop = format!("break {SOURCE}:{}", line("multiplies"));
    let run = batch(
        &["--cpu", &build(SOURCE, BUILDS[0]), "product", "none"],
        &[&stop, "run", "print b", "print/m left"],
    );
    let output = run.expect_status(0).stdout;
    for words in [
        "a tensor map of bf16[16][256]",
        "strides [512][2] bytes",
        "tiles [16][64] with the 128-byte swizzle",
        "stride offset 1024 bytes",
    ] {
        assert_says(&output, words);
    }
}

fn an_origin_crosses_a_product_and_a_copy() {
    for flags in BUILDS {
        let run = batch(
            &["--cpu", &build(SOURCE, flags), "product", "none"],
            &["tbreak product", "run", "origin c[35]"],
        );
        let origin = run.expect_status(0).one("origin").to_string();
        for mark in ["stores the product", "multiplies", "loads a"] {
            assert_says(&origin, &format!("\"line\":{}", line(mark)));
        }
    }
}

fn a_capture_keeps_tensor_maps_and_warns_of_what_cannot_run() {
    let capture = |program: &[&str], kernel: &str| {
        let path = scratch().join(format!("{kernel}.wdc"));
        let words = ["capture", "--cpu", "--kernel", kernel, "-o", text(&path)];
        (run(&[&words, program].concat()).expect_status(0).stderr, text(&path).to_owned())
    };
    let (warnings, path) =
        capture(&[&build(SOURCE, BUILDS[1]), "product", "early_refill"], "product");
    assert!(!warnings.contains("lacks"), "{warnings}");
    assert_has(
        &check(&["--capture", &path], 1)["findings"][0],
        json!({"what": "async", "line": line("loads a")}),
    );
    let (warnings, _) = capture(
        &[&build("tensor_memory.cu", "-lineinfo -arch=compute_100a -code=compute_100a")],
        "allocates",
    );
    assert_says(warnings, "since the interpreter lacks tcgen05.alloc");
}

fn sources_that_were_compiled_apart_are_linked() {
    let other = source("linked_part.cu");
    let [debug, optimised] = [DEBUG, OPTIMISED]
        .map(|flags| build("linked.cu", &format!("{flags} -rdc=true {}", text(&other))));
    for program in [&debug, &optimised] {
        assert_eq!(output_of(&[program], 0), "part 3\nmain 3\n1100 1113 1126 1139, 4 calls\n");
        assert_eq!(check(&["--cpu", program], 0)["findings"], json!([]));
    }
    let stop = format!("break {} thread 2", location("linked_part.cu", "return scaled"));
    let run = batch(&["--cpu", &debug], &[&stop, "run", "print scaled", "up", "print me"]);
    assert_eq!(run.expect_status(0).printed(), json!([20, 2]));
    let lone = [
        "kernel",
        "--cpu",
        "--json",
        &debug,
        "apply",
        "--block=4",
        "--arg=zeros:4",
        "-e",
        "continue",
        "-e",
        "print out[3]",
    ];
    assert_eq!(self::run(&lone).expect_status(0).value(), json!(1139));
}

//! An `expect` or a `diff` that never ran has not held.

use super::Folder;
use crate::support::*;

#[test]
fn an_assertion_that_never_runs_fails_the_script() {
    let folder = Folder::with_demo();
    folder.write("zeros.npy", npy("<f4", &[0; 128]));
    folder.write("quits.wdb", "quit\nexpect 1 == 1\n");
    let line = line_of("demo.cu", "The demo starts here.");
    let at_breakpoint = |condition: &str, commands: &str| {
        format!("break demo.cu:{line} if {condition}\ncommands\n{commands}\nend\ncontinue\n")
    };
    let run = |script: &str| -> Run {
        folder.write("script.wdb", script);
        folder.score(&["--json", "-x", "script.wdb"])
    };
    let reached = run(&at_breakpoint("threadIdx.x == 5", "expect threadIdx.x == 5\ncontinue"));
    assert_eq!(reached.expect_status(0).one("expect")["holds"], true);
    for (script, unreached) in [
        (at_breakpoint("threadIdx.x == 99", "expect me == 5"), "expect me == 5"),
        (
            at_breakpoint("threadIdx.x == 99", "diff scores[0..32] zeros.npy"),
            "diff scores[0..32] zeros.npy",
        ),
        (at_breakpoint("threadIdx.x == 5", "expect 1\ncontinue\nexpect 1"), "expect 1"),
        ("quit\nexpect 2 == 2".to_owned(), "expect 2 == 2"),
        ("source quits.wdb".to_owned(), "expect 1 == 1"),
    ] {
        let errors = run(&script).expect_status(1).all("error");
        let message = format!("`{unreached}` never ran, so it counts as failed");
        assert_eq!(Vec::from_iter(errors.iter().map(|error| &error["message"])), [&message]);
    }
    // A mistake that ends the script is the cause, and keeps its own status.
    run("print nothing\nexpect 1").expect_error(2, "no variable");
}

//! What `tiled.cu` must give in its second launch, with a size of 64.

use super::*;

/// Checks the values of a thread in block (1,1) of a capture, with and without a twin.
pub fn check_capture(capture: &str) {
    let (row, column) = (32 + 3, 32 + 2);
    let product: i32 = (0..64).map(|k| (row * 64 + k) % 5 * ((k * 64 + column) % 5)).sum();
    let stop = format!("break {} block 1,1 thread 2,3", location("tiled.cu", "// summed"));
    let twin = source("tiled.cu");
    let run =
        batch(&["--capture", capture], &[&stop, "continue", "print round", "list", "continue"]);
    assert_eq!(plain(&run.one("print")["variable"]), 2);
    assert_eq!(run.expect_output("// summed").expect_status(0).one("exited")["status"], 0);
    let commands = [&stop, "continue", "print sum", "print out[row * n + column]"];
    let run = batch(&["--capture", capture, "--twin", text(&twin)], &commands).expect_status(0);
    assert_eq!(run.printed(), json!([2 + product, (row * 64 + column) % 5 + 1 + product]));
}

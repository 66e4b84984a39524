//! What `tiled.cu` must give in its second launch, with a size of 64.

use super::{batch, line_of, plain, source, text};
use serde_json::json;

/// Of a thread in block (1,1).
pub fn check_capture(capture: &str) {
    let (row, column) = (32 + 3, 32 + 2);
    let product: i32 = (0..64).map(|k| (row * 64 + k) % 5 * ((k * 64 + column) % 5)).sum();
    let stop = format!("break tiled.cu:{} block 1,1 thread 2,3", line_of("tiled.cu", "// summed"));
    let twin = source("tiled.cu");
    let found =
        batch(&["--capture", capture], &[&stop, "continue", "print round", "list", "continue"]);
    assert_eq!(plain(&found.one("print")["variable"]), 2);
    assert!(
        found.stdout.contains("// summed") && found.expect_status(0).one("exited")["status"] == 0
    );
    let commands = [&stop, "continue", "print sum", "print out[row * n + column]"];
    let found = batch(&["--capture", capture, "--twin", text(&twin)], &commands).expect_status(0);
    let values =
        Vec::from_iter(found.all("print").iter().map(|own| plain(&own["variable"]).as_f64()));
    assert_eq!(
        json!(values),
        json!([f64::from(2 + product), f64::from((row * 64 + column) % 5 + 1 + product)])
    );
}

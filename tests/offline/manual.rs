//! The manual's examples that need neither a GPU nor the toolkit.

use crate::support::manual::{Suite, run_examples};
use crate::support::*;

#[test]
fn the_examples_print_what_is_shown() {
    let pages = ["README.md", "docs/cpu.md", "docs/reruns.md", "docs/tutorial.md"];
    let (commands, lines) = run_examples(&Shell::without_toolkit(), Suite::Offline, &pages);
    assert!(commands >= 5 && lines >= 2, "{commands} commands, {lines} lines");
}

#[test]
fn a_variable_has_the_json_that_is_shown() {
    let page = std::fs::read_to_string(root().join("docs/scripts.md")).unwrap();
    let shown = page.split_once("```json\n").unwrap().1.lines().next().unwrap();
    let printed = on_dump("net_G.line31", &["focus block 1 thread 37", "print me"]).stdout;
    assert!(printed.contains(shown), "{printed}");
}

//! What the fuzz targets share with the property tests.

#[path = "../../tests/support/edits.rs"]
pub mod edits;
#[path = "../../tests/support/exercise.rs"]
pub mod exercise;

use std::path::{Path, PathBuf};

/// The checkout.
fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn fixture(name: &str) -> Vec<u8> {
    let path = root().join("tests/fixtures").join(name);
    std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
}

pub fn dump(name: &str) -> Vec<u8> {
    edits::slim(&edits::gunzip(&fixture(&format!("{name}.nvcudmp.gz"))))
}

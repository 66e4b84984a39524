//! The fixtures of the truth suite: what the CPU saw, and the GPU's dumps of the same stops.

use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

pub const BUILDS: [&str; 2] = ["G", "spill"];

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

pub fn kernels() -> Vec<String> {
    let files = folder().join("truth/kernels").read_dir().unwrap();
    let mut names: Vec<_> = files
        .map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}

/// What a scalar held in the CPU's run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Truth {
    Unassigned,
    Integer(i128),
    Real(f64),
    /// A pointer to the stack, whose address differs on the GPU.
    Incomparable,
}

/// One thread's visit to a marked line.
pub struct Stop {
    pub thread: u32,
    pub line: u32,
    /// The scalars of each frame by their expressions, innermost frame first.
    pub frames: Vec<BTreeMap<String, Truth>>,
}

/// Returns the stops of a kernel's CPU run. `arena` is the address of the kernel's data on the GPU.
pub fn stops(kernel: &str, arena: u64) -> Vec<Stop> {
    let file =
        std::fs::File::open(folder().join(format!("fixtures/truth/{kernel}.json.gz"))).unwrap();
    let stops: Vec<Value> =
        serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(file)))
            .unwrap();
    let truth = |value: &Value| match value {
        Value::Null => Truth::Unassigned,
        Value::Object(pointer) => {
            Truth::Integer((arena + pointer["arena"].as_u64().unwrap()).into())
        }
        Value::Number(number) => {
            number.as_i128().map_or_else(|| Truth::Real(number.as_f64().unwrap()), Truth::Integer)
        }
        _ => Truth::Incomparable,
    };
    let frame = |frame: &Value| {
        frame
            .as_object()
            .unwrap()
            .iter()
            .map(|(path, value)| (path.clone(), truth(value)))
            .collect()
    };
    let stop = |stop: &Value| Stop {
        thread: stop["thread"].as_u64().unwrap() as u32,
        line: stop["line"].as_u64().unwrap() as u32,
        frames: stop["frames"].as_array().unwrap().iter().map(frame).collect(),
    };
    stops.iter().map(stop).collect()
}

/// Unpacks a run into `into`, and gives the arena's address and the dumps in order.
pub fn unpack(kernel: &str, build: &str, into: &Path) -> (u64, Vec<PathBuf>) {
    let file =
        std::fs::File::open(folder().join(format!("fixtures/truth/{kernel}_{build}.tar.xz")))
            .unwrap();
    let mut archive =
        tar::Archive::new(lzma_rust2::XzReader::new(std::io::BufReader::new(file), true));
    let (mut output, mut dumps) = (String::new(), Vec::new());
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = into.join(entry.path().unwrap());
        if path.ends_with("output.txt") {
            entry.read_to_string(&mut output).unwrap();
        } else if path.extension().is_some_and(|extension| extension == "nvcudmp") {
            entry.unpack(&path).unwrap();
            dumps.push(path);
        }
    }
    let arena = output.lines().find_map(|line| line.strip_prefix("arena ")?.parse().ok());
    (arena.unwrap(), dumps)
}

//! PyTorch on the CPU, and Triton's kernels on the interpreter.

use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use warpdbg_cuda::{Dim3, Grid, LaunchDescription, Tensor, TensorElements, TritonTwin};
use warpdbg_dwarf::PtxFile;
use warpdbg_instrument::{ArgumentWord, Plan};
use warpdbg_ptx::Placement;
use warpdbg_target::{Capture, GpuLaunch, Header};

/// The bytes of each of the kernel's four tensors.
const TENSOR_BYTES: u64 = 2 * 128 * 32;
const POOL: u64 = 0x70_0000_0000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = training::trials(&[Need::Python("torch")]);
    all.extend(crate::trials![&[Need::Python("torch")];
        the_users_sitecustomize_still_runs,
        an_unknown_version_is_no_all_clear,
        a_run_that_is_killed_has_named_its_nan,
    ]);
    all.extend(crate::trials![&[Need::Python("triton")];
        tiles_match_numpy,
        each_access_is_tied_to_its_tensor,
        a_finding_opens_in_the_twin,
        an_overrun_is_named_in_the_tensors_shape,
        a_twin_that_does_otherwise_is_refused,
    ]);
    all.extend(crate::trials![&[Need::Tool("cuda-gdb"), Need::Python("torch")]; the_hosts_stack_has_pythons_frames]);
    all
}

fn the_hosts_stack_has_pythons_frames() {
    let lines = [
        "import os",
        "def inner(_): os.abort()",
        "def outer(): sorted([1], key=inner)",
        "def main(): outer()",
        "main()",
    ];
    let script = written("aborts.py", lines.join("\n"));
    let run = batch(&["--", "python3", text(&script)], &["run", "bt", "up", "locals"]);
    let frames = rows(&run.one("backtrace")["frames"], "function line file");
    let python =
        items(&frames).iter().filter(|it| it[2] == "aborts.py").map(|it| json!([it[0], it[1]]));
    let expected = json!([["inner", 2], ["outer", 3], ["main", 4], ["<module>", 5]]);
    assert_eq!(Value::from_iter(python), expected, "{frames}");
}

fn checked_with(search_path: &Path, script: &str) -> Run {
    let arguments = ["check", "--json", "--", "python3", "-c", script];
    Run::of(warpdbg().args(arguments).env("PYTHONPATH", search_path))
}

fn the_users_sitecustomize_still_runs() {
    let users_module = written("sitecustomize.py", "ANSWER = 42");
    let script = "import sys, torch; torch.ones(3); \
        print(sys.modules['sitecustomize'].ANSWER, sys.path[1])";
    let folder = users_module.parent().unwrap();
    let run = checked_with(folder, script);
    assert_says(run.expect_status(0).stderr, &format!("42 {}", text(folder)));
}

fn an_unknown_version_is_no_all_clear() {
    let script = "import runpy, sys, types; version = types.ModuleType('torch.version'); \
        import importlib.util as util; folder = util.find_spec('torch').submodule_search_locations[0]; \
        vars(version).update(runpy.run_path(folder + '/version.py'), __version__='1.13.0'); \
        sys.modules['torch.version'] = version; import torch";
    let report = checked_with(scratch(), script).expect_status(4).one("check");
    assert_says(&report["unchecked"], "it is version 1.13.0");
}

fn a_run_that_is_killed_has_named_its_nan() {
    let script = "import os, torch; weight = torch.ones(2, requires_grad=True); \
        kept = torch.tensor([1.0, -1.0]).log(); torch.optim.SGD([weight]).step(); os.kill(os.getpid(), 9)";
    let report = checked_with(scratch(), script).expect_status(1).one("check");
    assert_has(
        &report["findings"][0],
        json!({"operator.name": "aten::log", "operator.index": [1]}),
    );
}

/// Makes the capture that a launch of `attention.py` with so many keys and rows of values would give.
/// `change` may edit the twin's PTX. Returns it with the folder of NumPy's tiles.
fn attention_capture(
    length: u32,
    value_rows: u64,
    change: fn(String) -> String,
) -> (PathBuf, PathBuf) {
    let capture = written("attend.wdc", "");
    let (folder, python) =
        (capture.parent().unwrap().to_owned(), root().join("crates/agent/python"));
    let mut prepare = Command::new("python3");
    prepare.args(["-B", text(&source(attention::SOURCE)), text(&folder), "prepare"]);
    succeed(prepare.env("PYTHONPATH", &python).env("WARPDBG_TWIN_FOLDER", &folder));
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let mut description: LaunchDescription =
        serde_json::from_str(&read("description.json")).unwrap();
    let Some(TritonTwin::Key(key)) = &description.twin else { panic!("{description:?}") };
    let mut compile = Command::new("python3");
    compile.arg(python.join("compile_twin.py")).arg(folder.join(format!("{key}.json")));
    description.twin = Some(TritonTwin::Ptx(change(succeed(&mut compile).stdout)));
    for (index, rows) in (0..).zip([128, 128, value_rows, 128]) {
        let address = POOL + index * TENSOR_BYTES;
        let elements =
            TensorElements { dtype: "float16".into(), shape: vec![rows, 32], strides: vec![64, 2] };
        let (storage, name) =
            (address..address + 64 * rows, Some("values".to_owned()).filter(|_| index == 2));
        description.tensors.push(Tensor { address, storage, name, elements: Some(elements) });
    }
    let mut memory = std::fs::read(folder.join("inputs")).unwrap();
    memory.resize(4 * TENSOR_BYTES as usize, 0);
    let storages = Vec::from_iter(description.tensors.iter().map(|it| it.storage.clone()));
    let pointers = storages.iter().map(|it| it.start.to_le_bytes().to_vec());
    let numbers = [length, 32, 0.125_f32.to_bits()].map(|it| it.to_le_bytes().to_vec());
    let launch = GpuLaunch {
        cubin: Vec::new(),
        ptx: Some(read("kernel.ptx")),
        symbol: "attend".into(),
        grid: Grid { device: 0, id: 1, blocks: Dim3([2, 1, 1]), threads: Dim3([128, 1, 1]) },
        dynamic_shared_start: None,
        dynamic_shared_bytes: read("shared_bytes").parse().unwrap(),
        arguments: pointers.chain(numbers).chain([vec![0; 8], vec![0; 8]]).collect(),
        cluster: None,
        placed: Vec::new(),
        description: Some(description.into()),
    };
    let bytes = storages
        .iter()
        .map(|it| memory[(it.start - POOL) as usize..(it.end - POOL) as usize].to_vec());
    let regions = storages.iter().map(|it| ("an allocation".to_owned(), it.clone())).collect();
    let header = Header { launch, block: None, sources: Vec::new(), regions };
    Capture { header, pools: Vec::new(), bytes: bytes.collect() }.write(&capture).unwrap();
    (capture, folder)
}

fn tiles_match_numpy() {
    let (capture, folder) = attention_capture(100, 128, |twin| twin);
    attention::assert_tiles(&capture, &folder);
    attention::assert_steps(&capture);
    batch(&["--capture", text(&capture)], &["check"]).expect_status(0);
}

/// Otherwise a check on a GPU could give a sound kernel no all-clear, since its tensors lie in a pool.
fn each_access_is_tied_to_its_tensor() {
    let (_, folder) = attention_capture(100, 128, |twin| twin);
    let file = PtxFile::read(&std::fs::read(folder.join("kernel.ptx")).unwrap()).unwrap();
    let kernel = file.kernel("attend", &Placement::default(), "k.ptx".as_ref(), Arc::new(|_| None));
    let plan = Plan::new(kernel.unwrap().layout, &|_| ArgumentWord::Pointer).unwrap();
    let untied = &plan.behaviour.through_table;
    assert!(untied.reads.is_empty() && untied.writes.is_empty());
}

fn a_finding_opens_in_the_twin() {
    let (capture, _) = attention_capture(0, 128, |twin| twin);
    let run = batch(&["--capture", text(&capture)], &["check", "finding 1", "print peak[0]"]);
    attention::assert_nan_of_empty_rows(&run.one("check")["findings"]);
    assert_eq!(run.expect_status(1).value(), "-inf");
}

fn an_overrun_is_named_in_the_tensors_shape() {
    let (capture, _) = attention_capture(100, 100, |twin| twin);
    let run = batch(&["--capture", text(&capture)], &["check", "finding 1", "print start"]);
    let finding = &run.one("check")["findings"][0];
    assert_has(finding, json!({"what": "out-of-bounds", "nearest.indices": [100, 0]}));
    assert_says(finding, "V is Python's values, a float16[100, 32]");
    assert_eq!(run.value(), 64);
}

fn a_twin_that_does_otherwise_is_refused() {
    let (capture, _) = attention_capture(100, 128, |twin| twin.replace("ex2.approx", "rcp.approx"));
    let run = batch(&["--capture", text(&capture)], &["print acc"]);
    assert_says(&run.stdout, "the twin is refused");
    run.expect_error(2, "keeps no variables");
}

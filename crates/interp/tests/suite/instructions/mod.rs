//! Checks each instruction form against what an H100 gave. `examples/record.rs` makes the fixture.

mod damage;
mod form;
mod forms;
mod later_forms;
mod pipelines;

use crate::{finish, linear, program};
use form::{BLOCK_THREADS, BLOCKS, Bound, Form, HEADER, OPERAND_BYTES, RESULT_BYTES, THREADS};
use rayon::prelude::*;
use std::collections::HashMap;
use warpdbg_interp::{Argument, Launch, Stop};
use warpdbg_ptx::{Placement, syntax::Module};

fn interpret(form: &Form, is_tracking: bool) -> Result<Vec<u8>, String> {
    let module = Module::parse((HEADER.to_owned() + &form.kernel("k")).as_bytes())
        .map_err(|e| e.to_string())?;
    let program = program(module, &Placement::default(), is_tracking).unwrap();
    let buffers = [form.input(), vec![0; THREADS * RESULT_BYTES]];
    let arguments = buffers.map(|bytes| Argument::Buffer { name: String::new(), bytes });
    let (stop, timeline) =
        finish(Launch::begin(program, linear(BLOCKS, BLOCK_THREADS), &arguments, None).unwrap());
    let (state, size) = (timeline.state(), THREADS * RESULT_BYTES);
    match stop {
        Stop::Finished => {
            Ok(state.memory().read(state.launch().buffer_address(1).unwrap(), size).unwrap())
        }
        _ => Err(format!("{:?}", state.fault())),
    }
}

fn value(ty: &str, bits: u64) -> f64 {
    match (form::element_bits(ty), ty.contains("bf")) {
        (64, _) => f64::from_bits(bits),
        (32, _) => f32::from_bits(bits as u32).into(),
        (_, true) => half::bf16::from_bits(bits as u16).into(),
        (_, false) => half::f16::from_bits(bits as u16).into(),
    }
}

fn is_within(bound: Bound, ty: &str, cpu: u64, gpu: u64) -> bool {
    (0..=u32::from(ty.ends_with("x2"))).all(|half| {
        let [cpu, gpu] = [cpu, gpu].map(|bits| value(ty, bits >> (16 * half)));
        let allowed = bound.absolute.max(bound.relative * cpu.abs());
        cpu == gpu
            || (cpu.is_nan() && gpu.is_nan())
            || (cpu.is_finite() && (cpu - gpu).abs() <= allowed)
    })
}

fn operands(form: &Form, thread: usize) -> String {
    let input = form.input();
    let first = |index: usize| {
        u64::from_le_bytes(input[(3 * thread + index) * OPERAND_BYTES..][..8].try_into().unwrap())
    };
    format!("thread {thread}, operands {:x?}", [0, 1, 2].map(first))
}

/// Names some results that differ, if `WARPDBG_GPU_OUTPUTS` is a folder that the recorder filled.
fn differences(form: &Form, index: usize, cpu: &[u8]) -> Option<String> {
    let gpu =
        std::fs::read(format!("{}/{index}", std::env::var("WARPDBG_GPU_OUTPUTS").ok()?)).ok()?;
    let words = cpu.as_chunks().0.iter().zip(gpu.as_chunks().0).enumerate();
    let differing: Vec<_> = words.filter(|(_, (cpu, gpu))| cpu != gpu).collect();
    let describe = |(at, (cpu, gpu)): &(usize, (&[u8; 8], &[u8; 8]))| {
        let [cpu, gpu] = [cpu, gpu].map(|word| u64::from_le_bytes(**word));
        format!("\n  {}: {cpu:x}, not {gpu:x}", operands(form, at * 8 / RESULT_BYTES))
    };
    let some = differing.iter().step_by(differing.len().div_ceil(3).max(1)).map(describe);
    Some(format!("{} words differ{}", differing.len(), some.collect::<String>()))
}

fn check(form: &Form, index: usize, recorded: &str) -> Result<(), String> {
    let output = interpret(form, false)?;
    if interpret(form, true)? != output {
        return Err("tracking changes the result".into());
    }
    let Some(bound) = form.bound else {
        let problem = || differences(form, index, &output).unwrap_or("it differs".into());
        return (form.summary(&output) == recorded).then_some(()).ok_or_else(problem);
    };
    let recorded: Vec<_> =
        recorded.split(' ').map(|bits| u64::from_str_radix(bits, 16).unwrap()).collect();
    assert_eq!(recorded.len(), form.results(&output).count());
    let mut results = form.results(&output).zip(recorded);
    match results.find(|((_, cpu), gpu)| !is_within(bound, &form.operands[0], *cpu, *gpu)) {
        Some(((thread, cpu), gpu)) => {
            Err(format!("{}: {cpu:x}, not {gpu:x}", operands(form, thread)))
        }
        None => Ok(()),
    }
}

#[test]
fn every_form_gives_what_the_gpu_gave() {
    let fixture = flate2::read::GzDecoder::new(&include_bytes!("h100.gz")[..]);
    let text = std::io::read_to_string(fixture).unwrap();
    let recorded: HashMap<_, _> = text.lines().filter_map(|line| line.split_once('\t')).collect();
    let forms = forms::all();
    let failure = |(index, form): (usize, &Form)| {
        let recorded =
            recorded.get(form.text.as_str()).ok_or("it has not been recorded".to_owned());
        let why = recorded.and_then(|recorded| check(form, index, recorded)).err()?;
        Some(format!("{}: {why}", form.text))
    };
    let failures: Vec<_> = forms.par_iter().enumerate().filter_map(failure).collect();
    let (count, all) = (failures.len(), forms.len());
    assert!(count == 0, "{count} of {all} forms fail:\n{}", failures.join("\n"));
    assert_eq!(recorded.len(), forms.len());
}

//! Times steps and conditional breakpoints, in a `-G` build of the product.

use crate::support::needs::{scratch, tool};
use crate::{PRODUCT, compile, source};
use std::sync::Arc;
use std::time::Instant;
use warpdbg_debugger::target::Context;
use warpdbg_debugger::{Options, Session, command};
use warpdbg_kernels::{Argument, Geometry, Request};

/// A launch of the product: the side of its grid, and that of its matrices, which is the loop's length.
#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    blocks: u32,
    n: usize,
}

const WIDE: Shape = Shape { name: "65,536 threads, 256 turns", blocks: 16, n: 256 };
const LONG: Shape = Shape { name: "256 threads, 8,192 turns", blocks: 1, n: 8192 };

fn open(shape: Shape) -> Session {
    let source = compile(tool("nvcc"), &["-G", "-arch=sm_90", "-ptx"], "kernels.cu", "debug.ptx");
    let mut arguments = vec![Argument::Zeros((shape.n * shape.n) as _); 3];
    arguments.push(Argument::Scalar(shape.n.to_string()));
    let request = Request { source, kernel: PRODUCT.name.into(), arguments, options: Vec::new() };
    let geometry =
        Geometry { grid: [shape.blocks, shape.blocks, 1], block: [16, 16, 1], shared_bytes: 0 };
    let mut run = warpdbg_kernels::Run::new(request, geometry);
    run.on_cpu = true;
    let context = Context::new(Options::default(), Arc::new(drop), Default::default());
    let target = run.prepare(scratch(), &context).unwrap().target;
    Session::open(target, Options::default(), Arc::new(drop), Default::default()).unwrap()
}

/// Runs commands, and returns the seconds that they have taken.
fn execute(session: &mut Session, lines: &[&str]) -> f64 {
    let start = Instant::now();
    lines.iter().for_each(|line| session.execute(&command::Command::parse(line).unwrap()).unwrap());
    start.elapsed().as_secs_f64()
}

/// Returns the place of the loop's body.
fn in_loop() -> String {
    let text = std::fs::read_to_string(source("kernels.cu")).unwrap();
    format!("kernels.cu:{}", 1 + text.lines().position(|line| line.contains("sum +=")).unwrap())
}

/// Times steps late in the grid and in the loop, with the variables read after each.
pub fn steps() {
    println!("| Launch | Step | Median | Slowest |\n|---|---|---|---|");
    for shape in [WIDE, LONG] {
        let (session, middle, turn) = (&mut open(shape), shape.blocks / 2, shape.n - 100);
        let stop = format!(
            "tbreak {} block ({middle},{middle},0) thread (5,5,0) if k == {turn}",
            in_loop()
        );
        execute(session, &[&stop, "run"]);
        for step in ["reverse-next", "next", "reverse-stepi", "stepi"] {
            let mut all =
                Vec::from_iter((0..150).map(|_| 1e3 * execute(session, &[step, "locals"])));
            all.sort_by(f64::total_cmp);
            println!("| {} | `{step}` | {:.2} ms | {:.2} ms |", shape.name, all[75], all[149]);
        }
    }
}

/// Times a whole run past a condition that never holds, and a search backwards over all of it.
pub fn conditions() {
    println!(
        "| Launch | Condition | Plain run | Times that, forwards | Backwards |\n|---|---|---|---|---|"
    );
    for shape in [WIDE, LONG] {
        for condition in ["k == -1", "isnan(sum) || b[k * n + column] < 0"] {
            let plain = execute(&mut open(shape), &["run"]);
            let stop = format!("break {} if {condition}", in_loop());
            let forwards = execute(&mut open(shape), &[&stop, "run"]);
            let (session, first) = (&mut open(shape), format!("{stop} || row + column + k == 0"));
            execute(session, &["run"]);
            let backwards = execute(session, &[&first, "reverse-continue"]);
            let [forwards, backwards] = [forwards, backwards].map(|seconds| seconds / plain);
            println!(
                "| {} | `{condition}` | {plain:.2} s | {forwards:.1} | {backwards:.1} |",
                shape.name
            );
        }
    }
}

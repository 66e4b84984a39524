//! Conditions that the interpreter tests by itself. The kernel evaluates each too, which gives the answers.

use super::{NVCC, kernel};
use crate::support::*;

const THREADS: usize = 3 * 40;
const CONDITIONS: &[&str] = &[
    "me == 77",
    "small < 0 && me % 7 == 3",
    "(unsigned) small > 200",
    "wide >> 33 == 5 || odd",
    "-me / 7 == -3",
    "(short) (me * 1000) < 0",
    "(me << 27) < 0",
    "(me ^ 5) & 8 | me == 1",
    "ratio > 0.3",
    "ratio * 3 != 1.5f && !(ratio < 0.25f)",
    "(int) (ratio * 100) == 25",
    "isnan(root)",
    "root <= 2 || root > 7",
    "fabs(precise - 50) < 2.5",
    "sqrtf(me) > 9.5f",
    "in[me] > 100",
    "me < 5 && in[me * 20] >= 40",
    "*own == 9",
    "alias == 33",
    "pair.second == 2 * 11",
    "point.y > 115",
    "cells[me % 4] == 18",
    "tile[39 - threadIdx.x] == 2",
    "table[me % 3] == 20",
    "(odd ? me : 100 - me) == 60",
    "threadIdx.x == blockDim.x - 1 && blockIdx.x + 1 == gridDim.x",
    "chosen > 150",
];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![NVCC;
        conditions_hold_where_the_kernel_finds_them_true,
        a_lane_that_cannot_be_decided_still_stops,
        the_whole_block_stands_at_a_conditional_stop,
        a_condition_is_searched_for_backwards,
    ]
}

/// Runs commands on a kernel that has the conditions' variables. `LINE` in them stands for the place to stop.
fn run_with(commands: &[String]) -> Run {
    let verdicts = CONDITIONS.iter().enumerate().map(|(number, condition)| {
        format!("out[{number} * {THREADS} + me] = bool({condition});\n")
    });
    let head = "struct Pair { char first; int second; };
        __constant__ int table[3] = {10, 20, 30};
        __global__ void judge(const float *in, int *out) {
            __shared__ int tile[40];
            int me = blockIdx.x * blockDim.x + threadIdx.x, chosen;
            signed char small = me * 3;
            long long wide = (long long) me << 30;
            bool odd = me & 1;
            float ratio = me / 120.0f, root = sqrtf(me - 10.0f);
            double precise = me * 0.7;
            const float *own = in + me, &alias = in[me];
            Pair pair = {1, 2 * me};
            float2 point = make_float2(0, me);
            int cells[4] = {me, me + 1, me + 2, me + 3};
            if (odd) chosen = me; else chosen = 2 * me;
            tile[threadIdx.x] = me;
            __syncthreads();
            for (int turn = 0; turn < 3; turn++)
                out[me] = turn;";
    let file = written("judge.cu", format!("{head}\n{}}}\n", String::from_iter(verdicts)));
    let place = format!("judge.cu:{}", head.lines().count());
    let commands = Vec::from_iter(commands.iter().map(|command| command.replace("LINE", &place)));
    let out = format!("--arg=zeros:{}", THREADS * CONDITIONS.len());
    let words = [text(&file), "judge", "--grid=3", "--block=40", "--arg=count:120", &out];
    kernel(&words, &as_strs(&commands))
}

fn conditions_hold_where_the_kernel_finds_them_true() {
    let trace = |condition| format!("trace LINE if turn == 1 && ({condition}) print me");
    let mut commands = Vec::from_iter(CONDITIONS.iter().map(trace));
    let verdicts = format!("print out[0..{}]", THREADS * CONDITIONS.len());
    commands.extend(["continue".into(), verdicts]);
    let verdicts = run_with(&commands[CONDITIONS.len()..]).printed()[0].take();
    for ((condition, command), verdicts) in
        CONDITIONS.iter().zip(&commands).zip(items(&verdicts).chunks(THREADS))
    {
        let expected =
            Vec::from_iter((0..).zip(verdicts).filter(|(_, it)| **it == 1).map(|(me, _)| me));
        assert!((1..THREADS).contains(&expected.len()), "{condition}");
        let hits = run_with(&[command.clone(), "continue".into()]).traced();
        assert_eq!(hits, expected, "{condition}");
    }
}

fn a_lane_that_cannot_be_decided_still_stops() {
    for (condition, thread) in
        [("cells[me / 10] < 0", 40), ("100 / (me - 50) > 100", 50), ("in[me + 1] < 0", 119)]
    {
        let commands = [format!("break LINE if {condition}"), "continue".into(), "print me".into()];
        let run = run_with(&commands);
        assert_says(&run.stdout, "cannot be decided");
        assert_eq!(run.value(), thread, "{condition}");
    }
}

fn the_whole_block_stands_at_a_conditional_stop() {
    let commands =
        ["break LINE if me == 75 && turn == 2", "continue", "focus thread 0", "print turn"];
    let run = run_with(&commands.map(String::from));
    assert_eq!(run.value(), 2);
    assert!(!run.stdout.contains("has exited"), "{}", run.stdout);
}

fn a_condition_is_searched_for_backwards() {
    let commands = [
        "continue",
        "break LINE if in[me] == 44 && turn == 1",
        "reverse-continue",
        "print me",
        "print turn",
    ];
    assert_eq!(run_with(&commands.map(String::from)).printed(), json!([44, 1]));
}

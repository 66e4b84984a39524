//! Functions with random writes, most of which nvcc drops. A value that is shown as certain must be
//! the one that a build for the host prints at the same place.

use crate::kernel;
use crate::support::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::process::Command;

const FUNCTIONS: usize = 150;
const VARIABLES: [&str; 4] = ["p", "q", "a", "b"];
/// A line at whose start the variables are compared.
const STOP: &str = "out[0] = 0;";

const PRELUDE: &str = "#include <cstring>
#include <utility>
typedef unsigned U;
typedef U &Ref;
typedef U *Ptr;
constexpr bool YES = true, NO = false;
#define BUMP(v) v += 5
#define PICK(v, w) (YES ? (v) : (w))
#define TWICE(s) do { s; s; } while (0)
#define SQUARE(v) ((v) * (v))
#ifdef ABSENT
#define MAYBE(v) (void)(v)
#else
#define MAYBE(v) v ^= 9
#endif
__device__ U by_value(U v) { return ++v; }
__device__ void by_reference(U &v) { v += 3; }
__device__ __forceinline__ void inlined(U &v) { v += 4; }
__device__ __forceinline__ U &same(U &v) { return v; }
struct Stream { __device__ __forceinline__ void operator>>(U &v) { v += 6; } };
";

/// The places that a write goes to. `X` and `Y` are two variables, `E` is a value and `C` a
/// condition.
const TARGETS: [&str; 15] = [
    "X",
    "X",
    "X",
    "X",
    "(X)",
    "(YES ? X : Y)",
    "(NO ? Y : X)",
    "(out[1] = 1, X)",
    "(*&X)",
    "static_cast<U &>(X)",
    "((Ref)X)",
    "(*(Ptr)&X)",
    "reinterpret_cast<int &>(X)",
    "PICK(X, Y)",
    "(Ref(X))",
];
/// Statements that write. `T` is one of the targets.
const WRITES: [&str; 22] = [
    "T = E;",
    "T = E;",
    "T += E;",
    "T ^= E;",
    "T++;",
    "--T;",
    "out[2] = T++;",
    "out[2] = ++T;",
    "out[2] = (X += 7)++;",
    "X = C ? E : Y;",
    "X = Y;",
    "C && (T += E);",
    "C ? X++ : Y++;",
    "X = Y = E;",
    "BUMP(X);",
    "MAYBE(X);",
    "TWICE(X++);",
    "(U &)X = E;",
    "by_value(X++);",
    "X = C && Y > 9;",
    "out[2] = ({ X += 2; 1; });",
    "X\n+=\nE;",
];
/// Statements that should keep the variable in memory.
const ESCAPES: [&str; 12] = [
    "by_reference(X);",
    "inlined(X);",
    "same(X) = E;",
    "Stream() >> X;",
    "{ U &r = X; r += E; }",
    "{ U *const r = &X; *r = E; }",
    "[&] { X += E; }();",
    "(C ? X : Y) += E;",
    "std::forward<U &>(X) = E;",
    "(&X)[0] = E;",
    "{ auto &&r = (YES ? X : Y); r++; }",
    "memcpy(&X, &in[3], 4);",
];
const READS: [&str; 9] = [
    "out[2] = X;",
    "out[2] = X + Y;",
    "out[2] = by_value(X);",
    "out[2] = SQUARE(X);",
    "out[2] = in[X & 7];",
    "{ U X = E; X++; out[2] = X; }",
    "for (U X = 0; X < 2; X++) out[2] = X;",
    "out[2] = [=] { return X; }();",
    "out[2] = [](U X) { return ++X; }(Y);",
];
/// Branches and loops. `B` is a few more statements.
const CONTROL: [&str; 9] = [
    "if (C) {\nB}",
    "if (C) {\nB} else {\nB}",
    "for (U i = 0; i < in[2]; i++) {\nB}",
    "for (U i = 0; i < in[2]; i++, X++) {\nB}",
    "{ U i = 0; do {\nBif (C) break;\nB} while (++i < in[2]); }",
    "switch (in[2] + C) {\ncase 2: {\nB}\ncase 3:\nBbreak;\ndefault:\nB}",
    "for (U i = 0; i < in[2]; i++) {\nBif (C) continue;\nB}",
    "\n#ifndef ABSENT\nB#else\nX = 1;\n#endif\n;",
    "if ((X += 1), C) {\nB}",
];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Tool("nvcc"), Need::Tool("g++")];
        a_write_to_a_chosen_target_is_not_overlooked,
        a_misplaced_range_does_not_bring_an_old_value_back,
        every_certain_value_is_the_hosts,
    ]
}

fn is_certain(variable: &Value) -> bool {
    !variable["value"].is_null()
        && variable["maybe_stale"] != true
        && variable["maybe_unassigned"] != true
}

fn a_write_to_a_chosen_target_is_not_overlooked() {
    let stop = format!("until {}", line_of("chosen_target.cu", "// last"));
    let words =
        [&*build("chosen_target.cu", "-G -cubin"), "k", "--block=1", "--arg=zeros:64", "--arg=1"];
    let locals = kernel(&words, &[&stop, "locals"]).one("locals");
    for (name, value) in
        [("a", 101), ("b", 202), ("d", 303), ("e", 4), ("f", 505), ("g", 606), ("h", 7)]
    {
        let variable = named(&locals["variables"], name);
        assert!(variable["value"] == value || !is_certain(variable), "{variable}");
    }
}

fn a_misplaced_range_does_not_bring_an_old_value_back() {
    for name in ["late", "late_and_last", "lost"] {
        let stop = format!("break {}", line_of("ranges.cu", &format!("// in {name}.")));
        let cubin = build("ranges.cu", "-G -cubin");
        let words = [&cubin, name, "--block=1", "--arg=count:8", "--arg=zeros:8"];
        let run = kernel(&words, &[&stop, "continue", "print x", "continue", "print x"]);
        assert_eq!(run.printed(), json!([6, 7]), "{name}");
    }
}

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    /// Fills in each capital that stands for something and is no part of a longer name.
    fn expand(&mut self, pattern: &str, [x, y]: [&str; 2], depth: u32) -> String {
        let letters = Vec::from_iter(pattern.chars());
        let is_capital = |at: usize| letters.get(at).is_some_and(char::is_ascii_uppercase);
        let mut filled = String::new();
        for (at, &letter) in letters.iter().enumerate() {
            filled += &match letter {
                _ if is_capital(at.wrapping_sub(1)) || is_capital(at + 1) => letter.to_string(),
                'X' => x.to_owned(),
                'Y' => y.to_owned(),
                'E' if self.0.u8(..4) == 0 => self.0.u32(10..999).to_string(),
                'E' => format!("in[{}] + {}", self.0.u8(..8), self.0.u32(10..999)),
                'C' => format!("(in[{}] & 1)", self.0.u8(..8)),
                'T' => {
                    let target = self.pick(&TARGETS);
                    self.expand(target, [x, y], depth)
                }
                'B' => self.statements(2, depth + 1),
                other => other.to_string(),
            };
        }
        filled
    }

    fn statement(&mut self, depth: u32) -> String {
        let mut variables = VARIABLES;
        self.0.shuffle(&mut variables);
        let pattern = match self.0.u8(..100) {
            0..4 => self.pick(&ESCAPES),
            4..24 if depth < 2 => self.pick(&CONTROL),
            4..50 => self.pick(&READS),
            _ => self.pick(&WRITES),
        };
        self.expand(pattern, [variables[0], variables[1]], depth)
    }

    /// Returns random statements. Each is followed by a stop, or else shares its line with the
    /// next.
    fn statements(&mut self, count: usize, depth: u32) -> String {
        let mut code = String::new();
        for index in 1..=count {
            code += &self.statement(depth);
            let shares_line = index < count && self.0.u8(..3) == 0;
            code += &if shares_line { " ".into() } else { format!("\n{STOP}\n") };
        }
        code
    }

    fn program(&mut self) -> String {
        let (mut code, mut calls) = (PRELUDE.to_owned(), String::new());
        for number in 0..FUNCTIONS {
            code += &format!(
                "__device__ void f{number}(const U *in, U *out, U p, U q) {{\n\
                 U a = in[4] + 1000, b = in[5] + 2000;\nout[2] = p + q + a + b;\n{}}}\n",
                self.statements(6, 0)
            );
            calls += &format!("f{number}(in, out, 3000, 4000);\n");
        }
        code + &format!("extern \"C\" __global__ void k(const U *in, U *out) {{\n{calls}}}\n")
    }
}

/// Returns the line and the variables at each stop, in the order in which they are passed.
fn run_on_host(program: &str, name: &str) -> Vec<Vec<u64>> {
    let print = format!("printf(\"%d %u %u %u %u\\n\", __LINE__, {});", VARIABLES.join(", "));
    let main = "int main() { U in[8] = {0, 1, 2, 3, 4, 5, 6, 7}, out[8]; k(in, out); }";
    let source = written(&format!("{name}.cpp"), program.replace(STOP, &print) + main);
    let executable = source.with_extension("");
    let flags =
        ["-w", "-include", "cstdio", "-D__device__=", "-D__global__=", "-D__forceinline__=inline"];
    succeed(Command::new(tool("g++")).args(flags).arg(&source).arg("-o").arg(&executable));
    let printed = succeed(&mut Command::new(executable)).stdout;
    let numbers = |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect();
    printed.lines().map(numbers).collect()
}

/// Returns the `locals` report at each of these stops.
fn run_on_interpreter(program: &str, name: &str, stops: &[Vec<u64>]) -> Vec<Value> {
    let source = written(&format!("{name}.cu"), program);
    let cubin = source.with_extension("cubin");
    let flags = ["-w", "-G", "-cubin", "-arch=sm_90", "--expt-relaxed-constexpr", "-o"];
    succeed(Command::new(tool("nvcc")).args(flags).arg(&cubin).arg(&source));
    let input =
        written("in.npy", npy("<u4", &Vec::from_iter((0..8_u32).flat_map(u32::to_le_bytes))));
    let breakpoints =
        Vec::from_iter(stops.iter().map(|stop| format!("tbreak {name}.cu:{}", stop[0])));
    let commands = breakpoints.iter().flat_map(|breakpoint| [breakpoint, "continue", "locals"]);
    let words = [text(&cubin), "k", "--block=1", "--arg", text(&input), "--arg=zeros:8"];
    kernel(&words, &Vec::from_iter(commands)).expect_status(0).all("locals")
}

/// `WARPDBG_SEED` gives other functions.
fn every_certain_value_is_the_hosts() {
    let seed = std::env::var("WARPDBG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let program = Generator(Rng::with_seed(seed)).program();
    let expected = run_on_host(&program, "generated");
    let shown = run_on_interpreter(&program, "generated", &expected);
    assert_eq!(shown.len(), expected.len());
    let (mut certain, mut outdated, mut wrong) = (0, 0, BTreeMap::new());
    for (locals, truth) in shown.iter().zip(&expected) {
        let line = truth[0] as usize;
        assert_eq!(locals["line"], line);
        for (name, &value) in VARIABLES.iter().zip(&truth[1..]) {
            let variable = named(&locals["variables"], name);
            let differs = !variable["value"].is_null() && variable["value"] != value;
            certain += usize::from(is_certain(variable));
            outdated += usize::from(differs);
            // Each of them is assigned before the first stop.
            if (differs && is_certain(variable)) || variable["reason"] == "unassigned" {
                let function = locals["function"].as_str().unwrap();
                let name_in_code = format!(" {function}(");
                let code = program.split("__device__").find(|code| code.contains(&name_in_code));
                let (code, shown) = (code.unwrap(), &variable["value"]);
                let first = format!("{name} is {value} on line {line}, and not {shown}, in{code}");
                wrong.entry(function).or_insert(first);
            }
        }
    }
    let pairs = expected.len() * VARIABLES.len();
    println!("{pairs} pairs, {certain} certain, {outdated} outdated, {} wrong", wrong.len());
    assert!(wrong.is_empty(), "{}", Vec::from_iter(wrong.into_values()).join("\n"));
    // The test is worth something only if nvcc drops writes, and marking everything must not pass.
    assert!(outdated > pairs / 20 && certain > pairs / 2);
}

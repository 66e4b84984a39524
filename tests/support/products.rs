//! Seeded PTX that multiplies and adds with no rounding mode, so that the assembler may fuse.

use super::*;
use std::fmt::Write;
use std::path::Path;

const GROUPS: usize = 60;
const INPUTS: usize = 4;
const STEPS: usize = 5;
const THREADS: usize = 32;

/// Each type with the bytes of one register, and the `.npy` type of its elements.
pub const TYPES: [(&str, usize, &str); 3] =
    [("f32", 4, "<f4"), ("f64", 8, "<f8"), ("f16x2", 4, "<f2")];

/// The kernel `products(in, out)`: groups of a few random steps, each on inputs of its own.
pub fn kernel(ty: &str, bytes: usize, seed: u64) -> String {
    let (mut random, bits) = (fastrand::Rng::with_seed(seed), bytes * 8);
    let mut body = String::new();
    for group in 0..GROUPS {
        let value = |index: usize| format!("%v{}", group * (INPUTS + STEPS) + index);
        let offset = |index: usize| (group * (INPUTS + STEPS) + index) * THREADS * bytes;
        for input in 0..INPUTS {
            writeln!(body, "ld.global.b{bits} {}, [%in+{}];", value(input), offset(input)).unwrap();
        }
        let (mut is_read, mut done) = ([false; INPUTS + STEPS], Vec::new());
        for step in INPUTS..INPUTS + STEPS {
            // The assembler would merge two equal steps, and simplify `a - a`.
            let (a, b) = std::iter::repeat_with(|| (random.usize(..step), random.usize(..step)))
                .find(|&(a, b)| a != b && !done.contains(&(a.min(b), a.max(b))))
                .unwrap();
            done.push((a.min(b), a.max(b)));
            let operation = random.choice(["mul", "mul", "add", "sub"]).unwrap();
            writeln!(body, "{operation}.{ty} {}, {}, {};", value(step), value(a), value(b))
                .unwrap();
            (is_read[a], is_read[b]) = (true, true);
        }
        for step in (INPUTS..INPUTS + STEPS).filter(|&step| !is_read[step] || random.u8(..8) == 0) {
            writeln!(body, "st.global.b{bits} [%out+{}], {};", offset(step), value(step)).unwrap();
        }
    }
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.file 1 \"products.cu\"
.visible .entry products(.param .u64 in, .param .u64 out) {{
.reg .b{bits} %v<{}>; .reg .b64 %in, %out; .reg .b32 %me;
.loc 1 1 0
ld.param.u64 %in, [in];\nld.param.u64 %out, [out];
cvta.to.global.u64 %in, %in;\ncvta.to.global.u64 %out, %out;\nmov.u32 %me, %tid.x;
mad.wide.u32 %in, %me, {bytes}, %in;\nmad.wide.u32 %out, %me, {bytes}, %out;
{body}ret;\n}}\n",
        GROUPS * (INPUTS + STEPS)
    )
}

/// Runs a [`kernel`] on random numbers near 1, and returns the bytes of its output.
pub fn output(code: &Path, (bytes, dtype): (usize, &str), flags: &[&str]) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let size = GROUPS * (INPUTS + STEPS) * THREADS * bytes;
    let mut numbers = Vec::new();
    while numbers.len() < size {
        match dtype {
            "<f2" => numbers.extend(random.u16(0x3800..0x4000).to_le_bytes()),
            "<f4" => numbers.extend((0.5 + random.f32()).to_le_bytes()),
            _ => numbers.extend((0.5 + random.f64()).to_le_bytes()),
        }
    }
    let input = written("in.npy", npy(dtype, &numbers));
    let zeros = written("zeros.npy", npy(dtype, &vec![0; size]));
    let saved = zeros.with_file_name("out.npy");
    let save = format!("--save=1={}", text(&saved));
    let words =
        ["kernel", text(code), "products", "--arg", text(&input), "--arg", text(&zeros), &save];
    succeed(&mut scripted(&[&words, flags].concat(), &["continue"]));
    read_npy(&saved).1
}

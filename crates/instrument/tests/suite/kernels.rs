//! Makes random kernels, each with at most one bug in one thread.

use crate::machine::{BLOCKS, BUFFER_BYTES, ROW_BYTES, THREADS, UNSET_FROM};
use fastrand::Rng;
use warpdbg_interp::ThreadIndex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ReadPast,
    WritePast,
    IntoNeighbour,
    Misaligned,
    SharedPast,
    LocalPast,
    ReadUnset,
    AddToUnset,
    Nan,
    Overflow,
    WriteForeign,
    ReadForeign,
    AtomicOnForeign,
    SharedCollision,
}

/// Returns a kernel that runs `body` with its thread's cells of the input and of the output at hand.
pub fn with_body(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64
.func (.param .b32 result) fetch(.param .b64 cell) {{
    .reg .b64 %cell; .reg .f32 %found;
    ld.param.u64 %cell, [cell]; ld.f32 %found, [%cell]; st.param.f32 [result], %found; ret;
}}
.visible .entry random(.param .u64 input, .param .u64 output, .param .u64 pointers) {{
    .local .align 4 .b8 __local_depot0[32];
    .shared .align 4 .b8 tile[{tile}];
    .reg .pred %is_odd, %is_culprit;
    .reg .b32 %rank, %block, %index, %place, %start;
    .reg .f32 %value, %other, %product, %part<4>;
    .reg .b64 %SPL, %in, %out, %list, %offset, %in_cell, %out_cell, %cell, %shift, %stack, %second;
    mov.u64 %SPL, __local_depot0; add.u64 %stack, %SPL, 0; add.u64 %second, %SPL, 16;
    ld.param.u64 %in, [input]; ld.param.u64 %out, [output]; ld.param.u64 %list, [pointers];
    mov.u32 %rank, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %index, %block, {THREADS}, %rank;
    mul.wide.u32 %offset, %index, 4; add.s64 %in_cell, %in, %offset; add.s64 %out_cell, %out, %offset;
    and.b32 %place, %rank, 1; setp.ne.u32 %is_odd, %place, 0; mov.u32 %start, tile;
    cvt.rn.f32.u32 %value, %index; mov.f32 %other, 0f3F9E0652;
{body}
    ret;
}}\n",
        tile = 4 * THREADS
    )
}

/// Returns code that puts the address of the thread's cell in `%cell`, by one of the ways that
/// pointers take. `which` is 0 for the input, and 1 for the output.
fn cell(rng: &mut Rng, which: usize) -> String {
    let (plain, index) = (["%in_cell", "%out_cell"][which], 8 * which);
    match rng.u8(..3) {
        0 => format!("mov.u64 %cell, {plain};"),
        1 => format!("ld.global.u64 %cell, [%list+{index}]; add.s64 %cell, %cell, %offset;"),
        _ => format!(
            "ld.global.u64 %cell, [%list+{index}]; add.s64 %cell, %offset, %cell; selp.b64 %cell, %cell, {plain}, %is_odd;"
        ),
    }
}

/// Returns correct code that uses one row of the output, with registers of its own.
fn step(rng: &mut Rng, row: u64) -> String {
    let (from, to) = (ROW_BYTES * rng.u64(..4), ROW_BYTES * row);
    let (input, output) = (cell(rng, 0), cell(rng, 1));
    let exchange = "mad.lo.u32 %place, %rank, 4, %start; st.shared.f32 [%place], %value; bar.sync 0;
        xor.b32 %place, %rank, 5; mad.lo.u32 %place, %place, 4, %start; ld.shared.f32 %other, [%place]; bar.sync 0;";
    let code = match rng.u8(..9) {
        0 => format!(
            "{input} ld.global.f32 %other, [%cell+{from}]; ld.global.f32 %part0, [%cell+{}]; add.f32 %value, %other, %part0;",
            from + 4
        ),
        1 => format!("{input} @%is_odd ld.f32 %other, [%cell+{from}];"),
        2 => format!(
            "{input} and.b64 %cell, %cell, -16; ld.global.v4.f32 {{%part0, %part1, %part2, %part3}}, [%cell]; sub.f32 %value, %part1, %part2;"
        ),
        // The store's check comes between a product and the sum that it is fused into.
        3 => format!(
            "{output} mul.f32 %product, %other, 0f3F8CCCCD; st.global.f32 [%cell+{to}], %value; sub.f32 %value, %product, %other;"
        ),
        4 => format!(
            "{output} ld.global.f32 %other, [%cell+{to}]; add.f32 %other, %other, %value; st.global.f32 [%cell+{to}], %other;"
        ),
        5 => format!("red.global.add.u32 [%out+{to}], 1;"),
        6 => exchange.to_owned(),
        7 => format!(
            "{input} {{ .param .b64 given; .param .b32 taken; st.param.b64 [given], %cell; call (taken), fetch, (given); ld.param.f32 %other, [taken]; }}"
        ),
        _ => format!(
            "{output} ld.global.f32 %other, [%out+{to}]; @%is_odd st.global.u8 [%cell+{}], %rank;",
            to + 1
        ),
    };
    format!("{{ .reg .b64 %cell; .reg .f32 %product; {code} }}\n")
}

/// Returns code that has a bug where `%is_culprit` holds, and uses one row of the output.
fn bug_code(rng: &mut Rng, bug: Bug, row: u64, culprit: ThreadIndex) -> String {
    let (to, input, output) = (ROW_BYTES * row, cell(rng, 0), cell(rng, 1));
    let shifted = |cell: &str, bytes: i64| {
        format!("{cell} selp.b64 %shift, {bytes}, 0, %is_culprit; add.s64 %cell, %cell, %shift;")
    };
    let keep = format!("st.global.f32 [%out_cell+{to}], %other;");
    let read = |cell: &str, bytes| {
        format!(
            "{} ld.global.f32 %other, [%cell]; add.f32 %other, %other, %other; {keep}",
            shifted(cell, bytes)
        )
    };
    let (size, index) = (
        BUFFER_BYTES as i64,
        4 * (culprit.block as i64 * i64::from(THREADS) + i64::from(culprit.rank)),
    );
    let to_other_block = i64::from(4 * THREADS)
        * if culprit.block == 0 || (rng.bool() && culprit.block + 1 < BLOCKS.into()) {
            1
        } else {
            -1
        };
    let foreign =
        format!("st.global.u32 [%out_cell+{to}], %index; {}", shifted(&output, to_other_block));
    let shared = |place: u32| {
        format!(
            ".reg .b32 %slot; selp.b32 %slot, {place}, %rank, %is_culprit; mad.lo.u32 %place, %slot, 4, %start; st.shared.u32 [%place], %rank; bar.sync 0;"
        )
    };
    let scaled = |factor: &str| format!("selp.f32 %other, {factor}, 0f3F800000, %is_culprit;");
    let code = match bug {
        Bug::ReadPast => read(&input, size - index),
        Bug::WritePast => format!("{} st.global.f32 [%cell+{to}], %value;", shifted(&output, size - index - to as i64)),
        Bug::IntoNeighbour => format!("{} st.global.u32 [%cell+{to}], 7;", shifted(&output, -size - 512)),
        Bug::Misaligned => read(&input, 2),
        Bug::SharedPast => shared(THREADS),
        Bug::SharedCollision => shared(culprit.rank ^ 32),
        Bug::LocalPast => "selp.b64 %shift, 16, 0, %is_culprit; add.s64 %cell, %stack, %shift; st.local.f32 [%cell], %value;".to_owned(),
        Bug::ReadUnset => read(&input, UNSET_FROM as i64 + 64),
        Bug::AddToUnset => format!("{} ld.global.f32 %other, [%cell+{to}]; add.f32 %other, %other, %value; st.global.f32 [%cell+{to}], %other;", shifted(&output, (UNSET_FROM + 64 - to) as i64)),
        Bug::Nan => format!("{} sqrt.rn.f32 %other, %other; {keep}", scaled("0fBF800000")),
        Bug::Overflow => format!("{} mul.rn.f32 %other, %other, %other; {keep}", scaled("0f7F000000")),
        Bug::WriteForeign => format!("{foreign} @%is_culprit st.global.u32 [%cell+{to}], %index;"),
        Bug::ReadForeign => format!("{foreign} ld.global.u32 %place, [%cell+{to}]; st.global.u32 [%out_cell+{}], %place;", to + ROW_BYTES),
        Bug::AtomicOnForeign => format!("{foreign} @%is_culprit red.global.add.u32 [%cell+{to}], 1;"),
    };
    format!(
        "{{ .reg .b64 %cell; .reg .b32 %place; setp.eq.u32 %is_culprit, %index, {}; {code} }}\n",
        index / 4
    )
}

/// Returns a kernel, and the thread that has its bug.
pub fn random_kernel(seed: u64, bug: Option<Bug>) -> (String, ThreadIndex) {
    let rng = &mut Rng::with_seed(seed);
    let culprit = ThreadIndex { block: rng.u64(..u64::from(BLOCKS)), rank: rng.u32(..THREADS) };
    let (bug_row, mut body) = (rng.u64(1..=6), String::new());
    for row in 1..=6 {
        match bug.filter(|_| row == bug_row) {
            Some(bug) => body += &bug_code(rng, bug, 8, culprit),
            None => body += &step(rng, row),
        }
    }
    (with_body(&(body + "st.global.f32 [%out_cell], %value;")), culprit)
}

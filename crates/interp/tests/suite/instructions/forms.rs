//! Every instruction form that the interpreter takes.

use super::form::{Bound, Form, element_bits};

/// `(a|b)` stands for each of its choices.
pub fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('(') else { return vec![pattern.to_owned()] };
    let (choices, after) = rest.split_once(')').unwrap();
    choices.split('|').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

fn register(name: char, ty: &str) -> String {
    match element_bits(ty) * if ty.ends_with("x2") { 2 } else { 1 } {
        64 => format!("{name}64"),
        32 => format!("{name}0"),
        _ => format!("{name}16"),
    }
}

#[derive(Default)]
pub struct Forms(Vec<Form>);

impl Forms {
    /// In `operands`, `A`, `B`, `C` and `D` are the registers that fit the opcode's last type, and
    /// `E` is the result that fits the type before it.
    fn add(&mut self, opcodes: &str, operands: &str) {
        self.typed(opcodes, operands, ["", "", ""]);
    }

    /// An empty type is the opcode's last.
    fn typed(&mut self, opcodes: &str, operands: &str, types: [&str; 3]) {
        for opcode in expand(opcodes) {
            let mut parts = opcode.rsplit('.');
            let (last, before) = (parts.next().unwrap(), parts.next().unwrap());
            let name = |letter: char| match letter {
                'A'..='D' => register(letter.to_ascii_lowercase(), last),
                'E' => register('d', before),
                other => other.to_string(),
            };
            let text = format!("{opcode} {}", operands.chars().map(name).collect::<String>());
            self.text(&text, types.map(|ty| if ty.is_empty() { last } else { ty }));
        }
    }

    pub fn text(&mut self, text: &str, types: [&str; 3]) {
        self.0.push(Form {
            text: text.to_owned(),
            operands: types.map(str::to_owned),
            bound: None,
        });
    }

    pub fn texts(&mut self, pattern: &str, ty: &str) {
        expand(pattern).iter().for_each(|text| self.text(text, [ty; 3]));
    }

    /// The bounds are powers of two.
    fn approximate(
        &mut self,
        opcodes: &str,
        operands: &str,
        ty: &str,
        relative: f64,
        absolute: f64,
    ) {
        let first = self.0.len();
        self.typed(opcodes, operands, [ty; 3]);
        let bound = Bound { relative: relative.exp2(), absolute: absolute.exp2() };
        self.0[first..].iter_mut().for_each(|form| form.bound = Some(bound));
    }
}

const INTEGERS: &str = "(u16|s16|u32|s32|u64|s64)";
const ROUNDINGS: &str = "(rn|rz|rm|rp)";
const HALVES: &str = "(f16|f16x2|bf16|bf16x2)";

fn integers(f: &mut Forms) {
    f.add(&format!("(add|sub|mul.lo|mul.hi|min|max|div|rem).{INTEGERS}"), "D, A, B");
    f.add(&format!("(mad.lo|mad.hi|sad).{INTEGERS}"), "D, A, B, C");
    f.add("(add|sub).sat.s32", "D, A, B");
    f.add("(add|min|max).(u16x2|s16x2)", "D, A, B");
    f.add("(min|max).relu.(s32|s16x2)", "D, A, B");
    f.add("mul.wide.(u16|s16)", "d0, A, B");
    f.add("mul.wide.(u32|s32)", "d64, A, B");
    f.add("mad.wide.(u16|s16)", "d0, A, B, c0");
    f.add("mad.wide.(u32|s32)", "d64, A, B, c64");
    f.add("(mad|mad24).hi.sat.s32", "D, A, B, C");
    f.add("mul24.(lo|hi).(u32|s32)", "D, A, B");
    f.add("mad24.(lo|hi).(u32|s32)", "D, A, B, C");
    f.add("(abs|neg).(s16|s32|s64)", "D, A");
    f.add("(dp4a|dp2a.lo|dp2a.hi).(u32|s32).(u32|s32)", "D, A, B, C");
    f.texts("add.cc.(u32|s32) d0, a0, b0; addc.cc.u32 d1, a1, b1; addc.u32 d2, 0, 0", "u32");
    f.texts("sub.cc.(u32|s32) d0, a0, b0; subc.cc.u32 d1, a1, b1; subc.u32 d2, 0, 0", "u32");
    f.texts("add.cc.u64 w0, a64, b64; addc.u64 d64, w0, c64", "u64");
    f.texts("sub.cc.u64 w0, a64, b64; subc.u64 d64, w0, c64", "u64");
    f.texts("mad.(lo|hi).cc.(u32|s32) d0, a0, b0, c0; madc.(lo|hi).cc.u32 d1, a0, b0, c1; addc.u32 d2, 0, 0", "u32");
    f.texts("mad.lo.cc.u64 w0, a64, b64, c64; madc.hi.(u64|s64) d64, a64, b64, w0", "u64");
}

fn bits(f: &mut Forms) {
    f.add("(and|or|xor).(b16|b32|b64)", "D, A, B");
    f.add("(not|cnot).(b16|b32|b64)", "D, A");
    f.texts("setp.lt.u32 q, a0, b0; (and|or|xor).pred p, q, pc; not.pred q, q", "u32");
    f.texts("lop3.b32 d0, a0, b0, c0, (0x1a|0x96|0xe8|0x80)", "b32");
    f.typed("(shl.b16|shl.b32|shl.b64|shr.b32|shr.u32)", "D, A, b0", ["", "u32", ""]);
    f.typed("shr.(u16|s16|s32|u64|s64)", "D, A, b0", ["", "u32", ""]);
    f.add("shf.(l|r).(clamp|wrap).b32", "D, A, C, B");
    f.add("(popc|clz).(b32|b64)", "d0, A");
    f.add("brev.(b32|b64)", "D, A");
    f.add("bfind(|.shiftamt).(u32|s32|u64|s64)", "d0, A");
    f.text("and.b32 t0, b0, 31; rem.s32 t1, c0, 6; fns.b32 d0, a0, t0, t1", ["b32"; 3]);
    // The manual allows positions and lengths up to 255.
    for ty in ["u32", "s32", "u64", "s64"] {
        let (a, d) = (register('a', ty), register('d', ty));
        let limited = "and.b32 t0, b0, 255; and.b32 t1, c0, 255";
        f.text(&format!("{limited}; bfe.{ty} {d}, {a}, t0, t1"), [ty, "u32", "u32"]);
        if let Some(bits) = ty.strip_prefix('u') {
            f.text(
                &format!("{limited}; not.b{bits} {d}, {a}; bfi.b{bits} {d}, {a}, {d}, t0, t1"),
                [ty, "u32", "u32"],
            );
        }
    }
    f.add("szext.(clamp|wrap).(u32|s32)", "D, A, B");
    f.add("bmsk.(clamp|wrap).b32", "D, A, B");
    f.texts("prmt.b32(|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16) d0, a0, b0, c0", "b32");
    f.texts(
        "mov.b32 d0, {a16, b16}; mov.b64 d64, {a16, b16, c16, a16}; mov.b32 {_, d16}, c0",
        "b32",
    );
    f.texts("mov.b64 {d0, d1}, b64; mov.b64 {h0, h1, d16, h3}, a64; mov.b32 d2, {h3, h0}", "b32");
}

fn floats(f: &mut Forms) {
    f.add("(add|sub|mul)(|.rn|.rz|.rm|.rp)(|.ftz)(|.sat).f32", "D, A, B");
    f.add("(add|sub|mul)(|.rn|.rz|.rm|.rp).f64", "D, A, B");
    f.add(
        &format!("(fma|mad).{ROUNDINGS}(.f32|.ftz.f32|.sat.f32|.ftz.sat.f32|.f64)"),
        "D, A, B, C",
    );
    f.add(&format!("div.{ROUNDINGS}(.f32|.ftz.f32|.f64)"), "D, A, B");
    f.add(&format!("(rcp|sqrt).{ROUNDINGS}(.f32|.ftz.f32|.f64)"), "D, A");
    f.add("(abs|neg).(f32|ftz.f32|f64|f16|f16x2|ftz.f16|bf16|bf16x2)", "D, A");
    f.add("copysign.(f32|f64)", "D, A, B");
    f.add("(min|max)(|.ftz)(|.NaN)(|.xorsign.abs).(f32|f16|f16x2)", "D, A, B");
    f.add("(min|max)(|.NaN)(|.xorsign.abs).(bf16|bf16x2)", "D, A, B");
    f.add("(min|max).f64", "D, A, B");
    f.add("testp.(finite|infinite|number|notanumber|normal|subnormal).(f32|f64)", "p, A");
    f.add(&format!("(add|sub|mul)(|.rn).{HALVES}"), "D, A, B");
    f.add("(add|sub|mul)(.ftz|.sat|.ftz.sat).(f16|f16x2)", "D, A, B");
    f.add(&format!("fma.rn(|.relu).{HALVES}"), "D, A, B, C");
    f.add("fma.rn(.ftz|.sat|.ftz.relu).(f16|f16x2)", "D, A, B, C");
    let none = f64::NEG_INFINITY;
    f.approximate("div.(approx|full)(|.ftz).f32", "D, A, B", "", -22.0, -149.0);
    f.approximate("(rcp|sqrt|rsqrt|ex2).approx(|.ftz).f32", "D, A", "", -22.0, -149.0);
    f.approximate("lg2.approx(|.ftz).f32", "D, A", "", -22.0, -22.0);
    f.approximate("(sin|cos).approx(|.ftz).f32", "D, A", "~f32", none, -14.7);
    f.approximate("tanh.approx.f32", "D, A", "", -11.0, none);
    f.approximate("(rcp|rsqrt).approx.ftz.f64", "D, A", "", -19.0, none);
    f.approximate("rsqrt.approx.f64", "D, A", "", -50.0, none);
    f.approximate("(ex2|tanh).approx.(f16|f16x2)", "D, A", "", -9.9, -10.987);
    f.approximate("(ex2.approx.ftz|tanh.approx).(bf16|bf16x2)", "D, A", "", -7.0, -8.0);
}

fn comparisons(f: &mut Forms) {
    let floats = "(eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan)";
    f.add(&format!("setp.(eq|ne|lt|le|gt|ge).{INTEGERS}"), "p, A, B");
    f.add("setp.(lo|ls|hi|hs).(u16|u32|u64)", "p, A, B");
    f.add("setp.(eq|ne).(b16|b32|b64)", "p, A, B");
    f.add(&format!("setp.{floats}.(f32|ftz.f32|f64|f16|ftz.f16|bf16)"), "p, A, B");
    f.add(&format!("setp.{floats}.(f16x2|bf16x2)"), "p|q, A, B");
    f.add("setp.lt.(and|or|xor).(s32|f32|f16x2)", "p|q, A, B, !pc");
    f.add("set.(lt|ne)(.u32|.s32|.f32).(s16|u32|s64|f32|f64)", "E, A, B");
    f.add("set.gtu.(and|or).u32.f32", "E, A, B, pc");
    f.add("set.(le|neu).(f16.f32|u16.f16|u32.f16|bf16.f32|u32.bf16|f16x2.f16x2|u32.f16x2|bf16x2.bf16x2|s32.bf16x2)", "E, A, B");
    // Through memory, since ptxas leaves a copy of this result in the upper half of its register.
    f.add(
        "set.(le|neu).f16.f16",
        "h0, A, B; st.volatile.shared.b16 [own], h0; ld.volatile.shared.u16 d0, [own]",
    );
    f.add("selp.(b16|s32|f32|u64|f64)", "D, A, B, pc");
    f.add("slct(.u32.s32|.u32.f32|.ftz.u32.f32)", "d0, a0, b0, c0");
}

fn conversions(f: &mut Forms) {
    let (whole, to_whole) = ("(u8|s8|u16|s16|u32|s32|u64|s64)", "(rni|rzi|rmi|rpi)");
    f.add(&format!("cvt.{whole}.{whole}"), "E, A");
    f.add("cvt.sat.(u8|s8|u16|s16).(u32|s32|u64|s64)", "E, A");
    f.add("cvt.sat.(u32.s32|s32.u32|u32.s64|s32.s64|u64.s64|s64.u64|u64.s8)", "E, A");
    f.add("cvt.(s8.s32|u16.s32|s16.u32)", "d0, A");
    f.add(&format!("cvt.{ROUNDINGS}.(f16|f32|f64).{whole}"), "E, A");
    f.add(&format!("cvt.{ROUNDINGS}.bf16.{INTEGERS}"), "E, A");
    f.add("cvt.rn.sat.f32.s32", "E, A");
    f.add(&format!("cvt.{to_whole}.{whole}.(f16|f32|f64)"), "E, A");
    f.add(&format!("cvt.{to_whole}.{INTEGERS}.bf16"), "E, A");
    f.add(&format!("cvt.{to_whole}(.ftz|.sat).(s32|u64).f32"), "E, A");
    f.add(
        &format!("cvt.{to_whole}.(f16.f16|bf16.bf16|f32.f32|ftz.f32.f32|sat.f32.f32|f64.f64)"),
        "E, A",
    );
    f.add("cvt.(f32.f16|f64.f16|f32.bf16|f64.bf16|f64.f32|ftz.f64.f32|sat.f32.f32|ftz.f32.f32|sat.f64.f64|sat.f32.f16)", "E, A");
    f.add(&format!("cvt.{ROUNDINGS}.(f16.f32|bf16.f32|f16.f64|bf16.f64|f32.f64|ftz.f32.f64|ftz.f16.f32|sat.f16.f32|f16.bf16|bf16.f16)"), "E, A");
    f.add("cvt.(rn|rz)(.relu|.satfinite|.relu.satfinite).(f16|bf16).f32", "E, A");
    f.add("cvt.(rn|rz)(|.relu|.satfinite).(f16x2|bf16x2).f32", "E, A, B");
    f.add("cvt.rn.satfinite(|.relu).(e4m3x2|e5m2x2).f32", "E, A, B");
    f.add("cvt.rn.satfinite(|.relu).(e4m3x2|e5m2x2).f16x2", "E, A");
    f.add("cvt.rn(|.relu).f16x2.(e4m3x2|e5m2x2)", "E, A");
    f.add("cvt.(rna|rna.satfinite|rn|rz|rn.relu).tf32.f32", "E, A");
}

fn memory(f: &mut Forms) {
    for (space, at) in [(".global", "ga"), (".shared", "own"), (".local", "stack"), ("", "ga")] {
        let fill = format!("st{space}.v4.b32 [{at}], {{b0,b1,b2,b3}}");
        f.texts(&format!("{fill}; ld{space}.(u8|s8|u16|s16|u32|s32|b64) d64, [{at}+8]"), "b32");
        f.texts(&format!("{fill}; ld{space}.v4.(u8|s8|s16|f32) {{d0,d1,d2,d3}}, [{at}]"), "b32");
        f.texts(
            &format!("{fill}; ld{space}.v2.b64 {{w0,d64}}, [{at}]; mov.b64 {{d0,d1}}, w0"),
            "b32",
        );
        let read = format!("ld{space}.v4.b32 {{d0,d1,d2,d3}}, [{at}]");
        f.texts(&format!("{fill}; st{space}.(u8|u16|u32|u64) [{at}+8], c64; {read}"), "b32");
        f.texts(&format!("{fill}; st{space}.v2.(u8|u16|u32) [{at}+8], {{c0,c1}}; {read}"), "b32");
    }
    f.texts(
        "ld.global(.nc|.ca|.cg|.cs|.lu|.cv|.nc.L1::no_allocate|.L2::128B).b32 d0, [ga+36]",
        "b32",
    );
    f.texts("ld(.volatile|.relaxed.gpu|.acquire.sys).global.b32 d0, [ga+4]; (membar.gl|fence.acq_rel.cta)", "b32");
    let generic =
        "cvt.u64.u32 w0, own; cvta.shared.u64 w1, w0; mov.u64 w2, stack; cvta.local.u64 w2, w2";
    f.texts(&format!("{generic}; st.b32 [w2], b0; selp.b64 w3, w1, w2, pc; ld.b32 d0, [w3]; isspacep.(shared|local|global) p, w3"), "b32");
    f.texts(&format!("{generic}; cvta.to.shared.u64 w1, w1; ld.shared.b32 d0, [w1+4]"), "b32");
    for (space, at) in [(".global", "ga"), (".shared", "own")] {
        let read = format!("ld{space}.v2.b32 {{d2,d3}}, [{at}]");
        let operations = [
            "(add|min|max).(u32|s32|u64)",
            "(min|max).s64",
            "(inc|dec).u32",
            "(and|or|xor).(b32|b64)",
            "add.(f32|f64)",
            "add.noftz.(f16|f16x2|bf16|bf16x2)",
        ];
        for operation in operations.into_iter().flat_map(expand) {
            f.add(&format!("atom{space}.{operation}"), &format!("D, [{at}], B; {read}"));
            f.add(&format!("red{space}.{operation}"), &format!("[{at}], B; {read}"));
        }
        f.add(&format!("atom{space}.exch.(b32|b64)"), &format!("D, [{at}], B; {read}"));
        f.add(&format!("atom{space}.cas.(b16|b32|b64)"), &format!("D, [{at}], B, C; {read}"));
    }
    f.add("atom.global.add.v2.f32", "{d0,d1}, [ga], {b0,b1}; ld.global.v2.b32 {d2,d3}, [ga]");
    f.add("red.global.(min|max).noftz.v2.(f16|bf16)", "[ga], {b16,c16}; ld.global.b32 d0, [ga]");
    let read = "ld.shared.v4.b32 {d0,d1,d2,d3}, [own]";
    f.texts(&format!("cp.async.ca.shared.global [own], [ga+32], (4|8|16|16, pc|16, 6|8, 0); cp.async.wait_all; {read}"), "b32");
    f.texts(&format!("cp.async.cg.shared.global [own], [ga+64], 16; cp.async.commit_group; cp.async.wait_group 0; {read}"), "b32");
    let init = "add.u32 t0, own, 16; mbarrier.init.shared.b64 [t0]";
    let fence = "fence.proxy.async";
    f.texts(&format!("{init}, 2; mbarrier.(arrive|arrive_drop).shared.b64 w0, [t0]; @pc mbarrier.arrive.shared.b64 _, [t0]; mbarrier.test_wait.shared.b64 p, [t0], w0; mbarrier.test_wait.parity.shared.b64 q, [t0], 1"), "b32");
    f.texts(&format!("{init}, 5; mbarrier.arrive.noComplete.shared.b64 w0, [t0], 2; mbarrier.pending_count.b64 d0, w0; mbarrier.inval.shared.b64 [t0]"), "b32");
    let wait = "WAIT: mbarrier.try_wait.parity.shared.b64 p, [t0], 0; @!p bra WAIT";
    f.texts(&format!("{init}, 1; {fence}; mbarrier.arrive.expect_tx.shared.b64 _, [t0], 16; cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [own], [ga+32], 16, [t0]; {wait}; {read}"), "b32");
    f.texts(&format!("{init}, 1; cp.async.ca.shared.global [own], [ga+32], 16; cp.async.mbarrier.arrive.noinc.shared.b64 [t0]; {wait}; {read}"), "b32");
    f.texts(&format!("{fence}; cp.async.bulk.global.shared::cta.bulk_group [ga+32], [own], 16; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; {fence}; ld.volatile.global.v2.b32 {{d0,d1}}, [ga+32]"), "b32");
}

fn warps(f: &mut Forms) {
    f.add("shfl.sync.(up|down|bfly|idx).b32", "d0|p, a0, b0, c0, -1");
    f.texts("shfl.sync.(up|down|bfly|idx).b32 d0, a0, 3, (0|31|0x181f|0x1000), -1", "b32");
    let some = "vote.sync.ballot.b32 t0, pc, -1; setp.lt.u32 q, a0, b0";
    f.texts(&format!("{some}; @pc vote.sync.(all|any|uni).pred p, (q|!q), t0; @pc vote.sync.ballot.b32 d0, q, t0"), "u32");
    f.texts(&format!("{some}; @pc redux.sync.(add.s32|min.s32|max.s32|min.u32|max.u32|and.b32|or.b32|xor.b32) d0, a0, t0"), "u32");
    f.add("match.any.sync.(b32|b64)", "d0, A, -1");
    f.add("match.all.sync.(b32|b64)", "d0|p, B, -1");
    f.text("elect.sync d0|p, -1; bar.warp.sync -1; activemask.b32 d1", ["b32"; 3]);
    // The two sides of a branch meet in one shuffle.
    f.texts("@pc bra ODD; shfl.sync.bfly.b32 d0, a0, 1, 31, -1; bra END; ODD: shfl.sync.bfly.b32 d1, b0, 1, 31, -1; END: bar.warp.sync -1", "b32");
    f.texts("(bar|barrier).red.popc.u32 d0, 1, (pc|128, !pc)", "b32");
    f.texts("setp.ge.u32 q, b0, 3; bar.red.(and|or).pred p, 1, q", "u32");
    f.texts("mov.u32 d0, %(laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge|ntid.x|ntid.y|nctaid.x|tid.z|ctaid.y|dynamic_smem_size)", "b32");
    f.texts("rem.u32 t0, a0, 3; TABLE: .branchtargets L0, L1, L2; brx.idx t0, TABLE; L0: add.u32 d0, d0, 1; L1: add.u32 d0, d0, 2; L2: add.u32 d0, d0, 4", "u32");
}

pub fn list(name: &str, count: usize) -> String {
    let first = if name == "t" { 8 } else { 0 };
    let registers = Vec::from_iter((first..first + count).map(|n| format!("{name}{n}")));
    format!("{{{}}}", registers.join(","))
}

fn matrices(f: &mut Forms) {
    let products = [
        ("m16n8k16", "f32.f16.f16.f32", [4, 2, 4]),
        ("m16n8k16", "f16.f16.f16.f16", [4, 2, 2]),
        ("m16n8k8", "f32.f16.f16.f32", [2, 1, 4]),
        ("m16n8k8", "f16.f16.f16.f16", [2, 1, 2]),
        ("m16n8k16", "f32.bf16.bf16.f32", [4, 2, 4]),
        ("m16n8k8", "f32.bf16.bf16.f32", [2, 1, 4]),
        ("m16n8k8", "f32.tf32.tf32.f32", [4, 2, 4]),
        ("m16n8k4", "f32.tf32.tf32.f32", [2, 1, 4]),
        ("m16n8k32", "s32.s8.u8.s32", [4, 2, 4]),
        ("m16n8k16", "satfinite.s32.s8.s8.s32", [2, 1, 4]),
        ("m8n8k16", "s32.u8.u8.s32", [1, 1, 2]),
    ];
    for (shape, types, [a, b, c]) in products {
        let operands = [list("d", c), list("a", a), list("b", b), list("c", c)].join(", ");
        let text = format!("mma.sync.aligned.{shape}.row.col.{types} {operands}");
        let types: Vec<_> = types.rsplit('.').collect();
        f.text(&text, [types[2], types[1], types[0]]);
        if types[0] != "s32" {
            f.text(
                &format!("{text}; mov.b16 d16, 1"),
                [2, 1, 0].map(|at| format!("~{}", types[at])).each_ref().map(String::as_str),
            );
        }
    }
    f.text("mov.b64 w0, {c2,c3}; mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d64,w1}, {a64}, {b64}, {c64,w0}; mov.b64 {d0,d1}, w1", ["~f64"; 3]);
    let fragments = [
        ("m16n16k16", "f16", "f32", [8, 8, 8]),
        ("m16n16k16", "f16", "f16", [8, 8, 4]),
        ("m32n8k16", "f16", "f32", [8, 8, 8]),
        ("m8n32k16", "f16", "f32", [8, 8, 8]),
        ("m16n16k16", "bf16", "f32", [4, 4, 8]),
        ("m32n8k16", "bf16", "f32", [8, 2, 8]),
        ("m8n32k16", "bf16", "f32", [2, 8, 8]),
        ("m16n16k8", "tf32", "f32", [4, 4, 8]),
        ("m16n16k16", "s8", "s32", [2, 2, 8]),
    ];
    for (shape, ty, sum, [a, b, c]) in fragments {
        for [first, second] in [["row", "col"], ["col", "row"]] {
            let (a, b, c, result) = (list("a", a), list("b", b), list("t", c), list("d", 4));
            let types =
                if ty == "f16" { format!("{sum}.{sum}") } else { format!("{sum}.{ty}.{ty}.{sum}") };
            let text = format!(
                "wmma.load.a.sync.aligned.{first}.{shape}.shared.{ty} {a}, [sa]; wmma.load.b.sync.aligned.{second}.{shape}.shared.{ty} {b}, [sb]; \
                 wmma.load.c.sync.aligned.{first}.{shape}.shared.{sum} {c}, [sc]; wmma.mma.sync.aligned.{first}.{second}.{shape}.{types} {c}, {a}, {b}, {c}; \
                 bar.sync 0; wmma.store.d.sync.aligned.{second}.{shape}.shared.{sum} [sa], {c}; bar.sync 0; \
                 ld.shared.v4.b32 {result}, [own]; ld.shared.v4.b32 {{d4,d5,d6,d7}}, [own+16]"
            );
            let moderate =
                |ty: &str| if ty.starts_with('s') { ty.to_owned() } else { format!("~{ty}") };
            f.text(&text, [&moderate(ty), &moderate(ty), &moderate(sum)]);
        }
    }
    let load = "wmma.load.c.sync.aligned.(row|col).m16n16k16.shared.f32";
    f.texts(&format!("{load} {}, [sa], 16", list("d", 8)), "f32");
    for count in [1, 2, 4] {
        let tiles = format!("m8n8.x{count}(|.trans).shared.b16 {}", list("d", count));
        f.texts(&format!("ldmatrix.sync.aligned.{tiles}, [own]"), "b16");
        f.texts(&format!("stmatrix.sync.aligned.m8n8.x{count}(|.trans).shared.b16 [own], {}; bar.sync 0; ld.shared.v4.b32 {{d0,d1,d2,d3}}, [own]", list("b", count)), "b16");
    }
    f.texts("movmatrix.sync.aligned.m8n8.trans.b16 d0, a0", "b16");
}

pub fn all() -> Vec<Form> {
    let mut forms = Forms::default();
    let groups = [integers, bits, floats, comparisons, conversions, memory, warps, matrices];
    groups.iter().chain(&super::pipelines::GROUPS).for_each(|group| group(&mut forms));
    forms.0
}

//! One instruction form: the kernel that tries it, its operands, and how results are compared.
//!
//! A form's text reads the operands `a`, `b` and `c` and writes `d`. Each is there as eight words
//! (`a0` to `a7`), as `a16` and as `a64`. `pc` is the low bit of `c`; `p` and `q` are results. The
//! operands are also in memory: the warp's at the shared addresses `sa`, `sb` and `sc`, and the
//! thread's own `a` at the shared address `own` and the global address `ga`.

use sha2::{Digest, Sha256};

pub const BLOCKS: u32 = 16;
pub const BLOCK_THREADS: u32 = 128;
pub const THREADS: usize = (BLOCKS * BLOCK_THREADS) as usize;
pub const OPERAND_BYTES: usize = 32;
/// The size of one thread's results: `d0` to `d7`, `d64`, `d16` and the predicates.
pub const RESULT_BYTES: usize = 48;

pub struct Form {
    pub text: String,
    /// The type of each operand's elements. With a leading `~`, floats are of moderate size.
    pub operands: [String; 3],
    pub bound: Option<Bound>,
}

/// The error that the PTX manual allows an approximate instruction.
#[derive(Clone, Copy)]
pub struct Bound {
    pub relative: f64,
    pub absolute: f64,
}

/// Returns the number of bits in a float type's exponent and in its fraction.
pub fn float_layout(ty: &str) -> Option<(u32, u32)> {
    Some(match ty.trim_start_matches('~').trim_end_matches("x2") {
        "e4m3" => (4, 3),
        "e5m2" => (5, 2),
        "f16" => (5, 10),
        "bf16" => (8, 7),
        "f32" | "tf32" => (8, 23),
        "f64" => (11, 52),
        _ => return None,
    })
}

pub fn element_bits(ty: &str) -> u32 {
    let integer = || ty[1..].trim_end_matches("x2").parse().unwrap();
    float_layout(ty).map_or_else(integer, |(exponent, fraction)| 1 + exponent + fraction)
}

fn edges(ty: &str) -> Vec<u64> {
    let top = 1_u64 << (element_bits(ty) - 1);
    let Some((exponent, fraction)) = float_layout(ty) else {
        let small = [0, 1, 2, 3, 7, 8, 15, 16, 23, 31, 32, 33, 63, 64, 255, 256, 0x80_0000];
        let large = [top - 1, top, top + 1, u64::MAX, u64::MAX - 1, u64::MAX - 31, top / 3];
        return [&small[..], &large].concat();
    };
    let (unit, bias) = (1_u64 << fraction, (1_u64 << (exponent - 1)) - 1);
    let (one, infinity) = (bias * unit, (2 * bias + 1) * unit);
    let power = |n: u64| (one + n * unit).min(infinity - unit);
    let near_one = [one - unit, one - 1, one, one + 1, one + unit / 2, one + unit + unit / 4];
    let ends = [0, 1, unit - 1, unit, infinity - 1, infinity, infinity + unit / 2 + 1];
    let all = [&near_one[..], &ends, &[power(16) - 1, power(31), power(63)]].concat();
    all.iter().flat_map(|&bits| [bits, bits | top]).collect()
}

fn random(ty: &str, rng: &mut fastrand::Rng) -> u64 {
    let bits = rng.u64(..);
    match float_layout(ty) {
        Some((exponent, fraction)) if ty.starts_with('~') || rng.u8(..4) > 0 => {
            let (bias, reach) =
                ((1_u64 << (exponent - 1)) - 1, if ty.starts_with('~') { 4 } else { 7 });
            // Few low bits make ties.
            let kept = (1 << fraction) - (1 << if rng.bool() { 0 } else { rng.u32(..fraction) });
            ((bits >> 63) << exponent | rng.u64(bias - reach..bias + reach)) << fraction
                | bits & kept
        }
        None if rng.bool() => bits >> rng.u32(..64),
        _ => bits,
    }
}

impl Form {
    /// Returns the operands: every pair of edge cases, then seeded random values.
    pub fn input(&self) -> Vec<u8> {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(14), Vec::new());
        let edges = self.operands.each_ref().map(|ty| edges(ty));
        for thread in 0..THREADS {
            for (position, (ty, edges)) in self.operands.iter().zip(&edges).enumerate() {
                let (size, row) = (element_bits(ty) as usize / 8, thread / 32);
                for element in 0..OPERAND_BYTES / size {
                    let index = [thread % 32, row, thread * 7 + row][position] + 5 * element;
                    let is_edge = row < 32 && !ty.starts_with('~');
                    let bits =
                        if is_edge { edges[index % edges.len()] } else { random(ty, &mut rng) };
                    bytes.extend(&bits.to_le_bytes()[..size]);
                }
            }
        }
        bytes
    }

    pub fn kernel(&self, name: &str) -> String {
        let operand = |(index, x): (usize, &str)| {
            let (at, low, high) = (
                32 * index,
                format!("{{{x}0,{x}1,{x}2,{x}3}}"),
                format!("{{{x}4,{x}5,{x}6,{x}7}}"),
            );
            format!(
                "ld.global.v4.b32 {low}, [ga+{at}]; ld.global.v4.b32 {high}, [ga+{at}+16];
                 st.shared.v4.b32 [own+{at}*128], {low}; st.shared.v4.b32 [own+{at}*128+16], {high};
                 mov.b64 {x}64, {{{x}0,{x}1}}; cvt.u16.u32 {x}16, {x}0; add.u32 s{x}, t0, {at}*128;\n"
            )
        };
        let operands: String = ["a", "b", "c"].into_iter().enumerate().map(operand).collect();
        let has_cluster =
            ["barrier.cluster", "%cluster", "%ncluster"].iter().any(|it| self.text.contains(it));
        let directives = match (has_cluster, self.text.contains("setmaxnreg")) {
            (true, _) => ".explicitcluster .reqnctapercluster 4",
            (_, true) => ".maxnreg 48",
            _ => "",
        };
        let zeros: String = (0..8).map(|word| format!("mov.b32 d{word}, 0; ")).collect();
        format!(
            ".visible .entry {name}(.param .u64 input, .param .u64 output) {directives} {{
            .reg .b32 a<8>, b<8>, c<8>, d<8>, t<24>, sa, sb, sc, own, id;
            .reg .b64 a64, b64, c64, d64, ga, out, w<4>; .reg .b16 a16, b16, c16, d16, h<4>;
            .reg .pred p, q, pc;
            .shared .align 1024 .b8 tiles[12288]; .local .align 16 .b8 stack[32];
            mov.u32 t1, %tid.x; mov.u32 t2, %ctaid.x; mad.lo.u32 id, t2, {BLOCK_THREADS}, t1;
            ld.param.u64 ga, [input]; mad.wide.u32 ga, id, 96, ga;
            ld.param.u64 out, [output]; mad.wide.u32 out, id, {RESULT_BYTES}, out;
            mov.u32 t0, tiles; mad.lo.u32 own, t1, 32, t0; and.b32 t1, t1, -32; mad.lo.u32 t0, t1, 32, t0;
            {operands} {zeros} mov.b64 d64, 0; mov.b16 d16, 0; mov.pred p, 0; mov.pred q, 0;
            and.b32 t0, c0, 1; setp.eq.u32 pc, t0, 1; bar.sync 0;
            {};
            cvt.u32.u16 t0, d16; selp.u32 t1, 1, 0, p; @q or.b32 t1, t1, 2;
            st.global.v4.b32 [out], {{d0,d1,d2,d3}}; st.global.v4.b32 [out+16], {{d4,d5,d6,d7}};
            st.global.b64 [out+32], d64; st.global.v2.b32 [out+40], {{t0,t1}};
            ret; }}\n",
            self.text
        )
    }

    /// Returns what is recorded: a digest of an exact form's results, or an approximate one's
    /// results.
    pub fn summary(&self, output: &[u8]) -> String {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        match self.bound {
            None => hex(&Sha256::digest(output)[..8]),
            Some(_) => {
                Vec::from_iter(self.results(output).map(|(_, bits)| format!("{bits:x}"))).join(" ")
            }
        }
    }

    /// Returns the thread and result of every edge case of an approximate form, and of some others.
    pub fn results<'a>(&self, output: &'a [u8]) -> impl Iterator<Item = (usize, u64)> + 'a {
        let is_binary = self.text.starts_with("div");
        let all = output.chunks(RESULT_BYTES).enumerate();
        all.filter(move |(thread, _)| {
            *thread < if is_binary { 1024 } else { 32 } || *thread >= THREADS - 128
        })
        .map(|(thread, result)| {
            let field = |at: usize, size| {
                result[at..at + size].iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))
            };
            (thread, field(0, 4) | field(32, 8) | field(40, 2))
        })
    }
}

pub const HEADER: &str = ".version 8.7\n.target sm_90a\n.address_size 64\n";

//! The forms of Hopper's pipelines: `wgmma`, copies through tensor maps, and clusters.
//!
//! A block's operands `a`, `b` and `c` lie at the offsets 0, 4096 and 8192 of `tiles`, and its
//! 12,288 bytes of input serve as global memory.

use super::forms::{Forms, expand, list};

const SWIZZLE_WIDTHS: [u32; 4] = [16, 128, 64, 32];

/// Sets a register to the descriptor of a matrix that starts at an offset in `tiles`.
fn descriptor(register: &str, start: u32, [leading, stride, base, swizzle]: [u32; 4]) -> String {
    let fields = [(leading / 16, 16), (stride / 16, 32), (base, 49), (swizzle, 62)];
    let bits: u64 = fields.iter().map(|(value, shift)| u64::from(*value) << shift).sum();
    format!(
        "mov.u32 t1, tiles; add.u32 t1, t1, {start}; bfe.u32 t1, t1, 4, 14; \
         cvt.u64.u32 {register}, t1; or.b64 {register}, {register}, {bits:#x}"
    )
}

/// Multiplies into `count` accumulators, which start as `c` and are folded into `d`.
fn product(setup: &str, shape: &str, count: usize, operands: &str) -> String {
    let each = |line: &dyn Fn(usize) -> String| String::from_iter((0..count).map(line));
    let start = each(&|at| format!("mov.b32 x{at}, c{}; ", at % 8));
    let fold = each(&|at| format!("; mad.lo.u32 d{0}, d{0}, 3, x{at}", at % 8));
    format!(
        ".reg .b32 x<{count}>; {setup}; {start}fence.proxy.async; bar.sync 0; \
         wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.{shape} {}, {operands}; \
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0{fold}",
        list("x", count)
    )
}

/// Rewrites the first four words of `a` and all of `c`, as `(word & mask) | set`.
fn masked([a_mask, a_set, c_mask]: [u32; 3]) -> String {
    let a = (0..4).map(|at| format!("lop3.b32 a{at}, a{at}, {a_mask:#x}, {a_set:#x}, 0xea; "));
    a.chain((0..8).map(|at| format!("and.b32 c{at}, c{at}, {c_mask:#x}; "))).collect()
}

fn products(f: &mut Forms) {
    let plain = [128, 256, 0, 0];
    let both = format!("{}; {}", descriptor("w0", 0, plain), descriptor("w1", 4096, plain));
    let floats = "m64n16k16.f32.(f16.f16|bf16.bf16) m64n32k16.f16.f16.f16 m64n16k8.f32.tf32.tf32 \
                  m64n16k32.f32.(e4m3|e5m2).(e4m3|e5m2) m64n32k32.f16.(e4m3.e4m3|e5m2.e4m3)";
    let integers = "m64n16k32(|.satfinite).s32.(s8|u8).(s8|u8)";
    for shape in floats.split(' ').chain([integers]).flat_map(expand) {
        let [b, a, sum] = shape.rsplit('.').take(3).collect::<Vec<_>>().try_into().unwrap();
        let (is_integer, can_transpose) = (sum == "s32", a.ends_with("16"));
        let tail = |signs: &str, transposes: &str| {
            let parts = [(signs, !is_integer), (transposes, can_transpose)];
            String::from_iter(parts.iter().filter(|part| part.1).map(|part| part.0))
        };
        let from_memory = format!("w0, w1, 1{}", tail(", 1, 1", ", 0, 0"));
        f.text(&product(&both, &shape, 8, &from_memory), [a, b, sum]);
        let moderate = [a, b, sum].map(|ty| if is_integer { ty.into() } else { format!("~{ty}") });
        let moderate = moderate.each_ref().map(String::as_str);
        let from_registers =
            |adds, signs| format!("{{a0,a1,a2,a3}}, w1, {adds}{}", tail(signs, ", 0"));
        let in_odd_blocks = format!("and.b32 t2, t2, 1; setp.eq.u32 q, t2, 1; {both}");
        f.text(&product(&in_odd_blocks, &shape, 8, &from_registers("q", ", -1, 1")), moderate);
        f.text(&product(&both, &shape, 8, &from_registers("0", ", -1, -1")), moderate);
        // Small and subnormal terms, zeros, and sums that overflow.
        let extremes: &[[u32; 3]] = match (a, sum) {
            ("f16" | "bf16", "f32") => {
                &[[0x83ff_87ff, 0, 0x81ff_ffff], [0x81ff_81ff, 0x7800_7a00, !0]]
            }
            ("f16", _) => &[[0x83ff_87ff, 0, 0x83ff_83ff], [0x83ff_83ff, 0x6800_6400, !0]],
            ("tf32", _) => &[[0x81ff_ffff, 0, 0x81ff_ffff], [0x81ff_ffff, 0x7c00_0000, !0]],
            (_, "s32") => &[],
            _ => &[[0x8787_8f87, 0, 0x83ff_83ff], [0x8787_8787, 0x7070_7070, !0]],
        };
        for masks in extremes.iter().chain(&[[0x8000_0000, 0, 0x8000_8000], [0x8000_0000, 0, !0]]) {
            let setup = masked(*masks) + &both;
            f.text(&product(&setup, &shape, 8, &from_registers("1", ", 1, 1")), moderate);
        }
    }
}

fn layouts(f: &mut Forms) {
    for (swizzle, width) in (0..).zip(SWIZZLE_WIDTHS) {
        // The tile's start is aligned, inside a row, or some rows on with and without a base offset.
        for (start, base) in [(0, 0), (32, 0), (384, 0), (384, 3), (160, 1), (640, 5)] {
            let setup = |fields: [u32; 2]| {
                let [a, b] = [0, 1].map(|more| [fields[0], fields[1] + 256 * more, base, swizzle]);
                format!("{}; {}", descriptor("w0", start, a), descriptor("w1", 1024 + start, b))
            };
            let k_major = setup([2048, 8 * width]);
            f.text(
                &product(&k_major, "m64n24k16.f32.f16.f16", 12, "w0, w1, 0, 1, 1, 0, 0"),
                ["~f16"; 3],
            );
            let transposed = "w0, w1, 0, 1, 1, 1, 1";
            f.text(
                &product(&setup([1024, 256]), "m64n128k16.f32.bf16.bf16", 64, transposed),
                ["~bf16"; 3],
            );
            if start == 32 {
                f.text(
                    &product(&k_major, "m64n8k8.f32.tf32.tf32", 4, "w0, w1, 1, 1, 1"),
                    ["~tf32"; 3],
                );
                f.text(
                    &product(&k_major, "m64n32k32.s32.s8.u8", 16, "w0, w1, 1"),
                    ["s8", "u8", "s32"],
                );
            }
        }
    }
    let setup = descriptor("w1", 0, [16, 256, 0, 3]);
    let widest = product(&setup, "m64n256k16.f32.f16.f16", 128, "{a0,a1,a2,a3}, w1, 0, 1, 1, 0");
    f.text(&widest, ["~f16"; 3]);
    f.text(
        "setmaxnreg.dec.sync.aligned.u32 40; setmaxnreg.inc.sync.aligned.u32 48; mov.b32 d0, a0",
        ["b32"; 3],
    );
}

/// A tensor in a block's input, with the tile that a copy moves.
#[derive(Clone, Copy)]
struct Tensor<'a> {
    /// The numbers that `tensormap.replace` has for the element type, the swizzle and the fill.
    modes: [u32; 3],
    sizes: &'a [u32],
    strides: &'a [u32],
    tile: &'a [u32],
    steps: &'a [u32],
    corner: &'a [i32],
}

/// Makes `q` true in the block's first thread, `w0` the address of its input, and `t0` that of `tiles`.
const BLOCK: &str = "mov.u32 t3, %tid.x; setp.eq.u32 q, t3, 0; mul.wide.u32 w0, t3, 96; \
                     sub.u64 w0, ga, w0; mov.u32 t0, tiles";
const SHARED_B: &str =
    "ld.shared.v4.b32 {d0,d1,d2,d3}, [own+4096]; ld.shared.v4.b32 {d4,d5,d6,d7}, [own+4112]";
const GLOBAL_B: &str = "mad.wide.u32 w1, t3, 32, w0; ld.volatile.global.v4.b32 {d0,d1,d2,d3}, [w1+4096]; \
                        ld.volatile.global.v4.b32 {d4,d5,d6,d7}, [w1+4112]";
/// Waits for the mbarrier at `tiles + 128`. It gives up in the end, so that a wrong count shows in `p`.
const WAIT: &str = "mov.u32 t4, 0; WAIT: mbarrier.test_wait.parity.shared.b64 p, [t0+128], 0; \
                    add.u32 t4, t4, 1; setp.lt.and.u32 pc, t4, 2000, !p; @pc bra WAIT";
const STORED: &str =
    "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; fence.proxy.async; bar.sync 0";
const CLUSTER_SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait";

/// Sets up the mbarrier that [`WAIT`] waits for.
fn expect(bytes: u32) -> String {
    format!(
        "@q mbarrier.init.shared.b64 [t0+128], 1; \
         @q mbarrier.arrive.expect_tx.shared.b64 _, [t0+128], {bytes}; fence.proxy.async; bar.sync 0"
    )
}

impl Tensor<'_> {
    /// Builds the map in shared memory, and copies it to the start of the block's input.
    fn map(&self) -> String {
        let [ty, swizzle, fill] = self.modes;
        let replace = |field: &str, bits: u32, value: String| {
            format!("@q tensormap.replace.tile.{field}.shared::cta.b1024.b{bits} [t0], {value}; ")
        };
        let mut fields = replace("global_address", 64, "w1".into());
        let rank = self.sizes.len() as u32 - 1;
        for (field, value) in [
            ("rank", rank),
            ("elemtype", ty),
            ("interleave_layout", 0),
            ("swizzle_mode", swizzle),
            ("fill_mode", fill),
        ] {
            fields += &replace(field, 32, value.to_string());
        }
        let lists = [
            ("global_dim", 32, self.sizes),
            ("global_stride", 64, self.strides),
            ("box_dim", 32, self.tile),
            ("element_stride", 32, self.steps),
        ];
        for (field, bits, values) in lists {
            fields.extend(
                values
                    .iter()
                    .enumerate()
                    .map(|(axis, value)| replace(field, bits, format!("{axis}, {value}"))),
            );
        }
        format!(
            "{BLOCK}; add.u64 w1, w0, 4096; setp.lt.u32 pc, t3, 32; mad.lo.u32 t4, t3, 4, t0; \
             @pc st.shared.b32 [t4], 0; bar.sync 0; {fields}bar.sync 0; \
             @pc tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [w0], [t0], 128; \
             bar.sync 0; fence.proxy.tensormap::generic.acquire.gpu [w0], 128; fence.proxy.async; bar.sync 0"
        )
    }

    /// Returns the copy's rank, as in `2d`, and its operand for the map.
    fn operand(&self) -> (String, String) {
        let corner = Vec::from_iter(self.corner.iter().map(i32::to_string)).join(",");
        (format!("{}d", self.sizes.len()), format!("[w0, {{{corner}}}]"))
    }

    fn bytes(&self) -> u32 {
        let element = [1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4][self.modes[0] as usize];
        let sides =
            self.tile.iter().zip(self.steps).skip(1).map(|(side, step)| side.div_ceil(*step));
        element * self.tile[0] * sides.product::<u32>()
    }

    fn load(&self, offset: u32) -> String {
        let ((rank, map), expects) = (self.operand(), expect(self.bytes()));
        format!(
            "{}; {expects}; @q cp.async.bulk.tensor.{rank}.shared::cluster.global.tile.mbarrier::complete_tx::bytes \
             [t0+{offset}], {map}, [t0+128]; {WAIT}; {SHARED_B}",
            self.map()
        )
    }

    /// Stores or reduces a tile that starts at `c`.
    fn store(&self, opcode: &str, operation: &str) -> String {
        let (rank, map) = self.operand();
        format!(
            "{}; @q {opcode}.async.bulk.tensor.{rank}.global.shared::cta{operation}.bulk_group {map}, [t0+8192]; \
             {STORED}; {GLOBAL_B}",
            self.map()
        )
    }
}

const MATRIX: Tensor<'_> = Tensor {
    modes: [1, 0, 0],
    sizes: &[75, 22],
    strides: &[176],
    tile: &[64, 16],
    steps: &[1, 1],
    corner: &[0, 2],
};

fn tiles(f: &mut Forms) {
    let mut shapes = vec![
        Tensor {
            sizes: &[1001],
            strides: &[],
            tile: &[256],
            steps: &[1],
            corner: &[800],
            ..MATRIX
        },
        Tensor { corner: &[32, 10], ..MATRIX },
        Tensor { corner: &[160, 0], ..MATRIX },
        Tensor { steps: &[1, 3], ..MATRIX },
        Tensor { steps: &[2, 1], ..MATRIX },
        Tensor {
            sizes: &[20, 5, 6],
            strides: &[48, 272],
            tile: &[16, 4, 3],
            steps: &[1, 1, 2],
            corner: &[8, 2, 4],
            ..MATRIX
        },
        Tensor {
            sizes: &[16, 3, 4, 5],
            strides: &[640, 160, 32],
            tile: &[8, 2, 3, 4],
            steps: &[1; 4],
            corner: &[8, 2, 0, 1],
            ..MATRIX
        },
        Tensor {
            sizes: &[8, 2, 3, 4, 5],
            strides: &[16, 32, 96, 400],
            tile: &[8, 2, 2, 3, 2],
            steps: &[1; 5],
            corner: &[0, 1, 1, 2, 3],
            ..MATRIX
        },
    ];
    for (swizzle, tile) in [
        (1, &[16, 20]),
        (2, &[32, 20]),
        (3, &[64, 20]),
        (2, &[16, 8]),
        (3, &[16, 8]),
        (3, &[40, 8]),
    ] {
        shapes.push(Tensor { modes: [1, swizzle, 0], tile, ..MATRIX });
    }
    for tensor in shapes {
        f.text(&tensor.load(4096), ["b32"; 3]);
        f.text(&tensor.load(4096 + 384), ["b32"; 3]);
        f.text(&tensor.store("cp", ""), ["b32"; 3]);
    }
    f.text(&Tensor { corner: &[-8, -3], ..MATRIX }.load(4096), ["b32"; 3]);
    let types =
        ["u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "f32", "f32"];
    for (number, ty) in (0..).zip(types) {
        let (fill, is_wide) = (u32::from(number >= 6), ty.ends_with("64"));
        let sizes: &[u32] = if is_wide { &[13, 30] } else { &[29, 30] };
        let tile: &[u32] = if is_wide { &[16, 32] } else { &[32, 32] };
        let tensor = Tensor {
            modes: [number, 0, fill],
            sizes,
            strides: &[128],
            tile,
            corner: &[0, 0],
            ..MATRIX
        };
        f.text(&tensor.load(4096), [ty; 3]);
        f.text(&tensor.store("cp", ""), [ty; 3]);
        let operations = match number {
            2 => "add min max inc dec and or xor",
            4 => "add min max and or xor",
            3 | 6 | 10 => "add min max",
            5 => "min max",
            7..=9 => "add",
            _ => "",
        };
        for operation in operations.split_whitespace() {
            f.text(&tensor.store("cp.reduce", &format!(".{operation}")), [ty; 3]);
        }
    }
    let wide = Tensor {
        modes: [9, 2, 1],
        sizes: &[70_000, 2, 3, 4, 5],
        strides: &[1 << 20, 48, u32::MAX - 15, 16],
        tile: &[8, 256, 3, 4, 5],
        steps: &[1, 2, 3, 7, 8],
        corner: &[],
    };
    for tensor in [MATRIX, wide] {
        let fields = "ld.shared.v2.b32 {d0,d1}, [t0+8]; ld.shared.v4.b32 {d2,d3,d4,d5}, [t0+16]; \
                      ld.shared.v2.b32 {d6,d7}, [t0+32]; and.b32 t4, t3, 7; mad.lo.u32 t4, t4, 8, t0; ld.shared.b64 d64, [t4+40]";
        f.text(&format!("{}; {fields}", tensor.map()), ["b32"; 3]);
    }
    let hints = "prefetch.tensormap [w0]; cp.async.bulk.prefetch.L2.global [w1], 64; \
                 cp.async.bulk.prefetch.tensor.2d.L2.global [w0, {0,0}]; mov.b32 d0, a0";
    f.text(&format!("{}; {hints}", MATRIX.map()), ["b32"; 3]);
    let operations = "(add|min|max|inc|dec).u32 (add|min|max).(s32|u64) (and|or|xor).(b32|b64) add.(f32|f64) \
                      add.noftz.(f16|bf16) (min|max).(f16|bf16)";
    for operation in operations.split_whitespace().flat_map(expand) {
        let text = format!(
            "{BLOCK}; fence.proxy.async; bar.sync 0; \
             @q cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation} [w0+4096], [t0+8192], 4000; {STORED}; {GLOBAL_B}"
        );
        f.text(&text, [operation.rsplit('.').next().unwrap(); 3]);
    }
}

fn clusters(f: &mut Forms) {
    f.texts("mov.u32 d0, %(clusterid.x|clusterid.y|nclusterid.x|nclusterid.z|cluster_ctaid.x|cluster_ctaid.y|cluster_nctaid.x|cluster_nctaid.z|cluster_ctarank|cluster_nctarank)", "b32");
    f.texts("mov.pred p, %is_explicit_cluster(|; mov.u32 d0, %cluster_ctarank)", "b32");
    // `t5` is the next block's rank, and `t6` and `t7` are `own` and `tiles` in that block.
    let next = format!(
        "{BLOCK}; mov.u32 t5, %cluster_ctarank; add.u32 t5, t5, 1; and.b32 t5, t5, 3; \
         mapa.shared::cluster.u32 t6, own, t5; mapa.shared::cluster.u32 t7, t0, t5"
    );
    let generic = "cvt.u64.u32 w1, own; cvta.shared.u64 w1, w1; mapa.u64 w2, w1, t5";
    let accesses = [
        "ld.shared::cluster.v2.b32 {d0,d1}, [t6+8]; getctarank.shared::cluster.u32 d2, t6; getctarank.shared::cluster.u32 d3, own".into(),
        format!("st.shared::cluster.b32 [t6+4096], a0; atom.shared::cluster.add.u32 d0, [t6+4100], a1; {CLUSTER_SYNC}; ld.shared.v2.b32 {{d1,d2}}, [own+4096]"),
        format!("{generic}; ld.b32 d0, [w2]; getctarank.u64 d1, w2; isspacep.shared::cluster p, w2; isspacep.shared q, w2; cvta.to.shared::cluster.u64 w3, w2; ld.shared::cluster.b32 d2, [w3+4]"),
        format!("{generic}; mov.u32 t4, %cluster_ctarank; mapa.u64 w3, w2, t4; setp.eq.u64 p, w3, w1; isspacep.shared q, w3; ld.b32 d0, [w3]"),
    ];
    for access in accesses {
        f.text(&format!("{next}; {CLUSTER_SYNC}; {access}; barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned"), ["b32"; 3]);
    }
    let signals = "mbarrier::complete_tx::bytes";
    let copies = [
        (
            2048,
            format!(
                "st.async.weak.shared::cluster.{signals}.v4.b32 [t6+4096], {{a0,a1,a2,a3}}, [t7+128]"
            ),
        ),
        (1024, format!("st.async.shared::cluster.{signals}.b64 [t6+4096], a64, [t7+128]")),
        (
            512,
            format!(
                "red.async.relaxed.cluster.shared::cluster.{signals}.add.u32 [t6+4096], a0, [t7+128]"
            ),
        ),
        (
            512,
            format!(
                "red.async.relaxed.cluster.shared::cluster.{signals}.min.s32 [t6+4096], a0, [t7+128]"
            ),
        ),
        (
            4000,
            format!(
                "@q cp.async.bulk.shared::cluster.shared::cta.{signals} [t7+4096], [t0+8192], 4000, [t7+128]"
            ),
        ),
        (
            4000,
            format!(
                "@q cp.reduce.async.bulk.shared::cluster.shared::cta.{signals}.max.u32 [t7+4096], [t0+8192], 4000, [t7+128]"
            ),
        ),
        (
            2048,
            format!(
                "mad.lo.u32 t4, t5, 512, t0; @q cp.async.bulk.shared::cluster.global.{signals}.multicast::cluster [t4+4096], [w0+256], 512, [t0+128], 15"
            ),
        ),
        (64, "@q mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [t7+128], 64".into()),
    ];
    for (bytes, copy) in copies {
        f.text(
            &format!(
                "{next}; {}; {CLUSTER_SYNC}; {copy}; {WAIT}; {SHARED_B}; {CLUSTER_SYNC}",
                expect(bytes)
            ),
            ["b32"; 3],
        );
    }
    f.text(&format!("{next}; @q mbarrier.init.shared.b64 [t0+128], 128; fence.mbarrier_init.release.cluster; {CLUSTER_SYNC}; st.shared::cluster.b32 [t6+4096], a0; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [t7+128]; {WAIT}; fence.acq_rel.cluster; {SHARED_B}; {CLUSTER_SYNC}"), ["b32"; 3]);
    // Blocks 0 and 1 each send a tile to two blocks, and block 1 is not among its own.
    let tensor = Tensor { modes: [1, 3, 0], ..MATRIX };
    f.text(&format!("{}; {}; {CLUSTER_SYNC}; mov.u32 t5, %cluster_ctarank; setp.lt.and.u32 pc, t5, 2, q; mad.lo.u32 t5, t5, 9, 3; cvt.u16.u32 h0, t5; @pc cp.async.bulk.tensor.2d.shared::cluster.global.{signals}.multicast::cluster [t0+4096], [w0, {{8,3}}], [t0+128], h0; {WAIT}; {SHARED_B}; {CLUSTER_SYNC}", tensor.map(), expect(tensor.bytes())), ["b32"; 3]);
}

pub const GROUPS: [fn(&mut Forms); 4] = [products, layouts, tiles, clusters];

//! A `.npy` file is read as what it holds, or refused.

use super::Folder;
use crate::support::*;

/// Returns a kernel without types that updates its thread's element, much as Triton writes it.
fn untyped_kernel(bits: u32, update: &str) -> String {
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64
.visible .entry update(.param .u64 data, .param .b{bits} amount) {{
.reg .b64 %base, %at; .reg .b32 %me; .reg .b{bits} %value, %copy, %amount;
ld.param.u64 %base, [data];
ld.param.b{bits} %amount, [amount];
mov.u32 %me, %tid.x;
mad.wide.u32 %at, %me, {}, %base;
ld.global.b{bits} %value, [%at];
mov.b{bits} %copy, %value;
{update} %copy, %copy, %amount;
st.global.b{bits} [%at], %copy;
}}\n",
        bits / 8
    )
}

fn update(folder: &Folder, ptx: &str, array: &[u8]) -> Run {
    folder.write("update.ptx", ptx);
    folder.write("in.npy", array);
    let words = ["kernel", "--cpu", "update.ptx", "update", "--block=2", "--arg=in.npy", "--arg=3"];
    Run::of(folder.warpdbg(&words).arg("--save=0=out.npy"))
}

#[test]
fn an_untyped_pointer_takes_only_what_its_code_reads() {
    let folder = Folder::with_demo();
    macro_rules! addition {
        ($ty:ty, $operation:literal, $dtype:literal, $inputs:expr) => {{
            let bytes = |add| $inputs.map(|input: $ty| (input + add as $ty).to_le_bytes()).concat();
            (8 * size_of::<$ty>() as u32, $operation, $dtype, bytes(0), bytes(3))
        }};
    }
    let kernels = [
        addition!(f32, "add.f32", "<f4", [1.5, 2.5]),
        addition!(f64, "add.f64", "<f8", [1.5, 2.5]),
        addition!(i32, "add.s32", "<i4", [1, -2]),
        addition!(i64, "add.s64", "<i8", [1, -2]),
    ];
    for (bits, operation, right, input, output) in kernels {
        let ptx = untyped_kernel(bits, operation);
        for dtype in [right, "|u1"] {
            update(&folder, &ptx, &npy(dtype, &input)).expect_status(0);
            assert_eq!(read_npy(&folder.path("out.npy")).1, output, "{operation}");
        }
        for wrong in ["<f2", "<f4", "<f8", "<i4", "<i8"].into_iter().filter(|it| *it != right) {
            update(&folder, &ptx, &npy(wrong, &input)).expect_error(2, "the kernel uses it as");
        }
        update(&folder, &ptx, &npy(&right.replace('<', ">"), &input)).expect_error(2, "big-endian");
    }
    let adding = untyped_kernel(32, "add.f32");
    update(&folder, &adding, &npy("|b1", &[0; 8])).expect_error(2, "uses it as float32");
    let scaling = untyped_kernel(64, "shl.b64").replace("%copy, %amount;\nst", "%copy, 2;\nst");
    update(&folder, &scaling, &npy("<f8", &[0; 16])).expect_error(2, "as 64-bit integers");
    let masking = untyped_kernel(32, "and.b32");
    update(&folder, &masking, &npy("<i8", &[0; 16])).expect_error(2, "as 4-byte elements");
    update(&folder, &masking, &npy("<f2", &[0; 16])).expect_status(0);
    // An optimiser loads only the low half of each element where it needs no more.
    let narrowed = masking.replace("%me, 4,", "%me, 8,");
    update(&folder, &narrowed, &npy("<i8", &[0; 16])).expect_status(0);
    update(&folder, &narrowed, &npy("<f8", &[0; 16])).expect_error(2, "integers 8 bytes apart");
}

#[test]
fn a_default_dtype_that_cannot_be_checked_gets_a_warning() {
    let folder = Folder::with_demo();
    let unused = untyped_kernel(32, "add.f32").replace("4, %base", "4, 0");
    let unused = unused.replace("mad.wide", "ret;\nmad.wide");
    update(&folder, &unused, &npy("<f8", &[0; 16]))
        .expect_error(0, "does not show that it reads 8-byte");
    let quiet = update(&folder, &unused, &npy("<f4", &[0; 16])).expect_status(0);
    assert!(!quiet.stderr.contains("warning"));
}

/// NumPy writes a header in Latin-1 as version 1 if it can, and else in UTF-8 as version 3.
#[test]
fn a_field_name_that_is_not_ascii_is_saved_as_it_came() {
    let folder = Folder::with_demo();
    for (version, name) in [(1, &b"gr\xf6\xdfe"[..]), (3, "重さ".as_bytes())] {
        let mut text =
            [b"{'descr': [('", name, b"', '<f4')], 'fortran_order': False, 'shape': (2,), }"]
                .concat();
        let length_bytes = if version == 1 { 2 } else { 4 };
        text.resize(128 - 9 - length_bytes, b' ');
        text.push(b'\n');
        let length = (text.len() as u32).to_le_bytes();
        let header = [b"\x93NUMPY", &[version, 0][..], &length[..length_bytes], &text].concat();
        let file =
            |values: [f32; 2]| [header.clone(), values.map(f32::to_le_bytes).concat()].concat();
        update(&folder, &untyped_kernel(32, "add.f32"), &file([1.0, 2.0])).expect_status(0);
        assert_eq!(folder.read("out.npy"), file([4.0, 5.0]));
    }
}

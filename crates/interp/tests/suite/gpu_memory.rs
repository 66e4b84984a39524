//! Launches whose memory comes from a GPU, and so holds addresses of that GPU's machine code.

use crate::{finish, linear, program};
use warpdbg_interp::{Argument, FaultKind, Launch, LaunchOptions, Timeline, Unsupported};
use warpdbg_ptx::{Placement, syntax::Module};

const OBJECT: u64 = 0x7000_0000_0000;
const TABLE: u64 = 0x7000_0020_0000;
const MACHINE_CODE: u64 = 0x7000_0040_0000;

/// The kernel calls through the table that an object points to, and stores the result in the object.
const PTX: &str = ".version 8.0\n.target sm_90\n.address_size 64
.func (.param .b32 result) area() { st.param.b32 [result], 54; ret; }
.global .align 8 .u64 TABLE_NAME[1] = {area};
.entry k(.param .u64 object) {
  .reg .b64 %object, %table, %function; .reg .b32 %area; .param .b32 result;
  ld.param.u64 %object, [object];
  ld.u64 %table, [%object];
  ld.u64 %function, [%table];
  prototype: .callprototype (.param .b32 _) _ ();
  call (result), %function, (), prototype;
  ld.param.b32 %area, [result];
  st.u32 [%object+8], %area;
}";

fn run(table_name: &str) -> Timeline {
    let module = Module::parse(PTX.replace("TABLE_NAME", table_name).as_bytes()).unwrap();
    let mut placement = Placement::default();
    placement.variables.insert(table_name.to_owned(), TABLE);
    let program = program(module, &placement, false).unwrap();
    let buffers = vec![
        ("object".into(), OBJECT, [TABLE, 0].map(u64::to_le_bytes).concat()),
        (table_name.into(), TABLE, MACHINE_CODE.to_le_bytes().into()),
    ];
    let options = LaunchOptions { buffers, ..LaunchOptions::default() };
    let object = Argument::Value(OBJECT.to_le_bytes().into());
    finish(Launch::begin(program, linear(1, 1), &[object], Some(&options)).unwrap()).1
}

#[test]
fn a_virtual_call_reaches_its_function() {
    let result = run("_ZTV4Cube").state().memory().read(OBJECT + 8, 4);
    assert_eq!(result, Some(54_u32.to_le_bytes().into()));
}

#[test]
fn another_function_pointer_is_no_fault_of_the_kernel() {
    let timeline = run("handlers");
    let expected = FaultKind::Unsupported(Unsupported::GpuFunctionPointer);
    assert_eq!(timeline.state().fault().unwrap().kind, expected);
}

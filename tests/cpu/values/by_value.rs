//! What a GPU thread's frames say of arguments that were copied from unassigned variables.

use crate::support::needs::build;
use std::sync::Arc;
use warpdbg_cuda::INSTRUCTION_BYTES;
use warpdbg_dwarf::{Address, Assignment, Function, Module, UnassignedArguments, VariableLocation};
use warpdbg_sass::Control;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC; an_argument_is_as_assigned_as_the_callers_variable]
}

fn calls(function: &Function) -> Vec<u32> {
    let is_call = |&at: &u32| function.code.at(at).unwrap().control(at) == Control::Call;
    (0..function.code.size()).step_by(INSTRUCTION_BYTES as usize).filter(is_call).collect()
}

fn an_argument_is_as_assigned_as_the_callers_variable() {
    let cubin = std::fs::read(build("by_value.cu", "-G -cubin")).unwrap();
    let module = Module::parse(&cubin, Arc::new(|_| None)).unwrap();
    let [half, outer, inner] =
        ["half", "outer", "inner"].map(|name| module.functions_named(name).remove(0));
    let ([pair, scalar], here) = (inner.variables(), inner.body_start()) else { panic!() };
    let VariableLocation::InMemory(Address::Frame(start)) = inner.locate(pair, here).location
    else {
        panic!()
    };
    let states = Vec::from_iter(calls(&half).into_iter().map(|call| {
        let passed = half.passed_at(call, UnassignedArguments::NONE);
        let passed = outer.passed_at(calls(&outer)[0], &passed);
        let is_assigned = |offset: i64| {
            let bits = (start + offset) * 8..(start + offset + 4) * 8;
            inner.stack_assignment(here, &bits, &passed) == Some(Assignment::Always)
        };
        [is_assigned(0), is_assigned(4), !inner.holds_unassigned_copy(scalar, here, &passed)]
    }));
    assert_eq!(states, [[true, false, false], [true, true, true]]);
}

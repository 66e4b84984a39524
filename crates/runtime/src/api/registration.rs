//! The calls with which the compiler's code registers a program's fatbins, kernels and variables.

use super::{Needs, Row, accept_hint};
use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::Result;
use crate::modules::Registered;

pub(super) const FUNCTIONS: &[Row] = &[
    ("__cudaRegisterFatBinary", Needs::Nothing, |device, call| {
        device.registry.fatbins.push(call.word());
        call.value = device.registry.fatbins.len() as u64;
        Ok(())
    }),
    ("__cudaRegisterFunction", Needs::Nothing, |device, call| {
        registered(call).map(|(stub, kernel)| drop(device.registry.kernels.insert(stub, kernel)))
    }),
    ("__cudaRegisterVar", Needs::Nothing, |device, call| {
        registered(call).map(|(twin, it)| drop(device.registry.variables.insert(twin, it)))
    }),
    ("__cudaRegisterManagedVar", Needs::Nothing, |device, call| {
        registered(call).map(|(pointer, it)| drop(device.registry.managed.insert(pointer, it)))
    }),
    ("__cudaInitModule", Needs::Nothing, load_managed_variables),
    // This comes as the program ends, when a GPU also writes what its kernels have printed.
    ("__cudaUnregisterFatBinary", Needs::Nothing, |device, call| {
        call.steps.extend([Step::AwaitQuiet(device.turn_count), Step::Flush]);
        Ok(())
    }),
    ("__cudaRegisterFatBinaryEnd __cudaRegisterHostVar", Needs::Nothing, accept_hint),
    // The stub serves these by itself.
    ("__cudaPushCallConfiguration __cudaPopCallConfiguration", Needs::Nothing, accept_hint),
    ("__cudaGetKernel cudaGetKernel", Needs::Nothing, |_, call| {
        let [out, stub] = call.words();
        call.host.write_words(out, &[stub])
    }),
];

/// Takes the arguments that all registrations start with. Returns the address on the host, and
/// what it stands for.
fn registered(call: &mut Call) -> Result<(u64, Registered)> {
    let [module, on_host, _, symbol_address] = call.words();
    let symbol = call.host.read_string(symbol_address)?;
    Ok((on_host, Registered { module, symbol, symbol_address }))
}

/// Loads a module whose `__managed__` variables the host is about to use, and returns true.
fn load_managed_variables(device: &mut Device, call: &mut Call) -> Result {
    let module = call.word();
    call.value = 1;
    let variable = device.registry.managed.values().find(|it| it.module == module).cloned();
    variable.map_or(Ok(()), |variable| device.module(call, &variable).map(drop))
}

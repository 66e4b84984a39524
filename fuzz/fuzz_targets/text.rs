//! The input is tried as MI output, a script, coordinates, a `.npy` header and an expression.
#![no_main]

use std::cell::RefCell;
use warpdbg_debugger::Debuggee;
use warpdbg_debugger::command::{Script, completions};
use warpdbg_debugger::cuda::{Dim3, Span};
use warpdbg_debugger::target::mi;
use warpdbg_fuzz::{dump, exercise::Probe};

thread_local! {
    static PROBE: RefCell<Probe> = {
        let mut probe = Probe::open(Debuggee::Dump, &dump("types_G")).unwrap();
        // The kernel's frame has a variable of each kind of type.
        probe.run("up").unwrap();
        probe.into()
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    mi::parse_line(input);
    let length = (input.len() as u16).to_le_bytes();
    let _ = warpdbg_debugger::npy::read(&[b"\x93NUMPY\x01\x00", &length[..], input].concat());
    let _ = warpdbg_debugger::npy::read(input);
    let Ok(text) = str::from_utf8(input) else { return };
    // A script is only parsed: running one could write files and start programs.
    let _ = Script::default().add_command(text);
    completions(text, &[]);
    let _ = Dim3::parse(text, 0);
    let _ = Span::parse(text);
    PROBE.with_borrow_mut(|probe| {
        probe.run_all(&[format!("print {text}"), format!("array {text}")]);
        probe.reports();
    });
});

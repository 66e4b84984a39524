//! Reports the host's accesses to pages that a check has protected, while a launch or a copy may
//! still be using them.

use crate::connection;
use crate::protocol::{DEVICE_ADDRESSES, FAULT, Record};
use crate::system::{self, SignalAction};
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

const SIGSEGV: c_int = 11;
/// `SA_SIGINFO`
const WITH_DETAILS: c_int = 4;
/// The indices of the words that hold the address in a `siginfo_t`, and the processor's error code
/// and the instruction's address in a `ucontext_t`.
const ADDRESS: usize = 2;
const ERROR_CODE: usize = 24;
const INSTRUCTION: usize = 21;

/// What the program had asked to happen at a fault.
static PROGRAMS_ACTION: Mutex<Option<SignalAction>> = Mutex::new(None);

/// The first and the end address of all the program's own memory that has ever been protected.
static FIRST_PROTECTED: AtomicU64 = AtomicU64::new(u64::MAX);
static PROTECTED_END: AtomicU64 = AtomicU64::new(0);

/// Returns false only if none of these bytes of the program's own memory has ever been protected.
pub fn has_protected(address: u64, size: u64) -> bool {
    address < PROTECTED_END.load(Relaxed)
        && address.saturating_add(size) > FIRST_PROTECTED.load(Relaxed)
}

/// Prepares for faults in these pages. Installs the handler, also if the program has replaced it.
pub fn catch(address: u64, size: u64) {
    if !DEVICE_ADDRESSES.contains(&address) {
        FIRST_PROTECTED.fetch_min(address, Relaxed);
        PROTECTED_END.fetch_max(address + size, Relaxed);
    }
    let handler = on_fault as *const () as usize;
    let ours = SignalAction { handler, flags: WITH_DETAILS, ..SignalAction::default() };
    let mut replaced = SignalAction::default();
    // SAFETY: both are valid actions.
    unsafe { system::sigaction(SIGSEGV, &ours, &mut replaced) };
    if replaced.handler != handler {
        *PROGRAMS_ACTION.lock().unwrap_or_else(PoisonError::into_inner) = Some(replaced);
    }
}

/// Asks warpdbg about a fault. On return the instruction runs again: on a page that is open by
/// then, or into the program's own action.
extern "C" fn on_fault(_signal: c_int, details: &[u64; 3], context: &[u64; 25]) {
    let is_write = context[ERROR_CODE] >> 1 & 1;
    let mut stack = system::return_addresses();
    // Like the others, the faulting instruction is given by an address just after its start.
    stack.iter_mut().filter(|at| **at == context[INSTRUCTION]).for_each(|at| *at += 1);
    let start = stack.iter().position(|at| *at == context[INSTRUCTION] + 1).unwrap_or(0);
    let request = Record::new(FAULT, [&[details[ADDRESS], is_write], &stack[start..]].concat());
    if !connection::ask(request).is_ok_and(|is_ours| is_ours == 1) {
        let action = *PROGRAMS_ACTION.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it is the action that was there before.
        unsafe { system::sigaction(SIGSEGV, &action.unwrap_or_default(), std::ptr::null_mut()) };
    }
}

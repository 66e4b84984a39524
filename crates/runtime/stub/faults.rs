//! Reports the host's accesses to pages that a check has protected, while a launch or a copy may
//! still be using them.

use crate::connection;
use crate::protocol::{DEVICE_ADDRESSES, FAULT, GIVE_BACK, PAGE_BORROWED, PAGE_OPENED, Record};
use crate::system::{self, SignalAction};
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

const SIGTRAP: c_int = 5;
const SIGSEGV: c_int = 11;
/// `SA_SIGINFO`
const WITH_DETAILS: c_int = 4;
/// The indices of the words that hold the address in a `siginfo_t`, and the processor's error code,
/// the instruction's address, the flags and the blocked signals in a `ucontext_t`.
const ADDRESS: usize = 2;
const ERROR_CODE: usize = 24;
const INSTRUCTION: usize = 21;
const FLAGS: usize = 22;
const BLOCKED_SIGNALS: usize = 37;
/// The flag that makes the processor trap after one instruction.
const TRAP_FLAG: u64 = 1 << 8;

/// The start of a `ucontext_t`.
type Context = [u64; BLOCKED_SIGNALS + 1];

/// What the program had asked to happen at a fault, and at a trap.
static PROGRAMS_ACTION: Mutex<Option<SignalAction>> = Mutex::new(None);
static PROGRAMS_TRAP_ACTION: Mutex<Option<SignalAction>> = Mutex::new(None);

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
    install(SIGSEGV, on_fault as *const () as usize, &PROGRAMS_ACTION);
}

/// Installs a handler, and keeps the program's action that it replaces.
fn install(signal: c_int, handler: usize, kept: &Mutex<Option<SignalAction>>) {
    let ours = SignalAction { handler, flags: WITH_DETAILS, ..SignalAction::default() };
    let mut replaced = SignalAction::default();
    // SAFETY: both are valid actions.
    unsafe { system::sigaction(signal, &ours, &mut replaced) };
    if replaced.handler != handler {
        *kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(replaced);
    }
}

/// Gives a signal back to the action that the program had for it.
fn restore(signal: c_int, kept: &Mutex<Option<SignalAction>>) {
    let action = *kept.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: it is the action that was there before.
    unsafe { system::sigaction(signal, &action.unwrap_or_default(), std::ptr::null_mut()) };
}

/// Asks warpdbg about a fault. On return the instruction runs again: on a page that is open by
/// then, or into the program's own action. If the page is only borrowed, a trap follows it.
extern "C" fn on_fault(_signal: c_int, details: &[u64; 3], context: &mut Context) {
    let is_write = context[ERROR_CODE] >> 1 & 1;
    let can_step = !context[BLOCKED_SIGNALS] >> (SIGTRAP - 1) & 1;
    let mut stack = system::return_addresses();
    // Like the others, the faulting instruction is given by an address just after its start.
    stack.iter_mut().filter(|at| **at == context[INSTRUCTION]).for_each(|at| *at += 1);
    let start = stack.iter().position(|at| *at == context[INSTRUCTION] + 1).unwrap_or(0);
    let words = [&[details[ADDRESS], is_write, can_step], &stack[start..]].concat();
    match connection::ask(Record::new(FAULT, words)) {
        Ok(PAGE_OPENED) => {}
        Ok(PAGE_BORROWED) => {
            install(SIGTRAP, on_trap as *const () as usize, &PROGRAMS_TRAP_ACTION);
            context[FLAGS] |= TRAP_FLAG;
        }
        _ => restore(SIGSEGV, &PROGRAMS_ACTION),
    }
}

/// Gives back the pages that one instruction has borrowed. Any other trap is the program's own.
extern "C" fn on_trap(_signal: c_int, _details: &[u64; 3], context: &mut Context) {
    if context[FLAGS] & TRAP_FLAG == 0 {
        restore(SIGTRAP, &PROGRAMS_TRAP_ACTION);
        system::raise(SIGTRAP);
        return;
    }
    context[FLAGS] &= !TRAP_FLAG;
    connection::ask(Record::new(GIVE_BACK, [0])).ok();
}

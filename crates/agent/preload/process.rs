//! This process's start, its forks, and whether a debugger has it.

use crate::protocol::{INVITATION_FILE, UNTRACED_PREFIX};
use crate::{fork, hooks, recorder, system};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How long a process waits for the debugger that invited it.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(120);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    // SAFETY: the handlers are plain functions.
    unsafe { system::pthread_atfork(fork::before, fork::after_in_parent, start_child) };
    if !is_traced() {
        set_untraced_variables();
    }
    hooks::start();
}

extern "C" fn start_child() {
    fork::after_in_child();
    recorder::reset();
    HAS_BEGUN.store(false, Ordering::Relaxed);
    set_untraced_variables();
}

fn set_untraced_variables() {
    for (name, value) in std::env::vars_os() {
        let name = name.to_str().and_then(|name| name.strip_prefix(UNTRACED_PREFIX));
        if let Some(name) = name.filter(|name| !name.is_empty() && std::env::var_os(name).is_none())
        {
            // SAFETY: a process has one thread as it starts, and after a fork.
            unsafe { std::env::set_var(name, value) };
        }
    }
}

pub fn is_traced() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|pid| pid.trim() != "0")
}

/// Begins the log, which shows who has used CUDA, and waits for a debugger that wants to attach.
pub fn begin_using_cuda() {
    const SET_PTRACER: i32 = 0x5961_6d61;
    if HAS_BEGUN.swap(true, Ordering::Relaxed) {
        return;
    }
    recorder::with(|_| ());
    let Some(invitation) = recorder::folder().map(|folder| folder.join(INVITATION_FILE)) else {
        return;
    };
    if is_traced() {
        std::fs::remove_file(invitation).ok();
        return;
    }
    let accepted = invitation.with_extension(std::process::id().to_string());
    let text = std::fs::read_to_string(&invitation).unwrap_or_default();
    let (inviter, debugged) = text.split_once(' ').unwrap_or_default();
    let is_free = std::fs::read_link(format!("/proc/{debugged}/exe")).is_err();
    if let Some(inviter) = inviter.parse::<usize>().ok().filter(|_| is_free) {
        // SAFETY: it only lets warpdbg's children attach, where Yama would not.
        unsafe { system::prctl(SET_PTRACER, inviter, 0_usize, 0_usize, 0_usize) };
        let (started, has_claimed) =
            (Instant::now(), std::fs::rename(invitation, &accepted).is_ok());
        while has_claimed && accepted.exists() && started.elapsed() < ATTACH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

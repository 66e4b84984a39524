//! Comes before the C library's other system calls, which `system_calls` does not follow. If one may
//! be given a protected page, warpdbg first stops protecting pages, and says what it then cannot see.

use crate::protocol::{Record, STOP_PROTECTING};
use crate::{connection, system, system_calls};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where a function's pointers can be.
#[derive(Clone, Copy)]
enum Pointers {
    /// Among so many leading arguments.
    Direct(usize),
    /// In memory that the arguments lead to, or in requests that come later.
    Indirect,
    /// Wherever the system call has them whose number is the first argument.
    ByNumber,
}

/// The numbers of the system calls whose pointers are [`Pointers::Indirect`]: those for vectors,
/// messages, another process's memory, `io_setup` and `io_uring_setup`.
const INDIRECT_CALLS: [u64; 16] =
    [19, 20, 46, 47, 206, 278, 295, 296, 299, 307, 310, 311, 327, 328, 425, 426];
const FUTEX: u64 = 202;
const GETTID: u64 = 186;

struct Function {
    name: &'static [u8],
    pointers: Pointers,
    /// The address of the C library's own function, once it has been looked up.
    real: AtomicU64,
}

/// Saves the arguments for [`prepare`], and jumps to the function that it returns. The stack is then
/// as the caller left it. `r11` points to a [`Function`].
#[unsafe(naked)]
extern "C" fn enter() {
    std::arch::naked_asm!(
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".endr",
        "mov rdi, rsp",
        "mov rsi, r11",
        "call {prepare}",
        "mov r11, rax",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "pop \\register",
        ".endr",
        "jmp r11",
        prepare = sym prepare,
    )
}

extern "C" fn prepare(arguments: &[u64; 6], function: &Function) -> u64 {
    let may_be_protected = |words: &[u64]| {
        words.iter().any(|word| system_calls::may_be_protected(*word, system::PAGE_BYTES))
    };
    let needs_open_pages = || match (function.pointers, arguments[0] as u32 as u64) {
        (Pointers::Direct(count), _) => may_be_protected(&arguments[..count]),
        (Pointers::Indirect, _) => true,
        (Pointers::ByNumber, GETTID) => false,
        (Pointers::ByNumber, FUTEX) => may_be_protected(&arguments[1..2]),
        (Pointers::ByNumber, number) => {
            INDIRECT_CALLS.contains(&number) || may_be_protected(&arguments[1..])
        }
    };
    if system_calls::is_standing_in() && needs_open_pages() && !connection::is_exchanging() {
        connection::ask(Record::new(STOP_PROTECTING, [])).ok();
    }
    if function.real.load(Relaxed) == 0 {
        let name = CStr::from_bytes_until_nul(function.name).unwrap_or_default();
        function.real.store(system::next_definition(name), Relaxed);
    }
    function.real.load(Relaxed)
}

/// Defines functions that have the C library's names, and lead to [`enter`].
macro_rules! interposed {
    ($($pointers:expr => $($name:ident)+;)*) => {$($(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $name() {
            static FUNCTION: Function = Function {
                name: concat!(stringify!($name), "\0").as_bytes(),
                pointers: $pointers,
                real: AtomicU64::new(0),
            };
            std::arch::naked_asm!("lea r11, [rip + {}]", "jmp {}", sym FUNCTION, sym enter)
        }
    )+)*};
}

interposed! {
    Pointers::ByNumber => syscall;
    Pointers::Indirect => preadv2 preadv64v2 pwritev2 pwritev64v2 recvmmsg sendmmsg vmsplice
        process_vm_readv process_vm_writev;
    Pointers::Direct(1) => getcwd getentropy chdir chroot rmdir creat creat64 truncate truncate64 chmod
        chown lchown mkfifo mknod memfd_create uname sysinfo times pipe2 wait mlock mlock2 sigpending
        sigsuspend execve execv execvp;
    Pointers::Direct(2) => nanosleep waitpid link symlink utime utimes futimens statfs statfs64 fstatfs
        fstatfs64 getdents64 getgroups getrlimit getrlimit64 setrlimit setrlimit64 getitimer
        clock_getres bind connect msgsnd msgrcv mq_send mq_receive semop epoll_wait faccessat
        fchmodat fchownat mkdirat unlinkat inotify_add_watch listxattr llistxattr flistxattr
        sigaltstack timerfd_gettime;
    Pointers::Direct(3) => accept accept4 getsockname getpeername getxattr lgetxattr fgetxattr setxattr
        lsetxattr fsetxattr readlinkat symlinkat utimensat mincore sendfile sendfile64 setitimer
        sched_getaffinity sched_setaffinity waitid msgctl shmctl;
    Pointers::Direct(4) => clock_nanosleep wait4 socketpair splice copy_file_range epoll_ctl ppoll
        renameat renameat2 linkat prlimit prlimit64 setsockopt timerfd_settime semtimedop;
    Pointers::Direct(5) => getsockopt statx select pselect epoll_pwait mq_timedsend mq_timedreceive;
}

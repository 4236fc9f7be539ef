//! The only system calls that a sealed package may make. Any other fails with `EPERM`.

use libc::sock_filter;

use super::{Arch, Call, Test, assemble};

/// Allows `calls` when all `tests` hold.
struct Allow {
    calls: &'static [Call],
    tests: &'static [Test],
}

macro_rules! allow {
    ($($name:literal $number:literal),+ $(; $test:expr)?) => {
        Allow { calls: &[$(Call($name, $number, None)),+], tests: &[$($test)?] }
    };
}

const EXECVE: Call = Call("execve", 59, None);

#[rustfmt::skip]
const ALLOWED: &[Allow] = &[
    // Files. The mounts decide which, and all but one are read-only.
    allow!("read" 0, "write" 1, "open" 2, "close" 3, "stat" 4, "fstat" 5, "lstat" 6, "lseek" 8, "pread64" 17),
    allow!("pwrite64" 18, "readv" 19, "writev" 20, "access" 21, "dup" 32, "ftruncate" 77, "getcwd" 79),
    allow!("readlink" 89, "getdents64" 217, "openat" 257, "newfstatat" 262, "readlinkat" 267, "statx" 332),
    // A descriptor's own flags, and no lock, lease, owner or pipe size.
    allow!("fcntl" 72; Test::Is(1, libc::F_GETFD as u32)),
    allow!("fcntl" 72; Test::Is(1, libc::F_SETFD as u32)),
    allow!("fcntl" 72; Test::Is(1, libc::F_GETFL as u32)),
    allow!("fcntl" 72; Test::Is(1, libc::F_DUPFD_CLOEXEC as u32)),
    allow!("ioctl" 16; Test::Is(1, 0x5451 /* FIOCLEX */)),
    // Memory, which the limit on address space bounds.
    allow!("mmap" 9, "mprotect" 10, "munmap" 11, "brk" 12, "mremap" 25, "madvise" 28),
    // What libc and the interpreter do to start, and to end.
    allow!("rt_sigaction" 13, "rt_sigprocmask" 14, "rt_sigreturn" 15, "sigaltstack" 131, "arch_prctl" 158),
    allow!("futex" 202, "set_tid_address" 218, "set_robust_list" 273, "rseq" 334, "exit" 60, "exit_group" 231),
    // Who it is, within its namespaces.
    allow!("getpid" 39, "uname" 63, "getuid" 102, "getgid" 104, "geteuid" 107, "getegid" 108, "gettid" 186),
    // Time and chance.
    allow!("nanosleep" 35, "gettimeofday" 96, "time" 201, "restart_syscall" 219, "clock_gettime" 228),
    allow!("clock_getres" 229, "clock_nanosleep" 230, "getrandom" 318, "select" 23, "pselect6" 270),
    // Reading a limit, and never setting one.
    allow!("prlimit64" 302; Test::IsNull(2)),
    // It is [`exec_gate`] that decides.
    Allow { calls: &[EXECVE], tests: &[] },
];

/// The allowlist.
pub(crate) fn filter() -> Vec<sock_filter> {
    let entries = ALLOWED.iter().map(|it| (it.calls.to_vec(), it.tests, libc::SECCOMP_RET_ALLOW));
    assemble(Arch::X86_64, entries.collect(), libc::SECCOMP_RET_ERRNO | libc::EPERM as u32)
}

/// Makes each `execve` wait for the listener's answer, and fail once the listener is closed.
pub(crate) fn exec_gate() -> Vec<sock_filter> {
    let entry = (vec![EXECVE], &[][..], libc::SECCOMP_RET_USER_NOTIF);
    assemble(Arch::X86_64, vec![entry], libc::SECCOMP_RET_ALLOW)
}

#[cfg(test)]
pub(super) fn calls() -> impl Iterator<Item = &'static Call> + Clone {
    ALLOWED.iter().flat_map(|it| it.calls)
}

//! Privileges and the seccomp filter, seen from a real process.

use libc::*;

use crate::world::{for_each_backend, for_each_user};

#[test]
fn the_command_has_no_privilege_and_three_descriptors() {
    for_each_backend(|world, backend| {
        for flags in ["", "--exec"] {
            let status = world
                .inside(flags, "cat /proc/self/status")
                .ok()
                .says("NoNewPrivs:\t1")
                .says("Seccomp:\t2");
            // Only a privileged process can shrink its bounding set, and it gains nothing from it.
            let bounded = backend != "landlock" || world.uid == 0;
            let sets = status
                .out
                .lines()
                .filter(|line| line.starts_with("Cap") && (bounded || !line.starts_with("CapBnd")));
            assert!(
                sets.clone().count() >= 4
                    && sets.clone().all(|line| line.ends_with("0000000000000000")),
                "{status:?}"
            );
            let list = "sh -c 'ls /proc/$$/fd; true' 5< /dev/null 9> /dev/null";
            world.sh(&format!("$RUN {flags} -- {list}")).prints("0\n1\n2\n");
            world.sh(list).says("\n5\n").says("\n9\n");
        }
        world.sh("$RUN -- true < /").exits(125).says("standard input is a folder");
    });
}

#[test]
fn strict_refuses_dangerous_calls() {
    // Each call is harmless as made here. Unconfined in a user namespace it gives some other answer.
    let calls: [(c_long, String, i32); 15] = [
        (SYS_mount, "none /nonexistent tmpfs 0 0".into(), EPERM),
        (SYS_umount2, "/nonexistent 0".into(), EPERM),
        (SYS_open_tree, "-100 /nonexistent 0".into(), EPERM),
        (SYS_fsopen, "nonexistent 0".into(), EPERM),
        (SYS_unshare, CLONE_NEWUSER.to_string(), EPERM),
        (SYS_clone, (CLONE_NEWUSER | SIGCHLD).to_string(), EPERM),
        (SYS_clone3, "0 0".into(), ENOSYS),
        (SYS_setns, "-1 0".into(), EPERM),
        (SYS_ptrace, format!("{PTRACE_SEIZE} 0x3fffffff 0 {PTRACE_O_SUSPEND_SECCOMP}"), EPERM),
        (SYS_pidfd_getfd, "-1 0 0".into(), EPERM),
        (SYS_keyctl, "9999".into(), EPERM),
        (SYS_io_uring_enter, "-1".into(), EPERM),
        (SYS_ioctl, "0 0x5412 x".into(), EPERM),
        (SYS_ioctl, "0 0x50009418 x".into(), EPERM),
        (SYS_ioctl, "0 0xffffffff0000541c x".into(), EPERM),
    ];
    let script: String =
        calls.iter().map(|(number, args, _)| format!("probe $NS call {number} {args};")).collect();
    let refusals: String = calls.iter().map(|(.., errno)| format!("{errno}\n")).collect();
    for_each_backend(|world, _| {
        let control = world.sh(&format!("NS=userns; {script}")).ok();
        assert!(control.out.lines().zip(refusals.lines()).all(|(a, b)| a != b), "{control:?}");
        world.inside("", &script).prints(&refusals);
        // The kernel would refuse most of these by itself, so there is no control for them.
        let kernel = [
            SYS_init_module,
            SYS_finit_module,
            SYS_kexec_load,
            SYS_bpf,
            SYS_add_key,
            SYS_io_uring_setup,
        ];
        let script: String =
            kernel.map(|number| format!("probe call {number} -1 0 0 -1;")).concat();
        world.inside("", &script).prints(&format!("{EPERM}\n").repeat(kernel.len()));
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn foreign_abis_kill_the_process() {
    for_each_backend(|world, _| {
        for attempt in ["probe call 0x40000027", "probe i386"] {
            let control = world.sh(attempt);
            assert_ne!(control.code, 128 + SIGSYS);
            // A kernel without the 32-bit entry faults before any filter is asked.
            let expected = if control.code == 0 { 128 + SIGSYS } else { control.code };
            world.inside("", attempt).exits(expected).prints("");
        }
    });
}

#[test]
fn nested_lets_a_command_build_its_own_sandbox() {
    for_each_user(|world| {
        let nest = format!(
            "probe userns call {SYS_mount} none /usr/share tmpfs 0 0 , call {SYS_keyctl} 9999 , -- id -u"
        );
        world
            .inside("--syscalls nested", &nest)
            .prints("0\n1\n0\n")
            .says("without the Landlock layer");
        for backend in ["landlock", "both"] {
            world
                .inside(&format!("--syscalls nested --backend {backend}"), "touch ran")
                .exits(125)
                .says("Landlock forbids mounting");
        }
        assert!(!world.has("ran"));
    });
}

#[test]
#[ignore = "needs bwrap"]
fn nested_lets_bwrap_start() {
    for_each_user(|world| {
        // A new /proc would show root the kernel's settings again, so root cannot have one.
        let proc = if world.uid == 0 { "" } else { "--proc /proc" };
        let bwrap = format!("bwrap --ro-bind / / --dev /dev {proc} --unshare-all echo inner");
        world.inside("--syscalls nested", &bwrap).ok().prints("inner\n");
        world.inside("", &bwrap).exits(1).prints("");
    });
}

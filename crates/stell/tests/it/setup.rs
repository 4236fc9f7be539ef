//! If any step of the set-up fails, the command never runs.

use libc::*;

use crate::world::for_each_backend;

#[test]
fn a_failed_step_stops_the_command() {
    let all = [
        SYS_landlock_add_rule,
        SYS_landlock_restrict_self,
        SYS_seccomp,
        SYS_prctl,
        SYS_capset,
        SYS_close_range,
        SYS_chdir,
        SYS_openat2,
    ];
    let mounts = [
        SYS_unshare,
        SYS_mount,
        SYS_open_tree,
        SYS_mount_setattr,
        SYS_move_mount,
        SYS_fsopen,
        SYS_fsconfig,
        SYS_fsmount,
        SYS_pivot_root,
        SYS_umount2,
    ];
    for_each_backend(|world, backend| {
        for mode in ["", "--exec"] {
            let run = |number| {
                world.sh(&format!("probe fail {number} {EIO} -- $RUN {mode} -- touch marker"))
            };
            for number in all.iter().chain(mounts.iter().filter(|_| backend != "landlock")) {
                run(*number).exits(125).says("error: ").says("Input/output error");
                assert!(!world.has("marker"), "call {number} with {backend} {mode}");
            }
            run(SYS_vhangup).ok();
            world.sh("rm marker").ok();
        }
    });
}

//! Why a host refuses namespaces, and what its user can do about it.

use stell_base::{Cause, Error, Host};

use crate::error::{SandboxError, StepKind};

const APPARMOR: &str = "stell generate apparmor | sudo tee /etc/apparmor.d/stell && sudo apparmor_parser -r /etc/apparmor.d/stell";
const CONTAINER: &str = "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined, which weakens the container itself";
const NIXOS: &str = "set security.allowUserNamespaces and security.unprivilegedUsernsClone to true, and run nixos-rebuild switch";

/// What keeps this host from giving namespaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Obstacle {
    #[error("this is inside another stell")]
    InsideStell,
    #[error("this is WSL 1, which has no Linux kernel")]
    Wsl1,
    #[error("this is a container")]
    Container,
    /// The sysctl `key` is 0, and `wanted` would do.
    #[error("{key} is 0")]
    Sysctl { key: &'static str, wanted: u32, is_nixos: bool },
    #[error("AppArmor restricts user namespaces")]
    AppArmor,
    #[error("parts of /proc are covered by other mounts")]
    CoveredProc,
    #[error("a seccomp filter is already in force")]
    Seccomp,
}

/// A step that failed, and the likeliest reason.
#[derive(Debug, thiserror::Error)]
#[error("{source} ({obstacle})")]
struct Obstructed {
    source: Error,
    obstacle: Obstacle,
}

impl Cause for Obstructed {
    fn hint(&self) -> Option<String> {
        let remedy = match self.obstacle {
            Obstacle::InsideStell => {
                "start the outer one with --backend mount --syscalls nested, as a user other than root"
            }
            Obstacle::Wsl1 => "in Windows, run: wsl --set-version DISTRIBUTION 2",
            Obstacle::Container => CONTAINER,
            Obstacle::Sysctl { is_nixos: true, .. } => NIXOS,
            Obstacle::Sysctl { key, wanted, is_nixos: false } => {
                return Some(format!(
                    "echo {key}={wanted} | sudo tee /etc/sysctl.d/60-stell.conf && sudo sysctl --system"
                ));
            }
            Obstacle::AppArmor => APPARMOR,
            Obstacle::CoveredProc => {
                "run where all of /proc shows; for Docker, add --security-opt systempaths=unconfined"
            }
            Obstacle::Seccomp => {
                "run stell outside that sandbox; for a systemd unit, drop RestrictNamespaces= and SystemCallFilter="
            }
        };
        Some(remedy.into())
    }
}

/// Gives a file's text.
type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Adds the likeliest cause to the step that `failed`.
pub(crate) fn explain(failed: Error, host: &Host, read: Read) -> Error {
    match diagnose(&failed, host, read) {
        Some(obstacle) => Obstructed { source: failed, obstacle }.into(),
        None => {
            failed.with_hint("use Linux 5.14 or later with CONFIG_USER_NS, and not within a chroot")
        }
    }
}

/// Several may hold at once, so the outermost comes first: a container has a seccomp filter too.
fn diagnose(failed: &Error, host: &Host, read: Read) -> Option<Obstacle> {
    let exists = |path: &str| read(path).is_some();
    let has = |path: &str, text: &str| read(path).is_some_and(|found| found.contains(text));
    let sysctl_is = |key: &str, value: &str| {
        read(&format!("/proc/sys/{}", key.replace('.', "/"))).is_some_and(|it| it.trim() == value)
    };
    if host.enclosing_run().is_some() {
        return Some(Obstacle::InsideStell);
    }
    if has("/proc/sys/kernel/osrelease", "-Microsoft") {
        return Some(Obstacle::Wsl1);
    }
    if exists("/.dockerenv") || exists("/run/.containerenv") {
        return Some(Obstacle::Container);
    }
    for (key, wanted) in
        [("user.max_user_namespaces", 15000), ("kernel.unprivileged_userns_clone", 1)]
    {
        if sysctl_is(key, "0") {
            return Some(Obstacle::Sysctl { key, wanted, is_nixos: exists("/etc/NIXOS") });
        }
    }
    if sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        return Some(Obstacle::AppArmor);
    }
    if let Some(SandboxError::Step { kind: StepKind::MountProc, .. }) = failed.cause() {
        return Some(Obstacle::CoveredProc);
    }
    if has("/proc/self/status", "Seccomp:\t2") {
        return Some(Obstacle::Seccomp);
    }
    None
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::steps::Step;

    #[test]
    fn each_kind_of_host_gets_its_own_remedy() {
        let host = Host::new("/".as_ref(), [("HOME".into(), "/".into())]).unwrap();
        let ubuntu = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        let debian = "/proc/sys/kernel/unprivileged_userns_clone";
        for (files, remedy) in [
            (&[(ubuntu, "1\n"), (debian, "1\n")][..], "apparmor_parser"),
            (&[(ubuntu, "1\n"), ("/.dockerenv", "")], "seccomp=unconfined"),
            (&[(ubuntu, "0\n"), (debian, "0\n")], "unprivileged_userns_clone=1"),
            (&[(debian, "0\n"), ("/etc/NIXOS", "")], "nixos-rebuild"),
            (&[("/proc/sys/user/max_user_namespaces", "0\n")], "max_user_namespaces=15000"),
            (&[("/proc/sys/kernel/osrelease", "4.4.0-19041-Microsoft\n")], "wsl --set-version"),
            (
                &[("/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n")],
                "CONFIG_USER_NS",
            ),
        ] {
            let read = |path: &str| {
                files.iter().find(|(name, _)| *name == path).map(|(_, text)| text.to_string())
            };
            let error = explain(SandboxError::TrialDied.into(), &host, &read);
            assert!(error.hint().unwrap().contains(remedy), "{files:?}: {error:?}");
        }
    }

    #[test]
    fn only_a_failed_mount_of_proc_blames_what_covers_it() {
        let host = Host::new("/".as_ref(), [("HOME".into(), "/".into())]).unwrap();
        let diagnosis =
            |op| diagnose(&Step::Mount(op).failure(Errno::PERM).into(), &host, &|_| None);
        let found: Vec<_> = crate::mounts::trial().into_iter().map(diagnosis).collect();
        assert_eq!(found, [None, None, None, Some(Obstacle::CoveredProc)]);
    }
}

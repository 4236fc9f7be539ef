//! Why a host refuses namespaces, and what its user can do about it.

use stell_base::{Error, Host};

const APPARMOR: &str = "stell generate apparmor | sudo tee /etc/apparmor.d/stell && sudo apparmor_parser -r /etc/apparmor.d/stell";
const CONTAINER: &str = "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined, which weakens the container itself";

/// Adds the likeliest cause to the step that `failed`. `read` gives a file's text.
pub(crate) fn explain(failed: &Error, host: &Host, read: &dyn Fn(&str) -> Option<String>) -> Error {
    let has = |path: &str, text: &str| read(path).is_some_and(|found| found.contains(text));
    let is = |key: &str, value: &str| {
        read(&format!("/proc/sys/{}", key.replace('.', "/"))).is_some_and(|it| it.trim() == value)
    };
    let set = |key: &str, value: &str| {
        format!("echo {key}={value} | sudo tee /etc/sysctl.d/60-stell.conf && sudo sysctl --system")
    };
    let (cause, remedy) = if host.enclosing_run().is_some() {
        (
            "this is inside another stell",
            "start the outer one with --backend mount --syscalls nested, as a user other than root"
                .into(),
        )
    } else if has("/proc/sys/kernel/osrelease", "-Microsoft") {
        (
            "this is WSL 1, which has no Linux kernel",
            "in Windows, run: wsl --set-version DISTRIBUTION 2".into(),
        )
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| read(marker).is_some()) {
        ("this is a container", CONTAINER.into())
    } else if is("user.max_user_namespaces", "0") {
        ("user.max_user_namespaces is 0", set("user.max_user_namespaces", "15000"))
    } else if is("kernel.unprivileged_userns_clone", "0") {
        ("kernel.unprivileged_userns_clone is 0", set("kernel.unprivileged_userns_clone", "1"))
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        ("AppArmor restricts user namespaces", APPARMOR.into())
    } else if failed.to_string().contains("a new proc") {
        (
            "parts of /proc are covered by other mounts",
            "run where all of /proc shows; for Docker, add --security-opt systempaths=unconfined"
                .into(),
        )
    } else if has("/proc/self/status", "Seccomp:\t2") {
        ("a seccomp filter is already in force", "run stell outside that sandbox; for a systemd unit, drop RestrictNamespaces= and SystemCallFilter=".into())
    } else {
        return failed
            .clone()
            .with_hint("use Linux 5.14 or later with CONFIG_USER_NS, and not within a chroot");
    };
    let remedy = match read("/etc/NIXOS").is_some() && remedy.contains("sysctl") {
        true => "set security.allowUserNamespaces and security.unprivilegedUsernsClone to true, and run nixos-rebuild switch".into(),
        false => remedy,
    };
    Error::new(format!("{failed} ({cause})")).with_hint(remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_host_gets_its_own_remedy() {
        let host = Host::new("/".as_ref(), [("HOME".into(), "/".into())]).unwrap();
        let (ubuntu, debian) = (
            "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
            "/proc/sys/kernel/unprivileged_userns_clone",
        );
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
            let error = explain(&Error::new("cannot"), &host, &read);
            assert!(error.hint().unwrap().contains(remedy), "{files:?}: {error:?}");
        }
    }
}

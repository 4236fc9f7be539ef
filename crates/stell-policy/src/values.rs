//! The settings that policy files and flags share, and how each is spelled.

use std::time::Duration;

use stell_base::text::shown;
use stell_base::{Error, Result, keywords};

keywords! {
    /// A starting policy. Later ones are tighter.
    Preset, "preset" {
        /// Protected paths are read-only; all else is as on the host.
        Lock = "lock",
        /// Writes stay in the project.
        Writes = "writes",
        /// Writes stay in the project, home is private, secrets are hidden, and there is no network.
        Standard = "standard",
    }
}

keywords! {
    /// The kernel mechanisms that hold a sandbox.
    Backend, "backend" {
        /// On Linux `mount` where the host allows it, else `landlock`. On macOS `seatbelt`.
        Auto = "auto",
        /// Namespaces and mounts, with a Landlock layer and seccomp.
        Mount = "mount",
        /// Landlock and seccomp alone.
        Landlock = "landlock",
        /// `mount`, with protected paths also carved out of the Landlock layer.
        Both = "both",
        /// macOS's own sandbox.
        Seatbelt = "seatbelt",
        /// No sandbox at all. It cannot be chosen: it is what `--allow-unenforced-sandbox` leaves.
        None = "none",
    }
}

keywords! {
    /// What the command can reach over the network. Later ones are tighter.
    Network, "network mode" {
        /// The host's network.
        Open = "open",
        /// The allowed hosts, through the supervisor.
        Allowlist = "allowlist",
        /// Nothing beyond the sandbox.
        None = "none",
    }
}

keywords! {
    /// Which system calls are refused. Later ones are tighter.
    Syscalls, "syscall profile" {
        /// Allows namespaces and mounts, so that the command can start a sandbox of its own.
        Nested = "nested",
        /// Refuses namespaces and mounts as well.
        Strict = "strict",
    }
}

/// Bounds on a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// Time on the clock.
    pub wall: Option<Duration>,
    /// Processes and threads at one time.
    pub processes: Option<u64>,
    /// Bytes of memory.
    pub memory: Option<u64>,
}

impl Limits {
    /// The time between asking a command that is out of time to end, and killing it.
    pub const GRACE: Duration = Duration::from_millis(500);
}

/// How much of what undo needs is kept, for each project.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// Bytes of old content.
    pub max_size: u64,
    /// How long a run is kept.
    pub keep: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_size: 2 << 30, keep: Duration::from_secs(30 * 24 * 3600) }
    }
}

/// Reads a time such as `30m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let seconds = text.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    // To humantime `5M` is five months, which nobody who types it means.
    let parsed = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    parsed.filter(|time| !time.is_zero() && *time <= LONGEST).ok_or_else(|| {
        Error::new(format!("`{}` is not a length of time", shown(text)))
            .with_hint("write a positive number and a unit, such as 90s, 30m or 2h")
    })
}

/// Reads a size such as `512MiB` or `4GB`. A bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64());
    bytes.ok().filter(|bytes| (1..1 << 53).contains(bytes)).ok_or_else(|| {
        Error::new(format!("`{}` is not a size", shown(text)))
            .with_hint("write a positive number and a unit, such as 512MiB or 4GiB")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("5M", 300.0), ("1h 30m", 5400.0)] {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds, "{text}");
        }
        for (text, bytes) in [("4GiB", 4 << 30), ("1.5 kib", 1536), ("2MB", 2_000_000), ("7", 7)] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for bad in ["0", "-1", "", "soon", "1e30", "nan"] {
            assert!(parse_duration(bad).is_err() && parse_size(bad).is_err(), "{bad}");
        }
    }
}

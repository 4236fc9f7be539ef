//! How much is at stake in an action.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Later ones risk more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Allowed, with the project read-only.
    Read,
    /// Allowed, with a receipt.
    Write,
    /// Needs an approval.
    Approved,
    /// Refused.
    Refused,
}

/// What a step says that it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Looks.
    Read,
    /// Changes files in the project.
    Write,
    /// Installs packages.
    Install,
    /// Downloads.
    Fetch,
    /// Changes git's own files.
    Commit,
    /// Sends something out for good.
    Publish,
    /// Runs outside the sandbox.
    Shell,
    /// Deletes untracked files recursively.
    Purge,
}

impl Action {
    /// Its tier.
    pub fn tier(self) -> Tier {
        match self {
            Self::Read => Tier::Read,
            Self::Write => Tier::Write,
            Self::Install | Self::Fetch | Self::Commit => Tier::Approved,
            Self::Publish | Self::Shell | Self::Purge => Tier::Refused,
        }
    }

    /// The action of this name. A tool that is named after one has its tier.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "T{}", *self as u8)
    }
}

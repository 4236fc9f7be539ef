//! Where a rule comes from.

use std::fmt;

/// Where a rule was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// In stell itself or a preset.
    BuiltIn,
    /// In the user's config.
    Config,
    /// In the agent's profile.
    Agent,
    /// In the project file of this name.
    Project(&'static str),
    /// On the command line.
    Flag,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BuiltIn => "built in",
            Self::Config => "config.yaml",
            Self::Agent => "the agent's profile",
            Self::Project(name) => name,
            Self::Flag => "a flag",
        })
    }
}

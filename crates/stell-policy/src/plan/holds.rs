//! The paths that are read-only or hidden, and the rules that make them so.

use std::fmt;
use std::sync::Arc;

use stell_base::text::shown;

use crate::pattern::Matcher;
use crate::{Level, Origin};

/// A path that cannot be changed, nor read if its rule hides it.
#[derive(Debug, Clone)]
pub struct Hold {
    /// What is there.
    pub shape: Shape,
    /// Why it is held.
    pub rule: Arc<Rule>,
    /// How firmly.
    pub level: Level,
}

/// The kinds of file that are held in different ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A folder, with all beneath it.
    Folder,
    /// A symbolic link itself.
    Link,
    /// Anything else.
    File,
}

/// The reason for a hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    /// The kind of rule.
    pub cause: Cause,
    /// Its pattern, if it has one.
    pub pattern: String,
    /// Where it was written.
    pub origin: Origin,
    /// Whether reading is refused too.
    pub hides: bool,
}

/// The kinds of rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A `protect` or `hide` pattern.
    Pattern,
    /// One of this project's policy files.
    PolicyFile,
    /// A file that the host runs unasked.
    HostRun,
    /// A setting that the agent obeys when it runs outside the sandbox.
    AgentSetting,
    /// A file that git runs or obeys.
    Git,
    /// A file in the project with a secret's name.
    SecretName,
    /// A well-known place for credentials.
    SecretPath,
    /// stell's state or config.
    Own,
    /// A socket of the host.
    Socket,
    /// The files that set the run's limits.
    Cgroup,
}

impl Cause {
    /// Whether the user asked for it, as opposed to a preset.
    pub fn is_users(self) -> bool {
        matches!(self, Self::Pattern | Self::PolicyFile)
    }
}

impl Rule {
    pub(crate) fn built_in(cause: Cause, hides: bool) -> Arc<Self> {
        Arc::new(Self { cause, pattern: String::new(), origin: Origin::BuiltIn, hides })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pattern, origin) = (shown(&self.pattern), self.origin);
        match self.cause {
            Cause::Pattern => write!(f, "matches `{pattern}` from {origin}"),
            Cause::PolicyFile => f.write_str("a policy file"),
            Cause::HostRun => write!(f, "matches `{pattern}`, which the host obeys unasked"),
            Cause::Git => f.write_str("git runs or obeys it"),
            Cause::AgentSetting => f.write_str("the agent obeys it outside the sandbox too"),
            Cause::SecretName => write!(f, "matches the secret name `{pattern}`"),
            Cause::SecretPath => f.write_str("a place for credentials"),
            Cause::Own => f.write_str("stell's own state or config"),
            Cause::Socket => f.write_str("a socket of the host"),
            Cause::Cgroup => f.write_str("it holds the run's limits"),
        }
    }
}

/// The patterns that apply in the project, each with its rule.
#[derive(Debug, Clone, Default)]
pub struct Patterns {
    pub(crate) matcher: Matcher,
    pub(crate) rules: Vec<Arc<Rule>>,
}

//! The areas that the command has no right of its own to change. The broker makes each change there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stell_base::paths::bytes;

/// Who changes the files at and beneath a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changer {
    /// The command itself, if Landlock lets it.
    Command,
    /// The broker.
    Broker,
    /// The broker, though they are the sandbox's own. A Landlock rule here would also cover a
    /// brokered area that is mounted beneath.
    BrokerOfPrivate,
}

/// The deepest path above a file decides.
#[derive(Debug, Clone, Default)]
pub struct Brokered(Vec<(PathBuf, Changer)>);

impl Brokered {
    /// Keeps of `changers` what can make a difference, since every watched call asks.
    pub fn new(changers: BTreeMap<PathBuf, Changer>) -> Self {
        let mut brokered = Self::default();
        for (path, changer) in changers {
            if changer != Changer::Command || brokered.covers(&path) {
                brokered.0.push((path, changer));
            }
        }
        brokered
    }

    /// Whether there is no broker.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn deciding(&self, path: &Path) -> Option<&(PathBuf, Changer)> {
        let is_above = |top: &Path| match bytes(path).strip_prefix(bytes(top)) {
            Some(rest) => rest.first().is_none_or(|byte| *byte == b'/') || bytes(top) == b"/",
            None => false,
        };
        self.0.iter().rev().find(|(top, _)| is_above(top))
    }

    /// Whether the broker makes the changes at the absolute, plain `path`.
    pub fn covers(&self, path: &Path) -> bool {
        self.deciding(path).is_some_and(|(_, changer)| *changer != Changer::Command)
    }

    /// Whether a brokered area lies beneath `folder`.
    pub fn has_any_beneath(&self, folder: &Path) -> bool {
        self.0.iter().any(|(top, changer)| *changer != Changer::Command && top.starts_with(folder))
    }

    /// The top of the area that `path` is in, if that is both brokered and private.
    pub fn private_top(&self, path: &Path) -> Option<&Path> {
        let (top, changer) = self.deciding(path)?;
        if *changer == Changer::BrokerOfPrivate { Some(top) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_path_decides_by_whole_names() {
        let changers = [
            ("/home/me", Changer::BrokerOfPrivate),
            ("/home/me/.cache", Changer::Command),
            ("/home/me/app", Changer::Broker),
            ("/tmp", Changer::Command),
        ];
        let brokered = Brokered::new(changers.map(|(path, it)| (path.into(), it)).into());
        for (path, is_covered, is_private) in [
            ("/home/me/app", true, false),
            ("/home/me/app/a", true, false),
            ("/home/me/apple", true, true),
            ("/home/me/.cache/a", false, false),
            ("/home/meg", false, false),
            ("/tmp/a", false, false),
        ] {
            assert_eq!(brokered.covers(path.as_ref()), is_covered, "{path}");
            assert_eq!(brokered.private_top(path.as_ref()).is_some(), is_private, "{path}");
        }
    }
}

//! The paths beside the project, where the project lies in the private home or a temp folder.
//!
//! The folders above it are then stand-ins. `git worktree add ../x` would succeed there, and the
//! user would never find the result.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::{Area, Plan};

/// What becomes of a write beside the project.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Beside {
    /// It is refused.
    Refused,
    /// It lands in this entry of the private home, as programs keep their own files there too.
    InHome(PathBuf),
    /// It lands in this entry of a temp folder.
    InTemp(PathBuf),
}

/// Whether programs keep their own files in this entry of home. Go's alone has no dot.
fn is_for_programs(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "go"
}

/// `top` is the private `area` that both `root` and `path` lie in.
fn place(root: &Path, top: &Path, area: &Area, path: &Path) -> Option<Beside> {
    let parent = root.parent()?;
    let first = parent.strip_prefix(top).ok()?.iter().next();
    let users_own = match (area, first) {
        (Area::Home(_), Some(name)) if !is_for_programs(name) => Some(top.join(name)),
        // Programs make named folders here, and any that is higher up may be one of those.
        (Area::Temp, Some(_)) => Some(parent.to_owned()),
        _ => None,
    };
    if users_own.is_some_and(|folder| path.starts_with(folder)) {
        return if root.starts_with(path) { None } else { Some(Beside::Refused) };
    }
    let name = path.strip_prefix(parent).ok()?.iter().next()?;
    match area {
        Area::Home(_) if !is_for_programs(name) => Some(Beside::InHome(parent.join(name))),
        Area::Temp => Some(Beside::InTemp(parent.join(name))),
        _ => None,
    }
}

impl Plan {
    /// `None` unless a write to `path` looks as if it were beside the project, and is not.
    pub fn beside(&self, path: &Path) -> Option<Beside> {
        let (top, area) = self.areas.covering(path).filter(|_| self.mounts())?;
        place(&self.root, top, area, path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_folders_refuse() {
        let in_home = |path: &str| Some(Beside::InHome(path.into()));
        for (root, path, expected) in [
            ("/me/src/app", "/me/src/x/y", Some(Beside::Refused)),
            ("/me/src/org/app", "/me/src/x", Some(Beside::Refused)),
            ("/me/src/app", "/me/src", None),
            ("/me/src/app", "/me/x", None),
            ("/me/app", "/me/x/y", in_home("/me/x")),
            ("/me/app", "/me/.cache/x", None),
            ("/me/app", "/me/go/pkg", None),
            ("/me/.config/nvim", "/me/.config/x/y", in_home("/me/.config/x")),
            ("/me/go/src/app", "/me/go/pkg", None),
            ("/srv/app", "/me/x", None),
            ("/tmp/work/app", "/tmp/work/x", Some(Beside::Refused)),
            ("/tmp/work/app", "/tmp/x", None),
            ("/tmp/app", "/tmp/x/y", Some(Beside::InTemp("/tmp/x".into()))),
        ] {
            let (top, area) = if path.starts_with("/tmp") {
                ("/tmp", Area::Temp)
            } else {
                ("/me", Area::Home("/state".into()))
            };
            let found = place(root.as_ref(), top.as_ref(), &area, path.as_ref());
            assert_eq!(found, expected, "{path} beside {root}");
        }
    }
}

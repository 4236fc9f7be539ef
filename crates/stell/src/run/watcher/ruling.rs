//! Puts each path that a call would change to the plan. `Ok(true)` means that the change reaches
//! the host's files, and `Ok(false)` that it is private, or that the kernel will refuse it.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_base::paths::exists;
use stell_git::Becomes;
use stell_plan::{Area, Denial, RuleKind, Verdict};
use stell_sandbox::Place;

use super::{Answer, Watcher};

const MOST_PRIVATE_PATHS: usize = 1000;

impl Watcher {
    /// Whether something may come to be at `path`.
    pub(super) fn may_create(
        &mut self,
        path: &Path,
        becomes: Becomes,
        is_link: bool,
    ) -> Answer<bool> {
        if !is_link && self.is_plain(path) {
            return Ok(true);
        }
        let folder = path.parent().unwrap_or(path);
        if !self.plan.areas.writes(path) && !self.is_in_view(folder) {
            // It is about to fail for want of a folder. That is a denial if the host has the folder.
            let verdict = self.plan.may_write(path, exists);
            // `mkdir -p` goes on to make the folders above it.
            let recovers = matches!((becomes, &verdict), (Becomes::Folder, Verdict::Private(_)));
            if folder.is_dir() && !recovers {
                self.denials.add("write", path, verdict);
            }
            return Ok(false);
        }
        if !self.rule(path, becomes)? {
            return Ok(false);
        }
        self.check_seal(path)?;
        if is_link && path.ancestors().any(|above| self.plan.agent.shared.contains_key(above)) {
            let reason = "the agent would follow a link here outside the sandbox";
            self.denials.add_text("write", path, reason.into());
            return Err(Errno::ROFS);
        }
        if let Some(rule) = is_link
            .then(|| self.plan.rule_through(path))
            .flatten()
            .filter(|_| !self.is_in_new_repo(path))
        {
            self.denials.add_text(
                "write",
                path,
                format!("a link here would stand in for a protected path: {rule}"),
            );
            return Err(Errno::ROFS);
        }
        // Only `clone` and its like start from an empty folder, and go on to check files out.
        if path.ends_with(".git")
            && folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
        {
            self.new_repos.push(folder.into());
        }
        if self.plan.secret_rule(path).is_some() || self.plan.rule_on(path).is_some() {
            self.keeper.disregard(path);
        }
        Ok(true)
    }

    /// Whether what is at `place` may be written or removed.
    pub(super) fn may_change(&mut self, place: &Place, becomes: Becomes) -> Answer<bool> {
        let path = &place.path;
        if place.kind.is_none() {
            if !self.plan.areas.shows(path)
                && path.symlink_metadata().is_ok()
                && !path.starts_with("/proc")
            {
                self.denials.add("write", path, self.plan.may_write(path, exists));
            }
            return Ok(false);
        }
        if self.is_plain(path) {
            return Ok(true);
        }
        // The caller's own output may be anywhere.
        let on_host =
            (!place.by_descriptor || self.plan.areas.writes(path)) && self.rule(path, becomes)?;
        if on_host && matches!(becomes, Becomes::Missing) {
            self.check_seal(path)?;
        }
        Ok(on_host)
    }

    /// Whether the mode, owner or times at `place` may change. Landlock does not cover them.
    pub(super) fn may_restat(&mut self, place: &Place) -> Answer<bool> {
        let (plan, path) = (&self.plan, &place.path);
        if !plan.mounts()
            && place.kind.is_some()
            && !plan.areas.writes(path)
            && !plan.is_private(path)
        {
            self.denials.add("write", path, Verdict::Denied(Denial::Outside));
            return Err(Errno::ROFS);
        }
        self.may_change(
            place,
            if place.kind == Some(FileType::Directory) {
                Becomes::Folder
            } else {
                Becomes::Unknown
            },
        )
    }

    /// Whether `from`, with the `entries` beneath it, may come to be at `to`.
    pub(super) fn may_move(
        &mut self,
        from: &Place,
        to: &Place,
        entries: &[PathBuf],
    ) -> Answer<bool> {
        let known_repos = self.new_repos.len();
        let repos = entries.iter().filter(|entry| entry.ends_with(".git"));
        self.new_repos
            .extend(repos.filter_map(|entry| Some(to.path.join(entry).parent()?.to_owned())));
        let mut arrive = |from: &Path, to: &Path, kind: Option<FileType>| {
            let becomes = if kind == Some(FileType::Directory) {
                Becomes::Folder
            } else {
                Becomes::File(from)
            };
            self.may_create(to, becomes, kind == Some(FileType::Symlink))
        };
        let mut answer = arrive(&from.path, &to.path, from.kind);
        for entry in entries {
            let source = from.path.join(entry);
            let kind =
                rustix::fs::lstat(&source).ok().map(|found| FileType::from_raw_mode(found.st_mode));
            answer = answer
                .and_then(|on_host| arrive(&source, &to.path.join(entry), kind).map(|_| on_host));
        }
        for source in entries.iter().map(|entry| from.path.join(entry)) {
            answer = answer.and_then(|on_host| {
                if self.is_plain(&source) {
                    Ok(on_host)
                } else {
                    self.rule(&source, Becomes::Missing).map(|_| on_host)
                }
            });
        }
        answer.inspect_err(|_| self.new_repos.truncate(known_repos))
    }

    /// The quick way to a yes, for an ordinary name in the same folder as the last.
    fn is_plain(&mut self, path: &Path) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
        if self.last_folder.0.as_os_str() != folder.as_os_str() {
            let branches = &self.plan.branches;
            let has_refs = !branches.names.is_empty() && folder.starts_with(&branches.common_dir);
            self.last_folder =
                (folder.into(), self.plan.plain_folder(folder, exists).filter(|_| !has_refs));
        }
        self.last_folder.1.as_ref().is_some_and(|folder| self.plan.is_plain(folder, name))
    }

    fn rule(&mut self, path: &Path, becomes: Becomes) -> Answer<bool> {
        let verdict = match self.plan.may_write(path, exists) {
            Verdict::Allowed(_) if !self.plan.areas.writes(path) => return Ok(false),
            Verdict::Allowed(_) | Verdict::Denied(Denial::Branch(_)) => {
                match self.plan.branches.moved_by(path, becomes) {
                    Some(branch) => Verdict::Denied(Denial::Branch(branch.into())),
                    None => return Ok(true),
                }
            }
            Verdict::Private(_) => {
                self.note_private(path);
                return Ok(false);
            }
            Verdict::Denied(Denial::Held(rule))
                if rule.kind == RuleKind::HostRun && self.is_in_new_repo(path) =>
            {
                return Ok(true);
            }
            denied => denied,
        };
        let answer = match &verdict {
            Verdict::Denied(Denial::Outside) => Ok(false),
            Verdict::Denied(Denial::Held(rule)) if !rule.hides => Err(Errno::ROFS),
            _ => Err(Errno::ACCESS),
        };
        self.denials.add("write", path, verdict);
        answer
    }

    fn check_seal(&mut self, path: &Path) -> Answer {
        let Some(folder) = path.parent().filter(|folder| self.plan.fence.frozen.contains(*folder))
        else {
            return Ok(());
        };
        self.denials.add("write", path, Verdict::Denied(Denial::Frozen(folder.into())));
        Err(Errno::ACCESS)
    }

    pub(super) fn is_in_new_repo(&self, path: &Path) -> bool {
        self.new_repos
            .iter()
            .any(|top| path.starts_with(top) && self.plan.belongs_to_repo(top, path))
    }

    fn is_in_view(&self, folder: &Path) -> bool {
        let mut inside = std::ffi::OsString::from(format!("/proc/{}/root", self.thread));
        inside.push(folder);
        Path::new(&inside).is_dir()
    }

    fn note_private(&mut self, path: &Path) {
        let home = self
            .plan
            .areas
            .home()
            .map(|(inside, kept)| if self.plan.mounts() { inside } else { kept });
        let in_cache = self.plan.mounts()
            && !matches!(self.plan.areas.covering(path), Some((_, Area::Home(_))));
        if !in_cache && self.private_home.len() < MOST_PRIVATE_PATHS {
            self.private_home
                .extend(home.and_then(|home| path.strip_prefix(home).ok()).map(Into::into));
        }
    }
}

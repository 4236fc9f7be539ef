//! The calls that change a reviewed path. Each goes to the run's own copy.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_base::paths::exists;
use stell_changes::{Copies, Intent, Seen, beneath};
use stell_git::{Becomes, Repo, is_git_config};
use stell_sandbox::{Action, Decision, Place};

use super::referee::{Lands, place_on_host};
use super::{Answer, Watcher, is_taken};
use crate::reviewing::config;

const FOLDER: Option<FileType> = Some(FileType::Directory);

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

impl Watcher {
    /// Whether a change to `path` can go to a copy. With no mounts none can be shown, so only git's
    /// checkouts are let through, to be judged as each file is closed.
    pub(super) fn is_reviewed(&mut self, path: &Path) -> bool {
        if !self.plan.makes_copies() || self.referee.is_plain(path) || !self.plan.is_reviewed(path)
        {
            return false;
        }
        self.plan.mounts() || (is_checking_out(path) && !self.referee.is_in_new_repo(path))
    }

    fn is_own(&self, place: &Place) -> bool {
        place.anchor.is_some_and(|anchor| self.reviewing.copies.owns(&place.path, anchor))
    }

    /// What becomes of `action`, unless it is to be judged as any other.
    pub(super) fn review_call(&mut self, action: &Action) -> Answer<Option<Decision>> {
        let (first, second) = match action {
            Action::Make(place, _)
            | Action::MakeNameless(place)
            | Action::Write(place)
            | Action::Remove(place, _)
            | Action::Mode(place)
            | Action::Metadata(place) => (place, None),
            Action::Rename { from, to, .. } | Action::Link { from, to } => (from, Some(to)),
            _ => return Ok(None),
        };
        let mut places = [first].into_iter().chain(second);
        if let Action::Rename { from, to, swaps: false } = action
            && from.kind == Some(FileType::RegularFile)
            && is_git_config(&to.path)
            && self.plan.makes_copies()
            && self.plan.is_reviewed(&to.path)
            && self.plan.rule_on(&from.path).is_none()
            && !self.has_own_rules
        {
            return self.replace_config(from, to).map(Some);
        }
        if let Action::Remove(place, as_folder) = action
            && self.goes_with_its_work_tree(&place.path)
        {
            return self.remove_reviewed(place, *as_folder).map(Some);
        }
        if !places.clone().any(|place| self.is_reviewed(&place.path)) {
            return Ok(None);
        }
        // A folder on the way is missing or closed, and the broker has the error for that.
        if places.clone().any(|place| place.anchor.is_none()) {
            return Ok(Some(Decision::Allow));
        }
        let copies = &self.reviewing.copies;
        let top = copies.top_of(&first.path);
        let is_on_top = places.clone().any(|place| copies.top_of(&place.path) != top);
        if !is_on_top
            && places.all(|place| self.is_own(place) && self.plan.is_reviewed(&place.path))
        {
            self.reviewing.note_change(&first.path);
            return Ok(Some(Decision::Allow));
        }
        // The watcher would make the change, and is not bound by a sandbox inside this one.
        if self.has_own_rules {
            return Ok(None);
        }
        let decision = match action {
            Action::Make(place, _) | Action::Link { to: place, .. } if is_taken(place) => {
                return Ok(None);
            }
            Action::Make(place, kind) => Some(self.make_reviewed(place, *kind)?),
            Action::Remove(place, as_folder) if self.may_lose(place) => {
                Some(self.remove_reviewed(place, *as_folder)?)
            }
            Action::Remove(..) => None,
            _ if !self.plan.mounts() => None,
            Action::Rename { from, to, swaps: false } => {
                self.move_reviewed(from, to, &[PathBuf::new()], Vec::new())?;
                Some(Decision::Done)
            }
            Action::Rename { .. } | Action::Link { .. } => return Err(Errno::XDEV),
            _ => self.change_reviewed(action, first)?,
        };
        if let Some(Decision::Done | Decision::Again) = decision {
            self.reviewing.note_change(&first.path);
        }
        Ok(decision)
    }

    fn make_reviewed(&mut self, place: &Place, kind: FileType) -> Answer<Decision> {
        let path = &place.path;
        let copies = &mut self.reviewing.copies;
        if let Some(top) = copies.top_of(path) {
            copies.make_own(self.recording.journal(), top).map_err(errno)?;
            return Ok(Decision::Again);
        }
        // An empty folder is harmless.
        if kind == FileType::Directory && (copies.reinstate_folder(path) || !self.plan.mounts()) {
            self.keep(path, Intent::Create)?;
            return Ok(Decision::Allow);
        }
        let folder = copies.folder_for(path).map_err(errno)?;
        self.referee.reholder.disregard(path);
        self.being_made = path.clone();
        Ok(Decision::MakeIn(folder))
    }

    /// Shows what the broker has made for [`Watcher::make_reviewed`].
    pub(super) fn show_made(&mut self) -> Answer {
        let path = std::mem::take(&mut self.being_made);
        if is_git_config(&path) {
            self.reviewing.note_config(&path).map_err(errno)?;
        }
        self.reviewing.copies.show(self.recording.journal(), &path).map_err(errno)?;
        self.reviewing.note_change(&path);
        Ok(())
    }

    /// A write, or a change of mode, owner or times.
    fn change_reviewed(&mut self, action: &Action, place: &Place) -> Answer<Option<Decision>> {
        let path = &place.path;
        let is_hosts = self.reviewing.copies.top_of(path).is_none();
        if place.kind.is_none() {
            return Ok(Some(Decision::Allow));
        }
        // A folder's mode runs nothing, though that of git's hooks could keep them from running.
        if is_hosts && place.kind == FOLDER {
            if let Action::Mode(_) = action {
                if self.plan.is_in_git_dir(path) {
                    return Ok(None);
                }
                self.keep(path, Intent::Amend)?;
            }
            return Ok(Some(Decision::Allow));
        }
        if is_hosts {
            if !matches!(place.kind, Some(FileType::RegularFile | FileType::Symlink)) {
                return Ok(None);
            }
            self.referee.require_no_secret(place)?;
            self.require_authorship([path.clone()])?;
        }
        if is_git_config(path) {
            self.reviewing.note_config(path).map_err(errno)?;
        }
        self.reviewing.copies.make_own(self.recording.journal(), path).map_err(errno)?;
        Ok(Some(Decision::Again))
    }

    /// A removal reaches the host until the run ends. No checkout needs one in a git folder, where it
    /// would switch off a hook or the whole config, so there only another work tree's files may go.
    fn may_lose(&self, place: &Place) -> bool {
        let is_of_a_work_tree = place.path.ancestors().skip(2).any(|it| it.ends_with("worktrees"));
        !self.plan.is_in_git_dir(&place.path)
            || is_of_a_work_tree
            || !self.reviewing.copies.is_on_host(&place.path)
    }

    /// Whether `path` is one of the files that `git worktree remove` would otherwise stop at.
    fn goes_with_its_work_tree(&mut self, path: &Path) -> bool {
        let plan = self.plan.clone();
        if !plan.makes_copies() || self.has_own_rules || self.referee.is_plain(path) {
            return false;
        }
        let mut others =
            plan.seen.repos.iter().filter(|repo| {
                repo.git_dir != repo.common_dir && !plan.root.starts_with(&repo.top)
            });
        others.any(|repo| path.starts_with(&repo.top) || path.starts_with(&repo.git_dir))
            && (plan.is_reviewed(path) || plan.is_inner_policy_file(path))
            && self.reviewing.copies.top_of(path).is_none()
    }

    fn remove_reviewed(&mut self, place: &Place, as_folder: bool) -> Answer<Decision> {
        match (place.kind.ok_or(Errno::NOENT)? == FileType::Directory, as_folder) {
            (true, false) => return Err(Errno::ISDIR),
            (false, true) => return Err(Errno::NOTDIR),
            _ => {}
        }
        if self.reviewing.copies.top_of(&place.path).is_none() {
            self.referee.require_no_secret(place)?;
            self.require_authorship([place.path.clone()])?;
        }
        self.reviewing.copies.remove(self.recording.journal(), &place.path).map_err(errno)?;
        Ok(Decision::Done)
    }

    /// Git writes its config to a file beside it, and then renames that.
    fn replace_config(&mut self, from: &Place, to: &Place) -> Answer<Decision> {
        if self.referee.may_change(from, Becomes::Missing)? != Lands::OnHost {
            return Err(Errno::XDEV);
        }
        let journal = self.recording.journal();
        let content = Copies::content_of(&from.path).map_err(errno)?;
        let others = self.reviewing.set_config(journal, &to.path, &content).map_err(errno)?;
        if !others.is_empty() && !self.plan.mounts() {
            let reason = format!(
                "git on the host would obey {}, and the landlock backend cannot keep a private copy",
                config::names(&others)
            );
            self.referee.denials.add_text("write", &to.path, reason);
            return Err(Errno::ROFS);
        }
        Copies::remove_from_host(journal, &from.path).map_err(errno)?;
        self.reviewing.note_call();
        Ok(Decision::Done)
    }

    /// Those of the `entries` of the folder `from` that are reviewed there or at `to`, and are in no
    /// other that is.
    pub(super) fn reviewed_among(
        &mut self,
        from: &Path,
        to: &Path,
        entries: &[PathBuf],
    ) -> Vec<PathBuf> {
        let mut parts: Vec<PathBuf> = Vec::new();
        if !self.plan.mounts() || self.has_own_rules {
            return parts;
        }
        for entry in entries {
            if !parts.iter().any(|part| entry.starts_with(part))
                && (self.is_reviewed(&from.join(entry)) || self.is_reviewed(&to.join(entry)))
            {
                parts.push(entry.clone());
            }
        }
        parts
    }

    /// Moves `from` to `to`. Its `parts` go as copies do, and the `rest` of its entries by a rename.
    pub(super) fn move_reviewed(
        &mut self,
        from: &Place,
        to: &Place,
        parts: &[PathBuf],
        rest: Vec<PathBuf>,
    ) -> Answer {
        if !self.require_movable(from, to)? {
            return Ok(());
        }
        let is_whole = parts == [PathBuf::new()];
        if !is_whole {
            if self.referee.may_move(from, to, &rest)? != Lands::OnHost {
                return Err(Errno::XDEV);
            }
            self.require_authorship_of_move(from, to, &rest)?;
        }
        let mut listed = Vec::new();
        for part in parts {
            let [from, to] = [from, to].map(|side| beneath(&side.path, part));
            let entries = self.reviewing.copies.list(&from).map_err(errno)?;
            for entry in &entries {
                self.require_may_travel(&from, &to, entry)?;
            }
            listed.push((from, to, entries));
        }
        let copies = &mut self.reviewing.copies;
        let snapshots = listed.iter().map(|(.., entries)| copies.snapshot(entries));
        let snapshots = snapshots.collect::<io::Result<Vec<_>>>().map_err(errno)?;
        if is_whole {
            let (from, to, entries) = &listed[0];
            return self
                .arrive(&snapshots[0], to, entries)
                .and_then(|()| self.leave(from, entries));
        }

        // A folder that is to be renamed must not take along what the host may not have.
        for (from, _, entries) in &listed {
            self.leave(from, entries)?;
        }
        let kept = self.recording.journal().keep_move(&from.path, &to.path, &rest, Intent::Remove);
        let moved = self
            .note_move(from, to, &rest, kept)
            .and_then(|()| Copies::move_on_host(&from.path, &to.path).map_err(errno));
        for ((from, to, entries), snapshot) in listed.iter().zip(&snapshots) {
            self.arrive(snapshot, if moved.is_ok() { to } else { from }, entries)?;
        }
        moved
    }

    /// Fails as the kernel would. Returns false if there is nothing to do.
    fn require_movable(&mut self, from: &Place, to: &Place) -> Answer<bool> {
        from.kind.ok_or(Errno::NOENT)?;
        let root_of = |path: &Path| self.plan.reviewed.iter().find(|root| path.starts_with(root));
        if root_of(&from.path) != root_of(&to.path) {
            return Err(Errno::XDEV);
        }
        let has_entries = || {
            let source = self.reviewing.copies.source_of(&to.path);
            source.read_dir().is_ok_and(|mut entries| entries.next().is_some())
        };
        match (from.kind == FOLDER, to.kind) {
            _ if from.path == to.path => Ok(false),
            _ if to.path.starts_with(&from.path) => Err(Errno::INVAL),
            (_, FOLDER) if from.path.starts_with(&to.path) => Err(Errno::NOTEMPTY),
            (true, FOLDER) if has_entries() => Err(Errno::NOTEMPTY),
            (false, FOLDER) => Err(Errno::ISDIR),
            (true, Some(kind)) if kind != FileType::Directory => Err(Errno::NOTDIR),
            _ => Ok(true),
        }
    }

    /// Whether `entry` may leave its place beneath `from`, and take that beneath `to`.
    fn require_may_travel(&mut self, from: &Path, to: &Path, entry: &Seen) -> Answer {
        let [from, to] = [from, to].map(|top| beneath(top, &entry.relative));
        let kind = Some(entry.kind);
        let old = Place::new(from, kind);
        if self.reviewing.copies.top_of(&old.path).is_none() {
            self.referee.require_no_secret(&old)?;
            self.require_authorship([old.path.clone()])?;
        }
        let may_leave = self.is_reviewed(&old.path) && self.may_lose(&old);
        if !may_leave && self.referee.may_change(&old, Becomes::Missing)? != Lands::OnHost {
            return Err(Errno::XDEV);
        }
        self.note_refs(&to)?;
        if exists(&to) {
            self.require_authorship([to.clone()])?;
        }
        if self.is_reviewed(&to) {
            self.referee.require_no_secret(&place_on_host(to.clone()))?;
            self.referee.reholder.disregard(&to);
            return Ok(());
        }
        // A file that can still be written is taken for one that would move a branch.
        let becomes = if kind == FOLDER { Becomes::Folder } else { Becomes::Unknown };
        match self.referee.may_create(&to, becomes, kind)? {
            Lands::OnHost => Ok(()),
            Lands::Elsewhere => Err(Errno::XDEV),
        }
    }

    /// Puts `snapshot`, which has these `entries`, at `top`.
    fn arrive(&mut self, snapshot: &Path, top: &Path, entries: &[Seen]) -> Answer {
        let mut placed: Option<&Path> = None;
        for Seen { relative, kind, .. } in entries {
            if placed.is_some_and(|copy| relative.starts_with(copy)) {
                continue;
            }
            let [source, path] = [snapshot, top].map(|top| beneath(top, relative));
            let is_reviewed = self.is_reviewed(&path);
            if is_reviewed && is_git_config(&path) {
                self.reviewing.note_config(&path).map_err(errno)?;
            }
            let copies = &mut self.reviewing.copies;
            let journal = self.recording.journal();
            let is_hosts_folder = *kind == FileType::Directory
                && copies.top_of(&path).is_none()
                && (copies.reinstate_folder(&path) || exists(&path));
            if is_reviewed && !is_hosts_folder {
                copies.place(journal, &source, &path).map_err(errno)?;
                self.reviewing.note_change(&path);
                placed = Some(relative);
            } else {
                Copies::write_out(journal, &source, &path).map_err(errno)?;
            }
        }
        Ok(())
    }

    /// Removes these `entries` at `top`.
    fn leave(&mut self, top: &Path, entries: &[Seen]) -> Answer {
        for Seen { relative, .. } in entries.iter().rev() {
            let path = beneath(top, relative);
            let is_reviewed = self.is_reviewed(&path);
            let journal = self.recording.journal();
            let removed = if is_reviewed {
                self.reviewing.copies.remove(journal, &path)
            } else {
                Copies::remove_from_host(journal, &path)
            };
            removed.map_err(errno)?;
        }
        Ok(())
    }
}

/// Git locks the index for as long as it writes a work tree. Anyone can, so this keeps nothing safe:
/// it only lets other writes fail at once.
fn is_checking_out(path: &Path) -> bool {
    path.parent()
        .and_then(Repo::around)
        .is_some_and(|repo| repo.git_dir.join("index.lock").exists())
}

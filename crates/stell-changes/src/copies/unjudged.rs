//! Notes what the command changes on the host itself, for [`TakingBack`] to judge when the run ends.

use std::io;
use std::path::{Path, PathBuf};

use stell_base::Host;

use super::Copies;
use crate::host_writer::HostWriter;
use crate::journal::Journal;
use crate::likeness::{Sharing, clone_entry};
use crate::loans::Loan;
use crate::new_repos::{Outcome, may_become_git_folder};
use crate::review::{Reviewer, Waits, blob_at};
use crate::run_span::RunSpan;
use crate::state::{Kind, Text};
use crate::taking_back::{Swept, TakingBack, users_version};
use crate::tree::Tree;

impl Copies {
    /// To be called before the command changes `path`, of which `folder` is the
    /// [`git_folder_of`](crate::git_folder_of).
    pub fn note_git_folder(&mut self, host: &Host, folder: &Path, path: &Path) -> io::Result<()> {
        if !self.unjudged.git_folders.contains(folder) {
            if !may_become_git_folder(folder, path) {
                return Ok(());
            }
            self.begin_stage()?;
            // The scan does not find a bare repository, nor one in a build folder.
            if Outcome::on_host(host, &self.roots).is_git_folder(folder) {
                Loan::UsersGitFolder(Text(folder.into())).note(&self.folder)?;
                self.unjudged.users_git_folders.insert(folder.into());
            } else {
                Loan::GitFolder(Text(folder.into())).note(&self.folder)?;
            }
            self.unjudged.git_folders.insert(folder.into());
        }
        if self.unjudged.has_touched(path) || path.extension() == Some("sample".as_ref()) {
            return Ok(());
        }
        if self.unjudged.users_git_folders.contains(folder) {
            self.save_users_version(path, path)?;
        }
        Loan::Touched(Text(path.into())).note(&self.folder)?;
        self.unjudged.touch(path);
        Ok(())
    }

    /// To be called before the command moves a git folder whole, for each path in it that has been
    /// noted. What was the user's `from` there is theirs at `to`.
    pub fn carry_users_version(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let saved = users_version(&self.folder, &self.roots, from);
        // That leads somewhere else from there.
        if from.ends_with("commondir") {
            return Ok(());
        }
        self.save_users_version(&saved, to)
    }

    /// Saves the file or link at `source` as the user's version of `path`, unless that has one.
    fn save_users_version(&mut self, source: &Path, path: &Path) -> io::Result<()> {
        let tree = &mut Tree::default();
        let saved = users_version(&self.folder, &self.roots, path);
        if matches!(tree.look(source)?.kind, Kind::File | Kind::Link)
            && tree.look(&saved)?.kind == Kind::Missing
        {
            self.make_room(&saved)?;
            clone_entry(tree, source, &saved, Sharing::Copy)?;
        }
        Ok(())
    }

    /// What git would run and stell has left on the host, since it is older than the run.
    pub fn left_on_host(&self) -> &[PathBuf] {
        &self.left_on_host
    }

    /// To be called before the command makes a `.git`, or settings in a new repository, at `path`.
    pub fn note_unjudged(&mut self, path: &Path) -> io::Result<()> {
        if !self.unjudged.paths.contains(path) {
            self.begin_stage()?;
            Loan::Unjudged(Text(path.into())).note(&self.folder)?;
            self.unjudged.paths.insert(path.into());
        }
        Ok(())
    }

    pub(super) fn take_back(
        &mut self,
        journal: &mut Journal,
        host: &Host,
        reviewer: &mut impl Reviewer,
    ) -> io::Result<Vec<Waits>> {
        let accepts = &mut |path: &Path| {
            let Ok(found) = Tree::default().look(path) else { return false };
            !found.has_other_names()
                && blob_at(path).is_some_and(|blob| reviewer.accepts(path, &blob))
        };
        let swept = TakingBack {
            host,
            folder: &self.folder,
            roots: &self.roots,
            keepsakes: self.store.taken_path(&journal.name),
            span: RunSpan::new(&journal.file, journal.header.started_ms, None)?,
            unjudged: &self.unjudged,
            writer: HostWriter::on_record(journal),
            accepts,
            swept: Swept::default(),
        }
        .sweep()?;
        self.left_on_host = swept.left;
        Ok(swept.waiting)
    }
}

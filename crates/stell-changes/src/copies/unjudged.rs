//! Notes what the command changes on the host itself, for [`TakingBack`] to judge when the run ends.

use std::io;
use std::path::Path;

use stell_base::Host;

use super::Copies;
use crate::host_writer::HostWriter;
use crate::journal::Journal;
use crate::likeness::{Sharing, clone_entry};
use crate::loans::Loan;
use crate::new_repos::{Outcome, may_become_git_folder};
use crate::review::{Reviewer, Waits, blob_at};
use crate::state::Text;
use crate::taking_back::{TakingBack, users_version};
use crate::tree::Tree;

impl Copies {
    /// To be called before the command changes `path`, of which `folder` is the
    /// [`git_folder_of`](crate::git_folder_of).
    pub fn note_git_folder(&mut self, host: &Host, folder: &Path, path: &Path) -> io::Result<()> {
        if self.unjudged.git_folders.contains(folder) || !may_become_git_folder(folder, path) {
            return Ok(());
        }
        self.begin_stage()?;
        // The scan does not find a bare repository, nor one in a build folder.
        let now = Outcome::on_host(host, &self.roots);
        if now.is_git_folder(folder) {
            for path in now.obeyed_in(folder) {
                let saved = users_version(&self.folder, &self.roots, &path);
                self.make_room(&saved)?;
                if saved.symlink_metadata().is_err() {
                    clone_entry(&mut Tree::default(), &path, &saved, Sharing::Copy)?;
                }
            }
        }
        Loan::GitFolder(Text(folder.into())).note(&self.folder)?;
        self.unjudged.git_folders.insert(folder.into());
        Ok(())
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
        let writer = HostWriter::on_record(journal);
        TakingBack { host, folder: &self.folder, roots: &self.roots, writer, accepts }
            .sweep(&self.unjudged)
    }
}

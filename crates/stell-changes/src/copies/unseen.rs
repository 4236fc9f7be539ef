//! Keeps git from reverting a change that it has checked out and cannot see.
//!
//! With no mounts, a file that waits is not in the work tree, though git's index has it. The next
//! `git commit -a` would commit the old content. So while the run lasts, git is told to assume that
//! the file is unchanged.

use std::io;
use std::path::{Path, PathBuf};

use stell_base::paths::from_bytes;
use stell_git::{IndexEntry, Repo};

use super::Copies;
use crate::index_marks::{mark, unmark};
use crate::journal::Journal;
use crate::loans::Loan;
use crate::review::blob_at;
use crate::state::Text;

impl Copies {
    /// Marks each entry of the index of `repo` that has the content of a file which waits. `file` is
    /// that index, or is about to be. `earlier` gives where an earlier run's version of a path is.
    pub fn excuse_unseen(
        &mut self,
        journal: &mut Journal,
        repo: &Repo,
        file: &Path,
        earlier: impl Fn(&Path) -> Option<PathBuf>,
    ) -> io::Result<()> {
        let index = repo.git_dir.join("index");
        let mut failure = Ok(());
        let mut judge = |entry: &IndexEntry, is_assumed: bool| {
            let path = repo.top.join(from_bytes(&entry.path));
            let source = if self.top_of(&path).is_some() {
                Some(self.source_of(&path))
            } else {
                earlier(&path)
            };
            let waits =
                source.and_then(|it| blob_at(&it)).is_some_and(|it| entry.holds(&it.content));
            let key = (index.clone(), entry.path.clone());
            if self.excused.contains(&key) {
                return waits;
            }
            if waits && !is_assumed {
                let loan = Loan::Excused(Text(index.clone()), Text(from_bytes(&entry.path).into()));
                failure = self.begin_stage().and_then(|()| loan.note(&self.folder));
                self.excused.insert(key);
            }
            waits || is_assumed
        };
        mark(Some(journal), file, &mut judge)?;
        failure
    }

    /// Has git look at those files again.
    pub(super) fn stop_excusing(&mut self, journal: &mut Journal) -> io::Result<()> {
        for (index, name) in std::mem::take(&mut self.excused) {
            unmark(Some(journal), &index, &name)?;
        }
        Ok(())
    }
}

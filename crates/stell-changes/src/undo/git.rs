//! What undo has to know of git's refs, before [`crate::git`] fits its edits to them.

use std::path::Path;

use stell_git::RefFile;

use crate::git::RefPlans;
use crate::header::Header;
use crate::line::RefChange;
use crate::ref_changes::read_value;
use crate::run::Run;

/// The changes to refs that take back `runs`, which are oldest first.
pub(super) fn ref_plans(runs: &[Run]) -> RefPlans {
    let mut plans = RefPlans::new();
    for (git_dir, changes) in runs.iter().flat_map(|run| &run.refs) {
        let plan = plans.entry(git_dir.clone()).or_default();
        for change in changes {
            let reverse = || RefChange { new: change.old.clone(), ..change.clone() };
            // A ref goes from where the last run left it to where the first found it.
            plan.entry(change.name.clone()).or_insert_with(reverse).old.clone_from(&change.new);
        }
    }
    plans
}

/// Whether the run made a ref's own file at `path`, which git has since moved into `packed-refs`.
pub(super) fn is_packed_since(header: &Header, path: &Path) -> bool {
    let Some((git_dir, RefFile::Loose(name))) = header.ref_storage(path) else { return false };
    read_value(git_dir, &|path| Some(path.to_owned()), &name).is_some()
}

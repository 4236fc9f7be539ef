//! The objects that a clone borrows from another repository.

use std::path::Path;

use stell_base::os::MetadataExt;
use stell_base::state::project_folder;
use stell_base::text::{shell_word, shown};
use stell_git::stores_of;
use stell_plan::Area;

use super::draft::Draft;
use crate::compile::inputs::{Inputs, Remarks};

pub(super) fn grant(inputs: &Inputs, draft: &mut Draft, remarks: &mut Remarks) {
    let Some(repo) = &inputs.repo else { return };
    let stores = stores_of(&repo.common_dir);
    let may_be_planted =
        || stores.iter().any(|store| may_be_a_runs(inputs, &store.join("info/alternates")));
    for store in &stores[1..] {
        if draft.areas.shows(store) {
            continue;
        }
        let is_a_store = store.ends_with("objects") && store.with_file_name("HEAD").is_file();
        if is_a_store && inputs.is_harmless(store) && !may_be_planted() {
            draft.add(inputs.host.resolve(store), Area::Read);
        } else {
            remarks.note(format!(
                "this clone borrows objects from {}, and a run may have set that up; if you did, add --read {}",
                shown(store),
                shell_word(store)
            ));
        }
    }
}

/// Whether `list` has changed since the first run in any project that it is in.
fn may_be_a_runs(inputs: &Inputs, list: &Path) -> bool {
    let Ok(list_found) = list.symlink_metadata() else { return false };
    let changed =
        std::time::Duration::new(list_found.ctime() as u64, list_found.ctime_nsec() as u32);
    let has_run_before = |root: &Path| {
        let Ok(state) = project_folder(inputs.host, root).metadata() else { return false };
        !state.created().is_ok_and(|first| first > std::time::UNIX_EPOCH + changed)
    };
    list.ancestors().chain([inputs.root]).any(has_run_before)
}

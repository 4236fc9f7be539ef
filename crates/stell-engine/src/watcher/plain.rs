//! The quick way to a yes, for an ordinary name in an ordinary folder.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use stell_base::paths::exists;
use stell_plan::{PlainFolder, Plan};

const MOST: usize = 256;

/// What the plan has said of the folders that were asked about last.
#[derive(Default)]
pub(super) struct PlainFolders(HashMap<OsString, Option<PlainFolder>>);

impl PlainFolders {
    /// Whether the entry `name` of `folder` may change, and no rule of `plan` names it.
    pub(super) fn is_plain(&mut self, plan: &Plan, folder: &Path, name: &OsStr) -> bool {
        if !self.0.contains_key(folder.as_os_str()) {
            if self.0.len() >= MOST {
                self.0.clear();
            }
            let branches = &plan.branches;
            let has_refs = !branches.names.is_empty() && folder.starts_with(&branches.common_dir);
            let plain = if has_refs { None } else { plan.plain_folder(folder, exists) };
            self.0.insert(folder.into(), plain);
        }
        self.0[folder.as_os_str()].as_ref().is_some_and(|folder| plan.is_plain(folder, name))
    }
}

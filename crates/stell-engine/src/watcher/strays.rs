//! What a run left beside the project that could not be refused, and did not reach the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_base::paths::exists;
use stell_base::text::{shell_word, shown, some_of};
use stell_plan::{Beside, Plan};

const MOST: usize = 1000;

/// Entries of the project's parent folder.
#[derive(Default)]
pub(super) struct Strays {
    in_home: BTreeSet<PathBuf>,
    /// Only work trees, since every program writes to a temp folder.
    in_temp: BTreeSet<PathBuf>,
}

impl Strays {
    /// Notes a write to `path`, which is the sandbox's own.
    pub(super) fn note(&mut self, plan: &Plan, path: &Path) {
        let (set, entry) = match plan.beside(path) {
            Some(Beside::InHome(entry)) => (&mut self.in_home, entry),
            Some(Beside::InTemp(entry)) if path == entry.join(".git") => (&mut self.in_temp, entry),
            _ => return,
        };
        if set.len() < MOST {
            set.insert(entry);
        }
    }

    /// The warning, once the run is over.
    pub(super) fn finding(&self, plan: &Plan) -> Option<String> {
        let mut entries: Vec<&PathBuf> = self.in_temp.iter().collect();
        let mut fate = "the private temp folder, which ended with the run".to_owned();
        if let Some((inside, stored)) = plan.areas.home()
            && entries.is_empty()
        {
            let remains = |entry: &&PathBuf| {
                entry.strip_prefix(inside).is_ok_and(|relative| exists(&stored.join(relative)))
            };
            entries.extend(self.in_home.iter().filter(remains));
            fate = format!("the private home, {}, and not to yours", shown(stored));
        }
        let first = shell_word(entries.first()?);
        Some(format!(
            "{} went to {fate}; to write beside the project, make the path first and add --write {first}",
            some_of(entries.into_iter().map(shown))
        ))
    }
}

//! Finds the project for the commands that look back.

use std::path::PathBuf;

use stell_base::{Host, Result};
use stell_policy::{AGENT_LOCK, STELL_YAML};

use super::{Shared, print};
use crate::project::Project;

/// A project's journals. No policy is read: the run to be undone may have wrecked it.
pub(super) struct History {
    project: Project,
    /// Whether opening it took back something that a crash had left half done.
    pub was_recovered: bool,
    /// What relative paths on the command line start from.
    pub base: PathBuf,
}

impl std::ops::Deref for History {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl History {
    pub(super) fn open(shared: &Shared) -> Result<Self> {
        // The run may have removed the working folder itself.
        let cwd = std::env::current_dir().ok().or_else(|| std::env::var_os("PWD").map(Into::into));
        let host = Host::new(&cwd.unwrap_or_else(|| "/".into()), std::env::vars_os())?;
        let base = host.resolve(host.cwd.join(shared.dir.as_deref().unwrap_or(".".as_ref()))).real;
        // With `.git` gone the root would be found too high, or not at all, so the journals decide.
        let marked = stell_policy::project_root(&host.cwd, &base).ok();
        let marked = marked.filter(|root| {
            [STELL_YAML, AGENT_LOCK, ".git"].iter().any(|name| root.join(name).exists())
        });
        let root = base
            .ancestors()
            .find(|folder| Project::is_known(&host, folder) || marked.as_deref() == Some(folder));
        let root = root.unwrap_or(&base).to_owned();
        let project = Project::new(host, &root);
        // The way to look at a project must not be barred by what is wrong with it.
        let recovered = project.recover().unwrap_or_else(|error| vec![error.to_string()]);
        recovered.iter().for_each(print::warning);
        Ok(Self { project, was_recovered: !recovered.is_empty(), base })
    }
}

//! Finds the project for the commands that look back.

use std::path::PathBuf;

use stell_base::{Host, Result};
#[cfg(target_os = "linux")]
use stell_engine::History;
use stell_engine::{Error, Project};

use super::print;
use super::shared::{Shared, recover_steps};
use super::terminal::Terminal;

/// A project, found without its policy: the run to be undone may have wrecked that.
pub(super) struct Place {
    pub project: Project,
    /// What relative paths on the command line start from.
    pub base: PathBuf,
    /// Whether opening it met something that a crash had left half done.
    pub had_to_recover: bool,
}

impl Place {
    pub(super) fn open(shared: &Shared) -> Result<Self> {
        // The run may have removed the working folder itself.
        let cwd = std::env::current_dir().ok().or_else(|| std::env::var_os("PWD").map(Into::into));
        let host = Host::new(&cwd.unwrap_or_else(|| "/".into()), std::env::vars_os())?;
        let base = host.resolve(host.cwd.join(shared.dir.as_deref().unwrap_or(".".as_ref()))).real;
        let project = Project::around(host, &base, Terminal::new().shared());
        let recovered =
            project.recover().and_then(|applied| Ok(recover_steps(&project)? || applied));
        // The way to look at a project must not be barred by what is wrong with it.
        let had_to_recover = recovered.unwrap_or_else(|error| {
            print::fail_at_the_end(Error::Failed(error));
            true
        });
        Ok(Self { project, base, had_to_recover })
    }

    #[cfg(target_os = "linux")]
    pub(super) fn history(&self) -> History {
        History { project: self.project.clone(), base: self.base.clone() }
    }
}

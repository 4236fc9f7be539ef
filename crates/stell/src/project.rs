//! What stell keeps about one project, and the runs that stell itself makes there.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stell_base::{Host, Result, state};
#[cfg(target_os = "linux")]
use stell_changes::{Finished, Header, Run, Store, Undo};
use stell_git::Repo;
use stell_ledger::{Author, Redactor};

use crate::evidence::{Evidence, Opening};
use crate::run::new_id;

#[derive(Debug, Clone)]
pub(crate) struct Project {
    pub host: Host,
    pub root: PathBuf,
    /// Its state folder.
    pub folder: PathBuf,
    #[cfg(target_os = "linux")]
    pub store: Store,
}

impl Project {
    pub(crate) fn new(host: Host, root: &Path) -> Self {
        let folder = state::project_folder(&host, root);
        Self {
            host,
            root: root.into(),
            #[cfg(target_os = "linux")]
            store: Store::new(folder.clone()),
            folder,
        }
    }

    /// Whether a run has ever been recorded for a project at `root`.
    pub(crate) fn is_known(host: &Host, root: &Path) -> bool {
        ["runs", "ledger"].iter().any(|part| state::project_folder(host, root).join(part).exists())
    }

    /// With no journal, no run is ever left half done.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn recover(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[cfg(target_os = "linux")]
impl Project {
    /// The header of a run of stell's own, whose command is `stell` and then `words`.
    pub(crate) fn own_header(&self, words: &[&str]) -> Result<Header> {
        Ok(Header::new(
            new_id()?,
            &self.root,
            ["stell"].iter().chain(words).map(|word| word.to_string()).collect(),
        ))
    }

    /// Starts the evidence of such a run.
    pub(crate) fn begin_own(
        &self,
        header: &Header,
        author: &Author,
        manifest: Value,
    ) -> Result<Evidence> {
        let repo = Repo::around(&self.root);
        let opening = Opening {
            host: &self.host,
            root: &self.root,
            run: &header.id,
            author,
            agent: None,
            command: &header.command,
            prompt: None,
            manifest,
            repo: repo.as_ref(),
            redactor: Redactor::new(
                self.host.secrets(&<_>::default()).map(stell_base::text::shown),
                [],
            ),
        };
        Evidence::begin(opening, Vec::new())
    }

    /// Carries out `undo` as a run with a receipt. The last part is why it has none, if so.
    pub(crate) fn undo(
        &self,
        run: &Run,
        undo: Undo,
        progress: impl FnMut(),
    ) -> Result<(Header, Finished, Result<()>)> {
        let undone = &run.summary.header.id;
        let header = self.own_header(&["undo", undone.as_str()])?;
        // Getting the files back matters more than the record of it.
        let evidence =
            self.begin_own(&header, &Author::default(), json!({"version": 1, "undoes": undone}));
        let (header, finished) = undo.carry_out(header, progress)?;
        let recorded = evidence.and_then(|mut evidence| {
            let own = self.store.load(self.store.find(header.id.as_str())?)?;
            own.changes.iter().for_each(|change| evidence.note(change));
            evidence.predicate.undoes = Some(undone.clone());
            evidence.conclude(&finished)
        });
        Ok((header, finished, recorded))
    }

    /// Takes back an apply, and the commits of steps, that a crash cut short. Says what it did.
    pub(crate) fn recover(&self) -> Result<Vec<String>> {
        let applying = self.store.recover_apply()?;
        let applying = applying.map(|run| format!("an apply of run {run} was cut short, and has been taken back; the run is still staged"));
        Ok(applying.into_iter().chain(crate::session::recover_steps(self)?).collect())
    }
}
